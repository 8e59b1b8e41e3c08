"""Bounds over the Bayesian networks that have the base's graph and meet its statements (a credal network).

Each table ranges over a polytope, independently of the others, and a probability is a ratio of two multilinear forms in
the tables. So its extremes are at vertices, all combinations of which are evaluated.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from fomaxent.causal.compilation import Assignments
from fomaxent.causal.factors import MAX_CELLS, ItemFactor, contract_factors
from fomaxent.causal.mechanism_fit import MechanismFit, TableRow
from fomaxent.causal.network import NetworkBuilder
from fomaxent.causal.ownership import EffectStatements
from fomaxent.causal.vertices import enumerate_vertices, list_inequalities
from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Formula, Item, Linear
from fomaxent.core.question import Expectation
from fomaxent.core.reachability import find_reachable
from fomaxent.core.union_find import find_components
from fomaxent.core.world_space import Floats
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.truth_tables import evaluate_formula

_MAX_ROOT_CELLS = 256  # joint values of linked roots, each of which costs two linear programs


class CredalNetwork:
    """The credal network of the consistent `base`.

    `compute_means` answers under the fitted model, without evidence. `get_root_probability` gives the probability of a
    formula over the roots that statements link, or None if those statements leave it open.
    """

    def __init__(
        self,
        base: CheckedBase,
        compute_means: Callable[[Sequence[s.Expression]], Sequence[float]],
        get_root_probability: Callable[[Formula], float | None],
    ) -> None:
        self._builder = builder = NetworkBuilder(base)
        self._graph = builder.graph
        self._compute_means, self._get_root_probability = compute_means, get_root_probability
        self._polytopes: dict[Item, tuple[list[Item], list[tuple[list[int], Floats]]]] = {}

    def _decline(self, reason: str, effect: Item | None = None, fix: str | None = None) -> DeclinedError:
        stated = self._builder.effects.get(effect) if effect else None
        positions = list(filter(None, stated.positions)) if stated else []
        message = f"exact bounds over the networks with this graph are not available: {reason}"
        return DeclinedError(message, positions, fix)

    def _is_linked_root(self, item: Item) -> bool:
        return item.symbol in self._builder.restricted_symbols and self._graph.get_rank(item) < 0

    def _build_fit(self, effect: Item) -> MechanismFit:
        stated = self._builder.effects.get(effect) or EffectStatements()
        name, size = self._graph.format_item(effect), self._graph.build_orbit(effect).size
        if any(len(c.terms) > 1 or c.constant or c.source.instances < size for c in stated.constraints):
            reason = f"a statistic fixes only an average over the instances of `{name}`"
            raise self._decline(reason, effect, "state it of each instance, with `forall`")
        fit = MechanismFit(self._graph, {effect: stated}, has_full_support=False)
        if not fit.tables[effect].is_complete:
            raise self._decline(f"the table of `{name}` is too large, or is stated through counts", effect)
        return fit

    def _get_polytopes(self, effect: Item) -> tuple[list[Item], list[tuple[list[int], Floats]]]:
        """Return the causes of the representative `effect`, and the vertices of each set of rows that beliefs link."""
        if effect not in self._polytopes:
            check_deadline()
            fit = self._build_fit(effect)
            table = fit.tables[effect]
            rows = {row.number: row for row in fit.rows}
            uniform = (Fraction(0),) * table.value_count
            listed = [rows.get(number) or TableRow(effect, number, uniform, ()) for number in range(table.row_count)]
            polytopes = []
            for group in find_components(listed, lambda row: [constraint for constraint, _ in row.beliefs]):
                masses = [Fraction(1)]
                if len(group) > 1:
                    self._require_determined_causes(effect, self._graph.find_ancestors(self._graph.parents[effect]))
                    means = self._compute_means([fit.build_row_query(row) for row in group])
                    masses = [Fraction(f"{mean:.13g}") for mean in means]
                vertices = enumerate_vertices(len(group), table.value_count, list_inequalities(group, masses))
                if vertices is None or not len(vertices):
                    name = self._graph.format_item(effect)
                    raise self._decline(f"the vertices of the table of `{name}` cannot be listed", effect)
                polytopes.append(([row.number for row in group], vertices))
            self._polytopes[effect] = table.list_causes(), polytopes
        return self._polytopes[effect]

    def _is_free(self, item: Item) -> bool:
        """Return whether the table of the representative `item` has more than one solution."""
        return not self._is_linked_root(item) and any(len(x) > 1 for _, x in self._get_polytopes(item)[1])

    def _require_determined_causes(self, effect: Item, ancestors: Collection[Item]) -> None:
        roots = [item for item in ancestors if self._is_linked_root(item)]
        if any(map(self._is_free, ancestors)) or self._tabulate_roots(roots) is None:
            name = self._graph.format_item(effect)
            reason = f"a belief about `{name}` spans several rows, and the distribution of its causes is not determined"
            raise self._decline(reason, effect)

    def _tabulate_roots(self, roots: Sequence[Item]) -> ItemFactor | None:
        """Return the joint distribution of `roots`, which statements link, if those statements determine it."""
        if self._graph.count_cells(roots) > _MAX_ROOT_CELLS:
            return None
        probabilities = list(map(self._get_root_probability, self._graph.list_cases(*roots))) if roots else [1]
        if None in probabilities:
            return None
        return ItemFactor(roots, np.array(probabilities, np.float64).reshape(self._get_shape(roots)))

    def _get_shape(self, items: Sequence[Item]) -> list[int]:
        return [self._graph.count_cells([item]) for item in items]

    def _get_ground_causes(self, item: Item) -> list[Item]:
        effect = self._graph.get_representative(item)
        inverse = dict(zip(effect.arguments, item.arguments, strict=True))
        causes = [] if self._is_linked_root(item) else self._get_polytopes(effect)[0]
        return [logic.substitute_item(cause, inverse) for cause in causes]

    def _find_relevant_items(self, query: Expectation, assignments: Assignments) -> list[Item]:
        """Return the items of `query` and their ancestors under `assignments`."""
        nodes = [query.given, *(count for _, count in (*query.numerator, *query.denominator))]
        pending: list[Item] = []
        for node in (part for root in nodes for part in logic.walk_tree(root)):
            is_nested = isinstance(node, Item) and not logic.is_ground(node)
            if is_nested or getattr(node, "variables", None):
                raise self._decline("the query or the evidence has a variable, a count or a nested term")
            pending += [node] if isinstance(node, Item) else []
        return list(find_reachable(pending, lambda item: [] if item in assignments else self._get_ground_causes(item)))

    def bound_sum(
        self, terms: Sequence[tuple[Fraction, Expectation, Assignments]]
    ) -> tuple[float, float] | Literal["determined"] | None:
        """Return the range of the sum of `terms`, each a coefficient and a mean under an intervention.

        Several terms must have no condition. Return None if the condition is impossible in every network.
        """
        relevant = [self._find_relevant_items(query, assignments) for _, query, assignments in terms]
        needed = {x: None for items, term in zip(relevant, terms, strict=True) for x in items if x not in term[2]}
        roots = [item for item in needed if self._is_linked_root(item)]
        own = [item for item in needed if not self._is_linked_root(item)]
        free = {effect for effect in (self._graph.get_representative(x) for x in own) if self._is_free(effect)}
        if (root_table := self._tabulate_roots(roots)) is None:
            raise self._decline("statements link some roots, and do not determine their joint distribution")
        if not free:
            return "determined"
        for effect, stated in self._builder.effects.items():  # a belief that spans rows restricts the causes too
            if stated.constraints and not free.isdisjoint(
                self._graph.find_ancestors(self._graph.parents.get(effect, ()))
            ):
                self._get_polytopes(effect)
        tables = dict(zip(own, self._build_tables(own, max(map(self._graph.count_cells, relevant))), strict=True))
        vertex_axes = [table.items[0] for table in tables.values() if not isinstance(table.items[0], Item)]
        total: Any = 0
        for (coefficient, query, assignments), items in zip(terms, relevant, strict=True):
            kept = [x for x in roots if x in items and x not in assignments]
            factors = [tables[x] for x in own if x in items and x not in assignments]
            factors.append(ItemFactor(kept, contract_factors([root_table], kept)))
            given = logic.make_and([query.given, *(assignments[x] for x in items if x in assignments)])
            sides = (self._tabulate_terms(side, given, items) for side in (query.numerator, query.denominator))
            # A term that does not depend on some table has an axis of length 1 for its vertices.
            factors += [
                ItemFactor([axis], np.ones(1)) for axis in vertex_axes if all(axis not in x.items for x in factors)
            ]
            top, bottom = (contract_factors([side, *factors], vertex_axes) for side in sides)
            with np.errstate(invalid="ignore"):
                total = total + float(coefficient) * top / bottom
        return None if np.isnan(total).all() else (float(np.nanmin(total)), float(np.nanmax(total)))

    def _build_tables(self, items: Sequence[Item], cell_count: int) -> Iterator[ItemFactor]:
        """Yield the table of each of `items`. One with several vertices has a first axis for them."""
        polytopes = [self._get_polytopes(self._graph.get_representative(item))[1] for item in items]
        vertex_count = math.prod(len(vertices) for found in polytopes for _, vertices in found)
        if vertex_count * cell_count > MAX_CELLS or cell_count > 2**18:
            sizes = f"2^{math.log2(vertex_count):.3g} vertices and 2^{math.log2(cell_count):.3g} joint values"
            raise self._decline(f"the query depends on {sizes}; the limits are 2^24 for their product, 2^18 values")
        for item, found in zip(items, polytopes, strict=True):
            axes = [*reversed(self._get_ground_causes(item)), item]
            choices = np.indices([len(vertices) for _, vertices in found if len(vertices) > 1] or [1])
            selections = iter(choices.reshape(len(choices), -1))
            array = np.empty((choices[0].size, self._graph.count_cells(axes[:-1]), self._graph.count_cells([item])))
            for numbers, vertices in found:
                array[:, numbers] = vertices[next(selections)] if len(vertices) > 1 else vertices
            vertex_axis = [("vertex", item)] * (len(array) > 1)
            yield ItemFactor([*vertex_axis, *axes], array.reshape([-1] * len(vertex_axis) + self._get_shape(axes)))

    def _tabulate_terms(self, terms: Linear, given: Formula, items: Sequence[Item]) -> ItemFactor:
        """Return the value of `terms` where `given` holds, and 0 elsewhere."""
        values = np.zeros(self._get_shape(items))
        grid: dict[Item, Any] = dict(zip(items, np.indices(values.shape, sparse=True), strict=True))
        for coefficient, count in terms:
            values += float(coefficient) * evaluate_formula(logic.make_and((given, count.body)), grid.get)
        return ItemFactor(items, values)
