"""Tables over discrete variables, sliced at the values that each of many rows gives to most of them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.blocks import Scope
from fomaxent.core.world_space import Floats, Indices


def sum_table_slices(
    tables: Iterable[tuple[Scope, Floats]],
    free_sizes: Mapping[int, int],
    states: NDArray[Any],
    rows: Indices,
) -> Floats:
    """Return the sum of the scoped `tables`, with an axis for each variable of `free_sizes` and one for `rows`.

    The other variables have their values in `states`, which is variables by rows. The result is read-only.
    """
    grids = dict(zip(free_sizes, np.indices([*free_sizes.values(), 1], sparse=True), strict=False))
    terms = (table[*(grids[v] if v in grids else states[v, rows] for v in scope), ...] for scope, table in tables)
    total: Floats = sum(sorted(terms, key=np.size), np.zeros(len(rows)))  # small terms first, which is faster
    return np.broadcast_to(total, [*free_sizes.values(), len(rows)])
