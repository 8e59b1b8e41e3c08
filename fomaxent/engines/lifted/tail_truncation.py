"""Tail truncation of a large sum at one θ, with a bound on the truncation error.

Tilting each category's weight by e^(μ · increments) makes the elements independent, and centres them on the dominant
terms. Every term is at most a constant times its probability under the tilt (the Chernoff bound), so the tails of that
distribution have little weight. Any tilt gives a valid bound; a good one leaves few terms.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from fomaxent.core.world_space import Floats, Parameters
from fomaxent.engines.lifted.chernoff_bounds import TiltedDistribution, minimize_chernoff_bound
from fomaxent.engines.lifted.circuit import ZERO
from fomaxent.engines.lifted.circuit_layers import LayeredCircuit
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit
from fomaxent.engines.lifted.log_space_evaluation import LogSpaceEvaluator
from fomaxent.engines.lifted.mode_search import find_modes
from fomaxent.engines.lifted.multinomial_dp import compile_multinomial_sum
from fomaxent.engines.lifted.multinomial_sum import ExchangeableGroup, MultinomialSum, TotalBounds
from fomaxent.engines.lifted.pair_factors import PairFactor
from fomaxent.engines.lifted.tail_windows import bound_deviation

_MIN_GROUP_SIZE = 300  # below which a sum is not truncated


class TailTruncator:
    """A compiler of truncated sums, which drops the tails `tail_cutoff_nats` below the Chernoff bound at `theta`."""

    def __init__(self, circuit: FingerprintedCircuit, theta: Parameters, tail_cutoff_nats: float) -> None:
        self.circuit, self.theta, self.tail_cutoff_nats = circuit, theta, tail_cutoff_nats
        self.error_bounds: list[tuple[int, float]] = []  # a sum's node, and the logarithm of a bound on its error
        self.affected_features: set[int] = set()  # the features that may be larger in what was dropped

    def compile_sum(self, multinomial: MultinomialSum, pair_factors: Sequence[PairFactor]) -> int | None:
        """Return the node for `multinomial`, whose only factors are `pair_factors`; None if it is small or signed."""
        circuit = self.circuit
        if all(group.size < _MIN_GROUP_SIZE for group in multinomial.groups):
            return None
        nodes = [int(category.weight) for group in multinomial.groups for category in group.categories]
        layers = LayeredCircuit(circuit, [*nodes, *(pair_factor.node or ZERO for pair_factor in pair_factors)])
        if layers.is_signed:
            return None
        evaluation = LogSpaceEvaluator(layers).evaluate_at(self.theta, bound_absolute_error=False)
        tilted = TiltedDistribution(multinomial, evaluation.get_log_values(np.array(nodes)))
        if pair_factors:
            strengths = evaluation.get_log_values(np.array([pair_factor.node for pair_factor in pair_factors]))
            narrowed, bound = self._truncate_at_modes(multinomial, tilted, pair_factors, strengths)
        else:
            tilt_parameters, bound = minimize_chernoff_bound(tilted, multinomial.limits)
            if bound < tilted.min_log_term - 1 - 1e-9 * abs(tilted.min_log_term):
                return ZERO
            narrowed = self._truncate_at_limits(multinomial, tilted, tilt_parameters)
        narrowed = replace(narrowed, tail_cutoff_nats=self.tail_cutoff_nats, is_tilt_linear=not pair_factors)
        node = int(compile_multinomial_sum(circuit, narrowed)[0])
        bound += 1e-14 * abs(bound)  # its own rounding
        # Each split has two tails, for each digit of a pool's size.
        tail_count = len(nodes) * (4 + int(tilted.sizes.sum()).bit_length()) + 2 * len(multinomial.limits)
        self.error_bounds.append((node, bound - self.tail_cutoff_nats + math.log(tail_count)))
        self.affected_features.update(np.flatnonzero(layers.max_exponents[layers.features]).tolist())
        return node

    def _truncate_at_limits(
        self, multinomial: MultinomialSum, tilted: TiltedDistribution, tilt_parameters: Floats
    ) -> MultinomialSum:
        """Narrow each active limit to a band at its boundary, and drop each limit that holds except in the tails."""
        _, means = tilted.evaluate_at(tilt_parameters)
        centres, variances = tilted.compute_totals(means), np.diag(tilted.compute_covariance(means))
        limits: dict[Hashable, TotalBounds] = {}
        for index, name in enumerate(tilted.names):
            low, high = multinomial.limits[name]
            if tilt_parameters[index]:
                width = math.ceil(min(self.tail_cutoff_nats / abs(tilt_parameters[index]), 1e18))
                if tilt_parameters[index] > 0 and low is not None:
                    high = low + width if high is None else min(high, low + width)
                elif high is not None:
                    low = high - width if low is None else max(low, high - width)
            else:
                half_width = bound_deviation(
                    max(variances[index], 0), float(np.ptp(tilted.increments[:, index])), self.tail_cutoff_nats
                )
                half_width += 1 + 1e-9 * abs(centres[index])
                low = None if low is not None and low < centres[index] - half_width else low
                high = None if high is not None and high > centres[index] + half_width else high
            if (low, high) != (None, None):
                limits[name] = low, high
        offsets = {name: offset for name, offset in multinomial.offsets.items() if name in limits}
        groups = _set_expected_ranges(multinomial.groups, means, means)
        return replace(multinomial, groups=groups, limits=limits, offsets=offsets)

    def _truncate_at_modes(
        self,
        multinomial: MultinomialSum,
        tilted: TiltedDistribution,
        pair_factors: Sequence[PairFactor],
        strengths: Floats,
    ) -> tuple[MultinomialSum, float]:
        """Limit the class sizes to the modes, of which pair factors may create several, by branch and bound."""
        index_by_total = {name: index for index, name in enumerate(tilted.names)}
        quadratic, linear = np.zeros((len(index_by_total), len(index_by_total))), np.zeros(len(index_by_total))
        for pair_factor, strength in zip(pair_factors, strengths, strict=True):
            i, j = (index_by_total[end] for end in pair_factor.ends)
            quadratic[i, j] += strength
            if i == j:
                linear[i] -= strength / 2
            else:
                quadratic[j, i] += strength
        modes = find_modes(tilted, quadratic, linear, self.tail_cutoff_nats)
        limits = dict(multinomial.limits)
        for name in dict.fromkeys(pair_factor.ends[0] for pair_factor in pair_factors):
            if quadratic[index := index_by_total[name]].any():  # the search skips a total with no effect at this θ
                limits[name] = math.floor(modes.lows[index]), math.ceil(modes.highs[index])
        groups = _set_expected_ranges(multinomial.groups, modes.min_means, modes.max_means)
        return replace(multinomial, groups=groups, limits=limits), modes.log_bound


def _set_expected_ranges(groups: Sequence[ExchangeableGroup], lower: Floats, upper: Floats) -> list[ExchangeableGroup]:
    means = zip(lower.tolist(), upper.tolist(), strict=True)
    return [
        ExchangeableGroup(group.size, [replace(category, expected_range=next(means)) for category in group.categories])
        for group in groups
    ]
