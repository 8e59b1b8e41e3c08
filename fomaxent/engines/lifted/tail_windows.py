"""The ranges of the categories' sizes that are left when the tails of their distribution are dropped."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fomaxent.engines.lifted.circuit import Ints
from fomaxent.engines.lifted.multinomial_sum import Category, sum_expected_counts

_MIN_EXPECTED_COUNT = 1e-200  # below which a ratio of expected counts may have underflowed


def bound_deviation(variance: Any, step: float, tail_cutoff_nats: float) -> Any:
    """Return the one-sided deviation that a sum exceeds with probability below e^-`tail_cutoff_nats`.

    This is Bernstein's inequality, for independent terms that deviate by at most `step` on that side.
    """
    return tail_cutoff_nats * step / 3 + np.sqrt((tail_cutoff_nats * step / 3) ** 2 + 2 * tail_cutoff_nats * variance)


def compute_binomial_range(
    counts: Ints, first: Sequence[Category], second: Sequence[Category], tail_cutoff_nats: float
) -> tuple[Ints, Ints]:
    """Return the range of how many of `counts` elements take one of `first`, not of `second`, excluding the tails."""
    one, other = sum_expected_counts(first)[0], sum_expected_counts(second)[0]
    if one + other < _MIN_EXPECTED_COUNT:
        return np.zeros_like(counts), counts
    share, complement = one / (one + other), other / (one + other)
    means, variances, rounding = counts * share, counts * (share * complement), 1 + 1e-12 * counts
    low = np.maximum(means - bound_deviation(variances, share, tail_cutoff_nats) - rounding, 0)
    high = means + bound_deviation(variances, complement, tail_cutoff_nats) + rounding
    return low.astype(np.int64), np.minimum(np.minimum(high, 2.0**62).astype(np.int64), counts)


def compute_count_range(size: int, categories: Sequence[Category], tail_cutoff_nats: float) -> tuple[int, int]:
    """Return the range of the number of elements that take one of `categories`, excluding the tails."""
    lower, upper = (min(mean, size) for mean in sum_expected_counts(categories))
    nearest = min(max(size / 2, lower), upper)
    half_width = bound_deviation(nearest * (1 - nearest / size), 1, tail_cutoff_nats) + 1 + 1e-12 * size
    return max(0, math.floor(lower - half_width)), min(size, math.ceil(upper + half_width))
