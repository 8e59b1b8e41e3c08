"""Annealed importance sampling (AIS), for the kernels whose states are the values of ground variables."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.sample.arrays import WORD, Values, select_value_type
from fomaxent.engines.sample.dependencies import DependencyIndex
from fomaxent.engines.sample.moves import VIOLATION_WEIGHT, Chains
from fomaxent.engines.sample.transition_kernel import ChainBatch, ChainTrace, TransitionKernel, count_snapshots

_MAX_MONITORS = 512


class AnnealingKernel[C: Chains](TransitionKernel[C]):
    """A kernel on variables with `sizes` values, whose chains can be annealed from independent variables.

    `orbits` has a number for each value of each variable, which it shares with its symmetric images.
    """

    def __init__(self, dependencies: DependencyIndex, sizes: Indices, orbits: Indices) -> None:
        self.dependencies = dependencies
        self.sizes, self.offsets, self.orbits = sizes, np.cumsum(sizes) - sizes, orbits
        self.value_type = select_value_type(sizes)
        self.world_bytes = len(sizes) * np.dtype(self.value_type).itemsize
        kinds = np.unique(np.delete(orbits, self.offsets))  # a variable's first value says nothing new
        watched = kinds[:: 1 + len(kinds) // _MAX_MONITORS]
        value_indices = np.flatnonzero(np.isin(orbits, watched))
        self._watched = np.searchsorted(self.offsets, value_indices, side="right") - 1
        self._watched_value = (value_indices - self.offsets[self._watched]).astype(self.value_type)[:, None]
        entries = (np.searchsorted(watched, orbits[value_indices]), np.arange(len(value_indices)))
        self._monitors = csr_array(
            (np.ones(len(value_indices), np.float32), entries), (len(watched), len(value_indices))
        )

    def get_max_changes(self) -> Any:
        return self.dependencies.max_changes

    def compute_monitors(self, values: Values) -> Floats:
        frequencies: Floats = self._monitors @ (values[self._watched] == self._watched_value).astype(np.float32)
        return frequencies

    def estimate_reference(self, worlds: Values) -> Floats:
        """The log-frequencies of each variable's values in these worlds, pooled over symmetric atoms and smoothed."""
        value_indices = self.offsets[:, None] + worlds.reshape(len(self.offsets), -1)
        seen = np.bincount(self.orbits, np.bincount(value_indices.ravel(), minlength=len(self.orbits)))
        counts = ((seen + 0.5) / np.bincount(self.orbits))[self.orbits]
        totals = np.repeat(np.add.reduceat(counts, self.offsets), self.sizes)
        return np.asarray(np.log(counts / totals))

    def run_ais(self, theta: Floats, references: Floats, mode: int, sweeps: int, seed: Sequence[int]) -> ChainBatch:
        """Annealed importance sampling (Neal, 2001; cited from memory), from independent variables to the model.

        `references` holds each mode's log-probabilities of the variables' values. The weights are unbiased for
        exp(θ · f(w)) times the mode's responsibility for w; these sum to 1, whether or not the chains mix.
        """
        rng = np.random.default_rng(seed)
        # Each variable has an interval of length 1 of the cumulative probabilities.
        points = np.arange(len(self.offsets))[:, None] + rng.random((len(self.offsets), self.chain_count))
        value_indices = np.searchsorted(np.exp(references[mode]).cumsum(), points) - self.offsets[:, None]
        chains = self.initialize_chains(np.clip(value_indices, 0, self.sizes[:, None] - 1), theta, rng)
        schedule = self._build_annealing_schedule(theta, sweeps)
        log_weights = self._run_annealing_schedule(chains, theta, references[mode], schedule)
        log_weights += self._compute_log_responsibility(chains.get_states(), references, mode)
        kept = log_weights > VIOLATION_WEIGHT / 2
        worlds, features, trace = self._record_snapshots(chains, sweeps, count_snapshots(sweeps))
        trace = ChainTrace(*(part[:, kept] for part in trace))
        return ChainBatch(
            worlds[..., kept], features[..., kept], trace, log_weights[kept], seed, mode, int((~kept).sum())
        )

    def compute_max_reverse_log_weight(
        self, theta: Floats, references: Floats, sweeps: int, mode: int, worlds: Values, seed: Sequence[int]
    ) -> float:
        """The largest log weight of reverse AIS runs from `worlds`.

        If it is far above the weights of the forward runs, they have missed a region that may have high mass.
        """
        rng, schedule = np.random.default_rng(seed), self._build_annealing_schedule(theta, sweeps)[::-1]

        def run_reverse_ais(chosen: Indices) -> Floats:
            padded = np.resize(chosen, WORD * math.ceil(len(chosen) / WORD))
            chains = self.initialize_chains(worlds[:, padded], theta, rng)
            log_weights = self._compute_log_responsibility(chains.get_states(), references, mode)
            log_weights -= self._run_annealing_schedule(chains, theta, references[mode], schedule)
            return log_weights[: len(chosen)]

        weights = run_reverse_ais(np.arange(worlds.shape[1]))
        # A run that enters another mode has a large weight by chance, so outliers are run again.
        outliers = np.argsort(-weights)[: 1 + len(weights) // 16]
        if weights.max() > np.median(weights) + 2:
            weights[outliers] = np.median(run_reverse_ais(np.tile(outliers, 7)).reshape(7, -1), axis=0)
        return float(weights.max())

    def _build_annealing_schedule(self, theta: Floats, sweeps: int) -> Floats:
        """Return each step's inverse temperature and weight of a violated fact, from the reference to the model."""
        betas = np.linspace(0, 1, sweeps + 1)
        # By the end, breaking a fact must cost more than is gained by the weights, and by the worlds that it opens.
        max_gain = (self.get_max_changes() @ np.abs(theta)).max(initial=0)
        max_gain += (self.dependencies.fact_variables @ np.log(self.sizes)).max(initial=0)
        penalty = betas**2 * (math.log(self.dependencies.variable_terms.shape[1] + 1) + 4) + betas**8 * max_gain
        return np.column_stack([betas, np.append(-penalty[:-1], VIOLATION_WEIGHT)])

    def _run_annealing_schedule(self, chains: C, theta: Floats, reference: Floats, schedule: Floats) -> Floats:
        """Sweep at each step of `schedule` but the ends. Return each chain's accumulated log importance weight."""
        log_weights = np.zeros(chains.get_states().shape[1])
        for index, (current, following) in enumerate(itertools.pairwise(schedule)):
            self.run_sweeps(chains, min(index, 1))
            totals = self.compute_totals(chains)
            gap = (theta[:, None] * totals[:-1]).sum(axis=0) - self._compute_log_density(chains.get_states(), reference)
            log_weights += (following[0] - current[0]) * gap + (following[1] - current[1]) * totals[-1]
            fields = (1 - following[0]) * reference if following[0] < 1 else None
            chains.set_score(following[0] * theta, following[1], fields)
        return log_weights

    def _compute_log_density(self, values: Values, reference: Floats) -> Floats:
        return np.asarray(reference.take(self.offsets[:, None] + values).sum(axis=0))

    def _compute_log_responsibility(self, values: Values, references: Floats, mode: int) -> Floats:
        densities = np.array([self._compute_log_density(values, reference) for reference in references])
        return np.asarray(densities[mode] - np.logaddexp.reduce(densities))
