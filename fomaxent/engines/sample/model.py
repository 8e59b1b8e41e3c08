"""The sampled world model: the fit, then estimates and draws."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from fomaxent.core.deadline import DeadlineExceededError, get_remaining_seconds
from fomaxent.core.errors import InconsistentError
from fomaxent.core.logic import ONE, TRUE, Formula, Linear, make_and
from fomaxent.core.options import Options
from fomaxent.core.problem import Fact, Problem
from fomaxent.core.question import Expectation
from fomaxent.core.world_space import CountingProblem, Floats, World, build_counting_problem
from fomaxent.engines.sample import symmetry
from fomaxent.engines.sample.budget import BudgetExhaustedError, WorkBudget, open_budget
from fomaxent.engines.sample.chain_runner import ChainRunner
from fomaxent.engines.sample.chain_sample import compute_effective_sample_size
from fomaxent.engines.sample.circuit.state_space import CircuitStateSpace
from fomaxent.engines.sample.diagnostics import DegeneratePhasesError
from fomaxent.engines.sample.estimate import IntervalEstimate
from fomaxent.engines.sample.fitting import fit_by_sampling
from fomaxent.engines.sample.graph.map_search import find_map_state
from fomaxent.engines.sample.graph.marginal_estimates import MarginalEstimates
from fomaxent.engines.sample.graph.marginals import compute_marginals
from fomaxent.engines.sample.graph.state_space import GraphStateSpace
from fomaxent.engines.sample.query_statistics import QueryStatistics, build_occurrence_formula
from fomaxent.engines.sample.selection import build_state_space, can_anneal, ground_within_memory
from fomaxent.engines.sample.sequential_estimation import RareConditionError, SequentialEstimator
from fomaxent.engines.sample.state_space import StateSpace
from fomaxent.engines.sample.weighted_sample import draw_fit_sample, draw_weighted_sample
from fomaxent.fitting.fit import BoundaryError, build_prior, presolve_problem
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.factor_graph import FactorGraph

_QUERY_BATCH_SIZE = 64  # expectations that are read from the worlds at once
_MAX_QUERIED_ROWS = 256
_MIN_CONDITION_FRACTION = 0.2  # a condition that leaves less of the sample gets chains of its own


class SampledModel:
    """The world model of a problem, known through samples. `problem` has gained the facts that the beliefs force."""

    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options = presolve_problem(problem), options
        stated = build_counting_problem(Problem(problem.vocabulary, problem.facts))
        with open_budget("fitting", options) as budget:
            needs_annealing = False
            while True:
                job = build_counting_problem(self.problem)
                theta = build_prior(job, self.problem).astype(np.float64)
                self._space = build_state_space(job, theta, (options.seed, 0), options, needs_annealing)
                if not self._space.has_worlds():
                    raise InconsistentError("no world meets the facts and the beliefs of 0 and 1")
                try:
                    self._fitted = fit_by_sampling(self._space, theta, problem.constraints, stated, budget)
                    break
                except DegeneratePhasesError:
                    if needs_annealing or not can_anneal(job):
                        raise
                    needs_annealing = True
                except BoundaryError as boundary:
                    self.problem = replace(self.problem, facts=(*self.problem.facts, *map(Fact, boundary.facts)))
        self._conditioned: tuple[Formula, ChainRunner] | None = None  # the latest, which evidence shares

    def estimate_expectations(self, expectations: Sequence[Expectation]) -> list[IntervalEstimate | None]:
        """None where the condition is impossible. At the time limit, the intervals reached so far."""
        try:
            return self._estimate_together(expectations)
        except RareConditionError:
            # Both sides of a ratio are 0 in a world where no tuple meets its condition, so those can be ruled out.
            return self._estimate_together(
                [replace(e, given=make_and((e.given, build_occurrence_formula(e.denominator)))) for e in expectations]
            )

    def _estimate_together(self, expectations: Sequence[Expectation]) -> list[IntervalEstimate | None]:
        results: dict[Expectation, IntervalEstimate | None] = {}
        groups: dict[Formula, list[Expectation]] = {}
        for expectation in dict.fromkeys(expectations):
            groups.setdefault(expectation.given, []).append(expectation)
        with open_budget("answering", self.options) as budget:
            runs = []
            for given, group in groups.items():
                if (runner := self._get_conditional_runner(given, budget)) is None:
                    results.update(dict.fromkeys(group))
                    continue
                for start in range(0, len(group), _QUERY_BATCH_SIZE):
                    runs.append(
                        SequentialEstimator(self._fitted, runner, group[start : start + _QUERY_BATCH_SIZE], results)
                    )
            try:
                while runs:  # in turn, so that each has an interval before any has a narrow one
                    runs = [run for run in runs if not run.run_round(budget, self.options.precision)]
            except DeadlineExceededError, BudgetExhaustedError:
                if get_remaining_seconds() == math.inf or any(
                    expectation not in results for expectation in expectations
                ):
                    raise
        return [results[expectation] for expectation in expectations]

    def get_fit_sample(self) -> tuple[CountingProblem, Floats, Floats]:
        """The job, its features in the worlds of the fit's last sample, and those worlds' probabilities."""
        with open_budget("answering", self.options) as budget:
            weighted = draw_fit_sample(self._fitted, budget)
        return self._space.job, weighted.sample.features.reshape(-1, weighted.masses.size), weighted.masses.ravel()

    def sample_worlds(self, size: int, seed: int, given: Formula = TRUE) -> list[World]:
        """Worlds that satisfy the possible condition `given`, from at least as many chains as there are draws."""
        fitted, rng = self._fitted, np.random.default_rng(seed)
        with open_budget("drawing worlds", self.options) as budget:
            if (space := self._space if given == TRUE else self._build_conditional_space(given, budget)) is None:
                raise InconsistentError("no world meets the facts and the evidence")
            runner, fit = ChainRunner(space, fitted.runner.theta, (seed, 4)), None
            batch_count = max(fitted.config.batches, math.ceil(size / space.kernel.chain_count))
            if given != TRUE and len(fitted.multipliers):  # the beliefs hold before the evidence, not after it
                fit = draw_fit_sample(fitted, budget).fit
            weighted = draw_weighted_sample(fitted, runner, replace(fitted.config, batches=batch_count), budget, fit)
        masses = weighted.masses
        snapshot, chain = np.unravel_index(rng.choice(masses.size, size, p=masses.ravel()), masses.shape)
        worlds = weighted.sample.worlds[:, -len(weighted.masses) :]
        drawn = space.decode_worlds(worlds[:, snapshot, chain], rng)
        return [symmetry.permute_world(world, self.problem.vocabulary, space.fixed, rng) for world in drawn]

    @cached_property
    def graph(self) -> FactorGraph:
        space = self._space
        return space.graph if isinstance(space, GraphStateSpace) else ground_within_memory(space.job, self.options)

    def compute_marginals(self, names: Sequence[str], given: Formula) -> tuple[EntryIndex, MarginalEstimates] | None:
        """Return the entries that `given` leaves open, and the marginals of those of the symbols `names`.

        Return None where queries do better: they carry the error of a fit, and weigh the phases of a small model.
        """
        sorts, symbols = self.problem.vocabulary.sorts, self.problem.vocabulary.symbols
        row_count = sum(math.prod(len(sorts[sort].names) + 1 for sort in symbols[name].arguments) for name in names)
        is_small = row_count <= _MAX_QUERIED_ROWS and not isinstance(self._space, GraphStateSpace)
        if self.problem.constraints or is_small:
            return None
        graph = self._ground_given(given)
        is_requested = np.zeros(len(graph.entries.codes), bool)
        for name in names:
            is_requested[graph.entries.slices[name]] = True
        theta, is_requested = self._fitted.runner.theta, is_requested[graph.entries.open_entries]
        return graph.entries, compute_marginals(graph, theta, self.options, is_requested)

    def find_map_world(self, given: Formula) -> tuple[World, bool]:
        """Return the best world that was found among those that satisfy `given`, and whether it is proven the best."""
        graph = self._ground_given(given)
        state, is_proven = find_map_state(graph, self._fitted.runner.theta, self.options)
        return graph.entries.to_world(state), is_proven and not self.problem.constraints

    def _add_condition(self, given: Formula) -> CountingProblem:
        return replace(self._space.job, facts=(*self._space.job.facts, given))

    def _ground_given(self, given: Formula) -> FactorGraph:
        graph = self.graph if given == TRUE else ground_within_memory(self._add_condition(given), self.options)
        if graph.has_conflict:
            raise InconsistentError("no world meets the facts and the evidence")
        return graph

    def _build_conditional_space(self, given: Formula, budget: WorkBudget) -> StateSpace | None:
        """Return None if `given` is impossible."""
        theta, is_circuit = self._fitted.runner.theta, isinstance(self._space, CircuitStateSpace)
        space = build_state_space(self._add_condition(given), theta, (self.options.seed, 1), self.options, is_circuit)
        if not space.has_worlds():
            return None
        space.prepare_chains(theta, csr_array((0, len(theta))), np.zeros(0, bool), budget)
        return space

    def _get_conditional_runner(self, given: Formula, budget: WorkBudget) -> ChainRunner | None:
        """Chains that keep to a rare condition; the model's own for a common one; None for an impossible one."""
        fitted, space = self._fitted, self._space
        if given == TRUE:
            return fitted.runner
        if self._conditioned is not None and self._conditioned[0] == given:
            return self._conditioned[1]
        if not space.may_hold(given):
            return None
        if self.problem.constraints or symmetry.find_exchangeable([given], space.fixed):
            weighted = draw_fit_sample(fitted, budget)
            always: Linear = ((Fraction(1), ONE),)
            series = QueryStatistics(space, [Expectation(always, always)], given).evaluate_sample(weighted.sample)
            kept_size = compute_effective_sample_size(series[0, 0, -len(weighted.masses) :] * weighted.masses)
            if kept_size > _MIN_CONDITION_FRACTION * compute_effective_sample_size(weighted.masses):
                return fitted.runner
        if (conditioned := self._build_conditional_space(given, budget)) is None:
            return None
        self._conditioned = given, ChainRunner(conditioned, fitted.runner.theta, (0,))
        return self._conditioned[1]
