"""The maximum-entropy model of a finite base: fitted once, and queried many times."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fomaxent.core import logic
from fomaxent.core.answer import Answer
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import DeclinedError, IllConditionedError, Position
from fomaxent.core.logic import TRUE, Count, Formula
from fomaxent.core.options import AUTO, SCALING, Options
from fomaxent.core.problem import Fact, Problem
from fomaxent.core.question import Question
from fomaxent.core.world_space import Floats
from fomaxent.engines.components import merge_components, split_into_components
from fomaxent.engines.planner import NoEngineError, format_size
from fomaxent.engines.registry import CompileEngine, ExactEngine, SamplingEngine, select_engines
from fomaxent.language import CheckedBase
from fomaxent.language.signature import build_vocabulary
from fomaxent.language.syntax import Query
from fomaxent.lowering import lower_base
from fomaxent.model.block_component import BlockComponent
from fomaxent.model.checked_inference import CheckedInference
from fomaxent.model.component import Component
from fomaxent.model.world_answerer import WorldAnswerer

if TYPE_CHECKING:
    from fomaxent.core.problem import Symbol
    from fomaxent.engines.sample import SampledModel
    from fomaxent.model.marginals import DirectMarginals


_MAX_CVXPY_COMPONENTS = 4  # a program costs milliseconds to state, so many small components go straight to Newton

_logger = logging.getLogger(__name__)


class WorldModel:
    """A fitted finite model. `start` holds initial multipliers, one for each of the problem's constraints."""

    def __init__(self, base: CheckedBase, problem: Problem, options: Options, start: Floats | None = None) -> None:
        self.base = base
        self.vocabulary, self.observations = problem.vocabulary, problem.evidence
        self._remainder = problem  # of the statements outside `blocks`
        self._whole_problem: Problem | None = problem
        self.blocks: Sequence[BlockComponent] = ()
        self.options = options
        self.evidence = logic.make_and(fact.formula for fact in problem.evidence)
        self._samplers: dict[tuple[int, ...], SampledModel] = {}
        self.sampling_engine = next(iter(select_engines(SamplingEngine, options.engine)), None)
        self._allows_exact = bool(select_engines(ExactEngine, options.engine))
        stated = split_into_components(problem) if self._allows_exact else [replace(problem, evidence=())]
        solver = options.solver
        if solver == "auto" and sum(bool(component.constraints) for component in stated) > _MAX_CVXPY_COMPONENTS:
            solver = "newton"
        guesses = {} if start is None else dict(zip(map(id, problem.constraints), start, strict=True))
        self._components = [
            Component(
                component,
                options.engine,
                solver,
                np.array([guesses[id(c)] for c in component.constraints]) if guesses else None,
            )
            for component in stated
        ]
        with limit_time(options.timeout):
            refusals = {
                i: refusal for i, component in enumerate(self._components) if (refusal := self._fit_exactly(component))
            }
            self.inference = CheckedInference(self._components, refusals, options.engine)
            for index, refusal in refusals.items():
                self.get_group_sampler((index,), refusal)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the problem and the multipliers. Loading rebuilds the engines' tables, and starts at the optimum."""
        multipliers = {
            id(constraint): multiplier
            for stated, part in self.list_fitted_components()
            if isinstance(part, Component)
            for constraint, multiplier in zip(stated.constraints, part.fit.multipliers, strict=True)
        }
        problem = replace(self._remainder, evidence=self.observations)
        start = np.array([multipliers.get(id(constraint), 0) for constraint in problem.constraints])
        return type(self), (self.base, problem, self.options, start), {"solver": self.solver, "blocks": self.blocks}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self)["solver"] = state["solver"]
        self.add_blocks(state["blocks"])

    def add_blocks(self, blocks: Sequence[BlockComponent]) -> Self:
        """Add the fitted components that complete the base."""
        if blocks:
            self.blocks = blocks
            self.vocabulary, self._whole_problem = build_vocabulary(self.base.signature), None
            self._components += blocks
            self.inference = CheckedInference(self._components, self.inference.sampled, self.options.engine)
        return self

    def get_problem(self) -> Problem:
        """Return the whole base, lowered. With `blocks`, the first call is slow: it lowers each of their instances."""
        if self._whole_problem is None:
            self._whole_problem = lower_base(self.base)
        return replace(self._whole_problem, evidence=self.observations)

    def _fit_exactly(self, component: Component) -> DeclinedError | None:
        """Fit `component`; return the exact engines' refusal if it must be sampled."""
        try:
            if not component.is_unconstrained or not self._allows_exact:
                _ = component.solution
        except DeclinedError as refusal:
            causes = refusal.refusals.values() if isinstance(refusal, NoEngineError) else ()
            if self.sampling_engine is None or any(isinstance(c, IllConditionedError) for c in causes):
                raise
            return refusal
        return None

    def get_group_sampler(self, group: tuple[int, ...], refusal: DeclinedError | None = None) -> SampledModel:
        """Return the sampler of the components `group`; `refusal` is why the exact engines declined them."""
        refusal = refusal or DeclinedError("")
        if (engine := self.sampling_engine) is None:
            raise refusal
        if self.options.solver == "cvxpy":
            raise DeclinedError(
                f"solver `cvxpy` needs the feature vectors listed, but {refusal.message}", fix="use --solver auto"
            )
        if group not in self._samplers:
            problem = self._merge_group(group)
            try:
                summary = engine.summarize_plan(problem, self.options)
            except DeclinedError as last:
                earlier = refusal.refusals if isinstance(refusal, NoEngineError) else {}
                raise NoEngineError(problem.vocabulary, earlier | {engine.name: last}) from None
            _logger.info("plan for %s: %s (%s)", format_size(problem.vocabulary), engine.name, summary)
            self._samplers[group] = engine.fit_model(problem, self.options)
        return self._samplers[group]

    def _merge_group(self, group: Iterable[int]) -> Problem:
        """Return the components `group` as one problem: the exact ones as weights, and the sampled ones as stated."""
        parts, sampled = self._components, self.inference.sampled
        return merge_components([parts[i].stated if i in sampled else parts[i].to_weighted_problem() for i in group])

    @property
    def is_exact(self) -> bool:
        return not self.inference.sampled

    @property
    def has_exact_weights(self) -> bool:
        """False if the weights of some beliefs were fitted by sampling."""
        return not any(self._components[index].stated.constraints for index in self.inference.sampled)

    @property
    def components(self) -> Sequence[Component]:
        """The independent components, each with its space and its fit."""
        self.inference.require_exact(range(len(self._components)))
        return self._components

    def list_fitted_components(self) -> list[tuple[Problem, Component | SampledModel]]:
        """Each part that has beliefs, as stated, with its exact fit or its sampler."""
        return [
            (component.stated, self._samplers[index,] if index in self.inference.sampled else component)
            for index, component in enumerate(self._components)
            if component.has_beliefs
        ]

    def find_sampled_group(self, names: Sequence[str]) -> tuple[int, ...]:
        """Return the components to sample for the symbols `names` given the evidence; none if all are exact."""
        observed = self.inference.find_components([self.evidence])
        sampled = self.inference.sampled.intersection(
            (*observed, *self.inference.find_components(map(logic.Atom, names)))
        )
        return tuple(sorted(sampled.union(observed))) if sampled else ()

    def compute_marginals(self, symbols: Sequence[Symbol]) -> DirectMarginals | None:
        if self.is_exact:
            return None
        from fomaxent.model.graph_marginals import compute_sampled_marginals

        with limit_time(self.options.timeout):
            return compute_sampled_marginals(self, symbols)

    def get_sampler(self) -> SampledModel:
        """The whole model as a Markov chain."""
        return self.get_group_sampler(tuple(range(len(self._components))))

    @property
    def engine(self) -> str:
        """The engine that did most of the work."""
        if self.sampling_engine and not self.is_exact:
            return self.sampling_engine.name
        if self.options.engine != AUTO:
            return self.options.engine
        if self.blocks:
            return CompileEngine.name
        plans = [component.solution.plan for component in self._components if not component.is_unconstrained]
        return max(plans, key=lambda plan: plan.seconds).engine if plans else select_engines(ExactEngine)[0].name

    @cached_property
    def solver(self) -> str:
        if self.blocks:
            return SCALING
        used = self.is_exact and any(
            component.fit.solver == "cvxpy" for component in self._components if component.has_beliefs
        )
        return "cvxpy" if used or (self.is_exact and self.options.solver == "cvxpy") else "newton"

    @cached_property
    def entropy(self) -> float | None:
        """In nats, before any evidence; None for a sampled model, and for one with a propensity."""
        # Blocks hold no propensity, and reading their weights would lower every instance.
        weights = (weight for part in self._components if part not in self.blocks for weight in part.stated.weights)
        if any(isinstance(weight.count, logic.Propensity) for weight in weights):
            return None
        return math.fsum(component.entropy for component in self._components) if self.is_exact else None

    def with_evidence(self, base: CheckedBase, evidence: Fact) -> Self:
        """The same fit, conditioned on one more piece of evidence. `base` includes it."""
        other = self._copy_model()
        other.base, other.observations = base, (*self.observations, evidence)
        other.evidence = logic.make_and((self.evidence, evidence.formula))
        return other

    def remove_beliefs(self, source: Position | None) -> WorldModel:
        """Return the exact model without the constraints of `source`. It shares the engines' tables where it can."""
        other = self._copy_model()
        other._components, other._samplers = [part.remove_beliefs(source) for part in self.components], {}
        other.inference = CheckedInference(other._components, (), self.options.engine)
        vars(other).pop("entropy", None)  # cached for the original
        return other

    def _copy_model(self) -> Self:
        other = object.__new__(type(self))  # `copy` would go through `__reduce__`, and refit
        vars(other).update(vars(self))
        return other

    def to_weighted_problem(self) -> Problem:
        """The model as facts and weights. It is declined without `has_exact_weights`."""
        self.inference.refine_fits()
        parts = self._components if self.has_exact_weights else self.components
        return replace(self._merge_group(range(len(parts))), evidence=self.observations)

    def compute_log_expectations(self, counts: Sequence[Count], given: Formula = TRUE) -> Floats | None:
        """log E[count | given, evidence]; None where those are impossible. Only exact engines are asked."""
        condition = logic.make_and((given, self.evidence))
        return self.inference.evaluate_with_error_check(
            lambda inference: inference.compute_log_expectations(counts, condition), lambda logs: logs
        )

    def answer_question(self, question: Question, text: str) -> Answer:
        return WorldAnswerer(self).answer_question(question, text)

    def answer_queries(self, queries: Sequence[Query]) -> list[Answer]:
        return WorldAnswerer(self).answer_queries(queries)
