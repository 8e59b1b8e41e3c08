"""The components of a factor graph that are narrow enough for exact inference, which the sampler leaves out."""

from collections.abc import Iterator

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.core.options import AUTO, Options
from fomaxent.core.world_space import Mask
from fomaxent.engines.compile.dense import FactorGraphTree
from fomaxent.grounding.factor_graph import FactorGraph
from fomaxent.grounding.graph_structure import find_core, label_components, select_components

_COMPONENT_SIZES = (0, 12, 24, 48, 256, 4096)  # the components between two of these sizes share a junction tree
_MAX_TREE_WIDTH = 22
_MAX_TREE_SECONDS = 0.5


def iter_component_trees(
    graph: FactorGraph, is_requested: Mask, options: Options
) -> Iterator[tuple[Mask, FactorGraphTree]]:
    """Yield the junction trees of the narrow components with a requested entry, each with its entries."""
    if options.engine != AUTO:
        return
    labels = label_components(graph)
    is_candidate = np.isin(labels, labels[: len(is_requested)][is_requested])
    is_candidate &= ~np.isin(labels, labels[find_core(graph, _MAX_TREE_WIDTH)])
    size_classes = np.searchsorted(_COMPONENT_SIZES, np.bincount(labels))[labels]
    for size_class in range(1, len(_COMPONENT_SIZES)):
        if (is_kept := is_candidate & (size_classes == size_class)).any():
            try:
                tree = FactorGraphTree(select_components(graph, is_kept))
            except DeclinedError:
                return
            if tree.tree.estimate_seconds() > _MAX_TREE_SECONDS:
                return
            yield is_kept[: len(is_requested)], tree
