"""Solves the entropy dual and checks the KKT residuals, independently of the solver's own status.

A point is accepted when every residual is at rounding level and the forward error estimate of the multipliers is small.
If that error changes no world's probability by as much as itself, an exact solution exists nearby and is interior.
Otherwise the exact linear program of facial reduction decides.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import islice

import numpy as np

from fomaxent.core.capabilities import MultiprecisionSpace
from fomaxent.core.errors import DeclinedError, IllConditionedError
from fomaxent.core.exact_numbers import to_rationals
from fomaxent.core.logic import Propensity
from fomaxent.core.world_space import MAX_REFINED_TERMS, CountingProblem, Floats, Mask, Parameters, WorldSpace
from fomaxent.fitting.cvxpy_primal import solve_primal
from fomaxent.fitting.damped_newton import DampedNewton
from fomaxent.fitting.driver import iterate_solver
from fomaxent.fitting.dual import MAX_ALWAYS_FACTORED, RESIDUAL_ROUNDING, DualPoint, EntropyDual
from fomaxent.fitting.feature_table import FeatureTable
from fomaxent.fitting.linear_dependence import compute_exact_rank
from fomaxent.fitting.newton_system import NewtonSystem, find_independent_constraints

MAX_RESIDUAL = 1e-10  # relative to a constraint's own scale
NEGLIGIBLE_ERROR = 5e-11  # a change in log-odds that no answer would show
MAX_LINEAR_ERROR = 1e-4  # in log-odds; beyond it, Newton's step no longer estimates the distance to the optimum
MAX_STEPS = 300
_EAGERLY_REFINED_TERMS = 300  # up to here, refining θ costs less than checking each answer against its error
MAX_AMPLIFIED_ERROR = 3e-10  # rounding error of θ times the features' ranges
_STEPS_BEFORE_REFINING = 12
_MAX_LOG_Z_ERROR = 1e-9  # relative to the magnitudes of the terms in a world's log weight
_STIFF_RANGE = 1e7  # of a feature; above it, damped steps along the boundary between two phases make little progress
_MAX_PROGRAM_CLASSES = 100_000  # for the fallback on cvxpy
_MAX_EXACT_RANK = 60  # constraints; each costs two MAP queries
_MAX_CHEAP_REFINEMENT = 200_000  # constraints² · classes


class CheckedDualSolver:
    """The dual solver for one fit, with its acceptance check. `ranges` bounds each feature.

    `check_interior` is the exact linear program: it raises unless an interior optimum exists, and returns False if the
    engine cannot decide.
    """

    def __init__(
        self,
        dual: EntropyDual,
        space: WorldSpace,
        job: CountingProblem,
        ranges: Floats,
        check_interior: Callable[[DualPoint], bool],
    ) -> None:
        self.dual = dual
        self.space, self.job = space, job
        self.table = space if isinstance(space, FeatureTable) else None
        self.ranges = ranges
        self._check_interior = check_interior
        self._is_interior: bool | None = None  # None until checked
        self._is_dependency_exact = False
        self.used_cvxpy = False
        self.rounding_error: Parameters | None = None  # of the solution's θ, if an answer could show it
        self._refined: DualPoint | None = None
        self.rng = np.random.default_rng(0)

    def find_optimum(
        self, origin: DualPoint, guess: Parameters | None, use_cvxpy: bool
    ) -> tuple[DualPoint, Parameters | None]:
        """Return the optimum, and the estimated error of θ unless it is negligible."""
        point = self._run_newton(origin, self._solve_primal() if use_cvxpy else guess)
        if point is self._refined:
            return point, None
        if point.largest_residual > MAX_RESIDUAL:
            self.check_support(point, retry=True)
            if use_cvxpy or guess is not None:
                point = self._run_newton(origin, None)
            elif self.table is not None and len(self.table.values) <= _MAX_PROGRAM_CLASSES:
                point = self._run_newton(point, self._solve_primal())
        multiplier_error = self._estimate_multiplier_error(point) if point.largest_residual <= MAX_RESIDUAL else None
        if multiplier_error is not None and np.abs(multiplier_error).max() <= NEGLIGIBLE_ERROR:
            error = self.dual.compute_shift(
                to_rationals(multiplier_error) if point.theta.dtype == object else multiplier_error
            )
            if np.linalg.norm(error.astype(np.float64) * self.ranges) > MAX_AMPLIFIED_ERROR:
                if (refined := self.refine_point(point, _EAGERLY_REFINED_TERMS, is_converged=True)) is not None:
                    return refined, None
                self.rounding_error = error
            return point, None
        if (
            refined := self.refine_point(point, MAX_REFINED_TERMS // self.dual.size, multiplier_error is not None)
        ) is not None:
            return refined, None
        if self.table is not None:
            from fomaxent.fitting.exact_preconditioning import refine_optimum

            if (refined := refine_optimum(self.table, point)) is not None:
                return refined, None
        if multiplier_error is None or np.abs(multiplier_error).max() > MAX_LINEAR_ERROR:
            reason = (
                "did not converge"
                if point.largest_residual > MAX_RESIDUAL
                else "is ill-conditioned: it is too near the boundary or infeasibility"
            )
            raise IllConditionedError(
                f"the fit {reason} (largest relative residual {point.largest_residual:.1e}; limit {MAX_RESIDUAL:g})",
                fix="if a belief follows from others, leave it out",
            )
        return point, self.dual.compute_shift(multiplier_error)

    def refine_point(self, point: DualPoint, max_terms: int, is_converged: bool) -> DualPoint | None:
        """The optimum in multiple precision; None if the engine's sum has over `max_terms` terms, or Newton fails."""
        if not isinstance(self.space, MultiprecisionSpace) or self.space.count_precise_terms() > max_terms:
            return None
        from fomaxent.fitting.ball_newton import refine_multipliers

        refined = refine_multipliers(self.space, point, self.ranges, is_converged)
        if refined is not None and not is_converged:
            self.check_support(refined)  # an undamped step can land so near the boundary that every residual vanishes
        return refined

    def check_support(self, point: DualPoint, retry: bool = False) -> None:
        """Run facial reduction once; with `retry`, again if it was undecided, since the multipliers that guide it
        improve.
        """
        if self._is_interior is None or (retry and not self._is_interior):
            self._is_interior = self._check_interior(point)

    @cached_property
    def _lower_bound(self) -> float:
        """If the constraints are feasible, the dual is bounded below by the minimum log weight of a world."""
        bound = float(np.minimum(self.dual.prior.astype(np.float64), 0) @ self.ranges) - 1
        return bound if self.table is None else bound + min(0, float(self.table.log_weights.min()))

    def proves_infeasibility(self, point: DualPoint) -> bool:
        """Whether the dual at `point` is below its lower bound by more than rounding: a proof, by weak duality."""
        multipliers = point.multipliers.astype(np.float64)
        magnitudes = np.abs(self.dual.prior.astype(np.float64)) + abs(self.dual.directions) @ np.abs(multipliers)
        return bool(
            point.moments.log_z < self._lower_bound - _MAX_LOG_Z_ERROR * (magnitudes @ self.ranges)
            and point.moments.log_z > -np.inf
            and (multipliers[~self.dual.equality] <= 0).all()
            and not any(isinstance(x, Propensity) for x in self.job.features)  # the bound omits their factors
        )

    def _solve_primal(self) -> Parameters | None:
        assert self.table is not None
        self.used_cvxpy = True
        return solve_primal(self.table, self.dual)

    def _run_newton(self, origin: DualPoint, guess: Parameters | None) -> DualPoint:
        point = origin
        if guess is not None and origin.largest_residual > RESIDUAL_ROUNDING and np.abs(guess).max() < 1e4:
            point = min(origin, self.dual.evaluate_point(guess), key=lambda candidate: candidate.moments.log_z)
        slow_step_count = 0
        for steps, next_point in enumerate(islice(iterate_solver(DampedNewton(point), MAX_STEPS), 1, None)):
            # Towards an optimum at infinity, Newton's convergence is only linear.
            slow_step_count += bool(0.2 * point.largest_residual < next_point.largest_residual < 1e-2)
            point = next_point
            if point.moments.log_z < self._lower_bound or slow_step_count >= 6 or steps >= 40:
                self.check_support(point)
            if point.moments.log_z < self._lower_bound:
                break
            if steps == _STEPS_BEFORE_REFINING and self.ranges.max() > _STIFF_RANGE:
                self._refined = self.refine_point(point, _EAGERLY_REFINED_TERMS, is_converged=False)
                if self._refined is not None:
                    return self._refined
        return point

    def _estimate_multiplier_error(self, point: DualPoint) -> Floats | None:
        """An estimate of the multipliers' error; None where floating point cannot bound it."""
        active = point.free | (point.residual > -10 * MAX_RESIDUAL)
        noise = (RESIDUAL_ROUNDING * point.rounding_scale + np.abs(point.residual) * point.free) * active
        # Random residuals of that size are solved for. One draw may happen to miss the weak direction.
        shape = (3 if self.dual.size <= MAX_ALWAYS_FACTORED else 1, len(noise))
        targets = noise * self.rng.uniform(0.5, 1.5, shape) * self.rng.choice([-1, 1], shape)
        steps = [
            step
            for target in targets
            if (step := self._solve_verified(NewtonSystem(point), active, target)) is not None
        ]
        if len(steps) == len(targets):
            step = max(steps, key=lambda step: np.abs(step).max())
            if self._may_reach_boundary(step):
                self.check_support(point)
            return step
        is_refinable = self.table is not None and self.dual.size**2 * len(self.table.values) <= _MAX_CHEAP_REFINEMENT
        if is_refinable or self.table is None:
            self.check_support(point)
        error = None if is_refinable else self._estimate_rank_deficient_error(point, active, targets[0])
        # An exact dependency holds wherever the independent constraints do, so it needs no linear program.
        if error is None or not self._is_dependency_exact or self._may_reach_boundary(error):
            self.check_support(point)
        return error

    def _may_reach_boundary(self, step: Floats) -> bool:
        return bool(np.abs(step) @ self.dual.compute_amplification(self.ranges) > 0.01)

    def _estimate_rank_deficient_error(self, point: DualPoint, active: Mask, target: Floats) -> Floats | None:
        """Estimate the error for a singular system. Exact dependencies hold at every θ; numerical ones near the
        boundary do not.
        """
        flat = np.zeros(len(point.theta))
        uniform_moments = (
            None
            if self.table is None
            else FeatureTable(self.table.values, np.zeros(len(self.table.values))).compute_moments(flat)
        )
        uniform_point = self.dual.evaluate_point(np.zeros_like(point.multipliers), flat, uniform_moments)
        if not self.dual.is_factored:
            # The range of the Hessian at the uniform distribution must be in its range here too.
            change = NewtonSystem(uniform_point, 0).multiply_vector(self.rng.normal(size=len(active)) * active)
            change *= active * np.exp(np.minimum(uniform_point.log_scale - point.log_scale, 700))
            change *= np.abs(target).max() / np.abs(change).max()
            comparable = np.ptp((uniform_point.log_scale - point.log_scale)[active]) < 12
            return self._solve_verified(NewtonSystem(point, 0), active, change) if comparable else None
        basis, local_basis = (
            find_independent_constraints(uniform_point, active),
            find_independent_constraints(point, active),
        )
        if local_basis.sum() < basis.sum():
            return None
        if self._has_inexact_dependency(uniform_point, basis, active & ~basis, point):
            return None
        return self._solve_verified(NewtonSystem(point), local_basis, target)

    def _has_inexact_dependency(self, uniform_point: DualPoint, basis: Mask, dependent: Mask, point: DualPoint) -> bool:
        """Whether the `dependent` constraints, numerically in the span of `basis`, may be outside it in exact
        arithmetic.
        """
        explained = uniform_point.dense_derivatives[1][:, dependent] @ self.rng.uniform(1, 2, int(dependent.sum()))
        involved = basis & (np.abs(NewtonSystem(uniform_point, 0).solve_subsystem(basis, explained, 0)) > 1e-11)
        cluster = np.flatnonzero(involved | dependent)
        if len(cluster) <= _MAX_EXACT_RANK:
            rows = [self.dual.rows[i] for i in cluster.tolist()]
            try:
                self._is_dependency_exact = bool(compute_exact_rank(self.space, self.job, rows) <= involved.sum())
                return not self._is_dependency_exact
            except DeclinedError:
                return True
        return bool(point.largest_residual > 100 * RESIDUAL_ROUNDING)

    @staticmethod
    def _solve_verified(system: NewtonSystem, mask: Mask, target: Floats) -> Floats | None:
        step = system.solve_subsystem(mask, target, 1e-9)
        residual_norm = np.linalg.norm((system.multiply_vector(step) - target)[mask])
        return (
            step
            if residual_norm <= (1e-4 if system.point.dual.is_factored else 1e-8) * np.linalg.norm(target[mask])
            else None
        )
