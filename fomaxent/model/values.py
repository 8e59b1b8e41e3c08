"""Arithmetic on answers: signed log-space arithmetic for exact ones, so that none underflows, and interval arithmetic
for sampled ones.
"""

import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from fomaxent.core.errors import IntractableError, Position
from fomaxent.core.exact_numbers import log_fraction
from fomaxent.core.question import Expectation, Scalar, fold_scalar

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_ROUNDING = 1e-13  # of the terms of a sum
_MIN_LOG_DIVISOR_RATIO = math.log(1e-5)  # a divisor this far below its terms has too few digits left
_LOG_ROUNDING = 1e-15  # of an engine's logarithm, relative to its size
_TOLERANCE = 1e-9


@dataclass(frozen=True, slots=True)
class SignedLog:
    sign: int
    log: float
    log_terms: float  # of the size that it would have if nothing had cancelled
    log_error: float = field(default=0.0, compare=False)  # the absolute error of `log_terms`

    @staticmethod
    def from_fraction(number: Fraction, log_factor: float = 0) -> SignedLog:
        numerator, denominator = number.as_integer_ratio()  # integers compare far faster than fractions
        if abs(numerator) == denominator:
            log = float(log_factor)
        else:
            log = log_fraction(abs(number)) + log_factor if numerator else -math.inf
        if log == -math.inf:
            return SignedLog(0, log, log)
        return SignedLog(1 if numerator > 0 else -1, log, log, _LOG_ROUNDING * (1 + abs(log_factor)))

    def is_accurate(self, log_floor: float = -math.inf) -> bool:
        """Whether the error is under 1e-9 of the larger of the value and exp(`log_floor`).

        A value beyond the range of a float is held only to the precision of its logarithm.
        """
        if not self.log_error or self.log_terms == -math.inf:
            return True
        tolerance = max(_TOLERANCE, 100 * _LOG_ROUNDING * abs(self.log_terms))
        return math.log(self.log_error / tolerance) <= max(self.log, log_floor) - self.log_terms

    def require_accurate(self, position: Position | None = None) -> SignedLog:
        if self.is_accurate(log_floor=0):
            return self
        message = "the answer is a difference or a ratio of extreme terms, whose rounding errors reach its ninth digit"
        raise IntractableError(message, position, "query each term separately, or give a smaller --size")

    def __float__(self) -> float:
        if self.log > 709.7:
            raise IntractableError(f"the answer, about exp({self.log:.6g}), is beyond the range of a float")
        return self.sign * math.exp(self.log)


class IntervalValue(NamedTuple):
    value: float
    low: float
    high: float


Value = SignedLog | IntervalValue | None  # None is undefined


def sum_values(terms: Iterable[SignedLog]) -> SignedLog:
    listed = list(terms)
    if len(listed) == 1:
        return listed[0]
    if (max_log := max((term.log_terms for term in listed), default=-math.inf)) == -math.inf:
        return listed[0] if listed else SignedLog(0, max_log, max_log)
    net = math.fsum(term.sign * math.exp(term.log - max_log) for term in listed)
    gross = math.fsum(math.exp(term.log_terms - max_log) for term in listed)
    error = math.fsum(term.log_error * math.exp(term.log_terms - max_log) for term in listed) / gross
    if abs(net) <= _ROUNDING * gross:
        return SignedLog(0, -math.inf, max_log + math.log(gross), error)
    return SignedLog(1 if net > 0 else -1, max_log + math.log(abs(net)), max_log + math.log(gross), error)


def divide_values(left: SignedLog, right: SignedLog) -> SignedLog | None:
    if right.log_terms == -math.inf:
        return None
    if right.log - right.log_terms < _MIN_LOG_DIVISOR_RATIO:
        raise IntractableError("the divisor is a difference that cancels to below 1e-5 of its terms")
    error = left.log_error + right.log_error * math.exp(right.log_terms - right.log)
    return SignedLog(left.sign * right.sign, left.log - right.log, left.log_terms - right.log, error)


def evaluate_scalar(scalar: Scalar, known: Mapping[int, Value]) -> Value:
    """`known` has the value of each expectation, and perhaps that of `scalar`, by `id`."""
    if id(scalar) in known:
        return known[id(scalar)]

    def evaluate_leaf(leaf: Expectation | Fraction) -> Value:
        return known[id(leaf)] if isinstance(leaf, Expectation) else SignedLog.from_fraction(leaf)

    return fold_scalar(scalar, evaluate_leaf, apply_operator)


def apply_operator(symbol: str, left: Value, right: Value) -> Value:
    if left is None or right is None:
        return None
    if isinstance(left, IntervalValue) or isinstance(right, IntervalValue):
        if symbol == "/" and right == SignedLog.from_fraction(Fraction(0)):
            return None
        return _apply_to_intervals(symbol, to_interval(left), to_interval(right))
    if symbol == "*":
        error = left.log_error + right.log_error
        return SignedLog(left.sign * right.sign, left.log + right.log, left.log_terms + right.log_terms, error)
    if symbol == "/":
        return divide_values(left, right)
    return sum_values([left, right if symbol == "+" else replace(right, sign=-right.sign)])


def to_interval(value: SignedLog | IntervalValue) -> IntervalValue:
    return value if isinstance(value, IntervalValue) else IntervalValue(*[float(value)] * 3)


def _apply_to_intervals(symbol: str, left: IntervalValue, right: IntervalValue) -> IntervalValue | None:
    """The range over both intervals, which is wider than the errors of two estimates would add up to."""
    if symbol == "/" and right.low <= 0 <= right.high:
        if right.low == right.high:
            return None
        raise IntractableError(
            f"the divisor's 95% interval [{right.low:.4g}, {right.high:.4g}] contains zero", fix="lower --precision"
        )
    corners = [OPERATORS[symbol](a, b) for a in left[1:] for b in right[1:]]
    return IntervalValue(OPERATORS[symbol](left.value, right.value), min(corners), max(corners))
