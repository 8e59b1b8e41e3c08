"""The sign constraints of a dual, and the Newton step that respects them.

An inequality's multiplier is at most 0, its residual is at most 0, and one of the two is 0. A residual rises with its
own multiplier.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.world_space import Floats, Mask

MAX_BLOCK_PIVOTS = 12
_PIVOTS_PER_CONSTRAINT = 10


def find_active_set(multipliers: NDArray[Any], residuals: Floats, is_equality: Mask) -> Mask:
    """Flag the constraints that are to hold with equality: all but the slack inequalities."""
    return is_equality | (multipliers < 0) | (residuals > 0)


def clip_multipliers(multipliers: NDArray[Any], is_equality: Mask) -> NDArray[Any]:
    return np.where(is_equality | ~(multipliers > 0), multipliers, 0)


def find_blocking_constraint(multipliers: NDArray[Any], step: NDArray[Any], is_equality: Mask) -> tuple[Any, int]:
    """Return the length of `step` at which an inequality's multiplier first reaches 0, and that inequality's index.

    The length is infinite if none does, and exact for arrays of rationals.
    """
    is_rising = (step > 0) & ~is_equality
    lengths = np.full(len(step), np.inf, step.dtype)
    lengths[is_rising] = -multipliers[is_rising] / step[is_rising]
    index = int(lengths.argmin())
    return lengths[index], index


def pivot_active_set[Solution](
    solve: Callable[[Mask], tuple[Solution, Mask]], is_active: Mask, max_pivots: int
) -> tuple[Solution, bool]:
    """Return the last solution of principal pivoting from `is_active`, and whether it is optimal.

    `solve` holds the active constraints with equality, and flags those whose multiplier or residual is then positive.
    All of these change sides at once. That can cycle, so after `MAX_BLOCK_PIVOTS` only the first does (Murty's rule).
    """
    for count in range(max_pivots):
        solution, is_violated = solve(is_active)
        if not is_violated.any():
            return solution, True
        if count >= MAX_BLOCK_PIVOTS:
            is_violated = np.arange(len(is_violated)) == is_violated.argmax()
        is_active = is_active ^ is_violated
    return solution, False


def solve_constrained_step(
    multiply: Callable[[Floats], Floats],
    solve: Callable[[Mask, Floats], Floats],
    multipliers: Floats,
    residuals: Floats,
    is_equality: Mask,
    max_pivots: int,
    tolerance: Floats | float = 0,
) -> tuple[Floats, Mask]:
    """Return the step that meets the linearised conditions, and its active set. The other multipliers move to 0.

    `multiply` applies the Jacobian. `solve(mask, target)` returns the step in the multipliers of `mask` that changes
    their residuals by `target`. A residual within `tolerance` does not activate its inequality.
    """

    def solve_active(is_active: Mask) -> tuple[tuple[Floats, Mask], Mask]:
        step: Floats = np.where(is_active, 0, -multipliers)
        step += solve(is_active, -residuals - (multiply(step) if step.any() else 0))
        is_violated: Mask = ~is_equality & (multipliers + step > 0)
        if not is_active.all():
            is_violated |= ~is_active & (residuals + multiply(step) > tolerance)
        return (step, is_active), is_violated

    start = find_active_set(multipliers, residuals - tolerance, is_equality)
    (step, is_active), _ = pivot_active_set(solve_active, start, max_pivots)
    return np.where(~is_equality & (multipliers + step > 0), -multipliers, step), is_active


def solve_dense_step(
    jacobian: Floats,
    ridge: float,
    multipliers: Floats,
    residuals: Floats,
    is_equality: Mask,
    tolerance: Floats | float = 0,
) -> tuple[Floats, Mask]:
    """`solve_constrained_step` on `jacobian` plus `ridge` times I, which keeps dependent constraints solvable."""
    matrix: Floats = jacobian + ridge * np.eye(len(jacobian))

    def solve_subsystem(mask: Mask, target: Floats) -> Floats:
        step = np.zeros(len(mask))
        step[mask] = np.linalg.solve(matrix[mask][:, mask], target[mask])
        return step

    max_pivots = MAX_BLOCK_PIVOTS + _PIVOTS_PER_CONSTRAINT * len(matrix)
    return solve_constrained_step(
        matrix.dot, solve_subsystem, multipliers, residuals, is_equality, max_pivots, tolerance
    )
