"""Lowers beliefs to moment constraints: linear constraints on expected counts."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from types import MappingProxyType
from typing import Literal, NamedTuple

from fomaxent.core import logic
from fomaxent.core.logic import FALSE, ONE, TRUE, Count, Formula, Linear, Variable
from fomaxent.core.problem import Constraint
from fomaxent.language import syntax as s
from fomaxent.language.beliefs import check_probability
from fomaxent.language.constant_folding import make_division_error
from fomaxent.language.limits import check_magnitude
from fomaxent.language.signature import Signature, get_labels
from fomaxent.language.traversal import get_children, get_conjuncts, get_position, is_fixed, walk_tree
from fomaxent.lowering.count_algebra import scale_terms
from fomaxent.lowering.expressions import Lowerer, get_bounds
from fomaxent.lowering.symmetry import TRIVIAL_ORBIT, Classes, TupleOrbit, enumerate_related_orbits
from fomaxent.lowering.value_grid import Values, is_pointwise

Closures = Mapping[str, logic.RowSet]  # the true rows of each closed predicate

_NO_CLOSURES: Closures = MappingProxyType({})
_ZERO, _UNIT = Fraction(0), Fraction(1)


class AffineForm(NamedTuple):
    """An affine form in P and E terms: Σ coefficient · mean + constant."""

    means: list[tuple[Fraction, s.Mean]]
    constant: Fraction

    def scale_by(self, factor: Fraction | int) -> AffineForm:
        return AffineForm([(c * factor, mean) for c, mean in self.means], self.constant * factor)

    def subtract_form(self, other: AffineForm) -> AffineForm:
        return AffineForm(self.means + [(-c, mean) for c, mean in other.means], self.constant - other.constant)


def enumerate_instances(
    lowerer: Lowerer, belief: s.BeliefStatement, classes: Classes, closed: Closures = _NO_CLOSURES
) -> Iterator[TupleOrbit]:
    if not belief.variables:
        yield TRIVIAL_ORBIT
        return
    relations = list(_find_restrictions(lowerer, belief, closed))
    for instance in enumerate_related_orbits(belief.variables, relations, classes, belief.position):
        lowerer.charge_expansion(1)
        if belief.where is None or lowerer.evaluate_formula(belief.where, instance.representative):
            yield instance


def _find_restrictions(lowerer: Lowerer, belief: s.BeliefStatement, closed: Closures) -> Iterator[logic.Member]:
    """Yield relations that contain every instance: from an equation in `where`, or a closed predicate in the condition.

    Each individual in them is a singleton symmetry class, since it has a numeric value or is related to another.
    """
    for part in () if belief.where is None else get_conjuncts(belief.where):
        is_equation = (
            isinstance(part, s.Compare) and part.operator == "=" and all(map(is_pointwise, get_children(part)))
        )
        may_fail = any(isinstance(node, s.Divide) for node in walk_tree(part))  # another part may guard the divisor
        if is_equation and not may_fail and isinstance(solved := lowerer.lower_formula(part, {}), logic.Member):
            yield solved
    mean = next(iter(get_children(belief.body)), None)
    for part in get_conjuncts(mean.given) if isinstance(mean, s.Mean) and mean.given is not None else ():
        if not isinstance(part, logic.Atom) or part.symbol not in closed:
            continue
        if len(set(part.arguments) & set(belief.variables)) == len(part.arguments) > 1:
            yield logic.Member(part.arguments, closed[part.symbol])


def _build_affine_form(lowerer: Lowerer, node: s.Expression, values: Values) -> AffineForm:
    """One side of a belief, for one tuple of individuals."""
    if isinstance(node, s.Mean):
        return AffineForm([(_UNIT, node)], _ZERO)
    if not isinstance(node, s.ArithmeticNode) or is_fixed(node):
        return AffineForm([], lowerer.evaluate_number(node, values))
    forms = [_build_affine_form(lowerer, part, values) for part in get_children(node)]
    if isinstance(node, s.Add):
        return AffineForm(
            [mean for form in forms for mean in form.means], Fraction(sum(form.constant for form in forms))
        )
    if isinstance(node, s.Minus):
        return forms[0].scale_by(-1)
    if isinstance(node, s.Divide):
        if not forms[1].constant:
            raise make_division_error(node.position)
        return forms[0].scale_by(1 / forms[1].constant)
    *constants, varying = sorted(forms, key=lambda form: bool(form.means))
    factor = Fraction(1)
    for form in constants:
        factor = check_magnitude(factor * form.constant, node.position)
    return varying.scale_by(factor)


def get_instance_names(
    signature: Signature, belief: s.BeliefStatement, instance: TupleOrbit
) -> tuple[tuple[str, str], ...] | None:
    """Return the name of each variable of `belief` with that of its representative in `instance`."""
    if not belief.variables:
        return None
    shown = get_labels(signature, instance.representative.values())
    return tuple(zip((variable.name for variable in belief.variables), shown, strict=True))


def lower_belief(
    lowerer: Lowerer, belief: s.BeliefStatement, classes: Classes, closed: Closures = _NO_CLOSURES, index: int = -1
) -> Iterator[Constraint]:
    return lower_instances(lowerer, belief, enumerate_instances(lowerer, belief, classes, closed), index)


def lower_instances(
    lowerer: Lowerer, belief: s.BeliefStatement, instances: Iterable[TupleOrbit], index: int = -1
) -> Iterator[Constraint]:
    """Yield the constraints of `belief`, which is resolved statement number `index`, averaged over each orbit."""
    body = belief.body
    assert isinstance(body, s.Comparison)
    low, high = get_bounds(body)
    sides: list[tuple[s.Expression | None, Literal["lower", "upper"] | None]]
    sides = [(low, None)] if low is high else [(low, "lower"), (high, "upper")]
    written = [(node, side) for node, side in sides if node is not None]
    for instance in instances:
        left = _build_affine_form(lowerer, body.left, instance.representative)
        bounds = [(_build_affine_form(lowerer, x, instance.representative), x, side) for x, side in written]
        if isinstance(body.left, s.Probability) and not isinstance(body, s.Approx):
            for bound, node, _ in bounds:
                if not bound.means:
                    check_probability(bound.constant, get_position(node))
        if len(bounds) == 2 and bounds[0][0] == bounds[1][0]:
            bounds = [(*bounds[0][:2], None)]
        names = get_instance_names(lowerer.signature, belief, instance)
        for bound, _, side in bounds:
            difference = bound.subtract_form(left) if side == "lower" else left.subtract_form(bound)
            terms, total, condition = _lower_difference(lowerer, difference, instance)
            if belief.variables and condition is not None and condition.body == FALSE:
                continue
            number = None if bound.means else bound.constant
            slope = total if side == "lower" else scale_terms(-_UNIT, total)
            yield Constraint(
                terms, side is None, belief.position, slope, number, side, condition, names, instance.size, index
            )


def _lower_difference(lowerer: Lowerer, form: AffineForm, instance: TupleOrbit) -> tuple[Linear, Linear, Count | None]:
    """Return the terms of `form` multiplied by any condition, the multiplier of its constant, and that condition."""
    terms: list[tuple[Fraction | int, Count]] = []
    total: Linear = ((_UNIT, ONE),)
    condition = None
    for coefficient, mean in form.means:
        variables = instance.variables + mean.variables
        scale = Fraction(1, instance.size * lowerer.count_tuples(mean.variables)) if variables else _UNIT
        given = logic.make_and((instance.guard, lowerer.lower_formula(mean.given, instance.values)))
        if mean.given is not None:
            condition = lowerer.make_count(variables, given)
        if given == FALSE:
            return (), (), condition
        if isinstance(mean, s.Probability):
            event = lowerer.lower_formula(mean.body, instance.values)
            inner = _lower_frequency(lowerer, scale, variables, given, event)
            if len(form.means) == 1:  # the constant is spread over both outcomes, so that nothing cancels
                misses = _lower_frequency(lowerer, scale, variables, given, logic.make_not(event))
                return (
                    scale_terms(coefficient + form.constant, inner) + scale_terms(form.constant, misses),
                    inner + misses,
                    condition,
                )
        else:
            inner = scale_terms(
                scale, lowerer.sum_terms(variables, given, lowerer.lower_number(mean.body, instance.values))
            )
            if mean.given is not None:
                total = _lower_frequency(lowerer, scale, variables, given, TRUE)
        terms += scale_terms(coefficient, inner)
    return logic.make_linear([*terms, *scale_terms(form.constant, total)]), total, condition


def _lower_frequency(
    lowerer: Lowerer, scale: Fraction, variables: tuple[Variable, ...], given: Formula, event: Formula
) -> Linear:
    return tuple(lowerer.sum_terms(variables, given, [(scale, Count((), event))]))
