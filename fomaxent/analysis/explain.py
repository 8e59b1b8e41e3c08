"""Explains an answer by sensitivity analysis and leave-one-out refits of the statements that it depends on.

The derivatives cost one linear solve for all the statements. Leaving one out costs a refit, so that is done only for
the most influential.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from fomaxent.analysis.component_refits import ComponentRefitter
from fomaxent.analysis.explanation import Explanation, Influence, InfluenceTerm, Source
from fomaxent.analysis.labels import list_instance_details
from fomaxent.analysis.leave_one_out import (
    describe_statement,
    explain_by_refitting,
    list_nearest,
    run_refits,
)
from fomaxent.analysis.sensitivity import StatementEffect, compute_effects
from fomaxent.analysis.update import RevisedModel
from fomaxent.core import logic
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import DeclinedError, InputError
from fomaxent.core.problem import Problem, Weight, get_nodes, list_statements
from fomaxent.core.question import Distribution, TableQuery, list_query_nodes
from fomaxent.language import syntax as s
from fomaxent.lowering import lower_query
from fomaxent.model import FittedModel, WorldModel, fit_base
from fomaxent.model.block_component import MAX_EXAMINED_INSTANCES
from fomaxent.model.compound import answer_query, is_compound

TOP = 10
TOP_WHEN_LARGE = 5  # where a refit is sampled, or has more than `_LARGE_CONSTRAINT_COUNT` constraints
_LARGE_CONSTRAINT_COUNT = 500
_FACTS_PER_CONSTRAINT = 20  # in the cost of a refit


def explain_query(model: FittedModel, query: str, top: int | None = None) -> Explanation:
    """Explain a query whose answer is one number. `top` is how many statements to refit without."""
    if top is not None and top < 1:
        raise InputError(f"`top` must be at least 1; got {top}")
    if isinstance(model, RevisedModel):
        raise DeclinedError("a revised model no longer rests on the base's statements", fix="explain the original")
    resolved = model.base.resolve_query(query)
    is_argmax = isinstance(resolved.body, s.Reduction) and resolved.body.kind.startswith("arg")
    if resolved.variables or is_argmax or isinstance(resolved.body, s.DistributionNode):
        fix = "ask for one row or value, such as `roll = 6`, or for a mean, `E(roll)`"
        raise InputError(
            "this query has a table of answers, and only one number can be explained", resolved.position, fix
        )
    with limit_time(model.options.timeout):
        blocks = model.blocks if isinstance(model, WorldModel) else ()
        if 0 < sum(block.queries.fit.problem.belief_count for block in blocks) <= MAX_EXAMINED_INSTANCES:
            with suppress(DeclinedError):  # derivatives need a multiplier for each constraint
                model = fit_base(model.base, replace(model.options, solver="newton"))
        answer = answer_query(model, resolved)
        needs_refits = model.base.signature.is_causal or is_compound(resolved)
        if needs_refits or not (isinstance(model, WorldModel) and model.is_exact and answer.exact and not model.blocks):
            return explain_by_refitting(model, resolved, answer, top or (TOP if answer.exact else TOP_WHEN_LARGE))
        question = lower_query(model.base, resolved)
        assert not isinstance(question, TableQuery | Distribution)
        nodes = list_query_nodes(question)
        components = [model.components[i] for i in model.inference.find_linked_components(nodes, model.evidence)]
        start = logic.get_symbols(*nodes)
        if answer.value is None and model.observations:  # impossible evidence makes every answer undefined
            components = list(model.components)
            start += logic.get_symbols(model.evidence)
        by_source: dict[Source, list[StatementEffect]] = {}
        for effect in [] if answer.value is None else compute_effects(model, question, components):
            by_source.setdefault(effect.cause.source, []).append(effect)
        refitter = ComponentRefitter(model, question, answer, components)
        order = _rank_statements(
            _collect_symbols_by_source(refitter.restrict_problem(model.get_problem())), start, by_source
        )
        size = sum(len(x.stated.constraints) + len(x.stated.facts) / _FACTS_PER_CONSTRAINT for x in components)
        top = top or (TOP if size <= _LARGE_CONSTRAINT_COUNT else TOP_WHEN_LARGE)
        texts = {statement.position: statement for statement in model.base.statements}
        refits = [refitter.build_refit(x, _build_influence(x, texts.get(x), by_source.get(x, []))) for x in order]
        return run_refits(refits, answer, top)


def _collect_symbols_by_source(problem: Problem) -> dict[Source, set[str]]:
    """The symbols of each statement."""
    found: dict[Source, set[str]] = {}
    for statement in list_statements(problem):
        found.setdefault(statement.source, set()).update(logic.get_symbols(*get_nodes(statement)))
    return {source: names for source, names in found.items() if names}


def _rank_statements(
    mentions: Mapping[Source, set[str]], start: Iterable[str], by_source: Mapping[Source, Sequence[StatementEffect]]
) -> list[Source]:
    """Order statements by log-odds sensitivity, interleaved with the certain ones, which have none, by graph
    distance.
    """
    certain, sensitivities = [], {}
    for source in dict.fromkeys((*list_nearest(mentions, start), *mentions)):
        found = by_source.get(source, ())
        if not found or any(effect.derivative is None and not effect.log_odds_sensitivity for effect in found):
            certain.append(source)
        else:
            sensitivities[source] = float(f"{sum(effect.log_odds_sensitivity for effect in found):.6e}")
    graded = sorted(sensitivities, key=lambda source: -sensitivities[source])
    # Two graded statements for each certain one; graded ones with zero sensitivity go last.
    ranks = [(i / 2 if sensitivities[source] else math.inf, source) for i, source in enumerate(graded)]
    ranks += [(i + 0.25, source) for i, source in enumerate(certain)]
    return [source for _, source in sorted(ranks, key=lambda rank: rank[0])]


def _build_influence(position: Source, written: s.Statement | None, found: Sequence[StatementEffect]) -> Influence:
    influence = describe_statement(position, written)
    if not found or isinstance(written, s.Independent):
        return influence
    active = [(number, effect) for number, effect in enumerate(found, 1) if effect.multiplier or effect.derivative != 0]
    terms = [
        InfluenceTerm(_format_label(number, effect), _compute_weight(effect), effect.derivative)
        for number, effect in active
    ]
    derivatives = [term.sensitivity for term in terms if term.sensitivity is not None]
    sensitivity = math.fsum(derivatives) if len(derivatives) == len(terms) else None
    note = None
    if not terms:
        note = "not binding"
    elif sensitivity is None:
        note = "certain" if any(math.isinf(term.weight) for term in terms) else "tied to other lines, or at its bound"
    if len(terms) <= 1:
        return replace(influence, weight=terms[0].weight if terms else 0.0, sensitivity=sensitivity, note=note)
    terms.sort(key=lambda term: -abs(term.sensitivity or 0))
    return replace(influence, sensitivity=sensitivity, terms=tuple(terms), note=note)


def _format_label(number: int, effect: StatementEffect) -> str:
    cause = effect.cause
    if isinstance(cause, Weight):
        return f"instance {number}"
    return ", ".join([f"part {number}"] * (not cause.instance) + list_instance_details(cause))


def _compute_weight(effect: StatementEffect) -> float:
    """The multiplier, on the scale of one grounding of the belief's left side."""
    cause = effect.cause
    if isinstance(cause, Weight):
        return effect.multiplier
    shares = [abs(c) for c, count in cause.slope if count != logic.ONE]
    shares = shares or [abs(c) for c, count in cause.terms if count.variables] or [Fraction(1, cause.instances)]
    weight = effect.multiplier * float(min(shares)) * (-1 if cause.side == "lower" else 1)
    return weight if abs(weight) > 1e-13 else 0.0
