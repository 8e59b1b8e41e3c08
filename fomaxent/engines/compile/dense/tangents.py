"""Conditional expectations of additive features on the dense junction tree: the derivatives of its log marginals."""

from collections.abc import Sequence

import numpy as np

from fomaxent.core.deadline import check_deadline
from fomaxent.core.numerics import compute_shares, log_sum_axis
from fomaxent.core.world_space import Floats
from fomaxent.engines.compile.dense.tree import DenseTree


def propagate_means(tree: DenseTree, log_marginals: Sequence[Floats], terms: list[Floats]) -> None:
    """Replace each clique's `terms` of the features by the features' expectations given each of its cells.

    `terms` have the shape of the cliques' `log_marginals`, and a last axis for the features. The expectations leave
    out the other trees of the forest, which add a constant.
    """
    messages: dict[int, tuple[Floats, Floats]] = {}  # the separator's log marginal, and the subtree's means given it
    for child, parent in sorted(tree.parents.items()):
        check_deadline()
        with np.errstate(divide="ignore"):
            totals: Floats = log_sum_axis(log_marginals[child], 0)[0]
        inner = _average_axes(compute_shares(log_marginals[child], totals), terms[child], (0,))
        shape = tree.cliques[child].separator.shape + totals.shape[-2:]
        terms[parent] += inner.reshape(*shape, -1)
        messages[child] = totals.reshape(shape), inner
    while messages:
        check_deadline()
        child, (totals, inner) = messages.popitem()
        parent = tree.parents[child]
        shares = compute_shares(log_marginals[parent], totals)
        terms[child] += _average_axes(shares, terms[parent], tree.cliques[child].separator.other_axes) - inner


def _average_axes(shares: Floats, values: Floats, axes: tuple[int, ...]) -> Floats:
    """Return Σ shares · values over `axes`, in one pass. `values` has a further last axis."""
    labels = list(range(values.ndim))
    means: Floats = np.einsum(shares, labels[:-1], values, labels, [x for x in labels if x not in axes])
    return means
