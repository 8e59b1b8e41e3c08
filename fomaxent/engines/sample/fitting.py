"""Monte Carlo maximum likelihood in a trust region: sample, update the multipliers, and repeat until importance
reweighting satisfies the constraints.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fomaxent.core.problem import Constraint
from fomaxent.core.world_space import CountingProblem, Floats
from fomaxent.engines.sample.budget import WorkBudget
from fomaxent.engines.sample.chain_runner import ChainRunner
from fomaxent.engines.sample.chain_sample import SamplingConfig
from fomaxent.engines.sample.constraint_matrix import ConstraintMatrix
from fomaxent.engines.sample.diagnostics import CHAINS_DISAGREE
from fomaxent.engines.sample.importance_reweighting import Reweighting
from fomaxent.engines.sample.state_space import StateSpace
from fomaxent.engines.sample.support import SupportChecker
from fomaxent.engines.sample.transition_kernel import count_snapshots
from fomaxent.engines.sample.trust_region import GaussianMixtureDual, TrustRegion

MAX_ROUNDS = 80
_CLOSE_RADIUS = 1.5
_SUPPORT_CHECK_ROUND = 16  # a fit that takes longer may be heading for a boundary
_WORLDS_PER_CONSTRAINT = 30
_NOT_CONVERGED = "the fit to the beliefs does not converge"


@dataclass(frozen=True)
class SampledFit:
    """The final state of the fit. Each query reweights its own sample from here, so that its error includes the
    fit's.
    """

    constraint_matrix: ConstraintMatrix
    multipliers: Floats
    runner: ChainRunner
    config: SamplingConfig


def fit_by_sampling(
    space: StateSpace, prior: Floats, constraints: Sequence[Constraint], stated: CountingProblem, budget: WorkBudget
) -> SampledFit:
    """`stated` has the facts as written. Raises BoundaryError where `space` must be rebuilt with more."""
    support = SupportChecker(space, constraints, stated)
    support.check_before_sampling()
    constraint_matrix = ConstraintMatrix(space, constraints)
    target = space.prepare_chains(prior, constraint_matrix.matrix, constraint_matrix.equality, budget)
    if not constraints:
        return SampledFit(constraint_matrix, target, ChainRunner(space, prior, (0,)), SamplingConfig())
    worlds = 4 * count_snapshots(SamplingConfig.sweeps) * space.kernel.chain_count
    config = SamplingConfig(batches=2 * math.ceil(_WORLDS_PER_CONSTRAINT * len(constraints) / worlds))
    trust_region = TrustRegion(constraint_matrix)
    for round_ in range(MAX_ROUNDS):
        if round_ == _SUPPORT_CHECK_ROUND:
            support.prove_full_support()
        multipliers = target
        runner = ChainRunner(space, prior + constraint_matrix.matrix.T @ multipliers, (round_,))
        sample = runner.draw_sample(config, budget)
        if sample.is_stuck:
            sample = runner.draw_sample(replace(config, annealed=True), budget)
        model = GaussianMixtureDual(constraint_matrix, sample)
        step = trust_region.propose_step(model, multipliers)
        target = multipliers + step
        budget.nonconvergence_reason = _NOT_CONVERGED
        if model.compute_distance(step) < 0.5 and np.abs(step).max() < _CLOSE_RADIUS:
            reweighting = Reweighting(constraint_matrix, sample, multipliers, _CLOSE_RADIUS)
            if (
                np.abs(reweighting.shift).max() < 0.9 * _CLOSE_RADIUS
                and reweighting.compute_overlap(sample, reweighting.masses) > 0.6
            ):
                if sample.is_reliable(reweighting.masses.sum(axis=0)):
                    break
                budget.nonconvergence_reason = CHAINS_DISAGREE
                config, trust_region.stall_count = sample.config.escalate_config(sample.trace), 0
        if trust_region.stall_count >= 4:
            config, trust_region.stall_count = config.scale_batches(2) if sample.has_mixed else config.scale_sweeps(), 0
    else:
        raise budget.build_error()
    support.check_fit(reweighting)
    return SampledFit(constraint_matrix, multipliers, runner, sample.config)
