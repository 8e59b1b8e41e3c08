"""Both back ends of the grounder against the reference, on formulas that reach each of its cases."""

from collections import Counter

import pytest

from fomaxent.core.logic import (
    TRUE,
    And,
    Apply,
    Between,
    Count,
    Equal,
    Exists,
    ForAll,
    Iff,
    Individual,
    Member,
    Not,
    Or,
)
from fomaxent.core.problem import Sort, Symbol, Vocabulary
from fomaxent.core.world_space import CountingProblem
from fomaxent.grounding import ground_problem, tabulation
from tests.grounding.test_factor_graph import list_allowed_states
from tests.grounding.test_grounding import build_vocabulary, check_against_reference, close_friends, make_atom, x, y, z
from tests.reference import NaiveSpace

SYMBOLS = [Symbol("f", ("D",), "D"), Symbol("boss", (), "D"), Symbol("p", ("D",)), Symbol("friends", ("D", "D"))]
VOCABULARY = Vocabulary({"D": Sort("D", 3)}, {symbol.name: symbol for symbol in SYMBOLS})
BOSS, FIRST = Apply("boss"), Individual("D", 0)
ROWS = frozenset({(0, 1), (2, 2)})


def apply_f(term):
    return Apply("f", (term,))


def count_friends(term):
    return Count((z,), Or((make_atom("friends", term, z), make_atom("p", z))))


COUNTS = {
    "nested equation": [Count((x, y), Equal(apply_f(apply_f(x)), apply_f(y)))],
    "function on the right": [Count((x,), Equal(x, apply_f(BOSS)))],
    "repeated argument": [Count((x,), make_atom("friends", apply_f(x), apply_f(x)))],
    "table": [Count((x,), Member((apply_f(x), BOSS), ROWS)), Count((), Member((apply_f(FIRST), BOSS), ROWS))],
    "ground equation": [Count((), Iff(Equal(BOSS, apply_f(FIRST)), make_atom("p", 1)))],
    "shadowed variable": [Count((x, y), And((make_atom("p", x), Exists((x,), make_atom("friends", y, x)))))],
    "unlisted tuples decide": [Count((x,), ForAll((y,), Or((make_atom("friends", x, y), Equal(y, FIRST)))))],
    "shared counts": [Count((x, y), Between(((2, count_friends(x)), (-1, count_friends(y))), 1, 3))],
    "count that is true by default": [
        Count((x,), Between(((1, Count((y, z), Not(make_atom("friends", x, y)))),), 7, None))
    ],
    "templates that differ in folded atoms": [Count((), Or((make_atom("p", 0), TRUE))), Count((), TRUE)],
}


@pytest.mark.parametrize("counts", COUNTS.values(), ids=COUNTS)
def test_both_back_ends_agree_with_the_reference(counts, monkeypatch):
    job = CountingProblem(VOCABULARY, (close_friends(ROWS), Equal(apply_f(Individual("D", 1)), FIRST)), tuple(counts))
    check_against_reference(job, counts)
    monkeypatch.setattr(tabulation, "_MAX_ARITY", 0)
    graph = tabulation.ground_factor_graph(job)
    vectors = graph.count_features(list_allowed_states(graph)).T
    assert Counter(map(tuple, vectors.tolist())) == Counter(map(tuple, NaiveSpace(job).features.tolist()))


def test_a_count_of_evidence_is_grounded_once_for_each_of_its_own_bindings():
    size = 300  # 300^3 groundings would exceed the limit
    rows = frozenset((i, j) for i in range(size) for j in range(i))
    degrees = [Count((z,), Member((term, z), rows)) for term in (x, y)]
    pairs = Count((x, y), Between(((1, degrees[0]), (-1, degrees[1])), 1, None))
    grounding = ground_problem(CountingProblem(build_vocabulary(size), (), (pairs,)))
    assert grounding.features[0] == (size * (size - 1) // 2, {})


def test_a_table_whose_rows_exceed_64_bits():
    size, variables = 10**12, (x, y, z)
    rows = frozenset({(size - 1, size - 2, size - 3), (1, 2, 3)})
    edge = Member((x, y), frozenset({(size - 1, size - 2), (1, 3)}))
    count = Count(variables, And((edge, Member(variables, rows))))
    job = CountingProblem(build_vocabulary(size).restrict_to([]), (), (count,))
    assert ground_problem(job).features[0] == (1, {})
    assert tabulation.ground_factor_graph(job).constants.tolist() == [1]


def test_a_function_that_the_evidence_fixes_is_not_expanded_over_its_range():
    size = 1000  # the last entry stays open, and 1000^2 groundings would exceed the limit
    vocabulary = Vocabulary({"D": Sort("D", size)}, VOCABULARY.symbols).restrict_to(["f", "p"])
    facts = [Equal(apply_f(Individual("D", i)), FIRST) for i in range(size - 1)]
    facts += [make_atom("p", 0), ForAll((x,), Or((Equal(x, FIRST), Not(make_atom("p", x)))))]
    job = CountingProblem(vocabulary, tuple(facts), (Count((x,), make_atom("p", apply_f(x))),))
    graph = tabulation.ground_factor_graph(job, max_groundings=50 * size)
    assert graph.evaluate_counts(graph.find_scope()).tolist() == [[size] + [size - 1] * (size - 1)]
