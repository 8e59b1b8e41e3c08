"""Reduces formulas about one row of a table to a `FactorGraph`, whose states are rows.

A formula is *local* if its atoms mention at most one individual of the rows' sort, the `subject`. Its *leaves* are its
ground atoms and function entries, such as `flies(subject)`, `rain` or `dx`.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Apply, Atom, Count, Formula, Individual, Item, Linear, Term, Variable
from fomaxent.core.problem import Sort, Vocabulary
from fomaxent.core.question import Expectation
from fomaxent.core.world_space import Floats
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.evidence import split_clauses
from fomaxent.grounding.factor_graph import FactorGraph
from fomaxent.grounding.tabulation import build_factor_graph
from fomaxent.language.signature import Signature

MAX_LEAVES = 20_000
MAX_GRID = 2**23
_ROW = Individual("(row)", 0)  # the subject as an argument: the only individual of a sort of its own


class NotLocalError(DeclinedError):
    """An internal signal that a formula relates several individuals, or is too large to ground."""

    def __init__(self) -> None:
        super().__init__("this is not about one row of the table")


@dataclass(frozen=True)
class RowGraph:
    """A factor graph over the entries of one row. `leaves` has the leaf of each variable that is not a gate."""

    graph: FactorGraph
    leaves: Sequence[Item]

    @cached_property
    def scope(self) -> dict[Item, int]:
        """The leaves that the counts depend on, with their variables."""
        return {self.leaves[variable]: variable for variable in self.graph.find_scope()}

    def evaluate_counts(self, values: NDArray[Any]) -> Floats:
        """Return the counts as counts by rows, where `values` is the leaves of `scope` by rows."""
        return self.graph.evaluate_counts(list(self.scope.values()), values)

    def tabulate_counts(self) -> Floats:
        """Return the counts for all values of `scope`, in row-major order."""
        shape = self.graph.cardinalities[list(self.scope.values())].tolist()
        if (len(self.graph.constants) + len(self.leaves)) * math.prod(shape) > 4 * MAX_GRID:
            raise NotLocalError
        return self.graph.evaluate_counts(list(self.scope.values()))


class RowGrounder:
    """A grounder of local formulas. `sort` is the rows' sort, or None for propositional rows."""

    def __init__(self, signature: Signature, sort: str | None) -> None:
        self.signature = signature
        self.subject = Variable("(subject)", sort or "")
        sorts = {name: Sort(name, each.size or 0) for name, each in signature.sorts.items()}
        symbols = {
            name: replace(symbol, arguments=tuple(_ROW.sort if each == sort else each for each in symbol.arguments))
            for name, symbol in signature.symbols.items()
        }
        self.vocabulary = Vocabulary(sorts | {_ROW.sort: Sort(_ROW.sort, 1)}, symbols)

    def find_owner(self, node: logic.Node) -> Term | None:
        """Return the one individual of the rows' sort that the atoms of `node` are about, or None if they have none."""
        owners: set[Term | None] = {self.subject} if self.compares_subject(node) else set()
        for part in logic.walk_tree(node):
            if isinstance(part, Atom | Apply):
                sorts = self.signature.symbols[part.symbol].arguments
                terms = [x for x, sort in zip(part.arguments, sorts, strict=True) if sort == self.subject.sort]
                owners.update(terms or [None])
        owner, *others = owners or {None}
        if others or not (owner in (None, self.subject) or isinstance(owner, Individual)):
            raise NotLocalError
        return owner

    def compares_subject(self, node: logic.Node) -> bool:
        comparisons = (part for part in logic.walk_tree(node) if isinstance(part, logic.Equal | logic.Member))
        return any(self.subject in logic.get_children(comparison) for comparison in comparisons)

    def bind_subject(self, count: Count) -> tuple[int, Count]:
        """Return a multiplicity, and `count` with the subject for its one variable of the rows' sort."""
        free = logic.get_free_variables(count.body)
        own = [variable for variable in count.variables if variable in free and variable.sort == self.subject.sort]
        if len(own) + (self.subject in free) > 1:
            raise NotLocalError
        others = tuple(variable for variable in count.variables if variable in free and variable not in own)
        repeats = self.vocabulary.count_tuples(variable for variable in count.variables if variable not in free)
        return repeats, Count(others, logic.substitute_terms(count.body, dict.fromkeys(own, self.subject)))

    def split_clauses(self, fact: Formula) -> Iterator[Count]:
        """Yield the conjuncts of `fact`, each of which holds for all values of its variables and of the subject."""
        return (self.bind_subject(Count(*clause))[1] for clause in split_clauses((), fact))

    def expand_ratio(self, question: Expectation, subject_term: Term | None) -> tuple[Linear, Linear]:
        """Return the numerator and denominator of `question` for one row, whose individual is `subject_term`."""
        is_fixed = subject_term is not None and not isinstance(subject_term, Variable)
        renamed: dict[Term, Term] = {subject_term: self.subject} if is_fixed and subject_term else {}

        def expand_term(coefficient: Fraction, count: Count) -> tuple[Fraction, Count]:
            body = logic.substitute_terms(logic.make_and((count.body, question.given)), renamed)
            repeats, bound = self.bind_subject(Count(count.variables, body))
            # Here a row stands for the mean over the individuals, and the count is their sum.
            summed = set(count.variables) & set(logic.get_free_variables(body)) - set(bound.variables)
            return coefficient * repeats * self.vocabulary.count_tuples(summed), bound

        numerator, denominator = (
            tuple(expand_term(*term) for term in terms) for terms in (question.numerator, question.denominator)
        )
        return numerator, denominator

    def localize_count(self, count: Count, index: int | None = None) -> Count:
        """Rewrite `count` over `vocabulary`. Where the subject is compared, it is the individual with `index`."""

        def convert_term(term: Term) -> Term:
            if isinstance(term, Apply):
                return convert_leaf(term)
            if term != self.subject:
                return term
            if index is None:
                raise NotLocalError
            return Individual(self.subject.sort, index)

        def convert_leaf[T: (Atom, Apply)](leaf: T) -> T:
            pairs = list(zip(leaf.arguments, self.vocabulary.symbols[leaf.symbol].arguments, strict=True))
            if any((term == self.subject) != (sort == _ROW.sort) for term, sort in pairs):
                raise NotLocalError
            return replace(leaf, arguments=tuple(_ROW if x == self.subject else convert_term(x) for x, _ in pairs))

        return Count(count.variables, logic.map_atomic(count.body, convert_leaf, convert_term))

    def build_graph(self, clauses: Sequence[Count], counts: Sequence[Count], symbols: Iterable[str] = ()) -> RowGraph:
        """Ground localised hard `clauses` and `counts`, over their own symbols and `symbols`."""
        vocabulary = self.vocabulary.restrict_to([*symbols, *logic.get_symbols(*clauses, *counts)])
        if vocabulary.count_all_entries() > MAX_LEAVES:
            raise NotLocalError
        entries, leaves = EntryIndex(vocabulary, {}), list[Item]()
        for name, symbol in vocabulary.symbols.items():
            for row in entries.list_arguments(name).tolist() if vocabulary.count_values(name) > 1 else ():
                terms = (self.subject if x == _ROW else x for x in map(Individual, symbol.arguments, row, strict=True))
                leaves.append(symbol.make_item(terms))
        facts = [logic.make_forall(clause.variables, clause.body) for clause in clauses]
        return RowGraph(build_factor_graph(entries, facts, counts, max_groundings=10 * MAX_GRID), leaves)
