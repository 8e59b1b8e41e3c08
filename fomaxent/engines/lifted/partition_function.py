"""The partition function Z(θ): compiled once if small, else truncated for each θ; evaluated with a checked error."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.core.latest_result import LatestResult
from fomaxent.core.world_space import Floats, Parameters
from fomaxent.engines.lifted.budget import (
    MAX_STEPS,
    ROW_SECONDS,
    STEP_SECONDS,
    CompilationBudget,
    TooManyRowsError,
    TooManyStepsError,
)
from fomaxent.engines.lifted.circuit import ZERO
from fomaxent.engines.lifted.compiled_theory import CompiledTheory
from fomaxent.engines.lifted.forward_pass import MAX_NONZERO_ERROR, evaluate_in_floats
from fomaxent.engines.lifted.ir import DegreeDefinition, LinearOrder
from fomaxent.engines.lifted.log_space_evaluation import CircuitEvaluation
from fomaxent.engines.lifted.preprocessing import (
    NormalizedTheory,
    WfomcProblem,
    list_grounding_choices,
    normalize_problem,
)
from fomaxent.engines.lifted.two_tables import InseparableDegreesError
from fomaxent.engines.work_limit import charge_work

_MAX_UNTRUNCATED_ROWS = 300_000  # beyond which tail truncation is tried
_MAX_INCREMENTAL_ELEMENTS = 1_000  # beyond which only the configuration model is tried for degree constraints
_INCREMENTAL_STEP_ROWS = 1_000  # take as long as the smallest step of the incremental sum
_ENUMERABLE_LOG_WORLDS = 16.0  # below which enumeration is faster than a long case analysis
_MAX_STEPS_IF_ENUMERABLE = 12_000
_TRIAL_STEPS = 3_000  # for each shattering strategy, before any gets the full budget
_MAX_RELATIVE_ERROR = 2e-12  # of a result
_INITIAL_CUTOFF_NATS, _MAX_CUTOFF_NATS = 50.0, 1e6  # for tail truncation


@dataclass(frozen=True)
class PartitionResult:
    """The log partition function at one θ, with the log means and their Jacobian product."""

    log_z: Fraction
    log_means: Floats  # of the features, then of the markers; empty if they were not asked for
    compute_jacobian_product: Callable[[Any], Floats]


class PartitionFunction:
    """The partition function of `problem`. `untruncated_circuit`, once compiled, is valid at every θ."""

    def __init__(
        self, problem: WfomcProblem, max_steps: int = MAX_STEPS, annotated: bool = False, is_large: bool = False
    ) -> None:
        """`is_large` says that a similar sum exceeded the row limit, which shortens the attempt without truncation."""
        self._max_rows = _MAX_UNTRUNCATED_ROWS // 10 if is_large else _MAX_UNTRUNCATED_ROWS
        self.problem, self.annotated = problem, annotated
        if problem.vocabulary.get_log_world_count() < _ENUMERABLE_LOG_WORLDS:
            max_steps = min(max_steps, _MAX_STEPS_IF_ENUMERABLE)
        self.untruncated_circuit: CompiledTheory | None = None
        self._large_theories: list[NormalizedTheory] = []
        self._latest = LatestResult[Parameters, PartitionResult](operator.is_)
        strategies = [(grounded_sorts, False) for grounded_sorts in list_grounding_choices(problem)]
        if len(strategies) == 1 or max_steps <= _TRIAL_STEPS:
            self._select_strategy(strategies, max_steps)
            return
        try:
            self._select_strategy(strategies, _TRIAL_STEPS)
        except TooManyStepsError:
            self._select_strategy(strategies, max_steps)

    def _select_strategy(self, strategies: list[tuple[frozenset[str], bool]], max_steps: int) -> None:
        """Select the first of `strategies` whose circuit is small, or else those that exceed only the row limit.

        Degree constraints on a small domain have one more strategy, the incremental sum.
        """
        large: list[NormalizedTheory] = []
        errors: list[DeclinedError] = []
        incremental: list[NormalizedTheory] = []

        def try_compile(theory: NormalizedTheory, budget: CompilationBudget) -> bool:
            try:
                self.untruncated_circuit = CompiledTheory(theory, budget, self.annotated)
            except TooManyRowsError:
                large.append(theory)
            return self.untruncated_circuit is not None

        for grounded_sorts, shatter_ground_pairs in strategies:
            budget = CompilationBudget(self._max_rows, max_steps)
            try:
                theory = normalize_problem(self.problem, grounded_sorts, shatter_ground_pairs, budget)
                if _suits_incremental_sum(theory):
                    incremental.append(replace(theory, is_incremental=True))
                    budget.max_rows += _INCREMENTAL_STEP_ROWS * sum(theory.residual_domain_sizes.values())
                if try_compile(theory, budget):
                    return
            except DeclinedError as error:
                errors.append(error)
                if isinstance(error, InseparableDegreesError) and (grounded_sorts, True) not in strategies:
                    strategies.append((grounded_sorts, True))
        del large[1:]
        try:
            if incremental and try_compile(incremental[0], CompilationBudget(self._max_rows, max_steps)):
                return
        except DeclinedError as error:
            errors.append(error)
        if not large:
            raise max(errors, key=lambda error: isinstance(error, TooManyStepsError))
        self._large_theories = large

    def _compile_large(self, truncation: tuple[Parameters, float] | None) -> CompiledTheory:
        """Compile the last of the large theories that is within the limits."""
        while len(self._large_theories) > 1:
            try:
                return CompiledTheory(self._large_theories[-1], CompilationBudget(), self.annotated, truncation)
            except DeclinedError:
                self._large_theories.pop()
        return CompiledTheory(self._large_theories[0], CompilationBudget(), self.annotated, truncation)

    def get_full_circuit(self) -> CompiledTheory:
        if self.untruncated_circuit is None:
            self.untruncated_circuit = self._compile_large(None)
        return self.untruncated_circuit

    def compute_log_partition(
        self, theta: Parameters, with_means: bool = True, bound_absolute_error: bool = False
    ) -> PartitionResult | None:
        """Return the log partition function at `theta`, or None if the hard constraints are unsatisfiable.

        `with_means` adds each feature's log expectation. `bound_absolute_error` raises the precision so that the
        absolute error of log Z is small, which a ratio of two partition functions requires.
        """
        self._latest = LatestResult(operator.is_)
        compiled, _, result = self.evaluate_circuit(theta, with_means, bound_absolute_error)
        if result is None or not with_means or compiled.circuit.budget.rows <= _MAX_UNTRUNCATED_ROWS:
            return result
        # A fit holds several results at once, so only the latest may keep a large evaluation alive.
        self._latest.get_result(theta, lambda _: result)
        return replace(result, compute_jacobian_product=partial(self._compute_jacobian_product, theta))

    def _compute_jacobian_product(self, theta: Parameters, directions: Any) -> Floats:
        def evaluate_again(theta: Parameters) -> PartitionResult:
            result = self.evaluate_circuit(theta, with_means=True, bound_absolute_error=False)[2]
            assert result is not None
            return result

        return self._latest.get_result(theta, evaluate_again).compute_jacobian_product(directions)

    def evaluate_circuit(
        self, theta: Parameters, with_means: bool, bound_absolute_error: bool, with_shares: bool = False
    ) -> tuple[CompiledTheory, CircuitEvaluation | None, PartitionResult | None]:
        """As `compute_log_partition`, with the circuit. `with_shares` asks for its evaluation, to sample from."""
        cutoff_nats = _INITIAL_CUTOFF_NATS
        while True:
            compiled = self.untruncated_circuit or self._compile_large((theta, cutoff_nats))
            if not compiled.is_truncated and compiled.root != ZERO:
                self.untruncated_circuit = compiled
            charge_work(5 * STEP_SECONDS + compiled.circuit.budget.rows * ROW_SECONDS)
            has_means = with_means and (len(theta) or compiled.circuit.markers)
            if (
                not (has_means or bound_absolute_error or with_shares or compiled.is_truncated or compiled.root == ZERO)
                and (log_z := evaluate_in_floats(compiled.circuit, compiled.root, theta)) is not None
            ):
                return compiled, None, PartitionResult(Fraction(log_z), np.zeros(0), lambda d: np.zeros(d.shape))
            evaluation = None if compiled.root == ZERO else compiled.evaluator.evaluate_at(theta, bound_absolute_error)
            if evaluation is not None and not _is_accurate(evaluation, with_means):
                is_positive = not compiled.is_truncated and evaluation.relative_error_bound < MAX_NONZERO_ERROR
                full = self.get_full_circuit()
                return full, None, _evaluate_with_balls(full, theta, with_means, is_positive)
            result = None
            if evaluation is not None:
                result = PartitionResult(
                    evaluation.log_z,
                    evaluation.log_means if with_means else np.zeros(0),
                    partial(self._differentiate_means, evaluation, theta),
                )
            if not compiled.is_truncated or (shortfall := _compute_cutoff_deficit(compiled, evaluation, result)) <= 0:
                return compiled, evaluation, result
            cutoff_nats = cutoff_nats + shortfall + 5 if shortfall < math.inf else cutoff_nats * 8
            del compiled, evaluation, result
            if cutoff_nats > _MAX_CUTOFF_NATS:
                self.get_full_circuit()

    def _differentiate_means(self, evaluation: CircuitEvaluation, theta: Parameters, directions: Any) -> Floats:
        if evaluation.has_accurate_jacobian:
            return evaluation.compute_jacobian_product(directions)
        return self.get_full_circuit().ball_evaluator.compute_jacobian_product(theta, directions)


def _suits_incremental_sum(theory: NormalizedTheory) -> bool:
    is_small = sum(theory.residual_domain_sizes.values()) <= _MAX_INCREMENTAL_ELEMENTS
    kinds = set(map(type, theory.items))
    return is_small and DegreeDefinition in kinds and LinearOrder not in kinds  # an order is always summed that way


def _is_accurate(evaluation: CircuitEvaluation, with_means: bool) -> bool:
    """Return whether the cancellation error of `evaluation` is within `_MAX_RELATIVE_ERROR`."""
    return evaluation.relative_error_bound <= _MAX_RELATIVE_ERROR and (
        not with_means or bool((evaluation.mean_error_bounds <= _MAX_RELATIVE_ERROR).all())
    )


def _evaluate_with_balls(
    compiled: CompiledTheory, theta: Parameters, with_means: bool, is_positive: bool
) -> PartitionResult | None:
    charge_work(20 * ROW_SECONDS * compiled.circuit.budget.rows)
    evaluator = compiled.ball_evaluator
    if not (is_positive or evaluator.has_worlds):
        return None
    return PartitionResult(
        *evaluator.compute_moments(theta, with_means), partial(evaluator.compute_jacobian_product, theta)
    )


def _compute_cutoff_deficit(
    compiled: CompiledTheory, evaluation: CircuitEvaluation | None, result: PartitionResult | None
) -> float:
    """Return the nats by which the tail cutoff is too low for log Z and for the smallest mean."""
    log_error = compiled.bound_truncation_error(evaluation)
    if math.isinf(log_error) or evaluation is None or result is None or compiled.truncator is None:
        return log_error
    log_error += math.log1p(evaluation.relative_error_bound / evaluation.rounding_error)  # what subtraction magnifies
    log_amplification = 0.0
    for feature in compiled.truncator.affected_features if len(result.log_means) else ():
        log_amplification = max(
            log_amplification, math.log(compiled.theory.feature_maxima[feature]) - result.log_means[feature]
        )
    return log_error + log_amplification - math.log(_MAX_RELATIVE_ERROR / 10)
