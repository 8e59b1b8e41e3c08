"""Constant folding and rewriting in the engine's normal form: the only quantifier is `Between`, and no term is nested.

A closed count binds x, y, ... in that order, so that alpha-equivalent counts compare equal.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

from fomaxent.core.logic import (
    FALSE,
    TRUE,
    Atom,
    Between,
    Compound,
    Count,
    Formula,
    Not,
    Truth,
    Variable,
    bound_sum,
    get_free_variables,
    get_operands,
    iter_leaves,
    make_not,
    map_subformulas,
    round_bounds,
    split_literal,
    substitute_terms,
)
from fomaxent.engines.lifted.budget import CompilationBudget

_REWRITE_STEPS = 0.02  # for each node
SMALL_THRESHOLD = 8  # a bound this close to 0 or to the maximum is compiled through its complement


def make_variable(index: int, sort: str) -> Variable:
    return Variable("xy"[index] if index < 2 else f"z{index}", sort)


def rename_variables(count: Count, outer: Sequence[Variable]) -> Count:
    """Return `count` with `outer` and then its own variables renamed to x, y, ..."""
    renaming = {v: make_variable(index, v.sort) for index, v in enumerate((*outer, *count.variables))}
    return Count(tuple(renaming[v] for v in count.variables), substitute_terms(count.body, renaming))


def find_unit_literals(facts: Iterable[object]) -> dict[Formula, Formula]:
    """Return the truth value of each atom that is among `facts`, or whose negation is."""
    literals = (split_literal(fact) for fact in facts if isinstance(fact, (Atom, Not)))
    return {atom: Truth(is_positive) for atom, is_positive in literals if isinstance(atom, Atom)}


def list_links(formula: Formula) -> list[set[Variable]]:
    """Return the variables of each atom that has several, outside quantified subformulas."""
    atoms = (part for part in iter_leaves(formula) if isinstance(part, Atom) and len(part.arguments) > 1)
    return [found for atom in atoms if len(found := {t for t in atom.arguments if isinstance(t, Variable)}) > 1]


class Simplifier:
    """A builder of simplified formulas over domains of the given `sizes`."""

    def __init__(self, sizes: Mapping[str, int], budget: CompilationBudget) -> None:
        self.sizes = sizes
        self.budget = budget

    def count_tuples(self, variables: Iterable[Variable]) -> int:
        return math.prod(self.sizes[v.sort] for v in variables)

    def normalize_count(self, variables: Sequence[Variable], body: Formula) -> tuple[int, Count]:
        """Return the count of `body` over `variables` as a multiplier and a count in which every variable occurs."""
        if not variables:
            return 1, Count((), body)
        free = get_free_variables(body)
        used = tuple(v for v in variables if v in free)
        multiplier = self.count_tuples(v for v in variables if v not in free)
        is_canonical = len(used) < len(free) or all(v == make_variable(index, v.sort) for index, v in enumerate(used))
        return multiplier, Count(used, body) if is_canonical else rename_variables(Count(used, body), ())

    def normalize_sum(self, terms: Iterable[tuple[int, Count]]) -> tuple[tuple[tuple[int, Count], ...], int]:
        """Return the sum of `terms` as distinct counts, the quantified ones first, and a constant."""
        merged: dict[Count, int] = {}
        for coefficient, written in terms:
            self.budget.steps += 3 * _REWRITE_STEPS
            multiplier, count = self.normalize_count(written.variables, written.body)
            merged[count] = merged.get(count, 0) + coefficient * multiplier
        constant = merged.pop(Count((), TRUE), 0)
        kept = ((c, count) for count, c in merged.items() if c and count.body != FALSE)
        return tuple(sorted(kept, key=lambda term: not term[1].variables)), constant

    def normalize_between(self, written: Iterable[tuple[int, Count]], low: int | None, high: int | None) -> Formula:
        """Return the formula `low` <= Σ terms <= `high`, without bounds that always hold."""
        terms, constant = self.normalize_sum(written)
        unit = math.gcd(*(c for c, _ in terms)) * (1 if terms[0][0] > 0 else -1) if terms else 1
        terms = tuple((c // unit, count) for c, count in terms)
        low, high = round_bounds(low, high, constant, unit)
        lower, upper = bound_sum(c * self.count_tuples(count.variables) for c, count in terms)
        min_sum, max_sum = lower if low is None else max(low, lower), upper if high is None else min(high, upper)
        if min_sum > max_sum or (min_sum, max_sum) == (lower, upper):
            return Truth(min_sum <= max_sum)
        if len(terms) == 1:
            count = terms[0][1]
            if not count.variables:
                return count.body if min_sum else make_not(count.body)
            nearest = min_sum or max_sum + 1
            if upper - nearest <= SMALL_THRESHOLD and nearest > upper / 2 + 1:
                terms = ((1, Count(count.variables, make_not(count.body))),)
                min_sum, max_sum = upper - max_sum, upper - min_sum
        return Between(terms, None if min_sum == lower else min_sum, None if max_sum == upper else max_sum)

    def rewrite_formula(self, formula: Formula, transform: Callable[[Formula], Formula | None]) -> Formula:
        """Return `formula` with each outermost subformula replaced for which `transform` does not return None."""
        self.budget.steps += _REWRITE_STEPS
        if (changed := transform(formula)) is not None:
            return changed
        if not isinstance(formula, Compound):
            return formula
        old = get_operands(formula)
        new = [self.rewrite_formula(operand, transform) for operand in old]
        if all(map(operator.is_, old, new, strict=True)):
            return formula
        if isinstance(formula, Between):
            terms = ((c, Count(count.variables, body)) for (c, count), body in zip(formula.terms, new, strict=True))
            return self.normalize_between(terms, formula.low, formula.high)
        operands = iter(new)
        return map_subformulas(formula, lambda _: next(operands))

    def substitute_atoms(self, formula: Formula, known: Mapping[Formula, Formula]) -> Formula:
        """Return `formula` with the atoms in `known` replaced by their values."""
        return self.rewrite_formula(formula, lambda part: None if isinstance(part, Compound) else known.get(part))
