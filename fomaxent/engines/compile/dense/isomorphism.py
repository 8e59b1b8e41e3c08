"""Groups the connected components of a factor graph by structure, so that one numpy call serves all their copies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import find_unique_rows, group_equal_rows
from fomaxent.core.world_space import Indices
from fomaxent.grounding.graph_structure import label_variables

MAX_DISTINCT_FACTORS = 300_000  # each costs some 100 µs, where a copy costs almost nothing
_MIN_ITEMS = 200  # variables, or factors in one group, below which the search costs more than it saves
_MIN_COPIES = 3


class FactorCopies(NamedTuple):
    """One factor of a component class."""

    group: int
    indices: Indices | slice  # in the group, by copy
    scope: list[int]  # rows of the class's `variables`


class ComponentClass(NamedTuple):
    """Copies of one subgraph, which need not be connected if there is one copy."""

    variables: Indices  # local variables by copies
    factors: list[FactorCopies]


def group_components(cardinalities: Indices, scopes: Sequence[Indices]) -> list[ComponentClass]:
    """Partition the variables, and the factors that have any, into classes."""
    groups = {group: array for group, array in enumerate(scopes) if array.size}
    if max(len(cardinalities) - len(groups), *map(len, groups.values()), 0) < _MIN_ITEMS:
        factors = [
            FactorCopies(group, slice(index, index + 1), scope)
            for group, array in groups.items()
            for index, scope in enumerate(array.tolist())
        ]
        return [ComponentClass(np.arange(len(cardinalities))[:, None], factors)]
    labels = label_variables(len(cardinalities), list(groups.values()))
    component_count = int(labels.max()) + 1
    variables, variable_starts = _sort_by_component(labels, np.arange(len(labels)), component_count)
    local_indices = np.empty_like(labels)
    local_indices[variables] = np.arange(len(labels)) - variable_starts[labels[variables]]

    # Factors have the same code if they have the same group and the same local scope.
    columns = [np.zeros((3, 0), np.int64)]
    for group, array in groups.items():
        ranks = find_unique_rows(list(local_indices[array.T]), len(array))[1]
        columns.append(np.stack([labels[array[:, 0]], ranks * len(scopes) + group, np.arange(len(array))]))
    factor_labels, codes, factor_indices = np.concatenate(columns, axis=1)
    factor_groups = codes % max(1, len(scopes))
    factor_order, factor_starts = _sort_by_component(factor_labels, codes, component_count)

    def list_factors(members: Indices) -> list[FactorCopies]:
        if len(members) > MAX_DISTINCT_FACTORS:
            raise DeclinedError(
                f"the junction tree would have {len(members):,} distinct factors; the limit is {MAX_DISTINCT_FACTORS:,}"
            )
        return [
            FactorCopies(group, indices, local_indices[scopes[group][indices[0]]].tolist())
            for group, indices in zip(factor_groups[members[:, 0]].tolist(), factor_indices[members], strict=True)
        ]

    classes: list[ComponentClass] = []
    is_unique = np.ones(component_count, np.bool_)
    variable_counts, factor_counts = np.diff(variable_starts), np.diff(factor_starts)
    for candidates in group_equal_rows([variable_counts, factor_counts], component_count, _MIN_COPIES):
        members = variables[variable_starts[candidates] + np.arange(variable_counts[candidates[0]])[:, None]]
        factor_ids = factor_order[factor_starts[candidates] + np.arange(factor_counts[candidates[0]])[:, None]]
        for copies in group_equal_rows([*cardinalities[members], *codes[factor_ids]], len(candidates), _MIN_COPIES):
            classes.append(ComponentClass(members[:, copies], list_factors(factor_ids[:, copies])))
            is_unique[candidates[copies]] = False
    if len(remaining := np.flatnonzero(is_unique[labels])):
        local_indices[remaining] = np.arange(len(remaining))
        remaining_factors = np.flatnonzero(is_unique[factor_labels])
        classes.append(ComponentClass(remaining[:, None], list_factors(remaining_factors[:, None])))
    return classes


def _sort_by_component(labels: Indices, keys: Indices, component_count: int) -> tuple[Indices, Indices]:
    """Return the indices in the order of label and key, and the start of each label among them."""
    order = np.lexsort((keys, labels))
    return order, labels[order].searchsorted(np.arange(component_count + 1))
