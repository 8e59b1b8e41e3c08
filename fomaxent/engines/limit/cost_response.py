"""The optimum under a cost that exceeds every power of t, from optima at multiples of one high power."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fomaxent.core.world_space import Floats
from fomaxent.engines.limit.cell_profiles import CountLiteral
from fomaxent.engines.limit.entropy_program import SolvedRegion
from fomaxent.engines.limit.extrapolation import fit_line


class CostResponse(NamedTuple):
    """Each mass is exp(log) · t^(order + rate · cost). The rates of the multipliers' slopes are per unit of cost."""

    logs: Floats
    orders: Floats
    rates: Floats
    multiplier_rates: dict[CountLiteral, float]
    error: float  # by which the logs vary with the cost, or the orders deviate from a line


def _get_multiplier_slopes(region: SolvedRegion) -> dict[CountLiteral, float]:
    return {p.rule: slope for p, slope in zip(region.binding, region.optimum.slope.tolist(), strict=False)}


def compute_cost_response(regions: Sequence[SolvedRegion], unit_cost: float) -> CostResponse:
    """Extrapolate from `regions`, which were solved at 1, 2, ... times `unit_cost`."""
    masses = [region.optimum.compute_masses() for region in regions]
    line, error = fit_line([x.order for x in masses])
    first, last = (_get_multiplier_slopes(x) for x in (regions[0], regions[-1]))
    span = unit_cost * max(1, len(regions) - 1)
    multiplier_rates = {rule: (slope - first[rule]) / span for rule, slope in last.items() if rule in first}
    log_change = float(np.abs(masses[-1].log - masses[0].log).max())
    return CostResponse(
        masses[0].log, line.intercept, line.slope / unit_cost, multiplier_rates, max(log_change, error / 2)
    )
