"""Blocks: families of beliefs, weights and facts as arrays, with no object for each instance.

A block has a row for each scope, which is a tuple of ground variables. Its tables have one axis for the rows, of length
1 if they share the table, and then one for each variable of the scope.
"""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from fomaxent.core.rational_array import RationalArray
from fomaxent.core.world_space import Floats, Indices

type Scope = tuple[int, ...]

NO_INSTANCE = -1


@dataclass(frozen=True, eq=False)
class PotentialBlock:
    """Prior factors. A log potential of -inf rules the cell out."""

    scopes: Indices
    log_tables: Floats


@dataclass(frozen=True, eq=False)
class BeliefBlock:
    """Beliefs under disjoint conditions. Arrays by belief are rows by conditions by events."""

    scopes: Indices
    conditions: Indices  # a table: each cell's condition, or the number of conditions if it meets none
    statements: Indices  # by belief: its statement's index in the resolved base
    instances: Indices  # by belief: the flat index of its variables' values, or NO_INSTANCE where there is no belief
    is_quantified: bool  # whether an instance is void if the facts alone rule out its condition


@dataclass(frozen=True, eq=False)
class MarginBlock(BeliefBlock):
    """low <= P(event | condition) <= high, for events that are disjoint under each condition."""

    events: Indices  # a table: each cell's event, or the number of events if it is in none
    low: RationalArray  # by belief
    high: RationalArray


@dataclass(frozen=True, eq=False)
class MeanBlock(BeliefBlock):
    """E[above_low | condition] >= 0 and E[above_high | condition] <= 0. There is one event."""

    above_low: RationalArray  # a table: the value minus the lower bound, or 0 where there is no such bound
    above_high: RationalArray
    low: Floats  # by belief: infinite where there is no such bound, and NaN where it is no number
    high: Floats


@dataclass(frozen=True, eq=False)
class BlockProblem:
    """A maximum-entropy problem over ground variables with these `cardinalities`."""

    cardinalities: Indices
    potentials: tuple[PotentialBlock, ...]
    beliefs: tuple[MarginBlock | MeanBlock, ...]

    @property
    def belief_count(self) -> int:
        return sum(block.instances.size for block in self.beliefs)

    @property
    def row_count(self) -> int:
        return sum(len(block.scopes) for block in self.beliefs)

    @property
    def scopes(self) -> list[Indices]:
        return [block.scopes for block in self.potentials] + [block.scopes for block in self.beliefs]


def select_rows(table: NDArray[Any], rows: Indices | slice) -> NDArray[Any]:
    """Return the `rows` of `table`, or `table` itself if all rows share it."""
    return table if len(table) == 1 else table[rows]
