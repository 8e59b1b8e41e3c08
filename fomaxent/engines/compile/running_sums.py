"""Gates too wide to tabulate, as running sums.

In the sparse tree, a sum is a column of the tables that hold its terms. Where a join would match two values of a
variable, it adds two partial sums (Zhang and Poole's heterogeneous factors, from memory), so the sum follows whatever
tree the rest needs. The dense tree adds the terms in a chain.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A state is STRIDE · (partial sum) + assertion. One table adds the assertion: the gate variable's value.
STRIDE = 3
UNASSERTED, ASSERTED_FALSE, ASSERTED_TRUE = range(STRIDE)


class PartialSum(NamedTuple):
    """A table's share of a sum."""

    states: tuple[int, ...]  # by the column's digit
    max_sum: int  # the sum of the coefficients that it has collected


class SumWindow(NamedTuple):
    """What a partial sum decides: false outside [floor, high], and true inside [low, ceiling]."""

    floor: int
    low: int
    ceiling: int
    high: int
    assertion: int

    def merge_decided_states(self, states: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Merge the states that are decided true, and those decided false; also return which agree with their
        assertion.
        """
        sums = states // STRIDE
        assertions = states - STRIDE * sums
        false = (sums < self.floor) | (sums > self.high)
        true = (sums >= self.low) & (sums <= self.ceiling)
        sums[false], sums[true] = self.high + 1, self.low
        asserted = assertions + self.assertion
        return sums * STRIDE + assertions, ~(
            (false & (asserted == ASSERTED_TRUE)) | (true & (asserted == ASSERTED_FALSE))
        )


@dataclass(frozen=True)
class RunningSum:
    """Whether low <= Σ <= high, for a number of terms whose coefficients are positive and add up to `total`."""

    low: int
    high: int
    total: int
    terms: int
    assertion: int = UNASSERTED  # a fact's, known from the start

    @staticmethod
    def make_open(total: int, terms: int) -> RunningSum:
        """A sum that decides nothing, so that every value is kept apart."""
        return RunningSum(0, -1, total, terms)

    @property
    def is_open(self) -> bool:
        return self.high < self.low

    @property
    def log2_size(self) -> float:
        """The logarithm of about how many states a table's column can have."""
        if self.is_open:
            states = self.total + 1
        else:
            undecided = min(self.low if self.high == self.total else self.high + 1, self.total - self.low + 1)
            states = undecided + (self.assertion != ASSERTED_TRUE or self.high == self.total)
        return min(math.log2(max(2, states)), self.terms)

    def compute_window(self, max_sum: int) -> SumWindow:
        """Bounds beyond `max_sum` are clipped, so that isomorphic tables have equal windows and share their joins."""
        if self.is_open:
            return SumWindow(0, 0, -1, max_sum, UNASSERTED)
        rest = self.total - max_sum
        return SumWindow(max(0, self.low - rest), self.low, max(-1, self.high - rest), self.high, self.assertion)


def select_integer_type(bound: int) -> type:
    """Machine integers where they hold the sum of two numbers up to `bound`, and Python's where they do not."""
    return np.int64 if bound < 2**61 else object
