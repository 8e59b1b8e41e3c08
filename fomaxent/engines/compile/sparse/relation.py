"""Relational joins of sparse tables: which rows of two tables combine into which row of their product.

Nothing here depends on a variable's name or a weight, so isomorphic cliques share one `JoinProduct`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import find_unique_rows, join_sorted_keys
from fomaxent.core.world_space import Indices
from fomaxent.engines.compile.running_sums import STRIDE, SumWindow, select_integer_type

type ChargeRows = Callable[[int], None]  # receives each number of rows before they are listed, and may decline

KEY_BITS = 62
MATRIX_PAIRS = 2048  # from which a join is worth array operations of its own
_LOOKUP = 4096  # entries of a table that decodes several digits at once


def _compute_strides(sizes: Sequence[int]) -> list[int]:
    strides = [1] * (len(sizes) + 1)
    for index in reversed(range(len(sizes))):
        strides[index] = strides[index + 1] * sizes[index]
    if strides[0] >> KEY_BITS:
        raise DeclinedError(f"a table over {len(sizes)} variables would exceed the limit of 2^{KEY_BITS} rows")
    return strides[1:]


def _compute_outer_sum(vectors: Sequence[Indices], last: Indices | None = None) -> Indices:
    """The sum of one entry from each vector and from `last`, for every choice, with the last varying fastest."""
    total = np.zeros(1, np.intp) if last is None else last
    for vector in reversed(vectors):
        total = np.add.outer(vector, total).ravel()
    return total


class Relation:
    """Rows of digits, each packed in a mixed-radix key. With every row present, no key is stored."""

    __slots__ = ("keys", "size", "sizes")

    def __init__(self, sizes: tuple[int, ...], keys: Indices | None = None) -> None:
        self.sizes = sizes
        self.size = math.prod(sizes) if keys is None else len(keys)
        self.keys = None if self.size == math.prod(sizes) else keys  # ascending

    def project_rows(self, weights: Sequence[int]) -> Indices:
        """Σ weight · digit, for each row."""
        vectors = [np.arange(size) * weight for size, weight in zip(self.sizes, weights, strict=True)]
        if self.keys is None:
            return _compute_outer_sum(vectors)
        total, keys = np.zeros(self.size, np.intp), self.keys
        while vectors:
            group = [vectors.pop()]
            while vectors and math.prod(map(len, group)) * len(vectors[-1]) <= _LOOKUP:
                group.insert(0, vectors.pop())
            lookup = _compute_outer_sum(group)
            higher = keys // len(lookup)
            total += lookup[keys - higher * len(lookup)]
            keys = higher
        return total

    def get_digits(self, column: int, rows: Indices | None = None) -> Indices:
        """One column, of all rows or of these."""
        rows = np.arange(self.size) if rows is None else rows
        keys = rows if self.keys is None else self.keys[rows]
        return keys // math.prod(self.sizes[column + 1 :]) % self.sizes[column]


class ColumnRefinement(NamedTuple):
    """The two sides tell different values of a variable apart: each side's digit, by the product's digit."""

    left: tuple[int, ...]
    right: tuple[int, ...]


class ColumnAddition(NamedTuple):
    """Both sides hold part of a sum: each side's states, ascending, by its digit."""

    left: tuple[int, ...]
    right: tuple[int, ...]
    window: SumWindow


# A column's index in the left and in the right table (-1 for none), whether it is kept or summed out, and its kind.
# The shared columns come first, then the left's own, then the right's.
type Column = tuple[int, int, bool, ColumnRefinement | ColumnAddition | None]


class MatrixOperand(NamedTuple):
    """A full table as a stack of matrices: by the columns that both sides keep, by its own, by those summed out."""

    sizes: tuple[int, ...]
    axes: tuple[int, ...]
    shape: tuple[int, int, int]

    def view_as_stack(self, rows: NDArray[Any]) -> NDArray[Any]:
        """A view of one value for each row, with an axis for each column, in the order of the stack."""
        return rows.reshape(self.sizes).transpose(self.axes)


@dataclass(eq=False)
class JoinProduct:
    """Pairs of a left and a right row, grouped by the result's row that they are summed into."""

    result: Relation
    size: int  # how many pairs
    pair_counts: Indices | int  # how many for each row of the result, or for every one
    pairs: Callable[[int, int], tuple[Indices, Indices]]  # each side's rows, counted from these offsets
    states: dict[int, tuple[int, ...]] = field(default_factory=dict)  # by column, for each addition
    operands: tuple[MatrixOperand, MatrixOperand] | None = None  # where it is a large product of matrices

    @cached_property
    def local_pairs(self) -> tuple[Indices, Indices]:
        return self.pairs(0, 0)


def join_relations(left: Relation, right: Relation, columns: Sequence[Column], charge_rows: ChargeRows) -> JoinProduct:
    sizes = [
        len(kind.left) if isinstance(kind, ColumnRefinement) else left.sizes[a] if a >= 0 else right.sizes[b]
        for a, b, _, kind in columns
    ]
    if (
        left.keys is None
        and right.keys is None
        and not any(isinstance(column[3], ColumnAddition) for column in columns)
    ):
        return _join_dense((left, right), columns, sizes)
    return _join_sparse((left, right), columns, sizes, charge_rows)


def _join_dense(sides: tuple[Relation, Relation], columns: Sequence[Column], sizes: list[int]) -> JoinProduct:
    """The pairs follow from the strides, so they are not listed until a pass needs them."""
    order = sorted(range(len(columns)), key=lambda index: not columns[index][2])

    def list_rows(side: int, offset: int) -> Indices:
        strides, vectors = [*_compute_strides(sides[side].sizes), 0], []
        run_size = run_stride = 1  # adjacent columns whose strides continue each other are one longer column
        for index in order:
            left, right, _, kind = columns[index]
            stride = strides[right if side else left]
            if kind is None and run_stride == stride * sizes[index]:
                run_size, run_stride = run_size * sizes[index], stride
                continue
            if run_size > 1:
                vectors.append(np.arange(run_size) * run_stride)
            run_size, run_stride = sizes[index] if kind is None else 1, stride
            if kind is not None:
                vectors.append(np.array(kind[side]) * stride)
        return _compute_outer_sum(vectors, np.arange(run_size) * run_stride + offset)

    result = Relation(tuple(size for size, column in zip(sizes, columns, strict=True) if column[2]))
    size = math.prod(sizes)
    product = JoinProduct(
        result, size, size // result.size, lambda first, second: (list_rows(0, first), list_rows(1, second))
    )
    if size >= MATRIX_PAIRS and all(kind is None and (kept or min(a, b) >= 0) for a, b, kept, kind in columns):
        product.operands = _build_operand(sides[0], 0, columns), _build_operand(sides[1], 1, columns)
    return product


def _build_operand(relation: Relation, side: int, columns: Sequence[Column]) -> MatrixOperand:
    groups: tuple[list[int], ...] = ([], [], [])
    for left, right, kept, _ in columns:
        if (index := right if side else left) >= 0:
            groups[2 if not kept else 0 if min(left, right) >= 0 else 1].append(index)
    stack, own, summed = (math.prod(relation.sizes[index] for index in group) for group in groups)
    return MatrixOperand(relation.sizes, (*groups[0], *groups[1], *groups[2]), (stack, own, summed))


def _find_equal_pairs(first: Indices, second: Indices, charge_rows: ChargeRows) -> tuple[Indices, Indices]:
    """Every pair of indices at which the two arrays are equal."""
    if len(first) < len(second):
        return _find_equal_pairs(second, first, charge_rows)[::-1]
    order = np.argsort(second)
    rows, matched = join_sorted_keys(second[order], first, first, charge_rows)
    return rows, order[matched]


class _JoinSide:
    """A table's rows, each repeated for every finer digit that it stands for."""

    def __init__(self, relation: Relation, side: int, columns: Sequence[Column], charge_rows: ChargeRows) -> None:
        self.relation = relation
        self.column_indices = [right if side else left for left, right, _, _ in columns]
        self.rows: NDArray[Any] = np.arange(relation.size, dtype=np.int32)  # a product keeps two for each pair
        self.finer: dict[int, Indices] = {}
        for column, (_, _, _, kind) in enumerate(columns):
            if isinstance(kind, ColumnRefinement):
                copies, digits = _find_equal_pairs(
                    relation.get_digits(self.column_indices[column], self.rows), np.array(kind[side]), charge_rows
                )
                self.rows = self.rows[copies]
                self.finer = {**{other: old[copies] for other, old in self.finer.items()}, column: digits}

    def project_rows(self, weights: dict[int, int]) -> Indices:
        """Σ weight · digit over these columns of the product."""
        own = {self.column_indices[column]: weight for column, weight in weights.items() if column not in self.finer}
        total = self.relation.project_rows([own.get(index, 0) for index in range(len(self.relation.sizes))])
        if self.finer:
            total = total[self.rows] + sum(digits * weights.get(column, 0) for column, digits in self.finer.items())
        return total


def _join_sparse(
    sides: tuple[Relation, Relation], columns: Sequence[Column], sizes: list[int], charge_rows: ChargeRows
) -> JoinProduct:
    def map_strides(chosen: list[int]) -> dict[int, int]:
        return dict(zip(chosen, _compute_strides([sizes[column] for column in chosen]), strict=True))

    left, right = (_JoinSide(relation, side, columns, charge_rows) for side, relation in enumerate(sides))
    additions = {column: kind for column, (_, _, _, kind) in enumerate(columns) if isinstance(kind, ColumnAddition)}
    shared = map_strides([c for c, (a, b, _, _) in enumerate(columns) if min(a, b) >= 0 and c not in additions])
    first, second = _find_equal_pairs(left.project_rows(shared), right.project_rows(shared), charge_rows)

    def add_states(column: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        left_states, right_states, window = additions[column]
        kind = select_integer_type(STRIDE * max(window.high + 1, window.low, *left_states[-1:], *right_states[-1:]))
        states: NDArray[Any] = np.array(left_states, kind)[left.project_rows({column: 1})][first]
        return window.merge_decided_states(
            states + np.array(right_states, kind)[right.project_rows({column: 1})][second]
        )

    sums: dict[int, NDArray[Any]] = {}
    for column in additions:
        charge_rows(len(first))
        sums[column], possible = add_states(column)
        if not possible.all():
            first, second = first[possible], second[possible]
            sums = {other: values[possible] for other, values in sums.items()}
    states: dict[int, tuple[int, ...]] = {}
    for column, values in sums.items():
        representatives, sums[column] = find_unique_rows([values], len(values))
        distinct = values[representatives]
        states[column], sizes[column] = tuple(distinct.tolist()), max(1, len(distinct))

    kept = map_strides([c for c, column in enumerate(columns) if column[2]])
    keys = left.project_rows({c: w for c, w in kept.items() if columns[c][0] >= 0 and c not in sums})[first]
    keys += right.project_rows({c: w for c, w in kept.items() if columns[c][0] < 0})[second]
    for column, digits in sums.items():
        keys += digits * kept.get(column, 0)
    is_short = math.prod(sizes[column] for column in kept) <= 2**16
    order = np.argsort(keys.astype(np.uint16), kind="stable") if is_short else np.argsort(keys)  # a radix sort
    keys, lefts, rights = keys[order], left.rows[first[order]], right.rows[second[order]]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    result = Relation(tuple(sizes[column] for column in kept), keys[starts])
    return JoinProduct(
        result, len(keys), np.diff(starts, append=len(keys)), lambda a, b: (lefts + a, rights + b), states
    )
