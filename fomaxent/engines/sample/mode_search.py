"""The modes in which plain chains are stuck, within the strata of the sentences that none of them changes."""

import math
from functools import partial
from typing import Any

import numpy as np

from fomaxent.core.errors import IntractableError
from fomaxent.core.world_space import Floats
from fomaxent.engines.sample import diagnostics
from fomaxent.engines.sample.annealing import AnnealingKernel
from fomaxent.engines.sample.batch_cache import BatchCache, ChainMode
from fomaxent.engines.sample.budget import WorkBudget
from fomaxent.engines.sample.chain_sample import SamplingConfig
from fomaxent.engines.sample.diagnostics import CHAINS_DISAGREE
from fomaxent.engines.sample.state_space import MAX_SPLITS, Split, StateSpace, Stratum
from fomaxent.engines.sample.transition_kernel import count_snapshots

_FROZEN_SWEEPS = 64  # the run length after which too many frozen gates cause a refusal


class ModeFinder:
    """Finds modes from the plain chains of `cache`, and keeps the results for each run length."""

    def __init__(self, cache: BatchCache) -> None:
        self._cache = cache
        self._references: dict[int, tuple[Floats, list[float]]] = {}
        self._splits: dict[int, list[Split]] = {}
        self._stratum_finders: dict[StateSpace, ModeFinder] = {}

    def find_modes(self, sweeps: int, budget: WorkBudget, splits_left: int = MAX_SPLITS) -> list[ChainMode]:
        """The modes of every stratum, after at most `splits_left` recursive splits on frozen gates."""
        kernel, frozen = self._cache.space.kernel, self._find_frozen_splits(sweeps, budget)
        if not isinstance(kernel, AnnealingKernel):
            raise diagnostics.DegeneratePhasesError(
                f"{CHAINS_DISAGREE}, as in a degenerate mixture, and the base is too large to anneal",
                fix="use a smaller domain",
            )
        if 0 < len(frozen) <= splits_left:
            return [
                mode._replace(embeddings=(*mode.embeddings, stratum.embed_states))
                for stratum in frozen[0]()
                for mode in self._get_stratum_finder(stratum).find_modes(sweeps, budget, splits_left - 1)
            ]
        if frozen and len(self._find_frozen_splits(max(sweeps, _FROZEN_SWEEPS), budget)) > splits_left:
            raise IntractableError(
                f"{CHAINS_DISAGREE} on {len(frozen) + MAX_SPLITS - splits_left:,} heavily weighted "
                f"ground sentences, and the sampler conditions on at most {MAX_SPLITS}",
                fix="state a sentence that must hold as a fact, or use a smaller domain",
            )
        references, reverse_weights = self._estimate_references(kernel, sweeps, budget)
        # An infinite reverse weight fails `ChainSample.is_reliable`, so the run gets longer.
        return [ChainMode(kernel, references, i, math.inf if frozen else top) for i, top in enumerate(reverse_weights)]

    def _find_frozen_splits(self, sweeps: int, budget: WorkBudget) -> list[Split]:
        pilot = self._cache.run_batches(SamplingConfig(sweeps), budget)
        if sweeps not in self._splits:
            self._splits[sweeps] = self._cache.space.find_frozen_splits(self._cache.theta, pilot.worlds)
        return self._splits[sweeps]

    def _get_stratum_finder(self, stratum: Stratum) -> ModeFinder:
        if stratum.space not in self._stratum_finders:
            cache, starts = self._cache, stratum.space.starts
            added = cache.starts[:, cache.space.starts.shape[1] :]  # by `ChainRunner.add_starts`
            if added.size:
                starts = np.hstack([starts, stratum.select_states(added)])
            self._stratum_finders[stratum.space] = ModeFinder(BatchCache(stratum.space, cache.theta, cache.key, starts))
        return self._stratum_finders[stratum.space]

    def _estimate_references(
        self, kernel: AnnealingKernel[Any], sweeps: int, budget: WorkBudget
    ) -> tuple[Floats, list[float]]:
        """A reference distribution for each mode of the stuck chains, and its largest reverse AIS log weight."""
        cache = self._cache
        pilot = cache.run_batches(SamplingConfig(sweeps), budget)
        groups = diagnostics.cluster_chains_by_mode(pilot.trace)
        budget.charge_work((self, sweeps), 1.5 * len(groups) * sweeps * kernel.estimate_sweep_seconds())
        if sweeps not in self._references:
            worlds = pilot.worlds[:, count_snapshots(sweeps) :]
            references = np.array([kernel.estimate_reference(worlds[..., group]) for group in groups])
            reverse_weights = budget.pool.map(
                partial(kernel.compute_max_reverse_log_weight, cache.theta, references, sweeps),
                range(len(groups)),
                [worlds[:, -1, group[: kernel.chain_count]] for group in groups],
                [(*cache.space.seed, *cache.key, sweeps, mode, 2) for mode in range(len(groups))],
            )
            self._references[sweeps] = references, list(reverse_weights)
        return self._references[sweeps]
