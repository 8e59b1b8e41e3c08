"""The result of `score`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fomaxent.core.csv_table import TextTable
from fomaxent.core.extras import import_extra
from fomaxent.core.result_table import Row, Tabular, format_list
from fomaxent.core.world_space import Floats
from fomaxent.learning.cross_validation import HeldOutScore

_BATCH_ROWS = 10_000


def get_distributions(values: Floats, is_category: bool) -> Floats:
    """Return `values` as rows by the target's values; those of a predicate are false and true."""
    return values if is_category else np.hstack([1 - values, values])


@dataclass(frozen=True, eq=False)
class Scores(Tabular):
    """The answers to a query for each row of a table. A categorical query has one column per value."""

    queries: tuple[str, ...]
    values: Floats  # by row and query; NaN where there is no answer
    statuses: Sequence[str]  # by row: "impossible", or else as `Answer.status` says
    table: TextTable = field(repr=False)  # without the cells of `evidence_columns`
    evidence_columns: tuple[int, ...]  # the table's columns that were the evidence
    target: str | None = None  # the column that the query asks for, which is not evidence
    categories: tuple[str, ...] = ()  # by query, if it is for a category
    intervals: Floats | None = None  # of sampled answers: by row, query and end
    metrics: HeldOutScore | None = None  # on the rows whose target is given
    unseen: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # by column: the rows of each unlisted value
    value_labels: tuple[str, ...] = ()  # of the target's values, as the table spells them
    index: Any = field(default=None, repr=False)  # of the data frame that was scored
    index_columns: int = field(default=0, repr=False)  # how many of the table's first columns came from it

    def __len__(self) -> int:
        return len(self.values)

    @property
    def impossible(self) -> list[int]:
        """The lines of the rows that the base rules out; for a data frame, their numbers from 1."""
        return [line for line, status in zip(self.table.lines, self.statuses, strict=True) if status == "impossible"]

    @property
    def passthrough_columns(self) -> list[int]:
        """The columns that were not evidence. They are copied to the output, to identify the rows."""
        return [
            column for column, title in enumerate(self.table.header) if title and column not in self.evidence_columns
        ]

    @property
    def ignored_columns(self) -> list[str]:
        """The names of the columns that are neither evidence nor the target."""
        titles = self.table.get_titles(self.table.get_unused_columns(self.evidence_columns))
        return [title for title in titles if title != self.target]

    def _to_column_lists(self, numbers: Floats) -> list[list[float | None]]:
        return [[None if math.isnan(value) else value for value in column] for column in numbers.T.tolist()]

    def describe_unseen(self) -> Iterator[str]:
        for title, rows in self.unseen.items():
            listed = format_list([value[:80] for value in rows])
            yield f"not in the base, so unknown in {sum(rows.values()):,} of {len(self):,} rows: {title} = {listed}"

    def get_caption(self) -> str:
        return str(self.metrics or "")

    def build_header(self) -> list[str]:
        header = list(self.queries)
        if self.intervals is not None:
            header += [f"{end} {query}" for query in self.queries for end in ("low", "high")]
        header += ["most probable"] * bool(self.categories)
        reserved = {"line", *header, "status"}
        titles = (self.table.header[column] for column in self.passthrough_columns)
        return ["line", *(f"{title} (data)" if title in reserved else title for title in titles), *header, "status"]

    def iter_rows(self) -> Iterator[Row]:
        """Yield the rows of `tabulate`, without holding them all."""
        cells = [self.table.lines, *(self.table.columns[column] for column in self.passthrough_columns)]
        for start in range(0, len(self), _BATCH_ROWS):
            values = self.values[rows := slice(start, start + _BATCH_ROWS)]
            columns: list[Sequence[object]] = [*(column[rows] for column in cells), *self._to_column_lists(values)]
            if self.intervals is not None:
                columns += self._to_column_lists(self.intervals[rows].reshape(len(values), -1))
            if self.categories:
                best = np.where(np.isnan(values[:, 0]), -1, values.argmax(axis=1))
                columns.append([None if index < 0 else self.categories[index] for index in best.tolist()])
            yield from zip(*columns, self.statuses[rows], strict=True)

    def tabulate(self) -> tuple[list[str], list[Row]]:
        return self.build_header(), list(self.iter_rows())

    def to_probability_frame(self) -> Any:
        """A pandas data frame with a column for each of the target's values, and the index of the scored frame."""
        distributions = get_distributions(self.values, bool(self.categories))
        return import_extra("pandas", "frames").DataFrame(distributions, self.index, list(self.value_labels))

    def to_frame(self) -> Any:
        """For a data frame, the result has its index in place of the lines."""
        frame = super().to_frame()
        first = 1 + sum(column < self.index_columns for column in self.passthrough_columns)
        return frame if self.index is None else frame.iloc[:, first:].set_axis(self.index)

    def to_json(self) -> dict[str, Any]:
        rows: list[dict[str, Any]] = []
        for row, values in enumerate(self._to_column_lists(self.values.T)):
            entry: dict[str, Any] = {"line": self.table.lines[row], "status": self.statuses[row]}
            answered = values[0] is not None
            if self.categories:
                entry["distribution"] = dict(zip(self.categories, values, strict=True)) if answered else None
            else:
                entry["value"] = values[0]
            if self.intervals is not None and answered:
                entry["intervals"] = self.intervals[row].tolist()
            rows.append(entry)
        evidence = [self.table.header[column] for column in self.evidence_columns]
        summary: dict[str, Any] = {"queries": self.queries, "evidence": evidence, "target": self.target}
        summary |= {"ignored_columns": self.ignored_columns, "unseen_values": self.unseen}
        summary["metrics"] = self.metrics and self.metrics.to_json()
        return {**summary, "exact": self.intervals is None, "impossible": self.impossible, "rows": rows}
