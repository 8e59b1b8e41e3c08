"""Sparse LU factorisation over the rationals."""

from collections.abc import Mapping, Sequence
from typing import Any

from flint import fmpq_mat

from fomaxent.core.rationals import ZERO, Vector, add_multiple, compute_dot
from fomaxent.fitting.sparse_elimination import SparseElimination

_MAX_FILL_PER_ROW = 4  # of one pivot; beyond it, the rest of the matrix counts as dense


class RationalLu:
    """An LU factorisation by sparse pivots; flint solves the remaining dense kernel.

    A singular matrix raises ZeroDivisionError, here or at the first solve.
    """

    def __init__(self, columns: Mapping[int, Vector]) -> None:
        self._elimination = elimination = SparseElimination(columns)
        self._rows, self._columns = elimination.rows, elimination.rows_by_column
        if len(self._rows) != len(columns):
            raise ZeroDivisionError
        elimination.eliminate_pivots(lambda update_count: update_count <= _MAX_FILL_PER_ROW * len(self._rows))
        if not all(self._columns.values()):
            raise ZeroDivisionError
        entries = [row.get(j, ZERO) for row in self._rows.values() for j in self._columns]
        self._kernel = fmpq_mat(len(self._rows), len(self._rows), entries)

    def solve_system(self, rhs: Vector) -> Vector:
        """x, by column, with A x = rhs."""
        rest = dict(rhs)
        for i, _, _, _, multiples in self._elimination.steps:
            if multiples and i in rest:
                add_multiple(rest, rest[i], multiples)
        x = _solve_dense(self._kernel, rest, list(self._rows), list(self._columns))
        for i, j, inverse, row, _ in reversed(self._elimination.steps):
            if value := (rest.get(i, ZERO) - compute_dot(row, x) if row else rest.get(i)):
                x[j] = value * inverse
        return x

    def solve_transposed(self, rhs: Vector) -> Vector:
        """y, by row, with y A = rhs."""
        rest = dict(rhs)
        scaled: Vector = {}
        for i, j, inverse, row, _ in self._elimination.steps:
            if j in rest:
                scaled[i] = rest[j] * inverse
                add_multiple(rest, -scaled[i], row)
        y = _solve_dense(self._kernel.transpose(), rest, list(self._columns), list(self._rows))
        return self._elimination.substitute_back(y, scaled)


def _solve_dense(matrix: Any, rhs: Vector, equations: Sequence[int], unknowns: Sequence[int]) -> Vector:
    if not equations:
        return {}
    solution = matrix.solve(fmpq_mat(len(equations), 1, [rhs.get(i, ZERO) for i in equations]))
    return {key: value for key, value in zip(unknowns, solution.entries(), strict=True) if value}
