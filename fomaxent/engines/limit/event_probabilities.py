"""The entropy program that gives the joint outcomes of closed events their probabilities."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cmp_to_key
from typing import NamedTuple

import numpy as np
from flint import fmpz_mat

from fomaxent.core.bit_arrays import to_mask
from fomaxent.core.logic import Formula
from fomaxent.engines.limit.asymptotics import (
    DECAY_POWER,
    EXPONENTIALLY_SMALL_POWER,
    TIE_EPSILON,
    ZERO_TERM,
    LeadingTerm,
    TermArray,
)
from fomaxent.engines.limit.branch_and_bound import Phase, PhaseSearch
from fomaxent.engines.limit.cell_formulas import (
    Coefficient,
    LinearConstraint,
)
from fomaxent.engines.limit.cell_profiles import CountLiteral, list_sides
from fomaxent.engines.limit.cost_response import compute_cost_response
from fomaxent.engines.limit.entropy_program import CellPrior, RegionSolver
from fomaxent.engines.limit.lattice import Lattice
from fomaxent.engines.limit.maxent_point import MaxentPoint
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.region_optimum import compute_entropy_sign
from fomaxent.engines.limit.segregation import IS_MAJORITY


class EventConstraint(NamedTuple):
    """The constraint that Σ coefficient · P(event) is 0 if `equality` is set, and otherwise at most 0."""

    terms: tuple[tuple[Formula, Coefficient], ...]
    equality: bool
    tolerance: int | None


class JointOutcome(NamedTuple):
    """One truth assignment to the beliefs' events, with its phases."""

    event: Formula
    true_events: frozenset[Formula]  # the beliefs' events that are true in it
    phases: list[Phase]


class EventProbabilitySolver:
    """A solver for the outcomes' probabilities: the cell solver, with outcomes as cells and beliefs as constraints."""

    def __init__(
        self, outcomes: Sequence[JointOutcome], beliefs: Sequence[EventConstraint], search: PhaseSearch
    ) -> None:
        self._outcomes, self._schedule = outcomes, search.schedule
        self._solver = RegionSolver.make_single_sort(len(outcomes), search.solver.solver)
        self._rules: list[CountLiteral] = []
        fixed = [[1] * len(outcomes)]
        for belief in beliefs:
            masks = (to_mask(np.array([event in c.true_events for c in outcomes])) for event, _ in belief.terms)
            counts = tuple(zip(masks, (coefficient for _, coefficient in belief.terms), strict=True))
            bound = LinearConstraint(counts=counts, tolerance=belief.tolerance)
            self._rules += list_sides(bound, belief.equality, in_mean=True)
            if belief.equality:
                fixed.append([sum(a for event, (a, _) in belief.terms if event in c.true_events) for c in outcomes])
        self._fixed = fixed
        self._tight: list[list[int]] = []  # the rows of the inequalities that the last rarities pressed against

    def _is_determined(self, labels: Sequence[Hashable]) -> bool:
        """Return whether the beliefs fix the probability of each label, so that a factor on a label has no effect."""
        if len(set(labels)) == 1:
            return True
        lattice = Lattice(self._fixed)
        return all(lattice.find_min_multiple([int(x == label) for x in labels]) for label in set(labels))

    def require_fixed_exceptions(self, weights: Sequence[LeadingTerm], probabilities: Sequence[LeadingTerm]) -> None:
        """Raise unless the beliefs fix the mean number of exceptions to each majority, whose odds are not computed."""
        kept = [index for index, x in enumerate(probabilities) if x.power > -TIE_EPSILON]
        powers = [round(weights[i].power) * (IS_MAJORITY[0] in self._outcomes[i].true_events) for i in kept]
        lattice = Lattice([[row[index] for index in kept] for row in (*self._fixed, *self._tight)])
        if any(powers) and not lattice.find_min_multiple(powers):
            raise make_refusal("the beliefs need exceptions to a majority, and leave open to which majority")

    def solve_probabilities(self, weights: Sequence[LeadingTerm], has_single_point: bool) -> list[LeadingTerm]:
        powers = np.array([weight.power for weight in weights])
        tiers = np.zeros(len(weights), np.int64)
        points = [c.phases[0].point for c in self._outcomes]
        if not has_single_point and not self._is_determined(points):
            order = sorted(set(points), key=cmp_to_key(MaxentPoint.compare_entropy))
            tiers = np.array(
                [next(n for n, x in enumerate(order) if x.compare_entropy(point) == 0) for point in points]
            )
            is_shared = [len({x for x in points if x.compare_entropy(point) == 0}) > 1 for point in points]
            shapes = [point.prefactor if shared else None for point, shared in zip(points, is_shared, strict=True)]
            kinds = list(zip(tiers, shapes, strict=True))
            if self._is_determined(kinds):
                tiers = 0 * tiers
            elif len(set(kinds)) > 2 or len(set(tiers)) < 2 or not self._is_determined(list(powers)):
                return self._solve_by_entropies(weights, points)
        if self._is_determined(list(powers)):
            powers = 0 * powers
        return self._extrapolate_probabilities(
            weights, tiers.max() - tiers > 0 if tiers.any() else powers.max() - powers, bool(tiers.any())
        )

    def _solve_by_entropies(self, weights: Sequence[LeadingTerm], points: Sequence[MaxentPoint]) -> list[LeadingTerm]:
        """Solve with the weight exp(N · entropy) on each outcome, so that the mean entropy is maximised first.

        Along each direction in which the remaining outcomes' probabilities can still move, the entropies must cancel
        exactly, and so must the powers of N and the unknown constants of Laplace's method.
        """
        entropies = np.array([point.entropy for point in points])
        if scale := points[0].solver.decay_scale:
            entropies += np.round([x.power / DECAY_POWER for x in weights]) * DECAY_POWER / scale
        deficits = entropies.max() - entropies
        probabilities = self._extrapolate_probabilities(weights, np.where(deficits > 1e-12, 10 * deficits, 0), True)
        kept = [index for index, x in enumerate(probabilities) if x and not x.is_exponentially_small]
        if not kept:
            return probabilities
        basis, nullity = fmpz_mat([[row[index] for index in kept] for row in (*self._fixed, *self._tight)]).nullspace()
        for direction in basis.transpose().tolist()[:nullity]:
            by_point: Counter[MaxentPoint] = Counter()
            for index, step in zip(kept, direction, strict=True):
                by_point[points[index]] += int(step)
            moved = {point: step for point, step in by_point.items() if step}
            by_prefactor: Counter[Hashable] = Counter()
            for point, step in moved.items():
                by_prefactor[point.prefactor] += step * (point.prefactor != (0, ()))  # that constant is 1
            power = sum(int(step) * weights[index].power for index, step in zip(kept, direction, strict=True))
            if power or any(by_prefactor.values()) or (moved and compute_entropy_sign(moved)):
                raise make_refusal(
                    f"the beliefs leave the probabilities of {len(kept)} joint outcomes open, and their world counts "
                    "agree to leading order but cannot be compared exactly"
                )
        return probabilities

    def _extrapolate_probabilities(
        self, weights: Sequence[LeadingTerm], rarity: np.ndarray, is_exponential: bool
    ) -> list[LeadingTerm]:
        """Solve with the weight x^rarity on each outcome, for x below every power of t. Three high powers of t must
        agree.
        """
        listed = TermArray.from_terms(weights)
        step = 32 * (2 + np.ptp(listed.order)) if rarity.any() else 0
        if rarity.max() > DECAY_POWER / 2 and not any(rule.bound.tolerance for rule in self._rules):
            step = step if listed.order.any() else 1  # t is otherwise unused, and small powers round less
        regions = []
        for times in (1, 2, 3) if step else (1,):
            order = listed.order - listed.order.min() + times * step * rarity
            prior = CellPrior.make_uniform(len(weights), listed.log - listed.log.max(), order)
            if (region := self._solver.solve_region(prior, tuple(self._rules), self._schedule)) is None:
                return [ZERO_TERM] * len(weights)
            regions.append(region)
        logs, orders, rates, multiplier_rates, error = compute_cost_response(regions, step or 1)
        pressed = (self._solver.get_profile(rule) for rule, rate in multiplier_rates.items() if rate * 2 * step > 1e-3)
        self._tight = [[p.coefficients[index][0] for index in p.index] for p in pressed]
        if error > TIE_EPSILON:
            raise make_refusal("the leading order of the probabilities of rare events did not converge")
        powers = np.where(rates > TIE_EPSILON, EXPONENTIALLY_SMALL_POWER, 0) if is_exponential else -rates
        found = map(LeadingTerm, logs.tolist(), orders.tolist(), powers.tolist(), strict=True)
        return [next(found) if is_live else ZERO_TERM for is_live in regions[-1].support.unbounded]
