"""A sample of chains: how it is drawn, its importance weights, and whether it can be trusted."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fomaxent.core.numerics import log_sum_exp
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.sample import diagnostics
from fomaxent.engines.sample.arrays import Values
from fomaxent.engines.sample.transition_kernel import ChainBatch, ChainTrace

NEGLIGIBLE = 1e-5  # a mode's probability
_FOURFOLD_RATIO = 0.62  # a between-chain ratio above which twice the sweeps would not suffice
_MIN_EFFECTIVE_CHAINS = 20  # in a mode that is not negligible
_MAX_REVERSE_EXCESS = 2.0  # nats by which a reverse AIS log weight may exceed the largest forward one


@dataclass(frozen=True)
class SamplingConfig:
    """How a sample is drawn."""

    sweeps: int = 16
    batches: int = 2  # for each mode
    annealed: bool = False
    negligible_modes: frozenset[int] = frozenset()  # modes of no weight, which get no more than the first batches

    def count_batches(self, mode: int) -> int:
        return SamplingConfig.batches if mode in self.negligible_modes else self.batches

    def scale_sweeps(self, factor: int = 2) -> SamplingConfig:
        return SamplingConfig(factor * self.sweeps, max(SamplingConfig.batches, self.batches // 4 * 2))

    def escalate_config(self, trace: ChainTrace) -> SamplingConfig:
        """Return the configuration to try next, when the chains of `trace` disagree."""
        if self.annealed:
            return self.scale_sweeps()
        if diagnostics.is_stuck(trace, self.sweeps):
            return replace(self, annealed=True)
        return self.scale_sweeps(4 if diagnostics.compute_between_chain_ratio(trace) > _FOURFOLD_RATIO else 2)

    def scale_batches(self, factor: float, negligible_modes: frozenset[int] = frozenset()) -> SamplingConfig:
        return replace(
            self, batches=2 * math.ceil(self.batches * min(max(factor, 1.4), 6) / 2), negligible_modes=negligible_modes
        )


@dataclass(frozen=True, eq=False)
class ChainSample:
    """The batches of chains that one configuration draws."""

    config: SamplingConfig
    batches: Sequence[ChainBatch]
    # For each mode, the greatest log-weight with which annealing would have arrived at one of its stuck chains.
    max_reverse_log_weights: Sequence[float] = field(default=())

    @cached_property
    def features(self) -> Floats:
        return np.concatenate([batch.features for batch in self.batches], axis=2)

    @property
    def worlds(self) -> Values:
        """Variables by snapshots by chains."""
        return np.concatenate([batch.worlds for batch in self.batches], axis=2)

    @cached_property
    def trace(self) -> ChainTrace:
        return ChainTrace.concatenate_traces([batch.trace for batch in self.batches])

    @cached_property
    def log_weights(self) -> Floats:
        """By chain: its part in the estimate of the total weight."""
        return np.concatenate([batch.log_weights - math.log(self.started_counts[batch.mode]) for batch in self.batches])

    @cached_property
    def modes(self) -> list[Indices]:
        """The chain indices of each mode."""
        mode = np.concatenate([np.full(len(batch.log_weights), batch.mode) for batch in self.batches])
        return [np.flatnonzero(mode == index) for index in range(max(1, len(self.max_reverse_log_weights)))]

    @cached_property
    def started_counts(self) -> Counter[int]:
        """By mode: its number of chains, with those that ended in no possible world."""
        counts: Counter[int] = Counter()
        for batch in self.batches:
            counts[batch.mode] += len(batch.log_weights) + batch.infeasible_count
        return counts

    @cached_property
    def has_mixed(self) -> bool:
        return diagnostics.has_mixed(self.trace)

    @property
    def is_stuck(self) -> bool:
        return not self.config.annealed and diagnostics.is_stuck(self.trace, self.config.sweeps)

    def find_negligible_modes(self, masses: Floats) -> frozenset[int]:
        return frozenset(mode for mode, chains in enumerate(self.modes) if masses[:, chains].sum() < NEGLIGIBLE**2)

    def is_reliable(self, masses: Floats) -> bool:
        """Whether averages can be trusted, given the probability that the fit puts on each chain."""
        if not self.config.annealed:
            return self.has_mixed
        for mode, (chains, reverse_weight) in enumerate(zip(self.modes, self.max_reverse_log_weights, strict=True)):
            weights, share = self.log_weights[chains], masses[chains].sum()
            if share < 1e-100:  # annealing from this reference found nothing, so the fit has nothing to scale
                missed = reverse_weight - log_sum_exp(self.log_weights) > math.log(NEGLIGIBLE)
            else:
                excess = reverse_weight - math.log(self.started_counts[mode]) - float(weights.max())
                missed = excess > _MAX_REVERSE_EXCESS and math.log(share) + excess > math.log(NEGLIGIBLE)
            if missed or (
                share > 0.01
                and compute_effective_sample_size(masses[chains]) < max(_MIN_EFFECTIVE_CHAINS, len(chains) / 10)
            ):
                return False
        return True


def compute_effective_sample_size(weights: Floats) -> float:
    """Kish's effective sample size, sum(weights)**2 / sum(weights**2), or 0 if all weights are 0."""
    scaled = weights / max(weights.max(initial=0), 1e-300)
    return float(scaled.sum() ** 2 / max((scaled**2).sum(), 1))
