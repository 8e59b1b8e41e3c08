"""The statements of a lowered problem, and the subproblems that they form."""

from collections.abc import Iterable
from dataclasses import replace

from fomaxent.core import logic
from fomaxent.core.problem import Problem, ProblemStatement, get_nodes, list_statements, split_conjuncts
from fomaxent.core.union_find import find_components
from fomaxent.engines.limit.symbolic_lowering import is_marker


def list_nodes(statements: Iterable[ProblemStatement]) -> list[logic.Node]:
    return [node for statement in statements for node in get_nodes(statement)]


def list_symbols(nodes: Iterable[logic.Node]) -> list[str]:
    return [name for node in nodes for name in logic.get_symbols(node) if not is_marker(name)]


def select_statements(problem: Problem, kept: Iterable[ProblemStatement]) -> Problem:
    ids = set(map(id, kept))

    def select_kept[T](statements: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(x for x in statements if id(x) in ids)

    facts, evidence = select_kept(problem.facts), select_kept(problem.evidence)
    weights, constraints = select_kept(problem.weights), select_kept(problem.constraints)
    return replace(problem, facts=facts, evidence=evidence, weights=weights, constraints=constraints)


def is_finite(infinite: frozenset[str], part: Problem, extra_nodes: Iterable[logic.Node] = ()) -> bool:
    """Return whether `part` and `extra_nodes` involve no infinite sort and no free tolerance."""
    for node in (*extra_nodes, *list_nodes(list_statements(part))):
        if any(map(is_marker, logic.get_symbols(node))):
            return False
        for x in logic.walk_tree(node):
            sorts = [v.sort for v in getattr(x, "variables", ())] + [getattr(x, "sort", None)]
            sorts += [part.vocabulary.symbols[x.symbol].result] if isinstance(x, logic.Apply) else []
            if not infinite.isdisjoint(sorts):
                return False
    return True


class LimitComponents:
    """The components of statements that share symbols, whose limits are independent. Symbol-free statements
    form one.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = replace(
            problem, facts=split_conjuncts(problem.facts), evidence=split_conjuncts(problem.evidence)
        )
        self._members = find_components(list_statements(self.problem), lambda x: list_symbols(get_nodes(x)) or [""])
        self._indices = {
            name: i for i, members in enumerate(self._members) for name in list_symbols(list_nodes(members))
        }

    def list_components(self) -> list[Problem]:
        return [select_statements(self.problem, members) for members in self._members]

    def list_keys(self, nodes: Iterable[logic.Node]) -> list[int | str]:
        """Return the index of each component that `nodes` mention, and each of their symbols that is in none."""
        return list(dict.fromkeys(self._indices.get(name, name) for name in list_symbols(nodes)))

    def select_relevant(self, nodes: Iterable[logic.Node]) -> Problem:
        indices = (key for key in self.list_keys(nodes) if isinstance(key, int))
        return select_statements(self.problem, (x for index in indices for x in self._members[index]))
