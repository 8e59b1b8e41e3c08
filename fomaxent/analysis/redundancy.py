"""The lines of a consistent base that the other lines entail."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from fomaxent.analysis.barren_beliefs import remove_barren_beliefs
from fomaxent.analysis.consistency import build_column_source
from fomaxent.analysis.subproblems import (
    build_subproblem,
    find_marginal_lines,
    group_by_line,
    list_constrained_components,
)
from fomaxent.analysis.unsat_cores import SatOracle
from fomaxent.core.deadline import DeadlineExceededError, check_deadline, limit_time
from fomaxent.core.errors import DeclinedError, Position
from fomaxent.core.logic import (
    Count,
    Formula,
    Item,
    Linear,
    get_symbols,
    is_ground,
    make_and,
    make_linear,
    make_not,
    match_literal,
)
from fomaxent.core.problem import Problem
from fomaxent.fitting.credal import CredalSet
from fomaxent.grounding.evidence import iter_violations
from fomaxent.language import CheckedBase, traversal
from fomaxent.language import syntax as s
from fomaxent.language.closed_world import collect_closed_rows
from fomaxent.lowering import find_symmetry_classes, lower_base
from fomaxent.lowering.count_algebra import scale_terms


@dataclass(frozen=True)
class Redundancy:
    at: Position
    follows_from: tuple[Position, ...]  # with the facts, if these are beliefs


def find_redundancies(
    base: CheckedBase, problem: Problem, engine: str, seconds: float
) -> tuple[list[Redundancy], list[Position]]:
    """Lines that can all be deleted without changing an answer or a bound; and the lines that were not examined.

    Later lines are tried first, so of two that say the same, the later is the redundant one.
    """
    if any(constraint.instances > 1 for constraint in problem.constraints):
        # An average of instances may follow from the other lines where no one instance does.
        max_arity = max(len(x.variables) for x in base.resolved if isinstance(x, s.BeliefStatement | s.Independent))
        problem = lower_base(
            base,
            [x for sort in find_symmetry_classes(base).values() for orbit in sort for x in orbit.get_first(max_arity)],
        )
    # A belief about a barren proposition follows from nothing, and nothing follows from it.
    reduced, barren = remove_barren_beliefs(problem)
    irredundant = group_by_line(barren)
    lines = [position for position in _iter_candidates(base, problem) if position not in irredundant]
    reduced = replace(reduced, constraints=tuple(c for c in reduced.constraints if c.terms or c.source))
    checkers_by_line: dict[Position, list[_RedundancyChecker]] = {}
    for component in (_RedundancyChecker(found, engine) for found in list_constrained_components(reduced)):
        for position in {*component.facts, *component.beliefs}:
            checkers_by_line.setdefault(position, []).append(component)
    found, examined = [], set()
    with suppress(DeadlineExceededError), limit_time(seconds):
        for position in lines:
            check_deadline()
            with suppress(DeclinedError):
                if (premises := _find_entailing_lines(position, checkers_by_line.get(position, []))) is not None:
                    found.append(Redundancy(position, tuple(sorted(premises, key=lambda other: other.line))))
                examined.add(position)
    return sorted(found, key=lambda x: x.at.line), sorted(set(lines) - examined, key=lambda position: position.line)


def _iter_candidates(base: CheckedBase, problem: Problem) -> Iterator[Position]:
    """Beliefs and then facts, but no line that `closed` or `independent` takes its meaning from."""
    needed = set().union(*find_marginal_lines(problem).values())
    closed = collect_closed_rows(base.resolved)
    for x in base.resolved if closed else ():
        if (
            isinstance(x, s.FactStatement)
            and x.position
            and any(getattr(p, "symbol", None) in closed for p in traversal.get_conjuncts(x.body))
        ):
            needed.add(x.position)
    for kinds in ((s.BeliefStatement, s.Independent), (s.FactStatement, s.Closed)):
        lines = dict.fromkeys(x.position for x in reversed(base.resolved) if isinstance(x, kinds))
        yield from (position for position in lines if position and position not in needed)


def _find_entailing_lines(position: Position, components: Collection[_RedundancyChecker]) -> set[Position] | None:
    """The lines that entail the one at `position`, in each of its components. An entailed line is then removed."""
    premises: set[Position] = set()
    for component in components:
        found = (
            component.entails_belief(position) if position in component.beliefs else component.entails_fact(position)
        )
        if found is None:
            return None
        premises.update(found)
    for component in components:
        component.beliefs.pop(position, None)
        component.facts.pop(position, None)
    return premises


class _RedundancyChecker:
    """An independent component, and those of its lines that are not yet removed."""

    def __init__(self, problem: Problem, engine: str) -> None:
        self._problem = problem
        self._engine = engine
        self.facts = group_by_line(problem.facts)
        self.beliefs = group_by_line(problem.constraints)

    @cached_property
    def _program(self) -> tuple[CredalSet, set[int], set[int]] | DeclinedError:
        try:
            credal = _build_feasible_credal_set(self._problem, self._engine)
        except DeclinedError as error:
            return error
        return credal, *credal.classify_constraints()

    @property
    def _credal(self) -> tuple[CredalSet, set[int], set[int]]:
        if isinstance(self._program, DeclinedError):
            raise self._program.with_traceback(None)
        return self._program

    def entails_belief(self, line: Position) -> Collection[Position] | None:
        credal, binding, _ = self._credal
        if binding.intersection(self.beliefs[line]):
            return None
        credal.enforce_constraints(
            [i for position, indices in self.beliefs.items() if position != line for i in indices]
        )
        claims = []
        for constraint in (self._problem.constraints[i] for i in self.beliefs[line]):
            claims += [scale_terms(sign, constraint.terms) for sign in ((-1, 1) if constraint.equality else (-1,))]
        return _prove_nonnegative(credal, claims)

    @cached_property
    def _isolated_facts(self) -> set[int]:
        """The ground literals whose atom or term no other fact can read. The other facts entail none of them."""
        items, shared = {}, set()
        for i, fact in enumerate(self._problem.facts):
            if (item := _get_ground_item(fact.formula)) and self._problem.vocabulary.count_values(item.symbol) > 1:
                items[i] = item
            else:
                shared.update(get_symbols(fact.formula))
        use_counts = Counter(items.values())
        return {i for i, item in items.items() if use_counts[item] == 1 and item.symbol not in shared}

    @cached_property
    def _oracle(self) -> tuple[SatOracle, dict[Position, list[int]], dict[Position, int]]:
        """The oracle over the facts that are not isolated and each line's negation; and the indices of both by line."""
        isolated, formulas = self._isolated_facts, list[Formula]()
        indices_by_line = {}
        for position, indices in self.facts.items():
            if linked := [self._problem.facts[i].formula for i in indices if i not in isolated]:
                indices_by_line[position] = list(range(len(formulas), len(formulas) + len(linked)))
                formulas += linked
        negations = [make_not(make_and(formulas[i] for i in indices)) for indices in indices_by_line.values()]
        negation_indices = {position: len(formulas) + i for i, position in enumerate(indices_by_line)}
        return (
            SatOracle(self._problem.vocabulary, formulas + negations, self._engine),
            indices_by_line,
            negation_indices,
        )

    @cached_property
    def _is_interior(self) -> bool:
        """Whether the remaining beliefs can still be met after any small change of their numbers.

        Then a little probability can go to any world that the other facts allow, so the beliefs entail no fact.
        """
        credal, _, dependent = self._credal
        if len(remaining := [i for indices in self.beliefs.values() for i in indices]) < len(credal.constraints):
            credal.enforce_constraints(remaining)
            dependent = credal.classify_constraints()[1]
        return dependent.isdisjoint(remaining)

    def entails_fact(self, line: Position) -> Collection[Position] | None:
        if self._isolated_facts.isdisjoint(self.facts[line]):
            oracle, indices_by_line, negations = self._oracle
            sources = {i: x for x, indices in indices_by_line.items() if x != line and x in self.facts for i in indices}
            if (core := oracle.find_core([*sources, negations[line]])) is not None:
                return {sources[i] for i in core if i in sources}
        if not self.beliefs or self._is_interior:
            return None
        facts = self._problem.facts
        others = [i for position, indices in self.facts.items() if position != line for i in indices]
        constraints = [self._problem.constraints[i] for indices in self.beliefs.values() for i in indices]
        # Without the fact, an instance that it had skipped would presuppose its condition.
        skips = any(
            c.instance is not None and c.condition and not self._credal[0].is_possible(c.condition) for c in constraints
        )
        if skips:
            return None
        violations = [count for i in self.facts[line] for count in iter_violations(facts[i].formula)]
        rest = build_subproblem(self._problem.vocabulary, (facts[i] for i in others), constraints, violations)
        return _prove_nonnegative(
            _build_feasible_credal_set(rest, self._engine, violations),
            [make_linear((-1, count) for count in violations)],
        )


def _get_ground_item(formula: Formula) -> Item | None:
    """Return the atom of a ground literal, or the term of `term = individual`."""
    literal = match_literal(formula)
    return literal[0] if literal and is_ground(literal[0]) else None


def _build_feasible_credal_set(problem: Problem, engine: str, extra: Collection[Count] = ()) -> CredalSet:
    credal = CredalSet(*build_column_source(problem, engine, list(extra)), problem.constraints)
    credal.find_feasible_point()
    return credal


def _prove_nonnegative(credal: CredalSet, claims: Collection[Linear]) -> Collection[Position] | None:
    """The lines that keep each of these expectations at 0 or more; None if one can be negative."""
    used: set[int] = set()
    for terms in claims:
        optimum = credal.minimize_expectation(terms, until=lambda value: value < 0)
        if optimum.value < 0:
            return None
        used.update(credal.get_multipliers(optimum))
    return group_by_line([credal.constraints[i] for i in used])
