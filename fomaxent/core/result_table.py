"""Rendering of results as aligned text, HTML, CSV and data frames, with user text escaped in each."""

import csv
import html
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from fomaxent.core.extras import import_extra
from fomaxent.core.number_text import DECIMAL_PATTERN, format_float

# A cell is text, a number, None for an empty one, or anything with a `str` (and a `.value`, for frames).
type Row = Sequence[object]

MAX_PADDED_WIDTH = 200  # a longer cell overflows its column, so that it does not widen every row
MAX_HTML_ROWS = 100
_NUMERAL = re.compile(DECIMAL_PATTERN)


class Label(str):
    """The key of a row in a table of answers. It keeps the value of each variable, for tidy tables."""

    __slots__ = ("titles", "values")

    titles: Sequence[str]
    values: Sequence[str]

    def __new__(cls, titles: Sequence[str], values: Sequence[str]) -> Self:
        # Quotes keep two rows apart where a name holds the separator.
        is_ambiguous = len(values) > 1 and any("," in value or value.startswith('"') for value in values)
        texts = (json.dumps(value, ensure_ascii=False) for value in values) if is_ambiguous else values
        label = super().__new__(cls, ", ".join(texts))
        label.titles, label.values = titles, values
        return label

    def __reduce__(self) -> tuple[Any, ...]:
        return Label, (self.titles, self.values)


class TidyRow(NamedTuple):
    """One number of a query's answer, or the interval of one bound."""

    query: str
    variables: Mapping[str, str]  # the row's key in a table of answers
    measures: Mapping[str, object]


def split_label(label: str, title: str) -> dict[str, str]:
    """Return the value of each variable in a row's `label`. A plain label is the value of `title`."""
    return dict(zip(label.titles, label.values, strict=True)) if isinstance(label, Label) else {title: label}


def tabulate_tidy(results: Iterable[Any]) -> tuple[Sequence[str], Sequence[Row]]:
    """Return answers or bounds as a table, with a column for the query, for each variable and for each measure."""
    rows: list[TidyRow] = [row for result in results for row in result.list_tidy_rows()]
    variables = list(dict.fromkeys(title for row in rows for title in row.variables))
    measures = list(dict.fromkeys(title for row in rows for title in row.measures))
    query, *titles = (f"({title})" if title in variables else title for title in ("query", *measures))
    cells = [(row.query, *map(row.variables.get, variables), *map(row.measures.get, measures)) for row in rows]
    return (query, *variables, *titles), cells


class Tabular:
    """A mixin for results: define `tabulate`, and the result displays in notebooks and turns into frames."""

    __slots__ = ()

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        """The header and the rows."""
        raise NotImplementedError

    def get_caption(self) -> str:
        """A line to show above the table in a notebook."""
        return ""

    def to_frame(self) -> Any:
        """The table as a pandas data frame."""
        header, rows = self.tabulate()
        values = [[getattr(cell, "value", cell) for cell in row] for row in rows]
        return import_extra("pandas", "frames").DataFrame(values, columns=list(header))

    def to_text(self) -> str:
        return format_aligned(*self.tabulate())

    def to_csv(self) -> str:
        return format_csv(*self.tabulate())

    def _repr_html_(self) -> str:
        return format_html(*self.tabulate(), self.get_caption())


class CaptionedTabular(Tabular):
    """A result whose text is its caption and then its table."""

    def __str__(self) -> str:
        return f"{self.get_caption()}\n{self.to_text()}"


def find_bulk(masses: Sequence[float], tail_ratio: float) -> slice:
    """Return the span of `masses` without the tails, whose entries are below `tail_ratio` times the largest."""
    threshold = tail_ratio * max(masses)
    indices = [index for index, mass in enumerate(masses) if mass >= threshold]
    return slice(indices[0], indices[-1] + 1)


def format_list(items: Sequence[object], max_shown: int = 10) -> str:
    hidden_count = len(items) - max_shown
    return ", ".join(map(str, items[:max_shown])) + (f" and {hidden_count:,} more" if hidden_count > 0 else "")


def format_cell(cell: object) -> str:
    """Return `cell` as one line without control characters, which a terminal would interpret."""
    if isinstance(cell, float):
        return format_float(cell)
    text = "" if cell is None else str(cell)
    return text if text.isprintable() else "".join(" " if unicodedata.category(c) == "Cc" else c for c in text)


def _get_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def format_aligned(header: Sequence[str], rows: Iterable[Row]) -> str:
    """Columns for a terminal. An empty header is left out."""
    lines = [[format_cell(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [min(max(map(_get_display_width, column)), MAX_PADDED_WIDTH) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            text + " " * (width - _get_display_width(text)) for text, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def format_html(header: Sequence[str], rows: Sequence[Row], caption: str = "") -> str:
    def escape_cell(cell: object) -> str:
        # Notebooks typeset whatever lies between two dollar signs of one text node.
        return html.escape(format_cell(cell)).replace("$", "<span>$</span>")

    def format_row(tag: str, row: Row) -> str:
        return (
            "<tr>" + "".join(f'<{tag} style="text-align: left">{escape_cell(cell)}</{tag}>' for cell in row) + "</tr>"
        )

    body = [format_row("td", row) for row in rows[:MAX_HTML_ROWS]]
    if len(rows) > MAX_HTML_ROWS:
        body.append(f'<tr><td colspan="{len(header)}">and {len(rows) - MAX_HTML_ROWS:,} more rows</td></tr>')
    title = f'<caption style="text-align: left">{escape_cell(caption)}</caption>' if caption else ""
    head = f"<thead>{format_row('th', header)}</thead>"
    return f'<table class="tex2jax_ignore mathjax_ignore">{title}{head}<tbody>{"".join(body)}</tbody></table>'


def escape_formula(cell: object) -> object:
    """Numbers keep all their digits. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    cell = getattr(cell, "value", cell)
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMERAL.fullmatch(cell):
        return f"'{cell}"
    return cell


def format_csv(header: Row, rows: Iterable[Row]) -> str:
    text = io.StringIO()
    escaped = ([cell if type(cell) is float else escape_formula(cell) for cell in row] for row in (header, *rows))
    csv.writer(text, lineterminator="\n").writerows(escaped)
    return text.getvalue()
