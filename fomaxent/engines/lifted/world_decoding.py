"""Top-down decoding of a MAP or sampled world, by choosing a row of each node of an annotated circuit."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Atom, Individual, Term
from fomaxent.core.problem import Vocabulary
from fomaxent.core.world_arrays import WorldArrays
from fomaxent.core.world_space import World
from fomaxent.engines.lifted.annotations import CellAnnotation, CellSumAnnotation, DecisionAnnotation, ElementGroup
from fomaxent.engines.lifted.budget import TooLargeError
from fomaxent.engines.lifted.circuit import Ints
from fomaxent.engines.lifted.compiled_theory import CompiledTheory
from fomaxent.engines.lifted.simplifier import make_variable

VariableBinding = Mapping[Term, Ints]  # the element that each variable denotes, for each copy of a node
SIGNED_MESSAGE = "the circuit has negative terms (inclusion-exclusion), so no world can be decoded from it"
_MAX_ENTRIES = 50_000_000


def check_world_size(vocabulary: Vocabulary, world_count: int) -> None:
    entries = sum(vocabulary.count_entries(name) for name in vocabulary.symbols)
    if entries * world_count > _MAX_ENTRIES:
        raise TooLargeError(
            f"{world_count:,} world(s) of {entries:,} atoms each exceed the limit of {_MAX_ENTRIES:,} atoms"
        )


class WorldDecoder:
    """A decoder of worlds. `choose_rows(node, n)` gives a row for each of n copies; unconstrained atoms are uniform."""

    def __init__(
        self, compiled: CompiledTheory, choose_rows: Callable[[int, int], Ints], rng: np.random.Generator
    ) -> None:
        if compiled.layers.is_signed:
            raise DeclinedError(SIGNED_MESSAGE)
        self.compiled, self.choose_rows, self.rng = compiled, choose_rows, rng
        self.vocabulary = compiled.theory.vocabulary
        self.tables: dict[str, Any] = {}

    def decode_world(self) -> World:
        check_deadline()
        worlds = WorldArrays(self.vocabulary, 1)
        for name in self.vocabulary.symbols:
            worlds.draw_values(name, self.rng)
        self.tables = dict(worlds.list_worlds()[0])
        self._decode_node(self.compiled.root, 1, {})
        return dict(self.tables)

    def _decode_node(self, node: int, copies: int, binding: VariableBinding) -> None:
        circuit, annotation = self.compiled.circuit, self.compiled.annotations.get(node)
        if isinstance(annotation, CellSumAnnotation):
            self._decode_cell_sum(node, annotation)
        elif (rows := circuit.get_rows(node)) is not None:
            chosen = self.choose_rows(node, copies)
            if isinstance(annotation, DecisionAnnotation):
                for formula, values in zip(annotation.formulas, annotation.values[chosen].T, strict=True):
                    if isinstance(formula, Atom) and formula.symbol in self.tables:
                        self._set_atom(formula, values, binding)
            for row in np.unique(chosen).tolist():
                children = [child for child in rows[0][row].tolist() if circuit.get_rows(child) is not None]
                if children:
                    taken = chosen == row
                    row_binding = {variable: elements[taken] for variable, elements in binding.items()}
                    for child in children:
                        self._decode_node(child, int(taken.sum()), row_binding)

    def _set_atom(self, atom: Atom, values: Ints, binding: VariableBinding) -> None:
        index = [np.full(len(values), t.index) if isinstance(t, Individual) else binding[t] for t in atom.arguments]
        if self.vocabulary.symbols[atom.symbol].result is not None:
            *index, values = (column[values] for column in index)
        if index:
            self.tables[atom.symbol][tuple(index)] = values
        elif len(values):
            self.tables[atom.symbol][()] = values[0]

    def _count_cells(self, node: int) -> Counter[int]:
        """Return the number of copies of each cell below `node`."""
        pending, found = Counter([node]), Counter[int]()
        while pending:
            copies = pending.pop(node := max(pending))
            if isinstance(self.compiled.annotations.get(node), CellAnnotation):
                found[node] += copies
            elif node not in self.compiled.annotations and (rows := self.compiled.circuit.get_rows(node)) is not None:
                taken = Counter({0: copies} if len(rows[0]) == 1 else self.choose_rows(node, copies).tolist())
                for row, times in taken.items():
                    for child, power in zip(rows[0][row].tolist(), rows[1][row].tolist(), strict=True):
                        if power:
                            pending[child] += times * power
        return found

    def _list_members(self, group: ElementGroup, cell_sum: CellSumAnnotation) -> Ints:
        if group.members is not None:
            return np.array(group.members)
        shattered = self.compiled.theory.shattered_constants.get(group.sort, ())
        taken = np.array([*cell_sum.list_named(group.sort), *shattered], int)
        return np.delete(np.arange(self.vocabulary.sorts[group.sort].size), taken)

    def _decode_cell_sum(self, node: int, cell_sum: CellSumAnnotation) -> None:
        if cell_sum.pairs is None:
            raise DeclinedError(
                "worlds cannot be decoded under an order, or a cardinality or degree constraint on a relation"
            )
        rows = self.compiled.circuit.get_rows(node)
        assert rows is not None
        found = self._count_cells(int(rows[0][0, 0]))
        unassigned = {group: self.rng.permutation(self._list_members(group, cell_sum)) for group in cell_sum.groups}
        projections: list[list[Ints]] = [[np.zeros(0, int)] for _ in cell_sum.sorts]
        for cell, copies in found.items():
            annotation = self.compiled.annotations[cell]
            assert isinstance(annotation, CellAnnotation)
            elements, unassigned[annotation.group] = np.split(unassigned[annotation.group], [copies])
            self._decode_node(cell, copies, {make_variable(0, annotation.group.sort): elements})
            projections[annotation.projection].append(elements)
        for (i, j), pair in cell_sum.pairs.items():
            ones, others = np.concatenate(projections[i]), np.concatenate(projections[j])
            x, y = np.triu_indices(len(ones), 1) if i == j else np.indices((len(ones), len(others))).reshape(2, -1)
            if len(x):
                first, second = make_variable(0, cell_sum.sorts[i]), make_variable(1, cell_sum.sorts[j])
                self._decode_node(pair, len(x), {first: ones[x], second: others[y]})
