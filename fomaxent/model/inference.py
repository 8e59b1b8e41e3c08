"""Exact inference over the product of fitted components.

A query goes to the world space that fitted its component. One that spans components, or that this engine declines, is
planned separately.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from fomaxent.core import logic
from fomaxent.core.capabilities import DISTRIBUTIONS, EXPECTATIONS, LIFTED_INFERENCE
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import FALSE, TRUE, Count, Formula, Node
from fomaxent.core.options import AUTO
from fomaxent.core.problem import Problem
from fomaxent.core.union_find import find_components
from fomaxent.core.world_space import CountingProblem, Floats, Parameters, WorldSpace
from fomaxent.engines.components import merge_components
from fomaxent.engines.planner import limit_first_attempt
from fomaxent.engines.registry import list_capable_engines
from fomaxent.grounding import estimate_grounding_seconds
from fomaxent.model.block_component import BlockComponent
from fomaxent.model.case_expansion import MAX_LOG, divide_by_condition, expect_by_cases
from fomaxent.model.component import Component
from fomaxent.model.weighted_sum import WeightedSum

if TYPE_CHECKING:
    from fomaxent.engines.compile.scaling.queries import BlockQueries

Group = tuple[int, ...]  # indices of components
type _Strategy = Callable[[Group, Sequence[Count], Formula], Floats | None]

_MAX_CACHED_SPACES = 8


class Inference:
    """Exact queries over `components`. `sampled` are the indices of those that no exact engine could fit."""

    def __init__(
        self, components: Sequence[Component], sampled: Iterable[int], engine: str, adds_theta_error: bool = False
    ) -> None:
        self.components = components
        self.sampled = frozenset(sampled)
        self.engine = engine
        self.adds_theta_error = adds_theta_error
        self.last_engine: str | None = None  # that has answered; the caller clears it
        self._index_by_symbol = {
            name: i for i, component in enumerate(components) for name in component.vocabulary.symbols
        }
        self._sums: dict[Group, WeightedSum] = {}
        self._possible: dict[Formula, bool] = {}

    def clear_spaces(self) -> None:
        """Drop the cached spaces, whose parameters are stale once a fit is refined."""
        self._sums.clear()

    def find_components(self, nodes: Iterable[Node]) -> Group:
        return tuple(sorted({self._index_by_symbol[name] for name in logic.get_symbols(*nodes)}))

    def _split_condition(self, given: Formula) -> list[tuple[Group, Formula]]:
        """Split `given` into conjuncts that share no component, each with its components."""
        pieces = [(self.find_components([part]) or (0,), part) for part in logic.get_conjuncts(given)]
        return [
            (tuple(sorted({i for group, _ in linked for i in group})), logic.make_and(part for _, part in linked))
            for linked in find_components(pieces, itemgetter(0))
        ]

    def find_linked_components(self, nodes: Iterable[Node], given: Formula) -> Group:
        """Return the components that `nodes` mention, and those that the condition `given` links to them."""
        own = set(self.find_components(nodes))
        return tuple(sorted(own.union(*(x for x, _ in self._split_condition(given) if not own.isdisjoint(x)))))

    def _find_relevant_evidence(self, groups: Sequence[Group], given: Formula) -> list[tuple[Group, Formula]] | None:
        """For each group, the components and conjuncts of `given` that it depends on. None if another conjunct is
        impossible.
        """
        if given == FALSE:
            return None
        pieces = self._split_condition(given)
        piece_by_component = {i: number for number, (group, _) in enumerate(pieces) for i in group}
        unused, found = dict(enumerate(pieces)), []
        for group in groups:
            numbers = sorted({piece_by_component[i] for i in group if i in piece_by_component})
            for number in numbers:
                unused.pop(number, None)
            parts = tuple(sorted({*group, *(i for number in numbers for i in pieces[number][0])}))
            found.append((parts, logic.make_and(pieces[number][1] for number in numbers)))
        return found if all(itertools.starmap(self._is_possible, unused.values())) else None

    def _is_possible(self, group: Group, condition: Formula) -> bool:
        if condition not in self._possible:
            self._possible[condition] = self._expect_in_group(group, [], condition) is not None
        return self._possible[condition]

    def compute_log_expectations(self, counts: Sequence[Count], given: Formula) -> Floats | None:
        """log E[count | given], or None where the condition is impossible."""
        logs = np.zeros(len(counts))
        groups: dict[Group, list[int]] = {}
        for index, count in enumerate(counts):
            if isinstance(count.body, logic.Truth):
                tuples = self.components[0].vocabulary.count_tuples(count.variables)
                logs[index] = math.log(tuples) if count.body.value else -math.inf
            else:
                groups.setdefault(self.find_components([count]) or (0,), []).append(index)
        if (relevant := self._find_relevant_evidence(list(groups), given)) is None:
            return None
        batches: dict[tuple[Group, Formula], list[int]] = {}
        for key, indices in zip(relevant, groups.values(), strict=True):
            batches.setdefault(key, []).extend(indices)
        for (group, condition), indices in batches.items():
            if (found := self._expect_in_group(group, [counts[i] for i in indices], condition)) is None:
                return None
            logs[indices] = found
        return logs

    def compute_distribution(self, terms: Sequence[tuple[int, Count]], given: Formula) -> dict[int, float] | None:
        counts = [count for _, count in terms]
        if (relevant := self._find_relevant_evidence([self.find_components(counts) or (0,)], given)) is None:
            return None
        ((group, condition),) = relevant
        self.require_exact(group)
        if (queries := self._get_block_queries(group)) is not None:
            with suppress(DeclinedError):
                return queries.compute_distribution(terms, condition)
        return self._evaluate_on_space(
            group, lambda space, theta: DISTRIBUTIONS.require_of(space).compute_distribution(theta, terms, condition)
        )

    def _get_block_queries(self, group: Group) -> BlockQueries | None:
        component = self.components[group[0]]
        return component.queries if len(group) == 1 and isinstance(component, BlockComponent) else None

    def require_exact(self, group: Iterable[int]) -> None:
        if not self.sampled.isdisjoint(group):
            raise DeclinedError("this needs an exact engine, and the model is sampled")

    def _expect_in_group(self, group: Group, counts: Sequence[Count], given: Formula) -> Floats | None:
        self.require_exact(group)
        if (queries := self._get_block_queries(group)) is not None:
            with suppress(DeclinedError):
                return queries.compute_log_expectations(counts, given)
        elif any(isinstance(self.components[index], BlockComponent) for index in group):
            with suppress(DeclinedError):  # the other strategies need an object for each weight
                return expect_by_cases(self, group, counts, given)
        open_spaces: list[_Strategy] = [partial(expect_by_cases, self)] if len(group) > 1 else []
        open_spaces.append(self._expect_by_space)
        replanning: list[_Strategy] = [self._expect_by_ratio, self._expect_by_replanning]
        is_costly = self.engine == AUTO and self._is_costly_to_ground(group, counts, given)
        strategies = replanning + open_spaces if is_costly else open_spaces + replanning
        for strategy in strategies[:-1]:
            with suppress(DeclinedError):
                return strategy(group, counts, given)
        return strategies[-1](group, counts, given)

    def _is_costly_to_ground(self, group: Group, counts: Sequence[Count], given: Formula) -> bool:
        """Whether the query is large beside a fit that a ground engine found easy, so that planning again may pay."""
        plans = [self.components[i].solution.plan for i in group]
        if any(plan.engine in list_capable_engines(LIFTED_INFERENCE) for plan in plans):
            return False
        vocabularies = [self.components[i].vocabulary for i in group]
        vocabulary = (
            merge_components(list(map(Problem, vocabularies))).vocabulary if len(group) > 1 else vocabularies[0]
        )
        try:
            seconds = estimate_grounding_seconds(CountingProblem(vocabulary, (given,), tuple(counts[:1])))
        except DeclinedError:
            return True
        return seconds > 0.005 + sum(plan.seconds for plan in plans)

    def _merge_weighted_problems(self, group: Group) -> Problem:
        return merge_components([self.components[i].to_weighted_problem(self.adds_theta_error) for i in group])

    def _expect_by_space(self, group: Group, counts: Sequence[Count], given: Formula) -> Floats | None:
        is_limited = self.engine == AUTO and len(group) == 1
        component = self.components[group[0]]
        seconds = 1 + min(component.solution.plan.seconds, 1)  # a query on a large sum costs a few passes over it
        with limit_first_attempt(component.job, seconds) if is_limited else nullcontext():
            return self._evaluate_on_space(group, partial(_expect_on_space, counts, given), len(group) == 1)

    def _evaluate_on_space[T](
        self, group: Group, evaluate: Callable[[WorldSpace, Parameters], T], own_only: bool = False
    ) -> T:
        """Call `evaluate` on the space that fitted a lone component and, unless `own_only`, on other engines."""
        refusals: dict[str, DeclinedError] = {}
        if len(group) == 1:
            part = self.components[group[0]]
            space, engine = part.space, part.solution.plan.engine
            try:
                result = evaluate(space, part.get_theta(self.adds_theta_error))
                self.last_engine = engine
                return result
            except DeclinedError as refusal:
                if own_only and group not in self._sums:
                    raise
                refusals[engine] = refusal
        worlds = self._sums.get(group) or WeightedSum(self._merge_weighted_problems(group), self.engine)
        result = worlds.evaluate_on_space(evaluate, known_refusals=refusals)
        self._sums[group] = worlds
        if len(self._sums) > _MAX_CACHED_SPACES:
            del self._sums[next(iter(self._sums))]
        self.last_engine = worlds.plan.engine
        return result

    def _expect_by_ratio(self, group: Group, counts: Sequence[Count], given: Formula) -> Floats | None:
        """Divide two partition functions: a universal sentence is cheaper as a hard constraint, which prunes, than as a
        feature.
        """
        body = counts[0].body if len(counts) == 1 and not counts[0].variables else TRUE
        is_universal = (
            isinstance(body.body, logic.Exists) if isinstance(body, logic.Not) else isinstance(body, logic.ForAll)
        )
        if not is_universal or sum(abs(float(self.components[i].fit.moments.log_z)) for i in group) > MAX_LOG:
            raise DeclinedError(
                f"a ratio of partition functions needs one universal sentence and |log Z| <= {MAX_LOG:g}"
            )
        log_z, log_z_event = (
            self._compute_conditional_moments(group, facts, ())[0] for facts in (given, logic.make_and((given, body)))
        )
        return divide_by_condition([log_z_event], log_z)

    def _compute_conditional_moments(
        self, group: Group, given: Formula, counts: Sequence[Count]
    ) -> tuple[float, Floats]:
        """log Z and the counts' log means, with the condition as a fact, from whichever engine is cheapest."""
        worlds = WeightedSum(self._merge_weighted_problems(group).with_facts([given]), self.engine, counts)
        result = worlds.compute_log_means(counts)
        self.last_engine = worlds.plan.engine
        return result

    def _expect_by_replanning(self, group: Group, counts: Sequence[Count], given: Formula) -> Floats | None:
        """With the condition as a fact and the counts as features, the planner sees what the query really costs."""
        try:
            log_z, logs = self._compute_conditional_moments(group, given, counts)
            return logs if log_z > -math.inf else None
        except DeclinedError:
            # An engine may answer, one by one, counts that it cannot hold together as features.
            with suppress(DeclinedError):
                return self._evaluate_on_space(group, partial(_expect_on_space, counts, given))
            raise


def _expect_on_space(counts: Sequence[Count], given: Formula, space: WorldSpace, theta: Parameters) -> Floats | None:
    return EXPECTATIONS.require_of(space).compute_log_expectations(theta, counts, given)
