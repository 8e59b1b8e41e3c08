"""The weights that a maximum-entropy point's multipliers give to single individuals and finite variables.

Among the worlds near the point, a given individual is in a cell with that cell's weight, even if its size is bounded.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from fomaxent.core.bit_arrays import to_flags, to_mask
from fomaxent.core.logic import Individual
from fomaxent.core.world_space import Floats, Mask
from fomaxent.engines.limit.asymptotics import TIE_EPSILON, TermArray
from fomaxent.engines.limit.cell_formulas import (
    Coefficient,
    InSet,
    make_emptiness,
)
from fomaxent.engines.limit.cell_profiles import CellProfile, CountLiteral
from fomaxent.engines.limit.entropy_program import CellPrior
from fomaxent.engines.limit.lattice import Lattice
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.region_optimum import RegionOptimum
from fomaxent.engines.limit.tolerance_schedule import SPARSE_TOLERANCE

_SPARSE_POWER = 1 - 2**-6  # the power of 1/N that represents log N / N


class WeightedOptimum(RegionOptimum):
    """A region's maximum-entropy point, with the weights of the individuals."""

    # Sparse classes

    @cached_property
    def _is_populated(self) -> Mask:
        """For each column, whether its cell's size grows with N even though t² is only log N / N."""
        is_populated: Mask = self._masses.order < 2 + TIE_EPSILON
        return is_populated

    def _check_beside_sparse(self, profile: CellProfile) -> None:
        bound, entries = profile.rule.bound, profile.constant_entries[self.support.unbounded]
        if bound.tolerance != SPARSE_TOLERANCE and any(b and not a for a, b in profile.coefficients):
            raise make_refusal("a default is combined with a class of about log N individuals", bound.source)
        if bound.is_almost_sure and not entries[self._masses.order[:-1] < TIE_EPSILON].any():
            raise make_refusal("a relation is quantified over about log N individuals, too few for the zero-one law")
        if not entries[self._is_populated[:-1]].any():
            raise make_refusal("this counts only a vanishing part of a class of about log N individuals", bound.source)

    def _build_terms(self, log: Floats, order: Floats, power: Floats) -> TermArray:
        """Return the terms, with t² read as log N / N if a class is sparse."""
        if not self.solver.sparse_class:
            return TermArray(log, order, power)
        for profile in self._nearly_active:
            self._check_beside_sparse(profile)
        is_member = to_flags(self.solver.sparse_class, self.solver.size)
        is_bounded = (is_member & self.support.bounded).any() and not (is_member & self.support.unbounded).any()
        rows = self.optimum.program.gradients[list(self.optimum.active)]
        if is_bounded or np.linalg.matrix_rank(rows[:, self._is_populated]) < np.linalg.matrix_rank(rows):
            raise make_refusal("the statements leave part of a class of about log N individuals a bounded size")
        return TermArray(log, 0 * order, power - np.round(order * 2**29) / 2**30 * _SPARSE_POWER)

    # Weights

    @cached_property
    def weights(self) -> TermArray:
        """The weight of one individual in each cell. The weights of the unbounded cells sum to 1."""
        support, prior = self.support, self.region.prior
        log, order = prior.log.copy(), np.zeros(self.solver.size)
        if support.bounded.any():
            self._check_reachable(support.bounded, [], None)
            log, order = self.region.apply_multipliers(self._strongly_active, log, order)
            for entry_index, sort in enumerate(support.sorts, len(self._rows)):
                log[sort] -= self.optimum.intercept[entry_index]
                order[sort] += self.optimum.slope[entry_index]
        log[support.unbounded], order[support.unbounded] = self._masses.log[:-1], self._masses.order[:-1]
        return self._build_terms(log, order, np.where(support.max_cell_sizes > 0, -self.solver.rarity, -np.inf))

    @cached_property
    def tilts(self) -> dict[Hashable, TermArray]:
        """The additional factors on the variables in the indicator terms of active constraints."""
        members: dict[Hashable, list[tuple[CellProfile, InSet, Coefficient]]] = {}
        for profile in (
            self._nearly_active if any(p.rule.bound.indicators for p in self._rows) and self._strongly_active else ()
        ):
            for event, coefficient in profile.rule.bound.indicators:
                if not isinstance(event, InSet):
                    raise make_refusal("an active constraint also counts an event about several individuals")
                members.setdefault(event.variable, []).append((profile, event, profile.rule.apply_sign(coefficient)))
        tilts = {}
        for variable, entries in members.items():
            flagged = [(profile, self.solver.get_event_flags(event), c) for profile, event, c in entries]
            possible = self.solver.get_event_flags(entries[0][1], entries[0][1].domain)
            size = len(possible)
            if isinstance(variable, Individual):
                possible = possible & (self.support.max_cell_sizes > 0)
            self._check_reachable(possible, flagged, variable)
            log, order = np.zeros(size), np.zeros(size)
            for profile, flags, coefficient in flagged:
                if profile in self._strongly_active:
                    logs, orders = self.region.compute_multiplier_factors(profile, [coefficient])
                    log, order = log + flags * logs[0], order + flags * orders[0]
            tilts[variable] = self._build_terms(log, order, np.zeros(size))
        return tilts

    def _drop_tolerance_parts(self, vectors: set[tuple[int, ...]]) -> set[tuple[int, ...]]:
        """Return `vectors` without the constraints' tolerance coefficients."""
        sorts = len(self.support.sorts)
        return {vector[:sorts] + vector[sorts::2] for vector in vectors}

    def _check_reachable(
        self, chosen: Mask, members: Sequence[tuple[CellProfile, Mask, Coefficient]], variable: Hashable | None
    ) -> None:
        """Raise unless the unbounded cells can offset the `chosen` values, as weighting them by the multipliers
        requires.

        Otherwise the multipliers are not unique, or the weight oscillates with N because the totals are integers.
        """
        facts = [profile for profile in self._nearly_active if not profile.rule.in_mean]
        are_cells = variable is None or isinstance(variable, Individual)
        for profiles in (facts, self._nearly_active) if self._strongly_active and chosen.any() else ():
            unbounded_vectors = self._list_contributions(profiles, self.support.unbounded)
            chosen_vectors = self._list_contributions(profiles, chosen, members, are_cells)
            if variable is not None or self._has_fixed_total:  # only the differences between the values then count
                chosen_vectors = {
                    tuple(a - b for a, b in zip(vector, min(chosen_vectors), strict=True)) for vector in chosen_vectors
                }
            if profiles is not facts:  # uniqueness of the multipliers depends on the rows at τ = 0
                unbounded_vectors, chosen_vectors = (
                    self._drop_tolerance_parts(unbounded_vectors),
                    self._drop_tolerance_parts(chosen_vectors),
                )
            if chosen_vectors := chosen_vectors - unbounded_vectors:
                multiples = set(map(Lattice(unbounded_vectors).find_min_multiple, chosen_vectors))
                if None in multiples or (profiles is facts and multiples != {1}):
                    raise make_refusal(
                        "the weight of a named or rare individual depends on the integer rounding of counts"
                    )

    @cached_property
    def frozen_statistics(self) -> tuple[CellPrior, tuple[CountLiteral, ...], dict[Hashable, TermArray]]:
        """The statistics with their multipliers fixed, for a condition that moves the point.

        They become weights on the cells, a constraint that keeps their empty cells empty, and tilts on single
        variables.
        """
        statistics = [profile for profile in self._strongly_active if profile.rule.in_mean]
        facts = [profile for profile in self._nearly_active if not profile.rule.in_mean]
        base_rank, statistic_rank, fact_rank, joint_rank = (
            len(Lattice(self._drop_tolerance_parts(self._list_contributions(profiles, self.support.unbounded))).basis)
            for profiles in ([], statistics, facts, statistics + facts)
        )
        is_steady = all(abs(self._strongly_active[profile][1]) < TIE_EPSILON for profile in statistics)
        if (
            joint_rank + base_rank < statistic_rank + fact_rank
            or not is_steady
            or any(profile.rule.bound.indicators for profile in facts)
        ):
            raise make_refusal(
                "a condition changes the cell proportions, and the statistics have no unique finite weights"
            )
        tilt, _ = self.region.apply_multipliers(statistics, np.zeros(self.solver.size), np.zeros(self.solver.size))
        prior = self.region.prior
        empty = make_emptiness(to_mask(self.support.max_cell_sizes == 0))
        # A weakly active statistic has a multiplier of order 1/N, which is enough to break a tie.
        is_tilted = bool(statistics) or len(facts) < len(self._nearly_active)
        return CellPrior(prior.index, prior.values, tilt) if is_tilted else prior, (CountLiteral(empty),), self.tilts
