"""Merges cubes (conjunctions of ground literals) over the same entries into one factor, whose cells are their features.

A conditional probability table has a weight for each cell. With a factor for each, its size would be squared.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fomaxent.core.deadline import iterate_with_deadline
from fomaxent.core.logic import Count, get_conjuncts
from fomaxent.core.world_space import Indices
from fomaxent.grounding.circuit import Entry
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.evidence import match_ground_literal
from fomaxent.grounding.factor_graph import NO_FEATURE, FactorGroup
from fomaxent.grounding.limits import Budget

# A table is left as one factor for each cube, or as gates, if it is both sparse and large.
_MAX_CELLS_PER_CUBE = 16
_MAX_SPARSE_CELLS, _MAX_SPARSE_ARITY = 2**22, 12


def _match_cube(count: Count) -> tuple[tuple[Entry, ...], tuple[int, ...]] | None:
    """Return the entries of a conjunction of ground literals, and their values."""
    literals = [] if count.variables else list(map(match_ground_literal, get_conjuncts(count.body)))
    if not literals or None in literals:
        return None
    items, values = zip(*filter(None, literals), strict=True)
    return items, values


def merge_cubes(entries: EntryIndex, counts: Sequence[Count], budget: Budget) -> tuple[list[FactorGroup], set[int]]:
    """Return the factors of the cubes among `counts` that share a table, and the indices of those cubes."""
    tables: defaultdict[tuple[Entry, ...], dict[tuple[int, ...], int]] = defaultdict(dict)
    for feature, count in enumerate(iterate_with_deadline(counts)):
        if cube := _match_cube(count):
            tables[cube[0]].setdefault(cube[1], feature)
    by_shape: defaultdict[tuple[int, ...], list[tuple[Indices, Indices]]] = defaultdict(list)
    merged: set[int] = set()
    for items, features in tables.items():
        if len(features) <= 1 + (len(items) == 1):  # templates do these faster
            continue
        indices = [entries.find_entries(symbol, row) for symbol, row in items]
        codes: Indices = entries.codes[indices]
        scope, shape = codes[codes >= 0], entries.value_counts[indices][codes >= 0].tolist()
        max_cells = max(_MAX_CELLS_PER_CUBE * len(features), _MAX_SPARSE_CELLS * (len(scope) <= _MAX_SPARSE_ARITY))
        if 0 < len(scope) == len(set(scope.tolist())) and math.prod(shape) <= max_cells:
            budget.charge(math.prod(shape))
            cells: Indices = np.array(list(features))
            agrees = ((codes >= 0) | (cells == ~codes)).all(axis=1)  # with the evidence
            table: Indices = np.full(shape, NO_FEATURE)
            table[*cells[agrees].T[codes >= 0]] = np.array(list(features.values()))[agrees]
            by_shape[table.shape].append((scope, table))
            merged.update(features.values())
    stacks = (map(np.stack, zip(*factors, strict=True)) for factors in by_shape.values())
    return [FactorGroup(scopes, stacked, np.ones(len(scopes))) for scopes, stacked in stacks], merged
