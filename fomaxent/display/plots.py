"""Plots of answers, bounds and explanations. Each plot is a column of panels."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

from fomaxent.analysis.explanation import Explanation, Influence
from fomaxent.core.answer import Answer
from fomaxent.core.errors import InputError
from fomaxent.core.number_text import format_float, format_fraction, parse_number
from fomaxent.core.result_table import find_bulk
from fomaxent.display.canvas import Plot, wrap_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fomaxent.analysis.bounds_result import Bounds

_PRIMARY, _LIGHT, _ACCENT, _GREY = "#23629b", "#b5d0e8", "#c4561d", "#555555"
_WIDTH = 8.0  # inches
_MAX_ROWS = 30
_MAX_PANELS = 12
_MAX_BARS = 120  # more values than this are drawn as an area, or as lines
_TAIL_THRESHOLD = 1e-4  # of the highest probability: the tails below it are left off a long axis


class _Panel(NamedTuple):
    height: float
    draw: Callable[[Axes], None]


def plot(results: Any) -> Plot:
    """Plot `results`: an answer, bounds, an explanation, a list of those, or a sweep."""
    from fomaxent.analysis.bounds_result import Bounds
    from fomaxent.display.sweeps import plot_sweep
    from fomaxent.pipeline.sweep import Sweep

    if isinstance(results, Sweep):
        return plot_sweep(results)
    items = list(results) if isinstance(results, list | tuple) else [results]
    for result in items:
        if not isinstance(result, Answer | Bounds | Explanation):
            raise InputError(f"answers, bounds and explanations can be drawn, but not a {type(result).__name__}")
    panels = [
        *_build_answer_panels([result for result in items if isinstance(result, Answer)]),
        *_build_bounds_panels([result for result in items if isinstance(result, Bounds)]),
        *(_build_explanation_panel(result) for result in items if isinstance(result, Explanation)),
    ]
    if not 0 < len(panels) <= _MAX_PANELS:
        raise InputError(f"there are {len(panels)} tables to draw", fix=f"ask from 1 to {_MAX_PANELS} queries")
    canvas = Plot(_WIDTH, sum(panel.height for panel in panels))
    with canvas.open_figure() as figure:
        # Each panel is laid out alone, so that one's long labels do not squeeze the others.
        slots = figure.subfigures(len(panels), squeeze=False, height_ratios=[panel.height for panel in panels])
        for panel, slot in zip(panels, slots[:, 0], strict=True):
            panel.draw(slot.subplots())
    return canvas


def _build_answer_panels(answers: Sequence[Answer]) -> Iterator[_Panel]:
    if numbers := {answer.query: answer for answer in answers if answer.details is None}:
        yield _build_list_panel("", numbers, _draw_bars)
    for answer in answers:
        if answer.details is not None:
            values = list(map(_parse_label, answer.details))
            if answer.distribution is None or None in values:
                yield _build_list_panel(answer.query, answer.details, _draw_bars, lambda entry: entry.value or 0)
            else:
                pairs = zip((float(value or 0) for value in values), answer.details.values(), strict=True)
                points = sorted(pairs, key=lambda point: point[0])
                yield _Panel(3.4, functools.partial(_draw_histogram, title=answer.query, points=points))


def _parse_label(text: str) -> Fraction | None:
    """The number that a label stands for. Names such as `3.10` or `007` only look like numbers."""
    value = parse_number(text)
    return value if value is not None and format_fraction(value) == text else None


def _build_bounds_panels(results: Sequence[Bounds]) -> Iterator[_Panel]:
    if numbers := {result.query: result for result in results if result.table is None}:
        yield _build_list_panel("", numbers, _draw_bounds)
    for result in results:
        if result.table is not None:
            yield _build_list_panel(result.query, result.table, _draw_bounds, lambda entry: entry.upper or 0)


def _build_explanation_panel(explanation: Explanation) -> _Panel:
    influences = {
        f"{'' if influence.line is None else f'{influence.line}: '}{influence.statement}": influence
        for influence in explanation.statements
    }
    answer = explanation.answer
    return _build_list_panel(
        f"{answer.query} = {_format_answer(answer)}", influences, functools.partial(_draw_influences, answer=answer)
    )


def _build_list_panel(
    title: str,
    entries: Mapping[str, Any],
    draw: Callable[[Axes, list[Any]], None],
    sort_key: Callable[[Any], float] | None = None,
) -> _Panel:
    """Build a panel with one row per entry. Past `_MAX_ROWS`, keep the greatest by `sort_key`, or else the first."""
    names, title = list(entries), wrap_label(title, 50)
    if len(names) > _MAX_ROWS:
        names = (names if sort_key is None else sorted(names, key=lambda name: -sort_key(entries[name])))[:_MAX_ROWS]
        title += f"  (the {_MAX_ROWS} {'first' if sort_key is None else 'highest'} of {len(entries):,})"
    labels = [wrap_label(name) for name in names]

    def draw_rows(axes: Axes) -> None:
        axes.set_yticks(range(len(names)), labels)
        axes.set_ylim(max(1, len(names)) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x", color="#e4e4e4")
        axes.set_title(title.strip())
        draw(axes, [entries[name] for name in names])

    return _Panel(1.2 + len(names) * (0.42 if any("\n" in text for text in labels) else 0.28), draw_rows)


def _annotate_rows(axes: Axes, texts: Iterable[str]) -> None:
    """A column of numbers to the right of the rows."""
    for row, text in enumerate(texts):
        layout: dict[str, Any] = {
            "xycoords": ("axes fraction", "data"),
            "xytext": (8, 0),
            "textcoords": "offset points",
        }
        axes.annotate(text, (1, row), va="center", color=_GREY, fontsize="small", **layout)


def _format_value(value: float | None) -> str:
    return "undefined" if value is None else format_float(1 if abs(1 - value) <= 1e-15 else value, 4)


def _format_answer(answer: Answer) -> str:
    if answer.error or answer.interval is not None or (answer.value == 0 and answer.log_value is not None):
        return str(answer)
    return _format_value(answer.value) + (" (nonrobust)" if answer.status == "nonrobust" else "")


def _draw_bars(axes: Axes, answers: list[Answer]) -> None:
    axes.barh(range(len(answers)), [answer.value or 0 for answer in answers], 0.62, color=_PRIMARY)
    for row, answer in enumerate(answers):
        if ends := answer.interval or answer.range:
            axes.plot(ends, (row, row), color=_ACCENT, marker="|")
    if all(0 <= (answer.value or 0) <= 1 for answer in answers) and any((a.value or 0) > 0.3 for a in answers):
        axes.set_xlim(0, 1)
    _annotate_rows(axes, map(_format_answer, answers))


def _draw_histogram(axes: Axes, title: str, points: Sequence[tuple[float, Answer]]) -> None:
    mean = math.fsum(value * (entry.value or 0) for value, entry in points)
    if len(points) > _MAX_ROWS:
        bulk = find_bulk([entry.value or 0 for _, entry in points], _TAIL_THRESHOLD)
        points = points[max(0, bulk.start - 1) : bulk.stop + 1]
    values, heights = [value for value, _ in points], [entry.value or 0 for _, entry in points]
    gap = min((right - left for left, right in itertools.pairwise(values)), default=1)
    if values[-1] - values[0] < _MAX_BARS * gap:
        axes.bar(values, heights, 0.8 * gap, color=_PRIMARY)
    elif values[-1] - values[0] < 1.001 * gap * (len(values) - 1):
        axes.fill_between(values, heights, step="mid", color=_PRIMARY, linewidth=0)
    else:  # an area would cover the values in between, which cannot occur
        axes.vlines(values, 0, heights, color=_PRIMARY, linewidth=1.2)
    sampled = [(value, *entry.interval) for value, entry in points if entry.interval]
    if sampled:
        axes.vlines(*zip(*sampled, strict=True), color=_ACCENT, label="95% interval")
    axes.axvline(mean, color=_ACCENT, linestyle=":", label=f"mean {mean:.6g}")
    if len(values) <= 12 and values[-1] - values[0] < 25 * gap:
        axes.set_xticks(values, [f"{value:.6g}" for value in values])
    elif all(value.is_integer() for value in values):
        axes.locator_params(axis="x", integer=True)
    axes.set(title=wrap_label(title, 60), xlabel="value", ylabel="probability", ylim=(0, None))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, fontsize="small")


def _draw_bounds(axes: Axes, results: list[Bounds]) -> None:
    points = [result.maxent.value if result.maxent else None for result in results]
    ends = [end for result in results for end in (result.lower, result.upper)]
    finite = [value for value in (*ends, *points) if value is not None and math.isfinite(value)]
    left, right = min([0, *finite]), max([1, *finite])
    margin = 0.03 * (right - left)
    spans = [(row, r.lower, r.upper) for row, r in enumerate(results) if r.lower is not None and r.upper is not None]
    rows = [row for row, _, _ in spans]
    lows, highs = [max(low, left - margin) for _, low, _ in spans], [min(high, right + margin) for *_, high in spans]
    widths = [high - low for low, high in zip(lows, highs, strict=True)]
    axes.barh(rows, widths, 0.55, lows, color=_LIGHT, edgecolor=_PRIMARY, linewidth=0.8, label="what the base entails")
    found = [(point, row) for row, point in enumerate(points) if point is not None]
    axes.plot([x for x, _ in found], [y for _, y in found], "o", color=_ACCENT, label="maximum entropy")
    axes.set_xlim(left - margin, right + margin)
    axes.figure.legend(loc="outside lower center", ncols=2, fontsize="small")
    _annotate_rows(
        axes,
        (
            r.status
            if r.lower is None
            else (f"{_format_answer(r.maxent)} in " if r.maxent else "")
            + f"[{_format_value(r.lower)}, {_format_value(r.upper)}]"
            for r in results
        ),
    )


def _draw_influences(axes: Axes, influences: list[Influence], answer: Answer) -> None:
    """For each statement, a bar from the answer to where it would be without that statement."""
    if answer.value is None or not influences:
        reason = "The answer is undefined." if answer.value is None else "No statement bears on this answer."
        axes.text(0.5, 0.5, reason, transform=axes.transAxes, ha="center", va="center")
        axes.set_axis_off()
        return
    found = {
        row: influence.without.value
        for row, influence in enumerate(influences)
        if influence.without and influence.without.value is not None
    }
    axes.use_sticky_edges = False
    axes.barh(list(found), [value - answer.value for value in found.values()], 0.55, answer.value, color=_LIGHT)
    axes.axvline(answer.value, color=_ACCENT, label="the answer")
    axes.plot(list(found.values()), list(found), "o", color=_PRIMARY, label="without this statement")
    if all(abs(value - answer.value) <= 1e-7 * abs(answer.value) for value in found.values()):
        axes.set_xlim(min(0, answer.value) - 0.03, max(1, answer.value) + 0.03)  # or rounding would fill the axis
    axes.locator_params(axis="x", nbins=5)
    axes.figure.legend(loc="outside lower center", ncols=2, fontsize="small")
    _annotate_rows(
        axes, (_format_answer(influence.without) if influence.without else "no answer" for influence in influences)
    )
