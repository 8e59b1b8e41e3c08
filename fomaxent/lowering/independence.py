"""Lowers `independent`. The stated marginals determine the joint distribution, which gives linear constraints."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError, InputError, Position
from fomaxent.core.logic import Atom, Formula, Item, Term, Variable
from fomaxent.core.problem import Constraint, Problem
from fomaxent.core.union_find import find_components
from fomaxent.language import syntax as s
from fomaxent.language import traversal
from fomaxent.language.base import CheckedBase
from fomaxent.language.limits import MAX_JOINT_CASES
from fomaxent.lowering.beliefs import enumerate_instances, lower_instances
from fomaxent.lowering.expressions import Lowerer
from fomaxent.lowering.implied_marginals import EquationIndex
from fomaxent.lowering.independence_contexts import ContextFinder
from fomaxent.lowering.stated_marginals import MarginalOutcome, find_stated_events, infer_marginal
from fomaxent.lowering.symmetry import Classes, SymmetryClass, TupleOrbit, enumerate_orbits, isolate_individuals
from fomaxent.lowering.symmetry_detection import find_symmetry_classes

_MAX_LISTED_CELLS = 32  # joint values up to which each has a constraint
_MAX_LISTED_VALUES = 1000  # of one part, for the form that lists no joint values


class _Instance(NamedTuple):
    """One orbit of the instances of an `independent` line, with the marginals of its representative's parts."""

    orbit: TupleOrbit
    marginals: dict[Item, list[MarginalOutcome]]
    premises: frozenset[Position | None]

    def count_cells(self) -> int:
        return math.prod(map(len, self.marginals.values()))


def add_independence(
    base: CheckedBase,
    problem: Problem,
    insertions: Sequence[tuple[int, s.Independent]],
    classes: Classes,
    lists_joint_values: bool,
) -> Problem:
    """Return `problem` with the constraints of each `independent` line, inserted at its index among the others."""
    lowered: list[list[Constraint]] = []
    large: list[tuple[list[Constraint], s.Independent, _Instance]] = []
    for _, statement in insertions:
        lowered.append([])
        for instance in _iter_instances(base, problem, statement, classes):
            outcome_counts = (sum(x.size for x in outcomes) for outcomes in instance.marginals.values())
            is_ground = not instance.orbit.variables and max(outcome_counts) <= _MAX_LISTED_VALUES
            if (
                instance.count_cells() > _MAX_LISTED_CELLS
                and len(instance.marginals) > 2
                and is_ground
                and not lists_joint_values
            ):
                large.append((lowered[-1], statement, instance))
            else:
                lowered[-1] += _lower_joint_values(base, statement, instance)
    for index, (constraints, statement, instance) in enumerate(large):
        stated = replace(problem, constraints=(*problem.constraints, *itertools.chain(*lowered)))
        constraints += _lower_contexts(base, stated, statement, instance, [x for *_, x in large[index + 1 :]])
    merged = list(problem.constraints)
    for (index, _), constraints in reversed(list(zip(insertions, lowered, strict=True))):
        merged[index:index] = constraints
    return replace(problem, constraints=tuple(merged))


def _iter_instances(
    base: CheckedBase, problem: Problem, statement: s.Independent, classes: Classes
) -> Iterator[_Instance]:
    variables = traversal.get_resolved_variables(statement.variables)
    scope = s.BeliefStatement(logic.TRUE, variables, statement.where, position=statement.position)
    orbits = list(enumerate_instances(Lowerer(base.signature, statement.position), scope, classes))
    classes = isolate_individuals(classes, [x.representative[variable] for x in orbits for variable in x.variables])
    patterns = [part for part in statement.parts if isinstance(part, Item)]
    results = {base.signature.symbols[part.symbol].result for part in patterns}
    if any(variable.sort in results for orbit in orbits for variable in orbit.variables):
        message = (
            "`independent` cannot range over exchangeable individuals that are also the values of one of its parts"
        )
        raise DeclinedError(message, statement.position, "state it for named individuals")
    symbols = {part.symbol for part in patterns}
    stated = find_stated_events(_iter_equations(base, problem, classes, lambda x: len(x) == 1 and x <= symbols))
    get_equations = functools.cache(lambda: EquationIndex(problem.vocabulary, _iter_equations(base, problem, classes)))
    for orbit in orbits:
        parts = [logic.substitute_item(part, orbit.representative) for part in patterns]
        if len(set(parts)) < len(parts):
            message = "two parts are the same in one instance of this line"
            raise InputError(message, statement.position, "exclude it, as in `forall x, y where x != y:`")
        marginals, premises = {}, set[Position | None]()
        for part in parts:
            try:
                marginals[part] = infer_marginal(base, part, stated.get(part, []), classes, statement)
            except InputError:
                if (found := get_equations().derive_marginal(part)) is None:
                    raise
                events = [(logic.make_literal(part, value), p) for value, p in found[0]]
                marginals[part] = infer_marginal(base, part, events, classes, statement) if events else []
                premises |= found[1]
        # A variable with one value is independent of anything. One with none has beliefs that conflict by themselves.
        marginals = {part: outcomes for part, outcomes in marginals.items() if sum(x.size for x in outcomes) != 1}
        if len(marginals) > 1 and all(marginals.values()):
            yield _Instance(orbit, marginals, frozenset(premises))


def generalize_statistics(base: CheckedBase) -> CheckedBase:
    """State of each individual the statistics that give the marginals of a quantified `independent` line.

    This is done only where the linked statements make all the individuals exchangeable, so it keeps the optimum.
    """
    lines = (line for line in base.resolved if isinstance(line, s.Independent) and line.variables)
    if not (symbols := set().union(*map(traversal.collect_symbols, lines))):
        return base
    resolved = list(base.resolved)
    indices = [index for index, line in enumerate(resolved) if not isinstance(line, s.Observe)]
    mentions = {index: traversal.collect_symbols(resolved[index]) for index in indices}
    for linked in find_components(indices, mentions.__getitem__):
        if all(symbols.isdisjoint(mentions[index]) for index in linked):
            continue
        classes = find_symmetry_classes(replace(base, resolved=tuple(resolved[index] for index in linked)))
        for index in linked:
            match resolved[index]:
                case s.BeliefStatement(
                    s.Compare("=", s.Probability(_, None, (variable,)) as mean, right) as body, ()
                ) if (
                    len(classes[variable.sort]) == 1
                    and traversal.is_fixed(right)
                    and traversal.collect_symbols(mean) <= symbols
                ):
                    body = replace(body, left=replace(mean, variables=()))
                    resolved[index] = s.BeliefStatement(body, (variable,), position=resolved[index].position)
    return replace(base, resolved=tuple(resolved))


def _iter_equations(
    base: CheckedBase, problem: Problem, classes: Classes, is_relevant: Callable[[set[str]], bool] = bool
) -> Iterator[Constraint]:
    """Yield the beliefs at each orbit's representative, and the facts as beliefs of 0, whose symbols are relevant."""
    for line in base.resolved:
        if isinstance(line, s.BeliefStatement) and is_relevant(symbols := traversal.collect_symbols(line)):
            lowerer = Lowerer(base.signature, line.position)
            # Exchangeable instances that link symbols would crowd the ground lines out of an `EquationIndex` search.
            orbits = (x for x in enumerate_instances(lowerer, line, classes) if len(symbols) == 1 or not x.variables)
            yield from lower_instances(lowerer, line, map(TupleOrbit.select_representative, orbits))
    for fact in problem.facts:
        for part in logic.get_conjuncts(fact.formula):
            if is_relevant(set(logic.get_symbols(part))):
                terms = ((Fraction(1), logic.Count((), logic.make_not(part))),)
                yield Constraint(terms, True, fact.source, number=Fraction(0))


def _make_constraint(p: Fraction, event: Formula, statement: s.Independent, instance: _Instance) -> Constraint:
    orbit = instance.orbit
    if orbit.variables:
        event = logic.substitute_terms(
            event, {orbit.representative[variable]: variable for variable in orbit.variables}
        )
    hit, miss = (logic.Count(orbit.variables, logic.make_and((orbit.guard, x))) for x in (event, logic.make_not(event)))
    terms = logic.make_linear([((1 - p) / orbit.size, hit), (-p / orbit.size, miss)])
    return Constraint(terms, True, statement.position, instances=orbit.size, premises=instance.premises)


def _lower_joint_values(base: CheckedBase, statement: s.Independent, instance: _Instance) -> Iterator[Constraint]:
    marginals = instance.marginals
    if instance.count_cells() > MAX_JOINT_CASES:
        message = f"these have more than {MAX_JOINT_CASES:,} joint values, which is the limit"
        fix = "leave out those that no other line links: maximum entropy makes them independent anyway"
        raise DeclinedError(message, statement.position, fix)
    # The marginals imply one case of each cell that differs in at most one part from a reference cell. The
    # likeliest are left out, so that no small probability is a difference of large ones.
    references = [max(outcomes, key=lambda x: x.probability * x.size) for outcomes in marginals.values()]
    lowerer = Lowerer(base.signature, statement.position)
    for cell in itertools.product(*marginals.values()):
        cases = sorted(_enumerate_events(dict(zip(marginals, cell, strict=True)), statement), key=lambda case: -case[0])
        lowerer.charge_expansion(len(cases))
        distance = sum(outcome is not other for outcome, other in zip(cell, references, strict=True))
        for p, event in cases[distance < 2 :]:
            yield _make_constraint(p, event, statement, instance)


def _lower_contexts(
    base: CheckedBase, problem: Problem, statement: s.Independent, instance: _Instance, pending: Sequence[_Instance]
) -> Iterator[Constraint]:
    """Yield constraints with the same optimum as all the joint values, given `problem` and the `pending` lines."""
    marginals = {
        part: [
            (value, outcome.probability)
            for outcome in outcomes
            for value in (
                [logic.Truth(outcome.value)]
                if isinstance(outcome.value, bool)
                else outcome.value.get_first(outcome.size)
            )
        ]
        for part, outcomes in instance.marginals.items()
    }
    finder = ContextFinder(Lowerer(base.signature, statement.position), marginals)
    for fact in problem.facts:
        finder.add_fact(fact.formula)
    counts = [
        *(weight.count for weight in problem.weights),
        *(count for c in problem.constraints for _, count in c.terms),
    ]
    for count in dict.fromkeys(counts):
        finder.add_count(count)
    for other in pending:
        finder.add_factor(x if isinstance(x, Atom) else logic.Equal(x, x) for x in other.marginals)
    # The line is its own premise: what implies these constraints need not imply the line.
    instance = instance._replace(premises=instance.premises | {statement.position})
    first = next(iter(marginals))  # so that the line always has a constraint
    distributions = [
        [(p, logic.make_literal(first, value)) for value, p in marginals[first]],
        *finder.iter_distributions(),
    ]
    for cases in distributions:
        for p, event in sorted(cases, key=lambda case: -case[0])[1:]:
            yield _make_constraint(p, event, statement, instance)


def _enumerate_events(
    cell: dict[Item, MarginalOutcome], statement: s.Independent
) -> Iterator[tuple[Fraction, Formula]]:
    """Yield the events of `cell` with their probabilities. Constants in one class are split by their equality
    pattern.
    """
    probability = math.prod(outcome.probability for outcome in cell.values())
    literals = [part if x.value else logic.make_not(part) for part, x in cell.items() if isinstance(part, Atom)]
    constants: dict[Term, Term] = {}
    classes: dict[str, list[SymmetryClass]] = {}
    for part, (_, group) in cell.items():
        if isinstance(part, logic.Apply) and isinstance(group, SymmetryClass):
            key = str(len(classes))  # a sort of its own holds each variable to its class
            constants[Variable(key, key)], classes[key] = part, [group]
    for instance in enumerate_orbits([Variable(key, key) for key in classes], classes, statement.position):
        equalities = (logic.make_equal(variable, value) for variable, value in instance.values.items())
        event = logic.substitute_terms(logic.make_and((*literals, instance.guard, *equalities)), constants)
        yield Fraction(probability * instance.size), event
