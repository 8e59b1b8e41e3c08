"""Separates the statements about pairs of unnamed individuals from the rest of a problem."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.errors import Position
from fomaxent.core.logic import Atom, Count, Formula, Linear
from fomaxent.core.problem import Constraint, Fact, Problem, Weight
from fomaxent.engines.limit.binary_constraints import is_universal_binary, strip_universals
from fomaxent.engines.limit.denotations import Denotations
from fomaxent.engines.limit.symbolic_lowering import ALL_PAIRS, get_size_power


class PairStatistic(NamedTuple):
    """The constraint `terms` <= 0, or = 0, or with `is_strict` < 0."""

    terms: Linear
    equality: bool
    is_strict: bool
    is_per_pair: bool = False  # whether each pair has a multiplier of its own
    in_mean: bool = False  # whether it holds in expectation, and not in every world


class PairStatements(NamedTuple):
    """The statements about the pairs of `relations`, and the `rest` of the problem."""

    relations: frozenset[str]
    facts: list[Formula]  # universal, about a pair or about the diagonal
    statistics: list[PairStatistic]
    weights: list[Weight]
    has_equation: bool  # whether a fact fixes a proportion exactly, which rules out some sizes
    source: Position | None  # of the first of them
    rest: Problem
    ignores_blocks: bool = False  # whether the tables are known to be the same in all pairs of blocks

    @property
    def counts(self) -> list[Count]:
        return [*(count for x in self.statistics for _, count in x.terms), *(x.count for x in self.weights)]


def split_pair_statements(problem: Problem, infinite: frozenset[str]) -> PairStatements | None:
    """Return the statements about pairs of unnamed individuals; None if there are none."""
    names = Denotations(problem.vocabulary, infinite, [])

    def is_local(node: logic.Node) -> bool:
        return not any(names.iter_named(node)) and not names.has_infinite_binder(node)

    def is_pair_sum(terms: Sequence[tuple[Fraction | int, Count]]) -> bool:
        return (
            any(names.is_link(part) for _, count in terms for part in logic.walk_tree(count))
            and all(is_local(x.body) and names.count_infinite_variables(x) <= 2 for _, x in terms)
            and len({get_size_power(count) for _, count in terms}) == 1
        )

    taken: list[Fact | Weight | Constraint] = []
    facts, statistics = [], []
    for fact in problem.facts:
        body, holds = logic.split_literal(fact.formula)
        if is_universal_binary(names, fact.formula) and is_local(strip_universals(fact.formula)[1]):
            facts.append(fact.formula)
        elif isinstance(body, logic.Between) and is_pair_sum(body.terms):
            is_strict, bounds = not holds, [x for x in ((1, body.high), (-1, body.low)) if x[1] is not None]
            if any(bound for _, bound in bounds) or (is_strict and len(bounds) > 1):
                continue
            sign = Fraction(-bounds[0][0] if is_strict else bounds[0][0])
            statistics.append(PairStatistic(tuple((sign * c, x) for c, x in body.terms), len(bounds) > 1, is_strict))
        else:
            continue
        taken.append(fact)
    has_equation = any(x.equality for x in statistics)
    constraints = [c for c in problem.constraints if is_pair_sum(c.terms)]
    statistics += [PairStatistic(c.terms, c.equality, False, c.instance == ALL_PAIRS, True) for c in constraints]
    weights = [w for w in problem.weights if not isinstance(w.count, logic.Propensity) and is_pair_sum([(1, w.count)])]
    if not (taken := [*constraints, *weights, *taken]):
        return None
    found = PairStatements(frozenset(), facts, statistics, weights, has_equation, taken[0].source, problem)
    parts = (part for node in (*facts, *found.counts) for part in logic.walk_tree(node))
    relations = frozenset(part.symbol for part in parts if isinstance(part, Atom) and names.is_link(part))
    for fact in problem.facts:
        variables, body = strip_universals(fact.formula)
        is_unary = list(map(names.is_infinite_variable, variables)) == [True] and is_local(body)
        if is_unary and not relations.isdisjoint(logic.get_symbols(body)):
            facts.append(fact.formula)
            taken.append(fact)
    rest = replace(
        problem,
        facts=tuple(x for x in problem.facts if x not in taken),
        weights=tuple(x for x in problem.weights if x not in taken),
        constraints=tuple(replace(x, terms=()) if x in taken else x for x in problem.constraints),
    )
    return found._replace(relations=relations, rest=rest)
