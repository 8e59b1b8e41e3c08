"""Draws samples at one θ: of plain chains, or of chains that are annealed from each mode."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fomaxent.core.world_space import Floats
from fomaxent.engines.sample.arrays import Values
from fomaxent.engines.sample.batch_cache import BatchCache
from fomaxent.engines.sample.budget import WorkBudget
from fomaxent.engines.sample.chain_sample import ChainSample, SamplingConfig
from fomaxent.engines.sample.diagnostics import CHAINS_DISAGREE
from fomaxent.engines.sample.mode_search import ModeFinder
from fomaxent.engines.sample.state_space import StateSpace


class ChainRunner:
    def __init__(self, space: StateSpace, theta: Floats, key: Sequence[int], starts: Values | None = None) -> None:
        self.space, self.theta = space, theta
        self._cache = BatchCache(space, theta, key, starts)
        self._mode_finder = ModeFinder(self._cache)

    def add_starts(self, worlds: Values) -> ChainRunner:
        """Return a runner that starts a quarter of its chains in `worlds`."""
        starts, key = self._cache.starts, self._cache.key
        copies = math.ceil(starts.shape[1] / 3 / worlds.shape[1])
        return ChainRunner(self.space, self.theta, (*key, 1), np.hstack([starts, np.tile(worlds, copies)]))

    def draw_sample(self, config: SamplingConfig, budget: WorkBudget) -> ChainSample:
        """Draw a sample, doubling the sweeps while annealing reaches no possible world."""
        while True:
            modes = self._mode_finder.find_modes(config.sweeps, budget) if config.annealed else ()
            if (sample := self._cache.run_batches(config, budget, modes)).log_weights.size:
                return sample
            budget.nonconvergence_reason = (
                f"{CHAINS_DISAGREE}, and the facts leave too few worlds to be found by annealing"
            )
            config = replace(config.scale_sweeps(), annealed=True)
