"""Numeric columns as named ranges: equal-frequency discretisation, and the lookup of raw numbers in a domain."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_FLOOR, Decimal

import numpy as np

from fomaxent.core.csv_table import UNKNOWN, TextTable, is_empty
from fomaxent.core.errors import InputError
from fomaxent.core.number_text import DECIMAL_PATTERN
from fomaxent.core.world_space import Floats, Indices

_PLAIN_NUMBER = re.compile(DECIMAL_PATTERN, re.ASCII)
_HALF_LINE = re.compile(rf"([<>])(=?)\s*({DECIMAL_PATTERN})")
_INTERVAL = re.compile(rf"([\[(])\s*({DECIMAL_PATTERN})\s*,\s*({DECIMAL_PATTERN})\s*([\])])")
_CUT_SLACK = 0.15  # the share of a range's cases by which a cut may move to reach a rounder number


def read_floats(table: TextTable, column: int) -> Floats:
    """Return `TextTable.read_numbers` as floats, with NaN for an empty cell. Plain decimals skip the rationals."""
    cells = table.columns[column]
    numbers = {cell: float(cell) if _PLAIN_NUMBER.fullmatch(cell) else math.nan for cell in set(cells)}
    if table.separator == ";" or any(math.isnan(number) and not is_empty(cell) for cell, number in numbers.items()):
        exact = table.read_numbers(column)
        values = np.array([math.nan if x is None else math.inf if abs(x) > 1e300 else float(x) for x in exact])
    else:
        values = np.fromiter(map(numbers.__getitem__, cells), float, len(cells))
    for row in np.flatnonzero(np.abs(values) > 1e150)[:1].tolist():
        raise InputError("this number is over the limit of 1e150 in magnitude", table.get_position(row, column))
    return values


def parse_ranges(labels: Sequence[str]) -> Floats | None:
    """Return the least and the greatest float of each label, or None unless all are disjoint ranges."""
    bounds = []
    for label in labels:
        if match := _HALF_LINE.fullmatch(label):
            end, infinity = float(match[3]), math.inf if match[1] == ">" else -math.inf
            bounds.append(sorted([end if match[2] else math.nextafter(end, infinity), infinity]))
        elif match := _INTERVAL.fullmatch(label):
            low, high = float(match[2]), float(match[3])
            low = low if match[1] == "[" else math.nextafter(low, math.inf)
            bounds.append([low, high if match[4] == "]" else math.nextafter(high, -math.inf)])
        else:
            return None
    ordered = sorted(bounds)
    is_disjoint = all(left[1] < right[0] for left, right in itertools.pairwise(ordered))
    return np.array(bounds) if bounds and is_disjoint else None


def read_range_codes(table: TextTable, column: int, labels: Sequence[str], bounds: Floats) -> Indices:
    """Return the index of the range that each cell names or lies in, or `UNKNOWN`. `bounds` is from `parse_ranges`."""
    cells, indices = table.columns[column], {label: index for index, label in enumerate(labels)}
    codes = np.full(len(cells), UNKNOWN)
    if not indices.keys().isdisjoint(cells):
        codes = np.array([indices.get(cell, UNKNOWN) for cell in cells])
        raw = ["" if cell in indices else cell for cell in cells]
        table = replace(table, columns=(*table.columns[:column], raw, *table.columns[column + 1 :]))
    numbers = read_floats(table, column)
    for index, (low, high) in enumerate(bounds):
        codes[(low <= numbers) & (numbers <= high)] = index
    return codes


def cut_into_ranges(numbers: Floats, counts: Indices, range_count: int) -> list[str]:
    """Return the names of at most `range_count` ascending ranges that cover the real line, with similar `counts`.

    `numbers` has at least two distinct values. One that is very frequent counts as one range, not as several.
    """
    values, inverse = np.unique(numbers, return_inverse=True)
    masses = np.bincount(inverse, counts)
    range_count = min(range_count, len(values))
    for _ in range(10 * range_count):
        masses = np.minimum(masses, masses.sum() / range_count)
    centres = (np.cumsum(masses) - masses / 2) / masses.sum() * range_count
    cuts: dict[int, Decimal] = {}  # by the number of values below, so that no range is empty
    for rank in range(1, range_count):
        first, last = np.searchsorted(centres, [rank - _CUT_SLACK, rank + _CUT_SLACK]).clip(1, len(values) - 1)
        cut = _find_roundest(float(values[first - 1]), float(values[last]))
        cuts.setdefault(int(np.searchsorted(values, float(cut))), cut)
    ends = [f"{cut:f}" if -9 < cut.adjusted() < 16 else f"{cut:e}" for cut in sorted(cuts.values())]
    return [f"< {ends[0]}", *(f"[{low}, {high})" for low, high in itertools.pairwise(ends)), f">= {ends[-1]}"]


def _find_roundest(low: float, high: float) -> Decimal:
    """Return a number with the fewest significant digits that is above `low` and at most `high`."""
    if low < 0 <= high:
        return Decimal(0)
    top = Decimal(repr(high))
    units = (Decimal(1).scaleb(top.adjusted() + 1 - digits) for digits in range(18))
    return next((cut for unit in units if float(cut := top.quantize(unit, ROUND_FLOOR)) > low), top)
