"""Lowers resolved formulas and numeric expressions to the core logic. A number becomes a linear sum of counts."""

import decimal
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any

from fomaxent.core import logic
from fomaxent.core.errors import InputError, IntractableError, Position
from fomaxent.core.logic import FALSE, ONE, TRUE, Count, Formula, Linear, Term, Variable, substitute_term
from fomaxent.language import syntax as s
from fomaxent.language import traversal
from fomaxent.language.constant_folding import make_division_error
from fomaxent.language.limits import (
    MAX_DIGITS,
    MAX_MODULAR_VALUES,
)
from fomaxent.language.signature import Signature
from fomaxent.lowering.count_algebra import CountAlgebra, Terms, get_constant, scale_terms
from fomaxent.lowering.fixed_counts import evaluate_count
from fomaxent.lowering.value_grid import ValueGrid, Values, get_numeric_terms, is_pointwise, require_integers

_LOGARITHM_DIGITS = 53  # 14 decimal places remain after multiplication by a count of 1e36 pairs
_NEGATED = {"!=": "=", "<": ">=", ">": "<="}  # each is the negation of the other


def get_bounds(node: s.Comparison) -> tuple[s.Expression | None, s.Expression | None]:
    """Return the lower and upper bound on the left side; for `!=`, `<` and `>`, those of the negated comparison."""
    if isinstance(node, s.Within):
        return node.low, node.high
    if isinstance(node, s.Approx):
        if node.width is None:
            raise InputError(
                "`~=` needs a tolerance over a finite domain", node.position, "add a width: `~= 0.5 +- 0.05`"
            )
        return s.Add((node.right, s.Minus(node.width)), position=node.position), s.Add(
            (node.right, node.width), position=node.position
        )
    relation = _NEGATED.get(node.operator, node.operator)
    return None if relation == "<=" else node.right, None if relation == ">=" else node.right


def compute_logarithm(factor: Fraction, position: Position | None, digits: int = _LOGARITHM_DIGITS) -> Fraction:
    """Return log(`factor`) to `digits` significant digits, or 0 if `factor` is 0."""
    if factor < 0:
        raise InputError(f"the factor in `log(...)` must not be negative, but is {float(factor):g}", position)
    quotient = decimal.Context(prec=2 * digits).divide(factor.numerator, factor.denominator)
    return Fraction(decimal.Context(prec=digits).ln(quotient)) if factor else factor


class Lowerer(CountAlgebra):
    """Lowers the formulas and the numbers of one statement or query, which nest in each other."""

    def __init__(self, signature: Signature, position: Position | None) -> None:
        super().__init__(signature, position)
        self._property_cache: dict[tuple[Callable[..., Any], int], tuple[Any, Any]] = {}
        self._number_cache: dict[tuple[int, tuple[Term | None, ...]], Linear] = {}

    def _get_cached(self, compute: Callable[[Any], Any], node: Any) -> Any:
        """Return `compute(node)`, memoised by identity. The cache holds `node`, so that its id is not reused."""
        key = (compute, id(node))
        if key not in self._property_cache:
            self._property_cache[key] = (compute(node), node)
        return self._property_cache[key][0]

    def _get_variable_split(self, node: s.Quantified | s.Aggregate) -> tuple[tuple[Variable, ...], ...]:
        """Return the variables that must be grounded, and those that stay quantified."""
        split: tuple[tuple[Variable, ...], ...] = self._get_cached(_split_variables, node)
        return split

    # Formulas

    def lower_formula(self, node: s.Expression | None, values: Values) -> Formula:
        if type(node) is logic.Atom:
            return (
                logic.Atom(node.symbol, tuple([substitute_term(x, values) for x in node.arguments])) if values else node
            )
        match node:
            case None:
                return TRUE
            case s.NotNode(body):
                return logic.make_not(self.lower_formula(body, values))
            case s.AndNode(parts):
                return logic.make_and(self.lower_formula(part, values) for part in parts)
            case s.OrNode(parts):
                return logic.make_or(self.lower_formula(part, values) for part in parts)
            case s.Implies(left, right):
                premise = self.lower_formula(left, values)
                return TRUE if premise == FALSE else logic.make_implies(premise, self.lower_formula(right, values))
            case s.IffNode(left, right):
                return logic.make_iff(self.lower_formula(left, values), self.lower_formula(right, values))
            case logic.Equal(left, right):
                return logic.make_equal(substitute_term(left, values), substitute_term(right, values))
            case logic.Member(arguments, rows):
                return logic.make_member(tuple([substitute_term(x, values) for x in arguments]), rows)
            case s.Quantified("exists!"):
                return logic.make_between(self._lower_count(node, values), 1, 1)
            case s.Quantified(kind, _, body):
                grounded, kept = self._get_variable_split(node)
                join, bind = (
                    (logic.make_and, logic.make_forall) if kind == "forall" else (logic.make_or, logic.make_exists)
                )
                return join(
                    [bind(kept, self.lower_formula(body, inner)) for inner in self.ground_variables(grounded, values)]
                )
            case s.Compare() | s.Within() | s.Approx():
                if values.keys().isdisjoint(
                    self._get_cached(traversal.list_variables, node)
                ):  # the same in each instance
                    holds: Formula = self._get_cached(self._lower_closed_comparison, node)
                else:
                    holds = self._lower_comparison(node, values)
                return logic.make_not(holds) if isinstance(node, s.Compare) and node.operator in _NEGATED else holds
        assert isinstance(node, logic.Truth)
        return node

    def evaluate_formula(self, node: s.Expression | None, values: Values) -> bool:
        """The truth of a formula that is the same in every world."""
        return evaluate_count(self.signature, Count((), self.lower_formula(node, values)), self.position) > 0

    def _lower_closed_comparison(self, node: s.Comparison) -> Formula:
        return self._lower_comparison(node, {})

    def _lower_comparison(self, node: s.Comparison, values: Values) -> Formula:
        low, high = self._get_cached(get_bounds, node)
        if self._get_cached(_is_pointwise_comparison, node):
            grid = ValueGrid(self.signature, traversal.get_children(node), values)
            if len(grid.terms) > 1 and low and low is high and (solved := grid.solve_equation(node.left, low)):
                return solved
            if grid.is_within_limits and (not grid.terms or self._should_tabulate(node, grid, values)):
                left = grid.evaluate_node(node.left)
                tests = (
                    test(left, grid.evaluate_node(x)) for test, x in ((operator.ge, low), (operator.le, high)) if x
                )
                return grid.mask_to_formula(math.prod(tests) > 0)
        low_terms, high_terms = (None if bound is None else self.lower_number(bound, values) for bound in (low, high))
        constants = [None if bound is None else get_constant(bound) for bound in (low_terms, high_terms)]
        has_constant_bounds = constants.count(None) == (low_terms, high_terms).count(None)
        if isinstance(node.left, s.Modulo) and has_constant_bounds:
            least, most = constants
            return logic.make_or(
                formula
                for remainder, formula in self._lower_remainders(node.left, values).items()
                if (least is None or least <= remainder) and (most is None or remainder <= most)
            )
        if isinstance(node.left, s.Proportion) and node.left.given is not None:
            hits, misses = (self._lower_count(node.left, values, is_negated) for is_negated in (False, True))

            def subtract_bound(bound: Linear) -> Terms:
                rest = logic.make_linear([(1, ONE), *scale_terms(-1, bound)])
                return [*self.multiply_terms(rest, hits), *self.multiply_terms(scale_terms(-1, bound), misses)]
        else:
            terms = self.lower_number(node.left, values)
            if has_constant_bounds:
                return logic.make_between(terms, *constants)

            def subtract_bound(bound: Linear) -> Terms:
                return [*terms, *scale_terms(-1, bound)]

        if low_terms is not None and low_terms == high_terms:
            return logic.make_between(subtract_bound(low_terms), 0, 0)
        above = TRUE if low_terms is None else logic.make_between(subtract_bound(low_terms), 0, None)
        return logic.make_and(
            (above, TRUE if high_terms is None else logic.make_between(subtract_bound(high_terms), None, 0))
        )

    def _should_tabulate(self, node: s.Comparison, grid: ValueGrid, values: Values) -> bool:
        """Return whether to list the satisfying tuples. A sum whose summands have different unknowns is shorter as a
        sum.
        """
        if sum(isinstance(term, logic.Apply) for term in grid.terms) == 0 or len(grid.terms) == 1:
            return True
        parts = (part for side in traversal.get_children(node) for part in _get_summands(side))
        return any(len(ValueGrid(self.signature, [part], values).terms) == len(grid.terms) for part in parts)

    # Numbers

    def evaluate_number(self, node: s.Expression, values: Values) -> Fraction:
        """The value of a number that is the same in every world."""
        if isinstance(node, s.Number):
            return node.value
        if self._get_cached(is_pointwise, node):
            return Fraction(ValueGrid(self.signature, (), values).evaluate_node(node))
        terms = self.lower_number(node, values)
        return Fraction(sum(c * evaluate_count(self.signature, count, self.position) for c, count in terms))

    def lower_number(self, node: s.Expression, values: Values) -> Linear:
        if isinstance(node, s.Number):
            return ((node.value, ONE),) if node.value else ()
        key = (id(node), tuple([values.get(variable) for variable in self._get_cached(traversal.list_variables, node)]))
        if key not in self._number_cache:
            self._number_cache[key] = logic.make_linear(self._lower_uncached(node, values))
            common = 1
            for coefficient, _ in self._number_cache[key]:
                common = math.lcm(common, coefficient.denominator)
                if common.bit_length() > 10 * MAX_DIGITS:
                    message = f"the fractions here have a common denominator past the limit of {3 * MAX_DIGITS} digits"
                    raise IntractableError(message, self.position, "put them in a table, as decimals")
        return self._number_cache[key]

    def _lower_uncached(self, node: s.Expression, values: Values) -> Terms:
        match node:
            case s.Add(parts):
                return [term for part in parts for term in self.lower_number(part, values)]
            case s.Minus(body):
                return scale_terms(-1, self.lower_number(body, values))
            case s.Logarithm(body):
                return [(compute_logarithm(self.evaluate_number(body, values), node.position), ONE)]
            case s.CountNode():
                return self._lower_count(node, values)
            case s.Proportion():
                return scale_terms(
                    Fraction(1, self.count_tuples(traversal.get_resolved_variables(node.variables))),
                    self._lower_count(node, values),
                )
            case s.SumNode(_, body, given):
                grounded, kept = self._get_variable_split(node)
                guards = (
                    (inner, self.lower_formula(given, inner)) for inner in self.ground_variables(grounded, values)
                )
                return [
                    t
                    for x, guard in guards
                    if guard != FALSE
                    for t in self.sum_terms(kept, guard, self.lower_number(body, x))
                ]
            case s.Multiply(parts) if not self._get_cached(is_pointwise, node):
                pointwise, others = self._get_cached(_split_factors, node)
                factors = [self.lower_number(part, values) for part in (pointwise, *others)]
                self.charge_expansion(math.prod(map(len, factors)) - 1)
                return reduce(self.multiply_terms, factors)
            case s.Divide(left, right) if not self._get_cached(is_pointwise, node):
                return self.multiply_terms(self.lower_number(left, values), self._lower_reciprocal(node, right, values))
        grid = ValueGrid(self.signature, [node], values)
        if isinstance(node, s.Modulo) and not (self._get_cached(is_pointwise, node) and grid.is_within_limits):
            return [(r, Count((), formula)) for r, formula in self._lower_remainders(node, values).items()]
        terms = grid.to_indicators(grid.evaluate_node(node))
        self._expansion_size += len(terms) - 1
        self.charge_expansion(0)
        return terms

    def _lower_remainders(self, node: s.Modulo, values: Values) -> dict[int, Formula]:
        """Return, for each remainder, a disjunction of equations for the dividend's values that leave it."""
        modulus, dividend = int(self.evaluate_number(node.right, values)), self.lower_number(node.left, values)
        require_integers((c for c, _ in dividend), node)
        offset = sum(int(c) for c, count in dividend if count == ONE)
        terms = logic.make_linear((c % modulus, count) for c, count in dividend if count != ONE)
        integers, unit = logic.scale_to_integers(terms)
        if (maximum := sum(c * self.count_tuples(count.variables) for c, count in integers)) > MAX_MODULAR_VALUES:
            message = f"the left side of `mod` ranges up to {maximum:,}; the limit is {MAX_MODULAR_VALUES:,}"
            raise IntractableError(message, node.position)
        self.charge_expansion(maximum)
        equations: dict[int, list[Formula]] = {}
        for value in range(maximum + 1):
            equation = logic.Between(integers, value, value) if integers else TRUE
            equations.setdefault((offset + value * int(unit)) % modulus, []).append(equation)
        return {remainder: logic.make_or(own) for remainder, own in equations.items()}

    def _lower_reciprocal(self, node: s.Divide, divisor: s.Expression, values: Values) -> Linear:
        if self._get_cached(is_pointwise, divisor):
            return self.lower_number(s.Divide(s.Number(Fraction(1)), divisor, position=node.position), values)
        if any(
            logic.get_symbols(count) or logic.get_free_variables(count)
            for _, count in self.lower_number(divisor, values)
        ):
            fix = "multiply both sides by it; for `count[x](f and g) / count[x](g)`, write `prop[x](f | g)`"
            raise InputError("a count or a sum that varies cannot be a divisor", node.position, fix)
        if not (value := self.evaluate_number(divisor, values)):
            raise make_division_error(node.position)
        return ((1 / value, ONE),)

    def _lower_count(
        self, node: s.Quantified | s.CountNode | s.Proportion, values: Values, is_negated: bool = False
    ) -> Linear:
        """How many tuples satisfy the node's body, or its negation, together with any condition."""
        grounded, kept = self._get_variable_split(node)
        terms: list[tuple[Fraction | int, Count]] = []
        for inner in self.ground_variables(grounded, values):
            if (given := self.lower_formula(getattr(node, "given", None), inner)) != FALSE:
                body = self.lower_formula(node.body, inner)
                terms += self.sum_terms(kept, given, [(1, Count((), logic.make_not(body) if is_negated else body))])
        return logic.make_linear(terms)


def _split_variables(node: s.Quantified | s.Aggregate) -> tuple[tuple[Variable, ...], ...]:
    """A variable is grounded if it gives a number to a sum, or to a comparison that varies by world.

    A comparison that is the same in every world becomes a `Member` on the variable instead.
    """
    users = [
        part for part in traversal.walk_tree(node) if isinstance(part, s.Comparison) and not traversal.is_fixed(part)
    ]
    numbers = {term for user in users + [node.body] * isinstance(node, s.SumNode) for term in get_numeric_terms(user)}
    bound = traversal.get_resolved_variables(node.variables)
    return tuple(v for v in bound if v in numbers), tuple(v for v in bound if v not in numbers)


def _is_pointwise_comparison(node: s.Comparison) -> bool:
    return all(map(is_pointwise, traversal.get_children(node)))


def _get_summands(node: s.Expression) -> list[s.Expression]:
    return (
        [x for part in traversal.get_children(node) for x in _get_summands(part)]
        if isinstance(node, (s.Add, s.Minus))
        else [node]
    )


def _split_factors(node: s.Multiply) -> tuple[s.Expression, list[s.Expression]]:
    """The product of the pointwise factors, and the others."""
    pointwise = s.Multiply(tuple(filter(is_pointwise, node.parts)), position=node.position)
    return pointwise, [part for part in node.parts if not is_pointwise(part)]
