"""Compiles a multinomial sum by dynamic programming over binomial splits, on a trellis.

A group's categories are bisected recursively, with one binomial coefficient for each split, in an order that finalises
each total early so that it leaves the state. Elements that reach the same split by different paths are pooled.
"""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from fomaxent.engines.lifted.budget import TooLargeError
from fomaxent.engines.lifted.circuit import Ints
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit
from fomaxent.engines.lifted.multinomial_sum import Category, MultinomialSum, can_meet_limit, merge_categories
from fomaxent.engines.lifted.summation_order import order_totals
from fomaxent.engines.lifted.tail_windows import compute_binomial_range, compute_count_range
from fomaxent.engines.lifted.trellis import Trellis

_MAX_INT64_VALUE = 2**62
_MAX_INTERLEAVED_GROUPS = 8  # more groups are split one after another
_DIGIT_BASE = 4
_MIN_STATES_TO_SPLIT_DIGITS = 500
_MAX_DIGIT_STATE_RATIO = 0.6  # of the states after a digit is split off to those before


def _compute_increment_ranges(categories: Sequence[Category]) -> dict[Hashable, tuple[int, int]]:
    """Return, for each total, the minimum increment among `categories` and the width of their range."""
    names = dict.fromkeys(name for category in categories for name in category.increments)
    increments = {name: [category.increments.get(name, 0) for category in categories] for name in names}
    return {name: (min(each), max(each) - min(each)) for name, each in increments.items()}


@dataclass(frozen=True, eq=False)
class _ElementPool:
    """The elements still to be assigned among `categories`. It is the key of the column with their number."""

    categories: Sequence[Category]
    group_indices: frozenset[int]  # the groups that the elements come from

    @cached_property
    def varying(self) -> dict[Hashable, tuple[int, int]]:
        return {name: extreme for name, extreme in _compute_increment_ranges(self.categories).items() if extreme[1]}

    @cached_property
    def effects(self) -> dict[frozenset[tuple[Hashable, int]], Category]:
        """The categories, keyed by their increments above the minimum."""
        lower = {name: extreme[0] for name, extreme in self.varying.items()}
        return {
            frozenset((name, o.increments.get(name, 0) - n) for name, n in lower.items()): o for o in self.categories
        }


class _MultinomialCompiler:
    """The state of the dynamic program. Its columns are the pool sizes, and the decided part of each total.

    An element's increment is decided once all the categories of its pool agree on it. A total that has no column is 0.
    """

    def __init__(self, circuit: FingerprintedCircuit, multinomial: MultinomialSum) -> None:
        self.circuit, self.multinomial = circuit, multinomial
        self.totals = multinomial.totals
        self.groups = sorted(
            (merge_categories(circuit, group, self.totals, multinomial.is_signed) for group in multinomial.groups),
            key=lambda group: np.max(group.size),
        )
        self.rank = {name: index for index, name in enumerate(order_totals(multinomial, self.groups))}
        self.trellis = Trellis(circuit, multinomial.batch_size)
        self.limits, self.factors = dict(multinomial.limits), list(multinomial.factors)
        self.open_pool_counts = dict.fromkeys(self.totals, 0)  # for each total, how many pending pools vary in it
        self.dtypes: dict[Hashable, type] = {}
        # For each total, bounds on the increments of the groups that have no column yet.
        self.reserves = dict.fromkeys(self.totals, (0, 0))

    def compile_sum(self) -> Ints:
        groups = self.groups
        pools = [_ElementPool(group.categories, frozenset({number})) for number, group in enumerate(groups)]
        self._initialize_columns(pools)
        for batch in [pools] if len(pools) <= _MAX_INTERLEAVED_GROUPS else [[pool] for pool in pools]:
            pending: list[_ElementPool] = []
            for pool in batch:
                if isinstance(size := groups[min(pool.group_indices)].size, int):
                    self.trellis.columns[pool] = np.full(len(self.trellis), size)
                    self._add_to_reserves(pool, -size)
                self._enqueue_pool(pool, pending)
            while pending and len(self.trellis):
                pending.remove(pool := min(pending, key=self._get_priority))
                self.trellis.merge_rows()
                self._split_low_digits(pool, pending)
                self._split_pool(pool, pending)
                self._finalize_totals()
            if not len(self.trellis):
                break
        return self.trellis.build_nodes()

    def _get_priority(self, pool: _ElementPool) -> tuple[int, bool]:
        """Order pools by the first total that they vary, and last those in which every category increments that
        total.
        """
        name = min(pool.varying, key=self.rank.__getitem__)
        return self.rank[name], all(name in category.increments for category in pool.categories)

    def _enqueue_pool(self, pool: _ElementPool, pending: list[_ElementPool]) -> None:
        columns = self.trellis.columns
        if not pool.categories:
            self.trellis.filter_rows(columns.pop(pool) == 0)
        elif len(pool.categories) == 1:
            weight = pool.categories[0].weight
            self.trellis.multiply_rows(
                weight if isinstance(weight, int) else weight[columns["start"]], columns.pop(pool)
            )
        else:
            for index, other in enumerate(pending if self.multinomial.poolable else ()):
                if (
                    other.effects.keys() == pool.effects.keys()
                    and (pooled := self._merge_pools(other, pool)) is not None
                ):
                    pending[index] = pooled
                    return
            pending.append(pool)

    def _merge_pools(self, one: _ElementPool, other: _ElementPool) -> _ElementPool | None:
        """Merge two pools with equal effects if their weights are proportional; otherwise return None."""
        circuit, columns = self.circuit, self.trellis.columns
        monomials = [
            [circuit.factorize_node(int(pool.effects[e].weight)) for e in one.effects] for pool in (one, other)
        ]
        common = [reduce(operator.and_, each) for each in monomials]
        own = [monomial - common[0] for monomial in monomials[0]]
        if own != [monomial - common[1] for monomial in monomials[1]]:
            return None
        if any(power < 0 for each in monomials for monomial in each for power in monomial.values()):
            return None
        categories = []
        for (effect, category), monomial in zip(one.effects.items(), own, strict=True):
            (a, b), (c, d) = category.expected_range, other.effects[effect].expected_range
            categories.append(
                replace(category, weight=circuit.multiply_powers(monomial.items()), expected_range=(a + c, b + d))
            )
        for pool, factor in zip((one, other), common, strict=True):
            self.trellis.multiply_rows(circuit.multiply_powers(factor.items()), columns[pool])
        for name, (lower, _) in one.varying.items():
            self.open_pool_counts[name] -= 1
            self._increment_total(name, columns[other], other.varying[name][0] - lower)
        pooled = _ElementPool(categories, one.group_indices | other.group_indices)
        columns[pooled] = columns.pop(one) + columns.pop(other)
        return pooled

    def _initialize_columns(self, pools: Sequence[_ElementPool]) -> None:
        columns, batch_size, groups = self.trellis.columns, self.multinomial.batch_size, self.groups
        extremes = [_compute_increment_ranges(group.categories) for group in groups]
        bounds = {name: int(np.abs(self.multinomial.offsets[name]).max()) for name in self.multinomial.offsets}
        for group, each in zip(groups, extremes, strict=True):
            if np.max(group.size) >= _MAX_INT64_VALUE:
                raise TooLargeError(f"a sum ranges over {group.size:,} elements or pairs; the limit is 2^62")
            for name, (lower, span) in each.items():
                bounds[name] = bounds.get(name, 0) + (1 + int(np.max(group.size))) * 2 * (abs(lower) + span)
        for name in self.totals:
            bound = bounds.get(name, 0) + max(abs(side or 0) for side in self.limits.get(name, (0,)))
            self.dtypes[name] = np.int64 if bound < _MAX_INT64_VALUE else object
            if name in self.multinomial.offsets:
                self._increment_total(name, np.broadcast_to(self.multinomial.offsets[name], batch_size), 1)
        for pool, group, each in zip(pools, groups, extremes, strict=True):
            for name, (lower, span) in each.items():
                self.open_pool_counts[name] += span > 0
                if not span:
                    self._increment_total(name, np.broadcast_to(group.size, batch_size), lower)
            if isinstance(group.size, int):
                self._add_to_reserves(pool, group.size)
            else:
                columns[pool] = group.size
            if not all(isinstance(category.weight, int) for category in group.categories):
                columns["start"] = np.arange(batch_size)
        for name, limit in self.limits.items():
            zeros: Ints = np.zeros(len(self.trellis), self.dtypes[name])
            self.trellis.filter_rows(can_meet_limit(self._get_total(name), *self._add_undecided(name, zeros), limit))
        self._finalize_totals()

    def _add_to_reserves(self, pool: _ElementPool, size: int) -> None:
        for name, (lower, span) in pool.varying.items():
            least, most = self.reserves[name]
            self.reserves[name] = least + size * lower, most + size * (lower + span)

    def _get_total(self, name: Hashable) -> Ints:
        column = self.trellis.columns.get(("total", name))
        return np.zeros(len(self.trellis), self.dtypes[name]) if column is None else column

    def _increment_total(self, name: Hashable, element_count: Ints, increment: int) -> None:
        if increment:
            columns = self.trellis.columns
            added: Ints = element_count.astype(self.dtypes[name], copy=False)
            added = added if increment == 1 else added * increment
            columns["total", name] = columns["total", name] + added if ("total", name) in columns else added

    def _add_undecided(self, name: Hashable, total: Ints, excluded: _ElementPool | None = None) -> tuple[Ints, Ints]:
        """Return `total` plus the least and the most that the pools other than `excluded` can add to it."""
        least, most = (total + bound for bound in self.reserves[name])
        for pool, sizes in self.trellis.columns.items():
            if isinstance(pool, _ElementPool) and pool is not excluded and name in pool.varying:
                (lower, span), sizes = pool.varying[name], sizes.astype(total.dtype, copy=False)
                least, most = least + sizes * lower, most + sizes * (lower + span)
        return least, most

    def _split_low_digits(self, pool: _ElementPool, pending: list[_ElementPool]) -> None:
        """Split off the low digits of the size of `pool`, one at a time.

        By Vandermonde's identity the sum is unchanged. States that differ only in those digits can then merge before
        the wide branch on the rest. A digit that merges too few states is undone.
        """
        name, multinomial, unit = min(pool.varying, key=self.rank.__getitem__), self.multinomial, 1
        if not multinomial.poolable or any(name in factor.totals for factor in self.factors):
            return
        if multinomial.tail_cutoff_nats is not None and not multinomial.is_tilt_linear:
            return  # its windows are for whole pools
        while len(self.trellis) >= _MIN_STATES_TO_SPLIT_DIGITS:
            sizes = self.trellis.columns[pool]
            if int(np.ptp(sizes)) < _DIGIT_BASE * unit or sizes.mean() < 2 * _DIGIT_BASE * unit:
                break
            saved = self.trellis.copy(), dict(self.open_pool_counts), list(pending)
            digit = _ElementPool(pool.categories, pool.group_indices)
            self.trellis.columns[digit] = sizes % (_DIGIT_BASE * unit)
            self.trellis.columns[pool] = sizes - self.trellis.columns[digit]
            for total in pool.varying:
                self.open_pool_counts[total] += 1
            self._split_pool(digit, pending)
            self.trellis.merge_rows()
            if len(self.trellis) > _MAX_DIGIT_STATE_RATIO * len(sizes) or not len(self.trellis):
                self.trellis, self.open_pool_counts, pending[:] = saved
                break
            unit *= _DIGIT_BASE

    def _split_pool(self, pool: _ElementPool, pending: list[_ElementPool]) -> None:
        """Branch on how many elements of `pool` take the first half of its categories, and enqueue the halves."""
        categories, before = pool.categories, pool.varying
        first, second = _bisect_categories(categories, min(before, key=self.rank.__getitem__))
        ones, others = _compute_increment_ranges(first), _compute_increment_ranges(second)
        element_count = self.trellis.columns[pool]
        low, high = np.zeros_like(element_count), element_count
        if (cutoff := self.multinomial.tail_cutoff_nats) is not None and self.multinomial.is_tilt_linear:
            low, high = compute_binomial_range(element_count, first, second, cutoff)
        elif cutoff is not None:
            size = sum(int(self.groups[number].size) for number in pool.group_indices)
            (lower, upper), (second_lower, second_upper) = (
                compute_count_range(size, half, cutoff) for half in (first, second)
            )
            low, high = np.maximum(element_count - second_upper, lower), np.minimum(element_count - second_lower, upper)
        for name in before:
            (least_one, span_one), (least_other, span_other) = ones.get(name, (0, 0)), others.get(name, (0, 0))
            self.open_pool_counts[name] += (span_one > 0) + (span_other > 0) - 1
            if name in self.limits:
                # Start with every element in the second half; each one moved to the first changes the total by a step.
                least, most = self._add_undecided(name, self._get_total(name), pool)
                (min_sum, max_sum), sizes = self.limits[name], element_count.astype(least.dtype, copy=False)
                if max_sum is not None:
                    low, high = _narrow_range(low, high, least_one - least_other, max_sum - least - sizes * least_other)
                if min_sum is not None:
                    step = least_other + span_other - least_one - span_one
                    low, high = _narrow_range(low, high, step, most + sizes * (least_other + span_other) - min_sum)
        moved = self.trellis.branch_on_subsets(pool, low, high)
        element_count = self.trellis.columns.pop(pool)
        left = element_count - moved
        for ranges, sizes in ((ones, moved), (others, left)):
            for name, (lower, span) in ranges.items():
                if name in before and not span:
                    self._increment_total(name, sizes, lower)
        halves = _ElementPool(first, pool.group_indices), _ElementPool(second, pool.group_indices)
        self.trellis.columns.update(zip(halves, (moved, left), strict=True))
        for half in halves:
            self._enqueue_pool(half, pending)

    def _finalize_totals(self) -> None:
        """Apply the factors whose totals are final, and drop the columns that are no longer needed."""
        columns, pending = self.trellis.columns, []
        for factor in self.factors:
            if any(self.open_pool_counts[name] for name in factor.totals):
                pending.append(factor)
            else:
                self.trellis.apply_factor(factor, self._get_total)
        self.factors = pending
        needed = {name for factor in pending for name in factor.totals}
        for name in [name for name in self.limits if not self.open_pool_counts[name]]:
            del self.limits[name]
        for name, (low, high) in self.limits.items():
            if name not in needed and ("total", name) in columns and (low is None or high is None):
                # Rows that are certain to stay within the limit can be merged.
                least, most = self._add_undecided(name, total := columns["total", name])
                if low is not None:
                    columns["total", name] = total - np.maximum(least - low, 0)
                elif high is not None:
                    columns["total", name] = total + np.maximum(high - most, 0)
        for name in self.totals:
            if name not in needed and name not in self.limits:
                columns.pop(("total", name), None)


def _bisect_categories(categories: Sequence[Category], name: Hashable) -> tuple[list[Category], list[Category]]:
    """Split `categories` by whether they increment the total `name`; if all do, into higher and lower increments."""
    increments = sorted({category.increments.get(name, 0) for category in categories})
    chosen = set(increments) - {0} if 0 in increments else set(increments[len(increments) // 2 :])
    first = [category for category in categories if category.increments.get(name, 0) in chosen]
    return first, [category for category in categories if category.increments.get(name, 0) not in chosen]


def _narrow_range(low: Ints, high: Ints, step: int, slack: Ints) -> tuple[Ints, Ints]:
    """Return the range from `low` to `high`, narrowed to the k with `step` · k <= `slack`."""
    if step > 0:
        return low, np.clip(slack // step, -1, high).astype(np.int64)
    if step < 0:
        return np.clip(-(slack // -step), low, _MAX_INT64_VALUE).astype(np.int64), high
    return low, np.where(slack >= 0, high, -1)


def compile_multinomial_sum(circuit: FingerprintedCircuit, multinomial: MultinomialSum) -> Ints:
    """Return the node for each sum in the batch `multinomial`."""
    return _MultinomialCompiler(circuit, multinomial).compile_sum()
