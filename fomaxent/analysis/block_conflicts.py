"""Minimal conflicts among statements that are fitted as blocks."""

from collections.abc import Collection
from dataclasses import replace

from fomaxent.analysis.check_result import Verdict
from fomaxent.analysis.conflict_report import REPAIR_FIX
from fomaxent.analysis.conflicts import CONFLICT_SECONDS
from fomaxent.analysis.line_conflicts import minimize_line_conflict
from fomaxent.core.deadline import limit_extra_time
from fomaxent.core.errors import Position
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.traversal import collect_symbols
from fomaxent.model.block_component import BlockConflictError, fit_group


def locate_block_conflict(base: CheckedBase, error: BlockConflictError) -> Verdict:
    """Return the lines of the failed group that conflict: a minimal set, unless time runs out or a fit is declined."""
    positions = {
        i: base.resolved[i].position for i in error.group.indices if not isinstance(base.resolved[i], s.WeightStatement)
    }

    def find_failure(lines: Collection[Position | None]) -> str | None:
        try:
            fit_group(base, error.group._replace(indices=[i for i, line in positions.items() if line in lines]))
        except BlockConflictError as failure:
            return failure.message
        return None

    def list_local_lines(size: int) -> list[Position]:
        """The first `size` suspects, and the other lines that mention only their symbols."""
        suspects = [i for i in error.suspects if i in positions][:size]
        names = set().union(*(collect_symbols(base.resolved[i]) for i in suspects))
        others = (i for i in positions if collect_symbols(base.resolved[i]) <= names)
        return list(dict.fromkeys(filter(None, map(positions.get, (*suspects, *others)))))

    lines = list(dict.fromkeys(filter(None, positions.values())))
    exponents = range(1, (len(error.suspects) // 2).bit_length())
    candidates = (list_local_lines(2**exponent) for exponent in exponents)  # a few lines are far quicker to fit
    with limit_extra_time(CONFLICT_SECONDS):
        verdict = minimize_line_conflict(base, lines, error.message, find_failure, candidates)
    return verdict if verdict.reason == "facts" else replace(verdict, suggestions=(REPAIR_FIX,))
