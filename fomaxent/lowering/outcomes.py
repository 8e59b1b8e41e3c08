"""The outcomes of a formula, a term or a number, and their distribution as a table of probabilities."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction

from fomaxent.core import logic
from fomaxent.core.logic import TRUE, Count, Formula, Individual, Linear, Term, Variable
from fomaxent.core.number_text import format_fraction
from fomaxent.core.question import Expectation, TableQuery
from fomaxent.language import syntax as s
from fomaxent.language.signature import UNNAMED, get_finite_size
from fomaxent.lowering.expressions import Lowerer
from fomaxent.lowering.symmetry import SymmetryClass
from fomaxent.lowering.value_grid import ValueGrid, is_pointwise

type Outcome = tuple[str, Formula]  # a value as text, and the event that it is taken


def tabulate_outcomes(
    outcomes: Iterable[Outcome], given: Formula, variables: tuple[Variable, ...] = (), guard: Formula = TRUE
) -> TableQuery:
    """Return the query for each outcome's probability, for a random tuple of `variables` that satisfies `guard`."""
    one = Fraction(1)
    total = ((one, Count(variables, guard)),)
    hits = ((label, Count(variables, logic.make_and((guard, event)))) for label, event in outcomes)
    return TableQuery("distribution", tuple((x, Expectation(((one, hit),), total, given, True)) for x, hit in hits))


def list_outcomes(lowerer: Lowerer, node: s.Expression, kind: str) -> list[Outcome]:
    """`kind` is "formula", "term" or "number". The unnamed values of a term are one outcome."""
    if kind == "formula":
        event = lowerer.lower_formula(node, {})
        return [("true", event), ("false", logic.make_not(event))]
    if isinstance(node, Term):
        sort = lowerer.signature.get_sort(node)
        named = [(name, logic.make_equal(node, Individual(sort.name, index))) for index, name in enumerate(sort.names)]
        if len(named) == get_finite_size(sort):
            return named
        return [*named, (UNNAMED, SymmetryClass(sort, frozenset(range(len(named))), True).make_membership(node))]
    if is_pointwise(node):
        grid = ValueGrid(lowerer.signature, [node], {})
        indicators = sorted(grid.to_indicators(grid.evaluate_node(node)), key=lambda pair: pair[0])
        return [(format_fraction(Fraction(value)), count.body) for value, count in indicators]
    outcome_count, outcomes = enumerate_sum_outcomes(lowerer.lower_number(node, {}), lowerer.count_tuples)
    lowerer.charge_expansion(outcome_count - 1)
    return list(outcomes)


def enumerate_sum_outcomes(
    linear: Linear, count_tuples: Callable[[Sequence[Variable]], int]
) -> tuple[int, Iterator[Outcome]]:
    """Return the number of values that the sum `linear` may take, and an iterator over them."""
    constant, terms, unit = logic.split_linear(linear)
    low, high = logic.bound_sum(c * count_tuples(count.variables) for c, count in terms)
    return high - low + 1, (
        (format_fraction(constant + unit * value), logic.make_between(terms, value, value))
        for value in range(low, high + 1)
    )
