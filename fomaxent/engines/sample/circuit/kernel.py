"""The transition kernel on a Boolean circuit, whose block moves use a SAT solver to cross hard constraints."""

import math

import numpy as np

from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.sample.annealing import AnnealingKernel
from fomaxent.engines.sample.arrays import WORD, Values
from fomaxent.engines.sample.circuit.bit_parallel import BitParallelCircuit
from fomaxent.engines.sample.circuit.move_schedule import MAX_NARROW_SUPPORT, build_move_schedule, find_hubs
from fomaxent.engines.sample.circuit.moves import CircuitChains, CircuitDependencies
from fomaxent.grounding import GroundCount, Grounding

_MAX_CHAINS = 1024
_MAX_WIDE_GATES = 24


class CircuitKernel(AnnealingKernel[CircuitChains]):
    """The transition rule of a grounding, for any weights. `prior` holds those by which block moves are chosen."""

    seconds_per_step, seconds_per_cost = 3.75e-5, 1.5e-10  # the unit of cost is one term in one chain

    def __init__(self, grounding: Grounding, prior: Floats, orbits: Indices, is_stratum: bool) -> None:
        self.circuit = BitParallelCircuit(
            grounding.circuit, [*grounding.features, GroundCount(0, {-f: 1 for f in grounding.facts})]
        )
        dependencies = CircuitDependencies(self.circuit)
        super().__init__(dependencies, self.circuit.sizes, orbits)
        self.moves = build_move_schedule(dependencies, grounding, prior, is_stratum)
        widths = np.bincount(dependencies.variable_nodes.indices)  # by node: how many variables it reads
        wide = np.flatnonzero(widths > MAX_NARROW_SUPPORT)
        widest = wide[np.argsort(-widths[wide], kind="stable")]
        # One gate of each width comes first, so that the instances of one formula do not exclude the other formulas.
        ranks = np.arange(len(widest)) - np.searchsorted(-widths[widest], -widths[widest])
        chosen = widest[np.argsort(ranks, kind="stable")[:_MAX_WIDE_GATES]]
        self.wide_gates = [self.circuit.gates[node - 1] for node in chosen]
        hubs = 1 + np.flatnonzero(np.isin(self.circuit.leaf_variable, find_hubs(dependencies, grounding.circuit)))
        self.split_nodes = np.concatenate([hubs, wide])  # the candidates for stratification
        self.snapshot_cost = 1 + self.circuit.cost + 20 * len(self._watched)
        # As many chains as cost about what the steps themselves do; fewer where a sweep is slow even so.
        shared, each = self.estimate_sweep_work()
        spare = min(shared, math.sqrt(shared * 20 * self.seconds_per_step))
        self.chain_count = int(np.clip(2 ** round(math.log2(spare / each)), WORD, _MAX_CHAINS))

    def initialize_chains(self, states: Values, theta: Floats, rng: np.random.Generator) -> CircuitChains:
        return CircuitChains(self.circuit, states, theta, rng)

    def compute_totals(self, chains: CircuitChains) -> Floats:
        return self.circuit.compute_totals(chains.table)
