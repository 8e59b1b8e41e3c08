"""The answers of a `WorldModel`: exact where an engine accepts them, and otherwise estimated from one sampling run."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fomaxent.core import logic
from fomaxent.core.answer import Answer, answer_with_refusals
from fomaxent.core.capabilities import MULTIPRECISION
from fomaxent.core.deadline import reserve_time
from fomaxent.core.errors import DeclinedError, IntractableError
from fomaxent.core.logic import Count, Formula
from fomaxent.core.number_text import format_fraction
from fomaxent.core.question import Distribution, Expectation, Question, Scalar, TableQuery, list_query_nodes
from fomaxent.core.world_space import Floats
from fomaxent.engines.registry import list_capable_engines
from fomaxent.lowering.outcomes import enumerate_sum_outcomes, tabulate_outcomes
from fomaxent.model.answering import DeferredQuestion, QuestionAnswerer, assemble_answer, build_number_answer
from fomaxent.model.values import IntervalValue, SignedLog

if TYPE_CHECKING:
    from fomaxent.model.world_model import WorldModel

_MAX_VALUES_ONE_BY_ONE = 500
_MIN_LARGE_LOG_WORLDS = 1e5  # from here, a difference of order 1 / N between probabilities loses its ninth digit


class WorldAnswerer(QuestionAnswerer):
    def __init__(self, model: WorldModel) -> None:
        self._model, self.base, self.options = model, model.base, model.options

    def compute_log_expectations(self, counts: Sequence[Count], given: Formula) -> Floats | None:
        return self._model.compute_log_expectations(counts, given)

    def evaluate_question(self, question: Question, text: str) -> Answer | DeferredQuestion:
        self._model.inference.last_engine = None
        return super().evaluate_question(question, text)

    def get_last_engine(self) -> str:
        return self._model.inference.last_engine or self._model.engine

    def answer_deferred(self, questions: Sequence[DeferredQuestion]) -> list[Answer]:
        """Estimate all `questions` from one run or, if that is refused, each from its own."""
        if len(questions) > 1:
            with suppress(IntractableError), reserve_time():
                self._estimate_pending(questions)
        return answer_with_refusals(questions, self._answer_by_sampling)

    def _answer_by_sampling(self, question: DeferredQuestion) -> Answer:
        if (engine := self._model.sampling_engine) is None:
            raise question.refusal
        if question.pending:
            self._estimate_pending([question])
        return assemble_answer(question.form, question.known, question.text, engine.name)

    def _estimate_pending(self, questions: Sequence[DeferredQuestion]) -> None:
        model = self._model
        batch = [replace(e, given=logic.make_and((e.given, model.evidence))) for x in questions for e in x.pending]
        group = model.inference.find_components(list_query_nodes(*batch)) or (0,)
        estimates = iter(model.get_group_sampler(group, questions[-1].refusal).estimate_expectations(batch))
        for question in questions:
            for expectation, found in zip(question.pending, estimates, strict=False):
                value = None if found is None else IntervalValue(found.value, found.low, found.high)
                question.known[id(expectation)] = value
            question.pending = []

    def refine_value(self, scalar: Scalar, value: SignedLog) -> SignedLog:
        """Evaluate again in ball arithmetic, where rounding would show."""
        is_large = self._model.vocabulary.get_log_world_count() > _MIN_LARGE_LOG_WORLDS
        if list_capable_engines(MULTIPRECISION, self.options.engine) and (
            is_large or not value.is_accurate(log_floor=0)
        ):
            from fomaxent.model.ball_arithmetic import evaluate_with_balls

            self._model.inference.refine_fits()
            with suppress(DeclinedError):
                value = evaluate_with_balls(scalar, self._model.inference, self._model.evidence)
        return value.require_accurate()

    def compute_ratios(self, batch: Sequence[Expectation], given: Formula) -> list[SignedLog | None]:
        return [
            self._round_to_certainty(e, value) if e.is_probability and value and value.is_accurate() else value
            for e, value in zip(batch, super().compute_ratios(batch, given), strict=True)
        ]

    def _round_to_certainty(self, probability: Expectation, value: SignedLog) -> SignedLog:
        """A probability that the base forces to 1 is exactly that, whatever rounding made of it."""
        if -1e-9 < value.log < -1e-14:
            ((_, event),), ((_, condition),) = probability.numerator, probability.denominator
            variables = tuple(dict.fromkeys((*event.variables, *condition.variables)))
            failure = Count(variables, logic.make_and((condition.body, logic.make_not(event.body))))
            try:
                logs = self._model.inference.compute_log_expectations(
                    [failure], logic.make_and((probability.given, self._model.evidence))
                )
            except DeclinedError:
                return value
            if logs is not None and logs[0] > -math.inf:
                return value
        return value if value.log <= -1e-9 else SignedLog(1, 0, 0)

    def answer_distribution(self, question: Distribution, text: str) -> Answer | TableQuery:
        constant, terms, unit = logic.split_linear(question.terms)
        given = logic.make_and((question.given, self._model.evidence))
        try:
            logs = self._model.inference.evaluate_with_error_check(
                lambda inference: inference.compute_distribution(terms, given),
                lambda found: np.array([found[value] for value in sorted(found)]),
            )
        except DeclinedError:
            count, outcomes = enumerate_sum_outcomes(question.terms, self._model.vocabulary.count_tuples)
            if count > _MAX_VALUES_ONE_BY_ONE:
                raise
            return tabulate_outcomes(outcomes, question.given)
        engine, entries, logs = self.get_last_engine(), dict[str, Answer](), logs or {}
        for value in sorted(logs):
            label, log = format_fraction(constant + unit * value), 0.0 if len(logs) == 1 else min(0.0, logs[value])
            entries[label] = build_number_answer(SignedLog(1, log, log), label, engine)
        return Answer(text, engine=engine).with_entries("distribution", entries)
