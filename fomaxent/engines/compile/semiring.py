"""The semirings in which junction trees pass messages."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fomaxent.core.world_space import Floats


class Semiring(NamedTuple):
    multiply: np.ufunc
    add: np.ufunc
    divide: np.ufunc
    floor: float  # the smallest nonzero element; as a divisor it makes 0 / 0 zero
    from_log: Callable[[Floats], Floats]
    to_log: Callable[[Floats], Floats]
    truth_values: Floats  # the zero and the one


SUM_PRODUCT = Semiring(np.multiply, np.add, np.divide, 5e-324, np.exp, np.log, np.array([0.0, 1.0]))
LOG_SUM_PRODUCT = Semiring(np.add, np.logaddexp, np.subtract, -1e308, np.asarray, np.asarray, np.array([-np.inf, 0]))
LOG_MAX_PRODUCT = LOG_SUM_PRODUCT._replace(add=np.maximum)


def run_with_log_fallback[T](semiring: Semiring, compute: Callable[[], T], restart: Callable[[Semiring], object]) -> T:
    """Return `compute()`. After an underflow or overflow in `SUM_PRODUCT`, `restart` in logarithms and repeat it.

    All terms are nonnegative, so without such an error every result has a small relative error.
    """
    if semiring is SUM_PRODUCT:
        with suppress(FloatingPointError), np.errstate(under="raise", over="raise", divide="ignore"):
            return compute()
    with np.errstate(under="ignore", over="ignore", divide="ignore"):
        if semiring is SUM_PRODUCT:
            restart(LOG_SUM_PRODUCT)
        return compute()
