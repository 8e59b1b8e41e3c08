"""Minimal repair of the beliefs' numbers in the L∞ norm.

The largest change is minimised to three digits; within that radius, the sum of the violations is minimised. Letting
every number move by up to d is linear, even under a condition, so one linear program tests each d.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import count
from typing import NamedTuple

from fomaxent.analysis.conflicts import localize_infeasibility
from fomaxent.analysis.consistency import FeasibilityChecker, build_checker
from fomaxent.analysis.infeasibility import InfeasibleComponent
from fomaxent.analysis.nearest.number_moves import (
    apply_numbers,
    find_closest_numbers,
    pin_numbers,
    relax_constraints,
    round_numbers,
)
from fomaxent.analysis.subproblems import build_subproblem
from fomaxent.core.errors import DeclinedError
from fomaxent.core.minimal_subset import find_minimal_subset
from fomaxent.core.problem import Constraint

MAX_EXPONENT = 512  # changes are sought from 10^-512 to 10^512
DEFAULT_RADIUS = Fraction(1, 1000)  # where every positive radius is feasible
MAX_DIRECT_BELIEFS = 32  # above this, the largest stakes give a first radius, and no change is reverted
MAX_ROUNDS = 4  # of adding violated beliefs to the working set, before all are added
_MAX_SECANT_STEPS = 4  # before bisection takes over


class _RepairRadius(NamedTuple):
    change: Fraction
    unit: Fraction  # of its last digit
    is_minimal: bool = True


def find_minimal_repair(infeasible: InfeasibleComponent, engine: str) -> dict[int, Fraction] | None:
    """Return the new numbers by constraint index; None if no change to the numbers is feasible.

    Only the violated beliefs enter the working set. The radius for a subset is a lower bound on that for all.
    """
    component, full_checker = infeasible.problem, infeasible.checker
    if full_checker is None or infeasible.certificate.reason == "facts":
        return None
    movable = pin_numbers(component)

    def build_subsystem(indices: Sequence[int]) -> tuple[FeasibilityChecker, list[Constraint]]:
        constraints = [movable[i] for i in indices]
        if 2 * len(indices) < len(movable):
            with suppress(DeclinedError):
                return build_checker(
                    build_subproblem(component.vocabulary, component.facts, constraints), engine
                ), constraints
        return full_checker, constraints

    radius, working_set = None, set(infeasible.certificate.involved)
    if len(working_set) > MAX_DIRECT_BELIEFS:
        leading = 2 * len(localize_infeasibility(infeasible, engine).problem.constraints)
        radius = _find_min_radius(*build_subsystem(infeasible.certificate.involved[:leading]), None)
    for rounds in count():
        indices = sorted(working_set) if rounds < MAX_ROUNDS else full_checker.stated
        checker, constraints = build_subsystem(indices)
        if (radius := _find_min_radius(checker, constraints, radius)) is None:
            return None
        found = _find_sparse_repair(checker, constraints, radius.change)
        found = round_numbers(checker, constraints, found, radius.change, radius.unit)
        numbers = {indices[i]: number for i, number in found.items()}
        if len(indices) == len(full_checker.stated):
            break
        if (certificate := full_checker.with_constraints(apply_numbers(movable, numbers)).find_certificate()) is None:
            break
        working_set.update(certificate.involved)
    return numbers


def _find_min_radius(
    checker: FeasibilityChecker, constraints: Sequence[Constraint], lower_bound: _RepairRadius | None
) -> _RepairRadius | None:
    """The minimum feasible radius to three digits, not below `lower_bound`."""

    losses: list[tuple[Fraction, Fraction]] = []  # each infeasible radius, with the least total violation there

    def is_feasible(change: Fraction) -> bool:
        certificate = checker.with_constraints(relax_constraints(constraints, change)).find_certificate()
        if certificate is not None:
            losses.append((change, certificate.loss))
        return certificate is None

    if lower_bound is not None and lower_bound.is_minimal and is_feasible(lower_bound.change):
        return lower_bound
    ten = Fraction(10)
    low, high = -3, 0  # the goal: 10^low is infeasible, and 10^high is feasible
    while not is_feasible(ten**high):
        if high >= MAX_EXPONENT:
            return None
        low, high = high, max(2, 4 * high)
    while low < 0 and is_feasible(ten**low):
        if low <= -MAX_EXPONENT:
            return _RepairRadius(DEFAULT_RADIUS, DEFAULT_RADIUS, is_minimal=False)
        low, high = 4 * low, low
    exponent = low + bisect_left(range(low + 1, high), True, key=lambda e: is_feasible(ten**e))
    unit = ten ** (exponent - 2)
    low, high, secant_count = 100, 1000, 0
    while high - low > 1:
        # The violation is nearly piecewise linear in the radius, so a few secant steps usually find its root.
        root = _extrapolate_root(sorted(losses)[-2:]) if secant_count < _MAX_SECANT_STEPS else None
        digits = (low + high) // 2 if root is None else min(max(math.ceil(root / unit), low + 1), high - 1)
        low, high = (low, digits) if is_feasible(digits * unit) else (digits, high)
        secant_count += root is not None
    return _RepairRadius(high * unit, unit)


def _extrapolate_root(points: Sequence[tuple[Fraction, Fraction]]) -> Fraction | None:
    """Return where the line through two `points` reaches 0, if they are positive and it falls."""
    if len(points) < 2 or not points[0][1] > points[1][1] > 0:
        return None
    (near, near_loss), (far, far_loss) = points
    return far + far_loss * (far - near) / (near_loss - far_loss)


def _find_sparse_repair(
    checker: FeasibilityChecker, constraints: Sequence[Constraint], radius: Fraction
) -> dict[int, Fraction]:
    """Revert needless changes: under a rare condition a belief is cheap to violate, so its number may change for no
    gain.
    """
    numbers = find_closest_numbers(checker, constraints, radius)
    conditional = [i for i in numbers if constraints[i].condition]
    if not 0 < len(conditional) <= MAX_DIRECT_BELIEFS:
        return numbers
    unconditional = set(numbers).difference(conditional)
    beliefs = checker.with_constraints([*constraints, *relax_constraints(constraints, radius)])

    def find_sufficient(changed: list[int]) -> list[int] | None:
        return None if beliefs.find_certificate(sorted(set(beliefs.stated) - unconditional - set(changed))) else changed

    needed = unconditional.union(find_minimal_subset(conditional, find_sufficient)[0])
    if len(needed) == len(numbers):
        return numbers
    return find_closest_numbers(
        checker, [c if i in needed else replace(c, number=None) for i, c in enumerate(constraints)], radius
    )
