"""A fit whose `InconsistentError` names the conflicting lines. The diagnosis is imported only after a failure."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from fomaxent.core.errors import InconsistentError, IntractableError
from fomaxent.core.options import Options
from fomaxent.core.problem import Problem
from fomaxent.engines.registry import LimitEngine, select_engines
from fomaxent.language import CheckedBase
from fomaxent.language.garbage_collection import pause_gc
from fomaxent.model import FittedModel, WorldModel, fit_base
from fomaxent.model.block_component import BlockConflictError


def fit_with_diagnosis(base: CheckedBase, options: Options) -> FittedModel:
    if base.is_infinite:
        from fomaxent.analysis.limit_proofs import proving_inconsistency

        with proving_inconsistency(base) if select_engines(LimitEngine, options.engine) else nullcontext():
            return fit_base(base, options, _fit_problem)
    try:
        return fit_base(base, options, _fit_problem)
    except BlockConflictError as error:
        from fomaxent.analysis.block_conflicts import locate_block_conflict

        verdict = locate_block_conflict(base, error)
        raise InconsistentError(verdict.message, verdict.conflict, "; ".join(verdict.suggestions) or None) from None
    except InconsistentError as error:
        if (expanded := base.expand_blocks(error.positions)) is not None:
            with suppress(IntractableError):
                fit_with_diagnosis(expanded, options)  # raises the conflict at the rows that take part in it
        raise


def _fit_problem(base: CheckedBase, problem: Problem, options: Options) -> WorldModel:
    with locate_conflicts(problem, options), pause_gc():
        return WorldModel(base, problem, options)


@contextmanager
def locate_conflicts(problem: Problem, options: Options) -> Iterator[None]:
    """Add the conflicting lines to an InconsistentError. If that is intractable, re-raise the original error."""
    try:
        yield
    except InconsistentError:
        from fomaxent.analysis.conflicts import build_conflict_error

        with suppress(IntractableError):
            raise build_conflict_error(problem, options) from None
        raise
