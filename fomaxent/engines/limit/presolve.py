"""Presolve: finds the cells that can have a positive proportion, and bounds the sizes of the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.deadline import check_deadline
from fomaxent.core.world_space import Indices, Mask
from fomaxent.engines.limit.cell_formulas import ZERO_COEFF, Coefficient
from fomaxent.engines.limit.cell_profiles import CellProfile
from fomaxent.engines.limit.refusals import make_refusal

MAX_BOUNDED_COUNT = 10**7  # individuals in a set of bounded size
POISSON_CUTOFF = 24  # a Poisson count with a mean near 1 exceeds it with negligible probability
_TINY_TOLERANCE = Fraction(1, 10**400)  # replaces a tolerance where only comparisons matter


@dataclass(frozen=True, eq=False)
class CellSupport:
    """The maximum size of each cell, `max_cell_sizes`, which is infinite for the *unbounded* cells."""

    sorts: tuple[Mask, ...]
    max_cell_sizes: NDArray[np.float64]
    limits: tuple[tuple[Mask, int], ...] = ()  # sets of cells, each with its maximum total size
    _flatness: dict[CellProfile, bool] = field(default_factory=dict)

    @cached_property
    def unbounded(self) -> Mask:
        return np.isinf(self.max_cell_sizes)

    @cached_property
    def bounded(self) -> Mask:
        return (self.max_cell_sizes > 0) & ~self.unbounded

    @cached_property
    def sort_indices(self) -> Indices:
        indices: Indices = np.argmax(self.sorts, axis=0)
        return indices

    def reads_bounded_cells(self, profile: CellProfile) -> bool:
        return any(map(any, profile.list_entries(self.bounded)))

    def compute_minima(self, profile: CellProfile) -> tuple[Coefficient, list[Coefficient]]:
        """Return the constraint's minimum over the unbounded cells, as a multiple of N, and each sort's part of it."""
        minima = [min(profile.list_entries(self.unbounded & sort)) for sort in self.sorts]
        return (sum(a for a, _ in minima), sum(b for _, b in minima)), minima

    def is_flat(self, profile: CellProfile) -> bool:
        """Return whether the constraint is *flat*: zero on the unbounded cells, so that finitely many individuals
        decide it.
        """
        if profile not in self._flatness:
            is_constant = all(len(set(profile.list_entries(self.unbounded & sort))) == 1 for sort in self.sorts)
            self._flatness[profile] = is_constant and self.compute_minima(profile)[0] == ZERO_COEFF
        return self._flatness[profile]

    def limit_cells(self, cells: Mask, max_size: int) -> CellSupport:
        max_sizes = np.where(cells, np.minimum(self.max_cell_sizes, max_size), self.max_cell_sizes)
        return CellSupport(self.sorts, max_sizes, (*self.limits, (cells, max_size)))

    def get_max_size(self, cells: Mask) -> float:
        """Return the maximum total number of individuals in `cells`."""
        if (cells & self.unbounded).any():
            return math.inf
        return sum(max_size for limited, max_size in self.limits if max_size and (limited & cells & self.bounded).any())


def presolve_support(support: CellSupport, profiles: Sequence[CellProfile]) -> CellSupport | None:
    """Bound the cells that one constraint, or a set of defaults, forces to proportion zero. Return None if
    infeasible.
    """
    while True:
        check_deadline()
        if not all((support.unbounded & sort).any() for sort in support.sorts):
            return None
        before = support
        for profile in profiles:
            minimum, minima = support.compute_minima(profile)
            if minimum > ZERO_COEFF:
                return None
            if minimum == ZERO_COEFF and not support.is_flat(profile):
                above = np.zeros(len(support.max_cell_sizes), dtype=bool)
                gaps, slack = [], _compute_max_offset(support, profile, minima)
                for sort, lower in zip(support.sorts, minima, strict=True):
                    above |= (
                        sort
                        & support.unbounded
                        & profile.select_cells([coefficient > lower for coefficient in profile.coefficients])
                    )
                    gaps += [
                        _to_fraction(x) - _to_fraction(lower)
                        for x in profile.list_entries(sort & support.unbounded)
                        if x > lower
                    ]
                support = support.limit_cells(above, _check_size_bound(slack / min(gaps), [profile]))
        if support is before and (support := _presolve_defaults(support, profiles)) is before:
            return support


def _presolve_defaults(support: CellSupport, profiles: Sequence[CellProfile]) -> CellSupport:
    """Apply Pearl's tolerance test: remove each default that the others tolerate; the rest bound their
    violating cells.
    """
    rest = [p for p in profiles if min(p.list_entries(support.unbounded))[0] == 0 and not support.is_flat(p)]
    while rest:
        check_deadline()
        violating = support.unbounded & np.any(
            [p.select_cells([a > 0 for a, _ in p.coefficients]) for p in rest], axis=0
        )
        kept = [
            p for p in rest if min(p.list_entries(support.unbounded & ~violating), default=ZERO_COEFF) >= ZERO_COEFF
        ]
        if len(kept) == len(rest):
            if not violating.any():
                break
            slack = sum(_compute_max_offset(support, p, [ZERO_COEFF] * len(support.sorts)) for p in rest)
            lower = min(a for p in rest for a, _ in p.coefficients if a > 0)
            return support.limit_cells(violating, _check_size_bound(slack * Fraction(1001, 1000) / lower, rest))
        rest = kept
    return support


def _to_fraction(coefficient: Coefficient) -> Fraction:
    return coefficient[0] + coefficient[1] * _TINY_TOLERANCE


def _compute_max_offset(support: CellSupport, profile: CellProfile, minima: Sequence[Coefficient]) -> Fraction:
    """Return the most that the terms of bounded size can subtract from the constraint."""
    rule = profile.rule
    slack = -_to_fraction(rule.apply_sign(rule.bound.constant))
    slack += sum(
        max(Fraction(0), -_to_fraction(rule.apply_sign(coefficient))) for _, coefficient in rule.bound.indicators
    )
    for sort, lower in zip(support.sorts, minima, strict=True):
        if (bounded := support.bounded & sort).any():
            slack += int(support.get_max_size(bounded)) * max(
                Fraction(0), _to_fraction(lower) - _to_fraction(min(profile.list_entries(bounded)))
            )
    return max(slack, Fraction(0))


def _check_size_bound(number: Fraction, profiles: Sequence[CellProfile]) -> int:
    for profile in (profile for profile in profiles if number and profile.rule.in_mean):
        raise make_refusal(
            f"this belief bounds an expected count over an infinite domain by the constant {float(number):.3g}, "
            "and facts do not give that count a bounded size; give a finite `--size`",
            profile.rule.bound.source,
        )
    if number > MAX_BOUNDED_COUNT:
        raise make_refusal(
            f"a set has a bounded size of up to {math.floor(number):,}; the limit is {MAX_BOUNDED_COUNT:,}"
        )
    return math.floor(number)
