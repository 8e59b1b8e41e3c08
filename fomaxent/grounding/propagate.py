"""Unit propagation: facts about single entries leave the circuit, and simplify the others."""

from collections.abc import Iterable, Sequence

from fomaxent.core.deadline import check_deadline
from fomaxent.grounding.circuit import BooleanCircuit, Entry
from fomaxent.grounding.gates import FALSE_LITERAL, AndGate, ValueGate


class Propagator:
    """Collects facts as root literals, and moves those about single entries to `circuit.assignment`."""

    def __init__(self, circuit: BooleanCircuit) -> None:
        self.circuit = circuit
        self._roots: dict[int, None] = {}
        self.is_stale = False  # whether a variable has lost values since it was created
        self._changed: list[int] = []

    def restrict_values(self, entry: Entry, values: Iterable[int]) -> None:
        """The entry has one of these values."""
        before = self.circuit.get_values(entry)
        self._update_range(entry, before, [value for value in values if value in before])

    def _update_range(self, entry: Entry, before: Sequence[int], remaining: Sequence[int]) -> None:
        assignment = self.circuit.assignment
        if not remaining:
            self._roots[FALSE_LITERAL] = None
        elif len(remaining) < len(before):
            if len(remaining) == 1:
                assignment.values[entry] = remaining[0]
                assignment.removed.pop(entry, None)
            else:
                assignment.removed.setdefault(entry, set()).update(set(before).difference(remaining))
            self._mark_changed(entry)

    def _remove_value(self, entry: Entry, value: int) -> None:
        removed = self.circuit.assignment.removed.get(entry, ())
        if (
            entry in self.circuit.assignment.values
            or self.circuit.vocabulary.count_values(entry[0]) - len(removed) <= 2
        ):
            self.restrict_values(entry, [other for other in self.circuit.get_values(entry) if other != value])
        elif value not in removed:  # without listing the range, which would make n removals cost n²
            self.circuit.assignment.removed.setdefault(entry, set()).add(value)
            self._mark_changed(entry)

    def _mark_changed(self, entry: Entry) -> None:
        if entry in self.circuit.variables:
            self.is_stale = True
            self._changed.append(self.circuit.variables[entry])

    def add_facts(self, facts: Iterable[int]) -> list[int]:
        """Propagate `facts`, which are read lazily. Return all the roots, or only `FALSE_LITERAL` on a conflict."""
        for fact in facts:
            self._add_fact(fact)
            if FALSE_LITERAL in self._roots:
                break
        self._propagate_units()
        return [FALSE_LITERAL] if FALSE_LITERAL in self._roots else list(self._roots)

    def _add_fact(self, fact: int) -> list[int]:
        """Return the roots that are new."""
        circuit, new = self.circuit, []
        for literal in circuit.iter_conjuncts(fact):
            gate = circuit.gates[abs(literal)]
            if isinstance(gate, ValueGate):
                if literal > 0:
                    self.restrict_values(circuit.entries[gate.variable], (gate.value,))
                else:
                    self._remove_value(circuit.entries[gate.variable], gate.value)
            elif isinstance(gate, AndGate) and (choices := self._get_value_choices(gate)):
                self.restrict_values(circuit.entries[choices[0].variable], [choice.value for choice in choices])
            elif literal not in self._roots:
                self._roots[literal] = None
                new.append(literal)
        return new

    def _get_value_choices(self, clause: AndGate) -> list[ValueGate]:
        """The alternatives of a clause, if they are all values of one variable."""
        choices: list[ValueGate] = []
        for literal in clause.literals:
            gate = self.circuit.gates[abs(literal)]
            if literal > 0 or not isinstance(gate, ValueGate) or (choices and gate.variable != choices[0].variable):
                return []
            choices.append(gate)
        return choices

    def _propagate_units(self) -> None:
        """Simplify the roots that read a changed variable, until none is left."""
        circuit = self.circuit
        readers: dict[int, list[int]] = {}
        unread = list(self._roots)
        while self._changed and FALSE_LITERAL not in self._roots:
            check_deadline()
            for root in unread:
                for variable in circuit.find_support((root,)):
                    readers.setdefault(variable, []).append(root)
            touched = {root for variable in self._changed for root in readers.pop(variable, ()) if root in self._roots}
            self._changed = []
            simplified = circuit.copy_from(circuit, touched)
            for root in touched:
                del self._roots[root]
            unread = [new for root in sorted(touched) for new in self._add_fact(simplified[root])]
