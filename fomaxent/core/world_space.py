"""The protocol between the exact finite engines and the engine-independent algorithms.

The model is the exponential family p(w) ∝ exp(θ · f(w)) over the worlds that satisfy the facts, where each feature f is
a count. An engine only sums over those worlds, and raises `DeclinedError` for whatever it does not support.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.deadline import iterate_with_deadline
from fomaxent.core.errors import Position
from fomaxent.core.logic import Count, Formula, Linear
from fomaxent.core.problem import Problem, Vocabulary, list_counts

type Floats = NDArray[np.float64]
type Indices = NDArray[np.int64]
type Mask = NDArray[np.bool_]
# Doubles, or an object array of `Fraction`s where a rounding error would be multiplied by a large count.
# An engine takes each entry as exact.
type Parameters = NDArray[Any]
# For each symbol, an array with one axis per argument: truth values, or the indices of a function's values.
type World = Mapping[str, NDArray[Any]]

MAX_REFINED_TERMS = 50_000  # of a sum that is evaluated in ball arithmetic when doubles do not suffice


@dataclass(frozen=True, eq=False)
class CountingProblem:
    """A weighted first-order model counting (WFOMC) instance, whose weights are parameters.

    The sum is over all worlds of `vocabulary`, whether or not a formula mentions each symbol.
    """

    vocabulary: Vocabulary
    facts: tuple[Formula, ...]
    features: tuple[Count, ...] = ()  # closed and distinct; one may be constant
    sources: Mapping[Formula | Count, Position] = field(default_factory=dict)  # for error messages
    is_for_fitting: bool = False  # whether to expect about 20 `compute_moments` calls with Jacobians, not 1

    @cached_property
    def feature_indices(self) -> Mapping[Count, int]:
        return {count: index for index, count in enumerate(self.features)}

    def build_coefficients(self, sums: Sequence[Linear]) -> Any:
        """Return a sparse array of features by `sums`. A count that is no feature is left out."""
        from scipy.sparse import csc_array

        rows = self.feature_indices
        entries = [(float(c), rows[count], j) for j, terms in enumerate(sums) for c, count in terms if count in rows]
        values, *indices = np.array(entries).reshape(-1, 3).T
        return csc_array((values, np.array(indices, np.intp)), shape=(len(rows), len(sums)))


def build_counting_problem(problem: Problem, extra: Iterable[Count] = (), conditions: bool = True) -> CountingProblem:
    """The features are the weights' counts, the constraints' counts (and conditions), and then `extra`."""
    features: dict[Count, Position | None] = {weight.count: weight.source for weight in problem.weights}
    for constraint in iterate_with_deadline(problem.constraints):
        for count in list_counts(constraint) if conditions else (count for _, count in constraint.terms):
            features.setdefault(count, constraint.source)
    for count in extra:
        features.setdefault(count, None)
    facts: dict[Formula, Position | None] = {fact.formula: fact.source for fact in problem.facts}
    sources: dict[Formula | Count, Position] = {
        node: position for node, position in (*facts.items(), *features.items()) if position
    }
    fitted = any(len({coefficient > 0 for coefficient, _ in c.terms}) == 2 for c in problem.constraints)
    return CountingProblem(problem.vocabulary, tuple(facts), tuple(features), sources, fitted)


@dataclass(frozen=True)
class Plan:
    """An engine's cost estimate and builder, from sizes and bounded probes. `build` may still decline."""

    engine: str
    seconds: float  # nominal: operation counts times constants, to rank the plans
    summary: str  # for `fomaxent plan`: "2^22 worlds", "width 9"
    build: Callable[[], WorldSpace]


@dataclass(frozen=True)
class Moments:
    """The log partition function and feature means at one θ. With no possible world, `log_z` is -inf and the rest is
    undefined.
    """

    log_z: float
    find_log_means: Callable[[], Floats]  # called once at most, since a base of weights alone does not need them
    # Maps directions of θ, as a scipy sparse or a dense array of features by directions, to the derivatives of
    # `log_means` along them: Cov(f_i, f · d) / E[f_i], dense, with zero rows where the mean is zero. This is the
    # covariance in a form that does not underflow.
    compute_jacobian_product: Callable[[Any], Floats]
    # The absolute rounding error of a world's log weight, on an engine that does not take θ exactly.
    estimate_log_weight_error: Callable[[], float] = lambda: 0.0

    @cached_property
    def log_means(self) -> Floats:
        """log E[f], with an absolute error near 1e-14 (times its size, if that is over 1).

        It is -inf exactly where the feature is zero in every possible world.
        """
        return self.find_log_means()

    @staticmethod
    def make_unsatisfiable(feature_count: int) -> Moments:
        return Moments(
            -math.inf, lambda: np.full(feature_count, -np.inf), lambda directions: np.zeros(directions.shape)
        )


@dataclass(frozen=True)
class MapSolution:
    """A maximum a posteriori (MAP) world: one with the greatest score, and its feature values."""

    features: tuple[int, ...]
    build_world: Callable[[], World]  # may decline where the world is too large to materialise


@dataclass(frozen=True)
class Polytope:
    """The marginal polytope: `means @ x` for all x >= 0 with `equalities @ x = rhs`.

    Each x is the probability of a configuration that some possible world has (a class of worlds, a clique's
    values, an individual's cell). The matrices are scipy sparse arrays of integers that floats hold exactly.
    """

    equalities: Any
    rhs: Floats
    means: Any
    # The facts that rule out these configurations. None where each x is a class of whole worlds, since the
    # fact "this linear form in the features is at its extreme" then serves.
    exclude: Callable[[Sequence[int]], tuple[Formula, ...]] | None = None


class WorldSpace(Protocol):
    """The possible worlds of a `CountingProblem`. `fomaxent.core.capabilities` has the optional operations.

    A problem with unsatisfiable facts still builds, and reports that through `compute_moments`.
    """

    def compute_moments(self, theta: Parameters) -> Moments: ...
