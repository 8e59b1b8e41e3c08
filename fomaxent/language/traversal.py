"""Generic traversals of the syntax tree, and the searches and substitutions that are built on them."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace
from typing import Any

from fomaxent.core import logic
from fomaxent.core.errors import Position
from fomaxent.core.reachability import walk_preorder
from fomaxent.language import syntax as s

_EXPRESSION_FIELDS = ("arguments", "parts", "term", "left", "right", "low", "high", "width", "options", "distance")
_CHILD_FIELDS: dict[type, tuple[str, ...]] = {
    kind: tuple(name for name in (*_EXPRESSION_FIELDS, "where", "body", "given") if name in kind.__match_args__)
    for kind in (*s.Expression.__args__, *s.Statement.__args__)
} | {s.Cause: ("where", "causes", "effects"), s.WeightStatement: ("value", "body")}


def get_position(node: object) -> Position | None:
    """The leaves from `core.logic` have no position."""
    return node.position if isinstance(node, s.Node) else None


def get_children(node: Any) -> tuple[s.Expression, ...]:
    """The expressions directly inside an expression or a statement. Variables that it binds are not among them."""
    found: tuple[s.Expression, ...] = ()
    for name in _CHILD_FIELDS[type(node)]:
        value = getattr(node, name)
        if value is not None:
            found += value if type(value) is tuple else (value,)
    return found


def walk_tree(node: Any) -> Iterator[Any]:
    """The node and every expression below it, in the order of the text."""
    return walk_preorder(node, lambda parent: get_children(parent)[::-1] if _CHILD_FIELDS[type(parent)] else ())


def list_query_operators(node: s.Expression) -> list[s.Reduction | s.Intervention]:
    """Return the operators on answers in `node`. The leaves from `core.logic` hold none, and are not entered."""
    parts = walk_preorder(node, lambda parent: get_children(parent)[::-1] if isinstance(parent, s.Node) else ())
    return [part for part in parts if isinstance(part, (s.Reduction, s.Intervention))]


def list_bound_variables(node: object, sorts: Container[str]) -> list[logic.Variable]:
    """Return the variables of `sorts` that the resolved `node` itself binds."""
    return [variable for variable in getattr(node, "variables", ()) if variable.sort in sorts]


def list_variables(node: s.Expression) -> tuple[logic.Variable, ...]:
    """Return the distinct variables that occur as terms in the resolved `node`, whether free or bound."""
    return tuple({part: None for part in walk_tree(node) if isinstance(part, logic.Variable)})


def get_resolved_variables(binders: s.Variables) -> tuple[logic.Variable, ...]:
    """Return the `variables` of a resolved node, with their narrower type."""
    return tuple([binder for binder in binders if isinstance(binder, logic.Variable)])


def map_children[T](node: T, transform: Callable[[Any], Any]) -> T:
    """Return `node` with `transform` applied to each node directly inside it, except the variables that it binds."""

    def map_value(value: object) -> object:
        if type(value) is tuple:  # not `isinstance`, which would also match a `Position`
            return tuple(map(map_value, value))
        return transform(value) if isinstance(value, (s.Node, s.Leaf)) else value

    source: Any = node
    changes = {name: map_value(getattr(node, name)) for name in source.__match_args__ if name != "variables"}
    result: T = replace(source, **changes)
    return result


def substitute_variables(node: Any, values: Mapping[logic.Variable, logic.Term]) -> Any:
    """Replace free variables in a resolved tree, in which no variable shadows another."""
    if isinstance(node, logic.Variable):
        return values.get(node, node)
    return map_children(node, lambda child: substitute_variables(child, values)) if values else node


def substitute_names(node: Any, values: Mapping[str, s.Expression]) -> Any:
    """Replace the variables named in `values` in a written `node`, where no inner quantifier binds them again."""
    if isinstance(node, s.Name) and not node.arguments:
        return node if node.quoted else values.get(node.text, node)
    if not isinstance(node, s.Node):
        return node
    bound = {binder.name for binder in getattr(node, "variables", ())}
    free = {name: value for name, value in values.items() if name not in bound}
    return map_children(node, lambda child: substitute_names(child, free))


def collect_symbols(node: object) -> set[str]:
    """Return the predicates and functions in a resolved statement or expression."""
    if isinstance(node, s.Closed):
        return {symbol.name for symbol in node.symbols}
    return {part.symbol for part in walk_tree(node) if isinstance(part, (logic.Atom, logic.Apply))}


def is_fixed(node: s.Expression) -> bool:
    """Whether a resolved expression has the same value in every world, and is no probability or expectation."""
    if isinstance(node, (logic.Atom, logic.Apply, s.Probability, s.ExpectationNode, s.Reduction)):
        return False
    return all(map(is_fixed, get_children(node)))


def get_conjuncts(formula: s.Expression) -> list[s.Expression]:
    return (
        [inner for part in formula.parts for inner in get_conjuncts(part)]
        if isinstance(formula, s.AndNode)
        else [formula]
    )
