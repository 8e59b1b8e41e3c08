"""Sparse Gaussian elimination with Markowitz pivoting, over any of python-flint's fields."""

import heapq
from collections.abc import Callable, Mapping
from typing import NamedTuple

from fomaxent.core.deadline import check_deadline
from fomaxent.core.rationals import Rational, Vector, compute_dot


class EliminationStep(NamedTuple):
    row_index: int
    column_index: int
    inverse: Rational  # of the pivot
    row: Vector  # without the pivot
    multiples: Vector  # of the row, by the other row that each was added to


class SparseElimination:
    """`rows` and `rows_by_column` hold what is not yet eliminated."""

    def __init__(self, columns: Mapping[int, Vector]) -> None:
        self.rows: dict[int, Vector] = {}
        self.rows_by_column = {j: set(column) for j, column in columns.items()}
        for j, column in columns.items():
            for i, value in column.items():
                self.rows.setdefault(i, {})[j] = value
        self.steps: list[EliminationStep] = []

    def eliminate_pivots(self, accept_pivot: Callable[[int], bool]) -> bool:
        """Return whether the remainder is zero. `accept_pivot` gets each pivot's number of updates, and may stop."""
        rows, rows_by_column = self.rows, self.rows_by_column
        heap = sorted((len(row_indices), j) for j, row_indices in rows_by_column.items())
        singletons = [i for i, row in rows.items() if len(row) == 1]
        while heap and rows:
            if singletons:
                i = singletons.pop()
                if len(rows.get(i, ())) != 1:
                    continue
                (j,) = rows[i]
            else:
                count, j = heapq.heappop(heap)
                if not count or len(rows_by_column.get(j, ())) != count:
                    continue
                check_deadline()
                _, i = min([(len(rows[other]), other) for other in rows_by_column[j]])
                if not accept_pivot((count - 1) * (len(rows[i]) - 1)):
                    return False
            step = self._eliminate_pivot(i, j)
            singletons += [other for other in step.multiples if len(rows[other]) == 1]
            for k in step.row:
                heapq.heappush(heap, (len(rows_by_column[k]), k))
        return True

    def _eliminate_pivot(self, i: int, j: int) -> EliminationStep:
        rows, rows_by_column, row = self.rows, self.rows_by_column, self.rows.pop(i)
        inverse = 1 / row.pop(j)
        multiples = {other: -rows[other].pop(j) * inverse for other in rows_by_column.pop(j) if other != i}
        for k in row:
            rows_by_column[k].remove(i)
        for other, factor in multiples.items() if row else ():
            target = rows[other]
            for k, value in row.items():
                if k not in target:
                    target[k] = factor * value
                    rows_by_column[k].add(other)
                elif total := target[k] + factor * value:
                    target[k] = total
                else:
                    del target[k]
                    rows_by_column[k].remove(other)
        self.steps.append(step := EliminationStep(i, j, inverse, row, multiples))
        return step

    def substitute_back(self, weights: Vector, pivot_weights: Vector) -> Vector:
        """Extend `weights` of the remaining rows, in place, to the same combination of the original rows.

        `pivot_weights` adds the pivot rows, as they were when eliminated.
        """
        for i, _, _, _, multiples in reversed(self.steps):
            if total := compute_dot(multiples, weights, pivot_weights.get(i, 0)):
                weights[i] = total
        return weights
