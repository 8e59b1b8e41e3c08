"""The constraint rows of an entropy program, with exact entries that are polynomials in the infinitesimal t."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any

import numpy as np
from flint import fmpq, fmpq_poly
from numpy.typing import NDArray

from fomaxent.core.deadline import check_deadline
from fomaxent.core.exact_numbers import log_fraction
from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.rationals import as_fraction, as_rational
from fomaxent.core.world_space import Floats, Indices

type ExactPolynomial = Any  # flint's fmpq_poly


def make_monomial(number: Fraction | int, order: int = 0) -> ExactPolynomial:
    """Return the polynomial `number` · t^`order`."""
    return fmpq_poly([0] * order + [as_rational(number)])


def get_leading_term(value: ExactPolynomial) -> tuple[int, Any]:
    """Return the order and coefficient of the term of `value` that dominates as t → 0; (0, 0) for zero."""
    return next(((order, c) for order, c in enumerate(value.coeffs()) if c), (0, fmpq(0)))


def compute_log_abs(number: Any) -> float:
    """Return log |`number`| for a rational of any size."""
    return log_fraction(abs(as_fraction(number))) if number else -math.inf


def refine_partition(*labels: NDArray[Any]) -> tuple[Indices, Indices]:
    """Number the distinct tuples of `labels`. Return each entry's number, and an entry for each number."""
    representatives, numbers = find_unique_rows(labels, len(labels[0]))
    return numbers, representatives


def combine_values[A, B, C](
    left: tuple[Indices, Sequence[A]], right: tuple[NDArray[Any], Sequence[B]], combine: Callable[[A, B], C]
) -> tuple[Indices, list[C]]:
    """Apply `combine` elementwise to two arrays, each given as an index into its distinct values."""
    index, first = refine_partition(left[0], right[0])
    pairs = zip(left[0][first].tolist(), right[0][first].tolist(), strict=True)
    return index, [combine(left[1][i], right[1][j]) for i, j in pairs]


class PolynomialRow:
    """The linear form Σ entry · mass. The last column has the fixed mass 1, so it holds the constant term.

    Rows compare by identity. `origin` gives a row from elimination as a combination of the original rows. Rows are
    scaled so that the largest entry of order zero is 1 or -1.
    """

    def __init__(
        self,
        index: Indices,
        values: Sequence[ExactPolynomial],
        origin: Mapping[PolynomialRow, ExactPolynomial] | None = None,
    ) -> None:
        self.index = index
        moving = [values[i] for i in np.flatnonzero(np.bincount(index[:-1])).tolist()]
        if origin is None:
            order = min((get_leading_term(value)[0] for value in moving if value), default=0)
            divisor = make_monomial(1, order)
        else:
            divisor = reduce(lambda a, b: a.gcd(b), origin.values())
            divisor /= get_leading_term(divisor)[1]
        sizes = [abs((value // divisor)[0]) for value in moving]
        if not any(sizes):
            sizes = [abs((value // divisor)[0]) for value in origin.values()] if origin else [1]
        self.divisor = divisor * max(sizes)
        self.values = [value // self.divisor for value in values]
        self.origin = {row: c // self.divisor for row, c in origin.items()} if origin else {self: make_monomial(1)}
        terms = [get_leading_term(value) for value in self.values]
        # Each value's leading term.
        self.signs = np.array([(c > 0) - (c < 0) for _, c in terms], dtype=float)
        self.orders = np.array([order for order, _ in terms], dtype=float)
        self.logs = np.array([compute_log_abs(c) for _, c in terms])
        self._eliminated: dict[tuple[PolynomialRow, int], PolynomialRow] = {}

    @cached_property
    def constants(self) -> Floats:
        """Each value's term of order zero."""
        logs = np.where(self.orders == 0, self.logs, -np.inf)
        return np.asarray(self.signs * np.exp(logs))

    @cached_property
    def gradient(self) -> Floats:
        """The negated derivative of each log mass with respect to the row's multiplier, which is far below 1/t."""
        gradient = self.constants[self.index]
        gradient[-1] = 0
        return gradient

    @cached_property
    def entries(self) -> tuple[Indices, Floats, Floats, tuple[int, int]]:
        """The positive entries and then the negative ones: columns, logs and orders, and how many of each sign."""
        signs = self.signs[self.index]
        positive, negative = np.flatnonzero(signs > 0), np.flatnonzero(signs < 0)
        columns = np.concatenate([positive, negative])
        labels = self.index[columns]
        return columns, self.logs[labels], self.orders[labels], (len(positive), len(negative))

    @cached_property
    def direction(self) -> dict[PolynomialRow, float]:
        """The origin's terms of order zero: what a unit of this row's multiplier adds to the original rows'
        multipliers.
        """
        return {row: float(c[0]) for row, c in self.origin.items() if c[0]}

    @property
    def is_zero(self) -> bool:
        return not len(self.entries[0])

    def subtract_parallel(self, other: PolynomialRow) -> PolynomialRow:
        """Return the remainder of this row after eliminating the nearly parallel row `other`."""
        return self.eliminate_column(other, int(np.abs(other.gradient).argmax()))

    def eliminate_column(self, other: PolynomialRow, column: int) -> PolynomialRow:
        """Return this row minus the multiple of `other` that makes `column` zero."""
        own_entry, pivot_entry = self.values[self.index[column]], other.values[other.index[column]]
        if not own_entry:
            return self
        if (other, column) not in self._eliminated:
            if get_leading_term(pivot_entry)[1] < 0:
                own_entry, pivot_entry = -own_entry, -pivot_entry
            left, right = [pivot_entry * value for value in self.values], [own_entry * value for value in other.values]
            index, values = combine_values((self.index, left), (other.index, right), operator.sub)
            origin = {row: pivot_entry * c for row, c in self.origin.items()}
            for row, c in other.origin.items():
                origin[row] = origin.get(row, 0) - own_entry * c
            self._eliminated[other, column] = PolynomialRow(
                index, values, {row: c for row, c in origin.items() if c} or None
            )
        return self._eliminated[other, column]


def triangularize_rows(rows: Sequence[PolynomialRow], log_masses: Floats) -> list[PolynomialRow]:
    """Run Gaussian elimination with complete pivoting on entry² · mass, so that no row masks a smaller remainder."""
    done: list[PolynomialRow] = []
    rest = list(rows)
    while rest:
        check_deadline()
        with np.errstate(divide="ignore"):
            sizes = np.log(np.abs([row.gradient for row in rest])) + log_masses / 2
        row_index, column = map(int, np.unravel_index(np.argmax(sizes), sizes.shape))
        if sizes[row_index, column] == -np.inf:
            break
        done.append(rest.pop(row_index))
        rest = [row.eliminate_column(done[-1], column) for row in rest]
    return done + rest


def merge_columns(rows: Sequence[PolynomialRow], labels: Indices) -> tuple[Indices, Indices]:
    """Group the columns with the same label and the same entry in every row; the result is as for
    `refine_partition`.
    """
    return refine_partition(labels, *(row.index[:-1] for row in rows))
