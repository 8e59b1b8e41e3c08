"""The arithmetic circuit to which a weighted model count is compiled.

A node is a sum of rows, and a row is a product of integer powers of earlier nodes. The leaves are integers, quotients
of factorials, and one variable e^θ for each feature. Nodes are created in blocks, from arrays.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.engines.lifted.budget import CompilationBudget

type Ints = NDArray[Any]
type Power = tuple[Ints | int, Ints | int]  # for each row, a node and its exponent

ZERO, ONE, MINUS_ONE = 0, 1, 2
FIRST_FEATURE = 3
MAX_EXPONENT = 2**62
_LARGE_BLOCK_ROWS = 5_000


@dataclass(frozen=True, slots=True)
class NodeBlock:
    """The nodes `first`, `first + 1`, ...; the rows of the i-th are `starts[i]` to `starts[i + 1]`."""

    first: int
    depth: int
    starts: Ints
    children: Ints  # rows by factors
    powers: Ints

    @property
    def nodes(self) -> slice:
        return slice(self.first, self.first + len(self.starts) - 1)


@dataclass(frozen=True, slots=True)
class FactorialQuotients:
    """Leaves `first`, `first + 1`, ..., with the values n! / (k! m!), where k + m <= n."""

    first: int
    n: Ints
    k: Ints
    m: Ints

    @property
    def nodes(self) -> slice:
        return slice(self.first, self.first + len(self.n))


def _fits_int32(exponents: Ints | int) -> bool:
    if isinstance(exponents, int):
        return abs(exponents) < 2**31 - 1
    return exponents.dtype == np.int32 or bool(max(exponents.max(initial=0), -exponents.min(initial=0)) < 2**31 - 1)


class ArithmeticCircuit:
    """An arithmetic circuit. Rows with a zero factor are dropped, so without subtraction only `ZERO` is not
    positive.
    """

    def __init__(self, feature_count: int, budget: CompilationBudget) -> None:
        self.feature_count = feature_count
        self.budget = budget
        self.size = FIRST_FEATURE + feature_count
        self.blocks: list[NodeBlock] = []
        self.quotients: list[FactorialQuotients] = []
        self.integers = {0: ZERO, 1: ONE, -1: MINUS_ONE}
        self.markers: dict[int, int] = {}  # variables fixed at 1, whose means are the probabilities of values
        self._depths = np.zeros(2 * self.size, np.int32)
        self._max_depth = 0

    def get_integer(self, value: int) -> int:
        if value < -1:
            return self.multiply_nodes(MINUS_ONE, self.get_integer(-value))
        if value not in self.integers:
            self.integers[value] = self._allocate_nodes(1, 0)
        return self.integers[value]

    def get_marker(self, value: int) -> int:
        if value not in self.markers:
            self.markers[value] = self._allocate_nodes(1, 0)
        return self.markers[value]

    def add_quotients(self, n: Ints, k: Ints, m: Ints) -> Ints:
        first = self._allocate_nodes(len(n), 0)
        dtype = np.int32 if n.max(initial=0) < 2**31 - 1 else np.int64
        self.quotients.append(FactorialQuotients(first, n.astype(dtype), k.astype(dtype), m.astype(dtype)))
        return np.arange(first, self.size, dtype=np.int32)

    def add_binomials(self, n: Ints, k: Ints) -> Ints:
        return self.add_quotients(n, k, n - k)

    def add_sums(self, owners: Ints, count: int, factors: Sequence[Power]) -> Ints:
        """Return `count` nodes, each the sum of its rows. `owners` is sorted, and gives the node index of each row."""
        factors = factors or [(ONE, 1)]
        children = np.empty((len(factors), len(owners)), np.int32)
        powers = np.empty(children.shape, np.int32 if all(_fits_int32(e) for _, e in factors) else np.int64)
        for index, (nodes, exponents) in enumerate(factors):
            children[index], powers[index] = nodes, exponents
        np.putmask(children, powers == 0, ONE)
        if np.count_nonzero(children) < children.size:
            (rows,) = np.minimum.reduce(children).nonzero()
            owners, children, powers = owners.take(rows), children.take(rows, 1), powers.take(rows, 1)
        result = np.zeros(count, np.int32)
        if len(owners):
            is_start = np.empty(len(owners) + 1, bool)
            is_start[0] = is_start[-1] = True
            np.not_equal(owners[1:], owners[:-1], out=is_start[1:-1])
            (starts,) = is_start.nonzero()
            if len(factors) == 1 and len(starts) > len(owners) and (powers == 1).all():
                result[owners] = children[0]
            else:
                first = self._add_block(starts, children.T, powers.T)
                result[owners.take(starts[:-1])] = np.arange(first, self.size, dtype=np.int32)
        return result

    def sum_columns(self, terms: Sequence[tuple[Ints | int, int]]) -> Ints:
        """Return the elementwise sum of `terms`, each a vector of nodes and a node that multiplies it."""
        table: Ints = np.column_stack(np.broadcast_arrays(*(column for column, _ in terms)))
        factors = [(table.ravel(), 1), (np.tile([coefficient for _, coefficient in terms], len(table)), 1)]
        return self.add_sums(np.arange(len(table)).repeat(len(terms)), len(table), factors)

    def add_node(self, rows: Sequence[Sequence[tuple[int, int]]]) -> int:
        """Add a node with exactly these `rows`, none of which is zero."""
        width = max(1, *map(len, rows))
        table = np.array([[*row, *[(ONE, 1)] * (width - len(row))] for row in rows], np.int64)
        return self._add_block(np.array([0, len(rows)]), table[..., 0].astype(np.int32), table[..., 1])

    def multiply_powers(self, factors: Iterable[tuple[int, int]]) -> int:
        """Return the node for Π node ** exponent, for exponents of any size."""
        row = []
        for node, exponent in factors:
            if exponent and node == ZERO:
                return ZERO
            if exponent >= MAX_EXPONENT and node != ONE:
                high, exponent = divmod(exponent, MAX_EXPONENT // 2)
                row.append((self.multiply_powers([(self.add_node([[(node, MAX_EXPONENT // 2)]]), high)]), 1))
            if exponent and node != ONE:
                row.append((node, exponent))
        if len(row) == 1 and row[0][1] == 1:
            return row[0][0]
        return self.add_node([row]) if row else ONE

    def multiply_nodes(self, *nodes: int) -> int:
        return self.multiply_powers((node, 1) for node in nodes)

    def sum_nodes(self, nodes: Iterable[int]) -> int:
        terms = [node for node in nodes if node != ZERO]
        return self.add_node([[(node, 1)] for node in terms]) if len(terms) > 1 else terms[0] if terms else ZERO

    def get_rows(self, node: int) -> tuple[Ints, Ints] | None:
        """Return the children and powers of `node`, as arrays of rows by factors, or None for a leaf."""
        if not self._depths[node]:
            return None
        block = self.blocks[bisect_right(self.blocks, node, key=lambda block: block.first) - 1]
        rows = slice(block.starts[node - block.first], block.starts[node - block.first + 1])
        return block.children[rows], block.powers[rows]

    def _add_block(self, starts: Ints, children: Ints, powers: Ints) -> int:
        self.budget.spend_steps(0.5)
        # A large block gains nothing from sharing a layer, which saves a pass over its children.
        depth = 1 + (self._max_depth if len(children) > _LARGE_BLOCK_ROWS else int(self._depths.take(children.T).max()))
        self._max_depth = max(self._max_depth, depth)
        first = self._allocate_nodes(len(starts) - 1, depth)
        self.blocks.append(NodeBlock(first, depth, starts, children, powers))
        return first

    def _allocate_nodes(self, count: int, depth: int) -> int:
        first, self.size = self.size, self.size + count
        if self.size > len(self._depths):
            self._depths = np.concatenate((self._depths, np.zeros(self.size, np.int32)))
        self._depths[first : self.size] = depth
        return first
