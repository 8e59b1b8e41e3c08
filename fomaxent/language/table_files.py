"""Tables and domains that are kept in CSV files."""

import os
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from fomaxent.core.csv_table import UNKNOWN, TextTable, normalize_name, warn_ignored_columns
from fomaxent.core.errors import InputError, Position
from fomaxent.core.number_text import parse_number
from fomaxent.core.table_reader import read_cells
from fomaxent.language import syntax as s
from fomaxent.language.declarations import make_individual
from fomaxent.language.signature import DeclaredSort

_NO_MISSING_ENTRIES = "a table has no missing entries"

Key = tuple[s.Name | s.Number, ...]
ColumnUsage = tuple[TextTable, Iterable[int]]  # a file, and the indices of the columns that one statement read


class Entries(NamedTuple):
    """The entries of a table, by column."""

    labels: Sequence[Sequence[str]]  # for each sort, each entry's name
    numbers: Sequence[Fraction]
    get_position: Callable[[int, int], Position | None]  # of a name, by entry and sort


def report_ignored_columns(usage: Iterable[ColumnUsage]) -> None:
    """Warn of each file's columns that no statement read. Several domains and tables may share a file."""
    files: dict[str, tuple[TextTable, set[int]]] = {}
    for table, columns in usage:
        files.setdefault(os.path.realpath(table.file), (table, set()))[1].update(columns)
    for table, used in files.values():
        warn_ignored_columns(table, used)


def read_members(sort: str, path: str, position: Position | None, usage: list[ColumnUsage]) -> Key:
    """The distinct cells of the column that has the domain's name."""
    table = _read_relative(path, position).split_header([sort])
    column = table.require_column(sort, position)
    table.require_filled(column, (not cell for cell in table.columns[column]), "each row names an individual")
    usage.append((table, [column]))
    cells = dict.fromkeys(table.get_names(column))
    return tuple(map(make_individual, cells))


def read_entries(
    name: str, sorts: Sequence[DeclaredSort], path: str, position: Position | None, usage: list[ColumnUsage]
) -> Entries:
    """A row for each entry, with or without a header; or for two domains a grid, with or without labels."""
    table = _read_relative(path, position)
    if len(sorts) == 2 and (grid := _read_matrix(table, name, sorts)):
        usage.append((table, range(len(table.columns))))
        return grid
    grid_fix = ""
    if len(sorts) == 2:
        grid_fix = f"; a grid has {sorts[0].size} rows of {sorts[1].size} numbers, and no title unless it has labels"
    keys, value = list(range(len(sorts))), len(sorts)
    if len(table.columns) <= value:
        fix = "give each row the names and then the number, separated by commas" + grid_fix
        raise InputError(
            f"`{name}` needs {value + 1} columns, but this file has {len(table.columns)}", table.get_position(0), fix
        )
    headed = table.split_header([name, *(sort.name for sort in sorts)])
    if _is_entry(headed.header, sorts):
        table = table.drop_rows(table.lines.index(headed.header_line))
    else:
        table = headed
        titled = {column: None for sort in sorts if (column := table.find_column(sort.name)) is not None}
        keys = list(titled) if len(titled) == len(sorts) else keys
    others = [column for column, cells in enumerate(table.columns) if column not in keys and any(cells)]
    found = table.find_column(name)
    if found is None and len(others) != 1:
        fix = f"start the file with a row of column names, and call the numbers' column {name}"
        fix += grid_fix
        raise InputError(f"nothing says which column holds `{name}`", Position(table.file, table.header_line), fix)
    labels = [_read_names(table, column, sort) for column, sort in zip(keys, sorts, strict=True)]
    value = others[0] if found is None else found
    usage.append((table, [*keys, value]))
    return Entries(labels, _read_numbers(table, value), lambda row, _: Position(table.file, table.lines[row]))


def _read_relative(path: str, position: Position | None) -> TextTable:
    if "\0" in path:
        raise InputError("this is not the name of a file", position)
    file = Path(position.file if position else "").parent / path
    try:
        return read_cells(file)
    except InputError as error:
        if error.positions:
            raise
        fix = None if os.path.exists(file) else "a relative path starts from the base's directory"
        raise InputError(error.message, position, error.fix or fix) from None


def _is_entry(row: Sequence[str], sorts: Sequence[DeclaredSort]) -> bool:
    """Whether the row is data, and not a header."""
    if not sorts[0].names:
        return parse_number(row[len(sorts)].replace(",", ".")) is not None
    return parse_number(row[0]) is not None or normalize_name(row[0]) in map(normalize_name, sorts[0].names)


def _read_matrix(table: TextTable, name: str, sorts: Sequence[DeclaredSort]) -> Entries | None:
    """Read a matrix with the first domain in rows and the second in columns. Return None for a list of entries."""
    row_sort, column_sort = sorts
    columns = [column for column, cells in enumerate(table.columns) if any(cells)]
    if (len(table), len(columns)) == (len(row_sort.names), len(column_sort.names)):
        rows, heads = list(row_sort.names), list(column_sort.names)
    elif len(columns) == len(column_sort.names) + 1 > 1:
        table = table.split_header([name, row_sort.name, column_sort.name])
        titles = [table.header[column] for column in columns[1:]]
        if {normalize_name(name), normalize_name(column_sort.name)} & set(map(normalize_name, titles)) or _is_entry(
            table.header, sorts
        ):
            return None
        if len(columns) == 3 and len(table) > len(row_sort.names):
            return None
        rows = _read_names(table, columns.pop(0), row_sort)
        header = TextTable(table.file, ("names",), (titles,), [table.header_line] * len(titles), [1] * len(titles))
        heads = _read_names(header, 0, column_sort)
    else:
        return None
    return Entries(
        [rows * len(heads), [head for head in heads for _ in rows]],
        [number for column in columns for number in _read_numbers(table, column)],
        lambda entry, axis: Position(table.file, table.header_line if axis else table.lines[entry % len(rows)]),
    )


def _read_names(table: TextTable, column: int, sort: DeclaredSort) -> list[str]:
    cells = table.get_names(column)
    if sort.names:
        cells = [
            "" if code == UNKNOWN else sort.names[code] for code in table.read_codes(column, sort.names, sort.name)
        ]
    table.require_filled(column, (not cell for cell in cells), _NO_MISSING_ENTRIES)
    return list(cells)


def _read_numbers(table: TextTable, column: int) -> list[Fraction]:
    numbers = table.read_numbers(column)
    table.require_filled(column, (number is None for number in numbers), _NO_MISSING_ENTRIES)
    return [number for number in numbers if number is not None]
