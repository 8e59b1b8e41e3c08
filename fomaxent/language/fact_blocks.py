"""Blocks of ground literals: one statement for all the rows of a table that give a symbol one value.

Resolved, a block is the ordinary fact `forall xs: (xs in rows) -> literal`, whose rows are an array.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from fomaxent.core import logic
from fomaxent.core.errors import Position
from fomaxent.core.logic import RowSet
from fomaxent.language import syntax as s
from fomaxent.language.declarations import make_individual
from fomaxent.language.signature import Signature

MIN_BLOCK_ROWS = 1000  # fewer rows become a statement each, so that an error or a conflict can name its own line
MAX_EXPANDED_ROWS = 200_000  # a conflict with a larger block is reported at the block's first row


class LiteralRows(NamedTuple):
    """The literals of a `block`, with each one's row number in its file."""

    block: s.LiteralBlock
    row_numbers: Sequence[int]
    get_position: Callable[[int], Position]  # of a row number


@dataclass(frozen=True, eq=False, repr=False)
class _RowPositions:
    """The positions of `rows`, computed on iteration. It pickles as an empty tuple, since it refers to a whole file."""

    rows: LiteralRows

    def __iter__(self) -> Iterator[Position]:
        return map(self.rows.get_position, self.rows.row_numbers)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def make_fact_statements(groups: Iterable[LiteralRows], observed: Collection[str] = ()) -> list[s.Statement]:
    """Return the facts of `groups`, in the order of their first rows. Those of `observed` symbols are evidence."""
    facts: list[tuple[int, s.Statement]] = []
    for group in groups:
        block, row_numbers, get_position = group
        kind = s.Observe if block.symbol in observed else s.FactStatement
        if len(row_numbers) >= MIN_BLOCK_ROWS and block.labels:
            block = replace(block, positions=_RowPositions(group))
            facts.append((row_numbers[0], kind(block, position=get_position(row_numbers[0]))))
        else:
            positions = list(map(get_position, row_numbers))
            literals = zip(row_numbers, iter_literals(block, positions), strict=True)
            facts += ((row, kind(literal, position=literal.position)) for row, literal in literals)
    return [fact for _, fact in sorted(facts, key=lambda pair: pair[0])]


def iter_literals(block: s.LiteralBlock, positions: Iterable[Position | None]) -> Iterator[Any]:
    """Yield the written literal of each row, at the next of `positions`."""
    make_node = cache(make_individual)
    for row, position in zip(block.codes.tolist(), positions, strict=False):
        arguments = tuple(make_node(labels[code]) for labels, code in zip(block.labels, row, strict=True))
        atom = s.Name(block.symbol, arguments, position=position)
        if isinstance(block.value, str):
            yield s.Compare("=", atom, make_node(block.value), position=position)
        else:
            yield atom if block.value else s.NotNode(atom, position=position)


def expand_block(statement: s.Statement) -> list[s.Statement]:
    """Return a statement for each row, at its own position, if `statement` is a block of up to `MAX_EXPANDED_ROWS`."""
    match statement:
        case s.FactStatement(s.LiteralBlock() as block) if block.positions and len(block.codes) <= MAX_EXPANDED_ROWS:
            return [s.FactStatement(x, position=x.position) for x in iter_literals(block, block.positions)]
    return [statement]


def resolve_block(block: s.LiteralBlock, signature: Signature) -> s.Expression | None:
    """Return None if the literals must be resolved one by one, as they must if some name is not declared."""
    import numpy as np

    from fomaxent.core.row_array import RowArray

    symbol = signature.symbols.get(block.symbol)
    if symbol is None or len(symbol.arguments) != len(block.labels):
        return None
    if signature.is_infinite and len(symbol.arguments) + isinstance(block.value, str) > 1:
        return None  # the limit engine takes ground literals of a relation, but no quantified fact about one
    columns = [
        np.array([signature.sorts[sort].indices.get(label, -1) for label in labels])[codes]
        for sort, labels, codes in zip(symbol.arguments, block.labels, block.codes.T, strict=True)
    ]
    variables = symbol.make_variables()
    literal: s.Expression = logic.Atom(symbol.name, variables)
    if isinstance(block.value, str):
        if symbol.result is None or (index := signature.sorts[symbol.result].indices.get(block.value)) is None:
            return None
        literal = logic.Equal(logic.Apply(symbol.name, variables), logic.Individual(symbol.result, index))
    elif not block.value:
        literal = s.NotNode(literal)
    if min(column.min() for column in columns) < 0:
        return None
    rows = logic.Member(variables, RowArray(np.column_stack(columns)))
    return s.Quantified("forall", variables, s.Implies(rows, literal))


def merge_rows(row_sets: Sequence[RowSet]) -> RowSet:
    """Return the union of `row_sets`, which is an array if one of them is that of a block."""
    if len(row_sets) == 1:
        return row_sets[0]
    blocks: list[Any] = [rows for rows in row_sets if not isinstance(rows, frozenset)]
    listed = frozenset(row for rows in row_sets if isinstance(rows, frozenset) for row in rows)
    if not blocks:
        return listed
    import numpy as np

    from fomaxent.core.row_array import RowArray

    return RowArray(np.vstack([*(block.array for block in blocks), *listed]))


def match_block(formula: object) -> tuple[RowSet, s.Expression] | None:
    """Return the rows and the literal of a resolved block. No fact that a user can write has this form."""
    match formula:
        case s.Quantified("forall", _, s.Implies(logic.Member(_, rows), literal)) if not isinstance(rows, frozenset):
            return rows, literal
    return None


class GroundAtoms(NamedTuple):
    symbol: str
    rows: RowSet  # of the arguments' indices
    is_true: bool


def match_ground_atoms(formula: s.Expression) -> GroundAtoms | None:
    """Return the atoms that a resolved ground literal, or a block of them, states."""
    rows, literal = match_block(formula) or (None, formula)
    atom = literal.body if isinstance(literal, s.NotNode) else literal
    if not isinstance(atom, logic.Atom):
        return None
    if rows is None:
        row = tuple([term.index for term in atom.arguments if isinstance(term, logic.Individual)])
        if len(row) < len(atom.arguments):
            return None
        rows = frozenset((row,))
    return GroundAtoms(atom.symbol, rows, atom is literal)
