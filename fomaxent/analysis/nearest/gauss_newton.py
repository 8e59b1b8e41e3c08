"""The sum of squared moves as a function of a distribution x, and its minimisation by Gauss-Newton steps.

A belief's number must move by (terms @ x) / (conditions @ x); an inequality's only if that is positive. Without
conditional beliefs the sum is convex, and the first step reaches its minimum.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.world_space import Floats
from fomaxent.fitting.driver import run_solver
from fomaxent.fitting.newton import NewtonSolver

_MAX_STEPS = 60
_MAX_HALVINGS = 20


class MoveObjective(NamedTuple):
    """`terms` and `conditions` are beliefs by variables, dense or sparse."""

    terms: Any
    conditions: Any
    weights: Floats  # how many numbers each belief stands for
    is_equality: NDArray[np.bool_]

    def compute_ratios(self, x: Floats) -> Floats:
        ratios: Floats = (self.terms @ x) / (self.conditions @ x)
        return ratios

    def compute_moves(self, x: Floats) -> Floats:
        ratios = self.compute_ratios(x)
        return np.where(self.is_equality | (ratios > 0), ratios, 0)

    def compute_jacobian(self, x: Floats) -> Any:
        """Return the derivatives of the ratios. Its product with `x` is zero."""
        return (self.terms - self.conditions * self.compute_ratios(x)[:, None]) * (1 / (self.conditions @ x))[:, None]

    def minimize(self, x: Floats, solve_linearized: Callable[[Floats], Floats], tolerance: float) -> Floats:
        """Improve the feasible `x` until a step changes no move by `tolerance` times the largest.

        `solve_linearized(x)` returns the feasible minimum of the sum with the ratios linearised at `x`.
        """
        return run_solver(_GaussNewton(self, x, solve_linearized, tolerance), _MAX_STEPS).x


class _MovePoint(NamedTuple):
    x: Floats
    moves: Floats
    change: float  # of a move, in the last step


@dataclass(frozen=True)
class _GaussNewton(NewtonSolver[_MovePoint, Floats]):
    objective: MoveObjective
    start: Floats
    solve_linearized: Callable[[Floats], Floats]
    tolerance: float
    step_lengths = tuple(0.5**count for count in range(_MAX_HALVINGS))

    def init(self) -> _MovePoint:
        return _MovePoint(self.start, self.objective.compute_moves(self.start), np.inf)

    def compute_step(self, state: _MovePoint) -> Floats:
        """Return the end of the step, so that a full step puts a variable exactly on its bound."""
        return self.solve_linearized(state.x)

    def try_step(self, state: _MovePoint, step: Floats, length: float) -> _MovePoint | None:
        x: Floats = (1 - length) * state.x + length * step
        moves, weights = self.objective.compute_moves(x), self.objective.weights
        is_descent = weights @ moves**2 <= weights @ state.moves**2 * (1 + self.tolerance / 100)
        return _MovePoint(x, moves, float(np.abs(moves - state.moves).max())) if is_descent else None

    def terminate(self, state: _MovePoint) -> bool:
        return bool(state.change <= self.tolerance * np.abs(state.moves).max() + 1e-15)
