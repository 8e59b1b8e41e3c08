"""The I-projection of a distribution onto one block of beliefs: the exact minimum of the dual in its multipliers.

Arrays have the block's rows on their last axis. A positive multiplier belongs to the lower bound and a negative one to
the upper bound, so every real vector is a feasible point of the dual. Callers ignore numpy's floating-point errors.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.blocks import BeliefBlock, MarginBlock, MeanBlock, select_rows
from fomaxent.core.errors import IllConditionedError
from fomaxent.core.numerics import log_sum_axis, log_sum_by
from fomaxent.core.rational_array import RationalArray
from fomaxent.core.world_space import Floats, Indices
from fomaxent.fitting.newton import find_roots

# Relative to the slack: a smaller remainder is rounding noise, and one between the two has under nine correct digits.
_NOISE_REMAINDER, _MIN_REMAINDER = 4e-16, 5e-7


class MarginBounds:
    """The bounds of a block as floats: conditions by events by rows, with one more event for the remaining cells."""

    def __init__(self, block: MarginBlock) -> None:
        # The probability that the lower bounds leave over is exact, so that it is 0 where they sum to 1.
        slack = RationalArray.from_integers(1) - block.low.sum_axis(2)
        self.slack = slack.to_floats().transpose(1, 2, 0)
        self.low, high = (
            np.pad(bound.to_floats(), ((0, 0), (0, 0), (0, 1)), constant_values=limit).transpose(1, 2, 0)
            for limit, bound in enumerate((block.low, block.high))
        )
        self.high = np.where(self.slack > 0, high, np.where(self.slack == 0, self.low, 0))


class Projection(ABC):
    """The `rows` of `block`, with the axes of its tables in `axis_order`.

    `log_table` is the multipliers' log potential, by cell. `is_excluded` marks the cells that the beliefs rule out.
    """

    is_inequality: NDArray[np.bool_]  # by multiplier

    def __init__(self, block: BeliefBlock, rows: Indices | slice, axis_order: tuple[int, ...]) -> None:
        self.rows, self.axis_order = rows, axis_order
        self.row_count = len(block.scopes[rows])
        self.multipliers: Floats = np.zeros((*block.instances.shape[1:], self.row_count))
        self.log_table: Floats = np.zeros((block.conditions[0].size, self.row_count))
        self.is_excluded = np.zeros(self.log_table.shape, np.bool_)

    def _arrange_table(self, table: NDArray[Any]) -> NDArray[Any]:
        selected = select_rows(table, self.rows)
        return selected.transpose(self.axis_order).reshape(-1, len(selected))

    def _index_rows(self, codes: Indices) -> Indices:
        """Return flat indices into an array of codes by rows."""
        indices: Indices = codes * self.row_count + np.arange(self.row_count)
        return indices

    def set_multipliers(self, multipliers: Floats) -> None:
        self.multipliers, self.log_table = multipliers, self._compute_log_table(multipliers)

    def project(self, log_masses: Floats) -> Floats:
        """Update the multipliers for the current `log_masses` of the cells. Return the change of each log potential."""
        previous = self.log_table
        multipliers, is_excluded = self._solve_multipliers(log_masses - previous)
        self.set_multipliers(multipliers)
        if is_excluded is None:
            return self.log_table - previous
        self.is_excluded |= is_excluded
        return np.where(is_excluded, -np.inf, self.log_table - previous)

    @cached_property
    def features(self) -> Floats:
        """The derivatives of `log_table`: sides (lower, upper) by a row's multipliers by cells by rows."""
        shape = self.multipliers.shape
        units: Floats = np.eye(shape[0] * shape[1]).repeat(self.row_count, axis=1).reshape(-1, *shape)
        return np.array([[sign * self._compute_log_table(sign * unit) for unit in units] for sign in (1, -1)])

    @abstractmethod
    def _compute_log_table(self, multipliers: Floats) -> Floats: ...

    @abstractmethod
    def _solve_multipliers(self, log_prior: Floats) -> tuple[Floats, NDArray[np.bool_] | None]:
        """Return the optimal multipliers, and any further cells that the beliefs rule out on this prior's support."""


class MarginProjection(Projection):
    """Proportional scaling, with the intervals' active set found by variable fixing."""

    def __init__(
        self, block: MarginBlock, rows: Indices | slice, axis_order: tuple[int, ...], bounds: MarginBounds
    ) -> None:
        super().__init__(block, rows, axis_order)
        self._low, self._high, self._slack = (part[..., rows] for part in (bounds.low, bounds.high, bounds.slack))
        condition_count, slot_count, _ = self._low.shape
        codes = self._arrange_table(block.conditions) * slot_count + self._arrange_table(block.events)
        self._slots = self._index_rows(np.minimum(codes, condition_count * slot_count))
        self._is_equality = self._low >= self._high
        self.is_inequality = ~self._is_equality[:, :-1]
        self._has_intervals = bool((~self._is_equality & ((self._low > 0) | (self._high < 1))).any())
        self.is_excluded = self._read_slots(self._high == 0)

    def get_cell_beliefs(self) -> tuple[Indices, Floats, Floats] | None:
        """If the block bounds the probability of each single cell, return their multipliers' indices and bounds."""
        if self.multipliers.shape[:2] != (1, len(self._slots)):
            return None
        if (np.sort(self._slots, axis=None) != np.arange(self._slots.size)).any():
            return None
        return self._slots, self._low.ravel()[self._slots], self._high.ravel()[self._slots]

    def _read_slots(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return each cell's entry of `values`, or 0 for a cell that meets no condition."""
        cells: NDArray[Any] = np.concatenate([values.ravel(), np.zeros(self.row_count, values.dtype)])[self._slots]
        return cells

    def _compute_log_table(self, multipliers: Floats) -> Floats:
        padded = np.zeros(self._low.shape)
        padded[:, :-1] = multipliers
        stakes = padded * np.where(padded > 0, self._low, self._high)
        return self._read_slots(padded - stakes.sum(axis=1, keepdims=True))

    def _solve_multipliers(self, log_prior: Floats) -> tuple[Floats, NDArray[np.bool_] | None]:
        low, high, slack = self._low, self._high, self._slack
        masses = log_sum_by(self._slots.ravel(), log_prior.ravel(), low.size + self.row_count)
        masses = masses[: low.size].reshape(low.shape)
        is_possible, total = masses > -np.inf, log_sum_axis(masses, 1)
        is_fixed, targets, log_scale, remainder = self._is_equality, low, -total, slack
        while True:
            if self._has_intervals:
                remainder = slack + np.where(is_fixed, low - targets, low).sum(axis=1, keepdims=True)
            pool = log_sum_axis(np.where(is_fixed, -np.inf, masses), 1)
            has_remainder = (pool > -np.inf) & (remainder > _NOISE_REMAINDER * np.abs(slack))
            log_scale = np.where(has_remainder, np.log(remainder) - pool, log_scale)
            if not self._has_intervals:
                break
            shares = np.exp(masses + log_scale)
            excess = np.where(is_possible & ~is_fixed, shares - np.clip(shares, low, high), 0)
            if not excess.any():
                break
            is_new = np.where(excess.sum(axis=1, keepdims=True) >= 0, excess > 0, excess < 0)
            is_fixed, targets = is_fixed | is_new, np.where(is_new & (excess > 0), high, targets)
        if self._has_intervals and (has_remainder & (remainder < _MIN_REMAINDER * slack)).any():
            raise IllConditionedError(
                f"active upper bounds sum to within {_MIN_REMAINDER:g} of 1, so iterative scaling cannot compute the "
                "remaining probability to nine digits"
            )
        multipliers = np.where(is_fixed & is_possible, np.log(targets) - masses - log_scale, 0)[:, :-1]
        is_unmet = ((low > 0) > is_possible).any(axis=1, keepdims=True) | (pool == -np.inf) & (
            remainder > 1e-14 * self._has_intervals
        )
        is_skipped = is_unmet | (total == -np.inf)
        if not is_skipped.any():
            return multipliers, None
        return np.where(is_skipped, self.multipliers, multipliers), self._read_slots(is_possible & is_unmet)


class MeanProjection(Projection):
    """Exponential tilting: a safeguarded Newton iteration in one multiplier for each condition."""

    def __init__(self, block: MeanBlock, rows: Indices | slice, axis_order: tuple[int, ...]) -> None:
        super().__init__(block, rows, axis_order)
        self._bins = self._index_rows(self._arrange_table(block.conditions))
        self.is_inequality = (block.low[rows] != block.high[rows]).transpose(1, 2, 0)
        self._bin_count = self.multipliers.size + self.row_count
        low, high = (self._arrange_table(table.to_floats()) for table in (block.above_low, block.above_high))
        # In this unit, a multiplier is a change in log-odds.
        units = np.full(self._bin_count, 1e-300)
        np.maximum.at(units, self._bins, np.maximum(np.abs(low), np.abs(high)))
        is_inside = self._bins < self.multipliers.size
        self._above_low, self._above_high = (is_inside * table / units[self._bins] for table in (low, high))

    def _compute_log_table(self, multipliers: Floats) -> Floats:
        cells = np.concatenate([multipliers.ravel(), np.zeros(self.row_count)])[self._bins]
        log_table: Floats = cells * np.where(cells > 0, self._above_low, self._above_high)
        return log_table

    def _sum_sides(self, log_terms: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return the log sums of each condition's terms where `values` is positive, and where it is negative."""
        sums = log_sum_by((2 * self._bins + (values < 0)).ravel(), log_terms.ravel(), 2 * self._bin_count)
        return sums[::2], sums[1::2]

    def _compute_balance(self, log_masses: Floats, values: Floats) -> Floats:
        """Return the log ratio of the positive to the negative part of each mean: NaN if both are 0."""
        positive, negative = self._sum_sides(log_masses + np.log(np.abs(values)), values)
        return positive - negative

    def _solve_multipliers(self, log_prior: Floats) -> tuple[Floats, NDArray[np.bool_] | None]:
        at_low, at_high = (self._compute_balance(log_prior, side) for side in (self._above_low, self._above_high))
        values = np.where((at_low < 0)[self._bins], self._above_low, self._above_high)
        is_active = (at_low < 0) | (at_high > 0)
        is_extreme = (at_low == -np.inf) | (at_high == np.inf)  # only cells at the bound itself can meet it
        is_active &= ~is_extreme
        previous = np.concatenate([self.multipliers.ravel(), np.zeros(self.row_count)])
        log_sizes = np.log(np.abs(values))

        def evaluate_balance(multipliers: Floats) -> tuple[Floats, Floats]:
            terms = log_prior + multipliers[self._bins] * values + log_sizes
            (positive, negative), moments = self._sum_sides(terms, values), self._sum_sides(terms + log_sizes, values)
            slopes: Floats = np.exp(moments[0] - positive) + np.exp(moments[1] - negative)
            return np.where(is_active, positive - negative, 0), np.where(is_active, slopes, 1)

        multipliers = find_roots(evaluate_balance, np.where(is_active, previous, 0), 1e-9)
        is_void = log_sum_by(self._bins.ravel(), log_prior.ravel(), self._bin_count) == -np.inf
        multipliers = np.where(is_void, previous, multipliers)[: -self.row_count].reshape(self.multipliers.shape)
        if not is_extreme.any():
            return multipliers, None
        is_below, is_above = ((at == limit)[self._bins] for at, limit in ((at_low, -np.inf), (at_high, np.inf)))
        return multipliers, is_below & (self._above_low < 0) | is_above & (self._above_high > 0)
