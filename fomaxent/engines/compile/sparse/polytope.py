"""The marginal polytope, as local consistency on the junction tree."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from fomaxent.core import logic
from fomaxent.core.logic import Formula
from fomaxent.core.world_space import Floats, Indices, Polytope
from fomaxent.engines.compile.sparse.calibration import Calibration
from fomaxent.engines.compile.sparse.junction_tree import UNIT
from fomaxent.engines.compile.sparse.layers import LayeredTree
from fomaxent.engines.compile.sparse.node_decoder import NodeDecoder
from fomaxent.grounding import Grounding

_PENALTY = -1e9  # a log weight that no number of worlds makes up for


def build_local_polytope(grounding: Grounding, layers: LayeredTree) -> Polytope:
    """One unknown for each pair that a world has. The pairs of a node weigh as much as the pairs that read it."""
    possible = np.flatnonzero(_compute_pair_log_marginals(layers, np.zeros(layers.leaf_size)) > -np.inf)
    left, right = np.concatenate([layer.pairs() for layer in layers.layers], axis=1)[:, possible]
    result = np.concatenate(
        [layer.repeat_per_pair(np.arange(layer.nodes.start, layer.nodes.stop)) for layer in layers.layers]
    )

    def build_incidence(nodes: Indices) -> csr_array:
        return csr_array((np.ones(len(nodes)), (nodes, np.arange(len(nodes)))), shape=(layers.size, len(nodes)))

    reads, inner = build_incidence(left) + build_incidence(right), np.unique(result[possible])
    counts = layers.build_count_matrix(layers.contributions.amounts, len(grounding.features))

    def exclude_pairs(chosen: Sequence[int]) -> tuple[Formula, ...]:
        # Excluding leaf nodes gives shorter formulas, and implies most of the excluded pairs.
        others = np.ones(len(possible))
        others[list(chosen)] = 0
        excluded = ((reads @ others == 0) & (reads.sum(axis=1) > 0))[: layers.leaf_size]
        excluded[UNIT] = False
        implied = _compute_pair_log_marginals(layers, np.where(excluded, _PENALTY, 0))[possible] < _PENALTY / 2
        groups = [[node] for node in np.flatnonzero(excluded).tolist()] + [
            [left[i], right[i]] for i in chosen if not implied[i]
        ]
        decoder = NodeDecoder(grounding, layers)
        conjunctions = (
            logic.make_and(dict.fromkeys(f for node in nodes for f in decoder.decode_node(node))) for nodes in groups
        )
        return tuple(dict.fromkeys(map(logic.make_not, conjunctions)))

    rhs = (inner == layers.root.start).astype(np.float64)
    return Polytope(
        (build_incidence(result[possible]) - reads)[inner], rhs, counts @ reads[: layers.leaf_size], exclude_pairs
    )


def _compute_pair_log_marginals(layers: LayeredTree, leaves: Floats) -> Floats:
    """Each pair's log-probability, less the penalty if even the best world pays one."""
    calibration = Calibration(layers, leaves)
    logs = np.concatenate(list(map(calibration.compute_pair_log_marginals, layers.layers)))
    return np.asarray(logs + min(0, calibration.log_z))
