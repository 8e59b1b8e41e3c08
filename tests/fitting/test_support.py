"""`find_support_constraints` against the naive support, on spaces with a table and with `best` alone; and on long
chains.
"""

import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import fomaxent
from fomaxent.core import logic
from fomaxent.core.errors import InconsistentError
from fomaxent.core.logic import ONE, Atom, Count, Variable
from fomaxent.core.problem import Constraint, Sort, Symbol, Vocabulary
from fomaxent.core.world_space import CountingProblem, build_counting_problem
from fomaxent.engines.planner import open_space
from fomaxent.fitting import column_generation
from fomaxent.fitting.credal import CredalSet
from fomaxent.fitting.facial_reduction import find_support_constraints
from fomaxent.fitting.feature_table import FeatureTable
from fomaxent.lowering import lower_base
from tests.reference import KINDS, NaiveSpace, WorldArray, generate_problem
from tests.reference.entropy import find_max_support

TINY = Fraction(1, 10**30)


class TableSpace(NaiveSpace):
    def build_marginal_polytope(self):
        classes = np.unique(self.features, axis=0)
        return FeatureTable(classes, np.zeros(len(classes))).build_marginal_polytope()


SPACES = {"best": NaiveSpace, "table": TableSpace}


def generate_constraints(job, rng):
    """Constraints that a few worlds meet, some with probability 1e-30; and then a nudge of 1e-30, or none."""
    features = NaiveSpace(job).features.tolist()
    chosen = [(rng.choice((1, 1, 3, TINY, TINY**2)), rng.choice(features)) for _ in range(rng.choice((1, 2, 3, 9)))]
    total = sum(weight for weight, _ in chosen)
    means = {count: sum(w * row[i] for w, row in chosen) / Fraction(total) for i, count in enumerate(job.features)}
    constraints = []
    for _ in range(rng.randint(1, 5)):
        terms = [(rng.choice((1, 1, -1, 2, 10**18)), c) for c in rng.sample(job.features, rng.randint(1, 2))]
        value = sum(c * means[count] for c, count in terms) + rng.choice((0,) * 8 + (TINY, -TINY))
        constraints.append(Constraint(logic.make_linear([*terms, (-value, ONE)]), rng.random() < 0.7))
    return constraints


def compute_naive_support(worlds, constraints):
    rows = [worlds.evaluate_sum(logic.scale_to_integers(constraint.terms)[0]).tolist() for constraint in constraints]
    keys = list(dict.fromkeys(zip(*rows, strict=True)))
    masses, _ = find_max_support(
        [list(r) for r in zip(*keys, strict=True)], [c.equality for c in constraints], len(keys)
    )
    kept = {keys[j] for j in masses}
    return np.array([key in kept for key in zip(*rows, strict=True)])


def collect_support_facts(build, job, constraints):
    found = ()
    while facts := find_support_constraints(build(replace(job, facts=job.facts + found)), job, constraints):
        assert not set(facts) <= set(found)
        found += facts
    return found


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_support_is_the_naive_one(kind, space):
    outcomes = set()
    for seed in range(40):
        job = generate_problem(kind, seed, max_worlds=300)
        worlds = WorldArray.from_facts(job.vocabulary, job.facts)
        if len(job.features) < 2 or not worlds.size or ONE in job.features:
            continue
        constraints = generate_constraints(job, random.Random(seed))
        want = compute_naive_support(worlds, constraints)
        outcomes.add((want.any(), want.all()))
        if want.any():
            got = worlds.evaluate_formula(logic.make_and(collect_support_facts(SPACES[space], job, constraints)))
            assert (got == want).all(), seed
        else:
            with pytest.raises(InconsistentError):
                find_support_constraints(SPACES[space](job), job, constraints)
    assert len(outcomes) >= 2


@pytest.mark.parametrize("space", SPACES)
def test_a_pointwise_face_is_a_universal_sentence(space):
    x, y = Variable("x", "D"), Variable("y", "D")
    vocabulary = Vocabulary({"D": Sort("D", 3)}, {name: Symbol(name, ("D",)) for name in "pq"})
    p, both = Count((x,), Atom("p", (x,))), Count((y,), logic.make_and((Atom("p", (y,)), Atom("q", (y,)))))
    job = CountingProblem(vocabulary, (), (p, both))
    constraints = [Constraint(logic.make_linear([(1, count), (-1, ONE)]), True) for count in job.features]
    rule = logic.make_forall((x,), logic.make_implies(Atom("p", (x,)), Atom("q", (x,))))
    assert find_support_constraints(SPACES[space](job), job, constraints) == (rule,)


@pytest.mark.parametrize("space", SPACES)
def test_facts_without_a_world_are_inconsistent(space):
    a = Atom("a")
    job = CountingProblem(Vocabulary({}, {"a": Symbol("a")}), (a, logic.make_not(a)), (Count((), a),))
    with pytest.raises(InconsistentError):
        find_support_constraints(SPACES[space](job), job, [])


def build_chain(extra):
    """A base of 60 linked propositions and some further lines, with its job and its junction tree."""
    lines = ["P(v0) = 0.5", *(f"P(v{i + 1} | v{i}) = 0.7\nP(v{i + 1} | not v{i}) = 0.3" for i in range(59)), extra]
    problem = lower_base(fomaxent.parse("\n".join(lines)).base)
    job = build_counting_problem(problem)
    return open_space(job, "compile")[1], job, problem.constraints


def test_a_long_chain_is_decided_exactly():
    assert find_support_constraints(*build_chain("P(v59) = 0.5")) == ()
    with pytest.raises(InconsistentError):
        find_support_constraints(*build_chain(f"P(v59) = 0.5{'0' * 28}1"))


def test_many_zeros_are_found_at_once():
    space, job, constraints = build_chain("\n".join(f"P(w{i}) = 0.5\nP(w{i} and v{i}) = 0.5" for i in range(20)))
    left = open_space(replace(job, facts=find_support_constraints(space, job, constraints)), "compile")[1]
    assert left.count_worlds() == 2**60


def test_a_program_that_is_too_wide_follows_the_clues(monkeypatch):
    for limit in ("ROWS_PER_CONSTRAINT", "MAX_ORACLE_CONSTRAINTS", "MAX_ROWS"):
        monkeypatch.setattr(column_generation, limit, 0)
    space, job, constraints = build_chain("P(v0 and v5) = 0.6")
    with pytest.raises(column_generation.ProgramTooLargeError):
        find_support_constraints(space, job, constraints)
    with pytest.raises(InconsistentError) as caught:
        find_support_constraints(space, job, constraints, [np.array([1.0] + [0.0] * 118 + [1.0])])
    assert caught.value.lines[-1] == 120


def test_ties_in_a_wide_table_are_broken_exactly():
    """Floats cannot tell these classes' scores apart, and only the one with the largest count will do."""
    a, b = (Count((), Atom(name)) for name in "ab")
    table = FeatureTable(np.array([[n, 2**52 - n] for n in range(200)]), np.zeros(200))
    job = CountingProblem(Vocabulary({}, {}), (), (a, b))
    for shortfall, is_consistent in ((0, True), (-1, False)):
        terms = logic.make_linear([(1 + TINY, a), (1, b), (-(2**52) - (199 - shortfall) * TINY, ONE)])
        credal = CredalSet(
            column_generation.ExplicitColumns(table.build_marginal_polytope(), job),
            job.features,
            [Constraint(terms, True)],
        )
        assert (credal.minimize_violation({0: 1}).value == 0) == is_consistent
