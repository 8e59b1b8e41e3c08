"""Weighted model counting, one independent component at a time."""

import math
from dataclasses import dataclass, replace
from typing import Any

from fomaxent.core.answer import MAX_FLOAT_LOG
from fomaxent.core.capabilities import EXACT_COUNT
from fomaxent.core.errors import InconsistentError, InputError, IntractableError
from fomaxent.core.number_text import format_exp
from fomaxent.core.problem import Problem
from fomaxent.engines.components import split_into_components
from fomaxent.model.weighted_sum import WeightedSum

_MAX_CANCELLATION = 10**6


@dataclass(frozen=True)
class WorldCount:
    log_count: float
    engine: str
    count: int | None = None  # where it was asked for

    def to_json(self) -> dict[str, Any]:
        return {"engine": self.engine, "log_count": self.log_count} | ({"count": str(self)} if self.count else {})

    def __str__(self) -> str:
        if self.count is None:
            return (
                f"{math.exp(self.log_count):.9g}" if abs(self.log_count) < MAX_FLOAT_LOG else format_exp(self.log_count)
            )
        from flint import fmpz  # Python's own conversion is quadratic, and stops at 4,300 digits

        return str(fmpz(self.count))

    def __repr__(self) -> str:
        return f"WorldCount(log_count={self.log_count!r}, engine={self.engine!r})"


def count_worlds(problem: Problem, engine: str = "auto", exact: bool = False) -> WorldCount:
    """Facts and weights decide the count; beliefs and evidence do not."""
    if exact and problem.weights:
        raise InputError(
            "--exact needs an integer count, and this weight makes it real",
            problem.weights[0].source,
            "leave out --exact",
        )
    results = [
        _count_component(component, engine, exact)
        for component in split_into_components(replace(problem, constraints=()))
    ]
    main_engine = max(results, key=lambda result: result[0])[1].engine
    count = math.prod(result.count or 1 for _, result in results) if exact else None
    logs = [result.log_count for _, result in results]
    if math.fsum(map(abs, logs)) > _MAX_CANCELLATION * max(1, abs(math.fsum(logs))):
        message = f"the log counts of the independent parts cancel by a factor over {_MAX_CANCELLATION:,}"
        raise IntractableError(f"{message}, which leaves under nine digits", fix="count each part separately")
    return WorldCount(math.fsum(logs), main_engine, count)


def _count_component(component: Problem, engine: str, exact: bool) -> tuple[float, WorldCount]:
    """Return the plan's estimated seconds, and the count."""
    worlds, count = WeightedSum(component, engine), None
    if exact:
        count = worlds.evaluate_on_space(lambda space, _: EXACT_COUNT.require_of(space).count_worlds(), EXACT_COUNT)
    if count == 0 or (log := math.log(count) if count else worlds.compute_log_z()) == -math.inf:
        raise InconsistentError("no world meets the facts")
    return worlds.plan.seconds, WorldCount(log, worlds.plan.engine, count)
