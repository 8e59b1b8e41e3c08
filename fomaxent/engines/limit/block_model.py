"""Rates, proportions and weights of pairs, as a stochastic block model.

The pairs have an entropy of order N², and the individuals of order N. If the unary statements fix each block's
proportion, the two entropies are maximised separately. Given their blocks, finitely many pairs are then independent,
and each has the 2-table that `table_program` gives its pair of blocks.
"""

from collections.abc import Collection
from fractions import Fraction

import numpy as np

from fomaxent.core.bit_arrays import to_flags
from fomaxent.core.errors import DeclinedError, Position
from fomaxent.engines.limit.asymptotics import TIE_EPSILON, TermArray
from fomaxent.engines.limit.cell_profiles import CellProfile, CountLiteral
from fomaxent.engines.limit.entropy_program import RegionSolver
from fomaxent.engines.limit.maxent_point import MaxentPoint
from fomaxent.engines.limit.pair_columns import PairColumns
from fomaxent.engines.limit.symbolic_lowering import find_tolerance
from fomaxent.engines.limit.table_program import TableProgram
from fomaxent.engines.limit.tolerance_schedule import ToleranceSchedule

_MAX_DENOMINATOR = 10**7  # of a block's proportion


class BlockModel:
    """Links the distribution of the 2-tables over `columns` to the points of the unary problem."""

    def __init__(self, columns: PairColumns) -> None:
        self.columns = columns
        self.program = TableProgram(columns, {blocks[0]: Fraction(1) for blocks in columns.blocks.values()})
        self.has_rounded_shares = False
        self.is_pinned = False  # whether equations fix the shares, at least in the mean
        self._pins: list[CellProfile] = []  # the constraints that fix the shares
        self.may_move = not columns.has_blocks  # whether the tables hold at points with other shares

    def fix_proportions(
        self, solver: RegionSolver, rules: tuple[CountLiteral, ...], uniform_sources: Collection[Position | None]
    ) -> bool:
        """Find the blocks' proportions from the unary `rules` that hold in every phase; return whether these fix them.

        A rule may leave out the named individuals only if its line is in `uniform_sources`, and so covers them too.
        """
        if not self.columns.has_blocks or (presolved := solver.get_presolved(rules)) is None:  # then there is no point
            return True
        live = presolved.support.unbounded
        rows = {
            p: p.constant_entries[live]
            for p in presolved.binding
            if not p.rule.bound.has_offset or (p.rule.in_mean and p.rule.bound.source in uniform_sources)
        }
        equations = [
            p
            for p, is_equality in zip(presolved.binding, presolved.equality, strict=True)
            if p in rows and (is_equality or any(np.allclose(rows[p], -row, 0, 1e-13) for row in rows.values()))
        ]
        masks = self.columns.block_masks
        targets = np.array([to_flags(mask, solver.size)[live] for mask in masks], float).T
        totals = [sort[live] for sort in presolved.support.sorts]
        for pins in ([p for p in equations if not p.rule.in_mean], equations):
            matrix = np.array([*totals, *(rows[p] for p in pins)], float).T
            solution = np.linalg.lstsq(matrix, targets)[0]
            shares = solution[: len(totals)].sum(axis=0)
            if np.abs(matrix @ solution - targets).max() < 1e-10 and shares.min() > TIE_EPSILON:
                self._pins = [
                    p for p, row in zip(pins, solution[len(totals) :], strict=True) if np.abs(row).max() > 1e-10
                ]
                exact = (Fraction(x).limit_denominator(_MAX_DENOMINATOR) for x in shares)
                self.program = TableProgram(self.columns, dict(zip(masks, exact, strict=True)))
                self.is_pinned = True
                return self._is_stable()
        return False

    def _is_stable(self) -> bool:
        """Return whether the pairs' entropy leaves the blocks at their proportions.

        A rate fixes only a mean proportion. The log partition function of the pairs is a quadratic form in the
        proportions; where it is not concave, a mixture of extreme proportions has the greater entropy.
        """
        if not any(profile.rule.in_mean for profile in self._pins):
            return True
        try:
            form = self.program.compute_log_partitions(0)
        except DeclinedError:  # the rates of two classes may still hold if they are segregated
            if len(self.columns.classes) != 2:
                raise
            return False
        form = form - form.mean(axis=0)
        form -= form.mean(axis=1, keepdims=True)
        is_linear = bool(np.abs(form).max() < 1e-9)
        self.may_move = is_linear and all(x.in_mean for x in self.columns.statements.statistics)
        self.may_move &= all(profile.rule.in_mean and not profile.rule.bound.tolerance for profile in self._pins)
        return is_linear or (self.columns.is_symmetric and np.linalg.eigvalsh(form).max() < 1e-9)

    def set_program(self, program: TableProgram) -> None:
        """Use the proportions of `program`, which no unary statement fixes."""
        self.program, self._pins = program, []

    def check_point(self, point: MaxentPoint) -> None:
        """Raise unless the blocks have their proportions at `point`, and a small change to them moves it little.

        The pairs push fixed proportions to an end of their tolerances, so `point` is then right only to leading order.
        """
        self.program.fit_tables(point.schedule)
        if not self.columns.has_blocks:
            return
        point.is_approximate = self.has_rounded_shares or not self.may_move or bool(point.solver.sparse_class)
        if self.may_move:
            return
        optimum, live = point.optimum, point.support.unbounded
        slopes = [x for p, x in zip(point.region.binding, optimum.slope, strict=False) if p in self._pins]
        is_moved = any(
            abs(
                point.weights.sum_where(to_flags(mask, len(live)) & live).compute_limit()
                - self.program.sum_shares(mask)
            )
            > 1e-9
            for mask in self.columns.classes
        )
        if is_moved or optimum.has_large_multipliers or np.abs(slopes).max(initial=0) > TIE_EPSILON:
            raise self.columns.make_refusal("a condition or a bound moves the proportions on which the pairs depend")

    def get_prior(self, key: tuple[int, tuple[int, ...], bool], schedule: ToleranceSchedule) -> TermArray:
        index, blocks, is_named = key
        table, shape = self.program.fit_tables(schedule)[2 * is_named + index], self.columns.spaces[index].shape
        return TermArray(*(x.reshape(shape)[blocks] for x in (table.log, table.order, table.power)))

    def can_ignore_blocks(self) -> bool:
        """Return whether the beliefs about each pair, which the blocks would link, can be made independent of them."""
        statistics = self.columns.statements.statistics
        if not (self.columns.has_blocks and self.program.tables and any(x.is_per_pair for x in statistics)):
            return False
        is_exact = not any(find_tolerance(count) for count in self.columns.statements.counts)
        return is_exact and self.columns.are_blocks_equal(
            [np.concatenate([x.log for x in self.program.fit_tables(ToleranceSchedule())[2:]])]
        )
