"""The marginal polytope of a junction tree as sparse matrices, with the beliefs of blocks as rows over it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fomaxent.core.blocks import NO_INSTANCE, BlockProblem, MarginBlock, MeanBlock
from fomaxent.core.errors import DeclinedError
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense import DenseCalibration, DenseTree

MAX_CELLS = 2_000_000
_MIN_CONDITION_SHARE = 1e-6  # of a condition's probability under the facts alone


class BeliefRows(NamedTuple):
    """The beliefs of one block whose condition is possible. The matrices are beliefs by variables."""

    block: MarginBlock | MeanBlock
    indices: Indices  # flat, in the block's arrays by belief
    conditions: Any
    above_low: Any  # the mean minus the bound, times the condition's probability
    above_high: Any
    low: Floats
    high: Floats
    events: Any = None  # of a `MarginBlock`


class TreePolytope:
    """The variables are the possible cells of each clique, and then the probability of each block's conditions."""

    def __init__(self, problem: BlockProblem) -> None:
        facts = tuple(
            replace(block, log_tables=np.where(block.log_tables > -np.inf, 0, -np.inf))
            for block in problem.potentials
            if block.log_tables.min() == -np.inf
        )
        self._problem = replace(problem, potentials=facts)
        self._tree = tree = DenseTree(problem.cardinalities, self._problem.scopes)
        if tree.cell_count > MAX_CELLS:
            raise DeclinedError(f"a repair would range over {tree.cell_count:,} cells; the limit is {MAX_CELLS:,}")
        neutral = (np.zeros((1, *block.conditions.shape[1:])) for block in problem.beliefs)
        calibration = DenseCalibration(tree, [*(block.log_tables for block in facts), *neutral])
        # By clique: each cell's variable, or -1. A clique within one of its children shares that one's variables, with
        # further leading axes: rows of its own would link zones that are otherwise separate.
        self._cells: list[Indices] = []
        self._absorbing: set[int] = set()  # those children
        masses, self._cell_count = [], 0
        for children, logs in zip(tree.children, calibration.compute_clique_log_marginals(), strict=True):
            if hosts := [child for child in children if not tree.cliques[child].separator.other_axes]:
                self._absorbing.add(hosts[0])
                self._cells.append(self._cells[hosts[0]])
                continue
            is_possible = logs[..., 0] > -np.inf
            self._cells.append(
                np.where(is_possible, self._cell_count + is_possible.cumsum().reshape(is_possible.shape) - 1, -1)
            )
            masses.append(np.exp(logs[..., 0][is_possible]))
            self._cell_count += len(masses[-1])
        self._offsets = np.cumsum([0, *(block.instances[..., 0].size for block in problem.beliefs)])
        self.size = self._cell_count + int(self._offsets[-1])
        tables = [list(self._iter_tables(group)) for group in range(len(problem.beliefs))]
        self._sums = sparse.vstack([self._sum_conditions(*pair) for pair in zip(problem.beliefs, tables, strict=True)])
        self.start = self.complete_point(np.concatenate(masses))
        self.beliefs = [self._build_rows(group, table) for group, table in enumerate(tables)]

    def complete_point(self, cells: Any) -> Any:
        """Append the conditions' probabilities to those of the `cells`."""
        return np.append(cells, self._sums.tocsr()[:, : self._cell_count].astype(cells.dtype) @ cells)

    def _build_matrix(self, row_count: int, parts: list[tuple[Any, Any, Any]]) -> Any:
        """Each part has rows, variables and values, which broadcast together. A negative index drops the entry."""
        flat = [[array.ravel() for array in np.broadcast_arrays(*part)] for part in parts]
        rows, columns, values = map(np.concatenate, zip(*flat, strict=True))
        kept = (rows >= 0) & (columns >= 0) & (values != 0)
        return sparse.csr_array((values[kept], (rows[kept], columns[kept])), (row_count, self.size))

    def _iter_tables(self, belief_group: int) -> Iterator[tuple[Indices, Indices, Any]]:
        """For each use of a block in a clique, yield its variables, their conditions, and an aligner of tables."""
        block, group = self._problem.beliefs[belief_group], belief_group + len(self._problem.potentials)
        row_count, condition_count, _ = block.instances.shape
        for clique, cells in zip(self._tree.cliques, self._cells, strict=True):
            for factor in (factor for factor in clique.factors if factor.copies.group == group):
                local, rows = factor.align_table(block.conditions), np.arange(row_count)[factor.copies.indices]
                yield cells, np.where(local < condition_count, rows * condition_count + local, -1), factor.align_table

    def _sum_conditions(self, block: MarginBlock | MeanBlock, tables: list[tuple[Indices, Indices, Any]]) -> Any:
        return self._build_matrix(
            block.instances[..., 0].size, [(conditions, cells, 1) for cells, conditions, _ in tables]
        )

    def _build_rows(self, group: int, tables: list[tuple[Indices, Indices, Any]]) -> BeliefRows:
        block = self._problem.beliefs[group]
        shape, size, width = block.instances.shape, block.instances.size, block.instances.shape[2]
        variables = self._cell_count + self._offsets[group] + np.arange(size) // width
        indices = np.flatnonzero((block.instances.ravel() != NO_INSTANCE) & (self.start[variables] > 0))
        conditions = self._build_matrix(size, [(np.arange(size), variables, 1)])[indices]
        if isinstance(block, MeanBlock):
            above_low, above_high = (
                self._build_matrix(size, [(rows, cells, align(table)) for cells, rows, align in tables])[indices]
                for table in (block.above_low.to_floats(), block.above_high.to_floats())
            )
            return BeliefRows(
                block,
                indices,
                conditions,
                above_low,
                above_high,
                block.low.ravel()[indices],
                block.high.ravel()[indices],
            )
        parts = [
            (np.where((rows >= 0) & (align(block.events) < width), rows * width + align(block.events), -1), cells, 1)
            for cells, rows, align in tables
        ]
        events = self._build_matrix(size, parts)[indices]
        low, high = (np.broadcast_to(bound.to_floats(), shape).ravel()[indices] for bound in (block.low, block.high))
        above_low, above_high = (sparse.csr_array(events - conditions * bound[:, None]) for bound in (low, high))
        return BeliefRows(block, indices, conditions, above_low, above_high, low, high, events)

    def build_equalities(self) -> tuple[Any, Floats]:
        """Return the matrix and the right side that make the cliques agree, sum to 1, and give the conditions."""
        parts: list[tuple[Any, Any, Any]] = []
        right_sides, row_count = [], 0
        for index, (clique, cells) in enumerate(zip(self._tree.cliques, self._cells, strict=True)):
            if index in self._absorbing:
                continue
            shape = (*clique.shape[1:], len(clique.variables))
            rows = row_count + np.arange(math.prod(shape)).reshape(shape)
            parts.append((rows, cells, 1))
            if (parent := self._tree.parents.get(index)) is not None:
                parts.append((rows.reshape(*clique.separator.shape, -1), self._cells[parent], -1))
            right_sides.append(np.full(rows.size, float(parent is None)))
            row_count += rows.size
        condition_count = self.size - self._cell_count
        definitions = self._sums - sparse.eye_array(condition_count, self.size, k=self._cell_count)
        matrix = sparse.vstack([self._build_matrix(row_count, parts), definitions], "csr")
        is_used = np.diff(matrix.indptr) > 0
        return matrix[is_used], np.concatenate([*right_sides, np.zeros(condition_count)])[is_used]

    def build_floors(self, x: Floats) -> Floats:
        """Return the lower bounds of a step from `x`, which keep each condition possible."""
        floors: Floats = np.maximum(x / 10, self.start * _MIN_CONDITION_SHARE) * (
            np.arange(self.size) >= self._cell_count
        )
        return floors

    def round_point(self, x: Floats, total: int) -> Indices:
        """Return integers near `x` times `total` that meet the equalities, by rounding cumulative sums."""
        counts = np.zeros(self._cell_count + 1, np.int64)  # the last takes the impossible cells
        marginals: dict[int, Indices] = {}
        for index, clique in reversed(list(enumerate(self._tree.cliques))):
            cells = self._cells[index]
            shared_axes = tuple(range(cells.ndim - len(clique.shape) - 1))
            cumulative = np.where(cells >= 0, x[cells] + 1e-200, 0).sum(shared_axes).cumsum(axis=0)
            shares = cumulative / np.maximum(cumulative[-1], 1e-300)
            table = np.diff(np.rint(shares * marginals.get(index, total)).astype(np.int64), axis=0, prepend=0)
            if not shared_axes:
                counts[cells] = table
            for child in self._tree.children[index]:
                marginals[child] = table.sum(self._tree.cliques[child].separator.other_axes)
        point: Indices = self.complete_point(counts[:-1])
        return point
