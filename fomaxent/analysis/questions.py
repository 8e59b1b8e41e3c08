"""The candidate questions of `ask`: one for each orbit under the base's symmetries, with its possible answers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError, InputError
from fomaxent.core.logic import TRUE, Individual, Term, Variable
from fomaxent.core.problem import is_auxiliary
from fomaxent.language import CheckedBase, parse_query, unparse_node
from fomaxent.language import syntax as s
from fomaxent.language.closed_world import collect_closed_rows
from fomaxent.language.signature import PLACEHOLDER_SIZE, build_vocabulary
from fomaxent.language.traversal import substitute_names, substitute_variables, walk_tree
from fomaxent.lowering import find_symmetry_classes, to_syntax
from fomaxent.lowering.symmetry import Classes, TupleOrbit, enumerate_orbits
from fomaxent.lowering.syntax_conversion import to_resolved
from fomaxent.model import FittedModel
from fomaxent.model.compound import answer_query

MAX_CANDIDATES = 100_000
MAX_UNNAMED = 100  # among the target's values

type Outcomes = list[tuple[s.Expression, float]]  # each event, and how many equally likely answers it holds


class QuestionTemplate(NamedTuple):
    """A formula or a term, resolved and as written, with its free variables."""

    body: s.Expression
    variables: tuple[Variable, ...]
    written: s.Expression


class QuestionInstance(NamedTuple):
    """A question about any tuple in the orbit `instance`."""

    template: QuestionTemplate
    instance: TupleOrbit
    outcomes: Outcomes


def parse_template(model: FittedModel, text: str) -> QuestionTemplate:
    query, written = model.base.resolve_query(text), parse_query(text)
    body, is_plain = (
        query.body,
        not any(isinstance(x, s.Probability | s.ExpectationNode | s.JointNode) for x in walk_tree(written)),
    )
    if not (is_plain and isinstance(body, s.Probability | s.DistributionNode)) or body.given or query.variables:
        fix = "write it bare, such as `flies(Tweety)` or `roll`; observe any condition first"
        raise InputError("a question or a target is a formula or a term", query.position, fix)
    if isinstance(body, s.Probability):
        return QuestionTemplate(body.body, body.variables, written.body)
    return QuestionTemplate(body.body if isinstance(body.body, Term) else body, (), written.body)


def _iter_symbol_templates(base: CheckedBase) -> Iterator[QuestionTemplate]:
    closed = collect_closed_rows(base.resolved)  # their atoms are known
    for name, symbol in base.signature.symbols.items():
        if is_auxiliary(name) or name in closed:
            continue
        variables = symbol.make_variables()
        body = symbol.make_item(variables)
        yield QuestionTemplate(body, variables, s.Name(name, tuple(s.Name(variable.name) for variable in variables)))


def list_questions(
    model: FittedModel,
    target_template: QuestionTemplate | None,
    listed: Sequence[QuestionTemplate],
    shattered: Sequence[Individual],
) -> list[QuestionInstance]:
    """One question for each orbit of instances under the symmetries of the base, the target and the candidates."""
    base = model.base.resize_infinite_sorts()
    # As weights, they shatter the constants that they name, and are never read as shared unary evidence.
    mentioned = [
        s.WeightStatement(s.Number(Fraction(0)), template.body)
        for template in (*listed, *([target_template] if target_template else []))
    ]
    classes = find_symmetry_classes(replace(base, resolved=(*base.resolved, *mentioned)), shattered)
    templates = listed or _iter_symbol_templates(base)
    every = ((x, orbit) for x in templates for orbit in enumerate_orbits(x.variables, classes, None))
    if len(questions := list(islice(every, MAX_CANDIDATES + 2))) > MAX_CANDIDATES + 1:
        raise DeclinedError(f"there are over {MAX_CANDIDATES:,} different questions", fix="list the candidates")
    if not listed and target_template is not None:
        # The one atom or term that the target is about settles it trivially, so it is asked only if nothing else is.
        target = target_template.body
        items = {node for node in walk_tree(target) if isinstance(node, logic.Item)}
        trivial = {target, *(items if len(items) == 1 and len(questions) > 1 else ())}
        questions = [
            (x, orbit) for x, orbit in questions if substitute_variables(x.body, orbit.representative) not in trivial
        ]
    if not questions:
        raise InputError("the base has nothing else to ask about")
    return [QuestionInstance(x, orbit, _list_outcomes(model, x.body, orbit, classes)) for x, orbit in questions]


def is_infinite_orbit(base: CheckedBase, size: int) -> bool:
    return base.is_infinite and size > PLACEHOLDER_SIZE // 2


def _list_cases(model: FittedModel, body: s.Expression) -> list[s.Expression]:
    """The ways in which a formula or a closed number can turn out."""
    if not isinstance(body, s.DistributionNode):
        return [body, s.NotNode(body)]
    values = answer_query(model, s.Query(body)).distribution or ()
    return [s.Compare("=", body.body, s.Number(Fraction(value))) for value in values]


def list_target_cases(
    model: FittedModel, target: QuestionTemplate | None
) -> tuple[list[s.Expression], list[Individual]]:
    """The target's cases, and the individuals that they distinguish: an unnamed one is an answer like any other."""
    if target is None or not isinstance(target.body, Term):
        return [TRUE] if target is None else _list_cases(model, target.body), []
    sort = model.base.signature.get_sort(target.body)
    values = [Individual(sort.name, index) for index in range(len(sort.names))]
    if sort.size != len(values):
        is_unnamed = s.AndNode(tuple(s.NotNode(logic.Equal(target.body, value)) for value in values))
        answer = answer_query(model, s.Query(s.Probability(is_unnamed)))
        if answer.value or answer.log_value is not None:
            if sort.size is None or sort.size - len(values) > MAX_UNNAMED:
                count = "infinitely many" if sort.size is None else f"{sort.size - len(values):,}"
                message = f"the target ranges over {count} unnamed individuals; the limit is {MAX_UNNAMED}"
                raise DeclinedError(message, fix="take a formula as the target, or give a smaller --size")
            values = [Individual(sort.name, index) for index in range(sort.size)]
    return [logic.Equal(target.body, value) for value in values], values


def _list_outcomes(model: FittedModel, body: s.Expression, instance: TupleOrbit, classes: Classes) -> Outcomes:
    base, term = model.base, substitute_variables(body, instance.values)
    if not isinstance(term, Term):
        return [(case, 1) for case in _list_cases(model, term)]
    # A function's own arguments are not exchangeable with the rest of their class: it may favour its fixed points.
    sort = base.signature.get_sort(term).name
    own = {instance.representative[variable]: variable for variable in instance.variables if variable.sort == sort}
    outcomes = []
    for group in classes[sort]:
        members = [
            logic.make_equal(term, variable)
            for individual, variable in own.items()
            if group.make_membership(individual) == TRUE
        ]
        others = logic.make_and([group.make_membership(term), *map(logic.make_not, members)])
        outcomes += [(event, 1) for event in members]
        outcomes += [(others, group.size - len(members))] if group.size > len(members) else []
    return [(to_resolved(event), math.inf if is_infinite_orbit(base, size) else size) for event, size in outcomes]


def format_question(base: CheckedBase, question: QuestionInstance) -> str:
    """The question as it was written, with the representative individuals in place of its free variables."""
    vocabulary = build_vocabulary(base.resize_infinite_sorts().signature)
    chosen = {v.name: to_syntax(vocabulary, individual) for v, individual in question.instance.representative.items()}
    return unparse_node(substitute_names(question.template.written, chosen))
