"""Arithmetic on leading terms c · N^p · t^k, as the size N grows and then the infinitesimal t shrinks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fomaxent.core.exact_numbers import log_fraction
from fomaxent.core.numerics import log_sum_exp
from fomaxent.core.world_space import Floats
from fomaxent.engines.limit.refusals import make_refusal

TIE_EPSILON = 1e-7  # numbers that differ by less are treated as equal
ORDER_TOLERANCE = 1e-8  # numerically computed exponents of t that differ by less are equal
EXPONENTIALLY_SMALL_POWER = -1e9  # the power of N that represents an exponentially small quantity
DECAY_POWER = 1024  # the power of 1/N that represents the smallest step in the rate c of a known factor exp(-c · N)


@dataclass(frozen=True, slots=True)
class LeadingTerm:
    """The term exp(log) · N^power · t^order. Zero has the power -inf."""

    log: float = 0.0
    order: float = 0.0
    power: float = 0.0

    def __bool__(self) -> bool:
        return self.power > -math.inf

    def __mul__(self, other: LeadingTerm) -> LeadingTerm:
        return LeadingTerm(self.log + other.log, self.order + other.order, self.power + other.power)

    def __truediv__(self, other: LeadingTerm) -> LeadingTerm:
        return LeadingTerm(self.log - other.log, self.order - other.order, self.power - other.power)

    def __pow__(self, exponent: int) -> LeadingTerm:
        return LeadingTerm(self.log * exponent, self.order * exponent, self.power * exponent) if exponent else UNIT_TERM

    def __add__(self, other: LeadingTerm) -> LeadingTerm:
        if not self or other.is_dominant_over(self):
            return other
        if self.is_dominant_over(other):
            return self
        return LeadingTerm(float(np.logaddexp(self.log, other.log)), self.order, self.power)

    def is_dominant_over(self, other: LeadingTerm) -> bool:
        """Return whether `other` / self tends to zero."""
        if abs(self.power - other.power) > ORDER_TOLERANCE:
            return self.power > other.power
        return bool(self) and self.order < other.order - ORDER_TOLERANCE

    @property
    def is_exponentially_small(self) -> bool:
        """Whether the term is below every power of N, in which case its coefficient is meaningless."""
        return self.power < EXPONENTIALLY_SMALL_POWER / 2

    @property
    def is_decaying(self) -> bool:
        """Whether the term has a factor exp(-c · N), so that it cannot be compared with a loss of entropy."""
        return self.power < -DECAY_POWER / 2

    def compute_limit(self) -> float:
        if UNIT_TERM.is_dominant_over(self):
            return 0.0
        return math.inf if self.is_dominant_over(UNIT_TERM) or self.log > 709 else math.exp(self.log)


UNIT_TERM = LeadingTerm()
ZERO_TERM = LeadingTerm(power=-math.inf)


def compare_terms(positive: LeadingTerm, negative: LeadingTerm) -> int:
    """Return the sign of `positive` - `negative`, or 0 if their leading terms cancel."""
    if positive.is_dominant_over(negative) or negative.is_dominant_over(positive):
        return 1 if positive.is_dominant_over(negative) else -1
    if not positive or abs(positive.log - negative.log) < TIE_EPSILON:
        return 0
    return 1 if positive.log > negative.log else -1


def sum_terms(terms: Iterable[LeadingTerm]) -> LeadingTerm:
    return sum(terms, ZERO_TERM)


@dataclass(frozen=True, eq=False)
class TermArray:
    """An array of `LeadingTerm` values."""

    log: Floats
    order: Floats
    power: Floats

    @staticmethod
    def from_terms(terms: Iterable[LeadingTerm]) -> TermArray:
        return TermArray(*np.array([(term.log, term.order, term.power) for term in terms], dtype=float).T)

    @staticmethod
    def from_logs(log: Floats) -> TermArray:
        return TermArray(log, np.zeros(len(log)), np.zeros(len(log)))

    def __mul__(self, other: TermArray) -> TermArray:
        return TermArray(self.log + other.log, self.order + other.order, self.power + other.power)

    def sum_where(self, mask: np.ndarray) -> LeadingTerm:
        """Return the sum of the entries that the Boolean array `mask` selects."""
        if not mask.any():
            return ZERO_TERM
        power = self.power[mask].max()
        mask = mask & (self.power == power)
        order = self.order[mask].min()
        logs = self.log[mask & (self.order < order + ORDER_TOLERANCE)]
        return LeadingTerm(log_sum_exp(logs), float(order), float(power))


class SignedTerm(NamedTuple):
    """A leading term with a sign. Sign 0 means o(`size`), and with `ZERO_TERM` smaller than every power."""

    sign: int
    size: LeadingTerm

    @staticmethod
    def from_fraction(number: Fraction, power: int = 0) -> SignedTerm:
        return (
            SignedTerm(1 if number > 0 else -1, LeadingTerm(log_fraction(abs(number)), 0, power))
            if number
            else SIGNED_ZERO
        )

    def multiply_by(self, other: SignedTerm) -> SignedTerm:
        return SignedTerm(self.sign * other.sign, self.size * other.size)

    def add_term(self, other: SignedTerm) -> SignedTerm:
        if self.size.is_dominant_over(other.size) or not other.size:
            return self
        if other.size.is_dominant_over(self.size):
            return other
        top = max(self.size.log, other.size.log)
        net = self.sign * math.exp(self.size.log - top) + other.sign * math.exp(other.size.log - top)
        if abs(net) < TIE_EPSILON / 100:
            return SignedTerm(0, replace(self.size, log=top))
        return SignedTerm(1 if net > 0 else -1, replace(self.size, log=top + math.log(abs(net))))

    def compute_limit(self) -> float:
        size = self.size.compute_limit()
        if not self.sign and size > 100:
            raise make_refusal("unbounded leading terms cancel, and the remainder is unknown")
        return self.sign * size if self.sign else 0.0


SIGNED_ZERO = SignedTerm(0, ZERO_TERM)
