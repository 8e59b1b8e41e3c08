"""Grounding of facts and counts into a `FactorGraph`, with unit propagation.

Formulas that differ only in their ground atoms share a template. A template's groundings come from a relational join,
are partitioned by what the evidence says of their atoms, and each partition becomes one group with one truth table.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError, Position
from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.logic import Apply, Atom, Count, Equal, Formula, Individual, Member, Term, Variable
from fomaxent.core.row_array import to_row_array
from fomaxent.core.world_space import CountingProblem, Indices
from fomaxent.grounding.bindings import Bindings
from fomaxent.grounding.cubes import merge_cubes
from fomaxent.grounding.entries import MEMORY_FIX, EntryIndex, iter_scope_classes
from fomaxent.grounding.evidence import UnitFact, split_clauses, split_facts
from fomaxent.grounding.factor_graph import NO_FEATURE, FactorGraph, FactorGroup
from fomaxent.grounding.gate_builder import GateBuilder
from fomaxent.grounding.grounder import has_function
from fomaxent.grounding.limits import Budget
from fomaxent.grounding.templates import group_by_template
from fomaxent.language.truth_tables import evaluate_formula

GROUNDING_BYTES = 60  # for each array element, at the peak
MAX_GROUNDINGS = 100_000_000  # array elements in all
# A formula whose table would exceed one of these is grounded as gates.
_MAX_LEAVES = 32
_MAX_ARITY = 12  # leaves that the evidence leaves open
_MAX_TABLE_CELLS = 2**24
_MAX_PROPAGATION_ROUNDS = 6  # unit constraints that are found later stay in the graph
_NO_COUNT = Count((), logic.FALSE)

type _Partition = tuple[Indices, Indices, NDArray[np.bool_]]  # rows, their scopes, and the truth table over a scope


def ground_factor_graph(job: CountingProblem, max_groundings: int = MAX_GROUNDINGS) -> FactorGraph:
    """Return the graph of the job's facts and features, without the entries that unit propagation decides."""
    closed, units, rules = split_facts(job.facts)
    entries = EntryIndex(job.vocabulary, closed, max_groundings // 2)
    stated = [(entries.find_entries(unit.symbol, _get_columns(unit, entries)), unit.value) for unit in units]
    facts = rules if _fix_entries(entries, stated) else [logic.FALSE]
    # Evidence goes first, so that the rules are grounded only where it leaves them open.
    evidence = [fact for fact in facts if sum(isinstance(node, Atom | Apply) for node in logic.walk_tree(fact)) == 1]
    implied = _GraphBuilder(entries, evidence, job.sources, max_groundings).list_units()
    for _ in range(1 + _MAX_PROPAGATION_ROUNDS):
        _fix_entries(entries, implied)
        builder = _GraphBuilder(entries, facts, job.sources, max_groundings)
        if not (implied := builder.list_units()):
            break
    return builder.build_graph(job.features)


def build_factor_graph(
    entries: EntryIndex,
    facts: Sequence[Formula],
    counts: Sequence[Count],
    sources: Mapping[Formula | Count, Position] | None = None,
    max_groundings: int = MAX_GROUNDINGS,
) -> FactorGraph:
    """Return the graph of `facts` and `counts` over the open `entries`; graphs on one index share those variables."""
    return _GraphBuilder(entries, facts, sources or {}, max_groundings).build_graph(counts)


def _get_columns(unit: UnitFact, entries: EntryIndex) -> Iterable[Any]:
    return unit.rows[0] if isinstance(unit.rows, tuple) else to_row_array(unit.rows, len(entries.shapes[unit.symbol])).T


def _fix_entries(entries: EntryIndex, evidence: Sequence[tuple[Any, int]]) -> bool:
    """Record `evidence`, which pairs an entry or an array of them with a value. Return whether it is consistent."""
    groups = [np.zeros(0, np.int64), *(np.ravel(group) for group, _ in evidence)]
    stated, values = np.concatenate(groups), np.repeat([0, *(x for _, x in evidence)], list(map(len, groups)))
    is_open = entries.codes[stated] >= 0
    entries.fix_values(stated[is_open], values[is_open])
    return np.array_equal(entries.codes[stated], ~values)


def _find_leaves(formula: Formula) -> Iterator[Term | Formula]:
    """Yield the terms and the subformulas that are the axes of the formula's truth table."""
    for leaf in logic.iter_leaves(formula):
        terms = (
            (leaf.left, leaf.right) if isinstance(leaf, Equal) else leaf.arguments if isinstance(leaf, Member) else ()
        )
        is_flat = has_function(terms) and not any(has_function(t.arguments) for t in terms if isinstance(t, Apply))
        yield from (term for term in terms if not isinstance(term, Individual)) if is_flat else (leaf,)


class _GraphBuilder:
    """Grounds the facts of one graph, and then its counts."""

    def __init__(
        self,
        entries: EntryIndex,
        facts: Sequence[Formula],
        sources: Mapping[Formula | Count, Position],
        max_groundings: int,
    ) -> None:
        self._entries, self._sources = entries, sources
        self._budget = Budget(max_groundings, "array elements", MEMORY_FIX)
        self._gates = GateBuilder(entries, self._budget)
        self._constraints: list[FactorGroup] = []
        self._factors: list[FactorGroup] = []
        self._constants = np.zeros(0)
        self._has_conflict = False
        clauses = [(Count(*clause), fact) for fact in facts for clause in split_clauses((), fact)]
        self._add_statements(clauses, is_hard=True)

    def list_units(self) -> list[tuple[Indices, int]]:
        """Return the entries that a unary constraint leaves one value, with that value. A conflict has none."""
        open_entries = self._entries.open_entries
        return [
            (open_entries[variables], int(group.tables.argmax()))
            for group in self._constraints
            if group.is_unit and not self._has_conflict
            if len(variables := group.scopes[group.scopes < len(open_entries)])
        ]

    def _add_statements(self, items: Sequence[tuple[Count, Formula | Count]], is_hard: bool) -> None:
        """`items` pairs each count with its key in the sources."""
        for template, indices, bindings in group_by_template(self._entries, [count for count, _ in items]):
            try:
                self._add_template(template, None if is_hard else indices, bindings)
            except DeclinedError as error:
                raise DeclinedError(error.message, self._sources.get(items[indices[0]][1]), error.fix) from None

    def _add_template(self, template: Count, features: Indices | None, outer: Bindings) -> None:
        """Add the groundings as counts toward `features`, by row of `outer`, or as hard constraints if it is None."""
        parents, bindings, repeats, default, tuple_count = self._gates.expand_quantifier(template, outer)
        if features is None:
            self._has_conflict |= not default and len(parents) * repeats < outer.size * tuple_count
        elif default:
            self._constants[features] += float(tuple_count) - float(repeats) * np.bincount(parents, None, outer.size)
        for rows, scopes, truth in self._partition_rows(template.body, bindings):
            if not truth.ndim:
                if features is None:
                    self._has_conflict |= not truth
                elif truth:
                    self._constants[features] += float(repeats) * np.bincount(parents[rows], None, outer.size)
                continue
            owners = [] if features is None or outer.size == 1 else [parents[rows]]
            kept, ranks = find_unique_rows([*owners, *scopes.T], len(rows))
            if features is None:
                self._constraints.append(FactorGroup(scopes[kept], truth[None], np.ones(len(kept))))
                continue
            counted = features[owners[0][kept]] if owners else features
            self._budget.charge(len(counted) * truth.size)
            tables = np.where(truth, counted.astype(np.int32).reshape(-1, *[1] * truth.ndim), NO_FEATURE)
            self._factors.append(FactorGroup(scopes[kept], tables, np.bincount(ranks) * float(repeats)))

    def _count_values(self, leaf: Term | Formula) -> int:
        if isinstance(leaf, Variable | Apply):
            return self._entries.vocabulary.sorts[self._gates.get_sort(leaf)].size
        return 2

    def _read_leaf(self, leaf: Term | Formula, bindings: Bindings) -> Indices:
        if isinstance(leaf, Variable | Individual):
            return ~bindings.read_term(leaf)
        if isinstance(leaf, Apply) or (isinstance(leaf, Atom) and not has_function(leaf.arguments)):
            return self._gates.read_codes(leaf, bindings)
        return self._gates.ground_codes(leaf, bindings)

    def _partition_rows(self, body: Formula, bindings: Bindings) -> Iterator[_Partition]:
        """Partition the groundings by the known values of their leaves, and by which leaves are one variable."""
        leaves = list(dict.fromkeys(_find_leaves(body)))
        sizes = list(map(self._count_values, leaves))
        codes = [self._read_leaf(leaf, bindings) for leaf in leaves] if len(leaves) <= _MAX_LEAVES else []
        open_sizes = [size for size, column in zip(sizes, codes, strict=False) if column.max(initial=-1) >= 0]
        if len(codes) < len(leaves) or len(open_sizes) > _MAX_ARITY or math.prod(open_sizes) > _MAX_TABLE_CELLS:
            leaves, sizes, codes = [body], [2], [self._gates.ground_codes(body, bindings)]
        for rows, shape, values, scopes in iter_scope_classes(codes, sizes, bindings.size):
            self._budget.charge(math.prod(shape))
            truth = np.broadcast_to(evaluate_formula(body, dict(zip(leaves, values, strict=True)).get), shape)
            is_read = [bool((truth != truth.take([0], axis)).any()) for axis in range(len(shape))]
            table = np.array(truth[tuple(slice(None) if read else 0 for read in is_read)])
            yield rows, scopes if all(is_read) else scopes[:, is_read], table

    def build_graph(self, counts: Sequence[Count]) -> FactorGraph:
        """Return the graph of the facts and `counts`, without the gates that no factor depends on."""
        entries, self._constants = self._entries, np.zeros(len(counts))
        self._factors, merged = merge_cubes(entries, counts, self._budget)
        self._add_statements([(_NO_COUNT if i in merged else x, x) for i, x in enumerate(counts)], is_hard=False)
        entry_count = len(entries.open_entries)
        is_live = np.arange(self._gates.variable_count) < entry_count
        for group in (*self._constraints, *self._factors):
            is_live[group.scopes] = True
        pruned = []
        for layer in reversed(self._gates.layers):
            if (is_kept := is_live[layer.outputs]).any():
                pruned.append(layer.select_gates(is_kept))
                is_live[pruned[-1].variables] = True
        numbers = np.cumsum(is_live) - 1
        layers = tuple(replace(x, outputs=numbers[x.outputs], variables=numbers[x.variables]) for x in reversed(pruned))
        constraints, factors = (
            tuple(groups if is_live.all() else (replace(group, scopes=numbers[group.scopes]) for group in groups))
            for groups in (self._constraints, self._factors)
        )
        cardinalities = np.append(entries.cardinalities, np.full(is_live[entry_count:].sum(), 2))
        return FactorGraph(entries, cardinalities, layers, constraints, factors, self._constants, self._has_conflict)
