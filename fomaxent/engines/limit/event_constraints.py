"""Reweights the phases of a model so that they meet probability constraints on closed events."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import FALSE, TRUE, Atom, Formula
from fomaxent.core.union_find import UnionFind
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.asymptotics import (
    UNIT_TERM,
    LeadingTerm,
    sum_terms,
)
from fomaxent.engines.limit.branch_and_bound import (
    Phase,
    PhaseSearch,
    compute_tie_threshold,
    list_top_level_constraints,
    rank_phases,
)
from fomaxent.engines.limit.cell_formulas import (
    conjoin_events,
    list_variables,
    negate_event,
)
from fomaxent.engines.limit.event_probabilities import EventConstraint, EventProbabilitySolver, JointOutcome
from fomaxent.engines.limit.maxent_point import FLUCTUATION_SIGN
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.segregation import Segregation

MAX_JOINT_OUTCOMES = 2048


class MixtureError(DeclinedError):
    """The worlds do not all concentrate at the point at which the statistics were fitted."""

    def __init__(self) -> None:
        error = make_refusal(
            "the statistics can hold only in a mixture of worlds with different cell proportions, and no unique finite "
            "multipliers were found for them"
        )
        super().__init__(error.message, None, error.fix)


@dataclass(frozen=True)
class BeliefComponent:
    """A component of dependent beliefs. Each outcome has the factor that scales its weight to its probability."""

    factors: list[tuple[JointOutcome, LeadingTerm]]
    has_single_point: bool  # so that all the outcomes' weights are comparable


class FittedLimit:
    """The limit model for one `search`: its facts, weights and statistics, reweighted to satisfy `beliefs`."""

    def __init__(self, search: PhaseSearch, beliefs: Sequence[EventConstraint]) -> None:
        self.search, self._belief_count = search, len(beliefs)
        self._union_find: UnionFind[Hashable] | None = None
        self._cell_variables: list[Hashable] = []  # those whose distribution depends on the point
        self._groups: dict[Hashable, BeliefComponent] = {}
        phases = search.find_phases(TRUE)
        self.is_consistent = bool(phases)
        if not phases:
            return
        self._check_fitted(phases)
        for guard_case in search.guard_cases:  # a statistic holds in its case, however improbable
            if guard_case.statistics:
                self._check_fitted(search.find_case_phases(guard_case, TRUE))
        grouped: dict[Hashable, list[EventConstraint]] = {}
        for key, belief in zip(self._find_component_keys(beliefs, phases), beliefs, strict=True):
            grouped.setdefault(key, []).append(belief)
        for key, members in grouped.items():
            self._groups[key] = self._fit_component(members)
            self.is_consistent &= bool(self._groups[key].factors)

    def _check_fitted(self, phases: Sequence[Phase]) -> None:
        is_unimodal = all(phase.is_fitted and FLUCTUATION_SIGN not in list_variables(phase.formula) for phase in phases)
        if any(guard_case.statistics for guard_case in self.search.guard_cases) and not is_unimodal:
            raise MixtureError

    def _find_component_keys(self, beliefs: Sequence[EventConstraint], phases: Sequence[Phase]) -> list[Hashable]:
        """Return each belief's component. Beliefs are independent if they share no variable.

        If an event may move the point, all that reads a cell is in one component.
        """
        search, facts = self.search, self.search.guard_cases[0].facts
        plain = {rule.bound for rule in list_top_level_constraints(facts)}
        is_fixed = len(search.guard_cases) == 1 and plain.issuperset(cell_formulas.list_constraints(facts))
        stated = [[x for event, _ in belief.terms for x in list_variables(event)] for belief in beliefs]
        counted = [x for variables in stated for x in variables if isinstance(x, Atom)]
        is_coupled = search.propensity_model or search.solver.coupling or (counted and search.solver.decay_scale)
        if len(beliefs) < 2 or not is_fixed or is_coupled:
            return [None] * len(beliefs)
        union_find = self._union_find = UnionFind()
        for part in logic.get_conjuncts(phases[0].counter.expand_constraints(phases[0].formula)[0]):
            union_find.merge_sets(list_variables(part))
        for index, variables in enumerate(stated):
            union_find.merge_sets([index, *variables])
        self._cell_variables = [*search.individuals, *counted, *(x for bound in plain for x in list_variables(bound))]
        if counted:
            union_find.merge_sets(self._cell_variables)
        return list(map(union_find.find_root, range(len(beliefs))))

    def _fit_component(self, beliefs: Sequence[EventConstraint]) -> BeliefComponent:
        outcomes = [JointOutcome(TRUE, frozenset({TRUE}), self.search.find_phases(TRUE))]
        for event in dict.fromkeys(event for belief in beliefs for event, _ in belief.terms if event != TRUE):
            cases = [(conjoin_events(c.event, event), c.true_events | {event}) for c in outcomes]
            cases += [(conjoin_events(c.event, negate_event(event)), c.true_events) for c in outcomes]
            outcomes = [JointOutcome(*case, phases) for case in cases if (phases := self.search.find_phases(case[0]))]
            if len(outcomes) > MAX_JOINT_OUTCOMES:
                raise make_refusal(f"dependent beliefs exceed the limit of {MAX_JOINT_OUTCOMES:,} joint outcomes")
        self._check_fitted([phase for c in outcomes for phase in c.phases])
        has_single_point = len({phase.point for c in outcomes for phase in c.phases}) == 1
        if not has_single_point:
            outcomes = [c._replace(phases=_select_dominant_phases(c.phases)) for c in outcomes]
        weights = [sum_terms(phase.weight for phase in c.phases) for c in outcomes]
        solver = EventProbabilitySolver(outcomes, beliefs, self.search)
        probabilities = solver.solve_probabilities(weights, has_single_point)
        if isinstance(self.search.solver.coupling, Segregation):
            solver.require_fixed_exceptions(weights, probabilities)
        return BeliefComponent(
            [(c, p / w) for c, p, w in zip(outcomes, probabilities, weights, strict=True) if p], has_single_point
        )

    def is_possible(self, event: Formula) -> bool:
        if isinstance(self.search.solver.coupling, Segregation):  # every outcome is then possible, however rare
            return bool(self.search.find_phases(event))
        return bool(self.find_phases(event)[0])

    def find_phases(self, given: Formula, about: Sequence[Formula] = ()) -> tuple[list[Phase], bool]:
        """Return the phases conditional on `given`, as far as they affect `about`, and whether they are already
        ranked.
        """
        is_segregated = isinstance(self.search.solver.coupling, Segregation)
        if is_segregated and cell_formulas.list_constraints(given):
            raise make_refusal("the condition has a quantifier, where one of two classes has almost everyone")
        groups = list(self._groups.values())
        moving = [group for group in groups if not group.has_single_point]
        if self._union_find is not None:
            variables = [x for formula in (given, *about) for x in list_variables(formula)]
            variables += self._cell_variables if moving or any(isinstance(x, Atom) for x in variables) else []
            roots = dict.fromkeys(map(self._union_find.find_root, variables))
            groups = [self._groups[root] for root in roots if root in self._groups]
        if (outcome_count := math.prod(len(group.factors) for group in groups)) > MAX_JOINT_OUTCOMES:
            raise make_refusal(
                f"the query's beliefs have {outcome_count:,} joint outcomes; the limit is {MAX_JOINT_OUTCOMES:,}"
            )
        if moving:
            return self._find_multi_point_phases(moving[0], [x for x in groups if x.has_single_point], given)
        found = self._find_scaled_phases(groups, given)
        # A belief about a named individual may agree with that about the majority, except in such rare worlds.
        # If the facts need exceptions, the multiplier that offsets them weighs further exceptions by an unknown factor.
        if is_segregated and (total := sum_terms(x.weight for x in found)) and total.is_decaying:
            is_skewed = len({factor.power for group in groups for _, factor in group.factors}) > 1
            if self._belief_count > 1 or (is_skewed and sum(not total.is_dominant_over(x.weight) for x in found) > 1):
                raise make_refusal(
                    "the condition needs an exception to a majority, beside statements about individuals"
                )
        return found, False

    def _find_scaled_phases(self, groups: Sequence[BeliefComponent], given: Formula) -> list[Phase]:
        """Return the phases of `given` with the greatest entropy, each with the factors of its outcomes in `groups`."""
        found = []
        for picks in product(*(group.factors for group in groups)):
            factor = math.prod((factor for _, factor in picks), start=UNIT_TERM)
            if (formula := conjoin_events(given, *(c.event for c, _ in picks))) != FALSE:
                found += [phase.scale_by(factor) for phase in self.search.find_phases(formula)]
        min_entropy = compute_tie_threshold(found)
        return [phase for phase in found if phase.point.entropy > min_entropy]

    def _find_multi_point_phases(
        self, group: BeliefComponent, others: Sequence[BeliefComponent], given: Formula
    ) -> tuple[list[Phase], bool]:
        """Return the phases when each outcome of `group` has its own point, at which alone its factor is valid."""
        met = [
            (c, factor, phases)
            for c, factor in group.factors
            if (phases := self._find_scaled_phases(others, conjoin_events(c.event, given)))
        ]
        if len(met) < 2:
            return met[0][2] if met else [], False
        found, is_complete = [], not any(factor.is_exponentially_small for _, factor, _ in met)
        for c, factor, phases in met:
            point = c.phases[0].point
            phases = _select_dominant_phases(phases)
            if phases[0].point.compare_entropy(point) == 0:
                if phases[0].point is not point and phases[0].point.prefactor != point.prefactor:
                    raise make_refusal(
                        "the condition activates a constraint within an outcome that a belief constrains"
                    )
                found += [phase.scale_by(factor) for phase in phases]
            else:
                is_complete = False
        if not is_complete and sum_terms(phase.weight for phase in found).is_decaying:
            raise make_refusal("the condition is exponentially unlikely under a belief about the whole domain")
        return found, True


def _select_dominant_phases(phases: Sequence[Phase]) -> list[Phase]:
    """Return the dominant phases, without their common power of N. They must have one `prefactor`."""
    (shape, kept), *others = rank_phases(phases).items()
    if others:
        raise make_refusal("a belief spans points of equal entropy whose world counts cannot be compared")
    if shape is None:
        return kept
    kept = [replace(phase, is_approximate=len(kept) < len(phases)) for phase in kept]
    return [phase.scale_by(LeadingTerm(power=phase.point.prefactor[0] / 2)) for phase in kept]
