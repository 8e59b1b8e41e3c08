"""Moving the numbers of beliefs in exact arithmetic, which the repairs in both norms build on."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product

from fomaxent.analysis.consistency import FeasibilityChecker
from fomaxent.analysis.subproblems import find_marginal_lines
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import ONE, make_linear
from fomaxent.core.problem import Constraint, Problem
from fomaxent.core.rationals import as_fraction
from fomaxent.lowering.count_algebra import scale_terms


def pin_numbers(component: Problem) -> list[Constraint]:
    """Return the constraints, with no `number` on those that must stay: `independent` took its numbers from them."""
    fixed_lines = set().union(*find_marginal_lines(component).values())
    return [replace(c, number=None) if c.source in fixed_lines or not c.terms else c for c in component.constraints]


def build_condition_floors(constraints: Sequence[Constraint], floor: Fraction) -> list[Constraint]:
    """Return the inequalities that keep the expectation of each condition at `floor` or above."""
    conditions = dict.fromkeys(c.condition for c in constraints if c.condition)
    return [Constraint(make_linear([(floor, ONE), (-1, condition)]), equality=False) for condition in conditions]


def apply_numbers(constraints: Sequence[Constraint], numbers: Mapping[int, Fraction]) -> list[Constraint]:
    return [_shift_number(c, numbers[i] - (c.number or 0)) if i in numbers else c for i, c in enumerate(constraints)]


def _shift_number(constraint: Constraint, change: Fraction) -> Constraint:
    return replace(constraint, terms=make_linear((*constraint.terms, *((change * c, n) for c, n in constraint.slope))))


def relax_constraints(constraints: Sequence[Constraint], radius: Fraction) -> list[Constraint]:
    """Relax the constraints so that each number may move by up to `radius`."""
    relaxed = []
    for c in constraints:
        if c.number is None:
            relaxed.append(c)
            continue
        relaxed.append(replace(_shift_number(c, -radius if c.side == "lower" else radius), equality=False))
        if c.equality:
            relaxed.append(replace(c, terms=scale_terms(-1, _shift_number(c, -radius).terms), equality=False))
    return relaxed


def round_numbers(
    checker: FeasibilityChecker,
    constraints: Sequence[Constraint],
    numbers: dict[int, Fraction],
    radius: Fraction,
    unit: Fraction,
) -> dict[int, Fraction]:
    """Round the changes to `unit` or coarser, if that is feasible. Rounding them up tends to leave slack."""
    old = {i: constraints[i].number or Fraction(0) for i in numbers}
    roundings: list[Callable[[Fraction], int]] = [round, math.ceil]
    for step, rounding in product((10 * unit, unit), roundings):
        sizes = {i: min(radius, rounding(abs(numbers[i] - old[i]) / step) * step) for i in numbers}
        rounded = {i: old[i] + (size if numbers[i] > old[i] else -size) for i, size in sizes.items() if size}
        if rounded == numbers or checker.can_satisfy(apply_numbers(constraints, rounded)):
            return rounded
    return numbers


def find_closest_numbers(
    checker: FeasibilityChecker, constraints: Sequence[Constraint], radius: Fraction
) -> dict[int, Fraction]:
    """The values of the beliefs' left sides in the distribution of minimum violation, within `radius`."""
    relaxed = relax_constraints(constraints, radius)
    movable = {i: c.instances for i, c in enumerate(constraints) if c.number is not None}

    def minimize_violation(floors: Collection[Constraint]) -> dict[int, Fraction] | None:
        beliefs = checker.with_constraints([*constraints, *relaxed, *floors])
        beliefs.credal.minimize_violation(dict.fromkeys(range(len(constraints), len(beliefs.constraints)), 1))
        optimum = beliefs.credal.minimize_violation(movable, range(len(constraints), len(beliefs.constraints)))
        if not beliefs.has_possible_conditions(range(len(constraints)), optimum):
            return None
        numbers = {}
        for i in movable:
            c = constraints[i]
            violation = beliefs.credal.compute_mean(c.terms, optimum)
            if violation > 0 or (violation and c.equality):
                numbers[i] = (c.number or 0) - as_fraction(violation / beliefs.credal.compute_mean(c.slope, optimum))
        return numbers

    if (numbers := minimize_violation(())) is None:
        # It is cheapest to make a condition impossible, which is not allowed: keep each well above zero.
        floor = -as_fraction(checker.with_constraints(relaxed).maximize_margin(range(len(relaxed))).value) / 2
        numbers = minimize_violation(build_condition_floors(constraints, floor))
    assert numbers is not None
    return numbers


def find_nearby_repair(
    checker: FeasibilityChecker, constraints: Sequence[Constraint], numbers: Mapping[int, Fraction], unit: Fraction
) -> dict[int, Fraction]:
    """Return exactly consistent numbers within a few `unit`s of `numbers`, with no further index if possible."""
    shifted = [replace(c, number=numbers.get(i, c.number)) for i, c in enumerate(apply_numbers(constraints, numbers))]
    if checker.can_satisfy(shifted):
        return dict(numbers)
    only_moved = [c if i in numbers else replace(c, number=None) for i, c in enumerate(shifted)]
    for candidates, size in product((only_moved, shifted), (10, 10**4)):
        if checker.can_satisfy(relax_constraints(candidates, size * unit)):
            found = find_closest_numbers(checker, candidates, size * unit)
            return {**numbers, **round_numbers(checker, candidates, found, size * unit, unit / 10)}
    raise DeclinedError(f"the search for the nearest numbers did not come within {float(10**4 * unit):g} of them")
