"""A batch of groundings as a relation, which the joins extend by columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fomaxent.core import logic
from fomaxent.core.index_arrays import find_unique_rows, list_tuples
from fomaxent.core.logic import Apply, Atom, Count, Formula, Individual, Term, Variable
from fomaxent.core.world_space import Indices


class Bindings(NamedTuple):
    """A batch of groundings: a column of individuals for each logical variable, and of entries for each placeholder."""

    size: int
    columns: dict[Any, Indices]

    def take_rows(self, rows: Indices) -> Bindings:
        return Bindings(len(rows), {key: column[rows] for key, column in self.columns.items()})

    def add_columns(self, columns: Mapping[Any, Indices]) -> Bindings:
        return Bindings(self.size, {**self.columns, **columns})

    def expand_product(self, sizes: Mapping[Variable, int]) -> Bindings:
        """Return each row with each tuple of new variables, whose numbers of values are `sizes`."""
        rows, *columns = list_tuples([self.size, *sizes.values()])
        return self.take_rows(rows).add_columns(dict(zip(sizes, columns, strict=True)))

    def read_term(self, term: Term) -> Indices:
        return np.full(self.size, term.index) if isinstance(term, Individual) else self.columns[term]

    def project_rows(self, node: Formula | Count) -> tuple[Bindings, Indices | None]:
        """Return the distinct rows of the columns that `node` reads, and each row's rank, or None if none repeats."""
        if not self.columns:
            return self, None
        leaves = (part for part in logic.walk_tree(node) if isinstance(part, Variable | Atom | Apply))
        projected = Bindings(self.size, {leaf: self.columns[leaf] for leaf in leaves if leaf in self.columns})
        if self.size == 1 or len(projected.columns) == len(self.columns):
            return projected, None
        representatives, ranks = find_unique_rows(list(projected.columns.values()), self.size)
        return (projected, None) if len(representatives) == self.size else (projected.take_rows(representatives), ranks)
