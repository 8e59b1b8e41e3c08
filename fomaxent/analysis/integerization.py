"""Integerisation of a synthetic population: a local search that moves the rows' counts onto the margins.

It minimises the sum of squared residuals by changing one variable of one row at a time. Moves that touch different
margin cells are made together, and moves that leave the sum unchanged are allowed, so that opposite errors can meet.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.deadline import check_deadline
from fomaxent.core.index_arrays import select_largest
from fomaxent.core.table_slices import sum_table_slices
from fomaxent.core.world_space import Floats, Indices

type ScopeTables = Mapping[tuple[int, ...], Floats]

ROUNDING_RESIDUAL = 1 - 1e-4  # below which a count is the floor or the ceiling of its target
_MAX_STALLED_SWEEPS = 60
_MAX_MOVABLE_ROWS = 40_000
_MAX_CANDIDATE_MOVES = 200_000  # scored in one step
_CANDIDATES_PER_CELL = 200  # rows tried for each margin cell that is off, those in surplus cells first
_TIE = 1e-3  # moves whose effects on the sum differ by less are ranked by the model's probability


def match_margins(
    states: NDArray[Any], targets: ScopeTables, log_potentials: ScopeTables, rng: np.random.Generator
) -> float:
    """Change `states`, variables by rows, to bring their counts near `targets`. Return the largest residual.

    No row enters a state that `log_potentials` rule out.
    """
    cells = {scope: np.ravel_multi_index(tuple(states[list(scope)]), table.shape) for scope, table in targets.items()}
    residuals = {
        scope: np.bincount(cells[scope], minlength=table.size).reshape(table.shape) - table
        for scope, table in targets.items()
    }
    # Some rows of every margin cell can move, and others at random.
    order = rng.permutation(states.shape[1])
    is_movable = order < _MAX_MOVABLE_ROWS
    for scope in targets if len(order) > _MAX_MOVABLE_ROWS else ():
        for shuffled in np.array_split(order, 4):
            is_movable[shuffled[np.unique(cells[scope][shuffled], return_index=True)[1]]] = True
    del cells
    movable = states[:, is_movable]
    min_sum, stalled_sweeps = np.inf, 0
    while (largest := max((np.abs(r).max() for r in residuals.values()), default=0)) > ROUNDING_RESIDUAL:
        total = sum(np.square(residual).sum() for residual in residuals.values())
        min_sum, stalled_sweeps = (total, 0) if total < min_sum - 0.5 else (min_sum, stalled_sweeps + 1)
        if stalled_sweeps > _MAX_STALLED_SWEEPS:
            break
        for variable in sorted({variable for scope in targets for variable in scope}):
            check_deadline()
            _move_rows(movable, variable, residuals, log_potentials, rng)
    states[:, is_movable] = movable
    return float(largest)


def _move_rows(
    states: NDArray[Any], variable: int, residuals: ScopeTables, log_potentials: ScopeTables, rng: np.random.Generator
) -> None:
    margins = {scope: residual for scope, residual in residuals.items() if variable in scope}
    value_count = next(residual.shape[scope.index(variable)] for scope, residual in margins.items())
    # Only a row that shares the other variables of a cell that is off can mend it, or pass the error on.
    row_count: int = states.shape[1]
    is_useful, priorities, off_count = np.zeros(row_count, np.bool_), rng.random(row_count) / 2, 0
    for scope, residual in margins.items():
        is_off = np.abs(residual) > ROUNDING_RESIDUAL
        off_count += int(is_off.sum())
        cells = np.ravel_multi_index(tuple(states[list(scope)]), residual.shape)
        is_useful |= np.broadcast_to(is_off.any(scope.index(variable), keepdims=True), residual.shape).ravel()[cells]
        priorities += np.minimum(residual, 1).ravel()[cells] * rng.random()
    rows: Indices = np.flatnonzero(is_useful)
    row_limit = min(_CANDIDATES_PER_CELL * off_count, 1 + _MAX_CANDIDATE_MOVES // value_count)
    rows = rng.permutation(select_largest(rows, priorities, row_limit))
    candidates, positions = states[:, rows], np.arange(len(rows))
    potentials = [item for item in log_potentials.items() if variable in item[0]]
    sums, logs = (sum_table_slices(x, {variable: value_count}, states, rows).T for x in (margins.items(), potentials))
    changes = sums - sums[positions, candidates[variable]][:, None] + len(margins)  # half that of the sum of squares
    scores = np.round(changes / _TIE) * 1e4 - np.maximum(logs - logs.max(axis=1, keepdims=True), -1e3)
    values = np.where(logs > -np.inf, scores - rng.gumbel(size=logs.shape), np.inf).argmin(axis=1)
    changes = changes[positions, values]
    chosen = np.flatnonzero((changes < _TIE / 2) & (values != candidates[variable]))
    chosen = chosen[np.argsort(np.round(changes[chosen] / _TIE), kind="stable")]
    before = candidates[:, chosen]
    after = before.copy()
    after[variable] = values[chosen]
    # A move is made only if it is the first to touch each of its cells, so that its score is still right.
    is_first, ranks = np.ones(len(chosen), np.bool_), np.arange(len(chosen))
    for scope, residual in margins.items():
        touched = [np.ravel_multi_index(tuple(side[list(scope)]), residual.shape) for side in (before, after)]
        first_ranks = np.full(residual.size, len(chosen))
        for side in touched:
            np.minimum.at(first_ranks, side, ranks)
        is_first &= (first_ranks[touched[0]] == ranks) & (first_ranks[touched[1]] == ranks)
    for scope, residual in margins.items():
        residual[tuple(before[list(scope)][:, is_first])] -= 1
        residual[tuple(after[list(scope)][:, is_first])] += 1
    states[variable, rows[chosen[is_first]]] = after[variable, is_first]
