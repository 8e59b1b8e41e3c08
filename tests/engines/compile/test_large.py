"""Jobs far beyond the naive reference, against closed forms and short recurrences."""

import math
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import fomaxent
from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import TRUE, Atom, Count, Individual, Variable
from fomaxent.core.problem import Sort, Symbol, Vocabulary
from fomaxent.core.world_space import CountingProblem
from fomaxent.engines.compile.planning import build_plan
from fomaxent.grounding import ground_problem

x = Variable("x", "D")


def make_atom(index):
    return Atom("on", (Individual("D", index),))


def build_problem(size, facts=(), formulas=()):
    vocabulary = Vocabulary({"D": Sort("D", size)}, {"on": Symbol("on", ("D",))})
    return CountingProblem(vocabulary, tuple(facts), tuple(Count((), formula) for formula in formulas))


def build_ising_chain(size):
    return build_problem(size, formulas=[logic.make_iff(make_atom(i), make_atom(i + 1)) for i in range(size - 1)])


def solve_lines(*lines):
    return fomaxent.parse("\n".join(lines)).solve(engine="compile")


def test_distant_atoms_of_a_chain():
    size, weight = 600, 5.0
    job = build_ising_chain(size)
    space, theta = build_plan(job).build(), np.full(size - 1, weight, np.longdouble)
    gates = len(ground_problem(job).circuit.gates)
    # The evidence recurs, so the later queries go to a tree of its own.
    for other in range(1, size, 7):
        (log,) = space.compute_log_expectations(theta, [Count((), make_atom(other))], make_atom(0))
        assert math.exp(log) == pytest.approx((1 + math.tanh(weight / 2) ** other) / 2, rel=1e-12)
    assert space._condition.space is not None
    assert len(ground_problem(job).circuit.gates) == gates
    assert space.compute_moments(theta).log_z == pytest.approx(math.log(2) + (size - 1) * math.log1p(math.exp(weight)))


def test_a_batch_that_links_every_pair_is_split():
    size = 28
    pairs = [(i, j) for i in range(size) for j in range(i)]
    counts = [Count((), logic.make_iff(make_atom(i), make_atom(j))) for i, j in pairs]
    logs = (
        build_plan(build_ising_chain(size))
        .build()
        .compute_log_expectations(np.full(size - 1, 2, np.longdouble), counts, TRUE)
    )
    assert np.exp(logs) == pytest.approx([(1 + math.tanh(1) ** (i - j)) / 2 for i, j in pairs], rel=1e-12)


def test_counts_on_a_chain_with_hard_rules():
    size = 200
    space = build_plan(
        build_problem(size, [logic.make_not(logic.make_and((make_atom(i), make_atom(i + 1)))) for i in range(size - 1)])
    ).build()
    ways = {k: math.comb(size - k + 1, k) for k in range(size // 2 + 1)}
    assert space.count_worlds() == sum(ways.values())
    logs = space.compute_distribution(np.zeros(0, np.longdouble), [(1, Count((x,), Atom("on", (x,))))], TRUE)
    assert logs == pytest.approx({k: math.log(n) - math.log(space.count_worlds()) for k, n in ways.items()}, abs=1e-11)


@pytest.mark.parametrize("scale", [1, 300, 10_000])
def test_a_wide_grid_against_transfer_matrices(scale):
    """Large weights underflow the products of matrices, which must then give way to logarithms."""
    side, rng = 11, np.random.default_rng(scale)
    cells = np.arange(side * side).reshape(side, side)
    edges = [
        *zip(cells[:, :-1].flat, cells[:, 1:].flat, strict=True),
        *zip(cells[:-1].flat, cells[1:].flat, strict=True),
    ]
    job = build_problem(
        side * side, formulas=[logic.make_and((make_atom(int(a)), make_atom(int(b)))) for a, b in edges]
    )
    theta = rng.uniform(-scale, scale, len(edges)).astype(np.longdouble)
    across, down = theta[: len(edges) // 2].reshape(side, -1), theta[len(edges) // 2 :].reshape(-1, side)
    bits = np.arange(2**side)[:, None] >> np.arange(side)[::-1] & 1

    def log_z(first_edge_holds):
        logs = np.where(bits[:, 0] & bits[:, 1] | (not first_edge_holds), 0, -np.inf).astype(np.longdouble)
        for row in range(side):
            for column in range(side if row else 0):
                old = logs.reshape(2**column, 2, -1)
                new = [np.logaddexp(old[:, 0], old[:, 1] + bit * down[row - 1, column]) for bit in (0, 1)]
                logs = np.stack(new, axis=1).ravel()
            logs = logs + (bits[:, :-1] & bits[:, 1:]) @ across[row]
        return np.logaddexp.reduce(logs)

    moments = build_plan(job).build().compute_moments(theta)
    assert float(moments.log_z) == pytest.approx(float(log_z(False)), rel=1e-13)
    assert moments.log_means[0] == pytest.approx(float(log_z(True) - log_z(False)), abs=1e-11)


def test_an_election_and_its_whole_distribution():
    rng = random.Random(0)
    states = {f"St{i}": (rng.randint(3, 55), Fraction(rng.randint(1, 99), 100)) for i in range(51)}
    model = solve_lines(
        f"domain State = {{{', '.join(states)}}}",
        "predicate wins(State)",
        f"table votes(State) = {{{', '.join(f'{name}: {votes}' for name, (votes, _) in states.items())}}}",
        f"table poll(State) = {{{', '.join(f'{name}: {poll}' for name, (_, poll) in states.items())}}}",
        "forall s: P(wins(s)) = poll(s)",
    )
    chances = {0: 1.0}
    for votes, poll in states.values():
        after = Counter({total: chance * float(1 - poll) for total, chance in chances.items()})
        after.update({total + votes: chance * float(poll) for total, chance in chances.items()})
        chances = after
    found = model.query("sum[s](votes(s) | wins(s))").distribution
    assert found == pytest.approx({str(total): chance for total, chance in chances.items()}, rel=1e-9, abs=0)
    tail = math.fsum(chance for total, chance in chances.items() if total >= 1200)
    assert model.query("sum[s](votes(s) | wins(s)) >= 1200").value == pytest.approx(tail, rel=1e-9, abs=0)


@pytest.mark.parametrize(("constants", "where"), [("wreck: Square", "wreck = s"), ("row, column: Square", None)])
def test_tables_stay_small_where_each_rule_reads_one_value(constants, where):
    size, arguments = (400, "s") if where else (20, "s, t")
    where = where or "row = s and column = t"
    model = solve_lines(
        f"domain Square = 1..{size}",
        f"constant {constants}",
        f"predicate found({', '.join('Square' for _ in arguments.split())})",
        f"forall {arguments}: found({arguments}) -> {where}",
        f"forall {arguments}: P(found({arguments}) | {where}) = 0.75",
        f"observe not found({arguments.replace('s', '3').replace('t', '3')})",
    )
    assert model.query(where.replace("= s", "= 3").replace("= t", "= 3")).value == pytest.approx(0.25 / 399.25)
    assert max(part.space._tree.row_count for part in model.fitted.components) < 400 * 60


def test_crossing_counts():
    model = solve_lines("domain 11", "forall x: exists! y: has(x, y)", "forall y: exists! x: has(x, y)")
    derangements = sum(Fraction((-1) ** k, math.factorial(k)) for k in range(12))
    assert model.query("forall x: not has(x, x)").value == pytest.approx(float(derangements), rel=1e-12)


def test_strong_facts():
    apart = "queen(x) != queen(y) and queen(x) - queen(y) != x - y and queen(x) - queen(y) != y - x"
    model = solve_lines("domain N = 1..9", "function queen(N): N", f"forall x, y where x != y: {apart}")
    assert math.exp(model.entropy) == pytest.approx(352)


@pytest.mark.parametrize("facts", [False, True])
def test_a_dense_graph_is_declined(facts):
    pairs = [logic.make_or((make_atom(i), make_atom(j))) for i in range(70) for j in range(i)]
    with pytest.raises(DeclinedError, match="densely linked"):
        build_plan(build_problem(70, pairs) if facts else build_problem(70, formulas=pairs))
