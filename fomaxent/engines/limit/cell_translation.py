"""Translates one component of a knowledge base to cells: its guard cases, its event constraints and its queries."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from fractions import Fraction

from fomaxent.core import logic
from fomaxent.core.bit_arrays import to_flags
from fomaxent.core.errors import Position, attach_position
from fomaxent.core.logic import TRUE, Apply, Formula, Individual
from fomaxent.core.problem import Problem, list_counts
from fomaxent.engines.limit import binary_constraints, cell_formulas
from fomaxent.engines.limit.asymptotics import UNIT_TERM, LeadingTerm, TermArray
from fomaxent.engines.limit.branch_and_bound import list_top_level_constraints
from fomaxent.engines.limit.cell_formulas import LinearConstraint, conjoin_events, make_in_set, negate_event
from fomaxent.engines.limit.count_polynomials import CountPolynomial, add_term, get_tolerance, scale_to_integers
from fomaxent.engines.limit.denotations import Denotations
from fomaxent.engines.limit.event_probabilities import EventConstraint
from fomaxent.engines.limit.factorized_atoms import attach_translator
from fomaxent.engines.limit.factorized_model import FactorizedModel
from fomaxent.engines.limit.guard_cases import split_on_guards
from fomaxent.engines.limit.implied_statistics import remove_implied_statistics
from fomaxent.engines.limit.neighbour_predicates import NeighbourPredicates
from fomaxent.engines.limit.pair_columns import PairColumns
from fomaxent.engines.limit.pair_statements import PairStatements
from fomaxent.engines.limit.propensity_model import PropensityModel, list_ground_terms
from fomaxent.engines.limit.quantifier_elimination import QuantifierEliminator
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.solver_cache import SolverCache

MAX_BOUNDED_SIZE = 40  # of a set whose expected size a belief constrains
MAX_WEIGHT = 10**4


class CellTranslation:
    """One component translated to cells.

    `query_nodes` are the formulas to be translated later. `densities` keeps only the worlds with those relation
    densities. `pairs` are further statements, which a block model fits; `factorized` stands for all the quantified
    ones. The queries are rewritten in terms of `neighbours`, as `problem` already is.
    """

    def __init__(
        self,
        solver_cache: SolverCache,
        problem: Problem,
        query_nodes: Sequence[logic.Node] = (),
        densities: Mapping[str, Fraction] | None = None,
        pairs: PairStatements | None = None,
        factorized: FactorizedModel | None = None,
        neighbours: NeighbourPredicates | None = None,
    ) -> None:
        self.problem, self.solver_cache = problem, solver_cache
        facts = [fact.formula for fact in problem.facts]
        propensities = [w.count for w in problem.weights if isinstance(w.count, logic.Propensity)]
        plain_weights = [w for w in problem.weights if not isinstance(w.count, logic.Propensity)]
        counts = [w.count for w in plain_weights] + [count for c in problem.constraints for count in list_counts(c)]
        nodes = [*facts, *counts, *query_nodes, *(term for x in propensities for term in list_ground_terms(x))]
        nodes += [*pairs.facts, *pairs.counts] if pairs else []
        self.needs_weights = not densities
        self.names = names = Denotations(
            problem.vocabulary, solver_cache.infinite, nodes, pairs.relations if pairs else frozenset()
        )
        self.cells, self.solver = solver_cache.get_cells(
            names, nodes, [x for x in facts if not any(y.subject.symbol in logic.get_symbols(x) for y in propensities)]
        )
        self.translator = translator = QuantifierEliminator(names, self.cells, densities)
        self._neighbours: NeighbourPredicates | None = None
        self.pair_columns = PairColumns(translator, pairs) if pairs else None
        self.factorized = factorized
        if factorized is not None:
            evidence = logic.make_and(fact.formula for fact in problem.evidence)
            # Beliefs are fitted before the evidence is.
            is_certain = evidence in query_nodes and not problem.constraints
            attach_translator(factorized, translator, nodes, [*facts, *logic.get_conjuncts(evidence) * is_certain])
        self.propensity_model = PropensityModel(translator, propensities, nodes) if propensities else None
        self.priors: dict[Hashable, TermArray] = {}
        self._events: dict[Formula, Formula] = {}
        binary_facts = [
            fact
            for fact in problem.facts
            if not densities and not pairs and binary_constraints.is_universal_binary(names, fact.formula)
        ]
        with attach_position(binary_facts[0].source if binary_facts else None):
            stated, self.is_partial = binary_constraints.apply_binary_constraints(
                translator, [binary_fact.formula for binary_fact in binary_facts]
            )
        if self.propensity_model is not None:
            self.propensity_model.rates.require_unread(
                mask for event in stated for mask in cell_formulas.iter_counted_masks(event)
            )
        self.is_partial |= bool(names.rare)
        stated += [*self._iter_constant_axioms(), *self._iter_consistency_axioms()]
        for fact in (fact for fact in problem.facts if fact not in binary_facts):
            with attach_position(fact.source):
                translator.source = fact.source
                stated.append(self.translate_event(fact.formula))
        weights: CountPolynomial = {}
        for weight in plain_weights:
            with attach_position(weight.source):
                stated += self._add_weights(self._translate_sum([(weight.value, weight.count)]), weights)
        self.facts = conjoin_events(*stated)
        beliefs, statistics = [], []
        for constraint in problem.constraints:
            with attach_position(constraint.source):
                translator.source = constraint.source
                terms = self._expand_bounded_counts(self._translate_sum(constraint.terms))
                if any(term.masks for term in terms):
                    statistics.append((constraint, terms))
                elif terms:
                    beliefs.append((constraint.source, _build_event_constraint(terms, constraint.equality)))
        translator.source = None
        self.guard_cases = split_on_guards(translator, solver_cache, self.facts, weights, statistics)
        tight_sources: set[Position | None] = set()
        if len(self.guard_cases) == 1:
            self.guard_cases[0], tight_sources = remove_implied_statistics(
                self.solver, self.guard_cases[0], solver_cache.uniform_sources
            )
        self.beliefs = [x._replace(equality=x.equality or source in tight_sources) for source, x in beliefs]
        self._neighbours = neighbours

    def translate_event(self, formula: Formula) -> Formula:
        if formula not in self._events:
            rewritten = self._neighbours.rewrite_formula(formula) if self._neighbours else formula
            event = self.translator.translate_formula(rewritten, {})
            self._events[formula] = (
                event if self.propensity_model is None else self.propensity_model.rates.rewrite_event(event)
            )
        return self._events[formula]

    def _translate_sum(self, terms: Sequence[tuple[Fraction, logic.Count]]) -> CountPolynomial:
        total = self.translator.translate_sum(terms, {})
        if self.propensity_model is None:
            return total
        self.propensity_model.rates.require_unread(mask for term in total for mask in term.masks)
        rewritten: CountPolynomial = {}
        for term, coefficient in total.items():
            add_term(rewritten, term._replace(guard=self.propensity_model.rates.rewrite_event(term.guard)), coefficient)
        return rewritten

    def _iter_constant_axioms(self) -> Iterator[Formula]:
        """Set the constants' priors, and yield that a fresh element is shared only if its own constant denotes it.

        Almost surely, each constant denotes its own fresh element.
        """
        own: dict[Individual, Formula] = {}
        for constant, values in self.names.candidates.items():
            self.priors[constant] = TermArray.from_terms([LeadingTerm(power=-1)] * (len(values) - 1) + [UNIT_TERM])
            is_value = [
                make_in_set(constant, 1 << value_index, 2 ** len(values) - 1) for value_index in range(len(values))
            ]
            yield from (
                logic.make_or((negate_event(event), own[x]))
                for x, event in zip(values, is_value, strict=True)
                if x in own
            )
            own[values[-1]] = is_value[-1]

    def _iter_consistency_axioms(self) -> Iterator[Formula]:
        """Yield that cells agree on shared atoms: `likes(Ann, Bob)` is in Ann's cell, as `likes(_, Bob)`, and
        in Bob's.
        """
        attributes = [a for found in self.cells.attributes.values() for a in found]
        entries = ((a.symbol, a.bind_arguments(x)) for a in attributes for x in self.names.linked if x.sort == a.sort)
        for symbol, row in dict.fromkeys(entries):
            owners = list(self.translator.iter_owners(symbol, row))
            for value in range(1, self.names.vocabulary.count_values(symbol)) if len(owners) > 1 else ():
                first, *others = (
                    make_in_set(x, self.cells.get_mask(a, value), self.cells.mask_by_sort[x.sort]) for x, a in owners
                )
                yield from (cell_formulas.merge_memberships(logic.make_iff(first, other)) for other in others)

    def _add_weights(self, terms: CountPolynomial, weights: CountPolynomial) -> Iterator[Formula]:
        """Add the weights on cells to `weights`. For a weight on a closed event, yield the definition of a new
        variable.
        """
        for term, coefficient in terms.items():
            if len(term.masks) + term.power > 1 or term.is_mean:
                raise make_refusal(
                    f"this weighted formula has {max(2, len(term.masks))} variables over infinite domains; the limit "
                    "is 1, or 2 for a relation with no quantifier or name"
                )
            if abs(coefficient) > MAX_WEIGHT:
                raise make_refusal(f"a weight's magnitude exceeds {MAX_WEIGHT:,}, the limit for accurate results")
            if term.masks:
                add_term(weights, term, coefficient)
            elif term.guard != TRUE:
                variable = Apply(f"\nweight {len(self.priors)}")
                self.priors[variable] = TermArray.from_terms([UNIT_TERM, LeadingTerm(float(coefficient))])
                yield logic.make_iff(make_in_set(variable, 2, 3), term.guard)

    def _expand_bounded_counts(self, terms: CountPolynomial) -> CountPolynomial:
        """If the facts bound every count in the statistic `terms`, rewrite it over the events `count >= k`."""
        if not any(term.masks for term in terms) or any(len(term.masks) > 1 or term.is_mean for term in terms):
            return terms
        prepared = self.solver.get_presolved(list_top_level_constraints(self.facts))
        if prepared is None or self.is_partial:  # a set that is only almost surely empty is not bounded
            return terms
        threshold_terms: CountPolynomial = {}
        for term, coefficient in terms.items():
            if not term.masks:
                add_term(threshold_terms, term, coefficient)
                continue
            max_size = prepared.support.get_max_size(to_flags(term.masks[0], self.cells.size))
            if max_size > MAX_BOUNDED_SIZE:
                return terms
            for size in range(int(max_size)):
                exceeds = logic.make_not(LinearConstraint(counts=((term.masks[0], (1, 0)),), constant=(-size, 0)))
                add_term(
                    threshold_terms, term._replace(guard=conjoin_events(term.guard, exceeds), masks=()), coefficient
                )
        return threshold_terms


def _build_event_constraint(terms: CountPolynomial, equality: bool) -> EventConstraint:
    if len({term.power for term in terms}) > 1:
        raise make_refusal("this belief combines terms with different powers of the domain size")
    coefficients = scale_to_integers((term.guard, term, coefficient) for term, coefficient in terms.items())
    return EventConstraint(tuple(coefficients.items()), equality, get_tolerance(terms))
