"""Truncated multivariate power series whose coefficients are circuit nodes."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import product

from fomaxent.engines.lifted.budget import TooLargeError
from fomaxent.engines.lifted.circuit import ONE, ZERO
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit

Monomial = tuple[int, ...]
NodePolynomial = dict[Monomial, int]  # a polynomial: the node of each monomial's coefficient
_MAX_MONOMIALS = 600


def scale_product(circuit: FingerprintedCircuit, ratio: Fraction, *nodes: int) -> int:
    factors = [(circuit.get_integer(ratio.numerator), 1), (circuit.get_integer(ratio.denominator), -1)]
    return circuit.multiply_powers([*factors, *((node, 1) for node in nodes)])


def require_monomials(monomial_count: int) -> None:
    if monomial_count > _MAX_MONOMIALS:
        raise TooLargeError(f"the degree bounds need {monomial_count:,} monomials; the limit is {_MAX_MONOMIALS}")


def _list_monomials(caps: Sequence[int]) -> list[Monomial]:
    """Return the monomials with exponents up to `caps`, each after those that divide it."""
    require_monomials(math.prod(cap + 1 for cap in caps))
    return list(product(*(range(cap + 1) for cap in caps)))


def divide_monomials(one: Monomial, other: Monomial) -> Monomial:
    return tuple(a - b for a, b in zip(one, other, strict=True))


def _iter_derivative_terms(
    circuit: FingerprintedCircuit,
    logarithm: NodePolynomial,
    series: NodePolynomial,
    monomial: Monomial,
    scale: Fraction,
) -> Iterator[int]:
    """Yield `scale` times the terms of the coefficient of `monomial` in `series`, from p' = p · (log p)'."""
    for part, node in logarithm.items():
        if (rest := divide_monomials(monomial, part)) in series:
            yield scale_product(circuit, scale * sum(part) / sum(monomial), node, series[rest])


def compute_log_series(circuit: FingerprintedCircuit, series: NodePolynomial, caps: Sequence[int]) -> NodePolynomial:
    """Return the logarithm of `series`, whose constant term is 1."""
    logarithm: NodePolynomial = {}
    for monomial in _list_monomials(caps)[1:]:
        earlier = _iter_derivative_terms(circuit, logarithm, series, monomial, Fraction(-1))
        if (node := circuit.sum_signed([series.get(monomial, ZERO), *earlier])) != ZERO:
            logarithm[monomial] = node
    return logarithm


def compute_exp_series(
    circuit: FingerprintedCircuit, logarithm: NodePolynomial, scale: Fraction, caps: Sequence[int]
) -> NodePolynomial:
    """Return exp(`scale` · `logarithm`), where `logarithm` has no constant term."""
    series = {(0,) * len(caps): ONE}
    for monomial in _list_monomials(caps)[1:]:
        if (node := circuit.sum_signed(_iter_derivative_terms(circuit, logarithm, series, monomial, scale))) != ZERO:
            series[monomial] = node
    return series
