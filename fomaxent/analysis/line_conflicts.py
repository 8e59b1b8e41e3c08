"""Minimal conflicts among the lines of a base, by deletion filtering with a fit as the oracle."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from fomaxent.analysis.check_result import Verdict
from fomaxent.analysis.consistency import Reason
from fomaxent.core.deadline import DeadlineExceededError
from fomaxent.core.errors import DeclinedError, Position
from fomaxent.core.minimal_subset import find_minimal_subset
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s


def collect_belief_lines(base: CheckedBase) -> set[Position | None]:
    return {x.position for x in base.resolved if isinstance(x, s.BeliefStatement | s.Independent)}


def minimize_line_conflict(
    base: CheckedBase,
    lines: list[Position],
    message: str,
    find_failure: Callable[[Collection[Position | None]], str | None],
    candidates: Iterable[list[Position]],
) -> Verdict:
    """Shrink `lines`, whose fit failed with `message`, to a minimal set, unless time runs out or a fit is declined.

    `find_failure` returns the message for some lines, or None if they are consistent. The search starts from the
    first of the subsets `candidates` that fails, if any.
    """

    def find_core(subset: list[Position]) -> list[Position] | None:
        nonlocal message
        if (failure := find_failure({None, *subset})) is None:
            return None
        message = failure
        return subset

    for candidate in filter(None, candidates):
        with suppress(DeadlineExceededError, DeclinedError):
            if find_core(candidate):
                lines = candidate
                break
    lines, is_minimal = find_minimal_subset(lines, find_core)
    reason: Reason = "impossible-condition" if "condition" in message else "dutch-book"
    if collect_belief_lines(base).isdisjoint(lines):
        reason, message = "facts", f"no {'large ' * base.is_infinite}world meets these facts"
    return Verdict(False, reason, message, tuple(sorted(lines)), is_minimal)
