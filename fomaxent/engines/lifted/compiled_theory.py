"""The circuit of one normalized theory, with its annotations, its evaluators and its truncation error."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fomaxent.core.world_space import Parameters
from fomaxent.engines.lifted.annotations import CellSumAnnotation, NodeAnnotation
from fomaxent.engines.lifted.budget import (
    CompilationBudget,
    TooManyStepsError,
)
from fomaxent.engines.lifted.circuit import ZERO
from fomaxent.engines.lifted.circuit_layers import LayeredCircuit
from fomaxent.engines.lifted.compiler import LiftedCompiler
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit
from fomaxent.engines.lifted.log_space_evaluation import CircuitEvaluation, LogSpaceEvaluator
from fomaxent.engines.lifted.preprocessing import (
    NormalizedTheory,
)
from fomaxent.engines.lifted.tail_truncation import TailTruncator

if TYPE_CHECKING:
    from fomaxent.engines.lifted.ball_arithmetic import BallEvaluator


class CompiledTheory:
    """A theory's circuit. With `truncation`, a θ and a cutoff in nats, large sums lose their tails at that θ."""

    def __init__(
        self,
        theory: NormalizedTheory,
        budget: CompilationBudget,
        annotated: bool,
        truncation: tuple[Parameters, float] | None = None,
    ) -> None:
        self.theory = theory
        self.circuit = FingerprintedCircuit(len(theory.feature_maxima), budget)
        self.truncator = None if truncation is None else TailTruncator(self.circuit, *truncation)
        self.annotations: dict[int, NodeAnnotation] = {}
        try:
            self.root = LiftedCompiler(
                theory, self.circuit, self.truncator, self.annotations if annotated else None
            ).compile_theory()
        except RecursionError:
            raise TooManyStepsError("the case analysis exceeds Python's recursion limit") from None

    @property
    def is_truncated(self) -> bool:
        return self.truncator is not None and bool(self.truncator.error_bounds)

    @cached_property
    def layers(self) -> LayeredCircuit:
        # Pairs of equal weight share one node in the sum, but each is sampled from its own node.
        cell_sums = (
            annotation for annotation in self.annotations.values() if isinstance(annotation, CellSumAnnotation)
        )
        pairs = (node for cell_sum in cell_sums for node in (cell_sum.pairs or {}).values() if node != ZERO)
        return LayeredCircuit(self.circuit, [self.root, *pairs])

    @cached_property
    def evaluator(self) -> LogSpaceEvaluator:
        return LogSpaceEvaluator(self.layers)

    @cached_property
    def ball_evaluator(self) -> BallEvaluator:
        from fomaxent.engines.lifted.ball_arithmetic import BallEvaluator

        return BallEvaluator(self.layers)

    def bound_truncation_error(self, evaluation: CircuitEvaluation | None) -> float:
        """Return the logarithm of a bound on the relative error from tail truncation."""
        log_errors = [-math.inf]
        for node, bound in self.truncator.error_bounds if self.truncator else ():
            if node == ZERO:
                return math.inf
            if evaluation is not None and self.layers.max_exponents[node]:
                log_errors.append(bound - float(evaluation.get_log_values(np.array([node]))[0]))
        return max(log_errors) + math.log(len(log_errors))
