"""Maps the columns of a table to the symbols of a base."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core import logic
from fomaxent.core.csv_table import UNKNOWN, TextTable, is_empty
from fomaxent.core.errors import InputError, Position
from fomaxent.core.logic import Item
from fomaxent.core.problem import Symbol
from fomaxent.core.question import Expectation
from fomaxent.language import CheckedBase, syntax, traversal
from fomaxent.language.signature import DeclaredSort, Signature
from fomaxent.learning.headers import reject_misnamed_columns
from fomaxent.learning.ranges import parse_ranges, read_range_codes
from fomaxent.learning.row_formulas import NotLocalError, RowGrounder
from fomaxent.lowering import lower_query

MAX_CATEGORIES = 1000  # of a relation that is read from one column


def is_attribute(symbol: Symbol, signature: Signature) -> bool:
    """Whether one cell can give the symbol's value for one individual. `colour(Animal, Colour)` is a category."""
    if len(symbol.arguments) != 2:
        return len(symbol.arguments) < 2
    values = signature.sorts[symbol.arguments[1]]
    return (
        not symbol.result and values.name != symbol.arguments[0] and values.size == len(values.names) <= MAX_CATEGORIES
    )


@dataclass(frozen=True)
class Dataset:
    """A table with one observation per row, and the column of each symbol."""

    table: TextTable
    columns: dict[str, int]  # by symbol
    grounder: RowGrounder

    @classmethod
    def from_table(cls, table: TextTable, signature: Signature) -> Dataset:
        attributes = [name for name, symbol in signature.symbols.items() if is_attribute(symbol, signature)]
        columns = table.match_columns(attributes)
        if not columns:
            reject_misnamed_columns(table, table.get_unused_columns(()), signature, attributes)
            fix = f"its header must name some of {', '.join(attributes[:12])}" if attributes else None
            raise InputError(
                "no column is named after a predicate or a function of the base", table.get_position(None), fix
            )
        sorts = {sort: name for name in reversed(columns) for sort in signature.symbols[name].arguments[:1]}
        if len(sorts) > 1:
            (first, one), (second, other), *_ = sorts.items()
            message = f"each row is one individual, but the column {one} is about {first} and {other} about {second}"
            raise InputError(message, table.get_position(None, columns[one]), "keep the columns of one domain")
        return cls(table, columns, RowGrounder(signature, next(iter(sorts), None)))

    def check_unused_columns(self, exempt: Collection[str] = ()) -> None:
        """Raise if an unused column seems to be meant for a symbol that has no column and is not in `exempt`."""
        signature, skipped = self.grounder.signature, {*self.columns, *exempt}
        absent = [x.name for x in signature.symbols.values() if x.name not in skipped and is_attribute(x, signature)]
        reject_misnamed_columns(self.table, self.table.get_unused_columns(self.columns.values()), signature, absent)

    def get_value_sort(self, name: str) -> DeclaredSort | None:
        """The sort of the values in the column of the symbol `name`, or None if they are truth values."""
        symbol = self.grounder.signature.symbols[name]
        sort = symbol.arguments[1] if len(symbol.arguments) == 2 else symbol.result
        return None if sort is None else self.grounder.signature.sorts[sort]

    def read_codes(self, name: str, accepts_unlisted: bool = False) -> NDArray[Any]:
        """Return the index of each row's value of the symbol `name`, or `UNKNOWN`. A number selects its range."""
        table, column, sort = self.table, self.columns[name], self.get_value_sort(name)
        if sort is None:
            return np.array(table.read_booleans(column), np.int8)
        dtype = np.min_scalar_type(-len(sort.names) - 1)
        if (bounds := parse_ranges(sort.names)) is None:
            return np.array(table.read_codes(column, sort.names, sort.name, accepts_unlisted), dtype)
        codes = read_range_codes(table, column, sort.names, bounds)
        for row in () if accepts_unlisted else self.find_unlisted_rows(name, codes)[:1]:
            message = f"{table.columns[column][row][:80]} is in no range of the domain {sort.name}"
            raise InputError(message, table.get_position(row, column), "widen a range, or add one")
        return codes.astype(dtype)

    def find_unlisted_rows(self, name: str, codes: NDArray[Any]) -> list[int]:
        """Return the rows whose cell for the symbol `name` is not empty, although its entry of `codes` is unknown."""
        cells = self.table.columns[self.columns[name]]
        unlisted = {cell for cell in set(compress(cells, (codes == UNKNOWN).tolist())) if not is_empty(cell)}
        return [row for row, cell in enumerate(cells) if cell in unlisted] if unlisted else []

    def expand_codes(self, name: str, codes: NDArray[Any]) -> dict[Item, NDArray[Any]]:
        """Return the value of each leaf of the symbol `name` in each row, given its `codes` from `read_codes`."""
        symbol, sort, subject = self.grounder.signature.symbols[name], self.get_value_sort(name), self.grounder.subject
        if sort is None or symbol.result:
            return {symbol.make_item((subject,)[: len(symbol.arguments)]): codes}
        atoms = (logic.Atom(name, (subject, logic.Individual(sort.name, value))) for value in range(len(sort.names)))
        return {
            atom: np.where(codes == UNKNOWN, UNKNOWN, codes == value).astype(np.int8)
            for value, atom in enumerate(atoms)
        }

    def find_subject(self, query: syntax.Query, position: Position | None) -> logic.Term | None:
        """The term by which a resolved query means the row's individual: its variable, or else its one name."""
        signature, sort = self.grounder.signature, self.grounder.subject.sort
        nodes = list(traversal.walk_tree(query))
        bound = _get_bound_variables(query)
        inner = (part for node in nodes if isinstance(node, logic.Atom | logic.Apply) for part in logic.walk_tree(node))
        arguments = (term for part in inner if isinstance(part, logic.Atom | logic.Apply) for term in part.arguments)
        simple = (term for term in arguments if not logic.get_children(term) and term not in bound)
        terms = list(dict.fromkeys(term for term in simple if signature.get_sort(term).name == sort))
        free: list[logic.Term] = [v for v in getattr(query.body, "variables", ()) if v.sort == sort]
        terms = free or terms
        if len(terms) > 1:
            fix = "write one variable, such as x, for the individual that a row describes"
            raise InputError(f"this is about {len(terms)} individuals of {sort}, and a row is one", position, fix)
        return terms[0] if terms else None

    def lower_ratio(
        self, base: CheckedBase, query: syntax.Query, subject_term: logic.Term | None
    ) -> tuple[logic.Linear, logic.Linear]:
        """Return the numerator and denominator of the resolved `query` for one row, whose individual is
        `subject_term`.
        """
        question = lower_query(base, query)
        # Once lowered, a count over the individuals looks like a statistic of one.
        if not isinstance(question, Expectation) or any(
            v.sort == self.grounder.subject.sort for v in _get_bound_variables(query)
        ):
            raise NotLocalError
        return self.grounder.expand_ratio(question, subject_term)


def _get_bound_variables(query: syntax.Query) -> set[Any]:
    binders = syntax.Quantified | syntax.CountNode | syntax.Proportion | syntax.SumNode
    return {variable for node in traversal.walk_tree(query) if isinstance(node, binders) for variable in node.variables}
