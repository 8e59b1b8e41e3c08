"""The first and second derivatives of a circuit in log space, by automatic differentiation.

The forward pass gives each row's share of its node. The backward pass gives each node's flow: its expected multiplicity
in a world, which at a variable is the feature's mean. Both are ratios, so log Z never enters them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from fomaxent.core.deadline import check_deadline
from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.world_space import Floats, Parameters
from fomaxent.engines.lifted.circuit import Ints
from fomaxent.engines.lifted.circuit_layers import LayeredCircuit
from fomaxent.engines.lifted.forward_pass import CANCELLATION_FLOOR, ForwardPass, LazyShares
from fomaxent.engines.lifted.log_number_formats import EPSILON, FixedPointLogs, FloatLogs
from fomaxent.engines.lifted.node_rows import CircuitLayer, NodeRows

_MAX_ROUNDING_ERROR = 2e-13  # for long doubles; divided by 50 where terms cancel
_MAX_LOG_CANCELLATION, _LOG_NEGLIGIBLE = 16.0, -23.0  # about 1e7 and 1e-10
_MAX_ROW_ERROR = 1e-11  # below which a row's error is taken to be the root's
_MAX_TANGENT_ENTRIES = 4_000_000


@dataclass(frozen=True)
class _LayerEdges:
    """The entries of a layer whose children depend on a variable."""

    rows: Ints
    powers: Floats
    targets: Ints  # the distinct children
    target_indices: Ints  # of each entry's child among them


class LogSpaceEvaluator:
    """An evaluator of a layered circuit, which caches what does not depend on θ."""

    def __init__(self, layers: LayeredCircuit) -> None:
        self.layers = layers
        self._extended, self._fixed = FloatLogs(layers, np.longdouble), FixedPointLogs(layers)

    def evaluate_at(self, theta: Parameters, bound_absolute_error: bool) -> CircuitEvaluation:
        """Evaluate at `theta`. `bound_absolute_error` keeps the absolute error of log Z small, as a ratio of sums
        needs.
        """
        unit_error = EPSILON * (1 + float(np.abs(theta.astype(np.float64)).max(initial=0)))
        layers = self.layers
        overall_error = unit_error * layers.log_magnitude_bound
        error = overall_error if bound_absolute_error else unit_error * layers.sum_log_magnitude_bound
        if error <= (_MAX_ROUNDING_ERROR / 50 if layers.is_signed else _MAX_ROUNDING_ERROR):
            evaluation = CircuitEvaluation(self, self._extended, theta, 4e-16 + error)
            # A small log Z may be the difference of large terms, or a large multiple of log(1 + tiny).
            if overall_error <= _MAX_ROUNDING_ERROR * max(1, abs(float(evaluation.log_z))):
                return evaluation
        return CircuitEvaluation(self, self._fixed, theta, 4e-16)

    @cached_property
    def edges(self) -> list[_LayerEdges]:
        varies, edges = np.zeros(self.layers.size, bool), []
        varies[self.layers.variables] = True

        def find_edges(layer: CircuitLayer, varies: Ints) -> Ints:
            kept = varies[layer.children]
            rows = layer.repeat_by_entry(np.arange(len(layer.entries) - 1, dtype=np.int32))[kept]
            children = layer.children[kept]
            first, indices = find_unique_rows([children], len(children))
            targets = children[first]
            edges.append(_LayerEdges(rows, layer.powers[kept].astype(np.float64), targets, indices.astype(np.int32)))
            return np.logical_or.reduceat(kept, layer.entries[layer.rows[:-1]])

        self.layers.evaluate_nodes(varies, find_edges)
        return edges


class CircuitEvaluation(ForwardPass):
    """A circuit's values and derivatives at one θ. `number_format` is precise, so only subtraction causes errors."""

    def __init__(
        self, evaluator: LogSpaceEvaluator, number_format: FloatLogs, theta: Parameters, rounding: float
    ) -> None:
        self.evaluator, self.layers = evaluator, evaluator.layers
        self.log_shares: list[Floats] = []
        self.share_signs: list[Floats | None] = []
        super().__init__(number_format, number_format.constants.copy(), np.zeros(self.layers.size), theta, rounding)
        self.log_z: Fraction = number_format.to_fraction(self.logs[self.layers.root])

    def get_log_values(self, nodes: Ints) -> Floats:
        return self.number_format.to_floats(self.logs[nodes])

    def _record_layer(
        self, layer: NodeRows, logs: Ints, compute_log_shares: LazyShares, share_signs: Floats | None
    ) -> None:
        self.log_shares.append(log_shares := compute_log_shares())
        self.share_signs.append(share_signs)
        if layer.is_signed:
            self.errors[layer.nodes] = self._propagate_errors(layer, lambda: log_shares)

    def _iter_varying_layers(self) -> Iterator[tuple[int, CircuitLayer, _LayerEdges]]:
        edges = self.evaluator.edges
        return ((i, layer, edges[i]) for i, layer in self.layers.iter_layers_top_down() if len(edges[i].rows))

    def _compute_outflows(
        self, index: int, log_flows: Floats, flow_signs: Floats | None
    ) -> tuple[Floats, Floats | float]:
        """Return the logarithm and sign of the flow along each edge of layer `index`.

        Without `flow_signs`, it is a bound: an inaccurate row counts with its error, in units of `rounding_error`.
        """
        layer, edges, signs = self.layers.layers[index], self.evaluator.edges[index], self.share_signs[index]
        row_logs = layer.repeat_by_row(log_flows) + self.log_shares[index]
        if flow_signs is None:
            errors = layer.sum_rows(self.errors, signed=False)
            inaccurate = np.flatnonzero(~(errors < _MAX_ROW_ERROR))
            relative_errors: Floats = np.expm1(np.fmin(errors[inaccurate], 600))
            row_logs[inaccurate] += np.log(relative_errors / self.rounding_error)
        logs = row_logs[edges.rows] + np.log(np.abs(edges.powers))
        if signs is None or flow_signs is None:
            return logs, 1.0
        return logs, (layer.repeat_by_row(flow_signs) * signs)[edges.rows] * np.sign(edges.powers)

    def _run_backward(self, with_signs: bool) -> tuple[Floats, Floats]:
        """Return the flows' logarithms and signs. Each flow is accumulated relative to its largest term."""
        maxima, totals = np.full(self.layers.size, -np.inf), np.zeros(self.layers.size)
        maxima[self.layers.root], totals[self.layers.root] = 0, 1
        for index, layer, edges in self._iter_varying_layers():
            own = totals[layer.nodes]
            log_flows = maxima[layer.nodes] + np.log(np.maximum(abs(own), CANCELLATION_FLOOR))
            logs, signs = self._compute_outflows(index, log_flows, np.where(own < 0, -1.0, 1.0) if with_signs else None)
            old = maxima[edges.targets]
            new = np.maximum(old, -1e300)
            np.maximum.at(new, edges.target_indices, logs)
            added = np.bincount(edges.target_indices, np.exp(logs - new[edges.target_indices]) * signs, len(new))
            maxima[edges.targets], totals[edges.targets] = new, totals[edges.targets] * np.exp(old - new) + added
        return maxima + np.log(np.maximum(abs(totals), CANCELLATION_FLOOR)), np.where(totals < 0, -1.0, 1.0)

    @cached_property
    def _flows(self) -> tuple[Floats, Floats]:
        return self._run_backward(with_signs=True)

    @cached_property
    def _log_flow_bounds(self) -> Floats:
        return self._run_backward(with_signs=False)[0]

    @property
    def log_means(self) -> Floats:
        """The log means of the features, followed by those of the markers."""
        return self._flows[0][self.layers.variables] if len(self.layers.variables) else np.zeros(0)

    @property
    def mean_error_bounds(self) -> Floats:
        error_bounds = np.zeros(len(self.layers.variables))
        if self.layers.is_signed and (reached := self.log_means > -np.inf).any():
            nodes = self.layers.variables[reached]
            excess = np.minimum(self._log_flow_bounds[nodes] - self.log_means[reached], 700)
            error_bounds[reached] = np.where(
                self._flows[1][nodes] < 0, np.inf, np.exp(excess) * (self.rounding_error + self.relative_error_bound)
            )
        return error_bounds

    @cached_property
    def has_accurate_jacobian(self) -> bool:
        """Whether every sum that cancels by a large factor c is negligible in the Jacobian.

        Tangents are relative to each node, so such a sum adds its flow times c² with few accurate digits.
        """
        if not self.layers.is_signed:
            return True
        log_means = self.log_means
        max_log = _LOG_NEGLIGIBLE + log_means.min(initial=0, where=log_means > -np.inf)
        for index, layer, _ in self._iter_varying_layers():
            log_factors: Floats = np.maximum.reduceat(self.log_shares[index], layer.rows[:-1])
            logs = self._log_flow_bounds[layer.nodes] + 2 * log_factors
            if (logs[log_factors > _MAX_LOG_CANCELLATION] > max_log).any():
                return False
        return True

    @cached_property
    def _tangent_maps(self) -> list[tuple[CircuitLayer, Ints, Any, Any, Any]]:
        """For each layer from the root down: its targets, and the matrices that propagate tangents through it."""
        from scipy.sparse import csc_array, csr_array

        log_flows, flow_signs = self._flows
        maps = []
        for index, layer, edges in self._iter_varying_layers():
            count, signs = len(layer.entries) - 1, self.share_signs[index]
            starts = np.searchsorted(edges.rows, np.arange(count + 1)).astype(np.int32)
            to_rows = csr_array((edges.powers, edges.target_indices, starts), shape=(count, len(edges.targets)))
            shares = np.exp(self.log_shares[index]) * (1 if signs is None else signs)
            to_nodes = csr_array(
                (shares, np.arange(count, dtype=np.int32), layer.rows), shape=(len(layer.nodes), count)
            )
            logs, out_signs = self._compute_outflows(index, log_flows[layer.nodes], flow_signs[layer.nodes])
            children = edges.targets[edges.target_indices]
            parts = np.exp(logs - log_flows[children]) * out_signs * flow_signs[children]
            to_children = csc_array((parts, edges.target_indices, starts), shape=(len(edges.targets), count))
            maps.append((layer, edges.targets, to_rows, to_nodes, to_children))
        return maps

    def compute_jacobian_product(self, directions: Any) -> Floats:
        """Return the derivatives of the features' log means along each column of `directions`."""
        features = self.layers.features
        result = np.zeros(directions.shape)
        width = max(1, _MAX_TANGENT_ENTRIES // max(self.layers.size, self.layers.row_count))
        if not isinstance(directions, np.ndarray):
            directions = directions.tocsc()
        for start in range(0, result.shape[1], width):
            check_deadline()
            chunk = directions[:, start : start + width]
            values, flows = np.zeros((2, self.layers.size, chunk.shape[1]))
            values[features] = chunk if isinstance(chunk, np.ndarray) else chunk.toarray()
            gaps = []
            for layer, targets, to_rows, to_nodes, _ in reversed(self._tangent_maps):
                rows = to_rows @ values[targets]
                values[layer.nodes] = own = rows if layer.is_product else to_nodes @ rows
                gaps.append(0 if layer.is_product else rows - layer.repeat_by_row(own))
            for layer, targets, _, _, to_children in self._tangent_maps:
                flows[targets] += to_children @ (layer.repeat_by_row(flows[layer.nodes]) + gaps.pop())
            result[:, start : start + width] = flows[features]
        return result
