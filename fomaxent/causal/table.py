"""The conditional probability table of one effect: the cases of its causes that its statements tell apart."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.causal.graph import MAX_VALUES, CausalGraph
from fomaxent.causal.ownership import EffectConstraint, EffectStatements, Terms
from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import FALSE, Count, Formula, Item
from fomaxent.language.truth_tables import evaluate_formula
from fomaxent.lowering.fixed_counts import evaluate_count

type Array = NDArray[Any]  # broadcastable over the table, whose first axis is the array's last
type LinearForm = tuple[tuple[int, Count], ...]
type RowVector = tuple[Fraction | int, ...]  # by value of the effect

MAX_CELLS = 2**17


class _TableOverflowError(Exception):
    """The table would have more than `MAX_CELLS` cells."""


class EffectTable:
    """The statements of `effect`, evaluated in each row. A row is one case of each axis after the effect's own.

    An axis is a cause, or the intervals of a count over causes. With `lists_all_causes`, causes that no statement
    mentions are axes too, if they fit.
    """

    def __init__(self, graph: CausalGraph, effect: Item, statements: EffectStatements, lists_all_causes: bool) -> None:
        self.effect = effect
        self._graph = graph
        self._cut_points: dict[LinearForm, set[int]] = {}  # where each count's intervals start
        for self._splits_causes in (True, False):
            try:
                self._evaluate_statements(statements, lists_all_causes)
                return
            except _TableOverflowError:
                self._cut_points.clear()
        raise DeclinedError(
            f"the table of `{graph.format_item(effect)}` has more than {MAX_CELLS:,} cells or {MAX_VALUES:,} values, "
            "which is the limit",
            filter(None, statements.positions),
            "put intermediate effects between it and its causes",
        )

    def _evaluate_statements(self, statements: EffectStatements, lists_all_causes: bool) -> None:
        self._is_stale = True
        while self._is_stale:  # a second pass has all the cut points
            self._is_stale = False
            self.axes: list[Sequence[Formula]] = []
            self._indices: dict[Hashable, Array] = {}
            self._get_item_axis(self.effect)
            sentences = (logic.make_exists(count.variables, count.body) for count, _ in statements.violations)
            violations = [self._evaluate_count(Count((), sentence)) for sentence in sentences]
            weights = self._evaluate_terms(statements.weights)
            constraints = [self._evaluate_terms(c.terms[self.effect]) for c in statements.constraints]
        causes = self._graph.parents.get(self.effect, {})
        self.has_derived_axes = any(key != self.effect and key not in causes for key in self._indices)
        missing = [cause for cause in causes if cause not in self._indices]
        is_listable = not self.has_derived_axes and self._graph.has_listed_parents(self.effect)
        if lists_all_causes and is_listable:
            sizes = [*map(len, self.axes), *(self._graph.vocabulary.count_values(x.symbol) for x in missing)]
            if math.prod(sizes) <= MAX_VALUES * 2 and max(sizes) <= MAX_VALUES:
                for cause in missing:
                    self._get_item_axis(cause)
                missing = []
        self.is_complete = is_listable and not missing  # whether a row fixes every direct cause
        self.value_count = len(self.axes[0])
        self.row_count = math.prod(map(len, self.axes[1:]))
        self._zeros = np.zeros([len(axis) for axis in reversed(self.axes)], np.int64)
        self.violations = self._sum_by_row([(Fraction(1), array) for array in violations])
        self.weights = self._sum_by_row(weights)
        self.coefficients: dict[EffectConstraint, dict[int, RowVector]] = dict(
            zip(statements.constraints, map(self._sum_by_row, constraints), strict=True)
        )

    def _sum_by_row(self, terms: Sequence[tuple[Fraction, Array]]) -> dict[int, RowVector]:
        """Return the sum of `terms` in the rows where it is not all zero."""
        rows: dict[int, list[Fraction | int]] = {}
        for coefficient, array in terms:
            values = (self._zeros + array).ravel()
            cells = values.nonzero()[0]
            for cell, value in zip(cells.tolist(), values[cells].tolist(), strict=True):
                row, index = divmod(cell, self.value_count)
                vector = rows.setdefault(row, [0] * self.value_count)
                term = coefficient if value == 1 else coefficient * value
                vector[index] = vector[index] + term if vector[index] else term
        return {row: tuple(vector) for row, vector in rows.items() if any(vector)}

    def list_causes(self) -> list[Item]:
        """Return the causes that are axes, in order."""
        return [key for key in self._indices if isinstance(key, Item) and key != self.effect]

    def build_row_formula(self, row: int) -> Formula:
        cases = []
        for axis in self.axes[1:]:
            row, index = divmod(row, len(axis))
            cases.append(axis[index])
        return logic.make_and(cases)

    def _add_axis(self, key: Hashable, cases: Sequence[Formula]) -> Array:
        if math.prod(map(len, self.axes)) * len(cases) > MAX_CELLS or len(self.axes) >= 60:  # numpy's limit is 64
            raise _TableOverflowError
        self._indices[key] = np.arange(len(cases)).reshape([-1] + [1] * len(self.axes))
        self.axes.append(cases)
        return self._indices[key]

    def _get_item_axis(self, item: Item) -> Array:
        """Return the index of the value of `item`. For an atom, 1 is true."""
        if (indices := self._indices.get(item)) is not None:
            return indices
        self._require_few_values(item)
        return self._add_axis(item, self._graph.list_cases(item))

    def _require_few_values(self, item: Item) -> None:
        if self._graph.vocabulary.count_values(item.symbol) > MAX_VALUES:
            raise _TableOverflowError

    def _evaluate_terms(self, terms: Terms) -> list[tuple[Fraction, Array]]:
        return [(coefficient, self._evaluate_count(count)) for coefficient, count in terms]

    def _evaluate_count(self, count: Count) -> Array:
        if not count.variables and self._splits_causes:
            return self._evaluate_formula(count.body)
        bodies = self._iter_residuals(count.body, self.effect)
        return self._select_cases(self.effect, [self._evaluate_residual(Count(count.variables, x)) for x in bodies])

    def _evaluate_residual(self, count: Count) -> Array:
        """Return the value of a `count` that does not depend on the effect."""
        if not count.variables:
            return self._evaluate_sentence(count.body)
        tuple_count = self._graph.vocabulary.count_tuples(count.variables)
        if count.body == FALSE:
            return np.zeros(1, np.int64)
        if tuple_count > MAX_CELLS:
            raise _TableOverflowError
        if not logic.get_symbols(count):
            return np.array([evaluate_count(self._graph.signature, count, None)])
        return self._get_interval_axis(((1, count),), range(1, tuple_count + 1))

    def _select_cases(self, item: Item, cases: Sequence[Array]) -> Array:
        indices = self._get_item_axis(item)
        return reduce(np.add, [(indices == index) * case for index, case in enumerate(cases)])

    def _evaluate_formula(self, formula: Formula) -> Array:
        truths: Array = evaluate_formula(formula, self._read_leaf)
        return truths

    def _read_leaf(self, formula: Formula) -> Array | None:
        if (literal := logic.match_literal(formula)) and logic.is_ground(literal[0]):
            return np.equal(self._get_item_axis(literal[0]), literal[1])
        return None if isinstance(formula, logic.Not | logic.And | logic.Or | logic.Iff) else self._expand_item(formula)

    def _expand_item(self, formula: Formula) -> Array:
        """Evaluate `formula` by Shannon expansion on a ground item; under a quantifier, only on the effect."""
        nodes = list(logic.walk_tree(formula))
        if any(isinstance(node, logic.Variable) for node in nodes) or sum(isinstance(x, Item) for x in nodes) > 8:
            cases = [self._evaluate_sentence(x) for x in self._iter_residuals(formula, self.effect)]
            return self._select_cases(self.effect, cases) > 0
        item = next((node for node in nodes if isinstance(node, Item) and logic.is_ground(node)), None)
        if item is None:
            return self._evaluate_sentence(formula)
        residuals = self._iter_residuals(formula, item)
        return self._select_cases(item, [self._evaluate_formula(residual) for residual in residuals]) > 0

    def _evaluate_sentence(self, formula: Formula) -> Array:
        """Return the truth of a `formula` that does not depend on the effect, with an axis for it as a whole."""
        if isinstance(formula, logic.Not):
            return ~self._evaluate_sentence(formula.body)
        if isinstance(formula, logic.Truth):
            return np.array([formula.value])
        if not logic.get_symbols(formula):
            return np.array([evaluate_count(self._graph.signature, Count((), formula), None) > 0])
        if not isinstance(formula, logic.Between):
            if formula not in self._indices:
                self._add_axis(formula, (logic.Not(formula), formula))
            return np.equal(self._indices[formula], 1)
        low, end = formula.low, None if formula.high is None else formula.high + 1
        indices = self._get_interval_axis(formula.terms, [point for point in (low, end) if point is not None])
        points = sorted(self._cut_points[formula.terms])
        first, last = 0 if low is None else points.index(low) + 1, len(points) if end is None else points.index(end)
        return np.logical_and(indices >= first, indices <= last)

    def _get_interval_axis(self, terms: LinearForm, cut_points: Sequence[int]) -> Array:
        """Return the number of cut points of `terms` that its value has reached."""
        known = self._cut_points.setdefault(terms, set())
        if not known.issuperset(cut_points):
            known.update(cut_points)
            self._is_stale = True
        if self._is_stale:
            return np.zeros(1, np.int64)
        if terms not in self._indices:
            bounds = itertools.pairwise([None, *sorted(known), None])
            self._add_axis(terms, [logic.Between(terms, low, end if end is None else end - 1) for low, end in bounds])
        return self._indices[terms]

    def _iter_residuals(self, formula: Formula, item: Item) -> Iterator[Formula]:
        self._require_few_values(item)
        return (logic.assign_item(formula, item, value) for value in self._graph.vocabulary.list_values(item.symbol))
