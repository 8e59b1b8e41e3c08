"""The factors of the FO² sum that are nonlinear in the class sizes n_i, such as r_ij^(n_i·n_j).

A total whose key is a set of cell classes is the number of elements in those classes.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.logic import TRUE
from fomaxent.engines.lifted.budget import TooLargeError
from fomaxent.engines.lifted.circuit import ONE, ZERO, Ints, Power
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit
from fomaxent.engines.lifted.fo2_theory import Fo2Theory, TotalPolynomial
from fomaxent.engines.lifted.ir import Congruence
from fomaxent.engines.lifted.multinomial_dp import compile_multinomial_sum
from fomaxent.engines.lifted.multinomial_sum import (
    Category,
    ExchangeableGroup,
    MultinomialSum,
    TotalBounds,
    TotalFactor,
)
from fomaxent.engines.lifted.power_series import NodePolynomial
from fomaxent.engines.lifted.two_tables import PairWeight

_MAX_PAIR_COUNT = 2**62


def get_plain_node(base: NodePolynomial) -> int | None:
    """Return the weight node of a pair, or None if the pair contributes to totals."""
    return None if any(map(any, base)) else next(iter(base.values()), ZERO)


@dataclass(frozen=True)
class PairFactor:
    """The pairs with one element in each of two sets of classes, or both in one, which all have the weight `base`."""

    ends: tuple[frozenset[int], frozenset[int]]
    base: NodePolynomial

    @property
    def node(self) -> int | None:
        return get_plain_node(self.base)

    def factorize_pair_count(self, one: Ints, other: Ints) -> tuple[Ints, Ints]:
        """Return two factors of the number of pairs between ends of these sizes."""
        return (one // 2, np.maximum(one - 1 + one % 2, 0)) if self.ends[0] == self.ends[1] else (one, other)

    def count_pairs(self, one: Ints, other: Ints) -> Ints:
        if (bound := _bound_product(one, other)) >= _MAX_PAIR_COUNT:
            raise TooLargeError(f"a count ranges over {bound:,} pairs; the limit is 2^62")
        one, other = self.factorize_pair_count(one, other)
        return one * other


def _bound_product(one: Ints, other: Ints) -> int:
    return int(one.max(initial=0)) * int(other.max(initial=0))


def build_pair_factors(
    circuit: FingerprintedCircuit, weights: Sequence[Sequence[PairWeight]], order: Sequence[int]
) -> list[PairFactor]:
    """Return the pair factors, merging the classes earlier in `order` with which a class has equal `weights`."""
    pair_factors = []
    for position, number in enumerate(order):
        own = frozenset({number})
        grouped: dict[Hashable, tuple[PairWeight, list[int]]] = {}
        for earlier in order[:position]:
            pair = weights[earlier][number]
            grouped.setdefault(circuit.hash_terms(pair.base), (pair, []))[1].append(earlier)
        for pair, others in [*grouped.values(), (weights[number][number], [number])]:
            pair_factors += [PairFactor((own, frozenset(others)), base) for base in pair.factors or [pair.base]]
    return [pair_factor for pair_factor in pair_factors if pair_factor.node != ONE]


def make_pair_categories(base: NodePolynomial) -> list[Category]:
    return [Category(node, dict(enumerate(added))) for added, node in base.items()]


def _evaluate_polynomial(polynomial: TotalPolynomial, totals: Mapping[Hashable, Ints], rows: int) -> Ints:
    """Evaluate `polynomial` at `totals`, in int64 where that cannot overflow."""
    bound = sum(abs(c) * math.prod(int(totals[name].max()) + 1 for name in names) for c, names in polynomial)
    result = np.zeros(rows, np.int64 if bound < 2**61 else object)
    for c, names in polynomial:
        result += c * math.prod((totals[name].astype(result.dtype) for name in names), start=np.ones_like(result))
    return result


def _list_total_keys(polynomial: TotalPolynomial) -> list[Hashable]:
    return list(dict.fromkeys(name for _, names in polynomial for name in names))


def _compute_exponent_powers(node: int, polynomial: TotalPolynomial, values: Sequence[Ints]) -> list[Power]:
    exponents = _evaluate_polynomial(
        polynomial, dict(zip(_list_total_keys(polynomial), values, strict=True)), len(values[0])
    )
    if exponents.dtype == object:
        raise TooLargeError("a weighted formula can have 2^61 or more groundings, which is the limit")
    return [(node, exponents)]


def _compute_pair_powers(
    circuit: FingerprintedCircuit, pair_factor: PairFactor, node: int, values: Sequence[Ints]
) -> list[Power]:
    one, other = pair_factor.factorize_pair_count(*values)
    if _bound_product(one, other) < _MAX_PAIR_COUNT:
        return [(node, one * other)]
    return [(circuit.add_sums(np.arange(len(one)), len(one), [(node, one)]), other)]  # a power of a power


def _compute_marker_powers(circuit: FingerprintedCircuit, offset: int, values: Sequence[Ints]) -> list[Power]:
    found, indices = np.unique(values[0], return_inverse=True)
    return [(np.array([circuit.get_marker(value + offset) for value in found.tolist()])[indices], 1)]


def _compute_congruence_powers(congruence: Congruence, values: Sequence[Ints]) -> list[Power]:
    is_met = np.isin(values[0] % congruence.modulus, list(congruence.residues))
    return [(np.where(is_met == (congruence.condition == TRUE), ONE, ZERO), 1)]


def build_limits_and_factors(
    circuit: FingerprintedCircuit, theory: Fo2Theory, pair_factors: Sequence[PairFactor]
) -> tuple[dict[Hashable, TotalBounds], list[TotalFactor]]:
    """Return the limits and factors of the sum over elements. Totals over pairs or products go to an inner sum."""
    counted = [pair_factor for pair_factor in pair_factors if pair_factor.node is None]
    deferred = {
        *theory.products,
        *(n for c in counted for added in c.base for n, increment in enumerate(added) if increment),
    }
    limits = {name: limit for name, limit in theory.limits.items() if name not in deferred}
    factors = [
        TotalFactor(c.ends, partial(_compute_pair_powers, circuit, c, node))
        for c in pair_factors
        if (node := c.node) is not None
    ]
    limits |= {c.ends[0]: (None, 1) for c in pair_factors if c.node == ZERO and c.ends[0] == c.ends[1]}
    # The empty set of classes is a total that is always 0, so that every factor has one.
    padded = [(node, [*terms, (0, (frozenset(),))]) for node, terms in theory.exponents]
    factors += [
        TotalFactor(_list_total_keys(terms), partial(_compute_exponent_powers, node, terms)) for node, terms in padded
    ]
    inner: list[TotalFactor] = []
    if theory.query_count is not None:
        query_count = TotalFactor(
            [theory.query_count[0]], partial(_compute_marker_powers, circuit, theory.query_count[1])
        )
        (inner if theory.query_count[0] in deferred else factors).append(query_count)
    for total, congruence in theory.congruences.items():
        (inner if total in deferred else factors).append(
            TotalFactor([total], partial(_compute_congruence_powers, congruence))
        )
    if not deferred:
        return limits, factors
    ends = (end for pair_factor in counted for end in pair_factor.ends)
    names = list(
        dict.fromkeys(
            [*sorted(deferred), *ends, *(n for terms in theory.products.values() for n in _list_total_keys(terms))]
        )
    )

    def compute_powers(values: Sequence[Ints]) -> list[Power]:
        totals, rows = dict(zip(names, values, strict=True)), len(values[0])
        offsets: dict[Hashable, Ints] = {
            n: totals[n] + _evaluate_polynomial(theory.products.get(n, []), totals, rows) for n in sorted(deferred)
        }
        sizes: dict[Hashable, tuple[NodePolynomial, Ints]] = {}
        for pair_factor in counted:
            key, pairs = (
                circuit.hash_terms(pair_factor.base),
                pair_factor.count_pairs(*(totals[end] for end in pair_factor.ends)),
            )
            sizes[key] = pair_factor.base, pairs + sizes[key][1] if key in sizes else pairs
        first, inverse = find_unique_rows([*offsets.values(), *(size for _, size in sizes.values())], rows)
        groups = [ExchangeableGroup(size[first], make_pair_categories(base)) for base, size in sizes.values()]
        own: dict[Hashable, TotalBounds] = {name: limit for name, limit in theory.limits.items() if name in deferred}
        multinomial = MultinomialSum(
            groups, own, inner, {name: offset[first] for name, offset in offsets.items()}, len(first)
        )
        return [(compile_multinomial_sum(circuit, multinomial)[inverse], 1)]

    return limits, [*factors, TotalFactor(names, compute_powers)]
