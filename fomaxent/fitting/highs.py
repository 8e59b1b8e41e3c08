"""Floating-point linear programming with HiGHS, which proposes a basis for the exact solver to verify."""

from collections.abc import Collection, Sequence

import highspy
import numpy as np

from fomaxent.core.deadline import check_deadline, get_seconds_to_deadline
from fomaxent.core.rationals import UNIT, Rational, Vector
from fomaxent.core.world_space import Floats

MAX_ENTRY = 1e14  # HiGHS refuses a matrix with larger ones
MAX_BOUND = 1e10  # scaled bounds and costs are clipped here: only their being large matters
MIN_PRESOLVE_ROWS = 200  # rows
MIN_INTERIOR_POINT_ROWS = 1500  # from here, the simplex method is the faster only from a basis near the optimum
DUAL, PRIMAL = 1, 4  # HiGHS's numbers for its simplex methods


class HighsProgram:
    """A floating-point copy of a `LinearProgram`, whose unit columns are HiGHS's own row variables."""

    def __init__(self, height: int) -> None:
        self._row_count = height
        self._column_count = height
        self._basis = frozenset(range(height))
        self._is_cold = True
        self._highs = highspy.Highs()
        for option, value in (
            ("output_flag", False),
            ("presolve", "on" if height >= MIN_PRESOLVE_ROWS else "off"),
            ("small_matrix_value", 1e-12),
            ("primal_feasibility_tolerance", 1e-9),
            ("dual_feasibility_tolerance", 1e-9),
        ):
            self._highs.setOptionValue(option, value)
        empty = np.zeros(0, np.int32)
        self._highs.addRows(height, np.zeros(height), np.zeros(height), 0, empty, empty, np.zeros(0))

    def sync_columns(self, columns: Sequence[Vector]) -> None:
        """Take in the columns that were added since the last call."""
        if new := columns[self._column_count :]:
            starts = np.cumsum([0, *map(len, new[:-1])], dtype=np.int32)
            rows = np.array([i for column in new for i in column], np.int32)
            values = np.clip([_to_float(v) for column in new for v in column.values()], -MAX_ENTRY, MAX_ENTRY)
            zeros = np.zeros(len(new))
            self._highs.addCols(len(new), zeros, zeros, zeros, len(rows), starts, rows, values)
            self._column_count = len(columns)

    def propose_basis(
        self,
        basis: frozenset[int],
        closed: Collection[int],
        primal: Vector,
        reduced: Vector,
        primal_scale: Rational | None,
        dual_scale: Rational | None,
    ) -> frozenset[int] | None:
        """Solve for the step from the present solution, magnified by the scales. None if HiGHS finds no basis."""
        if basis != self._basis:
            self._set_basis(basis)
        # From a feasible basis the primal method goes straight on; otherwise the dual one is the faster.
        costs = self._to_dense(reduced, dual_scale or UNIT)
        self._run_simplex(
            closed, -self._to_dense(primal, primal_scale or UNIT), costs, PRIMAL if primal_scale is None else DUAL
        )
        if not self._highs.getBasis().valid:
            return None
        status, basic = self._highs.getBasicVariables()
        if status != highspy.HighsStatus.kOk:
            return None
        self._basis = frozenset(np.where(basic < 0, -1 - basic, basic + self._row_count).tolist())
        return self._basis

    def estimate_optimum(
        self, closed: Collection[int], primal: Vector, cost: Vector
    ) -> tuple[float, list[float]] | None:
        """The change of the cost from the solution `primal` to the optimum, and the dual solution there."""
        self._run_simplex(closed, -self._to_dense(primal, UNIT), self._to_dense(cost, UNIT), PRIMAL)
        if self._highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        return self._highs.getObjectiveValue(), self._highs.getSolution().row_dual

    def _run_simplex(self, closed: Collection[int], lower: Floats, costs: Floats, strategy: int) -> None:
        highs, height, width = self._highs, self._row_count, self._column_count - self._row_count
        upper, fixed = np.full(self._column_count, np.inf), list(closed)
        upper[fixed] = lower[fixed]
        rows, columns = np.arange(height, dtype=np.int32), np.arange(width, dtype=np.int32)
        highs.changeRowsBounds(height, rows, -lower[:height], -lower[:height])
        highs.changeColsBounds(width, columns, lower[height:], upper[height:])
        highs.changeColsCost(width, columns, costs[height:])
        highs.setOptionValue("simplex_strategy", strategy)
        is_cold, self._is_cold, self._basis = self._is_cold, False, frozenset()
        if height >= MIN_INTERIOR_POINT_ROWS and (is_cold or not self._run_solver("simplex", height // 2)):
            self._run_solver("ipm", height)
        # After crossover this only factors the basis, without which `getBasicVariables` crashes.
        self._run_solver("simplex", 1000 + 200 * height)

    def _run_solver(self, solver: str, max_pivots: int) -> bool:
        """Return whether `solver` reached the optimum."""
        highs = self._highs
        highs.setOptionValue("solver", solver)
        highs.setOptionValue("simplex_iteration_limit", max_pivots)
        highs.setOptionValue("time_limit", highs.getRunTime() + max(get_seconds_to_deadline(), 0))
        highs.run()
        check_deadline()
        return bool(highs.getModelStatus() == highspy.HighsModelStatus.kOptimal)

    def _set_basis(self, basis: frozenset[int]) -> None:
        basic, lower = highspy.HighsBasisStatus.kBasic, highspy.HighsBasisStatus.kLower
        statuses = [basic if j in basis else lower for j in range(self._column_count)]
        start = highspy.HighsBasis()
        start.row_status, start.col_status = statuses[: self._row_count], statuses[self._row_count :]
        self._highs.setBasis(start)

    def _to_dense(self, vector: Vector, scale: Rational) -> Floats:
        dense = np.zeros(self._column_count)
        dense[list(vector)] = [_to_float(value * scale) for value in vector.values()]
        return np.clip(dense, -MAX_BOUND, MAX_BOUND)


def _to_float(value: Rational) -> float:
    try:
        return float(value)
    except OverflowError:
        return np.inf if value > 0 else -np.inf
