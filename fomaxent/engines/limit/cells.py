"""The cells (1-types) of the infinite sorts.

An *attribute* is an atom or a finite-valued term with one free individual, such as `bird(_)`, `likes(_, Fred)`,
`likes(_, _)` or `colour(_)`, and a cell assigns a value to each attribute. The cells of all sorts share one index.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.bit_arrays import to_mask
from fomaxent.core.logic import Individual
from fomaxent.core.world_space import Floats
from fomaxent.engines.limit.refusals import make_refusal

MAX_CELLS = 2**18


class CellAttribute(NamedTuple):
    """An atom or finite-valued term with one free individual of `sort`."""

    sort: str
    symbol: str
    arguments: tuple[Individual | None, ...]  # None is the free individual

    def bind_arguments(self, individual: Individual) -> tuple[Individual, ...]:
        return tuple(argument or individual for argument in self.arguments)


@dataclass(frozen=True, eq=False)
class CellTable:
    """The cells of each sort, as a table with a row for each cell and a column for each attribute."""

    attributes: Mapping[str, tuple[CellAttribute, ...]]
    tables: Mapping[str, NDArray[np.intp]]

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.tables.values()))

    @cached_property
    def starts(self) -> dict[str, int]:
        sizes = [len(table) for table in self.tables.values()]
        return {sort: sum(sizes[:index]) for index, sort in enumerate(self.tables)}

    @cached_property
    def mask_by_sort(self) -> dict[str, int]:
        """The bit mask of all cells of each sort."""
        return {sort: (2 ** len(table) - 1) << self.starts[sort] for sort, table in self.tables.items()}

    @cached_property
    def _masks(self) -> dict[tuple[CellAttribute, int], int]:
        return {}

    def get_mask(self, attribute: CellAttribute, value: int) -> int:
        if (attribute, value) not in self._masks:
            column = self.tables[attribute.sort][:, self.attributes[attribute.sort].index(attribute)]
            self._masks[attribute, value] = to_mask(column == value) << self.starts[attribute.sort]
        return self._masks[attribute, value]

    def count_true_predicates(self, symbols: frozenset[str]) -> Floats:
        """Return, for each cell, how many of the predicates in `symbols` hold in it."""
        chosen = ([a.symbol in symbols for a in self.attributes[sort]] for sort in self.tables)
        counts = (
            table[:, np.array(flags, bool)].sum(axis=1)
            for table, flags in zip(self.tables.values(), chosen, strict=True)
        )
        return np.concatenate([np.zeros(0), *counts])

    def add_attribute(self, attribute: CellAttribute, value_count: int) -> CellTable:
        sort, table = attribute.sort, self.tables[attribute.sort]
        if len(table) * value_count > MAX_CELLS:
            raise make_refusal(
                f"the dependent predicates need {len(table) * value_count:,} cells or more; the limit is {MAX_CELLS:,}"
            )
        extended = np.column_stack([np.repeat(table, value_count, axis=0), np.tile(np.arange(value_count), len(table))])
        return CellTable(
            {**self.attributes, sort: (*self.attributes[sort], attribute)}, {**self.tables, sort: extended}
        )


def make_trivial_cells(sorts: Iterable[str]) -> CellTable:
    return CellTable(dict.fromkeys(sorts, ()), {sort: np.zeros((1, 0), dtype=np.intp) for sort in sorts})
