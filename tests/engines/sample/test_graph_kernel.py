"""The factor graph sampler against sums over all worlds."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import expit

import fomaxent
from fomaxent.core.errors import DeclinedError, InconsistentError, IntractableError
from fomaxent.core.logic import TRUE
from fomaxent.core.options import Options
from fomaxent.core.world_space import build_counting_problem
from fomaxent.engines.sample import selection
from fomaxent.engines.sample.graph import map_search, marginals
from fomaxent.engines.sample.graph.moves import BlockFlipMove, HeatBathMove
from fomaxent.engines.sample.graph.state_space import GraphStateSpace
from fomaxent.fitting.fit import build_prior
from fomaxent.grounding.tabulation import ground_factor_graph
from fomaxent.lowering import lower_base
from tests.reference import KINDS, NaiveSpace, generate_problem

EXCLUSIVE = "domain 4\nweight -4: p(x) and p(y) and x != y\nweight 1: p(x) and q(x)\nweight 1.5: exists x: q(x)"
ONE_PER_ROW = "domain 3\nforall x: exists! y: r(x, y)\nweight 1: r(x, y) and r(y, x)\nweight 1: exists x: r(x, x)"
TIED = "a <-> b\nweight 3: b <-> c\nweight 4: c or d\nweight 1: a and d and e"
FIXED_COUNT = "domain 6\ncount[x](p(x)) = 3\nweight 1: p(x) and q(x)"
FUNCTIONS = "domain D = 3\nfunction f(D): D\nweight 1: f(f(x)) = x\nweight 0.5: count[x](f(x) = x) >= 2 or p"


@pytest.fixture
def without_circuits(monkeypatch):
    monkeypatch.setattr(selection, "MAX_QUICK_STEPS", -1)
    monkeypatch.setattr(selection, "MAX_STEPS", -1)


def build_sampler(text):
    problem = lower_base(fomaxent.parse(text).base)
    job = build_counting_problem(problem)
    theta = build_prior(job, problem).astype(float)
    return GraphStateSpace(job, (0,), ground_factor_graph(job), theta), theta


def list_states(graph):
    """The possible states and their features."""
    sizes = graph.cardinalities[: len(graph.entries.open_entries)]
    states = graph.complete_states(np.array(list(itertools.product(*map(range, sizes))), np.int8).T)
    states = states[:, graph.check_constraints(states)]
    return states[: len(sizes)], graph.count_features(states)


@pytest.mark.parametrize(
    ("text", "kind", "is_multirow"),
    [
        (EXCLUSIVE, HeatBathMove, False),
        (EXCLUSIVE, HeatBathMove, True),
        (ONE_PER_ROW, HeatBathMove, True),
        (TIED, HeatBathMove, False),
        (TIED, BlockFlipMove, False),
        (FIXED_COUNT, BlockFlipMove, False),
        (FUNCTIONS, HeatBathMove, True),
    ],
)
def test_each_kind_of_move_keeps_the_exact_law(text, kind, is_multirow):
    (sampler, prior), rng, size = build_sampler(text), np.random.default_rng(1), 32768
    kernel, (states, features), theta = sampler.kernel, list_states(sampler.graph), 0.2 * prior
    law = np.exp(theta @ features)
    law /= law.sum()
    start = states[:, rng.choice(len(law), size, p=law)]
    chains = kernel.initialize_chains(start, theta, rng)
    kernel.moves = [
        move
        for move in kernel.moves
        if type(move) is kind and (kind is BlockFlipMove or (len(move.units) > 1) == is_multirow)
    ]
    kernel.run_sweeps(chains, 3)
    values, code = chains.get_states(), np.cumprod([1, *kernel.sizes[:0:-1]])[::-1]
    assert (values != start).any(axis=0).mean() > 0.1
    assert np.isin(code @ values, code @ states).all()
    indices = np.searchsorted(code @ states, code @ values)
    np.testing.assert_array_equal(kernel.compute_totals(chains), np.vstack([features[:, indices], np.zeros(size)]))
    chi_square = ((np.bincount(indices, minlength=len(law)) - size * law) ** 2 / (size * law)).sum()
    assert chi_square < len(law) + 5 * np.sqrt(2 * len(law))


@pytest.mark.parametrize("text", [ONE_PER_ROW, FUNCTIONS])
def test_annealing_weights_sum_to_the_total_weight(text):
    sampler, theta = build_sampler(text)
    states, features = list_states(sampler.graph)
    references = sampler.kernel.estimate_reference(states)[None]
    batches = [sampler.kernel.run_ais(theta, references, 0, 32, (seed,)) for seed in range(4)]
    total = np.mean([np.exp(batch.log_weights).sum() for batch in batches]) / sampler.kernel.chain_count
    assert total == pytest.approx(np.exp(theta @ features).sum(), rel=0.25)


@pytest.mark.parametrize("kind", KINDS)
def test_marginals_cover_the_exact_ones_and_the_search_finds_the_best_world(kind):
    errors = []
    for seed in range(4):
        job = generate_problem(kind, seed)
        try:
            graph = ground_factor_graph(job)
        except DeclinedError:
            continue
        theta = np.random.default_rng(seed).uniform(-0.3, 0.3, len(job.features))
        world_count = len(NaiveSpace(job).features)
        assert (GraphStateSpace(job, (0,), graph, theta).find_world(TRUE) is None) == (not world_count)
        if not world_count or not len(graph.entries.open_entries):
            continue
        states, features = list_states(graph)
        law = np.exp(theta @ features - (theta @ features).max())
        expected = np.concatenate(
            [np.bincount(row, law / law.sum(), size) for row, size in zip(states, graph.cardinalities, strict=False)]
        )
        for engine in ("auto", "sample"):
            options = Options(engine=engine, seed=seed, precision=0.05)
            found = marginals.compute_marginals(graph, theta, options)
            errors += (np.abs(found.probabilities - expected) / (found.half_widths + 1e-9))[found.is_converged].tolist()
        state, _ = map_search.find_map_state(graph, theta, Options())
        assert law[(states == state[:, None]).all(axis=0)].tolist() == pytest.approx([1])
    assert len(errors) > 10
    assert max(errors) < 2


def test_a_frozen_phase_is_marked_and_does_not_cost_the_other_rows(without_circuits):
    model = fomaxent.parse("""
        domain D = 40 including Ann
        weight 0.2: up(x) <-> up(y)
        weight 0.02: up(x)
        weight 0.1: up(x) and near(x)
        weight 1: far(x)
    """).solve(engine="sample")
    rows = {row.variable: row for row in model.marginals().rows}
    assert (rows["up(Ann)"].status, rows["up(Ann)"].probability) == ("unconverged", None)
    assert rows["far(Ann)"].probability == pytest.approx(expit(1), abs=1e-3)
    up = expit(40 * (0.02 + math.log((1 + math.exp(0.1)) / 2)))
    low, high = rows["near(Ann)"].interval or (0, 1)
    assert low <= up * expit(0.1) + (1 - up) / 2 <= high


def test_a_heavy_sentence_that_no_dispersed_start_satisfies_is_not_missed(without_circuits):
    text = """domain D = 12 including Ann
        weight 60: count[x](a(x) <-> b(x)) = 0 and count[x](a(x)) = 6
        weight 1: a(x) and b(x)"""
    rows = fomaxent.parse(text).solve(engine="sample").marginals().rows
    assert all(row.status == "unconverged" or row.interval[0] <= 0.5 <= row.interval[1] for row in rows)


def test_beliefs_are_fitted_and_rare_conditions_get_their_own_chains(without_circuits):
    base = fomaxent.parse(
        "domain D = 12 including Ann\nP(ill) = 0.3\nP(sign(x) | ill) = 0.4\nP(sign(x) | not ill) = 0.35"
    )
    model = base.solve(engine="sample", precision=0.03)
    for query in ("sign(Ann)", "ill | count[x](sign(x)) >= 9"):
        answer = model.query(query)
        assert abs(answer.value - base.solve().query(query).value) <= answer.interval[1] - answer.interval[0]


def test_observed_atoms_functions_and_unnamed_individuals_have_the_rows_of_the_exact_engines(without_circuits):
    base = fomaxent.parse("""
        domain D = 4 including Ann, Bob
        domain Colour = {Red, Green, Blue}
        predicate likes(D, D)
        function colour(D): Colour
        likes(Ann, Bob)
        weight 0.3: likes(x, y) and colour(x) = colour(y)
        observe colour(Bob) = Red and not likes(Bob, Bob)
    """)
    expected = {(row.variable, row.value): row.probability for row in base.solve().marginals().rows}
    rows = base.solve(engine="sample").marginals().rows
    assert {(row.variable, row.value): row.probability for row in rows} == pytest.approx(expected, abs=0.02)


def test_the_best_world_of_a_sampled_model_is_marked_as_unproven():
    base = fomaxent.parse("""domain D = 5 including Ann
        weight 1: r(x, y) <-> r(y, z)
        weight -0.5: r(x, y)
        weight -1: p(x)
        observe p(Ann)""")
    worlds = base.solve(engine="sample").most_probable()
    assert [world.true for world in worlds] == [("p(Ann)",)]
    assert not worlds.is_proven
    assert "not proven" in str(worlds)


def test_the_memory_option_sets_the_grounding_limit():
    base = fomaxent.parse("domain D = 40\nweight 0.001: r(x, y) and r(y, z) and r(z, w)")
    with pytest.raises(IntractableError, match="--memory"):
        base.solve(engine="sample", memory=0.01)


def test_marginals_under_impossible_evidence_name_the_observation(without_circuits):
    base = fomaxent.parse("""domain D = 12 including Ann
        forall x: a(x) -> b(x)
        weight 0.2: a(x) <-> b(y)
        observe a(Ann) and not b(Ann)""")
    with pytest.raises(InconsistentError, match="evidence probability 0") as raised:
        base.solve(engine="sample").marginals()
    assert [position.line for position in raised.value.positions] == [4]


def test_worlds_drawn_from_a_factor_graph_have_the_exact_marginals(without_circuits):
    base = fomaxent.parse("""domain D = {A, B, C}
        weight 0.8: a(x) and b(y)
        weight -1.5: a(x)
        weight -1: b(x)
        b(A)""")
    worlds = base.solve(engine="sample").sample(1500, seed=1)
    for atom in ("a(A)", "b(A)", "b(B)"):
        frequency = np.mean([atom in world.true for world in worlds])
        assert frequency == pytest.approx(base.solve().query(atom).value, abs=0.05)
