"""The propositional relaxation of an infinite base, whose conflicts hold at every size.

It draws a few individuals independently and uniformly. A statistic is then a belief about them, a universal fact holds
of them, and a bound on a proportion bounds its mean. Atoms and quantified subformulas become propositions, and a
quantified one is related only to its instances.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import islice, permutations, product

from fomaxent.analysis.infeasibility import InfeasibleComponent, find_first_infeasibility
from fomaxent.analysis.subproblems import list_constrained_components
from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError, Position
from fomaxent.core.logic import ONE, Apply, Atom, Count, Formula, Individual, Linear, Term, Variable
from fomaxent.core.problem import Constraint, Fact, Problem, Symbol, Vocabulary, get_nodes, list_statements
from fomaxent.engines.limit import consistency
from fomaxent.engines.limit.direct_inference import make_canonical_key
from fomaxent.engines.limit.solver_cache import SolverCache
from fomaxent.engines.limit.statements import LimitComponents
from fomaxent.engines.limit.symbolic_lowering import SIZE, SymbolicLowering, is_marker, parse_tolerance_index
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.signature import UNNAMED
from fomaxent.language.traversal import get_children

MAX_INSTANCES = 512  # of one universal fact
MAX_PERMUTATIONS = 6  # of one constraint's variables
TOLERANCE = Fraction(1, 10**6)  # for each vanishing tolerance; a conflict at this width holds at every smaller one


def find_relaxed_conflict(base: CheckedBase) -> InfeasibleComponent | None:
    symbolic = lower_supported(base, [pooled for x in base.resolved if (pooled := _pool_instances(x))])
    quantified_sources = {x.position for x in base.resolved if isinstance(x, s.BeliefStatement) and x.variables}
    return find_first_infeasibility(
        list_constrained_components(_Relaxation(symbolic).build_problem(quantified_sources)), "auto"
    )


def lower_supported(base: CheckedBase, implied: Sequence[s.BeliefStatement] = ()) -> SymbolicLowering:
    """Lower the facts and beliefs, and the `implied` beliefs, omitting the beliefs that cannot be lowered."""

    def is_supported(statement: s.BeliefStatement) -> bool:
        check_deadline()
        with suppress(DeclinedError):
            return bool(SymbolicLowering(replace(base, resolved=(statement,))))
        return False

    facts = (x for x in base.resolved if isinstance(x, s.FactStatement | s.Closed))
    beliefs = (x for x in (*base.resolved, *implied) if isinstance(x, s.BeliefStatement))
    return SymbolicLowering(replace(base, resolved=(*facts, *filter(is_supported, beliefs))))


def _pool_instances(statement: s.Resolved) -> s.BeliefStatement | None:
    """The statistic that `forall x: P(f(x) | g(x)) = number` implies, by summing over its instances."""
    if not isinstance(statement, s.BeliefStatement) or not statement.variables or statement.where is not None:
        return None
    mean, *bounds = get_children(statement.body)
    if not isinstance(mean, s.Probability) or not all(isinstance(bound, s.Number) for bound in bounds):
        return None
    assert isinstance(statement.body, s.Compare | s.Within | s.Approx)
    body = replace(statement.body, left=replace(mean, variables=statement.variables + mean.variables))
    return replace(statement, body=body, variables=())


def _draw_individuals(variables: Sequence[Variable]) -> dict[Term, Term]:
    """For the k-th variable of each sort, a constant that denotes the k-th random draw from that sort."""
    draw_counts: Counter[str] = Counter()
    draws: dict[Term, Term] = {}
    for variable in variables:
        draws[variable] = Apply(f"\ndraw {draw_counts[variable.sort]} {variable.sort}")
        draw_counts[variable.sort] += 1
    return draws


class _Relaxation:
    def __init__(self, symbolic: SymbolicLowering) -> None:
        self._problem = LimitComponents(symbolic.problem).problem
        self._solver_cache = SolverCache(symbolic.infinite, "newton")
        self._propositions: dict[Hashable, Atom] = {}
        self._sentences: dict[logic.ForAll | logic.Exists, None] = {}
        self._terms: dict[str, dict[Term, None]] = {}  # by sort: the terms that instantiate universal facts

    def build_problem(self, quantified_sources: Collection[Position | None]) -> Problem:
        stated = self._problem
        constraints = [
            relaxed
            for c in (*stated.constraints, *(c for fact in stated.facts for c in _bound_means(fact)))
            for relaxed in self._relax_constraint(c, c.source in quantified_sources)
        ]
        for statement in list_statements(stated):
            for node in (node for root in get_nodes(statement) for node in logic.walk_tree(root)):
                if isinstance(node, Individual):
                    self._terms.setdefault(node.sort, {})[node] = None
        # The sentences that beliefs are about imply their instances, or are implied by them.
        axioms = [
            Fact(self._abstract_formula(x)) for sentence in list(self._sentences) for x in self._iter_axioms(sentence)
        ]
        facts = axioms + [
            Fact(relaxed, fact.source)
            for fact in stated.facts
            for instance in islice(self._instantiate_fact(fact.formula), MAX_INSTANCES)
            if (relaxed := self._abstract_formula(instance)) != logic.TRUE
        ]
        symbols = {atom.symbol: Symbol(atom.symbol) for atom in self._propositions.values()}
        return Problem(Vocabulary({}, symbols), tuple(facts), constraints=tuple(constraints))

    def _abstract_formula(self, formula: Formula) -> Formula:
        if isinstance(formula, logic.Truth | logic.Not | logic.And | logic.Or | logic.Iff):
            return logic.map_subformulas(formula, self._abstract_formula)
        if isinstance(formula, Atom) and is_marker(formula.symbol):
            return logic.TRUE
        check_deadline()
        if isinstance(formula, logic.ForAll | logic.Exists):
            self._sentences[formula] = None
        return self._propositions.setdefault(make_canonical_key(formula), Atom(f"p{len(self._propositions)}"))

    def _iter_instances(self, sentence: logic.ForAll | logic.Exists) -> Iterator[Formula]:
        for terms in product(*(list(self._terms.get(variable.sort, ())) for variable in sentence.variables)):
            yield logic.substitute_terms(sentence.body, dict(zip(sentence.variables, terms, strict=True)))

    def _iter_axioms(self, sentence: logic.ForAll | logic.Exists) -> Iterator[Formula]:
        for instance in islice(self._iter_instances(sentence), MAX_INSTANCES):
            yield logic.make_implies(
                *((sentence, instance) if isinstance(sentence, logic.ForAll) else (instance, sentence))
            )

    def _instantiate_fact(self, formula: Formula) -> Iterator[Formula]:
        yield formula
        if isinstance(formula, logic.ForAll):
            self._register_draws(formula.variables)
            for instance in self._iter_instances(formula):
                for conjunct in logic.get_conjuncts(instance):
                    yield from self._instantiate_fact(conjunct)

    def _register_draws(self, variables: Sequence[Variable]) -> dict[Term, Term]:
        draws = _draw_individuals(variables)
        for variable in variables:
            self._terms.setdefault(variable.sort, {})[draws[variable]] = None
        return draws

    def _relax_constraint(self, constraint: Constraint, is_quantified: bool) -> Iterator[Constraint]:
        counts = [count for _, count in constraint.terms]
        if len({logic.get_conjuncts(count.body).count(SIZE) for count in counts}) > 1:
            return  # it depends on the size
        if UNNAMED in dict(constraint.instance or ()).values() and not all(count.variables for count in counts):
            return  # its coefficients are exact only in the limit
        condition = constraint.condition
        if condition is not None and is_quantified and not self._is_allowed_by_facts(condition):
            condition = None
        variables = list(dict.fromkeys(v for count in (*counts, condition or ONE) for v in count.variables))
        for order in islice(permutations(variables), MAX_PERMUTATIONS):
            draws = self._register_draws(order)
            terms = logic.make_linear(
                (coefficient * self._get_scale(count), self._abstract_count(count, draws))
                for coefficient, count in constraint.terms
            )
            relaxed_condition = condition and self._abstract_count(condition, draws)
            yield Constraint(terms, constraint.equality, constraint.source, condition=relaxed_condition)

    def _abstract_count(self, count: Count, draws: Mapping[Term, Term]) -> Count:
        return Count((), self._abstract_formula(logic.substitute_terms(count.body, draws)))

    def _get_scale(self, count: Count) -> Fraction:
        """The ratio of the count's mean to the probability of its body."""
        tolerance_count = sum(map(_is_tolerance, logic.get_conjuncts(count.body)))
        return self._problem.vocabulary.count_tuples(count.variables) * TOLERANCE**tolerance_count

    def _is_allowed_by_facts(self, condition: Count) -> bool:
        """False where unknown. An instance of a `forall` presupposes only a condition that the facts allow."""
        facts = (*self._problem.facts, Fact(logic.make_exists(condition.variables, condition.body)))
        problem = Problem(self._problem.vocabulary, facts)
        with suppress(DeclinedError):
            return consistency.is_consistent(self._solver_cache, problem)
        return consistency.has_witness(self._solver_cache, problem, ())


def _is_tolerance(formula: logic.Node) -> bool:
    return isinstance(formula, Atom) and parse_tolerance_index(formula.symbol) is not None


def _bound_means(fact: Fact) -> Iterator[Constraint]:
    """A linear bound that holds in every world holds for the means. A negated bound is relaxed to a non-strict one."""
    bounds: tuple[int | None, int | None]
    match fact.formula:
        case logic.Between(terms, low, high):
            bounds = low, high
        case logic.Not(logic.Between(terms, low, high)) if low is None or high is None:
            if any(map(_is_tolerance, logic.walk_tree(fact.formula))):
                return  # a smaller tolerance would weaken it
            bounds = high, low
        case _:
            return
    for sign, bound in zip((-1, 1), bounds, strict=True):
        if bound is not None:
            excess: Linear = logic.make_linear([*((sign * c, count) for c, count in terms), (-sign * bound, ONE)])
            yield Constraint(excess, False, fact.source)
