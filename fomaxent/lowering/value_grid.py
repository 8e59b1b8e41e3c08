"""Vectorised exact arithmetic on numbers, tables and integer-valued terms, over all values of the terms."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from fomaxent.core import logic
from fomaxent.core.errors import InputError, IntractableError
from fomaxent.core.logic import Formula, Individual, Term, Variable, make_one_of, substitute_term
from fomaxent.language import syntax as s
from fomaxent.language.constant_folding import apply_arithmetic
from fomaxent.language.limits import MAX_CASES, check_magnitude
from fomaxent.language.signature import Signature, get_finite_size
from fomaxent.language.traversal import get_children, get_position, walk_tree

Values = Mapping[Variable, Term]

_UNIT = Fraction(1)
_MIN_JOINED_CASES = 10_000
_POINTWISE = s.Number | s.Placeholder | s.TermValue | s.Lookup | s.ArithmeticNode | s.Modulo | Term


def is_pointwise(node: s.Expression) -> bool:
    """Return whether the values of its terms determine `node`: it contains no count, sum or probability."""
    return all(isinstance(part, _POINTWISE) for part in walk_tree(node))


def get_numeric_terms(node: s.Expression) -> list[Term]:
    """Return the terms in `node` that denote a number or index a table."""
    terms: list[Term] = []
    for part in walk_tree(node):
        terms += (part.term,) if isinstance(part, s.TermValue) else part.arguments if isinstance(part, s.Lookup) else ()
    return terms


def make_placeholder_error(node: s.Placeholder) -> InputError:
    if node.is_implicit:
        fix = "put its weight before it, or end it with a full stop to make it hard"
        return InputError("this formula has no weight", node.position, fix)
    fix = "write a number here, or fill the template from data with `fomaxent learn`"
    return InputError("this number is left open, so the base is a template", node.position, fix)


def require_integers(numbers: Iterable[Fraction | int], node: s.Modulo) -> None:
    """Raise `InputError` unless all `numbers`, the values or coefficients of the dividend of `node`, are integers."""
    for number in numbers:
        if number.denominator != 1:
            raise InputError(
                f"`mod` needs an integer, but its left side has the value or coefficient {number}", node.position
            )


class ValueGrid:
    """The Cartesian product of the values of the unknown terms. Arrays have one axis per term, and exact entries."""

    def __init__(self, signature: Signature, nodes: Sequence[s.Expression], values: Values) -> None:
        self._signature = signature
        self._values = values
        terms = (substitute_term(term, values) for node in nodes for term in get_numeric_terms(node))
        self.terms = tuple(dict.fromkeys(term for term in terms if not isinstance(term, Individual)))
        self._sorts = [signature.get_sort(term) for term in self.terms]
        self._shape = tuple(map(get_finite_size, self._sorts))
        # Numpy's arrays have at most 32 axes, in some of its functions.
        self.is_within_limits = math.prod(self._shape) <= MAX_CASES and len(self._shape) <= 32

    def evaluate_node(self, node: s.Expression) -> Any:
        """An int or a Fraction, or an array of them."""
        if not self.is_within_limits:
            message = f"the terms here have more than {MAX_CASES:,} combinations of values, which is the limit"
            raise IntractableError(message, get_position(node), "use smaller domains, or fewer terms in one product")
        match node:
            case s.Number(value):
                return value.numerator if value.denominator == 1 else value
            case s.TermValue(term):
                return self._gather_entries((term,), lambda row: (self._signature.get_sort(term).values or ())[row[0]])
            case s.Lookup(table, arguments):
                return self._gather_entries(arguments, self._signature.tables[table].entries.__getitem__)
            case s.Add() | s.Minus() | s.Multiply() | s.Divide():
                operands = list(map(self.evaluate_node, get_children(node))) or [int(isinstance(node, s.Multiply))]
                if isinstance(node, s.Divide):  # a quotient of two integers would be a float
                    operands[0] = _UNIT * operands[0]
                try:
                    return apply_arithmetic(node, operands, _check_magnitudes)
                except ZeroDivisionError:
                    message = "this divides by zero" + ", for some values of its terms" * bool(self.terms)
                    raise InputError(message, node.position) from None
            case s.Modulo(left, right):
                dividend = self.evaluate_node(left)
                require_integers(getattr(dividend, "flat", [dividend]), node)
                return dividend % self.evaluate_node(right)
        assert isinstance(node, s.Placeholder)
        raise make_placeholder_error(node)

    def _gather_entries(self, written: Sequence[Term], get_entry: Any) -> Any:
        terms = [substitute_term(term, self._values) for term in written]
        known = tuple([term.index for term in terms if isinstance(term, Individual)])
        if len(known) == len(terms):
            return get_entry(known)
        import numpy as np

        axes = np.indices(self._shape, sparse=True)
        indices = [term.index if isinstance(term, Individual) else axes[self.terms.index(term)] for term in terms]
        return np.frompyfunc(lambda *row: get_entry(row), len(terms), 1)(*indices)

    def mask_to_formula(self, mask: Any) -> Formula:
        """Return the formula that is true exactly at the grid points where `mask` is."""
        if not self.terms:
            return logic.Truth(bool(mask))
        import numpy as np

        mask = np.broadcast_to(mask, self._shape)
        is_mostly_true = 2 * np.count_nonzero(mask) > mask.size
        membership = self._make_membership(list(map(tuple, np.argwhere(mask != is_mostly_true).tolist())))
        return logic.make_not(membership) if is_mostly_true else membership

    def to_indicators(self, numbers: Any) -> list[tuple[Fraction | int, logic.Count]]:
        """The numbers as a sum of indicators, one for each value."""
        if not self.terms:
            return [(numbers, logic.ONE)]
        groups = self._group_points(numbers)
        return [
            (value, logic.Count((), self._make_membership(rows) if len(groups) > 1 else logic.TRUE))
            for value, rows in groups.items()
        ]

    def _group_points(self, numbers: Any) -> dict[Fraction | int, list[tuple[int, ...]]]:
        import numpy as np

        groups: dict[Fraction | int, list[tuple[int, ...]]] = {}
        for row, value in np.ndenumerate(np.broadcast_to(numbers, self._shape)):
            groups.setdefault(value, []).append(row)
        return groups

    def solve_equation(self, left: s.Expression, right: s.Expression) -> Formula | None:
        """Return `left = right` by a hash join, if the grid is large and the sides have different variables."""
        first, second = grids = [ValueGrid(self._signature, [side], self._values) for side in (left, right)]
        if math.prod(self._shape) < _MIN_JOINED_CASES or first.terms + second.terms != self.terms:
            return None
        if not all(x.terms and x.is_within_limits for x in grids) or not all(
            isinstance(x, Variable) for x in self.terms
        ):
            return None
        heads, tails = first._group_points(first.evaluate_node(left)), second._group_points(second.evaluate_node(right))
        if sum(len(rows) * len(tails.get(value, ())) for value, rows in heads.items()) > MAX_CASES:
            return None
        return self._make_membership(
            [x + y for value, rows in heads.items() for x in rows for y in tails.get(value, ())]
        )

    def _make_membership(self, rows: list[tuple[int, ...]]) -> Formula:
        return make_one_of(self.terms, [sort.name for sort in self._sorts], frozenset(rows))


def _check_magnitudes(numbers: Any, node: s.Node) -> Any:
    if not isinstance(node, s.Add):  # a sum grows too slowly to be worth a pass over the array
        check_magnitude(numbers if isinstance(numbers, (int, Fraction)) else abs(numbers).max(), node.position)
    return numbers
