"""The loop from queries to answers that the finite models share. Each model supplies the expectations of counts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fomaxent.core.answer import Answer, answer_with_refusals
from fomaxent.core.deadline import check_deadline, limit_time
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Count, Formula
from fomaxent.core.options import Options
from fomaxent.core.question import (
    Distribution,
    Expectation,
    Question,
    Scalar,
    TableQuery,
    group_by_condition,
    list_scalars,
)
from fomaxent.core.world_space import Floats
from fomaxent.language import CheckedBase
from fomaxent.language.syntax import Query
from fomaxent.lowering import lower_query
from fomaxent.model.values import IntervalValue, SignedLog, Value, divide_values, evaluate_scalar, sum_values


@dataclass
class DeferredQuestion:
    """A question whose `pending` expectations met `refusal`. `known` has the values of its others, by `id`."""

    form: Scalar | TableQuery
    text: str
    known: dict[int, Value]
    pending: list[Expectation]
    refusal: DeclinedError


class QuestionAnswerer(ABC):
    base: CheckedBase
    options: Options

    @abstractmethod
    def compute_log_expectations(self, counts: Sequence[Count], given: Formula) -> Floats | None:
        """Return log E[count | `given`, evidence], or None if those are impossible. Declining defers the question."""

    @abstractmethod
    def answer_distribution(self, question: Distribution, text: str) -> Answer | TableQuery:
        """Return the answer, or a question for each possible value."""

    @abstractmethod
    def refine_value(self, scalar: Scalar, value: SignedLog) -> SignedLog:
        """Return an accurate value of `scalar`, whose terms cancelled in the doubles that gave `value`."""

    @abstractmethod
    def answer_deferred(self, questions: Sequence[DeferredQuestion]) -> Iterable[Answer]:
        """Answer `questions` together, so that one sampling run can serve them all."""

    @abstractmethod
    def get_last_engine(self) -> str:
        """Return the engine that computed the latest expectations."""

    def answer_queries(self, queries: Sequence[Query]) -> list[Answer]:
        def evaluate_query(query: Query) -> Answer | DeferredQuestion:
            return self.evaluate_question(lower_query(self.base, query), query.text)

        with limit_time(self.options.timeout):
            return answer_with_refusals(queries, evaluate_query, self.answer_deferred)

    def answer_question(self, question: Question, text: str) -> Answer:
        with limit_time(self.options.timeout):
            result = self.evaluate_question(question, text)
            (answer,) = [result] if isinstance(result, Answer) else self.answer_deferred([result])
            return answer.raise_if_refused()

    def evaluate_question(self, question: Question, text: str) -> Answer | DeferredQuestion:
        check_deadline()
        form = self.answer_distribution(question, text) if isinstance(question, Distribution) else question
        if isinstance(form, Answer):
            return form
        known: dict[int, Value] = {}
        pending, refusal = list[Expectation](), None
        for given, batch in group_by_condition(form).items():
            try:
                known.update(zip(map(id, batch), self.compute_ratios(batch, given), strict=True))
            except DeclinedError as declined:
                pending += batch
                refusal = declined
        if refusal:
            return DeferredQuestion(form, text, known, pending, refusal)
        engine = self.get_last_engine()
        for scalar in list_scalars(form):
            if isinstance(value := evaluate_scalar(scalar, known), SignedLog) and not value.is_accurate():
                value = self.refine_value(scalar, value)
            known[id(scalar)] = value
        return assemble_answer(form, known, text, engine)

    def compute_ratios(self, batch: Sequence[Expectation], given: Formula) -> list[SignedLog | None]:
        """Return the value of each of `batch`, from one call for the log expectations of all their counts."""
        sums = {id(side): side for e in batch for side in (e.numerator, e.denominator)}  # rows share a denominator
        index_by_count: dict[Count, int] = {}
        indices = [index_by_count.setdefault(count, len(index_by_count)) for side in sums.values() for _, count in side]
        if (logs := self.compute_log_expectations(list(index_by_count), given)) is None:
            return [None] * len(batch)
        terms = iter(logs[indices].tolist())
        values = {
            key: sum_values([SignedLog.from_fraction(c, next(terms)) for c, _ in side]) for key, side in sums.items()
        }
        return [divide_values(values[id(e.numerator)], values[id(e.denominator)]) for e in batch]


def assemble_answer(form: Scalar | TableQuery, known: dict[int, Value], text: str, engine: str) -> Answer:
    if not isinstance(form, TableQuery):
        return build_number_answer(evaluate_scalar(form, known), text, engine)
    entries = {label: build_number_answer(evaluate_scalar(scalar, known), label, engine) for label, scalar in form.rows}
    return Answer(text, engine=engine).with_entries(form.kind, entries)


def build_number_answer(value: Value, text: str, engine: str) -> Answer:
    if value is None:
        return Answer(text, engine=engine).as_undefined()
    if isinstance(value, IntervalValue):
        return Answer(text, value.value, exact=False, interval=(value.low, value.high), engine=engine)
    return Answer(text, float(value), log_value=value.log if value.sign > 0 else None, engine=engine)
