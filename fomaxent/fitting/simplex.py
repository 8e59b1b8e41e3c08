"""Exact linear programming: HiGHS proposes a basis, and rational arithmetic verifies or repairs it.

A basis that is not exactly optimal returns to HiGHS with its errors scaled up (the iterative refinement of Gleixner,
Steffy and Wolter; from memory). What refinement cannot resolve, such as a coefficient of 1e-30, is left to exact
pivots.
"""

import random
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from fomaxent.core.deadline import check_deadline
from fomaxent.core.rationals import UNIT, ZERO, Rational, Vector, add_multiple, compute_dot
from fomaxent.fitting.highs import HighsProgram
from fomaxent.fitting.rational_lu import RationalLu

MAX_FAILED_REFINEMENTS = 6  # that gain no digit, before exact pivots take over; the others gain some nine each
GRID = 2**36  # estimates are multiples of its inverse, which drops their noise
MAX_DEGENERATE_PIVOTS = 30  # degenerate pivots in a row before Bland's rule takes over, which cannot cycle


@dataclass(frozen=True)
class LpOptimum:
    value: Rational
    primal: Vector  # by column
    dual: Vector  # by row
    reduced: Vector  # cost - dual · column: nonnegative in every column that is not fixed


class LinearProgram:
    """The program min cost · x subject to A x = rhs, x >= 0 and x = 0 on `fixed_columns`. Each solve is warm-started.

    The caller ensures that it is feasible and bounded. Column i < len(rhs) is the artificial unit vector of row i,
    always fixed, so that there is a basis whatever the rank.
    """

    def __init__(self, rhs: list[Rational]) -> None:
        self.row_count = len(rhs)
        self.columns: list[Vector] = [{i: UNIT} for i in range(self.row_count)]
        self.rows: list[Vector] = [{i: UNIT} for i in range(self.row_count)]
        self.fixed_columns = set(range(self.row_count))
        self._rhs = {i: value for i, value in enumerate(rhs) if value}
        self._highs = HighsProgram(self.row_count)
        self._set_basis(frozenset(range(self.row_count)))

    def add_column(self, column: Vector) -> int:
        index = len(self.columns)
        self.columns.append(column)
        for i, value in column.items():
            self.rows[i][index] = value
        return index

    def minimize_cost(self, cost: Vector) -> LpOptimum:
        best, failure_count = ZERO, 0
        while True:
            dual, reduced = self._compute_prices(cost)
            scales = (
                _compute_error_scale(self._find_infeasibilities().values()),
                _compute_error_scale(self._find_improving_costs(reduced).values()),
            )
            if not any(scales):
                return LpOptimum(compute_dot(cost, self._primal), self._primal, dual, reduced)
            accuracy = min(filter(None, scales))
            best, failure_count = max(best, accuracy), failure_count + (accuracy < 16 * best)
            if failure_count > MAX_FAILED_REFINEMENTS or not self._refine_basis(reduced, *scales):
                return self._run_exact_simplex(cost)

    def _refine_basis(self, reduced: Vector, primal_scale: Rational | None, dual_scale: Rational | None) -> bool:
        """Move to the basis that HiGHS proposes, if that is another one and is a basis in exact arithmetic too."""
        self._highs.sync_columns(self.columns)
        basis = self._highs.propose_basis(
            self._basis, self.fixed_columns, self._primal, reduced, primal_scale, dual_scale
        )
        if basis is None or basis == self._basis:
            return False
        try:
            self._set_basis(basis)
        except ZeroDivisionError:
            return False
        return True

    def estimate_optimum(self, cost: Vector) -> LpOptimum | None:
        """HiGHS's value and dual solution, unverified and far cheaper than `minimize_cost`."""
        self._highs.sync_columns(self.columns)
        if (found := self._highs.estimate_optimum(self.fixed_columns, self._primal, cost)) is None:
            return None
        change, dual = found
        value = compute_dot(cost, self._primal) + _round_to_grid(change)
        return LpOptimum(
            _round_to_grid(float(value)), {}, {i: price for i, y in enumerate(dual) if (price := _round_to_grid(y))}, {}
        )

    def is_determined(self) -> bool:
        """Whether every column that is not fixed is basic, so that the solution is unique."""
        return len(self._basis | self.fixed_columns) == len(self.columns)

    def find_dependent_rows(self, free: Collection[int]) -> set[int]:
        """The rows whose right-hand side the present basis cannot follow by moving the `free` columns alone."""
        generic = random.Random(0)  # weights under which no two rows of the inverse cancel
        weights = {j: UNIT * generic.randrange(1, 2**62) for j in sorted(self._basis) if j not in free}
        return set(self._factors.solve_transposed(weights))

    def _set_basis(self, basis: frozenset[int]) -> None:
        factors = RationalLu({j: self.columns[j] for j in basis})
        self._primal = factors.solve_system(self._rhs)
        self._negative = {j for j, value in self._primal.items() if value.p < 0}
        self._basis, self._factors = basis, factors

    def _compute_prices(self, cost: Vector) -> tuple[Vector, Vector]:
        check_deadline()
        dual = self._factors.solve_transposed({j: value for j, value in cost.items() if j in self._basis})
        reduced = dict(cost)
        for i, price in dual.items():
            add_multiple(reduced, -price, self.rows[i])
        return dual, reduced

    def _find_infeasibilities(self) -> Vector:
        """The basic variables that are out of their bounds."""
        return {j: self._primal[j] for j in sorted(self._negative.union(self.fixed_columns.intersection(self._primal)))}

    def _find_improving_costs(self, reduced: Vector) -> Vector:
        return {j: value for j, value in reduced.items() if value.p < 0 and j not in self.fixed_columns}

    def _run_exact_simplex(self, cost: Vector) -> LpOptimum:
        """The primal simplex method. While the basis is infeasible it minimises the sum of infeasibilities
        (phase 1).
        """
        degenerate_count = 0
        while True:
            errors = self._find_infeasibilities()
            dual, reduced = self._compute_prices({j: -UNIT if e.p < 0 else UNIT for j, e in errors.items()} or cost)
            improving = self._find_improving_costs(reduced)
            if not improving:
                if errors:
                    raise ArithmeticError("the linear program is infeasible")
                return LpOptimum(compute_dot(cost, self._primal), self._primal, dual, reduced)
            entering = (
                min(improving)
                if degenerate_count > MAX_DEGENERATE_PIVOTS
                else min(improving, key=improving.__getitem__)
            )
            step, leaving = min(
                (self._primal.get(j, ZERO) / rate, j)
                for j, rate in self._factors.solve_system(self.columns[entering]).items()
                if self._is_blocking(j, rate)
            )
            degenerate_count = 0 if step else degenerate_count + 1
            self._set_basis(self._basis - {leaving} | {entering})

    def _is_blocking(self, column: int, rate: Rational) -> bool:
        """Whether a basic variable that falls at this rate reaches zero, or must stay there."""
        if column not in self._primal:
            return rate.p > 0 or column in self.fixed_columns
        return bool((self._primal[column].p > 0) == (rate.p > 0))


def _round_to_grid(number: float) -> Rational:
    return UNIT * round(number * GRID) / GRID


def _compute_error_scale(errors: Iterable[Rational]) -> Rational | None:
    """The power of two that brings the largest error near 1."""
    exponent = max((error.p.bit_length() - error.q.bit_length() for error in errors), default=None)
    return None if exponent is None else (2 * UNIT) ** -exponent
