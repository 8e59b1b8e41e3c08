"""Reads the table that is scored into integer codes, a chunk at a time."""

import contextlib
import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.csv_table import UNKNOWN, TextTable
from fomaxent.core.errors import InputError
from fomaxent.core.logic import Item
from fomaxent.language import CheckedBase, syntax
from fomaxent.language.signature import DEFAULT_SORT
from fomaxent.learning.columns import Dataset
from fomaxent.learning.ranges import parse_ranges


class TableEncoder:
    """Converts a table's chunks to integer codes, and keeps the text of only those columns that are not evidence.

    `values` names the values of the symbol `target`, if the query asks for its whole distribution.
    """

    def __init__(self, base: CheckedBase, dataset: Dataset, target: str | None, values: Sequence[str]) -> None:
        self._dataset, self._target, self._values = dataset, target, values
        domains = (each for each in base.statements if isinstance(each, syntax.Domain))
        self._open_sorts: Collection[str] = {each.name or DEFAULT_SORT for each in domains if each.accepts_unlisted}
        self._spellings: dict[int, str] = {}
        self.evidence = [name for name in dataset.columns if name != target]
        self.labels: list[NDArray[Any]] = []  # the target's codes, by chunk
        self.unseen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.table = dataset.table

    @property
    def value_labels(self) -> tuple[str, ...]:
        spellings = self._spellings if parse_ranges(self._values) is None else {}
        return tuple(spellings.get(code, value) for code, value in enumerate(self._values))

    def _read_codes(self, chunk: Dataset, name: str) -> NDArray[Any]:
        sort, column = chunk.get_value_sort(name), chunk.columns[name]
        accepts_unlisted = name == self._target or (sort is not None and sort.name in self._open_sorts)
        codes = chunk.read_codes(name, accepts_unlisted)
        for row in chunk.find_unlisted_rows(name, codes) if accepts_unlisted else ():
            self.unseen[chunk.table.header[column]][chunk.table.columns[column][row]] += 1
        return codes

    def _read_labels(self, chunk: Dataset, name: str) -> None:
        self.labels.append(np.full(len(chunk.table), UNKNOWN, np.int8))
        with contextlib.suppress(InputError):  # the column is not evidence, so it may hold anything
            self.labels[-1] = self._read_codes(chunk, name)
        for code, row in zip(*np.unique(self.labels[-1], return_index=True), strict=True):
            self._spellings.setdefault(int(code), chunk.table.columns[chunk.columns[name]][int(row)])

    def encode_chunks(self, later_chunks: Iterable[TextTable]) -> tuple[list[Item], NDArray[Any]]:
        """Return the leaves of the evidence and their values as leaves by rows, and set `table` to all the rows."""
        lines, evidence_columns = array("q"), {self._dataset.columns[name] for name in self.evidence}
        columns: list[list[str]] = [[] for _ in self.table.columns]
        blocks = []
        for table in itertools.chain([self._dataset.table], later_chunks):
            chunk, cells = replace(self._dataset, table=table), dict[Item, NDArray[Any]]()
            for name in self.evidence:
                cells |= chunk.expand_codes(name, self._read_codes(chunk, name))
            blocks.append(np.array(list(cells.values())) if cells else np.zeros((0, len(table)), np.int8))
            if self._target is not None and self._values:
                self._read_labels(chunk, self._target)
            lines.extend(table.lines)
            for index, column in enumerate(columns):
                column += () if index in evidence_columns else table.columns[index]
        self.table = replace(self.table, columns=tuple(columns), lines=lines, widths=())
        return list(cells), np.concatenate(blocks, axis=1)
