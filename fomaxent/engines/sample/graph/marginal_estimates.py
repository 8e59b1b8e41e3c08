"""Rao-Blackwellised estimates of all the marginals of a factor graph, each with its own interval."""

from typing import Any, NamedTuple

import numpy as np

from fomaxent.core.world_space import Floats, Mask
from fomaxent.engines.sample.diagnostics import diagnose_indicators
from fomaxent.engines.sample.estimate import RULE_OF_THREE, compute_half_width
from fomaxent.engines.sample.graph.polynomial import Polynomial
from fomaxent.engines.sample.transition_kernel import ChainTrace

_FROZEN_SWEEPS = 512
_MAX_WIDTH_RATIO = 5  # an interval that is this many times wider than the precision is not reported
_SWEEPS_PER_DRAW = 4


class MarginalEstimates(NamedTuple):
    """By value of each open entry, with the variables' ranges one after another."""

    probabilities: Floats
    half_widths: Floats  # of the 95% intervals; 0 where the value is exact
    is_converged: Mask


def _find_influenced(variable_terms: Any, is_stuck: Mask, is_suspect: Mask) -> Mask:
    """Return the neighbours of the stuck variables, and of the suspect ones that are connected to them."""
    is_source, is_reached = is_stuck, is_stuck
    while is_source.any():
        is_next = (variable_terms @ (is_source @ variable_terms)) & ~is_reached
        is_source, is_reached = is_next & is_suspect, is_reached | is_next
    return is_reached


class MarginalEstimator:
    """The estimates of a graph's marginals, from the mean conditional probabilities of the kernel's rows."""

    def __init__(self, polynomial: Polynomial, is_uncovered: Mask) -> None:
        """`is_uncovered` marks the variables, gates included, with a value that no chain starts in."""
        sizes, dependencies = polynomial.sizes, polynomial.dependencies
        self._variable_terms, self._owners = dependencies.variable_terms, np.arange(len(sizes)).repeat(sizes)
        is_source = dependencies.variable_nodes @ is_uncovered.repeat(np.diff(polynomial.offsets))
        self._is_unreachable = _find_influenced(self._variable_terms, is_source, ~is_source)
        value_count = len(self._owners)
        self._to_values = polynomial.value_rows[:value_count, : polynomial.first_gate_row]
        self._is_first = polynomial.value_rows[:value_count, [polynomial.one]].toarray()
        self.result = MarginalEstimates(np.zeros(value_count), np.ones(value_count), np.zeros(value_count, bool))

    def update_estimates(self, early: Floats, late: Floats, sweeps: int, is_active: Mask, precision: float) -> Mask:
        """Record the means over a run's second quarter and last half. Return the variables that need a longer run."""
        chosen = np.flatnonzero(is_active[self._owners])
        owners, chain_count = self._owners[chosen], early.shape[1]
        early, late = (self._to_values[chosen] @ part + self._is_first[chosen] for part in (early, late))
        means, unseen = (early + 2 * late) / 3, RULE_OF_THREE * _SWEEPS_PER_DRAW / (0.75 * sweeps * chain_count)
        probabilities = means.mean(axis=1, dtype=np.float64).clip(0, 1)
        spreads = np.abs(means - probabilities[:, None]).max(axis=1)

        def find_owners(is_marked: Mask) -> Mask:
            return np.bincount(owners, is_marked, len(is_active)) > 0

        trace = ChainTrace(early, late, means, means * (1 - means))
        is_suspect, is_stuck, is_frozen = map(find_owners, diagnose_indicators(trace, unseen, spreads))
        # The chains are shared among the modes by their starts, so only their range bounds a neighbour's marginal.
        is_influenced = _find_influenced(self._variable_terms, is_stuck, is_suspect)[owners]
        half_widths = compute_half_width(means.var(axis=1) / (chain_count - 1), chain_count - 1)
        half_widths = np.where(is_influenced, spreads, half_widths) + unseen
        is_narrow = half_widths <= _MAX_WIDTH_RATIO * max(precision, 0.01)
        self.result.probabilities[chosen], self.result.half_widths[chosen] = probabilities, half_widths
        self.result.is_converged[chosen] = is_narrow & ~(is_stuck | self._is_unreachable)[owners]
        is_pending = is_stuck | find_owners(half_widths > precision)
        if sweeps >= _FROZEN_SWEEPS:  # no run within the limit would unfreeze these
            is_pending &= ~_find_influenced(self._variable_terms, is_frozen, is_suspect)
        return is_pending
