"""The logarithms of a circuit's nodes at one θ, with signs and a running error bound."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from fomaxent.core.world_space import Floats, Parameters
from fomaxent.engines.lifted.circuit import MINUS_ONE, ArithmeticCircuit, Ints
from fomaxent.engines.lifted.circuit_layers import BlockSequence
from fomaxent.engines.lifted.log_number_formats import FloatLogs
from fomaxent.engines.lifted.node_rows import NodeRows

CANCELLATION_FLOOR = 1e-17  # replaces a sum that cancels completely, so that its shares stay finite
MAX_NONZERO_ERROR = 1e-3  # the relative error up to which a number is certainly not zero
_MAX_RELATIVE_ERROR = 1e-12  # of a logarithm from doubles
_MIN_LOG_TERM = -100  # relative to the largest of a sum, since underflow is slow
_UNIT_ROUNDOFF = 2.0**-53
_SUM_ROUNDING = 66 * _UNIT_ROUNDOFF  # numpy sums pairwise

type LazyShares = Callable[[], Floats]  # computes the log of each row's share of its node


class ForwardPass(ABC):
    """The values of the circuit of `number_format` at `theta`. `rounding_error` is that of one sum's terms.

    `logs` and `errors` arrive with the constant leaves filled in. `errors` bounds log(1 + relative error) for each
    node. A subclass decides which errors it has to track.
    """

    def __init__(
        self, number_format: FloatLogs, logs: Ints, errors: Floats, theta: Parameters, rounding_error: float
    ) -> None:
        self.number_format, self.rounding_error, self.errors = number_format, rounding_error, errors
        circuit = number_format.circuit
        self.logs = logs
        self.logs[circuit.features] = number_format.convert_parameters(theta)
        self._is_negative = np.zeros(circuit.size, np.int8)  # overflow keeps the parity of a sum
        self._is_negative[MINUS_ONE] = 1
        with np.errstate(over="ignore", invalid="ignore"):
            circuit.evaluate_nodes(self.logs, self._evaluate_layer)
            error = float(np.expm1(errors[circuit.root]))
        self.relative_error_bound = math.inf if self._is_negative[circuit.root] else error

    @abstractmethod
    def _record_layer(
        self, layer: NodeRows, logs: Ints, compute_log_shares: LazyShares, share_signs: Floats | None
    ) -> None:
        """Receive the `logs` of the nodes of `layer`, and each row's share of its node."""

    def _evaluate_layer(self, layer: NodeRows, values: Ints) -> Ints:
        logs = layer.sum_rows(values)
        totals = signs = 1.0 - 2 * (layer.sum_rows(self._is_negative) & 1) if layer.is_signed else None
        compute_log_shares: LazyShares = partial(np.zeros, len(logs))
        if not layer.is_product:
            logs, compute_log_shares, totals = self._add_rows(layer, logs, signs)
        if signs is not None and totals is not None:
            self._is_negative[layer.nodes] = totals < 0
            signs = signs * layer.repeat_by_row(np.where(totals < 0, -1.0, 1.0))
        self._record_layer(layer, logs, compute_log_shares, signs)
        return logs

    def _add_rows(self, layer: NodeRows, logs: Ints, signs: Floats | None) -> tuple[Ints, LazyShares, Floats]:
        """Return each node's logarithm, each row's log share, and a number with each node's sign."""
        number_format = self.number_format
        maxima: Ints = layer.reduce_rows(np.maximum, logs)
        gaps: Ints = np.subtract(logs, layer.repeat_by_row(maxima), out=logs)
        log_terms = number_format.to_floats(gaps)
        terms: Floats = np.maximum(log_terms, _MIN_LOG_TERM)
        np.exp(terms, out=terms)
        totals: Floats = layer.reduce_rows(np.add, terms if signs is None else terms * signs)
        if layer.has_large_exponents:
            precise_logs = number_format.compute_log_sums(layer, gaps, signs)
            log_totals = number_format.to_floats(precise_logs)
        else:
            log_totals = np.log(totals if signs is None else np.maximum(abs(totals), CANCELLATION_FLOOR))
            precise_logs = number_format.from_floats(log_totals)
        return maxima + precise_logs, lambda: log_terms - layer.repeat_by_row(log_totals), totals

    def _propagate_errors(self, layer: NodeRows, compute_log_shares: LazyShares) -> Floats:
        """Return the errors that the nodes of `layer` inherit from their children, or get from cancellation."""
        if layer.is_signed and layer.powers.min() < 0:
            divisors = layer.children[layer.powers < 0]
            self.errors[divisors[self.errors[divisors] > MAX_NONZERO_ERROR]] = math.inf
        errors = layer.sum_rows(self.errors, signed=False)
        if layer.is_product:
            return errors
        if not layer.is_signed:
            return layer.reduce_rows(np.maximum, errors)
        log_shares = compute_log_shares()
        deviations: Floats = np.exp(log_shares + errors) * -np.expm1(-errors)
        cancelled: Floats = abs(layer.reduce_rows(np.add, np.exp(log_shares)) - 1)
        relative: Floats = layer.reduce_rows(np.add, deviations) + cancelled * self.rounding_error
        log_errors: Floats = np.log1p(relative)
        return log_errors


class _DoublePass(ForwardPass):
    """A pass in doubles, which tracks every rounding error."""

    def __init__(self, blocks: BlockSequence, theta: Parameters) -> None:
        self._row_rounding = _UNIT_ROUNDOFF * (2 + blocks.max_row_width)  # of a logarithm's use in a row
        magnitudes = blocks.bound_leaf_magnitudes()
        magnitudes[blocks.features] = abs(theta)
        magnitudes *= self._row_rounding + 16 * _UNIT_ROUNDOFF
        number_format = FloatLogs(blocks, np.float64)
        super().__init__(number_format, number_format.constants, magnitudes, theta, _SUM_ROUNDING)

    def _record_layer(
        self, layer: NodeRows, logs: Ints, compute_log_shares: LazyShares, share_signs: Floats | None
    ) -> None:
        rounding = self._row_rounding * abs(logs) + (0 if layer.is_product else self.rounding_error)
        self.errors[layer.nodes] = self._propagate_errors(layer, compute_log_shares) + rounding


def evaluate_in_floats(circuit: ArithmeticCircuit, root: int, theta: Parameters) -> float | None:
    """Return the logarithm of `root` at `theta`; None unless it is positive and doubles give `_MAX_RELATIVE_ERROR`."""
    blocks = BlockSequence(circuit, root)
    result = _DoublePass(blocks, theta)
    log = float(result.logs[root])
    is_positive = not blocks.is_signed or result.relative_error_bound < MAX_NONZERO_ERROR
    return log if is_positive and result.errors[root] < _MAX_RELATIVE_ERROR * max(1, abs(log)) else None
