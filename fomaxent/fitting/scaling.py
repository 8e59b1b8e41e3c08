"""Iterative scaling, which is block coordinate descent on the dual, with safeguarded Anderson acceleration.

While the active set changes, or after an extrapolation fails, it uses Nesterov momentum with restarts instead. If
convergence stays slow and the Hessian is small enough, Newton steps on the active set alternate with the sweeps.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.world_space import Floats, Indices
from fomaxent.fitting.driver import DualSolver
from fomaxent.fitting.newton import limit_step, search_line

_MEMORY = 12  # sweeps that an extrapolation combines
_MAX_EXTRAPOLATION = 5.0  # of a multiplier, in log-odds
_ANDERSON_DELAY = 3  # sweeps after the active set changes
_ANDERSON_RETRY = 8  # sweeps after an extrapolation raises the dual
_TARGET_ERROR = 1e-12
_MAX_ERROR = 2e-10
_NOISE_RESIDUAL = 1e-11  # below this, a residual that stops falling is rounding
_MAX_STALLED_STEPS = 4
_MIN_SWEEPS_BEFORE_NEWTON = 8
_MAX_NEWTON_STEPS = 60
_FAST_RATE = 0.3  # of the residual in a sweep, at which Newton steps gain nothing
_MIN_NEWTON_RESIDUAL = 3e-13
_MIN_DAMPING = 1e-7
_DAMPING_RATIO = 0.01  # to the residual


class SweepSpace(Protocol):
    is_inequality: NDArray[np.bool_]  # by multiplier

    @property
    def newton_cost(self) -> float:
        """The estimated time of a Newton step in sweeps, which is infinite if it needs too much memory."""

    def compute_derivatives(self, multipliers: Floats, indices: Indices) -> tuple[Floats, Floats]:
        """Return the dual's gradient and Hessian at `multipliers`, in those with these `indices`."""

    def load_multipliers(self, multipliers: Floats) -> float:
        """Set the distribution, and return its log Z, which is the dual objective."""

    def run_sweep(self) -> tuple[Floats, float, float]:
        """Project onto each block in turn. Return the multipliers, log Z, and the largest change of a log mass."""


@dataclass(frozen=True)
class ScalingState:
    """The result of a sweep. `history` holds the latest sweeps' differences of results and of updates."""

    multipliers: Floats
    log_z: float
    largest_residual: float
    update: Floats  # what the sweep added to the multipliers
    history: tuple[tuple[Floats, Floats], ...] = ()
    momentum_steps: int = 0  # since the last restart
    anderson_delay: int = 0  # sweeps until the next extrapolation
    amplification: float = 1  # the largest ratio so far of the distance moved to the update that led to it
    best_residual: float = math.inf
    stalled_steps: int = 0
    sweep_count: int = 1
    newton_steps: int = 0  # attempted so far

    @property
    def is_accurate(self) -> bool:
        """Whether the estimated distance from the optimum, in log-odds, leaves nine digits."""
        return max(self.largest_residual, 1e-15) * self.amplification <= _MAX_ERROR


class AcceleratedScaling(DualSolver[ScalingState]):
    name = "scaling"

    def __init__(self, space: SweepSpace, start: Floats) -> None:
        self._space, self._start = space, start

    def init(self) -> ScalingState:
        self._space.load_multipliers(self._start)
        multipliers, log_z, residual = self._space.run_sweep()
        return ScalingState(multipliers, log_z, residual, multipliers - self._start)

    def step(self, state: ScalingState) -> ScalingState:
        is_newton = self._is_newton_due(state)
        trial = self._load_newton_start(state) if is_newton else None
        start, momentum_steps, delay = self._load_start(state) if trial is None else (trial, 0, 0)
        jump = np.abs(start - state.multipliers).max()
        amplification = max(state.amplification, float(jump / max(np.abs(state.update).max(), 1e-13)))
        multipliers, log_z, residual = self._space.run_sweep()
        update = multipliers - start
        history: tuple[tuple[Floats, Floats], ...]
        history = (*state.history[1 - _MEMORY :], (multipliers - state.multipliers, update - state.update))
        if (np.sign(multipliers) != np.sign(state.multipliers))[self._space.is_inequality].any():
            history, delay = history[-1:], max(delay, _ANDERSON_DELAY)
        if trial is not None:  # a Newton step may move far along repeated beliefs, which would mislead an extrapolation
            history = ()
        stalled_steps = 0 if residual < 0.8 * state.best_residual else state.stalled_steps + 1
        best_residual = state.best_residual if stalled_steps else residual
        return ScalingState(
            multipliers,
            log_z,
            residual,
            update,
            history,
            momentum_steps,
            delay,
            amplification,
            best_residual,
            stalled_steps,
            state.sweep_count + 1,
            state.newton_steps + is_newton,
        )

    def _is_newton_due(self, state: ScalingState) -> bool:
        count, noise = state.sweep_count, _NOISE_RESIDUAL if state.stalled_steps else _MIN_NEWTON_RESIDUAL
        return (
            count >= _MIN_SWEEPS_BEFORE_NEWTON
            and state.largest_residual > max(noise, 0 if state.newton_steps else _FAST_RATE**count)
            and state.newton_steps < _MAX_NEWTON_STEPS
            and count >= self._space.newton_cost
        )

    def _load_newton_start(self, state: ScalingState) -> Floats | None:
        """Load and return the result of a Newton step on the active set, if it lowers the dual."""
        from fomaxent.fitting.orthant_newton import solve_newton_step

        multipliers, is_inequality = state.multipliers, self._space.is_inequality
        bounded: Indices = np.flatnonzero(is_inequality & (multipliers != 0))
        indices: Indices = np.append(np.flatnonzero(~is_inequality), bounded)
        gradient, hessian = self._space.compute_derivatives(multipliers, indices)
        damping = max(_MIN_DAMPING, _DAMPING_RATIO * min(1.0, state.largest_residual))
        if (solution := solve_newton_step(gradient, hessian, multipliers[bounded], damping)) is None:
            return None
        step: Floats = np.zeros(len(multipliers))
        step[indices] = solution
        return search_line(lambda length: self._try_step(state, length * step), (1, 0.3, 0.1))

    def _load_start(self, state: ScalingState) -> tuple[Floats, int, int]:
        """Load the start of the next sweep. Return it, with the new `momentum_steps` and `anderson_delay`."""
        delay = max(0, state.anderson_delay - 1)
        if state.history and not state.anderson_delay:
            if (start := self._try_step(state, self._extrapolate(state))) is not None:
                return start, 0, 0
            delay = _ANDERSON_RETRY
        if state.history:
            momentum = state.momentum_steps / (state.momentum_steps + 3)
            if (start := self._try_step(state, momentum * state.history[-1][0])) is not None:
                return start, state.momentum_steps + 1, delay
        self._space.load_multipliers(state.multipliers)
        return state.multipliers, 0, delay

    def terminate(self, state: ScalingState) -> bool:
        residual = state.largest_residual
        target = _NOISE_RESIDUAL if state.newton_steps else _TARGET_ERROR
        if residual * state.amplification <= target or residual <= 2e-15:
            return True
        return residual <= _NOISE_RESIDUAL and state.stalled_steps >= _MAX_STALLED_STEPS * (
            1 if state.is_accurate else 8
        )

    def _try_step(self, state: ScalingState, step: Floats) -> Floats | None:
        """Load the multipliers after `step`, and return them unless they raise the dual."""
        moved: Floats = state.multipliers + limit_step(step, _MAX_EXTRAPOLATION)
        moved[self._space.is_inequality & (moved * state.multipliers <= 0)] = 0  # the dual has a kink there
        is_descent = self._space.load_multipliers(moved) <= state.log_z + 1e-14 * (10 + abs(state.log_z))
        return moved if is_descent else None

    @staticmethod
    def _extrapolate(state: ScalingState) -> Floats:
        """Return the step to the combination of the latest results that has the least update."""
        moves, changes = (np.array(part) for part in zip(*state.history, strict=True))
        gram = changes @ changes.T
        norms = np.sqrt(gram.diagonal()) + 1e-150
        scaled = gram / norms / norms[:, None] + 1e-12 * np.eye(len(gram))
        jump: Floats = -(np.linalg.solve(scaled, changes @ state.update / norms) / norms) @ moves
        return jump
