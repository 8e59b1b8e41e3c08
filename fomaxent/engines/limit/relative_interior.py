"""The relative interior of a program's feasible set as t → 0, by exact linear programming."""

from collections.abc import Sequence

import numpy as np
from flint import fmpq

from fomaxent.core.world_space import Mask
from fomaxent.engines.limit.polynomial_rows import PolynomialRow, merge_columns


def find_interior(rows: Sequence[PolynomialRow], equality: Sequence[bool], cells: int) -> tuple[Mask, list[int]]:
    """Return, exactly, which columns are positive in some solution and which inequalities are tight in all.

    The last of the `cells + 1` columns is the constant one: the rows are feasible only if it is positive.
    """
    from fomaxent.fitting.facial_reduction import find_zero_columns

    index, first = merge_columns(rows, np.zeros(cells, dtype=np.intp))
    # No determinant of the rows changes its sign below this value of t.
    t = fmpq(1, 2 ** sum(8 + int(3 * np.abs(row.logs[row.signs != 0]).max(initial=0)) for row in rows))
    numbers = [[value(t) for value in row.values] for row in rows]
    columns = [{r: numbers[r][row.index[cell]] for r, row in enumerate(rows)} for cell in (*first, cells)]
    inequalities = [r for r in range(len(rows)) if not equality[r]]
    columns += [{r: fmpq(1)} for r in inequalities]
    positive = ~find_zero_columns(columns, len(rows))
    tight = [r for r, is_loose in zip(inequalities, positive[len(first) + 1 :], strict=True) if not is_loose]
    return np.append(positive[index], positive[len(first)]), tight
