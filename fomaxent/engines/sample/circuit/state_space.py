"""The states of a problem that is small enough to ground as a Boolean circuit."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from fomaxent.core.logic import TRUE, Count, Formula
from fomaxent.core.world_space import CountingProblem, Floats, Indices, MapSolution, World
from fomaxent.engines.sample import symmetry
from fomaxent.engines.sample.arrays import Values
from fomaxent.engines.sample.circuit import maxsat, strata
from fomaxent.engines.sample.circuit.bit_parallel import BitParallelCircuit
from fomaxent.engines.sample.circuit.equivalent_literals import substitute_equivalents
from fomaxent.engines.sample.circuit.kernel import CircuitKernel
from fomaxent.engines.sample.starts import StartGoals, find_starting_states
from fomaxent.engines.sample.state_space import CountEvaluator, Split, StateSpace, Stratum
from fomaxent.grounding import Grounding, ground_problem, sat
from fomaxent.grounding.cnf import Cnf

_DISPERSED_STARTS, _GATE_STARTS = 48, 16
_MAX_QUICK_MAP_TERMS = 100


class CircuitStateSpace(StateSpace):
    """A problem as a Boolean circuit: the only form with exact support checks and strata."""

    def __init__(
        self, job: CountingProblem, seed: Sequence[int], prior: Floats, grounding: Grounding | None = None
    ) -> None:
        super().__init__(job, seed)
        self.grounding, self.equivalences = substitute_equivalents(
            ground_problem(job) if grounding is None else grounding
        )
        self._prior, self._is_stratum = prior, grounding is not None
        self._strata: dict[int, Stratum] = {}
        self.closed = self.grounding.circuit.assignment.closed
        term_count = sum(len(feature.literals) for feature in self.grounding.features)
        self.has_quick_map_oracle = max(self.grounding.size, term_count) <= _MAX_QUICK_MAP_TERMS

    @cached_property
    def _variables(self) -> list[symmetry.SymbolVariables]:
        entries, by_symbol = self.grounding.circuit.entries, dict[str, list[int]]()
        for index, (name, _) in enumerate(entries):
            by_symbol.setdefault(name, []).append(index)
        return [
            symmetry.SymbolVariables(
                self.job.vocabulary.symbols[name],
                np.array(indices),
                np.array([entries[i][1] for i in indices], np.intp),
            )
            for name, indices in by_symbol.items()
        ]

    @cached_property
    def kernel(self) -> CircuitKernel:
        ranges = self.grounding.circuit.ranges
        sizes, values = np.fromiter(map(len, ranges), np.intp), np.fromiter(chain.from_iterable(ranges), np.intp)
        orbits = symmetry.compute_orbits(self._variables, sizes, values, self.fixed)
        return CircuitKernel(self.grounding, self._prior, orbits, self._is_stratum)

    @cached_property
    def starts(self) -> Values:
        literals = [sign * gate for gate in self.kernel.wide_gates for sign in (1, -1)]
        # Each has starts of its own at several densities, since other weights may drive a chain out of the first.
        literals *= max(1, _GATE_STARTS // max(1, len(literals)))

        def encode_goals() -> tuple[Cnf, Indices]:
            cnf = Cnf(self.grounding)
            return cnf, np.fromiter(map(cnf.encode_literal, literals), np.intp)

        goals = StartGoals(np.ones(len(literals), bool), encode_goals, lambda _: np.zeros(0, np.intp))
        rng, counts = np.random.default_rng(self.seed), (_DISPERSED_STARTS, _DISPERSED_STARTS + len(literals))
        return find_starting_states(
            self._variables, self.kernel.sizes, bool(self.grounding.facts), goals, rng, *counts
        )[0]

    def find_frozen_splits(self, theta: Floats, worlds: Values) -> list[Split]:
        gates = strata.find_frozen_gates(self.grounding.circuit, self.kernel, theta, worlds)
        return [partial(self._split_on_gate, gate) for gate in gates]

    def _split_on_gate(self, gate: int) -> list[Stratum]:
        for literal in {gate, -gate} - self._strata.keys():
            seed = (*self.seed, 2 * gate + (literal < 0))
            space = CircuitStateSpace(self.job, seed, self._prior, strata.condition_grounding(self.grounding, literal))
            embedding = strata.Embedding(self.grounding.circuit, space.grounding.circuit, space.equivalences)
            select_states = partial(self._select_states, literal, embedding.kept_variables)
            self._strata[literal] = Stratum(space, embedding.embed_states, select_states)
        return [self._strata[gate], self._strata[-gate]]

    def _select_states(self, literal: int, variables: Indices, states: Values) -> Values:
        return states[variables][:, strata.evaluate_gates(self.grounding.circuit, [literal], states)[0] > 0]

    def decode_worlds(self, values: Values, rng: np.random.Generator) -> list[World]:
        """The worlds that these states stand for, with the entries that nothing mentions drawn at random."""
        full_grounding = ground_problem(self.job)
        embedding = strata.Embedding(full_grounding.circuit, self.grounding.circuit, self.equivalences)
        return full_grounding.decode_worlds(embedding.embed_states(values).T, rng)

    def find_world(self, formula: Formula, conflicts: int = sat.MAX_CONFLICTS) -> Values | None:
        world = sat.find_model(self.grounding, formula, conflicts)
        return None if world is None else world[:, None]

    def find_map_world(self, score: Sequence[int], search: sat.BudgetedSat) -> MapSolution:
        return maxsat.find_map_world(self.grounding, self.kernel.circuit, score, search)

    def list_feature_ranges(self) -> Sequence[tuple[int, float]]:
        return [(constant, constant + sum(literals.values())) for constant, literals in self.grounding.features]

    def has_worlds(self) -> bool:
        return not self.grounding.facts or self.find_world(TRUE) is not None

    def compile_counts(self, counts: Sequence[Count], sums: Any) -> CountEvaluator:
        with self.grounding.circuit.open_scope():
            circuit = BitParallelCircuit(self.grounding.circuit, self.grounding.ground_counts(counts))

        def evaluate_sums(worlds: Values, rng: np.random.Generator) -> Floats:
            # An entry that only the queries mention is uniform, and independent of the rest.
            sizes = circuit.sizes[len(worlds) :, None]
            free = rng.integers(sizes, size=(len(sizes), worlds.shape[1]), dtype=circuit.value_type)
            return circuit.evaluate_counts(np.concatenate([worlds, free]), sums)

        return evaluate_sums
