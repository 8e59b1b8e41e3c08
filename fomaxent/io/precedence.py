"""Parses the flat items of a Markov logic formula by the precedence of each candidate dialect."""

import functools
from collections import deque
from collections.abc import Iterable, Sequence

import lark

from fomaxent.io.dialects import Dialect, get_kind, split_guard, suggest_dialects
from fomaxent.io.source import Branch, SourceFile, Tree, get_subtrees, get_tokens, walk_tree

_MAX_NESTING = 90  # of brackets, negations and quantifiers, so that the recursion fits Python's stack
_RULE_NAMES = {"IFF": "equivalence", "IMPLIES": "implication", "OR": "disjunction", "AND": "conjunction"}


def parse_formula(source: SourceFile, formula: Tree, candidates: Sequence[Dialect]) -> list[Tree]:
    """Return the trees of `formula` and of its guard, for `FormulaTranslator`. All `candidates` must agree."""
    _check_templates(source, formula, candidates)
    items, guard = split_guard(formula)
    first, *others = (
        [_Parser(source, dialect, part, 0).parse_level() for part in (items, *([item] for item in guard))]
        for dialect in candidates
    )
    if any(_list_nodes(trees) != _list_nodes(first) for trees in others):
        message = (
            "the dialects that fit this file parse this formula differently: in pracmln, EXIST covers only the "
            "parentheses after it, and v binds tighter than ^ in one of its two grammars"
        )
        has_choice = len({dialect.name for dialect in candidates}) > 1
        fix = f"add parentheses, or {suggest_dialects(candidates)}" if has_choice else "add parentheses"
        raise source.make_error_at(formula, message, fix)
    return first


def _list_nodes(trees: Sequence[Tree]) -> list[tuple[str, list[str]]]:
    """A form of the trees that can be compared without recursion."""
    nodes = (node for tree in trees for node in walk_tree(tree))
    return [(node.data, [child if isinstance(child, str) else child.data for child in node.children]) for node in nodes]


def _check_templates(source: SourceFile, formula: Tree, candidates: Sequence[Dialect]) -> None:
    nodes = list(walk_tree(formula))
    terms = [token for node in nodes for token in get_tokens(node)[node.data == "atom" :]]
    bound = {token for node in nodes if node.data in ("forall", "exists") for token in get_tokens(node)}
    for term in (term for term in terms if term.startswith("+")):
        if {term, term[1:]} & bound:
            raise source.make_unsupported_error(
                "+ templates over a quantified variable", term, "remove the + or the quantifier"
            )
        if term[1:] in terms and any(dialect.name == "pracmln" for dialect in candidates):
            message = f"{term} and {term[1:]} are one variable in alchemy, but need not be in pracmln"
            raise source.make_error_at(term, message, "mark every occurrence with +, or add --dialect alchemy")


class _Parser:
    """Recursive descent over the flat items of one formula."""

    def __init__(self, source: SourceFile, dialect: Dialect, items: Iterable[Branch], depth: int) -> None:
        self.source, self.dialect, self.items, self.depth = source, dialect, deque(items), depth

    def parse_level(self, level: int = 0) -> Tree:
        if level == len(self.dialect.precedence):
            return self._parse_operand()
        connective = self.dialect.precedence[level]
        parts = [self.parse_level(level + 1)]
        while self.items and get_kind(self.items[0]).replace("comma", "AND") == connective:
            self.items.popleft()
            parts.append(self.parse_level(level + 1))
        if connective in ("AND", "OR") and len(parts) > 1:
            return lark.Tree(_RULE_NAMES[connective], [*parts])
        self.source.check_nesting(parts[0], len(parts), _MAX_NESTING)
        return functools.reduce(lambda left, right: lark.Tree(_RULE_NAMES[connective], [left, right]), parts)

    def _parse_operand(self) -> Tree:
        item = self.items.popleft()
        self.depth += 1
        self.source.check_nesting(item, self.depth, _MAX_NESTING)
        tree: Tree
        if isinstance(item, lark.Token):
            tree = lark.Tree("negation", [self._parse_operand()])
        elif item.data in ("parenthesized", "bracketed"):
            tree = _Parser(self.source, self.dialect, get_subtrees(item)[0].children, self.depth).parse_level()
        elif item.data in ("forall", "exists"):
            variables = [token.update("NAME") for token in get_tokens(item)[1:]]  # tokens of two types are unequal
            is_delimited = self.dialect.name == "pracmln" and get_kind(self.items[0]) == "parenthesized"
            tree = lark.Tree(item.data, [*variables, self._parse_operand() if is_delimited else self.parse_level()])
        else:
            tokens = (token for token in get_tokens(item) if token.type != "UNEQUAL")
            tree = lark.Tree(item.data, [token.update("NAME", token.removeprefix("+")) for token in tokens])
        self.depth -= 1
        return tree
