"""The interface of an MCMC transition kernel, which runs a batch of independent chains.

A batch depends on its arguments alone, so it gives the same worlds wherever it runs.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fomaxent.core.deadline import check_deadline
from fomaxent.core.world_space import Floats
from fomaxent.engines.sample.arrays import Values, repeat_states
from fomaxent.engines.sample.moves import Chains, Move


class ChainTrace(NamedTuple):
    """Quantities by chains: the means over the second quarter of a run, over its last, and over its last half."""

    early: Floats
    late: Floats
    mean: Floats
    variance: Floats

    @staticmethod
    def from_series(series: Floats) -> ChainTrace:
        """From quantities by snapshots by chains."""
        third = series.shape[1] // 3
        kept = series[:, third:]
        return ChainTrace(
            series[:, :third].mean(axis=1), kept[:, third:].mean(axis=1), kept.mean(axis=1), kept.var(axis=1)
        )

    @staticmethod
    def concatenate_traces(traces: Sequence[ChainTrace]) -> ChainTrace:
        return ChainTrace(*(np.concatenate(parts, axis=1) for parts in zip(*traces, strict=True)))


@dataclass(frozen=True, eq=False)
class ChainBatch:
    """Snapshots of a run after its first quarter. The first third of them serves only to test the others."""

    worlds: Values  # variables by snapshots by chains
    features: Floats  # features by snapshots (the last two thirds) by chains
    trace: ChainTrace  # of the features, then of how often each kind of atom holds
    log_weights: Floats  # by chain; equal, unless the chains were annealed
    seed: Sequence[int]
    mode: int = 0  # the reference that they were annealed from
    infeasible_count: int = 0  # annealed chains that ended in no possible world


def count_snapshots(sweeps: int) -> int:
    """How many worlds each chain keeps from each quarter of its run."""
    return min(8, sweeps // 4)


class TransitionKernel[C: Chains](ABC):
    """A transition rule that leaves p(w) ∝ exp(θ · f(w)) invariant on the possible worlds, for any θ."""

    moves: Sequence[Move[C]]  # of one sweep
    chain_count: int  # in one batch
    world_bytes: int
    seconds_per_step: float  # the units of `Move.estimate_work`
    seconds_per_cost: float
    snapshot_cost = 0.0  # in each sweep, besides that of the moves

    @abstractmethod
    def get_max_changes(self) -> Any:
        """Return a sparse array of variables by features: the most that changing the variable changes the feature."""

    @abstractmethod
    def initialize_chains(self, states: Values, theta: Floats, rng: np.random.Generator) -> C: ...

    @abstractmethod
    def compute_totals(self, chains: C) -> Floats:
        """Return the features and then the number of violated facts, by chain."""

    def compute_monitors(self, values: Values) -> Floats:
        """Return the quantities, besides the features, on which the chains must agree."""
        return np.zeros((0, values.shape[1]))

    def estimate_sweep_work(self) -> tuple[float, float]:
        """Return the expected seconds of one sweep: those that all the chains share, and those for each chain."""
        steps, cost = 1.0, self.snapshot_cost
        for move in self.moves:
            move_steps, move_cost = move.estimate_work()
            steps, cost = steps + move.probability * move_steps, cost + move.probability * move_cost
        return steps * self.seconds_per_step, cost * self.seconds_per_cost

    def estimate_sweep_seconds(self) -> float:
        """For one batch."""
        shared, each = self.estimate_sweep_work()
        return float(shared + each * self.chain_count)

    def run_sweeps(self, chains: C, count: int = 1) -> None:
        with np.errstate(over="ignore", under="ignore"):
            for _ in range(count):
                for move in self.moves:
                    if move.probability == 1 or chains.rng.random() < move.probability:
                        check_deadline()
                        move.apply_move(chains)

    def run_chains(self, theta: Floats, starts: Values, sweeps: int, seed: Sequence[int]) -> ChainBatch:
        """Chains from the starting worlds, under p(w) ∝ exp(θ · f(w)) on the possible worlds."""
        rng = np.random.default_rng(seed)
        chains = self.initialize_chains(repeat_states(rng.permutation(starts, axis=1), self.chain_count), theta, rng)
        self.run_sweeps(chains, sweeps // 4)
        return ChainBatch(*self._record_snapshots(chains, sweeps, sweeps // 4), np.zeros(self.chain_count), seed)

    def _record_snapshots(self, chains: C, sweeps: int, quarter: int) -> tuple[Values, Floats, ChainTrace]:
        """Run three quarters of this length."""
        each = count_snapshots(sweeps)
        worlds, series = [], []
        for _ in range(3 * each):
            self.run_sweeps(chains, quarter // each)
            worlds.append(chains.get_states())
            series.append(np.concatenate([self.compute_totals(chains)[:-1], self.compute_monitors(worlds[-1])]))
        stacked = np.stack(series, axis=1)
        features = stacked[: len(chains.weights) - 1, each:].copy()
        return np.stack(worlds, axis=1), features, ChainTrace.from_series(stacked)
