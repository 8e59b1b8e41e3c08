"""The lifted engine's implementation of the `WorldSpace` protocol."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from fractions import Fraction
from functools import cache, cached_property
from typing import Any

import numpy as np

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError, Position, attach_position
from fomaxent.core.logic import TRUE, Count, Formula, list_individuals
from fomaxent.core.world_space import MAX_REFINED_TERMS, Floats, MapSolution, Moments, Parameters, Polytope, World
from fomaxent.engines.lifted.circuit import ZERO, Ints
from fomaxent.engines.lifted.compiled_theory import CompiledTheory
from fomaxent.engines.lifted.independence import RelevanceIndex, RelevantSubproblem
from fomaxent.engines.lifted.marginal_polytope import build_marginal_polytope
from fomaxent.engines.lifted.max_product import find_map_rows
from fomaxent.engines.lifted.partition_function import PartitionFunction
from fomaxent.engines.lifted.preprocessing import WfomcProblem, is_quantifier_free
from fomaxent.engines.lifted.symmetry import DomainSymmetry
from fomaxent.engines.lifted.world_decoding import SIGNED_MESSAGE, WorldDecoder, check_world_size

_MAX_CACHED_RESULTS = 256  # results, for later queries at the same θ
_CACHED_SUMS = 4  # compiled circuits, since an answer may be evaluated again at a perturbed θ
_MAX_ANNOTATED_STEPS = 20_000
_MAX_REPORTED_STATEMENTS = 5  # statements, in a refusal


def attach_source_positions(problem: WfomcProblem) -> AbstractContextManager[None]:
    """Add to a `DeclinedError` without positions those of the statements that couple elements."""

    def iter_positions() -> Iterator[Position]:
        positions = (position for node, position in problem.sources.items() if _couples_elements(node))
        yield from list(dict.fromkeys(positions))[:_MAX_REPORTED_STATEMENTS]

    return attach_position(iter_positions())


def _couples_elements(statement: Formula | Count) -> bool:
    nodes = list(logic.walk_tree(statement))
    variables = {node for node in nodes if isinstance(node, logic.Variable)}
    return len(variables) > 1 or any(isinstance(node, logic.Between | logic.Exists | logic.Apply) for node in nodes)


def _has_one_subject(count: Count) -> bool:
    """Whether `count` reads the atoms of one individual at a time. A guard such as `x != Ann` reads none of Ann's."""
    individuals = list_individuals(count)
    if count.variables:
        atoms = (node for node in logic.walk_tree(count) if isinstance(node, logic.Atom | logic.Apply))
        individuals = [individual for atom in atoms for individual in list_individuals(atom)]
    return is_quantifier_free(count.body) and len(count.variables) + len(individuals) <= 1


class LiftedSpace:
    """The worlds of a WFOMC problem, with inference on its compiled circuits."""

    def __init__(self, partition_function: PartitionFunction) -> None:
        self.problem, self.partition_function = partition_function.problem, partition_function
        self._expects_means = self.problem.is_for_fitting  # until a caller reads them, they are computed on demand
        self._theta = np.zeros(0)
        self._log_weights: dict[Formula, Fraction | None] = {}
        self._sums: dict[Hashable, PartitionFunction] = {}
        self._subproblem_means: dict[RelevantSubproblem, Floats | None] = {}

    def compute_moments(self, theta: Parameters) -> Moments:
        theta = theta.copy()
        with_means = self._expects_means or self.partition_function.untruncated_circuit is None
        with attach_source_positions(self.problem):
            result = self.partition_function.compute_log_partition(theta, with_means)
        if result is None:
            return Moments.make_unsatisfiable(len(theta))
        if with_means:
            return Moments(float(result.log_z), lambda: result.log_means, result.compute_jacobian_product)

        @cache
        def compute_with_means() -> Moments:
            self._expects_means = True
            return self.compute_moments(theta)

        return Moments(
            float(result.log_z),
            lambda: compute_with_means().log_means,
            lambda directions: compute_with_means().compute_jacobian_product(directions),
        )

    def count_precise_terms(self) -> float:
        compiled = self.partition_function.untruncated_circuit
        return math.inf if compiled is None else compiled.layers.row_count

    def compute_precise_moments(self, theta: Parameters, bits: int) -> tuple[Any, Sequence[Any]]:
        return self.partition_function.get_full_circuit().ball_evaluator.compute_precise_moments(theta, bits)

    def compute_precise_mean(self, theta: Parameters, count: Count, bits: int) -> Any:
        def evaluate_sum(given: Formula, extra: Sequence[Count] = ()) -> tuple[Any, Sequence[Any]]:
            compiled = self._build_partition_function(given, extra).untruncated_circuit
            if compiled is None or (compiled.root != ZERO and compiled.layers.row_count > MAX_REFINED_TERMS):
                raise DeclinedError(f"the sum has over {MAX_REFINED_TERMS:,} terms")
            if compiled.root == ZERO or (compiled.layers.is_signed and not compiled.ball_evaluator.has_worlds):
                return 0, [0] * len(extra)
            return compiled.ball_evaluator.compute_precise_moments(np.append(theta, np.zeros(len(extra))), bits)

        instances: Sequence[tuple[int, Formula]] | None = None if count.variables else [(1, count.body)]
        if len(count.variables) > 1:  # as a feature it would couple individuals, which a few instances do not
            symmetry = DomainSymmetry(self.problem.vocabulary, self.problem.facts, (*self.problem.features, count))
            instances = symmetry.list_tuple_orbits(count)
        if instances is None:
            return evaluate_sum(TRUE, [count])[1][-1]
        return sum(tuples * evaluate_sum(body)[0] for tuples, body in instances) / evaluate_sum(TRUE)[0]

    def _build_partition_function(
        self, given: Formula, extra: Sequence[Count] = (), query_count: Sequence[tuple[int, Count]] | None = None
    ) -> PartitionFunction:
        if given == TRUE and not extra and query_count is None:
            return self.partition_function
        key = given, tuple(extra), None if query_count is None else tuple(query_count)
        if (result := self._sums.pop(key, None)) is None:
            facts, features = (*self.problem.facts, given), (*self.problem.features, *extra)
            problem = replace(self.problem, facts=facts, features=features, query_count=query_count)
            result = PartitionFunction(problem, is_large=self.partition_function.untruncated_circuit is None)
        if (compiled := result.untruncated_circuit) is not None and compiled.circuit.budget.rows <= MAX_REFINED_TERMS:
            self._sums = {**dict(list(self._sums.items())[1 - _CACHED_SUMS :]), key: result}
        return result

    def _compute_log_weight(self, theta: Parameters, given: Formula) -> Fraction | None:
        if given not in self._log_weights:
            partition_function = self._build_partition_function(given)
            result = partition_function.compute_log_partition(theta, with_means=False, bound_absolute_error=True)
            self._log_weights[given] = None if result is None else result.log_z
        return self._log_weights[given]

    @cached_property
    def _relevance_index(self) -> RelevanceIndex:
        return RelevanceIndex(self.problem)

    def compute_log_expectations(self, theta: Parameters, counts: Sequence[Count], given: Formula) -> Floats | None:
        theta = theta.copy()
        cached_count = len(self._log_weights) + len(self._subproblem_means)
        if not np.array_equal(theta, self._theta) or cached_count > _MAX_CACHED_RESULTS:
            self._theta, self._log_weights, self._subproblem_means = theta, {}, {}
        subproblem = self._relevance_index.find_subproblem(counts, given)
        compiled = self.partition_function.untruncated_circuit
        if subproblem is None or compiled is None or compiled.root == ZERO:
            return self._compute_log_expectations(theta, counts, given)
        if subproblem not in self._subproblem_means:
            indices = [index for index, _ in subproblem.features]
            features = [count for _, count in subproblem.features]
            subspace = LiftedSpace(PartitionFunction(replace(self.problem, facts=subproblem.facts, features=features)))
            self._subproblem_means[subproblem] = subspace._compute_log_expectations(
                theta[indices], subproblem.counts, subproblem.given
            )
        means = self._subproblem_means[subproblem]
        return None if means is None else means.copy()

    def _compute_log_expectations(self, theta: Parameters, counts: Sequence[Count], given: Formula) -> Floats | None:
        canonical = list(counts)
        if len(counts) > 2:
            symmetry = DomainSymmetry(self.problem.vocabulary, (*self.problem.facts, given), self.problem.features)
            canonical = symmetry.canonicalize_counts(counts)
        found: dict[Count, float] = {}
        # Counts about one individual at a time add no case, so they share one circuit as features of weight 0.
        simple = list(filter(_has_one_subject, dict.fromkeys(canonical)))
        with attach_source_positions(self.problem):
            if simple:
                if (means := self._compute_log_means(theta, simple, given)) is None:
                    return None
                found.update(zip(simple, means.tolist(), strict=True))
            for count in canonical:
                if count not in found:
                    if (mean := self._compute_log_mean(theta, count, given)) is None:
                        return None
                    found[count] = mean
            if not counts and self._compute_log_weight(theta, given) is None:
                return None
        return np.array([found[count] for count in canonical])

    def _compute_log_means(self, theta: Parameters, counts: Sequence[Count], given: Formula) -> Floats | None:
        extended_theta = np.append(theta, np.zeros(len(counts)))
        result = self._build_partition_function(given, counts).compute_log_partition(extended_theta)
        return None if result is None else result.log_means[len(theta) :]

    def _compute_log_mean(self, theta: Parameters, count: Count, given: Formula) -> float | None:
        if count.variables:
            try:
                means = self._compute_log_means(theta, [count], given)
            except DeclinedError:
                # One representative tuple per orbit gives a ground formula, which is cheaper to compile.
                symmetry = DomainSymmetry(
                    self.problem.vocabulary, (*self.problem.facts, given), (*self.problem.features, count)
                )
                if (instances := symmetry.list_tuple_orbits(count)) is None:
                    raise
                means = self._compute_log_expectations(theta, [Count((), body) for _, body in instances], given)
                if means is not None:
                    means = means + [math.log(tuples) for tuples, _ in instances]
            return None if means is None else float(np.logaddexp.reduce(means))
        if (log_given := self._compute_log_weight(theta, given)) is None:
            return None
        log_joint = self._compute_log_weight(theta, logic.make_and((given, count.body)))
        return -math.inf if log_joint is None else min(0.0, float(log_joint - log_given))

    def compute_distribution(
        self, theta: Parameters, terms: Sequence[tuple[int, Count]], given: Formula
    ) -> dict[int, float] | None:
        with attach_source_positions(self.problem):
            each = self._build_partition_function(given, query_count=terms)
            markers = each.get_full_circuit().circuit.markers
            result = each.compute_log_partition(theta)
        if result is None:
            return None
        logs = zip(markers, result.log_means[len(theta) :].tolist(), strict=True)
        return {value: min(0.0, log) for value, log in sorted(logs) if log > -math.inf}

    @cached_property
    def _annotated_sum(self) -> PartitionFunction:
        return PartitionFunction(self.problem, annotated=True)

    @cached_property
    def _small_annotated_circuit(self) -> CompiledTheory | None:
        max_steps = _MAX_ANNOTATED_STEPS + 20 * len(self.problem.features)
        try:
            return PartitionFunction(self.problem, max_steps, annotated=True).untruncated_circuit
        except DeclinedError:
            return None

    def find_map_world(self, score: Sequence[int]) -> MapSolution | None:
        with attach_source_positions(self.problem):
            compiled = self._small_annotated_circuit or self.partition_function.get_full_circuit()
            if compiled.root == ZERO:
                return None
            chosen, features = find_map_rows(compiled.layers, score)

        def decode_world() -> World:
            check_world_size(self.problem.vocabulary, 1)
            if compiled is not self._small_annotated_circuit:
                raise DeclinedError("the circuit exceeds the size limit for decoding the MAP world")
            decoder = WorldDecoder(compiled, lambda node, n: np.full(n, chosen[node]), np.random.default_rng(0))
            return decoder.decode_world()

        return MapSolution(features, decode_world)

    def build_marginal_polytope(self) -> Polytope | None:
        compiled = self._small_annotated_circuit
        if compiled is None or compiled.root == ZERO:
            return None
        # Only a fit's facial reduction turns columns into facts.
        return build_marginal_polytope(compiled, merges_paths=not self.problem.is_for_fitting)

    def sample_worlds(self, theta: Parameters, size: int, rng: np.random.Generator) -> list[World]:
        check_world_size(self.problem.vocabulary, size)
        with attach_source_positions(self.problem):
            compiled, evaluation, result = self._annotated_sum.evaluate_circuit(theta, False, False, with_shares=True)
        if evaluation is None:
            raise DeclinedError("no world satisfies the hard constraints" if result is None else SIGNED_MESSAGE)
        layer_indices, indices = compiled.layers.node_locations

        def sample_rows(node: int, copies: int) -> Ints:
            rows = compiled.layers.layers[layer_indices[node]].rows[indices[node] : indices[node] + 2]
            shares = np.exp(evaluation.log_shares[layer_indices[node]][rows[0] : rows[1]])
            return rng.choice(len(shares), copies, p=shares / shares.sum())

        decoder = WorldDecoder(compiled, sample_rows, rng)
        return [decoder.decode_world() for _ in range(size)]

    def count_worlds(self) -> int:
        with attach_source_positions(self.problem):
            unweighted = self.partition_function
            if self.problem.features:
                unweighted = PartitionFunction(replace(self.problem, features=()))
            compiled = unweighted.get_full_circuit()
            return 0 if compiled.root == ZERO else compiled.ball_evaluator.count_worlds()
