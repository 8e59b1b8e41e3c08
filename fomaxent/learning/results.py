"""The result of `learn`."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from fomaxent.core.result_table import Row, Tabular, format_cell
from fomaxent.learning.cross_validation import HeldOutScore
from fomaxent.learning.estimates import SampleEstimate


def format_provenance(case_count: int, file: str) -> str:
    """Return the comment that starts a base learned from a table."""
    return f"# Learned from {case_count:,} cases in {format_cell(Path(file).name)}."


@dataclass(frozen=True)
class LearnedStatistic:
    statistic: str
    estimate: SampleEstimate
    interval: tuple[Fraction, Fraction] | None = None


@dataclass(frozen=True)
class Learned(Tabular):
    """The result of `learn`.

    Attributes:
        text: The learned base.
        statistics: The statistics that it states, with their counts.
        ignored_columns: The columns of the table that it does not use.
        weights: Each weight that was learned from relations, with its formula.
        method: The objective of those weights: "exact likelihood" or "pseudo-likelihood".
        folds: The held-out score of each fold, if `folds` was given.
    """

    text: str
    statistics: tuple[LearnedStatistic, ...] = ()
    ignored_columns: tuple[str, ...] = ()
    weights: tuple[tuple[str, float], ...] = ()
    method: str | None = None
    folds: tuple[HeldOutScore, ...] = ()

    def __str__(self) -> str:
        return self.text

    def tabulate(self) -> tuple[list[str], list[Row]]:
        if self.weights:
            return ["formula", "weight"], list(self.weights)
        has_intervals = any(learned.interval for learned in self.statistics)
        rows: list[Row] = []
        for learned in self.statistics:
            found = learned.estimate
            endpoints = [float(end) for end in learned.interval] if learned.interval else [None, None] * has_intervals
            total = int(found.total) if found.total.denominator == 1 else float(found.total)
            value = float(found.value) if found.is_defined else None
            rows.append((learned.statistic, value, *endpoints, total, found.case_count, found.skipped_count))
        return ["statistic", "value", *["low", "high"] * has_intervals, "total", "cases", "skipped"], rows

    def to_json(self) -> dict[str, Any]:
        header, rows = self.tabulate()
        entries = [dict(zip(header, row, strict=True)) for row in rows]
        payload = {"base": self.text, "statistics": entries, "ignored_columns": list(self.ignored_columns)}
        if self.weights:
            payload |= {"statistics": [], "weights": entries, "method": str(self.method)}
        return payload | ({"folds": [fold.to_json() for fold in self.folds]} if self.folds else {})
