"""Sums of numbers that are held as logarithms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.world_space import Floats

_FLOOR = np.finfo(np.float64).min
_MAX_PAIRWISE = 64  # entries up to which one call of `logaddexp` is faster than shifting


def log_sum_exp(logs: Floats) -> float:
    """As scipy's, which costs twenty times as much on a short array."""
    maximum = logs.max(initial=-np.inf)
    return float(maximum + np.log(np.exp(logs - maximum).sum())) if np.isfinite(maximum) else float(maximum)


def log_sum_by(groups: NDArray[Any], logs: NDArray[Any], size: int) -> NDArray[Any]:
    """The logarithm of each group's sum of exp(logs); -inf for an empty one."""
    maxima, totals = np.full(size, _FLOOR, logs.dtype), np.zeros(size, logs.dtype)
    np.maximum.at(maxima, groups, logs)
    scaled = logs - maxima.take(groups)
    np.add.at(totals, groups, np.exp(scaled, out=scaled))
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(totals) + maxima)


def log_sum_by_value(values: NDArray[Any], logs: Floats) -> dict[int, float]:
    """`log_sum_by` with a group for each distinct integer in `values`."""
    distinct, ranks = np.unique(values, return_inverse=True)
    return dict(zip(map(int, distinct), map(float, log_sum_by(ranks, logs, len(distinct))), strict=True))


def compute_shares(logs: NDArray[Any], log_totals: NDArray[Any]) -> Floats:
    """exp(logs - log_totals) as doubles, and 0 where the total is 0."""
    gaps: NDArray[Any] = logs - np.where(log_totals > -np.inf, log_totals, 0)
    shares: NDArray[Any] = np.exp(gaps, out=gaps)
    return shares.astype(np.float64, copy=False)


def log_sum_axis(logs: Floats, axis: int) -> Floats:
    """The logarithm of the sum of exp(logs) over `axis`, which the result keeps with length 1."""
    totals: Floats
    if logs.size <= _MAX_PAIRWISE:
        totals = np.logaddexp.reduce(logs, axis, keepdims=True)
        return totals
    maxima = logs.max(axis, keepdims=True, initial=_FLOOR)
    totals = np.exp(logs - maxima).sum(axis, keepdims=True)
    return np.log(totals) + maxima


def compute_segment_softmax(
    logs: Floats, starts: NDArray[np.intp], segments: NDArray[np.intp]
) -> tuple[Floats, Floats]:
    """Return the log-sum-exp of each segment of the last axis, and each entry's share of its segment's sum.

    `starts` has each segment's first index, and `segments` each entry's segment.
    """
    maxima: Floats = np.maximum.reduceat(logs, starts, axis=-1)
    terms: Floats = np.exp(logs - maxima[..., segments])
    totals: Floats = np.add.reduceat(terms, starts, axis=-1)
    return maxima + np.log(totals), terms / totals[..., segments]
