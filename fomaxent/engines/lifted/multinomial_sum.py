"""A constrained multinomial sum, over the assignments of exchangeable elements or pairs to weighted categories.

Each category has a weight and increments some running totals; limits and factors depend only on the totals.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fomaxent.engines.lifted.circuit import ONE, ZERO, Ints, Power
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit

type TotalBounds = tuple[int | None, int | None]


@dataclass(frozen=True, eq=False)
class Category:
    """One weighted category that an element can take."""

    weight: int | Ints  # a node, or one for each sum in the batch
    increments: Mapping[Hashable, int]  # what one element in this category adds to each total
    expected_range: tuple[float, float] = (0, 0)  # bounds on its expected size, for tail truncation


@dataclass(frozen=True)
class ExchangeableGroup:
    """A group of `size` exchangeable elements or pairs, each of which takes one of `categories`."""

    size: int | Ints
    categories: Sequence[Category]


@dataclass(frozen=True)
class TotalFactor:
    """A factor of the sum that depends only on the values of `totals`."""

    totals: Sequence[Hashable]
    compute_powers: Callable[[Sequence[Ints]], Sequence[Power]]  # from the values of those totals, row by row


@dataclass(frozen=True)
class MultinomialSum:
    """A batch of `batch_size` constrained multinomial sums, which may differ in sizes, weights and offsets."""

    groups: Sequence[ExchangeableGroup]
    limits: Mapping[Hashable, TotalBounds] = field(default_factory=dict)
    factors: Sequence[TotalFactor] = ()
    offsets: Mapping[Hashable, Ints] = field(default_factory=dict)
    batch_size: int = 1
    tail_cutoff_nats: float | None = None  # if given, tails below e^-tail_cutoff_nats are dropped
    is_tilt_linear: bool = False  # in the totals; the elements of a pool are then identically distributed
    is_signed: bool = False  # whether the weights of categories may cancel
    poolable: bool = False  # whether the weights are single nodes, and groups may be merged in the circuit
    total_order: Sequence[Hashable] = ()  # totals that factors read, in the order in which to fix them

    def get_offset(self, name: Hashable) -> int:
        """Return the offset of the total `name` in the first sum of the batch."""
        return int(self.offsets[name][0]) if name in self.offsets else 0

    @property
    def totals(self) -> list[Hashable]:
        """The keys of the totals that a limit or factor reads, the most tightly bounded first."""

        def get_width(name: Hashable) -> float:
            low, high = self.limits[name]
            return high - (low or 0) if high is not None and (high > 0 or low is not None) else np.inf

        others = (name for factor in self.factors for name in factor.totals)
        return list(dict.fromkeys([*sorted(self.limits, key=get_width), *self.total_order, *others]))


def merge_categories(
    circuit: FingerprintedCircuit, group: ExchangeableGroup, totals: Sequence[Hashable], is_signed: bool = False
) -> ExchangeableGroup:
    """Return `group` with one category for each distinct vector of increments to `totals`.

    `is_signed` says that weights may cancel.
    """
    tracked = set(totals)
    grouped: dict[Hashable, tuple[dict[Hashable, int], list[Category]]] = {}
    for category in group.categories:
        if np.count_nonzero(category.weight):
            increments = {name: step for name, step in category.increments.items() if step and name in tracked}
            grouped.setdefault(frozenset(increments.items()), (increments, []))[1].append(category)
    categories = []
    for increments, equivalent in grouped.values():
        weights = [category.weight for category in equivalent]
        weight = weights[0]
        if len(equivalent) > 1 and all(isinstance(w, int) for w in weights):
            if (weight := (circuit.sum_signed if is_signed else circuit.sum_nodes)(map(int, weights))) == ZERO:
                continue
        elif len(equivalent) > 1:
            weight = circuit.sum_columns([(each, ONE) for each in weights])
        categories.append(Category(weight, increments, sum_expected_counts(equivalent)))
    return ExchangeableGroup(group.size, categories)


def can_meet_limit(totals: Ints, least: Ints | int, most: Ints | int, limit: TotalBounds) -> Ints:
    """Return whether each of `totals` is within `limit` after some addition from `least` to `most`."""
    low, high = limit
    is_feasible: Ints = np.ones(len(totals), bool) if low is None else totals >= low - most
    if high is not None:
        is_feasible &= totals <= high - least
    return is_feasible


def sum_expected_counts(categories: Sequence[Category]) -> tuple[float, float]:
    return sum(c.expected_range[0] for c in categories), sum(c.expected_range[1] for c in categories)
