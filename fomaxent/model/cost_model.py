"""Estimates of the CPU seconds of each stage of a run: operation counts times constants, with no use of the clock.

A `Plan` has the cost of its passes, which ranks it. These add what a user also waits for. `benchmarks/planner.py`
compares them with real runs.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from fomaxent.core import logic
from fomaxent.core.capabilities import LIFTED_INFERENCE
from fomaxent.core.errors import IntractableError
from fomaxent.core.options import Options
from fomaxent.core.problem import Fact, Problem, Weight
from fomaxent.core.question import Distribution, group_by_condition
from fomaxent.core.world_space import CountingProblem, Plan, build_counting_problem
from fomaxent.engines.components import merge_components
from fomaxent.engines.planner import ProblemSize, iter_plans
from fomaxent.engines.propensity_space import strip_propensities
from fomaxent.engines.registry import ExactEngine, SamplingEngine, select_engines
from fomaxent.engines.work_limit import limit_work
from fomaxent.fitting.fit import build_prior
from fomaxent.grounding.grounding import count_grounding_steps
from fomaxent.language import CheckedBase
from fomaxent.language.network import NetworkStatements
from fomaxent.language.syntax import BeliefStatement, Query
from fomaxent.language.traversal import walk_tree
from fomaxent.lowering import lower_formula, lower_query

if TYPE_CHECKING:
    from fomaxent.engines.compile.scaling.sweep_tree import SweepTree

_START_UP_SECONDS = 0.25  # the interpreter, numpy and this package
_SOLVER_IMPORT_SECONDS = 0.3  # scipy or cvxpy
_SECONDS_PER_NODE = 1e-5  # of the syntax tree: to parse, check and lower it
_SECONDS_PER_TABLE_ENTRY = 2e-6
_SECONDS_PER_COUNT = 5e-5  # of a constraint or a query, in each step that reads it
_SECONDS_PER_QUERY = 2e-3
_SECONDS_PER_LIMIT_NODE = 2e-3
_SECONDS_PER_BELIEF = 2e-6  # of a block, to ground it
_SECONDS_PER_PROJECTION = 1e-4
_SECONDS_PER_SWEPT_CELL = 2e-8
_FIT_SWEEPS = 8
_FIT_PASSES = 15
_MAX_PROBE_SECONDS = 2.0
_MAX_LOCAL_STEPS = 200
_MAX_PLANNED_QUERIES = 6  # the others are taken to cost their mean


class PartCost(NamedTuple):
    """An independent component, with what its queries cost."""

    problem: Problem
    pass_seconds: float = 0  # of a query that reuses the fit
    max_steps: float = _MAX_LOCAL_STEPS  # of a query's grounding, up to which it does; a larger one is planned anew


def estimate_start_up_seconds(base: CheckedBase) -> float:
    statements = () if isinstance(base.resolved, NetworkStatements) else base.resolved
    needs_solver = base.is_infinite or any(isinstance(statement, BeliefStatement) for statement in statements)
    return _START_UP_SECONDS + needs_solver * _SOLVER_IMPORT_SECONDS


def estimate_reading_seconds(base: CheckedBase) -> float:
    if isinstance(base.statements, NetworkStatements):
        tables = base.statements.network.tables
        return len(tables) * 20 * _SECONDS_PER_NODE + sum(table.size for table in tables) * _SECONDS_PER_TABLE_ENTRY
    entry_count = sum(table.values.numerators.size for table in base.signature.tables.values())
    name_count = sum(len(sort.names) for sort in base.signature.sorts.values())
    return _count_nodes(base.resolved) * _SECONDS_PER_NODE + (entry_count + name_count) * _SECONDS_PER_TABLE_ENTRY


def _count_nodes(statements: Sequence[object]) -> int:
    return sum(1 for statement in statements for _ in walk_tree(statement))


def estimate_mechanism_seconds(compiled: CheckedBase) -> float:
    """Return the cost of the fits that turned a causal base into the facts and weights of `compiled`."""
    return 2 * _SECONDS_PER_NODE * _count_nodes(compiled.resolved)


def estimate_scaling_seconds(space: SweepTree) -> float:
    tree = space.tree
    block_count = sum(len(clique.factors) for clique in tree.cliques)
    swept_cells = sum(clique.cell_count * (1 + len(clique.factors)) for clique in tree.cliques)
    sweep_seconds = space.projection_count * _SECONDS_PER_PROJECTION + swept_cells * _SECONDS_PER_SWEPT_CELL
    sweep_count = min(_FIT_SWEEPS, 2 * block_count)
    return (
        space.problem.belief_count * _SECONDS_PER_BELIEF + tree.estimate_total_seconds() + sweep_count * sweep_seconds
    )


def estimate_part_cost(engine: ExactEngine, plan: Plan, job: CountingProblem, problem: Problem) -> PartCost:
    """A lifted engine compiles each query. A ground one repeats a part of one pass."""
    if LIFTED_INFERENCE in engine.capabilities:
        return PartCost(problem, max_steps=0)
    return PartCost(problem, plan.seconds / (200 if job.is_for_fitting else 3))


def estimate_limit_seconds(base: CheckedBase) -> tuple[float, float]:
    """Return the cost of the consistency check of an infinite base, and that of its queries, which each solve anew."""
    seconds = _count_nodes(base.resolved) * _SECONDS_PER_LIMIT_NODE
    return seconds, seconds * math.sqrt(len(base.queries))


def estimate_fit_seconds(
    engine: ExactEngine, plan: Plan, size: ProblemSize, problem: Problem, may_probe: bool = True
) -> float:
    """Return the cost of planning, building and fitting `problem`. `size` must predate the plan."""
    seconds = _SECONDS_PER_COUNT * sum(len(constraint.terms) for constraint in problem.constraints)
    if not may_probe or LIFTED_INFERENCE not in engine.capabilities:
        return seconds + engine.estimate_planning_cost(size) / 2 + plan.seconds
    # A lifted sum shows its size only as it is compiled and evaluated, so count the operations of the first passes.
    job = size.job
    weights = tuple(weight for weight in problem.weights if not isinstance(weight.count, logic.Propensity))
    theta = build_prior(job, replace(problem, weights=weights))
    with suppress(IntractableError), limit_work(_MAX_PROBE_SECONDS, lambda: 0) as limit:
        space = plan.build()
        space.compute_moments(theta)
        remaining = limit.remaining
        if job.is_for_fitting:
            space.compute_moments(theta + 1e-3)
        return seconds + _MAX_PROBE_SECONDS - remaining + _FIT_PASSES * (remaining - limit.remaining)
    return seconds + max(plan.seconds, 2 * _MAX_PROBE_SECONDS)


def measure_size(job: CountingProblem) -> ProblemSize:
    """Return the size of `job` with its cost of grounding fixed, which falls to 0 once an engine has planned it."""
    size = ProblemSize(strip_propensities(job))
    _ = size.grounding_cost
    return size


def estimate_query_seconds(base: CheckedBase, part_by_symbol: Mapping[str, PartCost], options: Options) -> float:
    """Return the cost of the base's own queries."""
    evidence = [lower_formula(base, line.body) for line in base.observations]
    seconds, planned_seconds, replanned = 0.0, 0.0, []
    for query in base.queries:
        for given, counts in _iter_batches(base, query):
            facts = (*logic.get_conjuncts(given), *evidence)
            names = logic.get_symbols(*facts, *counts)
            parts = list({id(part_by_symbol[name]): part_by_symbol[name] for name in sorted(names)}.values())
            seconds += _SECONDS_PER_QUERY + len(counts) * _SECONDS_PER_COUNT
            if not parts:
                continue
            problem = merge_components([part.problem for part in parts])
            steps = count_grounding_steps(CountingProblem(problem.vocabulary, (given,), tuple(counts[:1])))
            if steps <= max(part.max_steps for part in parts):
                seconds += sum(part.pass_seconds for part in parts)
            else:
                replanned.append((problem, facts, counts))
    for problem, facts, counts in replanned[:_MAX_PLANNED_QUERIES]:
        features = [count for constraint in problem.constraints for _, count in constraint.terms]
        weights = (*problem.weights, *(Weight(Fraction(0), count) for count in (*features, *counts)))
        planned_seconds += _estimate_sum_seconds(
            Problem(problem.vocabulary, (*problem.facts, *map(Fact, facts)), weights), options
        )
    return seconds + planned_seconds * max(1, len(replanned) / _MAX_PLANNED_QUERIES)


def _iter_batches(base: CheckedBase, query: Query) -> Iterator[tuple[logic.Formula, list[logic.Count]]]:
    """Yield each condition of `query`, with the counts whose means it needs."""
    try:
        question = lower_query(base, query)
    except IntractableError:  # it combines several answers, or it will be refused
        yield logic.TRUE, []
        return
    if isinstance(question, Distribution):
        terms, _ = logic.scale_to_integers(question.terms)
        total = sum(c * base.signature.count_tuples(count.variables) for c, count in terms)
        # The distribution of a sum costs as much as a comparison with the middle of its range.
        yield question.given, [logic.Count((), logic.make_between(terms, total // 2, None))]
        return
    for given, means in group_by_condition(question).items():
        yield given, list(dict.fromkeys(count for mean in means for _, count in mean.numerator))


def _estimate_sum_seconds(problem: Problem, options: Options) -> float:
    """Return the cost of one sum over the worlds of `problem`; 0 if every engine would refuse it."""
    size = measure_size(build_counting_problem(problem))
    with suppress(IntractableError):
        for plan in iter_plans(size.job, options.engine, {}) if select_engines(ExactEngine, options.engine) else ():
            return estimate_fit_seconds(select_engines(ExactEngine, plan.engine)[0], plan, size, problem)
        for sampler in select_engines(SamplingEngine, options.engine):
            return sampler.estimate_seconds(problem, options)
    return 0
