"""Derives the distribution of an item from the equations around it, by exact Gaussian elimination."""

import math
from collections import deque
from collections.abc import Iterable
from fractions import Fraction

from fomaxent.core import logic
from fomaxent.core.deadline import iterate_with_deadline
from fomaxent.core.errors import Position
from fomaxent.core.logic import Individual, Item
from fomaxent.core.problem import Constraint, Vocabulary
from fomaxent.lowering.equation_propagation import LinearEquation, propagate_equations

type Value = logic.Truth | Individual

_MAX_WORLDS = 1024  # of the items nearest to the one in question; what a subset of the base implies, the base implies


class EquationIndex:
    """The ground `constraints` by the items that they mention. A fact is given as a belief of 0."""

    def __init__(self, vocabulary: Vocabulary, constraints: Iterable[Constraint]) -> None:
        self._vocabulary = vocabulary
        self._users: dict[Item, list[tuple[Constraint, list[Item]]]] = {}
        for constraint in constraints:
            nodes = [node for _, count in constraint.terms for node in logic.walk_tree(count)]
            items = list(dict.fromkeys(node for node in nodes if isinstance(node, Item)))
            if all(map(logic.is_ground, items)) and not any(getattr(node, "variables", ()) for node in nodes):
                for item in items:
                    self._users.setdefault(item, []).append((constraint, items))

    def _find_neighborhood(self, start: Item) -> tuple[list[Item], list[Constraint]]:
        items, constraints, queue = {start: None}, {}, deque([start])
        while queue:
            for constraint, mentioned in self._users.get(queue.popleft(), ()):
                new = [item for item in mentioned if item not in items]
                if math.prod(self._vocabulary.count_values(item.symbol) for item in (*items, *new)) <= _MAX_WORLDS:
                    items.update(dict.fromkeys(new))
                    queue.extend(new)
                    constraints[id(constraint)] = constraint
        return list(items), list(constraints.values())

    def derive_marginal(self, item: Item) -> tuple[list[tuple[Value, Fraction]], set[Position | None]] | None:
        """Return the probability of each value of `item` and the lines that imply it, or None if they do not.

        There are no values if the equations leave no world possible.
        """
        import numpy as np
        from flint import fmpq_mat

        from fomaxent.core.rationals import as_fraction, as_rational
        from fomaxent.language.truth_tables import evaluate_formula

        items, constraints = self._find_neighborhood(item)
        if not constraints:
            return None
        sizes = [self._vocabulary.count_values(each.symbol) for each in items]
        indices, grid = np.arange(math.prod(sizes)), dict[Item, object]()
        for each, size in zip(items[::-1], sizes[::-1], strict=True):  # in row-major order
            indices, grid[each] = np.divmod(indices, size)
        rows = []
        for constraint in iterate_with_deadline(constraints):
            payoffs = np.zeros(len(indices), object)
            for coefficient, count in constraint.terms:
                payoffs[evaluate_formula(count.body, grid.get)] += coefficient
            rows.append(payoffs.tolist())
        impossible, used = propagate_equations(
            [
                LinearEquation({world: c for world, c in enumerate(row) if c}, Fraction(0), constraint.equality)
                for row, constraint in zip(rows, constraints, strict=True)
            ]
        )
        worlds = [world for world in range(len(rows[0])) if world not in impossible]
        equations = [index for index, constraint in enumerate(constraints) if constraint.equality]
        values = self._vocabulary.list_values(item.symbol)
        stride = len(rows[0]) // len(values)
        # Express each value's indicator as a combination of the constant 1 and the equations, whose means are 0.
        matrix = [
            [1, *(rows[index][world] for index in equations), *(world // stride == v for v in range(len(values)))]
            for world in worlds
        ]
        if not matrix:
            return [], set()
        reduced, rank = fmpq_mat([list(map(as_rational, row)) for row in matrix]).rref()
        width = 1 + len(equations)
        pivots = {next(j for j, x in enumerate(row) if x): row[width:] for row in reduced.tolist()[:rank]}
        if max(pivots) >= width:
            return None
        used.update(equations[column - 1] for column, solution in pivots.items() if column and any(solution))
        probabilities = map(as_fraction, pivots[0])
        return list(zip(values, probabilities, strict=True)), {constraints[index].source for index in used}
