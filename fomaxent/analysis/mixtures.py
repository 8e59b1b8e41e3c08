"""Detects rates that the fitted model meets only on average, by mixing worlds in which they are far from their values.

The variance of a rate comes from the fit's moments. Only a rate with a large variance costs a query.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fomaxent import language
from fomaxent.analysis.subproblems import list_constrained_components
from fomaxent.core import logic
from fomaxent.core.capabilities import EXPECTATIONS
from fomaxent.core.deadline import DeadlineExceededError, limit_extra_time
from fomaxent.core.errors import DeclinedError, InconsistentError, IntractableError, Position
from fomaxent.core.options import Options
from fomaxent.core.problem import Constraint, Problem, get_nodes, list_counts, list_statements
from fomaxent.core.world_space import Floats
from fomaxent.grounding.entries import MEMORY_FIX
from fomaxent.language import CheckedBase, traversal
from fomaxent.language import syntax as s
from fomaxent.language.printer import unparse_node
from fomaxent.lowering import lower_base
from fomaxent.model import Component, WorldModel

if TYPE_CHECKING:
    from fomaxent.engines.sample import SampledModel

MAX_PROBABILITY = 0.1  # of the worlds in which a reported rate is within the margin of its value
MAX_RATES = 64  # examined in one part
TIMEOUT = 15.0  # seconds
_VERIFICATION_GIGABYTES = 0.05  # a larger base could not be sampled within the timeout


@dataclass(frozen=True)
class Mixture:
    """The rate at `source` is within `margin` of `rate` with only `probability`, which is None if no engine has it."""

    source: Position
    rate: float
    standard_deviation: float
    margin: float
    probability: float | None
    suggestion: str | None = None  # a `prop` fact that holds the rate in every world
    is_verified: bool = False  # whether the base was solved with `suggestion` before the timeout

    def __str__(self) -> str:
        text = (
            f"line {self.source.line}: the rate {self.rate:g} holds only as an average over dissimilar worlds: its "
            f"standard deviation between worlds is {self.standard_deviation:.2g}"
        )
        if self.probability is not None:
            text += f", and it is within {self.margin:.2g} of {self.rate:g} with probability {self.probability:.2g}"
        if self.suggestion is None:
            return f"{text}. No engine can solve this base with the rate as a `prop` fact"
        caveat = (
            ""
            if self.is_verified
            else " (not verified: solving with it exceeded the time or memory limit of this check)"
        )
        return f"{text}. To make it hold in every world, add{caveat}:\n    {self.suggestion}"

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "source"}
        return {"kind": "mixture", "file": self.source.file, "line": self.source.line, **fields, "message": str(self)}


class _Rate(NamedTuple):
    constraint: Constraint
    belief: s.Probability  # resolved
    value: Fraction


def find_mixtures(model: WorldModel) -> list[Mixture]:
    """At most one for each part of the model, since fixing one rate usually fixes the others."""
    mixtures: list[Mixture] = []
    with suppress(DeadlineExceededError), limit_extra_time(TIMEOUT):
        for problem, component in model.list_fitted_components():
            if rates := _select_rates(model.base, problem):
                with suppress(DeclinedError, MemoryError):
                    if mixture := _examine_rates(model.base, problem, component, rates):
                        mixtures.append(mixture)
    return mixtures


def fit_and_find_mixtures(base: CheckedBase, problem: Problem, options: Options) -> list[Mixture]:
    """Fits only the parts in which a mixture is possible."""
    mixtures: list[Mixture] = []
    with suppress(IntractableError), limit_extra_time(TIMEOUT):
        if any(_select_rates(base, part) for part in list_constrained_components(problem)):
            mixtures = find_mixtures(WorldModel(base, problem, options))
    return mixtures


def _select_rates(base: CheckedBase, problem: Problem) -> list[_Rate]:
    """The beliefs `P(f | g) = number` with free variables, simplest first; none if individuals are independent."""
    constraints = [c for c in problem.constraints if c.instance is None and c.number and 0 < c.number < 1]
    if not any(count.variables for c in constraints for _, count in c.terms):
        return []
    if all(len(logic.list_bound_variables(node)) < 2 for x in list_statements(problem) for node in get_nodes(x)):
        return []
    beliefs: dict[Position | None, list[s.Expression]] = {}
    for statement in base.resolved:
        if isinstance(statement, s.BeliefStatement) and not statement.variables:
            beliefs.setdefault(statement.position, []).append(traversal.get_children(statement.body)[0])
    rates = [
        _Rate(c, belief, c.number)
        for c in constraints
        for belief in beliefs.get(c.source, ())
        if c.number and isinstance(belief, s.Probability) and belief.variables
        if len(beliefs[c.source]) == 1 or _matches_belief(base, c, belief)
    ]
    return sorted(rates, key=lambda rate: (len(rate.belief.variables), rate.belief.given is not None))[:MAX_RATES]


def _matches_belief(base: CheckedBase, constraint: Constraint, belief: s.Probability) -> bool:
    """Whether `constraint` came from `belief`, where one statement has several beliefs."""
    alone = s.BeliefStatement(
        s.Compare("=", belief, s.Number(constraint.number or Fraction(0))), position=constraint.source
    )
    lowered = lower_base(replace(base, resolved=(alone,))).constraints
    return any(list_counts(c) == list_counts(constraint) for c in lowered)


def _examine_rates(
    base: CheckedBase, problem: Problem, component: Component | SampledModel, rates: list[_Rate]
) -> Mixture | None:
    moments = _ExactMoments(component) if isinstance(component, Component) else _SampledMoments(component)
    payoffs = moments.job.build_coefficients([rate.constraint.terms for rate in rates])
    totals = abs(moments.job.build_coefficients([rate.constraint.slope for rate in rates]))
    columns = zip(payoffs.T @ moments.means, moments.compute_variances(payoffs), totals.T @ moments.means, strict=True)
    unconfirmed = None
    for rate, (mean, variance, condition_share) in zip(rates, columns, strict=True):
        if not condition_share > 0 or rate.constraint.source is None:
            continue
        value, deviation = float(rate.value), math.sqrt(max(variance, 0)) / condition_share
        tuple_count = condition_share * problem.vocabulary.count_tuples(rate.belief.variables)
        # The margin exceeds the sampling noise and the granularity of a rate among independent individuals.
        size = min(tuple_count, *(problem.vocabulary.sorts[v.sort].size for v in rate.belief.variables))
        margin = max(min(value, 1 - value) / 3, 2 * math.sqrt(value * (1 - value) / size), 1 / size)
        is_slack = abs(mean) > 0.1 * margin * condition_share
        if is_slack or not deviation**2 >= (1 - MAX_PROBABILITY) * margin**2:  # Chebyshev's inequality
            continue
        margin = float(f"{margin:.2g}")
        mixture = Mixture(rate.constraint.source, value, float(deviation), margin, None)
        try:
            probability = moments.compute_probability(_build_window(rate.constraint, Fraction(str(margin))))
        except DeclinedError:
            unconfirmed = unconfirmed or (mixture, rate, tuple_count)
            continue
        if probability < MAX_PROBABILITY:
            return _add_suggestion(base, problem, replace(mixture, probability=probability), rate, tuple_count)
    return _add_suggestion(base, problem, *unconfirmed) if unconfirmed else None


def _build_window(constraint: Constraint, margin: Fraction) -> list[logic.Linear]:
    """Two sums that are both at most 0 in the worlds where the rate is within `margin` of its value."""
    slack = [(-margin * abs(c), count) for c, count in constraint.slope]
    return [logic.make_linear([*((sign * c, count) for c, count in constraint.terms), *slack]) for sign in (1, -1)]


class _ExactMoments:
    def __init__(self, part: Component) -> None:
        self._part, self.job = part, part.job
        self.means: Floats = np.exp(part.fit.moments.log_means)

    def compute_variances(self, payoffs: Any) -> Floats:
        covariances = self._part.fit.moments.compute_jacobian_product(payoffs) * self.means[:, None]
        return np.asarray(payoffs.multiply(covariances).sum(axis=0))

    def compute_probability(self, window: list[logic.Linear]) -> float:
        event = logic.Count((), logic.make_and(logic.make_between(terms, None, 0) for terms in window))
        logs = EXPECTATIONS.require_of(self._part.space).compute_log_expectations(
            self._part.fit.theta, [event], logic.TRUE
        )
        return 0.0 if logs is None else math.exp(logs[0])


class _SampledMoments:
    def __init__(self, model: SampledModel) -> None:
        self.job, self._features, self._masses = model.get_fit_sample()
        self.means: Floats = self._features @ self._masses

    def compute_variances(self, payoffs: Any) -> Floats:
        return np.asarray((payoffs.T @ (self._features - self.means[:, None])) ** 2 @ self._masses)

    def compute_probability(self, window: list[logic.Linear]) -> float:
        return float((self.job.build_coefficients(window).T @ self._features <= 0).all(axis=0) @ self._masses)


def _add_suggestion(
    base: CheckedBase, problem: Problem, mixture: Mixture, rate: _Rate, tuple_count: float
) -> Mixture | None:
    """None if the `prop` form contradicts the base, since the base then states the mixture deliberately."""
    written = (node for x in base.statements if x.position == mixture.source for node in traversal.walk_tree(x))
    belief = next((x for x in written if isinstance(x, s.Probability) and x.position == rate.belief.position), None)
    if belief is None:
        return mixture
    has_sorts = len(base.signature.sorts) > 1
    binders = tuple(s.Binder(v.name, v.sort if has_sorts else None) for v in rate.belief.variables)
    width = Fraction(f"{max(mixture.margin / 10, 1.5 / tuple_count):.1g}")  # wide enough to contain an integer count
    fact = s.FactStatement(
        s.Approx(s.Proportion(binders, belief.body, belief.given), s.Number(rate.value), s.Number(width))
    )
    suggestion = unparse_node(fact)
    extended = base.with_statements(language.parse_statements(suggestion, "<suggestion>"))
    added = lower_base(replace(extended, resolved=extended.resolved[-1:])).facts
    options = Options(solver="newton", memory=_VERIFICATION_GIGABYTES)
    try:
        WorldModel(extended, replace(problem, facts=(*problem.facts, *added), evidence=()), options)
    except InconsistentError:
        return None
    except DeadlineExceededError:
        return replace(mixture, suggestion=suggestion)
    except IntractableError as error:
        return replace(mixture, suggestion=suggestion) if error.fix == MEMORY_FIX else mixture
    return replace(mixture, suggestion=suggestion, is_verified=True)
