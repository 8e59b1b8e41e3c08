"""Nested sums over integers by dynamic programming on a trellis, vectorised over each layer of partial assignments."""

import copy
from collections.abc import Callable, Hashable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.index_arrays import expand_ranges, find_unique_rows
from fomaxent.engines.lifted.circuit import ONE, ZERO, ArithmeticCircuit, Ints, Power
from fomaxent.engines.lifted.multinomial_sum import TotalFactor


class Trellis:
    """A trellis whose rows are partial assignments, and whose columns hold the state that later choices depend on.

    Rows that agree in every column are merged, so a sum that factors costs no more than its factors.
    """

    def __init__(self, circuit: ArithmeticCircuit, batch_size: int) -> None:
        self.circuit = circuit
        self.columns: dict[Hashable, Ints] = {}
        self.merged_count = batch_size
        self._owners = np.arange(batch_size, dtype=np.int32)
        self._factors: list[Power] = []
        self._layers: list[tuple[Ints, int, Ints, list[Power]]] = []

    def __len__(self) -> int:
        return len(self._owners)

    def copy(self) -> Trellis:
        """Return an independent trellis. Arrays are shared, so neither may change one in place or append to it."""
        other = copy.copy(self)
        other.columns, other._factors, other._layers = dict(self.columns), list(self._factors), list(self._layers)
        return other

    def branch_rows(self, low: Ints, high: Ints) -> Ints:
        """Replace each row by one for each integer from its `low` to its `high`, and return those integers."""
        lengths = np.maximum(high - low + 1, 0)
        self.circuit.budget.spend_rows(
            lengths.sum(dtype=np.float64) * max(1, (len(self.columns) + 2 * len(self._factors)) / 12)
        )
        self.circuit.budget.spend_steps(3)
        rows, values = expand_ranges(low, lengths.astype(np.int64, copy=False))
        self.select_rows(rows)
        return values

    def branch_on_subsets(self, name: Hashable, low: Ints, high: Ints) -> Ints:
        """As `branch_rows`, and multiply each row by the number of subsets of that size of `columns[name]` elements."""
        sizes, values = self.columns[name], self.branch_rows(low, high)
        lengths = np.maximum(high - low + 1, 0)
        if len(sizes) > 1:
            # Rows of equal size share one range of binomial coefficients, unless their own ranges are far apart.
            distinct, ranks = find_unique_rows([sizes], len(sizes))
            least, most, is_used = sizes[distinct] + 1, np.full(len(distinct), -1), lengths > 0
            np.minimum.at(least, ranks[is_used], low[is_used])
            np.maximum.at(most, ranks[is_used], high[is_used])
            if (widths := np.maximum(most - least + 1, 0)).sum(dtype=np.float64) < len(values):
                owners, k = expand_ranges(least, widths)
                offsets = self.circuit.size + widths.cumsum() - widths - least
                self.circuit.add_binomials(sizes[distinct].take(owners), k)
                nodes = offsets[ranks].repeat(lengths)
                nodes += values
                self.multiply_rows(nodes.astype(np.int32))
                return values
        self.multiply_rows(self.circuit.add_binomials(self.columns[name], values))
        return values

    def filter_rows(self, chosen: NDArray[np.bool_]) -> None:
        if len(rows := chosen.nonzero()[0]) < len(chosen):
            self.select_rows(rows)

    def multiply_rows(self, nodes: Ints | int, exponents: Ints | int = 1) -> None:
        if not (isinstance(nodes, int) and nodes == ONE):
            self._factors.append((nodes, exponents))

    def apply_factor(self, factor: TotalFactor, get_total: Callable[[Hashable], Ints]) -> None:
        for nodes, exponents in factor.compute_powers([*map(get_total, factor.totals)]) if len(self) else ():
            self.multiply_rows(nodes, exponents)

    def merge_rows(self) -> None:
        zeros = [(nodes == ZERO) & (e != 0) for nodes, e in self._factors if np.count_nonzero(nodes) < np.size(nodes)]
        if zeros:
            self.filter_rows(~reduce(np.logical_or, zeros, np.zeros(len(self), bool)))
        self._close_layer(*find_unique_rows(list(self.columns.values()), len(self)))

    def _close_layer(self, first: Ints, inverse: Ints) -> None:
        """Replace the rows by those at `first`. `inverse` has each row's index among them."""
        self._layers.append((self._owners, self.merged_count, inverse, self._factors))
        self.columns = {name: column.take(first, 0) for name, column in self.columns.items()}
        self.merged_count, self._owners, self._factors = len(first), np.arange(len(first), dtype=np.int32), []

    def build_nodes(self) -> Ints:
        """Return, for each sum in the batch, the node that sums over all its assignments."""
        nodes = np.full(len(self), ONE)
        if self._factors or not self._layers or len(self) != self.merged_count:
            nodes = self.circuit.add_sums(self._owners, self.merged_count, self._factors)
        while self._layers:
            owners, states, inverse, factors = self._layers.pop()
            nodes = self.circuit.add_sums(owners, states, [*factors, (nodes.take(inverse), 1)])
        return nodes

    def select_rows(self, rows: Ints) -> None:
        def select_entries(column: Ints | int) -> Ints | int:
            return column if isinstance(column, int) else column.take(rows)

        self._owners = self._owners.take(rows)
        self.columns = {name: column.take(rows, 0) for name, column in self.columns.items()}
        self._factors = [(select_entries(nodes), select_entries(exponents)) for nodes, exponents in self._factors]
