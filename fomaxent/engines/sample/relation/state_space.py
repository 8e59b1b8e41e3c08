"""The states of a problem whose formulas are evaluated from bit-set relations, without being grounded."""

from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Count, Formula, Linear, make_not
from fomaxent.core.problem import Sort
from fomaxent.core.world_space import CountingProblem, Floats, Mask, World
from fomaxent.engines.sample.arrays import Values, evaluate_in_batches
from fomaxent.engines.sample.budget import WorkBudget
from fomaxent.engines.sample.graph.state_space import compile_ground_counts
from fomaxent.engines.sample.relation.bit_relations import BitRelations
from fomaxent.engines.sample.relation.kernel import RelationKernel
from fomaxent.engines.sample.relation.motifs import count_variables, expand_count, replace_individuals, tabulate_motifs
from fomaxent.engines.sample.relation.phases import find_dominant_states
from fomaxent.engines.sample.relation.pilot import fit_multipliers
from fomaxent.engines.sample.state_space import CountEvaluator, StateSpace
from fomaxent.grounding import sat
from fomaxent.grounding.evidence import split_clauses
from fomaxent.grounding.tabulation import ground_factor_graph

_MAX_FEATURES = 200
_PILOT_CHAINS = 4


def _match_symmetry(fact: Formula, sort: Sort) -> str | None:
    """Return the relation of which `fact` states just that it is symmetric."""
    (variables, body), *others = split_clauses((), fact)
    if len(variables) == 2 and not others:
        with suppress(DeclinedError):
            violations = expand_count(Count(variables, make_not(body)), sort)
            for motif, count in violations.items():
                name = motif[0][0] if motif else ""
                if violations == {((name, (0, 1)),): count, ((name, (0, 1)), (name, (1, 0))): -count}:
                    return str(name)
    return None


class RelationStateSpace(StateSpace):
    """Raises `DeclinedError` unless the job has unary and binary predicates on one domain, features without inner
    quantifiers of which one has three variables, and facts that only fix atoms or make relations symmetric.
    """

    kernel: RelationKernel
    is_unimodal = True

    def __init__(self, job: CountingProblem, seed: Sequence[int], max_groundings: int) -> None:
        super().__init__(job, seed)
        symbols = job.vocabulary.symbols.values()
        sorts = {sort for symbol in symbols for sort in symbol.arguments}
        is_relational = all(symbol.result is None and 0 < len(symbol.arguments) <= 2 for symbol in symbols)
        if len(sorts) != 1 or not is_relational or len(job.features) > _MAX_FEATURES:
            raise DeclinedError("the formulas are not about unary and binary predicates on one domain")
        self._sort = sort = job.vocabulary.sorts[sorts.pop()]
        symmetries = {fact: _match_symmetry(fact, sort) for fact in job.facts}
        symmetric = frozenset(filter(None, symmetries.values()))
        features = [replace_individuals(count, self.fixed, sort)[0] for count in job.features]
        motifs, coefficients = tabulate_motifs(features, sort, symmetric)
        if max(map(count_variables, motifs), default=0) < 3 or job.vocabulary.count_all_entries() > max_groundings:
            raise DeclinedError("no formula has three variables, or the relations are too large")
        others = tuple(fact for fact, name in symmetries.items() if name is None)
        graph = ground_factor_graph(CountingProblem(job.vocabulary, others), max_groundings)
        if graph.constraints:
            raise DeclinedError("the facts link several atoms")
        self._entries, self.closed, self._has_conflict = graph.entries, graph.entries.closed, graph.has_conflict
        known, possible = (graph.entries.to_world(np.full(len(graph.cardinalities), value)) for value in (0, 1))
        known = {name: array | array.T if name in symmetric else array for name, array in known.items()}
        possible = {name: array & array.T if name in symmetric else array for name, array in possible.items()}
        self._has_conflict |= any((known[name] & ~possible[name]).any() for name in known)
        is_open: World = {name: possible[name] & ~known[name] for name in known}
        # A motif with a property that no individual can have, such as the diagonal of an irreflexive relation, is 0.
        absent = {
            name for name, array in possible.items() if not (array.diagonal() if array.ndim == 2 else array).any()
        }
        is_kept = [not any(name in absent and len(members) == 1 for name, members in motif) for motif in motifs]
        self.kernel = RelationKernel(list(compress(motifs, is_kept)), coefficients[:, is_kept], is_open, symmetric)
        self._known, self._is_open, self._rng = known, is_open, np.random.default_rng(self.seed)
        self.starts = np.column_stack([self._draw_start() for _ in range(_PILOT_CHAINS)])

    def _encode_start(self, members: Mask, pairs: Mask) -> Values:
        """Return the state in which the open atoms of `members` and of `pairs` are true."""
        return BitRelations.encode_world(
            {
                name: np.where(mask, pairs if mask.ndim == 2 else members, self._known[name])
                for name, mask in self._is_open.items()
            }
        )

    def _draw_start(self) -> Values:
        pairs = np.triu(self._rng.random((self._sort.size,) * 2) < 0.5)
        return self._encode_start(self._rng.random(self._sort.size) < 0.5, pairs | pairs.T)

    def prepare_chains(self, prior: Floats, matrix: Any, is_equality: Mask, budget: WorkBudget) -> Floats:
        pilots = self.kernel.initialize_chains(self.starts, prior, self._rng)
        multipliers = fit_multipliers(self.kernel, pilots, matrix.toarray(), is_equality, budget)
        self.starts = find_dominant_states(self.kernel, pilots, self._encode_start, len(multipliers) > 0, budget)
        return multipliers

    def find_world(self, formula: Formula, conflicts: int = sat.MAX_CONFLICTS) -> Values | None:
        raise sat.UndecidedError

    def may_hold(self, formula: Formula) -> bool:
        return not self._has_conflict

    def average_counts(self, counts: Sequence[Count], query_count: int) -> list[Linear]:
        try:
            sums = [replace_individuals(count, self.fixed, self._sort) for count in counts]
            tabulate_motifs([total for total, _ in sums], self._sort, self.kernel.symmetric)
        except DeclinedError:
            return super().average_counts(counts, query_count)
        return [((Fraction(1, image_count), total),) for total, image_count in sums]

    def compile_counts(self, counts: Sequence[Count], sums: Any) -> CountEvaluator:
        kernel, entries = self.kernel, self._entries
        try:
            motifs, coefficients = tabulate_motifs(counts, self._sort, kernel.symmetric)
        except DeclinedError:
            evaluate_ground_sums = compile_ground_counts(entries, counts, sums)
            positions = {name: tuple(entries.list_arguments(name).T) for name in entries.slices}

            def read_entries(world: World) -> Mask:
                values = np.concatenate([[False], *(world[name][indices] for name, indices in positions.items())])
                return values[entries.open_entries]

            def evaluate_batch(states: Values, rng: np.random.Generator) -> Floats:
                values = np.column_stack(list(map(read_entries, self.decode_worlds(states, rng))))
                return evaluate_ground_sums(values.view(np.int8), rng)

            return lambda worlds, rng: evaluate_in_batches(partial(evaluate_batch, rng=rng), worlds, kernel.chain_count)
        return lambda worlds, _: sums @ (coefficients @ kernel.load_states(worlds).count_motifs(motifs))

    def decode_worlds(self, values: Values, rng: np.random.Generator) -> list[World]:
        return list(map(self.kernel.load_states(values).decode_world, range(values.shape[1])))
