"""The nearest consistent numbers for blocks, by quadratic programs over the junction tree's marginal polytope.

The optimal clique marginals are rounded to decimals that agree on every separator. The new numbers are read off that
distribution, so they are exactly consistent.
"""

import logging
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import clarabel
import numpy as np
from scipy import sparse

from fomaxent.analysis.nearest.gauss_newton import MoveObjective
from fomaxent.analysis.nearest.rewriting import NewBounds, Ratio
from fomaxent.analysis.nearest.tree_polytope import BeliefRows, TreePolytope
from fomaxent.core.blocks import BlockProblem, MarginBlock
from fomaxent.core.deadline import get_remaining_seconds
from fomaxent.core.errors import DeclinedError
from fomaxent.core.world_space import Floats, Indices

_MIN_DECIMALS, _MAX_DECIMALS = 12, 15
_TRUST_RADIUS = 1e4  # of a step, in units of the largest move

_logger = logging.getLogger(__name__)


def _select_constraints(beliefs: list[BeliefRows], is_movable: bool) -> MoveObjective:
    """Return the bounds that have a number, or else those that compare two means, as one-sided or equality rows."""
    terms, conditions, flags = [], [], []
    for rows in beliefs:
        is_selected, is_equality = np.isnan(rows.low + np.clip(rows.high, 0, 0)) != is_movable, rows.low == rows.high
        has_low, has_high = (
            (rows.low != -np.inf, rows.high != np.inf) if rows.events is None else (rows.low > 0, rows.high < 1)
        )
        for matrix, mask in ((-rows.above_low, has_low | is_equality), (rows.above_high, has_high & ~is_equality)):
            terms.append(matrix[mask & is_selected])
            conditions.append(rows.conditions[mask & is_selected])
            flags.append(is_equality[mask & is_selected])
    is_equality = np.concatenate(flags)
    return MoveObjective(
        sparse.vstack(terms, "csr"), sparse.vstack(conditions, "csr"), np.ones(len(is_equality)), is_equality
    )


def _minimize_moves(polytope: TreePolytope) -> Floats | None:
    """Return the optimal point, or None if the beliefs without a number cannot be met."""
    objective, fixed = (_select_constraints(polytope.beliefs, is_movable) for is_movable in (True, False))
    equalities, right_side = polytope.build_equalities()
    size, order = polytope.size, np.argsort(~objective.is_equality, kind="stable")
    if not len(order):
        return None
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.time_limit = False, get_remaining_seconds()
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    # The variables are the step and the moves, both in units of the largest move, so each program refines the last.
    # A small proximal term keeps the step short in the directions that change no number.
    hessian = sparse.diags_array(np.append(np.full(size, 1e-9), np.ones(len(order))), format="csc")
    zero_count = len(right_side) + int(objective.is_equality.sum())

    def solve_linearized(x: Floats, radius: float = _TRUST_RADIUS) -> Floats:
        unit, floors = max(float(np.abs(objective.compute_moves(x)).max()), 1e-13), polytope.build_floors(x)
        jacobian = sparse.csr_array(objective.compute_jacobian(x))[order]
        matrix = sparse.block_array(
            [
                [equalities, None],
                [jacobian, -sparse.eye_array(len(order))],
                [fixed.terms, None],
                [-sparse.eye_array(size), None],
            ],
            format="csc",
        )
        limits = np.concatenate(
            [right_side - equalities @ x, -objective.compute_ratios(x)[order], -fixed.terms @ x, x - floors]
        )
        cones = [clarabel.ZeroConeT(zero_count), clarabel.NonnegativeConeT(len(limits) - zero_count)]
        limits = np.minimum(limits / unit, radius)
        solution = clarabel.DefaultSolver(hessian, np.zeros(matrix.shape[1]), matrix, limits, cones, settings).solve()
        _logger.info("repair step: %s in %d iterations, at scale %.1e", solution.status, solution.iterations, unit)
        if "Infeasible" in str(solution.status):
            raise ArithmeticError
        trial = x + unit * np.array(solution.x[:size])
        is_at_floor = trial - floors < unit * np.minimum(solution.z[-size:], 1e-6)
        return np.where(is_at_floor, floors, np.maximum(trial, floors))

    try:
        return objective.minimize(solve_linearized(polytope.start, 1e12), solve_linearized, 1e-6)
    except ArithmeticError:
        return None


def find_nearest_bounds(problem: BlockProblem) -> dict[int, dict[int, NewBounds]] | None:
    """Return the new bounds of every belief that has a number, by statement and instance; None if there are none."""
    polytope = TreePolytope(problem)
    if not polytope.start.any() or (x := _minimize_moves(polytope)) is None:
        return None
    rarest = min(float((rows.conditions @ x).min(initial=1)) for rows in polytope.beliefs)
    total = 10 ** int(np.clip(9 - math.log10(rarest), _MIN_DECIMALS, _MAX_DECIMALS))
    counts = polytope.round_point(x, total)
    results: dict[int, dict[int, NewBounds]] = {}
    for rows in polytope.beliefs:
        if not (rows.conditions @ counts).all():
            raise DeclinedError(f"a repaired condition has probability under the limit of {1 / total:g}")
        statements, instances = (
            array.ravel()[rows.indices].tolist() for array in (rows.block.statements, rows.block.instances)
        )
        for statement, instance, bounds in zip(statements, instances, _iter_bounds(rows, counts, total), strict=True):
            if bounds is not None:
                results.setdefault(statement, {})[instance] = bounds
    return results


def _iter_bounds(rows: BeliefRows, counts: Indices, total: int) -> Iterator[NewBounds | None]:
    """Yield each belief's bounds, changed to hold in the distribution `counts` / `total`."""
    masses, block = rows.conditions @ counts, rows.block
    lows: list[Any]  # fractions, or floats where they are not finite
    highs: list[Any]
    if isinstance(block, MarginBlock):
        pairs = zip((rows.events @ counts).tolist(), masses.tolist(), strict=True)
        values = [Ratio(Fraction(event, total), Fraction(mass, total)) for event, mass in pairs]
        lows, highs = (
            bound.transform(lambda part: np.broadcast_to(part, block.instances.shape).ravel()[rows.indices])
            .to_fractions()
            .tolist()
            for bound in (block.low, block.high)
        )
    else:
        means = np.where(
            np.isfinite(rows.low),
            rows.low + rows.above_low @ counts / masses,
            rows.high + rows.above_high @ counts / masses,
        )
        numbers, lows, highs = (
            [Fraction(f"{number:.15g}") if math.isfinite(number) else number for number in array.tolist()]
            for array in (means, rows.low, rows.high)
        )
        values = list(map(Ratio, numbers))
    for ratio, low, high in zip(values, lows, highs, strict=True):
        value = ratio.numerator / ratio.denominator
        if math.isnan(low) or math.isnan(high):
            yield None
        else:
            move = float(max(low - value, value - high, 0))
            yield NewBounds(
                *(
                    (ratio, ratio)
                    if low == high
                    else (ratio if value < low else Ratio(low), ratio if value > high else Ratio(high))
                ),
                move,
            )
