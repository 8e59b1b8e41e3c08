"""Finds the infeasible components of a problem, each with its certificate."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from fomaxent.analysis.consistency import (
    FeasibilityChecker,
    InfeasibilityCertificate,
    build_checker,
)
from fomaxent.analysis.subproblems import build_subproblem
from fomaxent.analysis.unsat_cores import SatOracle
from fomaxent.core.errors import DeclinedError, InconsistentError
from fomaxent.core.logic import get_symbols
from fomaxent.core.problem import Problem, list_counts
from fomaxent.fitting.column_generation import ProgramTooLargeError
from fomaxent.model import Component


@dataclass(frozen=True)
class InfeasibleComponent:
    """An infeasible component with its certificate. With no `checker`, its facts are unsatisfiable."""

    problem: Problem
    certificate: InfeasibilityCertificate
    checker: FeasibilityChecker | None = None
    is_local: bool = False  # whether `problem` is a subsystem of a component that is too large to check


def find_infeasibility(component: Problem, engine: str) -> InfeasibleComponent | None:
    """Return the component with its certificate if it is infeasible, or else None."""
    if not component.constraints:
        return _check_facts(component, engine)
    try:
        return check_beliefs(component, engine)
    except ProgramTooLargeError:
        return _find_infeasibility_by_fit(component, engine)
    except DeclinedError:
        with suppress(DeclinedError):
            if found := _check_facts(component, engine):
                return found
        raise


def _check_facts(problem: Problem, engine: str) -> InfeasibleComponent | None:
    oracle = SatOracle(problem.vocabulary, [fact.formula for fact in problem.facts], engine)
    is_unsatisfiable = problem.facts and oracle.find_core(range(len(problem.facts))) is not None
    return InfeasibleComponent(problem, InfeasibilityCertificate("facts")) if is_unsatisfiable else None


def check_beliefs(problem: Problem, engine: str) -> InfeasibleComponent | None:
    checker = build_checker(problem, engine)
    certificate = checker.find_certificate()
    return None if certificate is None else InfeasibleComponent(problem, certificate, checker)


def _find_infeasibility_by_fit(component: Problem, engine: str) -> InfeasibleComponent | None:
    """An accepted fit shows feasibility. A failed one names lines, from which an infeasible subsystem is grown."""
    try:
        _ = Component(component, engine, "newton", None).solution
    except InconsistentError as error:
        lines = set(error.positions)
    else:
        return None
    mentions = [set(get_symbols(*list_counts(c))) for c in component.constraints]
    # With no line named, it was the beliefs of 0 and 1 that left no world.
    near = {i for i, c in enumerate(component.constraints) if c.source in lines or (not lines and c.number in (0, 1))}
    while True:
        smaller = build_subproblem(
            component.vocabulary, component.facts, (component.constraints[i] for i in sorted(near))
        )
        if found := check_beliefs(smaller, engine):  # eventually raises ProgramTooLargeError again
            return replace(found, is_local=True)
        reached = set().union(*(mentions[i] for i in near))
        near = {i for i, names in enumerate(mentions) if names & reached}
        near = near if len(near) > len(smaller.constraints) else set(range(len(mentions)))


def iter_infeasibilities(components: Iterable[Problem], engine: str) -> Iterator[InfeasibleComponent]:
    """Yield each infeasible component. If an engine declined another, raise that refusal at the end."""
    declined = None
    for component in components:
        try:
            if found := find_infeasibility(component, engine):
                yield found
        except DeclinedError as error:
            declined = declined or error
    if declined is not None:
        raise declined


def find_first_infeasibility(components: Iterable[Problem], engine: str) -> InfeasibleComponent | None:
    """None if every component is feasible. A refusal is raised only if none is infeasible."""
    return next(iter_infeasibilities(components, engine), None)
