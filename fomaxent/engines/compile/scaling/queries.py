"""Expectations and distributions under a `BlockFit`, from a junction tree that also covers the query's factors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Count, Formula
from fomaxent.core.numerics import log_sum_by_value
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense import FactorGraphTree
from fomaxent.engines.compile.dense.queries import DenseQueries
from fomaxent.engines.compile.scaling.block_fit import BlockFit
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.factor_graph import FactorGraph, merge_log_potentials

_MAX_JOINT_CELLS = 2**22  # of a marginal that is read as one table


class BlockQueries(DenseQueries):
    """Queries on `fit`, whose variables `entries` numbers. A query that is too wide raises `DeclinedError`."""

    def __init__(self, fit: BlockFit, entries: EntryIndex) -> None:
        super().__init__(entries, lambda: fit.calibration, self._extend_tree)
        self.fit = fit

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockQueries, (self.fit, self.entries)

    def _extend_tree(self, query: FactorGraph, *added: tuple[Indices, Floats]) -> FactorGraphTree:
        return FactorGraphTree(query, potentials=[*((x.scopes, x.log_tables) for x in self.fit.potentials), *added])

    def compute_distribution(self, terms: Sequence[tuple[int, Count]], given: Formula) -> dict[int, float] | None:
        """Return the log-probability of each value of a sum that reads few variables; None if `given` is impossible."""
        graph = self._ground_query((), [count for _, count in terms])
        scope = graph.find_scope()
        shape: list[int] = graph.cardinalities[scope].tolist()
        is_small = not graph.gates and math.prod(shape) <= _MAX_JOINT_CELLS
        largest = sum(abs(c) * self.entries.vocabulary.count_tuples(count.variables) for c, count in terms)
        if not scope or not is_small or largest > 2**53:
            raise DeclinedError(
                f"the sum reads {len(scope):,} variables; the limit is {_MAX_JOINT_CELLS:,} joint values"
            )
        neutral = np.array([scope]), np.zeros((1, *shape))
        tree = self._extend_tree(self._ground_query([given], ()), neutral)
        if not (calibration := tree.calibrate(np.zeros(0))).is_possible[0]:
            return None
        (marginal,) = calibration.compute_factor_log_marginals([len(tree.tree.scopes) - 2]).values()
        logs, coefficients = marginal[0, ..., 0], np.array([c for c, _ in terms], np.float64)
        sums = np.full(logs.shape, coefficients @ graph.constants)
        for variables, table in merge_log_potentials(graph.iter_log_potentials(coefficients)).items():
            sums += np.expand_dims(table, [axis for axis, variable in enumerate(scope) if variable not in variables])
        return log_sum_by_value(sums[logs > -np.inf], logs[logs > -np.inf])
