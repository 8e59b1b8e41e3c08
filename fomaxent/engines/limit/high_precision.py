"""Arbitrary-precision Newton refinement, which decides entropy ties and boundary cases that the leading order cannot.

The optimum is refined to thousands of bits at two small values of t. A difference must have the same sign at both, and
is zero if it is far below every power of t that the program's masses can produce.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from flint import arb, arb_mat, ctx

from fomaxent.core.rationals import as_rational
from fomaxent.core.world_space import Indices, Mask
from fomaxent.engines.limit.continuation import LimitOptimum
from fomaxent.engines.limit.polynomial_rows import PolynomialRow, merge_columns, refine_partition
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.fitting.active_set import pivot_active_set
from fomaxent.fitting.driver import run_solver
from fomaxent.fitting.flint_context import Ball, lock_precision
from fomaxent.fitting.newton import NewtonSolver

_LOGARITHM_ERROR = 1e-45  # logarithms have 50 digits
MAX_WORK = 3e8  # columns · rows² · bits
_MAX_STEPS = 40
_NO_CONVERGENCE = "the high-precision refinement of the maximum-entropy point did not converge"


class _RefinedPoint(NamedTuple):
    multipliers: Ball  # a column vector
    step_size: Ball  # of the step that led here


@dataclass(frozen=True)
class _ActiveRowsNewton(NewtonSolver[_RefinedPoint, Ball]):
    """Solves entries · (sizes · masses) + constants = 0, where the masses are exp(priors - multipliers · entries)."""

    entries: Ball  # rows by columns
    constants: Ball
    priors: Sequence[Ball]
    sizes: Sequence[int]
    start: Ball
    tolerance: Ball

    def compute_masses(self, multipliers: Ball) -> tuple[list[Ball], list[Ball]]:
        """Return the exponent that the `multipliers` give each column, and the mass of each of its cells."""
        exponents = (multipliers.transpose() * self.entries).entries()
        return exponents, [(prior - x).mid().exp().mid() for prior, x in zip(self.priors, exponents, strict=True)]

    def init(self) -> _RefinedPoint:
        return _RefinedPoint(self.start, arb(1))

    def compute_step(self, state: _RefinedPoint) -> Ball | None:
        totals = list(map(operator.mul, self.compute_masses(state.multipliers)[1], self.sizes, strict=True))
        weighted = arb_mat([list(map(operator.mul, row, totals, strict=True)) for row in self.entries.tolist()])
        residuals = weighted * arb_mat([[1]] * len(totals)) + self.constants
        try:
            return (weighted * self.entries.transpose()).mid().solve(residuals.mid(), algorithm="approx").mid()
        except ZeroDivisionError:
            return None

    def try_step(self, state: _RefinedPoint, step: Ball, length: float) -> _RefinedPoint | None:
        size = max(map(abs, step.entries()))
        return _RefinedPoint((state.multipliers + step).mid(), size) if size < 1 else None

    def terminate(self, state: _RefinedPoint) -> bool:
        return bool(state.step_size < self.tolerance)


class RefinedOptimum:
    """An optimum at one `neg_log_t`, refined to the working precision. Column i has the prior
    exp(priors[labels[i]]).
    """

    def __init__(
        self, optimum: LimitOptimum, labels: Indices, priors: Sequence[Fraction], neg_log_t: float, zero: Ball
    ) -> None:
        self._program = program = optimum.program
        self._t, self.zero = (-arb(neg_log_t)).exp().mid(), zero
        self._index, first = merge_columns(program.rows, labels)
        if len(first) * len(program.rows) ** 2 * ctx.prec > MAX_WORK:
            raise make_refusal(
                f"an entropy tie needs {len(first):,} columns, {len(program.rows):,} rows and {ctx.prec:,} bits; the "
                f"limit on columns * rows^2 * bits is {MAX_WORK:.0e}"
            )
        self._sizes = np.bincount(self._index).tolist()
        self._priors = [arb(as_rational(priors[labels[column]])) for column in first]
        values = [self._evaluate_entries(row) for row in program.rows]
        self._entries = [[v[i] for i in row.index[first]] for v, row in zip(values, program.rows, strict=True)]
        self._constants = [v[row.index[-1]] for v, row in zip(values, program.rows, strict=True)]
        self.multipliers = {r: arb(float(optimum.compute_multipliers(neg_log_t)[r])) for r in optimum.active}
        is_active = np.isin(np.arange(len(values)), optimum.active)
        if not pivot_active_set(self._solve_active_rows, is_active, 4 * len(values))[1]:
            raise make_refusal(_NO_CONVERGENCE)

    def _evaluate_entries(self, row: PolynomialRow) -> list[Ball]:
        return [sum((c * self._t**order for order, c in enumerate(x.coeffs()) if c), arb(0)).mid() for x in row.values]

    def _solve_active_rows(self, is_active: Mask) -> tuple[None, Mask]:
        """Move to the optimum of the active rows. Flag one row at most, since violated rows may be dependent."""
        active, program = np.flatnonzero(is_active).tolist(), self._program
        newton = _ActiveRowsNewton(
            arb_mat([self._entries[r] for r in active]),
            arb_mat([[self._constants[r]] for r in active]),
            self._priors,
            self._sizes,
            arb_mat([[self.multipliers.get(r, 0)] for r in active]),
            self.zero / 2**30,
        )
        if not newton.terminate(last := run_solver(newton, _MAX_STEPS)):
            raise make_refusal(_NO_CONVERGENCE)
        self.multipliers = dict(zip(active, last.multipliers.entries(), strict=True))
        exponents, self._masses = newton.compute_masses(last.multipliers)
        self.entropy = sum(m * n * (1 + x) for m, n, x in zip(self._masses, self._sizes, exponents, strict=True))
        negative = [r for r, x in self.multipliers.items() if not program.equality[r] and x < -self.zero]
        violated = (r for r, row in enumerate(program.rows) if not is_active[r] and self.evaluate_row(row) > self.zero)
        worst = min(negative, key=self.multipliers.__getitem__) if negative else next(violated, -1)
        return None, np.arange(len(is_active)) == worst

    def evaluate_row(self, row: PolynomialRow) -> Ball:
        values = self._evaluate_entries(row)
        index, first = refine_partition(self._index, row.index[:-1])
        sizes = zip(first, np.bincount(index).tolist(), strict=True)
        terms = (self._masses[self._index[cell]] * values[row.index[cell]] * size for cell, size in sizes)
        return sum(terms, values[row.index[-1]]).mid()


def compute_limit_sign(optima: Sequence[LimitOptimum], difference: Callable[[float, Ball], Ball]) -> int:
    """Return the sign, as t → 0, of `difference`, a function of -log t and of the threshold for zero there."""
    max_order = max(float(np.abs(optimum.compute_masses().order).max()) for optimum in optima)
    first = max(optimum.neg_log_t for optimum in optima)
    signs, logs, values = [], [], []
    for neg_log_t in (first, 2 * first):
        with lock_precision(int((4 * max_order + 20) * neg_log_t / math.log(2)) + 200):
            zero = (-arb((2 * max_order + 10) * neg_log_t)).exp().mid()
            value = difference(neg_log_t, zero).mid()
            values.append((value, zero))
            signs.append(0 if abs(value) <= zero else 1 if value > 0 else -1)
            logs.append(float(abs(value).log()) if signs[-1] else 0.0)
    (early, zero), (late, _) = values
    if signs[1] and abs(late) < _LOGARITHM_ERROR and abs(logs[0] - logs[1]) < 1:  # the rounding of `weight log(...)`
        if abs(early - late) <= zero:
            return 0
        raise make_refusal("the answer depends on a near tie that is within the rounding of the weights")
    # c·t^k keeps its sign. So does (b - a·log t)·t^k if that factor grows; if it shrinks, the sign will change.
    excess = (logs[0] - logs[1]) / first
    if signs[0] != signs[1] or 1e-9 < excess - round(excess) < 0.02:
        raise make_refusal("the answer depends on a near tie whose sign does not converge")
    return signs[0]
