"""Sum-product calibration of the junction tree at one θ, in log space: the upward and downward passes."""

import math
from collections.abc import Container
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.deadline import check_deadline
from fomaxent.core.numerics import log_sum_by
from fomaxent.engines.compile.semiring import LOG_SUM_PRODUCT
from fomaxent.engines.compile.sparse.layers import JunctionTreeLayer, LayeredTree

_MAX_FLOAT64_LOG = 2000  # log weights past which a float's rounding would show in the others that they are added to
_MIN_PRODUCT = 1e-100
_MANY_MATRICES = 256


def _compute_log_matmul(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any] | None:
    """None if an entry is so small that terms which underflowed might have counted."""
    product = first * second if first.shape[2] == 1 and first.shape[0] > _MANY_MATRICES else first @ second
    return None if product.min() < _MIN_PRODUCT else np.log(product, out=product)


class Calibration:
    """A calibrated junction tree. Each table is scaled to a maximum of 1, so that no digit is lost to a large log Z."""

    def __init__(self, layers: LayeredTree, leaves: NDArray[Any]) -> None:
        """`leaves` are the log weights of the leaves' nodes. They are all finite: an impossible row has no node."""
        self.layers = layers
        count = len(layers.tree.leaves)
        leaf_scales = np.maximum.reduceat(leaves, layers.offsets[:count])
        leaves = leaves - leaf_scales.repeat(layers.widths[:count])
        self.values: NDArray[Any] = np.empty(
            layers.size, np.longdouble if leaves.min() < -_MAX_FLOAT64_LOG else np.float64
        )
        self.values[: layers.leaf_size] = leaves
        self._scales: list[NDArray[Any]] = []  # by layer and table
        self._log_conditionals: dict[JunctionTreeLayer, NDArray[Any]] = {}
        for layer in layers.layers:
            check_deadline()
            logs = self._pass_up_by_matmul(layer) if layer.operands else None
            if logs is None:
                logs, log_conditionals = self._pass_up(layer)
                if not layer.operands:
                    self._log_conditionals[layer] = log_conditionals
            scales = np.maximum.reduceat(logs, layer.table_starts)
            np.subtract(logs, scales.repeat(layer.widths) if len(scales) > 1 else scales, out=self.values[layer.nodes])
            self._scales.append(scales)
        root = self.values[layers.root]
        self._log_root = np.log(np.exp(root).sum())
        self.log_z = np.concatenate([leaf_scales, *self._scales]).sum(dtype=np.longdouble) + self._log_root

    def _pass_up(self, layer: JunctionTreeLayer) -> tuple[NDArray[Any], NDArray[Any]]:
        pairs = layer.multiply_pairs(LOG_SUM_PRODUCT, self.values)
        maxima = layer.reduce_pairs(np.maximum, pairs).copy()
        pairs -= layer.repeat_per_pair(maxima)
        totals = np.log(layer.reduce_pairs(np.add, np.exp(pairs)))
        pairs -= layer.repeat_per_pair(totals)
        return maxima + totals, pairs

    def _get_matrices(self, layer: JunctionTreeLayer, side: int) -> NDArray[Any]:
        assert layer.operands
        operand, nodes = layer.operands[side], self.layers.get_node_slice(layer.tables[1 + side, 0])
        return operand.view_as_stack(np.exp(self.values[nodes])).reshape(operand.shape)

    def _pass_up_by_matmul(self, layer: JunctionTreeLayer) -> NDArray[Any] | None:
        logs = _compute_log_matmul(self._get_matrices(layer, 0), self._get_matrices(layer, 1).swapaxes(1, 2))
        return None if logs is None else logs.ravel()

    def _pass_down_by_matmul(
        self, layer: JunctionTreeLayer, scale: NDArray[Any], marginals: NDArray[Any], requested: Container[int]
    ) -> bool:
        """False where that would lose digits."""
        assert layer.operands
        outside = marginals[layer.nodes] - self.values[layer.nodes]
        outside -= scale
        if outside.max() > -math.log(_MIN_PRODUCT):
            return False
        outside = np.exp(outside, out=outside).reshape(*layer.operands[0].shape[:2], -1)
        for side, table in enumerate(layer.tables[1:, 0].tolist()):
            if table in requested:
                logs = _compute_log_matmul(
                    outside.swapaxes(1, 2) if side else outside, self._get_matrices(layer, 1 - side)
                )
                if logs is None:
                    return False
                nodes = self.layers.get_node_slice(table)
                target = layer.operands[side].view_as_stack(marginals[nodes])
                target[...] = logs.reshape(target.shape)
                marginals[nodes] += self.values[nodes]
        return True

    def get_log_conditionals(self, layer: JunctionTreeLayer) -> NDArray[Any]:
        """The log-probability of each pair, given its node."""
        return self._log_conditionals[layer] if layer in self._log_conditionals else self._pass_up(layer)[1]

    @property
    def log_root(self) -> NDArray[Any]:
        """The log-probability of each row of the root."""
        return np.asarray(self.values[self.layers.root] - self._log_root)

    @cached_property
    def log_marginals(self) -> NDArray[Any]:
        """The log-probability of each node; -inf exactly where no possible world has it."""
        return self.compute_log_marginals(range(len(self.layers.widths)))

    def compute_log_marginals(self, requested: Container[int]) -> NDArray[Any]:
        """The same for the nodes of some tables, which must include all those above them. The rest mean nothing."""
        layers = self.layers
        marginals = np.zeros(layers.size, self.values.dtype)
        marginals[layers.root] = self.log_root
        for layer, scale in zip(reversed(layers.layers), reversed(self._scales), strict=True):
            check_deadline()
            if not any(table in requested for table in map(int, layer.tables[0])):
                continue
            if not (layer.operands and self._pass_down_by_matmul(layer, scale, marginals, requested)):
                pairs = layer.repeat_per_pair(marginals[layer.nodes])
                pairs += self.get_log_conditionals(layer)
                inputs, groups = layers.get_input_nodes(layer)
                marginals[inputs] = log_sum_by(groups, np.concatenate((pairs, pairs)), len(inputs))
        return marginals

    @cached_property
    def log_contributions(self) -> NDArray[Any]:
        """The logarithm of each leaf node's contribution to its count's mean."""
        contributions = self.layers.contributions
        return np.asarray(self.log_marginals[contributions.nodes] + contributions.log_amounts)

    def compute_log_means(self, counts: int) -> NDArray[Any]:
        """log E[count], for each of the `counts` that the factorisation was given."""
        return log_sum_by(self.layers.contributions.counts, self.log_contributions, counts)

    def compute_pair_log_marginals(self, layer: JunctionTreeLayer) -> NDArray[Any]:
        """The log-probability of each pair of a layer."""
        return np.asarray(layer.repeat_per_pair(self.log_marginals[layer.nodes]) + self.get_log_conditionals(layer))
