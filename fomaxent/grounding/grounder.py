"""The grounder: from first-order formulas to literals, with one array operation for all groundings of a subformula.

It expands quantifiers and functions. A back end numbers the ground atoms and stores the gates: `CircuitBuilder` in a
`BooleanCircuit`, and `GateBuilder` in the layers of a `FactorGraph`. Negating a literal gives its complement.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.index_arrays import find_unique_rows, join_sorted_keys
from fomaxent.core.logic import (
    Apply,
    Atom,
    Count,
    Equal,
    Exists,
    ForAll,
    Formula,
    Member,
    RowSet,
    Term,
    Variable,
)
from fomaxent.core.problem import Vocabulary
from fomaxent.core.world_space import Indices
from fomaxent.grounding.bindings import Bindings
from fomaxent.grounding.gates import FALSE_LITERAL, TRUE_LITERAL
from fomaxent.grounding.join import plan_join
from fomaxent.grounding.limits import Budget
from fomaxent.language.truth_tables import is_member


class Expansion(NamedTuple):
    """The groundings of a quantifier that the evidence leaves to visit."""

    parents: Indices  # by row of `bindings`, ascending: its row in the outer batch
    bindings: Bindings
    repeats: int  # the tuples that one row stands for, where a variable does not occur in the body
    default: bool  # the body's value on the tuples that are not listed
    tuple_count: int  # for each outer row


class ThresholdBatch(NamedTuple):
    """`size` comparisons low <= Σ coefficient · [literal] <= high, where None is no bound."""

    size: int
    parents: Indices  # by term, ascending: its comparison
    literals: Indices
    coefficients: Indices  # of Python integers if `max_sum` needs them
    low: int | None
    high: int | None
    max_sum: int  # of the absolute coefficients of one comparison


def has_function(terms: Iterable[Term]) -> bool:
    return any(isinstance(term, Apply) for term in terms)


def to_constants(truths: Any) -> Indices:
    literals: Indices = np.where(truths, TRUE_LITERAL, FALSE_LITERAL)
    return literals


class Grounder(ABC):
    """Grounds a formula to one literal for each row of a batch. A subclass supplies the atoms and the gates."""

    def __init__(self, vocabulary: Vocabulary, closed: Mapping[str, RowSet], budget: Budget) -> None:
        self.vocabulary, self.closed, self.budget = vocabulary, closed, budget
        self._fresh_names = map("#{}".format, itertools.count())

    @abstractmethod
    def _read_known_values(self, function: Apply, bindings: Bindings) -> Indices:
        """Return the value of `function`, whose arguments hold no function; negative where the evidence gives none."""

    @abstractmethod
    def _test_values(self, item: Atom | Apply, bindings: Bindings, values: Indices) -> Indices:
        """Return the literals for `item`, whose arguments hold no function, having `values`."""

    @abstractmethod
    def _make_disjunctions(self, size: int, parents: Indices, literals: Indices) -> Indices:
        """Return, for each of `size` rows, the disjunction of its `literals`. `parents` has their rows, ascending."""

    @abstractmethod
    def _make_equivalences(self, left: Indices, right: Indices) -> Indices: ...

    @abstractmethod
    def _make_thresholds(self, batch: ThresholdBatch) -> Indices: ...

    def get_sort(self, term: Term) -> str:
        if not isinstance(term, Apply):
            return term.sort
        symbol = self.vocabulary.symbols.get(term.symbol)
        return str(symbol.result) if symbol else term.symbol.rpartition("#")[0]  # a placeholder is named `Sort#n`

    def expand_quantifier(self, node: ForAll | Exists | Count, bindings: Bindings) -> Expansion:
        if not node.variables:  # a wide sum has many of these, and as many columns to copy
            return Expansion(np.arange(bindings.size), bindings, 1, False, 1)
        join = plan_join(node, self.vocabulary, self.closed)
        parents, columns = join.expand_rows(bindings.size, bindings.read_term, self.budget.charge)
        inner = bindings.take_rows(parents).add_columns(dict(zip(join.variables, columns, strict=True)))
        tuple_count = self.vocabulary.count_tuples(node.variables)
        return Expansion(parents, inner, tuple_count // math.prod(join.sizes), join.default, tuple_count)

    def ground_literals(self, formula: Formula, bindings: Bindings) -> Indices:
        """Return the literal of `formula` in each row. Rows that agree on what it reads are grounded once."""
        if isinstance(formula, logic.Not):
            return -self.ground_literals(formula.body, bindings)
        if not bindings.size:
            return np.zeros(0, np.int64)
        check_deadline()
        distinct, ranks = bindings.project_rows(formula)
        literals = self._ground_distinct(formula, distinct)
        return literals if ranks is None else literals[ranks]

    def _ground_distinct(self, formula: Formula, bindings: Bindings) -> Indices:
        match formula:
            case Atom(_, arguments) | Member(arguments) if has_function(arguments):
                return self._ground_functions(formula, bindings)
            case Atom():
                return self._test_values(formula, bindings, np.ones(bindings.size, np.int64))
            case Member(arguments, rows):
                return to_constants(is_member(list(map(bindings.read_term, arguments)), rows))
            case Equal(Apply() as function, value) | Equal(value, Apply() as function):
                if has_function((*function.arguments, value)):
                    return self._ground_functions(Equal(function, value), bindings)
                return self._test_values(function, bindings, bindings.read_term(value))
            case Equal(left, right):
                return to_constants(bindings.read_term(left) == bindings.read_term(right))
            case logic.And(parts):
                return -self._ground_disjunction(list(map(logic.make_not, parts)), bindings)
            case logic.Or(parts):
                return self._ground_disjunction(parts, bindings)
            case logic.Iff(left, right):
                return self._make_equivalences(*(self.ground_literals(side, bindings) for side in (left, right)))
            case ForAll() | Exists():
                return self._ground_quantifier(formula, bindings)
            case logic.Between():
                return self._ground_comparison(formula, bindings)
        return to_constants(np.full(bindings.size, formula == logic.TRUE))

    def _ground_functions(self, formula: Atom | Member | Equal, bindings: Bindings) -> Indices:
        """p(f(x)) is ∃v: f(x) = v and p(v). Where the evidence gives f(x), v is bound to that value instead."""
        variables, flat = self._flatten_functions(formula)
        results, unknown = np.empty(bindings.size, np.int64), np.arange(bindings.size)
        if not any(has_function(function.arguments) for function in variables):
            values = {variable: self._read_known_values(term, bindings) for term, variable in variables.items()}
            is_known = np.min(list(values.values()), axis=0) >= 0
            known, unknown = unknown[is_known], unknown[~is_known]
            results[known] = self.ground_literals(flat, bindings.add_columns(values).take_rows(known))
        quantified = Exists(tuple(variables.values()), logic.And((*itertools.starmap(Equal, variables.items()), flat)))
        results[unknown] = self.ground_literals(quantified, bindings.take_rows(unknown))
        return results

    def _flatten_functions(self, formula: Atom | Member | Equal) -> tuple[dict[Apply, Variable], Formula]:
        """Return a new variable for each outermost function, and `formula` with those variables.

        An equation has a function on its left, which stays there.
        """
        variables: dict[Apply, Variable] = {}

        def name_function(term: Term) -> Term:
            if not isinstance(term, Apply):
                return term
            return variables.setdefault(term, Variable(next(self._fresh_names), self.get_sort(term)))

        def name_arguments(node: Any) -> Any:
            return replace(node, arguments=tuple(map(name_function, node.arguments)))

        if not isinstance(formula, Equal):
            return variables, name_arguments(formula)
        if isinstance(formula.right, Apply):
            return variables, Equal(formula.left, name_function(formula.right))
        return variables, Equal(name_arguments(formula.left), formula.right)

    def _ground_disjunction(self, parts: Sequence[Formula], bindings: Bindings) -> Indices:
        """Each part is grounded only in the rows that the earlier parts leave undecided."""
        size, rows = bindings.size, np.arange(bindings.size)
        table = np.full((size, len(parts)), FALSE_LITERAL)
        for column, part in zip(table.T, parts, strict=True):
            column[rows] = literals = self.ground_literals(part, bindings)
            if len(undecided := (literals != TRUE_LITERAL).nonzero()[0]) < len(rows):
                rows, bindings = rows[undecided], bindings.take_rows(undecided)
        results = np.full(size, TRUE_LITERAL)
        parents = np.arange(len(rows)).repeat(len(parts))
        results[rows] = self._make_disjunctions(len(rows), parents, table[rows].ravel())
        return results

    def _ground_quantifier(self, node: ForAll | Exists, bindings: Bindings) -> Indices:
        parents, inner, repeats, default, tuple_count = self.expand_quantifier(node, bindings)
        is_existential = isinstance(node, Exists)
        sign = 1 if is_existential else -1
        literals = sign * self.ground_literals(node.body, inner)
        results = self._make_disjunctions(bindings.size, parents, literals)
        if default == is_existential:  # one tuple that is not listed decides
            results[np.bincount(parents, minlength=bindings.size) < tuple_count // repeats] = TRUE_LITERAL
        return sign * results

    def _ground_comparison(self, node: logic.Between, bindings: Bindings) -> Indices:
        max_sum = sum(abs(c) * self.vocabulary.count_tuples(count.variables) for c, count in node.terms)
        dtype = np.int64 if max_sum < 2**62 else object
        offset, pieces = 0, []
        for coefficient, count in node.terms:
            distinct, ranks = bindings.project_rows(count) if count.variables else (bindings, None)
            parents, inner, repeats, default, tuple_count = self.expand_quantifier(count, distinct)
            literals = self.ground_literals(count.body, inner)
            if default:  # count the listed tuples where the body fails
                offset, coefficient, literals = offset + coefficient * tuple_count, -coefficient, -literals
            coefficients = np.full(len(parents), coefficient * repeats, dtype)
            if ranks is not None:  # like terms are merged, and then copied to each row that shares them
                kept, classes = find_unique_rows([parents, literals], len(parents))
                parents, copied = join_sorted_keys(parents[kept], ranks, ranks, self.budget.charge)
                literals, coefficients = literals[kept[copied]], (coefficients[kept] * np.bincount(classes))[copied]
            pieces.append((parents, literals, coefficients))
        parents, literals, coefficients = map(np.concatenate, zip(*pieces, strict=True))
        order = np.argsort(parents, kind="stable")
        low, high = (None if bound is None else bound - offset for bound in (node.low, node.high))
        return self._make_thresholds(
            ThresholdBatch(bindings.size, parents[order], literals[order], coefficients[order], low, high, max_sum)
        )
