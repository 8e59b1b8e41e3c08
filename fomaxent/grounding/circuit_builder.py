"""The grounder's back end for a `BooleanCircuit`."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from fomaxent.core.deadline import check_deadline
from fomaxent.core.logic import (
    And,
    Apply,
    Atom,
    Between,
    Count,
    Equal,
    Formula,
    Iff,
    Member,
    Not,
    Or,
    Row,
    get_children,
    is_quantified,
)
from fomaxent.core.world_space import Indices
from fomaxent.grounding.bindings import Bindings
from fomaxent.grounding.circuit import BooleanCircuit, Entry, GroundCount
from fomaxent.grounding.evidence import match_entry, match_ground_literal
from fomaxent.grounding.grounder import Grounder, ThresholdBatch
from fomaxent.grounding.limits import Budget

_GATES_PER_CHECK = 4096  # of the deadline
_NO_BINDINGS = Bindings(1, {})


class CircuitBuilder(Grounder):
    """Grounds closed formulas and counts into `circuit`, within one budget of steps."""

    def __init__(self, circuit: BooleanCircuit) -> None:
        super().__init__(circuit.vocabulary, circuit.assignment.closed, Budget())
        self._circuit = circuit

    def ground_formula(self, formula: Formula) -> int:
        """What is already ground maps to gates one to one. Only the rest goes to the grounder, and its arrays."""
        circuit = self._circuit
        if isinstance(formula, Not):
            return -self.ground_formula(formula.body)
        if isinstance(formula, And | Or):
            combine = circuit.make_and if isinstance(formula, And) else circuit.make_or
            return combine(map(self.ground_formula, formula.parts))
        if literal := match_ground_literal(formula):
            return circuit.make_literal(*literal)
        if isinstance(formula, Iff):
            return circuit.make_iff(self.ground_formula(formula.left), self.ground_formula(formula.right))
        if isinstance(formula, Between) and not is_quantified(formula):
            terms = [(coefficient, self.ground_formula(count.body)) for coefficient, count in formula.terms]
            return circuit.make_threshold(terms, formula.low, formula.high)
        if isinstance(formula, Equal | Member):
            children = get_children(formula)
            if len(entries := list(filter(None, map(match_entry, children)))) == len(children):
                values = circuit.get_values(entries[0])
                rows: Iterable[Row] = (
                    sorted(formula.rows) if isinstance(formula, Member) else zip(values, values, strict=True)
                )
                cases = (map(circuit.make_literal, entries, row, strict=True) for row in rows)
                return circuit.make_or(map(circuit.make_and, cases))
        return int(self.ground_literals(formula, _NO_BINDINGS)[0])

    def ground_count(self, count: Count) -> GroundCount:
        if not count.variables:
            return GroundCount.from_literals(0, {self.ground_formula(count.body): 1})
        _, bindings, repeats, default, tuple_count = self.expand_quantifier(count, _NO_BINDINGS)
        listed = Counter(self.ground_literals(count.body, bindings).tolist())
        constant = default * (tuple_count - repeats * bindings.size)
        return GroundCount.from_literals(constant, {literal: repeats * n for literal, n in listed.items()})

    def _read_known_values(self, function: Apply, bindings: Bindings) -> Indices:
        known = self._circuit.assignment.values
        return _to_array(known.get(entry, -1) for entry in _iter_entries(function, bindings))

    def _test_values(self, item: Atom | Apply, bindings: Bindings, values: Indices) -> Indices:
        return _to_array(map(self._circuit.make_literal, _iter_entries(item, bindings), values.tolist(), strict=True))

    def _make_disjunctions(self, size: int, parents: Indices, literals: Indices) -> Indices:
        return -_to_array(map(self._circuit.make_and, _split_rows(size, parents, (-literals).tolist())))

    def _make_equivalences(self, left: Indices, right: Indices) -> Indices:
        return _to_array(map(self._circuit.make_iff, left.tolist(), right.tolist(), strict=True))

    def _make_thresholds(self, batch: ThresholdBatch) -> Indices:
        terms = list(zip(batch.coefficients.tolist(), batch.literals.tolist(), strict=True))
        rows = _split_rows(batch.size, batch.parents, terms)
        return _to_array(self._circuit.make_threshold(row, batch.low, batch.high) for row in rows)


def _iter_entries(item: Atom | Apply, bindings: Bindings) -> Iterator[Entry]:
    columns = [bindings.read_term(term).tolist() for term in item.arguments]
    rows: Iterable[Row] = zip(*columns, strict=True) if columns else itertools.repeat((), bindings.size)
    return zip(itertools.repeat(item.symbol), rows)


def _split_rows[T](size: int, parents: Indices, items: list[T]) -> Iterator[list[T]]:
    """Yield the `items` of each of `size` rows, where `parents` has each item's row, ascending."""
    ends = parents.searchsorted(np.arange(size + 1)).tolist()
    return (items[start:stop] for start, stop in itertools.pairwise(ends))


def _to_array(literals: Iterator[int]) -> Indices:
    listed: list[int] = []
    while batch := list(itertools.islice(literals, _GATES_PER_CHECK)):
        check_deadline()
        listed += batch
    return np.array(listed, np.int64)
