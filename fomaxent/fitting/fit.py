"""The maximum-entropy fit: returns an accepted θ, or raises with the hard constraints that describe the support."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from fomaxent.core.capabilities import MAP_WORLD
from fomaxent.core.errors import DeclinedError, InconsistentError, IntractableError
from fomaxent.core.exact_numbers import log_fraction, to_rationals
from fomaxent.core.logic import Formula, get_conjuncts, make_zero_count
from fomaxent.core.problem import Constraint, Problem
from fomaxent.core.world_space import MAX_REFINED_TERMS, CountingProblem, Floats, Moments, Parameters, WorldSpace
from fomaxent.fitting.feature_table import FeatureTable
from fomaxent.fitting.linear_dependence import find_implied_constraints

if TYPE_CHECKING:
    from fomaxent.fitting.dual import DualPoint

MAX_WEIGHT = 10**6  # times the largest range of a feature, since one weight may have to offset a whole population's
_MAX_ROUNDED_LOG_WEIGHT = 1000  # parameter times range; above it θ is held as rationals
_MAX_RATIONAL_TERMS = 2000  # in all constraints; a larger fit keeps θ in doubles, and reports its rounding error
_MAX_LOG_COEFFICIENT = math.log(1e300)
_MAX_LBFGS_STEPS = 5
MAX_CVXPY_CLASSES = 300  # up to here, the `auto` solver starts from cvxpy


class BoundaryError(Exception):
    """The optimum gives some worlds probability 0: add these facts, and fit again."""

    def __init__(self, facts: Iterable[Formula]) -> None:
        super().__init__("the optimum lies on the boundary")
        self.facts = tuple(facts)


@dataclass(frozen=True)
class Fit:
    theta: Parameters  # by feature: the prior weight plus Σ multiplier · coefficient
    multipliers: Floats  # by constraint; 0 for one that is slack or that adds nothing to the others
    moments: Moments
    solver: str = "newton"
    # The estimated error of θ in an ill-conditioned fit. An answer is accepted if adding this does not change it.
    conditioning_error: Parameters | None = None
    # An estimate of the rounding error of θ, where the features' ranges could amplify it to an answer's ninth digit.
    rounding_error: Parameters | None = None
    point: DualPoint | None = field(default=None, repr=False)
    scales: Floats = field(default_factory=lambda: np.zeros(0), repr=False)  # by constraint; 0 if not in the dual
    refine: Callable[[], Fit | None] | None = field(default=None, repr=False)  # removes `rounding_error`, or fails

    @property
    def theta_error(self) -> Parameters | None:
        """The change of θ that each answer has to be checked against, if any."""
        return self.rounding_error if self.conditioning_error is None else self.conditioning_error

    def compute_sensitivity(self, gradient: Floats) -> Floats:
        """For a quantity with this gradient in θ: its derivative in each constraint's right-hand side (which is 0)."""
        from fomaxent.fitting.newton_system import NewtonSystem

        result = np.zeros(len(self.scales))
        if (point := self.point) is not None:
            target = np.asarray(point.dual.directions.T @ gradient) * np.exp(-np.maximum(point.log_scale, -700))
            binding = point.dual.equality | (point.multipliers < 0)
            step = NewtonSystem(point, 0).solve_subsystem(binding, target, 1e-10)
            result[self.scales > 0] = step / self.scales[self.scales > 0]
        return result


def presolve_problem(problem: Problem) -> Problem:
    """Add the facts that beliefs of 0 and 1 amount to. The constraints stay, and then read 0 = 0."""
    return problem.with_facts(_find_forced_facts(problem.constraints))


def is_one_signed(constraint: Constraint) -> bool:
    """Whether the terms have one sign. Counts are never negative, so they can then balance only by all being zero."""
    signs = {coefficient.numerator > 0 for coefficient, _ in constraint.terms}
    return signs == {True} or (constraint.equality and signs == {False})


def _find_forced_facts(constraints: Iterable[Constraint]) -> list[Formula]:
    counts = (count for constraint in filter(is_one_signed, constraints) for _, count in constraint.terms)
    return [part for count in counts for part in get_conjuncts(make_zero_count(count))]


def build_prior(job: CountingProblem, problem: Problem) -> Parameters:
    """The weights, by feature."""
    if not problem.weights:
        return np.zeros(len(job.features))
    ranges = compute_ranges(job)
    limit = MAX_WEIGHT * int(ranges.max())
    theta = np.zeros(len(job.features), object)
    for weight in problem.weights:
        if abs(weight.value.numerator) > limit * weight.value.denominator:
            message = f"a weight beyond {limit:,} in size leaves too few digits for the others"
            raise IntractableError(message, weight.source, "state a formula that must hold as a fact")
        index = job.feature_indices[weight.count]
        theta[index] = theta[index] + weight.value if theta[index] else weight.value
    rounded = theta.astype(np.float64)
    return to_rationals(theta) if (np.abs(rounded) * ranges).max() > _MAX_ROUNDED_LOG_WEIGHT else rounded


def compute_ranges(job: CountingProblem) -> Floats:
    """An upper bound on each feature."""
    return np.array([float(job.vocabulary.count_tuples(count.variables)) for count in job.features])


def fit_maxent(space: WorldSpace, job: CountingProblem, problem: Problem, solver: str, start: Floats | None) -> Fit:
    """Maximise entropy. `start` is a guess at the multipliers, by constraint."""
    if solver == "cvxpy" and not isinstance(space, FeatureTable):
        raise DeclinedError("solver `cvxpy` needs the feature vectors listed, which only the enumerate engine does")
    theta = build_prior(job, problem)
    moments = space.compute_moments(theta)
    if moments.log_z == -math.inf:
        raise InconsistentError("no world meets the facts and the beliefs of 0 and 1")
    occurs = moments.log_means > -math.inf if problem.constraints else ()
    possible = {job.features[j]: j for j in np.flatnonzero(occurs).tolist()}
    reduced = list(problem.constraints)
    if len(possible) < len(job.features):
        reduced = [replace(c, terms=tuple(t for t in c.terms if t[1] in possible)) for c in reduced]
    if facts := _find_forced_facts(reduced):
        raise BoundaryError(facts)
    scales = [_compute_scale(c) for c in reduced]
    rows = [
        [(possible[count], c / scale) for c, count in constraint.terms] if scale else []
        for constraint, scale in zip(reduced, scales, strict=True)
    ]
    for index in find_implied_constraints(space, possible, len(theta), reduced, rows):
        scales[index] = Fraction(0)
    if not any(scales):
        zeros = np.zeros(len(reduced))
        return Fit(theta, zeros, moments, "cvxpy" if solver == "cvxpy" else "newton", scales=zeros)

    from fomaxent.fitting.dual import MAX_ALWAYS_FACTORED, EntropyDual

    kept = [index for index, scale in enumerate(scales) if scale]
    rows = [rows[index] for index in kept]
    if compute_ranges(job).max() > _MAX_ROUNDED_LOG_WEIGHT and sum(map(len, rows)) <= _MAX_RATIONAL_TERMS:
        theta = to_rationals(theta)
    equality = np.array([reduced[index].equality for index in kept])
    widths = np.array([float(scale) for scale in scales])
    origin = EntropyDual(space.compute_moments, theta, rows, equality).evaluate_point(
        np.zeros(len(rows)), theta, moments
    )
    guess = None if start is None else (start * widths)[kept]
    if np.count_nonzero(~equality) <= MAX_ALWAYS_FACTORED or solver == "cvxpy":
        return _solve_dual(space, job, reduced, widths, origin, guess, solver)

    from fomaxent.fitting.driver import run_solver
    from fomaxent.fitting.lbfgs import BoundedLbfgs

    # Newton's method takes only a working set: the constraints that bind at an approximate optimum, or are violated.
    point = origin if guess is None else origin.dual.evaluate_point(guess)
    if point.theta.dtype != object:
        point = run_solver(BoundedLbfgs(point), _MAX_LBFGS_STEPS)
    is_working, multipliers = point.free.copy(), point.multipliers.astype(np.float64)
    is_working[point.residual.argmax()] = True
    while True:
        dual = EntropyDual(space.compute_moments, theta, list(compress(rows, is_working)), equality[is_working])
        widths[kept] = [float(scale) for scale in compress(scales, scales)] * is_working
        subset_origin = dual.evaluate_point(np.zeros(dual.size), theta, moments)
        fit = _solve_dual(space, job, reduced, widths.copy(), subset_origin, multipliers[is_working], solver)
        multipliers = (fit.multipliers * widths)[kept]
        is_violated = origin.dual.evaluate_point(multipliers, fit.theta, fit.moments).residual > -1e-9
        if not (is_violated & ~is_working).any():
            return fit
        is_working |= is_violated


def _solve_dual(
    space: WorldSpace,
    job: CountingProblem,
    constraints: Sequence[Constraint],
    widths: Floats,
    origin: DualPoint,
    guess: Floats | None,
    solver: str,
) -> Fit:
    """Solve and check the dual of `origin`. Its rows are the `constraints` with nonzero `widths`, divided by those."""
    from fomaxent.fitting.dual_solver import CheckedDualSolver

    def check_interior(point: DualPoint) -> bool:
        from fomaxent.fitting import facial_reduction

        kept, hints = list(compress(constraints, widths)), (point.multipliers.astype(np.float64), point.error)
        try:
            facts = facial_reduction.find_support_constraints(MAP_WORLD.require_of(space), job, kept, hints=hints)
        except DeclinedError:
            if dual_solver.proves_infeasibility(point):
                raise facial_reduction.make_conflict_error(compress(kept, point.multipliers)) from None
            return False
        if facts:
            raise BoundaryError(facts)
        return True

    dual_solver = CheckedDualSolver(origin.dual, space, job, compute_ranges(job), check_interior)
    table = dual_solver.table
    starts_from_cvxpy = (
        solver == "auto" and guess is None and table is not None and len(table.values) <= MAX_CVXPY_CLASSES
    )
    point, error = dual_solver.find_optimum(origin, guess, use_cvxpy=starts_from_cvxpy or solver == "cvxpy")

    def build_fit(point: DualPoint) -> Fit:
        multipliers = np.zeros(len(constraints))
        multipliers[widths > 0] = point.multipliers.astype(np.float64) / widths[widths > 0]
        name = "cvxpy" if dual_solver.used_cvxpy else "newton"
        return Fit(point.theta, multipliers, point.moments, name, point=point, scales=widths)

    def refine_fit() -> Fit | None:
        refined = dual_solver.refine_point(point, MAX_REFINED_TERMS, is_converged=True)
        return None if refined is None else build_fit(refined)

    refine = None if dual_solver.rounding_error is None else refine_fit
    return replace(build_fit(point), conditioning_error=error, rounding_error=dual_solver.rounding_error, refine=refine)


def _compute_scale(constraint: Constraint) -> Fraction:
    """The largest coefficient of a count that varies; 0 for a constraint that every distribution meets."""
    if not any(coefficient.numerator > 0 for coefficient, _ in constraint.terms):
        return Fraction(0)
    varying = [abs(c) for c, count in constraint.terms if get_conjuncts(count.body)]
    scale = max(varying or [abs(c) for c, _ in constraint.terms])
    log_scale = log_fraction(scale)
    largest = (
        log_scale if len(varying) == len(constraint.terms) else log_fraction(max(abs(c) for c, _ in constraint.terms))
    )
    if max(abs(log_scale), largest - log_scale) >= _MAX_LOG_COEFFICIENT:
        raise IntractableError(
            "this belief's largest coefficient is outside the supported range, 1e-300 to 1e300", constraint.source
        )
    return scale
