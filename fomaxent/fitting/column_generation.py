"""Column generation over a world space, from an explicit marginal polytope or from a MAP oracle.

A column gives one configuration's entries in the equalities (coordinates 0 to len(rhs) - 1) and then in the features.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, compress, islice
from operator import mul
from typing import Any, Protocol

import numpy as np
from flint import fmpq
from numpy.typing import NDArray

from fomaxent.core.capabilities import DISTRIBUTIONS, MARGINAL_POLYTOPE, MapSpace
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import select_largest
from fomaxent.core.logic import TRUE, Count, make_not
from fomaxent.core.rationals import UNIT, Rational, Vector, add_multiple, compute_dot
from fomaxent.core.world_space import CountingProblem, Floats, Polytope
from fomaxent.fitting.feature_table import FeatureTable

Column = Mapping[int, int]
MAX_COLUMNS_PER_ROW = 6  # with more columns per row than this, only improving columns enter the program
MAX_DENSE_FEATURES = 32  # above this, the matrix of means is sparsified
# A polytope with far more equalities than there are constraints needs many simplex pivots. Searching for
# worlds is then quicker while the constraints are few; with many, neither ends within minutes.
ROWS_PER_CONSTRAINT = 20
MIN_ORACLE_ROWS = 4_000  # equalities
MAX_ORACLE_CONSTRAINTS = 300  # constraints
MAX_ROWS = 15_000
MAX_CLASSES = 10**7  # combinations of the features' values, where they must all be listed


class ColumnSource(Protocol):
    rhs: list[int]
    offsets: dict[int, int]  # by coordinate: what a feature's mean has beyond the columns' entries

    def is_complete(self, constraint_count: int) -> bool:
        """Whether `get_initial_columns` returns every column, in order, for this `constraint_count`."""

    def get_initial_columns(self, constraint_count: int) -> list[Column]:
        """Columns with which the equalities can be met; none if there is no world."""

    def find_improving_columns(self, prices: Vector, max_count: int) -> list[Column]:
        """Some of the columns with prices · column > 0, if there are any."""

    def is_possible(self, coordinate: int) -> bool:
        """Whether the feature is positive in some world."""


class ProgramTooLargeError(DeclinedError):
    """The program is too large to solve exactly, though the engine can sum over its worlds."""


def select_column_source(
    space: MapSpace, job: CountingProblem, constraint_count: int
) -> ExplicitColumns | OracleColumns:
    polytope = space.build_marginal_polytope() if MARGINAL_POLYTOPE.is_implemented_by(space) else None
    if polytope is None:
        return OracleColumns(space, job)
    rows = len(polytope.rhs)
    if rows > ROWS_PER_CONSTRAINT * constraint_count:
        if rows > MIN_ORACLE_ROWS and constraint_count <= MAX_ORACLE_CONSTRAINTS:
            return OracleColumns(space, job)
        if rows > MAX_ROWS:
            raise ProgramTooLargeError(
                f"{constraint_count:,} beliefs need an exact linear program with "
                f"{rows + constraint_count:,} rows and {polytope.means.shape[1]:,} columns; "
                f"the limit is {MAX_ROWS:,} equality rows"
            )
    return ExplicitColumns(polytope, job)


def _to_coprime_integers(prices: Vector) -> dict[int, int]:
    """The coprime integers in the same proportions."""
    denominator = math.lcm(*{int(price.q) for price in prices.values()})
    integers = {key: int(price * denominator) for key, price in prices.items()}
    divisor = math.gcd(*integers.values())
    return {key: value // divisor for key, value in integers.items()}


class ExplicitColumns:
    """The columns of an explicit polytope. Where there are many, they are priced in numpy and added on demand."""

    def __init__(self, polytope: Polytope, job: CountingProblem) -> None:
        self.polytope = polytope
        self.rhs = [int(value) for value in polytope.rhs]
        self.size: int = polytope.equalities.shape[1]
        self.offsets: dict[int, int] = {}
        means = (
            self._sparsify_means(job) if polytope.means.shape[0] > MAX_DENSE_FEATURES and self.size else polytope.means
        )
        self._blocks = ((0, polytope.equalities.tocsc()), (len(self.rhs), means.tocsc()))
        self._magnitudes = [
            (offset, abs(block) if block.data.min(initial=0) < 0 else block) for offset, block in self._blocks
        ]
        self._row_count = len(self.rhs) + means.shape[0]
        self._possible: NDArray[np.bool_] | None = None

    def _sparsify_means(self, job: CountingProblem) -> Any:
        """`wreck != North` holds in nearly every configuration, so it is read as 1 less `wreck = North`."""
        means = self.polytope.means.tocsr()
        sizes, index_by_feature = np.diff(means.indptr), job.feature_indices
        sources, signs = np.arange(len(index_by_feature)), np.ones(len(index_by_feature))
        for feature, f in index_by_feature.items():
            other = index_by_feature.get(Count(feature.variables, make_not(feature.body)), f)
            if sizes[f] > 2 * sizes[other] + 8:
                sources[f], signs[f] = other, -1
                self.offsets[len(self.rhs) + f] = job.vocabulary.count_tuples(feature.variables)
        if self.offsets:
            means = means[sources]
            means.data = means.data * np.repeat(signs, sizes[sources])
        return means

    def is_complete(self, constraint_count: int) -> bool:
        equalities = self._blocks[0][1]
        if self.size <= MAX_COLUMNS_PER_ROW * (len(self.rhs) + constraint_count) + 16:
            return True
        return not (np.all(np.diff(equalities.indptr) == 1) and np.all(equalities.data == 1))

    def get_initial_columns(self, constraint_count: int) -> list[Column]:
        if self.is_complete(constraint_count):
            return self._extract_columns(None)
        # Each equality sums a distribution of its own, so one column of each can meet them.
        return self._extract_columns(np.unique(self._blocks[0][1].indices, return_index=True)[1])

    def _extract_columns(self, indices: NDArray[np.intp] | None) -> list[Column]:
        columns: list[dict[int, int]] = [{} for _ in (range(self.size) if indices is None else indices)]
        for offset, matrix in self._blocks:
            block = matrix if indices is None else matrix[:, indices]
            starts, keys = block.indptr.tolist(), (block.indices + offset).tolist()
            values = block.data.astype(np.int64).tolist()
            for column, start, end in zip(columns, starts, starts[1:], strict=False):
                column.update(zip(keys[start:end], values[start:end], strict=True))
        return list(columns)

    def find_improving_columns(self, prices: Vector, max_count: int) -> list[Column]:
        if not prices:
            return []
        scores = self.score_columns(prices, enough=1)
        better = select_largest(np.flatnonzero(scores > 0), scores, max_count)
        return self._extract_columns(better) if len(better) else []

    def score_columns(self, prices: Vector, enough: float = math.inf) -> Floats:
        """A rough multiple of prices · column for each column, with the exact sign.

        Once `enough` are clearly positive, those too near zero to tell in floats are left at zero.
        """
        integers = _to_coprime_integers(prices)
        scale = 1 << max(0, max(value.bit_length() for value in integers.values()) - 900)
        rounded, sizes = np.zeros(self._row_count), np.zeros(self._row_count)
        rounded[list(integers)] = [value / scale for value in integers.values()]
        sizes[list(integers)] = np.abs(rounded[list(integers)]) + 1e-280  # covers a price that underflows
        scores = sum(block.T @ rounded[offset : offset + block.shape[0]] for offset, block in self._blocks)
        magnitudes = sum(block.T @ sizes[offset : offset + block.shape[0]] for offset, block in self._magnitudes)
        # Sums of integers below 2^53 are exact.
        is_ambiguous = (np.abs(scores) <= magnitudes * (len(integers) + 2) * 2.0**-52) & (
            magnitudes >= (2.0**53 if scale == 1 else 0)
        )
        result: Floats = np.where(is_ambiguous, 0.0, scores)
        if is_ambiguous.any() and np.count_nonzero(result > 0) < enough:
            result[is_ambiguous] = self._compute_exact_signs(integers, np.flatnonzero(is_ambiguous))
        return result

    def _compute_exact_signs(self, integers: Mapping[int, int], indices: NDArray[np.intp]) -> Floats:
        totals = np.zeros(len(indices), object)
        for offset, block in self._blocks:
            rows = block[:, indices].tocsr()
            for key, price in integers.items():
                if 0 <= key - offset < rows.shape[0]:
                    check_deadline()
                    span = slice(*rows.indptr[key - offset : key - offset + 2])
                    totals[rows.indices[span]] += rows.data[span].astype(np.int64).astype(object) * price
        return np.where(totals > 0, 1.0, np.where(totals < 0, -1.0, 0.0))

    def is_possible(self, coordinate: int) -> bool:
        if self._possible is None:
            self._possible = self.polytope.means @ np.ones(self.size) > 0
        return bool(self._possible[coordinate - len(self.rhs)])

    def compute_centroid(self, mask: NDArray[np.bool_]) -> Vector:
        """The average of these columns."""
        centroid: Vector = {}
        count = int(np.count_nonzero(mask))
        for offset, block in self._blocks:
            if np.abs(block.data).max(initial=0) * count < 2.0**53:
                totals = [int(total) for total in block @ mask.astype(float)]
            else:
                rows = block[:, mask].tocsr()
                totals = [sum(map(int, row)) for row in np.split(rows.data, rows.indptr[1:-1])]
            centroid.update((offset + i, fmpq(total, count)) for i, total in enumerate(totals) if total)
        return centroid


class RationalColumns:
    """A few listed columns with rational entries, which have no features."""

    def __init__(self, columns: Sequence[Vector], rhs: list[int]) -> None:
        self._columns, self.rhs, self.size = columns, rhs, len(columns)
        self.offsets: dict[int, int] = {}

    def is_complete(self, constraint_count: int) -> bool:
        return True

    def get_initial_columns(self, constraint_count: int) -> list[Column]:
        return list(self._columns)

    def find_improving_columns(self, prices: Vector, max_count: int) -> list[Column]:
        return list(islice(compress(self._columns, self.score_columns(prices) > 0), max_count))

    def is_possible(self, coordinate: int) -> bool:
        return any(column.get(coordinate) for column in self._columns)

    def score_columns(self, prices: Vector) -> Floats:
        """The sign of prices · column for each column."""
        scores = (compute_dot(prices, column) for column in self._columns)
        return np.array([(score > 0) - (score < 0) for score in scores], float)

    def compute_centroid(self, mask: NDArray[np.bool_]) -> Vector:
        centroid: Vector = {}
        share = UNIT / int(np.count_nonzero(mask))
        for column in compress(self._columns, mask):
            add_multiple(centroid, share, column)
        return centroid


class OracleColumns:
    """The columns that `find_map_world` generates. The one equality says that their probabilities sum to 1."""

    def __init__(self, space: MapSpace, job: CountingProblem) -> None:
        self.rhs = [1]
        self.offsets: dict[int, int] = {}
        self._space = space
        self._table: FeatureTable | None = None
        self._job = job
        self._found: dict[tuple[int, ...], Column] = {}

    def _find_map_column(self, prices: Vector) -> list[Column]:
        check_deadline()
        score = _to_coprime_integers({key: price for key, price in prices.items() if key})
        scores = [score.get(key, 0) for key in range(1, len(self._job.features) + 1)]
        try:
            best = (self._table or self._space).find_map_world(scores)
        except DeclinedError as declined:
            self._table = self._build_feature_table(declined)
            best = self._table.find_map_world(scores)
        if best is None:
            return []
        self._found[best.features] = {key: int(value) for key, value in enumerate((1, *best.features)) if value}
        return [self._found[best.features]]

    def _build_feature_table(self, declined: DeclinedError) -> FeatureTable:
        """For an engine that can sum but not maximise: the features, as digits of one number, have a distribution."""
        job = self._job
        bases = [job.vocabulary.count_tuples(feature.variables) + 1 for feature in job.features]
        *strides, size = accumulate(bases, mul, initial=1)
        if size > MAX_CLASSES or not DISTRIBUTIONS.is_implemented_by(self._space):
            raise declined
        found = self._space.compute_distribution(
            np.zeros(len(bases)), list(zip(strides, job.features, strict=True)), TRUE
        )
        numbers = np.array(list(found or ()), np.int64)
        return FeatureTable(
            numbers[:, None] // np.array(strides, np.int64) % np.array(bases, np.int64), np.zeros(len(numbers))
        )

    def is_complete(self, constraint_count: int) -> bool:
        return False

    def get_initial_columns(self, constraint_count: int) -> list[Column]:
        return list(self._found.values()) or self._find_map_column({})

    def find_improving_columns(self, prices: Vector, max_count: int = 1) -> list[Column]:
        return [column for column in self._find_map_column(prices) if compute_dot(prices, column) > 0]

    def is_possible(self, coordinate: int) -> bool:
        return any(coordinate in column for column in self._found.values()) or bool(
            self.find_improving_columns({coordinate: UNIT})
        )

    def find_spanning_columns(self, forms: Sequence[Vector]) -> list[Column]:
        """Worlds whose values of the linear forms have the same affine hull as those of all worlds.

        Their average is therefore in the relative interior of the reachable values.
        """
        (origin,) = points = self.get_initial_columns(0)[:1]
        remaining = [dict(form) for form in forms]  # each is constant on the points so far
        while remaining:
            form = remaining.pop()
            origin_value = compute_dot(form, origin)
            opposite = {key: -value for key, value in form.items()}
            found = self.find_improving_columns({**form, 0: -origin_value}) or self.find_improving_columns(
                {**opposite, 0: origin_value}
            )
            for point in found:
                points.append(point)
                difference: Rational = compute_dot(form, point) - origin_value
                for other in remaining:
                    add_multiple(other, (compute_dot(other, origin) - compute_dot(other, point)) / difference, form)
        return points
