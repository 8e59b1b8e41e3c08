"""Tseitin encoding of a grounding's facts, for python-sat and for DIMACS.

Every auxiliary is defined by an equivalence, so the clauses have one model for each assignment that satisfies the
facts.
"""

import bisect
import itertools
import operator
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.deadline import check_deadline
from fomaxent.core.world_space import Indices
from fomaxent.grounding.adders import compare_at_least, sum_in_binary
from fomaxent.grounding.gates import (
    FALSE_LITERAL,
    TRUE_LITERAL,
    AndGate,
    GateOperations,
    LiteralValues,
)
from fomaxent.grounding.ground_circuit import Grounding

_MAX_PAIRWISE = 8
_MAX_DIAGRAM_NODES = 50_000


class ClauseBuilder:
    """Clauses over the SAT variables 1 to `variable_count`. Variable 1 is true, so the constant literals are those of a
    circuit.
    """

    def __init__(self) -> None:
        self.clauses: list[list[int]] = [[TRUE_LITERAL]]
        self.variable_count = 1
        self._value_literals = array("q")  # by value of each ground variable, with their ranges one after another
        self._value_starts = array("q")  # by ground variable

    def _add_variable(self) -> int:
        self.variable_count += 1
        return self.variable_count

    def _declare_variables(self, sizes: Iterable[int]) -> None:
        """Add ground variables with these numbers of values."""
        for size in sizes:
            self._value_starts.append(len(self._value_literals))
            self._value_literals.extend(self._declare_choice(size))

    def encode_state(self, state: NDArray[Any]) -> list[int]:
        """Return the literals that are true where the first ground variables have the value indices `state`."""
        indices: Indices = np.asarray(self._value_starts)[: len(state)] + state
        literals: list[int] = np.asarray(self._value_literals)[indices].tolist()
        return literals

    def decode_model(self, model: Sequence[int]) -> Indices:
        """Return each ground variable's value index in a solver's `model`, which may omit variables in no clause."""
        is_true, literals = np.zeros(1 + max(len(model), self.variable_count), np.bool_), np.array(self._value_literals)
        is_true[1 : 1 + len(model)] = np.array(model) > 0
        holds: NDArray[np.bool_] = is_true[np.abs(literals)] == (literals > 0)
        state: Indices = np.flatnonzero(holds) - np.asarray(self._value_starts)
        return state

    def _declare_choice(self, size: int) -> list[int]:
        """Return `size` new literals, of which exactly one is true."""
        if size == 2:
            literal = self._add_variable()
            return [-literal, literal]
        literals = [self._add_variable() for _ in range(size)]
        self.clauses.append(literals)
        if size <= _MAX_PAIRWISE:
            self.clauses.extend([-first, -second] for first, second in itertools.combinations(literals, 2))
            return literals
        earlier = literals[0]
        for literal in literals[1:]:
            self.clauses.append([-earlier, -literal])
            earlier = -self._encode_and((-earlier, -literal))
        return literals

    def encode_threshold(self, terms: Sequence[tuple[int, int]], low: int, high: int) -> int:
        """Return the literal for low <= Σ coefficient · literal <= high, where the coefficients are positive."""
        check_deadline()
        terms = sorted(terms, reverse=True)
        total = sum(c for c, _ in terms)
        bounds = (low, high + 1)
        widths = sum(min(bound, total + 1 - bound, 2 ** len(terms)) for bound in bounds)
        if widths * len(terms) <= _MAX_DIAGRAM_NODES:
            reaches_low, exceeds_high = self._encode_bdd(terms, bounds)
        else:
            bits = sum_in_binary(terms, self._encode_full_adder, FALSE_LITERAL)
            gates = (lambda a, b: self._encode_and((a, b))), (lambda a, b: -self._encode_and((-a, -b)))
            reaches_low, exceeds_high = (compare_at_least(bits, x, *gates, FALSE_LITERAL, TRUE_LITERAL) for x in bounds)
        return self._encode_and((reaches_low, -exceeds_high))

    def _encode_and(self, literals: Iterable[int]) -> int:
        parts = [literal for literal in literals if literal != TRUE_LITERAL]
        if FALSE_LITERAL in parts or len(parts) < 2:
            return FALSE_LITERAL if FALSE_LITERAL in parts else parts[0] if parts else TRUE_LITERAL
        out = self._add_variable()
        self.clauses.extend([-out, part] for part in parts)
        self.clauses.append([out, *(-part for part in parts)])
        return out

    def _encode_iff(self, left: int, right: int) -> int:
        out = self._add_variable()
        self.clauses.extend(([-out, -left, right], [-out, left, -right], [out, left, right], [out, -left, -right]))
        return out

    def _encode_bdd(self, terms: Sequence[tuple[int, int]], bounds: Sequence[int]) -> list[int]:
        """`sum >= bound` for each bound, by a decision diagram, on which unit propagation is complete."""
        rests = list(itertools.accumulate((c for c, _ in reversed(terms)), initial=0))[::-1]
        levels = [set(bounds)]
        for (coefficient, _), rest in zip(terms, rests, strict=False):
            levels.append(
                {remainder - c for remainder in levels[-1] if 0 < remainder <= rest for c in (0, coefficient)}
            )
        below = {remainder: TRUE_LITERAL if remainder <= 0 else FALSE_LITERAL for remainder in levels.pop()}
        for (coefficient, literal), rest in zip(reversed(terms), rests[-2::-1], strict=True):
            here = {}
            for remainder in sorted(levels.pop()):
                if not 0 < remainder <= rest:
                    here[remainder] = TRUE_LITERAL if remainder <= 0 else FALSE_LITERAL
                    continue
                without, within = below[remainder], below[remainder - coefficient]  # the first implies the second
                here[remainder] = out = self._add_variable()
                self.clauses.extend(
                    ([-without, out], [-within, -literal, out], [-out, within], [-out, without, literal])
                )
            below = here
        return [below[bound] for bound in bounds]

    def _encode_full_adder(self, first: int, second: int, third: int | None) -> tuple[int, int]:
        three = first, second, third or FALSE_LITERAL
        odd, carry = self._encode_iff(self._encode_iff(first, second), three[2]), self._add_variable()
        for left, right in itertools.combinations(three, 2):
            self.clauses.extend(([-left, -right, carry], [left, right, -carry]))
        return odd, carry


class Cnf(ClauseBuilder):
    """The clauses of a grounding's facts.

    `encode_literal` and `encode_value` append to `clauses`. What was encoded inside `circuit.open_scope()` is invalid
    after that block, so make a new `Cnf` inside it.
    """

    def __init__(self, grounding: Grounding) -> None:
        super().__init__()
        self._circuit = grounding.circuit
        operations = GateOperations(
            TRUE_LITERAL, operator.neg, self._encode_and, self._encode_iff, self.encode_threshold
        )
        self._encoded = LiteralValues(self._circuit.gates, operations, lambda _, gate: self.encode_value(*gate))
        self._declare_variables(map(len, self._circuit.ranges))
        for fact in grounding.facts:
            gate = self._circuit.gates[abs(fact)]
            if fact < FALSE_LITERAL and isinstance(gate, AndGate):
                self.clauses.append([-self.encode_literal(part) for part in gate.literals])
            else:
                self.clauses.append([self.encode_literal(fact)])

    def encode_value(self, variable: int, value: int) -> int:
        """The SAT literal for a variable having this value."""
        ranges = self._circuit.ranges
        self._declare_variables(map(len, ranges[len(self._value_starts) : variable + 1]))
        index = bisect.bisect_left(ranges[variable], value)
        is_possible = value in ranges[variable][index : index + 1]
        return self._value_literals[self._value_starts[variable] + index] if is_possible else FALSE_LITERAL

    def encode_literal(self, literal: int) -> int:
        """The SAT literal that is equivalent to a literal of the circuit."""
        return self._encoded[literal]
