"""Separates the quantified statements that a `FactorizedModel` fits from the ground rest of a problem."""

import math
from collections.abc import Sequence

from fomaxent.core import logic
from fomaxent.core.logic import Apply
from fomaxent.core.problem import Problem, ProblemStatement, get_nodes, list_statements
from fomaxent.engines.limit.denotations import Denotations
from fomaxent.engines.limit.statements import list_nodes, select_statements

MIN_CELLS = 2**13  # with fewer, the table of cells is as fast, and declines less


def split_unary_statements(
    problem: Problem, infinite: frozenset[str], query_nodes: Sequence[logic.Node]
) -> tuple[tuple[ProblemStatement, ...], Problem] | None:
    """Return the quantified statements and the ground rest; None unless the former need many cells of one sort."""
    names = Denotations(problem.vocabulary, infinite, [])
    statements: list[ProblemStatement] = [*problem.facts, *problem.weights, *problem.constraints]
    quantified = tuple(x for x in statements if any(map(names.has_infinite_binder, get_nodes(x))))
    nodes = list_nodes(quantified)
    parts = [part for node in nodes for part in logic.walk_tree(node)]
    if (
        any(map(names.has_infinite_binder, query_nodes))
        or any(isinstance(x, logic.Propensity) or names.is_relation(x) or any(names.iter_named(x)) for x in parts)
        or any(isinstance(x, Apply) and names.get_sort(x) in infinite for x in parts)
    ):
        return None
    attributes = {attribute for node in nodes for attribute in names.list_attributes(node)}
    cell_count = math.prod(problem.vocabulary.count_values(x.symbol) for x in attributes)
    if cell_count < MIN_CELLS or len({attribute.sort for attribute in attributes}) > 1:
        return None
    taken = set(map(id, quantified))
    return quantified, select_statements(problem, (x for x in list_statements(problem) if id(x) not in taken))
