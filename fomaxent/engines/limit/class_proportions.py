"""The proportion of a class on which the pairs depend, where no statement fixes it.

At fixed multipliers of the pairs, the worlds in which the class has the proportion a weigh exp(N² · G(a)), for a
quadratic G. A proportion is accepted if it maximises the G of its own multipliers, which by duality proves it optimal.
What G leaves to the entropy of the individuals is a unary problem:

- If G is constant, it is the problem without the pairs.
- If G has a stationary point inside the feasible interval, one more statistic holds the class there.
- If G is stationary at the proportion 0, the class has about log N members. It is *sparse*, and is bounded as by a
  default whose tolerance is log N / N.
- If G has a slope at an end of the interval, each member costs a factor exp(-c · N): see `rare_cells`.
- If G is convex and either end will do, the worlds are split between the ends: see `segregation`.
"""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fomaxent.core.bit_arrays import to_flags
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import TRUE
from fomaxent.core.world_space import Floats
from fomaxent.engines.limit.block_model import BlockModel
from fomaxent.engines.limit.branch_and_bound import GuardCase, list_top_level_constraints
from fomaxent.engines.limit.cell_formulas import InSet, LinearConstraint, conjoin_events, iter_leaves, list_constraints
from fomaxent.engines.limit.cell_profiles import list_sides
from fomaxent.engines.limit.class_form import build_class_program, compute_class_form, is_exactly_flat
from fomaxent.engines.limit.entropy_program import RegionSolver
from fomaxent.engines.limit.event_probabilities import EventConstraint
from fomaxent.engines.limit.rare_cells import MemberCoupling, RareStatisticFit, charge_members, solve_with_cost
from fomaxent.engines.limit.segregation import COST_STEP, IS_MAJORITY, Segregation
from fomaxent.engines.limit.tolerance_schedule import SPARSE_TOLERANCE

_EPSILON = 1e-9  # below which a derivative of G is zero
_MAX_DENOMINATOR = 10**12
_MAX_BISECTIONS = 12
_PROBE_DISTANCE = 1e-4  # at which the slope must have changed its sign around a stationary point


class UnaryProblem(NamedTuple):
    """The problem that the pairs leave. If `is_restricted`, it omits the worlds in which the class is large."""

    solver: RegionSolver
    guard_case: GuardCase
    is_restricted: bool = False
    rare_fit: RareStatisticFit | None = None
    beliefs: Sequence[EventConstraint] = ()


class _Derivatives(NamedTuple):
    slope: float
    curvature: float


class ProportionSearch:
    """A search for the proportion of the first of the two classes of `block_model`."""

    def __init__(
        self,
        block_model: BlockModel,
        solver: RegionSolver,
        guard_case: GuardCase,
        beliefs: Sequence[EventConstraint],
        starts: dict[Hashable, Floats],
    ) -> None:
        self._block_model, self._solver, self._case, self._beliefs = block_model, solver, guard_case, beliefs
        self._columns, self._classes = block_model.columns, block_model.columns.classes
        self._starts = starts
        self._errors: list[DeclinedError] = []

    def _compute_derivatives(self, share: float) -> _Derivatives | None:
        """Return the derivatives of G at `share`, or None if the pairs have no finite multipliers there."""
        exact = Fraction(share).limit_denominator(_MAX_DENOMINATOR)
        self._block_model.set_program(build_class_program(self._columns, exact))
        try:
            form = compute_class_form(self._block_model.program)
        except DeclinedError as error:
            self._errors.append(error)
            return None
        slope, curvature = (form[0] - form[1]) @ [share, 1 - share], form.trace() - 2 * form[0, 1]
        return _Derivatives(*(float(x) if abs(x) > _EPSILON else 0.0 for x in (slope, curvature)))

    def _find_share(self, costly: int) -> float | None:
        """Return the proportion of the first class if the cells in `costly` are as few as the statements allow."""
        if (region := solve_with_cost(self._solver, self._case, costly)) is None:
            return None
        is_member = to_flags(self._classes[0], self._solver.size)[region.support.unbounded]
        return round(region.optimum.compute_masses().sum_where(np.append(is_member, False)).compute_limit(), 11)

    def build_unary_problem(self) -> UnaryProblem:
        unchanged = UnaryProblem(self._solver, self._case)
        free, low, high = map(self._find_share, (0, *self._classes))
        if free is None or low is None or high is None:  # the unary statements conflict
            return unchanged
        points = dict.fromkeys((free, low, high, (low + high) / 2))
        start, found = next(((x, d) for x in points if (d := self._compute_derivatives(x))), (free, None))
        if found is None:
            if self._block_model.is_pinned and (problem := self._try_segregation(free, True)):
                return problem
            raise self._errors[0]
        if found == (0, 0) and start == free and is_exactly_flat(self._block_model.program):
            tables = compute_class_form(self._block_model.program)
            self._block_model.may_move = all(
                self._compute_derivatives(x) == (0, 0)
                and np.allclose(compute_class_form(self._block_model.program), tables, 0, _EPSILON)
                for x in (low, high)
            )
            self._compute_derivatives(free)
            return unchanged
        for side in (0, 1) if found.curvature > 0 or not found.slope else (int(found.slope > 0),):
            if problem := self._try_end(side, (low, high)[side]):
                return problem
        if found.curvature <= 0 and (share := self._find_stationary_point(start, found.slope, (low, high))):
            return self._pin_share(share)
        if (
            found.curvature > 0
            and 0 < free < 1
            and (problem := self._try_segregation(free, abs(low - high) < _EPSILON))
        ):
            return problem
        for side, share in enumerate((low, high) if found.curvature > 0 else ()):
            if 0 < share < 1 and (problem := self._try_segregation(share, True, side)):
                return problem
        raise self._columns.make_refusal(
            "the entropy of the pairs is greatest at several proportions of the classes on which they depend; state "
            "one, with `prop[x](...) ~= ...`"
        )

    def _try_end(self, side: int, share: float) -> UnaryProblem | None:
        """Return the problem in which the class numbered `side` is as small as possible, if that is optimal."""
        if (found := self._compute_derivatives(share)) is None:
            return None
        costly, cost, is_vanishing = self._classes[side], found.slope * (2 * side - 1), share == side
        self._block_model.may_move = is_vanishing or not found.curvature
        if not cost and is_vanishing and found.curvature < 0:
            bound = LinearConstraint(
                counts=((costly, (1, 0)), (sum(self._classes), (0, -1))), tolerance=SPARSE_TOLERANCE
            )
            solver = self._solver.copy_with(sparse_class=costly)
            return UnaryProblem(solver, replace(self._case, facts=conjoin_events(self._case.facts, bound)), True)
        if cost <= 0 or (found.curvature > 0 and not is_vanishing):
            return None
        if is_vanishing:
            self._block_model.program.require_no_rare_pair_statistic()
        solver, guard_case, rare_fit = charge_members(self._solver, self._case, costly, cost, self._starts)
        # A convex G must stay below its value at this end.
        if found.curvature > 0 and solver.rarity[to_flags(costly, solver.size)].min() <= (
            (found.curvature / 2 + _EPSILON) * solver.decay_scale
        ):
            return None
        solver.coupling = MemberCoupling([costly], found.curvature) if found.curvature and is_vanishing else None
        return UnaryProblem(solver, guard_case, True, rare_fit)

    def _try_segregation(self, share: float, is_fixed: bool, side: int | None = None) -> UnaryProblem | None:
        """Return the problem in which either class has almost everyone, if the statements allow it.

        If `side` is given, `share` is the end at which the class with that number is smallest in the mean.
        """
        model, case, exact = self._block_model, self._case, Fraction(share).limit_denominator(10**7)
        presolved = self._solver.get_presolved(rules := list_top_level_constraints(case.facts))
        assert presolved is not None
        events = [event for belief in self._beliefs for event, _ in belief.terms]
        if (
            presolved.binding
            or presolved.support.bounded.any()
            or not all(presolved.support.is_flat(self._solver.get_profile(rule)) for rule in rules)
            or not {rule.bound for rule in rules}.issuperset(
                x for e in (case.facts, *events) for x in list_constraints(e)
            )
            or any(rule.bound.tolerance for rule in case.statistics)
        ):
            return None
        if is_fixed and side is None and not model.is_pinned:
            return None
        if not is_fixed:  # each class must keep its own entropy, and no named member may outweigh the unnamed ones
            is_inside = to_flags(self._classes[0], self._solver.size)
            rows = [self._solver.get_profile(rule).constant_entries for rule in case.statistics]
            is_named = bool(events) or any(isinstance(leaf, InSet) for leaf in iter_leaves(case.facts))
            if not self._columns.has_equal_diagonals() or any(
                is_named or (x[is_inside].any() and x[~is_inside].any()) for x in rows
            ):
                return None
        model.set_program(build_class_program(self._columns, exact, is_segregated=True))
        model.may_move, form = True, np.zeros((2, 2))
        with suppress(DeclinedError):
            form = compute_class_form(model.program)
        log_odds = None if is_fixed else math.log(share / (1 - share))
        coupling = Segregation(self._classes, (share, 1 - share), float(form.trace() - 2 * form[0, 1]), log_odds)
        # A statistic that is nearly met by chance costs too little entropy to be told from a tie.
        if coupling.curvature < _EPSILON or (case.statistics and log_odds is not None and abs(log_odds) < 1e-6):
            return None
        terms = ((IS_MAJORITY[0], (exact.denominator, 0)), (TRUE, (-exact.numerator, 0)))
        beliefs = [EventConstraint(terms, True, None)] * is_fixed
        if side is None:
            return UnaryProblem(self._solver.copy_with(coupling=coupling), case, beliefs=beliefs)
        if (cost := float(form[1 - side, 1 - side] - form[side, side]) / 2) < _EPSILON:
            return None
        solver, case, rare_fit = charge_members(self._solver, case, self._classes[side], cost, self._starts, COST_STEP)
        has_costs = bool(case.tilts) or bool(solver.rarity.any())
        solver.coupling = coupling.scale_to_costs(solver.decay_scale) if has_costs else coupling
        return None if rare_fit else UnaryProblem(solver, case, True, beliefs=beliefs)

    def _find_stationary_point(self, start: float, slope: float, ends: Sequence[float]) -> float | None:
        """Return the isolated proportion between `ends` at which G is stationary, searching uphill from `start`."""
        from scipy.optimize import brentq

        def compute_slope(share: float) -> float:
            if (found := self._compute_derivatives(share)) is None or found.curvature > 0:
                raise ArithmeticError
            return found.slope

        near, far = start, ends[slope > 0]
        with suppress(ArithmeticError):
            for _ in range(_MAX_BISECTIONS if slope else 0):  # an end may have no finite multipliers
                found = self._compute_derivatives(middle := (near + far) / 2)
                if found and found.slope * slope <= 0:
                    near = brentq(compute_slope, near, middle, xtol=1e-12)
                    break
                near, far = (middle, far) if found else (near, middle)
            below, above = near - _PROBE_DISTANCE, near + _PROBE_DISTANCE
            if ends[0] < below and above < ends[1] and compute_slope(below) > 0 > compute_slope(above):
                return None if compute_slope(near) else near
        return None

    def _pin_share(self, share: float) -> UnaryProblem:
        nearby = [self._compute_derivatives(share + x) for x in (-_PROBE_DISTANCE, _PROBE_DISTANCE, 0)]
        self._block_model.may_move = not any(x is None or x.curvature for x in nearby)
        self._block_model.has_rounded_shares = True
        numerator, denominator = Fraction(share).limit_denominator(_MAX_DENOMINATOR).as_integer_ratio()
        bound = LinearConstraint(counts=((self._classes[0], (denominator, 0)), (sum(self._classes), (-numerator, 0))))
        statistics = (*self._case.statistics, *list_sides(bound, True, in_mean=True))
        return UnaryProblem(self._solver, replace(self._case, statistics=statistics))
