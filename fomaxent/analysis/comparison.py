"""Compares answers before and after an update, with the Bayes factor of each probability."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fomaxent.analysis.update import observe_evidence
from fomaxent.core.answer import Answer
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import InputError
from fomaxent.core.number_text import drop_infinite, format_exp
from fomaxent.core.problem import is_auxiliary
from fomaxent.core.result_table import Row, Tabular
from fomaxent.language import syntax as s
from fomaxent.model import FittedModel
from fomaxent.model.compound import answer_query

_MIN_LOG_ODDS_CHANGE = 1e-9  # a change of log-odds that is within the answers' own accuracy
_LIMIT_ERROR = 1e-6  # the absolute accuracy of a limit


@dataclass(frozen=True)
class AnswerChange:
    """One query before and after an update."""

    before: Answer
    after: Answer
    # Of a probability that was neither 0 nor 1: the logarithm of its odds after over its odds before.
    log_bayes_factor: float | None = None
    log_bayes_factor_interval: tuple[float, float] | None = None  # its range over the intervals of sampled answers

    @property
    def bayes_factor(self) -> float | None:
        """After conditioning on e, this is P(e | h) / P(e | not h)."""
        log = self.log_bayes_factor
        return None if log is None else math.exp(log) if log < 709 else math.inf

    @property
    def decibans(self) -> float | None:
        """The weight of evidence, which adds up over updates."""
        return None if self.log_bayes_factor is None else 10 * self.log_bayes_factor / math.log(10)

    @property
    def verdict(self) -> str | None:
        if (log := self.log_bayes_factor) is None:
            return None
        if (interval := self.log_bayes_factor_interval) and interval[0] <= 0 <= interval[1]:
            return "undecided"
        if math.isinf(log) and not self.after.is_limit:
            return "proved" if log > 0 else "refuted"
        return "confirmed" if log > 0 else "disconfirmed" if log < 0 else "unmoved"

    def format_effect(self) -> str:
        log = self.log_bayes_factor
        if log is not None and (interval := self.log_bayes_factor_interval):
            low, value, high = (math.exp(min(end, 700)) for end in (interval[0], log, interval[1]))
            return f"{self.verdict}: odds × {value:.3g} [{low:.3g}, {high:.3g}]"
        if "nonrobust" in (self.before.status, self.after.status):
            return "nonrobust"
        if not log or math.isinf(log):
            return self.verdict or ""
        factor = f"{math.exp(log):.6g}" if abs(log) < 700 else format_exp(log)
        return f"{self.verdict}: odds × {factor} ({self.decibans:+.4g} dB)"

    def __str__(self) -> str:
        return f"{self.before.query}: {self.before} -> {self.after}" + (
            f", {self.format_effect()}" if self.verdict else ""
        )

    def to_json(self) -> dict[str, Any]:
        """The answer after the update, with the rest beside it."""
        finite = {key: drop_infinite(getattr(self, key)) for key in ("bayes_factor", "log_bayes_factor", "decibans")}
        result = self.after.to_json() | {"before": self.before.to_json(), "verdict": self.verdict} | finite
        interval = self.log_bayes_factor_interval
        return result | ({"log_bayes_factor_interval": interval} if interval else {})


@dataclass(frozen=True)
class Update(Tabular):
    changes: tuple[AnswerChange, ...]

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        rows: list[Row] = []
        for change in self.changes:
            old, new = change.before.details or {}, change.after.details or {}
            if old or new:
                rows.append((change.before.query, None, None if new else change.after, None))
                rows += [(f"  {label}", old.get(label, 0), new.get(label, 0), None) for label in {**old, **new}]
            else:
                rows.append((change.before.query, change.before, change.after, change.format_effect()))
        return ("query", "before", "after", "effect"), rows

    def __str__(self) -> str:
        return self.to_text()

    def to_json(self) -> dict[str, Any]:
        return {"answers": [change.to_json() for change in self.changes]}


def compare_models(before: FittedModel, after: FittedModel, queries: Iterable[str] = ()) -> Update:
    """The queries (by default the base's own) under a model and under an update of it."""
    if _get_vocabulary(before) != _get_vocabulary(after):
        raise InputError(
            "the two models differ in their domains or symbols", fix="compare a model with an update of it"
        )
    resolved = before.base.resolve_queries(queries)
    with limit_time(before.options.timeout):
        return Update(tuple(_compute_change(before, after, query) for query in resolved))


def _get_vocabulary(model: FittedModel) -> tuple[object, ...]:
    signature = model.base.signature
    return signature.sorts, {name: symbol for name, symbol in signature.symbols.items() if not is_auxiliary(name)}


def compute_confirmation(model: FittedModel, hypothesis: str, evidence: str) -> AnswerChange:
    """How far observing the evidence would confirm the hypothesis."""
    return compare_models(model, observe_evidence(model, evidence), [hypothesis]).changes[0]


def _compute_change(before: FittedModel, after: FittedModel, query: s.Query) -> AnswerChange:
    def answer_both(asked: s.Query) -> list[Answer]:
        return [answer_query(model, asked) for model in (before, after)]

    answers = answer_both(query)
    if not isinstance(query.body, s.Probability) or any(answer.status != "ok" for answer in answers):
        return AnswerChange(answers[0], answers[1])
    if not all(answer.exact and not answer.is_limit for answer in answers):
        return _estimate_change(answers[0], answers[1])
    # The complement is asked for itself, since 1 - p has no digits left where p is near 1.
    complements = answer_both(replace(query, body=replace(query.body, body=s.NotNode(query.body.body))))
    old, new = (_get_log_value(yes) - _get_log_value(no) for yes, no in zip(answers, complements, strict=True))
    if math.isinf(old) or not all(answer.exact for answer in complements):
        return AnswerChange(answers[0], answers[1])
    return AnswerChange(answers[0], answers[1], new - old if abs(new - old) > _MIN_LOG_ODDS_CHANGE else 0.0)


def _estimate_change(before: Answer, after: Answer) -> AnswerChange:
    """The change of a probability that is sampled, or is a limit. It has no factor where the odds have no digits."""
    from scipy.special import logit

    old, new = float(before), float(after)
    (old_low, old_high), (new_low, new_high) = before.interval or (old, old), after.interval or (new, new)
    margin = 100 * _LIMIT_ERROR if before.is_limit else 0
    is_decided = new_low == new_high and new in (0, 1)
    if not (
        margin < old_low and old_high < 1 - margin and (is_decided or (margin < new_low and new_high < 1 - margin))
    ):
        return AnswerChange(before, after)
    log_factor = 0.0 if before.is_limit and abs(new - old) < _LIMIT_ERROR else float(logit(new) - logit(old))
    interval = float(logit(new_low) - logit(old_high)), float(logit(new_high) - logit(old_low))
    return AnswerChange(before, after, log_factor, None if is_decided or (before.exact and after.exact) else interval)


def _get_log_value(probability: Answer) -> float:
    return -math.inf if probability.log_value is None else probability.log_value
