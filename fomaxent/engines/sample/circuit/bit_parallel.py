"""A circuit as arrays, evaluated for many worlds at once: each bit of a word belongs to one world.

A table has two rows for each node, its value and then its complement, so a literal is a row. Node 0 is true.
A count is a constant plus a weighted sum of terms, and a term is a short conjunction of rows.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fomaxent.core.bit_arrays import pack_rows, unpack_rows
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.sample.arrays import WORD, Bits, Values, evaluate_in_batches, expand_csr_rows, select_value_type
from fomaxent.grounding import AndGate, BooleanCircuit, GroundCount, IffGate, ThresholdGate, ValueGate, get_inputs

TRUE_ROW, FALSE_ROW = 0, 1
_MAX_TERM_LENGTH = 6
_CHUNKS = np.array([1, 4, 8, 16, 32, 64, 128, 248])  # how many like terms are added as bytes before they become floats
_CELLS = 30_000_000  # terms times worlds, evaluated at once
_MAX_EXACT_INTEGER = 2**53


def pad_conjunctions(rows: Sequence[Sequence[int]]) -> Indices:
    """Conjunctions of different lengths as one array."""
    lengths = np.fromiter(map(len, rows), np.intp, len(rows))
    result = np.full((len(rows), lengths.max(initial=1)), TRUE_ROW, np.intp)
    result[np.arange(result.shape[1]) < lengths[:, None]] = list(itertools.chain.from_iterable(rows))
    return result


class TermSums:
    """For each owner, Σ weight[column] · coefficient · term over the terms that it owns."""

    def __init__(self, rows: Indices, owner: Indices, column: Indices, coefficient: Floats, owners: int) -> None:
        order = np.lexsort((coefficient, column, owner))
        owner, column, coefficient = owner[order], column[order], coefficient[order]
        starts_run = np.ones(len(order), bool)
        starts_run[1:] = (owner[1:] != owner[:-1]) | (column[1:] != column[:-1]) | (coefficient[1:] != coefficient[:-1])
        starts = np.flatnonzero(starts_run)
        run = starts_run.cumsum() - 1
        # A chunk costs about as much as a dozen terms; padding it costs what terms do.
        chunks = -(-np.bincount(run) // _CHUNKS[:, None])
        chunk = _CHUNKS[np.argmin(chunks.sum(axis=1) * (_CHUNKS + 12))]
        slot = (np.arange(len(order)) - starts[run]) % chunk
        first = slot == 0
        width = max(1, int(rows.any(axis=0).sum()))
        self._rows = np.full((width, chunk, int(first.sum())), FALSE_ROW, np.intp)
        self._rows[:, slot, first.cumsum() - 1] = rows[order, :width].T
        self._column = column[first, None]
        ends = np.searchsorted(owner[first], np.arange(owners + 1))
        self._matrix = csr_array((coefficient[first], np.arange(ends[-1]), ends), shape=(owners, ends[-1]))
        self.cost = self._rows[0].size + self._rows.size // 8 + 12 * int(ends[-1])

    def __call__(self, table: Bits, weights: Floats | None = None) -> Floats:
        terms = table.take(self._rows, axis=0)
        held = unpack_rows(np.bitwise_and.reduce(terms) if len(terms) > 1 else terms[0]).view(np.uint8)
        counts = np.add.reduce(held, dtype=np.uint8) if len(held) > 1 else held[0]
        sums: Floats = self._matrix @ (counts.astype(np.float64) if weights is None else counts * weights[self._column])
        return sums


@dataclass(frozen=True)
class GateLayer:
    """Gates of one kind, none of which reads another."""

    outputs: Indices
    reads: Indices | TermSums
    bounds: Floats | None  # of thresholds
    is_iff: bool
    cost: int

    def evaluate_gates(self, table: Bits) -> None:
        if isinstance(self.reads, TermSums):
            assert self.bounds is not None
            sums = self.reads(table)
            write_rows(table, self.outputs, pack_rows((sums >= self.bounds[0]) & (sums <= self.bounds[1])))
        elif self.is_iff:
            write_rows(table, self.outputs, ~np.bitwise_xor.reduce(table.take(self.reads, axis=0)))
        else:
            write_rows(table, self.outputs, np.bitwise_and.reduce(table.take(self.reads, axis=0)))


def write_rows(table: Bits, rows: Indices, bits: Bits) -> None:
    table[rows] = bits
    table[rows + 1] = ~bits


class BitParallelCircuit:
    """Some counts over a circuit's variables. Count i is column i."""

    def __init__(self, circuit: BooleanCircuit, counts: Sequence[GroundCount]) -> None:
        self.sizes = np.array([len(values) for values in circuit.ranges], np.intp)
        terms = self._split_terms(circuit, counts)
        cone = circuit.find_cone(itertools.chain.from_iterable(terms))
        leaves = [(index, gate) for index in cone if isinstance(gate := circuit.gates[index], ValueGate)]
        inner = [(index, gate) for index in cone if not isinstance(gate := circuit.gates[index], ValueGate)]
        self.gates = [index for index, _ in (*leaves, *inner)]  # the circuit's gate for each node after the first
        self.node_count, self.first_inner = 1 + len(self.gates), 1 + len(leaves)
        row = {sign * index: 2 * node + (sign < 0) for node, index in enumerate(self.gates, 1) for sign in (1, -1)}
        self.leaf_variable = np.array([leaf.variable for _, leaf in leaves], np.intp)
        self.leaf_value = np.array([circuit.ranges[v].index(value) for _, (v, value) in leaves], self.value_type)
        self.terms = pad_conjunctions([[row[literal] for literal in term] for term in terms])
        self._index_inputs([gate for _, gate in inner], row)
        self._layers = self.build_layers(np.arange(self.first_inner, self.node_count), lambda rows: rows)
        self._totals = TermSums(self.terms, self.column, self.column, self.coefficient, len(counts))
        self.cost = len(leaves) + self._totals.cost + 8 * len(counts) + sum(layer.cost for layer in self._layers)

    @property
    def value_type(self) -> type[np.signedinteger[Any]]:
        return select_value_type(self.sizes)

    def _split_terms(self, circuit: BooleanCircuit, counts: Sequence[GroundCount]) -> list[Sequence[int]]:
        """A short conjunction, or the complement of one, needs no node of its own."""
        terms: list[Sequence[int]] = []
        coefficients: list[int] = []
        constants = []
        for constant, literals in counts:
            check_deadline()
            _require_exact(constant + sum(literals.values()))
            for literal, multiplicity in literals.items():
                parts = list(itertools.islice(circuit.iter_conjuncts(abs(literal)), _MAX_TERM_LENGTH + 1))
                opened = 1 < len(parts) <= _MAX_TERM_LENGTH
                terms.append(parts if opened else (literal,))
                coefficients.append(-multiplicity if opened and literal < 0 else multiplicity)
                constant += multiplicity * (coefficients[-1] < 0)
            constants.append(constant)
        self.constants = np.array(constants, np.float64)
        self.column = np.repeat(np.arange(len(counts)), [len(count.literals) for count in counts])
        self.coefficient = np.array(coefficients, np.float64)
        return terms

    def _index_inputs(self, gates: Sequence[Any], row: dict[int, int]) -> None:
        """The inner nodes' inputs, in compressed rows, and a key that is the same for the gates of one layer."""
        reads = [[row[literal] for literal in get_inputs(gate)] for gate in gates]
        self.starts = np.cumsum([0] * (self.first_inner + 1) + list(map(len, reads)))
        self.reads = np.fromiter(itertools.chain.from_iterable(reads), np.intp)
        self._multiplicities = np.ones(len(self.reads))
        self._bounds = np.zeros((2, self.node_count))
        self.levels = [0] * self.first_inner
        self._keys = np.zeros(self.node_count, np.intp)
        for node, (gate, rows) in enumerate(zip(gates, reads, strict=True), self.first_inner):
            self.levels.append(1 + max(self.levels[source >> 1] for source in rows))
            kind = 2 + len(rows).bit_length() // 2 if isinstance(gate, AndGate) else int(isinstance(gate, IffGate))
            self._keys[node] = 64 * self.levels[-1] + kind
            if isinstance(gate, ThresholdGate):
                _require_exact(sum(multiplicity for multiplicity, _ in gate.terms))
                self._multiplicities[self.starts[node] : self.starts[node + 1]] = [
                    multiplicity for multiplicity, _ in gate.terms
                ]
                self._bounds[:, node] = gate.low, gate.high

    def build_layers(self, nodes: Indices, map_rows: Callable[[Indices], Indices]) -> list[GateLayer]:
        """The layers that compute these inner nodes, with each row read or written where `map_rows` puts it."""
        layers = []
        keys = self._keys[nodes]
        for key in np.unique(keys):
            members = nodes[keys == key]
            owner, entries = expand_csr_rows(self.starts, members)
            rows, outputs = map_rows(self.reads[entries]), map_rows(2 * members)
            if key % 64 == 0:
                sums = TermSums(rows[:, None], owner, owner, self._multiplicities[entries], len(members))
                layers.append(GateLayer(outputs, sums, self._bounds[:, members, None], False, sums.cost))
                continue
            slots = entries - self.starts[members][owner]
            reads = np.full((slots.max() + 1, len(members)), TRUE_ROW, np.intp)
            reads[slots, owner] = rows
            layers.append(GateLayer(outputs, reads, None, bool(key % 64 == 1), reads.size // 4 + len(members)))
        return layers

    def build_table(self, values: Values, copies: int = 1) -> Bits:
        """Every node in these worlds, whose number is a multiple of 64; then room for more copies of the nodes."""
        table = np.zeros((2 * self.node_count * copies, values.shape[1] // WORD), np.uint64)
        table[TRUE_ROW] = ~table[FALSE_ROW]
        write_rows(
            table, 2 * np.arange(1, self.first_inner), pack_rows(values[self.leaf_variable] == self.leaf_value[:, None])
        )
        for layer in self._layers:
            layer.evaluate_gates(table)
        return table

    def compute_totals(self, table: Bits) -> Floats:
        """Counts by worlds."""
        return self._totals(table) + self.constants[:, None]

    def evaluate_counts(self, values: Values, sums: Any = None) -> Floats:
        """The counts, or the matrix `sums` times them, in any number of worlds, in bounded memory."""

        def evaluate_batch(part: Values) -> Floats:
            padded = np.pad(part, ((0, 0), (0, -part.shape[1] % WORD)))
            totals = self.compute_totals(self.build_table(padded))[:, : part.shape[1]]
            return totals if sums is None else sums @ totals

        return evaluate_in_batches(evaluate_batch, values, WORD * max(1, _CELLS // (WORD * (self.cost + 1))))


def _require_exact(total: int) -> None:
    if total > _MAX_EXACT_INTEGER:
        raise DeclinedError(
            "a count or a sum in the base can exceed 2^53, the limit of the sampler's floating-point addition"
        )
