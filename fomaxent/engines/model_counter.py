"""Weighted model counting by exhaustive DPLL: unit propagation, component decomposition and component caching."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from fomaxent.core.deadline import check_deadline
from fomaxent.core.logic import Formula
from fomaxent.core.union_find import find_components

type Assignment = dict[Formula, Formula]  # the truth value of each atom


class ModelCounter[Item: Hashable, Variable: Hashable, Weight](ABC):
    """A counter of the models of items, such as facts and weighted formulas, in a semiring whose `zero` is falsy.

    A subclass gives the items' logic, the semiring's product, and the sum over the branches of one component.
    """

    zero: Weight

    def __init__(self) -> None:
        self._component_cache: dict[frozenset[tuple[Item, int]], Weight] = {}

    def count_models(self, items: Iterable[Item], variables: Iterable[Variable] = ()) -> Weight:
        """Return the weighted model count of `items` over their own variables and `variables`."""
        check_deadline()
        assignment: Assignment = {}
        while (simplified := self._simplify_items(items)) is not None and (units := self._find_units(simplified)):
            assignment |= units
            items = self._condition_items(simplified, units)
        if simplified is None:
            return self.zero
        constants, varying = self._split_constants(simplified)
        weights = []
        for part in find_components(varying, self.get_variables):
            if (weight := self._component_cache.get(key := frozenset(Counter(part).items()))) is None:
                weight = self._component_cache[key] = self._expand_component(part)
            if not weight:
                return self.zero
            weights.append(weight)
        mentioned = {*assignment, *(variable for item in varying for variable in self.get_variables(item))}
        return self._multiply_factors(weights, constants, assignment, [x for x in variables if x not in mentioned])

    @abstractmethod
    def get_variables(self, item: Item) -> Sequence[Variable]: ...

    @abstractmethod
    def _simplify_items(self, items: Iterable[Item]) -> list[Item] | None:
        """Return `items` split into their smallest parts; None if one is unsatisfiable."""

    @abstractmethod
    def _find_units(self, items: list[Item]) -> Assignment: ...

    @abstractmethod
    def _condition_items(self, items: list[Item], units: Assignment) -> Iterable[Item]: ...

    def _split_constants(self, items: list[Item]) -> tuple[list[Item], list[Item]]:
        """Return the items that are constant factors, and the others that affect the count."""
        return [], items

    @abstractmethod
    def _expand_component(self, items: list[Item]) -> Weight:
        """Return the count of the connected `items`, none of which is a unit."""

    @abstractmethod
    def _multiply_factors(
        self, weights: list[Weight], constants: list[Item], assignment: Assignment, free: list[Variable]
    ) -> Weight:
        """Return the product of `weights` and the weights of `constants`, of `assignment` and of `free` variables."""
