"""The M most probable worlds of facts and weights (M-best MAP)."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fomaxent.core import logic
from fomaxent.core.capabilities import EXPECTATIONS, MAP_WORLD
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import TRUE, Count, Formula, Individual
from fomaxent.core.problem import Problem
from fomaxent.core.world_space import World, WorldSpace
from fomaxent.engines.planner import run_cheapest_plan
from fomaxent.grounding.evidence import split_facts
from fomaxent.model.weighted_sum import WeightedSum

MAX_RANKED_ENTRIES = 20_000  # in one component, beyond which only its best world is sought
_TIE = 1e-10  # worlds whose log-probabilities are closer than this may come in either order


class _SearchRegion(NamedTuple):
    """The worlds that meet some literals, the best of them, and a literal by which the second best differs from it."""

    second_score: float
    change: Formula
    literals: tuple[Formula, ...]
    world: World
    score: float


class MBestSearch(WeightedSum):
    """A component's worlds from the most probable down, with their log-probabilities.

    The worlds not yet listed lie in regions that each hold one listed world. The next is the second best of some
    region, which is then split by the literal that tells the two apart (Yanover and Weiss's method, from memory).
    """

    def __init__(self, component: Problem, engine: str) -> None:
        super().__init__(component, engine)
        weights = [Fraction(*value.as_integer_ratio()) for value in self.theta]
        self.unit = math.lcm(*(weight.denominator for weight in weights))
        self.scores = [int(weight * self.unit) for weight in weights]
        self._closed = split_facts(self.job.facts).closed  # by predicate: the only rows that may be true

    def __iter__(self) -> Iterator[tuple[float, World]]:
        vocabulary = self.job.vocabulary
        score, world = self.evaluate_on_space(lambda space, _: self._find_map(space))
        log_z = self.compute_log_z()
        yield min(0.0, score - log_z), world
        open_count = sum(vocabulary.count_entries(name) for name in vocabulary.symbols if name not in self._closed)
        if open_count + sum(map(len, self._closed.values())) > MAX_RANKED_ENTRIES:
            raise DeclinedError(f"finding the next best takes a world of at most {MAX_RANKED_ENTRIES:,} linked atoms")
        regions = [self._build_region((), world, score)]
        while (region := max(regions, key=lambda one: one.second_score)).second_score > -math.inf:
            check_deadline()
            regions = [other for other in regions if other is not region]
            changed, kept = (*region.literals, region.change), (*region.literals, logic.make_not(region.change))
            job = replace(self.job, facts=self.job.facts + changed)
            score, world = run_cheapest_plan(job, self.engine, lambda plan: self._find_map(plan.build()))
            yield min(0.0, score - log_z), world
            regions += [self._build_region(changed, world, score), self._build_region(kept, region.world, region.score)]

    def _find_map(self, space: WorldSpace) -> tuple[float, World]:
        best = MAP_WORLD.require_of(space).find_map_world(self.scores)
        assert best is not None
        return sum(a * int(b) for a, b in zip(self.scores, best.features, strict=True)) / self.unit, best.build_world()

    def _build_region(self, literals: tuple[Formula, ...], world: World, score: float) -> _SearchRegion:
        """At a very low temperature only MAP worlds have mass, so each change's probability gives the best score with
        it.
        """
        changes = [logic.make_not(literal) for literal in self._iter_literals(world)]
        inverse_temperature = (1 + self.job.vocabulary.get_log_world_count()) / _TIE
        counts = [Count((), change) for change in changes]
        logs = self.evaluate_on_space(
            lambda space, theta: EXPECTATIONS.require_of(space).compute_log_expectations(
                theta * inverse_temperature, counts, logic.make_and(literals)
            )
        )
        if logs is None or not changes:
            return _SearchRegion(-math.inf, TRUE, literals, world, score)
        return _SearchRegion(
            score + float(logs.max()) / inverse_temperature, changes[int(logs.argmax())], literals, world, score
        )

    def _iter_literals(self, world: World) -> Iterator[Formula]:
        for name, symbol in self.job.vocabulary.symbols.items():
            for index in sorted(self._closed[name]) if name in self._closed else np.ndindex(world[name].shape):
                code = world[name][index]
                value = Individual(symbol.result, int(code)) if symbol.result else logic.Truth(bool(code))
                yield logic.make_literal(symbol.make_ground_item(index), value)
