"""Robustness of a query's limit: compares it across tolerance schedules and across subsequences of domain sizes."""

import math
from collections.abc import Sequence
from dataclasses import replace

from fomaxent.core import logic
from fomaxent.core.answer import Answer
from fomaxent.core.errors import DeclinedError
from fomaxent.core.problem import Problem, list_statements
from fomaxent.core.question import Distribution, Question, TableQuery
from fomaxent.engines.limit.cell_problem import CellProblem
from fomaxent.engines.limit.query_evaluation import QueryEvaluator, QueryResult
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.statements import list_nodes
from fomaxent.engines.limit.symbolic_lowering import parse_tolerance_index
from fomaxent.engines.limit.tolerance_schedule import (
    IndeterminateError,
    ToleranceSchedule,
    evaluate_all_solutions,
    list_variations,
)

LIMIT_TOLERANCE = 5e-7  # limits that differ by less are the same
MAX_PERIODS = 6

_UNBOUNDED_NOTE = "it grows without bound"
_OSCILLATING_NOTE = "it has different limits along different sequences of sizes"
_NONROBUST_NOTE = "it depends on how the tolerances shrink; this is its value with all of them equal"


class RobustnessAnalysis:
    """A query's limits under each schedule. `is_oscillating` is whether the last answer depends on the size
    sequence.
    """

    def __init__(self, cell_problem: CellProblem, part: Problem, question: Question, evaluator: QueryEvaluator) -> None:
        self._cell_problem, self._question, self._evaluator = cell_problem, question, evaluator
        self._evidence = logic.make_and(fact.formula for fact in part.evidence)
        nodes = [*evaluator.nodes, *list_nodes(list_statements(part))]
        self._tolerances = sorted(
            set(filter(None, (parse_tolerance_index(x) for node in nodes for x in logic.get_symbols(node))))
        )
        self._periods: set[int] = set()
        self.is_oscillating = False

    def compute_answer(self, text: str) -> Answer:
        baseline = self._evaluate_limit(ToleranceSchedule())
        oscillating = self._find_oscillating_labels(baseline)
        others: list[QueryResult] = []
        declined_error = None
        for schedule in list_variations(self._tolerances):
            try:
                others.append(self._evaluate_limit(schedule))
            except DeclinedError as error:
                declined_error = error
        if isinstance(self._question, Distribution) and baseline and "" not in baseline:
            others = [other for other in others if other and "" not in other]
            baseline |= {label: 0.0 for other in others for label in other if label not in baseline}
            others = [dict.fromkeys(baseline, 0.0) | other for other in others]
        entries = {
            label: make_scalar_answer(label, value, [x.get(label) for x in others]) for label, value in baseline.items()
        }
        entries |= {label: make_scalar_answer(label, None, note=_OSCILLATING_NOTE) for label in oscillating}
        # A schedule that could not be solved leaves open only whether the answer is robust.
        if declined_error and any(entry.status == "ok" for entry in entries.values()):
            raise declined_error
        if "" in entries:
            return replace(entries[""], query=text)
        table = Answer(text, engine="limit", is_limit=True)
        return table.with_entries(
            self._question.kind if isinstance(self._question, TableQuery) else "distribution", entries
        )

    def _evaluate_limit(self, schedule: ToleranceSchedule, size: int = 0) -> QueryResult:
        """Return the query's values under `schedule`; empty if there is no model."""

        def evaluate_schedule(pinned: ToleranceSchedule) -> QueryResult:
            fitted = self._cell_problem.fit_model(pinned, size)
            found = (
                self._evaluator.evaluate_query(self._cell_problem.translation, fitted, self._evidence)
                if fitted.is_consistent
                else {}
            )
            self._periods.update(fitted.search.periods - {1})
            return found

        first, *others = evaluate_all_solutions(evaluate_schedule, schedule)
        if not all(x.keys() == first.keys() and all(_is_close(x[k], first[k]) for k in x) for x in others):
            raise IndeterminateError
        return first

    def _find_oscillating_labels(self, baseline: QueryResult) -> set[str]:
        """Return the labels whose limits depend on which of the regions' periods divide the domain size."""
        labels: set[str] = set()
        tried: set[int] = set()
        while sizes := _list_common_multiples(self._periods) - tried:
            tried |= sizes
            for size in sorted(sizes):
                found = self._evaluate_limit(ToleranceSchedule(), size).items()
                labels.update(
                    x for x, value in found if value is not None and not _is_close(value, baseline.get(x, 0.0))
                )
        self.is_oscillating = bool(labels)
        return labels


def _list_common_multiples(periods: set[int]) -> set[int]:
    if len(periods) > MAX_PERIODS:
        raise make_refusal(
            f"exact proportions impose {len(periods)} periods on the domain size; the limit is {MAX_PERIODS}"
        )
    sizes = {1} if periods else set()
    for period in periods:
        sizes |= {math.lcm(size, period) for size in sizes}
    return sizes


def _is_close(one: float | None, other: float | None) -> bool:
    return one == other or (one is not None and other is not None and abs(one - other) < LIMIT_TOLERANCE)


def make_scalar_answer(
    text: str, value: float | None, others: Sequence[float | None] = (), note: str | None = None
) -> Answer:
    """Return the answer with `value`, which is nonrobust if its values under the other schedules, `others`, differ."""
    if value is None or math.isinf(value):
        return Answer(text, engine="limit", is_limit=True).as_undefined(note if value is None else _UNBOUNDED_NOTE)
    seen = [value, *(other for other in others if other is not None)]
    if all(_is_close(other, value) for other in seen):
        return Answer(text, value, engine="limit", is_limit=True)
    span = (min(seen), max(seen)) if all(map(math.isfinite, seen)) else None
    return Answer(text, value, "nonrobust", range=span, engine="limit", is_limit=True, note=_NONROBUST_NOTE)
