"""Runs and caches the batches of chains at one θ: plain MCMC, or annealed importance sampling from given modes."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fomaxent.core.world_space import Floats
from fomaxent.engines.sample.annealing import AnnealingKernel
from fomaxent.engines.sample.arrays import Values
from fomaxent.engines.sample.budget import WorkBudget
from fomaxent.engines.sample.chain_sample import ChainSample, SamplingConfig
from fomaxent.engines.sample.state_space import StateSpace
from fomaxent.engines.sample.transition_kernel import ChainBatch, ChainTrace, TransitionKernel, count_snapshots

MAX_SWEEPS = 2**14


class ChainMode(NamedTuple):
    """A group of scout chains in one stratum. `embeddings` lead from that stratum to the whole model."""

    kernel: AnnealingKernel[Any]
    references: Floats  # of all the modes in the stratum
    reference_index: int
    max_reverse_log_weight: float
    embeddings: tuple[Callable[[Values], Values], ...] = ()

    def anneal_batch(self, theta: Floats, sweeps: int, mode_index: int, seed: Sequence[int]) -> ChainBatch:
        batch = self.kernel.run_ais(theta, self.references, self.reference_index, sweeps, seed)
        for embed_states in self.embeddings:
            # The trace keeps only the features, since each stratum monitors different atoms.
            trace = ChainTrace(*(part[: len(theta)] for part in batch.trace))
            batch = replace(batch, worlds=embed_states(batch.worlds), trace=trace)
        return replace(batch, mode=mode_index)


class BatchCache:
    """Each batch has its own seed, so a sample with more batches extends one with fewer."""

    def __init__(self, space: StateSpace, theta: Floats, key: Sequence[int], starts: Values | None = None) -> None:
        self.space, self.theta, self.key = space, theta, tuple(key)
        self.starts = space.starts if starts is None else starts
        self._batches: dict[tuple[int, ...], ChainBatch] = {}

    def _select_starts(self, index: int) -> Values:
        """Return the starts of the batch with `index`. If they outnumber its chains, the batches take them in turn."""
        start_count, chain_count = self.starts.shape[1], self.space.kernel.chain_count
        if start_count <= chain_count:
            return self.starts
        return self.starts[:, (index * chain_count + np.arange(chain_count)) % start_count]

    def run_batches(self, config: SamplingConfig, budget: WorkBudget, modes: Sequence[ChainMode] = ()) -> ChainSample:
        """An annealed `config` needs the `modes` to anneal from."""
        kernel, sweeps = self.space.kernel, config.sweeps
        if sweeps > MAX_SWEEPS:
            raise budget.build_error()
        tasks: dict[tuple[int, ...], Callable[[], ChainBatch]] = {}
        kernels: list[TransitionKernel[Any]] = [mode.kernel for mode in modes]
        kernels = kernels or [kernel]
        # Every start gets a plain chain, since it may be the only one in its mode.
        min_batch_count = 0 if modes else math.ceil(self.starts.shape[1] / kernel.chain_count)
        chain_count, sweep_seconds = 0, 0.0
        for mode, mode_kernel in enumerate(kernels):
            for index in range(batch_count := max(config.count_batches(mode), min_batch_count)):
                name = (sweeps, config.annealed, index, mode)
                seed = (*self.space.seed, *self.key, *name, 1)
                if modes:
                    tasks[name] = partial(modes[mode].anneal_batch, self.theta, sweeps, mode, seed)
                else:
                    tasks[name] = partial(kernel.run_chains, self.theta, self._select_starts(index), sweeps, seed)
            chain_count += batch_count * mode_kernel.chain_count
            sweep_seconds += batch_count * mode_kernel.estimate_sweep_seconds()
        length = sweeps * 1.3 + 3 * count_snapshots(sweeps) if config.annealed else sweeps
        budget.charge_work((self, sweeps, config.annealed), length * sweep_seconds)
        world_bytes = kernel.world_bytes + 24 * (len(self.theta) + 1)
        budget.check_memory(chain_count * 3 * count_snapshots(sweeps) * world_bytes)
        missing = [name for name in tasks if name not in self._batches]
        for key, batch in zip(missing, budget.pool.map(operator.call, map(tasks.get, missing)), strict=True):
            self._batches[key] = batch
            done = sum(kernels[each[-1]].chain_count for each in tasks if each in self._batches)
            budget.show_progress(f"{done} of {chain_count} chains, {sweeps} sweeps")
        return ChainSample(config, [self._batches[name] for name in tasks], [x.max_reverse_log_weight for x in modes])
