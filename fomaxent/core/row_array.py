"""A set of integer tuples that is stored as one array."""

import math
from collections.abc import Iterable, Iterator
from collections.abc import Set as AbstractSet
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.logic import RowSet


class RowArray(AbstractSet[tuple[int, ...]]):
    """The rows of a `Member`. It builds the tuples only for code that asks for them one by one.

    `array` has the distinct rows in lexicographic order.
    """

    def __init__(self, rows: NDArray[Any]) -> None:
        distinct = rows[find_unique_rows(list(rows.T), len(rows))[0]]
        self.array: NDArray[np.int64] = distinct.astype(np.int64, copy=False)

    @classmethod
    def _from_iterable[T](cls, rows: Iterable[T]) -> frozenset[T]:
        return frozenset(rows)

    @cached_property
    def _tuples(self) -> frozenset[tuple[int, ...]]:
        return frozenset(self)

    @cached_property
    def _checksum(self) -> int:
        return int(self.array.sum())

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return zip(*self.array.T.tolist(), strict=True)

    def __len__(self) -> int:
        return len(self.array)

    def __contains__(self, row: object) -> bool:
        return row in self._tuples

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, RowArray) and np.array_equal(self.array, other.array))

    def __hash__(self) -> int:
        return hash((self.array.shape, self._checksum))


@lru_cache(maxsize=128)
def to_row_array(rows: RowSet, width: int) -> NDArray[np.int64]:
    """Return `rows` in lexicographic order."""
    stored = rows if isinstance(rows, RowArray) else RowArray(np.array(list(rows), np.int64).reshape(len(rows), width))
    return stored.array


class RowKeys:
    """One integer for each row of a lexicographically sorted array, in the same order, for binary search."""

    def __init__(self, rows: NDArray[np.int64]) -> None:
        self._radices: list[int] = (rows.max(axis=0, initial=0) + 2).tolist()  # the last digit stands for all larger
        self._dtype = np.int64 if math.prod(self._radices) < 2**63 else object
        self.keys = self.encode_columns(rows.T, len(rows))

    def encode_columns(self, columns: Iterable[Any], shape: int | tuple[()] = ()) -> NDArray[Any]:
        """Return the key of each tuple of `columns`, which broadcast together and with `shape`."""
        keys: NDArray[Any] = np.zeros(shape, self._dtype)
        for column, radix in zip(columns, self._radices, strict=True):
            keys = np.asarray(keys * radix, self._dtype) + np.minimum(column, radix - 1).astype(self._dtype)
        return keys

    def find_rows(self, columns: Iterable[Any]) -> NDArray[np.int64]:
        """Return the index of each tuple of `columns` among the rows, or -1."""
        sought = self.encode_columns(columns)
        if not len(self.keys):
            return np.full(np.shape(sought), -1)
        indices = self.keys.searchsorted(sought)
        rows: NDArray[np.int64] = np.where(self.keys.take(indices, mode="clip") == sought, indices, -1)
        return rows


@lru_cache(maxsize=128)
def build_row_keys(rows: RowSet, width: int) -> RowKeys:
    return RowKeys(to_row_array(rows, width))
