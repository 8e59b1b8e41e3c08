"""The parts of a problem: its components, its subsets of statements, and the statements of each line."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fomaxent.core.errors import Position
from fomaxent.core.logic import Count, get_symbols
from fomaxent.core.problem import Constraint, Fact, Problem, Vocabulary, list_counts
from fomaxent.engines.components import split_into_components


def list_constrained_components(problem: Problem) -> list[Problem]:
    """The components with a fact or a constraint. Weights and evidence exclude no distribution, so they link none."""
    return [
        component
        for component in split_into_components(replace(problem, weights=(), evidence=()))
        if component.facts or component.constraints
    ]


def build_subproblem(
    vocabulary: Vocabulary, facts: Iterable[Fact], constraints: Iterable[Constraint], extra: Iterable[Count] = ()
) -> Problem:
    """These statements alone, over just the symbols that they and the extra counts mention."""
    facts, constraints = tuple(facts), tuple(constraints)
    counts = (count for constraint in constraints for count in list_counts(constraint))
    mentioned = get_symbols(*(fact.formula for fact in facts), *extra, *counts)
    return Problem(vocabulary.restrict_to(mentioned), facts, constraints=constraints)


def group_by_line(statements: Sequence[Fact | Constraint]) -> dict[Position, list[int]]:
    """The indices of the facts or constraints that each line gave."""
    lines: dict[Position, list[int]] = {}
    for i, statement in enumerate(statements):
        if statement.source is not None:
            lines.setdefault(statement.source, []).append(i)
    return lines


def find_marginal_lines(statements: Problem) -> dict[Position, set[Position]]:
    """For each `independent` line, the lines that state its parts' distributions, from which its numbers were taken."""
    linked: dict[Position, set[str]] = {}
    premises: dict[Position, frozenset[Position | None]] = {}
    for c in statements.constraints:
        if c.source and c.terms and not c.slope and not c.condition:  # only `independent` has no number of its own
            linked.setdefault(c.source, set()).update(get_symbols(c.terms[0][1]))
            premises[c.source] = c.premises
    if not linked:
        return {}
    stating = [(fact.source, get_symbols(fact.formula)) for fact in statements.facts]
    stating += [
        (c.source, get_symbols(*list_counts(c)))
        for c in statements.constraints
        if c.equality and c.number is not None and not c.condition
    ]
    return {
        line: {position for position, names in stating if position and len(names) == 1 and names[0] in parts}
        | set(filter(None, premises[line]))
        for line, parts in linked.items()
    }
