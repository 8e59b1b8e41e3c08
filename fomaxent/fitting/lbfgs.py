"""L-BFGS-B in scaled variables. On the dual it finds the active set without a Hessian, but only to a few digits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fomaxent.core.deadline import check_deadline
from fomaxent.core.world_space import Floats
from fomaxent.fitting.driver import DualSolver
from fomaxent.fitting.dual import DualPoint

type LossFunction = Callable[[Floats], tuple[float, Floats]]  # a loss and its gradient

_ITERATIONS_PER_STEP = 100
_TARGET_RESIDUAL = 5e-3
_MAX_MULTIPLIER = 100.0  # in log-odds; an infeasible problem's dual is unbounded


class LbfgsResult(NamedTuple):
    point: Floats
    loss: float
    largest_residual: float  # of the gradient in the scaled variables


def minimize_scaled(
    compute_loss: LossFunction,
    start: Floats,
    units: Floats,
    precisions: Floats | float = 0,
    bounds: tuple[Floats | float, Floats | float] = (-np.inf, np.inf),
    **options: float,
) -> LbfgsResult:
    """Minimise loss + Σ precision · x² / 2 in `bounds`, in the variables x / `units`, with scipy's `options`."""
    from scipy.optimize import Bounds, minimize

    def evaluate_scaled(scaled: Floats) -> tuple[float, Floats]:
        check_deadline()
        point = scaled * units
        loss, gradient = compute_loss(point)
        shrinkage = precisions * point
        return loss + float(point @ shrinkage) / 2, (gradient + shrinkage) * units

    box = Bounds(bounds[0] / units, bounds[1] / units)
    limits = box if np.isfinite(box.lb).any() or np.isfinite(box.ub).any() else None  # scipy loops over any bounds
    result = minimize(evaluate_scaled, start / units, jac=True, method="L-BFGS-B", bounds=limits, options=options)
    point: Floats = np.where(result.x >= box.ub, bounds[1], result.x * units)
    return LbfgsResult(point, result.fun, float(np.abs(result.jac).max()))


class BoundedLbfgs(DualSolver[DualPoint]):
    """Starts from `origin`. Each step is one run, with the variables scaled by the constraints' masses."""

    name = "L-BFGS-B"

    def __init__(self, origin: DualPoint) -> None:
        self._origin = origin

    def init(self) -> DualPoint:
        return self._origin

    def step(self, state: DualPoint) -> DualPoint | None:
        dual, units = state.dual, np.exp(-np.clip(state.log_scale, -20, 40) / 2)

        def compute_loss(multipliers: Floats) -> tuple[float, Floats]:
            point = dual.evaluate_point(multipliers)
            return float(point.moments.log_z), point.gradient

        bounds = -_MAX_MULTIPLIER, _MAX_MULTIPLIER * dual.equality
        result = minimize_scaled(
            compute_loss, state.multipliers, units, bounds=bounds, maxiter=_ITERATIONS_PER_STEP, ftol=0, gtol=1e-10
        )
        return dual.evaluate_point(result.point) if result.loss < state.moments.log_z else None

    def terminate(self, state: DualPoint) -> bool:
        return state.largest_residual < _TARGET_RESIDUAL
