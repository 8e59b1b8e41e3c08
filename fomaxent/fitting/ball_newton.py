"""Newton's method on rational multipliers, with residuals in ball arithmetic.

Residuals in doubles determine θ to about 1e-15, and an answer can multiply that error by a feature's range.
"""

import math
from typing import NamedTuple

import numpy as np
from flint import arb, arb_mat
from numpy.typing import NDArray

from fomaxent.core.capabilities import MultiprecisionSpace
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.exact_numbers import ball_to_fraction, to_rationals
from fomaxent.core.rationals import as_rational
from fomaxent.core.world_space import Floats, Mask, Parameters
from fomaxent.fitting.active_set import clip_multipliers, find_active_set
from fomaxent.fitting.driver import run_solver
from fomaxent.fitting.dual import DualPoint
from fomaxent.fitting.flint_context import Ball, lock_precision
from fomaxent.fitting.newton import NewtonSolver
from fomaxent.fitting.newton_system import NewtonSystem

_TOLERANCE = 1e-14  # on a multiplier's last step times the largest feature range
_STEP_BITS = 200  # a finite difference's step is at most 2^-200
_RIDGE_BITS = 140  # a ridge of 2^-140 makes the step well defined where constraints are linearly dependent
_MAX_RESIDUAL = 1e-60  # with finite differences, which do not check that a dependence is exact
_MAX_STEPS = 40
_MIN_CONTRACTION = 100  # per step, for the Jacobian in doubles to stay in use
_MAX_DIFFERENCED_CONSTRAINTS = 40  # each costs one evaluation per step
_MAX_MULTIPLIER = 1e100


class _BallPoint(NamedTuple):
    multipliers: Parameters
    trusts_jacobian: bool  # the one in doubles, at the starting point
    change: float = math.inf  # the last step's largest effect on a log weight
    was_balancing: bool = False  # whether the last step moved only the multipliers with small ranges
    has_converged: bool = False


class _BallStep(NamedTuple):
    change: Parameters
    largest_residual: float
    is_balancing: bool


class _BallNewton(NewtonSolver[_BallPoint, _BallStep]):
    def __init__(self, space: MultiprecisionSpace, point: DualPoint, ranges: Floats, is_converged: bool) -> None:
        self._space, self._point, self._is_converged = space, point, is_converged
        self.dual = point.dual.to_rational()
        self._amplification = self.dual.compute_amplification(ranges)
        self.step_bits = _STEP_BITS + 3 * math.ceil(math.log2(2 + self._amplification.max()))

    def init(self) -> _BallPoint:
        return _BallPoint(to_rationals(self._point.multipliers), self._is_converged)

    def compute_step(self, state: _BallPoint) -> _BallStep | None:
        if not state.trusts_jacobian and self.dual.size > _MAX_DIFFERENCED_CONSTRAINTS:
            return None
        residuals = self._compute_residuals(state.multipliers)
        rounded: Floats = residuals.astype(np.float64)
        free = find_active_set(state.multipliers, rounded, self.dual.equality)
        # A step that is second order for the other constraints can move all mass to one phase, which makes the
        # Jacobian useless. The multipliers of the features with small ranges restore the phases' shares first.
        balancing = free & (self._amplification**2 < self._amplification.max())
        is_balancing = not (state.trusts_jacobian or state.was_balancing) and bool((abs(rounded[balancing]) > 1).any())
        if state.trusts_jacobian or not free.any():
            change = to_rationals(NewtonSystem(self._point).solve_subsystem(free, -rounded, 1e-9))
        else:
            change = self._solve_by_differences(state.multipliers, residuals, balancing if is_balancing else free)
        if np.abs(change).max() > _MAX_MULTIPLIER:
            return None
        return _BallStep(change, float(np.abs(rounded * free).max()), is_balancing)

    def try_step(self, state: _BallPoint, step: _BallStep, length: float) -> _BallPoint:
        amplification = float(self._amplification.max())
        change = float(np.abs(step.change).max()) * amplification
        max_residual = _TOLERANCE / amplification if state.trusts_jacobian else _MAX_RESIDUAL
        return _BallPoint(
            to_rationals(clip_multipliers(state.multipliers + step.change, self.dual.equality)),
            state.trusts_jacobian and change * _MIN_CONTRACTION < state.change,
            change,
            step.is_balancing,
            change <= _TOLERANCE and step.largest_residual <= max_residual,
        )

    def terminate(self, state: _BallPoint) -> bool:
        return state.has_converged

    def _compute_residuals(self, multipliers: Parameters) -> NDArray[Ball]:
        check_deadline()
        dual = self.dual
        _, means = self._space.compute_precise_moments(dual.prior + dual.compute_shift(multipliers), 2 * self.step_bits)
        sides = np.full((dual.size, 2), arb(0), object)
        for index, row in enumerate(dual.rows):
            for feature, coefficient in row:
                sides[index, int(coefficient < 0)] += means[feature] * as_rational(abs(coefficient))
        return np.array([(positive / negative).log().mid() for positive, negative in sides], object)

    def _solve_by_differences(self, multipliers: Parameters, residuals: NDArray[Ball], free: Mask) -> Parameters:
        shifts = to_rationals(np.eye(self.dual.size)[free]) / 2**self.step_bits
        columns = [(self._compute_residuals(multipliers + shift) - residuals)[free] for shift in shifts]
        transposed = arb_mat([column.tolist() for column in columns]) * 2**self.step_bits
        normal = transposed * transposed.transpose() + arb_mat(np.eye(len(shifts)).tolist()) / 2**_RIDGE_BITS
        solution = normal.solve(transposed * arb_mat([[-value] for value in residuals[free]]), algorithm="approx")
        step = to_rationals(np.zeros(self.dual.size))
        step[free] = [ball_to_fraction(entry) for entry in solution.entries()]
        return step


def refine_multipliers(
    space: MultiprecisionSpace, point: DualPoint, ranges: Floats, is_converged: bool
) -> DualPoint | None:
    """The optimum, to `_TOLERANCE` in the log weight of every world; None if Newton's method does not reach it.

    `ranges` bounds each feature. If `is_converged`, the Jacobian of `point` is tried before finite differences.
    """
    solver = _BallNewton(space, point, ranges, is_converged)
    try:
        with lock_precision(3 * solver.step_bits):
            last = run_solver(solver, _MAX_STEPS)
            return solver.dual.evaluate_point(last.multipliers) if last.has_converged else None
    except DeclinedError, ZeroDivisionError:  # the precision limit, or a singular Jacobian
        return None
