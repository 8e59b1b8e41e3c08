"""The entropy program over the 2-tables, at given proportions of the blocks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import product

import numpy as np

from fomaxent.core.bit_arrays import to_flags, to_mask
from fomaxent.core.errors import DeclinedError
from fomaxent.core.world_space import Floats, Indices, Mask
from fomaxent.engines.limit.asymptotics import TIE_EPSILON, TermArray
from fomaxent.engines.limit.cell_formulas import (
    LinearConstraint,
    make_emptiness,
)
from fomaxent.engines.limit.cell_profiles import CountLiteral, list_sides
from fomaxent.engines.limit.entropy_program import CellPrior, SolvedRegion
from fomaxent.engines.limit.pair_columns import PairColumns
from fomaxent.engines.limit.tolerance_schedule import SPARSE_TOLERANCE, ToleranceSchedule


class TableProgram:
    """The program in which each block has its proportion in `shares`.

    The blocks inside the cells `vanishing` have an infinitesimal multiple of theirs. If `is_segregated`, a class's
    share is the probability that it has everyone, and the mixed pairs are infinitesimal.
    """

    def __init__(
        self, columns: PairColumns, shares: Mapping[int, Fraction], vanishing: int = 0, is_segregated: bool = False
    ) -> None:
        self.columns, self._solver = columns, columns.solver
        self._shares, self._vanishing, self._is_segregated = shares, vanishing, is_segregated
        self.tables: dict[ToleranceSchedule, list[TermArray]] = {}
        self._slack: set[CountLiteral] = set()  # the statistics that are inactive at the last optimum

    def sum_shares(self, cells: int) -> Fraction:
        """Return the limit of the proportion of the blocks inside `cells`."""
        return sum((share for block, share in self._shares.items() if block & cells & ~self._vanishing), Fraction(0))

    def fit_tables(self, schedule: ToleranceSchedule) -> list[TermArray]:
        """Return the weights of the columns of distinct pairs and of the diagonal; then both for named individuals."""
        if schedule not in self.tables:
            self.tables[schedule] = self._solve_program(schedule)
        return self.tables[schedule]

    def compute_log_partitions(self, index: int) -> Floats:
        """Return the log of the total weight of the tables for each pair of blocks; `index` 1 is for the loops."""
        table = self.fit_tables(ToleranceSchedule())[2 + index]
        logs = (table.log + table.power).reshape(self.columns.spaces[index].shape)
        return np.asarray(np.logaddexp.reduce(logs, axis=2))

    def require_no_rare_pair_statistic(self) -> None:
        """Raise if a multiplier is decided by the pairs within the vanishing class, which its loops outnumber."""
        is_pair = self.columns.is_pair
        if self._compute_rank(is_pair & (self._levels < 2)) < self._compute_rank(is_pair):
            raise self.columns.make_refusal("a rate counts only pairs of individuals that are both exponentially rare")

    @cached_property
    def _pair_shares(self) -> list[tuple[Fraction, int]]:
        """Each pair of blocks' share, as a coefficient and a power of an infinitesimal."""
        shares = []
        for pair in product(*self.columns.spaces[0].blocks):
            share, level = self._shares[pair[0]] * self._shares[pair[1]], sum(bool(x & self._vanishing) for x in pair)
            if self._is_segregated:
                level = sum(bool(x & self.columns.classes[0]) for x in pair) % 2
                home = next(mask for mask in self.columns.classes if mask & pair[0])
                share /= 1 if level else sum(x for block, x in self._shares.items() if block & home)
            shares.append((share, level))
        return shares

    @cached_property
    def _levels(self) -> Indices:
        """The order to which each column's pair of blocks vanishes."""
        return np.array([level for _, level in self._pair_shares])[self.columns.labels]

    def _compute_rank(self, columns: Mask) -> int:
        """Return the number of independent statistics on the allowed `columns`, given each pair of blocks' share."""
        columns, is_pair = columns & self.columns.is_allowed, self.columns.is_pair
        rows = [self.columns.labels == x for x in set(self.columns.labels[columns])]
        shared = (
            self._solver.get_profile(x).constant_entries for x in self.columns.list_rules(False) if x not in self._slack
        )
        own = (self._solver.get_profile(x).constant_entries * is_pair for x in self.columns.list_rules(True))
        entries = np.array([*rows, *shared, *own], float)
        return int(np.linalg.matrix_rank(entries[:, columns], 1e-9)) - len(rows)

    def _iter_share_rules(self) -> Iterator[CountLiteral]:
        """Yield equations that give each pair of blocks its share, relative to one of its order or the previous."""
        shares = self._pair_shares
        levels = [level for _, level in shares]
        for label, (share, level) in enumerate(shares):
            if label != (anchor := levels.index(max(0, level - 1))):
                numerator, denominator = (share / shares[anchor][0]).as_integer_ratio()
                factors = ((denominator, 0), (0, -numerator) if level else (-numerator, 0))
                counts = tuple(zip((to_mask(self.columns.labels == x) for x in (label, anchor)), factors, strict=True))
                yield from list_sides(LinearConstraint(counts=counts, tolerance=SPARSE_TOLERANCE), True)

    def _solve_program(self, schedule: ToleranceSchedule) -> list[TermArray]:
        solver, allowed, is_pair = self._solver, self.columns.is_allowed, self.columns.is_pair
        rules, own_rules = self.columns.list_rules(False), self.columns.list_rules(True)
        log, order = np.zeros(solver.size), np.zeros(solver.size)
        for weight in self.columns.statements.weights:  # an unordered pair has the weights of both of its orders
            for mask, _, value in self.columns.iter_weighted_masks(((weight.value, weight.count),)):
                log += float(value) * (1 + self.columns.is_symmetric) * to_flags(mask, solver.size)
        stated = [*self._iter_share_rules(), *rules, *own_rules]
        region = self._solve_columns(allowed & is_pair, log, order, stated, schedule)
        # The diagonal takes the multipliers of the pairs, if it cannot tell apart rows that are dependent on them.
        masses = np.zeros(solver.size)
        masses[allowed & is_pair] = np.exp(region.optimum.compute_log_masses(region.optimum.neg_log_t)[:-1])
        self._slack = {x for x in rules if solver.get_profile(x).constant_entries @ masses < -TIE_EPSILON}
        has_own_rank = any(
            self._compute_rank(x) > self._compute_rank(x & is_pair) for x in (allowed, self._levels == 0)
        )
        if has_own_rank or not set(rules).isdisjoint(own_rules):
            raise self.columns.make_refusal("the statements about pairs have no unique multipliers")
        log, order = (x / np.where(is_pair, 1, 2) for x in _apply_multipliers(region, rules, log, order))
        if self.columns.has_blocks and np.abs(order[allowed & is_pair]).max() > TIE_EPSILON:
            raise self.columns.make_refusal("a default about pairs depends on the individuals' cells")
        if own_rules and self.columns.has_blocks and self._are_always_slack(own_rules, log):
            own_rules = []
        # A belief about each pair is fitted again for the loops, and later for each pair of named individuals.
        pairs, loops = _apply_multipliers(region, own_rules, log, order), (log, order)
        # A named individual's own multipliers would otherwise depend on its block.
        own_rows = [solver.get_profile(rule).constant_entries for rule in own_rules]
        if own_rules and not self.columns.are_blocks_equal([pairs[0], *own_rows]):
            raise self.columns.make_refusal(
                "a belief about each pair is active beside statements on the individuals' cells"
            )
        if own_rules and self.columns.is_symmetric:
            loop_region = self._solve_columns(allowed & ~is_pair, log, order, own_rules, schedule)
            loops = _apply_multipliers(loop_region, own_rules, log, order)
        power = np.where(allowed, 0, -np.inf)
        parts = zip((pairs, loops, (log, order), (log, order)), [is_pair, ~is_pair] * 2, strict=True)
        return [TermArray(logs[x], orders[x], power[x]) for (logs, orders), x in parts]

    def _are_always_slack(self, rules: Sequence[CountLiteral], log: Floats) -> bool:
        """Return whether each pair of blocks, and each loop, meets `rules` strictly under the weights exp(`log`)."""
        allowed = self.columns.is_allowed
        groups, weights = (2 * self.columns.labels + self.columns.is_pair)[allowed], np.exp(log[allowed])
        margins = (self._solver.get_profile(rule).constant_entries[allowed] + TIE_EPSILON for rule in rules)
        return all(np.bincount(groups, margin * weights).max() <= 0 for margin in margins)

    def _solve_columns(
        self, columns: Mask, log: Floats, order: Floats, rules: Sequence[CountLiteral], schedule: ToleranceSchedule
    ) -> SolvedRegion:
        """Return the optimum over `columns` for the prior exp(`log`) · t^`order`. It must give each of them mass."""
        prior = CellPrior.make_uniform(len(log), log, order)
        is_empty = CountLiteral(make_emptiness(to_mask(~columns)))
        try:
            region = self._solver.solve_region(prior, (is_empty, *rules), replace(schedule, fixed_multiplier=None))
        except DeclinedError as error:
            raise DeclinedError(error.message, self.columns.statements.source, error.fix) from None
        if region is None or (region.support.unbounded != columns).any():
            raise self.columns.make_refusal("the statements about pairs leave no positive proportion for some 2-table")
        if region.optimum.has_large_multipliers or not all(row.divisor[0] for row in region.optimum.program.rows):
            raise self.columns.make_refusal("the statements about pairs have multipliers of order 1/tolerance")
        return region


def _apply_multipliers(
    region: SolvedRegion, rules: Sequence[CountLiteral], log: Floats, order: Floats
) -> tuple[Floats, Floats]:
    return region.apply_multipliers((x for x in region.binding if x.rule in rules), log, order)
