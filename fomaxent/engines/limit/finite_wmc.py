"""Weighted model counting (WMC) at a maximum-entropy point, over the finitely many remaining variables.

These are the cells of the named individuals, the values of the finite terms, and the numbers of unnamed individuals in
the cells of bounded size. Each such unnamed individual contributes a factor of N.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from fomaxent.core import logic
from fomaxent.core.bit_arrays import to_flags, to_mask
from fomaxent.core.logic import FALSE, Atom, Between, Count, Formula, Individual
from fomaxent.core.union_find import find_components
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.asymptotics import UNIT_TERM, ZERO_TERM, LeadingTerm, TermArray, sum_terms
from fomaxent.engines.limit.cell_formulas import (
    ZERO_COEFF,
    Coefficient,
    InSet,
    LinearConstraint,
    TableVariable,
    conjoin_events,
    list_variables,
    make_in_set,
)
from fomaxent.engines.limit.cell_profiles import CountLiteral
from fomaxent.engines.limit.count_polynomials import build_integer_comparison
from fomaxent.engines.limit.event_counter import BoundedCount, EventCounter, compute_sum_range, fold_constants
from fomaxent.engines.limit.maxent_point import MaxentPoint
from fomaxent.engines.limit.polynomial_rows import refine_partition
from fomaxent.engines.limit.presolve import POISSON_CUTOFF
from fomaxent.engines.limit.propensity_model import PropensityModel
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.tolerance_schedule import ToleranceSchedule

MAX_RARE_MEAN = 2.5
_POISSON_TAIL_MESSAGE = "the answer depends on a large number of fixed points, beyond the Poisson truncation"


class GroundModel(Protocol):
    """Statements that are fitted apart from the cells, and give the ground atoms their distribution."""

    def get_prior(self, key: Any, schedule: ToleranceSchedule) -> TermArray:
        """Return the weights of the values of a `TableVariable` with `key`."""

    def check_point(self, point: MaxentPoint) -> None:
        """Raise `DeclinedError` unless this model holds at `point`."""


class FiniteCounter:
    """A weighted model counter at one `point`.

    `individuals` maps each individual to its sort's cell mask. A finite term is uniform unless it is in `priors`.
    """

    def __init__(
        self,
        point: MaxentPoint,
        individuals: Mapping[Individual, int],
        priors: Mapping[Hashable, TermArray],
        tilts: Sequence[tuple[Hashable, TermArray]],
        propensity_model: PropensityModel | None,
        ground_model: GroundModel | None,
    ) -> None:
        self._ground_model = ground_model
        self.point, self.individuals, self.propensity_model = point, individuals, propensity_model
        self._tilted = [variable for variable, _ in tilts]
        self._weights: dict[Hashable, TermArray] = {**dict.fromkeys(individuals, point.weights), **priors}
        self._events = EventCounter(self._find_weights)
        self._parts: dict[int, tuple[Formula, dict[Hashable, Formula]]] = {}  # storing the formula keeps its id valid
        self._scale = UNIT_TERM
        for variable, tilt in tilts:
            size = len(tilt.log)
            own = self._find_weights(variable) or TermArray.from_logs(np.zeros(size))
            self._weights[variable] = own * tilt
            if variable not in individuals:
                self._scale *= self._weights[variable].sum_where(np.ones(size, bool)) / own.sum_where(
                    np.ones(size, bool)
                )
        for individual, domain in individuals.items():
            self._scale *= self._events.get_mask_weight(individual, domain)

    def compute_weight(self, formula: Formula) -> LeadingTerm:
        """Return the weight of `formula`, whose constraints are all flat, relative to the point's worlds without
        constants.
        """
        self._events.step_count = 0
        formula, bounded_counts = self.expand_constraints(formula)
        if self.propensity_model is not None:
            return self._scale * self._sum_over_draws(self.propensity_model, fold_constants(formula), bounded_counts)
        if self.point.solver.coupling:  # it reads the cells that units would restrict
            return self._scale * self._sum_over_sizes(fold_constants(formula), bounded_counts, UNIT_TERM, ZERO_TERM)
        known, formula, _ = self._events.propagate_units(fold_constants(formula))
        return self._scale * self._sum_over_sizes(formula, bounded_counts, known, ZERO_TERM)

    def _sum_over_draws(
        self, propensity_model: PropensityModel, formula: Formula, bounded_counts: Sequence[BoundedCount]
    ) -> LeadingTerm:
        def get_share(mask: int) -> LeadingTerm:
            return self.point.weights.sum_where(to_flags(mask, self.point.solver.size) & self.point.support.unbounded)

        def sum_residuals(event: Formula) -> LeadingTerm:
            residuals = propensity_model.expand_draws(
                event, self._tilted, self._events.propagate_units, get_share
            ).items()
            return sum_terms(self._sum_over_sizes(rest, bounded_counts, x, ZERO_TERM) for rest, x in residuals)

        leaves = (x for x in cell_formulas.iter_leaves(formula) if isinstance(x, InSet))
        likely = [
            make_in_set(x.variable, mask, x.domain) for x in leaves if (mask := self._events.find_fresh_element(x))
        ]
        if likely and not bounded_counts and (weight := sum_residuals(conjoin_events(formula, *likely))).power == 0:
            return weight
        return sum_residuals(formula)

    def get_components(self, formula: Formula) -> dict[Hashable, Formula]:
        """Return, for each variable, the connected component of the conjuncts of `formula` that contains it."""
        if id(formula) not in self._parts:
            parts = map(logic.make_and, find_components(logic.get_conjuncts(formula), list_variables))
            self._parts[id(formula)] = formula, {x: part for part in parts for x in list_variables(part)}
        return self._parts[id(formula)][1]

    def expand_constraints(self, formula: Formula) -> tuple[Formula, list[BoundedCount]]:
        """Rewrite each constraint of `formula` as a sum over the individuals outside the unbounded cells."""
        support, size = self.point.support, self.point.solver.size
        bounds = dict.fromkeys(
            leaf for leaf in cell_formulas.iter_leaves(formula) if isinstance(leaf, LinearConstraint)
        )
        profiles = {bound: self.point.solver.get_profile(CountLiteral(bound)) for bound in bounds}
        bounded = np.flatnonzero(support.bounded)
        bounded_counts: list[tuple[BoundedCount, int, int]] = []  # with a cell and a sort
        if len(bounded):
            sorts = support.sort_indices[bounded]
            solver = self.point.solver
            is_member = to_flags(solver.coupling.classes[0] if solver.coupling else 0, size)
            labels = solver.rarity.astype(np.intp), is_member, *(p.index for p in profiles.values())
            index, first = refine_partition(sorts, *(x[bounded] for x in labels))
            for label, cell_index in enumerate(first):
                flags = np.zeros(size, dtype=bool)
                flags[bounded[index == label]] = True
                is_rare = bool(self.point.solver.rarity[bounded[cell_index]])
                bounded_count = BoundedCount(
                    mask=to_mask(flags), max_size=int(support.get_max_size(flags)), is_rare=is_rare
                )
                bounded_counts.append((bounded_count, bounded[cell_index], sorts[cell_index]))

        def expand_leaf(leaf: Atom) -> Formula:
            if not isinstance(leaf, LinearConstraint):
                return leaf
            profile = profiles[leaf]
            minima = support.compute_minima(profile)[1] if bounded_counts else []
            extra: list[tuple[Formula, Coefficient]] = []
            masks: dict[Coefficient, int] = {}
            for bounded_count, cell, sort in bounded_counts:
                (a, b), (least_a, least_b) = profile.coefficients[profile.index[cell]], minima[sort]
                if (coefficient := (a - least_a, b - least_b)) != ZERO_COEFF:
                    extra.append((bounded_count, coefficient))
                    masks[coefficient] = masks.get(coefficient, 0) | bounded_count.mask
            extra += [
                (make_in_set(x, mask, domain), a) for a, mask in masks.items() for x, domain in self.individuals.items()
            ]
            if any(isinstance(x, BoundedCount) and x.is_rare for x, _ in extra) and not _is_tail_invariant(leaf, extra):
                raise make_refusal(_POISSON_TAIL_MESSAGE)
            members = tuple(
                (cell_formulas.rewrite_leaves(event, expand_leaf), coefficient)
                for event, coefficient in leaf.indicators
            )
            return build_integer_comparison(
                replace(leaf, indicators=members), extra, max([1, *(x.max_size for x, _, _ in bounded_counts)])
            )

        return cell_formulas.rewrite_leaves(formula, expand_leaf) if bounds else formula, [
            bounded_count for bounded_count, _, _ in bounded_counts
        ]

    def _sum_over_sizes(
        self,
        formula: Formula,
        bounded_counts: Sequence[BoundedCount],
        weight: LeadingTerm,
        found: LeadingTerm,
        member_count: int = 0,
    ) -> LeadingTerm:
        """Return `found` plus the weight of `formula` over all values of `bounded_counts`, the heaviest first.

        `member_count` unnamed individuals are already in the class of the solver's `coupling`.
        """
        if formula == FALSE:
            return found
        if not bounded_counts:
            if found.is_dominant_over(weight):
                return found
            return found + weight * self._sum_over_members(formula, member_count)
        ranges = _compute_size_ranges(formula, bounded_counts)
        if empty := {bounded_count: 0 for bounded_count in bounded_counts if ranges[bounded_count] == range(1)}:
            rest = [x for x in bounded_counts if x not in empty]
            return self._sum_over_sizes(fold_constants(formula, empty), rest, weight, found, member_count)
        bounded_count = min(bounded_counts, key=lambda other: len(ranges[other]))
        rest = [other for other in bounded_counts if other != bounded_count]
        one = self.point.weights.sum_where(to_flags(bounded_count.mask, self.point.solver.size)) * LeadingTerm(power=1)
        if bounded_count.is_rare and one.compute_limit() > MAX_RARE_MEAN:
            raise make_refusal(_POISSON_TAIL_MESSAGE)
        coupling, seen = self.point.solver.coupling, set()
        is_member = bool(coupling and coupling.classes[0] & bounded_count.mask)
        for size in ranges[bounded_count][:: 1 if one.power < 0 else -1]:
            self._events.spend_step()
            extra = weight * one**size * LeadingTerm(-math.lgamma(size + 1))
            if extra.power + sum(ranges[other].stop - 1 for other in rest) < found.power:
                break
            folded = fold_constants(formula, {bounded_count: size})
            if one.power >= 0 or folded not in seen:  # otherwise fewer members did as much
                found = self._sum_over_sizes(folded, rest, extra, found, member_count + size * is_member)
            seen.add(folded)
        return found

    def _sum_over_members(self, formula: Formula, member_count: int) -> LeadingTerm:
        """Return the probability of `formula` times the factor of the solver's `coupling`."""
        if (coupling := self.point.solver.coupling) is None:
            return self._events.count_models([formula])
        terms = [(1, Count((), make_in_set(x, coupling.classes[0], domain))) for x, domain in self.individuals.items()]
        total = ZERO_TERM
        for count in range(len(terms) + 1):
            at_most, fewer = (logic.make_between(terms, None, high) for high in (count, count - 1))
            exact = fold_constants(conjoin_events(formula, at_most, logic.make_not(fewer)))
            for event, factor in coupling.iter_factors(count, len(terms) - count, member_count):
                total += self._events.count_models([exact, event]) * factor
        return total

    def _find_weights(self, variable: Hashable) -> TermArray | None:
        if isinstance(variable, TableVariable) and self._ground_model and variable not in self._weights:
            self._weights[variable] = self._ground_model.get_prior(variable.key, self.point.schedule)
        return self._weights.get(variable)


def _is_tail_invariant(bound: LinearConstraint, extra: Sequence[tuple[Formula, Coefficient]]) -> bool:
    """Return whether a few individuals decide `bound`, so that it is constant on the whole Poisson tail."""
    steps = [a for _, (a, _) in extra]
    offset = abs(bound.constant[0]) + sum(abs(a) for _, (a, _) in bound.indicators)
    return min(steps) * max(steps) > 0 and offset <= POISSON_CUTOFF // 3 * min(map(abs, steps))


def _compute_size_ranges(formula: Formula, bounded_counts: Sequence[BoundedCount]) -> dict[BoundedCount, range]:
    """Return the range that the top-level comparisons of `formula` allow for each of `bounded_counts`."""
    ranges = {bounded_count: range(bounded_count.max_size + 1) for bounded_count in bounded_counts}
    for part in logic.get_conjuncts(formula):
        inner, holds = logic.split_literal(part)
        if isinstance(inner, Between) and inner.high is not None:
            sign, limit = (1, inner.high) if holds else (-1, -inner.high - 1)
            terms = [(sign * c, count) for c, count in inner.terms]
            slack = limit - compute_sum_range(terms)[0]
            for factor, count in terms:
                if isinstance(bounded_count := count.body, BoundedCount):
                    lower, stop, steps = ranges[bounded_count].start, ranges[bounded_count].stop, slack // abs(factor)
                    if factor > 0:
                        ranges[bounded_count] = range(lower, min(stop, steps + 1))
                    else:
                        ranges[bounded_count] = range(max(lower, bounded_count.max_size - steps), stop)
    return ranges
