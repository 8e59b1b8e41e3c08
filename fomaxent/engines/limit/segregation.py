"""Segregation: two classes whose mixed pairs have less entropy, as under `smokes(x) and friends(x, y) -> smokes(y)`.

In almost every world one class is then the *majority*, and has all but finitely many individuals. With k exceptions, a
world has the factor exp(-curvature · k · (N - k) / 2). Within each class, the cells keep the distribution that they
have without the pairs, so the unary point is kept, and the majority is one more variable beside the named individuals.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fomaxent.core import logic
from fomaxent.core.bit_arrays import to_flags, to_mask
from fomaxent.core.logic import Apply, Atom, Formula, Individual
from fomaxent.engines.limit.asymptotics import DECAY_POWER, TIE_EPSILON, LeadingTerm
from fomaxent.engines.limit.cell_formulas import (
    LinearConstraint,
    PolynomialConstraint,
    conjoin_events,
    make_in_set,
    rewrite_leaves,
)
from fomaxent.engines.limit.cell_profiles import CountLiteral
from fomaxent.engines.limit.maxent_point import MaxentPoint
from fomaxent.engines.limit.refusals import make_refusal

IS_MAJORITY = [make_in_set(Apply("\nmajority"), mask, 3) for mask in (1, 2)]  # by class
COST_STEP = 16 * DECAY_POWER  # between the rarities of cells, fine enough to rank them among the exceptions
_MAX_COMPARED_EXCEPTIONS = 8
_MIN_GAP = 1e-3  # between the odds and a whole number of exceptions, in exceptions


@dataclass(frozen=True)
class Segregation:
    """The two `classes`, with their proportions `shares` at the unary point.

    If rates fix the shares, `log_odds` is None: a belief gives the majority their probabilities. Otherwise the first
    class is the majority with the odds exp(`log_odds` · N).
    """

    classes: Sequence[int]
    shares: tuple[float, float]
    curvature: float
    log_odds: float | None
    exception_power: int = DECAY_POWER

    def scale_to_costs(self, decay_scale: float) -> Segregation:
        """Return a copy for a solver whose rare cells have the power -`decay_scale` for each factor exp(-N)."""
        power = round(decay_scale * self.curvature / 2)
        gaps = (abs(math.remainder(count * power, COST_STEP)) for count in range(1, _MAX_COMPARED_EXCEPTIONS + 1))
        if power < DECAY_POWER or min(gaps) < DECAY_POWER / 32:
            raise make_refusal("the cost of a rare individual nearly ties with that of exceptions to a majority")
        return replace(self, exception_power=power)

    @cached_property
    def _powers(self) -> tuple[int, int]:
        """The powers of N that represent one exception and the odds. Unequal rates differ by `DECAY_POWER` / 16."""
        ratio = 2 * (self.log_odds or 0) / self.curvature
        if (gap := abs(math.remainder(ratio, 1))) < 1e-9:
            return self.exception_power, round(ratio) * self.exception_power
        if gap < _MIN_GAP:
            raise make_refusal("the entropies of two segregated classes nearly tie")
        unit = DECAY_POWER * math.ceil(1 / (16 * gap))
        return unit, round(ratio * unit)

    def iter_factors(
        self, named_count: int, other_count: int, unnamed_count: int
    ) -> Iterator[tuple[Formula, LeadingTerm]]:
        counts, logs = (named_count, other_count), [math.log(share) for share in self.shares]
        for side, event in enumerate(IS_MAJORITY):
            exception_count = counts[1 - side]
            log = self.curvature * exception_count**2 / 2 - counts[side] * logs[side]
            log -= exception_count * logs[1 - side if self.log_odds is None else side]
            power = min(0, self._powers[1] * (1 - 2 * side)) - self._powers[0] * exception_count
            yield event, LeadingTerm(log, 0, power)

    def resolve_event(self, event: Formula, point: MaxentPoint, individuals: Mapping[Individual, int]) -> Formula:
        """Return `event` with each constraint decided for each majority, up to exponentially rare worlds."""

        def resolve_side(bound: LinearConstraint, side: int) -> Formula:
            profile = point.solver.get_profile(CountLiteral(bound))
            cells = to_flags(self.classes[side], point.solver.size) & point.support.unbounded
            masses = np.where(point.weights.order < TIE_EPSILON, np.exp(point.weights.log), 0)
            if abs(total := (masses * profile.constant_entries)[cells].sum()) > TIE_EPSILON:
                return logic.Truth(bool(total < 0))
            entries = profile.constant_entries
            if entries[cells].any() or entries.min() < 0 or bound.has_offset or bound.is_almost_sure or bound.tolerance:
                raise make_refusal("a count lies on its bound in the worlds in which one class has almost everyone")
            return conjoin_events(*(make_in_set(x, to_mask(entries == 0), mask) for x, mask in individuals.items()))

        def resolve_leaf(leaf: Atom) -> Formula:
            if isinstance(leaf, PolynomialConstraint):
                raise make_refusal("a product of counts is compared where one of two classes has almost everyone")
            if not isinstance(leaf, LinearConstraint):
                return leaf
            return logic.make_or(conjoin_events(x, resolve_side(leaf, side)) for side, x in enumerate(IS_MAJORITY))

        return rewrite_leaves(event, resolve_leaf)
