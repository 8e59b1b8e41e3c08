"""The values of queries in sampled worlds, and the conditions under which a constant one would vary."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from fomaxent.core.logic import (
    TRUE,
    Count,
    Formula,
    Linear,
    make_and,
    make_between,
    make_exists,
    make_linear,
    make_not,
    make_or,
)
from fomaxent.core.question import Expectation
from fomaxent.core.world_space import Floats
from fomaxent.engines.sample.arrays import build_linear_matrix
from fomaxent.engines.sample.chain_sample import ChainSample
from fomaxent.engines.sample.estimate import IntervalEstimate
from fomaxent.engines.sample.state_space import StateSpace
from fomaxent.engines.sample.transition_kernel import ChainBatch

type Sides = tuple[Linear, Linear]  # a numerator and a denominator


class QueryStatistics:
    """The numerators and denominators of some expectations in sampled worlds, averaged over symmetric individuals.

    They count 0 in a world where `given` fails.
    """

    def __init__(self, space: StateSpace, expectations: Sequence[Expectation], given: Formula = TRUE) -> None:
        self._space = space
        self.sides = [self._average_over_orbit(expectation, given, len(expectations)) for expectation in expectations]
        sums = [side for pair in self.sides for side in pair]
        counts = list(dict.fromkeys(count for side in sums for _, count in side))
        self._evaluate_sums = space.compile_counts(counts, build_linear_matrix(sums, counts))
        self._cache: dict[ChainBatch, Floats] = {}

    def _average_over_orbit(self, expectation: Expectation, given: Formula, query_count: int) -> Sides:
        terms = [*expectation.numerator, *expectation.denominator]
        counts = [Count(count.variables, make_and((given, count.body))) for _, count in terms]
        pairs = list(zip(terms, self._space.average_counts(counts, query_count), strict=True))
        split = len(expectation.numerator)
        numerator, denominator = (
            make_linear((c * share, image) for (c, _), average in side for share, image in average)
            for side in (pairs[:split], pairs[split:])
        )
        return numerator, denominator

    def evaluate_sample(self, sample: ChainSample) -> Floats:
        """Expectations by sides by snapshots (all of them) by chains."""
        for batch in sample.batches:
            if batch not in self._cache:
                size, *shape = batch.worlds.shape
                worlds, rng = batch.worlds.reshape(size, math.prod(shape)), np.random.default_rng((*batch.seed, 3))
                self._cache[batch] = self._evaluate_sums(worlds, rng).reshape(len(self.sides), 2, *shape)
        return np.concatenate([self._cache[batch] for batch in sample.batches], axis=3)


def find_constant_candidate(
    expectation: Expectation, averaged: Sides, series: Floats
) -> tuple[IntervalEstimate | None, Formula] | None:
    """Where all the sampled worlds give one answer: that answer, and what a world must meet to contradict it."""
    numerator, denominator = series.reshape(2, -1)
    if not denominator.any():
        return None, build_occurrence_formula(expectation.denominator)
    top = np.argmax(denominator)
    value = Fraction(numerator[top] / denominator[top])
    if np.abs(numerator - float(value) * denominator).max() > 1e-12 * np.abs(numerator).max():
        return None
    value = value.limit_denominator(10**6)
    answer = IntervalEstimate(float(value), float(value), float(value))
    if expectation.is_probability and value == 0:
        return answer, build_occurrence_formula(expectation.numerator)
    match expectation.numerator, expectation.denominator:
        case ((c, event),), ((d, case),) if expectation.is_probability and value == 1 and c == d:
            if event.variables == case.variables:  # a solver finds one exception sooner than it compares two counts
                return answer, make_exists(case.variables, make_and((case.body, make_not(event.body))))
    return answer, make_not(make_between([*averaged[0], *((-value * c, count) for c, count in averaged[1])], 0, 0))


def build_occurrence_formula(terms: Linear) -> Formula:
    return make_or(make_exists(count.variables, count.body) for _, count in terms)
