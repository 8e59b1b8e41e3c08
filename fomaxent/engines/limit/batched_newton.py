"""Semismooth Newton's method on a batch of complementarity problems, which share each evaluation.

Vectors are rows by problems, and matrices have the problems on their first axis. A multiplier is at least 0.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fomaxent.core.world_space import Floats, Mask
from fomaxent.fitting.driver import Solver, run_solver
from fomaxent.fitting.newton import limit_step

type Evaluator = Callable[[Floats, Floats], tuple[Floats, Floats]]

_MAX_STEPS = 40


class _Batch(NamedTuple):
    multipliers: Floats
    residuals: Floats
    jacobians: Floats
    lengths: Floats  # of each problem's next step: the problems backtrack separately


class _BatchedNewton(Solver[_Batch]):
    def __init__(self, evaluate: Evaluator, is_equality: Mask, start: Floats, log_tolerances: Floats) -> None:
        self._evaluate, self._is_equality = evaluate, is_equality
        self._start, self._log_tolerances = start, log_tolerances
        self._largest_log = float(np.abs(log_tolerances).max(initial=0))
        self._noise: Floats = 1e-12 + 4e-15 * (np.abs(start).sum(axis=0) + self._largest_log)

    def find_active_rows(self, multipliers: Floats, residuals: Floats) -> Mask:
        return (self._is_equality & np.isfinite(residuals)) | (residuals > -multipliers)

    def _compute_errors(self, multipliers: Floats, residuals: Floats) -> Floats:
        return np.where(self.find_active_rows(multipliers, residuals), residuals, -multipliers)

    def find_pending(self, state: _Batch) -> Mask:
        errors = self._compute_errors(state.multipliers, state.residuals)
        is_pending: Mask = np.abs(errors).max(axis=0, initial=0) > self._noise
        return is_pending

    def init(self) -> _Batch:
        start = self._start.copy()
        return _Batch(start, *self._evaluate(start, self._log_tolerances), np.ones(start.shape[1]))

    def step(self, state: _Batch) -> _Batch:
        pending, identity = np.flatnonzero(self.find_pending(state)), np.eye(len(self._start))
        multipliers, residuals = state.multipliers[:, pending], state.residuals[:, pending]
        errors, is_active = self._compute_errors(multipliers, residuals), self.find_active_rows(multipliers, residuals)
        matrices: Floats = np.where(is_active.T[:, :, None], state.jacobians[pending], identity) + 1e-10 * identity
        steps: Floats = np.linalg.solve(matrices, errors.T[:, :, None])[:, :, 0].T
        trial: Floats = multipliers + state.lengths[pending] * limit_step(steps, 10 + self._largest_log)
        residuals, jacobians = self._evaluate(trial, self._log_tolerances[:, pending])
        is_better = (self._compute_errors(trial, residuals) ** 2).sum(axis=0) < (errors**2).sum(axis=0)
        moved = pending[is_better]
        state.multipliers[:, moved], state.residuals[:, moved] = trial[:, is_better], residuals[:, is_better]
        state.jacobians[moved] = jacobians[is_better]
        state.lengths[pending] = np.where(is_better, 1, state.lengths[pending] / 3)
        return state

    def terminate(self, state: _Batch) -> bool:
        return not self.find_pending(state).any()


def solve_systems(
    evaluate: Evaluator, is_equality: Mask, start: Floats, log_tolerances: Floats
) -> tuple[Floats, Floats]:
    """Return the multipliers at which each row is active or has none, and the least singular value of each Jacobian.

    That value is 0 for a problem that did not converge. `evaluate(multipliers, log_tolerances)` returns the residuals
    and their negated Jacobians.
    """
    solver = _BatchedNewton(evaluate, is_equality, start, log_tolerances)
    multipliers, residuals, jacobians, _ = last = run_solver(solver, _MAX_STEPS)
    is_tight: Mask = (solver.find_active_rows(multipliers, residuals) | (np.abs(residuals) < 1e-6)).T
    blocks: Floats = np.where(is_tight[:, :, None] & is_tight[:, None], jacobians, np.eye(len(start)))
    least: Floats = np.linalg.svd(blocks, compute_uv=False).min(axis=1, initial=1)
    return multipliers, np.where(solver.find_pending(last), 0, least)
