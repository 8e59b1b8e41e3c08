"""The primal entropy program over a feature table, in cvxpy. Its multipliers initialise Newton's method."""

import warnings

import numpy as np

from fomaxent.core.deadline import get_seconds_to_deadline
from fomaxent.core.world_space import Floats, Mask, Parameters
from fomaxent.fitting.dual import EntropyDual
from fomaxent.fitting.feature_table import FeatureTable


def solve_primal(table: FeatureTable, dual: EntropyDual) -> Parameters | None:
    constraint_values = np.asarray(dual.directions.T @ table.values.T.astype(np.float64))
    return solve_entropy_program(table.compute_log_masses(dual.prior)[0], constraint_values, dual.equality)


def solve_entropy_program(log_prior: Floats, constraint_values: Floats, equality: Mask) -> Floats | None:
    """Maximise entropy relative to the prior, with each row's expectation 0 (where `equality`) or at most 0.

    The optimum is proportional to exp(log_prior + multipliers @ constraint_values). Return the multipliers, or None if
    the solver fails.
    """
    import cvxpy as cp

    masses = cp.Variable(len(log_prior))
    groups = [rows for rows in (equality, ~equality) if rows.any()]
    constraints = [
        constraint_values[rows] @ masses == 0 if rows is equality else constraint_values[rows] @ masses <= 0
        for rows in groups
    ]
    entropy = cp.sum(cp.entr(masses)) + log_prior @ masses
    program = cp.Problem(cp.Maximize(entropy), [cp.sum(masses) == 1, *constraints])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # "may be inaccurate": the acceptance check decides that
        try:
            program.solve(solver=cp.CLARABEL, time_limit=max(0.0, get_seconds_to_deadline()))
        except cp.SolverError:
            return None
    if program.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        return None
    multipliers = np.zeros(len(constraint_values))
    for rows, constraint in zip(groups, constraints, strict=True):
        multipliers[rows] = -constraint.dual_value
    # An interior-point method leaves a slack inequality with a small multiplier, not with none.
    multipliers[~equality & (multipliers > -1e-6)] = 0
    return multipliers
