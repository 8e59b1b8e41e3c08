"""Polynomials in the cell counts, the domain size and a tolerance, whose terms have closed events as guards."""

from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.logic import FALSE, TRUE, Count, Formula
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.cell_formulas import (
    Coefficient,
    InSet,
    LinearConstraint,
)


class CountMonomial(NamedTuple):
    """The monomial [guard] · Π (the count of each mask) · N^power, times the `tolerance` if it has one."""

    guard: Formula = TRUE
    masks: tuple[int, ...] = ()
    power: int = 0
    tolerance: int | None = None
    is_mean: bool = False  # an expectation over links, which only approximates the true sum


type CountPolynomial = dict[CountMonomial, Fraction]


def add_term(total: CountPolynomial, term: CountMonomial, coefficient: Fraction) -> None:
    if term.guard != FALSE:
        total[term] = total.get(term, 0) + coefficient
        if not total[term] and not term.is_mean:
            del total[term]


def get_tolerance(terms: Iterable[CountMonomial]) -> int | None:
    """Return the index of the tolerance of a constraint with these `terms`, if it has one."""
    return next(filter(None, (term.tolerance for term in terms)), None)


def condition_sum(total: CountPolynomial, guard: Formula, truth: bool, known: Formula) -> CountPolynomial:
    """Return `total` with `guard` set to `truth`. `known` is the conjunction of this case and the earlier ones."""
    result: CountPolynomial = {}
    for term, coefficient in total.items():
        settled: Formula = logic.Truth(truth) if term.guard == guard else term.guard
        if isinstance(guard, InSet):
            settled = cell_formulas.simplify_given(settled, known)
        elif term.guard == logic.make_not(guard):
            settled = logic.Truth(not truth)
        add_term(result, term._replace(guard=settled), coefficient)
    return result


def build_integer_comparison(
    bound: LinearConstraint, more: Sequence[tuple[Formula, Coefficient]], max_multiplicity: int = 1
) -> Formula:
    """Return the indicators of `bound` and `more` as an integer comparison; no term exceeds `max_multiplicity`.

    An infinitesimal τ is equivalent here to any value so small that all its terms together are below 1.
    """
    terms = [(TRUE, bound.constant), *bound.indicators, *more]
    unit = 1 + max_multiplicity * sum(abs(b) for _, (_, b) in terms)
    return logic.make_between([(a * unit + b, Count((), event)) for event, (a, b) in terms], None, 0)


def scale_to_integers[Key: Hashable](terms: Iterable[tuple[Key, CountMonomial, Fraction]]) -> dict[Key, Coefficient]:
    """Return each key's constant and tolerance coefficients, scaled together to coprime integers."""
    parts: dict[Key, list[Fraction]] = {}
    for key, term, coefficient in terms:
        parts.setdefault(key, [Fraction(0), Fraction(0)])[term.tolerance is not None] += coefficient
    unit = logic.scale_to_integers(tuple((x, logic.ONE) for pair in parts.values() for x in pair if x))[1]
    return {key: (int(a / unit), int(b / unit)) for key, (a, b) in parts.items() if a or b}
