"""The probability of a query that spans several components, from limits within each one.

The components are independent, so the probabilities of their outcomes multiply. Only limits are multiplied, so the
condition must keep a positive one.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import count

from fomaxent.core import logic
from fomaxent.core.logic import Formula
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.statements import LimitComponents

_MAX_CASES = 33  # of the condition and of the event together
_MIN_CONDITION_PROBABILITY = 1e-4  # which keeps the error of the quotient below that of a limit


def compute_conditional(
    components: LimitComponents, event: Formula, given: Formula, compute_limit: Callable[[Formula], float]
) -> float:
    """Return P(`event` | `given`), where `compute_limit` returns the probability of a formula in one component."""
    compute_limit, case_numbers = cache(compute_limit), count(1)

    def sum_cases(formula: Formula) -> float:
        total = 0.0
        for literals, (is_true,) in logic.iter_cases([formula]):
            if next(case_numbers) > _MAX_CASES:
                raise make_refusal(f"the query's components have more than {_MAX_CASES} joint outcomes, the limit")
            by_key: dict[int | str, list[Formula]] = {}
            for literal in literals:
                if len(keys := components.list_keys([literal])) != 1:
                    raise make_refusal("a quantified formula or an equation in the query is not within one component")
                by_key.setdefault(keys[0], []).append(literal)
            if is_true:
                total += math.prod(compute_limit(logic.make_and(parts)) for parts in by_key.values())
        return total

    if (total := sum_cases(given)) < _MIN_CONDITION_PROBABILITY:
        raise make_refusal("the condition spans several components, and its probability tends to 0")
    return sum_cases(logic.make_and((given, event))) / total
