"""The step of the multipliers between two samples: a Gaussian approximation of the dual, in a box."""

import numpy as np

from fomaxent.core.numerics import log_sum_exp
from fomaxent.core.world_space import Floats
from fomaxent.engines.sample.chain_sample import NEGLIGIBLE, ChainSample
from fomaxent.engines.sample.constraint_matrix import ConstraintMatrix
from fomaxent.engines.sample.importance_reweighting import compute_mean_and_covariance, normalize_weights

_FIRST_RADIUS, _MAX_RADIUS = 3.0, 1000.0


class GaussianMixtureDual:
    """The dual with each mode's constraint values approximated as Gaussian, which extrapolates much further than
    reweighting.

    With two modes the dual has a kink where their masses are equal, and the minimum is usually on it.
    """

    def __init__(self, constraint_matrix: ConstraintMatrix, sample: ChainSample) -> None:
        self._constraint_matrix = constraint_matrix
        constraint_values = constraint_matrix.evaluate_constraints(sample)
        self._ridge = 1 / constraint_values[0].size
        log_masses, mode_moments = [], []
        for chains in (chains for chains in sample.modes if len(chains)):
            weights = sample.log_weights[chains]
            log_masses.append(log_sum_exp(weights))
            # Rough moments will do, so that no few chains may carry all the weight.
            capped = np.minimum(weights, np.sort(weights)[-1 - len(weights) // 8])
            masses = normalize_weights(np.tile(capped, (constraint_values.shape[1], 1)))
            mode_moments.append(compute_mean_and_covariance(constraint_values[..., chains], masses))
        self._log_masses = np.array(log_masses) - max(log_masses)
        self._means, self._covariances = (np.array(part) for part in zip(*mode_moments, strict=True))

    def _tilt_modes(self, shift: Floats) -> tuple[Floats, Floats]:
        """Each mode's log-weight, and how far its mean has moved."""
        moved = self._covariances @ shift
        return self._log_masses + (self._means + moved / 2) @ shift, moved

    def evaluate_dual(self, shift: Floats) -> tuple[float, Floats]:
        logs, moved = self._tilt_modes(shift)
        return log_sum_exp(logs), normalize_weights(logs) @ (self._means + moved)

    def compute_step(self, multipliers: Floats, radius: Floats) -> Floats:
        variances = normalize_weights(self._log_masses) @ self._covariances.diagonal(axis1=1, axis2=2)
        return self._constraint_matrix.minimize_dual(self.evaluate_dual, variances, self._ridge, multipliers, radius)

    def compute_distance(self, shift: Floats) -> float:
        """By how many variances the shift moves a mode that then matters."""
        logs, moved = self._tilt_modes(shift)
        return float((moved @ shift)[normalize_weights(logs) > NEGLIGIBLE].max())


class TrustRegion:
    """A box trust region on the multipliers. Each side grows while steps reach it, and shrinks when they reverse."""

    def __init__(self, constraint_matrix: ConstraintMatrix) -> None:
        self.radius = _FIRST_RADIUS / constraint_matrix.max_change_ratios
        self.stall_count = 0  # steps that met the edge of no side, or turned
        self._last = np.zeros(len(self.radius))

    def propose_step(self, model: GaussianMixtureDual, multipliers: Floats) -> Floats:
        step = model.compute_step(multipliers, self.radius)
        # A step that undoes most of the last one overshot, unless both are noise.
        is_reversed = step * self._last < -0.5 * self._last**2
        if is_reversed.any():
            self.radius = np.where(is_reversed, np.maximum(np.abs(self._last), self.radius / 2) / 2, self.radius)
            step = model.compute_step(multipliers, self.radius)
        at_bound = (np.abs(step) > 0.99 * self.radius) & ~is_reversed
        self.stall_count += not at_bound.any()
        self.radius = np.where(at_bound, np.minimum(2 * self.radius, _MAX_RADIUS), self.radius)
        self._last = step
        return step
