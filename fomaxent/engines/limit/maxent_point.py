"""Decides whether a constraint holds in almost all of the worlds around a maximum-entropy point."""

import math
from enum import Enum
from functools import cached_property

from fomaxent.core import logic
from fomaxent.core.bit_arrays import to_flags
from fomaxent.core.logic import Atom, Formula
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.asymptotics import UNIT_TERM, ZERO_TERM, LeadingTerm, compare_terms
from fomaxent.engines.limit.cell_formulas import (
    LinearConstraint,
    PolynomialConstraint,
)
from fomaxent.engines.limit.cell_profiles import CountLiteral
from fomaxent.engines.limit.individual_weights import WeightedOptimum
from fomaxent.engines.limit.polynomial_rows import (
    PolynomialRow,
    compute_log_abs,
    get_leading_term,
)
from fomaxent.engines.limit.refusals import make_refusal

FLUCTUATION_SIGN = "side"  # the variable for the side of its mean on which a fluctuating count falls
UNRELIABLE_MESSAGE = "a relation is quantified over a set of bounded size, where the zero-one law does not apply"


class Undecided(Enum):
    """The reason why a constraint is neither almost surely true nor almost surely false at a point."""

    FLAT = "only a bounded number of individuals matter to it"
    BOUNDARY = "the point lies exactly on its boundary"


type ConstraintStatus = bool | Undecided


class MaxentPoint(WeightedOptimum):
    """The maximum-entropy point of a region, with the status of each constraint there."""

    @cached_property
    def _statuses(self) -> dict[Atom, ConstraintStatus]:
        return {}

    def _get_row(self, bound: LinearConstraint) -> PolynomialRow:
        return self.solver.get_profile(CountLiteral(bound)).get_row(
            self.support.unbounded, self.schedule(bound.tolerance)
        )

    def find_unreliable_constraints(self, formula: Formula) -> list[LinearConstraint]:
        """Return the almost-sure constraints of `formula` on sets of bounded size, which are exact only where they
        hold.
        """
        almost_sure = (
            x
            for x in cell_formulas.iter_leaves(formula)
            if isinstance(x, LinearConstraint) and x.is_almost_sure and self.decide_constraint(x) is Undecided.FLAT
        )
        return [x for x in almost_sure if self.support.reads_bounded_cells(self.solver.get_profile(CountLiteral(x)))]

    def is_on_bounded_cells(self, rule: CountLiteral) -> bool:
        """Return whether `rule` is flat, but constrains an offset or the cells of bounded size."""
        profile = self.solver.get_profile(rule)
        return self.support.is_flat(profile) and (rule.bound.has_offset or self.support.reads_bounded_cells(profile))

    def decide_constraint(self, leaf: LinearConstraint | PolynomialConstraint) -> ConstraintStatus:
        """Return whether `leaf` holds in almost all or almost none of the region's worlds, or why that is undecided."""
        if leaf not in self._statuses:
            self._statuses[leaf] = (
                self._decide_linear(leaf) if isinstance(leaf, LinearConstraint) else self._decide_polynomial(leaf)
            )
        return self._statuses[leaf]

    def _decide_linear(self, bound: LinearConstraint) -> ConstraintStatus:
        profile = self.solver.get_profile(CountLiteral(bound))
        if self.support.is_flat(profile):
            return Undecided.FLAT
        if self.solver.sparse_class:
            self._check_beside_sparse(profile)
        if bound in self._own:
            return self._own[bound]
        row = self._get_row(bound)
        if (self.is_approximate or self.region.prior.is_rounded) and not self._compute_leading_sign(row):
            raise make_refusal("a count lies on its bound, at a point that is known only to leading order")
        if sign := self._compute_leading_sign(row) or self._compute_exact_sign(row):
            return sign < 0
        for other in self._active_constraints:
            rest = row.subtract_parallel(self._rows[other])
            if rest.is_zero and not bound.has_offset and not other.rule.bound.has_offset:
                is_same_direction = rest.direction.get(self._rows[other], -1) * rest.direction.get(row, 1) < 0
                if is_same_direction or self._is_equality(other) or not other.rule.holds:
                    return is_same_direction or other.rule.holds
        return Undecided.BOUNDARY

    def _decide_polynomial(self, curve: PolynomialConstraint) -> bool:
        order, size = get_leading_term(self.schedule(curve.tolerance))
        sides, is_dense = [ZERO_TERM, ZERO_TERM], self.support.unbounded & (self.weights.power == 0)
        for masks, coefficient in curve.terms:
            shares = (self.weights.sum_where(to_flags(mask, self.solver.size) & is_dense) for mask in masks)
            share = math.prod(shares, start=UNIT_TERM)
            for number, factor in zip(coefficient, (UNIT_TERM, LeadingTerm(compute_log_abs(size), order)), strict=True):
                if number:
                    sides[number < 0] += share * factor * LeadingTerm(math.log(abs(number)))
        if not compare_terms(*sides):
            raise make_refusal("a count of pairs, or a product of counts, lies exactly on its bound")
        return compare_terms(*sides) < 0

    def resolve_constraints(self, formula: Formula) -> Formula | None:
        """Return `formula` with only its flat constraints; None unless one random sign decides all boundary
        constraints.
        """
        found = dict.fromkeys(cell_formulas.list_constraints(formula))
        if not found:
            return formula
        sides: dict[Atom, Formula] = {}
        boundaries = [
            x for x in found if isinstance(x, LinearConstraint) and self.decide_constraint(x) is Undecided.BOUNDARY
        ]
        for boundary in boundaries:
            rest = self._get_row(boundary).subtract_parallel(self._get_row(boundaries[0]))
            if not rest.is_zero or not self._is_fluctuating(self._get_row(boundary)):
                return None
            is_same_direction = len(rest.direction) < 2 or math.prod(rest.direction.values()) < 0
            sides[boundary] = cell_formulas.make_in_set(FLUCTUATION_SIGN, 1 if is_same_direction else 2, 3)

        def resolve_leaf(leaf: Atom) -> Formula:
            status = (
                self.decide_constraint(leaf)
                if isinstance(leaf, LinearConstraint | PolynomialConstraint)
                else Undecided.FLAT
            )
            return logic.Truth(status) if isinstance(status, bool) else sides.get(leaf, leaf)

        return cell_formulas.rewrite_leaves(formula, resolve_leaf)

    def _is_fluctuating(self, row: PolynomialRow) -> bool:
        """Return whether `row` is normally distributed about zero: no active constraint fixes or truncates it."""
        if not all(profile in self._strongly_active for profile in self._active_constraints):
            return False
        fixed = [self._rows[p] for p in self._active_constraints]
        return self._compute_rank(fixed) < self._compute_rank([*fixed, row])
