"""The generic traversal and rewriting of core formulas, and the searches and substitutions that are built on them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from fomaxent.core.logic.nodes import (
    FALSE,
    TRUE,
    And,
    Apply,
    Atom,
    Between,
    Compound,
    Count,
    Equal,
    Exists,
    ForAll,
    Formula,
    Iff,
    Individual,
    Item,
    Member,
    Node,
    Not,
    Or,
    Propensity,
    Substitution,
    Term,
    Truth,
    Variable,
    make_and,
    make_between,
    make_equal,
    make_exists,
    make_forall,
    make_iff,
    make_member,
    make_not,
    make_or,
)
from fomaxent.core.reachability import walk_preorder

_CHILD_GETTERS: dict[type, Callable[[Any], tuple[Node, ...]]] = {
    **dict.fromkeys((Variable, Individual, Truth), lambda _: ()),
    **dict.fromkeys((And, Or), attrgetter("parts")),
    **dict.fromkeys((Not, ForAll, Exists, Count), lambda node: (node.body,)),
    **dict.fromkeys((Equal, Iff), attrgetter("left", "right")),
    Propensity: attrgetter("subject", "condition"),
    Between: lambda node: tuple(count for _, count in node.terms),
}
# Every other node has arguments: `Apply`, `Member`, and `Atom` with the kinds that engines derive from it.
_GET_ARGUMENTS: Callable[[Any], tuple[Node, ...]] = attrgetter("arguments")


def get_children(node: Node) -> tuple[Node, ...]:
    return _CHILD_GETTERS.get(type(node), _GET_ARGUMENTS)(node)


def walk_tree(node: Node) -> Iterator[Node]:
    """Yield `node` and all its descendants, depth first."""
    return walk_preorder(node, get_children)


def get_conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, And) else () if formula == TRUE else (formula,)


def iter_conjuncts(formula: Formula) -> Iterator[Formula]:
    """Yield the conjuncts of `formula`, applying De Morgan's law to negated disjunctions."""
    if isinstance(formula, And):
        for part in formula.parts:
            yield from iter_conjuncts(part)
    elif isinstance(formula, Not) and isinstance(formula.body, Or):
        for part in formula.body.parts:
            yield from iter_conjuncts(make_not(part))
    elif formula != TRUE:
        yield formula


def get_symbols(*nodes: Node) -> list[str]:
    """Return the distinct predicates and functions in `nodes`, in an order that is independent of the hash seed."""
    return list({part.symbol: None for node in nodes for part in walk_tree(node) if isinstance(part, (Atom, Apply))})


def list_individuals(*nodes: Node) -> list[Individual]:
    """Return the distinct individuals that are terms in `nodes`. `Vocabulary.iter_named` adds those of tables."""
    return list({part: None for node in nodes for part in walk_tree(node) if isinstance(part, Individual)})


def list_bound_variables(node: Node) -> list[Variable]:
    return [v for part in walk_tree(node) if isinstance(part, (ForAll, Exists, Count)) for v in part.variables]


def get_free_variables(node: Node) -> tuple[Variable, ...]:
    """Return the free variables in order of first occurrence."""
    found: dict[Variable, None] = {}
    stack = [node]
    while stack:
        node = stack.pop()
        if type(node) is Variable:
            found[node] = None
        elif isinstance(node, (ForAll, Exists, Count)) and node.variables:
            inner = [v for part in get_children(node) for v in get_free_variables(part) if v not in node.variables]
            found |= dict.fromkeys(inner)
        else:
            stack += _CHILD_GETTERS.get(type(node), _GET_ARGUMENTS)(node)[::-1]
    return tuple(found)


def is_quantified(node: Node) -> bool:
    return isinstance(node, Between) and any(count.variables for _, count in node.terms)


def has_only_connectives(node: Node) -> bool:
    """Return whether `node` has no quantifier and no comparison of counts."""
    return not any(isinstance(part, (ForAll, Exists, Between)) for part in walk_tree(node))


def get_operands(formula: Formula) -> Sequence[Formula]:
    match formula:
        case Not(body):
            return (body,)
        case And(parts) | Or(parts):
            return parts
        case Iff(left, right):
            return left, right
        case Between(terms):
            return [count.body for _, count in terms]
    return ()


def iter_leaves(formula: Formula, is_leaf: Callable[[Formula], bool] = is_quantified) -> Iterator[Formula]:
    """Yield the maximal subformulas that are not `Compound` or satisfy `is_leaf`, in order, except truth values."""
    stack = [formula]
    while stack:
        formula = stack.pop()
        if isinstance(formula, Compound) and not is_leaf(formula):
            stack += get_operands(formula)[::-1]
        elif not isinstance(formula, Truth):
            yield formula


def is_ground(item: Item) -> bool:
    return all(isinstance(term, Individual) for term in item.arguments)


def map_subformulas(formula: Formula, transform: Callable[[Formula], Formula]) -> Formula:
    """Apply `transform` to each direct subformula of `formula`, and fold constants."""
    match formula:
        case Not(body):
            return make_not(transform(body))
        case And(parts):
            return make_and(map(transform, parts))
        case Or(parts):
            return make_or(map(transform, parts))
        case Iff(left, right):
            return make_iff(transform(left), transform(right))
        case ForAll(variables, body):
            return make_forall(variables, transform(body))
        case Exists(variables, body):
            return make_exists(variables, transform(body))
        case Between(terms, low, high):
            return make_between(((c, Count(count.variables, transform(count.body))) for c, count in terms), low, high)
    return formula


def map_atomic(formula: Formula, map_atom: Callable[[Atom], Formula], map_term: Callable[[Term], Term]) -> Formula:
    """Apply `map_atom` to each atom of `formula`, and `map_term` to the terms of its equalities and memberships."""
    match formula:
        case Atom():
            return map_atom(formula)
        case Equal(left, right):
            return make_equal(map_term(left), map_term(right))
        case Member(arguments, rows):
            return make_member(tuple(map(map_term, arguments)), rows)
    return map_subformulas(formula, lambda part: map_atomic(part, map_atom, map_term))


def substitute_term(term: Term, values: Substitution) -> Term:
    if type(term) is Apply and term.arguments:
        term = Apply(term.symbol, tuple([substitute_term(argument, values) for argument in term.arguments]))
    return values.get(term, term) if values else term


def substitute_item(item: Item, values: Substitution) -> Item:
    return type(item)(item.symbol, tuple([values.get(term, term) for term in item.arguments]))


def substitute_terms(formula: Formula, values: Substitution) -> Formula:
    """Replace free occurrences of the keys of `values`. The caller must ensure that no variable is captured."""

    replace_term = partial(substitute_term, values=values)

    def replace_in_scope(variables: tuple[Variable, ...], body: Formula) -> Formula:
        shadowed = any(variable in values for variable in variables)
        return substitute_terms(body, {k: v for k, v in values.items() if k not in variables} if shadowed else values)

    match formula:
        case Atom(symbol, arguments):
            return Atom(symbol, tuple(map(replace_term, arguments)))
        case Equal(left, right):
            return make_equal(replace_term(left), replace_term(right))
        case Member(arguments, rows):
            return make_member(tuple(map(replace_term, arguments)), rows)
        case ForAll(variables, _) | Exists(variables, _):
            return map_subformulas(formula, lambda body: replace_in_scope(variables, body))
        case Between(terms, low, high):
            return make_between(
                ((c, Count(n.variables, replace_in_scope(n.variables, n.body))) for c, n in terms), low, high
            )
    return map_subformulas(formula, lambda part: replace_in_scope((), part))


def substitute_truths(formula: Formula, truths: Mapping[Formula, Truth]) -> Formula:
    """Replace the keys of `truths` wherever they occur outside all quantifiers."""
    if formula not in truths and isinstance(formula, Compound) and not is_quantified(formula):
        return map_subformulas(formula, lambda part: substitute_truths(part, truths))
    return truths.get(formula, formula)


def assign_item(formula: Formula, item: Item, value: Truth | Individual) -> Formula:
    """Return `formula` with `value` for the ground `item`, also where a variable or a term can select that item."""
    if not isinstance(formula, (Atom, Equal, Member)):
        return map_subformulas(formula, lambda part: assign_item(part, item, value))
    uses = [node for node in walk_tree(formula) if isinstance(node, Item) and node.symbol == item.symbol]
    result: Formula = formula
    for use in dict.fromkeys(uses):
        is_item = make_and(map(make_equal, use.arguments, item.arguments, strict=True))
        assigned: Formula
        if isinstance(value, Truth):
            assigned = value
        else:
            assert isinstance(use, Term)
            assigned = substitute_terms(result, {use: value})
        result = make_or([make_and((is_item, assigned)), make_and((make_not(is_item), result))])
    return result


def iter_cases(formulas: Sequence[Formula]) -> Iterator[tuple[tuple[Formula, ...], list[bool]]]:
    """Yield each leaf of a decision tree for `formulas` (Shannon expansion): its literals, and the formulas' values."""
    stack: list[tuple[tuple[Formula, ...], Sequence[Formula]]] = [((), formulas)]
    while stack:
        literals, formulas = stack.pop()
        leaves = (leaf for formula in formulas for leaf in iter_leaves(formula, lambda x: isinstance(x, Between)))
        atom = next(leaves, None)
        if atom is None:
            yield literals, [formula == TRUE for formula in formulas]
            continue
        for literal, truth in ((Not(atom), FALSE), (atom, TRUE)):
            stack.append(((*literals, literal), [substitute_truths(x, {atom: truth}) for x in formulas]))
