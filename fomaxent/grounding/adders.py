"""Binary arithmetic over any representation of a bit, such as a SAT literal or a word of 64 worlds."""

import functools
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fomaxent.grounding.gates import GateOperations


def sum_in_binary[T](
    terms: Iterable[tuple[int, T]], add_bits: Callable[[T, T, T | None], tuple[T, T]], zero: T
) -> list[T]:
    """Return the binary digits of Σ coefficient · bit, lowest first, by carry-save addition.

    `add_bits` returns the sum and the carry of two or three bits.
    """
    columns: defaultdict[int, deque[T]] = defaultdict(deque)
    max_total = 0
    for coefficient, bit in terms:
        max_total += coefficient
        for index in range(coefficient.bit_length()):
            if coefficient >> index & 1:
                columns[index].append(bit)
    digits = []
    for index in range(max_total.bit_length()):
        column = columns.pop(index, deque())
        while len(column) > 1:
            odd, carry = add_bits(column.popleft(), column.popleft(), column.popleft() if column else None)
            column.append(odd)
            columns[index + 1].append(carry)
        digits.append(column[0] if column else zero)
    return digits


def compare_at_least[T](
    digits: Sequence[T], bound: int, conjoin: Callable[[T, T], T], disjoin: Callable[[T, T], T], zero: T, one: T
) -> T:
    """Return the bit for whether the number with these binary `digits` is at least `bound`."""
    if bound <= 0 or bound >> len(digits):
        return one if bound <= 0 else zero
    result = one
    for index, digit in enumerate(digits):
        result = (conjoin if bound >> index & 1 else disjoin)(digit, result)
    return result


def add_bit_vectors(first: Any, second: Any, third: Any) -> tuple[Any, Any]:
    """Return the sum and the carry, bit by bit. `third` may be None."""
    odd, carry = first ^ second, first & second
    return (odd, carry) if third is None else (odd ^ third, carry | (odd & third))


def build_bitwise_operations(ones: Any) -> GateOperations[Any]:
    """Return the algebra of integers, or arrays of words, that have a bit for each world. `ones` has every bit set."""
    zeros = ones ^ ones

    def compare_sum(terms: Sequence[tuple[int, Any]], low: int, high: int) -> Any:
        digits = sum_in_binary(terms, add_bit_vectors, zeros)
        reaches_low, exceeds_high = (
            compare_at_least(digits, bound, operator.and_, operator.or_, zeros, ones) for bound in (low, high + 1)
        )
        return reaches_low & (exceeds_high ^ ones)

    return GateOperations(
        ones,
        functools.partial(operator.xor, ones),
        functools.partial(functools.reduce, operator.and_),
        lambda left, right: left ^ right ^ ones,
        compare_sum,
    )
