"""Vertex enumeration, in exact arithmetic, for the polytope of the table rows that beliefs link."""

import functools
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from flint import fmpq_mat

from fomaxent.causal.mechanism_fit import TableRow
from fomaxent.core.deadline import check_deadline
from fomaxent.core.rationals import Rational, as_rational
from fomaxent.core.world_space import Floats

type Inequality = tuple[tuple[Fraction, ...], bool]  # coefficients by cell, and whether the sum is 0 or at most 0
_MAX_BASES = 20_000  # candidate vertices of one polytope


def list_inequalities(rows: Sequence[TableRow], masses: Sequence[Fraction]) -> tuple[Inequality, ...]:
    value_count = len(rows[0].log_prior)
    found: dict[object, tuple[list[Fraction], bool]] = {}
    for index, (row, mass) in enumerate(zip(rows, masses, strict=True)):
        ruled_out = tuple(log is None for log in row.log_prior)
        entries = [(constraint, vector, constraint.source.equality) for constraint, vector in row.beliefs]
        for key, vector, is_equality in [
            *entries,
            *[(index, ruled_out, True)] * (any(ruled_out) and not all(ruled_out)),
        ]:
            cells, _ = found.setdefault(key, ([Fraction(0)] * (len(rows) * value_count), is_equality))
            scale = mass if key != index else Fraction(1)
            cells[index * value_count : (index + 1) * value_count] = [scale * c for c in vector]
    return tuple((tuple(cells), is_equality) for cells, is_equality in found.values())


@functools.lru_cache(1024)
def enumerate_vertices(row_count: int, value_count: int, beliefs: tuple[Inequality, ...]) -> Floats | None:
    """Return the vertices of the tables that meet `beliefs`, by rows and values; None if there are too many bases."""
    size = row_count * value_count

    def to_row(coefficients: Sequence[Fraction | int], right: int) -> list[Rational]:
        return list(map(as_rational, (*coefficients, right)))

    equations = [to_row([int(cell // value_count == row) for cell in range(size)], 1) for row in range(row_count)]
    equations += [to_row(cells, 0) for cells, is_equality in beliefs if is_equality]
    bounds = [to_row([-(cell == other) for cell in range(size)], 0) for other in range(size)]
    bounds += [to_row(cells, 0) for cells, is_equality in beliefs if not is_equality]
    dimension = size - fmpq_mat([row[:-1] for row in equations]).rank()
    if math.comb(len(bounds), dimension) > _MAX_BASES:
        return None
    matrix, vertices = fmpq_mat([row[:-1] for row in bounds]), set()
    for active in itertools.combinations(bounds, dimension):
        check_deadline()
        reduced, rank = fmpq_mat([*equations, *active]).rref()
        if rank == size and reduced[size - 1, size - 1]:
            point = tuple(reduced[index, size] for index in range(size))
            if all(slack <= 0 for slack in (matrix * fmpq_mat(size, 1, point)).entries()):
                vertices.add(tuple(map(float, point)))
    return np.array(sorted(vertices)).reshape(-1, row_count, value_count)
