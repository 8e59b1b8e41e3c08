"""Removes the conditional tables that cannot affect the linear programs of `bounds` and `check`."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.logic import Atom, Count, Not, get_conjuncts, get_symbols
from fomaxent.core.problem import Constraint, Problem, list_counts

_MAX_TABLE_ROWS = 256  # of one proposition, since they are compared in pairs

type _Literal = tuple[str, bool]


class _TableRow(NamedTuple):
    """P(`head` | `condition`) is at most `threshold`, or at least, or equal to it if the constraint is an equality."""

    head: str
    condition: frozenset[_Literal]
    threshold: Fraction
    is_upper: bool


def _read_literals(count: Count) -> frozenset[_Literal] | None:
    """Return the literals of a conjunction over distinct propositions."""
    literals = {}
    for part in get_conjuncts(count.body):
        atom = part.body if isinstance(part, Not) else part
        if count.variables or not isinstance(atom, Atom) or atom.arguments or atom.symbol in literals:
            return None
        literals[atom.symbol] = atom is part
    return frozenset(literals.items())


def _match_row(constraint: Constraint) -> _TableRow | None:
    if len(constraint.terms) != 2 or constraint.instance is not None or constraint.number is None:
        return None
    (a, first), (b, second) = ((c, _read_literals(count)) for c, count in constraint.terms)
    if first is None or second is None or (a > 0) == (b > 0):
        return None
    if len(first) != len(second) or len(difference := first - second) != 1:
        return None
    ((head, is_true),) = difference
    condition = first & second
    if (head, not is_true) not in second or _read_literals(constraint.condition or logic.ONE) != condition:
        return None
    if_true, if_false = (a, b) if is_true else (b, a)
    return _TableRow(head, condition, if_false / (if_false - if_true), if_true > 0)


def _are_compatible(rows: Sequence[tuple[_TableRow, Constraint]]) -> bool:
    """Whether the conditions are disjoint, except for the two ends of an interval that has a positive width."""
    return len(rows) <= _MAX_TABLE_ROWS and all(
        any((name, not value) in other.condition for name, value in row.condition)
        if row.condition != other.condition
        else not (c.equality or d.equality)
        and row.is_upper != other.is_upper
        and (row.threshold > other.threshold if row.is_upper else row.threshold < other.threshold)
        for (row, c), (other, d) in combinations(rows, 2)
    )


def remove_barren_beliefs(problem: Problem, kept_symbols: Collection[str] = ()) -> tuple[Problem, list[Constraint]]:
    """Return `problem` without the conditional tables of barren propositions, and the constraints that were removed.

    A proposition is barren if only its own table mentions it, once those of its descendants are removed. Every
    distribution over the other symbols extends to it. So its table entails nothing about them, and no row is entailed.
    What a removed condition presupposes of the other symbols remains, as a constraint with no terms and no source.
    """
    rows = list(map(_match_row, problem.constraints))
    tables: dict[str, list[tuple[_TableRow, Constraint]]] = {}
    for row, constraint in zip(rows, problem.constraints, strict=True):
        if row is not None:
            tables.setdefault(row.head, []).append((row, constraint))
    if not tables:
        return problem, []
    others = [count for row, c in zip(rows, problem.constraints, strict=True) if not row for count in list_counts(c)]
    use_counts = Counter([*kept_symbols, *get_symbols(*others, *(fact.formula for fact in problem.facts))])
    use_counts.update(name for row in rows if row for name, _ in row.condition)
    queue, barren = [name for name in tables if not use_counts[name]], set()
    for head in queue:
        if _are_compatible(tables[head]):
            barren.add(head)
            for name in (name for row, _ in tables[head] for name, _ in row.condition):
                use_counts[name] -= 1
                if not use_counts[name] and name in tables:
                    queue.append(name)
    kept, removed, conditions = [], [], {}
    for row, constraint in zip(rows, problem.constraints, strict=True):
        if row is None or row.head not in barren:
            kept.append(constraint)
            continue
        removed.append(constraint)
        if literals := sorted(literal for literal in row.condition if literal[0] not in barren):
            formula = logic.make_and(Atom(name) if value else Not(Atom(name)) for name, value in literals)
            conditions[formula] = Constraint((), equality=True, condition=Count((), formula))
    return replace(problem, constraints=(*kept, *conditions.values())), removed
