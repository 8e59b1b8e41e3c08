"""Circuits as sequences of layers, so that a pass over any number type takes a few array operations per layer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from fomaxent.core.deadline import check_deadline
from fomaxent.core.world_space import Floats
from fomaxent.engines.lifted.circuit import (
    FIRST_FEATURE,
    MINUS_ONE,
    ONE,
    ArithmeticCircuit,
    FactorialQuotients,
    Ints,
    NodeBlock,
)
from fomaxent.engines.lifted.node_rows import CircuitLayer, NodeRows, compute_offsets

MAX_FLOAT_EXPONENT = 64  # a node raised to a higher power needs more digits than float64 has
_MAX_ROW_WIDTH = 8
_MAX_LAYER_ROWS = 1 << 16  # bounds the temporary arrays
_MAX_TRACED_ROWS = 200  # of a block; a larger one is taken to read all the earlier blocks
_MAX_CHUNK_ROWS = 1 << 14  # of a block, so that the temporary arrays stay in the cache


def _split_nodes(rows: Ints, max_rows: int) -> Iterator[tuple[slice, slice, Ints]]:
    """Yield ranges of one node or of at most `max_rows` rows: the nodes, their rows, and where these start."""
    if rows[-1] <= max_rows:
        yield slice(0, len(rows) - 1), slice(0, rows[-1]), rows
        return
    start = 0
    while start < len(rows) - 1:
        end = max(start + 1, int(rows.searchsorted(rows[start] + max_rows, "right")) - 1)
        yield slice(start, end), slice(rows[start], rows[end]), rows[start : end + 1] - rows[start]
        start = end


def _merge_blocks(blocks: Sequence[NodeBlock]) -> Iterator[CircuitLayer]:
    """Yield `blocks` of equal depth as layers of bounded size, without their factors of 1 if those are many."""
    nodes = np.concatenate([np.arange(b.first, b.first + len(b.starts) - 1, dtype=np.int32) for b in blocks])
    rows = compute_offsets(np.concatenate([b.starts[1:] - b.starts[:-1] for b in blocks]))
    children = np.concatenate([b.children.ravel() for b in blocks])
    powers = np.concatenate([b.powers.ravel() for b in blocks])
    kept, row_width = children != ONE, None
    if len(blocks) == 1 and blocks[0].children.shape[1] <= _MAX_ROW_WIDTH and 2 * np.count_nonzero(kept) > len(kept):
        row_width = blocks[0].children.shape[1]
        entries = np.arange(0, len(children) + 1, row_width, dtype=np.int32)
    else:
        entries = compute_offsets(np.repeat([b.children.shape[1] for b in blocks], [len(b.children) for b in blocks]))
        kept[entries[:-1]] = True
        entries, children, powers = compute_offsets(kept)[entries], children[kept], powers[kept]
    for own_nodes, own_rows, starts in _split_nodes(rows, _MAX_LAYER_ROWS):
        own = entries[own_rows.start : own_rows.stop + 1]
        span = slice(own[0], own[-1])
        yield CircuitLayer(
            nodes[own_nodes], starts, children[span], powers[span], entries=own - own[0], row_width=row_width
        )


class CircuitView[Layer: NodeRows](ABC):
    """The leaves of `circuit`, and its other nodes in layers, each after those that it reads."""

    is_signed: bool

    def __init__(self, circuit: ArithmeticCircuit, root: int) -> None:
        self.size, self.root, self.quotients = circuit.size, root, circuit.quotients
        self.integers = {node: value for value, node in circuit.integers.items() if value}
        self.features = np.arange(FIRST_FEATURE, FIRST_FEATURE + circuit.feature_count)
        self.variables = np.array([*self.features.tolist(), *circuit.markers.values()], int)

    @abstractmethod
    def get_layers(self) -> Iterable[Layer]: ...

    def evaluate_constants(
        self,
        values: Ints,
        convert_integer: Callable[[int], Any],
        evaluate_quotients: Callable[[FactorialQuotients], Any],
    ) -> Ints:
        """Store the values of the constant leaves in `values`, and return it."""
        for node, value in self.integers.items():
            values[node] = convert_integer(value)
        for quotients in self.quotients:
            values[quotients.nodes] = evaluate_quotients(quotients)
        return values

    def evaluate_nodes(self, values: Ints, evaluate_layer: Callable[[Layer, Ints], Ints]) -> Ints:
        """Complete the leaves' `values` with those of the other nodes, bottom-up, and return it."""
        for layer in self.get_layers():
            check_deadline()
            values[layer.nodes] = evaluate_layer(layer, values)
        return values

    def bound_leaf_magnitudes(self) -> Floats:
        """Return a bound, for every |θ| <= 1, on the magnitude of the logarithms in each leaf."""
        magnitudes = np.zeros(self.size)
        magnitudes[self.variables] = 1
        return self.evaluate_constants(
            magnitudes, lambda value: math.log(abs(value)), lambda q: q.n * math.log1p(q.n.max(initial=0))
        )


class BlockSequence(CircuitView[NodeRows]):
    """The blocks that `root` may read, for a single pass, which costs less than sorting them into layers."""

    def __init__(self, circuit: ArithmeticCircuit, root: int) -> None:
        super().__init__(circuit, root)
        self._blocks = blocks = list[NodeBlock]()
        is_used, all_blocks = np.zeros(self.size, bool), circuit.blocks
        is_used[root] = True
        for index in reversed(range(len(all_blocks))):
            if np.count_nonzero(is_used[(block := all_blocks[index]).nodes]):
                if len(block.children) > _MAX_TRACED_ROWS:
                    blocks += all_blocks[index::-1]
                    break
                blocks.append(block)
                is_used.put(block.children.T, True)
        self.max_row_width = max((block.children.shape[1] for block in blocks), default=0)
        self.is_signed = root == MINUS_ONE  # as far as the blocks have been read

    def get_layers(self) -> Iterator[NodeRows]:
        for block in reversed(self._blocks):
            for nodes, rows, starts in _split_nodes(block.starts, _MAX_CHUNK_ROWS):
                children, powers = block.children[rows].T.astype(np.intp), block.powers[rows].T
                self.is_signed = self.is_signed or MINUS_ONE in children
                own = np.arange(block.first + nodes.start, block.first + nodes.stop)
                yield NodeRows(own, starts, children, powers, self.is_signed)


class LayeredCircuit(CircuitView[CircuitLayer]):
    """The subcircuit below `roots`, none of which is `ZERO`, in topological layers."""

    def __init__(self, circuit: ArithmeticCircuit, roots: Sequence[int]) -> None:
        super().__init__(circuit, roots[0])
        self.layers: list[CircuitLayer] = []
        # The highest power to which each node is raised on a path from a root; 0 if there is no path.
        self.max_exponents = max_exponents = np.zeros(self.size)
        max_exponents[list(roots)] = 1
        last = max(roots)
        blocks = sorted((block for block in circuit.blocks if block.first <= last), key=lambda block: -block.depth)
        for _, grouped in groupby(blocks, key=lambda block: block.depth):
            check_deadline()
            reachable = [block for block in grouped if max_exponents[block.nodes].any()]
            for merged in _merge_blocks(reachable) if reachable else ():
                own = max_exponents[merged.nodes]
                for has_large_exponents, chosen in (
                    (True, own > MAX_FLOAT_EXPONENT),
                    (False, (own > 0) & (own <= MAX_FLOAT_EXPONENT)),
                ):
                    if chosen.any():
                        layer = merged.select_nodes(chosen)
                        layer.has_large_exponents = has_large_exponents
                        parent_exponents = layer.repeat_by_entry(layer.repeat_by_row(own[chosen]))
                        np.maximum.at(
                            max_exponents, layer.children, parent_exponents * np.maximum(1, np.abs(layer.powers))
                        )
                        self.layers.append(layer)
        self.layers.reverse()
        self.integers = {node: value for node, value in self.integers.items() if max_exponents[node]}
        self.quotients = [q for q in circuit.quotients if max_exponents[q.nodes].any()]
        self.is_signed = bool(max_exponents[MINUS_ONE]) or any(self._has_division(layer) for layer in self.layers)
        for layer in self.layers:
            layer.is_signed = self.is_signed
        self.row_count = sum(len(layer.entries) - 1 for layer in self.layers)
        self.log_magnitude_bound, self.sum_log_magnitude_bound = self._bound_log_magnitudes()

    def get_layers(self) -> list[CircuitLayer]:
        return self.layers

    def iter_layers_top_down(self) -> Iterator[tuple[int, CircuitLayer]]:
        """Yield each layer with its index, before the layers that it reads."""
        for index in reversed(range(len(self.layers))):
            check_deadline()
            yield index, self.layers[index]

    def compute_adjoints(
        self, zeros: Ints, differentiate: Callable[[CircuitLayer, Ints], Iterable[tuple[Ints, Ints]]]
    ) -> Ints:
        """Return the root's derivative by each node. `differentiate` yields children and what to add to theirs."""
        adjoints = zeros
        adjoints[self.root] += 1
        for _, layer in self.iter_layers_top_down():
            for children, amounts in differentiate(layer, adjoints):
                np.add.at(adjoints, children, amounts)
        return adjoints

    def _has_division(self, layer: CircuitLayer) -> bool:
        """Return whether `layer` divides by a node that is not an integer."""
        return bool(layer.powers.min() < 0) and not np.isin(layer.children[layer.powers < 0], list(self.integers)).all()

    def _bound_log_magnitudes(self) -> tuple[float, float]:
        """Return bounds, for every |θ| <= 1, on the magnitude of the accumulated logarithms: overall, and in any sum
        node.
        """
        within = [0.0]

        def bound_layer(layer: CircuitLayer, magnitudes: Floats) -> Floats:
            own = layer.sum_rows(magnitudes, signed=False)
            if not layer.is_product:
                own = layer.reduce_rows(np.maximum, own) + np.log(layer.row_counts)
                within.append(own[layer.row_counts > 1].max())
            return own

        return float(self.evaluate_nodes(self.bound_leaf_magnitudes(), bound_layer)[self.root]), float(max(within))

    @cached_property
    def node_locations(self) -> tuple[Ints, Ints]:
        """For each node, the index of its layer and its index within that layer."""
        layer_index, node_index = np.zeros((2, self.size), np.int32)
        for index, layer in enumerate(self.layers):
            layer_index[layer.nodes], node_index[layer.nodes] = index, np.arange(len(layer.nodes))
        return layer_index, node_index
