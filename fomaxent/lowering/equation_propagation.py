"""Unit propagation on linear equations whose unknowns are probabilities, so that none is negative."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple


class LinearEquation(NamedTuple):
    """Σ coefficient · unknown is `total`; or at most that, if `is_equality` is false."""

    coefficients: Mapping[int, Fraction | int]  # by unknown; none is zero
    total: Fraction
    is_equality: bool = True


def propagate_equations(equations: Sequence[LinearEquation]) -> tuple[dict[int, Fraction], set[int]]:
    """Return the unknowns that one equation at a time determines, and the indices of the equations that do so.

    An equation does if its remaining terms have one sign and leave no mass, or if a lone unknown remains. Inconsistent
    equations can give a negative value.
    """
    known: dict[int, Fraction] = {}
    used: set[int] = set()
    previous_count = -1
    while len(known) > previous_count:
        previous_count = len(known)
        for index, (coefficients, total, is_equality) in enumerate(equations):
            terms = {unknown: c for unknown, c in coefficients.items() if unknown not in known}
            rest = total - sum(c * known[unknown] for unknown, c in coefficients.items() if known.get(unknown))
            signs = {c > 0 for c in terms.values()}
            is_exhausted = (signs == {True} and rest <= 0) or (is_equality and signs == {False} and rest >= 0)
            if is_exhausted or (is_equality and list(terms.values()) == [1]):
                known.update((unknown, rest / c) for unknown, c in terms.items())
                used.add(index)
    return known, used
