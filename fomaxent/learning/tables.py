"""Learning from a table with one case in each row: a template's statistics, or else a whole base."""

import contextlib
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fomaxent.analysis.diagnosed_fit import fit_with_diagnosis
from fomaxent.core.csv_table import TextTable
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import InconsistentError, InputError, IntractableError
from fomaxent.core.options import Options
from fomaxent.core.table_reader import read_table
from fomaxent.core.world_space import Indices
from fomaxent.language import check_statements, parse_statements
from fomaxent.learning.columns import Dataset
from fomaxent.learning.cross_validation import HeldOutScore, cross_validate
from fomaxent.learning.frequency_tables import reject_frequency_column
from fomaxent.learning.request import LearnRequest
from fomaxent.learning.results import Learned, format_provenance
from fomaxent.learning.row_statistics import RowEstimator
from fomaxent.learning.statistics import fill_statistics
from fomaxent.learning.template_signature import check_with_dummy_sizes
from fomaxent.model import fit_base

_CHECK_SECONDS = 5


def learn_from_table(request: LearnRequest, data: Any, names: Collection[str]) -> Learned:
    request.reject_options(["dialect"], "to a table")
    if len(request.targets) > 1:
        raise InputError(f"a table has one target, not {len(request.targets)}")
    table = read_table(data, names, request.options.get("encoding"))
    if not len(table):
        raise InputError(f"{table.file} has a header, but no rows", table.get_position(None))
    learned = _learn_rows(request, table)
    if (fold_count := request.options.get("folds")) is None:
        return learned
    request.reject_options(["count"], "with folds, which hold out whole rows")
    if fold_count > len(table):
        raise InputError(f"{table.file} has {len(table)} rows, fewer than the {fold_count} folds")
    # Stratified: the rows are dealt in turn, by their target's value.
    labels = table.columns[table.require_column(request.targets[0])]
    rows = sorted(np.random.default_rng(0).permutation(len(table)).tolist(), key=labels.__getitem__)
    request = replace(request, options=request.options | {"count": False})
    scores = cross_validate(partial(_score_fold, request, table), rows, fold_count, request.pool_options)
    return replace(learned, folds=scores)


def _score_fold(
    request: LearnRequest, table: TextTable, training: list[int], held_out: list[int]
) -> HeldOutScore | None:
    from fomaxent.learning.score import score_column

    text = _learn_rows(request, table.select_rows(sorted(training))).text
    model = fit_base(check_statements(parse_statements(text, request.file)), Options())
    return score_column(model, table.select_rows(sorted(held_out)), request.targets[0]).metrics


def _learn_rows(request: LearnRequest, table: TextTable) -> Learned:
    options = request.options
    count = options.get("count")
    count_column = None if count is None or count is False else table.require_column(count)
    counts = _read_counts(table, count_column)
    if request.template is None:
        from fomaxent.learning.table_base import learn_table_base

        request.reject_options(["confidence", "complete_rows"], "without a template")
        rows = np.flatnonzero(counts)
        table = table if len(rows) == len(table) else table.select_rows(rows.tolist())
        target = table.require_column(request.targets[0]) if request.targets else None
        return learn_table_base(table, counts[rows], count_column, target, may_be_frequencies=count is None)
    base = check_with_dummy_sizes(parse_statements(request.template, request.file))
    dataset = Dataset.from_table(table, base.signature)
    if count is None:
        reject_frequency_column(table, dataset.columns.values())
    estimator = RowEstimator(base, dataset, counts, options.get("complete_rows", False), options.get("smooth", False))
    text, statistics = fill_statistics(
        base, request.template, [dataset.grounder.subject.sort], estimator.estimate_statistic, options.get("confidence")
    )
    text = f"{format_provenance(estimator.case_count, table.file)}\n{text}"
    if any(learned.estimate.skipped_count for learned in statistics):
        _check_consistency(text, request.file)
    unused = table.get_unused_columns({*dataset.columns.values(), count_column})
    return Learned(text, statistics, tuple(table.get_titles(unused)))


def _read_counts(table: TextTable, column: int | None) -> Indices:
    if column is None:
        return np.ones(len(table), np.int64)
    counts = []
    for row, number in enumerate(table.read_numbers(column)):
        if number is None or number.denominator != 1 or not 0 <= number <= 10**10:
            raise InputError("a count of cases is a whole number from 0 to 10^10", table.get_position(row, column))
        counts.append(int(number))
    return np.array(counts, np.int64)


def _check_consistency(text: str, file: str) -> None:
    """Check the learned base: statistics of the same rows are always consistent, but those that skip different rows may
    not be.
    """
    # A base that lacks a size or is slow to fit is written all the same: its first use will find any conflict.
    with contextlib.suppress(InputError, IntractableError), limit_time(_CHECK_SECONDS):
        base = check_statements(parse_statements(text, f"{file} (learned)"))
        if base.is_infinite:
            return
        try:
            fit_with_diagnosis(base, Options())
        except InconsistentError as error:
            message = "the learned base is inconsistent: empty cells made its statistics count different rows"
            raise InconsistentError(message, error.positions, "use --complete-rows, or --confidence 0.95") from None
