"""Shannon expansion of a count on the variables outside it, which reduces a monadic count to counts of one variable."""

from collections.abc import Collection, Iterator
from itertools import product

from fomaxent.core import logic
from fomaxent.core.logic import (
    FALSE,
    TRUE,
    Count,
    Equal,
    Formula,
    Member,
    Variable,
    get_free_variables,
    get_operands,
    is_quantified,
    make_and,
    make_not,
    substitute_terms,
)
from fomaxent.engines.lifted.simplifier import Simplifier


def eliminate_equalities(count: Count, outer: Collection[Variable]) -> Iterator[tuple[int, Count]]:
    """Yield `count` as a signed sum of counts in which no bound variable is compared with one in `outer`."""
    for node in logic.walk_tree(count.body):
        if isinstance(node, Equal):
            bound = [v for v in count.variables if v in (node.left, node.right)]
            other = [v for v in outer if v in (node.left, node.right)]
            if bound and other:
                equations = Equal(bound[0], other[0]), Equal(other[0], bound[0])
                distinct_body = logic.substitute_truths(count.body, dict.fromkeys(equations, FALSE))
                rest = tuple(v for v in count.variables if v != bound[0])
                at_other = {bound[0]: other[0]}
                yield from eliminate_equalities(Count(count.variables, distinct_body), outer)
                for sign, body in ((1, count.body), (-1, distinct_body)):
                    for c, part in eliminate_equalities(Count(rest, substitute_terms(body, at_other)), outer):
                        yield sign * c, part
                return
    yield 1, count


def find_outer_subformula(formula: Formula, bound: Collection[Variable], outer: Collection[Variable]) -> Formula | None:
    """Return a maximal subformula that mentions a variable in `outer` and none in `bound`, or None."""
    free = get_free_variables(formula)
    if not any(v in outer for v in free):
        return None
    if not any(v in bound for v in free):
        return logic.split_literal(formula)[0]
    return next(filter(None, (find_outer_subformula(operand, bound, outer) for operand in get_operands(formula))), None)


def condition_count(simplifier: Simplifier, count: Count, part: Formula, truth: Formula) -> Count:
    def replace_part(other: Formula) -> Formula | None:
        if (
            isinstance(part, Member)
            and isinstance(other, Member)
            and (truth, other.arguments) == (TRUE, part.arguments)
        ):
            return TRUE if part.rows <= other.rows else FALSE if part.rows.isdisjoint(other.rows) else other
        return truth if other == part else other if is_quantified(other) else None

    return Count(count.variables, simplifier.rewrite_formula(count.body, replace_part))


def expand_to_polynomial(simplifier: Simplifier, count: Count) -> list[tuple[int, tuple[Count, ...]]]:
    """Return a closed monadic `count` as Σ coefficient · Π counts of one variable."""
    simplifier.budget.spend_steps(1)
    times, count = simplifier.normalize_count(count.variables, count.body)
    if len(count.variables) <= 1:
        return [] if count.body == FALSE else [(times, (count,) if count.variables else ())]
    first = Variable("#first", count.variables[0].sort)
    rest = Count(count.variables[1:], substitute_terms(count.body, {count.variables[0]: first}))
    cases: list[tuple[int, Formula, Count]] = [(c * times, TRUE, n) for c, n in eliminate_equalities(rest, [first])]
    terms = []
    while cases:
        c, condition, inner = cases.pop()
        if (part := find_outer_subformula(inner.body, inner.variables, [first])) is not None:
            for truth, literal in ((TRUE, part), (FALSE, make_not(part))):
                cases.append((c, make_and((condition, literal)), condition_count(simplifier, inner, part, truth)))
            continue
        for (one, these), (other, those) in product(
            *(expand_to_polynomial(simplifier, n) for n in (Count((first,), condition), inner))
        ):
            terms.append((c * one * other, these + those))
    return terms
