"""Counts a template's statistics over the rows of a table."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core import logic
from fomaxent.core.csv_table import UNKNOWN
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError, InconsistentError, InputError, Position
from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.logic import Count, Linear
from fomaxent.core.problem import Fact, Problem
from fomaxent.core.spelling import find_closest
from fomaxent.core.world_space import Indices
from fomaxent.language import CheckedBase, syntax, traversal
from fomaxent.learning import template as templates
from fomaxent.learning.columns import Dataset
from fomaxent.learning.estimates import SampleEstimate
from fomaxent.learning.headers import is_similar_name
from fomaxent.learning.row_formulas import NotLocalError, RowGraph
from fomaxent.lowering import lower_formula
from fomaxent.model.counting import count_worlds

SMOOTHING_CASES = 2  # with a lone proposition, this gives Laplace's rule of succession


class RowEstimator:
    """An estimator over the rows of `dataset`, where `counts` is the number of cases that each stands for.

    It rejects rows that violate a local fact of `base`, since their statistics could contradict it.
    """

    def __init__(self, base: CheckedBase, dataset: Dataset, counts: Indices, complete_only: bool, smooth: bool) -> None:
        self.base, self.dataset, self.grounder, self.smooth = base, dataset, dataset.grounder, smooth
        self.cells = {
            leaf: values
            for name in dataset.columns
            for leaf, values in dataset.expand_codes(name, dataset.read_codes(name)).items()
        }
        is_kept = np.all([column != UNKNOWN for column in self.cells.values()], axis=0) if complete_only else 1
        self.counts = counts * is_kept
        self.case_count = int(self.counts.sum())
        self._clauses: list[Fact] = []
        self._world_counts: dict[tuple[logic.Formula, frozenset[str]], int] = {}
        for fact in base.resolved:
            if isinstance(fact, syntax.FactStatement) and not templates.find_placeholders(fact):
                with contextlib.suppress(DeclinedError):
                    for clause in self.grounder.split_clauses(lower_formula(base, fact.body)):
                        with contextlib.suppress(DeclinedError):
                            self._check_clause(self.grounder.localize_count(clause), fact.position)

    def _evaluate_rows(self, row_graph: RowGraph) -> tuple[NDArray[Any], Indices, Indices]:
        """Return the counts by distinct row, the cases of each, and each row's rank among them.

        A row with an empty cell has no cases even if its other cells determine the value: counting it would bias the
        estimate towards outcomes that fewer cells determine.
        """
        if not row_graph.scope.keys() <= self.cells.keys():
            raise NotLocalError
        cells = np.array([self.cells[leaf] for leaf in row_graph.scope], np.int64).reshape(-1, len(self.counts))
        distinct, ranks = find_unique_rows(list(cells), len(self.counts))
        cases = np.zeros(len(distinct), np.int64)
        np.add.at(cases, ranks, self.counts)
        values = row_graph.evaluate_counts(cells[:, distinct].clip(0)).astype(np.int64)
        return values, cases * (cells[:, distinct] != UNKNOWN).all(axis=0), ranks

    def _check_clause(self, clause: Count, position: Position | None) -> None:
        self._clauses.append(Fact(logic.make_forall(clause.variables, clause.body)))
        row_graph = self.grounder.build_graph((), [Count(clause.variables, logic.make_not(clause.body))])
        (values,), cases, ranks = self._evaluate_rows(row_graph)
        violations = np.flatnonzero(((values > 0) & (cases > 0))[ranks] & (self.counts > 0))
        if row_graph.scope and len(violations):
            many = f"{len(violations):,} rows break this fact, such as this one"
            positions = filter(None, (position, self.dataset.table.get_position(int(violations[0]))))
            fix = "correct the table, or make the fact a statistic to learn"
            raise InputError(many if len(violations) > 1 else "a row breaks a fact", positions, fix)

    def estimate_statistic(self, statistic: templates.OpenStatistic, position: Position | None) -> SampleEstimate:
        check_deadline()
        query = statistic.build_query(self.base)
        self._check_columns(
            [node for node in traversal.walk_tree(query) if isinstance(node, logic.Atom | logic.Apply)], position
        )
        subject_term = self.dataset.find_subject(query, position)
        try:
            ratio = self.dataset.lower_ratio(
                self.base, query, None if isinstance(subject_term, logic.Individual) else subject_term
            )
            numerator, denominator = (tuple((c, self.grounder.localize_count(n)) for c, n in side) for side in ratio)
            unit, condition = denominator[0] if denominator else (Fraction(1), Count((), logic.FALSE))
            if len(denominator) > 1 or condition.variables:  # a row would count as several cases
                raise NotLocalError
            terms = tuple((coefficient / unit, count) for coefficient, count in numerator)
            is_probability = not isinstance(statistic.statistic, syntax.ExpectationNode)
            estimate = self._estimate_mean(terms, condition, is_probability)
        except DeclinedError:
            fix = "a statistic to learn from a table speaks of one individual, or of propositions"
            raise InputError("single rows do not settle this statistic", position, fix) from None
        if not self.smooth:
            return estimate
        prior_total = sum((c * self._compute_prior_mean(count) for c, count in terms), Fraction())
        prior_count = self._compute_prior_mean(condition)
        return replace(estimate, prior_total=SMOOTHING_CASES * prior_total, prior_count=SMOOTHING_CASES * prior_count)

    def _estimate_mean(self, terms: Linear, condition: Count, is_probability: bool) -> SampleEstimate:
        row_graph = self.grounder.build_graph((), [condition, *(count for _, count in terms)])
        values, cases, _ = self._evaluate_rows(row_graph)
        case_count, *totals = (values.astype(object) @ cases.astype(object)).tolist()
        value_range = None
        if not is_probability or any(count.variables for _, count in terms) or len(terms) > 1:
            grid = row_graph.tabulate_counts()
            possible = np.array([float(coefficient) for coefficient, _ in terms]) @ grid[1:, grid[0] > 0]
            value_range = float(possible.min(initial=np.inf)), float(possible.max(initial=-np.inf))
        total = sum((coefficient * count for (coefficient, _), count in zip(terms, totals, strict=True)), Fraction())
        return SampleEstimate(total, case_count, self.case_count - int(cases.sum()), value_range)

    def _compute_prior_mean(self, count: Count) -> Fraction:
        """The exact mean of `count` over all rows that the facts allow, so that smoothed statistics agree."""
        vocabulary = self.grounder.vocabulary
        symbols = frozenset(logic.get_symbols(count, *(clause.formula for clause in self._clauses)))

        def count_rows(formula: logic.Formula) -> int:
            if (formula, symbols) not in self._world_counts:
                self._world_counts[formula, symbols] = 0
                with contextlib.suppress(InconsistentError):
                    problem = Problem(vocabulary.restrict_to(sorted(symbols)), (*self._clauses, Fact(formula)))
                    self._world_counts[formula, symbols] = count_worlds(problem, exact=True).count or 0
            return self._world_counts[formula, symbols]

        domains = ([logic.Individual(v.sort, i) for i in range(vocabulary.sorts[v.sort].size)] for v in count.variables)
        total = sum(
            count_rows(logic.substitute_terms(count.body, dict(zip(count.variables, row, strict=True))))
            for row in itertools.product(*domains)
        )
        return Fraction(total, count_rows(logic.TRUE) or 1)

    def _check_columns(self, nodes: Sequence[logic.Atom | logic.Apply], position: Position | None) -> None:
        table = self.dataset.table
        for node in nodes:
            result = self.base.signature.symbols[node.symbol].result
            if (
                node.symbol not in self.dataset.columns
                and len(node.arguments) < 2
                and result != self.grounder.subject.sort
            ):
                unused = table.get_titles(table.get_unused_columns(self.dataset.columns.values()))
                fix = "add it, or give this line a number"
                similar = (title for title in unused if is_similar_name(title, node.symbol))
                if title := next(similar, None) or find_closest(node.symbol, unused):
                    fix = f"is it the column {title}? The names must agree"
                raise InputError(f"{table.file} has no column {node.symbol}", position, fix)
