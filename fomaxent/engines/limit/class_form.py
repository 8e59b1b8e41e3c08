"""The entropy of the pairs as a quadratic form in the proportions of two classes."""

from fractions import Fraction

import numpy as np

from fomaxent.core import logic
from fomaxent.core.world_space import Floats
from fomaxent.engines.limit.pair_columns import PairColumns
from fomaxent.engines.limit.symbolic_lowering import find_tolerance, is_marker
from fomaxent.engines.limit.table_program import TableProgram
from fomaxent.engines.limit.tolerance_schedule import ToleranceSchedule


def build_class_program(columns: PairColumns, share: Fraction, is_segregated: bool = False) -> TableProgram:
    """Return the program in which the first class has the proportion `share`. At 0 or 1, a class is infinitesimal."""
    shares = {block: Fraction(1, len(blocks)) for blocks in columns.blocks.values() for block in blocks}
    for mask, total in zip(columns.classes, (share, 1 - share), strict=True):
        inside = [block for block in shares if block & mask]
        shares |= dict.fromkeys(inside, (total or Fraction(1)) / len(inside))
    return TableProgram(columns, shares, columns.classes[int(share)] if share in (0, 1) else 0, is_segregated)


def compute_class_form(program: TableProgram) -> Floats:
    """Return Q such that the pairs have the log weight N² · aᵀQa / 2, where two classes have the proportions a."""
    columns = program.columns
    sides, form = columns.spaces[0].blocks, program.compute_log_partitions(0)
    left, right = ([next((i for i, x in enumerate(side) if x & mask), 0) for mask in columns.classes] for side in sides)
    chosen = form[np.ix_(left, right)]
    return chosen if columns.is_symmetric else chosen + chosen.T


def is_exactly_flat(program: TableProgram) -> bool:
    """Return whether pairs of blocks with equal total weights, to rounding, give no class any other factor.

    The loops must weigh the same, and no two tables be so close that their totals would hide the difference.
    """
    columns = program.columns
    logs = program.fit_tables(ToleranceSchedule())[2].log.reshape(-1, columns.spaces[0].shape[2])
    gaps = np.abs(logs - logs[0]).max(axis=1)
    loops = program.compute_log_partitions(1).diagonal() if columns.is_symmetric else np.zeros(1)
    return bool(np.ptp(loops) < 1e-9 and not ((gaps > 1e-10) & (gaps < 1e-3)).any())


def require_two_classes(columns: PairColumns, is_plain: bool) -> None:
    """Raise unless the entropy of the pairs can decide the proportions. The unary statements must be `is_plain`."""
    is_rate = all(x.in_mean and not any(find_tolerance(n) for _, n in x.terms) for x in columns.statements.statistics)
    if len(columns.classes) != 2:
        reason = f"they distinguish {len(columns.classes)} classes; the limit is 2"
    elif not is_rate:
        reason = "they are proportions or have tolerances; state them as exact rates, with `P(...)`"
    elif not is_plain:
        reason = "a propensity, a function, or a closed condition in a weight or statistic is linked to them"
    else:
        return
    parts = (*columns.statements.facts, *columns.statements.counts)
    symbols = {name for part in parts for name in logic.get_symbols(part) if not is_marker(name)}
    listed = ", ".join(f"`{name}`" for name in sorted(symbols - columns.statements.relations))
    raise columns.make_refusal(
        f"the statements about pairs depend on {listed}, whose proportions no statement fixes, and {reason}"
    )
