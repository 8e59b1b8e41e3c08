"""Ranges, products, distinct rows and joins on integer arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def expand_ranges(starts: NDArray[Any], lengths: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the concatenated ranges of `lengths` integers from `starts`: each integer's range index, and its value."""
    rows = np.arange(len(lengths)).repeat(lengths)
    firsts = (starts * (lengths > 0)).astype(np.int64, copy=False) - lengths.cumsum() + lengths
    values: NDArray[Any] = firsts.take(rows)
    values += np.arange(len(rows))
    return rows, values


def list_tuples(sizes: Sequence[int], dtype: type = np.int64) -> NDArray[Any]:
    """Return the Cartesian product of ranges of these `sizes`, in row-major order, with a row for each coordinate."""
    grid: NDArray[Any] = np.indices(sizes, dtype)
    return grid.reshape(len(sizes), math.prod(sizes))


def select_largest(indices: NDArray[Any], scores: NDArray[Any], max_count: int) -> NDArray[Any]:
    """Return the at most `max_count` of `indices` that have the largest `scores`, in no particular order."""
    if len(indices) <= max_count:
        return indices
    largest: NDArray[np.intp] = np.argpartition(-scores[indices], max_count)[:max_count]
    selected: NDArray[Any] = indices[largest]
    return selected


def _rank_keys(keys: NDArray[np.int64], span: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return one index for each distinct value of `keys`, which are below `span`, and the rank of each key."""
    indices = np.arange(len(keys))
    if span <= 4 * len(keys) + 64:  # a table is faster than a sort
        table = np.full(span, -1)
        table[keys] = indices
        (seen,) = (table >= 0).nonzero()
        representatives: NDArray[np.int64] = table.take(seen)
        table[seen] = indices[: len(seen)]
        return representatives, table.take(keys)
    if span.bit_length() + (index_bits := len(keys).bit_length()) < 63:  # `sort` is faster than `argsort`
        packed: NDArray[np.int64] = np.sort(keys << index_bits | indices)
        order, ordered = packed & (1 << index_bits) - 1, packed >> index_bits
    else:
        ordered = keys[order := np.argsort(keys)]
    is_first = np.append(True, ordered[1:] != ordered[:-1])
    ranks = np.empty_like(order)
    ranks[order] = np.cumsum(is_first) - 1
    return order[is_first], ranks


def find_unique_rows(columns: Sequence[NDArray[Any]], row_count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the index of one row of each distinct tuple in the integer `columns`, in lexicographic order, and each
    row's rank among those tuples.
    """
    keys, span = np.zeros(row_count, np.int64), 1
    if row_count <= 1:
        return keys, keys.copy()
    for column in columns:
        lower = int(column.min())
        if (width := int(column.max()) - lower + 1) == 1:
            continue
        if (span > 1 and width > 1 << 31) or width >= 1 << 62 or column.dtype in (object, np.uint64):
            column, lower, width = np.unique(column, return_inverse=True)[1], 0, row_count
        if span * width >= 1 << 62:
            representatives, keys = _rank_keys(keys, span)
            span = len(representatives)
        keys *= width
        keys += np.subtract(column, lower, dtype=np.int64) if lower else column
        span *= width
    return _rank_keys(keys, span)


def group_equal_rows(columns: Sequence[NDArray[Any]], row_count: int, min_size: int = 1) -> list[NDArray[np.int64]]:
    """Return the ascending indices of each set of at least `min_size` equal rows of the integer `columns`."""
    ranks = find_unique_rows(columns, row_count)[1]
    sizes: NDArray[np.int64] = np.bincount(ranks)
    order: NDArray[np.int64] = np.argsort(ranks.astype(np.min_scalar_type(len(sizes))), kind="stable")
    stops, is_kept = sizes.cumsum(), sizes >= min_size
    return [order[stop - size : stop] for stop, size in zip(stops[is_kept], sizes[is_kept], strict=True)]


def join_sorted_keys(
    keys: NDArray[Any], lows: NDArray[Any], highs: NDArray[Any], check_size: Callable[[int], None]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return all index pairs i, j with lows[i] <= keys[j] <= highs[i]. `check_size` first receives their number."""
    starts = keys.searchsorted(lows)
    lengths = keys.searchsorted(highs, "right") - starts
    check_size(int(lengths.sum()))
    return expand_ranges(starts, lengths)
