"""Resolves the entries of a `table` statement, and checks that they are complete."""

import math
from itertools import product, zip_longest

import numpy as np

from fomaxent.core import logic
from fomaxent.core.errors import InputError, Position
from fomaxent.core.rational_array import RationalArray
from fomaxent.language import syntax as s
from fomaxent.language.declarations import SignatureBuilder, get_label
from fomaxent.language.scopes import TOP_SCOPE
from fomaxent.language.signature import DeclaredSort, NumberTable
from fomaxent.language.table_files import Entries, read_entries
from fomaxent.language.terms import TermResolver


def resolve_table(table: s.TableStatement, declarations: SignatureBuilder, resolver: TermResolver) -> NumberTable:
    if not table.sorts:
        raise InputError("a table needs a domain", table.position, f"for one number, write `define {table.name} = 0.5`")
    sorts = [declarations.sorts[declarations.resolve_sort(name, table)] for name in table.sorts]
    for sort in sorts:
        if sort.size is None:
            raise InputError(f"a table cannot cover the infinite domain `{sort.name}`", table.position)
    if table.path is None:
        entries = _collect_entries(table)
    else:
        entries = read_entries(table.name, sorts, table.path, table.position, declarations.column_usage)
    if not all(sort.indices.keys() >= set(labels) for sort, labels in zip(sorts, entries.labels, strict=True)):
        for row, key in enumerate(zip(*entries.labels, strict=True)):
            for column, (sort, text) in enumerate(zip(sorts, key, strict=True)):
                if text not in sort.indices:
                    _declare_key(text, sort, entries.get_position(row, column) or table.position, resolver)
    columns = [
        np.fromiter(map(sort.indices.__getitem__, labels), np.int64)
        for sort, labels in zip(sorts, entries.labels, strict=True)
    ]
    order = np.lexsort(columns[::-1])
    keys = np.column_stack(columns)[order]
    if len(repeats := order[1:][(keys[1:] == keys[:-1]).all(axis=1)]):
        row = int(repeats.min())
        names = ", ".join(labels[row] for labels in entries.labels)
        raise InputError(f"`{table.name}` has two entries for {names}", entries.get_position(row, 0), "remove one")
    shape = tuple(sort.size or 0 for sort in sorts)
    if len(keys) < math.prod(shape):
        for sort in sorts:
            if len(sort.indices) < (sort.size or 0):
                message = f"`{table.name}` has no entry for the unnamed individuals of `{sort.name}`"
                raise InputError(message, table.position, "name every individual, and give each its number")
        pairs = zip_longest(product(*map(range, shape)), map(tuple, keys.tolist()))
        missing = next(expected for expected, actual in pairs if expected != actual)
        names = ", ".join(list(sort.indices)[i] for sort, i in zip(sorts, missing, strict=True))
        raise InputError(
            f"`{table.name}` has no entry for {names}", table.position, "give every entry a number, if only 0"
        )
    values = RationalArray.from_fractions(entries.numbers, (len(keys),))
    return NumberTable(tuple(sort.name for sort in sorts), values.transform(lambda part: part[order].reshape(shape)))


def _collect_entries(table: s.TableStatement) -> Entries:
    for key, _ in table.entries:
        if len(key) != len(table.sorts):
            message = f"each key of `{table.name}` has {len(table.sorts)} names, but this has {len(key)}"
            raise InputError(message, key[0].position, "write a key of several names in brackets: `(Ann, Bob): 1`")
    return Entries(
        [[get_label(key[column]) for key, _ in table.entries] for column in range(len(table.sorts))],
        [number.value for _, number in table.entries],
        lambda row, column: table.entries[row][0][column].position,
    )


def _declare_key(text: str, sort: DeclaredSort, position: Position | None, resolver: TermResolver) -> None:
    """Add `text` to a sort that takes implicit names, or raise InputError. A key is never a variable."""
    name = s.Name(text, quoted=True, position=position)
    term = resolver.run_to_fixpoint(lambda: resolver.resolve_term(name, TOP_SCOPE, sort.name), position)
    if not isinstance(term, logic.Individual):
        raise InputError(f"`{text}` is not a named individual of `{sort.name}`", position)
