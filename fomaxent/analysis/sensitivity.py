"""How an answer moves with every number of a base at once, by implicit differentiation of the fit.

With g the answer's gradient in θ, C the binding constraints and Σ the features' covariance, one linear solve gives
s = (CΣCᵀ)⁻¹Cg. Then r = g - ΣCᵀs is the gradient with the beliefs held, which is the derivative in the weights. A
belief's number moves its right-hand side, which s prices, and its coefficients, which r does.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fomaxent.core import logic
from fomaxent.core.logic import ONE, Count, Propensity
from fomaxent.core.problem import Constraint, Weight
from fomaxent.core.question import Expectation, Scalar, fold_scalar
from fomaxent.core.world_space import Floats, Mask, Moments
from fomaxent.engines.components import merge_components
from fomaxent.fitting.fit import Fit, is_one_signed
from fomaxent.model import Component, WorldModel
from fomaxent.model.weighted_sum import WeightedSum

_TIGHT = 1e-10  # of a constraint's scale: an inequality this near to its bound is at it
_ROUNDING = 1e-11  # of the terms of a derivative, or of the answer: what is left of a zero


class StatementEffect(NamedTuple):
    """What one constraint or weight does in the model."""

    cause: Constraint | Weight
    multiplier: float  # infinite for a belief of 0 or 1
    derivative: float | None  # of the answer in the number; None where it has none
    log_odds_sensitivity: float  # roughly how far the answer moves when the odds that it sets change by a factor of e


def compute_effects(model: WorldModel, question: Scalar, components: Sequence[Component]) -> list[StatementEffect]:
    """The effect of every constraint and weight of `components` on a question whose answer is defined."""
    fitted = [component for component in components if not component.is_unconstrained]
    features = [count for component in fitted for count in component.job.features]
    if not features:
        return []
    value, gradient = _compute_gradient(model, question, components, features)
    pieces = np.split(gradient, np.cumsum([len(component.job.features) for component in fitted])[:-1])
    return [
        effect
        for component, piece in zip(fitted, pieces, strict=True)
        for effect in _iter_component_effects(component, piece, abs(value))
    ]


def _compute_gradient(
    model: WorldModel, scalar: Scalar, components: Sequence[Component], features: list[Count]
) -> tuple[float, Floats]:
    """The value, and its gradient in the features' parameters."""

    def differentiate_leaf(leaf: Expectation | Fraction) -> tuple[float, Floats]:
        if isinstance(leaf, Expectation):
            return _compute_ratio_gradient(model, leaf, components, features)
        return float(leaf), np.zeros(len(features))

    return fold_scalar(scalar, differentiate_leaf, _apply_chain_rule)


def _apply_chain_rule(operator: str, left: tuple[float, Floats], right: tuple[float, Floats]) -> tuple[float, Floats]:
    (a, da), (b, db) = left, right
    if operator == "*":
        return a * b, da * b + a * db
    if operator == "/":
        return a / b, (da - a / b * db) / b
    return (a + b, da + db) if operator == "+" else (a - b, da - db)


def _compute_ratio_gradient(
    model: WorldModel, ratio: Expectation, components: Sequence[Component], features: list[Count]
) -> tuple[float, Floats]:
    """The covariance with every feature, given the condition, from one Jacobian product of a space that has both."""
    problem = merge_components([component.to_weighted_problem() for component in components])
    conditions = [ratio.given, *(fact.formula for fact in model.observations)]
    known = problem.vocabulary.symbols.keys()
    facts = (f for one in conditions for f in logic.get_conjuncts(one) if known >= set(logic.get_symbols(f)))
    sides = (ratio.numerator, ratio.denominator)
    counts = [*features, *(count for side in sides for _, count in side if count.body != logic.FALSE)]
    worlds = WeightedSum(problem.with_facts(facts), model.options.engine, counts)
    directions = worlds.job.build_coefficients(sides).toarray()

    def differentiate_ratio(moments: Moments) -> tuple[float, Floats]:
        means = np.exp(moments.log_means)
        top, bottom = means @ directions
        direction = (directions[:, :1] - top / bottom * directions[:, 1:]) / bottom
        gradient = moments.compute_jacobian_product(direction)[:, 0] * means
        return float(top / bottom), gradient[[worlds.job.feature_indices[count] for count in features]]

    return worlds.evaluate_moments(differentiate_ratio)


def _iter_component_effects(component: Component, gradient: Floats, size: float) -> Iterator[StatementEffect]:
    fit, constraints, index_by_count = component.fit, component.stated.constraints, component.job.feature_indices
    means = np.exp(fit.moments.log_means)
    matrix = component.job.build_coefficients([constraint.terms for constraint in constraints]).T
    scales = abs(matrix) @ means

    def multiply_covariance(combination: Floats) -> Floats:
        return np.asarray(fit.moments.compute_jacobian_product((matrix.T @ combination)[:, None])[:, 0] * means)

    prices = fit.compute_sensitivity(gradient)
    moved = multiply_covariance(prices)
    reduced_gradient = np.where(abs(gradient - moved) > _ROUNDING * (abs(gradient) + abs(moved)), gradient - moved, 0)
    equalities = np.array([constraint.equality for constraint in constraints], dtype=bool)
    tight = equalities | (abs(matrix @ means) <= _TIGHT * scales)
    widths = np.zeros(len(constraints))  # each tight constraint's largest coefficient
    rows, columns = matrix.tocoo().coords
    np.maximum.at(widths, rows, abs(matrix.data) * (means[columns] > 0) * tight[rows])
    is_dependent, has_kink = _find_nondifferentiable(fit, equalities, widths, multiply_covariance)

    def is_smooth(count: Count, multiplier: float) -> bool:
        return count == ONE or (count in index_by_count and not (multiplier and has_kink[index_by_count[count]]))

    for i, constraint in enumerate(constraints):
        multiplier, log_odds_sensitivity = float(fit.multipliers[i]), float(abs(prices[i]) * scales[i])
        derivative = None
        signs = {coefficient > 0 for coefficient, _ in constraint.terms}
        if is_one_signed(constraint):
            multiplier = -math.inf if True in signs else math.inf
        elif not tight[i] or (constraint.condition and not scales[i] and len(signs) == 2):  # slack, or skipped
            derivative = 0.0
        elif (
            constraint.slope
            and not is_dependent[i]
            and all(is_smooth(count, multiplier) for _, count in constraint.slope)
        ):
            slope = [(float(c), index_by_count.get(count)) for c, count in constraint.slope]
            mass = sum(c * (1 if j is None else means[j]) for c, j in slope)
            terms = (multiplier * sum(c * reduced_gradient[j] for c, j in slope if j is not None), -prices[i] * mass)
            is_zero = abs(sum(terms)) * scales[i] <= _ROUNDING * size * abs(mass)
            derivative = 0.0 if is_zero else float(sum(terms))
        yield StatementEffect(constraint, multiplier, derivative, log_odds_sensitivity)
    for weight in component.stated.weights:
        if isinstance(weight.count, Propensity):  # like a fact, it has no number to vary
            continue
        j = index_by_count[weight.count]
        derivative = (
            None if has_kink[j] else float(reduced_gradient[j]) if abs(reduced_gradient[j]) > _ROUNDING * size else 0.0
        )
        yield StatementEffect(
            weight, float(weight.value), derivative, float(abs(reduced_gradient[j] * float(weight.value)))
        )


def _find_nondifferentiable(
    fit: Fit, equalities: Mask, widths: Floats, covariance: Callable[[Floats], Floats]
) -> tuple[Mask, Mask]:
    """The constraints, and the features' weights, in which the model has no derivative.

    A constraint that others imply cannot move alone. An inequality that is at its bound with no weight makes a
    corner for whatever would move it. Either shows as a combination of tight constraints that the solve does not
    give back.
    """
    weakly_active = ~equalities & (widths > 0) & (abs(fit.multipliers) * widths < _TIGHT)
    if fit.multipliers[weakly_active].any():  # rounding has given it a weight, so the solve sees just one side
        return np.ones(len(widths), dtype=bool), np.ones(len(fit.theta), dtype=bool)
    probe = np.divide(np.random.default_rng(0).uniform(1, 2, len(widths)), widths, out=0 * widths, where=widths > 0)
    probe_error = fit.compute_sensitivity(covariance(probe)) - probe
    is_dependent = (widths == 0) | (abs(probe_error) * widths > 1e-4)
    if not weakly_active.any():
        return is_dependent, np.zeros(len(fit.theta), dtype=bool)
    return is_dependent, abs(covariance(probe_error)) > 1e-8 * np.exp(fit.moments.log_means)
