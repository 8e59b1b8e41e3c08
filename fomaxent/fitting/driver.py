"""The loop that runs every iterative solver."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import Protocol

from fomaxent.core.deadline import check_deadline

_logger = logging.getLogger(__name__)


class Solver[State](ABC):
    """An iterative method. The caller, not the solver, accepts the result."""

    @abstractmethod
    def init(self) -> State:
        """Return the first iterate."""

    @abstractmethod
    def step(self, state: State) -> State | None:
        """Return the next iterate, or None if no step improves on `state`."""

    @abstractmethod
    def terminate(self, state: State) -> bool:
        """Return whether more steps would gain nothing."""

    def log_step(self, number: int, state: State) -> None:  # noqa: B027 (an inner solver logs nothing)
        """Report the iterate after step `number`."""


class DualState(Protocol):
    @property
    def largest_residual(self) -> float:
        """Of the optimality conditions, relative to each constraint's scale."""


class DualSolver[State: DualState](Solver[State]):
    """A minimiser of a whole fit's dual, which logs its progress under `name`."""

    name: str

    def log_step(self, number: int, state: State) -> None:
        _logger.info("%s step %d: largest relative residual %.1e", self.name, number, state.largest_residual)


def iterate_solver[State](solver: Solver[State], max_steps: int) -> Iterator[State]:
    """Yield the first iterate, and then those of up to `max_steps` steps."""
    yield (state := solver.init())
    for number in range(1, max_steps + 1):
        check_deadline()
        if solver.terminate(state) or (following := solver.step(state)) is None:
            return
        solver.log_step(number, following)
        yield (state := following)


def run_solver[State](solver: Solver[State], max_steps: int) -> State:
    """Return the last iterate."""
    return deque(iterate_solver(solver, max_steps), maxlen=1).pop()
