"""Answers queries given each row of a table: on the model of one row, or else by a query for each distinct row."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fomaxent.core import logic
from fomaxent.core.answer import Answer
from fomaxent.core.csv_table import UNKNOWN
from fomaxent.core.deadline import check_deadline, get_seconds_to_deadline
from fomaxent.core.errors import DeclinedError, IntractableError
from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.logic import Item
from fomaxent.core.parallel import open_pool
from fomaxent.core.world_space import Floats
from fomaxent.language import syntax
from fomaxent.learning.columns import Dataset
from fomaxent.learning.row_formulas import NotLocalError
from fomaxent.learning.row_model import RowModel
from fomaxent.lowering.syntax_conversion import to_resolved
from fomaxent.model import FittedModel, WorldModel
from fomaxent.model.compound import answer_queries, answer_query

_WARM_UP_ROWS = 10  # the first few queries are slow, and say little of the rest
_TASK_ROWS = 125_000  # scored in one call, which may run in another process


class RowQueries(NamedTuple):
    model: FittedModel
    dataset: Dataset
    queries: Sequence[syntax.Query]  # resolved
    subject_term: logic.Term | None
    leaves: Sequence[Item]
    cells: NDArray[Any]  # leaves by rows


def answer_rows(task: RowQueries) -> tuple[Floats, list[str], Floats | None]:
    """Return the values by row and query, each row's status, and the intervals if the answers are sampled."""
    try:
        return *_score_vectorized(task), None
    except DeclinedError:
        return _score_by_query(task)


def _score_vectorized(task: RowQueries) -> tuple[Floats, list[str]]:
    model, dataset, queries, subject_term, leaves, cells = task
    if not isinstance(model, WorldModel) or not model.is_exact:
        raise NotLocalError
    ratios = [dataset.lower_ratio(model.base, query, subject_term) for query in queries]
    counts = list(dict.fromkeys([logic.ONE, *(count for ratio in ratios for terms in ratio for _, count in terms)]))
    row_count = cells.shape[1]
    row_model = RowModel(model, dataset.grounder, subject_term, counts, leaves, row_count)
    values, codes = np.empty((row_count, len(queries))), np.empty(row_count, np.int8)

    def sum_terms(terms: logic.Linear, logs: Floats, shift: Floats) -> Floats:
        return sum((float(c) * np.exp(logs[counts.index(count)] - shift) for c, count in terms), np.zeros(len(shift)))

    batches = [slice(start, start + _TASK_ROWS) for start in range(0, row_count, _TASK_ROWS)]
    with open_pool(model.options) as pool:
        results = pool.map(row_model.compute_log_masses, (cells[:, rows] for rows in batches))
        for rows, logs in zip(batches, results, strict=True):
            for index, (numerator, denominator) in enumerate(ratios):
                shift = logs[[counts.index(count) for _, count in denominator]].max(axis=0, initial=-np.inf)
                with np.errstate(invalid="ignore"):  # an impossible row is NaN
                    values[rows, index] = sum_terms(numerator, logs, shift) / sum_terms(denominator, logs, shift)
            codes[rows] = np.select([logs[0] == -np.inf, np.isnan(values[rows, 0])], [1, 2])
    if isinstance(queries[0].body, syntax.Probability):
        np.minimum(values, 1, out=values)
    return values, np.array(["ok", "impossible", "undefined"], object)[codes].tolist()


def _score_by_query(task: RowQueries) -> tuple[Floats, list[str], Floats | None]:
    """A query for each distinct row, which any engine can answer."""
    model, dataset, queries, subject_term, leaves, cells = task
    representatives, inverse = find_unique_rows(list(cells), cells.shape[1])
    distinct, grounder = cells[:, representatives].T, dataset.grounder
    items = [logic.substitute_item(leaf, {grounder.subject: subject_term or grounder.subject}) for leaf in leaves]
    domains = [grounder.vocabulary.list_values(leaf.symbol) for leaf in leaves]
    answers: list[list[Answer]] = []
    statuses: list[str] = []
    start = time.monotonic()
    for row in distinct.tolist():
        _check_projected_time(time.monotonic() - start, len(answers), len(distinct))
        evidence = logic.make_and(
            logic.make_literal(item, values[code])
            for item, values, code in zip(items, domains, row, strict=True)
            if code != UNKNOWN
        )
        found = answer_queries(model, [_add_condition(query, evidence) for query in queries])
        answers.append([answer.raise_if_refused() for answer in found])
        status: str = next((answer.status for answer in found if answer.status != "ok"), "ok")
        # In the limit, an answer may also be undefined because no limit exists.
        if status == "undefined" and not model.base.is_infinite:
            possible = answer_query(model, _add_condition(syntax.Query(syntax.Probability(logic.TRUE)), evidence))
            status = "impossible" if possible.value is None else status
        statuses.append(status)

    def scatter_to_rows(entries: list[Any], *shape: int) -> Floats:
        rows: Floats = np.array(entries, float).reshape(len(distinct), len(queries), *shape)[inverse]
        return rows

    values = scatter_to_rows([answer.value for row in answers for answer in row])
    ends = [answer.interval or (answer.value, answer.value) for row in answers for answer in row]
    is_sampled = any(answer.interval for row in answers for answer in row)
    return values, [statuses[index] for index in inverse], scatter_to_rows(ends, 2) if is_sampled else None


def _check_projected_time(seconds: float, done_count: int, row_count: int) -> None:
    """Raise IntractableError early if the projected time exceeds the deadline, or `DEFAULT_TIMEOUT` without one."""
    check_deadline()
    allowed = get_seconds_to_deadline()
    if (
        done_count >= _WARM_UP_ROWS
        and seconds > 1
        and (needed := seconds / done_count * (row_count - done_count)) > allowed
    ):
        message = (
            f"this base needs a query for each of the {row_count:,} distinct rows, which would take {needed:,.0f} s"
        )
        raise IntractableError(message, fix="score fewer rows or columns, or allow the time with --timeout")


def _add_condition(query: syntax.Query, evidence: logic.Formula) -> syntax.Query:
    """Return the resolved `query` given `evidence` too, whose free variable is drawn uniformly like the query's own."""
    mean, condition = query.body, to_resolved(evidence)
    assert isinstance(mean, syntax.Probability | syntax.ExpectationNode)
    given = condition if mean.given is None else syntax.AndNode((mean.given, condition))
    variables = tuple(dict.fromkeys((*mean.variables, *logic.get_free_variables(evidence))))
    return replace(query, body=replace(mean, given=given, variables=variables))
