"""The array types and the sparse-matrix operations that the kernels share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fomaxent.core.deadline import iterate_with_deadline
from fomaxent.core.index_arrays import expand_ranges
from fomaxent.core.logic import Count, Linear
from fomaxent.core.world_space import Floats, Indices

type Bits = NDArray[np.uint64]
type Values = NDArray[Any]  # variables by worlds: each value's index in its variable's range

WORD = 64  # bits


def select_value_type(sizes: Indices) -> type[np.signedinteger[Any]]:
    return np.int8 if sizes.max(initial=0) < 64 else np.int32


def expand_csr_rows(starts: Indices, chosen: Indices) -> tuple[Indices, Indices]:
    """Return the entries in the `chosen` compressed rows: each one's index into `chosen`, and its own index."""
    lengths = starts[chosen + 1] - starts[chosen]
    return expand_ranges(starts[chosen], lengths)


def list_neighbours(matrix: Any, rows: Indices) -> tuple[Indices, Indices]:
    """Return the entries in these rows of a CSR `matrix`: each one's index into `rows`, and its column."""
    owners, entries = expand_csr_rows(matrix.indptr, rows)
    return owners, matrix.indices[entries]


def evaluate_in_batches(evaluate: Callable[[Values], Floats], worlds: Values, batch_size: int) -> Floats:
    """Apply `evaluate` to `batch_size` columns of `worlds` at a time, which bounds the memory."""
    starts = iterate_with_deadline(range(0, worlds.shape[1], batch_size))
    return np.hstack([evaluate(worlds[:, start : start + batch_size]) for start in starts])


def build_linear_matrix(sums: Sequence[Linear], counts: Sequence[Count]) -> Any:
    """Return the coefficients of `sums`, as a CSR array of sums by `counts`."""
    columns = {count: index for index, count in enumerate(counts)}
    coefficients = np.array([float(coefficient) for terms in sums for coefficient, _ in terms])
    indices = np.array([columns[count] for terms in sums for _, count in terms], np.intp)
    return csr_array((coefficients, indices, np.cumsum([0, *map(len, sums)])), (len(sums), len(counts)))


def build_incidence_matrix(rows: Indices, columns: Indices, shape: tuple[int, int]) -> Any:
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def repeat_states(states: Values, count: int) -> Values:
    """Return `count` columns, which cycle through those of `states`."""
    return states[:, np.arange(count) % states.shape[1]]
