"""The `WorldSpace` of the `compile` engine, with a dense junction tree in front of the sparse one."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.core.latest_result import LatestResult
from fomaxent.core.logic import Count, Formula
from fomaxent.core.world_space import CountingProblem, Floats, Moments, Parameters, Plan, World
from fomaxent.engines.compile.dense.calibration import DenseCalibration
from fomaxent.engines.compile.dense.graph_tree import FactorGraphTree
from fomaxent.engines.compile.dense.queries import DenseQueries
from fomaxent.engines.compile.dense.states import sample_states
from fomaxent.engines.compile.sparse.junction_tree import JunctionTree
from fomaxent.engines.compile.sparse.space import CompiledSpace
from fomaxent.grounding.factor_graph import FactorGraph
from fomaxent.grounding.ground_circuit import MAX_WORLD_CELLS

MAX_GROUNDINGS = 5_000_000
_MAX_UNPRUNED_CELLS = 2**24
_MAX_LOG_POTENTIAL = 1e4  # beyond this, float64 rounding could reach the ninth digit of a probability


class DenseSpace(CompiledSpace):
    """Answers from `dense` what it suits. The rest needs the sparse tree, whose cost is `sparse_seconds`."""

    def __init__(
        self,
        job: CountingProblem,
        build_tree: Callable[[], JunctionTree],
        build_plan: Callable[[CountingProblem], Plan],
        dense: FactorGraphTree,
        sparse_seconds: float,
    ) -> None:
        super().__init__(job, build_tree, build_plan)
        self._dense, self._budget_seconds = dense, sparse_seconds
        self._queries: LatestResult[Parameters, DenseQueries | None] = LatestResult(np.array_equal)

    @cached_property
    def _tree(self) -> JunctionTree:
        self._budget_seconds = 0
        return self._build_tree()

    def _get_queries(self, theta: Parameters) -> DenseQueries | None:
        """Return None if `theta` needs the sparse tree's extended precision."""
        return self._queries.get_result(theta.copy(), self._build_queries)

    def _build_queries(self, theta: Parameters) -> DenseQueries | None:
        rounded, graph = theta.astype(np.float64), self._dense.graph
        multiplicity = max((group.multiplicities.max() for group in graph.factors), default=1)
        if not np.abs(rounded).max(initial=0) * multiplicity <= _MAX_LOG_POTENTIAL:
            return None
        prior = self._dense.calibrate(rounded)
        return DenseQueries(graph.entries, lambda: prior, partial(self._build_query_tree, prior), MAX_GROUNDINGS)

    def _build_query_tree(self, prior: DenseCalibration, query: FactorGraph) -> FactorGraphTree:
        """Once such trees have cost as much as the sparse one, that is used."""
        if self._budget_seconds <= 0:
            raise DeclinedError("the sparse tree is cheaper for further queries")
        self._budget_seconds -= prior.tree.estimate_total_seconds()
        merged = FactorGraphTree(query, potentials=[*zip(prior.tree.scopes, prior.log_tables, strict=True)])
        max_cells = max(_MAX_UNPRUNED_CELLS, 4 * prior.tree.cell_count)
        if self._dense.graph.constraints and merged.tree.cell_count > max_cells:
            raise DeclinedError("the query widens the tree, which the facts may prune in the sparse one")
        return merged

    def compute_moments(self, theta: Parameters) -> Moments:
        compute_sparse_moments = partial(super().compute_moments, theta)
        if (queries := self._get_queries(theta)) is None:
            return compute_sparse_moments()
        if not (prior := queries.get_prior()).is_possible[0]:
            return Moments.make_unsatisfiable(len(theta))
        return Moments(
            float(prior.log_z[0]),
            lambda: self._dense.compute_log_means(prior),
            lambda directions: compute_sparse_moments().compute_jacobian_product(directions),
        )

    def compute_log_expectations(self, theta: Parameters, counts: Sequence[Count], given: Formula) -> Floats | None:
        if queries := self._get_queries(theta):
            with suppress(DeclinedError):
                return queries.compute_log_expectations(counts, given)
        return super().compute_log_expectations(theta, counts, given)

    def sample_worlds(self, theta: Parameters, size: int, rng: np.random.Generator) -> list[World]:
        entries, queries = self._dense.graph.entries, self._get_queries(theta)
        cell_count = size * entries.vocabulary.count_all_entries()
        if queries is None or not queries.get_prior().is_possible[0] or cell_count > MAX_WORLD_CELLS // 8:
            return super().sample_worlds(theta, size, rng)
        return [entries.to_world(state) for state in sample_states(queries.get_prior(), size, rng).T]
