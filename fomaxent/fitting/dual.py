"""The dual of the entropy program: minimise log Z(prior + Aᵀλ), with λ <= 0 for the inequalities.

A constraint balances its positive terms against its negative ones. Its residual is the logarithm of their
ratio, so that a probability of 1e-30 and a count of 1e18 are held to the same relative accuracy.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fomaxent.core.deadline import check_deadline
from fomaxent.core.exact_numbers import log_fraction, to_rationals
from fomaxent.core.numerics import compute_segment_softmax
from fomaxent.core.world_space import Floats, Mask, Moments, Parameters
from fomaxent.fitting.active_set import find_active_set

Row = Sequence[tuple[int, Fraction]]  # a feature's index and its coefficient

RESIDUAL_ROUNDING = 2e-15  # a residual that is all rounding
MAX_ALWAYS_FACTORED = 150  # constraints up to which factoring always beats iterating
_MAX_DENSE_ENTRIES = 20_000  # entries up to which a dense matrix is quicker to make than a sparse one
_CHUNK = 8_000_000  # entries of one Jacobian product


class EntropyDual:
    """The dual objective. Each row has terms of both signs, and is scaled so that its multiplier is a change in
    log-odds.
    """

    def __init__(
        self, compute_moments: Callable[[Parameters], Moments], prior: Parameters, rows: Sequence[Row], equality: Mask
    ) -> None:
        self.compute_moments = compute_moments
        self.prior = prior
        self.rows = rows
        self.equality = equality
        self.size = len(rows)
        self.is_factored = self.size <= MAX_ALWAYS_FACTORED  # of Newton's systems; also set once GMRES proves slow
        terms = [
            (i, j, c) for i, row in enumerate(rows) for j, c in sorted(row, key=lambda term: term[1].numerator < 0)
        ]
        self.row = np.array([i for i, _, _ in terms], dtype=np.intp)
        self.feature = np.array([j for _, j, _ in terms], dtype=np.intp)
        self.coefficient = np.array([c for _, _, c in terms], dtype=prior.dtype)
        self.log_coefficient = np.array([log_fraction(abs(c)) for _, _, c in terms])
        # The positive terms of row i are side 2i, and the negative ones side 2i + 1.
        self.side = 2 * self.row + np.array([c.numerator < 0 for _, _, c in terms], dtype=np.intp)
        self.side_starts = np.searchsorted(self.side, np.arange(2 * self.size))
        self.directions = self.build_matrix(self.coefficient.astype(np.float64)).T

    def build_matrix(self, entries: Floats) -> Any:
        """Constraints by features, with one entry for each term."""
        shape = (self.size, len(self.prior))
        if math.prod(shape) > _MAX_DENSE_ENTRIES:
            return csr_array((entries, (self.row, self.feature)), shape=shape)
        dense = np.zeros(shape)
        dense[self.row, self.feature] = entries
        return dense

    def to_rational(self) -> EntropyDual:
        """Return the same dual, with θ and the multipliers held exactly."""
        return EntropyDual(self.compute_moments, to_rationals(self.prior), self.rows, self.equality)

    def compute_shift(self, multipliers: Parameters | Floats) -> Parameters:
        """Aᵀλ."""
        theta = np.zeros(len(self.prior), dtype=self.prior.dtype)
        np.add.at(theta, self.feature, self.coefficient * multipliers[self.row])
        return theta

    def compute_amplification(self, ranges: Floats) -> Floats:
        """Return a bound on the change of a log weight by a unit of each multiplier. `ranges` bounds each feature."""
        amplification: Floats = abs(self.directions).T @ ranges
        return amplification

    def evaluate_point(
        self, multipliers: Parameters, theta: Parameters | None = None, moments: Moments | None = None
    ) -> DualPoint:
        check_deadline()
        multipliers = to_rationals(multipliers) if self.prior.dtype == object else multipliers.astype(np.float64)
        theta = self.prior + self.compute_shift(multipliers) if theta is None else theta
        moments = moments or self.compute_moments(theta)
        terms = self.log_coefficient + moments.log_means[self.feature]
        sides, shares = compute_segment_softmax(terms, self.side_starts, self.side)
        return DualPoint(self, multipliers, theta, moments, sides[::2], sides[1::2], shares)


@dataclass(frozen=True)
class DualPoint:
    """The dual at one λ."""

    dual: EntropyDual
    multipliers: Parameters
    theta: Parameters
    moments: Moments
    log_positive: Floats
    log_negative: Floats
    shares: Floats  # of each term in its side

    @cached_property
    def residual(self) -> Floats:
        return self.log_positive - self.log_negative

    @cached_property
    def log_scale(self) -> Floats:
        return np.logaddexp(self.log_positive, self.log_negative)

    @cached_property
    def gradient(self) -> Floats:
        """The gradient, with rounding-level residuals set to 0, since they would dominate those of rare events."""
        gradient: Floats = np.exp(self.log_scale) * np.tanh(self.residual / 2) * (np.abs(self.residual) > 1e-13)
        return gradient

    @cached_property
    def free(self) -> Mask:
        return find_active_set(self.multipliers, self.residual, self.dual.equality)

    @property
    def rounding_scale(self) -> Floats:
        """Each residual's rounding error, in units of `RESIDUAL_ROUNDING`."""
        scale: Floats = 1 + np.abs(self.log_scale) / 50
        return scale

    @cached_property
    def error(self) -> Floats:
        """Each constraint's KKT residual, relative to its rounding error."""
        return np.where(self.free, np.abs(self.residual) / self.rounding_scale, 0)

    @property
    def largest_residual(self) -> float:
        return float(self.error.max())

    @cached_property
    def log_rows(self) -> Any:
        """Takes changes of the log means to changes of the residuals."""
        return self.dual.build_matrix(np.where(self.dual.side % 2, -self.shares, self.shares))

    @cached_property
    def hessian_rows(self) -> Any:
        """Takes changes of the log means to changes of the gradient, each over its constraint's scale."""
        sides = np.column_stack(
            [np.exp(self.log_positive - self.log_scale), -np.exp(self.log_negative - self.log_scale)]
        )
        return self.dual.build_matrix(self.shares * sides.ravel()[self.dual.side])

    @cached_property
    def dense_derivatives(self) -> tuple[Floats, Floats]:
        """The Jacobian of the residuals, and the Hessian with each row over its constraint's scale."""
        jacobian, hessian = np.empty((2, self.dual.size, self.dual.size))
        width = max(1, _CHUNK // len(self.theta))
        for start in range(0, self.dual.size, width):
            check_deadline()
            columns = slice(start, start + width)
            product = self.moments.compute_jacobian_product(self.dual.directions[:, columns])
            jacobian[:, columns] = self.log_rows @ product
            hessian[:, columns] = self.hessian_rows @ product
        return jacobian, hessian
