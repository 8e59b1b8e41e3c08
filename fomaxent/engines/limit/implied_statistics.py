"""Rates beside a belief about each individual, which implies the same rate by summing its instances.

The statistic of such a belief leaves out the named individuals, so it hides what the rates force, and a rate that it
implies would leave the multipliers of the named individuals open.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fomaxent.core.bit_arrays import to_mask
from fomaxent.core.errors import Position
from fomaxent.engines.limit.branch_and_bound import GuardCase, list_top_level_constraints
from fomaxent.engines.limit.cell_formulas import ZERO_COEFF, conjoin_events, make_emptiness
from fomaxent.engines.limit.cell_profiles import list_sides
from fomaxent.engines.limit.entropy_program import RegionSolver


def remove_implied_statistics(
    solver: RegionSolver, guard_case: GuardCase, uniform_sources: Collection[Position | None]
) -> tuple[GuardCase, set[Position | None]]:
    """Return an equivalent case, and those of `uniform_sources` whose instances must all hold with equality."""
    rules = [x for x in guard_case.statistics if not x.bound.tolerance]
    side_counts = Counter(x.bound.source for x in rules)
    summed = {
        rule: rule._replace(bound=replace(rule.bound, indicators=(), constant=ZERO_COEFF))
        for rule in rules
        if rule.bound.has_offset and rule.bound.source in uniform_sources
    }
    rates = [rule for rule in rules if not rule.bound.has_offset]
    facts = [x for x in list_top_level_constraints(guard_case.facts) if x.holds and not x.bound.has_offset]
    stated = [*summed.values(), *rates, *(x for x in facts if not x.bound.tolerance)]
    if not (summed and rates) or (forced := solver.find_forced(stated)) is None:
        return guard_case, set()
    is_live, tight = forced
    raised = [x for x in summed if summed[x] in tight and side_counts[x.bound.source] == 1]
    statistics = [*guard_case.statistics, *(side for x in raised for side in list_sides(x.bound, True, in_mean=True))]
    equations = [x for x in summed if x._replace(bound=x.bound.reverse_inequality()) in statistics]
    rows = [solver.get_profile(summed[rule]).constant_entries[is_live] for rule in equations]
    for rate in rates:
        entries = solver.get_profile(rate).constant_entries
        is_spanned = bool(rows) and np.linalg.matrix_rank([*rows, entries[is_live]]) == np.linalg.matrix_rank(rows)
        if is_spanned or any(np.array_equal(entries, solver.get_profile(x).constant_entries) for x in summed):
            statistics.remove(rate)
    # The rates that are left may no longer empty the cells.
    emptiness = [] if is_live.all() else [make_emptiness(to_mask(~is_live))]
    kept = replace(
        guard_case, facts=conjoin_events(guard_case.facts, *emptiness), statistics=tuple(dict.fromkeys(statistics))
    )
    return kept, {rule.bound.source for rule in raised}
