"""Ball arithmetic for results in which doubles cancel: a variance, a ratio of tiny probabilities, an entropy."""

import math
from fractions import Fraction

import numpy as np
from flint import arb

from fomaxent.core import logic
from fomaxent.core.capabilities import MULTIPRECISION, MultiprecisionSpace
from fomaxent.core.errors import DeclinedError
from fomaxent.core.exact_numbers import add_parameters, to_rationals
from fomaxent.core.problem import Problem
from fomaxent.core.question import Expectation, Scalar, fold_scalar, list_query_nodes
from fomaxent.core.rationals import as_rational
from fomaxent.core.world_space import Parameters
from fomaxent.engines.components import merge_components
from fomaxent.engines.planner import open_capable_space
from fomaxent.engines.registry import list_capable_engines
from fomaxent.fitting.dual_solver import MAX_AMPLIFIED_ERROR
from fomaxent.fitting.fit import compute_ranges
from fomaxent.fitting.flint_context import Ball, lock_precision
from fomaxent.model.inference import Inference
from fomaxent.model.values import OPERATORS, SignedLog
from fomaxent.model.weighted_sum import WeightedSum

_BITS = 400
_MAX_THETA_ERROR = 1e-14


def evaluate_with_balls(scalar: Scalar, inference: Inference, evidence: logic.Formula) -> SignedLog:
    """Raises `DeclinedError` without a multiprecision engine. Every expectation in `scalar` must be defined."""
    group = inference.find_components([*list_query_nodes(scalar), evidence]) or (0,)
    parts = [inference.components[index] for index in group]
    stated = [part for part in parts if not part.is_unconstrained]
    if not inference.sampled.isdisjoint(group) or any(part.fit.theta_error is not None for part in stated):
        raise DeclinedError("the weights are known only to double precision")
    problem = merge_components([part.to_weighted_problem() for part in parts])

    def compute_ball(is_perturbed: bool) -> Ball:
        def evaluate_leaf(leaf: Expectation | Fraction) -> Ball:
            if isinstance(leaf, Expectation):
                return _compute_expectation(leaf, problem, evidence, is_perturbed)
            return arb(as_rational(leaf))

        return fold_scalar(scalar, evaluate_leaf, lambda operator, left, right: OPERATORS[operator](left, right))

    with lock_precision(_BITS):
        ball = compute_ball(is_perturbed=False)
        if problem.weights:  # the errors of θ cancel in some differences and not in others
            ball += arb(0, abs(compute_ball(is_perturbed=True) - ball).upper())
        if not ball.is_finite():
            raise DeclinedError("a divisor is indistinguishable from zero")
        if ball.contains(0):  # accurate only if the whole ball is near zero
            return SignedLog(0, -math.inf, float(abs(ball).upper().log()) if ball.rad() else -math.inf, 1)
        log = float(abs(ball.mid()).log())
        return SignedLog(1 if ball > 0 else -1, log, log, float(ball.rad() / abs(ball.mid())))


def compute_entropy(space: MultiprecisionSpace, theta: Parameters) -> float:
    """log Z - θ · E[f], whose terms cancel where the weights are large."""
    with lock_precision(_BITS):
        total, means = space.compute_precise_moments(theta, _BITS // 2)
        return float(total.log() - sum(as_rational(value) * mean for value, mean in zip(theta, means, strict=True)))


def _compute_expectation(node: Expectation, problem: Problem, evidence: logic.Formula, is_perturbed: bool) -> Ball:
    worlds = WeightedSum(problem.with_facts([node.given, evidence]), list_capable_engines(MULTIPRECISION)[0])
    space, theta = open_capable_space(worlds.job, worlds.engine, MULTIPRECISION), to_rationals(worlds.theta)
    if is_perturbed:  # by the bound on each weight's error, in a direction that shares no symmetry with the base
        bounds = np.minimum(_MAX_THETA_ERROR, MAX_AMPLIFIED_ERROR / compute_ranges(worlds.job))
        theta = add_parameters(theta, bounds * np.cos(2 * np.arange(len(theta))))
    numerator, denominator = (
        sum((as_rational(c) * space.compute_precise_mean(theta, count, _BITS // 2) for c, count in side), arb(0))
        for side in (node.numerator, node.denominator)
    )
    return numerator / denominator
