"""Optima whose multipliers are of order 1/t, or are not determined to leading order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fomaxent.core.world_space import Floats
from fomaxent.engines.limit.active_set_newton import (
    CancellationError,
    EntropyProgram,
    NoConvergenceError,
    OpposedRowsError,
    ResidualEvaluator,
)
from fomaxent.engines.limit.cell_profiles import CellProfile
from fomaxent.engines.limit.continuation import (
    LimitOptimum,
    choose_initial_neg_log_t,
    maximize_entropy,
)
from fomaxent.engines.limit.extrapolation import COLLINEARITY_TOLERANCE
from fomaxent.engines.limit.polynomial_rows import PolynomialRow
from fomaxent.engines.limit.tolerance_schedule import (
    FixedMultiplier,
    IndeterminateError,
    InfeasibleMultiplierError,
    ToleranceSchedule,
)

LARGE_MULTIPLIER_SLOPE = 1000  # represents a multiplier of order 1/t, per unit of -log t


def maximize_opposed(program: EntropyProgram, error: OpposedRowsError) -> LimitOptimum:
    """Solve a program whose opposed rows bound a set of cells through their tolerances, with multipliers of order 1/t.

    Those rows are all active. One is replaced by their sum, which is of order 1 once divided by t, and the others
    become equalities. That is valid if the sum's multiplier is positive. A cell that still has an entry of order zero
    in the sum gets a mass below every power of t.
    """
    summed = error.row
    indices = [program.index_by_row[row] for row in summed.origin if not program.equality[program.index_by_row[row]]]
    values = [0 * value if value[0] else error.sign * value for value in summed.values]
    if not indices or summed.values[summed.index[-1]] or not any(values):
        raise error
    is_coarse = np.abs(summed.gradient[summed.gradient != 0]).min(initial=1) > 0.1
    if not is_coarse or not all(program.rows[row_index] in summed.direction for row_index in indices):
        raise error
    rest = PolynomialRow(summed.index, values)
    rows, equality = list(program.rows), program.equality.copy()
    rows[indices[0]], equality[indices[1:]] = rest, True
    prior_order = program.prior_order + LARGE_MULTIPLIER_SLOPE * error.sign * summed.gradient
    restated = replace(program, rows=tuple(rows), equality=equality, prior_order=prior_order)
    found = maximize_entropy(restated)
    intercept, slope = found.intercept.copy(), found.slope.copy()
    if found.dependent or max(intercept[indices[0]], slope[indices[0]]) < COLLINEARITY_TOLERANCE:
        raise error
    log_prior = found.program.log_prior - intercept[indices[0]] * rest.gradient
    prior_order = found.program.prior_order + slope[indices[0]] * rest.gradient
    intercept[indices[0]] = slope[indices[0]] = 0
    tilted = replace(program, log_prior=log_prior, prior_order=prior_order)
    return replace(found, program=tilted, intercept=intercept, slope=slope, has_large_multipliers=True)


def _maximize_with_fixed_multiplier(
    program: EntropyProgram, row_index: int, slope: float, start: Floats
) -> LimitOptimum | None:
    """Return the optimum with multiplier `row_index` fixed at `slope` · (-log t), or None unless its residual
    is zero.
    """
    others = np.arange(len(program.rows)) != row_index
    rows = program.rows[:row_index] + program.rows[row_index + 1 :]
    order = program.prior_order + slope * program.gradients[row_index]
    found = maximize_entropy(EntropyProgram(rows, program.equality[others], program.log_prior, order), start[others])
    neg_log_t = 16 * found.neg_log_t
    if (
        abs(
            ResidualEvaluator([program.rows[row_index]], neg_log_t).compute_residuals(
                found.compute_log_masses(neg_log_t)
            )[0]
        )
        > 10 * COLLINEARITY_TOLERANCE
    ):
        return None
    active = tuple(row + (row >= row_index) for row in found.active) + (row_index,) * (slope > 0)
    intercept, slopes = np.insert(found.intercept, row_index, 0), np.insert(found.slope, row_index, slope)
    return LimitOptimum(program, found.neg_log_t, intercept, slopes, active, found.dependent)


_SLOPE_STEP = 0.37  # below the gaps between the cells' orders, none of which is a multiple of it
_MAX_FIXED_MULTIPLIERS = 150
_MAX_SLOPE = 20.1  # on an unbounded line of solutions; beyond it, the affected cell is the smallest of all


def solve_degenerate(
    program: EntropyProgram, binding: Sequence[CellProfile], error: CancellationError, schedule: ToleranceSchedule
) -> LimitOptimum:
    if schedule.fixed_multiplier is None:
        raise IndeterminateError(_list_fixed_multipliers(binding, program, error, is_fine=schedule.varied is None))
    indices = [index for index, profile in enumerate(binding) if profile.rule == schedule.fixed_multiplier.rule]
    if not indices or not error.direction[indices[0]]:
        raise IndeterminateError
    distance = (schedule.fixed_multiplier.slope - error.slopes[indices[0]]) / error.direction[indices[0]]
    start = (error.slopes + distance * error.direction) * choose_initial_neg_log_t(program)
    try:
        optimum = _maximize_with_fixed_multiplier(program, indices[0], schedule.fixed_multiplier.slope, start)
    except NoConvergenceError:
        raise IndeterminateError from None
    if optimum is None:
        raise InfeasibleMultiplierError
    return optimum


def _list_fixed_multipliers(
    binding: Sequence[CellProfile], program: EntropyProgram, error: CancellationError, is_fine: bool
) -> list[FixedMultiplier]:
    """Return both ends of the line of solutions and one point on it, or with `is_fine` a point at every order."""
    direction = np.where(program.equality, 0, error.direction)
    rising, falling = int(direction.argmax()), np.flatnonzero(direction < 0)
    if direction[rising] <= 0:
        return (
            _list_fixed_multipliers(binding, program, CancellationError(error.slopes, -direction), is_fine)
            if len(falling)
            else []
        )
    max_steps = error.slopes[falling] / -direction[falling]
    end = error.slopes[rising] + (max_steps.min() * direction[rising] if len(falling) else _MAX_SLOPE)
    slopes = np.arange(_SLOPE_STEP / 2, end, _SLOPE_STEP) if is_fine else error.slopes[[rising]]
    last = (
        FixedMultiplier(binding[int(falling[max_steps.argmin()])].rule, 0)
        if len(falling)
        else FixedMultiplier(binding[rising].rule, float(end))
    )
    candidates = [FixedMultiplier(binding[rising].rule, slope) for slope in (0, *slopes.tolist())]
    return [*candidates, last] if len(candidates) < _MAX_FIXED_MULTIPLIERS else []
