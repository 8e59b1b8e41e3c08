"""The gates of a Boolean circuit, and their evaluation in any Boolean algebra.

A literal is the index of a gate, negated for its complement. A gate's inputs come before it, and are never constant.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

TRUE_LITERAL = 1
FALSE_LITERAL = -1


class ValueGate(NamedTuple):
    """The test `variable == value`. Of two values only the second has a gate, so an atom's gate is
    `ValueGate(v, 1)`.
    """

    variable: int
    value: int


class AndGate(NamedTuple):
    """A conjunction. A disjunction is the complement of one."""

    literals: tuple[int, ...]


class IffGate(NamedTuple):
    """Two positive literals agree."""

    left: int
    right: int


class ThresholdGate(NamedTuple):
    """low <= Σ coefficient · [literal] <= high, with positive coefficients and 0 <= low <= high <= their sum."""

    terms: tuple[tuple[int, int], ...]
    low: int
    high: int


type Gate = ValueGate | AndGate | IffGate | ThresholdGate


def get_inputs(gate: Gate) -> Sequence[int]:
    """The literals that a gate reads."""
    if isinstance(gate, AndGate):
        return gate.literals
    if isinstance(gate, ValueGate):
        return ()
    return gate if isinstance(gate, IffGate) else [literal for _, literal in gate.terms]


class GateOperations[T](NamedTuple):
    """A Boolean algebra, such as bit vectors, formulas, SAT literals or the literals of another circuit."""

    true: T
    make_not: Callable[[T], T]
    make_and: Callable[[Iterable[T]], T]
    make_iff: Callable[[T, T], T]
    make_threshold: Callable[[Sequence[tuple[int, T]], int, int], T]


class LiteralValues[T](dict[int, T]):
    """The value of each literal under `operations`, computed when it is first looked up."""

    def __init__(
        self,
        gates: Sequence[Gate],
        operations: GateOperations[T],
        read_leaf: Callable[[int, Any], T],
        cut_gates: Container[int] = (),
    ) -> None:
        """`read_leaf` receives the index and the gate of each `ValueGate`, and of each of `cut_gates`."""
        self._gates, self._operations, self._read_leaf, self._cut_gates = gates, operations, read_leaf, cut_gates
        self[TRUE_LITERAL] = operations.true

    def __missing__(self, literal: int) -> T:
        operations = self._operations
        if literal < 0:
            value = operations.make_not(self[-literal])
        elif isinstance(gate := self._gates[literal], ValueGate) or literal in self._cut_gates:
            value = self._read_leaf(literal, gate)
        elif isinstance(gate, AndGate):
            value = operations.make_and(map(self.__getitem__, gate.literals))
        elif isinstance(gate, IffGate):
            value = operations.make_iff(self[gate.left], self[gate.right])
        else:
            value = operations.make_threshold([(c, self[part]) for c, part in gate.terms], gate.low, gate.high)
        self[literal] = value
        return value
