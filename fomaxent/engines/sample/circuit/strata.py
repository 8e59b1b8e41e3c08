"""Stratification on sentences whose truth value no chain changes.

A heavily weighted `forall x: a(x) <-> b(x)` holds in 2^N worlds that no flip connects, so a chain that starts in one
of them measures the weight of that world only. With the sentence as a fact, equivalent literals and block moves connect
all of them, and annealing estimates their total weight.
"""

import copy

import numpy as np

from fomaxent.core.world_space import Floats, Indices, Mask
from fomaxent.engines.sample.arrays import Values
from fomaxent.engines.sample.circuit.bit_parallel import BitParallelCircuit
from fomaxent.engines.sample.circuit.equivalent_literals import SubstitutedCircuit
from fomaxent.engines.sample.circuit.kernel import CircuitKernel
from fomaxent.engines.sample.dependencies import MIN_BARRIER
from fomaxent.engines.sample.state_space import MAX_SPLITS
from fomaxent.grounding import (
    FALSE_LITERAL,
    TRUE_LITERAL,
    AndGate,
    BooleanCircuit,
    Entry,
    GroundCount,
    Grounding,
    ValueGate,
)

_MAX_WITHIN_SHARE = 0.2  # of the variance of a frozen gate's truth value, the share within chains


def condition_grounding(grounding: Grounding, literal: int) -> Grounding:
    """Add `literal` as a fact, and replace its gate by a constant in the features and in the other facts."""
    circuit = grounding.circuit
    patched = copy.copy(circuit)
    patched.gates = list(circuit.gates)
    patched.gates[abs(literal)] = AndGate((TRUE_LITERAL if literal > 0 else FALSE_LITERAL,))
    target = SubstitutedCircuit(circuit, {})
    fact = target.copy_from(circuit, [literal])[literal]
    return target.copy_grounding(Grounding(patched, grounding.facts, grounding.features), [fact])


def evaluate_gates(circuit: BooleanCircuit, gates: list[int], worlds: Values) -> Floats:
    """Truth values as 0 or 1. The first axis is `gates`, and the other axes are those of `worlds` after its first."""
    bit_circuit = BitParallelCircuit(circuit, [GroundCount(0, {gate: 1}) for gate in gates])
    return bit_circuit.evaluate_counts(worlds.reshape(len(worlds), -1)).reshape(len(gates), *worlds.shape[1:])


def find_frozen_gates(circuit: BooleanCircuit, kernel: CircuitKernel, theta: Floats, worlds: Values) -> list[int]:
    """The wide gates and hub propositions that are true in some chains and false in others, and rarely change.

    `worlds` has the axes variables, snapshots and chains. Beyond `MAX_SPLITS` gates, conjunctions of literals are
    omitted, since annealing from independent variables can reach their worlds.
    """
    barriers = kernel.dependencies.compute_barriers(theta)
    gates = [kernel.circuit.gates[node - 1] for node in kernel.split_nodes if barriers[node] >= MIN_BARRIER]
    if not gates:
        return []
    truths = evaluate_gates(circuit, gates, worlds)
    is_frozen = truths.var(axis=1).mean(axis=1) < _MAX_WITHIN_SHARE * truths.var(axis=(1, 2))
    frozen = [gate for gate, flag in zip(gates, is_frozen, strict=True) if flag]
    if len(frozen) > MAX_SPLITS:
        return [gate for gate in frozen if not _is_literal_conjunction(circuit, gate)]
    return frozen


def _is_literal_conjunction(circuit: BooleanCircuit, gate: int) -> bool:
    return all(isinstance(circuit.gates[abs(part)], ValueGate) for part in circuit.iter_conjuncts(gate))


class Embedding:
    """Maps the states of a stratum, in which some variables are tied to others, to those of the enclosing circuit."""

    def __init__(
        self, outer: BooleanCircuit, inner: BooleanCircuit, equivalences: dict[Entry, tuple[Entry, int]]
    ) -> None:
        sources = [equivalences.get(entry, (entry, 1)) for entry in outer.entries]
        self._sources: Indices = np.array([inner.variables[entry] for entry, _ in sources], np.intp)
        self._is_negated: Mask = np.array([sign < 0 for _, sign in sources], bool)
        self.kept_variables: Indices = np.array([outer.variables[entry] for entry in inner.entries], np.intp)

    def embed_states(self, states: Values) -> Values:
        embedded: Values = states[self._sources]
        embedded[self._is_negated] = 1 - embedded[self._is_negated]
        return embedded
