"""Converts core logic back to an unresolved syntax tree, for messages and exports."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from fomaxent.core import logic
from fomaxent.core.fresh_names import extend_name
from fomaxent.core.problem import Vocabulary
from fomaxent.language import syntax as s
from fomaxent.language.declarations import make_individual


def to_syntax(vocabulary: Vocabulary, node: logic.Node) -> s.Expression:
    """Convert a formula, term or count for `unparse_node`. An unnamed individual is shown as `"Person#4"`."""

    def convert_all(nodes: Sequence[logic.Node]) -> tuple[s.Expression, ...]:
        return tuple([to_syntax(vocabulary, inner) for inner in nodes])

    match node:
        case logic.Variable(name):
            return s.Name(_make_variable_name(vocabulary, name))
        case logic.Individual(sort, index):
            individual = make_individual(name := vocabulary.sorts[sort].get_label(index))
            return individual if isinstance(individual, s.Number) else s.Name(name, quoted=not name[:1].isupper())
        case logic.Atom(symbol, arguments) | logic.Apply(symbol, arguments):
            return s.Name(symbol, convert_all(arguments))
        case logic.Equal(left, right):
            return s.Compare("=", *convert_all((left, right)))
        case logic.Not(logic.Equal(left, right)):
            return s.Compare("!=", *convert_all((left, right)))
        case logic.Member():
            return _convert_member(vocabulary, node)
        case logic.ForAll(variables, body) | logic.Exists(variables, body) | logic.Count(variables, body):
            stated = len(vocabulary.sorts) > 1
            binders = tuple(
                s.Binder(_make_variable_name(vocabulary, v.name), v.sort if stated else None) for v in variables
            )
            inner = to_syntax(vocabulary, body)
            if isinstance(node, logic.Count):
                return s.CountNode(binders, inner)
            return s.Quantified("forall" if isinstance(node, logic.ForAll) else "exists", binders, inner)
    return _convert_connective(partial(to_syntax, vocabulary), node)


def to_resolved(node: logic.Formula | logic.Count) -> s.Expression:
    """Convert a formula or a count to a resolved tree, which can be lowered again."""
    match node:
        case logic.ForAll(variables, body) | logic.Exists(variables, body):
            return s.Quantified("forall" if isinstance(node, logic.ForAll) else "exists", variables, to_resolved(body))
        case logic.Count(variables, body):
            return s.CountNode(variables, to_resolved(body))
    return _convert_connective(to_resolved, node)


def _convert_connective(convert: Callable[[Any], s.Expression], node: Any) -> s.Expression:
    """Convert the nodes that are the same in both forms of the syntax tree. A leaf is returned as it is."""
    match node:
        case logic.Not(body):
            return s.NotNode(convert(body))
        case logic.And(parts) | logic.Or(parts):
            return (s.AndNode if isinstance(node, logic.And) else s.OrNode)(tuple(map(convert, parts)))
        case logic.Iff(left, right):
            return s.IffNode(convert(left), convert(right))
        case logic.Between():
            return _convert_between(convert, node)
    leaf: s.Leaf = node
    return leaf


def _make_variable_name(vocabulary: Vocabulary, name: str) -> str:
    """Return a variant of `name` that shadows no symbol. An individual of the same name is distinguished by quotes."""
    name = extend_name(name.replace("'", "__"), vocabulary.symbols)
    return f"_{name}" if name[:1].isupper() else name


def _convert_member(vocabulary: Vocabulary, node: logic.Member) -> s.Expression:
    sorts = [vocabulary.get_sort(term).name for term in node.arguments]
    first, *rest = node.arguments
    tails = logic.split_rows(node.rows)
    if not rest:
        options = tuple(to_syntax(vocabulary, logic.Individual(sorts[0], index)) for index in tails)
        return s.OneOf(to_syntax(vocabulary, first), options)
    cases = (
        logic.make_and(
            (
                logic.make_equal(first, logic.Individual(sorts[0], index)),
                logic.make_member(tuple(rest), rows),
            )
        )
        for index, rows in tails.items()
    )
    return to_syntax(vocabulary, logic.make_or(cases))


def _convert_between(convert: Callable[[logic.Count], s.Expression], node: logic.Between) -> s.Expression:
    parts: list[s.Expression] = []
    for coefficient, count in node.terms:
        part = convert(count)
        part = part if abs(coefficient) == 1 else s.Multiply((s.Number(Fraction(abs(coefficient))), part))
        parts.append(part if coefficient > 0 else s.Minus(part))
    total = s.Add(tuple(parts)) if len(parts) > 1 else parts[0]
    low, high = (s.Number(Fraction(bound or 0)) for bound in (node.low, node.high))
    if node.low is None:
        return s.Compare("<=", total, high)
    if node.high is None or node.low == node.high:
        return s.Compare(">=" if node.high is None else "=", total, low)
    return s.Within(total, low, high)
