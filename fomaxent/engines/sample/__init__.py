"""The `sample` engine: Markov chain Monte Carlo over ground worlds, with 95% intervals that include the fit's error."""

from fomaxent.core.errors import DeclinedError
from fomaxent.core.options import Options
from fomaxent.core.problem import Problem
from fomaxent.core.world_space import build_counting_problem
from fomaxent.engines.sample.estimate import IntervalEstimate
from fomaxent.engines.sample.model import SampledModel
from fomaxent.engines.sample.selection import build_state_space, check_size
from fomaxent.fitting.fit import build_prior, presolve_problem

__all__ = ["IntervalEstimate", "SampledModel", "build_plan", "estimate_seconds"]

MAX_CONSTRAINTS = 2_000
_TYPICAL_SWEEPS = 100  # of one batch of chains, in a run at the default precision
_SETUP_SECONDS = 0.5


def build_plan(problem: Problem, options: Options) -> str:
    """What would be sampled, from sizes alone. Whether the chains mix shows only when they run."""
    if len(problem.constraints) > MAX_CONSTRAINTS:
        raise DeclinedError(f"{len(problem.constraints):,} constraints, and sampling fits at most {MAX_CONSTRAINTS:,}")
    check_size(build_counting_problem(problem), options)
    entries = problem.vocabulary.count_all_entries()
    return f"Markov chains over at most {entries:,} ground atoms and function values"


def estimate_seconds(problem: Problem, options: Options) -> float:
    problem = presolve_problem(problem)
    job = build_counting_problem(problem)
    space = build_state_space(job, build_prior(job, problem).astype(float), (options.seed, 0), options)
    sweeps = _TYPICAL_SWEEPS * max(1.0, Options.precision / options.precision) ** 2
    return _SETUP_SECONDS + (sweeps * space.kernel.estimate_sweep_seconds() if space.has_worlds() else 0)
