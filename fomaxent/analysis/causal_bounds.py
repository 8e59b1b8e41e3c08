"""The bounds of queries over the networks that have the graph of a causal base."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

from fomaxent.analysis.bounds_result import Bounds, build_bounds_table
from fomaxent.analysis.entailment import EntailmentSolver
from fomaxent.analysis.linear_fractional import Extremes
from fomaxent.causal.compilation import Assignments, CompiledBase, collect_assignments
from fomaxent.core.answer import Answer
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Formula, get_symbols, make_and
from fomaxent.core.options import Options
from fomaxent.core.question import Expectation, Question, TableQuery
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.traversal import get_children
from fomaxent.lowering import lower_formula, lower_query
from fomaxent.lowering.syntax_conversion import to_resolved
from fomaxent.model import FittedModel
from fomaxent.model.compound import answer_query
from fomaxent.model.fitted_model import fit_base, fit_mechanisms
from fomaxent.model.interventions import find_common_intervention


class CredalNetworkSolver:
    def __init__(self, base: CheckedBase, options: Options) -> None:
        from fomaxent.causal.credal import CredalNetwork

        self._base, self._options = base, options
        compiled = fit_mechanisms(base, options)
        assert isinstance(compiled, CompiledBase)
        self._compiled, self._model = compiled, fit_base(compiled, options)
        self._network = CredalNetwork(base, self._compute_prior_means, self._get_root_probability)
        self._evidence = make_and(lower_formula(base, line.body) for line in base.observations)

    @cached_property
    def _prior_model(self) -> FittedModel:
        return fit_base(replace(self._compiled, resolved=self._compiled.list_prior_statements()), self._options)

    @cached_property
    def _root_solver(self) -> EntailmentSolver:
        return EntailmentSolver(replace(self._base, resolved=tuple(self._compiled.network.roots)), self._options)

    def _compute_prior_means(self, means: Sequence[s.Expression]) -> list[float]:
        return [_require_exact(answer) for answer in self._prior_model.answer_queries(list(map(s.Query, means)))]

    def _get_root_probability(self, formula: Formula) -> float | None:
        found = self._root_solver.bound_query(s.Query(s.Probability(to_resolved(formula))))
        return found.lower if found.lower == found.upper else None

    def require_consistent(self) -> None:
        """The fit has shown it."""

    def get_model(self) -> FittedModel:
        return self._model

    def bound_query(self, query: s.Query) -> Bounds:
        if common := find_common_intervention(query):
            assignments = collect_assignments(common[0], query.position)
            question = lower_query(self._base, common[1], particular=True)
            if isinstance(question, TableQuery):
                details = answer_query(self._model, query).details or {}
                found = [self._bound_sum([(Fraction(1), x, assignments)], details.get(k)) for k, x in question.rows]
                return build_bounds_table(query, question, found)
        terms = list(self._iter_terms(query.body, Fraction(1))) if not query.variables else []
        return Bounds(query.text, self._bound_sum(terms, answer_query(self._model, query)))

    def _iter_terms(self, node: s.Expression, sign: Fraction) -> Iterator[tuple[Fraction, Question, Assignments]]:
        if isinstance(node, s.Add | s.Minus):
            for part in get_children(node):
                yield from self._iter_terms(part, -sign if isinstance(node, s.Minus) else sign)
        elif common := find_common_intervention(s.Query(node)):
            yield sign, lower_query(self._base, common[1]), collect_assignments(common[0], None)
        else:
            yield sign, Fraction(0), {}

    def _bound_sum(
        self, terms: Sequence[tuple[Fraction, Question, Assignments]], answer: Answer | None
    ) -> Extremes | None:
        means = [
            (sign, replace(mean, given=make_and((mean.given, self._evidence))), assignments)
            for sign, mean, assignments in terms
            if isinstance(mean, Expectation)
        ]
        has_condition = any(get_symbols(mean.given) for _, mean, _ in means)
        if not means or len(means) < len(terms) or (len(means) > 1 and has_condition):
            message = "over a causal base, bounds need one mean, or a sum of means with no condition but `do`"
            raise DeclinedError(message)
        extremes = self._network.bound_sum(means)
        if isinstance(extremes, str):  # one network, whose answer the model has
            extremes = None if answer is None or answer.status == "undefined" else (_require_exact(answer),) * 2
        return extremes and (Fraction(f"{extremes[0]:.12g}"), Fraction(f"{extremes[1]:.12g}"))


def _require_exact(answer: Answer) -> float:
    if not answer.raise_if_refused().exact:
        raise DeclinedError("bounds need an exact engine, and the model is sampled")
    return float(answer)
