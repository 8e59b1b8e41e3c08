"""Connected components of a problem's statements, by union-find."""

from collections.abc import Sequence

from fomaxent.core.deadline import iterate_with_deadline
from fomaxent.core.logic import get_symbols
from fomaxent.core.problem import (
    Constraint,
    Fact,
    Problem,
    ProblemStatement,
    Vocabulary,
    Weight,
    get_nodes,
    split_conjuncts,
)
from fomaxent.core.union_find import UnionFind


def split_into_components(problem: Problem) -> list[Problem]:
    """Return the components that share no symbol, without the evidence. Statements with no symbol join the first."""
    statements: list[ProblemStatement] = [*split_conjuncts(problem.facts), *problem.weights, *problem.constraints]
    mentions = [get_symbols(*get_nodes(statement)) for statement in iterate_with_deadline(statements)]
    union_find: UnionFind[str] = UnionFind()
    for names in iterate_with_deadline(mentions):
        union_find.merge_sets(names)
    groups: dict[str, tuple[list[str], list[ProblemStatement]]] = {}
    for name in problem.vocabulary.symbols:
        groups.setdefault(union_find.find_root(name), ([], []))[0].append(name)
    groups = groups or {"": ([], [])}
    first = next(iter(groups))
    for statement, names in zip(statements, mentions, strict=True):
        groups[union_find.find_root(names[0]) if names else first][1].append(statement)
    return [
        Problem(
            problem.vocabulary.restrict_to(names),
            tuple(x for x in members if isinstance(x, Fact)),
            tuple(x for x in members if isinstance(x, Weight)),
            tuple(x for x in members if isinstance(x, Constraint)),
        )
        for names, members in groups.values()
    ]


def merge_components(components: Sequence[Problem]) -> Problem:
    return Problem(
        Vocabulary(
            components[0].vocabulary.sorts,
            {k: v for component in components for k, v in component.vocabulary.symbols.items()},
        ),
        tuple(fact for component in components for fact in component.facts),
        tuple(weight for component in components for weight in component.weights),
        tuple(constraint for component in components for constraint in component.constraints),
    )
