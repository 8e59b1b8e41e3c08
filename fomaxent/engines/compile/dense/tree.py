"""The structure of the dense junction tree: a bucket tree, with one clique for each variable.

A clique's table has an axis for each of its variables, in elimination order, then an axis for the copies of its
component and one for the rows of evidence. Its message sums out axis 0, and a reshape aligns it with the parent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.blocks import select_rows
from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import expand_ranges
from fomaxent.core.world_space import Indices
from fomaxent.engines.compile.clique_tree import CliqueTree, ScopedFactor, eliminate_variables
from fomaxent.engines.compile.dense.isomorphism import ComponentClass, FactorCopies, group_components
from fomaxent.engines.compile.elimination_order import find_order

MAX_CLIQUE_CELLS = 2**27
MAX_MESSAGE_CELLS = 250_000_000  # in all the messages, which stay in memory at 8 bytes each
_SECONDS_PER_CELL = 1.2e-8
_SECONDS_PER_CALL = 1e-5  # for each clique and each factor
_SECONDS_TO_ORDER = 1e-4  # for each clique
_SEARCH_EFFORT = 2.5  # the cost of one cell in a calibration, in the rows that `find_order` counts
_SLACK_BITS = 4
_CELLS_PER_BATCH = 4_000_000


class ScopeEmbedding(NamedTuple):
    """The position of a smaller table's variables in a clique."""

    shape: tuple[int, ...]  # that broadcasts to the clique's
    other_axes: tuple[int, ...]


_NO_SEPARATOR = ScopeEmbedding((), ())


class AssignedFactor(NamedTuple):
    copies: FactorCopies
    axis_order: tuple[int, ...]  # from the group's tables to elimination order, with the factors' axis last
    embedding: ScopeEmbedding

    def align_table(self, tables: NDArray[Any]) -> NDArray[Any]:
        """Return this factor's entries of its group's `tables`, with the axes of its clique and then the copies."""
        table: NDArray[Any] = np.ascontiguousarray(select_rows(tables, self.copies.indices).transpose(self.axis_order))
        return table.reshape(*self.embedding.shape, -1)


@dataclass(slots=True, eq=False)
class Clique:
    variables: Indices  # the variable that it eliminates, by copy
    scope: list[int]  # the cliques that eliminate its variables, ascending: itself, then its parent
    shape: tuple[int, ...]
    cell_count: int  # in all its copies
    factors: list[AssignedFactor] = field(default_factory=list)
    separator: ScopeEmbedding = _NO_SEPARATOR  # in its parent


class DenseTree(CliqueTree):
    """A junction tree for factors with the given scopes. It allocates no table, and holds no number.

    Each array of `scopes` is a group of factors, as factors by arity, whose variables have the same cardinalities.
    `passes` is the expected number of calibrations, which sets the effort of the search for an elimination order.
    Raises `DeclinedError` if a clique would exceed `max_clique_cells`, by default `MAX_CLIQUE_CELLS`, or the messages
    `MAX_MESSAGE_CELLS`.
    """

    def __init__(
        self, cardinalities: Indices, scopes: Sequence[Indices], passes: float = 1, max_clique_cells: int | None = None
    ) -> None:
        super().__init__()
        self.cardinalities, self.scopes = cardinalities, scopes
        self.cliques: list[Clique] = []
        for component in group_components(cardinalities, scopes):
            self._add_cliques(component, passes, max_clique_cells or MAX_CLIQUE_CELLS)
        self.cell_count = sum(clique.cell_count for clique in self.cliques)
        self.roots = [index for index in range(len(self.cliques)) if index not in self.parents]
        self.width = max((len(clique.scope) for clique in self.cliques), default=1) - 1
        message_cells = sum(clique.cell_count // clique.shape[0] for clique in self.cliques)
        if message_cells > MAX_MESSAGE_CELLS:
            raise DeclinedError(
                f"at width {self.width}, the junction tree's messages have {message_cells:.1e} cells; "
                f"the limit is {MAX_MESSAGE_CELLS:.1e}"
            )

    def _add_cliques(self, component: ComponentClass, passes: float, max_cells: int) -> None:
        sizes: list[int] = self.cardinalities[component.variables[:, 0]].tolist()
        copy_count, start = component.variables.shape[1], len(self.cliques)
        scopes = [factor.scope for factor in component.factors] + [[variable] for variable in range(len(sizes))]
        max_bits = math.log2(max_cells / copy_count) + 1e-6
        effort = passes * copy_count * _SEARCH_EFFORT
        order = find_order(scopes, lambda variable: math.log2(sizes[variable]), max_bits, effort, None, _SLACK_BITS)
        if order.rows == math.inf:
            raise DeclinedError(
                f"every elimination order tried has a clique of over {max_cells:.1e} cells, which is the limit"
            )
        ranks = {variable: rank for rank, variable in enumerate(order.variables, start)}
        size_by_rank = {rank: sizes[variable] for variable, rank in ranks.items()}

        def add_clique(rank: int, bucket: list[ScopedFactor[FactorCopies | int]]) -> ScopedFactor[FactorCopies | int]:
            """The `bucket` holds factors and the indices of children, with scopes of ranks."""
            scope = sorted({rank}.union(*[ranked for ranked, _ in bucket]))
            shape = tuple([size_by_rank[other] for other in scope])
            variables = component.variables[order.variables[rank - start]]
            clique, children = Clique(variables, scope, shape, math.prod(shape) * copy_count), []
            for ranked, item in bucket:
                if isinstance(item, int):
                    children.append(item)
                    self.cliques[item].separator = _embed_scope(ranked, clique)
                else:
                    axis_order = (*[ranked.index(other) + 1 for other in sorted(ranked)], 0)
                    clique.factors.append(AssignedFactor(item, axis_order, _embed_scope(ranked, clique)))
            self.cliques.append(clique)
            return scope[1:], self._add_node(children)

        factors: list[ScopedFactor[FactorCopies | int]] = [
            ([ranks[variable] for variable in factor.scope], factor) for factor in component.factors
        ]
        eliminate_variables(list(size_by_rank), factors, add_clique)

    def get_scope_variables(self, clique: Clique) -> Indices:
        """Return the variables of `clique`, as copies by arity."""
        return np.column_stack([self.cliques[other].variables for other in clique.scope])

    def estimate_seconds(self) -> float:
        """Return the time of a calibration with all marginals, from operation counts."""
        call_count = sum(3 + len(clique.factors) for clique in self.cliques)
        return call_count * _SECONDS_PER_CALL + self.cell_count * _SECONDS_PER_CELL

    def estimate_total_seconds(self) -> float:
        """Return the time to build this tree and to calibrate it once."""
        return len(self.cliques) * _SECONDS_TO_ORDER + self.estimate_seconds()

    @property
    def summary(self) -> str:
        return f"width {self.width}, {self.cell_count:,} cells"

    @property
    def batch_size(self) -> int:
        """The number of evidence rows to pass to one calibration."""
        return max(1, _CELLS_PER_BATCH // max(1, self.cell_count))

    @cached_property
    def root_indices(self) -> list[int]:
        """The root of each clique's tree."""
        roots = list(range(len(self.cliques)))
        for index in sorted(self.parents, reverse=True):
            roots[index] = roots[self.parents[index]]
        return roots

    @cached_property
    def value_offsets(self) -> Indices:
        """The start of each variable's values in an array of all values; the last entry is its length."""
        offsets: Indices = np.concatenate([[0], self.cardinalities.cumsum()])
        return offsets

    @cached_property
    def locations(self) -> Indices:
        """For each variable, the clique that eliminates it and its copy there."""
        locations = np.empty((len(self.cardinalities), 2), np.int64)
        counts = np.array([len(clique.variables) for clique in self.cliques], np.int64)
        variables = np.concatenate([counts[:0], *(clique.variables for clique in self.cliques)])
        locations[variables, 0] = np.arange(len(counts)).repeat(counts)
        locations[variables, 1] = expand_ranges(np.zeros_like(counts), counts)[1]
        return locations


def _embed_scope(scope: Sequence[int], clique: Clique) -> ScopeEmbedding:
    if len(scope) == len(clique.scope):
        return ScopeEmbedding(clique.shape, ())
    shape, other_axes = list(clique.shape), []
    for axis, rank in enumerate(clique.scope):
        if rank not in scope:
            shape[axis] = 1
            other_axes.append(axis)
    return ScopeEmbedding(tuple(shape), tuple(other_axes))
