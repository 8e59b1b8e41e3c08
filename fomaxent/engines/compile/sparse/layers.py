"""The junction tree in topological layers of flat arrays, so that a pass costs a few array operations per level, not
per join.

Every row of every table is a node. An inner node is the sum, over its pairs, of the product of two earlier nodes.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.deadline import check_deadline
from fomaxent.core.index_arrays import expand_ranges
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.decoding import EntryChooser
from fomaxent.engines.compile.running_sums import select_integer_type
from fomaxent.engines.compile.semiring import Semiring
from fomaxent.engines.compile.sparse.junction_tree import JunctionTree
from fomaxent.engines.compile.sparse.relation import MatrixOperand

_MIN_SEPARATE_PAIRS = 8192  # pairs from which a listed join is a layer of its own
_MAX_STRIDED_PAIRS = 4  # pairs per node up to which strided slices beat `reduceat`


class SparsityPattern(NamedTuple):
    """Where a layer's sparse matrices have entries, as column indices and row pointers. Each pair has two in a row."""

    up: tuple[Any, Any]  # a row for each node: its pairs' left and right nodes
    down: tuple[Any, Any]  # a row for each input node: its partners, and the nodes that it goes into (shifted)
    inputs: Indices
    pairs: NDArray[np.int32]  # the pairs, in the order of `down`
    reader: NDArray[np.int32]  # and the input node that each is there for


@dataclass(eq=False)
class JunctionTreeLayer:
    """Joins that do not depend on each other."""

    nodes: slice
    pairs: Callable[[], tuple[Indices, Indices]]  # the left and the right node of each pair, in the order of the nodes
    pair_counts: Indices | int  # how many pairs each node has
    tables: Indices  # three rows: each join's result, left table and right table
    widths: Indices  # how many nodes each join makes
    shift: int  # the number of nodes in the whole tree
    operands: tuple[MatrixOperand, MatrixOperand] | None = (
        None  # of a product of matrices, whose pairs are listed only on demand
    )

    @cached_property
    def starts(self) -> Indices:
        """Each node's first pair."""
        if isinstance(self.pair_counts, int):
            return np.arange(self.nodes.stop - self.nodes.start) * self.pair_counts
        return np.cumsum(self.pair_counts) - self.pair_counts

    @cached_property
    def table_starts(self) -> Indices:
        return np.cumsum(self.widths) - self.widths

    @cached_property
    def sparsity_pattern(self) -> SparsityPattern:
        def build_csr_indices(first: Indices, second: Indices, starts: Indices) -> tuple[Any, Any]:
            columns = np.column_stack((first, second)).astype(np.int32).ravel()
            return columns, np.append(2 * starts, len(columns)).astype(np.int32)

        left, right = self.pairs()
        inputs = np.concatenate((left, right))
        order = np.argsort(inputs, kind="stable")
        partners, pairs = np.concatenate((right, left))[order], order % len(left)
        results = self.repeat_per_pair(np.arange(self.nodes.start, self.nodes.stop))[pairs] + self.shift
        starts = np.flatnonzero(np.diff(inputs[order], prepend=-1))
        up, down = build_csr_indices(left, right, self.starts), build_csr_indices(partners, results, starts)
        return SparsityPattern(up, down, inputs[order[starts]], pairs.astype(np.int32), inputs[order].astype(np.int32))

    def multiply_pairs(self, semiring: Semiring, values: NDArray[Any]) -> NDArray[Any]:
        """From one value for each node of the tree to the product of each pair."""
        left, right = map(values.take, self.pairs())
        products: NDArray[Any] = semiring.multiply(left, right, left)
        return products

    def reduce_pairs(self, operation: np.ufunc, pairs: NDArray[Any]) -> NDArray[Any]:
        """From one value for each pair to one for each node."""
        if isinstance(self.pair_counts, int) and self.pair_counts <= _MAX_STRIDED_PAIRS:
            return functools.reduce(
                operation, [pairs[offset :: self.pair_counts] for offset in range(self.pair_counts)]
            )
        return operation.reduceat(pairs, self.starts)

    def repeat_per_pair(self, nodes: NDArray[Any]) -> NDArray[Any]:
        """Repeat each node's value for each of its pairs."""
        return nodes.repeat(self.pair_counts)


class CountContributions(NamedTuple):
    """What the leaves' nodes add to the counts, as the entries of a sparse matrix."""

    counts: Indices
    nodes: Indices
    amounts: NDArray[Any]  # integers
    log_amounts: Floats


class LayeredTree:
    def __init__(self, tree: JunctionTree, is_reused: bool = True) -> None:
        """`is_reused` caches the index arrays of a pass, which take more memory than the tree."""
        self.tree, self._is_reused = tree, is_reused
        first = len(tree.leaves)
        # Products are ranked by first use, since an order by address would make rounding vary between runs.
        ranks = {product: rank for rank, product in enumerate(dict.fromkeys(tree.products.values()))}
        layer_keys = {
            index: (tree.levels[index], index if product.operands or product.size >= _MIN_SEPARATE_PAIRS else 0)
            for index, product in tree.products.items()
        }
        joins = sorted(layer_keys, key=lambda index: (layer_keys[index], ranks[tree.products[index]]))
        self.widths = np.array([table.relation.size for table in tree.tables])
        order = np.array([*range(first), *joins])
        self.offsets = np.empty_like(order)  # by table: its first node
        self.offsets[order] = np.cumsum(self.widths[order]) - self.widths[order]
        self.size = int(self.widths.sum())
        self.leaf_size = int(self.widths[:first].sum())
        self.root = slice(int(self.offsets[-1]), self.size)
        self._inputs: dict[JunctionTreeLayer, tuple[Indices, Indices]] = {}
        self.layers = [self._build_layer(list(group)) for _, group in itertools.groupby(joins, layer_keys.get)]

    def get_node_slice(self, table: int) -> slice:
        return slice(self.offsets[table], self.offsets[table] + self.widths[table])

    def _build_layer(self, joins: Sequence[int]) -> JunctionTreeLayer:
        check_deadline()
        products = [self.tree.products[index] for index in joins]
        tables = np.array([joins, *zip(*map(self.tree.children.__getitem__, joins), strict=True)])
        offsets, widths = self.offsets[tables], self.widths[tables[0]]
        nodes = slice(int(offsets[0, 0]), int(offsets[0, -1] + widths[-1]))
        if len(joins) == 1:
            product = products[0]
            pairs = functools.partial(product.pairs, *offsets[1:, 0])
            is_stored = not isinstance(product.pair_counts, int)  # a sparse product only adds the offsets
            listed = pairs if product.operands or (is_stored and not self._is_reused) else functools.cache(pairs)
            return JunctionTreeLayer(nodes, listed, product.pair_counts, tables, widths, self.size, product.operands)
        lefts, rights, pair_counts, start = [], [], [], 0
        for product, equal_products in itertools.groupby(products):
            stop = start + len(list(equal_products))
            left, right = product.local_pairs
            lefts.append(np.add.outer(offsets[1, start:stop], left).ravel())
            rights.append(np.add.outer(offsets[2, start:stop], right).ravel())
            pair_counts.append(np.full((stop - start, product.result.size), product.pair_counts).ravel())
            start = stop
        sides = np.concatenate(lefts), np.concatenate(rights)
        return JunctionTreeLayer(nodes, lambda: sides, np.concatenate(pair_counts), tables, widths, self.size)

    def get_input_nodes(self, layer: JunctionTreeLayer) -> tuple[Indices, Indices]:
        """The nodes of the tables that a layer reads; and the index among them of each left node, then each right."""
        if layer in self._inputs:
            return self._inputs[layer]
        tables = layer.tables[1:].ravel()
        offsets, widths = self.offsets[tables], self.widths[tables]
        pairs = np.add.reduceat(layer.pair_counts, layer.table_starts) if len(tables) > 2 else None
        left, right = layer.pairs()
        shifts = (np.cumsum(widths) - widths - offsets).repeat(len(left) if pairs is None else np.tile(pairs, 2))
        found = expand_ranges(offsets, widths)[1], np.concatenate((left, right)) + shifts
        if self._is_reused and not layer.operands:
            self._inputs[layer] = found
        return found

    @cached_property
    def contributions(self) -> CountContributions:
        entries: list[tuple[Any, ...]] = [
            (index, *contribution) for index, leaf in enumerate(self.tree.leaves) for contribution in leaf.contributions
        ]
        leaves, counts, amounts, rows = ([entry[field] for entry in entries] for field in range(4))
        items = np.repeat(np.arange(len(entries)), np.array(list(map(len, rows)), np.intp))
        nodes = np.concatenate([np.zeros(0, np.intp), *rows]) + self.offsets[np.array(leaves, np.intp)][items]
        exact: NDArray[Any] = np.array(amounts, select_integer_type(max(amounts, default=0)))
        return CountContributions(
            np.array(counts, np.intp)[items], nodes, exact[items], np.array(list(map(math.log, amounts)))[items]
        )

    def compute_leaf_scores(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Σ weight · count for each leaf node, in the type of `weights`."""
        counts, nodes, amounts, _ = self.contributions
        scores = np.zeros(self.leaf_size, weights.dtype)
        np.add.at(scores, nodes, weights[counts] * amounts.astype(weights.dtype))
        return scores

    def build_count_matrix(self, values: NDArray[Any], row_count: int) -> Any:
        """The sparse matrix of counts by leaf nodes that has one of `values` for each of `contributions`."""
        from scipy.sparse import csr_array

        return csr_array((values.astype(np.float64), self.contributions[:2]), shape=(row_count, self.leaf_size))

    def evaluate_semiring(self, leaves: NDArray[Any], semiring: Semiring) -> NDArray[Any]:
        """Every node's value, for `leaves` that are exact numbers."""
        values = np.empty(self.size, leaves.dtype)
        values[: self.leaf_size] = leaves
        for layer in self.layers:
            check_deadline()
            values[layer.nodes] = layer.reduce_pairs(semiring.add, layer.multiply_pairs(semiring, values))
        return values

    def decode_top_down(
        self, draw_count: int, get_pair_logs: Callable[[JunctionTreeLayer], NDArray[Any]], choose: EntryChooser
    ) -> Indices:
        """A node of each leaf for each draw, given the log weights of each layer's pairs."""
        chosen = np.zeros((len(self.widths), draw_count), np.intp)  # `UNIT` stays at its one node
        chosen[-1] = self.root.start
        for layer in reversed(self.layers):
            check_deadline()
            pairs = choose(get_pair_logs(layer), layer.starts, chosen[layer.tables[0]] - layer.nodes.start)
            chosen[layer.tables[1:]] = [side[pairs] for side in layer.pairs()]
        return chosen[: len(self.tree.leaves)]
