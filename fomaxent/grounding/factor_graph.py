"""The array-backed factor graph: finite-valued variables, and table factors in groups of like shape.

The first variables are the entries that the evidence leaves open. The others are Boolean outputs of threshold gates,
which stand for the subformulas that read too many entries for a table. A state is an integer array with a row for each
variable and a column for each world.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.index_arrays import list_tuples
from fomaxent.core.world_space import Floats, Indices
from fomaxent.grounding.entries import EntryIndex

NO_FEATURE = -1


@dataclass(frozen=True, slots=True)
class FactorGroup:
    """Factors of one shape. `tables` has a leading axis of length 1 if they share a table, or else one per factor."""

    scopes: Indices  # factors by arity; the variables of one factor are distinct
    tables: NDArray[Any]  # of a hard constraint: whether a cell is allowed. Otherwise: its feature, or NO_FEATURE
    multiplicities: Floats  # by factor: the number of groundings that it stands for

    @property
    def is_unit(self) -> bool:
        """Whether these hard constraints each leave one variable one value, which is then `tables.argmax()`."""
        return bool(self.scopes.shape[1] == 1 and self.tables.sum() == 1)

    def read_cells(self, states: NDArray[Any]) -> NDArray[Any]:
        """Return the cell of `tables` that each world selects, as factors by worlds."""
        table_indices = np.arange(len(self.tables))[:, None]
        cells: NDArray[Any] = self.tables[table_indices, *(states[column] for column in self.scopes.T)]
        return cells


@dataclass(frozen=True, slots=True)
class ThresholdLayer:
    """Threshold gates over earlier variables: each output is low <= Σ coefficient · [variable = value] <= high."""

    outputs: Indices
    low: Indices
    high: Indices
    starts: Indices  # by gate: its first term. Every gate has one
    variables: Indices  # by term, as are the next two
    values: Indices
    coefficients: Indices

    @property
    def term_counts(self) -> Indices:
        return np.diff(self.starts, append=len(self.variables))

    def list_spans(self) -> list[slice]:
        """Return the slice of each gate's terms."""
        return list(itertools.starmap(slice, itertools.pairwise([*self.starts.tolist(), len(self.variables)])))

    def select_gates(self, is_kept: NDArray[np.bool_]) -> ThresholdLayer:
        lengths, terms = self.term_counts[is_kept], is_kept.repeat(self.term_counts)
        by_gate = self.outputs[is_kept], self.low[is_kept], self.high[is_kept], np.cumsum(lengths) - lengths
        return ThresholdLayer(*by_gate, self.variables[terms], self.values[terms], self.coefficients[terms])

    def build_term_matrix(self, value_offsets: Indices) -> Any:
        """Return the coefficients as a CSR array of gates by values, numbered as in `FactorGraph.value_offsets`."""
        from scipy.sparse import csr_array

        cells = np.arange(len(self.outputs)).repeat(self.term_counts), value_offsets[self.variables] + self.values
        return csr_array((self.coefficients, cells), (len(self.outputs), value_offsets[-1]))

    def compute_sums(self, states: NDArray[Any]) -> Indices:
        terms = (states[self.variables] == self.values[:, None]) * self.coefficients[:, None]
        sums: Indices = np.add.reduceat(terms, self.starts)
        return sums


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """Hard constraints and feature counts over ground variables; p(state) ∝ exp(θ · counts) where it is allowed."""

    entries: EntryIndex
    cardinalities: Indices  # by variable
    gates: tuple[ThresholdLayer, ...]  # in topological order
    constraints: tuple[FactorGroup, ...]
    factors: tuple[FactorGroup, ...]
    constants: Floats  # by feature: the groundings that hold in every world
    has_conflict: bool = False  # whether grounding found that no world meets the facts

    @property
    def value_offsets(self) -> Indices:
        """The start of each variable's values in an array of all values; the last entry is its length."""
        offsets: Indices = np.append(0, np.cumsum(self.cardinalities))
        return offsets

    def complete_states(self, states: NDArray[Any]) -> NDArray[Any]:
        """Return `states`, which has a row for each open entry, with the gates' rows added."""
        full = np.empty((len(self.cardinalities), states.shape[1]), states.dtype)
        full[: len(states)] = states
        for layer in self.gates:
            sums = layer.compute_sums(full)
            full[layer.outputs] = (layer.low[:, None] <= sums) & (sums <= layer.high[:, None])
        return full

    def check_constraints(self, states: NDArray[Any]) -> NDArray[np.bool_]:
        """Return whether each world meets the facts."""
        is_allowed = np.full(states.shape[1], not self.has_conflict)
        for group in self.constraints:
            is_allowed &= group.read_cells(states).all(axis=0)
        return is_allowed

    def count_features(self, states: NDArray[Any]) -> Floats:
        """Return the counts as features by worlds."""
        world_count = states.shape[1]
        counts = np.zeros((len(self.constants) + 1) * world_count)
        for group in self.factors:
            bins = (group.read_cells(states) + np.int64(1)) * world_count + np.arange(world_count)
            counts += np.bincount(bins.ravel(), group.multiplicities.repeat(world_count), len(counts))
        return counts.reshape(len(self.constants) + 1, world_count)[1:] + self.constants[:, None]

    def find_scope(self) -> list[int]:
        """Return the variables of the open entries that the factors and the gates read, ascending."""
        inputs = [*(group.scopes for group in self.factors), *(layer.variables for layer in self.gates)]
        variables = {variable for array in inputs for variable in array.ravel().tolist()}
        return sorted(variable for variable in variables if variable < len(self.entries.open_entries))

    def evaluate_counts(self, scope: list[int], values: NDArray[Any] | None = None) -> Floats:
        """Return the counts, which read only `scope`, as features by columns of its `values`.

        By default the columns are all its joint values, in row-major order.
        """
        values = list_tuples(self.cardinalities[scope].tolist(), np.int32) if values is None else values
        states = np.zeros((len(self.entries.open_entries), values.shape[1]), np.int32)
        states[scope] = values
        return self.count_features(self.complete_states(states))

    def iter_log_potentials(self, theta: Floats) -> Iterator[tuple[Indices, Floats]]:
        """Yield each group's scopes and log potentials at `theta`, which broadcast like its tables."""
        for group in self.constraints:
            yield group.scopes, np.where(group.tables, 0, -np.inf)
        weights = np.append(theta, 0)  # NO_FEATURE indexes the last
        for group in self.factors:
            scales = group.multiplicities if np.ptp(group.multiplicities) else group.multiplicities[:1]
            yield group.scopes, weights[group.tables] * scales.reshape(-1, *[1] * group.scopes.shape[1])


def merge_log_potentials(groups: Iterable[tuple[Indices, Floats]]) -> dict[tuple[int, ...], Floats]:
    """Return one log table for each distinct sorted scope in `groups`, which pair scopes with their tables."""
    merged: dict[tuple[int, ...], Floats] = {}
    for scopes, tables in groups:
        for scope, table in zip(scopes.tolist(), itertools.cycle(tables), strict=False):
            key = tuple(sorted(scope))
            merged[key] = merged.get(key, 0) + table.transpose(np.argsort(scope))
    return merged
