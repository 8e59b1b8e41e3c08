"""MAP inference by max-product evaluation of the circuit."""

from collections.abc import Iterator, Sequence

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.engines.lifted.circuit import Ints
from fomaxent.engines.lifted.circuit_layers import LayeredCircuit
from fomaxent.engines.lifted.node_rows import CircuitLayer
from fomaxent.engines.lifted.world_decoding import SIGNED_MESSAGE


def find_map_rows(layers: LayeredCircuit, score: Sequence[int]) -> tuple[Ints, tuple[int, ...]]:
    """Return each node's highest-scoring row under `score`, and the feature values of a world that takes those rows."""
    if layers.is_signed:
        raise DeclinedError(SIGNED_MESSAGE)
    fits = 1 + max(map(abs, score), default=0) < 2.0**61 / float(1 + layers.log_magnitude_bound)
    values, chosen = np.zeros(layers.size, np.int64 if fits else object), np.zeros(layers.size, np.int64)
    values[layers.features] = [int(each) for each in score]

    def choose_rows(layer: CircuitLayer, values: Ints) -> Ints:
        scores, starts = layer.sum_rows(values), layer.rows[:-1]
        maxima: Ints = np.maximum.reduceat(scores, starts)
        best_indices = np.flatnonzero(scores == layer.repeat_by_row(maxima))
        chosen[layer.nodes] = best_indices[np.searchsorted(best_indices, starts)] - starts
        return maxima

    def iter_copies(layer: CircuitLayer, copies: Ints) -> Iterator[tuple[Ints, Ints]]:
        by_row = np.zeros(len(layer.entries) - 1, values.dtype)
        by_row[layer.rows[:-1] + chosen[layer.nodes]] = copies[layer.nodes]
        taken = np.flatnonzero(layer.repeat_by_entry(by_row != 0))
        yield layer.children[taken], layer.repeat_by_entry(by_row)[taken] * layer.powers[taken]

    layers.evaluate_nodes(values, choose_rows)
    copies = layers.compute_adjoints(np.zeros(layers.size, values.dtype), iter_copies)
    return chosen, tuple(map(int, copies[layers.features]))
