"""Finds the points where a formula's worlds concentrate, by branch and bound over its undecided constraints."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.logic import FALSE, Formula, Individual
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.asymptotics import TIE_EPSILON, UNIT_TERM, ZERO_TERM, LeadingTerm, TermArray, sum_terms
from fomaxent.engines.limit.cell_formulas import LinearConstraint, conjoin_events, list_variables
from fomaxent.engines.limit.cell_profiles import CountLiteral
from fomaxent.engines.limit.entropy_program import CellPrior, RegionSolver
from fomaxent.engines.limit.finite_wmc import FiniteCounter, GroundModel
from fomaxent.engines.limit.maxent_point import UNRELIABLE_MESSAGE, MaxentPoint, Undecided
from fomaxent.engines.limit.propensity_model import PropensityModel
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.tolerance_schedule import ToleranceSchedule

MAX_BRANCHES = 600
MAX_LEAF_VISITS = 1_000_000  # in one search; each branch settles one bound and rewrites every leaf


@dataclass(frozen=True, eq=False)
class GuardCase:
    """The facts, prior and statistics under one truth assignment to the guards of the weights and statistics."""

    facts: Formula
    prior: CellPrior
    statistics: tuple[CountLiteral, ...] = ()
    tilts: tuple[tuple[Hashable, TermArray], ...] = ()  # on single variables, from statistics that `prior` includes


@dataclass(frozen=True, eq=False)
class Phase:
    """The worlds near one point that satisfy `formula`, whose constraints are flat there. Their weight is `mass ·
    scale`.
    """

    counter: FiniteCounter
    formula: Formula
    mass: LeadingTerm
    is_fitted: bool  # whether the point is that of the case's own top-level facts and statistics
    scale: LeadingTerm = UNIT_TERM
    is_approximate: bool = False  # whether it also represents phases that are rarer by a power of N

    @property
    def point(self) -> MaxentPoint:
        return self.counter.point

    @property
    def weight(self) -> LeadingTerm:
        return self.mass * self.scale

    def compute_probability(self, event: Formula) -> LeadingTerm:
        """Return the probability of `event`. Without cells of bounded size, only its connected component matters."""
        formula = self.formula
        if not (self.point.support.bounded.any() or self.counter.propensity_model or self.point.solver.coupling):
            parts = self.counter.get_components(formula)
            linked = {id(parts[variable]): parts[variable] for variable in list_variables(event) if variable in parts}
            formula = logic.make_and(linked.values())
        mass = self.counter.compute_weight(conjoin_events(formula, event))
        return (
            mass / (self.mass if formula is self.formula else self.counter.compute_weight(formula))
            if mass
            else ZERO_TERM
        )

    def scale_by(self, factor: LeadingTerm) -> Phase:
        return replace(self, scale=self.scale * factor)


def list_top_level_constraints(formula: Formula) -> tuple[CountLiteral, ...]:
    """Return the linear constraints that are conjuncts of `formula`, except the almost-sure ones."""
    literals = map(logic.split_literal, logic.get_conjuncts(formula))
    return tuple(
        dict.fromkeys(
            CountLiteral(x, holds) for x, holds in literals if isinstance(x, LinearConstraint) and not x.is_almost_sure
        )
    )


@dataclass(eq=False)
class PhaseSearch:
    """A search for phases under one `schedule`, at domain sizes whose only periods divide `size`; 0 allows all periods.

    If `is_partial`, the guard cases omit worlds that are negligible at their own points, but not elsewhere. If there
    is an `unrestricted` search, they omit worlds whose pairs have less entropy, which matter only if no other remains.
    """

    solver: RegionSolver
    guard_cases: Sequence[GuardCase]
    individuals: Mapping[Individual, int]
    priors: Mapping[Hashable, TermArray]
    propensity_model: PropensityModel | None
    ground_model: GroundModel | None
    is_partial: bool
    needs_weights: bool  # False if only satisfiability is needed
    schedule: ToleranceSchedule
    size: int = 0
    unrestricted: PhaseSearch | None = None
    periods: set[int] = field(default_factory=set)  # of the regions visited
    _counters: dict[tuple[CellPrior, tuple[CountLiteral, ...]], FiniteCounter | None] = field(default_factory=dict)
    _phases: dict[Formula, list[Phase]] = field(default_factory=dict)
    _branches: int = 0
    _leaf_visits: int = 0

    def find_phases(self, formula: Formula) -> list[Phase]:
        """Return the phases of the facts and `formula` whose entropy is within `TIE_EPSILON` of the maximum."""
        if formula not in self._phases:
            self._phases[formula] = self._search_cases(formula, self.guard_cases)
        return self._phases[formula]

    def find_case_phases(self, guard_case: GuardCase, formula: Formula) -> list[Phase]:
        """Return the phases of `formula` within `guard_case`, even if another case has higher entropy."""
        return self.find_phases(formula) if len(self.guard_cases) == 1 else self._search_cases(formula, [guard_case])

    def _search_cases(self, formula: Formula, guard_cases: Sequence[GuardCase]) -> list[Phase]:
        found: list[Phase] = []
        roots: list[FiniteCounter | None] = []
        self._branches = self._leaf_visits = 0
        for guard_case in guard_cases:
            rules = list_top_level_constraints(guard_case.facts)
            if (combined := conjoin_events(guard_case.facts, formula)) != FALSE:
                roots.append(root := self._get_counter(guard_case.prior, rules + guard_case.statistics))
                if root:
                    self._explore_branch(guard_case, root, root, rules, combined, found)
        min_entropy = compute_tie_threshold(found)
        found = [phase for phase in found if phase.point.entropy > min_entropy]
        if self.is_partial:  # omitted worlds weigh less than their case's point, but may outweigh any other
            reached = {phase.counter for phase in found}
            if not all(root and (root in reached or root.point.entropy <= min_entropy) for root in roots):
                raise make_refusal("a relation or function makes some cells rare, and other statements require them")
        if not found and self.unrestricted and self.unrestricted.find_phases(formula):
            raise make_refusal("a belief or a condition needs many members of a class that the pairs' entropy empties")
        if found and self.solver.decay_scale and roots[0]:
            self._check_decay(roots[0], conjoin_events(guard_cases[0].facts, formula), found)
        return found

    def _check_decay(self, root: FiniteCounter, formula: Formula, found: Sequence[Phase]) -> None:
        """Raise if a branch of `formula` with less entropy than the phases `found` may need fewer rare individuals."""
        forced = {rule.bound for rule in list_top_level_constraints(formula)}
        leaves = [
            x
            for x in dict.fromkeys(cell_formulas.list_constraints(formula))
            if root.point.decide_constraint(x) is not Undecided.FLAT
        ]
        if forced.issuperset(leaves):
            return
        best = root.compute_weight(cell_formulas.eliminate_leaves(formula, leaves))
        if any((phase.mass / best).is_decaying for phase in found):
            raise make_refusal("rare individuals compete with unlikely proportions, and both are exponentially rare")

    def _get_counter(
        self, prior: CellPrior, rules: tuple[CountLiteral, ...], tilts: Mapping[Hashable, TermArray] | None = None
    ) -> FiniteCounter | None:
        """Return the counter at the optimum under `rules`, or None. `tilts`, from frozen statistics, depend only on
        `prior`.
        """
        if (prior, rules) not in self._counters:
            counter = None
            if region := self.solver.solve_region(prior, rules, self.schedule):
                point = MaxentPoint(self.solver, region, self.schedule)
                if self.ground_model is not None and self.needs_weights:
                    self.ground_model.check_point(point)
                if any(rule.in_mean and point.is_on_bounded_cells(rule) for rule in rules):
                    raise make_refusal("a statistic counts a set that other statements restrict to a bounded size")
                self.periods.add(point.period)
                if self.size % point.period == 0:
                    own = point.tilts if self.needs_weights else {}
                    counter = FiniteCounter(
                        point,
                        self.individuals,
                        self.priors,
                        [*own.items(), *(tilts or {}).items(), *self.guard_cases[0].tilts],
                        self.propensity_model,
                        self.ground_model,
                    )
            self._counters[prior, rules] = counter
        return self._counters[prior, rules]

    def _explore_branch(
        self,
        guard_case: GuardCase,
        root: FiniteCounter,
        counter: FiniteCounter,
        rules: tuple[CountLiteral, ...],
        formula: Formula,
        found: list[Phase],
    ) -> None:
        """Add the phases of `formula` to `found`. `counter` is at the maximum-entropy point under `rules`."""
        check_deadline()
        self._branches += 1
        if self._branches > MAX_BRANCHES:
            raise make_refusal(
                f"branch and bound over the count constraints exceeds the limit of {MAX_BRANCHES} branches"
            )
        point = counter.point
        if formula == FALSE or any(phase.point.entropy > point.entropy + TIE_EPSILON for phase in found):
            return
        if point.find_unreliable_constraints(formula):
            raise make_refusal(UNRELIABLE_MESSAGE)
        decided = {rule.bound for rule in rules}
        leaves = [x for x in cell_formulas.list_constraints(formula) if x not in decided]
        statuses = {leaf: status for leaf in leaves if (status := point.decide_constraint(leaf)) is not Undecided.FLAT}
        boundaries = [leaf for leaf, status in statuses.items() if status is Undecided.BOUNDARY]
        # The worlds between two boundaries are rare, but only by a power of N.
        if (
            len(boundaries) < 2
            and (resolved := point.resolve_constraints(formula)) is not None
            and (mass := counter.compute_weight(resolved))
        ):
            found.append(Phase(counter, resolved, mass, counter is root))
            return

        parts = logic.get_conjuncts(formula)
        plain = (x for x in parts if statuses.keys().isdisjoint(cell_formulas.list_constraints(x)))
        settled = point.resolve_constraints(logic.make_and(plain)) if statuses else None
        if settled is not None and not counter.compute_weight(settled):  # no further constraint can help
            return

        def add_constraints(more: Sequence[CountLiteral], rest: Formula) -> None:
            prior, kept, tilts = root.point.frozen_statistics if guard_case.statistics else (guard_case.prior, (), None)
            stated = (x.bound if x.holds else logic.make_not(x.bound) for x in (*rules, *more))
            if narrower := self._get_counter(prior, (*kept, *rules, *more), tilts):
                self._explore_branch(guard_case, root, narrower, (*rules, *more), conjoin_events(rest, *stated), found)

        if violated := [
            rule for rule in list_top_level_constraints(formula) if statuses.get(rule.bound, rule.holds) != rule.holds
        ]:
            add_constraints(violated, formula)
        elif statuses:
            leaf_count = sum(1 for _ in cell_formulas.iter_leaves(formula))
            self._leaf_visits += leaf_count
            if self._leaf_visits + len(statuses) * leaf_count > MAX_LEAF_VISITS:
                raise make_refusal(
                    f"the case analysis has {len(statuses):,} open bounds in {leaf_count:,} literals, "
                    f"and would visit more than {MAX_LEAF_VISITS:,} literals in all"
                )
            leaf = min(boundaries or statuses, key=cell_formulas.is_relational)
            if not isinstance(leaf, LinearConstraint) or leaf.is_almost_sure:
                subject = "a quantified relation" if isinstance(leaf, LinearConstraint) else "a count of pairs"
                raise make_refusal(
                    f"this needs {subject} to be unlike that of almost all worlds; a relation is fitted only to "
                    "top-level rates and proportions of all its pairs",
                    leaf.source,
                )
            for truth in (True, False) if statuses[leaf] else (False, True):
                if (rest := cell_formulas.assign_leaf(formula, leaf, truth)) == FALSE:
                    continue
                if truth is statuses[leaf]:
                    self._explore_branch(guard_case, root, counter, (*rules, CountLiteral(leaf, truth)), rest, found)
                else:
                    add_constraints([CountLiteral(leaf, truth)], rest)


def compute_tie_threshold(phases: Sequence[Phase]) -> float:
    """Return the entropy above which a point may tie with the best of `phases`."""
    return max((phase.point.entropy for phase in phases), default=-math.inf) - TIE_EPSILON


def average_phases(phases: Sequence[Phase], get_probability: Callable[[Phase], LeadingTerm]) -> LeadingTerm:
    """Return the mean of `get_probability` over `phases`, whose weights must be comparable."""
    return sum_terms(x.weight * get_probability(x) for x in phases) / sum_terms(x.weight for x in phases)


def rank_phases(phases: Sequence[Phase]) -> dict[Hashable, list[Phase]]:
    """Return the dominant phases, grouped by prefactor. Weights are comparable only within one group."""
    if len({phase.point for phase in phases}) < 2:
        return {None: list(phases)} if phases else {}
    best = phases[0].point
    for phase in phases:
        best = phase.point if phase.point.compare_entropy(best) > 0 else best
    tied = [phase for phase in phases if phase.point.compare_entropy(best) == 0]
    if len({phase.point for phase in tied}) == 1:
        return {None: tied}
    by_prefactor: dict[Hashable, list[Phase]] = {}
    for phase in tied:
        by_prefactor.setdefault(phase.point.prefactor, []).append(
            phase.scale_by(LeadingTerm(power=-phase.point.prefactor[0] / 2))
        )
    powers = {prefactor: sum_terms(phase.weight for phase in group).power for prefactor, group in by_prefactor.items()}
    return {
        prefactor: group
        for prefactor, group in by_prefactor.items()
        if powers[prefactor] > max(powers.values()) - TIE_EPSILON
    }
