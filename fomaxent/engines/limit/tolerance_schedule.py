"""Tolerance schedules: the rates at which the tolerances tend to zero, as powers of the infinitesimal t."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from fomaxent.core.errors import DeclinedError
from fomaxent.engines.limit.cell_profiles import CountLiteral
from fomaxent.engines.limit.polynomial_rows import ExactPolynomial, make_monomial
from fomaxent.engines.limit.refusals import make_refusal

SPARSE_TOLERANCE = -1  # the index of a tolerance that stands for a proportion of order log N / N


class FixedMultiplier(NamedTuple):
    """A constraint's multiplier, fixed at `slope` · (-log t)."""

    rule: CountLiteral
    slope: float


@dataclass(frozen=True)
class ToleranceSchedule:
    """A schedule in which each tolerance is t², except the one numbered `varied`, which is `factor · t^order`."""

    varied: int | None = None
    factor: Fraction = Fraction(1)
    order: int = 2
    fixed_multiplier: FixedMultiplier | None = None

    def get_rate(self, tolerance: int | None) -> tuple[Fraction, int]:
        """Return the factor and the order in t of the tolerance with that index."""
        return (self.factor, self.order) if tolerance == self.varied else (Fraction(1), 2)

    def __call__(self, tolerance: int | None) -> ExactPolynomial:
        return make_monomial(*self.get_rate(tolerance))


def list_variations(tolerances: Sequence[int]) -> list[ToleranceSchedule]:
    """Return the schedules with each of `tolerances` doubled, halved, squared and square-rooted."""
    rates = ((Fraction(2), 2), (Fraction(1, 2), 2), (Fraction(1), 4), (Fraction(1), 1))
    return [ToleranceSchedule(tolerance, *rate) for tolerance in tolerances for rate in rates]


class IndeterminateError(DeclinedError):
    """Two defaults constrain one set equally to leading order, and only terms of higher order decide which is active.

    The leading order then has a line of solutions that contains the true one. `candidates` may lie on that line.
    """

    def __init__(self, candidates: Sequence[FixedMultiplier] = ()) -> None:
        error = make_refusal("leading terms cancel in the equation for some cell's proportion")
        super().__init__(error.message, None, error.fix)
        self.candidates = candidates


class InfeasibleMultiplierError(ArithmeticError):
    """A fixed multiplier is beyond the end of the line of solutions."""


def evaluate_all_solutions[T](evaluate: Callable[[ToleranceSchedule], T], schedule: ToleranceSchedule) -> list[T]:
    """Return the result of `evaluate` or, if the leading order is indeterminate, its results along the line of
    solutions.
    """
    try:
        return [evaluate(schedule)]
    except IndeterminateError as error:
        results = []
        for fixed_multiplier in error.candidates:
            with suppress(InfeasibleMultiplierError):
                results.append(evaluate(replace(schedule, fixed_multiplier=fixed_multiplier)))
        if not results:
            raise
        return results
