"""Conditional expectations on a dense junction tree."""

from collections.abc import Callable, Sequence

import numpy as np

from fomaxent.core.latest_result import LatestResult
from fomaxent.core.logic import TRUE, Count, Formula
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense.calibration import UNOBSERVED, DenseCalibration
from fomaxent.engines.compile.dense.graph_tree import FactorGraphTree, sum_feature_terms
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.factor_graph import FactorGraph
from fomaxent.grounding.tabulation import MAX_GROUNDINGS, build_factor_graph


class DenseQueries:
    """Queries on a distribution over the open `entries`, whose calibration `get_prior` returns.

    `build_tree` joins its factors with those of a query's graph, and may decline.
    """

    def __init__(
        self,
        entries: EntryIndex,
        get_prior: Callable[[], DenseCalibration],
        build_tree: Callable[[FactorGraph], FactorGraphTree],
        max_groundings: int = MAX_GROUNDINGS,
    ) -> None:
        self.entries, self._max_groundings = entries, max_groundings
        self.get_prior, self._build_tree = get_prior, build_tree
        self._posterior: LatestResult[Formula, DenseCalibration | None] = LatestResult(frees_first=False)

    def _ground_query(self, facts: Sequence[Formula], counts: Sequence[Count]) -> FactorGraph:
        return build_factor_graph(self.entries, facts, counts, None, self._max_groundings)

    def _calibrate_given(self, given: Formula) -> DenseCalibration | None:
        """Literals are evidence on the prior's tree; return None if they conflict. Other conditions get a new tree."""
        condition = self._ground_query([given], ())
        if condition.gates or not all(group.is_unit for group in condition.constraints):
            return self._build_tree(condition).calibrate(np.zeros(0))
        evidence: Indices = np.full((len(condition.cardinalities), 1), UNOBSERVED)
        for group in condition.constraints:
            evidence[group.scopes] = group.tables.argmax()
        if not condition.check_constraints(evidence)[0]:
            return None
        return self.get_prior().replace_evidence(evidence) if condition.constraints else self.get_prior()

    def compute_log_expectations(self, counts: Sequence[Count], given: Formula) -> Floats | None:
        """Return log E[count | given] for each of `counts`, or None if `given` is impossible."""
        query = self._ground_query((), counts)
        if query.gates or any(group.scopes.shape[1] != 1 for group in query.factors):
            tree = self._build_tree(query if given == TRUE else self._ground_query([given], counts))
            joint = tree.calibrate(np.zeros(len(counts)))
            return tree.compute_log_means(joint) if joint.is_possible[0] else None
        posterior = self._posterior.get_result(given, self._calibrate_given)
        if posterior is None or not posterior.is_possible[0]:
            return None
        logs = posterior.compute_log_marginals([x for group in query.factors for x in group.scopes[:, 0].tolist()])
        offsets = posterior.tree.value_offsets
        marginals = [logs[offsets[group.scopes] + np.arange(group.tables.shape[1])] for group in query.factors]
        return sum_feature_terms(query, marginals)
