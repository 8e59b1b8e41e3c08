"""The choices that decode a world from the root of a junction tree down: the best entry, or a random one.

A table is a flat array of log weights, with a segment for each value of its separator.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.world_space import Floats, Indices

# From the log weights, each segment's first index and each draw's segment, to each draw's index.
type EntryChooser = Callable[[NDArray[Any], Indices, Indices], Indices]


def _repeat_maxima(logs: NDArray[Any], starts: Indices) -> NDArray[Any]:
    maxima: NDArray[Any] = np.maximum.reduceat(logs, starts)
    return maxima.repeat(np.diff(starts, append=len(logs)))


def choose_best_entries(logs: NDArray[Any], starts: Indices, segments: Indices) -> Indices:
    """An `EntryChooser` that takes the first maximum. It is exact for integers of any size."""
    winners: Indices = np.flatnonzero(logs == _repeat_maxima(logs, starts))
    return winners[winners.searchsorted(starts[segments])]


def sample_entries(
    rng: np.random.Generator, logs: NDArray[Any], starts: Indices, segments: Indices, is_systematic: bool = False
) -> Indices:
    """With `rng` bound, an `EntryChooser` that draws in proportion to the weights.

    The draws are independent, unless `is_systematic` spreads those of a segment evenly, so that each entry's count is
    within 1 of its expectation.
    """
    uniforms: Floats = rng.random(segments.shape)
    if is_systematic:
        order, counts = np.argsort(segments + uniforms / 2), np.bincount(segments)
        offsets: Floats = rng.random(len(counts)) - (np.cumsum(counts) - counts)
        uniforms[order] = (np.arange(len(order)) + offsets.repeat(counts)) / counts.repeat(counts)
    with np.errstate(under="ignore"):
        weights: Floats = np.exp(logs - _repeat_maxima(logs, starts).clip(min=-1e300))
        sums: Floats = np.cumulative_sum(weights, include_initial=True)
        stops: Indices = np.append(starts[1:], len(logs))[segments]
        low, high = sums[starts[segments]], sums[stops]
        points: Floats = np.minimum(low + uniforms * (high - low), np.nextafter(high, 0))
    # Only a segment with no weight needs the clipping.
    entries: Indices = np.clip(sums.searchsorted(points, "right") - 1, starts[segments], stops - 1)
    return entries
