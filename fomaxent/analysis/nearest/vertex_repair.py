"""The nearest consistent numbers on any exact engine, by the fully corrective Frank-Wolfe method.

An exact linear program supplies each vertex, and makes the rounded result exactly consistent.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np
from scipy.optimize import nnls

from fomaxent.analysis.consistency import FeasibilityChecker
from fomaxent.analysis.nearest.gauss_newton import MoveObjective
from fomaxent.analysis.nearest.number_moves import build_condition_floors, find_nearby_repair
from fomaxent.core.logic import make_linear
from fomaxent.core.problem import Constraint
from fomaxent.core.rationals import as_fraction
from fomaxent.core.world_space import Floats
from fomaxent.fitting.credal import CredalSet
from fomaxent.fitting.simplex import LpOptimum
from fomaxent.lowering.count_algebra import scale_terms

_DECIMALS = 9  # of a moved number; more if the largest move would have under five digits
_MIN_CONDITION_SHARE = Fraction(1, 10**6)  # of the probability that every condition can have


def find_nearest_numbers(checker: FeasibilityChecker, constraints: Sequence[Constraint]) -> dict[int, Fraction] | None:
    """Return the new numbers by index in `constraints`; None if no numbers are consistent.

    A constraint whose `number` is None stays as it is.
    """
    constraints = [constraints[index] for index in checker.stated]
    indices = [index for index, c in enumerate(constraints) if c.number is not None]
    fixed = [c if c.number is None else replace(c, terms=()) for c in constraints]
    relaxed = checker.with_constraints(fixed)
    if not indices or relaxed.find_certificate() is not None:
        return None
    moves = _minimize_moves(relaxed, [constraints[index] for index in indices])
    exponent = math.floor(math.log10(max(float(np.abs(moves).max()), 1e-9)))
    unit = Fraction(10) ** max(exponent - _DECIMALS, min(-_DECIMALS, exponent - 4))
    numbers = {}
    for index, move in zip(indices, moves.tolist(), strict=True):
        old = constraints[index].number or Fraction(0)
        target = (old + Fraction(-move if constraints[index].side == "lower" else move)) / unit
        # Rounding towards the old number stays outside the polytope, so that the exact step ends on its boundary.
        is_exact = abs(target - round(target)) < 0.01
        rounded = round(target) if is_exact else math.floor(target) if target * unit > old else math.ceil(target)
        if abs(move) > unit:
            numbers[index] = rounded * unit
    return {checker.stated[i]: number for i, number in find_nearby_repair(checker, constraints, numbers, unit).items()}


def _minimize_moves(relaxed: FeasibilityChecker, movable: Sequence[Constraint]) -> Floats:
    """Return how far each of `movable` is violated at the optimum, over the distributions that `relaxed` allows."""
    totals = [scale_terms(1 if c.side == "lower" else -1, c.slope) for c in movable]

    def read_vertex(credal: CredalSet, optimum: LpOptimum) -> Floats:
        forms = (*(c.terms for c in movable), *totals)
        return np.array([float(as_fraction(credal.compute_mean(form, optimum))) for form in forms])

    start = relaxed.maximize_margin(relaxed.stated)
    floors = build_condition_floors(movable, -as_fraction(start.value) * _MIN_CONDITION_SHARE)
    credal = relaxed.with_constraints([*(c for c in relaxed.constraints if c.terms), *floors]).credal
    credal.find_feasible_point()
    weights, is_equality = np.array([float(c.instances) for c in movable]), np.array([c.equality for c in movable])
    vertices, x, best = read_vertex(relaxed.credal, start)[:, None], np.ones(1), math.inf
    while True:
        terms, conditions = np.split(vertices, 2)
        objective = MoveObjective(terms, conditions, weights / weights.max(), is_equality)
        x = objective.minimize(x, partial(_solve_on_simplex, objective), 1e-12)
        moves = objective.compute_moves(x)
        if not 0 < (total := float(objective.weights @ moves**2)) < best * (1 - 1e-15):
            return moves
        best, slopes = total, objective.weights * moves / (objective.conditions @ x)
        gradient = make_linear(
            term
            for i in np.flatnonzero(moves).tolist()
            for term in scale_terms(Fraction(slopes[i]), movable[i].terms + scale_terms(Fraction(-moves[i]), totals[i]))
        )
        vertex = read_vertex(credal, credal.minimize_expectation(gradient))
        vertices, x = np.column_stack([vertices[:, x > 0], vertex]), np.append(x[x > 0], 0)


def _solve_on_simplex(objective: MoveObjective, x: Floats) -> Floats:
    """Return the mixture of the vertices that minimises the linearised sum, by nonnegative least squares."""
    ratios = objective.compute_ratios(x)
    rows = objective.is_equality | (ratios > -np.abs(objective.compute_moves(x)).max() / 10)
    columns = (ratios[:, None] + objective.compute_jacobian(x))[rows]
    slacks = np.eye(len(columns))[:, ~objective.is_equality[rows]]
    matrix = np.hstack([columns, slacks]) * np.sqrt(objective.weights[rows, None])
    # The problem is homogeneous, so a penalty on the sum of the mixture changes only its scale.
    total = np.append(np.ones(len(x)), np.zeros(slacks.shape[1]))
    solution = nnls(np.vstack([matrix, total]), np.append(np.zeros(len(matrix)), 1), maxiter=50 * len(total))[0]
    mixture: Floats = solution[: len(x)] / solution[: len(x)].sum()
    return mixture
