"""The FO² sum one element at a time (domain recursion), for linear orders and for any constraint on degrees.

Each step sums over the pairs between one element, the pivot, and others that are known only by a histogram of their
types. Without an order, the pivot leaves the histogram: the type with the least residual degree goes first, and an
element's cell stays undecided until a pair depends on it, which keeps the histograms few. With an order, the pivot is
the next element and joins the histogram. An element that a successor atom may still test is held in a slot instead.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from fomaxent.core.index_arrays import expand_ranges
from fomaxent.core.logic import Atom
from fomaxent.engines.lifted.annotations import ElementGroup
from fomaxent.engines.lifted.budget import TooLargeError
from fomaxent.engines.lifted.cells import Cell
from fomaxent.engines.lifted.circuit import ONE, ZERO, Ints
from fomaxent.engines.lifted.element_types import DEAD, DISTANT, TypeAutomaton
from fomaxent.engines.lifted.fo2_theory import Fo2Theory
from fomaxent.engines.lifted.multinomial_sum import can_meet_limit
from fomaxent.engines.lifted.packed_trellis import STATES, PackedTrellis
from fomaxent.engines.lifted.pair_factors import build_limits_and_factors
from fomaxent.engines.lifted.power_series import Monomial
from fomaxent.engines.lifted.propositional_wmc import WmcCompiler

_MAX_ELEMENTS = 20_000
_MAX_SLOTS = 64
_MIN_ROWS_TO_MERGE = 2_000  # within a step
_ELEMENT_STEPS = 2
_BYTES_PER_BUDGET_ROW = 100
_FACTOR_BYTES = 24  # of one row


class _Outcome(NamedTuple):
    """One choice for an element: its new type, the index of the pivot's degree step, and the totals' increments."""

    target: int
    step: int
    increments: Monomial


type _Choices = dict[_Outcome, int]  # with the weight node of each


class _ChoiceTable:
    """A sequence of `_Choices` in compressed sparse row form."""

    def __init__(self, choices: Sequence[_Choices], total_count: int, states: Ints) -> None:
        self.lengths = np.array([*map(len, choices)], np.int64)
        self.starts = self.lengths.cumsum() - self.lengths
        rows = [(node, o.target, o.step, *o.increments) for each in choices for o, node in each.items()]
        matrix = np.array(rows, np.int64).reshape(len(rows), 3 + total_count)
        self.nodes, self.targets, self.steps = matrix[:, 0], matrix[:, 1], matrix[:, 2]
        self.increments = np.zeros((len(rows), states.shape[1]), states.dtype)  # by entry, to add to a whole state
        self.increments[:, states.shape[1] - total_count :] = matrix[:, 3:]
        self.has_increments = bool(self.increments.any())


@dataclass(frozen=True)
class _Transfer:
    """An outcome that any number of the elements in one histogram column can take. Arrays are by the pivot's type."""

    outcome: _Outcome
    weights: Ints | None  # None if each is 1
    max_counts: Ints
    is_forced: Ints | None  # whether no later outcome is possible, so all the remaining elements take it; None if never


def compile_incremental_sum(
    theory: Fo2Theory, wmc: WmcCompiler, patterns: Sequence[Atom], groups: Mapping[ElementGroup, Sequence[Cell]]
) -> int:
    if (size := sum(group.size for group in groups)) > _MAX_ELEMENTS:
        raise TooLargeError(
            f"an order or a degree constraint ranges over {size:,} elements; the limit is {_MAX_ELEMENTS:,}"
        )
    wmc.circuit.budget.spend_steps(_ELEMENT_STEPS * size)
    automaton = TypeAutomaton(theory, wmc, patterns, [cell for cells in groups.values() for cell in cells])
    if theory.order:
        return _OrderedSum(automaton, groups).compile_sum()
    return _UnorderedSum(automaton, groups).compile_sum()


class _IncrementalSum:
    """The steps that both directions share. A state has the histogram first, and the pivot's type and totals last.

    A histogram column is a mixture of types, `columns[i]`. The first columns are the types themselves.
    """

    def __init__(self, automaton: TypeAutomaton, groups: Mapping[ElementGroup, Sequence[Cell]]) -> None:
        self.automaton, self.groups, self.theory, self.circuit = automaton, groups, automaton.theory, automaton.circuit
        self.size, self.type_count = sum(group.size for group in groups), len(automaton.types)
        self.no_increments = (0,) * self.theory.total_count
        self.columns: list[_Choices] = [{_Outcome(t, 0, self.no_increments): ONE} for t in range(self.type_count)]
        self.limits, self.factors = build_limits_and_factors(self.circuit, self.theory, [])
        self.pivot_column = -1 - self.theory.total_count
        self._pivot_tables: dict[int, Ints] = {}
        self._previous_rows = self.circuit.budget.rows

    def _sum_choices(self, weighted: Sequence[tuple[_Outcome, int]]) -> _Choices:
        grouped: dict[_Outcome, list[int]] = {}
        for outcome, node in weighted:
            if outcome.target != DEAD:
                grouped.setdefault(outcome, []).append(node)
        return {outcome: self.circuit.sum_nodes(nodes) for outcome, nodes in grouped.items()}

    def _list_cell_choices(self, cells: Sequence[Cell]) -> _Choices:
        totals = range(self.theory.total_count)
        outcomes = (
            _Outcome(self.automaton.get_cell_type(cell), 0, tuple(cell.increments.get(n, 0) for n in totals))
            for cell in cells
        )
        return self._sum_choices([(outcome, cell.weight) for outcome, cell in zip(outcomes, cells, strict=True)])

    def _list_pair_choices(self, element_type: int, pivot_projection: int, distance: int) -> _Choices:
        automaton = self.automaton
        terms = automaton.terms[distance][automaton.type_projections[element_type]][pivot_projection]
        targets = automaton.transitions[:, element_type].tolist()
        return self._sum_choices(
            [
                (_Outcome(targets[automaton.steps.index(own)], automaton.steps.index(step), increments), node)
                for (own, step, increments), node in terms.items()
            ]
        )

    def _get_pivot_table(self, step: int) -> Ints:
        """Return the pivot's type after k pairs that each add `step` to its degrees, by k and by its type before."""
        if step not in self._pivot_tables:
            table = np.append(np.arange(self.type_count), DEAD)[None]
            while len(table) <= self.size and table[-1].max() != DEAD:
                table = np.vstack((table, self.automaton.transitions[step][table[-1]][table]))
            self._pivot_tables[step] = table[: self.size + 1]
        return self._pivot_tables[step]

    def _build_transfers(self, column: int) -> tuple[list[_Transfer], Ints]:
        """Return the outcomes that change a state and, by the pivot's type, the weight of the one that does not."""
        projections = self.automaton.type_projections
        weights: dict[_Outcome, Ints] = {}
        null_weights = np.full(len(self.automaton.projections), ZERO)
        for projection in range(len(null_weights)):
            weighted = []
            for member, weight in self.columns[column].items():
                for outcome, node in self._list_pair_choices(member.target, projection, DISTANT).items():
                    if outcome == (member.target, 0, self.no_increments):
                        null_weights[projection] = node
                    else:
                        increments = tuple(a + b for a, b in zip(member.increments, outcome.increments, strict=True))
                        weighted.append(
                            (outcome._replace(increments=increments), self.circuit.multiply_nodes(weight, node))
                        )
            for outcome, node in self._sum_choices(weighted).items():
                weights.setdefault(outcome, np.full(len(null_weights), ZERO))[projection] = node
        transfers, is_last = [], null_weights[projections] == ZERO
        for outcome, nodes in weights.items():
            max_counts = ((self._get_pivot_table(outcome.step)[1:] != DEAD).sum(axis=0)) * (nodes[projections] != ZERO)
            own, is_forced = nodes[projections], is_last & (max_counts > 0)
            is_weighted = (own[max_counts > 0] != ONE).any()
            forced = is_forced if is_forced.any() else None
            transfers.append(_Transfer(outcome, own if is_weighted else None, max_counts, forced))
            is_last = is_last & (max_counts == 0)
        return transfers[::-1], null_weights[projections]

    def _create_table(self, counts: Sequence[int]) -> None:
        """Start from the state that has the histogram and then `counts`, from column `type_count`."""
        self.transfers = [self._build_transfers(column) for column in range(len(self.columns))]
        # An element that moves to a column that the pivot has yet to visit waits in a buffer column.
        targets = {
            transfer.outcome.target
            for column, (transfers, _) in enumerate(self.transfers)
            for transfer in transfers
            if transfer.outcome.target >= column
        }
        self.buffers = {target: self.type_count + len(counts) + i for i, target in enumerate(sorted(targets))}
        bound = max(self.size, self.type_count)
        for total, (least, most) in enumerate(self._bound_totals(self.size)):
            if (high := self.limits.get(total, (None, None))[1]) is not None:  # which one step at most can exceed
                most = min(most, abs(high) - least + self.size * sum(self._increment_ranges[total][1::2]))
            bound = max(bound, most - least)
        if bound >= 2**61:
            raise TooLargeError(f"a linear combination of counts can reach {bound:,}; the limit is 2^61")
        dtype = np.min_scalar_type(-2 * bound - 2)
        width = self.type_count + len(counts) + len(targets) + 1 + self.theory.total_count
        state = np.zeros(width + -width % (8 // dtype.itemsize), dtype)
        state[self.type_count : self.type_count + len(counts)] = counts
        self.trellis = PackedTrellis(self.circuit, state)
        self._row_cost = max(1, (state.nbytes + _FACTOR_BYTES) / _BYTES_PER_BUDGET_ROW)
        self._has_null_weights = [bool((null_weights != ONE).any()) for _, null_weights in self.transfers]

    @cached_property
    def _increment_ranges(self) -> list[tuple[int, int, int, int]]:
        """For each total, the least and greatest increment of one cell and of one pair, with 0 among them."""
        cells = [cell for own in self.groups.values() for cell in own]
        pairs = {key[2] for table in self.automaton.terms.values() for row in table for terms in row for key in terms}
        ranges = []
        for total in range(self.theory.total_count):
            by_cell, by_pair = [0, *(c.increments.get(total, 0) for c in cells)], [0, *(p[total] for p in pairs)]
            ranges.append((min(by_cell), max(by_cell), min(by_pair), max(by_pair)))
        return ranges

    def _count_remaining_pairs(self, remaining: int) -> int:
        return remaining * (remaining - 1) // 2

    def _bound_totals(self, remaining: int) -> list[tuple[int, int]]:
        """Return bounds on what the last `remaining` steps add to each total."""
        pairs = self._count_remaining_pairs(remaining)
        return [(a * remaining + c * pairs, b * remaining + d * pairs) for a, b, c, d in self._increment_ranges]

    @property
    def states(self) -> Ints:
        return self.trellis.columns[STATES]

    def _require_rows(self, row_count: int) -> None:
        self.circuit.budget.require_rows(row_count * self._row_cost)

    def _branch_rows(self, low: Ints, lengths: Ints) -> Ints:
        if not np.count_nonzero(lengths - 1):
            return low
        self._require_rows(int(np.add.reduce(lengths)))
        rows, values = expand_ranges(low, lengths)
        self.trellis.select_rows(rows)
        return values

    def _branch_on_choices(self, choices: _ChoiceTable, keys: Ints) -> Ints:
        """Branch each row on the entries of `choices` at its key, and return the index of each new row's entry."""
        entries = self._branch_rows(choices.starts.take(keys), choices.lengths.take(keys))
        self.trellis.multiply_last_rows(choices.nodes.take(entries))
        if choices.has_increments:
            self.states[:] += choices.increments.take(entries, 0)
        return entries

    def _pair_with_histogram(self) -> None:
        """Sum over the pairs between the pivot and the elements of the histogram."""
        trellis = self.trellis
        # The union of the states' bits, by machine words.
        union: Ints = np.array([np.bitwise_or.reduce(word) for word in self.states.view(np.uint64).T])
        is_occupied = [
            count and (transfers or has_null_weights)
            for count, (transfers, _), has_null_weights in zip(
                union.view(self.states.dtype).tolist(), self.transfers, self._has_null_weights, strict=False
            )
        ]
        for column, (transfers, null_weights) in enumerate(self.transfers):
            if is_occupied[column]:
                for transfer in transfers:
                    self._apply_transfer(column, transfer)
                if self._has_null_weights[column]:
                    pivots, counts = self.states[:, self.pivot_column], self.states[:, column]
                    trellis.filter_rows((null_weights.take(pivots) != ZERO) | (counts == 0))
                    self.trellis.multiply_last_rows(
                        null_weights.take(self.states[:, self.pivot_column]), self.states[:, column]
                    )
            if (buffer := self.buffers.get(column)) is not None:
                self.states[:, column] += self.states[:, buffer]
                self.states[:, buffer] = 0
            if len(trellis) > max(_MIN_ROWS_TO_MERGE, 3 * trellis.merged_count) and any(is_occupied[column + 1 :]):
                self.trellis.merge_rows()

    def _apply_transfer(self, column: int, transfer: _Transfer) -> None:
        trellis, states, (target, step, increments) = self.trellis, self.states, transfer.outcome
        pivots, available = states[:, self.pivot_column], states[:, column]
        high = np.minimum(available, transfer.max_counts.take(pivots))
        # The rows in which no element moves stay. If that is impossible, the null outcome's weight removes them.
        if transfer.is_forced is not None:
            high[transfer.is_forced.take(pivots) & (high < available)] = 0
        if not len(rows := (high > 0).nonzero()[0]):  # `nonzero` is far faster on Booleans
            return
        lengths = high.take(rows)
        low = np.minimum(lengths, 1)
        if transfer.is_forced is not None:
            low = np.where(transfer.is_forced.take(pivots[rows]), lengths, low)
            lengths += 1 - low
        self._require_rows(len(states) + (copy_count := int(np.add.reduce(lengths))))
        moved = low
        if copy_count > len(rows):
            indices, moved = expand_ranges(low, lengths)
            rows = rows.take(indices)
        states = trellis.append_copies(rows)
        pivots, available = states[:, self.pivot_column], states[:, column]
        self.trellis.multiply_by_binomials(available, moved)
        if transfer.weights is not None:
            self.trellis.multiply_last_rows(transfer.weights.take(pivots), moved)
        if step:
            pivots[:] = self._get_pivot_table(step).take(moved * (self.type_count + 1) + pivots)
        moved = moved.astype(states.dtype)
        available -= moved
        states[:, target if target < column else self.buffers[target]] += moved
        for total, increment in enumerate(increments):
            if increment:
                states[:, self.pivot_column + 1 + total] += moved * increment

    def _finish_step(self, remaining: int, partner_count: int) -> None:
        """Drop the states that `remaining` steps, with `partner_count` pairs for each element, cannot complete."""
        trellis, budget = self.trellis, self.circuit.budget
        self.states[:, self.pivot_column] = 0
        columns = (self.automaton.min_partner_counts[:-1] > partner_count).nonzero()[0]
        conditions = [self.states[:, column] == 0 for column in columns.tolist()]
        for total, (least, most) in enumerate(self._bound_totals(remaining)):
            low, high = self.limits.get(total, (None, None))
            values = self.states[:, self.pivot_column + 1 + total]
            conditions.append(can_meet_limit(values, least, most, (low, high)))
            if high is None and low is not None and (is_met := values > low - least).any():
                values[is_met] = max(low - least, self._bound_totals(self.size)[total][0])
        if conditions:
            trellis.filter_rows(reduce(np.logical_and, conditions))
        trellis.merge_rows()
        # The mean cost of the remaining steps is seldom under a tenth of this one's, so a hopeless sum stops early.
        budget.require_rows((budget.rows - self._previous_rows) * remaining / 10)
        self._previous_rows = budget.rows

    def _sum_final_states(self) -> int:
        columns = self.states[:, self.pivot_column :].astype(np.int64).T
        totals: dict[Hashable, Ints] = {frozenset(): columns[0], **dict(enumerate(columns[1:]))}
        for factor in self.factors:
            self.trellis.apply_factor(factor, totals.__getitem__)
        return int(self.trellis.build_nodes()[0])


class _UnorderedSum(_IncrementalSum):
    def compile_sum(self) -> int:
        splits = [self._add_mixtures(cells) for cells in self.groups.values()]
        sizes = (g.size * (column == own[0]) for g, own in zip(self.groups, splits, strict=True) for column in own)
        self._create_table(list(sizes))
        trellis = self.trellis
        for first, *others in splits:
            for column in others:
                moved = self._branch_rows(np.zeros(len(trellis), int), self.states[:, first].astype(np.int64) + 1)
                self.trellis.multiply_by_binomials(self.states[:, first], moved)
                self.states[:, first] -= moved
                self.states[:, column] = moved
        members = _ChoiceTable(self.columns, self.theory.total_count, self.states)
        for remaining in reversed(range(self.size)):
            sources = (self.states[:, : len(self.columns)] > 0).argmax(axis=1)
            self.states[np.arange(len(trellis)), sources] -= 1
            entries = self._branch_on_choices(members, sources)
            self.states[:, self.pivot_column] = members.targets[entries]
            self._pair_with_histogram()
            trellis.filter_rows(self.automaton.min_partner_counts[self.states[:, self.pivot_column]] == 0)
            self._finish_step(remaining, max(0, remaining - 1))
        return self._sum_final_states()

    def _add_mixtures(self, cells: Sequence[Cell]) -> range:
        """Add a column for each set of `cells` whose pairs have equal weights as long as they change no state."""
        mixtures: dict[Hashable, list[tuple[_Outcome, int]]] = {}
        for outcome, weight in self._list_cell_choices(cells).items():
            null = _Outcome(target := int(self.automaton.merged_types[outcome.target]), 0, self.no_increments)
            nodes = (
                self._list_pair_choices(target, projection, DISTANT).get(null, ZERO)
                for projection in range(len(self.automaton.projections))
            )
            key = tuple(map(self.circuit.get_fingerprint, nodes))
            mixtures.setdefault(key, []).append((outcome._replace(target=target), weight))
        self.columns += map(self._sum_choices, mixtures.values())
        return range(len(self.columns) - len(mixtures), len(self.columns))


class _OrderedSum(_IncrementalSum):
    def _count_remaining_pairs(self, remaining: int) -> int:
        return remaining * (self.size - remaining) + super()._count_remaining_pairs(remaining)

    def compile_sum(self) -> int:
        order, automaton, groups = self.theory.order, self.automaton, list(self.groups)
        assert order is not None
        # The elements of other sorts come first, in a fixed sequence.
        sequence = [index for index, group in enumerate(groups) if group.sort != order.sort for _ in range(group.size)]
        distances = [distance for distance in order.distances if distance < self.size - len(sequence)]
        spans = (min(distance, self.size - len(sequence) - distance) for distance in distances)
        if (slot_count := min(sum(spans), max(distances, default=0))) > _MAX_SLOTS:
            raise TooLargeError(
                f"successor atoms need the cells of {slot_count} elements at once; the limit is {_MAX_SLOTS}"
            )
        self._create_table([group.size * (group.sort == order.sort) for group in groups] + [0] * slot_count)
        trellis, first_slot = self.trellis, self.type_count + len(groups)
        total_count = self.theory.total_count
        cells = _ChoiceTable([self._list_cell_choices(own) for own in self.groups.values()], total_count, self.states)
        projections = range(len(automaton.projections))
        pair_tables = {
            distance: _ChoiceTable(
                [self._list_pair_choices(t, p, distance) for t in range(self.type_count) for p in projections],
                total_count,
                self.states,
            )
            for distance in automaton.terms
        }
        free_slots, slots = list(range(first_slot, first_slot + slot_count)), dict[int, int]()

        def is_tested_later(position: int, current: int) -> bool:
            return position >= len(sequence) and any(current < position + d < self.size for d in distances)

        for current in range(self.size):
            sources = np.full(len(trellis), sequence[current]) if current < len(sequence) else self._choose_group()
            entries = self._branch_on_choices(cells, sources)
            self.states[:, self.pivot_column] = cells.targets[entries]
            for position, slot in slots.items():
                self._pair_with_slot(slot, pair_tables.get(current - position, pair_tables[DISTANT]))
            self._pair_with_histogram()
            for position in [position for position in slots if not is_tested_later(position, current)]:
                free_slots.append(slots.pop(position))
                self._move_to_histogram(free_slots[-1])
            if is_tested_later(current, current):
                slots[current] = free_slots.pop()
                self.states[:, slots[current]] = self.states[:, self.pivot_column]
            else:
                self._move_to_histogram(self.pivot_column)
            self._finish_step(self.size - 1 - current, self.size - 1 - current)
        # The sum is over sequences of groups; the elements of a group can fill its positions in any order.
        sizes = np.array([group.size for group in groups if group.sort == order.sort])
        permutations = self.circuit.add_quotients(sizes, np.zeros_like(sizes), np.zeros_like(sizes)).tolist()
        return self.circuit.multiply_nodes(self._sum_final_states(), *permutations)

    def _choose_group(self) -> Ints:
        """Branch on the group of the next element, among the groups that have elements left."""
        trellis = self.trellis
        sources = self._branch_rows(np.zeros(len(trellis), int), np.full(len(trellis), len(self.groups)))
        is_available = np.ones(len(trellis), bool)
        for index in range(len(self.groups)):
            counts = self.states[:, self.type_count + index]
            counts -= sources == index
            is_available &= counts >= 0
        trellis.filter_rows(is_available)
        return sources[is_available]

    def _pair_with_slot(self, slot: int, choices: _ChoiceTable) -> None:
        automaton, trellis = self.automaton, self.trellis
        pivot_projections = automaton.type_projections.take(self.states[:, self.pivot_column])
        keys = self.states[:, slot].astype(np.int64) * len(automaton.projections) + pivot_projections
        entries = self._branch_on_choices(choices, keys)
        self.states[:, slot] = choices.targets.take(entries)
        if self.theory.degrees:
            pivots = automaton.transitions[choices.steps.take(entries), self.states[:, self.pivot_column]]
            self.states[:, self.pivot_column] = pivots
            trellis.filter_rows(pivots != DEAD)

    @cached_property
    def _max_distinct_counts(self) -> Ints:
        """By type, the count beyond which no later pair can tell a difference; -1 if no element may have that type."""
        counts = np.full(self.type_count, self.size)
        for column, (transfers, null_weights) in enumerate(self.transfers):
            if self.automaton.min_partner_counts[column] and all(t.outcome.target == column for t in transfers):
                counts[column] = -1
            elif not transfers and np.isin(null_weights, (ZERO, ONE)).all():
                counts[column] = int((null_weights == ZERO).any())
        return counts

    def _move_to_histogram(self, column: int) -> None:
        trellis, limits = self.trellis, self._max_distinct_counts
        if limits.min() < 0:
            trellis.filter_rows(limits[self.automaton.merged_types[self.states[:, column]]] >= 0)
        if limits.max() > 0:
            indices = np.arange(len(trellis)), self.automaton.merged_types[self.states[:, column]]
            self.states[indices] = np.minimum(self.states[indices] + 1, limits[indices[1]])
        self.states[:, column] = 0
