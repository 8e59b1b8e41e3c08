"""Facial reduction: finds, in exact arithmetic, the worlds with probability 0 in every feasible distribution.

There are none if some feasible distribution gives weight to a mixture of all worlds. If the mixture's maximum weight is
0, the dual solution is a combination of the constraints that is positive in no world; the worlds where it is negative
are excluded.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from fomaxent.core.capabilities import MapSpace
from fomaxent.core.errors import InconsistentError
from fomaxent.core.logic import Formula, Linear, make_linear
from fomaxent.core.problem import Constraint
from fomaxent.core.rationals import UNIT, Vector, add_multiple, as_fraction
from fomaxent.core.world_space import CountingProblem, Floats, Mask
from fomaxent.fitting.column_generation import (
    ExplicitColumns,
    OracleColumns,
    ProgramTooLargeError,
    RationalColumns,
    select_column_source,
)
from fomaxent.fitting.credal import CredalSet
from fomaxent.fitting.face_constraints import build_face_constraints
from fomaxent.fitting.simplex import LpOptimum

CANDIDATE_COUNTS = (4, 16)  # how many constraints to take from the top of each hint, in successive attempts


def find_support_constraints(
    space: MapSpace, job: CountingProblem, constraints: Sequence[Constraint], hints: Sequence[Floats] = ()
) -> tuple[Formula, ...]:
    """Return hard constraints that exclude only worlds of probability 0; () only if there are no such worlds.

    Raises InconsistentError if `constraints` are infeasible; their presuppositions are not checked. Where the full
    program is too large, only the constraints with the largest `hints` (such as a fit's multipliers and residuals) are
    examined, and the call declines if they exclude nothing.
    """
    try:
        column_source = select_column_source(space, job, len(constraints))
    except ProgramTooLargeError:
        column_source = OracleColumns(space, job)
        for size in CANDIDATE_COUNTS if hints else ():
            candidates = sorted({int(i) for hint in hints for i in np.argsort(-np.abs(hint))[:size]})
            if facts := _reduce_face(space, job, [constraints[i] for i in candidates], column_source):
                return facts
        raise
    return _reduce_face(space, job, constraints, column_source)


def find_zero_columns(columns: Sequence[Vector], row_count: int) -> Mask:
    """Return which of `columns` have the weight 0 in every nonnegative combination that is zero in each row."""
    # The weights sum to 1 with that of a zero column, so that the program is feasible and bounded.
    column_source = RationalColumns([{**column, row_count: UNIT} for column in (*columns, {})], [0] * row_count + [1])
    is_zero = np.zeros(column_source.size, bool)
    is_zero[_find_explicit_faces(CredalSet(column_source, (), ()), column_source)[0]] = True
    return is_zero[:-1]


def _reduce_face(
    space: MapSpace,
    job: CountingProblem,
    constraints: Sequence[Constraint],
    column_source: ExplicitColumns | OracleColumns,
) -> tuple[Formula, ...]:
    credal = CredalSet(column_source, job.features, constraints)
    if not credal.has_worlds:
        raise InconsistentError("no world meets the facts")
    if isinstance(column_source, OracleColumns):
        forms = _find_oracle_faces(credal, column_source)
    else:
        excluded, forms = _find_explicit_faces(credal, column_source)
        if excluded and column_source.polytope.exclude is not None:
            return column_source.polytope.exclude(excluded)
    return tuple(dict.fromkeys(fact for form in forms for fact in build_face_constraints(form, space, job)))


def make_conflict_error(constraints: Iterable[Constraint]) -> InconsistentError:
    sources = dict.fromkeys(filter(None, (constraint.source for constraint in constraints)))
    return InconsistentError("no distribution meets these beliefs", sources)


def _require_consistent(credal: CredalSet) -> LpOptimum:
    optimum = credal.find_feasible_point()
    if optimum.value:
        raise make_conflict_error(credal.constraints[i] for i in sorted(credal.get_multipliers(optimum)))
    return optimum


def _maximize_weight(credal: CredalSet, columns: Sequence[int]) -> LpOptimum:
    """An optimum with weight on some of the columns, or the proof that there is none."""
    return credal.minimize_expectation((), dict.fromkeys(columns, -UNIT), until=bool)


def _build_face(credal: CredalSet, certificate: LpOptimum) -> Linear:
    """A sum that is at most 0 in every world, and at least 0 in expectation."""
    multipliers = [
        (as_fraction(y), credal.constraints[i]) for i, y in sorted(credal.get_multipliers(certificate).items())
    ]
    return make_linear((y * c, count) for y, constraint in multipliers for c, count in constraint.terms)


def _find_oracle_faces(credal: CredalSet, column_source: OracleColumns) -> list[Linear]:
    points = column_source.find_spanning_columns([form for form, _ in credal.forms])
    centroid: Vector = {}
    for point in points:
        credal.add_column(point)
        add_multiple(centroid, UNIT / len(points), point)
    mixture = credal.add_column(centroid)
    if mixture in _require_consistent(credal).primal:
        return []
    optimum = _maximize_weight(credal, [mixture])
    return [] if optimum.value else [_build_face(credal, optimum)]


def _find_explicit_faces(
    credal: CredalSet, column_source: ExplicitColumns | RationalColumns
) -> tuple[list[int], list[Linear]]:
    """All the configurations that have probability 0, and the sums that prove it."""
    if not column_source.size:
        _require_consistent(credal)
        return [], []
    remaining = np.ones(column_source.size, bool)
    mixture = credal.add_column(column_source.compute_centroid(remaining))
    optimum = _require_consistent(credal)
    unseen = set(credal.configurations)
    certificates: list[LpOptimum] = []
    while mixture not in optimum.primal:
        unseen.difference_update(optimum.primal)
        optimum = _maximize_weight(credal, [mixture])
        if optimum.value:
            break
        certificates.append(optimum)
        remaining &= column_source.score_columns(credal.compute_prices(optimum, {})) == 0
        if credal.has_all_columns and len(certificates) > 2:
            # Each certificate explains one set of zeros, and there may be hundreds: also grow the known support.
            optimum = _maximize_weight(credal, sorted(unseen))
            if not optimum.value:
                return [i for i, j in enumerate(credal.configurations) if j in unseen], [_build_face(credal, optimum)]
            unseen.difference_update(optimum.primal)
        if not remaining.any():
            break
        mixture = credal.add_column(column_source.compute_centroid(remaining))
    return np.flatnonzero(~remaining).tolist(), [_build_face(credal, certificate) for certificate in certificates]
