"""Samples that pass their checks, with each world weighted so that the beliefs hold."""

from dataclasses import dataclass

from fomaxent.core.errors import IntractableError
from fomaxent.core.world_space import Floats
from fomaxent.engines.sample.budget import WorkBudget
from fomaxent.engines.sample.chain_runner import ChainRunner
from fomaxent.engines.sample.chain_sample import ChainSample, SamplingConfig
from fomaxent.engines.sample.diagnostics import CHAINS_DISAGREE
from fomaxent.engines.sample.fitting import SampledFit
from fomaxent.engines.sample.importance_reweighting import Reweighting

RARE_CONDITION = "the condition is too rare to estimate"
_RADIUS = 6.0


@dataclass(frozen=True)
class WeightedSample:
    """A sample that passed its checks, with the fitted probability of each of its worlds."""

    sample: ChainSample
    masses: Floats
    constraint_values: Floats
    fit: Reweighting

    def scale_config(self, factor: float) -> SamplingConfig:
        return self.sample.config.scale_batches(factor, self.sample.find_negligible_modes(self.masses))


def draw_weighted_sample(
    fitted: SampledFit, runner: ChainRunner, config: SamplingConfig, budget: WorkBudget, fit: Reweighting | None = None
) -> WeightedSample:
    """Return the first reliable sample from `config` on, weighted by `fit` or else by a fit of its own."""
    while True:
        sample = runner.draw_sample(config, budget)
        used = fit or Reweighting(fitted.constraint_matrix, sample, fitted.multipliers, _RADIUS)
        constraint_values = fitted.constraint_matrix.evaluate_constraints(sample) if fit else used.constraint_values
        masses = used.compute_masses(sample, constraint_values)
        if sample.is_reliable(masses.sum(axis=0)):
            break
        budget.nonconvergence_reason, config = CHAINS_DISAGREE, sample.config.escalate_config(sample.trace)
    if used.compute_overlap(sample, masses) > 0.1 and (fit is None or fit.is_identified(constraint_values)):
        return WeightedSample(sample, masses, constraint_values, used)
    if fit:
        raise IntractableError(f"{RARE_CONDITION}: the fit has seen too few worlds like those that meet it")
    raise IntractableError("the fit to the beliefs does not hold on a larger sample")


def draw_fit_sample(fitted: SampledFit, budget: WorkBudget) -> WeightedSample:
    return draw_weighted_sample(fitted, fitted.runner, fitted.config, budget)
