"""Locates the dominant terms of a large sum, and bounds it, by exponential tilting (the Chernoff bound)."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from fomaxent.core.numerics import compute_segment_softmax
from fomaxent.core.world_space import Floats
from fomaxent.engines.lifted.multinomial_sum import MultinomialSum, TotalBounds
from fomaxent.fitting.active_set import solve_dense_step
from fomaxent.fitting.driver import run_solver
from fomaxent.fitting.newton import NewtonSolver, adapt_damping

_MAX_NEWTON_STEPS = 200
_MAX_BACKTRACKS = 17


class TiltedDistribution:
    """The elements of a multinomial sum as independent draws. Arrays by category concatenate the groups in order."""

    def __init__(self, multinomial: MultinomialSum, log_weights: Floats) -> None:
        self.names = multinomial.totals
        self.log_weights = log_weights
        categories = [category for group in multinomial.groups for category in group.categories]
        self.increments = np.array([[float(o.increments.get(name, 0)) for name in self.names] for o in categories])
        self.offsets = np.array([float(multinomial.get_offset(name)) for name in self.names])
        self.sizes = np.array([float(group.size) for group in multinomial.groups])
        self.group_indices = np.repeat(
            np.arange(len(self.sizes)), [len(group.categories) for group in multinomial.groups]
        )
        self.starts = np.searchsorted(self.group_indices, np.arange(len(self.sizes)))
        self.min_log_term = float(self.sizes @ np.minimum.reduceat(log_weights, self.starts))  # a lower bound

    def evaluate_shifted(self, shifts: Floats) -> tuple[Floats, Floats]:
        """Return the log total weight and the categories' expected sizes, with `shifts` added to their log weights."""
        log_totals, shares = compute_segment_softmax(self.log_weights + shifts, self.starts, self.group_indices)
        return log_totals @ self.sizes, shares * self.sizes[self.group_indices]

    def evaluate_at(self, tilt_parameters: Floats) -> tuple[float, Floats]:
        log_total, means = self.evaluate_shifted(self.increments @ tilt_parameters)
        return float(log_total + self.offsets @ tilt_parameters), means

    def compute_totals(self, means: Floats) -> Floats:
        return np.asarray(self.offsets + means @ self.increments)

    def compute_covariance(self, means: Floats) -> Floats:
        centres = np.add.reduceat(self.increments * means[:, None], self.starts) / self.sizes[:, None]
        centred = self.increments - centres[self.group_indices]
        result: Floats = (centred.T * means) @ centred
        return result


class _Tilt(NamedTuple):
    parameters: Floats
    log_bound: float
    means: Floats
    damping: float  # of the next step, relative to the gradient
    gain: float  # by which the last step lowered `log_bound`


class _ChernoffNewton(NewtonSolver[_Tilt, Floats]):
    step_lengths = tuple(8.0**-count for count in range(_MAX_BACKTRACKS))

    def __init__(self, tilted: TiltedDistribution, limits: Mapping[Hashable, TotalBounds]) -> None:
        self._tilted = tilted
        self._lows = np.array([-np.inf if (x := limits[name][0]) is None else float(x) for name in tilted.names])
        self._highs = np.array([np.inf if (x := limits[name][1]) is None else float(x) for name in tilted.names])
        self._scales: Floats = np.maximum(np.ptp(tilted.increments, axis=0), 1)

    def _evaluate_bound(self, parameters: Floats) -> tuple[float, Floats]:
        log_total, means = self._tilted.evaluate_at(parameters)
        active_limits: Floats = np.where(parameters > 0, self._lows, np.where(parameters < 0, self._highs, 0))
        return log_total - float(parameters @ active_limits), means

    def init(self) -> _Tilt:
        parameters = np.zeros(len(self._lows))
        return _Tilt(parameters, *self._evaluate_bound(parameters), 1e-3, np.inf)

    def compute_step(self, state: _Tilt) -> Floats | None:
        lows, highs, totals = self._lows, self._highs, self._tilted.compute_totals(state.means)
        sides: Floats = np.where(state.parameters, np.sign(state.parameters), (totals < lows) * 1.0 - (totals > highs))
        if not (free := sides != 0).any():
            return None
        units: Floats = (-sides / self._scales)[free]  # in which every multiplier is at most 0
        gradient: Floats = (totals - np.where(sides > 0, lows, highs))[free] * units
        hessian: Floats = self._tilted.compute_covariance(state.means)[free][:, free] * units * units[:, None]
        ridge = state.damping * np.abs(gradient).max() + 1e-13 * hessian.diagonal().max() + 1e-9
        change, is_active = solve_dense_step(
            hessian, ridge, state.parameters[free] / units, gradient, (lows == highs)[free]
        )
        step = np.zeros(len(free))
        step[free] = np.where(is_active, change * units, -state.parameters[free])
        return step

    def try_step(self, state: _Tilt, step: Floats, length: float) -> _Tilt | None:
        parameters: Floats = state.parameters + length * step
        log_bound, means = self._evaluate_bound(parameters)
        gain = state.log_bound - log_bound
        return _Tilt(parameters, log_bound, means, adapt_damping(state.damping, length), gain) if gain > 0 else None

    def terminate(self, state: _Tilt) -> bool:
        floor = self._tilted.min_log_term
        return (state.gain < 1e-3 and state.damping < 1e-2) or state.log_bound < floor - 1e3 - 1e-6 * abs(floor)


def minimize_chernoff_bound(tilted: TiltedDistribution, limits: Mapping[Hashable, TotalBounds]) -> tuple[Floats, float]:
    """Return the tilt parameters that minimise the Chernoff bound on the sum, and the log bound.

    A total's tilt is positive where its lower limit is active, and negative where its upper limit is.
    """
    tilt = run_solver(_ChernoffNewton(tilted, limits), _MAX_NEWTON_STEPS)
    return tilt.parameters, tilt.log_bound
