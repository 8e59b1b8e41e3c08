"""Checks in exact arithmetic that the beliefs which are tight in a fit can hold together.

Iterative scaling resolves about 1e-11 of a cell, so overlapping beliefs that differ by less converge as if they agreed.
The tight beliefs are linear equations in the possible cells of tables that agree on their shared variables. These are
solved modulo a prime. A cell that is 0 in a random solution is 0 in all of them, which contradicts the fit.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fomaxent.core.blocks import BlockProblem, MarginBlock, MeanBlock
from fomaxent.core.errors import IllConditionedError, InconsistentError
from fomaxent.core.numerics import log_sum_by
from fomaxent.core.rational_array import RationalArray
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense import DenseCalibration
from fomaxent.fitting.modular_elimination import PRIME, Equation, sample_null_vector

_MAX_SHORT_INTEGER = 10**11  # in a number in lowest terms
_MAX_COMMON_DENOMINATOR = 10**9  # sums of such probabilities are equal, or differ by more than the fit's resolution
_MAX_OPERATIONS = 30_000_000
_MAX_OPERATIONS_IF_SHORT = 50_000  # short numbers come within the resolution only by coincidence
_MAX_CLIQUE_CELLS = 1000  # up to here, the cliques are tables too, which covers what several zeros imply together
_TIGHT_GAP = 1e-10  # relative


class _Tables(NamedTuple):
    """The fitted marginals of some scopes. Arrays by cell have an axis for the rows, and one for each variable."""

    scopes: Indices
    logs: Floats
    unknowns: Indices  # 0 for an impossible cell


def check_tight_beliefs(
    problem: BlockProblem, calibrate: Callable[[], DenseCalibration], has_inferred_zeros: bool
) -> None:
    """Raise `InconsistentError` if the beliefs conflict, and `IllConditionedError` if they may.

    `calibrate` gives the fit, with a group for each block of `problem` and then for the zeros that it inferred.
    """
    if _has_small_common_denominator(problem):
        return
    is_long = any(_has_long_number(array) for block in problem.beliefs for array in _get_numbers(block))
    max_operations = _MAX_OPERATIONS if is_long else _MAX_OPERATIONS_IF_SHORT
    solution = None
    if 10 * problem.belief_count <= max_operations:
        tables = _list_tables(problem, calibrate())
        system = _TightSystem(max(int(table.unknowns.max()) for table in tables), max_operations)
        for block, table in zip(problem.beliefs, tables, strict=False):
            if isinstance(block, MarginBlock):
                system.add_margins(block, table)
            else:
                system.add_means(block, table)
        if system.link_tables(tables):
            solution = sample_null_vector(system.equations, system.unknown_count, max_operations)
    if solution is None:
        if not is_long:
            return
        reason = f"checking their long numbers exactly takes over {max_operations:,} operations"
    elif all(solution[: 1 + system.cell_count]):
        return
    elif solution[0] or has_inferred_zeros or system.has_inequalities:
        reason = "some of them differ by under 1e-10, so it cannot tell whether a probability is 0 or only tiny"
    else:
        raise InconsistentError("no distribution meets these beliefs: their exact numbers differ by under 1e-10")
    raise IllConditionedError(
        f"iterative scaling cannot decide whether the beliefs are consistent: {reason}",
        fix="if a belief follows from others, leave it out; or round the numbers to 9 decimals",
    )


def _get_numbers(block: MarginBlock | MeanBlock) -> tuple[RationalArray, RationalArray]:
    return (block.low, block.high) if isinstance(block, MarginBlock) else (block.above_low, block.above_high)


def _has_small_common_denominator(problem: BlockProblem) -> bool:
    common = 1
    for block in problem.beliefs:
        if not isinstance(block, MarginBlock) or block.conditions.any():
            return False
        for bound in (block.low, block.high):
            remaining = bound.denominators.ravel()
            while len(remaining := remaining[common % remaining != 0]):
                if (common := math.lcm(common, int(remaining[0]))) > _MAX_COMMON_DENOMINATOR:
                    return False
    return True


def _has_long_number(array: RationalArray) -> bool:
    sizes: Any = np.maximum(abs(array.numerators), array.denominators)
    divisors: Any = np.gcd(array.numerators, array.denominators) if np.any(sizes > _MAX_SHORT_INTEGER) else 1
    return bool(np.any(sizes // divisors > _MAX_SHORT_INTEGER))


def _list_tables(problem: BlockProblem, calibration: DenseCalibration) -> list[_Tables]:
    """Return the tables of the beliefs, and then those that hold the zeros. Their unknowns count from 1."""
    tree, first = calibration.tree, len(problem.potentials)
    groups = [*range(first, len(tree.scopes))]
    groups += [group for group, block in enumerate(problem.potentials) if block.log_tables.min() == -np.inf]
    marginals = calibration.compute_factor_log_marginals(groups := [x for x in groups if tree.scopes[x].shape[1]])
    pairs = [(tree.scopes[group], marginals[group][..., 0]) for group in groups]
    if tree.cell_count <= _MAX_CLIQUE_CELLS and any(logs.min() == -np.inf for _, logs in pairs):
        for clique, logs in zip(tree.cliques, calibration.compute_clique_log_marginals(), strict=True):
            pairs.append((tree.get_scope_variables(clique), np.moveaxis(logs[..., 0], -1, 0)))
    tables, count = [], 0
    for scopes, logs in pairs:
        is_possible = logs > -np.inf
        tables.append(_Tables(scopes, logs, (count + is_possible.cumsum().reshape(logs.shape)) * is_possible))
        count += int(is_possible.sum())
    return tables


def _group_unknowns(keys: Any, unknowns: Indices) -> dict[int, Equation]:
    """Return the sum of the possible cells for each of `keys`, which broadcast to `unknowns`."""
    sums: dict[int, Equation] = defaultdict(dict)
    is_possible = unknowns > 0
    selected: Indices = np.broadcast_to(keys, unknowns.shape)[is_possible]
    for key, unknown in zip(selected.tolist(), unknowns[is_possible].tolist(), strict=True):
        sums[key][unknown] = 1
    return sums


def _index_conditions(block: MarginBlock | MeanBlock, table: _Tables) -> Indices:
    """Return each cell's flat index into rows by conditions, with one more condition for the cells that meet none."""
    rows: Indices = np.arange(len(block.scopes)).reshape(-1, *[1] * block.scopes.shape[1])
    return np.broadcast_to(rows * (block.instances.shape[1] + 1) + block.conditions, table.logs.shape)


def _list_ratios(array: RationalArray, mask: Any) -> Iterator[tuple[int, int]]:
    parts = (np.broadcast_to(part, mask.shape)[mask].tolist() for part in (array.numerators, array.denominators))
    return zip(*parts, strict=True)


class _TightSystem:
    """Homogeneous equations. Unknown 0 is the total probability, the next `cell_count` are cells, and the rest sums."""

    def __init__(self, cell_count: int, max_operations: int) -> None:
        self.cell_count, self.unknown_count, self._max_operations = cell_count, 1 + cell_count, max_operations
        self.equations: list[Equation] = []
        self.has_inequalities = False

    def _add_unknowns(self, count: int) -> int:
        self.unknown_count += count
        return self.unknown_count - count

    def add_margins(self, block: MarginBlock, table: _Tables) -> None:
        row_count, condition_count, event_count = block.instances.shape
        shape = row_count, condition_count + 1, event_count + 1
        conditions = _index_conditions(block, table)
        events: Indices = conditions * shape[2] + block.events
        masses = log_sum_by(events.ravel(), table.logs.ravel(), math.prod(shape)).reshape(shape)[:, :-1]
        first = self._add_unknowns(row_count * shape[1])
        for key, terms in _group_unknowns(conditions, table.unknowns).items():
            self.equations.append(terms | {first + key: -1})
        with np.errstate(all="ignore"):
            shares: Floats = np.exp(masses - np.logaddexp.reduce(masses, axis=2, keepdims=True))[..., :-1]
        low, high = block.low.to_floats(), block.high.to_floats()
        is_equality = (block.high - block.low).numerators == 0
        is_low = (shares > 0) & (is_equality | (shares <= low * (1 + _TIGHT_GAP)))
        is_high = ~is_low & (shares > 0) & (high < 1) & (shares >= high * (1 - _TIGHT_GAP))
        self.has_inequalities |= bool((is_high | is_low & ~is_equality).any())
        sums, keys = _group_unknowns(events, table.unknowns), np.arange(math.prod(shape)).reshape(shape)[:, :-1, :-1]
        for bound, mask in ((block.low, is_low), (block.high, is_high)):
            for key, (numerator, denominator) in zip(keys[mask].tolist(), _list_ratios(bound, mask), strict=True):
                self.equations.append(dict.fromkeys(sums[key], denominator) | {first + key // shape[2]: -numerator})

    def add_means(self, block: MeanBlock, table: _Tables) -> None:
        conditions, (row_count, condition_count, _) = _index_conditions(block, table), block.instances.shape
        is_open = (table.unknowns > 0) & (block.conditions < condition_count)
        for excess in (block.above_low, block.above_high):
            values: Floats = np.broadcast_to(excess.to_floats(), conditions.shape)
            with np.errstate(all="ignore"):
                terms: Floats = table.logs + np.log(np.abs(values))
                keys: Indices = 2 * conditions + (values < 0)
                sides = log_sum_by(keys.ravel(), terms.ravel(), 2 * row_count * (condition_count + 1))
                is_tight = is_open & (np.abs(sides[::2] - sides[1::2]) <= 2 * _TIGHT_GAP)[conditions]
            sums: dict[int, Equation] = defaultdict(dict)
            cells = zip(conditions[is_tight].tolist(), table.unknowns[is_tight].tolist(), strict=True)
            for (key, unknown), (numerator, denominator) in zip(cells, _list_ratios(excess, is_tight), strict=True):
                sums[key][unknown] = numerator * pow(denominator, -1, PRIME)
            self.equations += sums.values()
            self.has_inequalities |= bool(sums) and bool((block.above_high - block.above_low).numerators.any())
            is_open &= ~is_tight  # one end of a narrow interval is enough

    def link_tables(self, tables: Sequence[_Tables]) -> bool:
        """Make the tables sum to unknown 0, and agree on every set of variables. False if that takes too long."""
        if sum(table.logs.size << table.scopes.shape[1] for table in tables) > self._max_operations:
            return False
        subsets = [
            (table, list(axes), np.argsort(table.scopes[:, axes], axis=1), np.sort(table.scopes[:, axes]).tolist())
            for table in tables
            for size in range(table.scopes.shape[1] + 1)
            for axes in combinations(range(table.scopes.shape[1]), size)
        ]
        use_counts = Counter(tuple(variables) for *_, rows in subsets for variables in rows)
        firsts: dict[tuple[int, ...], int] = {(): 0}
        for table, axes, orders, rows in subsets:
            for row, variables in enumerate(map(tuple, rows)):
                if use_counts[variables] > 1 or not variables:
                    leading = [axes[index] for index in orders[row].tolist()]
                    cells = table.unknowns[row]
                    cells = cells.transpose(*leading, *(axis for axis in range(cells.ndim) if axis not in axes))
                    sums = cells.reshape(math.prod(cells.shape[: len(axes)]), -1).tolist()
                    if variables not in firsts:
                        firsts[variables] = self._add_unknowns(len(sums))
                    for total, unknowns in enumerate(sums, firsts[variables]):
                        self.equations.append(dict.fromkeys(filter(None, unknowns), 1) | {total: -1})
        return True
