"""The transition kernel on bit-set relations, for formulas of three variables with too many groundings to store."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fomaxent.core.world_space import Floats, Mask
from fomaxent.engines.sample.arrays import WORD, Values
from fomaxent.engines.sample.relation.bit_relations import BitRelations
from fomaxent.engines.sample.relation.motifs import Motif, PairTerm, build_pair_term, count_variables, iter_derivatives
from fomaxent.engines.sample.relation.moves import AtomMove, PropertyMove, RelationChains, RelationMove
from fomaxent.engines.sample.transition_kernel import TransitionKernel


class RelationKernel(TransitionKernel[RelationChains]):
    """`coefficients` is features by `motifs`, and `is_open` has an array for each predicate."""

    moves: list[AtomMove]
    seconds_per_step, seconds_per_cost = 3e-5, 1e-9

    def __init__(
        self, motifs: Sequence[Motif], coefficients: Floats, is_open: Mapping[str, Mask], symmetric: Collection[str]
    ) -> None:
        self._motifs, self._coefficients, self.symmetric = motifs, coefficients, symmetric
        self._arities = {name: mask.ndim for name, mask in is_open.items()}
        self.size = size = len(next(iter(is_open.values())))
        derivatives: defaultdict[tuple[str, int], Counter[tuple[tuple[PairTerm, bool], int]]] = defaultdict(Counter)
        for number, motif in enumerate(motifs):
            for key, rest in iter_derivatives(motif, symmetric):
                is_summed = key[1] == 1 and count_variables(motif) > 1
                derivatives[key][(build_pair_term(rest, symmetric), is_summed), number] += 1
        self.moves = []
        for name, mask in is_open.items():
            masks = [mask]
            if mask.ndim == 2:
                masks = [mask.diagonal(), np.triu(mask, 1) if name in symmetric else mask & ~np.eye(size, dtype=bool)]
            for part in (part for part in masks if part.any()):
                rows: dict[tuple[PairTerm, bool], Floats] = {}
                for (term, number), repeats in derivatives[name, part.ndim].items():
                    rows[term] = rows.get(term, 0) + repeats * coefficients[:, number]
                matrix = np.array(list(rows.values())).reshape(len(rows), len(coefficients))
                self.moves.append((RelationMove if part.ndim == 2 else PropertyMove)(name, part, list(rows), matrix))
        self.chain_count = int(np.clip(2 ** round(math.log2(8000 / size)), 8, 32))
        self.world_bytes = 8 * math.ceil(size / WORD) * sum(1 + size * (arity == 2) for arity in self._arities.values())

    def get_max_changes(self) -> Any:
        """The scale of a sum over n individuals is taken as √n, since the bound n would make the fit's steps tiny."""
        rows = [
            [math.sqrt(self.size) ** (term.has_third + is_summed) for term, is_summed in move.terms]
            @ np.abs(move.coefficients)
            for move in self.moves
        ]
        return csr_array(np.array(rows).reshape(len(rows), len(self._coefficients)))

    def load_states(self, values: Values) -> BitRelations:
        return BitRelations(self.size, self._arities, self.symmetric, values)

    def initialize_chains(self, states: Values, theta: Floats, rng: np.random.Generator) -> RelationChains:
        return RelationChains(self.load_states(states), theta, rng)

    def compute_totals(self, chains: RelationChains) -> Floats:
        totals = self._coefficients @ chains.relations.count_motifs(self._motifs)
        return np.pad(totals, ((0, 1), (0, 0)))
