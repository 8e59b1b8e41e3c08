"""Joint states of a dense junction tree, decoded from its roots down: samples, and a most probable one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.decoding import EntryChooser, choose_best_entries, sample_entries
from fomaxent.engines.compile.dense.calibration import DenseCalibration
from fomaxent.engines.compile.dense.tree import DenseTree
from fomaxent.engines.compile.semiring import LOG_MAX_PRODUCT


def sample_states(
    calibration: DenseCalibration, size: int, rng: np.random.Generator, is_systematic: bool = False
) -> Indices:
    """Return draws given the first row of evidence, which must be possible, as variables by `size`.

    `is_systematic` is that of `sample_entries`.
    """
    return _decode_states(calibration, size, partial(sample_entries, rng, is_systematic=is_systematic))


def decode_map_state(tree: DenseTree, log_tables: Sequence[Floats]) -> tuple[Indices, float]:
    """Return a most probable state and its log weight, which is -inf if no state is possible."""
    calibration = DenseCalibration(tree, log_tables, semiring=LOG_MAX_PRODUCT)
    return _decode_states(calibration, 1, choose_best_entries)[:, 0], float(calibration.log_z[0])


@np.errstate(under="ignore", over="ignore", divide="ignore")
def _decode_states(calibration: DenseCalibration, size: int, choose: EntryChooser) -> Indices:
    cliques = calibration.tree.cliques
    states = np.empty((len(calibration.tree.cardinalities), size), np.int64)
    for index, clique in reversed(list(enumerate(cliques))):
        shape = (*clique.shape[1:], len(clique.variables))
        table = np.broadcast_to(calibration.get_table(index)[..., 0], (clique.shape[0], *shape))
        separator = [states[cliques[other].variables] for other in clique.scope[1:]]
        keys: Indices = np.ravel_multi_index((*separator, np.arange(shape[-1])[:, None]), shape)
        keys = np.broadcast_to(keys, (shape[-1], size)).ravel()
        representatives, segments = find_unique_rows([keys], len(keys))
        cells: tuple[Any, ...] = (slice(None), *np.unravel_index(keys[representatives], shape))
        weights: Floats = table[cells].T
        starts = np.arange(0, weights.size, clique.shape[0])
        entries = choose(calibration.semiring.to_log(weights).ravel(), starts, segments)
        states[clique.variables] = (entries - starts[segments]).reshape(shape[-1], size)
    return states
