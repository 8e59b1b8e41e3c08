"""Stochastic approximation of the multipliers, where a sample at each of them would cost too much."""

import numpy as np
from scipy.special import expit

from fomaxent.core.world_space import Floats, Mask
from fomaxent.engines.sample.budget import WorkBudget
from fomaxent.engines.sample.diagnostics import DegeneratePhasesError
from fomaxent.engines.sample.relation.kernel import RelationKernel
from fomaxent.engines.sample.relation.moves import RelationChains
from fomaxent.engines.sample.relation.phases import PHASES_FIX
from fomaxent.fitting.active_set import clip_multipliers, find_active_set

_MAX_ITERATIONS, _FINAL_ITERATIONS = 120, 18
_MAX_LOG_ODDS_STEP = 0.5


def _estimate_curvature(kernel: RelationKernel, chains: RelationChains) -> tuple[Floats, Floats]:
    """Return the features' covariance if atoms were independent, and a metric for the change in each term's part
    of the log-odds. Adapt the kernel's proposals to the chains.
    """
    theta = chains.weights[:-1]
    covariance, metric = np.zeros((2, len(theta), len(theta)))
    for move in kernel.moves:
        terms = np.hstack([move.sample_terms(chains, chain) for chain in range(chains.relations.chain_count)])
        probabilities = expit(move.coefficients @ theta @ terms)
        variances = np.maximum(probabilities * (1 - probabilities), 1 / move.atom_count**2) / terms.shape[1]
        covariance += move.atom_count * move.coefficients.T @ ((terms * variances) @ terms.T) @ move.coefficients
        metric += move.coefficients.T * ((terms**2).mean(axis=1) + 0.01) @ move.coefficients
        margin = min(0.5, 2 / kernel.size)
        move.proposal_density = float(np.clip(probabilities.mean(), margin, 1 - margin))
    return covariance, metric


def fit_multipliers(
    kernel: RelationKernel, chains: RelationChains, matrix: Floats, is_equality: Mask, budget: WorkBudget
) -> Floats:
    """Robbins-Monro iterations on the persistent `chains`, with Levenberg-Marquardt steps."""
    prior, chain_count = chains.weights[:-1], chains.relations.chain_count
    multipliers, close_count = np.zeros(len(matrix)), 0
    for iteration in range(_MAX_ITERATIONS):
        budget.show_progress(f"stochastic approximation, step {iteration + 1}")
        budget.charge_work((kernel, iteration), kernel.estimate_sweep_seconds() * chain_count / kernel.chain_count)
        kernel.run_sweeps(chains)
        gradient = matrix @ kernel.compute_totals(chains)[:-1].mean(axis=1)
        active = np.flatnonzero(find_active_set(multipliers, gradient, is_equality))
        hessian, metric = (matrix[active] @ part @ matrix[active].T for part in _estimate_curvature(kernel, chains))
        step = np.linalg.lstsq(hessian, -gradient[active])[0]
        is_close = -step @ gradient[active] < 2 * (len(active) + 2) / chain_count
        if (close_count := close_count + is_close) == _FINAL_ITERATIONS:
            break
        damping = 1e-6 * np.trace(hessian) / (np.trace(metric) + 1e-300) + 1e-300
        while step @ metric @ step > (2 * _MAX_LOG_ODDS_STEP) ** 2:
            step, damping = np.linalg.lstsq(hessian + damping * metric, -gradient[active])[0], 2 * damping
        multipliers[active] += step / (2 + close_count / 8)
        multipliers = clip_multipliers(multipliers, is_equality)
        chains.set_score(prior + matrix.T @ multipliers)
    if close_count < _FINAL_ITERATIONS / 4:  # the scouts would test multipliers far from those of the fit
        raise DegeneratePhasesError(
            f"after {_MAX_ITERATIONS} steps of stochastic approximation no single phase meets the statistics: they "
            "lead to a degenerate mixture, or are inconsistent",
            fix=PHASES_FIX,
        )
    return multipliers
