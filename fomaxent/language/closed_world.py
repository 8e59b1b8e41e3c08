"""The closed-world assumption: the atoms that `closed` lines keep, and queries that only its default makes false."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from fomaxent.core import logic
from fomaxent.core.errors import InputError
from fomaxent.core.logic import Row, RowSet
from fomaxent.core.spelling import suggest_fix
from fomaxent.language import syntax as s
from fomaxent.language.fact_blocks import match_ground_atoms, merge_rows
from fomaxent.language.signature import Signature
from fomaxent.language.traversal import get_children, get_conjuncts


def resolve_closed(lines: Sequence[s.Closed], resolved: Sequence[s.Resolved], signature: Signature) -> list[s.Closed]:
    closed: dict[str, tuple[s.DeclaredSymbol, s.Closed]] = {}
    for line in lines:
        for declared in line.symbols:
            symbol = signature.symbols.get(declared.name)
            if symbol is None or symbol.result:
                predicates = [x.name for x in signature.symbols.values() if not x.result]
                fix = suggest_fix(declared.name, predicates, "name a predicate that the base declares or uses")
                raise InputError(
                    f"`{declared.name}` is not a predicate, so it cannot be closed", declared.position, fix
                )
            closed.setdefault(declared.name, (declared, line))
    rows = _find_stated_rows(resolved, closed) if closed else {}
    return [s.Closed((declared,), rows[name], position=line.position) for name, (declared, line) in closed.items()]


def _find_stated_rows(resolved: Sequence[s.Resolved], names: Iterable[str]) -> Mapping[str, RowSet]:
    """The atoms that are stated by a fact that is a ground literal, or a conjunction or a block of them."""
    found: dict[str, list[RowSet]] = {name: [] for name in names}
    for parts in (get_conjuncts(fact.body) for fact in resolved if isinstance(fact, s.FactStatement)):
        for atoms in map(match_ground_atoms, parts) if len(parts) == 1 or all(map(_is_ground_literal, parts)) else ():
            if atoms and atoms.is_true and atoms.symbol in found:
                found[atoms.symbol].append(atoms.rows)
    return {name: merge_rows(row_sets) for name, row_sets in found.items()}


def _is_ground_literal(formula: s.Expression) -> bool:
    return isinstance(
        formula.body if isinstance(formula, s.NotNode) else formula, logic.Atom | logic.Equal | logic.Truth
    )


def collect_closed_rows(resolved: Iterable[s.Resolved]) -> dict[str, RowSet]:
    """Return the true rows of each closed predicate."""
    return {line.symbols[0].name: line.rows for line in resolved if isinstance(line, s.Closed)}


def find_references(query: s.Query) -> Iterator[tuple[s.Name | logic.Atom, bool]]:
    """The names of a written query, or the atoms of a resolved one, each with whether it is in a condition."""
    stack: list[tuple[object, bool]] = [(query, False)]
    while stack:
        node, is_condition = stack.pop()
        if isinstance(node, (s.Name, logic.Atom)):
            yield node, is_condition
        conditions = (getattr(node, "given", None), getattr(node, "where", None))
        stack += [(child, is_condition or any(child is x for x in conditions)) for child in get_children(node)]


def find_known_rows(
    statements: Collection[s.Statement], resolved: Collection[s.Resolved], signature: Signature
) -> dict[str, set[Row]]:
    """For each predicate that the default closes, the atoms that the evidence or a fact lists."""
    known: dict[str, set[Row]] = {}
    for symbol in (symbol for line in statements if isinstance(line, s.Declaration) for symbol in line.symbols):
        if symbol.evidence_rows is not None:
            indices = [signature.sorts[sort].indices for sort in symbol.arguments]
            known[symbol.name] = {
                tuple(index.get(name, -1) for index, name in zip(indices, row, strict=True))
                for row in symbol.evidence_rows
            }
    for name, rows in collect_closed_rows(resolved if known else ()).items():
        if name in known:
            known[name].update(rows)
    return known


def check_query(query: s.Query, known: Mapping[str, set[Row]], signature: Signature) -> s.Query:
    """Reject a query about an atom that is false only by the default. A condition with variables only selects atoms."""
    for atom, is_condition in find_references(query) if known else ():
        if not isinstance(atom, logic.Atom) or atom.symbol not in known:
            continue
        variables = {term for term in atom.arguments if not isinstance(term, logic.Individual)}
        if not variables:
            is_known = (
                tuple(term.index for term in atom.arguments if isinstance(term, logic.Individual)) in known[atom.symbol]
            )
        else:
            instance_count = math.prod(signature.get_sort(term).size or math.inf for term in variables)
            is_known = is_condition or sum(_is_instance(atom, row) for row in known[atom.symbol]) == instance_count
        if not is_known:
            name = atom.symbol
            raise InputError(
                f"this asks about an atom of {name} that is false only because the evidence does not list it",
                query.position,
                f'to infer it, load with open_world=["{name}"] (--open {name}); '
                f'to keep it false, with closed_world=["{name}"] (--closed {name})',
            )
    return query


def _is_instance(atom: logic.Atom, row: Row) -> bool:
    values: dict[logic.Term, int] = {}
    return all(
        index == (term.index if isinstance(term, logic.Individual) else values.setdefault(term, index))
        for term, index in zip(atom.arguments, row, strict=True)
    )
