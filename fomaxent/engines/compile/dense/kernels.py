"""Products and marginals of dense tables over a semiring.

numpy is slow where its inner loop is short, as on a table with many axes of length 2, so large tables are laid out
again for each operation.
"""

import itertools
import math
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from fomaxent.core.world_space import Floats
from fomaxent.engines.compile.semiring import SUM_PRODUCT, Semiring

_MAX_SMALL_CELLS = 1024  # below this, choosing a layout costs more than it saves
_MIN_INNER_CELLS = 32


def multiply_tables(semiring: Semiring, tables: Sequence[Floats], cell_count: int) -> Floats:
    """Return the broadcast product of `tables`, which has about `cell_count` cells. It may be one of the inputs."""
    if cell_count <= _MAX_SMALL_CELLS:
        product = tables[0]
        for table in tables[1:]:
            product = semiring.multiply(product, table)
        return product
    product, *others = sorted(tables, key=attrgetter("size"))
    for index, table in enumerate(others):
        product = _multiply_pair(semiring.multiply, product, table, may_overwrite=index > 0)
    return product


def _multiply_pair(multiply: np.ufunc, first: Floats, second: Floats, may_overwrite: bool) -> Floats:
    shape = tuple(map(max, first.shape, second.shape, strict=True))
    cell_count = math.prod(shape)
    result = first if may_overwrite and first.shape == shape else np.empty(shape)
    if cell_count > _MAX_SMALL_CELLS:
        first, second = _expand_inner_axes(first, shape), _expand_inner_axes(second, shape)
        # The inner loop runs over the last long run of axes on which neither operand changes between broadcast and not.
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        runs = [list(run) for _, run in itertools.groupby(axes, lambda a: (first.shape[a] > 1, second.shape[a] > 1))]
        stride = 1
        for run in reversed(runs):
            length = math.prod([shape[axis] for axis in run])
            if length >= _MIN_INNER_CELLS or stride > _MIN_INNER_CELLS:
                if stride <= _MIN_INNER_CELLS:
                    order = [axis for axis in range(len(shape)) if axis not in run] + run
                    multiply(first.transpose(order), second.transpose(order), result.transpose(order), order="C")
                    return result
                break
            stride *= length
    multiply(first, second, result)
    return result


def _expand_inner_axes(table: Floats, shape: tuple[int, ...]) -> Floats:
    """Materialise the broadcast of a small `table` along the last axes of `shape`."""
    start, inner_cells = len(shape), 1
    while start and inner_cells < 8 * _MIN_INNER_CELLS:
        start -= 1
        inner_cells *= shape[start]
    expanded = table.shape[:start] + shape[start:]
    if math.prod(table.shape[start:]) in (1, inner_cells) or 4 * math.prod(expanded) > math.prod(shape):
        return table
    result = np.empty(expanded)
    result[...] = table
    return result


def divide_tables(semiring: Semiring, dividend: Floats, divisor: Floats) -> Floats:
    """Return the broadcast quotient, where 0 / 0 is 0. It overwrites `divisor`."""
    np.maximum(divisor, semiring.floor, out=divisor)
    quotient: Floats = semiring.divide(dividend, divisor, divisor if divisor.shape == dividend.shape else None)
    return quotient


def marginalize_table(semiring: Semiring, table: Floats, axes: tuple[int, ...]) -> Floats:
    """Sum `table` over the ascending `axes`, which the result does not have."""
    if not axes:
        return table
    if table.size <= _MAX_SMALL_CELLS:
        total: Floats = semiring.add.reduce(table, axes)
        return total
    result_shape = [size for axis, size in enumerate(table.shape) if axis not in axes]
    runs = [
        (is_summed, math.prod([size for _, size in run]))
        for is_summed, run in itertools.groupby(enumerate(table.shape), lambda item: item[0] in axes)
    ]
    outer_cells, inner_cells = 1, table.size
    for is_summed, length in runs:
        inner_cells //= length
        if not is_summed:
            outer_cells *= length
        elif semiring is not SUM_PRODUCT or inner_cells >= _MIN_INNER_CELLS:
            table = semiring.add.reduce(table.reshape(outer_cells, length, inner_cells), 1)
        elif inner_cells == 1:
            table = table.reshape(outer_cells, length) @ np.ones(length)
        elif length * inner_cells <= _MIN_INNER_CELLS:
            selection = np.tile(np.eye(inner_cells), (length, 1))
            table = table.reshape(outer_cells, -1) @ selection
        else:
            table = np.ones(length) @ table.reshape(outer_cells, length, inner_cells)
    return table.reshape(result_shape)
