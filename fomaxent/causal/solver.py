"""Maximum conditional entropy for the rows of a table, with the rows' probabilities held fixed.

The dual has one multiplier for each belief, whatever the number of rows. The rows' probabilities are rounded, so unlike
the joint fit this one must accept beliefs that agree only to within that rounding.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.errors import IntractableError
from fomaxent.core.world_space import Floats
from fomaxent.fitting.active_set import clip_multipliers, solve_dense_step
from fomaxent.fitting.driver import DualSolver, run_solver
from fomaxent.lowering.equation_propagation import LinearEquation, propagate_equations

_MAX_ITERATIONS = 400  # a probability of 1e-300 takes up to 1,000, but a lone belief has a closed form
_MAX_STALLS = 30  # steps from points that already meet the beliefs
_RESIDUAL_TOLERANCE = 1e-11  # relative to the sum of a belief's terms
_STEP_TOLERANCE = 1e-10  # in log-odds
_ROUNDING = 1e-15  # of a residual, relative to the sum of its terms
_MAX_ERROR = 1e-9  # relative, in a cell
_RIDGE = 1e-13  # keeps dependent beliefs solvable
_LOG_VANISHING = -23.0  # a cell that the beliefs push this far below its prior is tried as an exact zero


class InfeasibleError(Exception):
    """No table meets the beliefs."""


class ConditionalProblem(NamedTuple):
    """Each belief is Σ mass · p · coefficient + constant = 0, or <= 0, over the rows and the values."""

    masses: Floats  # by row, positive
    log_priors: Floats  # rows by values; -inf rules a value out
    coefficients: Floats  # beliefs by rows by values
    constants: Floats
    is_equality: NDArray[np.bool_]


def fit_rows(problem: ConditionalProblem) -> Floats:
    """Return the log-probabilities of the values in each row."""
    problem = _propagate_zeros(problem)
    with np.errstate(over="ignore", invalid="ignore"):  # a step that is not finite ends the run
        point = run_solver(_ConditionalNewton(problem), _MAX_ITERATIONS)
    logs: Floats = point.logs
    if point.has_converged and point.estimate_error() <= _MAX_ERROR:
        change: Floats = point.change
        return logs + change
    # On the boundary the multipliers diverge, and the cells that must be zero decay.
    with np.errstate(invalid="ignore"):
        is_vanishing = (logs - problem.log_priors < _LOG_VANISHING) & (logs < _LOG_VANISHING)
    if _compute_violation(problem) > 1e-9:
        raise InfeasibleError
    if is_vanishing.any():
        try:
            return fit_rows(problem._replace(log_priors=np.where(is_vanishing, -np.inf, problem.log_priors)))
        except InfeasibleError:
            pass
    raise IntractableError(
        "this mechanism cannot be fitted to nine digits: a probability in it is a tiny difference between beliefs",
        fix="state the rows of its table",
    )


def _propagate_zeros(problem: ConditionalProblem) -> ConditionalProblem:
    """Rule out the cells of each belief whose terms have one sign, and drop the beliefs that then always hold."""
    is_allowed = problem.log_priors > -np.inf
    # The constants multiply one more unknown, which must stay positive.
    terms: Floats = np.column_stack([problem.coefficients[:, is_allowed], problem.constants])
    equations = [
        LinearEquation(dict(zip(np.flatnonzero(row).tolist(), row[row != 0].tolist(), strict=True)), Fraction(0), flag)
        for row, flag in zip(np.sign(terms).astype(np.int8), problem.is_equality.tolist(), strict=True)
    ]
    is_positive = np.ones(terms.shape[1], np.bool_)
    is_positive[list(propagate_equations(equations)[0])] = False
    is_allowed[is_allowed.copy()] = is_positive[:-1]
    if not (is_positive[-1] and is_allowed.any(axis=1).all()):
        raise InfeasibleError
    kept, coefficients = (terms[:, is_positive] > 0).any(axis=1), problem.coefficients * is_allowed
    log_priors = np.where(is_allowed, problem.log_priors, -np.inf)
    return ConditionalProblem(
        problem.masses, log_priors, coefficients[kept], problem.constants[kept], problem.is_equality[kept]
    )


class _ConditionalPoint:
    """The dual at `multipliers`, with its Newton `step` and the `change` in the log-probabilities that this makes."""

    @np.errstate(over="ignore", invalid="ignore")  # a step that is not finite ends the iteration
    def __init__(self, problem: ConditionalProblem, multipliers: Floats, logs: Floats) -> None:
        masses, log_priors, coefficients, constants, is_equality = problem
        self.multipliers, self.logs = multipliers, logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)
        probabilities, flat = np.exp(self.logs), coefficients.reshape(len(constants), logs.size)
        self._cells = cells = (masses[:, None] * probabilities).ravel()
        gradient = flat @ cells + constants
        scales = np.abs(flat) @ cells + np.abs(constants) + 1e-300
        # Differences from the likeliest value keep the variance of a nearly certain row.
        shifted = coefficients - coefficients[:, np.arange(len(masses)), logs.argmax(axis=1), None]
        centered: Any = (shifted - (shifted * probabilities).sum(axis=2, keepdims=True)).reshape(flat.shape)
        hessian: Floats = (centered * cells) @ centered.T
        variances: Floats = hessian.diagonal()
        units: Floats = np.sqrt(np.where(variances > 0, variances, scales))
        residuals: Floats = gradient * ((variances > 0) | (np.abs(gradient) > _RESIDUAL_TOLERANCE * scales)) / units
        noise: Floats = 1e-14 * scales / units
        step, is_active = solve_dense_step(
            hessian / units / units[:, None], _RIDGE, multipliers * units, residuals, is_equality, noise
        )
        self.step: Floats = np.where(is_active, step / units, -multipliers)
        is_free = is_active | (residuals > noise)
        self._centered, self._scales = centered[is_free], scales[is_free]
        self.change = np.where(log_priors > -np.inf, (self.step @ shifted.reshape(flat.shape)).reshape(logs.shape), 0)
        self.step_size = float(np.ptp(self.change, axis=1).max())
        self.largest_residual = float((np.abs(gradient[is_free]) / self._scales).max(initial=0))
        self.has_converged = self.largest_residual <= _RESIDUAL_TOLERANCE and self.step_size <= _STEP_TOLERANCE

    def estimate_error(self) -> float:
        """Return the largest relative change of a cell that rounding in the binding beliefs' residuals could hide."""
        hessian = (self._centered * self._cells) @ self._centered.T
        units = np.sqrt(np.diag(hessian)) + 1e-300
        inverse: Floats = np.linalg.pinv(hessian / units / units[:, None], rtol=_RIDGE, hermitian=True)
        responses: Floats = inverse @ (self._centered[:, self._cells > 0] / units[:, None])
        errors: Floats = (_ROUNDING * self._scales / units) @ np.abs(responses)
        return float(errors.max(initial=0))


class _ConditionalNewton(DualSolver[_ConditionalPoint]):
    """Newton steps with no line search: a length of log(1 + δ) / δ, for a change δ in log-odds, always descends."""

    name = "conditional Newton"

    def __init__(self, problem: ConditionalProblem) -> None:
        self._problem, self._stall_count = problem, 0

    def init(self) -> _ConditionalPoint:
        return _ConditionalPoint(self._problem, np.zeros(len(self._problem.constants)), self._problem.log_priors)

    def step(self, state: _ConditionalPoint) -> _ConditionalPoint | None:
        self._stall_count += state.largest_residual <= _RESIDUAL_TOLERANCE
        if self._stall_count > _MAX_STALLS or not np.isfinite(size := state.step_size):
            return None
        length = np.log1p(size) / size if size else 1.0
        multipliers = clip_multipliers(state.multipliers + length * state.step, self._problem.is_equality)
        return _ConditionalPoint(self._problem, multipliers, state.logs + length * state.change)

    def terminate(self, state: _ConditionalPoint) -> bool:
        return state.has_converged


def _compute_violation(problem: ConditionalProblem) -> float:
    """Return the least possible value of the largest violation, relative to each belief's largest term."""
    from scipy import sparse
    from scipy.optimize import linprog

    row_count, value_count = problem.log_priors.shape
    terms = (problem.coefficients * problem.masses[:, None]).reshape(len(problem.constants), -1)
    scales = np.maximum(np.abs(terms).max(axis=1), np.abs(problem.constants))
    terms, constants = terms / scales[:, None], problem.constants / scales
    upper = np.vstack([terms, -terms[problem.is_equality]])
    totals = sparse.kron(sparse.eye_array(row_count), np.ones((1, value_count)))
    result = linprog(
        np.append(np.zeros(terms.shape[1]), 1),
        np.column_stack([upper, -np.ones(len(upper))]),
        np.concatenate([-constants, constants[problem.is_equality]]),
        sparse.hstack([totals, sparse.csr_array((row_count, 1))]),
        np.ones(row_count),
        [*((0, int(log > -np.inf)) for log in problem.log_priors.flat), (0, None)],
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    return float(result.fun) if result.success else 0.0
