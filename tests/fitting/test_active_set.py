"""The steps that the Newton solvers share, against their optimality conditions."""

from fractions import Fraction

import numpy as np
import pytest

from fomaxent.fitting.active_set import find_blocking_constraint, solve_dense_step
from fomaxent.fitting.newton import find_roots


@pytest.mark.parametrize("seed", range(40))
def test_a_constrained_step_meets_the_linearised_conditions(seed):
    rng, size = np.random.default_rng(seed), 2 + seed % 9
    factor = rng.normal(size=(size, 1 + seed % size))  # the rank is deficient, so the ridge matters
    is_equality, residuals = rng.random(size) < 0.3, rng.normal(size=size)
    multipliers = -rng.random(size) * (rng.random(size) < 0.5)
    step, is_active = solve_dense_step(factor @ factor.T, 1e-3, multipliers, residuals, is_equality)
    after = residuals + factor @ (factor.T @ step) + 1e-3 * step
    assert is_active[is_equality].all()
    assert after[is_active] == pytest.approx(0, abs=1e-9)
    assert (after <= 1e-9).all()
    assert (multipliers + step <= 0)[~is_equality].all()
    assert not (multipliers + step)[~is_active].any()


def test_the_ratio_test_is_exact_on_rationals():
    multipliers, step = np.array([Fraction(-1), Fraction(-1), Fraction(-2)]), np.array([Fraction(n) for n in (9, 1, 3)])
    assert find_blocking_constraint(multipliers, step, np.array([True, False, False])) == (Fraction(2, 3), 2)
    assert find_blocking_constraint(multipliers, -step, np.zeros(3, bool))[0] == np.inf


def test_roots_are_bracketed_where_newton_steps_diverge():
    roots = np.array([-30.0, 0.5, 4.0, 70.0])

    def evaluate_arctangent(points):
        return np.arctan(points - roots), 1 / (1 + (points - roots) ** 2)

    assert find_roots(evaluate_arctangent, np.zeros(4), 1e-9) == pytest.approx(roots, abs=1e-12)
    assert find_roots(evaluate_arctangent, np.zeros(4), 1e-9, (0, 5)) == pytest.approx([0, 0.5, 4, 5], abs=1e-12)
