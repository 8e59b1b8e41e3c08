"""Chooses the factorisation of some facts and counts, and its variable elimination order."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from fomaxent.core.errors import DeclinedError
from fomaxent.engines.compile.elimination_order import EliminationOrder, find_order
from fomaxent.engines.compile.sparse.factorization import Factorization
from fomaxent.engines.compile.sparse.junction_tree import MAX_LISTED, JunctionTree
from fomaxent.engines.compile.sparse.relation import KEY_BITS
from fomaxent.engines.compile.sparse.tables import FactorTable

# The most rows of one gate's table, in the order tried. Small tables suit counts that cross, such as the rows and
# columns of a permutation; large ones suit many gates over the same few variables.
_TABLE_ROW_LIMITS = (2**12, 2**4, 2**22)
_ACCEPTABLE_ROWS = 200_000  # rows


class EliminationPlan(NamedTuple):
    factorization: Factorization
    order: EliminationOrder
    given: Sequence[FactorTable]
    rows: float  # at most; facts and sums may leave far fewer

    @property
    def budget(self) -> int:
        """The rows worth listing. Facts seldom prune a vast table enough, so that try is kept short."""
        has_sums = bool(self.factorization.sums)
        return MAX_LISTED if has_sums or self.rows <= 10 * MAX_LISTED else MAX_LISTED // 5

    def build_tree(self, budget: int | None = None) -> JunctionTree:
        return JunctionTree(self.factorization, self.order.variables, budget or self.budget, self.given)


def plan_elimination(
    factorize: Callable[[int], Factorization],
    get_context: Callable[[Factorization], tuple[Sequence[FactorTable], Sequence[int]]],
    passes: float = 1,
    hint: Mapping[int, int] | None = None,
) -> EliminationPlan:
    """Return the cheapest of a few plans. `get_context` gives the tables and variables to join with a factorisation."""
    plans: list[EliminationPlan] = []
    for limit in _TABLE_ROW_LIMITS:
        if plans:
            first = plans[0].factorization
            if min(plan.rows for plan in plans) <= _ACCEPTABLE_ROWS:
                break
            if first.max_gate_rows <= limit < first.limit or (limit > first.limit and not first.gate_of):
                continue
        factorization = factorize(limit)
        given, variables = get_context(factorization)
        scopes = [*factorization.list_scopes(), *(table.scope for table in given), *zip(variables)]
        max_bits = KEY_BITS if _may_be_sparse(factorization, given) else math.log2(MAX_LISTED)
        order = find_order(scopes, factorization.get_log2_size, max_bits, passes, hint)
        plans.append(EliminationPlan(factorization, order, given, order.rows + factorization.cells))
    best = min(plans, key=lambda plan: plan.rows)
    if best.rows == math.inf:
        bits = min(plan.order.max_clique_log2_size for plan in plans)
        raise DeclinedError(
            f"the variables are too densely linked: every elimination order tried has a table of "
            f"2^{bits:.0f} rows; the limit is 2^{max_bits:.0f}"
        )
    return best


def _may_be_sparse(factorization: Factorization, given: Sequence[FactorTable]) -> bool:
    """Whether facts, sums or unread values may leave a table far smaller than the product of its columns."""
    return (
        any(group.facts or total is not None for (_, total), group in factorization.groups.items())
        or any(factorization.get_range_size(variable) > 4 for scope, _ in factorization.groups for variable in scope)
        or any(table.relation.keys is not None or any(table.digits) for table in given)
    )
