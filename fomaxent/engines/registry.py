"""The registry of engines: each one's name, capabilities and cost. An engine's code is imported on first use."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from fomaxent.core import capabilities as c
from fomaxent.core.errors import DeclinedError, InputError
from fomaxent.core.options import AUTO, Options

if TYPE_CHECKING:
    from fomaxent.core.problem import Problem
    from fomaxent.core.world_space import CountingProblem, Plan
    from fomaxent.engines.limit.model import FiniteModel, LimitModel
    from fomaxent.engines.planner import ProblemSize
    from fomaxent.engines.sample import SampledModel
    from fomaxent.language import CheckedBase

MIN_SECONDS_FOR_DENSE_TREE = 0.2  # for the sparse tree, below which `compile` plans no other
MAX_PLAN_SECONDS = 120  # estimated seconds beyond which `auto` passes an exact engine over


class Engine:
    """An inference method. A subclass of one of the three kinds below is added with `register_engine`."""

    name: ClassVar[str]

    def build_refusal(self) -> DeclinedError:
        """Return the error for a request that needs another kind of engine."""
        return DeclinedError(f"the {self.name} engine needs finite domains", fix="give a --size")


class ExactEngine(Engine):
    """An engine that sums exactly over the worlds of a finite problem.

    The spaces that it builds implement `WorldSpace`, and the protocol of each of its `capabilities`.
    """

    capabilities: ClassVar[frozenset[c.Capability[Any]]] = frozenset()

    def estimate_planning_cost(self, size: ProblemSize) -> float:
        """Return a few times the nominal seconds of `build_plan`, which is not called while a cheaper plan is ready."""
        return 0

    def build_plan(self, job: CountingProblem) -> Plan:
        """Return the cost estimate and builder for `job`, or raise `DeclinedError`."""
        raise NotImplementedError


ENGINES: dict[str, Engine] = {}


def register_engine[T: Engine](engine_type: type[T]) -> type[T]:
    """A class decorator that makes an engine available to `auto`, and by its `name`."""
    ENGINES[engine_type.name] = engine_type()
    return engine_type


def get_engine(name: str) -> Engine:
    if name not in ENGINES:
        raise InputError(f"there is no engine {name!r}", fix=f"choose one of {', '.join((AUTO, *ENGINES))}")
    return ENGINES[name]


def select_engines[T: Engine](kind: type[T], requested: str = AUTO) -> list[T]:
    """Return the engines of `kind` that the option `requested` allows, in order of registration."""
    allowed = ENGINES.values() if requested == AUTO else [get_engine(requested)]
    return [engine for engine in allowed if isinstance(engine, kind)]


def list_capable_engines(capability: c.Capability[Any], requested: str = AUTO) -> list[str]:
    """Return the names of the exact engines that have `capability`, among those that `requested` allows."""
    return [engine.name for engine in select_engines(ExactEngine, requested) if capability in engine.capabilities]


_STANDARD_CAPABILITIES: frozenset[c.Capability[Any]] = frozenset(
    (c.EXPECTATIONS, c.DISTRIBUTIONS, c.MAP_WORLD, c.MARGINAL_POLYTOPE, c.SAMPLING, c.EXACT_COUNT)
)


@register_engine
class EnumerateEngine(ExactEngine):
    name = "enumerate"
    capabilities = _STANDARD_CAPABILITIES | {c.FEATURE_TABLE, c.EXACT_PARAMETERS}

    def estimate_planning_cost(self, size: ProblemSize) -> float:
        return size.grounding_cost + (2e-3 * min(size.bits, 3000) if size.bits > 30 else 0)  # it probes its search

    def build_plan(self, job: CountingProblem) -> Plan:
        from fomaxent.engines.enumerate import build_plan
        from fomaxent.engines.treewidth import reject_wide_problem

        reject_wide_problem(job)
        return build_plan(job)


@register_engine
class CompileEngine(ExactEngine):
    name = "compile"
    capabilities = _STANDARD_CAPABILITIES

    @staticmethod
    def prefers_dense_tree(size: ProblemSize) -> bool:
        """Whether there are many like groundings, which the dense tree holds in arrays, and no Jacobian is needed."""
        if size.job.is_for_fitting or size.grounding_cost < MIN_SECONDS_FOR_DENSE_TREE:
            return False
        return len(size.job.features) > len(size.job.facts) or size.has_variables

    def estimate_planning_cost(self, size: ProblemSize) -> float:
        # Over many groundings, a search for an elimination order that fails takes a second or more.
        search_seconds = 1 if size.bits > 500 and size.has_variables else 0
        if self.prefers_dense_tree(size):
            return search_seconds + max(MIN_SECONDS_FOR_DENSE_TREE, size.grounding_cost / 3)
        # It searches longer for an order for a fit, and variables bring counts, whose running sums it must lay out.
        return search_seconds + size.grounding_cost + (0.05 if size.job.is_for_fitting or size.has_variables else 0.005)

    def build_plan(self, job: CountingProblem) -> Plan:
        from fomaxent.engines.compile.planning import build_plan
        from fomaxent.engines.treewidth import reject_wide_problem

        reject_wide_problem(job)
        return build_plan(job)


@register_engine
class LiftedEngine(ExactEngine):
    name = "lifted"
    capabilities = _STANDARD_CAPABILITIES | {c.MULTIPRECISION, c.EXACT_PARAMETERS, c.LIFTED_INFERENCE}

    def estimate_planning_cost(self, size: ProblemSize) -> float:
        # With no variable there is no symmetry to use, so it is the last resort.
        return 0.01 + 1e-3 * max(0, len(size.job.features) - 20) if size.has_variables else MAX_PLAN_SECONDS

    def build_plan(self, job: CountingProblem) -> Plan:
        from fomaxent.engines.lifted import build_plan

        return build_plan(job)


@register_engine
class SamplingEngine(Engine):
    """An engine that estimates expectations with intervals. `auto` uses it where every exact engine declines."""

    name = "sample"

    def summarize_plan(self, problem: Problem, options: Options) -> str:
        """Describe what would be sampled, or raise `DeclinedError`."""
        from fomaxent.engines.sample import build_plan

        return build_plan(problem, options)

    def estimate_seconds(self, problem: Problem, options: Options) -> float:
        """Return the nominal cost of one run on `problem`, if its chains mix. This builds the sampler."""
        from fomaxent.engines.sample import estimate_seconds

        return estimate_seconds(problem, options)

    def fit_model(self, problem: Problem, options: Options) -> SampledModel:
        from fomaxent.engines.sample import SampledModel

        return SampledModel(problem, options)


@register_engine
class LimitEngine(Engine):
    """An engine for infinite domains."""

    name = "limit"

    def build_refusal(self) -> DeclinedError:
        return DeclinedError(f"the {self.name} engine needs an infinite domain", fix="add --size infinite")

    def fit_model(
        self, base: CheckedBase, options: Options, fit_finite: Callable[[Problem], FiniteModel]
    ) -> LimitModel:
        """Fit `base`; `fit_finite` fits its components that involve no infinite sort."""
        from fomaxent.engines.limit import LimitModel

        return LimitModel(base, options, fit_finite)
