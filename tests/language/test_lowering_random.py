"""The lowering against the reference's own reading of the written language, world by world."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from fomaxent.core import logic
from fomaxent.core.question import Distribution, Expectation
from fomaxent.language import check_statements, parse_statements, unparse_node
from fomaxent.language import syntax as s
from fomaxent.lowering import find_symmetry_classes, lower_base, lower_formula, lower_query, to_syntax
from tests.reference.bases import BASE_KINDS, generate_base
from tests.reference.meaning import ExactArray, Interpreter
from tests.reference.worlds import WorldArray


def to_fractions(number, size):
    return [Fraction(int(top), number.bottom) for top in np.broadcast_to(np.asarray(number.top, dtype=object), size)]


def normalize_vector(values):
    """The vector up to a positive factor."""
    scale = max(map(abs, values))
    return tuple(Fraction(value) / scale for value in values) if scale else None


def compute_payoffs(meaning, node, values):
    """Each side of each instance of a written belief, as a vector whose mean is at most zero."""
    if isinstance(node, s.AndNode):
        return [row for part in node.parts for row in compute_payoffs(meaning, part, values)]
    if isinstance(node, s.Quantified):
        kept = (
            x
            for x in meaning.enumerate_assignments(node.variables, node, values)
            if meaning.evaluate_condition(node.where, x)
        )
        return [row for inner in kept for row in compute_payoffs(meaning, node.body, inner)]
    signs = {"=": (1, -1), "<=": (1,), ">=": (-1,)}
    gaps = meaning.compute_differences(node, values)[0]
    return [
        normalize_vector(to_fractions(gap * ExactArray(sign), meaning.size))
        for symbol, gap in gaps
        for sign in signs[symbol]
    ]


def assert_agreement(text):
    statements = parse_statements(text)
    base, meaning = check_statements(statements), Interpreter(statements)
    assert parse_statements(str(base)) == statements
    individuals = [logic.Individual(name, i) for name, sort in base.signature.sorts.items() for i in range(sort.size)]
    problem, ground = lower_base(base), lower_base(base, individuals)
    worlds = WorldArray.from_facts(problem.vocabulary.restrict_to(meaning.symbols))

    def filter_by_line(items, statement):
        return [item for item in items if item.source.line == statement.position.line]

    for statement in statements:
        if isinstance(statement, s.FactStatement | s.Observe):
            formula = logic.make_and(
                fact.formula for fact in filter_by_line(problem.facts + problem.evidence, statement)
            )
            assert (worlds.evaluate_formula(formula) == meaning.evaluate_node(statement.body, {})).all(), unparse_node(
                statement
            )
            again = lower_formula(base, base.resolve_formula(unparse_node(to_syntax(problem.vocabulary, formula))))
            assert (worlds.evaluate_formula(again) == worlds.evaluate_formula(formula)).all(), unparse_node(statement)
        elif isinstance(statement, s.BeliefStatement):
            apart, shared = (
                filter_by_line(ground.constraints, statement),
                filter_by_line(problem.constraints, statement),
            )
            got = {
                normalize_vector(worlds.evaluate_sum(x.terms) * sign)
                for x in apart
                for sign in (1, -1)[: 1 + x.equality]
            }
            assert got - {None} == set(compute_payoffs(meaning, statement.body, {})) - {None}, unparse_node(statement)
            totals = [sum(worlds.evaluate_sum(x.terms) * x.instances for x in group) for group in (apart, shared)]
            assert np.all(totals[0] == totals[1]), unparse_node(statement)

    for written, query in zip((x for x in statements if isinstance(x, s.Query)), base.queries, strict=True):
        question = lower_query(base, query)
        if isinstance(question, Distribution):
            assert list(worlds.evaluate_sum(question.terms)) == to_fractions(
                meaning.evaluate_node(written.body, {}), worlds.size
            )
        elif isinstance(question, Expectation):
            is_mean = isinstance(written.body, s.Probability | s.ExpectationNode)
            top, bottom = meaning.compute_ratio(
                written.body if is_mean else s.Probability(written.body, written.given), {}
            )
            given = worlds.evaluate_formula(question.given)
            got = [
                x for terms in (question.numerator, question.denominator) for x in worlds.evaluate_sum(terms) * given
            ]
            assert normalize_vector(got) == normalize_vector(
                to_fractions(top, worlds.size) + to_fractions(bottom, worlds.size)
            ), query.text
    assert_exchangeable(base, ground, worlds)


def assert_exchangeable(base, ground, worlds):
    for sort, classes in find_symmetry_classes(base).items():
        for group in (group for group in classes if group.size > 1):
            order = np.arange(base.signature.sorts[sort].size)
            first, second = (individual.index for individual in group.get_first(2))
            order[[first, second]] = second, first
            tables = {}
            for name, table in worlds.tables.items():
                symbol = worlds.vocabulary.symbols[name]
                for axis in (axis for axis, other in enumerate(symbol.arguments, 1) if other == sort):
                    table = np.take(table, order, axis)
                tables[name] = order[table] if symbol.result == sort else table
            swapped = WorldArray(worlds.vocabulary, worlds.size, tables)
            for lines in (ground.facts, ground.evidence):
                formula = logic.make_and(fact.formula for fact in lines)
                assert (worlds.evaluate_formula(formula) == swapped.evaluate_formula(formula)).all()
            stated = [x for x in ground.constraints if not x.source.text.startswith("independent")]
            before, after = (Counter(tuple(w.evaluate_sum(x.terms)) for x in stated) for w in (worlds, swapped))
            assert before == after


@pytest.mark.parametrize("kind", BASE_KINDS)
def test_lowering_keeps_the_meaning(kind):
    for seed in range(15):
        assert_agreement(generate_base(kind, seed, max_worlds=150))


PRELUDE = """
domain N = 1..3
domain D = {Ann, Bob}
constant c, d: N
constant who: D
predicate p(N), q(D)
table t(N) = {1: 0.5, 2: -2, 3: 0.5}
table u(N, D) = {(1, Ann): 1, (1, Bob): 2, (2, Ann): 0, (2, Bob): 1/3, (3, Ann): 7, (3, Bob): 1}
"""


@pytest.mark.parametrize(
    "line",
    [
        "c * d - c >= 2",
        "(c - d) * (c - d) + c <= 2 * d",
        "u(c, who) * t(d) < 1",
        "count[x](p(x)) * count[x](p(x)) >= count[x](q(x)) * c",
        "forall x: p(x) -> count[y](p(y) and y != x) * count[y](q(y)) >= x",
        "sum[x](t(x) * count[y](q(y) and u(x, y) >= 1) | p(x)) in [0, 1]",
        "sum[x, y](u(x, y) | p(x) and q(y)) != c",
        "sum[x](c | p(x)) > [q(who)] * d",
        "forall x, y in N where x < y: p(x) -> p(y)",
        "exists! x: p(x) and x + c = 4",
        "prop[x](p(x) | x >= c) ~= 0.5 +- 0.25",
        "forall y in N: prop[x](p(x) | x != y) >= t(y)",
        "prop[x](p(x) | x > c) < 1",
        "c in {1, 3, 9} or who in {Ann, Bob} and d in {c, 2}",
        "E(x * c | p(x)) = 2",
        "P(p(x) | t(x) > 0) = 0.3",
        "forall x: P(c = x) <= x / sum[y in N](y)",
        "forall x, y where u(x, y) >= 1: 2 * P(p(x)) - P(q(y) and p(z)) / 3 in [0, u(x, y)]",
        "? E(u(x, who) * x | p(x) and q(Ann))",
        "? P(x * c > 2 | p(x))",
        "? c * d + count[x](p(x)) * t(c)",
    ],
)
def test_arithmetic(line):
    assert_agreement(PRELUDE + line)
