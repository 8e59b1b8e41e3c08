"""The entropy dual on an importance-weighted sample: minimise log Σ weight · exp(shift · constraint_values).

A sample says little about distant multipliers, so each is kept in a box around those that it was drawn at.
"""

from functools import cached_property

import numpy as np

from fomaxent.core.numerics import log_sum_exp
from fomaxent.core.world_space import Floats, Mask
from fomaxent.engines.sample.chain_sample import NEGLIGIBLE, ChainSample, compute_effective_sample_size
from fomaxent.engines.sample.constraint_matrix import ConstraintMatrix

_RANK_TOLERANCE = 1e-10  # an eigenvalue of the constraints' correlations that is only rounding
_ROUNDING = 1e-9  # relative to the terms of a constraint
_ACTIVE_SET_Z_SCORE = 3.0  # standard errors within which it is unknown whether an inequality binds


def normalize_weights(log_weights: Floats) -> Floats:
    return np.exp(log_weights - log_sum_exp(log_weights.ravel()))


def compute_mean_and_covariance(constraint_values: Floats, masses: Floats) -> tuple[Floats, Floats]:
    flat, masses = constraint_values.reshape(len(constraint_values), masses.size), masses.ravel()
    mean = flat @ masses
    centred = (flat - mean[:, None]) * np.sqrt(masses)
    return mean, centred @ centred.T


class Reweighting:
    """The fit on one sample: `masses` (snapshots by chains) meet the constraints, as nearly as the box allows."""

    def __init__(
        self, constraint_matrix: ConstraintMatrix, sample: ChainSample, multipliers: Floats, radius: float
    ) -> None:
        self.constraint_matrix, self.sample = constraint_matrix, sample
        self.constraint_values = constraint_matrix.evaluate_constraints(sample)
        prior = np.broadcast_to(sample.log_weights, self.constraint_values.shape[1:])
        flat, logs = self.constraint_values.reshape(len(multipliers), prior.size), prior.ravel() - prior.max()

        def evaluate_dual(shift: Floats) -> tuple[float, Floats]:
            scores = logs + shift @ flat
            total = log_sum_exp(scores)
            return total, flat @ np.exp(scores - total)

        self.shift = np.zeros(0)
        if len(multipliers):
            self.shift = constraint_matrix.minimize_dual(
                evaluate_dual, flat.var(axis=1), 1 / prior.size, multipliers, radius
            )
        self.multipliers = multipliers + self.shift
        self.masses = self.compute_masses(sample, self.constraint_values)
        self.mean, self._covariance = compute_mean_and_covariance(self.constraint_values, self.masses)
        self._rounding = _ROUNDING * (abs(constraint_matrix.matrix) @ sample.features.max(axis=(1, 2))) + 1e-100

    def compute_masses(self, sample: ChainSample, constraint_values: Floats) -> Floats:
        return normalize_weights(sample.log_weights + np.tensordot(self.shift, constraint_values, 1))

    def compute_overlap(self, sample: ChainSample, masses: Floats) -> float:
        """The smallest fraction of its effective sample size that a non-negligible mode keeps under reweighting."""
        return min(
            compute_effective_sample_size(masses[:, chains])
            / (len(masses) * compute_effective_sample_size(normalize_weights(sample.log_weights[chains])))
            for chains in sample.modes
            if masses[:, chains].sum() > NEGLIGIBLE
        )

    @cached_property
    def chain_errors(self) -> Floats:
        """Each chain's part in the error of each constraint's mean."""
        return np.asarray(((self.constraint_values - self.mean[:, None, None]) * self.masses).sum(axis=1))

    @cached_property
    def binding(self) -> Mask:
        return np.asarray(self.constraint_matrix.equality | (self.multipliers < 0))

    @cached_property
    def _errors(self) -> Floats:
        return np.asarray(np.sqrt((self.chain_errors**2).sum(axis=1)))

    @cached_property
    def possibly_binding(self) -> Mask:
        """The constraints that bind, or may."""
        return np.asarray(self.binding | (self.mean > -_ACTIVE_SET_Z_SCORE * self._errors - self._rounding))

    @cached_property
    def inverse_covariances(self) -> list[Floats]:
        """Inverse covariances: of the constraints that bind; then of those that may, and of those that surely do."""
        inverse, _ = self._invert_covariance(self.binding)
        margins = _ACTIVE_SET_Z_SCORE * np.sqrt(((inverse @ self.chain_errors) ** 2).sum(axis=1))
        sure = self.constraint_matrix.equality | (self.multipliers < -margins)
        others = (chosen for chosen in (self.possibly_binding, sure) if (chosen != self.binding).any())
        return [inverse, *(self._invert_covariance(chosen)[0] for chosen in others)]

    @cached_property
    def _possibly_binding_inverse(self) -> tuple[Floats, Floats]:
        return self._invert_covariance(self.possibly_binding)

    def _invert_covariance(self, chosen: Mask) -> tuple[Floats, Floats]:
        """The pseudo-inverse of these constraints' covariance, and the combinations of them that never varied."""
        deviations = np.sqrt(self._covariance.diagonal())
        varies = deviations > self._rounding
        scale = np.where(varies, deviations, 1e3 * self._rounding)[chosen]
        covariance = (self._covariance * np.outer(varies, varies))[np.ix_(chosen, chosen)]
        values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
        directions = np.zeros((len(chosen), len(values)))
        directions[chosen] = vectors / scale[:, None]
        kept = values > _RANK_TOLERANCE
        return directions[:, kept] / values[kept] @ directions[:, kept].T, directions[:, ~kept]

    def is_interior(self) -> bool:
        """Whether the sample proves that the constraints can be met with no world ruled out.

        It does if their values are independent, and a small change to the masses meets them exactly.
        """
        inverse, null_space = self._possibly_binding_inverse
        excess = np.where(self.binding, self.mean, np.maximum(self.mean + 1e-3 * self._errors, 0))
        change = np.tensordot(inverse @ excess, self.constraint_values - self.mean[:, None, None], 1)
        slack = (self.constraint_values * self.masses * (1 - change)).sum(axis=(1, 2))[~self.possibly_binding]
        return not null_space.size and bool(change.max() < 0.5) and bool((slack < 0).all())

    def is_identified(self, constraint_values: Floats) -> bool:
        """Whether these worlds' probabilities depend only on multipliers that this sample has measured."""
        _, null_space = self._possibly_binding_inverse
        return bool(
            np.abs(np.tensordot(null_space.T, constraint_values - self.mean[:, None, None], 1)).max(initial=0) < 0.01
        )
