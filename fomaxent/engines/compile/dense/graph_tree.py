"""The dense junction tree of a `FactorGraph`, in terms of its parameters and features."""

from collections.abc import Iterable, Sequence

import numpy as np

from fomaxent.core.numerics import log_sum_by
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense.calibration import DenseCalibration
from fomaxent.engines.compile.dense.gate_expansion import expand_gates
from fomaxent.engines.compile.dense.tree import DenseTree
from fomaxent.grounding.factor_graph import FactorGraph


class FactorGraphTree:
    """`tree` has the graph's variables, then the partial sums of its gates.

    Its groups are the graph's constraints, the graph's factors, the gates' transitions, `potentials` (further
    scopes with their log tables), and one constant.
    """

    def __init__(self, graph: FactorGraph, potentials: Sequence[tuple[Indices, Floats]] = ()) -> None:
        self.graph = graph
        cardinalities, transitions = expand_gates(graph)
        transitions += potentials
        self._transition_tables = [table for _, table in transitions]
        scopes = [group.scopes for group in (*graph.constraints, *graph.factors)]
        scopes += [*(scope for scope, _ in transitions), np.zeros((1, 0), np.int64)]
        self.tree = DenseTree(cardinalities, scopes)

    def build_log_tables(self, theta: Floats) -> list[Floats]:
        constant = np.array([-np.inf if self.graph.has_conflict else theta @ self.graph.constants])
        return [*(table for _, table in self.graph.iter_log_potentials(theta)), *self._transition_tables, constant]

    def calibrate(self, theta: Floats) -> DenseCalibration:
        return DenseCalibration(self.tree, self.build_log_tables(theta))

    def compute_log_means(self, calibration: DenseCalibration) -> Floats:
        """Return the logarithm of each feature's expected count."""
        start = len(self.graph.constraints)
        marginals = calibration.compute_factor_log_marginals(range(start, start + len(self.graph.factors)))
        return sum_feature_terms(self.graph, [marginal[..., 0] for marginal in marginals.values()])


def sum_feature_terms(graph: FactorGraph, log_marginals: Iterable[Floats]) -> Floats:
    """Return the log means of the features, from the `log_marginals` of each group of `graph.factors`."""
    with np.errstate(divide="ignore"):
        features, logs = [np.arange(len(graph.constants))], [np.log(graph.constants)]
    for group, marginal in zip(graph.factors, log_marginals, strict=True):
        cells = np.broadcast_to(group.tables, marginal.shape)
        terms: Floats = marginal + np.log(group.multiplicities).reshape(-1, *[1] * (cells.ndim - 1))
        features.append(cells[cells >= 0])
        logs.append(terms[cells >= 0])
    return log_sum_by(np.concatenate(features), np.concatenate(logs), len(graph.constants))
