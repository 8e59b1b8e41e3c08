"""Rows of a mechanism as exact log weights: their normalisation, and the closed form of a row on its own."""

import decimal
import functools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from fomaxent.causal.solver import ConditionalProblem, InfeasibleError, fit_rows
from fomaxent.causal.table import RowVector
from fomaxent.core.world_space import Floats
from fomaxent.lowering.expressions import compute_logarithm

type LogRow = tuple[Fraction | None, ...]  # a log weight for each value of the effect; None rules the value out


def to_log_array(rows: Sequence[LogRow]) -> Floats:
    """Return `rows` as floats, with each row's maximum subtracted exactly."""
    maxima = [max(log for log in row if log is not None) for row in rows]
    return np.array(
        [[-np.inf if x is None else x - top for x in row] for row, top in zip(rows, maxima, strict=True)], float
    )


@functools.lru_cache(4096)
def normalize_row(logs: LogRow) -> LogRow:
    """Return log(K · p) for the K values. The sum is right to 50 digits, so that a billion rows do not tilt a cause."""
    maximum = max(log for log in logs if log is not None)
    with decimal.localcontext(prec=55, Emin=decimal.MIN_EMIN):
        shifts = [log - maximum for log in logs if log is not None]
        total = sum((decimal.Decimal(x.numerator) / x.denominator).exp() for x in shifts)
        offset = maximum + Fraction(decimal.Decimal(total / len(logs)).ln())
    return tuple(None if log is None else log - offset for log in logs)


def normalize_rows(logs: Floats) -> list[LogRow]:
    return [normalize_row(tuple(None if x == -np.inf else Fraction(x) for x in row)) for row in logs.tolist()]


@functools.lru_cache(4096)
def fit_row(log_prior: LogRow, beliefs: tuple[tuple[RowVector, bool], ...]) -> LogRow:
    """Fit one row to `beliefs` that concern it alone. Each is its coefficients, and whether it is an equality."""
    if (probabilities := _solve_partition(log_prior, beliefs)) is not None:
        return tuple(compute_logarithm(p * len(log_prior), None) if p else None for p in probabilities)
    coefficients = np.array([[vector] for vector, _ in beliefs], float).reshape(len(beliefs), 1, len(log_prior))
    is_equality, constants = np.array([equality for _, equality in beliefs], bool), np.zeros(len(beliefs))
    problem = ConditionalProblem(np.ones(1), to_log_array([log_prior]), coefficients, constants, is_equality)
    return normalize_rows(fit_rows(problem))[0]


def _solve_partition(log_prior: LogRow, beliefs: Sequence[tuple[RowVector, bool]]) -> list[Fraction] | None:
    """The closed form: `beliefs` give the probabilities of disjoint sets of values, within which the prior is flat."""
    blocks: dict[frozenset[int], Fraction] = {}
    allowed = frozenset(index for index, log in enumerate(log_prior) if log is not None)
    for vector, is_equality in beliefs:
        levels = sorted({vector[index] for index in allowed})
        if not is_equality or len(levels) != 2 or levels[0] > 0 or levels[1] < 0:
            return None
        block = frozenset(index for index in allowed if vector[index] == levels[1])
        probability = Fraction(-levels[0]) / (levels[1] - levels[0])
        if (len(block), min(block)) > (len(allowed - block), min(allowed - block)):
            block, probability = allowed - block, 1 - probability
        if blocks.setdefault(block, probability) != probability:
            raise InfeasibleError
    rest = allowed.difference(*blocks)
    if len(rest) + sum(map(len, blocks)) != len(allowed):
        return None
    remainder = 1 - sum(blocks.values(), Fraction(0))
    if remainder < 0 or (remainder and not rest):
        raise InfeasibleError
    probabilities = [Fraction(0)] * len(log_prior)
    for block, probability in (*blocks.items(), (rest, remainder)):
        if probability and len({log_prior[index] for index in block}) > 1:
            return None
        for index in block:
            probabilities[index] = probability / len(block)
    return probabilities
