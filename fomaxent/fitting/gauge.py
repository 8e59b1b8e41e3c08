"""Exact minimisation of the dual along the directions in which the multipliers of overlapping tables cancel.

Adding t to one table's multipliers at a value of the variables that it shares with another, and subtracting t from the
other's, changes no probability. With intervals the dual is piecewise linear in t, and scaling would move along it only
by the intervals' width in each sweep.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.deadline import get_remaining_seconds
from fomaxent.core.world_space import Floats, Indices

_MAX_PARTNERS = 4  # earlier tables that a table is paired with, for each of its variables
_MAX_PROGRAM_COLUMNS = 100_000
_PROGRAM_PERIOD = 6  # sweeps


class BoundedTable(NamedTuple):
    """Bounds on the probability of every cell. Arrays have the axes of `scope`, and then one for copies."""

    scope: list[int]
    indices: Indices  # of the multipliers
    low: Floats
    high: Floats

    def group_cells(self, shared: set[int]) -> list[NDArray[Any]]:
        """Return the arrays with a row for each value of the variables `shared` and each copy."""
        axes = [*(axis for axis, variable in enumerate(self.scope) if variable in shared), len(self.scope)]
        row_count = math.prod(self.indices.shape[axis] for axis in axes)
        arrays = (self.indices, self.low, self.high)
        return [np.moveaxis(array, axes, range(len(axes))).reshape(row_count, -1) for array in arrays]


class _SignedSums(NamedTuple):
    """Sums of cells that must be equal or 1. Arrays are sums by cells."""

    signs: Floats  # by cell
    indices: Indices
    low: Floats
    high: Floats


def _compute_cost(multipliers: Floats, low: Floats, high: Floats) -> float:
    return -float((multipliers * np.where(multipliers > 0, low, high)).sum())


class GaugeSearch:
    """The shifts of the multipliers of `tables`, among `multiplier_count` in all."""

    def __init__(self, tables: Sequence[BoundedTable], multiplier_count: int) -> None:
        self._tables, self._pairs = tables, list(_iter_pairs(tables))
        self._low, self._high = np.zeros((2, multiplier_count))
        for table in tables:
            self._low[table.indices], self._high[table.indices] = table.low, table.high
        self._call_count = 0

    def shift_multipliers(self, multipliers: Floats) -> float:
        """Lower the dual by changing `multipliers` in place, and return its change."""
        change = math.fsum(_search_pair(pair, multipliers) for pair in self._pairs)
        self._call_count += 1
        is_due = self._pairs and self._call_count % _PROGRAM_PERIOD == 0 and len(multipliers) <= _MAX_PROGRAM_COLUMNS
        return change + self._solve_program(multipliers) if is_due else change

    @cached_property
    def _program(self) -> tuple[Any, Any, Floats]:
        """The solver, matrix and right side for tables within the bounds that agree with each other and sum to 1."""
        import highspy
        from scipy.sparse import csr_array

        totals = [_SignedSums(np.ones(x.indices[..., 0].size), *x.group_cells(set())) for x in self._tables]
        groups = [*self._pairs, *totals]
        lengths = np.concatenate([np.full(len(group.indices), len(group.signs)) for group in groups])
        signs = np.concatenate([np.tile(group.signs, len(group.indices)) for group in groups])
        indices = np.concatenate([group.indices.ravel() for group in groups])
        matrix = csr_array((signs, indices, np.append(0, lengths.cumsum())), (len(lengths), len(self._low)))
        right_side: Floats = 1.0 * (np.arange(len(lengths)) >= sum(len(pair.indices) for pair in self._pairs))
        # The variables are the excess over the lower bounds, in units of a typical width.
        widths = self._high - self._low
        unit = np.median(widths[widths > 0])
        excess, solver = (right_side - matrix @ self._low) / unit, highspy.Highs()
        solver.silent()
        solver.addVars(len(widths), np.zeros(len(widths)), widths / unit)
        solver.addRows(len(lengths), excess, excess, len(signs), matrix.indptr[:-1], indices, signs)
        return solver, matrix, right_side

    def _solve_program(self, multipliers: Floats) -> float:
        """Minimise over all shifts at once, since single pairs can stall at a kink."""
        solver, matrix, right_side = self._program
        solver.setOptionValue("time_limit", solver.getRunTime() + max(0.0, get_remaining_seconds()))
        solver.changeColsCost(len(multipliers), np.arange(len(multipliers)), multipliers)
        solver.run()
        if solver.getModelStatus().name != "kOptimal":
            return 0
        prices = np.array(solver.getSolution().row_dual)
        moved = multipliers - matrix.T @ prices  # the reduced costs
        change = _compute_cost(moved, self._low, self._high) - _compute_cost(multipliers, self._low, self._high)
        if (change := change - float(right_side @ prices)) > -1e-14:
            return 0
        multipliers[:] = np.where(np.abs(moved) < 1e-14, 0, moved)
        return change


def _iter_pairs(tables: Sequence[BoundedTable]) -> Iterator[_SignedSums]:
    """Pair each table with the latest ones that share a variable with it, if either has intervals."""
    users: dict[int, list[int]] = {}
    for index, table in enumerate(tables):
        for earlier in sorted({x for variable in table.scope for x in users.get(variable, [])[-_MAX_PARTNERS:]}):
            shared = set(table.scope) & set(tables[earlier].scope)
            first, second = tables[earlier].group_cells(shared), table.group_cells(shared)
            signs = np.repeat([1.0, -1.0], [first[0].shape[1], second[0].shape[1]])
            pair = _SignedSums(signs, *map(np.hstack, zip(first, second, strict=True)))
            if (pair.low < pair.high).any():
                yield pair
        for variable in table.scope:
            users.setdefault(variable, []).append(index)


def _search_pair(pair: _SignedSums, multipliers: Floats) -> float:
    """Move `multipliers` in place to the nearest minimum, a weighted median. Return the change of the dual."""
    current = multipliers[pair.indices]
    order = np.argsort(kinks := -pair.signs * current)
    first_slope = np.where(pair.signs > 0, -pair.high, pair.low).sum(axis=1, keepdims=True)
    widths = np.take_along_axis(pair.high - pair.low, order, 1)
    slopes = np.hstack([first_slope, first_slope + widths.cumsum(axis=1)])  # before each kink, and after the last
    ends = np.pad(np.take_along_axis(kinks, order, 1), ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    tolerance = 1e-13 * pair.high.sum(axis=1, keepdims=True)
    lower, upper = (
        np.take_along_axis(ends, is_before.sum(axis=1, keepdims=True), 1)
        for is_before in (slopes < -tolerance, slopes <= tolerance)
    )
    shifts = np.nan_to_num(np.clip(0, lower, upper), posinf=0, neginf=0)  # infinite only if the tables conflict
    multipliers[pair.indices] = moved = current + pair.signs * shifts
    return _compute_cost(moved, pair.low, pair.high) - _compute_cost(current, pair.low, pair.high)
