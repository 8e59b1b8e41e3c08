"""Checks on a table's header, for the cases where ignoring a column or a row would give a plausible wrong result."""

import difflib
import functools
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from fomaxent.core.csv_table import TextTable, is_empty, normalize_name
from fomaxent.core.errors import InputError
from fomaxent.core.problem import Symbol
from fomaxent.language.signature import DeclaredSort, Signature

_SAMPLE_SIZE = 20  # distinct cells that are tested against a symbol's values


def split_words(text: str) -> list[str]:
    """The lower-case words of a column name or identifier, split at punctuation, digits and camelCase boundaries."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:200]).casefold())


@functools.lru_cache(maxsize=4096)
def _get_stems(text: str) -> set[str]:
    """The words without English inflections, so that `smokes`, `smoker` and `smoking` have one stem."""
    words = (re.sub(r"(?<=\w\w)ies$", "y", word) for word in split_words(text))
    return {re.sub(r"(?<=\w{3})(?:ing|ers?|e[ds]?|s)$", "", word) for word in words} - {"is", "has", "can"}


_HEADER_STEMS = _get_stems(
    "name id who whom what where from to source src target dst destination origin subject object first second left "
    "right head tail parent child person people user member patient customer student employee item node entity"
)
IDENTIFIER_WORDS = frozenset({"id", "name"})


def is_identifier_title(title: str) -> bool:
    return not IDENTIFIER_WORDS.isdisjoint(split_words(title))


def is_similar_name(title: str, name: str) -> bool:
    """Whether the column name `title` is a misspelling of `name`, or contains it in some inflection."""
    key, stems, title_stems = normalize_name(title[:200]), _get_stems(name), _get_stems(title)
    if stems and all(stem in title_stems or (len(stem) > 3 and stem.isalpha() and stem in key) for stem in stems):
        return True
    has_same_digits = re.findall(r"\d+", key) == re.findall(r"\d+", name)
    return has_same_digits and bool(difflib.get_close_matches(key, [normalize_name(name)], cutoff=0.8))


def reject_misnamed_columns(
    table: TextTable, unused: Iterable[int], signature: Signature, absent: Sequence[str]
) -> None:
    """Raise if an `unused` column has a name and cells that fit one of the `absent` symbols, which have no column."""
    for column in unused:
        title = table.header[column]
        for name in absent:
            if is_similar_name(title, name) and _has_values_of(table, column, signature.symbols[name], signature):
                message = f"the column {title} is named nearly, but not quite, after {name}"
                fix = f"call it {name}; if it means something else, delete it or give it a dissimilar name"
                raise InputError(message, table.get_position(None, column), fix)


def _has_values_of(table: TextTable, column: int, symbol: Symbol, signature: Signature) -> bool:
    """Whether most distinct cells of the column are valid values of `symbol`."""
    cells = [cell for cell in dict.fromkeys(table.columns[column]) if not is_empty(cell)][:_SAMPLE_SIZE]
    result = signature.sorts.get(symbol.result or "")
    if result is not None and result.size != len(result.names):
        return bool(cells)
    sorts = [result] if result else [None, *(signature.sorts[name] for name in symbol.arguments[1:])]
    valid: set[str] = set()
    for cell in cells:
        sample = replace(table, header=(), columns=([cell],), first_null_rows={})
        for sort in sorts:
            with suppress(InputError):
                _ = sample.read_codes(0, sort.names, sort.name) if sort else sample.read_booleans(0)
                valid.add(cell)
    return 2 * len(valid) > len(cells)


def is_header_row(table: TextTable, relation: str, sorts: Sequence[DeclaredSort], is_declared: bool) -> bool:
    """Whether the header of a list of atoms of `relation` is evidently not the first atom.

    With `is_declared`, as in a data frame, it is a header unless there is evidence to the contrary.
    """
    columns = [(title, set(cells)) for title, cells in zip(table.header, table.columns, strict=True) if title]
    names = set().union(*(cells for _, cells in columns), *(sort.names for sort in sorts))
    patterns = {re.sub(r"\d+", "0", name) for name in names}  # `p1` is data if `p2` is
    if any(re.sub(r"\d+", "0", title) in patterns for title, _ in columns):
        return False
    if is_declared:
        return True
    if table.has_row_above or any(title.isdecimal() for title, _ in columns):
        return False
    vocabulary = _HEADER_STEMS.union(*map(_get_stems, [relation, *(sort.name for sort in sorts)]))
    if any((stems := _get_stems(re.sub(r"\d", "", title))) and stems <= vocabulary for title, _ in columns):
        return True

    def has_distinct_format(title: str, cells: Collection[str]) -> bool:
        if title[0].isalpha() and all(cell[:1].isdecimal() for cell in cells):
            return True
        # One lower-case name among capitalised ones is common, as in `adidas`, `Nike`; a row of them is not.
        return len(columns) > 1 and title.islower() and not any(cell[:1].islower() for cell in cells)

    return len(table) > 0 and all(has_distinct_format(*column) for column in columns)
