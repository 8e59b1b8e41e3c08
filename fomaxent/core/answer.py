"""The result type of a query, and the loop that turns a refusal into one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self

from fomaxent.core.deadline import map_with_refusals
from fomaxent.core.errors import IntractableError
from fomaxent.core.number_text import format_exp, format_float
from fomaxent.core.result_table import Label, Row, Tabular, TidyRow, split_label

MAX_FLOAT_LOG = 700  # beyond it in either direction, a number is shown by its logarithm: a float would lose digits


@dataclass(frozen=True)
class Answer(Tabular):
    """The answer to a query: one number in `value`, or a table of numbers in `distribution` or `rows`."""

    query: str
    value: float | None = None
    status: Literal["ok", "undefined", "nonrobust", "refused"] = "ok"
    exact: bool = True
    interval: tuple[float, float] | None = None  # the 95% interval of a sampled answer
    log_value: float | None = None  # carries a positive value that is outside the range of a float
    range: tuple[float, float] | None = None  # of a nonrobust limit, over the tolerance schedules that were tried
    engine: str | None = None
    note: str | None = None  # why the answer is undefined, nonrobust or refused
    distribution: Mapping[str, float] | None = None  # value to probability
    rows: Mapping[str, float | None] | None = None  # individual to answer; None where that is undefined
    details: Mapping[str, Answer] | None = None  # the entries of either table, with intervals and logarithms
    error: IntractableError | None = field(default=None, compare=False, repr=False)  # set if `status` is "refused"
    is_limit: bool = field(default=False, repr=False)  # a limit over infinite domains, which has six decimals

    @classmethod
    def from_refusal(cls, query: str, error: IntractableError) -> Self:
        return cls(query, status="refused", exact=False, note=error.message, error=error)

    def as_undefined(self, note: str | None = None) -> Self:
        return replace(self, status="undefined", note=note or "the condition, or a divisor, is zero")

    def with_entries(self, kind: Literal["rows", "distribution"], entries: Mapping[str, Answer]) -> Self:
        """Return the table of `entries`. A distribution is undefined if it has no entry, or an undefined one."""
        values = {label: entry.value for label, entry in entries.items()}
        if kind == "distribution" and (not values or None in values.values()):
            return self.as_undefined(next((entry.note for entry in entries.values() if entry.value is None), None))
        table: dict[str, Any] = {kind: values, "details": entries, "exact": all(x.exact for x in entries.values())}
        return replace(self, **table).inherit_nonrobustness(entries.values())

    def inherit_nonrobustness(self, inputs: Iterable[Answer]) -> Self:
        """Return this answer, which is nonrobust if it is defined and one of its `inputs` is nonrobust."""
        source = next((answer for answer in inputs if answer.status == "nonrobust"), None)
        return replace(self, status="nonrobust", note=source.note) if source and self.status == "ok" else self

    def raise_if_refused(self) -> Self:
        if self.error is not None:
            raise self.error
        return self

    def __float__(self) -> float:
        self.raise_if_refused()
        if self.value is None:
            reason = "is undefined" if self.status == "undefined" else "is a table: see .distribution and .rows"
            raise ValueError(f"the answer to {self.query} {reason}")
        return self.value

    def __format__(self, spec: str) -> str:
        """`f"{answer:.2f}"` formats the number."""
        return format(float(self) if spec[-1:] in tuple("eEfFgG%") else str(self), spec)

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __str__(self) -> str:
        if self.details is not None:
            return ", ".join(f"{label}: {entry}" for label, entry in self.details.items())
        if self.value is None:
            return "refused" if self.status == "refused" else "undefined"
        if self.interval is not None:
            return f"{self.value:.4g} [{self.interval[0]:.4g}, {self.interval[1]:.4g}]"
        if self.log_value is not None and abs(self.log_value) > MAX_FLOAT_LOG:
            return format_exp(self.log_value)
        return f"{round(self.value, 6):.6g}" if self.is_limit else format_float(self.value)

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        if self.details is None:
            return ("query", "answer"), [(self.query, self)]
        header = ("value", "probability") if self.rows is None else ("individual", "answer")
        first = next(iter(self.details), None)
        if isinstance(first, Label) and len(first.titles) > 1:
            rows = [(*label.values, entry) for label, entry in self.details.items() if isinstance(label, Label)]
            return (*first.titles, header[1]), rows
        return header, list(self.details.items())

    def list_tidy_rows(self) -> list[TidyRow]:
        """Return a row for each number, with its interval or its logarithm where it has or needs one."""
        rows = []
        for label, entry in (self.details or {"": self}).items():
            measures: dict[str, object] = {"answer": entry.value, "status": entry.status}
            measures |= zip(("low", "high"), entry.interval or entry.range or (), strict=False)
            if entry.log_value is not None and entry.log_value < -MAX_FLOAT_LOG:
                measures["log answer"] = entry.log_value
            rows.append(TidyRow(self.query, split_label(label, "value") if self.details else {}, measures))
        return rows

    def get_caption(self) -> str:
        return "" if self.details is None else self.query

    def to_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {key: getattr(self, key) for key in ("query", "status", "value", "exact", "interval")}
        for key in ("log_value", "range", "engine", "note", "distribution", "rows"):
            if getattr(self, key) is not None:
                result[key] = getattr(self, key)
        for key, name in (("interval", "intervals"), ("log_value", "log_values")):
            entries = {label: getattr(entry, key) for label, entry in (self.details or {}).items()}
            if any(value is not None for value in entries.values()):
                result[name] = entries
        return result


class _Query(Protocol):
    @property
    def text(self) -> str: ...


def answer_with_refusals[Q: _Query, T](
    queries: Sequence[Q],
    answer_one: Callable[[Q], Answer | T],
    answer_rest: Callable[[list[T]], Iterable[Answer]] = lambda _: (),
) -> list[Answer]:
    """Answer `queries` in order. One that raises `IntractableError` gets the status `refused`.

    Where `answer_one` returns no `Answer`, its results go to `answer_rest` in one batch.
    """
    results = map_with_refusals(answer_one, queries)
    rest = [result for result in results if not isinstance(result, Answer | IntractableError)]
    batch: Iterator[Answer] | IntractableError = iter(())
    if rest:
        (batch,) = map_with_refusals(lambda items: iter(answer_rest(items)), [rest])
    answers = []
    for query, result in zip(queries, results, strict=True):
        outcome: Answer | IntractableError
        if isinstance(result, Answer | IntractableError):
            outcome = result
        else:
            outcome = batch if isinstance(batch, IntractableError) else next(batch)
        answers.append(outcome if isinstance(outcome, Answer) else Answer.from_refusal(query.text, outcome))
    return answers
