"""Ratio estimators, with delta-method confidence intervals from the variance between independent chains.

To first order an estimate's error is a sum of one term for each chain: its effect on the ratio, less its effect through
the fit. So the interval needs no autocorrelation time, and it covers the error of the fit.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from fomaxent.core.world_space import Floats
from fomaxent.engines.sample.chain_sample import ChainSample, compute_effective_sample_size
from fomaxent.engines.sample.importance_reweighting import Reweighting

RULE_OF_THREE = 3.0  # an event that n worlds do not show has a probability below 3 / n, at 95%


@dataclass(frozen=True)
class IntervalEstimate:
    """A value with its 95% interval, which has no width only where the value is proven."""

    value: float
    low: float
    high: float


class RatioEstimate(NamedTuple):
    value: float
    half_width: float
    fit_half_width: float  # the half-width that the fit's sample alone would leave


def compute_half_width(variance: Any, degrees_of_freedom: float) -> Any:
    """Return the half-width of the 95% Student's t interval for estimates with this `variance`."""
    return stdtrit(degrees_of_freedom, 0.975) * np.sqrt(variance)


def _compute_variance(influences: Floats, sample: ChainSample) -> tuple[float, float]:
    """The variance of their sum, and the sum of their fourth powers. An infeasible chain has no influence."""
    variance = fourth = 0.0
    for mode, chains in enumerate(sample.modes):
        chain_count = sample.started_counts[mode]
        mean = influences[chains].sum() / chain_count
        squares = (influences[chains] - mean) ** 2
        variance += (squares.sum() + (chain_count - len(chains)) * mean**2) * chain_count / (chain_count - 1)
        fourth += (squares**2).sum()
    return variance, fourth


def estimate_ratio(
    sides: Floats, sample: ChainSample, masses: Floats, constraint_values: Floats, fit: Reweighting, resolution: float
) -> RatioEstimate:
    """`sample` is the fit's own, or one of the model under a condition.

    `resolution` is what one event that was never seen would add to the ratio.
    """
    numerator, denominator = sides
    mean = (masses * denominator).sum()
    value = (masses * numerator).sum() / mean
    unit = max(resolution, float(np.abs(numerator - value * denominator).max() / mean)) or 1.0
    residuals = masses * (numerator - value * denominator) / mean / unit
    own, gradient = residuals.sum(axis=0), np.tensordot(constraint_values, residuals, 2)
    half_width = fit_half_width = 0.0
    for inverse in fit.inverse_covariances:
        through_fit = -(inverse @ gradient) @ fit.chain_errors
        parts = [(own + through_fit, sample)] if sample is fit.sample else [(own, sample), (through_fit, fit.sample)]
        spreads = [_compute_variance(*part) for part in parts]
        variance, fourth = np.sum(spreads, axis=0)
        fit_half_width = max(fit_half_width, 2 * math.sqrt(spreads[-1][0]))
        # Where a few chains make the spread, it is itself uncertain: Satterthwaite's degrees of freedom.
        degrees_of_freedom = max(2.0, 1.5 * variance**2 / max(fourth, 1e-300))
        half_width = max(half_width, compute_half_width(variance, degrees_of_freedom))
    unmet = float(fit.inverse_covariances[0] @ gradient @ fit.mean)  # the effect of the constraints' residuals
    seen = denominator > 0
    ratios = numerator[seen] / denominator[seen]
    unseen = RULE_OF_THREE * max(resolution, np.ptp(ratios)) / compute_effective_sample_size(masses * denominator)
    return RatioEstimate(
        float(value - unit * unmet),
        float(unit * (half_width + abs(unmet)) + unseen),
        unit * (fit_half_width + abs(unmet)),
    )
