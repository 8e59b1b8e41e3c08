"""Queries that combine several answers: `max`, `min`, `argmax` and `sum` over answers, and `do` in a condition.

They are reduced to plain means, each under the model that its intervention gives, so every kind of model answers them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce

from fomaxent.core.answer import Answer, answer_with_refusals
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import DeclinedError
from fomaxent.core.latest_result import LatestResult
from fomaxent.core.result_table import Label
from fomaxent.language import syntax as s
from fomaxent.language.traversal import (
    is_fixed,
    list_query_operators,
    substitute_variables,
    walk_tree,
)
from fomaxent.lowering.expressions import Lowerer
from fomaxent.lowering.queries import enumerate_rows, make_row_label, split_arithmetic
from fomaxent.lowering.symmetry import TupleOrbit
from fomaxent.lowering.value_grid import Values
from fomaxent.model.answering import build_number_answer
from fomaxent.model.fitted_model import FittedModel
from fomaxent.model.interventions import Literals, find_common_intervention, intervene_model, split_intervention
from fomaxent.model.values import IntervalValue, SignedLog, Value, apply_operator, to_interval


def is_compound(query: s.Query) -> bool:
    return bool(list_query_operators(query.body))


def answer_queries(model: FittedModel, queries: Sequence[s.Query]) -> list[Answer]:
    """Answer resolved `queries` of any form. One that raises `IntractableError` gets the status `refused`."""
    if len(plain := [query for query in queries if not is_compound(query)]) == len(queries):
        return model.answer_queries(queries)
    with limit_time(model.options.timeout):
        answers, answerer = iter(model.answer_queries(plain)), _CompoundAnswerer(model)
        return answer_with_refusals(queries, lambda x: answerer.answer_query(x) if is_compound(x) else next(answers))


def answer_query(model: FittedModel, query: s.Query) -> Answer:
    """Answer one resolved `query` of any form; raise `IntractableError` if it is refused."""
    return answer_queries(model, [query])[0].raise_if_refused()


def answer_text(model: FittedModel, text: str) -> Answer:
    return answer_query(model, model.base.resolve_query(text))


class _CompoundAnswerer:
    def __init__(self, model: FittedModel) -> None:
        self._signature = model.base.signature
        self._model = model
        self._intervened: LatestResult[Literals, FittedModel] = LatestResult()

    def _get_model(self, literals: Literals, query: s.Query) -> FittedModel:
        if not literals:
            return self._model
        return self._intervened.get_result(
            literals, lambda x: intervene_model(self._model, sorted(x, key=repr), query.position)
        )

    def answer_query(self, query: s.Query) -> Answer:
        if common := find_common_intervention(query):
            return answer_query(self._get_model(common[0], query), common[1])
        self._means: dict[Literals, dict[s.Expression, Value]] = {}
        self._absorbs_undefined = any(isinstance(node, s.Reduction) for node in walk_tree(query.body))
        body, variables, where = query.body, query.variables, query.where
        goal = body.kind[3:] if isinstance(body, s.Reduction) and body.kind.startswith("arg") else None
        if goal and isinstance(body, s.Reduction):
            variables, where, body = body.variables, body.given, body.parts[0]

        def evaluate_rows() -> dict[Label, Value]:
            self._lowerer = Lowerer(self._signature, query.position)
            return {
                make_row_label(self._signature, orbit): self._evaluate_node(body, orbit.representative)
                for orbit in self._enumerate_tuples(variables, where, {})
            }

        evaluate_rows()  # collects the means, so that each model answers its own in one batch
        inputs: list[Answer] = []
        for literals, means in self._means.items():
            batch = self._get_model(literals, query).answer_queries(
                [s.Query(x, position=query.position) for x in means]
            )
            inputs += (answer.raise_if_refused() for answer in batch)
            self._means[literals] = dict(zip(means, map(_read_value, batch), strict=True))
        return self._build_answer(query, goal, evaluate_rows(), inputs)

    def _enumerate_tuples(
        self, binders: s.Variables, where: s.Expression | None, values: Values
    ) -> Iterator[TupleOrbit]:
        for sort in (self._signature.sorts[str(variable.sort)] for variable in binders):
            if sort.size is None:
                message = f"answers cannot be combined over the infinite domain `{sort.name}`"
                raise DeclinedError(message, self._lowerer.position, "name the individuals, or give a --size")
        for orbit in enumerate_rows(self._lowerer, binders, where, values):
            self._lowerer.charge_expansion(1)
            yield orbit

    def _evaluate_node(self, node: s.Expression, values: Values) -> Value:
        """A mean that has no answer yet is recorded in `_means`, and is undefined."""
        if isinstance(node, s.Probability | s.ExpectationNode):
            (literals,), mean = split_intervention(substitute_variables(node, values))
            return self._means.setdefault(literals, {}).setdefault(mean, None)
        if is_fixed(node):
            return SignedLog.from_fraction(self._lowerer.evaluate_number(node, values))
        if not isinstance(node, s.Reduction):
            operator, parts = split_arithmetic(node)
            return self._combine_values(operator, [self._evaluate_node(part, values) for part in parts])
        terms = [
            (orbit.size, self._evaluate_node(part, {**values, **orbit.representative}))
            for orbit in self._enumerate_tuples(node.variables, node.given, values)
            for part in node.parts
        ]
        if node.kind != "sum":
            return _select_extremum(node.kind, [value for _, value in terms])
        products = (apply_operator("*", SignedLog.from_fraction(Fraction(size)), value) for size, value in terms)
        return self._combine_values("+", [SignedLog.from_fraction(Fraction(0)), *products])

    def _combine_values(self, operator: str, operands: Sequence[Value]) -> Value:
        """With `_absorbs_undefined`, a product with a factor of zero is zero even if another factor is undefined."""
        for operand in operands if operator == "*" and self._absorbs_undefined else ():
            if operand == IntervalValue(0, 0, 0) or (isinstance(operand, SignedLog) and operand.log_terms == -math.inf):
                return operand
        return reduce(lambda left, right: apply_operator(operator, left, right), operands)

    def _build_answer(
        self, query: s.Query, goal: str | None, values: Mapping[Label, Value], inputs: Sequence[Answer]
    ) -> Answer:
        leading = next((x for x in inputs if not x.exact), inputs[-1] if inputs else None)
        engine, is_limit = (leading and leading.engine) or self._model.engine, any(x.is_limit for x in inputs)
        nonrobust = [x for x in inputs if x.status == "nonrobust"]

        def build_entry(value: Value, text: str) -> Answer:
            if isinstance(value, SignedLog):
                value.require_accurate(query.position)
            return replace(build_number_answer(value, text, engine), is_limit=is_limit).inherit_nonrobustness(nonrobust)

        if not query.variables and goal is None:
            (value,) = values.values()
            return build_entry(value, query.text)
        best = _select_extremum(goal, list(values.values())) if goal else None
        if goal and best is None:
            return build_entry(None, query.text)
        entries: dict[str, Answer] = {
            label: build_entry(value, label)
            for label, value in values.items()
            if best is None or (value is not None and _is_tied(value, best, 1e-6 if is_limit else 1e-9))
        }
        table = Answer(query.text, engine=engine, is_limit=is_limit).with_entries("rows", entries)
        return table if best is None else replace(build_entry(best, query.text), rows=table.rows, details=entries)


def _read_value(answer: Answer) -> Value:
    if answer.value is None:
        return None
    if answer.interval is not None:
        return IntervalValue(answer.value, *answer.interval)
    if answer.log_value is not None:
        return SignedLog.from_fraction(Fraction(1), answer.log_value)
    return SignedLog.from_fraction(Fraction(answer.value))


def _select_extremum(goal: str, values: Sequence[Value]) -> Value:
    """Return the maximum or the minimum of `values`; it is undefined if there is none, or one is undefined."""
    defined = [value for value in values if value is not None]
    select = max if goal == "max" else min
    if len(defined) < len(values) or not values:
        return None
    if len(exact := [value for value in defined if isinstance(value, SignedLog)]) == len(values):
        return select(exact, key=lambda value: (value.sign, value.sign * value.log if value.sign else 0))
    return IntervalValue(*map(select, zip(*map(to_interval, defined), strict=True)))


def _is_tied(value: SignedLog | IntervalValue, best: SignedLog | IntervalValue, tolerance: float) -> bool:
    if isinstance(value, SignedLog) and isinstance(best, SignedLog):
        return value.sign == best.sign and (not value.sign or abs(value.log - best.log) <= tolerance)
    first, second = to_interval(value), to_interval(best)
    return first.low <= second.high and second.low <= first.high
