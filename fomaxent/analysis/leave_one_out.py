"""Explains an answer of a sampled, infinite or causal model, by refitting the base without each statement."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from fomaxent.analysis.explanation import Explanation, Influence, Source
from fomaxent.causal.compilation import CompiledBase
from fomaxent.causal.graph import collect_cause_symbols, find_ancestor_symbols
from fomaxent.core import logic
from fomaxent.core.answer import Answer
from fomaxent.core.deadline import DeadlineExceededError
from fomaxent.core.errors import FomaxentError, Position
from fomaxent.core.world_space import Floats
from fomaxent.language import CheckedBase, unparse_node
from fomaxent.language import syntax as s
from fomaxent.language.network import NetworkStatements, get_table_position
from fomaxent.language.traversal import collect_symbols, walk_tree
from fomaxent.lowering.syntax_conversion import to_resolved
from fomaxent.model import FittedModel, fit_base
from fomaxent.model.compound import answer_query
from fomaxent.model.interventions import intervene_model
from fomaxent.model.network_model import NetworkModel

_STEP = Fraction(1, 100)  # of a central difference, relative to the nearer of 0 and 1; a limit has six decimals


class Refit(NamedTuple):
    """A statement, and how to answer the query without it and to differentiate the answer in its number."""

    influence: Influence
    answer_without: Callable[[], Answer]
    differentiate: Callable[[], float | None] | None = None
    failure_note: str | None = None  # in place of the error, if `answer_without` fails


def explain_by_refitting(model: FittedModel, query: s.Query, answer: Answer, top: int) -> Explanation:
    """Refit without each of the `top` statements nearest to `query`, whose `answer` under `model` is given."""
    if isinstance(model, NetworkModel):
        refits = list(_iter_table_refits(model, query, answer))
    else:
        refits = list(_iter_statement_refits(model, query, answer))
    return run_refits(refits, answer, top)


def run_refits(refits: Sequence[Refit], answer: Answer, top: int) -> Explanation:
    """Run the first `top` of `refits`, and list the others."""
    shown = [_run_refit(refit, answer) for refit in refits[:top]]
    shown.sort(key=lambda one: (-_compute_distance(answer, one.without), one.line or 0))
    return Explanation(answer, tuple(shown), tuple(refit.influence for refit in refits[top:]))


def list_nearest[T](mentions: Mapping[T, set[str]], start: Iterable[str]) -> list[T]:
    """The statements linked to the symbols `start`, in breadth-first order. `mentions` has each one's symbols."""
    users: dict[str, list[T]] = {}
    for source, names in mentions.items():
        for name in names:
            users.setdefault(name, []).append(source)
    nearest: dict[T, None] = {}
    queue = deque(start)
    while queue:
        for source in users.pop(queue.popleft(), ()):
            if source not in nearest:
                nearest[source] = None
                queue.extend(sorted(mentions[source]))
    return list(nearest)


def _compute_distance(answer: Answer, other: Answer | None) -> float:
    """The gap between two answers; 0 if it is within their rounding or their intervals overlap."""
    if other is None or (answer.value is None and other.value is None):
        return 0
    if answer.value is None or other.value is None:
        return math.inf
    gap = abs(answer.value - other.value)
    half_widths = sum((one.interval[1] - one.interval[0]) / 2 for one in (answer, other) if one.interval)
    return float(f"{gap:.6e}") if gap > (1e-6 if answer.is_limit else 1e-9 * abs(answer.value) + half_widths) else 0


def _run_refit(refit: Refit, answer: Answer) -> Influence:
    influence = refit.influence
    if answer.exact and refit.differentiate is not None:
        with suppress(FomaxentError):
            influence = replace(influence, sensitivity=refit.differentiate())
    try:
        without = refit.answer_without()
    except DeadlineExceededError:
        raise
    except FomaxentError as error:
        return replace(influence, note=refit.failure_note or f"without it, {error.message.splitlines()[0]}")
    note = None if without.status == "ok" else f"without it, {without.status}"
    if not (without.exact and answer.exact) and answer.value is not None and not _compute_distance(answer, without):
        note = "within the sampling error"
    return replace(influence, without=without, note=influence.note or note)


def _estimate_derivative(answer: Answer, number: Fraction, answer_with: Callable[[Fraction], Answer]) -> float | None:
    """The central difference of `answer` in the probability or proportion `number`; None at a corner."""
    step = (_STEP if answer.is_limit else _STEP**2) * min(number, 1 - number)
    if step <= (_STEP**2 if answer.is_limit else 0):
        return None
    low, high = answer_with(number - step), answer_with(number + step)
    if any(one.status != "ok" for one in (low, answer, high)):
        return None
    left, right = float(answer) - float(low), float(high) - float(answer)
    if abs(left - right) > 0.1 * abs(left + right) + 1e-3 * step:
        return None
    slope = (left + right) / float(2 * step)
    if answer.is_limit:
        return round(slope, 3) + 0.0
    return slope if abs(left + right) > 1e-12 * abs(float(answer)) else 0.0


def _iter_table_refits(model: NetworkModel, query: s.Query, answer: Answer) -> Iterator[Refit]:
    """With no table, a variable is uniform given its parents. So a refit only replaces an array."""
    base, network = model.base, model.network
    assert isinstance(base.resolved, NetworkStatements)
    resolved, observations = base.resolved, base.observations
    names = _collect_queried_symbols(base, query)
    ancestors = network.find_ancestors([network.indices[name] for name in names]) if network.is_directed else None
    tables = range(len(network.scopes)) if ancestors is None else ancestors
    mentions = {index: {network.names[variable] for variable in network.scopes[index]} for index in tables}
    mentions |= {~index: set(collect_symbols(line)) for index, line in enumerate(observations)}
    written = {line.position: line for line in getattr(base.statements, "added", ())}

    def answer_with_table(index: int, table: Floats) -> Answer:
        changed = replace(network, tables=[*network.tables[:index], table, *network.tables[index + 1 :]])
        return answer_query(NetworkModel(base.replace_network(changed), model.options), query)

    def answer_with_number(index: int, number: Fraction) -> Answer:
        return answer_with_table(index, np.array([float(number), float(1 - number)]))

    def answer_without_line(line: s.Observe) -> Answer:
        changed = replace(base, resolved=resolved.remove_added(line))
        return answer_query(NetworkModel(changed, model.options, model.inference), query)

    for index in mentions if answer.value is None else list_nearest(mentions, sorted(collect_symbols(query))):
        if index < 0:
            line = observations[~index]
            influence = describe_statement(line.position, written.get(line.position))
            yield Refit(influence, partial(answer_without_line, line))
            continue
        table, influence = network.tables[index], describe_statement(get_table_position(network, index), None)
        uniform: Floats = np.full(table.shape, 1 / table.shape[-1] if network.is_directed else 1.0)
        refit = Refit(influence, partial(answer_with_table, index, uniform))
        if network.is_directed and table.shape == (2,):
            text = f"P({network.names[index]} = {network.states[index][0]}) = {table[0]:.15g}"
            differentiate = partial(
                _estimate_derivative, answer, Fraction(table[0]), partial(answer_with_number, index)
            )
            refit = Refit(replace(influence, statement=text), refit.answer_without, differentiate)
        yield refit


def _iter_statement_refits(model: FittedModel, query: s.Query, answer: Answer) -> Iterator[Refit]:
    written = {x.position: x for x in model.base.statements}
    # A network file's table is several statements at one position, which its own text describes.
    counts = Counter(x.position for x in model.base.statements)
    groups: dict[Source, list[s.Resolved]] = {}
    base = model.base.restore_source() if isinstance(model.base, CompiledBase) else model.base
    assignments = model.base.assignments if isinstance(model.base, CompiledBase) else {}
    for statement in base.resolved:
        groups.setdefault(statement.position, []).append(statement)
    mentions = {source: {name for x in group for name in collect_symbols(x)} for source, group in groups.items()}
    # Impossible evidence makes every answer undefined.
    linked = list(groups) if answer.value is None else list_nearest(mentions, sorted(collect_symbols(query)))
    # Over infinite domains, an unlinked statement may still rule out sizes.
    linked_set = set(linked)
    kept = [source for source in groups if model.base.is_infinite or source in linked_set or not mentions[source]]
    if base.signature.is_causal:
        causes = collect_cause_symbols(base.resolved)
        # No other mechanism bears on the answer.
        ancestors = find_ancestor_symbols(causes, _collect_queried_symbols(base, query))
        relevant = {source for source in groups if mentions[source] & causes.keys() <= ancestors}
        linked = [x for x in linked if x in relevant and not _is_cause(groups[x][-1])]
        kept = [x for x in groups if x in relevant or answer.value is None or any(map(_is_cause, groups[x]))]
    subjects = _collect_individuals([query])

    def is_about_others(source: Source) -> bool:
        individuals = _collect_individuals(groups[source])
        return bool(individuals) and subjects.isdisjoint(individuals)

    def refit_answer(source: Source, *replacements: s.Resolved) -> Answer:
        replacements = (*filter(_is_cause, groups[source]), *replacements)
        resolved = tuple(x for other in kept for x in (replacements if other == source else groups[other]))
        refitted = fit_base(replace(base, resolved=resolved), model.options)
        if assignments:
            refitted = intervene_model(refitted, map(to_resolved, assignments.values()), query.position)
        return answer_query(refitted, query)

    for source in sorted(filter(None, linked), key=is_about_others):
        influence = describe_statement(source, written[source] if counts[source] == 1 else None)
        refit = partial(refit_answer, source)
        yield Refit(influence, refit, partial(differentiate_statement, answer, groups[source], refit))


def differentiate_statement(
    answer: Answer, statements: list[s.Resolved], refit_answer: Callable[[s.Resolved], Answer]
) -> float | None:
    """Return the derivative of `answer` in the number of `statements`, if they are one comparison with a number."""
    match statements:
        case [s.FactStatement(body) | s.BeliefStatement(body) as line] if isinstance(
            body, s.Compare | s.Approx
        ) and isinstance(body.right, s.Number):
            return _estimate_derivative(
                answer, body.right.value, lambda x: refit_answer(replace(line, body=replace(body, right=s.Number(x))))
            )
    return None


def describe_statement(position: Position | None, written: s.Statement | None) -> Influence:
    if position is None:
        return Influence(None, "", None, None)
    text = unparse_node(written) if written else position.text.strip() or f"the table of line {position.line}"
    return Influence(position.line, text, None, None)


def _is_cause(statement: s.Resolved) -> bool:
    return isinstance(statement, s.Cause)


def _collect_queried_symbols(base: CheckedBase, query: s.Query) -> set[str]:
    """Return the symbols of `query` and of the evidence."""
    return set().union(*map(collect_symbols, (query, *base.observations)))


def _collect_individuals(nodes: Iterable[s.Resolved | s.Query]) -> set[logic.Individual]:
    return {part for node in nodes for part in walk_tree(node) if isinstance(part, logic.Individual)}
