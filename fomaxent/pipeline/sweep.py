"""Parameter sweeps: one query over a grid of sizes, tolerances and values of a number in the base, with its limit."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import product
from types import MappingProxyType
from typing import Any

from fomaxent import language
from fomaxent.core.answer import Answer
from fomaxent.core.deadline import DeadlineExceededError, check_deadline, get_optional_timeout, limit_time
from fomaxent.core.errors import FomaxentError, InputError
from fomaxent.core.number_text import format_fraction
from fomaxent.core.options import Options
from fomaxent.core.parallel import open_pool
from fomaxent.core.result_table import Row, Tabular
from fomaxent.language import syntax as s
from fomaxent.language.declarations import Sizes
from fomaxent.language.traversal import map_children
from fomaxent.model.compound import answer_query
from fomaxent.pipeline.solving import solve_base
from fomaxent.pipeline.sweep_grid import (
    VANISHING,
    SweepGrid,
    SweepSetting,
)

LIMIT_SECONDS = 20.0  # for the limits that go with the points, where the caller sets no time limit


@dataclass(frozen=True)
class SweepPoint:
    setting: SweepSetting
    answer: Answer | None
    failure: FomaxentError | None = None

    @property
    def value(self) -> float | None:
        return self.answer.value if self.answer else None

    @property
    def status(self) -> str:
        return self.answer.status if self.answer else getattr(self.failure, "kind", "")


@dataclass(frozen=True)
class Sweep(Tabular):
    """The result of a sweep. `points` are the requested ones; `limits` are at infinite size, for each tolerance and as
    they vanish.
    """

    query: str
    grid: SweepGrid
    points: tuple[SweepPoint, ...]
    limits: tuple[SweepPoint, ...]

    @property
    def _axes(self) -> list[str]:
        points = (*self.points, *self.limits)
        return [
            name for name in SweepSetting._fields if any(getattr(point.setting, name) is not None for point in points)
        ]

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        rows: list[Row] = []
        for point in (*self.points, *self.limits):
            note = point.failure.message if point.failure else "" if point.status == "ok" else point.status
            engine = point.answer.engine if point.answer else None
            rows.append([*(to_cell(getattr(point.setting, name)) for name in self._axes), point.answer, engine, note])
        return (*self._axes, "answer", "engine", "note"), rows

    def __str__(self) -> str:
        return self.to_text()

    def get_caption(self) -> str:
        return self.query

    def to_json(self) -> dict[str, Any]:
        def encode_point(point: SweepPoint) -> dict[str, Any]:
            setting = {name: getattr(point.setting, name) for name in self._axes}
            result = {name: float(x) if isinstance(x, Fraction) else x for name, x in setting.items()}
            if point.failure:
                return result | {"status": point.status, "value": None, "error": point.failure.to_json()}
            return result | {k: v for k, v in (point.answer.to_json() if point.answer else {}).items() if k != "query"}

        return {
            "query": self.query,
            "points": list(map(encode_point, self.points)),
            "limits": list(map(encode_point, self.limits)),
        }


@dataclass(frozen=True)
class _FractionCell:
    """A table cell that prints exactly, and is a float in a data frame or CSV."""

    exact: Fraction

    @property
    def value(self) -> float:
        return float(self.exact)

    def __str__(self) -> str:
        return format_fraction(self.exact)


def to_cell(value: object) -> object:
    return _FractionCell(value) if isinstance(value, Fraction) else value


@dataclass(frozen=True)
class _SweepTask:
    """The inputs that all points share, which are sent to the workers."""

    statements: tuple[s.Statement, ...]
    query: str
    sizes: Sizes
    tolerance: Fraction | None
    sorts: tuple[str | None, ...]
    number: s.Number | None

    def build_base(self, setting: SweepSetting) -> language.CheckedBase:
        statements, tolerance = self.statements, self.tolerance
        if self.number is not None and setting.number is not None:
            new = s.Number(setting.number, position=self.number.position)
            statements = tuple(_map_numbers(x, lambda n: new if n.position == new.position else n) for x in statements)
        if setting.tolerance is not None:
            statements = tuple(statement for statement in statements if not isinstance(statement, s.Tolerance))
            tolerance = setting.tolerance if isinstance(setting.tolerance, Fraction) else None
        sizes = {**self.sizes, **(dict.fromkeys(self.sorts, setting.size) if setting.size else {})}
        return language.check_statements(statements, sizes, tolerance)


def _solve_point(task: _SweepTask, options: Options, setting: SweepSetting) -> SweepPoint:
    try:
        base = task.build_base(setting)
        query = base.resolve_query(task.query)
        if isinstance(query.body, s.DistributionNode) or query.variables:
            raise InputError(
                "a sweep needs a query with one number for its answer", query.position, "ask for `P(...)` or `E(...)`"
            )
        with limit_time(None):
            model = solve_base(base, replace(options, engine="auto") if setting.size == "infinite" else options)
            return SweepPoint(setting, answer_query(model, query))
    except FomaxentError as failure:
        if isinstance(failure, DeadlineExceededError):
            check_deadline()  # the sweep's timeout ends the sweep; the default timeout ends only this point
        return SweepPoint(setting, None, failure)


def run_sweep(
    statements: Iterable[s.Statement],
    query: str,
    grid: SweepGrid,
    options: Options,
    sizes: Sizes = MappingProxyType({}),
    tolerance: Fraction | None = None,
) -> Sweep:
    """Answer `query` at each point of `grid`. `sizes` and `tolerance` apply where they are not swept.

    A point that fails is kept with its error; if all fail, the first error is raised.
    """
    written = tuple(statement for statement in statements if not isinstance(statement, s.Query))
    domains = [x for x in written if isinstance(x, s.Domain) and (x.name in sizes or isinstance(x.size, int | str))]
    infinite = [x.name for x in domains if sizes.get(x.name, sizes.get(None, x.size)) == "infinite"]
    sorts = [grid.sort] if grid.sort else infinite or [None, *sizes]
    number = _find_number(written, grid.number) if grid.number else None
    task = _SweepTask(written, query, dict(sizes), tolerance, tuple(sorts), number)
    axes = (grid.sizes or (None,), grid.tolerances or (None,), grid.values or (None,))
    requested = [SweepSetting(size, width, value) for width, value, size in product(axes[1], axes[2], axes[0])]
    limit_settings: list[SweepSetting] = []
    if grid.sizes:
        limit_settings += [SweepSetting("infinite", width, value) for width, value in product(axes[1], axes[2])]
    has_default = tolerance is not None or any(isinstance(statement, s.Tolerance) for statement in written)
    if (grid.tolerances and (domains or sizes or grid.sizes)) or (grid.sizes and has_default):
        limit_settings += [SweepSetting("infinite", VANISHING, value) for value in axes[2]]
    timeout_error = DeadlineExceededError(
        "the limit was not found in the time allowed: a longer --timeout gives it more"
    )
    limits = {
        setting: SweepPoint(setting, None, timeout_error) for setting in limit_settings if setting not in requested
    }
    answer = partial(_solve_point, task, options)
    with limit_time(options.timeout or math.inf), open_pool(options) as pool:
        points = tuple(pool.map(answer, dict.fromkeys(requested)))
        if all(point.failure for point in points) and points[0].failure:
            raise points[0].failure
        with suppress(DeadlineExceededError), limit_time(get_optional_timeout(LIMIT_SECONDS)):
            for point in pool.map(answer, list(limits)):
                limits[point.setting] = point
    return Sweep(query.strip(), grid, points, tuple(limits.values()))


def _map_numbers(node: Any, transform: Callable[[s.Number], object]) -> Any:
    """Apply `transform` to every number in a parsed statement, including those of tables and tolerances."""
    return transform(node) if isinstance(node, s.Number) else map_children(node, lambda x: _map_numbers(x, transform))


def _find_number(statements: Sequence[s.Statement], selector: str) -> s.Number:
    line, _, ordinal = map(str.strip, selector.partition(":"))
    if not line.isdecimal() or not (ordinal or "1").isdecimal() or len(selector) > 20:
        raise InputError(f"--number must be LINE or LINE:K with integers; got {selector[:40]!r}", fix="write 7 or 7:2")
    numbers: list[s.Number] = []
    for statement in statements:
        if not isinstance(statement, s.Domain):
            _map_numbers(statement, numbers.append)
    numbers = [x for x in numbers if x.position and x.position.line == int(line)]
    numbers.sort(key=lambda number: number.position.column if number.position else 0)
    if not numbers:
        raise InputError(
            f"line {int(line)} has no number to vary", fix="give the line of a belief, fact, weight or table"
        )
    if 1 <= int(ordinal or len(numbers) == 1) <= len(numbers):
        return numbers[int(ordinal or 1) - 1]
    choices = ", ".join(f"{int(line)}:{n} for {language.unparse_node(x)}" for n, x in enumerate(numbers[:8], 1))
    raise InputError(f"which number of line {int(line)} is meant?", numbers[0].position, f"give {choices}")
