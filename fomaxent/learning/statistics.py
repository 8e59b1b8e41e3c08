"""Parameter estimation: fills the `?` placeholders of a template with statistics that an estimator counts."""

from collections.abc import Callable, Collection

from fomaxent.core.errors import InputError, Position
from fomaxent.language import CheckedBase, syntax, unparse_node
from fomaxent.language.printer import format_number
from fomaxent.learning import template as templates
from fomaxent.learning.estimates import SampleEstimate
from fomaxent.learning.results import LearnedStatistic

type Estimator = Callable[[templates.OpenStatistic, Position | None], SampleEstimate]

_DEFAULT_CONFIDENCE = 0.95  # for `in [?, ?]`, when none is given


def fill_statistics(
    base: CheckedBase, template: str, case_sorts: Collection[str], estimate: Estimator, confidence: float | None
) -> tuple[str, tuple[LearnedStatistic, ...]]:
    """Return the text `template` of `base` with its numbers filled in, and the statistics.

    A `forall` is written out over every sort but `case_sorts`, whose individuals are the data's cases.
    """
    statistics: list[LearnedStatistic] = []
    lines: dict[int, list[str]] = {}
    for number, statement in enumerate(base.statements):
        if not (placeholders := templates.find_placeholders(statement)):
            continue
        if not isinstance(statement, syntax.BeliefStatement | syntax.FactStatement):
            raise InputError("only a statistic can be learned here", placeholders[0].position, "write a number")
        lines[number] = []
        for part in templates.split_statistics(base, statement.body, case_sorts, statement.position):
            if isinstance(part, templates.OpenStatistic):
                level = confidence or (_DEFAULT_CONFIDENCE if isinstance(part.comparison, syntax.Within) else None)
                found = estimate(part, statement.position)
                if level:  # an interval allows for unseen cases without smoothing
                    found = SampleEstimate(found.total, found.case_count, found.skipped_count, found.value_range)
                interval = found.compute_interval(level) if level and found.case_count else None
                statistics.append(LearnedStatistic(unparse_node(part.statistic), found, interval))
                lines[number].append(_format_statement(part, statistics[-1], level))
            else:
                lines[number].append(unparse_node(part))
    return templates.replace_statements(template, base.statements, lines), tuple(statistics)


def _format_statement(statistic: templates.OpenStatistic, learned: LearnedStatistic, level: float | None) -> str:
    found = learned.estimate
    skipped = f"; {found.skipped_count:,} skipped for an empty cell" if found.skipped_count else ""
    if not found.is_defined:
        return f"# {learned.statistic}: no case to learn it from{skipped}"
    total = format_number(found.total)
    counted = (
        f"{total} of {found.case_count}" if found.value_range is None else f"total {total} over {found.case_count}"
    )
    confidence = f", {100 * level:g}% interval" if level else ", smoothed" * bool(found.prior_count)
    return (
        unparse_node(statistic.fill_value(found.value, learned.interval, 1 if found.prior_count else found.case_count))
        + f"  # {counted}{confidence}{skipped}"
    )
