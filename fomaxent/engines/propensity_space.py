"""Random propensities on any exact engine: a space that reweights the engine's distribution of the value counts."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fomaxent.core import capabilities, logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.exact_numbers import add_parameters
from fomaxent.core.logic import FALSE, TRUE, Count, Formula, Individual, Propensity
from fomaxent.core.numerics import log_sum_by_value, log_sum_exp
from fomaxent.core.world_space import CountingProblem, Floats, MapSolution, Moments, Parameters, Plan, WorldSpace
from fomaxent.engines.propensities import (
    apply_literals,
    compute_log_factors,
    index_literals,
    instantiate_condition,
    list_uses,
    order_projective,
)
from fomaxent.fitting.feature_table import FeatureTable
from fomaxent.lowering.symmetry import list_orbit_bodies, partition_sort

MAX_INSTANCES = 100_000  # of a symbol that is read under a quantifier
MAX_ORBITS = 2_000  # of the tuples of one count
_MAX_TABULATED_LOG_WORLDS = 18 * math.log(2)
_DIFFERENCE_STEP = 1e-5  # the largest change of a world's log weight in a finite difference
type ValueCounts = list[list[Count]]  # by value: the counts whose sum is the number of instances with that value


def _list_value_counts(propensities: Sequence[Propensity], nodes: list[logic.Node]) -> dict[Propensity, ValueCounts]:
    """Return the counts that each propensity's factor reads in a sum whose formulas are `nodes`."""
    found = {x: [[Count(x.variables, logic.make_and((x.condition, y)))] for y in x.outcomes] for x in propensities}
    for group in order_projective(propensities):
        symbol = group[0].subject.symbol
        rows = [use.arguments for use in list_uses(symbol, nodes)]
        if not any(logic.get_free_variables(x) or symbol in logic.get_symbols(x) for row in rows for x in row):
            unknown = [row for row in rows if not all(isinstance(x, Individual) for x in row)]
            rows = [*(row for row in rows if row not in unknown), *unknown]
            for propensity in group:
                found[propensity] = [[] for _ in propensity.outcomes]
                for index, row in enumerate(rows):
                    # An unknown term may denote an instance that is already counted.
                    earlier = rows[:index] if row in unknown else ()
                    is_repeat = logic.make_or(
                        logic.make_and(map(logic.make_equal, row, x, strict=True)) for x in earlier
                    )
                    guard = logic.make_and((logic.make_not(is_repeat), instantiate_condition(propensity, row)))
                    for counts, outcome in zip(found[propensity], propensity.list_outcomes(row), strict=True):
                        counts.append(Count((), logic.make_and((guard, outcome))))
        nodes += [count for propensity in group for counts in found[propensity] for count in counts]
    return found


class PropensitySpace:
    """The worlds of `job`, where `space` is an engine's for the same job without the propensities.

    As a feature, a propensity has the value 0.
    """

    def __init__(self, job: CountingProblem, space: WorldSpace) -> None:
        self._job, self._space = job, space
        self._is_plain = np.array([not isinstance(count, Propensity) for count in job.features])
        self._propensities = [count for count in job.features if isinstance(count, Propensity)]
        self._features = [count for count in job.features if not isinstance(count, Propensity)]
        self._expectations = capabilities.EXPECTATIONS.require_of(space)
        self._distributions = capabilities.DISTRIBUTIONS.require_of(space)

    def _make_refusal(self, reason: str, propensity: Propensity | None = None) -> DeclinedError:
        return DeclinedError(reason, self._job.sources.get(propensity or self._propensities[0]))

    def _weigh_values(self, theta: Parameters, terms: Sequence[tuple[int, Count]], given: Formula) -> dict[int, float]:
        """Return, for each value of the sum `terms`, the log of the mean factor times the probability of `given`."""
        check_deadline()
        logs = None if given == FALSE else self._expectations.compute_log_expectations(theta, [Count((), given)], TRUE)
        if logs is None or logs[0] == -math.inf:
            return {}
        nodes: list[logic.Node] = [*self._job.facts, *self._features, given, *(count for _, count in terms)]
        known = index_literals(x for formula in (*self._job.facts, given) for x in logic.get_conjuncts(formula))
        # One integer holds every count as a digit, with `terms` on top, so that its distribution is their joint one.
        digits: list[tuple[int, int, int]] = []  # each with its offset, its unit and its radix
        encoded: list[tuple[int, Count]] = []
        unit = 1
        value_counts = _list_value_counts(self._propensities, nodes)
        for propensity, by_value in value_counts.items():
            for counts in by_value:
                counts = [x if x.variables else Count((), apply_literals(x.body, known)) for x in counts]
                undecided = [x for x in counts if x != logic.ONE and x.body != FALSE]
                size = sum(self._job.vocabulary.count_tuples(x.variables) for x in undecided)
                if size > MAX_INSTANCES:
                    raise self._make_refusal(
                        f"`{propensity.subject.symbol}` has a propensity, is read under a quantifier or in a rate, and "
                        f"has {size:,} instances; the limit is {MAX_INSTANCES:,}",
                        propensity,
                    )
                digits.append((counts.count(logic.ONE), unit, size + 1))
                encoded += [(unit, x) for x in undecided]
                unit *= size + 1
        encoded = [(int(c), x) for c, x in logic.make_linear([*encoded, *((unit * c, x) for c, x in terms)])]
        found = self._distributions.compute_distribution(theta, encoded, given) if encoded else {0: 0.0}
        assert found is not None
        codes = np.array(list(found), dtype=object)
        columns = iter([(offset + codes // step % radix).astype(np.intp) for offset, step, radix in digits])
        log_weights = np.array(list(found.values())) + logs[0]
        for propensity in value_counts:
            log_weights += compute_log_factors(
                propensity, np.column_stack([next(columns) for _ in propensity.outcomes])
            )
        return log_sum_by_value(codes // unit, log_weights)

    def _weigh_event(self, theta: Parameters, event: Formula) -> float:
        return self._weigh_values(theta, (), event).get(0, -math.inf)

    def _weigh_count(self, theta: Parameters, count: Count, given: Formula) -> float:
        vocabulary = self._job.vocabulary
        nodes = (*self._job.facts, *self._job.features, given, count) if count.variables else ()
        named = frozenset(x for node in nodes for x in vocabulary.iter_named(node))
        classes = {
            name: partition_sort(vocabulary.sorts[name], {x.index: x for x in named if x.sort == name})
            for name in {variable.sort for variable in count.variables}
        }
        if (bodies := list_orbit_bodies(count, classes, MAX_ORBITS)) is None:
            raise self._make_refusal(f"a count beside a propensity has over {MAX_ORBITS:,} orbits, which is the limit")
        events = ((size, logic.make_and((given, body))) for size, body in bodies)
        return log_sum_exp(np.array([math.log(size) + self._weigh_event(theta, event) for size, event in events]))

    def compute_log_expectations(self, theta: Parameters, counts: Sequence[Count], given: Formula) -> Floats | None:
        theta = theta[self._is_plain]
        if (total := self._weigh_event(theta, given)) == -math.inf:
            return None
        logs = [-math.inf if isinstance(x, Propensity) else self._weigh_count(theta, x, given) for x in counts]
        return np.array(logs) - total

    def compute_distribution(
        self, theta: Parameters, terms: Sequence[tuple[int, Count]], given: Formula
    ) -> dict[int, float] | None:
        logs = self._weigh_values(theta[self._is_plain], terms, given)
        total = log_sum_exp(np.array(list(logs.values())))
        return {value: min(0.0, log - total) for value, log in sorted(logs.items())} or None

    @cached_property
    def _feature_table(self) -> FeatureTable | None:
        """The joint distribution of the features under the prior, which serves every θ; None for many worlds."""
        vocabulary = self._job.vocabulary
        if vocabulary.get_log_world_count() > _MAX_TABULATED_LOG_WORLDS:
            return None
        radices = [vocabulary.count_tuples(x.variables) + 1 for x in self._features]
        units, theta = [math.prod(radices[:index]) for index in range(len(radices))], np.zeros(len(radices))
        try:
            logs = self._weigh_values(theta, list(zip(units, self._features, strict=True)), TRUE)
        except DeclinedError:
            return None
        if not logs:
            return None
        values = np.zeros((len(logs), len(self._is_plain)), np.int64)
        values[:, self._is_plain] = [[code // u % r for u, r in zip(units, radices, strict=True)] for code in logs]
        return FeatureTable(values, np.array(list(logs.values())), self._space.compute_moments(theta).log_z)

    def compute_moments(self, theta: Parameters) -> Moments:
        if self._feature_table is not None:
            return self._feature_table.compute_moments(theta)
        plain = self._space.compute_moments(theta[self._is_plain])
        if plain.log_z == -math.inf:
            return Moments.make_unsatisfiable(len(theta))

        def find_log_means(shift: Floats | None = None) -> Floats:
            shifted = theta if shift is None else add_parameters(theta, shift)
            logs = self.compute_log_expectations(shifted, self._job.features, TRUE)
            assert logs is not None
            return logs

        def compute_jacobian_product(directions: Any) -> Floats:
            dense = directions.toarray() if hasattr(directions, "toarray") else np.asarray(directions)
            ranges = np.array([float(self._job.vocabulary.count_tuples(x.variables)) for x in self._job.features])
            product = np.zeros(dense.shape)
            for index, column in enumerate(dense.T):
                if scale := float(np.abs(column) @ ranges) / _DIFFERENCE_STEP:
                    high, low = (np.nan_to_num(find_log_means(sign * column / scale)) for sign in (1, -1))
                    product[:, index] = (high - low) * scale / 2
            return product

        log_z = plain.log_z + self._weigh_event(theta[self._is_plain], TRUE)
        return Moments(log_z, find_log_means, compute_jacobian_product, plain.estimate_log_weight_error)

    def build_marginal_polytope(self) -> None:
        return None

    def find_map_world(self, score: Sequence[int]) -> MapSolution | None:
        if any(itertools.compress(score, ~self._is_plain)):
            raise self._make_refusal("the most probable world is not supported beside a propensity")
        solution = capabilities.MAP_WORLD.require_of(self._space).find_map_world(
            list(itertools.compress(score, self._is_plain))
        )
        if solution is None:
            return None
        values = iter(solution.features)
        return replace(solution, features=tuple(next(values) if is_plain else 0 for is_plain in self._is_plain))

    def sample_worlds(self, theta: Parameters, size: int, rng: np.random.Generator) -> None:
        raise self._make_refusal("drawing whole worlds is not supported beside a propensity")


def strip_propensities(job: CountingProblem) -> CountingProblem:
    """Return `job` without its propensities; `job` itself if it has none."""
    features = tuple(count for count in job.features if not isinstance(count, Propensity))
    return job if len(features) == len(job.features) else replace(job, features=features)


def wrap_plan(job: CountingProblem, plan: Plan) -> Plan:
    """Return the plan for `job`, from the `plan` for `strip_propensities(job)`."""
    return replace(plan, build=lambda: PropensitySpace(job, plan.build()))
