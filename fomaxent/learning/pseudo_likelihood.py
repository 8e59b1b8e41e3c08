"""Besag's pseudo-likelihood of one state of a `FactorGraph`: the product of its units' conditional probabilities.

A unit is a variable; or, where a hard constraint forbids changing one alone, a one-hot set or a tied pair. A move
takes a unit from its observed state to another, and only the factors that it touches are read.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fomaxent.core.deadline import check_deadline
from fomaxent.core.numerics import compute_segment_softmax
from fomaxent.core.world_space import Floats, Indices
from fomaxent.grounding.factor_graph import FactorGraph, FactorGroup


class PseudoLikelihood:
    """The negative log pseudo-likelihood of `state`, which has a value for each open entry, as a function of θ.

    `is_frozen` marks the features that vary only by moves that a constraint on several variables forbids.
    """

    def __init__(self, graph: FactorGraph, state: Indices) -> None:
        self._graph, self._state = graph, graph.complete_states(state[:, None])[:, 0]
        units, steps = self._list_moves(len(state))
        self._steps = self._propagate_gates(steps)  # moves by variables: the new value minus the observed one
        is_allowed, is_tried = np.ones(len(units), bool), np.ones(len(units), bool)
        for group in graph.constraints:
            moves, _, _, cells = self._read_changes(group)
            is_allowed[moves[~cells]] = False
            if group.scopes.shape[1] == 1 and group.scopes.max(initial=0) < len(state):
                is_tried[moves[~cells]] = False
        changes = sparse.csr_array((len(units), len(graph.constants) + 1))  # the first column is for NO_FEATURE
        for group in graph.factors:
            moves, factors, before, after = self._read_changes(group)
            for cells, sign in ((after, 1), (before, -1)):
                changes += sparse.csr_array((sign * group.multiplicities[factors], (moves, cells + 1)), changes.shape)
        changes = changes[:, 1:]
        self.is_frozen: NDArray[np.bool_] = (is_tried @ abs(changes) > 0) & (is_allowed @ abs(changes) == 0)
        # Each unit's first row is its observed state, which changes no count.
        moves = np.flatnonzero(is_allowed)[np.argsort(units[is_allowed], kind="stable")]
        ranks = np.unique(units[moves], return_inverse=True)[1]
        move_counts = np.bincount(ranks)
        self._segments = np.arange(len(move_counts)).repeat(move_counts + 1)
        self._starts = np.cumsum(move_counts + 1) - move_counts - 1
        placement = np.ones(len(moves)), (np.arange(len(moves)) + ranks + 1, moves)
        self._changes = sparse.csr_array(placement, (len(self._segments), len(units))) @ changes

    def _list_moves(self, entry_count: int) -> tuple[Indices, Any]:
        """Return each move's unit, and its steps as a sparse array of moves by variables."""
        graph, state = self._graph, self._state
        sizes = graph.cardinalities[:entry_count]
        variables = np.arange(entry_count).repeat(sizes - 1)
        shifts = 1 + np.arange(len(variables)) - (np.cumsum(sizes - 1) - (sizes - 1))[variables]
        steps = (state[variables] + shifts) % sizes[variables] - state[variables]
        # A pair move negates two Boolean variables.
        units, pairs, unit_count = [variables], [np.zeros((0, 2), np.int64)], entry_count
        for group in graph.constraints:
            if group.tables.shape[1:] == (2, 2) and np.array_equal(group.tables, group.tables[:, ::-1, ::-1]):
                pairs.append(np.unique(np.sort(group.scopes[(group.scopes < entry_count).all(axis=1)]), axis=0))
                units.append(unit_count + np.arange(len(pairs[-1])))
                unit_count += len(pairs[-1])
        for layer in graph.gates:
            gates = np.arange(len(layer.outputs)).repeat(layer.term_counts)
            is_plain = (layer.coefficients == 1) & (layer.values == 1) & (layer.variables < entry_count)
            is_plain &= graph.cardinalities[layer.variables] == 2
            is_one_hot = (layer.low == 1) & (layer.high == 1) & (state[layer.outputs] == 1)
            is_member = (is_one_hot & np.logical_and.reduceat(is_plain, layer.starts))[gates]
            is_true, hot = state[layer.variables] == 1, np.zeros(len(layer.outputs), np.int64)
            hot[gates[is_true]] = layer.variables[is_true]
            pairs.append(np.column_stack([hot[gates], layer.variables])[is_member & ~is_true])
            units.append(unit_count + gates[is_member & ~is_true])
            unit_count += len(layer.outputs)
        negated, move_count = np.concatenate(pairs).ravel(), sum(map(len, units))
        moves = np.append(np.arange(len(variables)), np.arange(len(variables), move_count).repeat(2))
        entries = np.append(steps, 1 - 2 * state[negated]), (moves, np.append(variables, negated))
        return np.concatenate(units), sparse.csr_array(entries, (move_count, len(state)))

    def _propagate_gates(self, steps: Any) -> Any:
        """Return `steps` with those of the gates that each move switches."""
        state, offsets = self._state, self._graph.value_offsets
        for layer in self._graph.gates:
            listed = steps.tocoo()
            before = (offsets[:-1] + state)[listed.col]
            cells = np.tile(listed.row, 2), np.append(before + listed.data, before)
            indicators = sparse.csr_array((np.repeat([1, -1], len(before)), cells), (steps.shape[0], offsets[-1]))
            changes = (indicators @ layer.build_term_matrix(offsets).T).tocoo()
            sums = layer.compute_sums(state[:, None])[changes.col, 0] + changes.data
            outputs = layer.outputs[changes.col]
            is_true = (layer.low[changes.col] <= sums) & (sums <= layer.high[changes.col])
            steps = steps + sparse.csr_array((is_true - state[outputs], (changes.row, outputs)), steps.shape)
            steps.eliminate_zeros()
        return steps

    def _read_changes(self, group: FactorGroup) -> tuple[Indices, Indices, NDArray[Any], NDArray[Any]]:
        """Return each move with each factor that it touches, and that factor's cell before and after the move."""
        check_deadline()
        factor_count, arity = group.scopes.shape
        members = np.ones(group.scopes.size, bool), (group.scopes.ravel(), np.arange(factor_count).repeat(arity))
        touched = (self._steps.astype(bool) @ sparse.csr_array(members, (len(self._state), factor_count))).tocoo()
        moves, factors = touched.row, touched.col
        scopes, tables = group.scopes[factors].T, factors if len(group.tables) > 1 else np.zeros_like(factors)
        after = [self._state[column] + self._steps[moves, column] if len(moves) else column for column in scopes]
        return moves, factors, group.tables[tables, *self._state[scopes]], group.tables[tables, *after]

    def _compute_shares(self, theta: Floats) -> tuple[Floats, Floats]:
        if not len(self._starts):
            return np.zeros(0), np.zeros(0)
        return compute_segment_softmax(self._changes @ theta, self._starts, self._segments)

    def compute_loss(self, theta: Floats) -> tuple[float, Floats]:
        losses, shares = self._compute_shares(theta)
        return float(losses.sum()), shares @ self._changes

    def estimate_curvatures(self, theta: Floats) -> Floats:
        """Return the diagonal of the Hessian, exactly where every unit has two states."""
        shares = self._compute_shares(theta)[1]
        curvatures: Floats = (shares * (1 - shares)) @ self._changes.power(2)
        return curvatures
