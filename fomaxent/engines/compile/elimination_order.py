"""Greedy elimination orders: min-weight first, then breadth-first and min-fill while the expected saving exceeds their
cost.
"""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from fomaxent.core.deadline import check_deadline, iterate_with_deadline

type _Graph = dict[int, set[int]]

_FREE_BITS = 9  # a table this small costs less than one more round of array operations
_HUB_DEGREE = 64  # neighbours past which fill is not worth counting
_ROWS_PER_VISIT = 10_000  # the rows of one pass that it takes to justify ordering one variable again
_ROWS_PER_LEVEL = 2000  # the cost of one more round of array operations
_MAX_VISITS = 120_000  # in all the further tries
_MAX_UNSUCCESSFUL_VISITS = 5000
_MAX_CONSECUTIVE_FAILURES = 10
_FIRST_ROUND = 2  # the effort of trying each kind of rule once


class EliminationOrder(NamedTuple):
    variables: list[int]
    rows: float  # in all the cliques, were no row ruled out; infinite if the order was given up
    max_clique_log2_size: float  # the logarithm of the largest clique's rows
    is_perfect: bool = False  # whether it adds no fill edge
    depth: int = 0  # of its elimination tree

    @property
    def cost(self) -> float:
        return self.rows + _ROWS_PER_LEVEL * self.depth


class _EliminationGraph:
    """A graph from which variables are taken, each leaving its neighbours linked."""

    def __init__(self, graph: _Graph, bits: Mapping[int, float]) -> None:
        self.graph = {variable: set(neighbours) for variable, neighbours in graph.items()}
        self.bits = bits
        self._common_bits = max(bits.values()) if len(set(bits.values())) == 1 else 0
        self.clique = {v: bits[v] + self._sum_bits(neighbours) for v, neighbours in graph.items()}
        self.depth = dict.fromkeys(graph, 0)
        self.fill_count = 0
        self.fills: dict[int, float] = {}

    def eliminate_variable(self, variable: int) -> set[int]:
        """Return the variables whose scores may have changed."""
        graph, bits, clique, depth = self.graph, self.bits, self.clique, self.depth
        changed = self._update_fills(variable) if self.fills else graph[variable]
        neighbours, below = graph.pop(variable), depth[variable] + 1
        for other in neighbours:
            adjacent = graph[other]
            new = neighbours - adjacent
            new.remove(other)
            adjacent.remove(variable)
            adjacent |= new
            self.fill_count += len(new)
            clique[other] += self._sum_bits(new) - bits[variable]
            if depth[other] < below:
                depth[other] = below
        return changed

    def score_min_weight(self, variable: int) -> tuple[float, float]:
        """Cheap links of a chain go in rounds, every other one at a time, so that the tree is shallow."""
        bits = self.clique[variable]
        return 0 if bits <= _FREE_BITS and len(self.graph[variable]) <= 2 else round(bits, 6), self.depth[variable]

    def get_weighted_fill(self, variable: int) -> float:
        """Return the total weight of the edges that eliminating `variable` would add.

        An edge weighs the product of its ends' bits. From the first call on, eliminations keep the value up to date.
        """
        if (fill := self.fills.get(variable)) is None:
            neighbours, bits = self.graph[variable], self.bits
            if len(neighbours) > _HUB_DEGREE:
                return self.clique[variable] ** 2
            totals = [bits[v] * (self._sum_bits(neighbours - self.graph[v]) - bits[v]) for v in neighbours]
            fill = self.fills[variable] = sum(totals) / 2
        return fill

    def _sum_bits(self, variables: set[int]) -> float:
        return len(variables) * self._common_bits or sum(map(self.bits.__getitem__, variables))

    def _update_fills(self, variable: int) -> set[int]:
        """Prepare `fills` for the elimination of `variable`, and return the variables whose fill changes."""
        graph, bits, fills = self.graph, self.bits, self.fills
        neighbours = graph[variable]
        changed = set(neighbours)
        for first in neighbours:
            fills.pop(first, None)
            for second in neighbours - graph[first]:
                if first < second:
                    for common in graph[first] & graph[second]:
                        if common in fills:
                            fills[common] -= bits[first] * bits[second]
                            changed.add(common)
        changed.discard(variable)
        return changed


type _Heuristic = Callable[[_EliminationGraph, int], tuple[float, float]]


def _order_greedily(
    graph: _Graph, bits: Mapping[int, float], heuristic: _Heuristic, max_bits: float, max_rows: float
) -> EliminationOrder:
    """Take the variable with the least score, again and again."""
    state = _EliminationGraph(graph, bits)
    scores = {variable: heuristic(state, variable) for variable in graph}
    heap = [(score, variable) for variable, score in scores.items()]
    heapq.heapify(heap)
    order, rows, widest = [], 0.0, 0.0
    while heap:
        score, variable = heapq.heappop(heap)
        if scores.get(variable) != score:
            continue
        del scores[variable]
        widest = max(widest, state.clique[variable])
        if widest > max_bits or (rows := rows + 2 ** state.clique[variable]) > max_rows:
            return EliminationOrder([], math.inf, widest)
        order.append(variable)
        if len(order) % 256 == 0:
            check_deadline()
        for other in state.eliminate_variable(variable):
            if (score := heuristic(state, other)) != scores[other]:
                scores[other] = score
                heapq.heappush(heap, (score, other))
    return EliminationOrder(order, rows, widest, not state.fill_count, max(state.depth.values(), default=0))


def _rank_breadth_first(graph: _Graph) -> dict[int, int]:
    """Each variable's rank in a breadth-first search from a pseudo-peripheral vertex. It suits grids and bands."""

    def traverse_from(start: int) -> list[int]:
        queue, seen = [start], {start}
        for variable in queue:
            new = sorted(other for other in graph[variable] - seen if len(graph[other]) <= _HUB_DEGREE)
            queue += new
            seen.update(new)
        return queue

    ranks: dict[int, int] = {}
    for variable, neighbours in graph.items():
        if variable not in ranks and len(neighbours) <= _HUB_DEGREE:
            ranks.update(zip(traverse_from(traverse_from(variable)[-1]), itertools.count(len(ranks))))
    return ranks


def _make_rank_heuristic(ranks: Mapping[int, int], free_bits: float = 0) -> _Heuristic:
    """The given order, with those that it lacks last; but small cliques go at once."""
    return lambda state, v: (0, state.clique[v]) if state.clique[v] <= free_bits else (1, ranks.get(v, math.inf))


def _make_min_fill_heuristic(noise: Mapping[int, float]) -> _Heuristic:
    def score_min_fill(state: _EliminationGraph, variable: int) -> tuple[float, float]:
        bits, depth = state.score_min_weight(variable)
        if not bits:
            return -1, depth
        # Dividing by the variable's own bits favours those with many values.
        return round(state.get_weighted_fill(variable), 6) * noise.get(variable, 1) / (state.bits[variable] or 1), bits

    return score_min_fill


def _iter_heuristics(graph: _Graph, hint: Mapping[int, int] | None) -> Iterator[tuple[_Heuristic, float]]:
    """Each with its effort: its cost beside that of the quickest, over its chance of a saving."""
    if hint is not None:
        yield _make_rank_heuristic(hint), 0
    ranks = _rank_breadth_first(graph)
    yield _make_rank_heuristic(ranks, 5), 0
    yield _make_min_fill_heuristic({}), 1
    yield _make_rank_heuristic(ranks), 1
    rng = random.Random(0)
    for _ in range(40):
        yield _make_min_fill_heuristic({variable: rng.uniform(1, 1.3) for variable in graph}), 8


def find_order(
    scopes: Iterable[Sequence[int]],
    get_log2_size: Callable[[int], float],
    max_bits: float,
    passes: float = 1,
    hint: Mapping[int, int] | None = None,
    slack_bits: float = 0,
) -> EliminationOrder:
    """Return an order with no clique over `max_bits`, if one is found. `hint` gives the ranks in an earlier order.

    An order that exceeds `max_bits` by at most `slack_bits` keeps the search going, since a better one may be near.
    """
    graph: _Graph = {}
    for scope in iterate_with_deadline(scopes):
        for variable in scope:
            graph.setdefault(variable, set()).update(scope)
    for variable, neighbours in graph.items():
        neighbours.remove(variable)
    bits = {variable: get_log2_size(variable) for variable in graph}
    best = _search_orders(graph, bits, max_bits + slack_bits, passes, hint)
    return best if best.max_clique_log2_size <= max_bits else best._replace(variables=[], rows=math.inf)


def _search_orders(
    graph: _Graph, bits: Mapping[int, float], max_bits: float, passes: float, hint: Mapping[int, int] | None
) -> EliminationOrder:
    best = _order_greedily(graph, bits, _EliminationGraph.score_min_weight, max_bits, math.inf)
    if best.is_perfect or (best.rows == math.inf and _has_dense_minor(graph, bits, max_bits)):
        return best
    if best.rows * passes <= len(graph) * _ROWS_PER_VISIT:
        return best
    visits, failure_count = 0.0, 0
    for heuristic, effort in _iter_heuristics(graph, hint):
        visits += effort * len(graph)
        # A search that has found nothing so far seldom finds anything.
        budget = (
            min(best.rows * passes / _ROWS_PER_VISIT, _MAX_VISITS) if best.rows < math.inf else _MAX_UNSUCCESSFUL_VISITS
        )
        if visits > budget and (best.rows < math.inf or visits > _FIRST_ROUND * len(graph)):
            break
        order = _order_greedily(graph, bits, heuristic, max_bits, best.cost)
        best, failure_count = (order, 0) if order.cost < best.cost else (best, failure_count + 1)
        if failure_count == _MAX_CONSECUTIVE_FAILURES:
            break
    return best


def _has_dense_minor(graph: _Graph, bits: Mapping[int, float], max_bits: float) -> bool:
    """Whether contracting edges leaves only variables with cliques over `max_bits`, so that no order fits.

    This is the minor-min-width bound. A variable merges only into one with no more bits, which cannot raise the width.
    """
    state = _EliminationGraph(graph, bits)
    graph, cliques = state.graph, state.clique
    heap = [(size, variable) for variable, size in cliques.items()]
    heapq.heapify(heap)
    while graph:
        size, variable = heapq.heappop(heap)
        if variable not in graph or size != cliques[variable]:
            continue
        if size > max_bits:
            return True
        check_deadline()
        neighbours = graph.pop(variable)
        target = min((x for x in neighbours if bits[x] <= bits[variable]), key=cliques.__getitem__, default=None)
        if target is not None:
            for other in neighbours - graph[target] - {target}:
                for first, second in ((other, target), (target, other)):
                    graph[first].add(second)
                    cliques[first] += bits[second]
        for other in neighbours:
            graph[other].remove(variable)
            cliques[other] -= bits[variable]
            heapq.heappush(heap, (cliques[other], other))
    return False
