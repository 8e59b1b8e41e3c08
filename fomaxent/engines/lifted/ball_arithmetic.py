"""Circuit evaluation in ball (midpoint-radius interval) arithmetic, for exact counts and sums that cancel in floats.

The precision doubles until the enclosure is narrow. A ball cannot prove that a sum is exactly zero, but at θ = 0 the
sum and its derivatives are integers, and which of them are zero does not depend on θ.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np
from flint import arb, ctx, fmpz

from fomaxent.core.deadline import check_deadline
from fomaxent.core.exact_numbers import ball_to_fraction
from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.rationals import as_rational
from fomaxent.core.world_space import Floats, Parameters
from fomaxent.engines.lifted.budget import TooLargeError
from fomaxent.engines.lifted.circuit import FactorialQuotients, Ints
from fomaxent.engines.lifted.circuit_layers import LayeredCircuit
from fomaxent.engines.lifted.node_rows import CircuitLayer
from fomaxent.fitting.flint_context import lock_precision

_ACCURACY_BITS = 60
_MAX_BITS = 1 << 26
_MAX_BYTES = 600e6
_MAX_WORK = 2e11  # rows · bits, in one evaluation
_BYTES_PER_BALL = 200


def _evaluate_quotients(quotients: FactorialQuotients, indices: Ints) -> list[Any]:
    """Return the quotients at `indices`, exact where the precision allows, since short exact factors are cheap."""
    factorials: dict[int, Any] = {}

    def get_factorial(n: int) -> Any:
        if n not in factorials:
            factorials[n] = arb(fmpz.fac_ui(n)) if n * n.bit_length() < ctx.prec else arb(n + 1).gamma()
        return factorials[n]

    def evaluate_quotient(n: int, k: int, m: int) -> Any:
        if k + m == n and ctx.prec > 1000 and min(n, min(k, m) * n.bit_length()) < ctx.prec:
            return arb(fmpz.bin_uiui(n, k))
        return get_factorial(n) / (get_factorial(k) * get_factorial(m))

    rows = np.column_stack((quotients.n, quotients.k, quotients.m))[indices]
    return [evaluate_quotient(*row) for row in rows.tolist()]


def _raise_to_power(ball: Any, exponent: int) -> Any:
    """Return `ball ** exponent`, also for a midpoint of exactly 0, where flint's result is not finite."""
    result = ball**exponent
    return result if result.is_finite() or exponent < 0 else arb(0, 1) * ball.abs_upper() ** exponent


_powers = np.frompyfunc(_raise_to_power, 2, 1)


def _iter_row_chunks(layer: CircuitLayer) -> Iterator[tuple[Ints, Ints, Ints, Ints]]:
    """Yield the node indices, starts, children and powers of a few rows at a time; values can be very long."""
    step, nodes = max(1, int(2e7 // (ctx.prec + 2000))), layer.repeat_by_row(np.arange(len(layer.nodes)))
    for start in range(0, len(nodes), step):
        check_deadline()
        entries = layer.entries[start : start + step + 1]
        span = slice(entries[0], entries[-1])
        yield nodes[start : start + step], entries - entries[0], layer.children[span], layer.powers[span]


def _multiply_cofactors(factors: Ints, starts: Ints, seeds: Ints) -> Ints:
    """Return, for each factor, its row's seed times the row's other factors; without division, as a ball may
    contain 0.
    """
    result, lengths = np.repeat(seeds, np.diff(starts)), np.diff(starts)
    after = factors[starts[1:] - 1]
    for step in range(1, lengths.max()):
        indices = starts[:-1][lengths > step] + step
        result[indices] = result[indices - 1] * factors[indices - 1]
    for step in range(1, lengths.max()):
        rows = np.flatnonzero(lengths > step)
        indices = starts[rows + 1] - 1 - step
        result[indices] *= after[rows]
        after[rows] *= factors[indices]
    return result


def _evaluate_layer(layer: CircuitLayer, values: Ints) -> Ints:
    totals = np.zeros(len(layer.nodes), object)
    for indices, starts, children, powers in _iter_row_chunks(layer):
        factors, raised = values[children], np.flatnonzero(powers != 1)
        distinct, inverse = find_unique_rows([children[raised], powers[raised]], len(raised))
        factors[raised] = _powers(factors[raised[distinct]], powers[raised[distinct]])[inverse]
        np.add.at(totals, indices, np.multiply.reduceat(factors, starts[:-1]))
    return totals


def _iter_slopes(values: Ints, layer: CircuitLayer, adjoints: Ints) -> Iterator[tuple[Ints, Ints]]:
    for indices, starts, children, powers in _iter_row_chunks(layer):
        factors, raised = values[children], np.flatnonzero(powers != 1)
        lowered = _powers(factors[raised], np.where(powers[raised], powers[raised] - 1, 0))
        factors[raised] = np.where(powers[raised], factors[raised] * lowered, arb(1))
        slopes = _multiply_cofactors(factors, starts, adjoints[layer.nodes[indices]])
        slopes[raised] *= lowered * powers[raised]
        yield children, slopes


class BallEvaluator:
    """An evaluator of a layered circuit in ball arithmetic, with adaptive precision."""

    def __init__(self, layers: LayeredCircuit) -> None:
        self.layers = layers
        self.min_bits = 2 * _ACCURACY_BITS + math.ceil(math.log2(2 + layers.log_magnitude_bound))
        self.bits = self.min_bits  # the precision that sufficed in the last evaluation
        self._constants: tuple[int, Ints] | None = None

    def _evaluate_nodes(self, theta: Sequence[Any] = ()) -> Ints:
        """Return the value of every node at the current precision."""
        if self._constants is None or self._constants[0] != ctx.prec:
            ones = np.full(self.layers.size, arb(1), object)
            self._constants = ctx.prec, self.layers.evaluate_constants(ones, arb, self._evaluate_quotients)
        values = self._constants[1].copy()
        values[self.layers.variables[: len(theta)]] = [each.exp() for each in theta]
        return self.layers.evaluate_nodes(values, _evaluate_layer)

    def _evaluate_quotients(self, quotients: FactorialQuotients) -> Ints:
        values, is_used = np.full(len(quotients.n), arb(1), object), self.layers.max_exponents[quotients.nodes] > 0
        values[is_used] = _evaluate_quotients(quotients, is_used)
        return values

    def _compute_weighted_counts(self, values: Ints) -> Ints:
        """Return, for each variable, the sum over worlds of exponent times weight, by reverse-mode differentiation."""
        adjoints = self.layers.compute_adjoints(
            np.full(self.layers.size, arb(0), object), partial(_iter_slopes, values)
        )
        counts: Ints = adjoints[self.layers.variables] * values[self.layers.variables]
        return counts

    def _increase_precision[T](self, bits: int, attempt: Callable[[], T | None]) -> T:
        """Return the first result of `attempt` that is not None, doubling the precision from `bits`."""
        nodes = sum(len(layer.nodes) for layer in self.layers.layers)
        while True:
            memory = self.layers.size * _BYTES_PER_BALL + nodes * bits / 8
            if bits > _MAX_BITS or memory > _MAX_BYTES or self.layers.row_count * bits > _MAX_WORK:
                raise TooLargeError(
                    f"the sum needs {self.layers.row_count:,} terms of {bits:,} bits each; the limits are "
                    f"{_MAX_BITS:,} bits, {_MAX_BYTES:,.0f} bytes and {_MAX_WORK:.0e} for terms times bits"
                )
            with lock_precision(bits):
                if (result := attempt()) is not None:
                    return result
            bits *= 2

    def count_worlds(self) -> int:
        """Return the circuit's exact value with every variable at 1."""
        root = self.layers.root
        with lock_precision(self.min_bits):
            size = float(self._evaluate_nodes()[root].abs_upper().max(arb(1)).log()) / math.log(2)
        return int(
            self._increase_precision(int(size) + self.min_bits, lambda: self._evaluate_nodes()[root].unique_fmpz())
        )

    @cached_property
    def has_worlds(self) -> bool:
        return self._test_positive(lambda values: [values[self.layers.root]])[0]

    @cached_property
    def nonzero_variables(self) -> Ints:
        """The indices of the variables that have a positive exponent in some world."""
        if not self.layers.is_signed:
            return np.flatnonzero(self.layers.max_exponents[self.layers.variables])
        return np.flatnonzero(self._test_positive(self._compute_weighted_counts))

    def _test_positive(self, compute_integers: Callable[[Ints], Iterable[Any]]) -> list[bool]:
        """Return whether each of some nonnegative integers, computed from the nodes' values at θ = 0, is positive."""

        def try_precision() -> list[bool] | None:
            balls = list(compute_integers(self._evaluate_nodes()))
            return [bool(ball > 0) for ball in balls] if all(ball > 0 or ball < 1 for ball in balls) else None

        return self._increase_precision(self.min_bits, try_precision)

    def _try_moments(self, theta: Sequence[Any], indices: Ints, accuracy_bits: int) -> list[Any] | None:
        """Z and the means of the variables at `indices`; None if one has under `accuracy_bits` accurate bits."""
        values = self._evaluate_nodes(theta)
        total = values[self.layers.root]
        if total.rel_accuracy_bits() < accuracy_bits:
            return None
        means = self._compute_weighted_counts(values)[indices] / total if len(indices) else ()
        return None if any(mean.rel_accuracy_bits() < accuracy_bits for mean in means) else [total, *means]

    def compute_precise_moments(self, theta: Parameters, accuracy_bits: int) -> tuple[Any, list[Any]]:
        """Z and the means of the variables, as balls with `accuracy_bits` accurate bits. There must be a world."""
        indices = self.nonzero_variables
        means = np.full(len(self.layers.variables), arb(0), object)
        total, *means[indices] = self._increase_precision(
            self.min_bits + accuracy_bits, lambda: self._try_moments(_to_balls(theta), indices, accuracy_bits)
        )
        return total, list(means)

    def _compute_log_moments(self, theta: Sequence[Any], indices: Ints, accuracy_bits: int) -> list[Any] | None:
        """Return log Z and the log means of the variables at `indices`, or None if they lack `accuracy_bits`."""
        if (moments := self._try_moments(theta, indices, accuracy_bits)) is None:
            return None
        with lock_precision(self.min_bits + accuracy_bits):
            return [(+ball).log() for ball in moments]

    def compute_moments(self, theta: Parameters, means: bool) -> tuple[Fraction, Floats]:
        """Return log Z and, if `means` is true, the variables' log means. Requires `has_worlds`."""
        indices = self.nonzero_variables if means else np.zeros(0, int)

        def try_precision() -> list[Any] | None:
            self.bits = ctx.prec
            return self._compute_log_moments(_to_balls(theta), indices, _ACCURACY_BITS)

        log_z, *logs = self._increase_precision(max(self.min_bits, self.bits * 3 // 4), try_precision)
        log_means = np.full(len(self.layers.variables) * means, -np.inf)
        log_means[indices] = [float(log) for log in logs]
        return ball_to_fraction(log_z), log_means

    def compute_jacobian_product(self, theta: Parameters, directions: Any) -> Floats:
        """Return the derivatives of the log means along `directions`, by finite differences with an error below
        rounding.
        """
        directions = np.eye(len(theta)) @ directions  # which may be sparse
        step_bits = _ACCURACY_BITS + math.ceil(
            math.log2(2 + self.layers.log_magnitude_bound * np.abs(directions).max(initial=0))
        )

        def try_precision() -> Floats | None:
            start, result, indices = _to_balls(theta), np.zeros(directions.shape), self.nonzero_variables
            if (baseline := self._compute_log_moments(start, indices, step_bits + _ACCURACY_BITS)) is None:
                return None
            for column, direction in enumerate(directions.T.tolist()):
                moved = [each + arb(step) / 2**step_bits for each, step in zip(start, direction, strict=True)]
                if (perturbed := self._compute_log_moments(moved, indices, step_bits + _ACCURACY_BITS)) is None:
                    return None
                slopes = [float((b - a) * 2**step_bits) for a, b in zip(baseline, perturbed, strict=True)]
                result[indices, column] = slopes[1:]
            return result

        return self._increase_precision(self.bits + step_bits, try_precision)


def _to_balls(theta: Parameters) -> list[Any]:
    return [arb(as_rational(value)) for value in theta]
