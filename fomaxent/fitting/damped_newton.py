"""Damped Newton's method on the dual.

The first choice is Newton's step on the log residuals, which reaches a probability of 1e-30 in one iteration. It need
not be a descent direction. A second such step often corrects its overshoot (the watchdog technique); if not, the
safeguard is a damped step on the convex dual itself, with a line search.
"""

import numpy as np

from fomaxent.core.exact_numbers import add_parameters
from fomaxent.core.world_space import Floats
from fomaxent.fitting.driver import DualSolver
from fomaxent.fitting.dual import RESIDUAL_ROUNDING, DualPoint
from fomaxent.fitting.newton import adapt_damping, limit_step
from fomaxent.fitting.newton_system import NewtonSystem

_NOISE_RESIDUAL = 1e-10  # below this, a step that does not halve the residual has met the engine's rounding
_MAX_STEP = 1e7  # a step in log-odds
_MAX_FULL_STEPS = 2  # in a row, before the dual must have fallen


class DampedNewton(DualSolver[DualPoint]):
    name = "Newton"

    def __init__(self, start: DualPoint) -> None:
        self._start, self._damping = start, 1.0

    def init(self) -> DualPoint:
        return self._start

    def step(self, state: DualPoint) -> DualPoint | None:
        error, trial = state.largest_residual, state
        for _ in range(_MAX_FULL_STEPS):
            step = NewtonSystem(trial).compute_step()
            is_bounded = np.abs(step).max() < _MAX_STEP
            trial = _take_step(trial, step, 1) if is_bounded else trial
            if error < _NOISE_RESIDUAL and not trial.largest_residual < error / 2:
                return None
            if _is_improvement(state, trial) and np.linalg.norm(trial.error) < np.linalg.norm(state.error):
                return trial
            if not (is_bounded and np.isfinite(trial.error).all()):
                break
        for _ in range(12):
            trial, length = _search_line(state, NewtonSystem(state, self._damping * min(1, error)).compute_step())
            self._damping = adapt_damping(self._damping, length)
            if _is_improvement(state, trial):
                return trial
            self._damping *= 25
        return None

    def terminate(self, state: DualPoint) -> bool:
        return not state.largest_residual > RESIDUAL_ROUNDING


def _take_step(point: DualPoint, step: Floats, length: float) -> DualPoint:
    multipliers = add_parameters(point.multipliers, length * step)
    # What a step leaves of a multiplier that it releases is only rounding.
    released = ~point.dual.equality & (multipliers.astype(np.float64) >= 1e-15 * point.multipliers.astype(np.float64))
    return point.dual.evaluate_point(np.where(released, 0, multipliers))


def _compute_increase(point: DualPoint, trial: DualPoint) -> float:
    """How much the dual went up; 0 where rounding hides the change, as it does for rare events."""
    size = float(np.dot(np.abs(point.theta.astype(np.float64)), np.exp(point.moments.log_means)))
    change = float(trial.moments.log_z - point.moments.log_z)
    return 0.0 if abs(change) <= 1e-14 * (1 + abs(float(point.moments.log_z)) + size) else change


def _is_improvement(point: DualPoint, trial: DualPoint) -> bool:
    increase, step = _compute_increase(point, trial), (trial.multipliers - point.multipliers).astype(np.float64)
    if increase == 0:
        # The dual is convex, so it fell if it is still falling at the end of the step.
        is_decreasing = np.dot(trial.gradient, step) < 0 and point.largest_residual > _NOISE_RESIDUAL
        return bool(is_decreasing or np.linalg.norm(trial.error) < 0.999 * np.linalg.norm(point.error))
    predicted = float(np.dot(point.gradient, step))
    return increase < min(0, 1e-3 * predicted)


def _search_line(point: DualPoint, step: Floats) -> tuple[DualPoint, float]:
    """A point near the lowest on the segment. Where two phases meet the dual has a kink, and the minimum is on it."""
    if not np.isfinite(step).all():
        return point, 0
    high = _take_step(point, limit_step(step, _MAX_STEP), 1)
    step = (high.multipliers - point.multipliers).astype(np.float64)
    slope = point.gradient @ step
    if slope >= 0 or (high.gradient @ step <= -0.3 * slope and _compute_increase(point, high) <= 0):
        return high, 1
    low, near, far = point, 0.0, 1.0
    for _ in range(40):
        # The tangents at the two ends cross at the kink, if there is one.
        low_slope, high_slope = low.gradient @ step, high.gradient @ step
        fraction = 0.3
        if _compute_increase(low, high) and low_slope < high_slope:
            crossing = (
                float(high.moments.log_z - low.moments.log_z - high_slope * (far - near))
                / (low_slope - high_slope)
                / (far - near)
            )
            fraction = float(np.clip(crossing, 0.01, 0.9))
        length = near + (far - near) * fraction
        trial = _take_step(point, step, length)
        if abs(trial.gradient @ step) <= -0.3 * slope and _compute_increase(point, trial) <= 0:
            return trial, length
        if trial.gradient @ step < 0:
            low, near = trial, length
        else:
            high, far = trial, length
    return low, near
