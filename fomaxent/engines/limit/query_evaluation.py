"""Evaluates a query in one fitted limit model, by reduction to probabilities of closed events.

Every expectation becomes a sum of such probabilities: each sampled or counted variable is replaced by a fresh unknown
constant that the knowledge base does not mention.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.logic import Apply, Count, Formula, Variable
from fomaxent.core.number_text import format_fraction
from fomaxent.core.problem import Symbol, Vocabulary
from fomaxent.core.question import (
    Distribution,
    Expectation,
    Question,
    Scalar,
    TableQuery,
    collect_expectations,
    fold_scalar,
    list_query_nodes,
)
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.asymptotics import SIGNED_ZERO, TIE_EPSILON, UNIT_TERM, LeadingTerm, SignedTerm
from fomaxent.engines.limit.branch_and_bound import Phase, average_phases, rank_phases
from fomaxent.engines.limit.cell_formulas import LinearConstraint, conjoin_events, list_variables
from fomaxent.engines.limit.cell_translation import CellTranslation
from fomaxent.engines.limit.event_constraints import FittedLimit
from fomaxent.engines.limit.maxent_point import FLUCTUATION_SIGN, UNRELIABLE_MESSAGE, Undecided
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.segregation import Segregation
from fomaxent.engines.limit.symbolic_lowering import UNROUNDED, get_size_power

MAX_VALUES = 2000
_MAX_GRID_STEPS = 2**44  # a distribution is searched within this many steps of zero
_REAL_GRID_STEP = Fraction(1, 2**21)  # the step for a term that takes any real value
_GRID_OFFSET = Fraction(318309886, 10**9)  # keeps the grid off the round numbers at which proportions tend to lie

type _Operand = tuple[SignedTerm | None, Expectation | Fraction | None]  # a value, and its leaf if it is one
type QueryResult = dict[str, float | None]  # by label; a single number has the label "". None is undefined.


@dataclass(frozen=True, eq=False)
class EventMean:
    """A conditional expectation, Σ coefficient · P(event | given)."""

    terms: tuple[tuple[SignedTerm, Formula], ...]
    given: Formula


class QueryEvaluator:
    """An evaluator of one query. `vocabulary` adds its fresh constants, and `nodes` are the formulas to translate."""

    def __init__(self, question: Question, vocabulary: Vocabulary) -> None:
        self._question = question
        self._constants: dict[Variable, Apply] = {}
        self._sized_vocabulary = vocabulary
        self._means = {expectation: self._build_mean(expectation) for expectation in collect_expectations(question)}
        self.formulas = [x for mean in self._means.values() for x in (mean.given, *(event for _, event in mean.terms))]
        self.nodes: Sequence[logic.Node] = (
            list_query_nodes(question) if isinstance(question, Distribution) else self.formulas
        )
        fresh_symbols = {c.symbol: Symbol(c.symbol, (), v.sort) for v, c in self._constants.items()}
        self.vocabulary = Vocabulary(vocabulary.sorts, {**vocabulary.symbols, **fresh_symbols})

    def _build_mean(self, expectation: Expectation) -> EventMean:
        ((share, condition),) = expectation.denominator or ((Fraction(1), Count((), logic.FALSE)),)
        normalizer = share * self._sized_vocabulary.count_tuples(condition.variables)
        terms = []
        for c, count in expectation.numerator:
            coefficient = c * self._sized_vocabulary.count_tuples(count.variables) / normalizer
            terms.append((SignedTerm.from_fraction(coefficient, get_size_power(count)), self._replace_variables(count)))
        return EventMean(tuple(terms), logic.make_and((expectation.given, self._replace_variables(condition))))

    def _replace_variables(self, count: Count) -> Formula:
        for variable in count.variables:
            self._constants.setdefault(variable, Apply(f"\ndrawn {len(self._constants)}"))
        return logic.substitute_terms(count.body, {v: self._constants[v] for v in count.variables})

    def evaluate_query(self, translation: CellTranslation, fitted: FittedLimit, evidence: Formula) -> QueryResult:
        question = self._question
        reader = _PosteriorReader(translation, fitted, evidence)
        if isinstance(question, Distribution):
            return reader.compute_distribution(question)
        rows = question.rows if isinstance(question, TableQuery) else (("", question),)
        values = {label: self._evaluate_scalar(scalar, reader) for label, scalar in rows}
        return {
            label: None if value is None else round_result(value.compute_limit()) for label, value in values.items()
        }

    def _evaluate_scalar(self, scalar: Scalar, reader: _PosteriorReader) -> SignedTerm | None:
        def evaluate_leaf(leaf: Expectation | Fraction) -> _Operand:
            if isinstance(leaf, Fraction):
                return SignedTerm.from_fraction(leaf), leaf
            return reader.compute_mean(self._means[leaf]), leaf

        def combine_operands(operator: str, one: _Operand, other: _Operand) -> _Operand:
            (left, _), (right, leaf) = one, other
            if left is None or right is None:
                return None, None
            if operator == "*":
                return left.multiply_by(right), None
            if operator != "/":
                return left.add_term(right if operator == "+" else right._replace(sign=-right.sign)), None
            if right.sign:
                return left.multiply_by(SignedTerm(right.sign, UNIT_TERM / right.size)), None
            if leaf == 0 or (isinstance(leaf, Expectation) and reader.is_impossible(self._means[leaf])):
                return None, None
            raise make_refusal("the divisor tends to zero at an unknown rate")

        return fold_scalar(scalar, evaluate_leaf, combine_operands)[0]


def round_result(number: float) -> float:
    """Round `number` to 12 significant digits, which exceeds the solver's accuracy, or to an integer within 1e-10."""
    return (
        float(round(number))
        if math.isfinite(number) and abs(number - round(number)) < 1e-10
        else float(f"{number:.12g}")
    )


class _PosteriorReader:
    """A fitted model conditioned on `evidence`, from which means and distributions are computed."""

    def __init__(self, translation: CellTranslation, fitted: FittedLimit, evidence: Formula) -> None:
        self._translation, self._fitted, self._evidence = translation, fitted, evidence

    def _add_evidence(self, formula: Formula) -> Formula:
        return conjoin_events(
            self._translation.translate_event(self._evidence), self._translation.translate_event(formula)
        )

    def is_impossible(self, mean: EventMean) -> bool:
        return not any(
            self._fitted.find_phases(
                conjoin_events(self._add_evidence(mean.given), self._translation.translate_event(x))
            )[0]
            for _, x in mean.terms
        )

    def compute_mean(self, mean: EventMean) -> SignedTerm | None:
        terms = [(coefficient, self._translation.translate_event(formula)) for coefficient, formula in mean.terms]
        phases, is_ranked = self._fitted.find_phases(self._add_evidence(mean.given), [event for _, event in terms])
        if not phases:
            return None
        result = SIGNED_ZERO
        for coefficient, event in terms:
            result = result.add_term(coefficient.multiply_by(_compute_probability(event, phases, is_ranked)))
        return result

    def compute_distribution(self, question: Distribution) -> QueryResult:
        """Return the distribution of `question`, by bisecting every interval that has positive probability."""
        names = self._translation.names
        coefficients = [(c * names.count_placeholder_tuples(count), count) for c, count in question.terms]
        is_integral = all(get_size_power(x) == names.count_infinite_variables(x) for _, x in question.terms)
        step = logic.scale_to_integers(tuple(coefficients))[1] if is_integral else _REAL_GRID_STEP

        def build_upper_bound(steps: int) -> Formula:
            end = step * (steps + (0 if is_integral else _GRID_OFFSET))
            return logic.make_between([*question.terms, (-end, Count((), UNROUNDED))], None, 0)

        def compute_interval_probability(low: int, high: int) -> float | None:
            within = logic.make_and((logic.make_not(build_upper_bound(low)), build_upper_bound(high)))
            found = self.compute_mean(EventMean(((SignedTerm(1, UNIT_TERM), within),), question.given))
            return found and round_result(found.compute_limit())

        if (
            total_mass := compute_interval_probability(-_MAX_GRID_STEPS, _MAX_GRID_STEPS)
        ) is None or total_mass < 1 - TIE_EPSILON:
            return {"": total_mass if total_mass is None else math.inf}
        outcome: QueryResult = {}
        pending = [(-_MAX_GRID_STEPS, _MAX_GRID_STEPS, total_mass)]
        while pending:
            check_deadline()
            low, high, share = pending.pop()
            if high - low == 1:
                value = step * high if is_integral else round(step * (high + _GRID_OFFSET - Fraction(1, 2)), 6)
                outcome[format_fraction(value)] = share
            else:
                halves = (((low + high) // 2, high), (low, (low + high) // 2))
                pending += [
                    (*half, share) for half in halves if (share := compute_interval_probability(*half) or 0) > 1e-12
                ]
            if len(outcome) > MAX_VALUES:
                raise make_refusal(f"the distribution has more than {MAX_VALUES:,} values, which is the limit")
        return outcome


def _compute_probability(event: Formula, phases: Sequence[Phase], is_ranked: bool) -> SignedTerm:
    """Return the probability of `event` over `phases`. Their ranking is needed only if they disagree."""
    probabilities, is_approximate, solver = {}, False, phases[0].point.solver
    if isinstance(solver.coupling, Segregation):
        event = solver.coupling.resolve_event(event, phases[0].point, phases[0].counter.individuals)
    for phase in phases:
        resolved = phase.point.resolve_constraints(event)
        if resolved is None:
            raise make_refusal(
                "the query has several independent comparisons whose counts fluctuate around their bounds"
            )
        is_approximate |= any(
            phase.point.decide_constraint(x) is Undecided.BOUNDARY
            for x in cell_formulas.iter_leaves(event)
            if isinstance(x, LinearConstraint)
        )
        if is_approximate and FLUCTUATION_SIGN in list_variables(phase.formula):
            raise make_refusal("the query and its condition both compare counts that fluctuate around a bound")
        unreliable = phase.point.find_unreliable_constraints(event)
        if unreliable and phase.counter.compute_weight(
            conjoin_events(phase.formula, logic.make_not(conjoin_events(*unreliable)))
        ):
            raise make_refusal(UNRELIABLE_MESSAGE)
        probabilities[phase.counter, id(phase.formula)] = phase.compute_probability(resolved)

    def get_probability(phase: Phase) -> LeadingTerm:
        return probabilities[phase.counter, id(phase.formula)]

    if is_ranked or len({phase.point for phase in phases}) == 1:
        found = [average_phases(phases, get_probability)]
    else:
        is_approximate = True
        found = list(probabilities.values())
        if not _have_equal_limits(found):
            found = [average_phases(group, get_probability) for group in rank_phases(phases).values()]
    if not _have_equal_limits(found):
        raise make_refusal("several maximum-entropy points tie, and their asymptotic world counts cannot be compared")
    if (is_approximate or any(phase.is_approximate for phase in phases)) and not found[0].compute_limit():
        return SignedTerm(0, UNIT_TERM)
    is_negligible = found[0].is_decaying if solver.decay_scale or solver.coupling else found[0].is_exponentially_small
    return SIGNED_ZERO if is_negligible else SignedTerm(1, found[0])


def _have_equal_limits(probabilities: Sequence[LeadingTerm]) -> bool:
    limits = [chance.compute_limit() for chance in probabilities]
    return max(limits) - min(limits) < TIE_EPSILON
