"""Chromatic Gibbs sampling on a `FactorGraph`, with block moves where heavy or hard factors freeze single flips."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import vstack

from fomaxent.core.deadline import check_deadline
from fomaxent.core.world_space import Floats, Indices, Mask
from fomaxent.engines.sample.annealing import AnnealingKernel
from fomaxent.engines.sample.arrays import Values
from fomaxent.engines.sample.blocks import build_clusters, build_flip_blocks, draw_ring_pairs, find_tied_pairs
from fomaxent.engines.sample.dependencies import MIN_BARRIER
from fomaxent.engines.sample.graph.moves import BlockFlipMove, GraphChains, HeatBathMove
from fomaxent.engines.sample.graph.polynomial import MonomialSums, Polynomial
from fomaxent.engines.sample.moves import VIOLATION_WEIGHT

_MAX_GROUP = 256
_MAX_MOVE_ROWS = 8192  # so that a move's arrays stay in the cache


class GraphKernel(AnnealingKernel[GraphChains]):
    """The transition rule of a graph's polynomial, for any weights.

    `prior` holds the weights by which block moves are chosen. Only the variables in the mask `is_active` are updated.
    """

    seconds_per_step, seconds_per_cost = 1.2e-5, 2e-10  # the unit of cost is one multiply-add

    def __init__(
        self, polynomial: Polynomial, prior: Floats, orbits: Indices | None, is_active: Mask | None = None
    ) -> None:
        sizes = polynomial.sizes
        super().__init__(polynomial.dependencies, sizes, np.zeros(sizes.sum(), np.intp) if orbits is None else orbits)
        self.polynomial = polynomial
        self._is_active = np.ones(len(sizes), bool) if is_active is None else is_active
        groups, blocks = self._find_blocks(polynomial.compute_coefficients(np.append(prior, VIOLATION_WEIGHT)))
        self.moves = [
            kind(polynomial, units)
            for kind, matrix in (
                (HeatBathMove, polynomial.variable_rows[self._is_active]),
                (BlockFlipMove, blocks),
                (HeatBathMove, groups),
            )
            for units in self._iter_colour_classes(matrix)
        ]
        self.chain_count = int(np.clip(2 ** int(np.log2(2**21 / (polynomial.one + 1) + 1)), 8, 64))
        rows = np.flatnonzero(self._is_active[polynomial.row_variables])
        self.active_rows = slice(None) if 2 * len(rows) > polynomial.first_gate_row else rows  # a slice is faster

    def _find_blocks(self, coefficients: Floats) -> tuple[Any, Any]:
        """Return the sets of competing Boolean variables, and the sets to flip together, as units by rows."""
        polynomial, incidence = self.polynomial, self.polynomial.monomial_rows
        is_movable = np.zeros(polynomial.one, bool)
        is_movable[: polynomial.first_gate_row] = (self._is_active & (self.sizes == 2))[polynomial.row_variables]
        repulsive = find_tied_pairs(incidence, np.minimum(coefficients, 0) * (polynomial.degrees == 2), is_movable)
        labels, sizes, members = build_clusters(repulsive, polynomial.one)
        is_dense = 4 * np.bincount(labels[repulsive[0]], minlength=len(sizes)) >= sizes * (sizes - 1)
        is_group = is_dense & (sizes > 2) & (sizes <= _MAX_GROUP)
        tied = find_tied_pairs(incidence, coefficients, is_movable)
        tied = tied[:, ~is_group[labels[tied[0]]] | (labels[tied[0]] != labels[tied[1]])]

        is_heavy_gate = (polynomial.row_monomials @ np.abs(coefficients))[polynomial.first_gate_row :] >= MIN_BARRIER
        inputs, bounds = polynomial.gate_sums[is_heavy_gate], polynomial.gate_bounds[:, is_heavy_gate]
        counted = inputs[:, : polynomial.one].multiply(is_movable).tocsr()
        counted.eliminate_zeros()
        widths = np.diff(counted.indptr)
        is_choice = (bounds == 1).any(axis=0) & (counted.sum(axis=1) == widths) & (widths > 1) & (widths <= _MAX_GROUP)
        owners, rows = counted[~is_choice].nonzero()
        swaps = draw_ring_pairs(owners, rows, np.random.default_rng(0))
        groups = vstack([members[is_group], counted[is_choice].astype(bool)], "csr")
        return groups, build_flip_blocks(tied, is_movable, swaps)

    def _iter_colour_classes(self, units: Any) -> Iterator[Indices]:
        """Yield conditionally independent units of one size, as rows by units."""
        sizes = np.diff(units.indptr)
        for colour_class in self.dependencies.colour_units(units @ self.polynomial.variable_rows.T):
            for size in np.unique(sizes[colour_class]).tolist():
                chosen, step = colour_class[sizes[colour_class] == size], max(1, _MAX_MOVE_ROWS // size)
                for start in range(0, len(chosen), step):
                    check_deadline()
                    starts = units.indptr[chosen[start : start + step]]
                    yield units.indices[starts + np.arange(size)[:, None]].astype(np.intp)

    def initialize_chains(self, states: Values, theta: Floats, rng: np.random.Generator) -> GraphChains:
        return GraphChains(self.polynomial, states, theta, rng)

    @cached_property
    def _totals(self) -> tuple[MonomialSums, list[Any]]:
        monomials = np.arange(len(self.polynomial.degrees))
        sums = MonomialSums(self.polynomial, monomials, monomials, len(monomials))
        return sums, [self.polynomial.coefficients.T @ part for part in sums.bind_coefficients(np.ones(len(monomials)))]

    def compute_totals(self, chains: GraphChains) -> Floats:
        sums, matrices = self._totals
        return sums.evaluate_sums(matrices, chains.indicators) + self.polynomial.constants[:, None]
