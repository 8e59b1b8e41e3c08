"""The size of a grounding: its estimate from sizes alone, and the budget that refuses it."""

from collections.abc import Mapping, Sequence

from fomaxent.core.errors import DeclinedError, Position
from fomaxent.core.logic import (
    Apply,
    Atom,
    Count,
    Equal,
    Exists,
    ForAll,
    Member,
    Node,
    RowSet,
    Term,
    get_children,
    get_free_variables,
)
from fomaxent.core.problem import Vocabulary
from fomaxent.grounding.join import plan_join

MAX_STEPS = 6_000_000  # visits to a ground subformula in a circuit: some ten seconds, and under a gigabyte


class Budget:
    """A limit on the total size of the arrays of one grounding."""

    def __init__(self, limit: float = MAX_STEPS, unit: str = "steps", fix: str | None = None) -> None:
        self._limit, self._unit, self._fix = limit, unit, fix
        self._spent: float = 0

    def charge(self, amount: float, position: Position | None = None) -> None:
        """Add `amount`, before it is allocated. Raise `DeclinedError` if the total exceeds the limit."""
        self._spent += min(amount, 1e300)
        if self._spent > self._limit:
            message = f"grounding needs about {self._spent:.1e} {self._unit}; the limit is {self._limit:.2g}"
            raise DeclinedError(message, position, self._fix)


def _count_cases(terms: Sequence[Term], vocabulary: Vocabulary) -> float:
    """How many ways there are to give values to the functions in these terms."""
    ways = 1.0
    for term in terms:
        if isinstance(term, Apply):
            ways *= min(vocabulary.count_values(term.symbol), 1e30) * _count_cases(term.arguments, vocabulary)
    return ways


def estimate_steps(node: Node, vocabulary: Vocabulary, closed: Mapping[str, RowSet], times: float = 1) -> float:
    """About how many ground subformulas are visited in grounding the node `times` times. Reads sizes only."""
    if isinstance(node, Atom):
        return times * _count_cases(node.arguments, vocabulary)
    if isinstance(node, Member):
        return times * max(1, min(len(node.rows), _count_cases(node.arguments, vocabulary)))
    if isinstance(node, Equal):
        sides = [term for term in (node.left, node.right) if isinstance(term, Apply)]
        if len(sides) == 1:
            return times * _count_cases(sides[0].arguments, vocabulary)
        return times * (1 + sum(_count_cases((side,), vocabulary) for side in sides))
    if isinstance(node, (ForAll, Exists, Count)) and node.variables:
        distinct = min(times, vocabulary.count_tuples(get_free_variables(node)))
        return times + estimate_steps(
            node.body, vocabulary, closed, distinct * plan_join(node, vocabulary, closed).size
        )
    return times + sum(estimate_steps(child, vocabulary, closed, times) for child in get_children(node))
