"""The consistency in the limit of one component of a knowledge base with infinite sorts."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import islice, product

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError, InconsistentError, Position
from fomaxent.core.minimal_subset import find_minimal_subset
from fomaxent.core.problem import Fact, Problem, list_statements
from fomaxent.engines.limit.cell_problem import CellProblem
from fomaxent.engines.limit.cell_translation import CellTranslation
from fomaxent.engines.limit.denotations import Denotations
from fomaxent.engines.limit.formulations import add_forced_facts, run_on_cells
from fomaxent.engines.limit.solver_cache import SolverCache
from fomaxent.engines.limit.statements import LimitComponents, select_statements
from fomaxent.engines.limit.symbolic_lowering import SymbolicLowering
from fomaxent.engines.limit.tolerance_schedule import ToleranceSchedule, evaluate_all_solutions
from fomaxent.language import CheckedBase

MAX_WITNESSES = 27


def is_consistent(solver_cache: SolverCache, part: Problem, densities: Mapping[str, Fraction] | None = None) -> bool:
    """Return whether `part` has a model at arbitrarily large sizes, for all small enough equal tolerances."""

    def has_model(cell_problem: CellProblem) -> bool:
        return evaluate_all_solutions(partial(_has_model, solver_cache, part, cell_problem), ToleranceSchedule())[0]

    if densities:
        return has_model(CellProblem(CellTranslation(solver_cache, add_forced_facts(part), densities=densities)))
    return run_on_cells(solver_cache, part, (), has_model)


def require_consistent(solver_cache: SolverCache, part: Problem) -> None:
    if not is_consistent(solver_cache, part):
        message = "these lines cannot all hold once the domain is large and the tolerances are small"
        raise InconsistentError(message, find_conflict(solver_cache, part), "change or remove one of them")


def is_consistent_with_null_conditions(base: CheckedBase, solver: str) -> bool:
    """Return whether `base` is consistent if the conditions of its beliefs may have probability 0."""
    symbolic = SymbolicLowering(base)
    solver_cache = SolverCache(symbolic.infinite, solver)
    constraints = tuple(replace(c, condition=None) for c in symbolic.problem.constraints)
    problem = replace(symbolic.problem, constraints=constraints, weights=(), evidence=())
    return all(is_consistent(solver_cache, part) for part in LimitComponents(problem).list_components())


def is_possible(solver_cache: SolverCache, part: Problem, formula: logic.Formula) -> bool:
    def has_phases(cell_problem: CellProblem) -> bool:
        event = cell_problem.translation.translate_event(formula)
        return evaluate_all_solutions(
            lambda schedule: bool(cell_problem.fit_model(schedule).find_phases(event)[0]), ToleranceSchedule()
        )[0]

    return run_on_cells(solver_cache, part, [formula], has_phases)


def _has_model(
    solver_cache: SolverCache, part: Problem, cell_problem: CellProblem, schedule: ToleranceSchedule
) -> bool:
    fitted = cell_problem.fit_model(schedule)
    if not fitted.is_consistent:
        return False
    for condition, is_instance in dict.fromkeys((c.condition, bool(c.instance)) for c in part.constraints):
        if condition is not None:
            nonempty = logic.make_exists(condition.variables, condition.body)
            if not fitted.is_possible(cell_problem.translation.translate_event(nonempty)) and not (
                is_instance and _is_ruled_out(solver_cache, part, nonempty)
            ):
                return False
    return True


def _is_ruled_out(solver_cache: SolverCache, part: Problem, formula: logic.Formula) -> bool:
    return not is_consistent(solver_cache, Problem(part.vocabulary, (*part.facts, Fact(formula))))


def has_witness(solver_cache: SolverCache, part: Problem, proportions: Iterable[Fraction]) -> bool:
    """Return whether the facts have worlds in which each relation has density 0, 1 or one of the stated
    `proportions`.
    """
    nodes = [fact.formula for fact in part.facts]
    names = Denotations(part.vocabulary, solver_cache.infinite, nodes)
    links = (x for node in nodes for x in logic.walk_tree(node) if isinstance(x, logic.Item) and names.is_link(x))
    relations = list(dict.fromkeys(x.symbol for x in links))
    options = dict.fromkeys(
        [
            Fraction(1),
            Fraction(0),
            *(p for proportion in proportions for p in (proportion, 1 - proportion) if 0 < p < 1),
        ]
    )
    if relations and not part.constraints:
        for densities in islice(product(options, repeat=len(relations)), MAX_WITNESSES):
            with suppress(DeclinedError):
                if is_consistent(solver_cache, replace(part, weights=()), dict(zip(relations, densities, strict=True))):
                    return True
            # A count nested in a count is out of reach even then, unless the named individuals' links are fixed too.
            truths = {name: logic.Truth(x == 1) for name, x in zip(relations, densities, strict=True)}
            facts = tuple(Fact(_replace_symbols(node, truths)) for node in nodes)
            with suppress(DeclinedError):
                if set(densities) <= {0, 1} and is_consistent(solver_cache, Problem(part.vocabulary, facts)):
                    return True
    return False


def _replace_symbols(formula: logic.Formula, truths: Mapping[str, logic.Formula]) -> logic.Formula:
    if isinstance(formula, logic.Atom):
        return truths.get(formula.symbol, formula)
    return logic.map_subformulas(formula, lambda part: _replace_symbols(part, truths))


def find_conflict(solver_cache: SolverCache, part: Problem) -> list[Position]:
    """Return a conflicting subset of the lines of the inconsistent `part`, minimal as far as deletion tests can
    decide.
    """
    part = replace(part, evidence=(), weights=())
    lines = list(dict.fromkeys(x.source for x in list_statements(part) if x.source))

    def find_core(chosen: list[Position]) -> set[Position] | None:
        kept = set(chosen)
        rest = select_statements(part, (x for x in list_statements(part) if x.source in kept))
        return None if is_consistent(solver_cache, rest) else kept

    return sorted(find_minimal_subset(lines, find_core)[0], key=lambda line: line.line)
