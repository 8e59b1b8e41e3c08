"""Linear-fractional programming by Dinkelbach's method: the extrema of a ratio of two expectations."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import ONE, TRUE, Count, Formula, Linear, make_and, make_linear
from fomaxent.core.problem import Vocabulary
from fomaxent.core.question import Expectation, Scalar
from fomaxent.core.rationals import as_fraction
from fomaxent.fitting.credal import CredalSet
from fomaxent.fitting.simplex import LpOptimum
from fomaxent.lowering.count_algebra import scale_terms

type Extremes = tuple[Fraction | float, Fraction | float]  # exact, or infinite

UNITY: Linear = ((Fraction(1), ONE),)


@dataclass(frozen=True)
class LinearRatio:
    """E[numerator] / E[denominator], wherever neither the denominator nor any of `divisors` has expectation 0."""

    numerator: Linear
    denominator: Linear
    divisors: tuple[Linear, ...] = ()  # that were cancelled on the way

    def iter_counts(self) -> Iterator[Count]:
        return (c for terms in (self.numerator, self.denominator, *self.divisors) for _, c in terms if c != ONE)


def build_ratio(scalar: Scalar, evidence: Formula, vocabulary: Vocabulary) -> LinearRatio:
    """Declines arithmetic that is no such ratio: its extremes are not those of a linear program."""
    if isinstance(scalar, Fraction):
        return LinearRatio(scale_terms(scalar, UNITY), UNITY)
    if isinstance(scalar, Expectation):
        given = make_and((scalar.given, evidence))
        return LinearRatio(
            _conjoin_condition(scalar.numerator, given, vocabulary),
            _conjoin_condition(scalar.denominator, given, vocabulary),
        )
    left, right = (build_ratio(side, evidence, vocabulary) for side in (scalar.left, scalar.right))
    divisors = (*left.divisors, *right.divisors, left.denominator, right.denominator)
    if scalar.operator == "*":
        found = _multiply_ratios(left.numerator, left.denominator, right.numerator, right.denominator)
    elif scalar.operator == "/":
        divisors += (right.numerator,)
        found = _multiply_ratios(left.numerator, left.denominator, right.denominator, right.numerator)
    else:
        found = _add_ratios(
            left,
            LinearRatio(scale_terms(-1 if scalar.operator == "-" else 1, right.numerator), right.denominator),
        )
    if () in divisors:
        return LinearRatio((), ())
    if found is None:
        raise DeclinedError(
            "bounds need a ratio of two linear forms in the probabilities, and this arithmetic is not one",
            fix="ask for the bounds of each part; terms under one condition may be added and divided",
        )
    return LinearRatio(*found, tuple(dict.fromkeys(divisors)))


def _conjoin_condition(terms: Linear, given: Formula, vocabulary: Vocabulary) -> Linear:
    return make_linear(
        (c * vocabulary.count_tuples(count.variables), Count((), given))
        if count.body == TRUE
        else (c, Count(count.variables, make_and((count.body, given))))
        for c, count in terms
    )


def _find_scale_factor(top: Linear, bottom: Linear) -> Fraction | None:
    """The number that `top` is `bottom` times, if there is one."""
    if not bottom:
        return None
    factor = {count: c for c, count in top}.get(bottom[0][1], Fraction(0)) / bottom[0][0]
    return factor if set(top) == set(scale_terms(factor, bottom)) else None


def _multiply_ratios(
    top: Linear, bottom: Linear, other_top: Linear, other_bottom: Linear
) -> tuple[Linear, Linear] | None:
    for cancelled, numerator in ((top, other_top), (other_top, top)):
        for divisor, denominator in ((bottom, other_bottom), (other_bottom, bottom)):
            if (factor := _find_scale_factor(cancelled, divisor)) is not None:
                return scale_terms(factor, numerator), denominator
    return None


def _add_ratios(left: LinearRatio, right: LinearRatio) -> tuple[Linear, Linear] | None:
    for one, other in ((left, right), (right, left)):
        if (factor := _find_scale_factor(one.denominator, other.denominator)) is not None:
            return make_linear((*one.numerator, *scale_terms(factor, other.numerator))), one.denominator
        if (constant := _find_scale_factor(other.numerator, other.denominator)) is not None:
            return make_linear((*one.numerator, *scale_terms(constant, one.denominator))), one.denominator
    return None


def compute_extremes(credal: CredalSet, ratios: Sequence[LinearRatio]) -> list[Extremes | None]:
    """Each ratio's infimum and supremum; None if it is defined under no distribution."""
    if (unique := credal.find_unique_solution()) is None:
        return [_bound_ratio(credal, ratio) for ratio in ratios]
    mean = cache(lambda terms: as_fraction(credal.compute_mean(terms, unique)))
    values = (
        mean(ratio.numerator) / mean(ratio.denominator)
        if all(map(mean, (ratio.denominator, *ratio.divisors)))
        else None
        for ratio in ratios
    )
    return [None if value is None else (value, value) for value in values]


def _bound_ratio(credal: CredalSet, ratio: LinearRatio) -> Extremes | None:
    if any(
        _find_positive_point(credal, terms) is None and _find_positive_point(credal, scale_terms(-1, terms)) is None
        for terms in ratio.divisors
    ):
        return None
    top, bottom = ratio.numerator, ratio.denominator
    above, below = _find_positive_point(credal, bottom), _find_positive_point(credal, scale_terms(-1, bottom))
    if above is not None and below is not None:
        raise DeclinedError("the divisor may have either sign, so the values do not form one interval")
    if below is not None:
        top, bottom, above = scale_terms(-1, top), scale_terms(-1, bottom), below
    if above is None:
        return None
    return _minimize_ratio(credal, top, bottom, above), -_minimize_ratio(credal, scale_terms(-1, top), bottom, above)


def _find_positive_point(credal: CredalSet, terms: Linear) -> LpOptimum | None:
    """A distribution under which the expectation is positive."""
    if all(c < 0 for c, _ in terms):
        return None
    optimum = credal.minimize_expectation(scale_terms(-1, terms), until=lambda value: value < 0)
    return optimum if optimum.value < 0 else None


def _minimize_ratio(credal: CredalSet, top: Linear, bottom: Linear, point: LpOptimum) -> Fraction | float:
    """Dinkelbach's method: r is the least ratio when top - r · bottom can no longer be made negative.

    It solves the program of Charnes and Cooper without dividing the distribution by its denominator, which may be
    1e-30, and each step starts from the last one's basis.
    """
    while denominator := credal.compute_mean(bottom, point):
        ratio = as_fraction(credal.compute_mean(top, point) / denominator)
        point = credal.minimize_expectation(make_linear((*top, *scale_terms(-ratio, bottom))))
        if not point.value:
            return ratio
    return -math.inf
