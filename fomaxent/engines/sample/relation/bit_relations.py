"""Unary and binary relations as bit sets, for many chains, and the motif terms that are read from them.

An *index* is `chain * size + individual`.
"""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fomaxent.core.bit_arrays import pack_rows, unpack_rows
from fomaxent.core.deadline import check_deadline
from fomaxent.core.world_space import Floats, Indices, Mask
from fomaxent.engines.sample.arrays import WORD, Bits, Values
from fomaxent.engines.sample.relation.motifs import Motif, PairTerm, Property, View, build_pair_term, count_variables

_MAX_PAIRS = 16_384  # evaluated at once, so that their rows stay in the cache
_SPARSITY = 16  # cells that are unpacked for each pair that a relation is expected to hold


class BitRelations:
    """The worlds of some chains. A state has, for each symbol, the words of its diagonal and then of its other rows.

    `arities` lists the symbols. The rows of a relation omit its diagonal, which is a property of the same name.
    """

    def __init__(self, size: int, arities: Mapping[str, int], symmetric: Collection[str], states: Values) -> None:
        self.size, self.chain_count, self._arities, self.symmetric = size, states.shape[1], arities, symmetric
        self._word_count = -(-size // WORD)
        self._individuals = np.tile(np.arange(size), self.chain_count)  # by index; faster than a remainder
        self._ones = np.ones(self._word_count, np.float32)
        self._properties: dict[Property, Mask] = {}
        self._property_bits: dict[Property, Bits] = {}
        self._rows: dict[View, Bits] = {}
        self._degrees: dict[View, Floats] = {}
        rows, start = states.T.reshape(self.chain_count, -1, self._word_count), 0
        for name, arity in arities.items():
            self._properties[name] = unpack_rows(rows[:, start].copy(), size).ravel()
            if arity == 2:
                self._rows[name, False] = rows[:, start + 1 : start + 1 + size].copy().reshape(-1, self._word_count)
            start += 1 + size * (arity == 2)

    @staticmethod
    def encode_world(world: Mapping[str, Any]) -> Values:
        parts = [
            np.vstack([array.diagonal(), array & ~np.eye(len(array), dtype=bool)]) if array.ndim == 2 else array
            for array in world.values()
        ]
        return pack_rows(np.vstack(parts)).ravel()

    def decode_world(self, chain: int) -> dict[str, Any]:
        span, world = slice(chain * self.size, (chain + 1) * self.size), {}
        for name, arity in self._arities.items():
            world[name] = self._properties[name][span].copy()
            if arity == 2:
                world[name] = unpack_rows(self._rows[name, False][span], self.size) | np.diag(world[name])
        return world

    def to_states(self) -> Values:
        parts = []
        for name, arity in self._arities.items():
            parts.append(self._get_property_bits(name))
            parts += [self._rows[name, False].reshape(self.chain_count, -1)] if arity == 2 else []
        return np.hstack(parts).T

    def get_property(self, name: Property) -> Mask:
        if name not in self._properties:
            self._properties[name] = np.tile(np.isin(np.arange(self.size), name), self.chain_count)
        return self._properties[name]

    def set_property(self, name: str, indices: Indices, truths: Mask) -> None:
        self._properties[name][indices] = truths
        self._property_bits.pop(name, None)

    def _get_property_bits(self, name: Property) -> Bits:
        if name not in self._property_bits:
            self._property_bits[name] = pack_rows(self.get_property(name).reshape(self.chain_count, self.size))
        return self._property_bits[name]

    def _get_rows(self, view: View) -> Bits:
        if view not in self._rows:
            matrices = self._rows[view[0], False].reshape(self.chain_count, self.size, -1)
            self._rows[view] = np.vstack([pack_rows(unpack_rows(matrix, self.size).T) for matrix in matrices])
        return self._rows[view]

    def _count_bits(self, rows: Bits) -> Floats:
        counts: Floats = np.bitwise_count(rows).astype(np.float32) @ self._ones  # faster than a sum on a short axis
        return counts

    def _get_degrees(self, view: View) -> Floats:
        if view not in self._degrees:
            self._degrees[view] = self._count_bits(self._get_rows(view))
        return self._degrees[view]

    def _locate_bits(self, indices: Indices, individuals: Indices) -> tuple[Indices, Any]:
        return indices * (8 * self._word_count) + (individuals >> 3), (individuals & 7).astype(np.uint8)

    def read_atoms(self, view: View, indices: Indices, individuals: Indices) -> Mask:
        """Return whether each of `indices` is related to the matching one of `individuals`, in its chain."""
        positions, shifts = self._locate_bits(indices, individuals)
        bits: Mask = (self._get_rows(view).view(np.uint8).take(positions) >> shifts & 1).view(np.bool_)
        return bits

    def read_pairs(self, name: str, firsts: Indices, seconds: Indices) -> Mask:
        """Return the atoms on the same pairs of individuals in every chain, as pairs by chains."""
        positions, shifts = self._locate_bits(firsts, seconds)
        octets = self._rows[name, False].view(np.uint8).reshape(self.chain_count, -1).T[positions]
        bits: Mask = (octets >> shifts[:, None] & 1).view(np.bool_)
        return bits

    def flip_atoms(self, name: str, xs: Indices, ys: Indices, signs: Any) -> None:
        """Negate the atoms on the pairs of indices, of which no two share one. `signs` is -1 where it was true."""
        for view, indices, others in (((name, False), xs, ys), ((name, name not in self.symmetric), ys, xs)):
            if view in self._rows:
                positions, shifts = self._locate_bits(indices, self._individuals.take(others))
                self._rows[view].view(np.uint8).ravel()[positions] ^= np.uint8(1) << shifts
            if view in self._degrees:
                self._degrees[view][indices] += signs

    def _read_factor(self, factor: Any, is_view: bool, indices: Indices, others: Indices) -> Mask:
        if is_view:
            return self.read_atoms(factor, indices, self._individuals.take(others))
        return self.get_property(factor).take(others)

    def _evaluate_term(self, term: PairTerm, xs: Indices, ys: Indices, cache: dict[object, Mask]) -> Any:
        """Return `term` at each pair of indices, or True if it is constant. `cache` has these pairs' atoms."""

        def multiply_atoms(views: Sequence[View], names: Sequence[Property], indices: Indices, others: Indices) -> Any:
            product: Any = True
            for is_view, factors in ((True, views), (False, names)):
                for factor in factors:
                    if (key := (is_view, factor, indices is xs)) not in cache:
                        cache[key] = self._read_factor(factor, is_view, indices, others)
                    product = cache[key] if product is True else product & cache[key]
            return product

        x_names, y_names, z_names = term.properties
        value = multiply_atoms(term.xy, y_names, xs, ys)
        if x_names:
            value = value & multiply_atoms((), x_names, ys, xs)
        if not term.has_third:
            return value
        links = [*((view, xs) for view in term.xz), *((view, ys) for view in term.yz)]
        if len(links) == 1 and not z_names:
            counts = self._get_degrees(links[0][0]).take(links[0][1])
        else:
            rows = [self._get_rows(view).take(indices, axis=0) for view, indices in links]
            rows += (self._get_property_bits(name).take(xs // self.size, axis=0) for name in z_names)
            counts = self._count_bits(functools.reduce(np.bitwise_and, rows))
        # A row omits its own individual, so z = x is counted only if no atom links x to z.
        if not term.xz:
            counts = counts - multiply_atoms(term.yz, z_names, ys, xs)
        if not term.yz:
            counts = counts - multiply_atoms(term.xz, z_names, xs, ys)
        return counts if value is True else counts * value

    def _iter_pairs(self, view: View | None, xs: Indices) -> Iterator[tuple[Indices, Indices]]:
        """Yield the pairs that `view` relates, or all distinct ones: an index into `xs`, and the other index."""
        step = max(1, _MAX_PAIRS * (1 if view is None else _SPARSITY) // self.size)
        for start in range(0, len(xs), step):
            check_deadline()
            part = xs[start : start + step]
            own = self._individuals.take(part)
            if view is None:
                cells = np.flatnonzero(own[:, None] != np.arange(self.size))
            else:
                cells = np.flatnonzero(unpack_rows(self._get_rows(view).take(part, axis=0), self.size))
            for first in range(0, len(cells), _MAX_PAIRS):
                rows = (chosen := cells[first : first + _MAX_PAIRS]) // self.size
                yield start + rows, chosen - rows * self.size + (part - own).take(rows)

    def _sum_terms(self, terms: Sequence[PairTerm], xs: Indices) -> Floats:
        """Return the sum of each term over y, as terms by `xs`. Only the pairs in its first relation are visited."""
        totals, views = np.zeros((len(terms), len(xs))), [next(iter(term.xy), None) for term in terms]
        for view in dict.fromkeys(views):
            for rows, ys in self._iter_pairs(view, xs):
                firsts, offsets, cache = xs.take(rows), rows - rows[0], dict[object, Mask]()
                for number in (number for number, other in enumerate(views) if other == view):
                    values = self._evaluate_term(terms[number]._replace(xy=terms[number].xy[1:]), firsts, ys, cache)
                    totals[number, rows[0] : rows[-1] + 1] += np.bincount(offsets, None if values is True else values)
        return totals

    def count_motifs(self, motifs: Sequence[Motif]) -> Floats:
        """Return the count of each motif, by chain."""
        xs = np.arange(self.chain_count * self.size)
        terms = [(build_pair_term(motif, self.symmetric), count_variables(motif) > 1) for motif in motifs]
        totals: Floats = (
            self.evaluate_terms(terms, xs, xs).reshape(len(motifs), self.chain_count, self.size).sum(axis=2)
        )
        totals[[not motif for motif in motifs]] = 1
        return totals

    def evaluate_terms(self, terms: Sequence[tuple[PairTerm, bool]], xs: Indices, ys: Indices) -> Floats:
        """Return terms by pairs. Each of `terms` comes with whether it is summed over y, in place of reading `ys`."""
        values, summed, cache = np.empty((len(terms), len(xs))), [], dict[object, Mask]()
        for number, (term, is_summed) in enumerate(terms):
            if is_summed:
                summed.append(number)
            else:
                values[number] = self._evaluate_term(term, xs, ys, cache)
        if summed:
            values[summed] = self._sum_terms([terms[number][0] for number in summed], xs)
        return values
