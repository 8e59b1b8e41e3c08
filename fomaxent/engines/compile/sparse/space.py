"""The `WorldSpace` of the `compile` engine, on the sparse junction tree."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from fomaxent.core.capabilities import ExpectationSpace
from fomaxent.core.errors import DeclinedError
from fomaxent.core.exact_numbers import to_extended
from fomaxent.core.latest_result import LatestResult
from fomaxent.core.logic import TRUE, Count, Formula
from fomaxent.core.numerics import compute_shares, log_sum_by
from fomaxent.core.world_space import (
    CountingProblem,
    Floats,
    Indices,
    MapSolution,
    Moments,
    Parameters,
    Plan,
    Polytope,
    World,
)
from fomaxent.engines.compile.decoding import choose_best_entries, sample_entries
from fomaxent.engines.compile.running_sums import select_integer_type
from fomaxent.engines.compile.semiring import LOG_MAX_PRODUCT, SUM_PRODUCT
from fomaxent.engines.compile.sparse.calibration import Calibration
from fomaxent.engines.compile.sparse.junction_tree import JunctionTree
from fomaxent.engines.compile.sparse.layers import LayeredTree
from fomaxent.engines.compile.sparse.queries import TreeQueryEvaluator
from fomaxent.engines.compile.sparse.tangents import TangentPropagator
from fomaxent.grounding import TRUE_LITERAL, Grounding, ground_problem

MAX_POLYTOPE_ROWS = 200_000
MAX_JACOBIAN_ROWS = 12_000_000  # the derivatives hold about 150 bytes for each
_MAX_LOG_WEIGHT = 1e300
_CELLS_PER_DESCENT = 10_000_000


def check_jacobian_size(tree: JunctionTree) -> None:
    if tree.row_count > MAX_JACOBIAN_ROWS:
        raise DeclinedError(f"the tables have {tree.row_count:.1e} rows; a fit allows {MAX_JACOBIAN_ROWS:.1e}")


@dataclass
class _CachedCondition:
    """The most recent query's condition."""

    formula: Formula
    cost_threshold: float  # the cumulative query cost at which to compile it
    space: ExpectationSpace | None = None


class CompiledSpace:
    def __init__(
        self,
        job: CountingProblem,
        build_tree: Callable[[], JunctionTree],
        build_plan: Callable[[CountingProblem], Plan],
    ) -> None:
        """`build_tree` is called on first use. `build_plan` plans `job` with a query's condition as one more fact."""
        self._job, self._build_tree, self._build_plan = job, build_tree, build_plan
        self._condition = _CachedCondition(TRUE, 0)
        self._feature_count = len(job.features)
        self._calibration: LatestResult[Parameters, Calibration] = LatestResult(np.array_equal)

    @cached_property
    def _grounding(self) -> Grounding:
        return ground_problem(self._job)

    @cached_property
    def _tree(self) -> JunctionTree:
        return self._build_tree()

    @cached_property
    def _layers(self) -> LayeredTree:
        return LayeredTree(self._tree)

    @cached_property
    def _evaluator(self) -> TreeQueryEvaluator:
        return TreeQueryEvaluator(self._tree)

    def _get_calibration(self, theta: Parameters) -> Calibration:
        return self._calibration.get_result(theta.copy(), self._calibrate)

    def _calibrate(self, theta: Parameters) -> Calibration:
        leaves = self._layers.compute_leaf_scores(to_extended(theta))
        if not np.abs(leaves).sum() < _MAX_LOG_WEIGHT:
            raise DeclinedError(f"a world's log weight is over {_MAX_LOG_WEIGHT:.0e}")
        return Calibration(self._layers, leaves)

    def compute_moments(self, theta: Parameters) -> Moments:
        if self._tree.is_empty:
            return Moments.make_unsatisfiable(self._feature_count)
        calibration = self._get_calibration(theta)
        logs = cache(lambda: calibration.compute_log_means(self._feature_count))
        get_product = cache(lambda: self._build_jacobian_product(calibration, logs()))
        log_z = float(calibration.log_z + self._grounding.log_multiplier)
        error = partial(self._estimate_log_weight_error, theta, calibration)
        return Moments(log_z, lambda: logs().astype(np.float64), lambda directions: get_product()(directions), error)

    def _estimate_log_weight_error(self, theta: Parameters, calibration: Calibration) -> float:
        contributions = self._layers.contributions
        terms = np.abs(theta.astype(np.float64)[contributions.counts] * contributions.amounts.astype(np.float64))
        leaf_error = terms.max(initial=0) * np.finfo(np.longdouble).eps
        return float(max(leaf_error, -calibration.values.min() * np.finfo(calibration.values.dtype).eps)) / 2

    def _build_jacobian_product(self, calibration: Calibration, log_means: Floats) -> Callable[[Any], Floats]:
        from scipy.sparse import issparse

        check_jacobian_size(self._tree)
        layers, counts = self._layers, self._layers.contributions.counts
        amounts = layers.build_count_matrix(layers.contributions.amounts, self._feature_count).T.tocsr()
        shares = compute_shares(calibration.log_contributions, log_means[counts])
        weights = layers.build_count_matrix(shares, self._feature_count)
        tangents = TangentPropagator(calibration)

        def compute_jacobian_product(directions: Any) -> Floats:
            result = np.empty(directions.shape)
            directions = directions.tocsc() if issparse(directions) else np.asarray(directions, np.float64)
            for start in range(0, result.shape[1], tangents.batch_size):
                columns = slice(start, start + tangents.batch_size)
                moves = amounts @ directions[:, columns]
                result[:, columns] = weights @ tangents(moves.toarray() if issparse(moves) else moves)
            return result

        return compute_jacobian_product

    def _get_conditioned_space(self, given: Formula) -> ExpectationSpace | None:
        """Evidence comes with every query. Once it has cost as much as a tree of its own would, it gets one."""
        if given == TRUE:
            return None
        if given != self._condition.formula:
            self._condition = _CachedCondition(given, self._evaluator.cost + 2 * self._tree.cost)
        elif self._evaluator.cost > self._condition.cost_threshold:
            self._condition.cost_threshold = math.inf
            with suppress(DeclinedError):
                job = replace(self._job, facts=(*self._job.facts, given), is_for_fitting=False)
                if isinstance(space := self._build_plan(job).build(), ExpectationSpace):
                    self._condition.space = space
        return self._condition.space

    def compute_log_expectations(self, theta: Parameters, counts: Sequence[Count], given: Formula) -> Floats | None:
        if self._tree.is_empty:
            return None
        if space := self._get_conditioned_space(given):
            return space.compute_log_expectations(theta, counts, TRUE)
        with self._grounding.circuit.open_scope():
            condition, ground_counts = self._grounding.ground_formula(given), self._grounding.ground_counts(counts)
            literals = list(
                dict.fromkeys(literal for ground_count in ground_counts for literal in ground_count.literals)
            )
            log_probabilities = self._evaluator.compute_log_probabilities(
                self._get_calibration(theta), literals, condition
            )
        if log_probabilities is None:
            return None
        log_probabilities[TRUE_LITERAL] = 0
        terms = [
            (index, math.log(multiplicity) + log_probabilities[literal])
            for index, (constant, literals) in enumerate(ground_counts)
            for literal, multiplicity in ((TRUE_LITERAL, constant), *literals.items())
            if multiplicity
        ]
        groups, logs = np.array([term[0] for term in terms], np.intp), np.array([term[1] for term in terms])
        return log_sum_by(groups, logs, len(counts))

    def compute_distribution(
        self, theta: Parameters, terms: Sequence[tuple[int, Count]], given: Formula
    ) -> dict[int, float] | None:
        if self._tree.is_empty:
            return None
        with self._grounding.circuit.open_scope():
            offset, merged = self._grounding.ground_sum(terms)
            summed = [(coefficient, literal) for literal, coefficient in merged.items()]
            logs = self._evaluator.compute_distribution(
                self._get_calibration(theta), summed, self._grounding.ground_formula(given)
            )
        return logs and {offset + value: log for value, log in logs.items()}

    def find_map_world(self, score: Sequence[int]) -> MapSolution | None:
        if self._tree.is_empty:
            return None
        layers, contributions = self._layers, self._layers.contributions
        maxima = [
            ground_count.constant + sum(ground_count.literals.values()) for ground_count in self._grounding.features
        ]
        dtype = select_integer_type(sum((abs(int(s)) + 1) * (n + 1) for s, n in zip(score, maxima, strict=True)))
        leaves = layers.compute_leaf_scores(np.array([int(s) for s in score], dtype))
        values = layers.evaluate_semiring(leaves, LOG_MAX_PRODUCT)
        chosen = layers.decode_top_down(
            1, lambda layer: layer.multiply_pairs(LOG_MAX_PRODUCT, values), choose_best_entries
        )
        read = np.isin(contributions.nodes, chosen)
        features: Indices = np.zeros(self._feature_count, dtype)
        np.add.at(features, contributions.counts[read], contributions.amounts[read].astype(dtype))
        return MapSolution(
            tuple(features.tolist()), lambda: self._grounding.decode_worlds(self._decode_values(chosen))[0]
        )

    def _decode_values(self, chosen: Indices) -> Indices:
        """From a node of each leaf, by draws, to value indices, as draws by variables."""
        values = np.empty((chosen.shape[1], self._grounding.size), np.intp)
        for variable in range(self._grounding.size):
            index = self._evaluator.leaves_by_variable[variable][0]
            table = self._tree.tables[index]
            rows = chosen[index] - self._layers.offsets[index]
            values[:, variable] = table.relation.get_digits(table.scope.index(variable), rows)
        return values

    def build_marginal_polytope(self) -> Polytope | None:
        from fomaxent.engines.compile.sparse.polytope import build_local_polytope

        if self._tree.is_empty or self._tree.row_count > MAX_POLYTOPE_ROWS:
            return None
        if self._layers.contributions.amounts.sum(dtype=object) >= 2**53:
            return None
        return build_local_polytope(self._grounding, self._layers)

    def sample_worlds(self, theta: Parameters, size: int, rng: np.random.Generator) -> list[World]:
        if self._tree.is_empty:
            raise DeclinedError("no world meets the facts, so none can be drawn")
        get_logs, choose = self._get_calibration(theta).get_log_conditionals, partial(sample_entries, rng)
        batch = max(1, _CELLS_PER_DESCENT // len(self._tree.tables))
        draws = [
            self._decode_values(self._layers.decode_top_down(min(batch, size - done), get_logs, choose))
            for done in range(0, size, batch)
        ]
        return self._grounding.decode_worlds(np.concatenate(draws), rng) if draws else []

    def count_worlds(self) -> int:
        if self._tree.is_empty:
            return 0
        multiplier = self._grounding.compute_multiplier()
        return multiplier * int(
            self._layers.evaluate_semiring(np.ones(self._layers.leaf_size, object), SUM_PRODUCT)[-1]
        )
