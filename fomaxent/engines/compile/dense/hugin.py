"""A calibration of the dense junction tree that is updated in place (the Hugin architecture)."""

import numpy as np

from fomaxent.core.world_space import Floats
from fomaxent.engines.compile.dense.calibration import DenseCalibration
from fomaxent.engines.compile.dense.kernels import divide_tables, marginalize_table
from fomaxent.engines.compile.dense.tree import ScopeEmbedding


class HuginCalibration(DenseCalibration):
    """One clique of each tree, its focus, holds the current marginal; messages move the focus to where it is needed.

    It has one row and no evidence. After an update, only its own methods and a cached `log_z` remain valid.
    The caller traps range errors.
    """

    @property
    def _stores_tables(self) -> bool:
        return True

    def _initialize(self) -> None:
        super()._initialize()
        cliques = self.tree.cliques
        for index, (clique, table, scale) in enumerate(zip(cliques, self._tables, self._scales, strict=True)):
            is_own = table.size == clique.cell_count and table.base is None
            target = table if is_own else np.empty((*clique.shape, len(clique.variables), 1))
            self._tables[index] = self.semiring.divide(table, scale, target)
        self._factors, self._clique_tables = [], ()  # frees their memory, since the tables are never rebuilt
        self._focus = {root: root for root in self.tree.roots}

    def compute_log_marginal(self, index: int, embedding: ScopeEmbedding) -> Floats:
        """Move the focus to the clique `index`, and return the unnormalised log marginal of `embedding`."""
        root = self.tree.root_indices[index]
        ascent, descent = self.tree.find_path(self._focus[root], index)
        self._focus[root] = index
        for child in ascent:
            self._pass_message(child, is_upward=True)
        for child in descent:
            self._pass_message(child, is_upward=False)
        return self.semiring.to_log(marginalize_table(self.semiring, self._tables[index], embedding.other_axes))

    def multiply_clique(self, index: int, embedding: ScopeEmbedding, factor: Floats) -> None:
        """Multiply the clique `index` by a `factor` in the semiring, over `embedding` and the copies."""
        self.semiring.multiply(self._tables[index], factor.reshape(*embedding.shape, -1, 1), self._tables[index])

    def _pass_message(self, child: int, is_upward: bool) -> None:
        clique, parent = self.tree.cliques[child], self.tree.parents[child]
        ends = (child, ScopeEmbedding((1, *clique.shape[1:]), (0,))), (parent, clique.separator)
        (source, summed), target = ends if is_upward else ends[::-1]
        message = marginalize_table(self.semiring, self._tables[source], summed.other_axes).copy()
        ratio = divide_tables(self.semiring, message, self._messages[child])
        self._messages[child] = message
        self.multiply_clique(*target, ratio)
