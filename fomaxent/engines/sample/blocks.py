"""The blocks of variables that move together, where a fact or a heavy term freezes single flips."""

from typing import Any

import numpy as np
from scipy.sparse import vstack

from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.world_space import Floats, Indices, Mask
from fomaxent.engines.sample.arrays import build_incidence_matrix, list_neighbours
from fomaxent.engines.sample.dependencies import MIN_BARRIER
from fomaxent.grounding.graph_structure import label_variables

MAX_FLIPPED_BLOCK = 16
_PAIRS_PER_VARIABLE = 2


def draw_ring_pairs(groups: Indices, members: Indices, rng: np.random.Generator) -> Indices:
    """Arrange each group's `members` in a random ring, and return the distinct pairs of neighbours as columns.

    `groups` must be ascending. Swapping the values of a pair keeps any count over its group.
    """
    ring = members[np.lexsort((rng.random(len(members)), groups))]
    following = np.arange(1, len(ring) + 1)
    is_last = following == groups.searchsorted(groups, "right")
    following[is_last] = groups.searchsorted(groups[is_last])
    pairs: Indices = np.sort([ring, ring[following]], axis=0)
    pairs = pairs[:, pairs[0] != pairs[1]]
    return pairs[:, np.sort(find_unique_rows(list(pairs), pairs.shape[1])[0])]


def find_tied_pairs(term_members: Any, term_weights: Floats, is_movable: Mask) -> Indices:
    """Return pairs of movable members of the heavy terms, heaviest first. `term_members` is a CSR array."""
    heavy = np.flatnonzero(np.abs(term_weights) >= MIN_BARRIER)
    terms, members = list_neighbours(term_members, heavy[np.argsort(-np.abs(term_weights[heavy]), kind="stable")])
    return draw_ring_pairs(terms[is_movable[members]], members[is_movable[members]], np.random.default_rng(0))


def build_clusters(pairs: Indices, member_count: int) -> tuple[Indices, Indices, Any]:
    """Return each member's connected component under `pairs`, the components' sizes, and components by members."""
    sizes = np.bincount(labels := label_variables(member_count, [pairs.T]))
    return labels, sizes, build_incidence_matrix(labels, np.arange(member_count), (len(sizes), member_count))


def build_flip_blocks(tied: Indices, is_movable: Mask, *swaps: Indices) -> Any:
    """Return blocks by members: the first pairs of `tied` and of `swaps`, and the small clusters of `tied`."""
    _, sizes, clusters = build_clusters(tied, len(is_movable))
    pairs = np.hstack([tied, *swaps])[:, : _PAIRS_PER_VARIABLE * int(is_movable.sum())]
    paired = build_incidence_matrix(
        np.tile(np.arange(pairs.shape[1]), 2), pairs.ravel(), (pairs.shape[1], len(is_movable))
    )
    return vstack([paired, clusters[(sizes > 2) & (sizes <= MAX_FLIPPED_BLOCK)]], "csr")
