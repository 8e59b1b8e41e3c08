"""Type inference for the columns of a table that has no template: categories, ranges and identifiers."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from fomaxent.core.csv_table import UNKNOWN, TextTable, is_empty, normalize_name
from fomaxent.core.number_text import parse_number
from fomaxent.core.world_space import Floats, Indices
from fomaxent.learning.headers import is_identifier_title
from fomaxent.learning.ranges import cut_into_ranges, parse_ranges, read_floats, read_range_codes

MAX_RANGES = 12
MAX_VALUES = 100  # of a column; rarer values count as unknown
_MIN_CASES_PER_INTEGER = 3  # on average, for a column's integers to be its values
_TYPE_SAMPLE_SIZE = 200  # distinct cells


@dataclass(frozen=True)
class Attribute:
    """A column as a finite-valued variable."""

    title: str
    labels: tuple[str, ...]
    codes: Indices  # by row: an index of `labels`, or UNKNOWN
    means: Floats | None = None  # of a numeric column: the mean number of each label, ascending
    is_ranged: bool = False
    omitted_count: int = 0  # distinct values beyond MAX_VALUES


def infer_attribute(table: TextTable, column: int, counts: Indices, is_target: bool) -> Attribute | str:
    """Return the column as an attribute, or the reason to leave it out. `counts` has each row's positive case count."""
    title, cells = table.header[column], table.columns[column]
    frequencies: Counter[str] = Counter()
    for cell, count in zip(cells, counts.tolist(), strict=True):
        frequencies[cell] += count
    frequencies = Counter({cell: count for cell, count in frequencies.items() if not is_empty(cell)})
    if not title or re.fullmatch(r"Unnamed: \d+", title):
        return "no name"
    sample = list(itertools.islice(frequencies, _TYPE_SAMPLE_SIZE))
    # A leading zero marks a code, such as a postcode.
    numeric_count = sum(parse_number(c.replace(",", ".")) is not None and not re.match(r"0\d", c) for c in sample)
    # A few other cells among many numbers are faults, which `read_floats` locates.
    if sample and numeric_count >= (0.9 if len(sample) > MAX_RANGES else 1) * len(sample):
        return _infer_numeric_attribute(title, table, column, counts, is_target)
    spellings: dict[str, str] = {}  # the most frequent one of each name
    merged: Counter[str] = Counter()
    for cell, count in frequencies.most_common():
        merged[spellings.setdefault(normalize_name(cell), cell)] += count
    if len(merged) < 2:
        return "one value" if merged else "empty"
    is_unique = len(merged) == merged.total() > 2
    if not is_target and (is_unique or len(merged) > max(MAX_RANGES, merged.total() / 2)):
        return "an identifier or free text"
    labels = tuple(label for label, _ in merged.most_common(MAX_VALUES))
    indices = {label: index for index, label in enumerate(labels)}
    by_cell = {cell: indices.get(spellings[normalize_name(cell)], UNKNOWN) for cell in frequencies}
    codes = np.array([by_cell.get(cell, UNKNOWN) for cell in cells])
    return Attribute(title, labels, codes, omitted_count=len(merged) - len(labels))


def _infer_numeric_attribute(
    title: str, table: TextTable, column: int, counts: Indices, is_target: bool
) -> Attribute | str:
    numbers = read_floats(table, column)
    is_known = ~np.isnan(numbers)
    values, case_count = np.unique(numbers[is_known]), int(counts[is_known].sum())
    if len(values) < 2:
        return "one value"
    is_integral = bool((values == values.round()).all() and np.abs(values).max() < 1e15)
    is_consecutive = 2 < len(values) == case_count == np.ptp(values) + 1
    is_named_key = is_identifier_title(title) and len(values) >= min(case_count, MAX_VALUES)
    if is_integral and not is_target and (is_consecutive or is_named_key):
        return "an identifier"
    max_integers = min(MAX_VALUES // 3 if is_target else MAX_RANGES, case_count // _MIN_CASES_PER_INTEGER)
    if is_integral and len(values) <= max(2, max_integers):
        codes = np.where(is_known, np.searchsorted(values, numbers), UNKNOWN)
        return Attribute(title, tuple(str(int(value)) for value in values), codes, values)
    range_count = min(MAX_RANGES, max(2, round(1.5 * case_count ** (1 / 3))))
    labels = cut_into_ranges(numbers[is_known], counts[is_known], range_count)
    bounds = parse_ranges(labels)
    assert bounds is not None
    codes = read_range_codes(table, column, labels, bounds)
    means = np.bincount(codes[is_known], (numbers * counts)[is_known]) / np.bincount(codes[is_known], counts[is_known])
    return Attribute(title, tuple(labels), codes, means, is_ranged=True)
