"""The choice of a state space for a problem, by the size and the form of its grounding."""

from collections.abc import Sequence
from contextlib import suppress

from fomaxent.core.errors import DeclinedError
from fomaxent.core.options import Options
from fomaxent.core.world_space import CountingProblem, Floats
from fomaxent.engines.sample.circuit.state_space import CircuitStateSpace
from fomaxent.engines.sample.graph.state_space import GraphStateSpace
from fomaxent.engines.sample.relation.state_space import RelationStateSpace
from fomaxent.engines.sample.state_space import StateSpace
from fomaxent.engines.sample.symmetry import find_mentioned
from fomaxent.grounding.entries import MEMORY_FIX
from fomaxent.grounding.factor_graph import FactorGraph
from fomaxent.grounding.grounding import MAX_QUICK_STEPS, count_grounding_steps, find_largest_statement
from fomaxent.grounding.limits import MAX_STEPS, Budget
from fomaxent.grounding.tabulation import GROUNDING_BYTES, ground_factor_graph

_MAX_STEPS_PER_ELEMENT = 10
_MAX_STORED_STEPS, _MAX_MENTIONED = 30_000_000, 10


def _count_affordable_groundings(options: Options) -> int:
    return int(options.memory * 1e9 / GROUNDING_BYTES)


def ground_within_memory(job: CountingProblem, options: Options) -> FactorGraph:
    return ground_factor_graph(job, _count_affordable_groundings(options))


def build_state_space(
    job: CountingProblem, prior: Floats, seed: Sequence[int], options: Options, needs_annealing: bool = False
) -> StateSpace:
    """A circuit is slow to build, but has the stronger moves for hard constraints, and exact support checks.

    Bit-set relations are fastest where they apply, but cannot be annealed, and need exchangeable individuals to answer
    from few chains.
    """
    steps = count_grounding_steps(job)
    if steps <= MAX_QUICK_STEPS:
        return CircuitStateSpace(job, seed, prior)
    if not needs_annealing and (
        steps > _MAX_STORED_STEPS or len(find_mentioned([*job.facts, *job.features], job.vocabulary)) <= _MAX_MENTIONED
    ):
        with suppress(DeclinedError):
            return RelationStateSpace(job, seed, _count_affordable_groundings(options))
    if steps <= MAX_STEPS and (job.is_for_fitting or needs_annealing):
        return CircuitStateSpace(job, seed, prior)
    graph = ground_within_memory(job, options)
    if graph.constraints and steps <= MAX_STEPS:
        return CircuitStateSpace(job, seed, prior)
    return GraphStateSpace(job, seed, graph, prior)


def can_anneal(job: CountingProblem) -> bool:
    return count_grounding_steps(job) <= MAX_STEPS


def check_size(job: CountingProblem, options: Options) -> None:
    """Raise `DeclinedError` where the sizes alone show that no state space fits in memory."""
    steps, limit = count_grounding_steps(job), _count_affordable_groundings(options)
    if steps > max(_MAX_STEPS_PER_ELEMENT * limit, MAX_STEPS):
        with suppress(DeclinedError):
            RelationStateSpace(job, (0,), limit)
            return
        Budget(_MAX_STEPS_PER_ELEMENT * limit, fix=MEMORY_FIX).charge(steps, find_largest_statement(job))
