"""The tightest interval that a base entails for each query, beside its maximum-entropy answer."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from fomaxent.analysis.bounds_result import Bounds
from fomaxent.analysis.causal_bounds import CredalNetworkSolver
from fomaxent.analysis.entailment import EntailmentSolver
from fomaxent.core.answer import Answer
from fomaxent.core.deadline import limit_time, map_with_refusals
from fomaxent.core.errors import DeclinedError, IntractableError, attach_position
from fomaxent.core.options import Options
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.model.compound import answer_query


def compute_bounds(base: CheckedBase, query: str, options: Options) -> Bounds:
    (result,) = compute_all_bounds(base, [query], options)
    if result.error is not None:
        raise result.error
    return result


def compute_all_bounds(base: CheckedBase, queries: Iterable[str], options: Options) -> list[Bounds]:
    """The bounds of each query; with none, of the base's own."""
    resolved = base.resolve_queries(queries)
    if base.is_infinite:
        raise DeclinedError("bounds are found over finite domains only", fix="give a size with --size")
    with limit_time(options.timeout):
        entailment = (CredalNetworkSolver if base.has_cause_lines else EntailmentSolver)(base, options)
        found = map_with_refusals(partial(_bound_query, entailment), resolved)
        if not found or any(isinstance(result, Bounds) for result in found):
            entailment.require_consistent()
        return [
            _attach_maxent(result, entailment, query)
            if isinstance(result, Bounds)
            else Bounds(query.text, note=result.message, error=result)
            for result, query in zip(found, resolved, strict=True)
        ]


def is_evidence_possible(base: CheckedBase, options: Options) -> bool:
    """Whether some distribution that meets a consistent base gives what is observed a positive probability."""
    solver = EntailmentSolver(base, options, lists_joint_values=False)  # the optimum, and so the support, is the same
    return solver.bound_query(base.resolve_query("true")).extremes is not None


def _bound_query(solver: EntailmentSolver | CredalNetworkSolver, query: s.Query) -> Bounds:
    with attach_position(query.position):
        return solver.bound_query(query)


def _attach_maxent(found: Bounds, solver: EntailmentSolver | CredalNetworkSolver, query: s.Query) -> Bounds:
    try:
        answer = answer_query(solver.get_model(), query)
    except IntractableError as error:
        return replace(found, note=f"no maximum-entropy value: {error.message}")
    if found.table is None:
        return replace(found, maxent=answer)
    absent = None if found.rows is not None or answer.status != "ok" else Answer("", 0.0)
    table = {k: replace(x, maxent=(answer.details or {}).get(k, absent)) for k, x in found.table.items()}
    return (
        replace(found, maxent=answer, distribution=table)
        if found.rows is None
        else replace(found, maxent=answer, rows=table)
    )
