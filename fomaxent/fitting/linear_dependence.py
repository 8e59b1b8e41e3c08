"""Exact detection of linearly dependent constraints, by MAP queries and without a linear program."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction

from fomaxent.core.capabilities import MAP_WORLD
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Count, get_symbols, make_linear, scale_to_integers
from fomaxent.core.problem import Constraint
from fomaxent.core.world_space import CountingProblem, WorldSpace


def find_implied_constraints(
    space: WorldSpace,
    index_by_count: Mapping[Count, int],
    feature_count: int,
    constraints: Sequence[Constraint],
    rows: Sequence[Sequence[tuple[int, Fraction]]],
) -> Iterator[int]:
    """Constraints that can be left out together: repeats, and one line of each distribution that is stated in full.

    `rows` has each constraint's coefficients by feature, divided by its scale.
    """
    seen = set()
    families: dict[frozenset[str], list[int]] = {}
    for index, (constraint, row) in enumerate(zip(constraints, map(sorted, rows), strict=True)):
        sign = -1 if row and constraint.equality and row[0][1].numerator < 0 else 1
        key = (constraint.equality, *((column, sign * c.numerator, c.denominator) for column, c in row))
        if key in seen:
            yield index
        elif row and constraint.equality and constraint.condition is None and constraint.number is not None:
            families.setdefault(frozenset(get_symbols(constraint.terms[0][1])), []).append(index)
        seen.add(key)
    for family in families.values():
        shares = {i: (constraints[i].number or 0) * constraints[i].instances for i in family}
        if len(family) > 1 and sum(shares.values()) == 1:
            total = make_linear(
                (c * constraints[i].instances, count) for i in family for c, count in constraints[i].terms
            )
            score = [0] * feature_count
            for coefficient, count in scale_to_integers(total)[0]:
                score[index_by_count[count]] = coefficient
            with suppress(DeclinedError):
                if _is_always_zero(space, score):
                    yield max(family, key=shares.__getitem__)  # the one that the others determine most precisely


def compute_exact_rank(space: WorldSpace, job: CountingProblem, rows: Sequence[Sequence[tuple[int, Fraction]]]) -> int:
    """How many of the rows are linearly independent as functions of the world."""
    from flint import fmpq_mat

    from fomaxent.core.rationals import as_rational, compute_dot
    from fomaxent.fitting.column_generation import OracleColumns

    forms = [{1 + feature: as_rational(coefficient) for feature, coefficient in row} for row in rows]
    points = OracleColumns(MAP_WORLD.require_of(space), job).find_spanning_columns(forms)
    return int(fmpq_mat([[compute_dot(form, point) for form in forms] for point in points]).rank())


def _is_always_zero(space: WorldSpace, score: Sequence[int]) -> bool:
    extremes = (MAP_WORLD.require_of(space).find_map_world([sign * entry for entry in score]) for sign in (1, -1))
    return not any(best and math.sumprod(score, best.features) for best in extremes)
