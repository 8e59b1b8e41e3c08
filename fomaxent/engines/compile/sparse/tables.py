"""The tables at the leaves of the tree: the rows that a group's facts allow, and what each row counts."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fomaxent.core.bit_arrays import to_flags, to_mask
from fomaxent.core.blocks import Scope
from fomaxent.core.deadline import check_deadline
from fomaxent.core.world_space import Indices
from fomaxent.engines.compile.running_sums import STRIDE, PartialSum, SumWindow, select_integer_type
from fomaxent.engines.compile.sparse.factorization import Factorization, ScopeGroup
from fomaxent.engines.compile.sparse.relation import ChargeRows, Relation
from fomaxent.grounding.adders import build_bitwise_operations
from fomaxent.grounding.gates import TRUE_LITERAL, GateOperations, LiteralValues

# What a column's digits mean. None: indices into the variable's range. A tuple: these indices, then "any other",
# so that a table which reads one value of a constant with 900 has two rows for it. Or the states of a sum.
type Digits = tuple[int, ...] | PartialSum | None

_MANY_VALUES = 16
_LITERALS_PER_TABLE = 16  # of variables with many values; more would make the table grow with their square


class FactorTable(NamedTuple):
    scope: Scope
    digits: tuple[Digits, ...]
    relation: Relation


class LeafFactor(NamedTuple):
    table: FactorTable
    contributions: Sequence[tuple[int, int, Indices]] = ()  # a count, what it gains, and at which rows
    terms: Sequence[tuple[int, int, int]] = ()  # a sum's items


class Tabulator:
    """Evaluates gates on all rows at once, as the bits of an integer. Tables that come out alike share their arrays."""

    def __init__(self, factorization: Factorization, charge_rows: ChargeRows) -> None:
        self._factorization = factorization
        self._charge_rows = charge_rows
        self._tests: dict[tuple[tuple[int, ...], int, int], int] = {}
        self._operations: dict[tuple[int, ...], GateOperations[int]] = {}
        self._relations: dict[tuple[tuple[int, ...], int], Relation] = {}
        self._row_cache: dict[tuple[Relation, int], Indices] = {}
        self._summed: dict[object, tuple[Relation, tuple[int, ...]]] = {}

    def iter_leaves(self) -> Iterator[LeafFactor]:
        factorization = self._factorization
        for (scope, total), group in factorization.groups.items():
            check_deadline()
            if all(factorization.get_range_size(variable) == 2 for variable in scope):
                yield self._build_leaf(scope, (None,) * len(scope), group, total)
                continue
            many = any(factorization.get_range_size(variable) > _MANY_VALUES for variable in scope)
            for part in _split_group(group) if many else (group,):
                yield self._build_leaf(scope, self._choose_digits(scope, part), part, total)

    def build_unary_leaf(self, variable: int) -> LeafFactor:
        """A table that does nothing but tell all the variable's values apart."""
        return self._build_leaf((variable,), (None,), ScopeGroup(), None)

    def find_rows(self, table: FactorTable, literal: int) -> Indices:
        """The table must tell apart all values of the literal's variables."""
        relation = table.relation
        return self._get_true_rows(
            relation, self._evaluate_literals(table.scope, table.digits, relation.sizes, [literal])[0]
        )

    def _choose_digits(self, scope: Scope, group: ScopeGroup) -> tuple[Digits, ...]:
        value_indices: dict[int, set[int]] = {variable: set() for variable in scope}
        for literal in {*group.facts, *(item[0] for item in group.items)}:
            for variable, value_index in self._factorization.tests[abs(literal)]:
                value_indices[variable].add(value_index)
        size = self._factorization.get_range_size
        return tuple(
            tuple(sorted(value_indices[v])) if len(value_indices[v]) + 1 < size(v) // 2 else None for v in scope
        )

    def _build_leaf(self, scope: Scope, digits: tuple[Digits, ...], group: ScopeGroup, total: int | None) -> LeafFactor:
        sizes = tuple(
            [
                self._factorization.get_range_size(v) if d is None else len(d) + 1
                for v, d in zip(scope, digits, strict=True)
            ]
        )
        self._charge_rows(math.prod(sizes) * (1 + len(group.items)) // 8)
        allowed, *truths = self._evaluate_literals(
            scope, digits, sizes, [TRUE_LITERAL, *(item[0] for item in group.items), *group.facts]
        )
        for _ in group.facts:
            allowed &= truths.pop()
        if total is not None:
            max_sum = sum(amount // STRIDE for _, amount, _ in group.items)
            terms = tuple((truth, item[1]) for truth, item in zip(truths, group.items, strict=True))
            key = (sizes, terms, self._factorization.sums[total].compute_window(max_sum))
            if key not in self._summed:
                self._summed[key] = _append_sum_column(*key)
            relation, states = self._summed[key]
            return LeafFactor(
                FactorTable((*scope, total), (*digits, PartialSum(states, max_sum)), relation), terms=group.items
            )
        if (sizes, allowed) not in self._relations:
            self._relations[sizes, allowed] = Relation(sizes, np.flatnonzero(to_flags(allowed, math.prod(sizes))))
        relation = self._relations[sizes, allowed]
        contributions = [
            (item[2], item[1], self._get_true_rows(relation, t)) for t, item in zip(truths, group.items, strict=True)
        ]
        return LeafFactor(FactorTable(scope, digits, relation), contributions)

    def _get_true_rows(self, relation: Relation, truth: int) -> Indices:
        rows = self._row_cache.get((relation, truth))
        if rows is None:
            holds = to_flags(truth, math.prod(relation.sizes))
            rows = np.flatnonzero(holds if relation.keys is None else holds[relation.keys])
            self._row_cache[relation, truth] = rows
        return rows

    def _get_value_mask(self, sizes: tuple[int, ...], column: int, digit: int) -> int:
        truth = self._tests.get((sizes, column, digit))
        if truth is None:
            holds = np.zeros((math.prod(sizes[:column]), sizes[column], math.prod(sizes[column + 1 :])), np.bool_)
            holds[:, digit] = True
            truth = self._tests[sizes, column, digit] = to_mask(holds.ravel())
        return truth

    def _evaluate_literals(
        self, scope: Scope, digits: tuple[Digits, ...], sizes: tuple[int, ...], literals: list[int]
    ) -> list[int]:
        factorization = self._factorization

        def read_leaf(index: int, _: object) -> int:
            ((variable, value_index),) = factorization.tests[index]
            column = scope.index(variable)
            listed = digits[column]
            return self._get_value_mask(sizes, column, value_index if listed is None else listed.index(value_index))

        if sizes not in self._operations:
            self._operations[sizes] = build_bitwise_operations((1 << math.prod(sizes)) - 1)
        truths = LiteralValues(
            factorization.circuit.gates, self._operations[sizes], read_leaf, factorization.variable_of
        )
        return [truths[literal] for literal in literals]


def _split_group(group: ScopeGroup) -> Iterator[ScopeGroup]:
    items = sorted(group.items, key=lambda item: abs(item[0]))
    for start in range(0, max(len(items), len(group.facts)), _LITERALS_PER_TABLE):
        yield ScopeGroup(group.facts[start : start + _LITERALS_PER_TABLE], items[start : start + _LITERALS_PER_TABLE])


def _sum_terms(terms: Sequence[tuple[int, int]], rows: int, bound: int) -> Indices:
    sums: Indices = np.zeros(rows, select_integer_type(max(bound, sum(amount for _, amount in terms))))
    for truth, amount in terms:
        np.add(sums, np.array(amount, sums.dtype), out=sums, where=to_flags(truth, rows))
    return sums


def _append_sum_column(
    sizes: tuple[int, ...], terms: Sequence[tuple[int, int]], window: SumWindow
) -> tuple[Relation, tuple[int, ...]]:
    """The rows that agree with the sum's assertion, with their states as a last column."""
    states, possible = window.merge_decided_states(_sum_terms(terms, math.prod(sizes), STRIDE * (window.high + 1)))
    distinct, digits = np.unique(states[possible], return_inverse=True)
    width = max(1, len(distinct))
    return Relation((*sizes, width), np.flatnonzero(possible) * width + digits), tuple(distinct.tolist())
