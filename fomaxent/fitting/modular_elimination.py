"""Linear equations modulo a prime, which decide exact linear questions without growing integers."""

import random
from collections.abc import Iterable
from functools import cache

type Equation = dict[int, int]  # the coefficient of each unknown in a sum that is 0

PRIME = 2**62 - 57


def sample_null_vector(equations: Iterable[Equation], unknown_count: int, max_operations: int) -> list[int] | None:
    """Return a random solution of `equations` modulo `PRIME`, or None after `max_operations` updates of an entry."""
    from flint import nmod

    from fomaxent.fitting.sparse_elimination import SparseElimination

    def charge_pivot(update_count: int) -> bool:
        nonlocal max_operations
        max_operations -= update_count
        return max_operations >= 0

    to_residue = cache(lambda value: nmod(value, PRIME))  # most coefficients are 1 or -1
    # The equations are the columns, so a solution is a combination of the rows that vanishes.
    columns = ({i: x for i, value in equation.items() if (x := to_residue(value))} for equation in equations)
    elimination = SparseElimination(dict(enumerate(columns)))
    if not elimination.eliminate_pivots(charge_pivot):
        return None
    one, rng, pivots = to_residue(1), random.Random(0), {step.row_index for step in elimination.steps}
    free = {i: one * rng.getrandbits(60) for i in range(unknown_count) if i not in pivots}
    solution = elimination.substitute_back(free, {})
    return [int(solution.get(i, 0)) for i in range(unknown_count)]
