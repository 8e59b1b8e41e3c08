"""Consistency checking over infinite domains: a minimal conflict, and a Dutch book at one large size."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from fomaxent import language
from fomaxent.analysis.check_result import Verdict
from fomaxent.analysis.conflicts import SPARE_SECONDS
from fomaxent.analysis.infeasibility import iter_infeasibilities
from fomaxent.analysis.limit_proofs import proving_inconsistency
from fomaxent.analysis.line_conflicts import collect_belief_lines, minimize_line_conflict
from fomaxent.analysis.relaxation import find_relaxed_conflict
from fomaxent.analysis.subproblems import list_constrained_components
from fomaxent.core.deadline import DeadlineExceededError, get_optional_timeout, limit_time
from fomaxent.core.errors import DeclinedError, InconsistentError, InputError, Position
from fomaxent.core.options import Options
from fomaxent.engines.limit import LimitModel
from fomaxent.engines.limit.consistency import is_consistent_with_null_conditions
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.traversal import walk_tree
from fomaxent.lowering import lower_base

# The sizes and tolerances at which a Dutch book is sought. Many divisors suit ratios of counts.
BOOK_SETTINGS = ((120, Fraction(1, 100)), (4200, Fraction(1, 1000)), (277200, Fraction(1, 100000)))


def check_limit(base: CheckedBase, options: Options) -> Verdict:
    def find_failure(lines: Collection[Position | None]) -> str | None:
        subset = replace(base, resolved=tuple(x for x in base.resolved if x.position in lines))
        try:
            with proving_inconsistency(subset):
                LimitModel(subset, options)
        except InconsistentError:
            return "no distribution meets these statements in the limit"
        return None

    lines = list(
        dict.fromkeys(
            x.position
            for x in base.resolved
            if x.position and not isinstance(x, s.Observe | s.WeightStatement | s.PropensityStatement)
        )
    )
    if (message := find_failure({None, *lines})) is None:
        notes = ("redundancy is sought at finite sizes only: add --size",)
        return Verdict(True, notes=notes).add_unexamined(lines, "a domain is infinite")
    believed = collect_belief_lines(base)
    facts = [position for position in lines if position not in believed]
    result = minimize_line_conflict(base, lines, message, find_failure, [facts] if facts != lines else [])
    return result if result.reason == "facts" else _attach_limit_reason(result, base, options)


def _attach_limit_reason(result: Verdict, base: CheckedBase, options: Options) -> Verdict:
    """Bets are settled in a world, and a limit has none, so a Dutch book is made at one large size."""
    impossible = replace(result, reason="impossible-condition", notes=("a mend needs a finite --size",))
    with suppress(DeclinedError):
        if is_consistent_with_null_conditions(base, options.solver):
            return impossible
    infinite: list[str | None] = [*sorted(base.signature.infinite_sorts)]
    is_open = any(isinstance(y, s.Approx) and y.width is None for x in base.resolved for y in walk_tree(x))
    nodes = (y for x in base.resolved if isinstance(x, s.FactStatement) for y in walk_tree(x))
    stated = (y.right for y in nodes if isinstance(y, s.Compare) and y.operator == "=")
    period = math.lcm(*(y.value.denominator for y in stated if isinstance(y, s.Number)))  # `prop = 1/13` needs 13
    for min_size, width in BOOK_SETTINGS:
        size = period * -(-min_size // period)
        with (
            suppress(DeadlineExceededError, DeclinedError, InputError),
            limit_time(get_optional_timeout(SPARE_SECONDS) / 3),
        ):
            sizes = dict(base.sizes) | dict.fromkeys(infinite, size)
            sized = language.check_statements(base.statements, sizes, width if is_open else base.tolerance)
            infeasibles = list(iter_infeasibilities(list_constrained_components(lower_base(sized)), "auto"))
            reasons = {infeasible.certificate.reason for infeasible in infeasibles}
            if "dutch-book" in reasons and "facts" not in reasons:
                setting = f"--size {size}" + f" --tolerance {float(width)}" * is_open
                note = f"the bets and their loss are those at {setting}, where `check` also gives a mend"
                return replace(result.add_dutch_book(infeasibles), notes=(note,))
    with suppress(DeadlineExceededError, DeclinedError):
        if (infeasible := find_relaxed_conflict(base)) and infeasible.certificate.reason == "impossible-condition":
            return impossible
    fix = "for the bets or the impossible condition, give a --size"
    raise InconsistentError(result.message, result.conflict, fix)
