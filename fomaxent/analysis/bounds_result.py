"""The result of `bounds`, as text and as JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from fomaxent.analysis.linear_fractional import Extremes
from fomaxent.core.answer import Answer
from fomaxent.core.errors import IntractableError
from fomaxent.core.number_text import as_decimal, drop_infinite, format_rounded
from fomaxent.core.question import TableQuery
from fomaxent.core.result_table import Row, Tabular, TidyRow, split_label
from fomaxent.language import syntax as s


@dataclass(frozen=True)
class Bounds(Tabular):
    """One interval, or a table of them in `rows` or `distribution`, beside the maximum-entropy answer."""

    query: str
    extremes: Extremes | None = None  # None for a table, and where the condition is impossible
    maxent: Answer | None = None  # None where the model cannot give it; `note` then says why
    rows: Mapping[str, Bounds] | None = None
    distribution: Mapping[str, Bounds] | None = None
    note: str | None = None
    error: IntractableError | None = field(default=None, compare=False, repr=False)  # set if `status` is "refused"

    @property
    def lower(self) -> float | None:
        return self.extremes and _to_float(self.extremes[0])

    @property
    def upper(self) -> float | None:
        return self.extremes and _to_float(self.extremes[1])

    @property
    def table(self) -> Mapping[str, Bounds] | None:
        return self.distribution if self.rows is None else self.rows

    @property
    def status(self) -> str:
        if self.error is not None:
            return "refused"
        return "undefined" if self.extremes is None and self.table is None else "ok"

    def to_json(self) -> dict[str, Any]:
        reply: dict[str, Any] = {"query": self.query, "status": self.status, "lower": None, "upper": None}
        for key, end in zip(("lower", "upper"), self.extremes or (), strict=False):
            reply[key] = drop_infinite(_to_float(end))
            if end and not 1e-300 < abs(_to_float(end)) < math.inf:
                reply[f"{key}_text"] = _format_bound(end)
        reply |= {"exact": self.error is None, "maxent": self.maxent and self.maxent.value}
        if self.table is not None:
            entries = {label: entry.to_json() for label, entry in self.table.items()}
            reply["distribution" if self.rows is None else "rows"] = entries
        return reply | ({"note": self.note} if self.note else {})

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        header = ("query", "lower", "upper", "maximum entropy")
        if self.table is None:
            return header, [(self.query, *map(_to_cell, self.extremes or (self.status,) * 2), self.maxent)]
        entries = [replace(entry, query=f"  {label}").tabulate()[1][0] for label, entry in self.table.items()]
        return header, [(self.query, None, None, None), *entries]

    def list_tidy_rows(self) -> list[TidyRow]:
        rows = []
        for label, entry in (self.table or {"": self}).items():
            lower, upper = map(_to_cell, entry.extremes) if entry.extremes else (None, None)
            measures = {"lower": lower, "upper": upper, "maximum entropy": entry.maxent, "status": entry.status}
            rows.append(TidyRow(self.query, split_label(label, "value") if self.table else {}, measures))
        return rows

    def __str__(self) -> str:
        if self.table is not None:
            return "\n".join(f"{label}: {entry}" for label, entry in self.table.items())
        if self.extremes is None:
            return self.status
        interval = f"[{_format_bound(self.extremes[0])}, {_format_bound(self.extremes[1])}]"
        return interval if self.maxent is None else f"{interval}, maximum entropy {self.maxent}"


def build_bounds_table(query: s.Query, question: TableQuery, found: Sequence[Extremes | None]) -> Bounds:
    table = {label: Bounds(label, ends) for (label, _), ends in zip(question.rows, found, strict=True)}
    if question.kind == "rows":
        return Bounds(query.text, rows=table)
    return Bounds(query.text, distribution=table if any(found) else None)


def _to_float(end: Fraction | float) -> float:
    return end if isinstance(end, float) else float(as_decimal(end, 30))


def _format_bound(end: Fraction | float) -> str:
    if isinstance(end, float):
        return str(end)
    text = format_rounded(end)
    return f"1 - {format_rounded(1 - end, 3)}" if text == "1" and end < 1 else text  # only certainty is shown as 1


def _to_cell(end: Fraction | float | str) -> float | str:
    """A float, unless that would misstate it."""
    if isinstance(end, Fraction) and end not in (0, 1) and (_to_float(end) == 1 or not 1e-300 < abs(end) < 1e300):
        return _format_bound(end)
    return end if isinstance(end, str) else _to_float(end)
