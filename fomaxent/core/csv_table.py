"""A table of text cells, as `table_reader` returns it.

A table is stored as columns of text. Callers convert a column to numbers, truth values or category codes, and a cell
that does not convert raises an error at its line.
"""

import contextlib
import functools
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import compress

from fomaxent.core.errors import IgnoredColumnsWarning, InputError, Position
from fomaxent.core.number_text import parse_number
from fomaxent.core.result_table import format_list
from fomaxent.core.spelling import find_closest, suggest_fix
from fomaxent.core.unicode_text import normalize_text

UNKNOWN = -1  # the code of an empty cell

HEAD_ROWS = 50  # the separator and the header are sought in this many rows
_MISSING_MARKERS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>"})
_BOOLEAN_CODES = dict.fromkeys(("no", "n", "false", "f", "0"), 0) | dict.fromkeys(("yes", "y", "true", "t", "1"), 1)
_TOTALS = frozenset({"total", "totals", "grandtotal", "sum"})
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PANDAS_NULLS = ("NA", "N/A", "n/a", "None", "NULL", "null", "NaN", "nan")  # text that `read_csv` turns into NaN
# Hyphens that end a word, as in the grade `A-`, and separators between two numbers are significant.
_NAME_SEPARATOR = re.compile(r"(?<!\d)[\s_]+|[\s_]+(?![\s_\d])|[\s_](?=\d{3}(?!\d))|(?<=\D)-(?=[\s_-]{0,20}[^\W_])")
_TRUTH_LEGEND = re.compile(r"\??(?:[(\[](?:y/n|yes/no|t/f|true/false|1/0|0/1)[)\]])?[?:]?$")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_MAX_LISTED_COLUMNS = 30


@functools.lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return a key for matching `name` regardless of letter case, spaces, hyphens and underscores."""
    return _NAME_SEPARATOR.sub("", re.sub(r"[\s_]+", " ", normalize_text(name).casefold()))


def get_title_key(title: str) -> str:
    """The `normalize_name` of a column name, without a trailing question mark or legend such as `(y/n)`."""
    return _TRUTH_LEGEND.sub("", normalize_name(title))


def is_empty(cell: str) -> bool:
    """Whether the cell is blank, or holds one of the usual marks of a missing value."""
    return cell.casefold() in _MISSING_MARKERS


@dataclass(frozen=True)
class TextTable:
    """A table stored as columns of stripped text, without blank rows. Rows and columns count from 0."""

    file: str
    header: tuple[str, ...]  # empty until `split_header`
    columns: tuple[Sequence[str], ...]
    lines: Sequence[int]  # where each row starts; in a data frame, its number from 1
    widths: Sequence[int]  # how many cells each row was written with
    separator: str = ","
    header_line: int = 1
    has_row_above: bool = False  # whether a row of several cells was skipped above the header
    blank_rows: Mapping[int, int] = field(default_factory=dict)  # the cell count of each omitted row, by line
    first_null_rows: Mapping[int, int] = field(default_factory=dict)  # of a data frame, by column
    is_last_chunk: bool = True  # false if more rows of the file follow

    def __len__(self) -> int:
        return len(self.lines)

    def get_row(self, row: int) -> tuple[str, ...]:
        return tuple(column[row] for column in self.columns)

    def get_position(self, row: int | None, column: int = 0) -> Position:
        """Return the source position of a cell, or of the column's header if `row` is None."""
        cells, line = (self.header, self.header_line) if row is None else (self.get_row(row), self.lines[row])
        start = sum(len(cell) + 1 for cell in cells[:column])
        return Position(self.file, line, start + 1, self.separator.join(cells), len("".join(cells[column:][:1])))

    def drop_rows(self, first: int) -> TextTable:
        """Return the table without the rows before index `first`."""
        columns = tuple(column[first:] for column in self.columns)
        return replace(self, columns=columns, lines=self.lines[first:], widths=self.widths[first:])

    def select_rows(self, rows: Sequence[int]) -> TextTable:
        lines, widths = ([numbers[row] for row in rows] for numbers in (self.lines, self.widths))
        columns = ([cells[row] for row in rows] for cells in self.columns)
        return replace(self, columns=tuple(columns), lines=lines, widths=widths, blank_rows={}, first_null_rows={})

    def split_header(self, names: Collection[str] = ()) -> TextTable:
        """The rows below the header, which is the first row that holds the most of `names`.

        Where no row holds any, it is the first that is neither a title (a lone cell) nor a `#` comment.
        """
        keys = set(map(get_title_key, names))

        def score_header(row: int) -> tuple[int, bool]:
            filled = [cell for cell in self.get_row(row) if cell]
            return len(keys & set(map(get_title_key, filled))), len(filled) > 1 and not filled[0].startswith("#")

        header_row = max(range(min(len(self), HEAD_ROWS)), key=score_header)
        has_row_above = any(score_header(row)[1] for row in range(header_row))
        table = replace(
            self.drop_rows(header_row + 1),
            header=self.get_row(header_row),
            header_line=self.lines[header_row],
            has_row_above=has_row_above,
        )
        table.check_rows(self.widths[header_row])
        return table

    def restore_blank_rows(self) -> TextTable:
        """The table with its rows of empty cells. An empty line is one only between the rows of a single column."""
        last_line = self.lines[-1] if len(self) and len(self.columns) == 1 else 0
        restored = [
            line
            for line, cell_count in self.blank_rows.items()
            if line > self.header_line and (cell_count >= min(2, len(self.columns)) or line < last_line)
        ]
        if not restored:
            return self
        lines, indices = sorted([*self.lines, *restored]), {line: row for row, line in enumerate(self.lines)}
        columns = tuple([cells[indices[line]] if line in indices else "" for line in lines] for cells in self.columns)
        return replace(self, columns=columns, lines=lines, widths=[len(columns)] * len(lines), blank_rows={})

    def get_unused_columns(self, used: Collection[int | None]) -> list[int]:
        """The indices outside `used` of the columns that have a name or any content."""
        unused = (column for column in range(len(self.columns)) if column not in used)
        return [column for column in unused if any(self.header[column : column + 1]) or any(self.columns[column])]

    def get_titles(self, columns: Iterable[int]) -> list[str]:
        """The names of `columns`, for messages. An unnamed column is identified by its number."""
        return ["".join(self.header[column : column + 1]) or f"(column {column + 1})" for column in columns]

    def check_rows(self, header_width: int, is_first_chunk: bool = True) -> None:
        """Reject a row of the wrong width, which would misalign cells, and a row of totals, which would count
        as data.
        """
        named_width = max(index for index, name in enumerate(self.header) if name) + 1
        for row, width in enumerate(self.widths):
            if width < named_width or (width > header_width and any(self.get_row(row)[header_width:])):
                fix = f"give each row one cell per column, and put quotes around a cell that holds {self.separator!r}"
                if width == 1:
                    fix = "if it is a note or a code fence, delete it; a row has one cell per column"
                raise InputError(
                    f"this row has {width} cell{'s' * (width > 1)}, but the header has {named_width}",
                    self.get_position(row),
                    fix,
                )
        # Totals end the file, below at least one row of data.
        for row in reversed(range(int(is_first_chunk), len(self))) if self.is_last_chunk else ():
            for index, column in enumerate(self.columns):
                if normalize_name(column[row].rstrip(":")) in _TOTALS and column.count(column[row]) == 1:
                    fix = "delete it; if it is data, move it up"
                    raise InputError("this looks like a row of totals", self.get_position(row, index), fix)
            if len(self.columns) == 1 or sum(map(bool, self.get_row(row))) > 1:  # a lone cell may be a note below them
                break

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`, matched exactly or else by `normalize_name`; None if absent."""
        key = get_title_key(name)
        found = [index for index, title in enumerate(self.header) if title == name]
        found = found or [index for index, title in enumerate(self.header) if get_title_key(title) == key]
        if len(found) > 1:
            raise InputError(
                f"two columns are called {name}", self.get_position(None, found[1]), "rename or delete one"
            )
        return found[0] if found else None

    def require_column(self, name: str, position: Position | None = None) -> int:
        """As `find_column`, but a missing column is an error at `position`, or else at the header."""
        if (column := self.find_column(str(name))) is None:
            titles = self.get_titles(self.get_unused_columns(()))
            fix = suggest_fix(str(name), titles, f"use one of its columns: {format_list(titles, _MAX_LISTED_COLUMNS)}")
            raise InputError(f"{self.file} has no column {name}", position or self.get_position(None), fix)
        return column

    def match_columns(self, names: Collection[str]) -> dict[str, int]:
        """Map each of `names` that has a column to its index, left to right. Names that normalise equally must match
        exactly.
        """
        key_counts, keys = Counter(map(get_title_key, names)), set(map(get_title_key, self.header))
        present = (
            name for name in names if name in self.header or ((k := get_title_key(name)) in keys and key_counts[k] == 1)
        )
        found = ((name, self.find_column(name)) for name in present)
        return dict(sorted(((name, column) for name, column in found if column is not None), key=lambda pair: pair[1]))

    def read_numbers(self, column: int) -> list[Fraction | None]:
        """Exact numbers, and None for empty cells. Where commas do not separate cells, they may mark decimals."""
        cells = set(self.columns[column])
        # A mark is known to be the decimal one if some number could not have it between its thousands.
        unambiguous = [
            cell for cell in cells if not _THOUSANDS.fullmatch(cell) and parse_number(cell.replace(",", "."))
        ]
        marks = {mark for mark in ".," if any(mark in cell for cell in unambiguous)}
        if self.separator != ";" and "," not in marks:
            marks.add(".")

        def parse_cell(cell: str) -> Fraction | None:
            if _THOUSANDS.fullmatch(cell) and marks != {cell[-4]}:
                raise InputError("may have decimals or thousands", fix=f"write {cell}0 or {cell[:-4]}{cell[-3:]}")
            value = parse_number(cell.replace(",", "."))
            if value is None and not is_empty(cell):
                raise InputError("is not a number", fix="write it as 1234.5, 40% or 1/3, with no unit or grouping")
            return value

        return self._convert_column(column, parse_cell)

    def read_booleans(self, column: int) -> list[int]:
        """1 for yes, 0 for no, and `UNKNOWN` for empty cells."""

        def parse_cell(cell: str) -> int:
            code = _BOOLEAN_CODES.get(_normalize_integer(cell) or normalize_name(cell), UNKNOWN)
            if code == UNKNOWN and not is_empty(cell):
                raise InputError("is not yes or no", fix="write yes or no, true or false, 1 or 0, or leave it empty")
            return code

        return self._convert_column(column, parse_cell)

    def read_codes(self, column: int, labels: Sequence[str], domain: str, accepts_unlisted: bool = False) -> list[int]:
        """Return each cell's index in `labels`, or `UNKNOWN` if it is empty. `domain` names the labels in errors.

        With `accepts_unlisted`, a cell that is no label is `UNKNOWN` too.
        """
        exact = {label: index for index, label in enumerate(labels)}

        @functools.cache
        def index_loosely() -> dict[str, int]:
            keys = Counter(map(normalize_name, labels))
            return {normalize_name(label): index for label, index in exact.items() if keys[normalize_name(label)] == 1}

        if column in self.first_null_rows:
            for label in (null for null in _PANDAS_NULLS if null in exact and null not in self.columns[column]):
                message = f"this missing value may have been {label} of the domain {domain}, which pandas reads as NaN"
                fix = 'pass keep_default_na=False to read_csv; if the value is unknown, pass frame.fillna("")'
                raise InputError(message, self.get_position(self.first_null_rows[column], column), fix)

        def encode_cell(cell: str) -> int:
            if cell in exact:
                return exact[cell]
            index = index_loosely().get(_normalize_integer(cell) or normalize_name(cell), UNKNOWN)
            if index != UNKNOWN and is_empty(cell):
                fix = f"write {labels[index]}, or leave the cell empty"
                raise InputError(f"may be {labels[index]} or a missing value", fix=fix)
            if index == UNKNOWN and not is_empty(cell) and not accepts_unlisted:
                closest = find_closest(cell, labels)
                shown = format_list(labels, 12)
                fix = f"did you mean {closest}?" if closest else f"write one of {shown}, or add it to the domain"
                raise InputError(f"is not in the domain {domain}", fix=fix)
            return index

        return self._convert_column(column, encode_cell)

    def get_names(self, column: int) -> Sequence[str]:
        """The cells as names of individuals. A column of integers saved as floats, such as `17.0`, gives `17`."""
        cells = self.columns[column]
        filled = [cell for cell in dict.fromkeys(cells) if not is_empty(cell)]
        for cell in filter(_CONTROL_CHARACTER.search, filled):
            message = "this name holds a line break or another control character"
            raise InputError(message, self.get_position(cells.index(cell), column), "remove it")
        if not all(_normalize_integer(cell) for cell in filled):
            return cells
        names = {cell: _normalize_integer(cell) or cell for cell in set(cells) if "." in cell or "," in cell}
        return [names.get(cell, cell) for cell in cells]

    def require_filled(self, column: int, is_missing: Iterable[bool], reason: str) -> None:
        """Raise InputError at the first row of `column` that `is_missing`. `reason` says why it needs a value."""
        for row in compress(range(len(self)), is_missing):
            raise InputError("this cell is empty", self.get_position(row, column), f"fill it in: {reason}")

    def _convert_column[T](self, column: int, convert: Callable[[str], T]) -> list[T]:
        """Convert each distinct cell once, and locate the first that fails."""
        cells, values = self.columns[column], {}
        for cell in dict.fromkeys(cells):
            try:
                values[cell] = convert(cell)
            except InputError as error:
                title = self.header[column] if self.header and self.header[column] else column + 1
                message = f"{cell[:80]!r} in column {title} {error.message}"
                raise InputError(message, self.get_position(cells.index(cell), column), error.fix) from None
        return list(map(values.__getitem__, cells))


def _normalize_integer(cell: str) -> str | None:
    """The plain spelling of a whole number, which spreadsheets also save as `2.0`, `2,0` or `2.00E+00`."""
    value = None if "/" in cell or "%" in cell else parse_number(cell.replace(",", "."))  # `4/2` may be a date
    return None if value is None or value.denominator != 1 or _THOUSANDS.fullmatch(cell) else str(value)


def describe_ignored_columns(file: str, titles: Sequence[str]) -> str:
    return f"ignored columns of {file}: {format_list([title[:80] for title in titles], _MAX_LISTED_COLUMNS)}"


def warn_ignored_columns(table: TextTable, used: Collection[int | None]) -> None:
    if titles := table.get_titles(table.get_unused_columns(used)):
        message = describe_ignored_columns(table.file, titles)
        warnings.warn(
            message,
            IgnoredColumnsWarning,
            skip_file_prefixes=(
                os.path.dirname(os.path.dirname(__file__)) + os.sep,
                contextlib.__file__.removesuffix(".py"),
            ),
        )
