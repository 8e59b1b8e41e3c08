"""A factor graph's counts as multilinear polynomials in 0/1 indicators, by the Möbius transform of its tables.

A variable with K values has K - 1 indicator rows, for the values from 1 up. Like monomials are merged, so the
conditional log-odds of a pairwise model are one sparse matrix product.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array, vstack

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.sample.arrays import Values, build_incidence_matrix
from fomaxent.engines.sample.blocks import MAX_FLIPPED_BLOCK
from fomaxent.engines.sample.dependencies import DependencyIndex
from fomaxent.grounding.factor_graph import NO_FEATURE, FactorGraph, FactorGroup

type Indicators = NDArray[Any]  # rows by chains, as floats

_MAX_MONOMIALS_PER_FACTOR = 16  # on average, in a graph of more than `_FREE_MONOMIALS`
_FREE_MONOMIALS = 20_000_000
_UNDERFLOW = 120.0  # exp(-x) is 0 in single precision
_MAX_SINGLE_PRECISION_FIELD = 4000.0  # whose rounding error is 2e-4


def compute_mobius_transform(table: NDArray[Any], first_axis: int = 0) -> NDArray[np.int16]:
    """Return the coefficient of each product of indicators in a 0/1 `table`; index 0 is the reference value."""
    coefficients = table.astype(np.int16)
    for axis in range(first_axis, table.ndim):
        view = np.moveaxis(coefficients, axis, 0)
        view[1:] -= view[0]
    return coefficients


class Polynomial:
    """The counts of a graph's features, and then of its violated constraints.

    The indicator rows are those of the open entries, those of the gates from `first_gate_row`, and the constant row
    `one`.
    """

    def __init__(self, graph: FactorGraph) -> None:
        self.sizes = graph.cardinalities[: len(graph.entries.open_entries)]
        self.offsets: Indices = np.append(0, np.cumsum(graph.cardinalities - 1))  # by variable: its first row
        self.first_gate_row, self.one = int(self.offsets[len(self.sizes)]), int(self.offsets[-1])
        self.row_variables = np.repeat(np.arange(len(self.sizes)), self.sizes - 1)
        self.row_values = 1 + np.arange(self.first_gate_row) - self.offsets[self.row_variables]
        self._merge_monomials(graph)
        self._build_gates(graph)
        rows, (gates, inputs) = np.arange(self.first_gate_row), self.gate_sums[:, : self.one].nonzero()
        self.variable_rows = build_incidence_matrix(self.row_variables, rows, (len(self.sizes), self.one))
        readers = build_incidence_matrix(inputs, self.first_gate_row + gates, (self.one, self.one))
        self.dependencies = DependencyIndex(self.variable_rows, readers, self.row_monomials, self.coefficients)

    def _merge_monomials(self, graph: FactorGraph) -> None:
        violation = len(graph.constants)
        groups = [(group, group.tables) for group in graph.factors]
        groups += [(group, np.where(group.tables, NO_FEATURE, violation)) for group in graph.constraints]
        limit = max(_FREE_MONOMIALS, _MAX_MONOMIALS_PER_FACTOR * sum(len(group.scopes) for group, _ in groups))
        by_degree: defaultdict[int, list[tuple[Indices, Indices, Floats]]] = defaultdict(list)
        self.constants, total = np.append(graph.constants, 0), 0
        for group, tables in groups:
            for rows, features, coefficients in self._expand_tables(group, tables):
                if (total := total + len(rows)) > limit:
                    raise DeclinedError(f"the factors expand to over {total:,} monomials; the limit is {limit:,}")
                if rows.shape[1]:
                    by_degree[rows.shape[1]].append((rows, features, coefficients))
                else:
                    np.add.at(self.constants, features, coefficients)
        empty = np.zeros(0, np.intp)
        members, degrees, entries, start = [empty], [empty], [(np.zeros(0), empty, empty)], 0
        for degree, parts in sorted(by_degree.items()):
            rows, features, coefficients = map(np.concatenate, zip(*parts, strict=True))
            rows.sort(axis=1)
            kept, ranks = find_unique_rows(list(rows.T), len(rows))
            members.append(rows[kept].ravel())
            degrees.append(np.full(len(kept), degree))
            entries.append((coefficients, start + ranks, features))
            start += len(kept)
        self.degrees: Indices = np.concatenate(degrees)
        data, *indices = map(np.concatenate, zip(*entries, strict=True))
        self.coefficients = csr_array((data, tuple(indices)), (start, violation + 1))  # monomials by counts
        flat, ends = np.concatenate(members), np.append(0, np.cumsum(self.degrees))
        self.monomial_rows = csr_array((np.ones(len(flat), bool), flat, ends), (start, self.one))
        self.row_monomials = self.monomial_rows.T.tocsr()

    def _expand_tables(self, group: FactorGroup, tables: NDArray[Any]) -> Iterator[tuple[Indices, Indices, Floats]]:
        """Yield monomials of one degree: their rows, their features and their coefficients."""
        arity, factor_count = group.scopes.shape[1], len(group.scopes)
        while (features := tables.max(axis=tuple(range(1, arity + 1)), keepdims=True)).max() != NO_FEATURE:
            is_counted = (tables == features) & (features != NO_FEATURE)
            tables, transformed = np.where(is_counted, NO_FEATURE, tables), compute_mobius_transform(is_counted, 1)
            cells = np.argwhere(transformed)
            patterns = (cells[:, 1:] > 0) @ (1 << np.arange(arity))
            for pattern in np.unique(patterns):
                check_deadline()
                chosen = cells[patterns == pattern]
                factors = chosen[:, 0]
                if len(tables) < factor_count:  # the factors share the table
                    factors, chosen = np.tile(np.arange(factor_count), len(chosen)), chosen.repeat(factor_count, axis=0)
                axes = np.flatnonzero(chosen[0, 1:])
                rows = self.offsets[group.scopes[factors[:, None], axes]] + chosen[:, 1 + axes] - 1
                yield rows, features.ravel()[chosen[:, 0]], transformed[*chosen.T] * group.multiplicities[factors]

    @cached_property
    def value_rows(self) -> Any:
        """Each value's indicator as a sum of rows, the gates' too: values by rows. [v = 0] is 1 - Σ [v = k]."""
        rows, variables = np.arange(self.one), np.arange(len(self.offsets) - 1)
        owners, firsts = variables.repeat(np.diff(self.offsets)), self.offsets[:-1] + variables
        values = np.concatenate([rows + owners + 1, firsts[owners], firsts])
        columns = np.concatenate([rows, rows, np.full(len(firsts), self.one)])
        signs = np.repeat(np.float32([1, -1, 1]), [self.one, self.one, len(firsts)])
        return csr_array((signs, (values, columns)), (self.one + len(firsts), self.one + 1))

    def _build_gates(self, graph: FactorGraph) -> None:
        """Set each gate's sum as a row of `gate_sums`, its bounds and its depth."""
        gate_count, value_offsets = self.one - self.first_gate_row, graph.value_offsets
        self.gate_bounds, self.gate_depths = np.zeros((2, gate_count)), np.zeros(gate_count, np.intp)
        for layer in graph.gates:
            gates = layer.outputs - len(self.sizes)
            self.gate_bounds[:, gates] = layer.low, layer.high
            owners, read = gates.repeat(layer.term_counts), layer.variables >= len(self.sizes)
            np.maximum.at(self.gate_depths, owners[read], 1 + self.gate_depths[layer.variables[read] - len(self.sizes)])
        self.gate_sums = csr_array((0, self.one + 1))
        if graph.gates:
            order = np.argsort(np.concatenate([layer.outputs for layer in graph.gates]))
            terms = vstack([layer.build_term_matrix(value_offsets) for layer in graph.gates], "csr", np.float64)
            self.gate_sums = (terms[order] @ self.value_rows).sorted_indices()
        self.row_inputs = self.gate_sums.T.tocsr()

    def _compute_max_field(self, coefficients: Floats) -> float:
        """An upper bound on the change in score when one variable changes."""
        return float((self.dependencies.variable_terms @ np.abs(coefficients)).max(initial=0))

    def compute_coefficients(self, weights: Floats) -> Floats:
        """By monomial. The weight of a violation is made finite, but still so large that its probability is 0."""
        soft: Floats = self.coefficients @ np.append(weights[:-1], 0)
        penalty = MAX_FLIPPED_BLOCK * self._compute_max_field(soft) + _UNDERFLOW
        coefficients: Floats = soft + self.coefficients @ np.append(0 * weights[:-1], max(weights[-1], -penalty))
        return coefficients

    def select_float_type(self, coefficients: Floats) -> type:
        is_small = self._compute_max_field(coefficients) < _MAX_SINGLE_PRECISION_FIELD
        return np.float32 if is_small and abs(self.gate_sums).sum(axis=1).max(initial=0) < 2**24 else np.float64

    def encode_values(self, values: Values, dtype: type) -> tuple[Indicators, Indicators]:
        """Return the indicators and the gates' sums in the worlds `values`."""
        indicators: Indicators = np.ones((self.one + 1, values.shape[1]), dtype)
        indicators[: self.first_gate_row] = values[self.row_variables] == self.row_values[:, None]
        low, high = self.gate_bounds[..., None]
        for _ in range(self.gate_depths.max(initial=0) + 1):
            sums: Indicators = self.gate_sums.astype(dtype) @ indicators
            indicators[self.first_gate_row : self.one] = (low <= sums) & (sums <= high)
        return indicators, sums

    def score_components(self, values: Values, theta: Floats, labels: Indices) -> Floats:
        """Return θ · counts, up to a constant, as components by worlds. `labels` has each variable's component."""
        indicators = self.encode_values(values, np.float64)[0]
        first_rows = self.monomial_rows.indices[self.monomial_rows.indptr[:-1]]
        owners = labels.repeat(np.diff(self.offsets))[first_rows]
        order = np.argsort(owners, kind="stable")
        sums = MonomialSums(self, order, owners[order], int(labels.max()) + 1)
        return sums.evaluate_sums(sums.bind_coefficients(self.coefficients @ np.append(theta, 0)), indicators)

    def decode_values(self, indicators: Indicators, dtype: type) -> Values:
        values: Values = indicators[: self.first_gate_row].astype(dtype)
        if self.first_gate_row > len(self.sizes):
            scaled = values * self.row_values[:, None].astype(dtype)
            values = np.add.reduceat(scaled, self.offsets[: len(self.sizes)], dtype=dtype)
        return values


class MonomialSums:
    """For each owner, Σ coefficient · monomial over its `monomials`, each without its `omitted` row if one is given.

    `owners` must be ascending.
    """

    def __init__(
        self,
        polynomial: Polynomial,
        monomials: Indices,
        owners: Indices,
        owner_count: int,
        omitted: Indices | None = None,
    ) -> None:
        incidence, one = polynomial.monomial_rows, polynomial.one
        degrees = polynomial.degrees[monomials]
        widths = np.maximum(degrees - (omitted is not None), 1)
        self._parts: list[tuple[Indices, Indices | None, Any]] = []
        for width in np.unique(widths).tolist() or [1]:
            chosen = np.flatnonzero(widths == width)
            slots = np.arange(width + 1)
            rows = incidence.indices.take(incidence.indptr[monomials[chosen], None] + slots, mode="clip")
            rows[slots >= degrees[chosen, None]] = one
            if omitted is not None:
                rows = np.sort(np.where(rows == omitted[chosen, None], one, rows), axis=1)
            columns, column_count = (rows[:, 0], one + 1) if width == 1 else (np.arange(len(chosen)), len(chosen))
            ends = np.searchsorted(owners[chosen], np.arange(owner_count + 1))
            structure = columns.astype(np.int32), ends.astype(np.int32), (owner_count, column_count)
            self._parts.append((monomials[chosen], rows[:, :width].T.copy() if width > 1 else None, structure))
        self.cost = int(np.where(widths > 1, 4 * widths, 1).sum())  # in multiply-adds
        self.calls = sum(1 if rows is None else 2 for _, rows, _ in self._parts)

    def bind_coefficients(self, coefficients: Floats, dtype: DTypeLike = np.float64) -> list[Any]:
        """Return the matrices for `evaluate_sums`, given each monomial's coefficient."""
        return [
            csr_array((coefficients[chosen].astype(dtype), *pattern), shape)
            for chosen, _, (*pattern, shape) in self._parts
        ]

    def evaluate_sums(self, matrices: list[Any], indicators: Indicators) -> Indicators:
        first, *others = (
            matrix @ (indicators if rows is None else indicators.take(rows, axis=0).prod(axis=0))
            for matrix, (_, rows, _) in zip(matrices, self._parts, strict=True)
        )
        total: Indicators = sum(others, first)
        return total
