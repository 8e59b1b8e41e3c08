"""Blocks of cell classes, which shorten the sum over the classes' sizes.

Classes form a block if each pair weight is a product of one factor for each end, which depends only on that end's
class and on the other end's block. Given the blocks' sizes the elements are then independent, so the sum over the
classes within a block is a power of a sum. Classes that do not interact are a special case.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.engines.lifted.circuit import ONE, ZERO, Ints, Power
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit
from fomaxent.engines.lifted.multinomial_sum import Category, TotalFactor


@dataclass(frozen=True, eq=False)
class _BlockTotal:
    """The key of a total: the number of elements that take one of `members`, each a class of `block` and a weight."""

    block: int
    members: Sequence[tuple[int, int]]


class ClassBlocks:
    """A partition into blocks of the classes whose pair weights are `nodes`. Later classes are placed first."""

    def __init__(self, circuit: FingerprintedCircuit, nodes: Sequence[Sequence[int]]) -> None:
        self.circuit = circuit
        powers = {node: {ZERO: 1} if node == ZERO else circuit.factorize_node(node) for row in nodes for node in row}
        self.bases = list(dict.fromkeys(base for own in powers.values() for base in own)) or [ONE]
        # The exponent of each base in the weight of a pair, by the classes of its ends.
        self.exponents = np.array(
            [[[powers[node].get(base, 0) for base in self.bases] for node in row] for row in nodes]
        )
        leaders = np.arange(len(nodes))
        for index in reversed(range(len(nodes))):
            for leader in np.unique(leaders[index + 1 :]).tolist():
                trial = np.where(leaders == index, leader, leaders)
                differences = self.exponents - self.exponents[trial]
                if np.array_equal(differences, differences[:, trial]):
                    leaders = trial
                    break
        self.leaders, self.block_indices = np.unique(leaders, return_inverse=True)
        self._totals: list[_BlockTotal] = []

    def get_pair_nodes(self) -> list[list[int]]:
        """Return, by pair of blocks, the greatest common factor of the pair weights."""
        masks = [self.block_indices == block for block in range(len(self.leaders))]
        exponents = ([self.exponents[one][:, other].min(axis=(0, 1)).tolist() for other in masks] for one in masks)
        return [[self.circuit.multiply_powers(zip(self.bases, own, strict=True)) for own in row] for row in exponents]

    def merge_categories(self, categories: Sequence[tuple[int, Category]]) -> list[tuple[int, Category]]:
        """Return one group's `categories` by block, not by class. `build_factors` then supplies their weights."""
        grouped: dict[Hashable, list[tuple[int, Category]]] = {}
        for index, category in categories:
            grouped.setdefault((self.block_indices[index], *category.increments.items()), []).append((index, category))
        merged = []
        for members in grouped.values():
            block, category = int(self.block_indices[members[0][0]]), members[0][1]
            if np.count_nonzero(self.block_indices == block) > 1:
                self._totals.append(_BlockTotal(block, [(index, int(each.weight)) for index, each in members]))
                category = Category(ONE, {**category.increments, self._totals[-1]: 1})
            merged.append((block, category))
        return merged

    def build_factors(self) -> list[TotalFactor]:
        factors = []
        for total in self._totals:
            exponents = self.exponents[:, self.leaders]
            least = exponents[self.block_indices == total.block].min(axis=0)
            excess = exponents[[index for index, _ in total.members]] - least
            blocks = np.flatnonzero(excess.any(axis=(0, 2))).tolist()
            names = [*(frozenset({block}) for block in blocks), total]
            factors.append(TotalFactor(names, partial(self._compute_powers, total, blocks, excess[:, blocks])))
        return factors

    def _compute_powers(
        self, total: _BlockTotal, blocks: list[int], excess: Ints, values: Sequence[Ints]
    ) -> list[Power]:
        """Return the weight of one element, given the sizes of `blocks`, to the power of the number of elements."""
        *sizes, element_counts = values
        first, inverse = find_unique_rows(sizes, len(element_counts))
        self.circuit.budget.spend_rows(len(first) * len(total.members))
        exponents = np.zeros((len(first), len(total.members), len(self.bases)), np.int64)
        for index, (block, size) in enumerate(zip(blocks, sizes, strict=True)):
            exponents += np.maximum(size[first] - (block == total.block), 0)[:, None, None] * excess[:, index]
        factors: list[Power] = [(np.tile([weight for _, weight in total.members], len(first)), 1)]
        factors += [(base, exponents[..., index].ravel()) for index, base in enumerate(self.bases)]
        nodes = self.circuit.add_sums(np.arange(len(first)).repeat(len(total.members)), len(first), factors)
        return [(nodes[inverse], element_counts)]
