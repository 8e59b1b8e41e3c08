"""Forward-mode differentiation of a calibrated junction tree."""

from typing import Any

import numpy as np

from fomaxent.core.deadline import check_deadline
from fomaxent.core.numerics import compute_shares
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.sparse.calibration import Calibration
from fomaxent.engines.compile.sparse.layers import JunctionTreeLayer

_MAX_BATCH_CELLS = 1_500_000  # nodes times directions in one sweep, so that it stays in the cache


class TangentPropagator:
    """Forward-mode derivatives of the leaves' log-probabilities in their log weights.

    A node's log value changes by `inside`, the mean tangent below it, and its log-probability by that plus `outside`.
    Both are averages under conditional probabilities, so nothing underflows.
    """

    def __init__(self, calibration: Calibration) -> None:
        self._layers = layers = calibration.layers
        self._steps = [self._build_layer_matrices(calibration, layer) for layer in layers.layers]
        self.batch_size = max(4, _MAX_BATCH_CELLS // layers.size)  # directions

    def _build_layer_matrices(self, calibration: Calibration, layer: JunctionTreeLayer) -> tuple[Any, Indices, Any]:
        from scipy.sparse import csr_array

        check_deadline()
        size, pattern = self._layers.size, layer.sparsity_pattern
        probabilities = np.exp(calibration.get_log_conditionals(layer)).astype(np.float64).repeat(2)
        up = csr_array((probabilities, *pattern.up), shape=(len(layer.starts), 2 * size))
        given_input = compute_shares(
            calibration.compute_pair_log_marginals(layer)[pattern.pairs], calibration.log_marginals[pattern.reader]
        )
        down = csr_array((given_input.repeat(2), *pattern.down), shape=(len(pattern.inputs), 2 * size))
        return up, size + pattern.inputs, down

    def __call__(self, tangents: Floats) -> Floats:
        """From leaves' nodes by directions to the same."""
        layers = self._layers
        both = np.zeros((2 * layers.size, *tangents.shape[1:]))
        inside, outside = both[: layers.size], both[layers.size :]
        inside[: layers.leaf_size] = tangents
        for layer, (up, _, _) in zip(layers.layers, self._steps, strict=True):
            inside[layer.nodes] = up @ both
        check_deadline()
        outside[layers.root] = -inside[layers.root]
        for _, inputs, down in reversed(self._steps):
            both[inputs] = down @ both
        return inside[: layers.leaf_size] + outside[: layers.leaf_size]
