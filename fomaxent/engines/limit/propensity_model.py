"""Random propensities in the limit.

If no constraint on the cells tells a symbol's values apart within a propensity's class, the factor sums to 1 over the
unnamed individuals and moves no maximum-entropy point. The named individuals and constants are then draws from a Pólya
urn. A comparison of a predicate's two counts within the class is an event about its rate, which has a beta posterior.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.logic import FALSE, Formula, Propensity
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.asymptotics import UNIT_TERM, ZERO_TERM, LeadingTerm
from fomaxent.engines.limit.cell_formulas import (
    conjoin_events,
    list_variables,
)
from fomaxent.engines.limit.propensity_rates import PropensityRates, RateBound, make_propensity_refusal
from fomaxent.engines.limit.quantifier_elimination import QuantifierEliminator
from fomaxent.engines.propensities import compute_log_factors, instantiate_condition, list_uses, order_projective

MAX_STATES = 20_000

type DomainMasks = dict[Hashable, int]
type UnitPropagator = Callable[[Formula], tuple[LeadingTerm, Formula, DomainMasks]]
type DrawCounts = tuple[tuple[int, ...], ...]  # by propensity and value


class PropensityDraw(NamedTuple):
    """One ground instance of the propensity numbered `line`, with the event that it counts for each value."""

    line: int
    subject_variables: frozenset[Hashable]
    events: tuple[Formula, ...]


def list_ground_terms(propensity: Propensity) -> list[logic.Node]:
    parts = logic.walk_tree(propensity)
    return [x for x in parts if isinstance(x, logic.Term) and not logic.get_free_variables(x)]


class PropensityModel:
    """The `propensities` of a component whose other formulas are `nodes`."""

    def __init__(
        self, translator: QuantifierEliminator, propensities: Sequence[Propensity], nodes: Sequence[logic.Node]
    ) -> None:
        self._translator, self._propensities = translator, list(propensities)
        self._draws: list[PropensityDraw] = []
        names, nodes = translator.names, list(nodes)
        ordered = [x for group in order_projective(propensities) for x in group]
        for propensity in propensities:
            if propensity not in ordered:
                raise make_propensity_refusal(
                    propensity, "the classes of the propensities overlap, or are defined in a cycle"
                )
            if names.has_infinite_binder(propensity.condition):
                raise make_propensity_refusal(propensity, "its condition quantifies over an infinite domain")
        for propensity in ordered:
            uses = list_uses(propensity.subject.symbol, nodes)
            if any(map(names.is_link, uses)):
                raise make_propensity_refusal(propensity, "a statement or the query quantifies over pairs of it")
            for row in dict.fromkeys(row for use in uses for row in product(*map(self._list_values, use.arguments))):
                nodes.append(condition := instantiate_condition(propensity, row))
                guard = translator.translate_formula(condition, {})
                outcomes = [translator.translate_formula(x, {}) for x in propensity.list_outcomes(row)]
                variables = frozenset(v for outcome in outcomes for v in list_variables(outcome))
                events = tuple(conjoin_events(guard, outcome) for outcome in outcomes)
                self._draws.append(PropensityDraw(self._propensities.index(propensity), variables, events))
        self.rates = PropensityRates(translator, propensities)

    def _list_values(self, term: logic.Term) -> list[logic.Individual]:
        names = self._translator.names
        if names.is_infinite_variable(term):
            return [x for x in names.individuals if x.sort == names.get_sort(term)]
        return names.list_values(term)

    def expand_draws(
        self,
        formula: Formula,
        tilted: Iterable[Hashable],
        propagate_units: UnitPropagator,
        get_share: Callable[[int], LeadingTerm],
    ) -> dict[Formula, LeadingTerm]:
        """Return residual formulas with weights, whose weighted probabilities sum to that of `formula` under the urns.

        `tilted` are the variables with factors outside `formula`. `get_share` gives the proportion of a set of cells.
        """
        variables, draws = {*list_variables(formula), *tilted}, []
        for draw in self._draws:
            if not variables.isdisjoint(draw.subject_variables):
                draws.append(draw)
                variables.update(v for event in draw.events for v in list_variables(event))
        last_use = {
            v: index for index, draw in enumerate(draws) for event in draw.events for v in list_variables(event)
        }
        weight, formula, masks = propagate_units(formula)
        no_counts: DrawCounts = tuple((0,) * len(x.outcomes) for x in self._propensities)
        states = {(formula, frozenset(masks.items()), no_counts): weight}
        for index, draw in enumerate(draws):
            previous, states = states, defaultdict(lambda: ZERO_TERM)
            for (formula, known, counts), weight in previous.items():
                check_deadline()
                events = [cell_formulas.restrict_domains(event, dict(known)) for event in draw.events]
                events.append(conjoin_events(*map(cell_formulas.negate_event, events)))  # it is not in the class
                for value, event in enumerate(events):
                    factor, rest, masks = propagate_units(conjoin_events(formula, event))
                    if rest != FALSE:
                        kept = frozenset(x for x in (dict(known) | masks).items() if last_use.get(x[0], -1) > index)
                        row = tuple(count + (k == value) for k, count in enumerate(counts[draw.line]))
                        states[rest, kept, (*counts[: draw.line], row, *counts[draw.line + 1 :])] += weight * factor
            if len(states) > MAX_STATES:
                reason = f"its {len(draws)} named instances have over {MAX_STATES:,} joint states, which is the limit"
                raise make_propensity_refusal(self._propensities[draw.line], reason)
        residuals: dict[Formula, LeadingTerm] = defaultdict(lambda: ZERO_TERM)
        for (formula, _, counts), weight in states.items():
            logs = [
                compute_log_factors(x, np.array([row]))[0] for x, row in zip(self._propensities, counts, strict=True)
            ]
            for rest, probability in self._split_on_rates(formula, counts, get_share):
                residuals[rest] += weight * probability * LeadingTerm(float(sum(logs)))
        return residuals

    def _split_on_rates(
        self, formula: Formula, counts: DrawCounts, get_share: Callable[[int], LeadingTerm]
    ) -> Iterator[tuple[Formula, LeadingTerm]]:
        """Yield `formula` on each range of the rates on which it is constant, with that range's posterior mass."""
        bounds = [leaf for leaf in cell_formulas.iter_leaves(formula) if isinstance(leaf, RateBound)]
        if not bounds:
            yield formula, UNIT_TERM
            return
        from scipy.special import betainc

        line, propensity = bounds[0].line, self._propensities[bounds[0].line]
        rows = {x.coefficients for x in bounds if x.line == line}
        roots = {(Fraction(a, a - b), a < 0) for a, b in rows if a * b < 0}
        thresholds = sorted({Fraction(0), Fraction(1), *(root for root, _ in roots)})
        if len(thresholds) - 2 < len(roots):
            raise make_propensity_refusal(propensity, "its proportion is compared with one value from both sides")
        if not (share := get_share(bounds[0].mask)):
            raise make_propensity_refusal(propensity, "its class has a bounded size, and is read under a quantifier")
        prior = float(propensity.strength) / 2
        misses, hits = (prior + count for count in counts[line])
        masses: dict[Fraction, LeadingTerm] = {}
        for low, high in pairwise(thresholds):
            # The tail that is further from the mean has no cancellation.
            is_upper = low > hits / (hits + misses)
            ends = betainc(
                *(
                    (misses, hits, [float(1 - high), float(1 - low)])
                    if is_upper
                    else (hits, misses, [float(low), float(high)])
                )
            )
            if not ends[1] > ends[0]:
                raise make_propensity_refusal(propensity, f"a rate from {low} to {high} has a probability below 1e-308")
            masses[(low + high) / 2] = LeadingTerm(math.log(ends[1] - ends[0]))
        # All n members of the class take one value with probability Γ(prior + seen) / Γ(seen) · n^-prior.
        for rate, seen, exceptions in ((0, misses, counts[line][1]), (1, hits, counts[line][0])):
            if not exceptions:
                log = math.lgamma(prior + seen) - math.lgamma(seen) - prior * share.log
                masses[Fraction(rate)] = LeadingTerm(log, -prior * share.order, -prior)
        for value, mass in masses.items():
            decided = formula
            for bound in (x for x in bounds if x.line == line):
                decided = cell_formulas.assign_leaf(
                    decided, bound, bound.coefficients[0] * (1 - value) + bound.coefficients[1] * value <= 0
                )
            yield from ((rest, mass * other) for rest, other in self._split_on_rates(decided, counts, get_share))
