"""python-flint's rationals, and sparse vectors of them."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from flint import fmpq

type Rational = Any  # flint's fmpq, which is twenty times as fast as Fraction
type Vector = dict[int, Rational]  # sparse: no entry is zero

ZERO: Rational = fmpq(0)
UNIT: Rational = fmpq(1)


def as_rational(number: Fraction | float) -> Rational:
    return fmpq(*number.as_integer_ratio())


def as_fraction(number: Rational) -> Fraction:
    return Fraction(int(number.p), int(number.q))


def add_multiple(target: Vector, factor: Rational, vector: Mapping[int, Rational]) -> None:
    """target += factor · vector."""
    for key, value in vector.items():
        if total := target.get(key, ZERO) + factor * value:
            target[key] = total
        else:
            target.pop(key, None)


def compute_dot(left: Mapping[int, Rational], right: Mapping[int, Rational], start: Rational = ZERO) -> Rational:
    if len(left) > len(right):
        left, right = right, left
    total = start
    for key, value in left.items():
        if key in right:
            total += value * right[key]
    return total
