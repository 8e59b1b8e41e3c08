"""The connected components and the k-cores of a factor graph."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.world_space import Indices
from fomaxent.grounding.factor_graph import FactorGraph, FactorGroup

_MAX_PRUNING_ROUNDS = 50


def label_variables(variable_count: int, scopes: Sequence[Indices]) -> Indices:
    """Return each variable's component, by hooking and pointer jumping; importing scipy would take longer."""
    edges = [np.stack([array[:, 0], column]) for array in scopes for column in array.T[1:]]
    ends = np.concatenate([np.zeros((2, 0), np.int64), *edges], axis=1)
    roots = np.arange(variable_count)
    while ends.size:
        np.minimum.at(roots, ends.max(axis=0), ends.min(axis=0))
        while not np.array_equal(ancestors := roots[roots], roots):
            roots = ancestors
        ends = roots[ends]
        ends = ends[:, ends[0] != ends[1]]
    return find_unique_rows([roots], variable_count)[1]


def label_components(graph: FactorGraph) -> Indices:
    """Return each variable's connected component."""
    scopes = [np.column_stack([layer.outputs.repeat(layer.term_counts), layer.variables]) for layer in graph.gates]
    scopes += [group.scopes for group in (*graph.constraints, *graph.factors)]
    return label_variables(len(graph.cardinalities), scopes)


def find_core(graph: FactorGraph, degree: int) -> NDArray[np.bool_]:
    """Return variables that each share factors with `degree` others of them: a proof of at least that treewidth."""
    from scipy.sparse import csr_array

    edges = [np.zeros((2, 0), np.int64)]
    for group in (*graph.constraints, *graph.factors):
        edges += (group.scopes[:, pair].T for pair in itertools.combinations(range(group.scopes.shape[1]), 2))
    sources, targets = np.hstack(edges)
    directed = csr_array((np.ones(len(sources), bool), (sources, targets)), (len(graph.cardinalities),) * 2)
    adjacency = directed + directed.T
    is_member: NDArray[np.bool_] = np.ones(len(graph.cardinalities), bool)
    for _ in range(_MAX_PRUNING_ROUNDS):
        has_degree: NDArray[np.bool_] = adjacency @ is_member.astype(np.int32) >= degree
        previous, is_member = is_member, is_member & has_degree
        if np.array_equal(previous, is_member):
            return is_member
    return np.zeros_like(is_member)


def select_components(graph: FactorGraph, is_kept: NDArray[np.bool_]) -> FactorGraph:
    """Return the factors and gates of whole components. The other variables keep their numbers, and are free."""

    def select_groups(groups: tuple[FactorGroup, ...]) -> tuple[FactorGroup, ...]:
        return tuple(
            FactorGroup(
                each.scopes[kept], each.tables[kept] if len(each.tables) > 1 else each.tables, each.multiplicities[kept]
            )
            for each in groups
            if (kept := is_kept[each.scopes[:, 0]]).any()
        )

    layers = [layer.select_gates(gates) for layer in graph.gates if (gates := is_kept[layer.outputs]).any()]
    return replace(
        graph, gates=tuple(layers), constraints=select_groups(graph.constraints), factors=select_groups(graph.factors)
    )
