"""Number formats for the logarithms of circuit nodes: floating point, and fixed point of arbitrary width.

A float logarithm near 1e9 has lost the digits that a probability needs. In fixed point, sums and integer multiples are
exact, so only the differences between the rows of a node are rounded.
"""

import math
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from fomaxent.core.exact_numbers import to_extended
from fomaxent.core.world_space import Floats, Parameters
from fomaxent.engines.lifted.circuit import FactorialQuotients, Ints
from fomaxent.engines.lifted.circuit_layers import MAX_FLOAT_EXPONENT, CircuitView, LayeredCircuit
from fomaxent.engines.lifted.node_rows import NodeRows
from fomaxent.fitting.flint_context import lock_precision

EPSILON = float(np.finfo(np.longdouble).eps)
_MIN_STIRLING_ARGUMENT = 64
# A log-factorial is an exact one at a multiple of this, plus a float.
_EXACT_FACTORIAL_STEP = 1024 if EPSILON < 1e-18 else _MIN_STIRLING_ARGUMENT
_GUARD_BITS = 64
_LOG_TWO = np.log(np.longdouble(2))
_SMALL_LOG_FACTORIALS = np.log(np.arange(_MIN_STIRLING_ARGUMENT + 1, dtype=np.longdouble).clip(1)).cumsum()


def _compute_stirling_tail(n: Ints) -> Ints:
    square = 1 / (n * n)
    series = 1 - square * (1 - square * (2 - square * (3 - square * 140 / 33) / 2) / 7) / 30
    return np.asarray(series / (12 * n))


def _compute_log_rising(base: Ints, n: Ints, dtype: type = np.longdouble) -> Ints:
    """log(n! / base!), for base >= 64, with an error relative to the result."""
    start: Ints = base.astype(dtype)
    end: Ints = n.astype(dtype)
    steps: Ints = (n - base).astype(dtype)
    rise = (end + 0.5) * np.log1p(steps / start) + steps * (np.log(start) - 1)
    return np.asarray(rise + (_compute_stirling_tail(end) - _compute_stirling_tail(start)))


class FloatLogs:
    """The format that stores the logarithms of the nodes of `circuit` as `dtype`."""

    def __init__(self, circuit: CircuitView[Any], dtype: type) -> None:
        self.circuit, self._dtype = circuit, dtype

    @cached_property
    def constants(self) -> Ints:
        """The logarithms of the constant leaves' magnitudes, by node."""
        columns = [column for q in self.circuit.quotients for column in (q.n, q.k, q.m)]
        top = max((int(n.max(initial=0)) for n in columns[::3]), default=0)
        is_dense = top <= max(_MIN_STIRLING_ARGUMENT, sum(map(len, columns)) / 3)
        known = np.arange(top + 1) if is_dense else np.unique(np.concatenate([np.unique(c) for c in columns]))
        table = self.compute_log_factorials(known) if columns else known

        def get_log_factorials(n: Ints) -> Any:
            return table[n if is_dense else known.searchsorted(n)]

        def evaluate_quotients(q: FactorialQuotients) -> Any:
            logs = get_log_factorials(q.n)
            logs -= get_log_factorials(q.k)
            logs -= get_log_factorials(q.m)
            return logs

        zeros: Ints = np.zeros(self.circuit.size, self._dtype)
        return self.circuit.evaluate_constants(zeros, lambda x: self.compute_log_integer(abs(x)), evaluate_quotients)

    def compute_log_integer(self, value: int) -> Any:
        shift = max(0, value.bit_length() - 1000)
        return np.log(np.longdouble(value >> shift)) + shift * _LOG_TWO

    def compute_log_factorials(self, n: Ints) -> Ints:
        logs = self.from_floats(_SMALL_LOG_FACTORIALS[np.minimum(n, _MIN_STIRLING_ARGUMENT)])
        if (is_large := n > _MIN_STIRLING_ARGUMENT).any():
            logs[is_large] += _compute_log_rising(np.array(_MIN_STIRLING_ARGUMENT), n[is_large], self._dtype)
        return logs

    def convert_parameters(self, theta: Parameters) -> Ints:
        return to_extended(theta)

    def from_floats(self, values: Ints) -> Ints:
        return values.astype(self._dtype, copy=False)

    def to_floats(self, logs: Ints) -> Floats:
        return logs.astype(np.float64, copy=False)

    def to_fraction(self, log: Any) -> Fraction:
        return Fraction(*log.as_integer_ratio())

    def compute_log_sums(self, layer: NodeRows, gaps: Ints, signs: Floats | None) -> Ints:
        """Return log |Σ sign · e^gap| for each node, with more digits than float64 has."""
        terms = np.exp(gaps) if signs is None else np.exp(gaps) * signs
        totals = np.add.reduceat(terms, layer.rows[:-1])
        logs: Ints = np.log(np.maximum(abs(totals), 1e-30))
        return logs


class FixedPointLogs(FloatLogs):
    """The format that stores logarithms as Python integers, in units of 2^-bits."""

    def __init__(self, layers: LayeredCircuit) -> None:
        super().__init__(layers, object)
        self._layers = layers
        self.bits = _GUARD_BITS + math.ceil(math.log2(layers.max_exponents.max()))

    def _set_precision(self, magnitude: float) -> Any:
        return lock_precision(self.bits + math.ceil(math.log2(2 + magnitude)) + 16)

    def _from_ball(self, ball: Any) -> int:
        mantissa, exponent = map(int, ball.mid().man_exp())
        shift = exponent + self.bits
        return mantissa << shift if shift >= 0 else mantissa >> -shift

    def compute_log_integer(self, value: int) -> Any:
        from flint import arb

        with self._set_precision(value.bit_length()):
            return self._from_ball(arb(value).log())

    def compute_log_factorials(self, n: Ints) -> Ints:
        from flint import arb

        # Cancellation amplifies errors too.
        exponents = (self._layers.max_exponents[q.nodes].max() for q in self._layers.quotients)
        is_exact = max(exponents) > MAX_FLOAT_EXPONENT or (self._layers.is_signed and EPSILON > 1e-18)
        step = _EXACT_FACTORIAL_STEP
        coarse = np.where(n < step, np.minimum(n, _MIN_STIRLING_ARGUMENT), n - n % step)
        anchors = n if is_exact else coarse
        distinct, inverse = np.unique(anchors, return_inverse=True)
        with self._set_precision(64 * float(n.max())):
            exact = np.array([self._from_ball(arb(m + 1).lgamma()) for m in distinct.tolist()], object)[inverse]
        inexact = np.flatnonzero(anchors != n)
        exact[inexact] += self.from_floats(_compute_log_rising(anchors[inexact], n[inexact]))
        return np.asarray(exact)

    def convert_parameters(self, theta: Parameters) -> Ints:
        ratios = (value.as_integer_ratio() for value in theta)
        return np.array([(numerator << self.bits) // denominator for numerator, denominator in ratios], object)

    def from_floats(self, values: Ints) -> Ints:
        head = values.astype(np.float64)
        logs: Any = np.frompyfunc(int, 1, 1)(np.ldexp(head, self.bits))
        if values.dtype != np.float64:
            logs += self.from_floats((values - head).astype(np.float64))
        return np.asarray(logs)

    def to_floats(self, logs: Ints) -> Floats:
        return np.ldexp(logs.astype(np.float64), -self.bits)

    def to_fraction(self, log: Any) -> Fraction:
        return Fraction(log, 1 << self.bits)

    def compute_log_sums(self, layer: NodeRows, gaps: Ints, signs: Floats | None) -> Ints:
        from flint import arb

        with self._set_precision(len(gaps)):
            unit, min_value = arb(2) ** -self.bits, arb(2) ** -(self.bits + 8)
            terms = np.array([(unit * gap).exp() if gap else arb(1) for gap in gaps.tolist()], object)
            totals = np.add.reduceat(terms if signs is None else terms * signs, layer.rows[:-1])
            return np.array([self._from_ball((abs(total.mid()) + min_value).log()) for total in totals], object)
