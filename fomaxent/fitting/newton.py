"""Newton's method with a backtracking line search. A subclass supplies the linear solve and the test of a trial."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from fomaxent.core.world_space import Floats
from fomaxent.fitting.driver import Solver

_MAX_ROOT_STEPS = 200


class NewtonSolver[State, Step](Solver[State]):
    step_lengths: Sequence[float] = (1,)  # the fractions of a step that are tried, in order

    @abstractmethod
    def compute_step(self, state: State) -> Step | None:
        """Solve the problem linearised at `state`; None if that has no usable solution."""

    @abstractmethod
    def try_step(self, state: State, step: Step, length: float) -> State | None:
        """Return the iterate at `length` times `step` from `state`, or None to reject it."""

    def step(self, state: State) -> State | None:
        step = self.compute_step(state)
        return None if step is None else search_line(partial(self.try_step, state, step), self.step_lengths)


def search_line[State](try_length: Callable[[float], State | None], lengths: Iterable[float]) -> State | None:
    """Return the result of `try_length` at the first of `lengths` that it does not reject."""
    return next((trial for trial in map(try_length, lengths) if trial is not None), None)


def adapt_damping(damping: float, length: float) -> float:
    """Return the next step's damping, after a line search kept the fraction `length` of this one."""
    return max(1e-14, damping / 10) if length >= 0.5 else damping * 4


def limit_step(step: Floats, radius: float) -> Floats:
    """Shorten each column of `step`, so that no entry exceeds `radius` in magnitude."""
    excess: Floats = np.abs(step).max(axis=0) / radius
    limited: Floats = step / np.maximum(1, excess)
    return limited


def find_roots(
    evaluate: Callable[[Floats], tuple[Floats, Floats]],
    start: Floats,
    tolerance: float,
    limits: tuple[float, float] = (-np.inf, np.inf),
) -> Floats:
    """Return the root of each of some increasing scalar functions, or the one of `limits` that is nearest to it.

    `evaluate` returns their values and slopes. A Newton step that leaves the bracket is replaced by bisection. One
    more step follows once the values are within `tolerance`, which squares them.
    """
    points = start
    lower: Floats | float = -np.inf
    upper: Floats | float = np.inf
    for _ in range(_MAX_ROOT_STEPS):
        values, slopes = evaluate(points)
        lower, upper = np.where(values < 0, points, lower), np.where(values > 0, points, upper)
        trial: Floats = (points - values / slopes).clip(*limits)
        is_done = (np.abs(values) < tolerance) | (trial == points)
        if is_done.all():
            return trial
        points = np.where(is_done | (lower < trial) & (trial < upper), trial, (lower + upper) / 2)
    return points
