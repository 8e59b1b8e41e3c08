"""The model of a knowledge base with an infinite domain."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Protocol

from fomaxent.core import logic
from fomaxent.core.answer import Answer, answer_with_refusals
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import DeclinedError, attach_position
from fomaxent.core.logic import ONE, Formula
from fomaxent.core.options import Options
from fomaxent.core.problem import Fact, Problem, list_statements
from fomaxent.core.question import Expectation, Question, list_query_nodes
from fomaxent.engines.limit import direct_inference
from fomaxent.engines.limit.cell_problem import CellProblem
from fomaxent.engines.limit.consistency import has_witness, is_possible, require_consistent
from fomaxent.engines.limit.denotations import Denotations
from fomaxent.engines.limit.formulations import run_on_cells
from fomaxent.engines.limit.independent_components import compute_conditional
from fomaxent.engines.limit.pair_statements import split_pair_statements
from fomaxent.engines.limit.query_evaluation import QueryEvaluator, round_result
from fomaxent.engines.limit.refusals import apply_default_timeout, make_refusal
from fomaxent.engines.limit.robustness import RobustnessAnalysis, make_scalar_answer
from fomaxent.engines.limit.skolem_constants import add_skolem_constants
from fomaxent.engines.limit.solver_cache import SolverCache
from fomaxent.engines.limit.statements import LimitComponents, is_finite, list_nodes, list_symbols, select_statements
from fomaxent.engines.limit.symbolic_lowering import SymbolicLowering
from fomaxent.engines.limit.tolerance_schedule import ToleranceSchedule
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s

_MAX_JOINT_BELIEFS = 8  # over which a query's components are first solved apart, since their outcomes multiply


class FiniteModel(Protocol):
    """A fitted model of the components that involve no infinite sort."""

    def answer_question(self, question: Question, text: str) -> Answer: ...


class LimitModel:
    """The random-worlds limit of a knowledge base.

    `fit_finite` fits a finite problem. If it is given, the components with no infinite sort can have any size.
    """

    engine = "limit"
    entropy = None

    def __init__(
        self, base: CheckedBase, options: Options, fit_finite: Callable[[Problem], FiniteModel] | None = None
    ) -> None:
        self.base, self.options, self._fit_finite = base, options, fit_finite
        self._stated = [x.body for x in base.resolved if isinstance(x, s.FactStatement | s.Observe)]
        with limit_time(options.timeout):
            self._lowering = SymbolicLowering(base)
            self._solver_cache = SolverCache(self._lowering.infinite, options.solver, self._lowering.uniform_sources)
            self._components = LimitComponents(self._lowering.problem)
            self._finite: FiniteModel | None = None
            self._unfitted = self._components.list_components()
            if fit_finite is not None:
                self._fit_finite_components(fit_finite)
            with apply_default_timeout():
                for part in self._unfitted:
                    self._check_consistency(part)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the base alone: the limit is computed for each query."""
        return type(self), (self.base, self.options, self._fit_finite)

    def _fit_finite_components(self, fit_finite: Callable[[Problem], FiniteModel]) -> None:
        """Fit the finite components with `fit_finite`, including every finite symbol that no other component
        mentions.
        """
        infinite, vocabulary = self._solver_cache.infinite, self._components.problem.vocabulary
        parts = self._unfitted
        self._unfitted = [part for part in parts if not is_finite(self._solver_cache.infinite, part)]
        taken = {x for part in self._unfitted for x in list_symbols(list_nodes(list_statements(part)))}
        symbols = vocabulary.symbols.values()
        free = [x.name for x in symbols if x.name not in taken and infinite.isdisjoint((*x.arguments, x.result))]
        stated = (x for part in parts if is_finite(self._solver_cache.infinite, part) for x in list_statements(part))
        self._finite_symbols = frozenset(free)
        if free or len(self._unfitted) < len(parts):
            self._finite = fit_finite(
                replace(select_statements(self._components.problem, stated), vocabulary=vocabulary.restrict_to(free))
            )

    @property
    def solver(self) -> str:
        return "cvxpy" if self._solver_cache.used_cvxpy or self.options.solver == "cvxpy" else "newton"

    @cached_property
    def _statistics(self) -> list[direct_inference.ReferenceStatistic]:
        return list(direct_inference.iter_statistics(self._lowering, self._stated))

    def _has_witness(self, part: Problem) -> bool:
        return has_witness(self._solver_cache, part, (statistic.proportion for statistic in self._statistics))

    def _check_consistency(self, part: Problem) -> None:
        try:
            require_consistent(self._solver_cache, part)
        except DeclinedError:
            if not self._has_witness(part):
                raise

    @cached_property
    def _is_evidence_possible(self) -> bool:
        with apply_default_timeout():
            for part in (part for part in self._unfitted if part.evidence):
                try:
                    if not is_possible(
                        self._solver_cache, part, logic.make_and(fact.formula for fact in part.evidence)
                    ):
                        return False
                except DeclinedError:
                    if not self._has_witness(replace(part, facts=part.facts + part.evidence)):
                        raise
        unit = ((Fraction(1), ONE),)
        return self._finite is None or self._finite.answer_question(Expectation(unit, unit), "").value is not None

    def answer_queries(self, queries: Sequence[s.Query]) -> list[Answer]:
        with limit_time(self.options.timeout):
            return answer_with_refusals(queries, self.answer_resolved_query)

    def answer_resolved_query(self, query: s.Query) -> Answer:
        with limit_time(self.options.timeout), attach_position(query.position):
            question = self._lowering.lower_question(query)
            if not self._is_evidence_possible:
                return make_scalar_answer(query.text, None)
            nodes = list_query_nodes(question)
            part = self._components.select_relevant(nodes)
            if (
                self._finite
                and is_finite(self._solver_cache.infinite, part, nodes)
                and self._finite_symbols >= set(list_symbols(nodes))
            ):
                return self._finite.answer_question(question, query.text)
            with apply_default_timeout():
                return self._answer_infinite(query, question, part)

    def _answer_infinite(self, query: s.Query, question: Question, part: Problem) -> Answer:
        nodes = list_query_nodes(question)
        evaluator = QueryEvaluator(question, part.vocabulary)
        part = replace(part, vocabulary=evaluator.vocabulary)
        is_large = len(part.constraints) > _MAX_JOINT_BELIEFS
        if is_large and (answer := self._try_factorization(query, question, evaluator)):
            return answer
        try:
            return self._compute_limit(query, question, evaluator, part)
        except DeclinedError:
            if (probability := self._try_direct_inference(question, part)) is not None:
                return make_scalar_answer(query.text, float(probability))
            if not is_large and (answer := self._try_factorization(query, question, evaluator)):
                return answer
            known = list(self._stated)
            if isinstance(body := query.body, s.Probability) and body.given and not (query.variables or body.variables):
                known.append(body.given)
            symbols = set(list_symbols([*nodes, *list_nodes(list_statements(part))]))
            named = add_skolem_constants(self._lowering, part, known, symbols)
            if named.evidence == part.evidence:
                raise
            return self._compute_limit(query, question, evaluator, named)

    def _compute_limit(self, query: s.Query, question: Question, evaluator: QueryEvaluator, part: Problem) -> Answer:
        def compute_answer(cell_problem: CellProblem) -> Answer:
            analysis = RobustnessAnalysis(cell_problem, part, question, evaluator)
            answer = analysis.compute_answer(query.text)
            if analysis.is_oscillating and not all(map(self._has_every_size, self._unfitted)):
                raise make_refusal("the answer oscillates with the domain size, and some statements exclude some sizes")
            return answer

        nodes = [logic.make_and(fact.formula for fact in part.evidence), *evaluator.nodes]
        return run_on_cells(self._solver_cache, part, nodes, compute_answer)

    def _try_factorization(self, query: s.Query, question: Question, evaluator: QueryEvaluator) -> Answer | None:
        """Return the probability `question` from robust limits in single components, if it spans several."""

        def compute_limit(formula: Formula) -> float:
            inner = Expectation(((Fraction(1), logic.Count((), formula)),), ((Fraction(1), ONE),))
            part = replace(self._components.select_relevant([formula]), vocabulary=evaluator.vocabulary)
            answer = self._compute_limit(query, inner, QueryEvaluator(inner, part.vocabulary), part)
            if answer.status != "ok" or answer.value is None:
                raise make_refusal("the limit in one component is not robust")
            return answer.value

        is_probability = isinstance(question, Expectation) and question.is_probability
        if is_probability and len(evaluator.nodes) == 2 and len(self._components.list_keys(evaluator.nodes)) > 1:
            given, event = evaluator.formulas
            with suppress(DeclinedError):
                probability = compute_conditional(self._components, event, given, compute_limit)
                return make_scalar_answer(query.text, round_result(probability))
        return None

    def _has_every_size(self, part: Problem) -> bool:
        pairs = split_pair_statements(part, self._solver_cache.infinite)
        return not (pairs and pairs.has_equation) and run_on_cells(
            self._solver_cache,
            part,
            (),
            lambda x: x.fit_model(ToleranceSchedule(), 1).is_consistent,
            may_factorize=False,
        )

    def _try_direct_inference(self, question: Question, part: Problem) -> Fraction | None:
        if not isinstance(question, Expectation) or not question.is_probability or part.weights or part.constraints:
            return None
        ((_, event),), denominator = question.numerator, question.denominator
        if event.variables or denominator != ((Fraction(1), ONE),):
            return None
        facts = (*part.facts, *part.evidence, *map(Fact, logic.get_conjuncts(question.given)))
        combined = Problem(part.vocabulary, facts)
        known: Sequence[Formula] = [fact.formula for fact in LimitComponents(combined).select_relevant([event]).facts]
        probability = direct_inference.infer_probability(
            Denotations(part.vocabulary, self._solver_cache.infinite, []), self._statistics, known, event.body
        )
        return probability if probability is not None and self._has_witness(combined) else None
