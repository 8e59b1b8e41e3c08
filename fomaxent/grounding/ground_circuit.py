"""A problem as a Boolean circuit: it grounds further queries, and decodes assignments into worlds and formulas."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import (
    TRUE,
    Count,
    Formula,
    Individual,
    Row,
    Truth,
    make_and,
    make_between,
    make_iff,
    make_literal,
    make_not,
)
from fomaxent.core.row_array import to_row_array
from fomaxent.core.world_arrays import WorldArrays
from fomaxent.core.world_space import World
from fomaxent.grounding.circuit import BooleanCircuit, Entry, GroundCount
from fomaxent.grounding.circuit_builder import CircuitBuilder
from fomaxent.grounding.gates import GateOperations, LiteralValues
from fomaxent.grounding.limits import Budget, estimate_steps

MAX_WORLD_CELLS = 500_000_000  # in all the worlds of one call
MAX_COUNT_BITS = 100_000_000


class Grounding:
    """A ground problem. A world assigns each variable so that every fact holds, with any values for the unmentioned
    entries.

    Engines share one grounding, so they add to its circuit only inside `circuit.open_scope()`.
    """

    def __init__(self, circuit: BooleanCircuit, facts: Sequence[int], features: Sequence[GroundCount]) -> None:
        self.circuit = circuit
        self.facts = tuple(facts)  # no conjunctions and no single values; `(FALSE_LITERAL,)` after a conflict
        self.features = tuple(features)
        self.size = len(circuit.entries)  # later variables are unmentioned entries that a query reads

    def ground_formula(self, formula: Formula) -> int:
        """Ground a further closed formula, such as a query."""
        return self._start_builder([formula]).ground_formula(formula)

    def ground_counts(self, counts: Sequence[Count]) -> list[GroundCount]:
        """Ground further closed counts."""
        return list(map(self._start_builder(counts).ground_count, counts))

    def ground_sum(self, terms: Sequence[tuple[int, Count]]) -> tuple[int, dict[int, int]]:
        """Return Σ coefficient · count as an offset, and the positive coefficient of each literal."""
        offset, merged = 0, Counter[int]()
        counts = self.ground_counts([count for _, count in terms])
        for (coefficient, _), (constant, literals) in zip(terms, counts, strict=True):
            offset += coefficient * constant + min(0, coefficient) * sum(literals.values())
            for literal, multiplicity in literals.items() if coefficient else ():
                merged[literal if coefficient > 0 else -literal] += abs(coefficient) * multiplicity
        return offset, merged

    def _start_builder(self, nodes: Iterable[Formula | Count]) -> CircuitBuilder:
        """Return a builder for `nodes`, or decline from sizes alone."""
        builder = CircuitBuilder(self.circuit)
        Budget().charge(sum(estimate_steps(node, builder.vocabulary, builder.closed) for node in nodes))
        return builder

    @cached_property
    def unmentioned(self) -> dict[str, int]:
        """By symbol, how many entries are neither fixed nor among the problem's variables. Each is free."""
        vocabulary, assignment = self.circuit.vocabulary, self.circuit.assignment
        taken = Counter(symbol for symbol, _ in itertools.chain(assignment.values, self.circuit.entries[: self.size]))
        return {
            symbol: (
                len(assignment.closed[symbol]) if symbol in assignment.closed else vocabulary.count_entries(symbol)
            )
            - taken[symbol]
            for symbol in vocabulary.symbols
        }

    @cached_property
    def log_multiplier(self) -> float:
        """The logarithm of `compute_multiplier`."""
        values = self.circuit.vocabulary.count_values
        return math.fsum(entries * math.log(values(symbol)) for symbol, entries in self.unmentioned.items())

    def compute_multiplier(self) -> int:
        """How many worlds each assignment to the problem's variables stands for."""
        if self.log_multiplier > MAX_COUNT_BITS * math.log(2):
            raise DeclinedError(
                f"the number of worlds has over {self.log_multiplier / math.log(10):.1e} digits; "
                f"the limit is {MAX_COUNT_BITS:,} bits"
            )
        values = self.circuit.vocabulary.count_values
        return math.prod(values(symbol) ** entries for symbol, entries in self.unmentioned.items())

    def decode_worlds(self, states: NDArray[Any], rng: np.random.Generator | None = None) -> list[World]:
        """The world of each row of `states`, which has the index of each variable's value in its range.

        Unmentioned entries are drawn, or with no `rng` are 0.
        """
        values = states.astype(np.int64)
        for column, variable_range in zip(values.T, self.circuit.ranges, strict=False):
            if variable_range[-1] >= len(variable_range):
                column[:] = np.take(variable_range, column)
        vocabulary, assignment = self.circuit.vocabulary, self.circuit.assignment
        if (cells := len(values) * vocabulary.count_all_entries()) > MAX_WORLD_CELLS:
            raise DeclinedError(f"the worlds have {min(cells, 1e300):.1e} entries; the limit is {MAX_WORLD_CELLS:.0e}")
        worlds = WorldArrays(vocabulary, len(values))
        for name, symbol in vocabulary.symbols.items():
            if rng is not None and self.unmentioned[name]:
                closed = assignment.closed.get(name)
                worlds.draw_values(name, rng, None if closed is None else to_row_array(closed, len(symbol.arguments)))
        known = np.array([list(assignment.values.values())], np.int64)
        for entries, columns in ((assignment.values, known), (self.circuit.entries[: values.shape[1]], values)):
            for name, (column_indices, rows) in _group_by_symbol(entries).items():
                worlds.set_values(name, columns[:, column_indices], np.array(rows, np.int64))
        return worlds.list_worlds()

    def decode_value(self, variable: int, value: int) -> Formula:
        """The ground formula that says that a variable has this value."""
        name, row = self.circuit.entries[variable]
        symbol = self.circuit.vocabulary.symbols[name]
        constant = Truth(bool(value)) if symbol.result is None else Individual(symbol.result, value)
        return make_literal(symbol.make_ground_item(row), constant)

    def decode_literal(self, literal: int) -> Formula:
        """A ground formula that holds in just those possible worlds in which the literal does."""
        return LiteralValues(self.circuit.gates, _FORMULAS, lambda _, gate: self.decode_value(*gate))[literal]


def _make_comparison(terms: Sequence[tuple[int, Formula]], low: int, high: int) -> Formula:
    return make_between(((coefficient, Count((), part)) for coefficient, part in terms), low, high)


_FORMULAS = GateOperations[Formula](TRUE, make_not, make_and, make_iff, _make_comparison)


def _group_by_symbol(entries: Iterable[Entry]) -> dict[str, tuple[list[int], list[Row]]]:
    groups: dict[str, tuple[list[int], list[Row]]] = {}
    for column, (symbol, row) in enumerate(entries):
        column_indices, rows = groups.setdefault(symbol, ([], []))
        column_indices.append(column)
        rows.append(row)
    return groups
