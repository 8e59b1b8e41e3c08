"""Grounds a counting problem's facts and features into one circuit, once, after an estimate of its size."""

import itertools
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from fomaxent.core.deadline import iterate_with_deadline
from fomaxent.core.errors import DeclinedError, Position
from fomaxent.core.logic import Count, Formula, Variable, walk_tree
from fomaxent.core.world_space import CountingProblem
from fomaxent.grounding.circuit import BooleanCircuit, GroundCount, PartialAssignment
from fomaxent.grounding.circuit_builder import CircuitBuilder
from fomaxent.grounding.evidence import SplitFacts, split_facts
from fomaxent.grounding.gates import FALSE_LITERAL
from fomaxent.grounding.ground_circuit import Grounding
from fomaxent.grounding.limits import Budget, estimate_steps
from fomaxent.grounding.propagate import Propagator
from fomaxent.language.garbage_collection import pause_gc

SECONDS_PER_STEP = 1.2e-6
MAX_QUICK_STEPS = 800_000  # a circuit of this size takes about two seconds to build
_STEPS_PER_BLOCK_ROW = 4


@dataclass
class _GroundingPlan:
    """A problem's facts by kind, with the size of its grounding, and the grounding once it has been made."""

    facts: SplitFacts
    steps: float
    largest: Formula | Count | None
    has_variables: bool
    result: Grounding | str | None = None  # a string is the reason for declining


_PLAN_CACHE: WeakKeyDictionary[CountingProblem, _GroundingPlan] = WeakKeyDictionary()


def _plan_grounding(job: CountingProblem) -> _GroundingPlan:
    if job not in _PLAN_CACHE:
        closed, units, rules = facts = split_facts(job.facts)
        nodes: list[Formula | Count] = [*rules, *job.features]
        sizes = [estimate_steps(node, job.vocabulary, closed) for node in iterate_with_deadline(nodes)]
        nodes += (unit.formula for unit in units)
        sizes += (1 if isinstance(unit.rows, tuple) else _STEPS_PER_BLOCK_ROW * len(unit.rows) for unit in units)
        largest = nodes[sizes.index(max(sizes))] if nodes else None
        parts = itertools.chain.from_iterable(map(walk_tree, iterate_with_deadline(nodes)))
        is_lifted = bool(job.vocabulary.sorts) and (bool(closed) or Variable in map(type, parts))
        _PLAN_CACHE[job] = _GroundingPlan(facts, sum(sizes), largest, is_lifted)
    return _PLAN_CACHE[job]


def count_grounding_steps(job: CountingProblem) -> float:
    """About how many ground subformulas `ground_problem` would visit."""
    return _plan_grounding(job).steps


def has_variables(job: CountingProblem) -> bool:
    return _plan_grounding(job).has_variables


def find_largest_statement(job: CountingProblem) -> Position | None:
    largest = _plan_grounding(job).largest
    return None if largest is None else job.sources.get(largest)


def estimate_grounding_seconds(job: CountingProblem) -> float:
    """About how long `ground_problem` will take, from sizes alone; 0 once it is done. Declines what `ground_problem`
    would.
    """
    plan = _plan_grounding(job)
    if isinstance(plan.result, str):
        raise DeclinedError(plan.result, find_largest_statement(job))
    Budget().charge(plan.steps, find_largest_statement(job))
    return 0.0 if plan.result else SECONDS_PER_STEP * plan.steps


def ground_problem(job: CountingProblem) -> Grounding:
    """The problem's grounding, made once. Declines from sizes alone where it would be too large."""
    estimate_grounding_seconds(job)
    plan = _plan_grounding(job)
    if not isinstance(plan.result, Grounding):
        try:
            plan.result = _build_grounding(job, plan.facts)
        except DeclinedError as error:
            plan.result = error.message
            raise
    return plan.result


@pause_gc()
def _build_grounding(job: CountingProblem, split: SplitFacts) -> Grounding:
    circuit = BooleanCircuit(job.vocabulary, PartialAssignment(closed=split.closed))
    propagator, builder = Propagator(circuit), CircuitBuilder(circuit)
    for _, symbol, rows, value in iterate_with_deadline(split.units):
        for row in rows:
            propagator.restrict_values((symbol, row), (value,))
    facts = propagator.add_facts(map(builder.ground_formula, iterate_with_deadline(split.rules)))
    if facts == [FALSE_LITERAL]:
        return Grounding(
            BooleanCircuit(job.vocabulary, circuit.assignment), facts, [GroundCount(0, {})] * len(job.features)
        )
    features = list(map(builder.ground_count, iterate_with_deadline(job.features)))
    while True:
        live = [*facts, *(literal for feature in features for literal in feature.literals)]
        kept = {*circuit.find_support(live), *map(circuit.get_variable, circuit.assignment.removed)}
        if not propagator.is_stale and len(kept) == len(circuit.entries):
            return Grounding(circuit, facts, features)
        # Copy to a new circuit, so that each variable is read by something and has its final range.
        old, circuit = circuit, BooleanCircuit(job.vocabulary, circuit.assignment)
        new, propagator = circuit.copy_from(old, live), Propagator(circuit)
        facts = propagator.add_facts([new[fact] for fact in facts])
        features = [feature.map_literals(new) for feature in features]
