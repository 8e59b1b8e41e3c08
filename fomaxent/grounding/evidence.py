"""Separates the facts that are evidence, which both back ends record without grounding, from the rules."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.logic import (
    Atom,
    Count,
    Equal,
    ForAll,
    Formula,
    Individual,
    Member,
    Node,
    Not,
    Or,
    Row,
    RowSet,
    Variable,
    get_conjuncts,
)
from fomaxent.grounding.circuit import Entry


class UnitFact(NamedTuple):
    """A ground literal, or a block of them: `symbol` has `value` at each of `rows`."""

    formula: Formula
    symbol: str
    rows: tuple[Row] | RowSet
    value: int


class SplitFacts(NamedTuple):
    closed: dict[str, RowSet]  # the rows outside which each closed predicate is false
    units: list[UnitFact]
    rules: list[Formula]


def split_facts(facts: Iterable[Formula]) -> SplitFacts:
    closed, units, rules = split = SplitFacts({}, [], [])
    for fact in itertools.chain.from_iterable(map(get_conjuncts, facts)):
        if unit := _match_unit(fact):
            units.append(unit)
        elif closure := _match_closure(fact):
            symbol, rows = closure
            closed[symbol] = closed[symbol] & rows if symbol in closed else rows
        else:
            rules.append(fact)
    return split


def match_entry(node: Node) -> Entry | None:
    """Return the entry, if `node` is an atom or a function term whose arguments are individuals."""
    if not isinstance(node, logic.Item):
        return None
    row = tuple([term.index for term in node.arguments if isinstance(term, Individual)])
    return (node.symbol, row) if len(row) == len(node.arguments) else None


def match_ground_literal(formula: Formula) -> tuple[Entry, int] | None:
    """Return the entry and its value, if `formula` is a ground literal."""
    literal = (formula, 1) if isinstance(formula, Atom) else logic.match_literal(formula)
    return (entry, literal[1]) if literal and (entry := match_entry(literal[0])) else None


def _match_unit(fact: Formula) -> UnitFact | None:
    if ground := match_ground_literal(fact):
        (symbol, row), value = ground
        return UnitFact(fact, symbol, (row,), value)
    match fact:
        case ForAll(variables, Or((Not(Member(listed, rows)), body))) if literal := logic.match_literal(body):
            item, value = literal
            return UnitFact(fact, item.symbol, rows, value) if item.arguments == variables == listed else None
    return None


def _match_closure(fact: Formula) -> tuple[str, RowSet] | None:
    """The predicate and the rows, if the fact is the one that `closed` is lowered to, or lists them as equalities."""
    match fact:
        case ForAll(variables, Not(Atom(symbol, arguments))) if arguments == variables:
            return symbol, frozenset()
        case ForAll(variables, Or((Not(Atom(symbol, arguments)), Member(listed, rows)))):
            return (symbol, rows) if arguments == variables == listed else None
        case ForAll(variables, Or((Not(Atom(symbol, arguments)), *alternatives))) if arguments == variables:
            found = _match_rows(variables, logic.make_or(alternatives))
            return None if found is None else (symbol, frozenset(found))
    return None


def _match_rows(variables: Sequence[Variable], formula: Formula) -> list[Row] | None:
    """The rows at which `formula` holds, if it lists them by equalities on all of `variables` in order.

    The list is flat, as in `x = A and y = B or ...`, or grouped as the Markov logic writer has it, so that its CNF is
    small: `(x = A or ...) and (x = A -> y = B or ...) and ...`.
    """
    if not variables or formula == logic.TRUE:
        return [()] if not variables and formula == logic.TRUE else None
    cases: list[tuple[Row, Sequence[Variable], Formula]] = []
    if isinstance(formula, Or):
        cases += [((), variables, part) for part in formula.parts]
    else:
        first, *others = get_conjuncts(formula)
        tails: dict[Formula, list[Formula]] = {head: [] for head in (first.parts if isinstance(first, Or) else [first])}
        for part in others:
            match part:
                case Or((Not(head), *body)) if head in tails:
                    tails[head].append(logic.make_or(body))
                case _ if first in tails:
                    tails[first].append(part)
                case _:
                    return None
        for head, parts in tails.items():
            if not (isinstance(head, Equal) and head.left == variables[0] and isinstance(head.right, Individual)):
                return None
            cases.append(((head.right.index,), variables[1:], logic.make_and(parts)))
    rows: list[Row] = []
    for prefix, remaining, tail in cases:
        if (found := _match_rows(remaining, tail)) is None:
            return None
        rows += [prefix + row for row in found]
    return rows


def split_clauses(variables: tuple[Variable, ...], fact: Formula) -> Iterator[tuple[tuple[Variable, ...], Formula]]:
    """Yield universally quantified formulas whose conjunction is `fact`."""
    for part in logic.iter_conjuncts(fact):
        match part:
            case logic.ForAll(inner, body) | logic.Not(logic.Exists(inner, body)):
                body = body if isinstance(part, logic.ForAll) else logic.make_not(body)
                yield from split_clauses(tuple(dict.fromkeys(variables + inner)), body)
            case _:
                yield variables, part


def iter_violations(formula: Formula) -> Iterator[Count]:
    """Yield counts that are all zero exactly where `formula` holds."""
    for variables, clause in split_clauses((), formula):
        disjuncts = clause.parts if isinstance(clause, logic.Or) else [clause]
        yield Count(variables, logic.make_and(map(logic.make_not, disjuncts)))
