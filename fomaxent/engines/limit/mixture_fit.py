"""Fits statistics where the worlds concentrate at several points, as under a belief about a closed sentence.

The model is an exponential family at every size, so a statistic has one multiplier in all of the phases, and holds on
average over them. At fixed multipliers it is a weight on the cells. Newton's method solves for them, and the root is
accepted if it is isolated: by the convexity of the dual, the multipliers at finite sizes then tend to it.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import TRUE
from fomaxent.core.world_space import Floats, Mask
from fomaxent.engines.limit.asymptotics import ORDER_TOLERANCE, ZERO_TERM, LeadingTerm, TermArray, sum_terms
from fomaxent.engines.limit.branch_and_bound import GuardCase
from fomaxent.engines.limit.cell_formulas import InSet
from fomaxent.engines.limit.cell_profiles import CountLiteral, merge_opposites
from fomaxent.engines.limit.entropy_program import RegionSolver
from fomaxent.engines.limit.event_constraints import FittedLimit
from fomaxent.engines.limit.maxent_point import MaxentPoint
from fomaxent.fitting.active_set import find_active_set, solve_dense_step
from fomaxent.fitting.driver import run_solver
from fomaxent.fitting.newton import NewtonSolver, limit_step

MAX_MULTIPLIER = 40
_MIN_SINGULAR_VALUE = 1e-4
_MIN_DUALITY_GAP = 1e-3
_MAX_RESIDUAL = 1e-11
_MAX_STEP = 4.0
_MAX_ITERATIONS = 25
_REFERENCE_NEG_LOG_T = 10  # at which cells of different orders are weighed in a projection

type ModelBuilder = Callable[[GuardCase], FittedLimit]


class _MixturePoint(NamedTuple):
    multipliers: Floats
    fitted: FittedLimit
    linearization: tuple[Floats, Floats] | None  # the residuals and their negated Jacobian; None if inconsistent
    last_step: Floats
    radius: float  # of the next step


class MixtureFit(NewtonSolver[_MixturePoint, Floats]):
    """The multipliers of `statistics`, added to `guard_case`. `starts` has the last ones found, for other queries."""

    def __init__(
        self,
        solver: RegionSolver,
        guard_case: GuardCase,
        statistics: Sequence[CountLiteral],
        error: DeclinedError,
        starts: dict[Hashable, Floats],
    ) -> None:
        self._starts = starts
        self._solver, self._case, self._error = solver, guard_case, error
        merged = merge_opposites(list(map(solver.get_profile, statistics)))
        self._profiles, self._equality = list(merged), np.array(list(merged.values()))
        self._key = (type(self).__name__, len(merged))

    def _build_case(self, multipliers: Floats) -> GuardCase:
        prior, tilts = replace(self._case.prior, is_rounded=True), list(self._case.tilts)
        for profile, multiplier in zip(self._profiles, multipliers.tolist(), strict=True):
            unit = -Fraction(multiplier) / profile.scale
            prior = prior.add_values(profile.index, [unit * a for a, _ in profile.coefficients])
            for event, (coefficient, _) in profile.rule.bound.indicators:
                if not isinstance(event, InSet):
                    raise self._error
                log = float(unit * coefficient) * self._solver.get_event_flags(event)
                tilts.append((event.variable, TermArray.from_logs(log)))
        return replace(self._case, prior=prior, tilts=tuple(tilts))

    def _compute_log_ratio(self, positive: LeadingTerm, negative: LeadingTerm, is_equality: bool) -> float | None:
        """Return a statistic's residual from its terms of each sign; None if it is slack at any multiplier."""
        if not is_equality and negative.is_dominant_over(positive):
            return None
        if not positive or positive.is_dominant_over(negative) or negative.is_dominant_over(positive):
            raise self._error
        return positive.log - negative.log

    def _linearize(self, fitted: FittedLimit, multipliers: Floats) -> tuple[Floats, Floats]:
        """Return the log of the ratio of each statistic's positive and negative terms, and its negated Jacobian."""
        phases, is_ranked = fitted.find_phases(TRUE)
        weights: dict[MaxentPoint, LeadingTerm] = {}
        for phase in phases:
            weights[phase.point] = weights.get(phase.point, ZERO_TERM) + phase.weight
        if not is_ranked and len(weights) > 1:
            raise self._error
        power = max(weight.power for weight in weights.values())
        entries = np.array([profile.constant_entries for profile in self._profiles])
        # The columns are the unbounded cells of each point, with the part of each row that the point is free to move.
        logs, orders, rows, free_rows = [], [], [], []
        for point, weight in weights.items():
            if weight.power > power - ORDER_TOLERANCE:
                masses, live = point.optimum.compute_masses(), entries[:, point.support.unbounded]
                logs.append(weight.log + masses.log[:-1])
                orders.append(weight.order + masses.order[:-1])
                roots = np.exp((masses.log - _REFERENCE_NEG_LOG_T * masses.order)[:-1] / 2)
                fixed = point.optimum.program.gradients[list(point.optimum.active), :-1]
                rows.append(live)
                free_rows.append(live - np.linalg.lstsq((fixed * roots).T, (live * roots).T)[0].T @ fixed)
        matrix, log, order = np.hstack(rows), np.concatenate(logs), np.concatenate(orders)
        residuals, shares = np.full(len(matrix), -MAX_MULTIPLIER, float), np.zeros(matrix.shape)
        for index, row in enumerate(matrix):
            terms = TermArray(log + np.log(np.where(row, np.abs(row), 1)), order, 0 * log)
            positive, negative = terms.sum_where(row > 0), terms.sum_where(row < 0)
            if (residual := self._compute_log_ratio(positive, negative, bool(self._equality[index]))) is None:
                continue
            residuals[index] = residual
            is_leading = (row != 0) & (order < positive.order + ORDER_TOLERANCE)
            relative = terms.log - np.where(row > 0, positive.log, negative.log)
            shares[index] = np.sign(row) * np.exp(np.where(is_leading, relative, -np.inf))
        return residuals, shares @ np.hstack(free_rows).T

    def _is_infeasible(self, fitted: FittedLimit, multipliers: Floats) -> bool:
        """Return whether the dual objective is below the entropy of every distribution that meets the statistics."""
        search = fitted.search
        if search.ground_model or search.propensity_model or search.is_partial:  # its entropy is not the whole
            return False
        phases = fitted.find_phases(TRUE)[0]
        total = sum_terms(phase.weight for phase in phases)
        objective = sum((phase.weight / total).compute_limit() * phase.point.entropy for phase in phases)
        min_entropy = len(self._solver.sorts) * min(0.0, float(min(self._case.prior.values)))
        return bool((multipliers[~self._equality] >= 0).all()) and objective < min_entropy - _MIN_DUALITY_GAP

    def _evaluate_point(self, multipliers: Floats, last_step: Floats, radius: float) -> _MixturePoint:
        fitted = self._build_model(self._build_case(multipliers))
        if fitted.is_consistent and self._is_infeasible(fitted, multipliers):
            fitted.is_consistent = False
        linearization = self._linearize(fitted, multipliers) if fitted.is_consistent else None
        return _MixturePoint(multipliers, fitted, linearization, last_step, radius)

    def _find_tight_rows(self, multipliers: Floats, residuals: Floats) -> Mask:
        return find_active_set(-multipliers, residuals + _MAX_RESIDUAL, self._equality)

    def init(self) -> _MixturePoint:
        generic = 0.1 * np.sin(np.arange(len(self._equality)) + 1.0) ** 2  # so that no entropies tie by accident
        return self._evaluate_point(self._starts.get(self._key, generic), 0 * generic, _MAX_STEP)

    def compute_step(self, state: _MixturePoint) -> Floats:
        assert state.linearization is not None
        residuals, jacobian = state.linearization
        return -solve_dense_step(jacobian, 1e-9, -state.multipliers, residuals, self._equality, _MAX_RESIDUAL)[0]

    def try_step(self, state: _MixturePoint, step: Floats, length: float) -> _MixturePoint | None:
        has_overshot = step @ state.last_step < 0 and np.abs(step).max() > state.radius
        step = limit_step(step, radius := state.radius / (2 if has_overshot else 1))
        multipliers: Floats = state.multipliers + step
        return None if np.abs(multipliers).max() > MAX_MULTIPLIER else self._evaluate_point(multipliers, step, radius)

    def terminate(self, state: _MixturePoint) -> bool:
        if state.linearization is None:
            return True
        residuals = state.linearization[0]
        return bool((np.abs(residuals) < _MAX_RESIDUAL)[self._find_tight_rows(state.multipliers, residuals)].all())

    def fit_model(self, build_model: ModelBuilder) -> FittedLimit:
        """Return the result of `build_model` at the multipliers, or raise the error that called for this fit."""
        self._build_model = build_model
        if not self.terminate(last := run_solver(self, _MAX_ITERATIONS)):
            raise self._error
        if last.linearization is not None:
            residuals, jacobian = last.linearization
            tight = self._find_tight_rows(last.multipliers, residuals)
            if np.linalg.svd(jacobian[np.ix_(tight, tight)], compute_uv=False).min(initial=1) < _MIN_SINGULAR_VALUE:
                raise self._error
            self._starts[self._key] = last.multipliers
        return last.fitted
