"""A factor graph's gates and hard constraints as clauses."""

import numpy as np

from fomaxent.core.world_space import Indices
from fomaxent.grounding.cnf import ClauseBuilder
from fomaxent.grounding.factor_graph import FactorGraph
from fomaxent.grounding.gates import FALSE_LITERAL


class GraphCnf(ClauseBuilder):
    """The clauses of `graph`. `literals` has the SAT literal of each value, with the ranges one after another."""

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__()
        self._declare_variables(graph.entries.cardinalities.tolist())
        self.literals = self.add_graph(graph)

    def add_graph(self, graph: FactorGraph) -> Indices:
        """Add the clauses of a graph over the same entries. Return its `literals`."""
        offsets = np.cumsum(graph.cardinalities) - graph.cardinalities
        literals = np.pad(self._value_literals, (0, 2 * (len(offsets) - len(self._value_starts))))
        for layer in graph.gates:
            weights = np.abs(layer.coefficients)
            signed = literals[offsets[layer.variables] + layer.values] * np.sign(layer.coefficients)
            shifts, totals = (
                np.add.reduceat(part, layer.starts) for part in (weights * (layer.coefficients < 0), weights)
            )
            lows, highs = np.maximum(layer.low + shifts, 0).tolist(), np.minimum(layer.high + shifts, totals).tolist()
            terms = list(zip(weights.tolist(), signed.tolist(), strict=True))
            by_gate = (terms[span] for span in layer.list_spans())
            outputs = np.array(list(map(self.encode_threshold, by_gate, lows, highs, strict=True)))
            literals[offsets[layer.outputs]], literals[offsets[layer.outputs] + 1] = -outputs, outputs
        self.clauses += [[FALSE_LITERAL]] * graph.has_conflict
        for group in graph.constraints:
            for table, *cell in np.argwhere(~group.tables).tolist():
                scopes = group.scopes if len(group.tables) == 1 else group.scopes[table : table + 1]
                self.clauses += (-literals[offsets[scopes] + cell]).tolist()
        return literals
