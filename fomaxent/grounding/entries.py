"""The numbering of ground atoms and function entries, and what the evidence says of each."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import group_equal_rows, list_tuples
from fomaxent.core.logic import RowSet
from fomaxent.core.problem import Vocabulary
from fomaxent.core.row_array import build_row_keys, to_row_array
from fomaxent.core.world_arrays import WorldArrays
from fomaxent.core.world_space import Indices, World

MAX_ENTRIES = 50_000_000
MEMORY_FIX = "raise --memory, or use a smaller domain"
_FALSE_ENTRY = 0  # stands for every atom outside the rows of a closed predicate


class ScopeClass(NamedTuple):
    """Groundings whose leaves have the same known values, and coincide in the same way, so that they share a table."""

    rows: Indices
    shape: list[int]  # of the table
    values: list[Any]  # by leaf: its known value, or its value in each cell, as an array that broadcasts to `shape`
    scopes: Indices  # rows by axes: the variables


def iter_scope_classes(codes: Sequence[Indices], sizes: Sequence[int], row_count: int) -> Iterator[ScopeClass]:
    """Partition the groundings, given each leaf's code in each of them, and its number of values."""
    patterns = []  # by leaf and row: the known value's code, or the first leaf with the same variable
    for axis, column in enumerate(codes):
        pattern = np.full(row_count, axis)
        for earlier in reversed(range(axis)):
            pattern[column == codes[earlier]] = earlier
        patterns.append(np.where(column < 0, column, pattern))
    for rows in group_equal_rows(patterns, row_count):
        check_deadline()
        firsts = [int(pattern[rows[0]]) for pattern in patterns]
        axes = [axis for axis, first in enumerate(firsts) if first == axis]
        shape = [sizes[axis] for axis in axes]
        grid = dict(zip(axes, np.indices(shape, sparse=True), strict=True))
        scopes = np.column_stack([codes[axis][rows] for axis in axes] or [np.empty((len(rows), 0), np.int64)])
        yield ScopeClass(rows, shape, [grid.get(first, ~first) for first in firsts], scopes)


class EntryIndex:
    """Each entry's code: its variable's index if it is open, or `~value` if the evidence gives its value."""

    def __init__(self, vocabulary: Vocabulary, closed: Mapping[str, RowSet], max_entries: int = MAX_ENTRIES) -> None:
        """`closed` gives, for each closed predicate, the rows outside which it is false."""
        self.vocabulary, self.closed = vocabulary, closed
        self.shapes = {name: vocabulary.get_shape(name) for name in vocabulary.symbols}
        sizes = [len(closed[name]) if name in closed else math.prod(shape) for name, shape in self.shapes.items()]
        if (count := min(sum(sizes), 1e300)) > max_entries:
            raise DeclinedError(
                f"the base has {count:.3g} ground atoms to number; the limit is {max_entries:.2g}", fix=MEMORY_FIX
            )
        ends = np.cumsum([1, *sizes]).tolist()
        self.slices = dict(zip(self.shapes, map(slice, ends[:-1], ends[1:], strict=True), strict=True))
        self._closed_keys = {name: build_row_keys(rows, len(self.shapes[name])) for name, rows in closed.items()}
        self.value_counts: Indices = np.repeat([2, *map(vocabulary.count_values, self.shapes)], [1, *sizes])  # by entry
        self.codes: Indices = np.where(self.value_counts == 1, ~0, 0)
        self.fix_values(np.array([_FALSE_ENTRY]), np.array([0]))

    def fix_values(self, entries: Indices, values: Indices) -> None:
        """Record evidence, and renumber the variables."""
        self.codes[entries] = ~values
        self.open_entries = np.flatnonzero(self.codes >= 0)  # by variable
        self.cardinalities: Indices = self.value_counts[self.open_entries]  # by variable
        self.codes[self.open_entries] = np.arange(len(self.open_entries))

    def find_entries(self, symbol: str, arguments: Iterable[Any]) -> Any:
        """Return the entry indices for `arguments`, which are integers or arrays that broadcast together."""
        start = self.slices[symbol].start
        if symbol in self.closed:
            indices = self._closed_keys[symbol].find_rows(arguments)
            return np.where(indices < 0, _FALSE_ENTRY, start + indices)
        index = 0
        for argument, size in zip(arguments, self.shapes[symbol], strict=True):
            index = index * size + argument
        return start + index

    def list_arguments(self, symbol: str) -> Indices:
        """Return the arguments of the entries in `slices[symbol]`, as entries by arity."""
        shape = self.shapes[symbol]
        if symbol in self.closed:
            return to_row_array(self.closed[symbol], len(shape))
        return list_tuples(shape).T

    def read_dense_codes(self, symbol: str) -> Indices:
        """Return the code of every tuple of arguments, in row-major order, whether or not the symbol is closed."""
        entries = self.find_entries(symbol, np.indices(self.shapes[symbol], sparse=True))
        codes: Indices = np.broadcast_to(self.codes[entries], self.shapes[symbol]).ravel()
        return codes

    def to_world(self, state: NDArray[Any]) -> World:
        """Return the world in which each variable has its value in `state`."""
        values = ~self.codes
        values[self.open_entries] = state[: len(self.open_entries)]
        worlds = WorldArrays(self.vocabulary, 1)
        for name, entries in self.slices.items():
            worlds.set_values(name, values[entries], self.list_arguments(name) if name in self.closed else None)
        return worlds.list_worlds()[0]
