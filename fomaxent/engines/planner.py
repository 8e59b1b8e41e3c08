"""Cost-based selection of an exact engine: each returns a plan or declines, and the cheapest plan runs first."""

import heapq
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from fomaxent.core.capabilities import Capability
from fomaxent.core.errors import DeclinedError
from fomaxent.core.options import AUTO
from fomaxent.core.problem import Vocabulary
from fomaxent.core.world_space import CountingProblem, Plan, WorldSpace
from fomaxent.engines.propensity_space import strip_propensities, wrap_plan
from fomaxent.engines.registry import MAX_PLAN_SECONDS, ExactEngine, LimitEngine, select_engines
from fomaxent.engines.work_limit import AttemptExhaustedError, limit_work
from fomaxent.grounding import estimate_grounding_seconds
from fomaxent.grounding.grounding import has_variables

_PLANNING_COST_RATIO = 6  # a ground engine's planning, as a multiple of the grounding alone
_RETRY_SECONDS = 10.0  # the cost at which an engine that exhausted its first attempt is queued again

_logger = logging.getLogger(__name__)


class ProblemSize:
    """The measures of a counting problem from which the engines estimate their planning costs."""

    def __init__(self, job: CountingProblem) -> None:
        self.job = job

    @cached_property
    def grounding_cost(self) -> float:
        """A ground engine's planning, in nominal seconds; infinite if the problem is too large to ground."""
        try:
            return _PLANNING_COST_RATIO * estimate_grounding_seconds(self.job)
        except DeclinedError:
            return math.inf

    @property
    def has_variables(self) -> bool:
        return has_variables(self.job)

    @cached_property
    def bits(self) -> float:
        """The base-2 logarithm of the number of worlds, before any fact."""
        return self.job.vocabulary.get_log_world_count() / math.log(2)


def limit_first_attempt(job: CountingProblem, seconds: float) -> AbstractContextManager[object]:
    """Limit the work that the block charges to `seconds`, plus what a ground engine would need to plan `job`.

    The lifted engine's cost is hard to predict: with few exchangeable individuals it is exponential, which shows late.
    """
    return limit_work(seconds, lambda: ProblemSize(strip_propensities(job)).grounding_cost)


def iter_plans(
    job: CountingProblem, engine: str, refusals: dict[str, DeclinedError], capability: Capability[Any] | None = None
) -> Iterator[Plan]:
    """Yield the plans of the engines that have `capability`, cheapest first. Refusals are recorded in `refusals`."""
    engines = {candidate.name: candidate for candidate in select_engines(ExactEngine, engine)}
    if not engines:
        for other in select_engines(LimitEngine, engine):
            raise other.build_refusal()
        raise DeclinedError(f"this needs an exact engine, and `{engine}` is not one")
    if (plain := strip_propensities(job)) is not job:
        yield from (wrap_plan(job, plan) for plan in iter_plans(plain, engine, refusals, capability))
        return
    size, is_auto = ProblemSize(job), engine == AUTO
    queue: list[tuple[float, str, Plan | None]] = []
    for name, candidate in engines.items():
        if capability is None or capability in candidate.capabilities:
            heapq.heappush(queue, (candidate.estimate_planning_cost(size) if is_auto else 0, name, None))
        elif not is_auto:
            refusals[name] = capability.build_refusal()
    while queue:
        cost, name, plan = heapq.heappop(queue)
        if plan is not None:
            _logger.debug("trying %s: %s, about %.2g s", name, plan.summary, plan.seconds)
            yield plan
            continue
        try:
            with limit_first_attempt(job, 1) if is_auto and cost < _RETRY_SECONDS else nullcontext():
                plan = engines[name].build_plan(job)
            if is_auto and plan.seconds > MAX_PLAN_SECONDS:
                raise DeclinedError(
                    f"{plan.summary} would take about {plan.seconds:.2g} s; the limit is {MAX_PLAN_SECONDS} s"
                )
            heapq.heappush(queue, (plan.seconds, name, plan))
        except AttemptExhaustedError:
            heapq.heappush(queue, (_RETRY_SECONDS, name, None))
        except DeclinedError as refusal:
            _logger.info("%s declines: %s", name, refusal.message)
            refusals[name] = refusal


def run_cheapest_plan[T](
    job: CountingProblem, engine: str, run_plan: Callable[[Plan], T], capability: Capability[Any] | None = None
) -> T:
    """Return the result of `run_plan` on the cheapest plan for which it does not decline.

    `engine` is `auto` or an engine's name. Only the engines that have `capability` are considered.
    """
    refusals: dict[str, DeclinedError] = {}
    postponed: list[Plan] = []
    for plan in itertools.chain(iter_plans(job, engine, refusals, capability), postponed):
        is_first = engine == AUTO and all(plan is not other for other in postponed)
        try:
            with limit_first_attempt(job, 2 + plan.seconds) if is_first else nullcontext():
                return run_plan(plan)
        except DeclinedError as refusal:
            _logger.info("%s declines: %s", plan.engine, refusal.message)
            if is_first and isinstance(refusal, AttemptExhaustedError):
                postponed.append(plan)
            else:
                refusals[plan.engine] = refusal
    raise NoEngineError(job.vocabulary, refusals)


def open_space(
    job: CountingProblem, engine: str = AUTO, capability: Capability[Any] | None = None
) -> tuple[Plan, WorldSpace]:
    """Return the cheapest plan that builds, among the engines that have `capability`, and its space."""
    return run_cheapest_plan(job, engine, lambda plan: (plan, plan.build()), capability)


def open_capable_space[Space](job: CountingProblem, engine: str, capability: Capability[Space]) -> Space:
    """Return the cheapest space for `job` that has `capability`."""
    return capability.require_of(open_space(job, engine, capability)[1])


class NoEngineError(DeclinedError):
    """Every engine that was asked declined."""

    def __init__(self, vocabulary: Vocabulary, refusals: Mapping[str, DeclinedError]) -> None:
        self.vocabulary = vocabulary
        self.refusals = dict(refusals)
        reasons = "".join(f"\n  {name}: {refusal.message}" for name, refusal in refusals.items())
        subject = "no engine can" if len(refusals) > 1 else "the engine cannot"
        super().__init__(
            f"{subject} do this ({format_size(vocabulary)}):{reasons}",
            dict.fromkeys(position for refusal in refusals.values() for position in refusal.positions),
            next((refusal.fix for refusal in refusals.values() if refusal.fix), None),
        )


def format_size(vocabulary: Vocabulary) -> str:
    atoms = vocabulary.count_all_entries()
    if atoms > 10**300:
        return "over 1e300 ground atoms"
    bits = vocabulary.get_log_world_count() / math.log(2)
    return f"{atoms:,} ground atoms, 2^{bits:.6g} worlds" if atoms < 10**15 else f"{atoms:.3g} ground atoms"
