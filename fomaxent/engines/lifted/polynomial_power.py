"""Binary exponentiation in a truncated polynomial ring, for large groups whose totals have only small limits.

Totals are tracked only up to their limits, so each group is a power of a small polynomial, at a cost logarithmic in its
size.
"""

import math
from dataclasses import replace

import numpy as np

from fomaxent.engines.lifted.circuit import ONE, ZERO, Ints
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit
from fomaxent.engines.lifted.multinomial_dp import compile_multinomial_sum
from fomaxent.engines.lifted.multinomial_sum import Category, ExchangeableGroup, MultinomialSum

_MAX_STATES = 200
_MIN_GROUP_SIZE = 24  # below which the dynamic program is used


def compile_polynomial_power(circuit: FingerprintedCircuit, multinomial: MultinomialSum) -> int | None:
    """Return the node for `multinomial`, or None if this method does not apply."""
    # The totals that can be capped: no factor reads them, and no category decreases them.
    excluded = {name for factor in multinomial.factors for name in factor.totals}
    excluded |= {name for g in multinomial.groups for c in g.categories for name, n in c.increments.items() if n < 0}
    limits = {name: limit for name, limit in multinomial.limits.items() if name not in excluded}
    if all(high is not None for _, high in limits.values()):
        return None
    groups: list[ExchangeableGroup] = []
    others: list[ExchangeableGroup] = []
    for group in multinomial.groups:
        (groups if all(c.increments.keys() <= limits.keys() for c in group.categories) else others).append(group)
    if all(group.size < _MIN_GROUP_SIZE for group in groups) or any(group.size >= _MIN_GROUP_SIZE for group in others):
        return None
    offsets = list(map(multinomial.get_offset, limits))
    lows = [max(0, (low or 0) - offset) for (low, _), offset in zip(limits.values(), offsets, strict=True)]
    highs = [
        None if high is None else high - offset for (_, high), offset in zip(limits.values(), offsets, strict=True)
    ]
    caps = [low if high is None else high for low, high in zip(lows, highs, strict=True)]
    if min(caps) < 0:
        return ZERO
    if math.prod(top + 1 for top in caps) > _MAX_STATES:
        return None
    shape, is_strict = [top + 1 for top in caps], np.array([high is not None for high in highs])
    states = np.indices(shape).reshape(len(shape), -1).T

    def collect_terms(values: Ints, factors: list[tuple[Ints, Ints]]) -> Ints:
        """Sum the terms by the state of their totals."""
        kept = np.flatnonzero(~((values > caps) & is_strict).any(axis=1))
        indices = np.asarray(np.ravel_multi_index(np.minimum(values[kept], caps).T, shape))
        order = np.argsort(indices, kind="stable")
        circuit.budget.spend_rows(len(kept))
        return circuit.add_sums(indices[order], len(states), [(n[kept[order]], p[kept[order]]) for n, p in factors])

    def multiply_polynomials(one: Ints, other: Ints) -> Ints:
        i, j = np.nonzero(np.outer(one != ZERO, other != ZERO))
        # A square is stored as a power, so that `max_exponents` predicts the precision that it needs.
        same = (one[i] == other[j]).astype(np.int64)
        return collect_terms(states[i] + states[j], [(one[i], 1 + same), (other[j], 1 - same)])

    total = np.array([ONE] + [ZERO] * (len(states) - 1))
    for group in groups:
        increments = [[min(c.increments.get(name, 0), _MAX_STATES) for name in limits] for c in group.categories]
        weights = np.array([category.weight for category in group.categories])
        power, size = collect_terms(np.array(increments), [(weights, np.ones_like(weights))]), int(group.size)
        while size:
            if size & 1:
                total = multiply_polynomials(total, power)
            if size := size >> 1:
                power = multiply_polynomials(power, power)
    if not (excluded or multinomial.factors):
        return circuit.sum_nodes(total[(states >= lows).all(axis=1)].tolist())
    # The dynamic program sums the small groups, with the product as one more element.
    terms = zip(total.tolist(), states.tolist(), strict=True)
    product = ExchangeableGroup(1, [Category(node, dict(zip(limits, state, strict=True))) for node, state in terms])
    return int(compile_multinomial_sum(circuit, replace(multinomial, groups=[*others, product]))[0])
