"""Inference in one Markov network for many rows of evidence at once."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.table_slices import sum_table_slices
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense import UNOBSERVED, DenseCalibration, DenseTree

type Potentials = dict[tuple[int, ...], Floats]  # log tables by scope

_MAX_SLICE_CELLS = 2**21
_CELLS_PER_CALL = 2000  # the overhead of one numpy call, in array elements


class RowNetwork:
    """Log `potentials` over variables of the given `sizes`, which answer for the variables in `scope`.

    The evidence has a row for each of `observed`, where -1 stands for a leaf that is no variable.
    """

    def __init__(self, sizes: Indices, potentials: Potentials, observed: Sequence[int], scope: Sequence[int]) -> None:
        self.sizes, self.observed, self.scope = sizes, np.array(observed, np.int64), list(scope)
        self.potentials = [(tuple(scope), np.zeros(sizes[self.scope])), *potentials.items()]
        self.tree = DenseTree(sizes, [np.array([variables], np.int64) for variables, _ in self.potentials])
        self.grid_size = math.prod(sizes[self.scope].tolist())

    def iter_log_joints(self, cells: NDArray[Any]) -> Iterator[tuple[Indices, Floats]]:
        """Yield some rows at a time, with log P(values of `scope`, the row's cells) as values by those rows."""
        prior = DenseCalibration(self.tree, [table[None] for _, table in self.potentials])
        if (log_z := prior.log_z[0]) == -np.inf:  # the base's evidence is impossible
            return
        evidence = np.full((len(self.sizes), cells.shape[1]), UNOBSERVED, cells.dtype)
        evidence[self.observed[self.observed >= 0]] = cells[self.observed >= 0]
        # The junction tree sums over observed variables too, so a frequent pattern with few others is sliced instead.
        is_hidden = evidence == UNOBSERVED
        representatives, patterns = find_unique_rows(list(np.packbits(is_hidden, axis=0)), cells.shape[1])
        is_pending = np.ones(cells.shape[1], bool)
        budgets = np.bincount(patterns) * self.tree.cell_count - _CELLS_PER_CALL * 10 * len(self.potentials)
        for pattern in np.flatnonzero(budgets > 0).tolist():
            hidden = np.flatnonzero(is_hidden[:, representatives[pattern]]).tolist()
            size, rows = math.prod(self.sizes[hidden].tolist()), np.flatnonzero(patterns == pattern)
            if set(hidden) >= set(self.scope) and 4 * size * len(rows) < budgets[pattern] and size < _MAX_SLICE_CELLS:
                is_pending[rows], free_sizes = False, {v: int(self.sizes[v]) for v in (*self.scope, *hidden)}
                for batch in np.array_split(rows, math.ceil(len(rows) * size / _MAX_SLICE_CELLS)):
                    joint = sum_table_slices(self.potentials, free_sizes, evidence, batch)
                    yield batch, np.logaddexp.reduce(joint.reshape(self.grid_size, -1, len(batch)), axis=1) - log_z
        for start in range(0, len(rows := np.flatnonzero(is_pending)), self.tree.batch_size):
            batch = rows[start : start + self.tree.batch_size]
            posterior = prior.replace_evidence(np.ascontiguousarray(evidence[:, batch]))
            logs = posterior.compute_factor_log_marginals([0])[0].reshape(self.grid_size, len(batch))
            yield batch, logs + (posterior.log_z - log_z)
