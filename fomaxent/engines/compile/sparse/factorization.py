"""Factorises a circuit's facts and counts into groups with the same small scope.

A gate that reads too many variables becomes an auxiliary variable, defined by a running sum of its inputs. The
circuit's variables keep their numbers; those of gates and sums are negative.
"""

import bisect
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fomaxent.core.blocks import Scope
from fomaxent.core.deadline import check_deadline
from fomaxent.engines.compile.running_sums import ASSERTED_FALSE, ASSERTED_TRUE, STRIDE, UNASSERTED, RunningSum
from fomaxent.grounding import (
    TRUE_LITERAL,
    AndGate,
    BooleanCircuit,
    GroundCount,
    IffGate,
    ThresholdGate,
    ValueGate,
    get_inputs,
)

type Test = tuple[int, int]  # a variable, and the index of one value in its range

_MAX_ABSORBING_SCOPE = 4  # variables of a group that absorbs the unary groups of its scope


@dataclass(slots=True)
class ScopeGroup:
    """What one table holds. Each item is a literal, a number that it adds where it is true, and what it adds to."""

    facts: list[int] = field(default_factory=list)
    items: list[tuple[int, int, int]] = field(default_factory=list)  # to a count, or to the state of the group's sum


class Factorization:
    def __init__(self, circuit: BooleanCircuit, limit: int, base: Factorization | None = None) -> None:
        """No table has over `limit` rows. A query's factorisation extends the `base` of the model."""
        self.circuit = circuit
        self.limit = limit
        self.base = base
        self.groups: dict[tuple[Scope, int | None], ScopeGroup] = {}  # by scope and sum
        self.sums: dict[int, RunningSum] = {}
        self.gate_of: dict[int, int] = {}  # by the variable that stands for it
        self.variable_of: dict[int, int] = {}  # the inverse, with the base's gates that are read here
        self.tests: dict[int, frozenset[Test]] = {TRUE_LITERAL: frozenset()}  # by gate: what decides it
        self.max_gate_rows = 1  # the most rows that a gate's table has
        self.cells = 0  # the work of tabulating the large gates, in rows
        self.last_auxiliary: int = 0 if base is None else base.last_auxiliary  # the last negative number given out
        self._undefined: set[int] = set()  # the variables of gates that no sum defines yet

    def get_range_size(self, variable: int) -> int:
        return 2 if variable < 0 else len(self.circuit.ranges[variable])

    def get_sum(self, variable: int) -> RunningSum | None:
        return self.sums.get(variable) or (self.base.sums.get(variable) if self.base else None)

    def get_log2_size(self, variable: int) -> float:
        running_sum = self.get_sum(variable) if variable < 0 else None
        return math.log2(self.get_range_size(variable)) if running_sum is None else running_sum.log2_size

    def list_scopes(self) -> list[Scope]:
        return [scope if total is None else (*scope, total) for scope, total in self.groups]

    def get_scope(self, literal: int) -> Scope:
        return tuple(sorted({variable for variable, _ in self.tests[abs(literal)]}))

    def analyze_gates(self, literals: Iterable[int]) -> None:
        """Find what decides each gate below these literals."""
        tests, circuit = self.tests, self.circuit
        inherited = self.base.variable_of if self.base else {}
        for index in circuit.find_cone(literal for literal in literals if abs(literal) not in tests):
            gate = circuit.gates[index]
            if index in tests:
                continue
            if isinstance(gate, ValueGate):
                value_index = bisect.bisect_left(circuit.ranges[gate.variable], gate.value)
                tests[index] = frozenset(((gate.variable, value_index),))
                continue
            read = tests[index] = frozenset().union(*[tests[abs(literal)] for literal in get_inputs(gate)])
            rows = 1 << len(read) if len(read) < 5 else self._count_rows(read)
            if index in inherited:
                self.variable_of[index] = inherited[index]
                tests[index] = frozenset(((inherited[index], 1),))
            elif rows > self.limit:
                check_deadline()
                self.last_auxiliary -= 1
                self.gate_of[self.last_auxiliary], self.variable_of[index] = index, self.last_auxiliary
                self._undefined.add(self.last_auxiliary)
                tests[index] = frozenset(((self.last_auxiliary, 1),))
            elif rows > 16:
                self.max_gate_rows = max(self.max_gate_rows, rows)
                self.cells += rows * (len(gate.terms) if isinstance(gate, ThresholdGate) else 1) // 16

    def _count_rows(self, tests: frozenset[Test]) -> int:
        counts = Counter(variable for variable, _ in tests)
        if len(counts) > self.limit.bit_length():
            return self.limit + 1
        return math.prod(min(count + 1, self.get_range_size(variable)) for variable, count in counts.items())

    def _get_group(self, scope: Scope, total: int | None = None) -> ScopeGroup:
        group = self.groups.get((scope, total))
        if group is None:
            group = self.groups[scope, total] = ScopeGroup()
        return group

    def add_factors(
        self, facts: Sequence[int], counts: Sequence[GroundCount], summed: Sequence[tuple[int, int]] = ()
    ) -> Factorization:
        """Take in everything, once. The `summed` terms, which are positive, make a sum whose every value is kept."""
        read = [literal for count in counts for literal in count.literals]
        self.analyze_gates([*facts, *read, *(literal for _, literal in summed)])
        for fact in facts:
            if self.variable_of.get(abs(fact)) in self._undefined:
                self._define_gate(abs(fact), fact > 0)
            else:
                self._get_group(self.get_scope(fact)).facts.append(fact)
        for index, (constant, literals) in enumerate(counts):
            if constant:
                self._get_group(()).items.append((TRUE_LITERAL, constant, index))
            for literal, multiplicity in literals.items():
                self._get_group(self.get_scope(literal)).items.append((literal, multiplicity, index))
        if summed:
            self._add_sum(RunningSum.make_open(sum(c for c, _ in summed), len(summed)), summed)
        if self._undefined:
            used = {variable for scope, _ in self.groups for variable in scope}
            for variable in sorted(self._undefined):  # readers first
                gate = self.gate_of[variable]
                if variable in used:
                    self._define_gate(gate, None)
                    self._undefined.remove(variable)
                    used.update(v for part in get_inputs(self.circuit.gates[gate]) for v, _ in self.tests[abs(part)])
        self.variable_of = {gate: v for gate, v in self.variable_of.items() if v not in self._undefined}
        self._absorb_unary_groups()
        return self

    def _define_gate(self, index: int, value: bool | None) -> None:
        """Tie a wide gate to its inputs: to a fact's value, or else to its own variable."""
        gate, sign = self.circuit.gates[index], 1
        if isinstance(gate, AndGate):
            gate, sign = ThresholdGate(tuple((1, -literal) for literal in gate.literals), 1, len(gate.literals)), -1
        elif isinstance(gate, IffGate):
            gate, sign = ThresholdGate(((1, gate.left), (1, gate.right)), 1, 1), -1
        assert isinstance(gate, ThresholdGate)
        assertion = UNASSERTED if value is None else ASSERTED_TRUE if value == (sign > 0) else ASSERTED_FALSE
        total = self._add_sum(
            RunningSum(gate.low, gate.high, sum(c for c, _ in gate.terms), len(gate.terms), assertion), gate.terms
        )
        if value is None:
            items = self._get_group((self.variable_of[index],), total).items
            items += [(sign * index, ASSERTED_TRUE, total), (-sign * index, ASSERTED_FALSE, total)]

    def _add_sum(self, running_sum: RunningSum, terms: Iterable[tuple[int, int]]) -> int:
        self.last_auxiliary -= 1
        self.sums[self.last_auxiliary] = running_sum
        for coefficient, literal in terms:
            self._get_group(self.get_scope(literal), self.last_auxiliary).items.append(
                (literal, STRIDE * coefficient, self.last_auxiliary)
            )
        return self.last_auxiliary

    def _absorb_unary_groups(self) -> None:
        """Fewer tables make fewer joins."""
        for (scope, total), group in list(self.groups.items()):
            if total is None and 1 < len(scope) <= _MAX_ABSORBING_SCOPE:
                for variable in scope:
                    if self.get_range_size(variable) == 2 and (unary := self.groups.pop(((variable,), None), None)):
                        group.facts += unary.facts
                        group.items += unary.items
