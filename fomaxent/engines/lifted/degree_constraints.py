"""Counting quantifiers: the weight of the degree constraints given the class sizes, by the configuration model.

An element's own row of a relation is a sum over its number of neighbours in each class. The interaction between the two
ends of a pair is expanded as exp(Σ L): each element has some stubs (half-edges), which are matched in all ways. The
terms of L and of `_compute_loop_correction` cancel loops and multiple edges exactly.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain

import numpy as np

from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.union_find import find_components
from fomaxent.engines.lifted.cells import DegreeRanges
from fomaxent.engines.lifted.circuit import MINUS_ONE, ONE, ZERO, Ints, Power
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit
from fomaxent.engines.lifted.multinomial_dp import compile_multinomial_sum
from fomaxent.engines.lifted.multinomial_sum import (
    Category,
    ExchangeableGroup,
    MultinomialSum,
    TotalBounds,
    TotalFactor,
)
from fomaxent.engines.lifted.power_series import (
    Monomial,
    NodePolynomial,
    compute_exp_series,
    require_monomials,
    scale_product,
)
from fomaxent.engines.lifted.simplifier import SMALL_THRESHOLD
from fomaxent.engines.lifted.trellis import Trellis
from fomaxent.engines.lifted.two_tables import CellClasses

DegreeRequirement = tuple[int, DegreeRanges]  # a projected cell's index, and the ranges of its degrees
_MAX_DIRECT_TERMS = 20_000  # terms, up to which a row is summed with no subtraction


@dataclass(frozen=True)
class RequirementTotal:
    """The key of a total: the number of elements that meet one of these weighted degree requirements."""

    requirements: tuple[tuple[DegreeRequirement | None, int], ...]  # None is unconstrained


class DegreeCompiler:
    """A compiler of the degree constraints into one factor of the multinomial sum."""

    def __init__(self, circuit: FingerprintedCircuit, classes: CellClasses, caps: Sequence[int | None]) -> None:
        self.circuit, self.classes, self.caps = circuit, classes, caps
        projections = range(len(classes.projections))
        self.stubs: list[dict[Monomial, int]] = [{} for _ in projections]  # by projected cell: each stub's type
        self.joins: dict[tuple[int, int], int] = {}  # the weight of joining stubs of two types
        partners: dict[tuple[int, Monomial], set[Hashable]] = {}
        for (i, j), pair in classes.pair_weights.items():
            for (s, t), node in pair.cross_terms.items():
                partners.setdefault((i, s), set()).add((j, t, circuit.get_fingerprint(node)))
        types: dict[Hashable, int] = {}
        for (projection, s), each in sorted(partners.items(), key=lambda entry: entry[0]):
            self.stubs[projection][s] = types.setdefault(frozenset(each), len(types))
        for (i, j), pair in classes.pair_weights.items():
            for (s, t), node in pair.cross_terms.items():
                one, other = sorted((self.stubs[i][s], self.stubs[j][t]))
                self.joins[one, other] = node
        self.rows: list[list[tuple[NodePolynomial, frozenset[int]]]] = []  # by projected cell: (polynomial, classes)
        self._representatives: list[int] = []
        profiles: dict[Hashable, int] = {}
        for projection in projections:
            grouped: dict[Hashable, tuple[NodePolynomial, list[int]]] = {}
            for number, target in enumerate(classes.representatives):
                if row := classes.get_row_polynomial(projection, target):
                    grouped.setdefault(circuit.hash_terms(row), (row, []))[1].append(number)
            self.rows.append([(row, frozenset(targets)) for row, targets in grouped.values()])
            rows = frozenset((key, tuple(targets)) for key, (_, targets) in grouped.items())
            profile = classes.class_indices[projection], rows, *self.stubs[projection].items()
            self._representatives.append(profiles.setdefault(profile, projection))

    def normalize_requirement(self, projection: int, ranges: DegreeRanges) -> DegreeRequirement | bool:
        """Return the requirement in canonical form, or its truth value if the degrees of `projection` are always 0."""
        if self.rows[projection] or self.stubs[projection]:
            return self._representatives[projection], ranges
        return _contains_zero({number: (low, high) for number, low, high in ranges})

    def list_targets(self, sources: Sequence[RequirementTotal]) -> list[frozenset[int]]:
        """Return the sets of classes on whose sizes the rows of `sources` depend."""
        projections = (requirement[0] for source in sources for requirement, _ in source.requirements if requirement)
        return list(dict.fromkeys(targets for projection in projections for _, targets in self.rows[projection]))

    def build_factor(self, sources: Sequence[RequirementTotal]) -> TotalFactor:
        return TotalFactor([*sources, *self.list_targets(sources)], partial(self._compute_powers, sources))

    def _compute_powers(self, sources: Sequence[RequirementTotal], values: Sequence[Ints]) -> list[Power]:
        first, inverse = find_unique_rows(values, len(values[0]))
        sizes = dict(zip(self.list_targets(sources), values[len(sources) :], strict=True))
        sizes = {targets: column[first] for targets, column in sizes.items()}
        groups = []
        for source, size in zip(sources, values, strict=False):
            parts = (self._iter_categories(*weighted, sizes, len(first)) for weighted in source.requirements)
            groups.append(ExchangeableGroup(size[first], list(chain.from_iterable(parts))))
        limits: dict[Hashable, TotalBounds] = {}
        factors = []
        for joins in find_components(list(self.joins), iter):
            types = sorted({stub for join in joins for stub in join})
            factors.append(TotalFactor(types, partial(self._compile_matchings, types, joins)))
            if sides := _find_bipartition(joins):
                # Every join takes one stub from each side, which rules out most choices early.
                limits[name := ("balance", types[0])] = 0, 0
                groups = [_add_balance(group, name, sides) for group in groups]
        multinomial = MultinomialSum(groups, limits, factors, batch_size=len(first), is_signed=True)
        return [(compile_multinomial_sum(self.circuit, multinomial)[inverse], 1)]

    def _iter_categories(
        self, requirement: DegreeRequirement | None, weight: int, sizes: Mapping[frozenset[int], Ints], batch_size: int
    ) -> Iterator[Category]:
        """Yield one category for each multiset of stubs that an element can have."""
        if requirement is None:
            yield Category(weight, {})
            return
        circuit, (projection, ranges) = self.circuit, requirement
        corrections = self._compute_loop_correction(projection)
        rows: dict[Monomial, int | Ints] = {}
        for stub_multiset, used, symmetry_count in _list_stub_multisets(list(self.stubs[projection]), self.caps):
            terms = []
            for added, node in corrections.items():
                total = tuple(a + b for a, b in zip(used, added, strict=True))
                if total not in rows:
                    limits = {n: (low - total[n], None if high is None else high - total[n]) for n, low, high in ranges}
                    rows[total] = self._compile_row(projection, limits, sizes, batch_size)
                terms.append((scale_product(circuit, Fraction(1, symmetry_count), weight, node), rows[total]))
            increments: Counter[Hashable] = Counter(self.stubs[projection][stub] for stub in stub_multiset)
            if self.rows[projection]:
                circuit.budget.spend_rows(batch_size * len(terms))
                yield Category(circuit.sum_columns([(row, node) for node, row in terms]), increments)
            else:
                yield Category(circuit.sum_signed(node for node, row in terms if row == ONE), increments)

    def _compile_row(
        self, projection: int, limits: Mapping[int, TotalBounds], sizes: Mapping[frozenset[int], Ints], batch_size: int
    ) -> int | Ints:
        """Return the weight of one element's row, with its degrees within `limits`."""
        if not self.rows[projection]:
            return ONE if _contains_zero(limits) else ZERO
        own = self.classes.class_indices[projection]
        # If no element has this projected cell, the row is raised to the power 0.
        counts = [np.maximum(sizes[targets] - (own in targets), 0) for _, targets in self.rows[projection]]
        first, inverse = find_unique_rows(counts, batch_size)
        groups = [
            ExchangeableGroup(count[first], [Category(node, dict(enumerate(s))) for s, node in row.items()])
            for count, (row, _) in zip(counts, self.rows[projection], strict=True)
        ]
        nodes: Ints = self._compile_bounded_sum(groups, dict(limits.items()), len(first))[inverse]
        return nodes

    def _compile_bounded_sum(
        self, groups: Sequence[ExchangeableGroup], limits: dict[Hashable, TotalBounds], batch_size: int
    ) -> Ints:
        """Compile the sum within `limits`; in a large sum, "total >= k" for small k is "any" minus "total < k"."""
        if batch_size * max(np.max(group.size) for group in groups) ** min(2, len(groups)) > _MAX_DIRECT_TERMS:
            for name, (low, high) in limits.items():
                is_monotone = all(category.increments[name] >= 0 for group in groups for category in group.categories)
                if is_monotone and high is None and low is not None and low <= SMALL_THRESHOLD:
                    others = {other: limit for other, limit in limits.items() if other != name}
                    unbounded = self._compile_bounded_sum(groups, others, batch_size)
                    below = self._compile_bounded_sum(groups, {**others, name: (None, low - 1)}, batch_size)
                    return self.circuit.sum_columns([(unbounded, ONE), (below, MINUS_ONE)])
        return compile_multinomial_sum(self.circuit, MultinomialSum(groups, limits, batch_size=batch_size))

    def _compute_loop_correction(self, projection: int) -> NodePolynomial:
        """Return exp(-L(s, s) / 2), which cancels the matchings of an element with itself."""
        terms: dict[Monomial, list[int]] = {}
        for (s, t), node in self.classes.pair_weights[projection, projection].cross_terms.items():
            terms.setdefault(tuple(map(sum, zip(s, t, strict=True))), []).append(node)
        loops = {monomial: self.circuit.sum_nodes(nodes) for monomial, nodes in terms.items()}
        caps = [cap if cap and any(loop[n] for loop in loops) else 0 for n, cap in enumerate(self.caps)]
        return compute_exp_series(self.circuit, loops, Fraction(-1, 2), caps)

    def _compile_matchings(
        self, types: Sequence[int], joins: Sequence[tuple[int, int]], values: Sequence[Ints]
    ) -> list[Power]:
        """Return the total weight of all matchings of labelled stubs, with `values` stubs of each of the `types`."""
        circuit = self.circuit
        first, inverse = find_unique_rows(values, len(values[0]))
        trellis = Trellis(circuit, len(first))
        trellis.columns = {stub: column[first] for stub, column in zip(types, values, strict=True)}
        ordered = sorted(joins, key=lambda join: (join[0], join[0] == join[1], join[1]))
        last = {stub: join for join in ordered for stub in join}
        for join in ordered:
            one, other = join
            trellis.merge_rows()
            ends = 2 if one == other else 1
            low, high = np.zeros(len(trellis), np.int64), np.minimum(*(trellis.columns[stub] for stub in join)) // ends
            for stub in join:
                if last[stub] == join:
                    low = np.maximum(low, -(-trellis.columns[stub] // ends))
            made = trellis.branch_rows(low, high)
            stubs = trellis.columns[one]
            trellis.multiply_rows(circuit.add_quotients(stubs, made, stubs - ends * made))
            if one != other:
                stubs = trellis.columns[other]
                trellis.multiply_rows(circuit.add_quotients(stubs, np.zeros_like(made), stubs - made))
            trellis.multiply_rows(scale_product(circuit, Fraction(1, ends), self.joins[join]), made)
            for stub in join:
                trellis.columns[stub] = trellis.columns[stub] - made
        return [(trellis.build_nodes()[inverse], 1)]


def _contains_zero(limits: Mapping[int, TotalBounds]) -> bool:
    return all((low or 0) <= 0 <= (high or 0) for low, high in limits.values())


def _list_stub_multisets(
    kinds: Sequence[Monomial], caps: Sequence[int | None]
) -> list[tuple[tuple[Monomial, ...], Monomial, int]]:
    """Return each multiset of stubs within `caps`, with its sum and its number of automorphisms."""
    found: list[tuple[tuple[Monomial, ...], Monomial, int]] = [((), (0,) * len(caps), 1)]
    for kind in kinds:
        extended = []
        for stub_multiset, used, symmetry_count in found:
            max_copies = min(((cap or 0) - u) // step for cap, u, step in zip(caps, used, kind, strict=True) if step)
            for copies in range(max_copies + 1):
                total = tuple(u + copies * step for u, step in zip(used, kind, strict=True))
                extended.append((stub_multiset + (kind,) * copies, total, symmetry_count * math.factorial(copies)))
        found = extended
        require_monomials(len(found) + 1)
    return found


def _find_bipartition(joins: Sequence[tuple[int, int]]) -> dict[int, int]:
    """Return a sign for each stub type such that every join is between opposite signs; empty if there is none."""
    sides = {joins[0][0]: 1}
    for _ in joins:
        for join in joins:
            for one, other in (join, join[::-1]):
                if one in sides and sides.setdefault(other, -sides[one]) == sides[one]:
                    return {}
    return sides


def _add_balance(group: ExchangeableGroup, name: Hashable, sides: Mapping[int, int]) -> ExchangeableGroup:
    """Return `group` with the total `name`, which counts each stub with the sign of its side."""
    categories = []
    for category in group.categories:
        balance = sum(sign * category.increments.get(stub, 0) for stub, sign in sides.items())
        categories.append(Category(category.weight, {**category.increments, name: balance}))
    return ExchangeableGroup(group.size, categories)
