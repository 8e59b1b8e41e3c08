"""The finite automaton of the incremental sum. An element's type is its projected cell and its residual degrees."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from fomaxent.core.logic import Atom, Formula, Truth
from fomaxent.core.reachability import find_reachable
from fomaxent.engines.lifted.budget import TooLargeError
from fomaxent.engines.lifted.cells import Cell, DegreeRanges
from fomaxent.engines.lifted.circuit import Ints
from fomaxent.engines.lifted.fo2_theory import Fo2Theory
from fomaxent.engines.lifted.ir import get_successor_symbol
from fomaxent.engines.lifted.power_series import Monomial
from fomaxent.engines.lifted.propositional_wmc import WmcCompiler
from fomaxent.engines.lifted.simplifier import make_variable
from fomaxent.engines.lifted.two_tables import PairTerms, PairWeightCompiler, project_cell

DEAD = -1  # the type of an element whose degree constraints cannot be met
DISTANT = 0  # stands for every distance in the order that no successor atom tests
_MAX_TYPES = 300


@dataclass(frozen=True)
class ElementType:
    projection: int
    ranges: DegreeRanges  # of what the remaining pairs must add to each degree; `low` is the residue of a modular one


class TypeAutomaton:
    """The types that `cells` can reach, with the smallest residual degrees first.

    `terms[distance][i][j]` is the weight of a pair whose projected cells are i and j, with i earlier in the order.
    """

    def __init__(self, theory: Fo2Theory, wmc: WmcCompiler, patterns: Sequence[Atom], cells: Sequence[Cell]) -> None:
        self.theory, self.circuit = theory, wmc.circuit
        self.projections = list(dict.fromkeys(map(project_cell, cells)))
        distances = [DISTANT, *(sorted(theory.order.distances) if theory.order else ())]
        self.circuit.budget.spend_steps(len(distances) * len(self.projections) ** 2 // 8)
        pairs = PairWeightCompiler(theory, wmc, patterns, [None] * len(theory.degrees))
        self.terms: dict[int, list[list[PairTerms]]] = {}
        for distance in distances:
            known = self._assign_order_atoms(distance)
            self.terms[distance] = [
                [pairs.compile_terms(one, other, known) for other in self.projections] for one in self.projections
            ]
        profiles: dict[Hashable, int] = {}
        self._representatives = [
            profiles.setdefault((self.projections[index].sort, *(self.circuit.hash_terms(t) for t in row)), index)
            for index, row in enumerate(self.terms[DISTANT])
        ]
        steps = (key[:2] for table in self.terms.values() for row in table for terms in row for key in terms)
        self.steps = list(dict.fromkeys([(0,) * len(theory.degrees), *(step for both in steps for step in both)]))
        self.types = self._find_reachable(map(self._get_initial_type, cells))
        self._indices = {each: index for index, each in enumerate(self.types)}
        # The last entry of each array by type is for `DEAD`.
        self.transitions = np.array([self._index_types(self._advance(t, s) for t in self.types) for s in self.steps])
        self.merged_types = self._index_types(map(self._merge_type, self.types))
        self.type_projections = np.array([*(each.projection for each in self.types), 0])
        self.min_partner_counts = np.array([*map(self._count_required_partners, self.types), np.inf])

    def get_cell_type(self, cell: Cell) -> int:
        return self._indices[self._get_initial_type(cell)]

    def _get_initial_type(self, cell: Cell) -> ElementType:
        return ElementType(self.projections.index(project_cell(cell)), tuple(sorted(cell.ranges)))

    def _index_types(self, types: Iterable[ElementType | None]) -> Ints:
        return np.array([*(DEAD if each is None else self._indices[each] for each in types), DEAD])

    def _assign_order_atoms(self, distance: int) -> Mapping[Formula, Formula]:
        """Return the order's atoms for an x that is `distance` positions before y."""
        if (order := self.theory.order) is None:
            return {}
        x, y = make_variable(0, order.sort), make_variable(1, order.sort)
        values = {order.symbol: True} | {get_successor_symbol(order.symbol, d): d == distance for d in order.distances}
        return {
            Atom(symbol, arguments): Truth(value and arguments == (x, y))
            for symbol, value in values.items()
            for arguments in ((x, y), (y, x))
        }

    def _merge_type(self, element: ElementType) -> ElementType:
        """Return the representative of the types that no distant later element distinguishes from `element`."""
        return ElementType(self._representatives[element.projection], element.ranges)

    def _advance(self, element: ElementType, step: Monomial) -> ElementType | None:
        """Return the type after a pair adds `step` to the degrees; None if a constraint can no longer be met."""
        ranges: list[tuple[int, int, int | None]] = []
        for number, low, high in element.ranges:
            degree = self.theory.degrees[number]
            if degree.modulus:
                low = high = (low - step[number]) % degree.modulus
            else:
                low = max(low - step[number], degree.lower)
                high = None if high is None else min(high - step[number], degree.upper)
                if low > (degree.upper if high is None else high):
                    return None
            ranges.append((number, low, high))
        return ElementType(element.projection, tuple(ranges))

    def _find_reachable(self, initial: Iterable[ElementType]) -> list[ElementType]:
        visits = count(1)

        def list_successors(element: ElementType) -> list[ElementType]:
            if next(visits) > _MAX_TYPES:
                raise TooLargeError(f"cells and degrees give over {_MAX_TYPES} element types, which is the limit")
            return list(filter(None, (self._merge_type(element), *(self._advance(element, s) for s in self.steps))))

        def get_priority(element: ElementType) -> tuple[int, list[int]]:
            residuals = [low if high is None else high for _, low, high in element.ranges]
            return sum(residuals), residuals

        return sorted(find_reachable(initial, list_successors), key=get_priority)

    def _count_required_partners(self, element: ElementType) -> int:
        """Return a lower bound on the pairs that `element` still needs; 0 exactly if it meets its constraints."""
        required = 0
        for number, low, high in element.ranges:
            deficit = min(low, 1) if self.theory.degrees[number].modulus else max(low, -(high or 0), 0)
            required = max(required, -(-deficit // max(1, *(abs(step[number]) for step in self.steps))))
        return required
