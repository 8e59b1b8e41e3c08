"""Tries the formulations of a component in turn: factorised, on plain cells, with blocks, with neighbour predicates."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.problem import Problem
from fomaxent.engines.limit.cell_problem import CellProblem
from fomaxent.engines.limit.cell_translation import CellTranslation
from fomaxent.engines.limit.neighbour_predicates import NeighbourPredicates
from fomaxent.engines.limit.pair_statements import PairStatements, split_pair_statements
from fomaxent.engines.limit.solver_cache import SolverCache
from fomaxent.engines.limit.unary_statements import split_unary_statements
from fomaxent.fitting.fit import presolve_problem


def run_on_cells[T](
    solver_cache: SolverCache,
    part: Problem,
    query_nodes: Sequence[logic.Node],
    run: Callable[[CellProblem], T],
    may_factorize: bool = True,
) -> T:
    """Return the result of `run` on the first translation of `part` for which it does not decline."""
    part = add_forced_facts(part)
    factorized_error = None
    if may_factorize and (split := split_unary_statements(part, solver_cache.infinite, query_nodes)):
        try:
            factorized = solver_cache.get_factorized(part.vocabulary, split[0])
            return run(CellProblem(CellTranslation(solver_cache, split[1], query_nodes, factorized=factorized)))
        except DeclinedError as error:
            factorized_error = error
    try:
        return run(CellProblem(CellTranslation(solver_cache, part, query_nodes)))
    except DeclinedError as error:
        if factorized_error is not None:
            reason = factorized_error.message.partition(": ")[2]
            raise DeclinedError(
                f"{error.message}; factorised, {reason}", factorized_error.positions, error.fix
            ) from None
        reported_error = error
    if (pairs := split_pair_statements(part, solver_cache.infinite)) is not None:
        try:
            return run(_build_with_blocks(solver_cache, pairs, query_nodes))
        except DeclinedError as error:
            reported_error = error
    neighbours = NeighbourPredicates(part, solver_cache.infinite)
    if neighbours.symbols and (pairs := split_pair_statements(neighbours.build_problem(), solver_cache.infinite)):
        with suppress(DeclinedError):
            return run(_build_with_blocks(solver_cache, pairs, query_nodes, neighbours))
    raise reported_error


def _build_with_blocks(
    solver_cache: SolverCache,
    pairs: PairStatements,
    query_nodes: Sequence[logic.Node],
    neighbours: NeighbourPredicates | None = None,
) -> CellProblem:
    translate = partial(CellTranslation, solver_cache, pairs.rest, query_nodes, neighbours=neighbours)
    cell_problem = CellProblem(translate(pairs=pairs))
    if cell_problem.block_model and cell_problem.block_model.can_ignore_blocks():
        return CellProblem(translate(pairs=pairs._replace(ignores_blocks=True)))
    return cell_problem


def add_forced_facts(problem: Problem) -> Problem:
    """Return `problem` with its beliefs of probability 0 or 1 turned into facts with the same source positions."""
    facts, constraints = list(problem.facts), []
    for constraint in problem.constraints:
        forced = presolve_problem(Problem(problem.vocabulary, constraints=(constraint,))).facts
        facts += [replace(fact, source=constraint.source) for fact in forced]
        constraints.append(replace(constraint, terms=()) if forced else constraint)
    return replace(problem, facts=tuple(facts), constraints=tuple(constraints))
