"""Irreducible infeasible subsystems (IIS): the minimal sets of conflicting lines, by deletion filtering."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from fomaxent.analysis.conflict_report import Conflict
from fomaxent.analysis.consistency import FeasibilityChecker, build_checker
from fomaxent.analysis.infeasibility import InfeasibleComponent, check_beliefs, find_first_infeasibility
from fomaxent.analysis.subproblems import (
    build_subproblem,
    find_marginal_lines,
    group_by_line,
    list_constrained_components,
)
from fomaxent.analysis.totals import find_wrong_total
from fomaxent.analysis.unsat_cores import SatOracle
from fomaxent.core.deadline import DeadlineExceededError, limit_extra_time
from fomaxent.core.errors import DeclinedError, InconsistentError, Position
from fomaxent.core.minimal_subset import find_minimal_subset
from fomaxent.core.options import Options
from fomaxent.core.problem import Constraint, Fact, Problem

INITIAL_SUBSET_SIZE = 8  # beliefs
MAX_SUMMED_BELIEFS = 1000  # in a conflict that is tested for a wrong total
CONFLICT_SECONDS = 5.0  # that `build_conflict_error` may spend on making a conflict minimal

SPARE_SECONDS = 6.0  # that `check` may spend on a repair or on the redundant lines, with no time limit set


def build_conflict_error(problem: Problem, options: Options) -> InconsistentError:
    """The error for a problem that is known to be inconsistent, with its conflicting lines where they can be found."""
    try:
        infeasible = find_first_infeasibility(list_constrained_components(problem), options.engine)
    except DeclinedError as declined:
        return InconsistentError(f"the base is inconsistent, but the lines cannot be named: {declined.message}")
    if infeasible is None:
        return InconsistentError("the base is inconsistent")
    with limit_extra_time(CONFLICT_SECONDS):
        return minimize_conflict(infeasible, options.engine).build_error(infeasible.certificate.reason)


def minimize_conflict(infeasible: InfeasibleComponent, engine: str) -> Conflict:
    """A minimal conflict; or if time runs out or a subset is declined, the smallest so far."""
    conflict = _build_initial_conflict(infeasible)
    with suppress(DeadlineExceededError, DeclinedError):
        if infeasible.certificate.reason == "facts":
            return _minimize_unsat_facts(conflict, engine)
        infeasible = localize_infeasibility(infeasible, engine)
        conflict = _build_initial_conflict(infeasible)
        assert infeasible.checker is not None
        conflict = _minimize_beliefs(conflict, infeasible.checker)
        conflict = _minimize_facts(conflict, engine)
        if len(conflict.constraints) <= MAX_SUMMED_BELIEFS:
            checker = build_checker(build_subproblem(conflict.vocabulary, conflict.facts, conflict.constraints), engine)
            return replace(conflict, wrong_total=find_wrong_total(checker))
    return conflict


def _expand_to_lines(infeasible: InfeasibleComponent, indices: Iterable[int]) -> tuple[Constraint, ...]:
    """All that the lines of these constraints state, and the lines that give them their meaning."""
    constraints = infeasible.problem.constraints
    lines = {constraints[i].source for i in indices}
    lines.update(
        position
        for line, stating in find_marginal_lines(infeasible.problem).items()
        if line in lines
        for position in stating
    )
    return tuple(
        constraints[i]
        for i in (infeasible.checker.stated if infeasible.checker else ())
        if constraints[i].source in lines
    )


def _build_initial_conflict(infeasible: InfeasibleComponent) -> Conflict:
    component, certificate = infeasible.problem, infeasible.certificate
    return Conflict(
        component.vocabulary, component.facts, _expand_to_lines(infeasible, certificate.involved), certificate.reason
    )


def localize_infeasibility(infeasible: InfeasibleComponent, engine: str) -> InfeasibleComponent:
    """Restrict to the few beliefs with the largest stakes, if their far smaller world space is infeasible too."""
    component, involved, size = infeasible.problem, infeasible.certificate.involved, INITIAL_SUBSET_SIZE
    while 2 * len(constraints := _expand_to_lines(infeasible, involved[:size])) < len(component.constraints):
        with suppress(DeclinedError):
            if found := check_beliefs(build_subproblem(component.vocabulary, component.facts, constraints), engine):
                return found
        if size >= len(involved):
            break
        size *= 2
    return infeasible


def _select_indices(statements: Sequence[Fact | Constraint], lines: Collection[Position]) -> list[int]:
    """What the lines gave, and whatever has no line."""
    chosen = {None, *lines}
    return [i for i, statement in enumerate(statements) if statement.source in chosen]


def _minimize_beliefs(conflict: Conflict, checker: FeasibilityChecker) -> Conflict:
    constraints, allowed, reason = checker.constraints, set(checker.stated), conflict.reason
    dependencies = find_marginal_lines(Problem(conflict.vocabulary, constraints=conflict.constraints))

    def select_constraints(lines: Collection[Position]) -> list[int]:
        """`independent` says nothing without the lines that state the distributions."""
        present = set(lines)
        return [
            i
            for i in _select_indices(
                constraints, [position for position in lines if present >= dependencies.get(position, set())]
            )
            if i in allowed
        ]

    def find_core(lines: list[Position]) -> Collection[Position] | None:
        nonlocal reason
        if (certificate := checker.find_certificate(select_constraints(lines))) is None:
            return None
        reason = certificate.reason
        involved = set(group_by_line([constraints[i] for i in certificate.involved]))
        return involved.union(*(dependencies.get(position, ()) for position in involved))

    lines, is_minimal = find_minimal_subset(group_by_line(conflict.constraints), find_core)
    kept = tuple(constraints[i] for i in select_constraints(lines))
    return replace(conflict, constraints=kept, reason=reason, is_minimal=is_minimal)


def _minimize_facts(conflict: Conflict, engine: str) -> Conflict:
    """Each subset of the facts has worlds of its own, so each needs a space of its own."""
    reason = conflict.reason

    def find_core(lines: list[Position]) -> Collection[Position] | None:
        nonlocal reason
        facts = [conflict.facts[i] for i in _select_indices(conflict.facts, lines)]
        components = list_constrained_components(build_subproblem(conflict.vocabulary, facts, conflict.constraints))
        if (infeasible := find_first_infeasibility((x for x in components if x.constraints), engine)) is None:
            return None
        reason = infeasible.certificate.reason
        return group_by_line(infeasible.problem.facts)

    lines = list(group_by_line(conflict.facts))
    with suppress(DeclinedError, DeadlineExceededError):
        lines = [] if lines and find_core([]) is not None else lines
    lines, is_minimal = find_minimal_subset(lines, find_core)
    facts = tuple(conflict.facts[i] for i in _select_indices(conflict.facts, lines))
    return replace(conflict, facts=facts, reason=reason, is_minimal=conflict.is_minimal and is_minimal)


def _minimize_unsat_facts(conflict: Conflict, engine: str) -> Conflict:
    oracle = SatOracle(conflict.vocabulary, [fact.formula for fact in conflict.facts], engine)

    def find_core(lines: list[Position]) -> Collection[Position] | None:
        core = oracle.find_core(_select_indices(conflict.facts, lines))
        return None if core is None else group_by_line([conflict.facts[i] for i in core])

    lines, is_minimal = find_minimal_subset(group_by_line(conflict.facts), find_core)
    return replace(
        conflict, facts=tuple(conflict.facts[i] for i in _select_indices(conflict.facts, lines)), is_minimal=is_minimal
    )
