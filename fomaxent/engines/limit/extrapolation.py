"""Extrapolation of logarithms that become linear in a parameter, such as -log t, as that grows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fomaxent.core.world_space import Floats

COLLINEARITY_TOLERANCE = 1e-7


class Secant(NamedTuple):
    """The line through the values at `position` and at the position before. At the first, it is constant."""

    position: float
    intercept: Floats
    slope: Floats
    errors: Floats  # by which the previous secant missed the values at `position`


def iter_secants(
    evaluate: Callable[[float, Floats], Floats], positions: Iterable[float], guess: Floats
) -> Iterator[Secant]:
    """Yield a secant at each of `positions`. `evaluate` receives one, and the values predicted there: first `guess`."""
    previous, values, slope = None, guess, np.zeros_like(guess)
    for position in positions:
        predicted: Floats = guess if previous is None else values + slope * (position - previous)
        found = evaluate(position, predicted)
        if previous is not None:
            slope = (found - values) / (position - previous)
        intercept: Floats = found if previous is None else values - slope * previous
        yield Secant(position, intercept, slope, found - predicted)
        previous, values = position, found


def fit_line(samples: Sequence[Floats]) -> tuple[Secant, float]:
    """Return the line through the `samples` at the positions 1 and 2, and the largest error at the later positions."""
    secants = list(iter_secants(lambda x, _: samples[int(x) - 1], range(1, len(samples) + 1), samples[0]))
    return secants[:2][-1], max((float(np.abs(x.errors).max()) for x in secants[2:]), default=0.0)
