"""Count constraints as literals, and what one individual in each cell contributes to them."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.bit_arrays import to_flags
from fomaxent.core.world_space import Indices, Mask
from fomaxent.engines.limit.cell_formulas import ZERO_COEFF, Coefficient, LinearConstraint
from fomaxent.engines.limit.polynomial_rows import ExactPolynomial, PolynomialRow, combine_values, make_monomial


class CountLiteral(NamedTuple):
    """A constraint that is true (or false, if not `holds`) in every world, or with `in_mean` true in expectation."""

    bound: LinearConstraint
    holds: bool = True
    in_mean: bool = False

    def apply_sign(self, coefficient: Coefficient) -> Coefficient:
        """Return `coefficient` with the sign that puts this literal in the form <= 0 or < 0."""
        return coefficient if self.holds else (-coefficient[0], -coefficient[1])


def list_sides(bound: LinearConstraint, is_equality: bool, in_mean: bool = False) -> list[CountLiteral]:
    """Return the literals that state `bound`, as an inequality or as an equation."""
    return [CountLiteral(x, in_mean=in_mean) for x in (bound, bound.reverse_inequality())[: 1 + is_equality]]


class CellProfile:
    """One individual's contribution to a constraint, by cell: `coefficients[index[cell]]`."""

    def __init__(self, rule: CountLiteral, size: int) -> None:
        self.rule = rule
        self.index: Indices = np.zeros(size, dtype=np.intp)
        self.coefficients: list[Coefficient] = [ZERO_COEFF]
        for mask, coefficient in rule.bound.counts:
            added = to_flags(mask, size), (ZERO_COEFF, rule.apply_sign(coefficient))
            self.index, self.coefficients = combine_values(
                (self.index, self.coefficients), added, lambda x, y: (x[0] + y[0], x[1] + y[1])
            )
        self._rows: dict[tuple[bytes, str], PolynomialRow] = {}

    @cached_property
    def scale(self) -> int:
        """The largest magnitude of an entry at zero tolerance, or 1."""
        return max(abs(a) for a, _ in self.coefficients) or 1

    @cached_property
    def constant_entries(self) -> NDArray[np.float64]:
        """Each cell's entry at zero tolerance, divided by `scale`."""
        values = np.array([a / self.scale for a, _ in self.coefficients])
        return values[self.index]

    def list_entries(self, cells: Mask) -> list[Coefficient]:
        return [self.coefficients[i] for i in np.flatnonzero(np.bincount(self.index[cells]))]

    def select_cells(self, flags: Sequence[bool]) -> Mask:
        return np.asarray(np.array(flags)[self.index])

    def get_row(self, cells: Mask, tolerance: ExactPolynomial) -> PolynomialRow:
        key = (cells.tobytes(), str(tolerance) if self.rule.bound.tolerance else "")
        if key not in self._rows:
            values = [make_monomial(a) + b * tolerance for a, b in self.coefficients]
            self._rows[key] = PolynomialRow(np.append(self.index[cells], len(values)), [*values, make_monomial(0)])
        return self._rows[key]


def merge_opposites(profiles: Sequence[CellProfile]) -> dict[CellProfile, bool]:
    """Return `profiles` with both sides of each `=` or two-sided `~=` as one, and whether each is such an equation.

    The width of a `~=` must vanish relative to the terms that it balances.
    """

    def is_side(profile: CellProfile) -> bool:
        is_relative = all(b <= 0 and (a or not b) for a, b in profile.coefficients)
        return bool(
            is_relative and profile.rule.holds and profile.constant_entries.min() < 0 < profile.constant_entries.max()
        )

    merged: dict[CellProfile, bool] = {}
    for profile in dict.fromkeys(profiles):
        opposites = (x for x in merged if np.array_equal(x.constant_entries, -profile.constant_entries))
        opposite = next((x for x in opposites if is_side(x) and is_side(profile) and not merged[x]), None)
        merged[opposite or profile] = opposite is not None
    return merged
