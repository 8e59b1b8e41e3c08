"""Imports ground facts about named individuals and their relations from a table."""

import functools
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.causal.graph import collect_cause_symbols
from fomaxent.core.csv_table import UNKNOWN, TextTable, is_empty, normalize_name, warn_ignored_columns
from fomaxent.core.errors import InputError
from fomaxent.core.table_reader import read_table
from fomaxent.language import check_statements, syntax, traversal
from fomaxent.language.declarations import is_variable, make_individual
from fomaxent.language.fact_blocks import LiteralRows, make_fact_statements
from fomaxent.language.garbage_collection import pause_gc
from fomaxent.language.signature import DEFAULT_SORT, DeclaredSort, Signature
from fomaxent.language.syntax import Statement
from fomaxent.learning.headers import is_header_row, reject_misnamed_columns

_KEY_TITLES = ("name", "id")
_NULL_LITERALS = ("NaN", "nan", "NULL", "null")  # unlike NA, Nan and Null, these are not plausible names


@pause_gc()
def add_facts(
    statements: Sequence[Statement],
    data: Any,
    sizes: Mapping[str | None, Any] | None = None,
    relation: str | None = None,
) -> tuple[Statement, ...]:
    """The statements, a fact for each cell that is not empty, and the new names in their domains.

    Some columns name the individuals, and the others are named after predicates or functions of them. Without such
    others, each row is a true atom of `relation`, which by default is the name of the file.
    """
    base = check_statements([each for each in statements if not isinstance(each, syntax.Query)], sizes or {})
    signature = base.signature
    symbols = [name for name, symbol in signature.symbols.items() if symbol.arguments]
    titles = [*symbols, *signature.sorts, *_KEY_TITLES]
    table = read_table(data, titles)
    columns: dict[str, int | None] = {} if relation else dict(table.match_columns(symbols))
    if not columns:
        stem = Path(table.file).stem
        named = [
            name
            for name in symbols
            if name == relation or (not relation and normalize_name(name) == normalize_name(stem))
        ]
        if len(named) != 1 or signature.symbols[named[0]].result:
            _reject_case_table(table, signature)
            fix = f"name a column, or for a list of true atoms the file, after one of: {', '.join(symbols[:12])}"
            raise InputError("this table is about no predicate or function of the base", table.get_position(None), fix)
        columns = {named[0]: None}

    written = {node.text for each in statements for node in traversal.walk_tree(each) if isinstance(node, syntax.Name)}
    reader = _IndividualReader(table, signature, set(filter(is_variable, written)))
    free = [column for column, title in enumerate(table.header) if title and column not in columns.values()]
    groups: list[LiteralRows] = []
    unused = set(free)
    for name, column in columns.items():
        symbol = signature.symbols[name]
        keys = _find_key_columns(table, free, name, symbol.arguments)
        unused -= set(keys)
        if column is None:
            _reject_negative_rows(table, sorted(unused), name)
            if not unused:
                _require_header(table, data, titles, name, [signature.sorts[sort] for sort in symbol.arguments])
        labels, codes = zip(
            *(reader.read_column(key, sort, required=True) for key, sort in zip(keys, symbol.arguments, strict=True)),
            strict=True,
        )
        values: Sequence[bool | str] = (False, True)
        if column is None:
            value_codes = np.ones(len(table), np.int64)
        elif symbol.result:
            values, value_codes = reader.read_column(column, symbol.result, required=False)
        else:
            value_codes = np.array(table.read_booleans(column), np.int64)
        get_position = functools.partial(table.get_position, column=keys[0] if column is None else column)
        arguments, order = np.column_stack(codes), np.argsort(value_codes, kind="stable")
        for rows in np.split(order, 1 + np.flatnonzero(np.diff(value_codes[order]))):
            if len(rows) and (code := int(value_codes[rows[0]])) != UNKNOWN:
                block = syntax.LiteralBlock(name, values[code], labels, arguments[rows])
                groups.append(LiteralRows(block, rows.tolist(), get_position))
    reject_misnamed_columns(table, sorted(unused), signature, [name for name in symbols if columns.get(name) is None])
    warn_ignored_columns(table, {*columns.values(), *free} - unused)
    effects = collect_cause_symbols(base.resolved) if signature.is_causal else ()
    return (*map(reader.with_new_names, statements), *make_fact_statements(groups, effects))


def _reject_case_table(table: TextTable, signature: Signature) -> None:
    """Reject a table whose columns are constants or propositions, such as a network's variables: each row is a case."""
    if columns := table.match_columns([name for name, symbol in signature.symbols.items() if not symbol.arguments]):
        name, column = next(iter(columns.items()))
        message = f"a table of evidence holds facts about individuals, but `{name}` takes no arguments"
        fix = "give one case with --observe, or answer a query for each row with `fomaxent score`"
        raise InputError(message, table.get_position(None, column), fix)


def _find_key_columns(table: TextTable, free: Sequence[int], symbol: str, sorts: Sequence[str]) -> Sequence[int]:
    """The columns that hold a symbol's arguments: those named after the domains, and then the only ones left."""

    def find_by_title(title: str) -> list[int]:
        exact = [column for column in free if table.header[column] == title]
        return exact or [column for column in free if normalize_name(table.header[column]) == normalize_name(title)]

    named = {sort: found for sort in sorts if len(found := find_by_title(sort)) == sorts.count(sort)}
    rest = [column for column in free if not any(column in found for found in named.values())]
    if (missing_count := sum(sort not in named for sort in sorts)) == 1:
        rest = next((found for found in map(find_by_title, _KEY_TITLES) if found and set(found) <= set(rest)), rest)
    if missing_count and len(rest) != missing_count:
        message = (
            f"{symbol}({', '.join(sorts)}) needs {len(sorts)} of the columns to name individuals, and {len(free)} could"
        )
        raise InputError(
            message, table.get_position(None), "name those columns after their domains, or delete the others"
        )
    return [named.get(sort, rest).pop(0) for sort in sorts]


def _reject_negative_rows(table: TextTable, unused: Sequence[int], relation: str) -> None:
    """In a list of true atoms, a row that says no would state the opposite of what it means."""
    for column in unused:
        truths = []
        with suppress(InputError):
            truths = table.read_booleans(column)
        if 0 in truths:
            message = f"each row states an atom of {relation}, but the column {table.header[column]} says no here"
            fix = f"if that column says whether the atom holds, call it {relation}; if not, delete it"
            raise InputError(message, table.get_position(truths.index(0), column), fix)


def _require_header(
    table: TextTable, data: Any, titles: Sequence[str], relation: str, sorts: Sequence[DeclaredSort]
) -> None:
    """Reject a first row that may be data: if every column holds names, taking it as the header would lose a fact."""
    is_frame = not isinstance(data, str | os.PathLike)
    if is_frame and not any(isinstance(label, str) for label in data.columns):
        return
    is_titled = {normalize_name(title) for title in table.header if title} <= set(map(normalize_name, titles))
    if not is_titled and not is_header_row(table, relation, sorts, is_declared=is_frame):
        fix = f"start the file with a header that names the domains: {table.separator.join(s.name for s in sorts)}"
        fix = "pass header=None to read_csv, or name the columns after the domains" if is_frame else fix
        raise InputError("this line may be the header, or may name individuals", table.get_position(None), fix)
    for row, cells in enumerate(zip(*table.columns, strict=True)) if table.header[0] in table.columns[0] else ():
        if cells == table.header:
            raise InputError("this row repeats the header", table.get_position(row), "delete it")


class _IndividualReader:
    """A reader of columns of individuals. It adds new names to any domain that has unnamed individuals."""

    def __init__(self, table: TextTable, signature: Signature, variables: set[str]) -> None:
        self.table, self.signature, self.variables = table, signature, variables
        self.names = {name: dict.fromkeys(sort.names) for name, sort in signature.sorts.items()}

    def read_column(self, column: int, sort: str, required: bool) -> tuple[tuple[str, ...], NDArray[np.int64]]:
        """Return the names of `sort`, and each cell's index in them or `UNKNOWN`."""
        table, names, size = self.table, self.names[sort], self.signature.sorts[sort].size
        if len(self.signature.sorts[sort].names) != size:
            cells = table.get_names(column)
            spellings = {normalize_name(name): name for name in names}
            for cell in dict.fromkeys(cells):
                if cell in names:
                    continue
                if is_empty(cell):
                    if not cell.isalpha() or cell in _NULL_LITERALS:
                        continue
                    fix = f'list it in the domain, with `including "{cell}"`, or leave the cell empty'
                    diagnosis = f"{cell!r} may be an individual of {sort} or a missing value", fix
                elif (other := spellings.setdefault(normalize_name(cell), cell)) != cell:
                    diagnosis = (
                        f"{cell!r} and {other!r} may be one individual or two",
                        "spell them alike, or further apart",
                    )
                elif cell in self.variables:
                    diagnosis = f"the base uses {cell} as a variable", "rename the individual or the variable"
                elif len(names) == size:
                    diagnosis = f"the domain {sort} has room for only {size} names", "raise its size"
                else:
                    names[cell] = None
                    continue
                raise InputError(diagnosis[0], table.get_position(cells.index(cell), column), diagnosis[1])
        labels = tuple(names)
        codes = table.read_codes(column, labels, sort)
        if required:
            table.require_filled(column, (code == UNKNOWN for code in codes), "each row names an individual")
        return labels, np.array(codes, np.int64)

    def with_new_names(self, statement: Statement) -> Statement:
        if not isinstance(statement, syntax.Domain):
            return statement
        sort = statement.name or DEFAULT_SORT
        if len(self.names[sort]) == len(self.signature.sorts[sort].names):
            return statement
        return replace(statement, names=tuple(make_individual(name, statement.position) for name in self.names[sort]))
