"""The model of a loaded network, which answers from its arrays with no fit."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fomaxent.core import logic
from fomaxent.core.answer import Answer, answer_with_refusals
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import DeclinedError
from fomaxent.core.latest_result import LatestResult
from fomaxent.core.logic import Count, Formula
from fomaxent.core.numerics import log_sum_axis
from fomaxent.core.options import Options
from fomaxent.core.problem import Symbol, Vocabulary
from fomaxent.core.question import Distribution, Scalar
from fomaxent.core.world_space import Floats
from fomaxent.engines.compile.dense.network_inference import NetworkInference
from fomaxent.engines.compile.dense.tree import DenseTree
from fomaxent.engines.registry import CompileEngine
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.tabulation import build_factor_graph
from fomaxent.language import CheckedBase
from fomaxent.language.network import NetworkStatements
from fomaxent.language.signature import build_vocabulary
from fomaxent.lowering import lower_formula
from fomaxent.model.answering import DeferredQuestion, QuestionAnswerer
from fomaxent.model.fitted_model import fit_finite_base, fit_mechanisms
from fomaxent.model.marginal_table import make_marginal
from fomaxent.model.marginals import DirectMarginals, build_evidence_error
from fomaxent.model.values import SignedLog
from fomaxent.model.world_answerer import WorldAnswerer
from fomaxent.model.world_model import WorldModel

MAX_TABULATED_CELLS = 2**20  # the counts of one query, times the joint states of their variables


class NetworkModel(QuestionAnswerer):
    """What this cannot answer goes to `general`, the model that is fitted to the network's statements."""

    engine = CompileEngine.name
    solver = "newton"

    def __init__(self, base: CheckedBase, options: Options, inference: NetworkInference | None = None) -> None:
        assert isinstance(base.resolved, NetworkStatements)
        self.base, self.options, self.network = base, options, base.resolved.network
        self.inference = inference or NetworkInference(self.network)
        self._evidence = logic.make_and(lower_formula(base, line.body) for line in base.observations)
        self._extended: LatestResult[list[Formula], NetworkInference] = LatestResult()

    def __reduce__(self) -> tuple[Any, ...]:
        return NetworkModel, (self.base, self.options)

    @cached_property
    def general(self) -> WorldModel:
        base = replace(self.base, statements=tuple(self.base.statements), resolved=tuple(self.base.resolved))
        with limit_time(self.options.timeout):
            return fit_finite_base(fit_mechanisms(base, self.options), self.options)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return build_vocabulary(self.base.signature)

    @cached_property
    def entropy(self) -> float | None:
        return self.inference.compute_entropy()

    def apply_intervention(self, literals: Iterable[logic.Formula]) -> NetworkModel:
        """Return the model in which each `variable = value` of `literals` replaces that variable's table."""
        network = self.network.apply_interventions(self._split_literals(literals)[0])
        return NetworkModel(self.base.replace_network(network), self.options)

    def get_last_engine(self) -> str:
        return self.engine

    def answer_distribution(self, question: Distribution, text: str) -> Answer:
        return self.general.answer_question(question, text)

    def refine_value(self, scalar: Scalar, value: SignedLog) -> SignedLog:
        return value if value.is_accurate(log_floor=0) else WorldAnswerer(self.general).refine_value(scalar, value)

    def answer_deferred(self, questions: Sequence[DeferredQuestion]) -> list[Answer]:
        other = WorldAnswerer(self.general)
        return answer_with_refusals(questions, lambda x: other.evaluate_question(x.form, x.text), other.answer_deferred)

    def _match_literal(self, formula: Formula) -> tuple[int, int] | None:
        """Return the variable and the value of `variable = value`."""
        literal = logic.match_literal(formula)
        return literal and (self.network.indices[literal[0].symbol], literal[1])

    def _split_literals(self, formulas: Iterable[Formula]) -> tuple[dict[int, int], list[Formula]]:
        """Return the values that `formulas` give to variables, and the other formulas."""
        values: dict[int, int] = {}
        others = []
        for formula in formulas:
            literal = self._match_literal(formula)
            if formula != logic.TRUE and (literal is None or values.setdefault(*literal) != literal[1]):
                others.append(formula)
        return values, others

    def _tabulate_counts(self, counts: Sequence[Count]) -> tuple[list[int], Floats]:
        """Return the variables that `counts` mention, and the counts in each of their joint states (the last axes)."""
        mentioned = sorted(logic.get_symbols(*counts))
        vocabulary = self._vocabulary.restrict_to(mentioned)
        sizes = {self.network.indices[x]: size for x in mentioned if (size := vocabulary.count_values(x)) > 1}
        if (state_count := math.prod(sizes.values())) * len(counts) > MAX_TABULATED_CELLS:
            raise DeclinedError(f"the formula's variables have {state_count:,} joint states")
        values = build_factor_graph(EntryIndex(vocabulary, {}), (), counts).evaluate_counts(list(range(len(sizes))))
        return list(sizes), values.reshape(len(counts), *sizes.values())

    def _add_indicators(self, formulas: Sequence[Formula]) -> NetworkInference:
        network = self.network
        for formula in formulas:
            scope, (truths,) = self._tabulate_counts([Count((), formula)])
            network = network.add_indicator(scope, np.stack([1 - truths, truths], axis=-1))
        return NetworkInference(network)

    def _apply_condition(self, given: Formula) -> tuple[NetworkInference, dict[int, int]]:
        """Return the evidence that stands for `given`. A conjunct that is no literal becomes an observed indicator."""
        evidence, formulas = self._split_literals(logic.get_conjuncts(logic.make_and((given, self._evidence))))
        inference = self._extended.get_result(formulas, self._add_indicators) if formulas else self.inference
        return inference, evidence | dict.fromkeys(range(len(self.network.names), len(inference.network.names)), 1)

    def compute_log_expectations(self, counts: Sequence[Count], given: Formula) -> Floats | None:
        inference, evidence = self._apply_condition(given)
        literals = [None if count.variables else self._match_literal(count.body) for count in counts]
        if all(literal or count == logic.ONE for literal, count in zip(literals, counts, strict=True)):
            variables = list({literal[0] for literal in literals if literal})
            if (marginals := inference.compute_log_marginals(variables, evidence)) is None:
                return None
            return np.array([marginals[variables.index(x[0])][x[1]] if x else 0.0 for x in literals])
        variables, values = self._tabulate_counts(counts)
        if (joint := inference.compute_log_joint(variables, evidence)) is None:
            return None
        with np.errstate(divide="ignore"):
            log_values: Floats = np.log(np.vstack([np.ones(joint.size), values.reshape(len(counts), -1)]))
            log_sums = log_sum_axis(log_values + joint.ravel(), 1)
        return log_sums[1:, 0] - float(log_sums[0, 0])

    def build_tree(self) -> DenseTree:
        """Return the junction tree for all marginals given the evidence, with no table allocated."""
        inference, evidence = self._apply_condition(logic.TRUE)
        return inference.build_tree(evidence)

    def compute_marginals(self, symbols: Sequence[Symbol]) -> DirectMarginals | None:
        variables = [self.network.indices[symbol.name] for symbol in symbols]
        try:
            with limit_time(self.options.timeout):
                inference, evidence = self._apply_condition(logic.TRUE)
                marginals = inference.compute_log_marginals(variables, evidence)
        except DeclinedError:
            # In a directed network, the ancestors of each variable may still be few enough for a query.
            return None if self.network.is_directed else self.general.compute_marginals(symbols)
        if marginals is None:
            raise build_evidence_error(self.base)
        rows = {}
        for symbol, variable, logs in zip(symbols, variables, marginals, strict=True):
            pairs = zip(self.network.states[variable], logs, strict=True)
            rows[symbol.name] = [make_marginal(symbol, (state,), math.exp(log), log) for state, log in pairs]
        return DirectMarginals(self.engine, rows)
