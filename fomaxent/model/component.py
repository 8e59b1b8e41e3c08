"""One independent component of a problem, fitted on the cheapest exact engine that accepts it."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import compress

import numpy as np

from fomaxent.core.capabilities import EXACT_PARAMETERS, EXPECTATIONS, FEATURE_TABLE, MultiprecisionSpace
from fomaxent.core.errors import DeclinedError, InconsistentError, IntractableError, Position
from fomaxent.core.exact_numbers import add_parameters
from fomaxent.core.logic import TRUE, get_conjuncts, get_symbols
from fomaxent.core.options import AUTO, SCALING
from fomaxent.core.problem import Constraint, Problem, Weight
from fomaxent.core.world_space import (
    MAX_REFINED_TERMS,
    CountingProblem,
    Floats,
    Parameters,
    Plan,
    WorldSpace,
    build_counting_problem,
)
from fomaxent.engines.planner import format_size, limit_first_attempt, open_capable_space, run_cheapest_plan
from fomaxent.engines.registry import list_capable_engines
from fomaxent.fitting.feature_table import FeatureTable
from fomaxent.fitting.fit import BoundaryError, Fit, fit_maxent, presolve_problem
from fomaxent.model.weighted_sum import WeightedSum

_MAX_LOG_WEIGHT_ERROR = 3e-10  # above it, another engine is tried, or each answer is checked against the error

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ComponentSolution:
    problem: Problem  # with the facts that describe the support
    job: CountingProblem
    plan: Plan
    space: WorldSpace
    fit: Fit


class Component:
    """An independent component. It is fitted lazily, so that a symbol in no statement costs nothing."""

    def __init__(self, stated: Problem, engine: str, solver: str, start: Floats | None = None) -> None:
        self.stated, self.vocabulary, self.has_beliefs = stated, stated.vocabulary, bool(stated.constraints)
        self.is_unconstrained = not (stated.facts or stated.weights or stated.constraints)
        needs_table = (engine, solver) == (AUTO, "cvxpy") and stated.constraints
        self._engine = list_capable_engines(FEATURE_TABLE)[0] if needs_table else engine
        self._solver = solver if stated.constraints and solver != SCALING else "newton"
        self._start = start

    def remove_beliefs(self, source: Position | None) -> Component:
        """Return this component without the constraints of `source`, refitted from the present multipliers."""
        is_kept = np.array([constraint.source != source for constraint in self.stated.constraints], bool)
        if is_kept.all():
            return self
        stated = replace(self.stated, constraints=tuple(compress(self.stated.constraints, is_kept)))
        other = Component(stated, self._engine, "newton", self.fit.multipliers[is_kept])
        if self.problem.facts == stated.facts and self.fit.theta_error is None:  # the worlds are the same
            with suppress(BoundaryError, DeclinedError):
                fit = fit_maxent(self.space, self.job, stated, "newton", other._start)
                if fit.theta_error is None and fit.moments.estimate_log_weight_error() <= _MAX_LOG_WEIGHT_ERROR:
                    other.solution = replace(self.solution, problem=stated, fit=fit)
        return other

    @cached_property
    def solution(self) -> ComponentSolution:
        problem = presolve_problem(self.stated)
        while True:
            try:
                solution = self._fit_problem(problem)
                break
            except BoundaryError as boundary:
                known = {fact.formula for fact in problem.facts}
                if known.issuperset(part for fact in boundary.facts for part in get_conjuncts(fact)):
                    raise IntractableError(
                        "the optimum is on the boundary, but facial reduction found no new constraint"
                    ) from None
                _logger.info("the optimum is on the boundary: refitting with %d more facts", len(boundary.facts))
                problem = problem.with_facts(boundary.facts)
        self._check_conditions(solution)
        _logger.info("fitted %d constraints with %s", len(problem.constraints), solution.fit.solver)
        return solution

    def _fit_problem(self, problem: Problem) -> ComponentSolution:
        job = build_counting_problem(problem, conditions=False)

        def run_plan(plan: Plan) -> ComponentSolution:
            _logger.info(
                "plan for %s: %s (%s), about %.2g s",
                format_size(job.vocabulary),
                plan.engine,
                plan.summary,
                plan.seconds,
            )
            space = plan.build()
            return ComponentSolution(
                problem, job, plan, space, fit_maxent(space, job, problem, self._solver, self._start)
            )

        solution = run_cheapest_plan(job, self._engine, run_plan)
        if (
            solution.fit.conditioning_error is not None
            and self._engine == AUTO
            and not isinstance(solution.space, FeatureTable)
        ):
            with suppress(DeclinedError):  # a feature table allows exact preconditioning
                return run_cheapest_plan(job, AUTO, run_plan, FEATURE_TABLE)
        if (log_weight_error := solution.fit.moments.estimate_log_weight_error()) <= _MAX_LOG_WEIGHT_ERROR:
            return solution
        for engine in list_capable_engines(EXACT_PARAMETERS) if self._engine == AUTO else ():
            with suppress(DeclinedError), limit_first_attempt(job, 1):
                return run_cheapest_plan(job, engine, run_plan)
        rng, size = np.random.default_rng(0), len(job.features)
        # A perturbation under twice the error could itself be lost to rounding.
        error = log_weight_error * rng.uniform(3, 5, size) * rng.choice([-1, 1], size)
        if solution.fit.rounding_error is not None:
            error = add_parameters(error, solution.fit.rounding_error)
        return replace(solution, fit=replace(solution.fit, rounding_error=error))

    def _check_conditions(self, solution: ComponentSolution) -> None:
        """A conditional belief presupposes its condition, unless it is an instance that the facts alone rule out."""
        if not self.stated.constraints:
            return
        occurs = set(compress(solution.job.features, solution.fit.moments.log_means > -math.inf))
        unverified = [c for c in self.stated.constraints if c.condition and not any(t in occurs for _, t in c.terms)]
        impossible = self._select_impossible(solution.problem, unverified)
        void = set(map(id, self._select_impossible(self.stated, [c for c in impossible if c.instance is not None])))
        for constraint in impossible:
            if id(constraint) not in void:
                raise InconsistentError("the base gives this belief's condition probability 0", constraint.source)

    def _select_impossible(self, problem: Problem, constraints: Sequence[Constraint]) -> list[Constraint]:
        """Return those of the conditional `constraints` whose condition the facts of `problem` rule out."""
        if not (conditions := [c.condition for c in constraints if c.condition]):
            return []
        facts, logs = Problem(problem.vocabulary, problem.facts), None
        with suppress(DeclinedError):
            space = open_capable_space(build_counting_problem(facts), self._engine, EXPECTATIONS)
            logs = space.compute_log_expectations(np.zeros(0), conditions, TRUE)
        if logs is None:
            logs = WeightedSum(facts, self._engine, conditions).compute_log_means(conditions)[1]
        return list(compress(constraints, logs == -math.inf))

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @property
    def job(self) -> CountingProblem:
        return self.solution.job

    @property
    def space(self) -> WorldSpace:
        return self.solution.space

    @property
    def fit(self) -> Fit:
        return self.solution.fit

    def get_theta(self, perturbed: bool) -> Parameters:
        """The fitted θ, plus its estimated error if `perturbed`."""
        error = self.fit.theta_error if perturbed else None
        return self.fit.theta if error is None else add_parameters(self.fit.theta, error)

    def refine_fit(self) -> bool:
        """Remove the rounding error of θ where the engine can; True if θ changed. It is tried only once."""
        if self.fit.refine is None:
            return False
        refined = self.fit.refine()
        self.solution = replace(self.solution, fit=refined or replace(self.fit, refine=None))
        return refined is not None

    @property
    def entropy(self) -> float:
        if self.is_unconstrained:
            return self.stated.vocabulary.get_log_world_count()
        moments = self.fit.moments
        terms = self.fit.theta.astype(np.float64) * np.exp(moments.log_means)
        entropy, error = float(moments.log_z - terms.sum()), 1e-14 * float(np.abs(terms).sum())
        if error > 1e-10 * max(1, entropy):
            if isinstance(self.space, FeatureTable):
                log_masses, _ = self.space.compute_log_masses(self.fit.theta)
                entropy = float(np.exp(log_masses) @ (self.space.log_weights - log_masses)) + self.space.log_factor
            elif isinstance(self.space, MultiprecisionSpace) and self.space.count_precise_terms() <= MAX_REFINED_TERMS:
                from fomaxent.model.ball_arithmetic import compute_entropy

                entropy = compute_entropy(self.space, self.fit.theta)
            else:
                entropy = round(entropy, -math.ceil(math.log10(error)))  # only the digits that did not cancel
        return max(0.0, entropy)

    def to_weighted_problem(self, adds_theta_error: bool = False) -> Problem:
        """The model as engine-independent facts and weights. `adds_theta_error` adds the fit's estimated error to θ."""
        if self.is_unconstrained:
            return self.stated
        theta = self.get_theta(adds_theta_error)
        weights = tuple(
            Weight(Fraction(*value.as_integer_ratio()), count, self.job.sources.get(count))
            for value, count in zip(theta, self.job.features, strict=True)
            if value and get_symbols(count)  # a constant factor changes no probability
        )
        return Problem(self.problem.vocabulary, self.problem.facts, weights)
