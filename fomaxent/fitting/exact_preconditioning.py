"""Exact change of basis for an ill-conditioned fit over a feature table.

P(a) = 0.5 with P(a and b) = 0.5 - 1e-30 leaves a probability below floating-point resolution. Subtracting one
constraint from the other in exact arithmetic isolates it. In general that is Gaussian elimination, pivoting on the
classes with the most variance; the new constraints are well conditioned, and Newton's method fits them.
"""

import math
import operator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq_mat, fmpz_mat
from numpy.typing import NDArray

from fomaxent.core.deadline import check_deadline
from fomaxent.core.exact_numbers import to_rationals
from fomaxent.core.numerics import log_sum_exp
from fomaxent.core.rationals import as_fraction
from fomaxent.core.world_space import Floats, Parameters
from fomaxent.fitting.active_set import find_blocking_constraint
from fomaxent.fitting.damped_newton import DampedNewton
from fomaxent.fitting.driver import Solver, run_solver
from fomaxent.fitting.dual import DualPoint, EntropyDual
from fomaxent.fitting.feature_table import FeatureTable

MAX_WORK = 60_000_000  # constraints² · classes, in integer operations
_LARGE_PARAMETER = 1000
_TOLERANCE = 1e-11  # of a log residual


class _ExactPoint(NamedTuple):
    multipliers: Parameters
    active: list[int]  # the constraints that hold with equality, in the order of elimination
    is_optimal: bool = False


class _PreconditionedNewton(Solver[_ExactPoint]):
    """Each step changes the basis, and then fits the active constraints or changes the active set by one."""

    def __init__(self, table: FeatureTable, start: DualPoint) -> None:
        self._table, self._start, self._dual = table, start, start.dual.to_rational()
        self._constraint_values = _compute_constraint_values(table, start.dual)

    def init(self) -> _ExactPoint:
        multipliers = to_rationals(self._start.multipliers.astype(np.float64))
        return _ExactPoint(multipliers, np.flatnonzero(self._start.free).tolist())

    def step(self, state: _ExactPoint) -> _ExactPoint | None:
        equality, class_count = self._dual.equality, len(self._table.values)
        # An inequality that was added last goes before the others, so that it displaces one that it depends on.
        active = sorted(state.active, key=lambda i: not equality[i])
        inactive = [i for i in range(len(equality)) if i not in active]
        multipliers = state.multipliers.copy()
        multipliers[inactive] = Fraction(0)
        log_masses, _ = self._table.compute_log_masses(self.compute_theta(multipliers))
        rows = _eliminate_pivots(self._constraint_values, active, log_masses, class_count)
        basis = [rows[i] for i in active if rows[i][:class_count].any()]
        one_signed = next((row for row in basis if row[:class_count].min() >= 0 or row[:class_count].max() <= 0), None)
        if one_signed is not None:
            # These constraints cannot all be tight, so one of the inequalities among them is slack.
            sign = 1 if one_signed[:class_count].max() > 0 else -1
            slack = [i for i in active if not equality[i] and sign * one_signed[class_count + i] < 0]
            return _ExactPoint(multipliers, [i for i in active if i != slack[-1]]) if slack else None
        if basis:
            step, has_converged = _solve_preconditioned(basis, log_masses, class_count)
            if step is None:
                return None
            # The step stops where an inequality's multiplier reaches zero, and that one is slack from there on.
            length, blocking = find_blocking_constraint(multipliers, step, equality)
            multipliers = multipliers + min(1, length) * step
            if length < 1:
                active.remove(blocking)
            if length < 1 or not has_converged:
                return _ExactPoint(multipliers, active)
        violated = [i for i in inactive if _compute_log_residual(rows[i][:class_count], log_masses) > _TOLERANCE]
        return _ExactPoint(multipliers, violated[:1] + active, not violated)

    def terminate(self, state: _ExactPoint) -> bool:
        return state.is_optimal

    def compute_theta(self, multipliers: Parameters) -> Parameters:
        shift = list(self._dual.compute_shift(multipliers))
        if max(map(abs, shift)) > _LARGE_PARAMETER:
            shift = _reduce_to_independent_features(self._table, shift)
        theta: Parameters = self._dual.prior + np.array(shift, object)
        return theta


def refine_optimum(table: FeatureTable, point: DualPoint) -> DualPoint | None:
    """Return the optimum, which must be interior; None if it exceeds `MAX_WORK` or does not converge."""
    dual = point.dual
    if dual.size**2 * len(table.values) > MAX_WORK:
        return None
    solver = _PreconditionedNewton(table, point)
    if not (last := run_solver(solver, 40 + 4 * dual.size)).is_optimal:
        return None
    final = dual.evaluate_point(last.multipliers, solver.compute_theta(last.multipliers))
    return final if np.abs(final.theta - dual.prior).max() < 1e6 and final.largest_residual < _TOLERANCE else None


def _compute_constraint_values(table: FeatureTable, dual: EntropyDual) -> list[NDArray[Any]]:
    """Each constraint's integer value in every class, followed by its coefficients over the dual's rows."""
    values = table.values.astype(np.int64).astype(object)
    rows = []
    for i, row in enumerate(dual.rows):
        unit = math.lcm(*(coefficient.denominator for _, coefficient in row))
        combination = np.zeros(dual.size, dtype=object)
        combination[i] = unit
        rows.append(np.concatenate([sum(int(c * unit) * values[:, j] for j, c in row), combination]))
    return rows


def _reduce_to_independent_features(table: FeatureTable, shift: list[Fraction]) -> list[Fraction]:
    """The same model on linearly independent features: huge multipliers may cancel through dependent ones."""
    columns = fmpz_mat([[1, *row] for row in table.values.astype(np.int64).tolist()])
    echelon, rank = fmpq_mat(columns.transpose() * columns).rref()
    result = [Fraction(0)] * len(shift)
    for row in echelon.tolist()[1:rank]:  # the first row is the constant's, which only moves log Z
        entries = list(map(as_fraction, row[1:]))
        result[entries.index(Fraction(1))] = sum(map(operator.mul, entries, shift, strict=True), Fraction(0))
    return result


def _compute_log_magnitudes(row: NDArray[Any]) -> Floats:
    return np.array([math.log(abs(entry)) if entry else -math.inf for entry in row])


def _eliminate_pivots(
    constraint_values: list[NDArray[Any]], active: list[int], log_masses: Floats, class_count: int
) -> list[NDArray[Any]]:
    """Eliminate each active row's highest-variance class from the later active rows and from all inactive ones."""
    rows = list(constraint_values)
    pending = set(range(len(rows)))
    for i in active:
        check_deadline()
        pending.remove(i)
        pivot = int(np.argmax(_compute_log_magnitudes(rows[i][:class_count]) + log_masses / 2))
        for j in pending:
            if rows[i][pivot] and rows[j][pivot]:
                row = abs(rows[i][pivot]) * rows[j] - (1 if rows[i][pivot] > 0 else -1) * rows[j][pivot] * rows[i]
                rows[j] = row // math.gcd(*row)
    return rows


def _compute_log_residual(row: NDArray[Any], log_masses: Floats) -> float:
    """The log ratio of the expectations of the row's positive and negative parts."""
    terms = _compute_log_magnitudes(row) + log_masses
    return log_sum_exp(terms[row > 0]) - log_sum_exp(terms[row < 0]) if row.any() else 0.0


def _solve_preconditioned(
    basis: list[NDArray[Any]], log_masses: Floats, class_count: int
) -> tuple[Parameters | None, bool]:
    """Return the multiplier step that satisfies the rows of `basis`, and whether they had already converged."""
    sizes = [max(map(abs, row[:class_count])) for row in basis]
    columns: list[Floats] = []
    rows = []
    for row, size in zip(basis, sizes, strict=True):
        sides = [np.maximum(sign * row[:class_count], 0) for sign in (1, -1)]
        rows.append([(len(columns), Fraction(max(sides[0]), size)), (len(columns) + 1, Fraction(-max(sides[1]), size))])
        columns.extend((side / max(side)).astype(np.float64) for side in sides)
    table = FeatureTable(np.column_stack(columns), log_masses)
    dual = EntropyDual(table.compute_moments, np.zeros(len(columns)), rows, np.ones(len(rows), dtype=bool))
    start = dual.evaluate_point(np.zeros(len(rows)))
    point = run_solver(DampedNewton(start), 60)
    converged = bool(np.abs(start.residual).max() < _TOLERANCE)
    if point is start and not converged:
        return None, False
    weights = to_rationals(point.multipliers) / np.array(sizes, object)
    step: Parameters = weights @ np.array([row[class_count:] for row in basis])
    return step, converged
