"""Detects a column that holds each row's number of cases, by its name or by the structure of the table."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence

from fomaxent.core.csv_table import TextTable, is_empty, normalize_name
from fomaxent.core.errors import InputError
from fomaxent.learning.headers import IDENTIFIER_WORDS, is_identifier_title, split_words

_MAX_SPARSITY = 8  # possible value combinations per row, up to which a table counts as a cross-tabulation
_NUMERIC_CELL = re.compile(r"\d[\d.,'\s]*(?:[eE][-+]?\d+|%)?")
_ATTRIBUTE_WORDS = IDENTIFIER_WORDS | {"age", "year", "date", "index", "row", "unnamed"}
_COUNT_TITLES = ("count", "counts", "cases", "freq", "frequency", "n", "0")  # pandas calls a group's size 0
_COUNT_NOUNS = {"count", "freq", "frequency", "cases", "patients", "people", "persons", "respondents", "observations"}
_COUNT_QUALIFIERS = {"total", "number", "num", "n", "of"}


def is_count_title(title: str) -> bool:
    return normalize_name(title) in _COUNT_TITLES or set() < set(split_words(title)) - _COUNT_QUALIFIERS <= _COUNT_NOUNS


def _is_numeric(values: Collection[str]) -> bool:
    """Whether most distinct `values` are numbers. A count column may also hold a mark such as `<5`."""
    filled = [value for value in values if not is_empty(value)]
    return 2 * sum(bool(_NUMERIC_CELL.fullmatch(value)) for value in filled) >= len(filled) > 0


def is_unique_key(table: TextTable, key: Sequence[int]) -> bool:
    return len(set(zip(*(table.columns[column] for column in key), strict=True))) == len(table)


def _is_row_numbering(cells: Sequence[str]) -> bool:
    return any(all(cell == str(row) for row, cell in enumerate(cells, start)) for start in (0, 1))


def reject_frequency_column(table: TextTable, used: Collection[int]) -> None:
    """A table of frequencies, read as one case to a row, would give wrong statistics that look right."""
    if (column := _find_count_column(table, used)) is not None:
        title = table.header[column]
        message = f"the column {title} seems to say how many cases each row stands for"
        fix = (
            f"pass --count {shlex.quote(title)} (in Python, count={title!r}); "
            "if each row is one case, pass --no-count (count=False)"
        )
        raise InputError(message, table.get_position(None, column), fix)


def _find_count_column(table: TextTable, used: Collection[int]) -> int | None:
    """A column outside `used` that seems to hold the number of cases per row, by its name or the table's structure."""
    unused = [column for column in table.get_unused_columns(used) if table.header[column]]
    values = {column: set(table.columns[column]) for column in (*used, *unused)}
    words = {column: set(split_words(table.header[column])) for column in unused}
    numeric = [column for column in unused if _is_numeric(values[column])]
    has_identifier = any(is_identifier_title(table.header[c]) and len(values[c]) == len(table) for c in unused)
    repeating = [*used, *(column for column in unused if len(values[column]) < len(table))]

    def is_dense(key: Sequence[int]) -> bool:
        return math.prod(len(values[column]) for column in key) <= _MAX_SPARSITY * len(table)

    # A frequency table lists each combination once. In a sparse one, the count is the only extra column, or mostly 1.
    categorical = [column for column in repeating if column not in numeric]
    has_unique_rows = bool(numeric) and is_unique_key(table, categorical)
    for column in numeric:
        title, cells = normalize_name(table.header[column]), table.columns[column]
        if values[column] == {"1"} or (_is_row_numbering(cells) and (title == "n" or title not in _COUNT_TITLES)):
            continue
        if is_count_title(table.header[column]):
            return column
        if has_identifier or words[column] & _ATTRIBUTE_WORDS or all(c in "01" or is_empty(c) for c in values[column]):
            continue
        fits_sparse_table = unused == [column] or Counter(cells).most_common(1)[0][0] == "1"
        if has_unique_rows and (is_dense(categorical) or fits_sparse_table):
            return column
        if is_dense(key := [other for other in repeating if other != column]) and is_unique_key(table, key):
            return column
    return None
