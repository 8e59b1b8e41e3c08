"""The rows of many circuit nodes as arrays, with the reductions that every pass needs."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from fomaxent.engines.lifted.circuit import Ints

_MIN_SHORT_NODES = 1000


@dataclass
class NodeRows:
    """Some nodes that depend only on earlier ones. `children` and `powers` are matrices of factors by rows."""

    nodes: Ints
    rows: Ints  # where each node's rows start, and where the last end; every node has one
    children: Ints
    powers: Ints
    is_signed: bool = False  # whether a child may be negative
    has_large_exponents: bool = False

    @cached_property
    def is_product(self) -> bool:
        return bool(self.rows[-1] == len(self.nodes))

    @cached_property
    def row_counts(self) -> Ints:
        counts: Ints = self.rows[1:] - self.rows[:-1]
        return counts

    @cached_property
    def _owners(self) -> Ints | None:
        """Each row's node index, if the nodes are many and short, where `reduceat` and `repeat` are slow."""
        count = len(self.nodes)
        is_short = count > _MIN_SHORT_NODES and self.rows[-1] < 8 * count and self.row_counts.max() <= 64
        return np.arange(count).repeat(self.row_counts) if is_short else None

    def repeat_by_row(self, by_node: Ints) -> Ints:
        if self.is_product:
            return by_node
        return by_node.repeat(self.row_counts, axis=0) if self._owners is None else by_node.take(self._owners, 0)

    def reduce_rows(self, operation: np.ufunc, by_row: Ints) -> Ints:
        """Return the sum or the maximum of each node's rows."""
        if by_row.dtype != np.float64 or self._owners is None:
            by_node: Ints = operation.reduceat(by_row, self.rows[:-1])
        else:
            by_node = np.full(len(self.nodes), 0.0 if operation is np.add else -np.inf)
            operation.at(by_node, self._owners, by_row)
        return by_node

    def sum_rows(self, values: Ints, signed: bool = True) -> Ints:
        """Return Σ power · values[child] for each row, with |power| unless `signed`."""
        terms = values.take(self.children)
        powers = self.powers if signed else abs(self.powers)
        if terms.dtype == object:
            terms[self._powered_entries] *= powers[self._powered_entries]
        else:
            terms *= powers
        return self._add_entries(terms)

    @cached_property
    def _powered_entries(self) -> Ints | slice:
        """The entries whose power is not 1; or all entries, if selecting those would cost more than it saves."""
        is_powered = self.powers != 1
        return slice(None) if 2 * is_powered.sum() > is_powered.size else is_powered

    def _add_entries(self, terms: Ints) -> Ints:
        sums: Ints = terms[0] if len(terms) == 1 else np.add.reduce(terms)
        return sums


@dataclass(kw_only=True)
class CircuitLayer(NodeRows):
    """Nodes whose `children` and `powers` are vectors, in which each row has at least one entry."""

    entries: Ints  # where each row's entries start, and where the last end
    row_width: int | None  # the number of entries in every row, if that is constant

    def repeat_by_entry(self, by_row: Ints) -> Ints:
        return np.repeat(by_row, self.row_width or np.diff(self.entries))

    def _add_entries(self, terms: Ints) -> Ints:
        if self.row_width is None:
            return np.add.reduceat(terms, self.entries[:-1])
        return reduce(np.add, terms.reshape(-1, self.row_width).T)  # several times faster on short rows

    def select_nodes(self, chosen: NDArray[np.bool_]) -> CircuitLayer:
        if chosen.all():
            return self
        rows = self.repeat_by_row(chosen)
        entries = self.repeat_by_entry(rows)
        return CircuitLayer(
            self.nodes[chosen],
            compute_offsets(self.row_counts[chosen]),
            self.children[entries],
            self.powers[entries],
            entries=compute_offsets(np.diff(self.entries)[rows]),
            row_width=self.row_width,
        )


def compute_offsets(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:], dtype=np.int32)
    return offsets
