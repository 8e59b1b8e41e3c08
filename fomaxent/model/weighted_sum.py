"""The sum over the worlds of facts and weights, on whichever exact engine accepts each operation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fomaxent.core.capabilities import Capability
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Count
from fomaxent.core.problem import Problem
from fomaxent.core.world_space import Floats, Moments, Parameters, Plan, WorldSpace, build_counting_problem
from fomaxent.engines.planner import run_cheapest_plan
from fomaxent.fitting.fit import build_prior


class WeightedSum:
    """The facts and weights of `problem`, with `counts` as further features. `engine` is `auto` or an engine's name."""

    plan: Plan  # of the space that answered last

    def __init__(self, problem: Problem, engine: str, counts: Iterable[Count] = ()) -> None:
        self.job, self.engine = build_counting_problem(problem, counts), engine
        self.theta = build_prior(self.job, problem)
        self._spaces: list[tuple[Plan, WorldSpace]] = []

    def evaluate_on_space[T](
        self,
        evaluate: Callable[[WorldSpace, Parameters], T],
        capability: Capability[Any] | None = None,
        known_refusals: Mapping[str, DeclinedError] | None = None,
    ) -> T:
        """Call `evaluate` on the cached spaces, and then on the cheapest engine that is not in `known_refusals`."""
        refusals = dict(known_refusals or {})
        for plan, space in self._spaces:
            try:
                self.plan = plan
                return evaluate(space, self.theta)
            except DeclinedError as refusal:
                refusals[plan.engine] = refusal

        def run_plan(plan: Plan) -> T:
            if plan.engine in refusals:
                raise refusals[plan.engine]
            result = evaluate(space := plan.build(), self.theta)
            self.plan = plan
            self._spaces.append((plan, space))
            return result

        return run_cheapest_plan(self.job, self.engine, run_plan, capability)

    def evaluate_moments[T](self, evaluate: Callable[[Moments], T]) -> T:
        """Moments are lazy, so `evaluate` reads them while another engine can still take over."""
        return self.evaluate_on_space(lambda space, theta: evaluate(space.compute_moments(theta)))

    def compute_log_means(self, counts: Sequence[Count]) -> tuple[float, Floats]:
        """Return log Z, and the log mean of each of `counts`, which must be features."""
        indices = [self.job.feature_indices[count] for count in counts]
        return self.evaluate_moments(lambda moments: (float(moments.log_z), moments.log_means[indices]))

    def compute_log_z(self) -> float:
        return self.evaluate_moments(lambda moments: float(moments.log_z))
