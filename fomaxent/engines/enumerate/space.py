"""The `WorldSpace` of an enumerated feature histogram."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Count, Formula
from fomaxent.core.numerics import log_sum_by_value
from fomaxent.core.world_space import CountingProblem, Floats, Parameters, Plan, World
from fomaxent.engines.enumerate.enumerator import (
    BLOCK,
    SECONDS_PER_BIT,
    SECONDS_PER_GATE,
    ModelEnumerator,
    count_assignments,
)
from fomaxent.engines.enumerate.histogram import MAX_CELLS, FeatureHistogram
from fomaxent.fitting.feature_table import FeatureTable
from fomaxent.grounding import TRUE_LITERAL, GroundCount, Grounding, get_inputs, ground_problem

MAX_SECONDS = 120
_SECONDS_PER_KEY = 2.5e-9  # to transpose and sort 32 bits of a world's key
_SECONDS_PER_CELL = 8e-9  # of the table of classes by counts
_BATCH = 8  # counts of a query that may split the classes together
_QUERY_SECONDS = 0.5  # a query that would take longer, and far longer than the fit, is planned afresh


def build_plan(job: CountingProblem) -> Plan:
    grounding = ground_problem(job)
    enumerator = ModelEnumerator(grounding)
    histogram = FeatureHistogram(enumerator, grounding.features, (), grounding.size)
    if count_assignments(grounding.circuit, histogram.free_variables) * _SECONDS_PER_KEY < MAX_SECONDS:
        enumerator.plan_pruning()
    seconds = _estimate_seconds(histogram)
    size = sum(math.log2(len(values)) for values in grounding.circuit.ranges[: grounding.size])
    summary = f"2^{size:.4g} assignments to {grounding.size:,} ground atoms"
    if seconds > MAX_SECONDS:
        raise DeclinedError(f"{summary} are too many to list in the limit of {MAX_SECONDS} s")
    if job.is_for_fitting:
        seconds += _estimate_classes(histogram) * len(job.features) * (10 + min(len(job.features), 600) / 5) * 2e-9
    return Plan("enumerate", seconds, summary, lambda: EnumeratedSpace(grounding, histogram))


def _estimate_classes(histogram: FeatureHistogram) -> float:
    """A guess: few of the keys that could be written down occur."""
    keys = count_assignments(histogram.enumerator.circuit, histogram.read_variables)
    return min(
        histogram.estimate_worlds(),
        keys if histogram.by_values else min(keys, 2 ** min(0.6 * histogram.bits, 100)),
        MAX_CELLS,
    )


def _estimate_seconds(histogram: FeatureHistogram) -> float:
    gates = histogram.enumerator.circuit.gates
    additions = 5 * sum(len(ground_count.literals) for ground_count in histogram.counts)
    reads = sum(len(get_inputs(gates[index])) for index in histogram.cone) + (0 if histogram.by_values else additions)
    per_key = _SECONDS_PER_KEY * (0.05 if not histogram.bits else 1 if histogram.bits < 32 else 3)
    if histogram.bits >= 64:
        per_key *= 8 * (1 + histogram.bits // 64)
    per_world = per_key + (reads + 1) * (SECONDS_PER_BIT + SECONDS_PER_GATE / BLOCK)
    once = (reads + additions) * SECONDS_PER_GATE + _estimate_classes(histogram) * len(
        histogram.counts
    ) * _SECONDS_PER_CELL
    return histogram.enumerator.seconds + once + histogram.estimate_worlds() * per_world


class EnumeratedSpace(FeatureTable):
    def __init__(self, grounding: Grounding, histogram: FeatureHistogram) -> None:
        self._grounding = grounding
        self._histogram = histogram
        values, self._sizes, self._labels = histogram.compute_classes()
        super().__init__(values, np.log(self._sizes), grounding.log_multiplier)

    def _compute_joint_table(
        self, theta: Parameters, ground_counts: Sequence[GroundCount], given: int
    ) -> tuple[NDArray[Any], Floats] | None:
        """The values of `ground_counts` in the classes refined by them, and those classes' log-probabilities."""
        weighted = np.flatnonzero(theta)
        features = [self._grounding.features[j] for j in weighted]
        histogram = FeatureHistogram(
            self._histogram.enumerator, [*features, *ground_counts], () if given == TRUE_LITERAL else (given,), 0
        )
        if _estimate_seconds(histogram) > max(_QUERY_SECONDS, 3 * _estimate_seconds(self._histogram)):
            raise DeclinedError(
                f"enumerating the query's additional atoms would take about {_estimate_seconds(histogram):.2g} s"
            )
        values, sizes, _ = histogram.compute_classes()
        if not len(sizes):
            return None
        return values[:, len(features) :], FeatureTable(values[:, : len(features)], np.log(sizes)).compute_log_masses(
            theta[weighted]
        )[0]

    def _check_batch_size(self, batch_size: int, variables: Iterable[int]) -> None:
        """No part of a batch has fewer classes than one of the `variables` that it reads has values."""
        value_count = max((len(self._grounding.circuit.ranges[variable]) for variable in variables), default=1)
        if batch_size * value_count > MAX_CELLS:
            raise DeclinedError(
                f"{batch_size:,} counts over {value_count:,} values exceed the limit of {MAX_CELLS:,} entries"
            )

    def compute_log_expectations(self, theta: Parameters, counts: Sequence[Count], given: Formula) -> Floats | None:
        grounding, circuit = self._grounding, self._grounding.circuit
        self._check_batch_size(len(counts), self._histogram.read_variables)  # before the cost of grounding them
        with circuit.open_scope():
            condition = grounding.ground_formula(given)
            first_query_variable = len(circuit.entries)
            ground_counts = grounding.ground_counts(counts)
            # Many counts together would multiply the classes, and the worlds too if each reads atoms of its own.
            read = {
                *self._histogram.read_variables,
                *circuit.find_support(literal for ground_count in ground_counts for literal in ground_count.literals),
            }
            self._check_batch_size(len(counts), read)
            classes = min(self._histogram.estimate_worlds(), count_assignments(circuit, list(read)))
            few = len(counts) <= _BATCH or classes * (len(counts) + len(theta)) <= MAX_CELLS / 4
            if len(counts) <= 1 or (
                few and count_assignments(circuit, range(first_query_variable, len(circuit.entries))) <= 64
            ):
                joint = self._compute_joint_table(theta, ground_counts, condition)
                return None if joint is None else FeatureTable(*joint).compute_moments(np.zeros(len(counts))).log_means
        middle = len(counts) // 2
        first, second = (
            self.compute_log_expectations(theta, half, given) for half in (counts[:middle], counts[middle:])
        )
        return None if first is None or second is None else np.concatenate([first, second])

    def compute_distribution(
        self, theta: Parameters, terms: Sequence[tuple[int, Count]], given: Formula
    ) -> dict[int, float] | None:
        grounding = self._grounding
        with grounding.circuit.open_scope():
            # One count of positive multiples, so that there are only as many classes as values.
            offset, literals = grounding.ground_sum(terms)
            joint = self._compute_joint_table(theta, [GroundCount(0, literals)], grounding.ground_formula(given))
        if joint is None:
            return None
        return {offset + total: log for total, log in log_sum_by_value(joint[0][:, 0], joint[1]).items()}

    def find_witness(self, index: int) -> World:
        members = self._histogram.find_members(self._labels[[index]], np.zeros(1, dtype=np.int64))
        return self._grounding.decode_worlds(members)[0]

    def sample_worlds(self, theta: Parameters, size: int, rng: np.random.Generator) -> list[World]:
        classes = rng.choice(len(self._sizes), size, p=np.exp(self.compute_log_masses(theta)[0]))
        members = self._histogram.find_members(self._labels[classes], rng.integers(self._sizes[classes]))
        return self._grounding.decode_worlds(members, rng)

    def count_worlds(self) -> int:
        return int(self._sizes.sum()) * self._grounding.compute_multiplier()
