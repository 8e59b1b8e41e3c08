"""The moves on a Boolean circuit, which score a proposal by evaluating again the gates that it changes."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array

from fomaxent.core.bit_arrays import pack_rows
from fomaxent.core.world_space import Floats, Indices, Mask
from fomaxent.engines.sample.arrays import Bits, Values, build_incidence_matrix, list_neighbours
from fomaxent.engines.sample.circuit.bit_parallel import BitParallelCircuit, TermSums, write_rows
from fomaxent.engines.sample.dependencies import DependencyIndex
from fomaxent.engines.sample.moves import Chains, Move

MAX_READS = 20_000_000  # gate inputs and terms that one sweep of single flips reads
_MAX_OUTSIDE = 256


class CircuitChains(Chains):
    """`table` has the nodes, then a copy for the values that they would have after a step."""

    def __init__(self, circuit: BitParallelCircuit, states: Values, theta: Floats, rng: np.random.Generator) -> None:
        super().__init__(theta, rng)
        self.values: Values = np.array(states, circuit.value_type, order="C")
        self.table = circuit.build_table(self.values, copies=2)
        self.nodes: Bits = self.table.reshape(-1, 2, self.table.shape[1])

    def get_states(self) -> Values:
        return self.values.copy()

    def blend_nodes(self, nodes: Indices, others: Bits, where: Bits) -> None:
        current = self.nodes.take(nodes, axis=0)
        self.nodes[nodes] = current ^ ((current ^ others) & where[:, None])


class CircuitDependencies(DependencyIndex):
    def __init__(self, circuit: BitParallelCircuit) -> None:
        self.circuit, self.offsets = circuit, np.cumsum(circuit.sizes) - circuit.sizes
        node_count, (term_count, width) = circuit.node_count, circuit.terms.shape
        leaves, terms = np.arange(1, circuit.first_inner), np.arange(term_count)
        gates = np.arange(node_count).repeat(np.diff(circuit.starts))
        super().__init__(
            build_incidence_matrix(circuit.leaf_variable, leaves, (len(circuit.sizes), node_count)),
            build_incidence_matrix(circuit.reads >> 1, gates, (node_count, node_count)),
            build_incidence_matrix(circuit.terms.ravel() >> 1, terms.repeat(width), (node_count, term_count)),
            csr_array((circuit.coefficient, (terms, circuit.column)), (term_count, len(circuit.constants))),
            MAX_READS,
        )


class ProposalScorer:
    """A scorer of proposed values against current ones on some terms, which also commits the accepted values."""

    def __init__(
        self, dependencies: CircuitDependencies, variables: Indices, unit: Indices, terms: Indices, owner: Indices
    ) -> None:
        circuit = dependencies.circuit
        self.variables, self.unit, self.units = variables, unit, int(unit[-1]) + 1
        self.sizes = circuit.sizes[variables, None].astype(circuit.value_type)
        self._offsets = dependencies.offsets[variables, None]
        self._firsts = np.searchsorted(unit, np.arange(self.units))
        self._nodes, indices = dependencies.find_nodes(variables)
        self._node_unit, self._copies = unit[indices], self._nodes + circuit.node_count
        leaves = int(np.searchsorted(self._nodes, circuit.first_inner))
        self._leaf_indices, self._leaf_rows = indices[:leaves], 2 * self._copies[:leaves]
        self._leaf_value = circuit.leaf_value[self._nodes[:leaves] - 1, None]
        changed_by = np.full(circuit.node_count, -1)
        changed_by[self._nodes] = self._node_unit
        copy = 2 * circuit.node_count
        self._layers = circuit.build_layers(
            self._nodes[leaves:], lambda rows: rows + copy * (changed_by[rows >> 1] >= 0)
        )
        rows, twice = circuit.terms[terms], np.tile(terms, 2)
        self._sums = TermSums(
            np.concatenate([rows, rows + copy * (changed_by[rows >> 1] == owner[:, None])]),
            np.concatenate([owner, owner + self.units]),
            circuit.column[twice],
            circuit.coefficient[twice],
            2 * self.units,
        )
        self.calls = 1 + len(self._layers) / 4
        self.cost = self._sums.cost + sum(layer.cost for layer in self._layers) + 2 * len(indices) + 100 * self.units

    def compute_scores(self, chains: CircuitChains, old: Values, new: Values) -> tuple[Floats, Floats]:
        write_rows(chains.table, self._leaf_rows, pack_rows(new.take(self._leaf_indices, axis=0) == self._leaf_value))
        for layer in self._layers:
            layer.evaluate_gates(chains.table)
        sums = self._sums(chains.table, chains.weights)
        before, after = sums[: self.units], sums[self.units :]
        if chains.fields is not None:
            for scores, values in ((before, old), (after, new)):
                fields = chains.fields.take(self._offsets + values)
                scores += fields if len(fields) == self.units else np.add.reduceat(fields, self._firsts)
        return before, after

    def commit_values(self, chains: CircuitChains, old: Values, new: Values, accepted: Mask) -> None:
        chains.values[self.variables] = old + (new - old) * accepted.take(self.unit, axis=0)
        chains.blend_nodes(
            self._nodes, chains.nodes.take(self._copies, axis=0), pack_rows(accepted).take(self._node_unit, axis=0)
        )


def _reflect_values(values: Values, sizes: Values, rng: np.random.Generator) -> Values:
    """Apply a random reflection to the values: an involution, so a symmetric proposal. An atom is always negated."""
    if sizes.max() == 2:
        return 1 - values
    mirror = np.where(sizes == 2, 1, (rng.random(values.shape) * sizes).astype(values.dtype))
    images: Values = mirror - values
    images += sizes * (images < 0)
    return images


def flatten_units(units: Sequence[Sequence[int]]) -> tuple[Indices, Indices]:
    return np.concatenate(units), np.repeat(np.arange(len(units)), list(map(len, units)))


class BarkerMove(Move[CircuitChains]):
    """Barker's rule on a symmetric proposal. Each variable is offered another value: for an atom, a Gibbs update."""

    def __init__(self, dependencies: CircuitDependencies, units: Sequence[Sequence[int]]) -> None:
        variables, unit = flatten_units(units)
        indices, terms = list_neighbours(dependencies.variable_terms, variables)
        terms, first = np.unique(terms, return_index=True)
        self._scorer = ProposalScorer(dependencies, variables, unit, terms, unit[indices[first]])

    def estimate_work(self) -> tuple[float, float]:
        return self._scorer.calls, self._scorer.cost

    def _propose_values(self, chains: CircuitChains, old: Values) -> Values:
        return _reflect_values(old, self._scorer.sizes, chains.rng)

    def apply_move(self, chains: CircuitChains) -> None:
        old = chains.values.take(self._scorer.variables, axis=0)
        new = self._propose_values(chains, old)
        before, after = self._scorer.compute_scores(chains, old, new)
        self._scorer.commit_values(chains, old, new, chains.accept_barker(after - before))


class SwapMove(BarkerMove):
    """A Barker move that proposes each unit's own values in reverse order."""

    def __init__(self, dependencies: CircuitDependencies, units: Sequence[Sequence[int]]) -> None:
        super().__init__(dependencies, units)
        self._reversal = np.lexsort((-np.arange(len(self._scorer.unit)), self._scorer.unit))

    def _propose_values(self, chains: CircuitChains, old: Values) -> Values:
        return old.take(self._reversal, axis=0)


class IndependenceMove(BarkerMove):
    """An independence proposal, uniform over the enumerated solutions of each unit's facts, so it is irreducible on
    them.
    """

    def __init__(
        self, dependencies: CircuitDependencies, units: Sequence[Sequence[int]], solutions: Mapping[int, Values]
    ) -> None:
        """`solutions` has, for each unit's first variable, its variables by its solutions."""
        super().__init__(dependencies, units)
        tables = [solutions[unit[0]] for unit in units]
        self._counts = np.array([[table.shape[1]] for table in tables])
        lengths = self._counts[self._scorer.unit]
        self._starts = lengths.cumsum(axis=0) - lengths
        self._values = np.concatenate([table.ravel() for table in tables]).astype(dependencies.circuit.value_type)

    def _propose_values(self, chains: CircuitChains, old: Values) -> Values:
        if chains.fields is not None:  # an annealed chain may break the facts, and no jump could lead back there
            return old
        choices = (chains.rng.random((len(self._counts), old.shape[1])) * self._counts).astype(np.intp)
        return np.asarray(self._values.take(self._starts + choices[self._scorer.unit]))


class ConfigurationalBiasMove(Move[CircuitChains]):
    """Redraw whole blocks: configurational-bias Monte Carlo (Siepmann and Frenkel, 1992; cited from memory).

    The variables of a block are drawn in order, each between its value and a mirror image of it, by the terms that it
    completes. So what the facts imply follows along, as when a record moves to another class of a partition. A way
    through is drawn with probability exp(score) / W, where W is the product of the normalisers on that way.
    Metropolis and Hastings's ratio is therefore W(new) / W(old).
    """

    def __init__(self, dependencies: CircuitDependencies, blocks: Sequence[Sequence[int]], peers: Indices) -> None:
        """`peers` has variables whose values suggest how often those of a block are true."""
        blocks = sorted(blocks, key=len, reverse=True)
        self._variables, self._unit = flatten_units(blocks)
        self._nodes, indices = dependencies.find_nodes(self._variables)
        self._node_unit = self._unit[indices]
        self._log_sizes = np.log([[len(block)] for block in blocks])
        outside = np.setdiff1d(peers[dependencies.circuit.sizes[peers] == 2], self._variables)
        self._outside = outside[:: 1 + len(outside) // _MAX_OUTSIDE]
        self._sizes = dependencies.circuit.sizes[self._variables, None].astype(dependencies.circuit.value_type)
        self._by_block = csr_array((np.ones(len(self._unit)), (self._unit, np.arange(len(self._unit)))))
        stage = np.concatenate([np.arange(len(block)) for block in blocks])
        indices, terms = (array[::-1] for array in list_neighbours(dependencies.variable_terms, self._variables))
        terms, last = np.unique(terms, return_index=True)
        completes, owner = stage[indices[last]], self._unit[indices[last]]
        self._stages = [np.flatnonzero(stage == j) for j in range(len(blocks[0]))]
        self._scorers = []
        for j, members in enumerate(self._stages):
            completed = terms[completes == j], owner[completes == j]
            self._scorers.append(
                ProposalScorer(dependencies, self._variables[members], self._unit[members], *completed)
            )
        # If no node reads two of the variables, each can be scored against the others' present values, all at once.
        self._all_stages = None
        if len(self._nodes) == np.diff(dependencies.variable_nodes.indptr)[self._variables].sum():
            self._all_stages = ProposalScorer(
                dependencies, self._variables, np.arange(len(stage)), terms, indices[last]
            )

    def estimate_work(self) -> tuple[float, float]:
        calls = sum(scorer.calls for scorer in self._scorers) * (1.2 if self._all_stages else 1.7)
        return calls, 2 * sum(scorer.cost for scorer in self._scorers)

    def _score_current_path(self, chains: CircuitChains, old: Values, new: Values) -> tuple[Floats, Floats]:
        """Each stage's scores on the way to the present state."""
        if self._all_stages:
            return self._all_stages.compute_scores(chains, old, new)
        scores = np.empty((2, *old.shape))
        for scorer, members in zip(self._scorers, self._stages, strict=True):
            scores[:, members] = scorer.compute_scores(chains, old[members], new[members])
        return scores[0], scores[1]

    def apply_move(self, chains: CircuitChains) -> None:
        old, nodes = chains.values.take(self._variables, axis=0), chains.nodes.take(self._nodes, axis=0)
        new = _reflect_values(old, self._sizes, chains.rng)
        shape = (len(self._log_sizes), old.shape[1])
        # The draws lean towards true as the atoms outside the blocks do, or now and then at random. W corrects for it.
        true = chains.values.take(self._outside, axis=0).sum(axis=0) + 0.5
        log_bias = np.log(true / (len(self._outside) + 1 - true))
        log_bias = np.where(
            chains.rng.random(shape) < 0.8, log_bias, self._log_sizes * chains.rng.uniform(-1, 1, shape)
        )
        bias_change = log_bias[self._unit] * np.subtract(new == 1, old == 1, dtype=np.int8)
        old_before, old_after = self._score_current_path(chains, old, new)
        before, after = np.empty((2, *old.shape))
        for scorer, members in zip(self._scorers, self._stages, strict=True):
            options = old.take(members, axis=0), new.take(members, axis=0)
            before[members], after[members] = stay, change = scorer.compute_scores(chains, *options)
            is_accepted = chains.accept_barker(change - stay + bias_change.take(members, axis=0))
            scorer.commit_values(chains, *options, is_accepted)
        drawn = chains.values.take(self._variables, axis=0)
        gains = (
            _add_logs(before, after + bias_change)
            - bias_change * (drawn != old)
            - _add_logs(old_before, old_after + bias_change)
        )
        rejected = ~chains.accept_metropolis(self._by_block @ gains)
        chains.values[self._variables] = np.where(rejected[self._unit], old, drawn)
        chains.blend_nodes(self._nodes, nodes, pack_rows(rejected)[self._node_unit])


def _add_logs(first: Floats, second: Floats) -> Floats:
    """As `np.logaddexp`, which is not vectorised."""
    total: Floats = np.maximum(first, second) + np.log(1 + np.exp(np.maximum(-np.abs(first - second), -40)))
    return total
