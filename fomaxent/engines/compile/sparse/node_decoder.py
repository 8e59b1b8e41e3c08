"""Translates a row of a table of the sparse junction tree back into formulas."""

from collections.abc import Iterator

import numpy as np

from fomaxent.core import logic
from fomaxent.core.logic import Count, Formula
from fomaxent.core.reachability import find_reachable
from fomaxent.engines.compile.running_sums import STRIDE, PartialSum
from fomaxent.engines.compile.sparse.layers import LayeredTree
from fomaxent.grounding import Grounding


class NodeDecoder:
    """A decoder from a node to the formulas that hold in exactly its worlds."""

    def __init__(self, grounding: Grounding, layers: LayeredTree) -> None:
        self._grounding = grounding
        self._layers = layers
        self._tree = layers.tree
        self._order = np.argsort(layers.offsets)
        self._starts = layers.offsets[self._order]

    def decode_node(self, node: int) -> Iterator[Formula]:
        index = self._order[self._starts.searchsorted(node, "right") - 1]
        table, grounding = self._tree.tables[index], self._grounding
        row = np.array([node - self._layers.offsets[index]])
        for column, (variable, digits) in enumerate(zip(table.scope, table.digits, strict=True)):
            digit = int(table.relation.get_digits(column, row)[0])
            if isinstance(digits, PartialSum):
                yield from self._decode_sum_state(index, variable, digits.states[digit], digits.max_sum)
            elif variable < 0:
                gate = self._tree.factorization.gate_of[variable]
                yield grounding.decode_literal(gate if digit else -gate)
            elif digits is None or digit < len(digits):
                yield grounding.decode_value(
                    variable, grounding.circuit.ranges[variable][digits[digit] if digits else digit]
                )
            else:
                values = grounding.circuit.ranges[variable]
                yield from (
                    logic.make_not(grounding.decode_value(variable, values[value_index])) for value_index in digits
                )

    def _decode_sum_state(self, index: int, variable: int, state: int, max_sum: int) -> Iterator[Formula]:
        value, assertion = divmod(state, STRIDE)
        terms = []
        for literal, amount, _ in self._iter_sum_terms(index, variable):
            if amount >= STRIDE:
                terms.append((amount // STRIDE, Count((), self._grounding.decode_literal(literal))))
            elif amount == assertion:
                yield self._grounding.decode_literal(literal)
        window = self._tree.factorization.sums[variable].compute_window(max_sum)
        if value > window.high:
            yield logic.make_not(logic.make_between(terms, window.floor, window.high))
        else:
            yield logic.make_between(terms, value, max(value, window.ceiling) if value == window.low else value)

    def _iter_sum_terms(self, index: int, variable: int) -> Iterator[tuple[int, int, int]]:
        """What a table has collected of a sum."""
        tree = self._tree
        holders = find_reachable([index], lambda i: [x for x in tree.children[i] if variable in tree.tables[x].scope])
        return (term for holder in holders if holder < len(tree.leaves) for term in tree.leaves[holder].terms)
