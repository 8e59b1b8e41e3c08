"""Proofs that an infinite base is inconsistent, for bases that the limit engine declines.

Both weaken the base, so a conflict in the result is one in the base: the first to its propositional relaxation, and the
second to a maximal subset of the lines that the limit engine accepts.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from fomaxent.analysis.conflicts import minimize_conflict
from fomaxent.analysis.relaxation import find_relaxed_conflict, lower_supported
from fomaxent.core.deadline import limit_extra_time
from fomaxent.core.errors import DeclinedError, InconsistentError, IntractableError, Position
from fomaxent.core.problem import list_statements
from fomaxent.engines.limit import consistency
from fomaxent.engines.limit.solver_cache import SolverCache
from fomaxent.engines.limit.statements import LimitComponents, select_statements
from fomaxent.language import CheckedBase

PROOF_TIMEOUT = 10.0  # seconds, for each of the two proofs


@contextmanager
def proving_inconsistency(base: CheckedBase) -> Iterator[None]:
    """Replace a `DeclinedError` in the block by an `InconsistentError`, if `base` can be proved inconsistent."""
    try:
        yield
    except DeclinedError as refusal:
        for prove in (_prove_by_relaxation, partial(_prove_by_subset, refused=refusal.positions)):
            with suppress(IntractableError), limit_extra_time(PROOF_TIMEOUT):
                prove(base)
        raise


def _prove_by_relaxation(base: CheckedBase) -> None:
    if infeasible := find_relaxed_conflict(base):
        conflict = minimize_conflict(infeasible, "auto")
        raise InconsistentError(f"{conflict.message}, at any size", conflict.positions, "change or remove one of them")


def _prove_by_subset(base: CheckedBase, refused: Collection[Position]) -> None:
    """Add lines in groups, and halve each group that is declined. The `refused` lines come last."""
    symbolic = lower_supported(base)
    solver_cache = SolverCache(symbolic.infinite, "newton")
    # Whether an instance presupposes its condition depends on facts that a subset may omit.
    constraints = tuple(replace(c, condition=None) if c.instance else c for c in symbolic.problem.constraints)
    for part in LimitComponents(replace(symbolic.problem, constraints=constraints)).list_components():
        statements = list_statements(part)
        sources, accepted = dict.fromkeys(x.source for x in statements), set[Position | None]()
        groups = [[x for x in sources if x in refused], [x for x in sources if x not in refused]]
        while groups:
            if not (group := groups.pop()):
                continue
            trial = accepted.union(group)
            try:
                consistency.require_consistent(
                    solver_cache, select_statements(part, (x for x in statements if x.source in trial))
                )
                accepted = trial
            except DeclinedError:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]] if len(group) > 1 else []
