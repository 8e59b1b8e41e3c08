"""MCMC convergence diagnostics, and the clustering of unmixed chains by mode."""

import math
from typing import NamedTuple

import numpy as np

from fomaxent.core.errors import IntractableError
from fomaxent.core.world_space import Floats, Indices, Mask
from fomaxent.engines.sample.transition_kernel import ChainTrace

CHAINS_DISAGREE = "chains from different starting worlds disagree"
_MAX_BETWEEN_RATIO = 0.4  # of between-chain to total variance, in a run of nine relaxation times
_STUCK_RATIO, _EARLY_STUCK_RATIO = 0.8, 0.96
_MAX_AUTOCORRELATION = 0.03  # the share that may last from the second quarter of a run to the last
MODE_GAP = 2.5  # standard deviations between the chains of two modes
_MAX_MODES = 6
_MAX_INDICATOR_BETWEEN_RATIO = 0.095  # about 1 / effective draws in one chain
_MAX_INDICATOR_Z_SCORE, _SUSPECT_Z_SCORE = 4.5, 2.0
_FROZEN_CORRELATION = 0.9


class DegeneratePhasesError(IntractableError):
    """Chains that cannot be annealed stay in different phases, of which none is known to have all the probability."""


def _estimate_rounding_variance(trace: ChainTrace) -> Floats:
    """By quantity, a variance that is only rounding."""
    return np.asarray((1e-12 * np.abs(trace.mean).max(axis=1, initial=0)) ** 2 + 1e-200)


class _MixingStatistics:
    """The evidence, by quantity, that chains remember their starts. Shifts below `resolution` do not count."""

    def __init__(self, trace: ChainTrace, resolution: float = 0) -> None:
        chain_count, noise = trace.mean.shape[1], _estimate_rounding_variance(trace) + resolution**2
        between_variances = trace.mean.var(axis=1)
        self.total_variances: Floats = between_variances + trace.variance.mean(axis=1) + noise
        self.between_ratios: Floats = between_variances / self.total_variances  # as in R-hat: 1 if no chain moves
        drifts = trace.late - trace.early
        self.drift_scores: Floats = np.abs(drifts.sum(axis=1)) / np.sqrt((drifts**2).sum(axis=1) + chain_count * noise)
        early, late = (part - part.mean(axis=1, keepdims=True) for part in (trace.early, trace.late))
        products = early * late
        self.covariances: Floats = products.mean(axis=1) - noise  # between a chain's early mean and its late one
        self.covariance_errors: Floats = np.sqrt((products**2).sum(axis=1)) / chain_count
        self.correlations: Floats = self.covariances / (early.std(axis=1) * late.std(axis=1) + 1e-30)


def compute_between_chain_ratio(trace: ChainTrace) -> float:
    return float(_MixingStatistics(trace).between_ratios.max(initial=0))


def _split_at_gap(trace: ChainTrace) -> Mask | None:
    """The chains above the widest gap in any quantity, if there is a gap that they do not cross."""
    if not len(trace.mean) or trace.mean.shape[1] < 2:
        return None
    order = np.argsort(trace.mean, axis=1, kind="stable")
    means, variances = (np.take_along_axis(part, order, axis=1) for part in (trace.mean, trace.variance))
    typical = variances.mean(axis=1) + _estimate_rounding_variance(trace)
    wider = np.maximum(variances[:, 1:], variances[:, :-1])
    wider = np.maximum(wider, typical[:, None])
    gaps = np.diff(means, axis=1) / np.sqrt(wider)
    quantity, rank = np.unravel_index(np.argmax(gaps), gaps.shape)
    return trace.mean[quantity] > means[quantity, rank] if gaps[quantity, rank] > MODE_GAP else None


def is_stuck(trace: ChainTrace, sweeps: int) -> bool:
    """Whether running longer is unlikely to bring the chains together."""
    return _split_at_gap(trace) is not None or compute_between_chain_ratio(trace) > (
        _STUCK_RATIO if sweeps >= 64 else _EARLY_STUCK_RATIO
    )


def has_mixed(trace: ChainTrace) -> bool:
    """Whether the between-chain variance, the autocorrelation over a run and the common drift are all small."""
    statistics = _MixingStatistics(trace)
    max_z_score = math.sqrt(10 + 2 * math.log(len(trace.mean) + 1))  # a z-score that no quantity reaches by chance
    max_covariances = np.maximum(
        max_z_score * statistics.covariance_errors, _MAX_AUTOCORRELATION * statistics.total_variances
    )
    is_unmixed = (statistics.between_ratios > _MAX_BETWEEN_RATIO) | (statistics.drift_scores > max_z_score)
    return not (is_unmixed | (statistics.covariances > max_covariances)).any() and _split_at_gap(trace) is None


class IndicatorDiagnosis(NamedTuple):
    """By indicator: whether its chains may remember their starts, whether they do, and whether they hardly move."""

    is_suspect: Mask
    is_unmixed: Mask
    is_frozen: Mask


def diagnose_indicators(trace: ChainTrace, resolution: float, spreads: Floats) -> IndicatorDiagnosis:
    """Test each indicator alone, where `has_mixed` tests a sample whole. `spreads` bound the chains' deviations."""
    statistics, root_count = _MixingStatistics(trace, resolution), math.sqrt(trace.mean.shape[1])
    z_scores = np.maximum(statistics.correlations * root_count, statistics.drift_scores)
    is_unmixed = (statistics.between_ratios > _MAX_INDICATOR_BETWEEN_RATIO) & (spreads > resolution)
    is_unmixed |= z_scores > min(_MAX_INDICATOR_Z_SCORE, 0.9 * root_count)
    is_frozen = is_unmixed & (statistics.correlations > _FROZEN_CORRELATION)
    return IndicatorDiagnosis(z_scores > _SUSPECT_Z_SCORE, is_unmixed, is_frozen)


def cluster_chains_by_mode(trace: ChainTrace, max_count: int = _MAX_MODES) -> list[Indices]:
    """The chains in groups that they seldom leave."""
    pending: list[Indices] = [np.arange(trace.mean.shape[1])]
    groups: list[Indices] = []
    while pending:
        group = pending.pop(0)
        own = ChainTrace(*(part[:, group] for part in trace))
        above = _split_at_gap(own)
        if above is None and compute_between_chain_ratio(own) > _STUCK_RATIO:  # a few crossing chains hide the gap
            means = own.mean[np.argmax(_MixingStatistics(own).between_ratios)]
            above = means > (means.min() + means.max()) / 2
        if above is None or len(pending) + len(groups) + 2 > max_count:
            groups.append(group)
        else:
            pending += [group[~above], group[above]]
    return groups
