"""A hash-consed Boolean circuit over finite-valued variables."""

import math
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Row, RowSet
from fomaxent.core.problem import Vocabulary
from fomaxent.grounding.gates import (
    FALSE_LITERAL,
    TRUE_LITERAL,
    AndGate,
    Gate,
    GateOperations,
    IffGate,
    LiteralValues,
    ThresholdGate,
    ValueGate,
    get_inputs,
)

MAX_VALUES = 1_000_000

type Entry = tuple[str, Row]  # a symbol and its arguments: a ground atom, or one cell of a function


class GroundCount(NamedTuple):
    """A ground count: `constant` plus the multiplicity of each literal that holds. No number is negative."""

    constant: int
    literals: dict[int, int]

    @staticmethod
    def from_literals(constant: int, literals: Mapping[int, int]) -> GroundCount:
        return GroundCount(
            constant + literals.get(TRUE_LITERAL, 0),
            {literal: n for literal, n in literals.items() if abs(literal) != TRUE_LITERAL},
        )

    def map_literals(self, new: Mapping[int, int]) -> GroundCount:
        """The same count after `BooleanCircuit.copy_from`."""
        literals: Counter[int] = Counter()
        for literal, times in self.literals.items():
            literals[new[literal]] += times
        return GroundCount.from_literals(self.constant, literals)


@dataclass
class PartialAssignment:
    """The values that the facts fix or exclude for single entries."""

    values: dict[Entry, int] = field(default_factory=dict)  # never an atom that `closed` makes false
    removed: dict[Entry, set[int]] = field(default_factory=dict)  # of entries that have several values left
    closed: dict[str, RowSet] = field(default_factory=dict)  # a predicate is false outside these rows


class BooleanCircuit:
    """Gates and variables, created on demand. An entry that `assignment` fixes never becomes a variable."""

    def __init__(self, vocabulary: Vocabulary, assignment: PartialAssignment) -> None:
        self.vocabulary = vocabulary
        self.assignment = assignment
        self.gates: list[Gate] = [AndGate(()), AndGate(())]  # index 0 is no literal, and index 1 is TRUE_LITERAL
        self.entries: list[Entry] = []  # by variable
        self.ranges: list[Sequence[int]] = []  # by variable: the two or more values that it can take, ascending
        self.variables: dict[Entry, int] = {}
        self._literals: dict[tuple[type, Gate], int] = {}

    def _add_gate(self, gate: Gate) -> int:
        literal = self._literals.setdefault((type(gate), gate), len(self.gates))
        if literal == len(self.gates):
            self.gates.append(gate)
        return literal

    def get_values(self, entry: Entry) -> Sequence[int]:
        """The values that the entry can still take."""
        symbol, arguments = entry
        if entry in self.assignment.values:
            return (self.assignment.values[entry],)
        if symbol in self.assignment.closed and arguments not in self.assignment.closed[symbol]:
            return (0,)
        size = self.vocabulary.count_values(symbol)
        if size > MAX_VALUES:
            raise DeclinedError(f"{symbol} has {size:,} values, and at most {MAX_VALUES:,} can be grounded")
        removed = self.assignment.removed.get(entry)
        return [value for value in range(size) if value not in removed] if removed else range(size)

    def get_variable(self, entry: Entry) -> int | None:
        """The entry's variable, or None if it has one value."""
        if entry not in self.variables:
            values = self.get_values(entry)
            if len(values) == 1:
                return None
            self.variables[entry] = len(self.entries)
            self.entries.append(entry)
            self.ranges.append(values)
        return self.variables[entry]

    def make_literal(self, entry: Entry, value: int = 1) -> int:
        """The literal for the entry having this value."""
        assignment = self.assignment
        known = assignment.values.get(entry)
        if known is not None:
            return TRUE_LITERAL if known == value else FALSE_LITERAL
        if assignment.removed and value in assignment.removed.get(entry, ()):
            return FALSE_LITERAL
        variable = self.variables.get(entry)
        if variable is None and (variable := self.get_variable(entry)) is None:
            return TRUE_LITERAL if value == 0 else FALSE_LITERAL
        values = self.ranges[variable]
        if len(values) == 2 and value == values[0]:
            return -self._add_gate(ValueGate(variable, values[1]))
        return self._add_gate(ValueGate(variable, value))

    def make_and(self, literals: Iterable[int]) -> int:
        """Stops reading at the first literal that decides."""
        parts: set[int] = set()
        for literal in literals:
            if literal == FALSE_LITERAL or -literal in parts:
                return FALSE_LITERAL
            if literal != TRUE_LITERAL:
                parts.add(literal)
        if len(parts) > 1:
            return self._add_gate(AndGate(tuple(sorted(parts))))
        return parts.pop() if parts else TRUE_LITERAL

    def make_or(self, literals: Iterable[int]) -> int:
        return -self.make_and(-literal for literal in literals)

    def make_iff(self, left: int, right: int) -> int:
        sign = 1 if (left > 0) == (right > 0) else -1
        first, second = sorted((abs(left), abs(right)))
        return sign * (
            TRUE_LITERAL
            if first == second
            else second
            if first == TRUE_LITERAL
            else self._add_gate(IffGate(first, second))
        )

    def make_threshold(self, terms: Iterable[tuple[int, int]], low: int | None, high: int | None) -> int:
        """low <= Σ coefficient · [literal] <= high, for any integers; None is no bound."""
        merged: dict[int, int] = {}
        constant = 0
        for coefficient, literal in terms:
            if literal < 0:
                constant += coefficient
            merged[abs(literal)] = merged.get(abs(literal), 0) + (coefficient if literal > 0 else -coefficient)
        constant += merged.pop(TRUE_LITERAL, 0)
        constant += sum(c for c in merged.values() if c < 0)
        unit = math.gcd(*merged.values()) or 1
        kept = tuple((abs(c) // unit, gate if c > 0 else -gate) for gate, c in sorted(merged.items()) if c)
        total = sum(c for c, _ in kept)
        low = 0 if low is None else max(0, -((constant - low) // unit))
        high = total if high is None else min(total, (high - constant) // unit)
        if low > high or (low == 0 and high == total):
            return FALSE_LITERAL if low > high else TRUE_LITERAL
        min_coefficient = min(c for c, _ in kept)
        if high < min_coefficient:
            return FALSE_LITERAL if low > 0 else self.make_and(-literal for _, literal in kept)
        if low > total - min_coefficient:
            return FALSE_LITERAL if high < total else self.make_and(literal for _, literal in kept)
        if low <= min_coefficient and high == total:
            return self.make_or(literal for _, literal in kept)
        if low == 0 and high >= total - min_coefficient:
            return self.make_or(-literal for _, literal in kept)
        return self._add_gate(ThresholdGate(kept, low, high))

    def find_cone(self, literals: Iterable[int]) -> list[int]:
        """The gates that the literals depend on, themselves included and the constant left out, inputs first."""
        seen = {abs(literal) for literal in literals}
        stack = list(seen)
        while stack:
            for literal in get_inputs(self.gates[stack.pop()]):
                if abs(literal) not in seen:
                    seen.add(abs(literal))
                    stack.append(abs(literal))
        return sorted(seen - {TRUE_LITERAL})

    def find_support(self, literals: Iterable[int]) -> list[int]:
        """The variables that the literals read, ascending."""
        gates = (self.gates[index] for index in self.find_cone(literals))
        return sorted({gate.variable for gate in gates if isinstance(gate, ValueGate)})

    def iter_conjuncts(self, literal: int) -> Iterator[int]:
        """The literal split at its conjunctions."""
        stack = [literal]
        while stack:
            literal = stack.pop()
            if literal > 0 and isinstance(gate := self.gates[literal], AndGate):
                stack.extend(reversed(gate.literals))
            else:
                yield literal

    def copy_from(self, source: BooleanCircuit, literals: Iterable[int]) -> dict[int, int]:
        """Rebuild `literals` here, simplified by the current assignment. Return the map from old literals to
        new ones.
        """
        operations = GateOperations(TRUE_LITERAL, operator.neg, self.make_and, self.make_iff, self.make_threshold)
        new = LiteralValues(
            source.gates, operations, lambda _, gate: self.make_literal(source.entries[gate.variable], gate.value)
        )
        return {
            sign * index: sign * new[index] for index in (TRUE_LITERAL, *source.find_cone(literals)) for sign in (1, -1)
        }

    @contextmanager
    def open_scope(self) -> Iterator[None]:
        """Gates and variables that are added inside the block are gone after it. Blocks nest."""
        gates, variables = len(self.gates), len(self.entries)
        try:
            yield
        finally:
            for gate in self.gates[gates:]:
                del self._literals[type(gate), gate]
            for entry in self.entries[variables:]:
                del self.variables[entry]
            del self.gates[gates:], self.entries[variables:], self.ranges[variables:]
