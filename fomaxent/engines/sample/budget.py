"""The work budget of one fit's or one query's sampling."""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from fomaxent.core.deadline import DeadlineExceededError, disable_default_timeout, get_remaining_seconds
from fomaxent.core.errors import IntractableError
from fomaxent.core.options import Options
from fomaxent.core.parallel import LazyPool, open_pool
from fomaxent.engines.sample.progress import open_progress

BUDGET_SECONDS = 60.0  # of work on one core, at the default precision
_COPIES_OF_SAMPLE = 6  # in the cache of batches, and in the arrays that are computed from them


class BudgetExhaustedError(IntractableError):
    """The bound on work or on memory was reached."""


class WorkBudget:
    """A work budget. Work is estimated from sizes, not measured by the clock, so the result does not depend on the
    machine.
    """

    def __init__(
        self, pool: LazyPool, task: str, limit: float, memory: float, show_progress: Callable[[str], None]
    ) -> None:
        self.pool, self._memory, self.show_progress = pool, memory, show_progress
        self.nonconvergence_reason = "the base is too large"  # why the work is not finished yet
        self._task, self._limit = task, limit
        self._charges: dict[Hashable, float] = {}

    def charge_work(self, work: Hashable, seconds: float) -> None:
        """Work that an earlier query did, and left in a cache, counts too: the order of queries changes nothing."""
        self._charges[work] = max(seconds, self._charges.get(work, 0))
        if sum(self._charges.values()) > self._limit:
            raise self.build_error()

    def check_memory(self, sample_bytes: float) -> None:
        if (needed := _COPIES_OF_SAMPLE * sample_bytes / 1e9) > self._memory:
            raise BudgetExhaustedError(
                f"sampling reached its limit while {self._task}: {self.nonconvergence_reason}, and a larger sample "
                f"needs {needed:.3g} GB; --memory is {self._memory:g}",
                fix="raise --memory or --precision, or use a smaller domain",
            )

    def check_forecast(self, seconds: float) -> None:
        """Give up now if a rough forecast of the work is well past the limit."""
        if 1.5 * self._limit < seconds < math.inf:
            raise self.build_error()

    def build_error(self) -> BudgetExhaustedError:
        fix = "give --timeout to sample for longer, raise --precision, or use a smaller domain"
        return BudgetExhaustedError(
            f"sampling reached its limit while {self._task}: {self.nonconvergence_reason}", fix=fix
        )


@contextmanager
def open_budget(task: str, options: Options) -> Iterator[WorkBudget]:
    """Yield the budget for `task`. A timeout replaces it; a finer precision raises it in proportion to the work
    needed.
    """
    precision_ratio = max(1.0, Options.precision / max(options.precision, 1e-6))
    if precision_ratio > 1:
        disable_default_timeout()
    with open_pool(options) as pool, open_progress(task) as show_progress:
        limit = BUDGET_SECONDS * precision_ratio**2 if get_remaining_seconds() == math.inf else math.inf
        budget = WorkBudget(pool, task, limit, options.memory, show_progress)
        try:
            yield budget
        except DeadlineExceededError as error:
            raise DeadlineExceededError(
                f"the time limit passed while {task} by sampling: {budget.nonconvergence_reason}"
            ) from error
