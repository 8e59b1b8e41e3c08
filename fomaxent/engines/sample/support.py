"""Exact checks around a sampled fit: that the beliefs rule out no world, and that their conditions are possible."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from fomaxent.core.errors import DeclinedError, InconsistentError, IntractableError
from fomaxent.core.logic import make_exists
from fomaxent.core.problem import Constraint
from fomaxent.core.world_space import CountingProblem, Floats, MapSolution, Polytope
from fomaxent.engines.sample.importance_reweighting import Reweighting
from fomaxent.engines.sample.state_space import StateSpace
from fomaxent.fitting.feature_table import FeatureTable
from fomaxent.fitting.fit import BoundaryError
from fomaxent.grounding import ground_problem, sat

MIN_EVENT_FREQUENCY = 1e-4  # how often a constraint's rarer side must occur in a world, on average
_MAX_CONFLICTS = 100_000


class _SupportSpace:
    """The marginal polytope of some sampled `features`, or else a MAP oracle for all worlds."""

    def __init__(self, space: StateSpace, features: Floats | None) -> None:
        self._space, self._features, self._search = space, features, sat.BudgetedSat(_MAX_CONFLICTS)

    def build_marginal_polytope(self) -> Polytope | None:
        if self._features is None:
            return None
        rows = np.unique(self._features.reshape(len(self._features), -1).T, axis=0)
        return FeatureTable(rows.astype(np.int64), np.zeros(len(rows))).build_marginal_polytope()

    def find_map_world(self, score: Sequence[int]) -> MapSolution:
        return self._space.find_map_world(score, self._search)


class SupportChecker:
    """`stated` has the facts as written. A check raises `BoundaryError` where the beliefs force further facts."""

    def __init__(self, space: StateSpace, constraints: Sequence[Constraint], stated: CountingProblem) -> None:
        self._space, self._constraints, self._stated = space, constraints, stated
        self._is_proven: bool | None = None

    def check_before_sampling(self) -> None:
        if self._constraints and self._space.has_quick_map_oracle and self.prove_full_support():
            self._find_possible(self._constraints)
        self._check_rarity()

    def check_fit(self, fit: Reweighting) -> None:
        features = fit.sample.features
        if not (self._is_proven or fit.is_interior() or self._is_feasible_on(features) or self.prove_full_support()):
            raise IntractableError(
                "the beliefs are on or near the boundary of the marginal polytope: sampling cannot tell which"
            )
        seen = {count for count, row in zip(self._space.job.features, features, strict=True) if row.any()}
        unseen = self._find_possible(each for each in self._constraints if each.condition not in seen)
        if unseen and not self.prove_full_support():
            raise IntractableError("the condition of this belief is too rare to sample", unseen[0].source)

    def prove_full_support(self) -> bool:
        """Return False if the solver cannot tell. It runs once."""
        if self._is_proven is None:
            self._is_proven = False
            with suppress(sat.UndecidedError):
                self._require_full_support(None)
                self._is_proven = True
        return self._is_proven

    def _require_full_support(self, features: Floats | None) -> None:
        from fomaxent.fitting.facial_reduction import find_support_constraints

        if facts := find_support_constraints(_SupportSpace(self._space, features), self._space.job, self._constraints):
            raise BoundaryError(facts)

    def _is_feasible_on(self, features: Floats) -> bool:
        try:
            self._require_full_support(features)
        except BoundaryError, InconsistentError:
            return False
        return True

    def _find_possible(self, constraints: Iterable[Constraint]) -> list[Constraint]:
        """Return those whose condition some world meets. Others must be instances that the stated facts rule out."""
        possible = []
        for constraint in constraints:
            if count := constraint.condition:
                met = make_exists(count.variables, count.body)
                if self._space.find_world(met) is not None:
                    possible.append(constraint)
                elif constraint.instance is None or sat.find_model(ground_problem(self._stated), met) is not None:
                    raise InconsistentError("the base gives this belief's condition probability 0", constraint.source)
        return possible

    def _check_rarity(self) -> None:
        """Refuse at once a belief that holds an event to a probability that no sample would show."""
        ranges = dict(zip(self._space.job.features, self._space.list_feature_ranges(), strict=True))
        for constraint in self._constraints:
            for sign in (1, -1) if constraint.equality else (1,):
                terms = [(sign * c, *ranges[count]) for c, count in constraint.terms]
                rare = [c for c, low, high in terms if c > 0 and low < high]
                slack = -sum(c * (high if c < 0 else low) for c, low, high in terms)
                if rare and 0 < slack < MIN_EVENT_FREQUENCY * max(rare):
                    raise DeclinedError(
                        f"this belief makes an event rarer than {MIN_EVENT_FREQUENCY:g}: too rare to fit by sampling",
                        constraint.source,
                    )
