"""Recognises a base whose conditionals are the tables of a Bayesian network, and writes its `cause` lines."""

from collections.abc import Iterator
from dataclasses import replace

from fomaxent.causal.network import NetworkBuilder
from fomaxent.core import logic
from fomaxent.core.errors import FomaxentError
from fomaxent.core.logic import Item
from fomaxent.language import CheckedBase, unparse_node
from fomaxent.language import syntax as s
from fomaxent.language.signature import build_vocabulary
from fomaxent.language.traversal import get_conjuncts, walk_tree
from fomaxent.lowering.syntax_conversion import to_syntax


def suggest_cause_lines(base: CheckedBase) -> list[str]:
    """Return the `cause` lines that make the conditionals of `base` mechanisms, if some of them form a table.

    A table is two or more rows over the same causes. No line is returned if the base would then be invalid.
    """
    rows: dict[tuple[Item, frozenset[Item]], set[object]] = {}
    lines: dict[tuple[Item, s.Expression | None], tuple[dict[Item, None], s.BeliefStatement]] = {}
    for belief, effect, causes, condition in _iter_rows(base):
        cases = rows.setdefault((effect, frozenset(causes)), set())
        cases.add(condition)
        if set(belief.variables).difference(*(item.arguments for item in (effect, *causes))):
            cases.add(None)  # its variables range over the values of an item
        lines.setdefault((effect, belief.where), ({}, belief))[0].update(dict.fromkeys(causes))
    if all(len(cases) < 2 for cases in rows.values()):
        return []
    vocabulary = build_vocabulary(base.resize_infinite_sorts().signature)
    written = {statement.position: statement for statement in base.statements}
    suggestions = []
    for (effect, where), (parents, belief) in lines.items():
        line = s.Cause(tuple(to_syntax(vocabulary, x) for x in parents), (to_syntax(vocabulary, effect),))
        quantifier = getattr(written.get(belief.position), "body", None)
        if where is not None and isinstance(quantifier, s.Quantified):
            line = replace(line, variables=quantifier.variables, where=quantifier.where)
        suggestions.append(line)
    try:
        NetworkBuilder(base.with_statements(suggestions), is_coarse=True)
    except FomaxentError:
        return []
    return [unparse_node(line) for line in suggestions]


def _iter_rows(base: CheckedBase) -> Iterator[tuple[s.BeliefStatement, Item, list[Item], s.Expression]]:
    """Yield each belief `P(literal | literals)`, with its item, the items of its condition, and that condition."""
    for belief in base.resolved:
        mean = getattr(belief.body, "left", None) if isinstance(belief, s.BeliefStatement) else None
        if isinstance(belief, s.BeliefStatement) and isinstance(mean, s.Probability) and mean.given is not None:
            literals = [mean.body, *get_conjuncts(mean.given)]
            items = [item for literal in literals if (item := _get_item(literal))]
            if len(items) == len(literals):
                yield belief, items[0], items[1:], mean.given


def _get_item(literal: s.Expression) -> Item | None:
    node = literal.body if isinstance(literal, s.NotNode) else literal
    items = [part for part in walk_tree(node) if isinstance(part, Item)]
    return items[0] if len(items) == 1 and isinstance(node, logic.Atom | logic.Equal | logic.Member) else None
