"""Every method against the naive space. Thresholds are lowered, so that small jobs take the paths of large ones."""

import random

import pytest

from fomaxent.core import logic
from fomaxent.core.logic import Apply, Atom, Count, Individual
from fomaxent.core.problem import Sort, Symbol, Vocabulary
from fomaxent.core.world_space import CountingProblem
from fomaxent.engines.compile.dense import tree
from fomaxent.engines.compile.planning import build_plan
from fomaxent.engines.compile.sparse import junction_tree, layers, layout, relation, tables
from fomaxent.engines.registry import CompileEngine
from tests.reference import KINDS, METHODS, check_engine, generate_problem

SETTINGS = {
    "defaults": [],
    "matrices": [(relation, "MATRIX_PAIRS", 2), (layers, "_MIN_SEPARATE_PAIRS", 8)],
    "pruning": [(junction_tree, "_PRUNED_ROWS", 2), (layout, "_TABLE_ROW_LIMITS", (64,))],
    "sums": [(layout, "_TABLE_ROW_LIMITS", (8,)), (tables, "_MANY_VALUES", 2), (tables, "_LITERALS_PER_TABLE", 1)],
    "only sums": [(layout, "_TABLE_ROW_LIMITS", (2,))],
    "dense": [
        (CompileEngine, "prefers_dense_tree", lambda _: True),
        (tree, "_SECONDS_PER_CALL", 0),
    ],
}


@pytest.fixture(params=SETTINGS)
def seeds(request, monkeypatch):
    for module, name, value in SETTINGS[request.param]:
        monkeypatch.setattr(module, name, value)
    first = 100 * list(SETTINGS).index(request.param)
    return range(first, first + 3)


def generate_many_valued_problem(seed):
    """Constants of which each formula reads only a few values, and sums with uneven or huge coefficients."""
    rng = random.Random(seed)
    size = rng.randint(7, 14)
    symbols = [Symbol("c", (), "D"), Symbol("d", (), "D"), Symbol("a"), Symbol("b"), Symbol("e")]
    vocabulary = Vocabulary({"D": Sort("D", size, tuple(f"D{i}" for i in range(size)))}, {s.name: s for s in symbols})

    def generate_formula(depth):
        if depth == 0:
            if rng.random() < 0.35:
                return Atom(rng.choice("abe"))
            return logic.make_equal(Apply(rng.choice("cd")), Individual("D", rng.randrange(size)))
        parts = [generate_formula(rng.randrange(depth)) for _ in range(rng.randint(2, 3))]
        parts = [logic.make_not(part) if rng.random() < 0.4 else part for part in parts]
        if rng.random() < 0.3:
            scale = rng.choice([4, 10**22])
            low, high = sorted(rng.randint(-scale, scale) for _ in range(2))
            terms = [(rng.randint(-scale, scale), Count((), part)) for part in parts]
            return logic.make_between(terms, low, rng.choice([high, None]))
        return rng.choice([logic.make_and, logic.make_or, lambda parts: logic.make_iff(*parts[:2])])(parts)

    facts = tuple(logic.make_or([generate_formula(2), generate_formula(1)]) for _ in range(rng.randint(0, 3)))
    return CountingProblem(
        vocabulary, facts, tuple(dict.fromkeys(Count((), generate_formula(rng.randrange(3))) for _ in range(7)))
    )


@pytest.mark.parametrize("kind", KINDS)
def test_random_jobs(kind, seeds):
    answered = [check_engine(build_plan, generate_problem(kind, seed, 600), seed) for seed in seeds]
    assert answered.count(set(METHODS)) == len(seeds)


def test_constants_with_many_values(seeds):
    answered = [check_engine(build_plan, generate_many_valued_problem(seed), seed) for seed in seeds]
    assert answered.count(set(METHODS)) == len(seeds)
