"""A graph that grows under a bound on its treewidth, by incremental fill-in along a fixed elimination order."""

import math
from collections.abc import Iterable, Sequence

MAX_TREEWIDTH = 4
MAX_CLIQUE_CELLS = 4096


class BoundedGraph:
    """A chordal graph over variables of the given `sizes`. `order` is its perfect elimination order.

    A `hub`, which is last in `order`, is adjacent to all others, whatever the bounds.
    """

    def __init__(self, sizes: Sequence[int], order: Sequence[int], hub: int | None = None) -> None:
        self._sizes = sizes
        self._ranks = {variable: rank for rank, variable in enumerate(order)}
        # Each variable with its later neighbours.
        self._cliques = {variable: frozenset([variable, variable if hub is None else hub]) for variable in order}

    def try_add_clique(self, scope: Iterable[int]) -> bool:
        """Connect the variables of `scope`, unless a clique would exceed the bounds. Return whether they are."""
        pending, changes = frozenset(scope), {}
        while pending and not pending <= self._cliques[first := min(pending, key=self._ranks.__getitem__)]:
            changes[first] = clique = self._cliques[first] | pending
            if len(clique) > MAX_TREEWIDTH + 1 or math.prod(self._sizes[v] for v in clique) > MAX_CLIQUE_CELLS:
                return False
            pending = clique - {first}
        self._cliques |= changes
        return True
