"""The maximum-entropy point to leading order in t, by continuation in -log t and extrapolation to t → 0.

In the limit every log mass is linear in -log t. The program is solved at increasing values until three solutions are
collinear; the slope gives each mass's exponent, and the intercept its coefficient.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from fomaxent.core.world_space import Floats
from fomaxent.engines.limit.active_set_newton import (
    ActiveSetSolver,
    EntropyProgram,
    NoConvergenceError,
)
from fomaxent.engines.limit.asymptotics import TermArray
from fomaxent.engines.limit.extrapolation import COLLINEARITY_TOLERANCE, iter_secants
from fomaxent.engines.limit.polynomial_rows import PolynomialRow

MAX_CONTINUATION_STEPS = 8
_GROWTH = 4  # of -log t, in each step


@dataclass(frozen=True, eq=False)
class LimitOptimum:
    """An optimum whose multipliers are `intercept + slope · (-log t)`, for -log t >= `neg_log_t`."""

    program: EntropyProgram
    neg_log_t: float
    intercept: Floats
    slope: Floats
    active: tuple[int, ...]
    dependent: tuple[PolynomialRow, ...]
    has_large_multipliers: bool = False  # true multipliers are of order 1/t; only the masses are valid

    def compute_multipliers(self, neg_log_t: float) -> Floats:
        return self.intercept + self.slope * neg_log_t

    def compute_log_masses(self, neg_log_t: float) -> Floats:
        return self.program.compute_log_masses(self.compute_multipliers(neg_log_t), neg_log_t)

    def compute_masses(self) -> TermArray:
        program = self.program
        order = program.prior_order + self.slope @ program.gradients
        return TermArray(program.log_prior - self.intercept @ program.gradients, order, np.zeros(len(order)))


def choose_initial_neg_log_t(program: EntropyProgram) -> float:
    """Return a value of -log t at which the terms of higher order in t are below rounding error."""
    spread = max(np.abs(row.logs[row.signs != 0]).max() for row in program.rows)
    return float(40 + 2 * spread + np.ptp(program.log_prior))


def maximize_entropy(
    program: EntropyProgram, start: Floats | None = None, use_small_steps: bool = False
) -> LimitOptimum:
    """Return an optimum with every mass positive, or raise NoConvergenceError.

    `start` has the multipliers at the initial -log t. `use_small_steps` starts from a larger t, with 5 times the
    iterations.
    """
    neg_log_t, max_iterations = (
        choose_initial_neg_log_t(program),
        (30 + 2 * len(program.rows)) * (5 if use_small_steps else 1),
    )
    # At a larger t the masses have similar magnitudes, and Newton's method converges from further away.
    solver = ActiveSetSolver(
        program,
        neg_log_t / 16 if use_small_steps else neg_log_t,
        np.zeros(len(program.rows)) if start is None else start,
    )
    if start is None:
        solver.run_coordinate_descent(2)
    solver.run_newton(max_iterations)
    while solver.neg_log_t < neg_log_t:
        solver.advance_to(min(neg_log_t, solver.neg_log_t * 1.5))
        solver.run_newton(max_iterations)

    def solve_at(position: float, _: Floats) -> Floats:
        if position > solver.neg_log_t:  # the solver's own tangent predicts better than a secant
            solver.advance_to(position)
            solver.run_newton(max_iterations)
        return solver.multipliers

    positions = [neg_log_t * _GROWTH**count for count in range(MAX_CONTINUATION_STEPS)]
    secants = islice(iter_secants(solve_at, positions, solver.multipliers), 2, None)
    for first, secant in zip(positions, secants, strict=False):
        # Only the masses need be collinear. Their error at `first` is that of the prediction over `_GROWTH`.
        if np.abs(secant.errors @ program.gradients).max() < _GROWTH * COLLINEARITY_TOLERANCE:
            active = tuple(map(int, np.flatnonzero(solver.active)))
            return LimitOptimum(program, first, secant.intercept, secant.slope, active, tuple(solver.dependent))
    raise NoConvergenceError
