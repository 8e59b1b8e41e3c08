"""Cells whose members each cost a factor exp(-c · N), because they lower the entropy of their N pairs.

The statistics then have multipliers of order N. These are found first, from the entropy program in which a high power
of t stands for exp(-N). They leave each cell a reduced cost, and a cell with a positive one is *rare*: it has a bounded
size, and a high power of 1/N as its weight. What remains is an ordinary unary problem, except that a statistic may read
only rare cells. Its multiplier is then fitted to the expected numbers of their members.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from fomaxent.core.bit_arrays import to_flags, to_mask
from fomaxent.core.logic import TRUE, Formula, Individual
from fomaxent.core.world_space import Floats
from fomaxent.engines.limit.asymptotics import DECAY_POWER, UNIT_TERM, ZERO_TERM, LeadingTerm, TermArray
from fomaxent.engines.limit.branch_and_bound import GuardCase, Phase, average_phases, list_top_level_constraints
from fomaxent.engines.limit.cell_formulas import InSet, conjoin_events, make_emptiness, make_in_set
from fomaxent.engines.limit.cell_profiles import CellProfile, CountLiteral, list_sides
from fomaxent.engines.limit.cost_response import compute_cost_response
from fomaxent.engines.limit.entropy_program import RegionSolver, SolvedRegion
from fomaxent.engines.limit.event_constraints import FittedLimit
from fomaxent.engines.limit.mixture_fit import MAX_MULTIPLIER, MixtureFit
from fomaxent.engines.limit.presolve import POISSON_CUTOFF
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.tolerance_schedule import ToleranceSchedule

PROBE_INDEX = -(10**9)  # of an individual that no formula mentions
_COST_ORDER = 64  # the power of t that stands for exp(-N); twice that must give proportional results
_MAX_DENOMINATOR = 2000  # of the reduced costs
_DIFFERENCE_STEP = 1e-5


class MemberCoupling(NamedTuple):
    """The factor exp(`curvature` · k² / 2) on the k members of the first of `classes`, which is rare."""

    classes: Sequence[int]
    curvature: float

    def iter_factors(
        self, named_count: int, other_count: int, unnamed_count: int
    ) -> Iterator[tuple[Formula, LeadingTerm]]:
        yield TRUE, LeadingTerm(self.curvature * (named_count + unnamed_count) ** 2 / 2)


def solve_with_cost(solver: RegionSolver, guard_case: GuardCase, costly: int, times: int = 1) -> SolvedRegion | None:
    """Return the optimum of `guard_case` with the factor t^(`times` · `_COST_ORDER`) on the cells in `costly`."""
    prior = replace(guard_case.prior, order=times * _COST_ORDER * to_flags(costly, solver.size).astype(float))
    rules = list_top_level_constraints(guard_case.facts) + guard_case.statistics
    return solver.copy_with(solver="newton").solve_region(prior, rules, ToleranceSchedule())


def _find_cost_multipliers(first: SolvedRegion, second: SolvedRegion) -> dict[CountLiteral, Fraction]:
    """Return each constraint's nonzero multiplier, in units of the cost, from the optima at one and two times it."""
    response, multipliers = compute_cost_response([first, second], _COST_ORDER), {}
    if response.error > 1e-6 or first.optimum.has_large_multipliers:
        raise make_refusal("the entropy of the pairs competes with a tolerance for the proportion of a class")
    for profile, row in zip(first.binding, first.optimum.program.rows, strict=False):
        if abs(slope := response.multiplier_rates[profile.rule]) > 1e-9:
            bound, rounded = profile.rule.bound, Fraction(slope).limit_denominator(_MAX_DENOMINATOR)
            if not profile.rule.in_mean or bound.tolerance:
                raise make_refusal("the entropy of the pairs presses a class against this bound", bound.source)
            if abs(rounded - slope) > 1e-10:
                raise make_refusal(
                    f"this rate divides the cost of a class with a denominator over {_MAX_DENOMINATOR:,}, the limit",
                    bound.source,
                )
            multipliers[profile.rule] = rounded / Fraction(str(row.divisor[0]))
    return multipliers


def charge_members(
    solver: RegionSolver,
    guard_case: GuardCase,
    costly: int,
    cost: float,
    starts: dict[Hashable, Floats],
    step: int = DECAY_POWER,
) -> tuple[RegionSolver, GuardCase, RareStatisticFit | None]:
    """Return the problem in which each member of the cells `costly` has the factor exp(-`cost` · N).

    The results are a solver with rare cells, a case with the statistics on the other cells, and a fit of the rest.
    The cells' rarities are multiples of `step`.
    """
    first, second = (solve_with_cost(solver, guard_case, costly, times) for times in (1, 2))
    assert first is not None and second is not None
    multipliers, support, size = _find_cost_multipliers(first, second), first.support, solver.size
    costs = to_flags(costly, size).astype(object) + sum(
        np.array([multiplier * a for a, _ in profile.coefficients], object)[profile.index]
        for profile, multiplier in zip(map(solver.get_profile, multipliers), multipliers.values(), strict=True)
    )
    for sort in support.sorts:
        costs[sort] -= costs[sort & support.unbounded].min()
    is_live = support.max_cell_sizes > 0
    if (costs[is_live] < 0).any() or support.get_max_size(support.bounded) > POISSON_CUTOFF:
        raise make_refusal("the entropy of the pairs decides the size of a class that is bounded")
    named = [
        (event, -multiplier * coefficient)
        for rule, multiplier in multipliers.items()
        for event, (coefficient, _) in rule.bound.indicators
    ]
    scale = step * math.lcm(*(Fraction(x).denominator for x in (*costs[is_live], *(x for _, x in named))))
    tilts = []
    for event, exponent in named:
        if not (isinstance(event, InSet) and isinstance(event.variable, Individual)):
            raise make_refusal("a statistic that the entropy of the pairs presses against also counts a closed event")
        tilts.append(
            (
                event.variable,
                TermArray(np.zeros(size), np.zeros(size), float(exponent * scale) * to_flags(event.mask, size)),
            )
        )
    rarity = np.where(is_live, costs * scale, scale).astype(float)
    rare_solver = solver.copy_with(rarity=rarity, decay_scale=scale / cost)
    # A constraint whose multiplier is of order N holds with equality.
    rules = [*guard_case.statistics, *(x for rule in multipliers for x in list_sides(rule.bound, True, in_mean=True))]
    profiles = [x for x in map(rare_solver.get_profile, dict.fromkeys(rules)) if x.constant_entries[is_live].any()]
    rare = [x for x in profiles if not x.constant_entries[support.unbounded & (rarity == 0)].any()]
    empty = [make_emptiness(to_mask(~is_live))] * (not is_live.all())
    statistics = tuple(rule for rule in dict.fromkeys(rules) if rare_solver.get_profile(rule) not in rare)
    kept = GuardCase(conjoin_events(guard_case.facts, *empty), guard_case.prior, statistics, tuple(tilts))
    if not rare:
        return rare_solver, kept, None
    error = make_refusal(
        "this statistic reads only individuals that the entropy of the pairs makes rare, and no unique finite "
        "multiplier was found for it",
        rare[0].rule.bound.source,
    )
    return rare_solver, kept, RareStatisticFit(rare_solver, kept, [x.rule for x in rare], error, starts)


class RareStatisticFit(MixtureFit):
    """The multipliers of statistics that read only rare cells, with the Jacobian by finite differences."""

    def _linearize(self, fitted: FittedLimit, multipliers: Floats) -> tuple[Floats, Floats]:
        def compute_residuals(model: FittedLimit) -> Floats:
            rows = zip(self._profiles, self._equality.tolist(), strict=True)
            values: list[float] = [self._compute_residual(model, profile, is_equality) for profile, is_equality in rows]
            return np.array(values)

        residuals, steps = compute_residuals(fitted), _DIFFERENCE_STEP * np.eye(len(multipliers))
        moved = np.array([compute_residuals(self._build_model(self._build_case(multipliers + step))) for step in steps])
        return residuals, (residuals - moved).T / _DIFFERENCE_STEP

    def _compute_residual(self, fitted: FittedLimit, profile: CellProfile, is_equality: bool) -> float:
        """Return the log of the ratio of the expected positive and negative terms of `profile`."""
        bound, size = profile.rule.bound, self._solver.size
        if bound.constant[0]:
            raise self._error
        entries = dict.fromkeys(fitted.search.individuals, profile.constant_entries)
        for event, (coefficient, _) in bound.indicators:
            if not (isinstance(event, InSet) and isinstance(event.variable, Individual)):
                raise self._error
            entries[event.variable] = entries[event.variable] + coefficient / profile.scale * to_flags(event.mask, size)
        sides = [ZERO_TERM, ZERO_TERM]
        for individual, domain in fitted.search.individuals.items():
            multiplicity = LeadingTerm(power=1) if individual.index == PROBE_INDEX else UNIT_TERM
            values = np.round(entries[individual], 13)
            for value in set(values[to_flags(domain, size)].tolist()) - {0}:
                event = make_in_set(individual, to_mask(values == value), domain)
                phases, is_ranked = fitted.find_phases(TRUE, [event])
                if not is_ranked and len({phase.point for phase in phases}) > 1:
                    raise self._error
                probability = average_phases(phases, partial(Phase.compute_probability, event=event))
                sides[value < 0] += probability * multiplicity * LeadingTerm(math.log(abs(value)))
        residual = self._compute_log_ratio(sides[0], sides[1], is_equality)
        return -MAX_MULTIPLIER if residual is None else residual
