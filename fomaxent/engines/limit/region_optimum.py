"""A region's maximum-entropy point, and the asymptotic weight of the worlds that concentrate around it.

By Laplace's method, a region's worlds weigh K · N^(-d/2) · exp(N · entropy), where d constraints are active. The
constant K is never computed: it cancels within a region, and between regions with the same `prefactor`.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np
from flint import ctx

from fomaxent.core.world_space import Mask
from fomaxent.engines.limit.asymptotics import TIE_EPSILON, TermArray, compare_terms
from fomaxent.engines.limit.cell_formulas import (
    ZERO_COEFF,
    Coefficient,
)
from fomaxent.engines.limit.cell_profiles import CellProfile, CountLiteral
from fomaxent.engines.limit.entropy_program import RegionSolver, SolvedRegion
from fomaxent.engines.limit.high_precision import RefinedOptimum, compute_limit_sign
from fomaxent.engines.limit.lattice import Lattice
from fomaxent.engines.limit.polynomial_rows import PolynomialRow, refine_partition, triangularize_rows
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.tolerance_schedule import ToleranceSchedule
from fomaxent.fitting.flint_context import Ball


class RegionOptimum:
    """The maximum-entropy point of `region`, with its entropy and its active constraints."""

    def __init__(self, solver: RegionSolver, region: SolvedRegion, schedule: ToleranceSchedule) -> None:
        self.solver, self.region, self.support, self.schedule = solver, region, region.support, schedule
        self.optimum = optimum = region.optimum
        self._masses = optimum.compute_masses()
        self._rows = dict(zip(region.binding, optimum.program.rows, strict=False))
        self._own = {rule.bound: rule.holds for rule in region.rules if not rule.in_mean}
        self.is_approximate = False  # whether other entropy may shift the point by as much as a tolerance
        self._comparisons: dict[RegionOptimum, int] = {self: 0}
        self._refined: dict[tuple[float, int], RefinedOptimum] = {}

    @cached_property
    def entropy(self) -> float:
        """The entropy divided by N, in the limit of zero tolerances."""
        logs, prior = self._masses.log[:-1], self.optimum.program.log_prior[:-1]
        is_order_zero = self._masses.order[:-1] < TIE_EPSILON
        return float(np.exp(logs[is_order_zero]) @ (prior - logs)[is_order_zero])

    def compare_entropy(self, other: RegionOptimum) -> int:
        """Return the sign of this point's entropy minus that of `other`."""
        if abs(self.entropy - other.entropy) > TIE_EPSILON:
            return 1 if self.entropy > other.entropy else -1
        if other not in self._comparisons:
            self._comparisons[other] = compute_entropy_sign({self: 1, other: -1})
        return self._comparisons[other]

    def _refine_optimum(self, neg_log_t: float, zero: Ball) -> RefinedOptimum:
        prior = self.region.prior
        if prior.tilt is not None or self.is_approximate or self.optimum.has_large_multipliers:
            raise make_refusal("the answer depends on an entropy tie at a point that is known only to leading order")
        if (neg_log_t, ctx.prec) not in self._refined:
            refined = RefinedOptimum(self.optimum, prior.index[self.support.unbounded], prior.values, neg_log_t, zero)
            self._refined[neg_log_t, ctx.prec] = refined
        return self._refined[neg_log_t, ctx.prec]

    # Active constraints

    def _compute_leading_sign(self, row: PolynomialRow) -> int:
        """Return the sign of the value of `row`, or 0 if its leading terms cancel."""
        columns, logs, orders, (positive, _) = row.entries
        terms = TermArray(logs + self._masses.log[columns], orders + self._masses.order[columns], 0 * logs)
        is_positive = np.arange(len(columns)) < positive
        return compare_terms(terms.sum_where(is_positive), terms.sum_where(~is_positive))

    def _is_equality(self, profile: CellProfile) -> bool:
        return bool(self.optimum.program.equality[self.region.binding.index(profile)])

    @cached_property
    def _strongly_active(self) -> dict[CellProfile, tuple[float, float]]:
        """The equalities and the constraints with a nonzero multiplier, each with its multiplier's intercept
        and slope.
        """
        if self.optimum.has_large_multipliers:
            raise make_refusal(
                "opposed constraints have multipliers of order 1/tolerance, whose values the answer needs"
            )
        pairs = zip(self.region.binding, self.optimum.intercept, self.optimum.slope, strict=False)
        return {p: (a, b) for p, a, b in pairs if self._is_equality(p) or max(abs(a), abs(b)) > TIE_EPSILON}

    @cached_property
    def _nearly_active(self) -> list[CellProfile]:
        """The constraints that are active to leading order."""
        return [profile for profile, row in self._rows.items() if self._compute_leading_sign(row) == 0]

    @cached_property
    def _active_constraints(self) -> list[CellProfile]:
        """The hard constraints that the point satisfies with equality."""
        facts = (profile for profile in self._nearly_active if not profile.rule.in_mean)
        return [p for p in facts if p in self._strongly_active or self._compute_exact_sign(self._rows[p]) == 0]

    def _compute_rank(self, rows: Sequence[PolynomialRow]) -> int:
        """Return the number of independent `rows`, given the size of each sort."""
        totals = self.optimum.program.rows[len(self._rows) :]
        reduced = triangularize_rows([*rows, *totals], self.optimum.compute_log_masses(self.optimum.neg_log_t))
        return sum(bool(row.gradient.any()) for row in reduced) - len(totals)

    def _compute_exact_sign(self, row: PolynomialRow) -> int:
        for profile in self._strongly_active:  # the remainder after a parallel row often has a clear sign
            if np.array_equal(self._rows[profile].gradient != 0, row.gradient != 0):
                rest = row.subtract_parallel(self._rows[profile])
                if rest.is_zero or self._compute_leading_sign(rest):
                    return self._compute_leading_sign(rest)
        return compute_limit_sign((self.optimum,), lambda *position: self._refine_optimum(*position).evaluate_row(row))

    # Lattices of totals

    def _list_contributions(
        self,
        profiles: Sequence[CellProfile],
        chosen: Mask,
        members: Sequence[tuple[CellProfile, Mask, Coefficient]] = (),
        are_cells: bool = True,
    ) -> set[tuple[int, ...]]:
        """Return what each `chosen` value adds to each sort's size, and to both parts of each constraint in
        `profiles`.
        """
        indices = np.flatnonzero(chosen)
        labels: list[np.ndarray] = [flags for _, flags, _ in members]
        labels += [*self.support.sorts, *(p.index for p in profiles)] if are_cells else []
        _, first = refine_partition(*(label[indices] for label in labels))
        vectors = set()
        for entry_index in indices[first]:
            vector = [int(are_cells and sort[entry_index]) for sort in self.support.sorts]
            for profile in profiles:
                coefficients = [
                    coefficient for other, flags, coefficient in members if other is profile and flags[entry_index]
                ]
                coefficients.append(profile.coefficients[profile.index[entry_index]] if are_cells else ZERO_COEFF)
                vector += map(sum, zip(*coefficients, strict=True))
            vectors.add(tuple(vector))
        return vectors

    @cached_property
    def _has_fixed_total(self) -> bool:
        """Whether the facts fix the total number of individuals in the cells of bounded size."""
        bounded, live = self.support.bounded, self.support.unbounded
        stated = (
            x for x, holds in self._own.items() if holds and not x.indicators and self._own.get(x.reverse_inequality())
        )
        profiles = (self.solver.get_profile(CountLiteral(bound)) for bound in stated if bound.tolerance is None)
        return any(
            set(p.list_entries(live)) == {ZERO_COEFF}
            and len({ZERO_COEFF, *p.list_entries(bounded)}) == 2
            and ZERO_COEFF not in p.list_entries(bounded)
            for p in profiles
        )

    # Comparison of regions

    @cached_property
    def period(self) -> int:
        """The integer whose multiples are the domain sizes at which the region has worlds."""
        exact = [p for p in self._rows if self._is_equality(p) and not p.rule.in_mean]
        if not exact:
            return 1
        lattice = Lattice(self._list_contributions(exact, self.support.unbounded))
        # A set of fixed size acts as an offset, unless the unbounded cells' lattice contains its vectors.
        fixed = (
            self._list_contributions(exact, self.support.bounded)
            if self.support.bounded.any() and self._has_fixed_total
            else ()
        )
        is_shifted = any(lattice.find_min_multiple(vector) != 1 for vector in fixed)
        if is_shifted or any(p.rule.bound.has_offset or p.rule.bound.tolerance for p in exact):
            raise make_refusal(
                "an equation between counts holds only at sizes of a form other than the multiples of a period"
            )
        unit_vector = [1] * len(self.support.sorts) + [0] * (2 * len(exact))
        return lattice.find_min_multiple(unit_vector) or 1

    @cached_property
    def prefactor(self) -> tuple[int, Hashable]:
        """The exponent d of N^(-d/2), and a key that determines the constant K."""
        strongly_active = [
            p for p in self._active_constraints if p in self._strongly_active or self._compute_multiplier_sign(p)
        ]
        rank = self._compute_rank([self._rows[p] for p in strongly_active])
        offsets = [p for p in self._strongly_active if p.rule.in_mean and p.rule.bound.constant != ZERO_COEFF]
        profiles = sorted([*self._active_constraints, *offsets], key=lambda profile: self._compute_signature([profile]))
        if any(p.rule.bound.indicators for p in self._nearly_active) or (
            self._strongly_active and self._has_fixed_total
        ):
            return rank, self  # an offset that cancels within the point may not cancel between points
        if len(strongly_active) < len(self._active_constraints) and any(p.rule.in_mean for p in self._nearly_active):
            return rank, self  # a weakly active fact shifts the mean, which a statistic must offset
        return rank, self._compute_signature(profiles) if profiles else ()

    def _compute_multiplier_sign(self, profile: CellProfile) -> int:
        entry_index = self.region.binding.index(profile)
        return compute_limit_sign(
            (self.optimum,),
            lambda *position: self._refine_optimum(*position).multipliers.get(entry_index, 0 * position[1]),
        )

    def _compute_signature(self, profiles: Sequence[CellProfile]) -> tuple[str, ...]:
        """Return the constraints and the mass of each combination of their entries, invariant under permuting cells."""
        live = self.support.unbounded
        sorts = self.support.sort_indices[live]
        index, first = refine_partition(sorts, *(profile.index[live] for profile in profiles))
        classes = []
        for label, column in enumerate(first):
            mass = self._masses.sum_where(np.append(index == label, False))
            entries = [self._rows[p].values[self._rows[p].index[column]] for p in profiles]
            is_counted = any(self._rows[p].gradient[:-1][sorts == sorts[column]].any() for p in profiles)
            classes += [f"{entries} {round(mass.log, 7) + 0.0} {round(mass.order, 7) + 0.0}"] * is_counted
        rules = [(p.rule.holds, self._is_equality(p), p.rule.apply_sign(p.rule.bound.constant)) for p in profiles]
        return (str(rules), *sorted(classes))


def compute_entropy_sign[Point: RegionOptimum](coefficients: Mapping[Point, int]) -> int:
    """Return the exact sign of Σ coefficient · entropy, for small tolerances."""
    return compute_limit_sign(
        [point.optimum for point in coefficients],
        lambda *position: sum(c * point._refine_optimum(*position).entropy for point, c in coefficients.items()),
    )
