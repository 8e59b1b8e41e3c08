"""The search for phases of bit-set relations, and bounds on their weights, since their chains cannot be annealed."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr, expit

from fomaxent.core.world_space import Mask
from fomaxent.engines.sample.arrays import Values
from fomaxent.engines.sample.budget import WorkBudget
from fomaxent.engines.sample.diagnostics import MODE_GAP, DegeneratePhasesError, cluster_chains_by_mode
from fomaxent.engines.sample.relation.bit_relations import BitRelations
from fomaxent.engines.sample.relation.kernel import RelationKernel
from fomaxent.engines.sample.relation.moves import RelationChains
from fomaxent.engines.sample.transition_kernel import ChainTrace

PHASES_FIX = "state rates that are nearer to those of independent atoms, or use a smaller domain"
_SCOUT_SWEEPS, _MAX_SCOUT_ROUNDS, _REFERENCE_SWEEPS = 12, 5, 6
_PHASE_Z_SCORE = 6.0
_PHASE_SPREAD = 0.02  # of the counts within a phase, relative to their distance from those of the pilot chains
_NEGLIGIBLE_NATS = 30.0


class _Phase(NamedTuple):
    """Bounds on a phase's log weight: its score, plus the entropy of atoms given all the others, or given none."""

    lower: float
    upper: float
    description: str


def _compute_entropy(probabilities: Any) -> Any:
    return entr(probabilities) + entr(1 - probabilities)


def _iter_structured_worlds(size: int, rng: np.random.Generator) -> Iterator[tuple[str, Mask, Mask]]:
    """Yield a name, the individuals with every property, and the pairs in every relation."""
    ranks = rng.permutation(size)
    half, few = ranks < size // 2, ranks < max(3, size // 5)
    yield "empty", ranks < 0, np.zeros((size, size), bool)
    yield "complete", ranks >= 0, np.ones((size, size), bool)
    yield "bipartite", half, half[:, None] != half
    yield "tripartite", ranks % 3 == 0, ranks[:, None] % 3 != ranks % 3
    yield "two-clique", half, half[:, None] == half
    yield "single-clique", few, few[:, None] & few
    yield "hub", ~few, few[:, None] != few


def find_dominant_states(
    kernel: RelationKernel,
    pilots: RelationChains,
    encode_start: Callable[[Mask, Mask], Values],
    has_beliefs: bool,
    budget: WorkBudget,
) -> Values:
    """Return states of the phase that has all but a negligible part of the probability at the weights of `pilots`.

    Scout chains start in structured worlds. Those that do not join the pilot chains are in phases of their own.
    """
    theta, rng, pilot_count = pilots.weights[:-1], pilots.rng, pilots.relations.chain_count
    worlds = list(_iter_structured_worlds(kernel.size, rng))
    names = ["random"] * pilot_count + [name for name, *_ in worlds]
    starts = np.column_stack([pilots.get_states(), *(encode_start(*world) for _, *world in worlds)])
    chains = kernel.initialize_chains(starts, theta, rng)
    one_flip = math.sqrt(kernel.size) * kernel.get_max_changes().toarray().max(axis=0, initial=0)[:, None]
    for round_ in range(_MAX_SCOUT_ROUNDS):
        budget.show_progress(f"chains from structured worlds, {(round_ + 1) * _SCOUT_SWEEPS} sweeps")
        budget.charge_work((kernel, "scouts", round_), _SCOUT_SWEEPS * kernel.estimate_sweep_seconds())
        kernel.run_sweeps(chains, _SCOUT_SWEEPS - _REFERENCE_SWEEPS)
        series = []
        for _ in range(_REFERENCE_SWEEPS):  # of the pilots only, since counting in a dense scout is slow
            kernel.run_sweeps(chains)
            pilots = kernel.initialize_chains(chains.get_states()[:, :pilot_count], theta, rng)
            series.append(kernel.compute_totals(pilots)[:-1])
        totals, reference = kernel.compute_totals(chains)[:-1], np.hstack(series)
        gaps = _PHASE_Z_SCORE * reference.std(axis=1, keepdims=True) + one_flip
        gaps = gaps + _PHASE_SPREAD * np.abs(totals - reference.mean(axis=1, keepdims=True))
        groups = cluster_chains_by_mode(ChainTrace(totals, totals, totals, (gaps / MODE_GAP) ** 2), len(names))
        if len(groups) == 1:
            return chains.get_states()
        origins, scores = kernel.load_states(starts), theta @ totals
        phases = [_weigh_phase(kernel, origins, chains, i, name, scores[i]) for i, name in enumerate(names)]
        best = 0 if has_beliefs else int(np.argmax([phase.lower for phase in phases]))
        members = next(group for group in groups if best in group)
        margin = _NEGLIGIBLE_NATS + _PHASE_Z_SCORE * float((theta @ reference).std()) + kernel.size
        rivals = [
            each for i, each in enumerate(phases) if i not in members and each.upper > phases[best].lower - margin
        ]
        if not rivals:
            return chains.get_states()[:, members]
    rival = max(rivals, key=lambda phase: phase.lower)
    verdict = "outweighs" if rival.lower > phases[best].upper + margin else "may outweigh"
    subject = "these statistics lead to a degenerate mixture" if has_beliefs else "the model has several phases"
    raise DegeneratePhasesError(
        f"{subject}: the phase that chains reach from {rival.description} {verdict} the one that they reach from "
        f"{phases[best].description}, and no chain moves between them",
        fix=PHASES_FIX,
    )


def _weigh_phase(
    kernel: RelationKernel, origins: BitRelations, chains: RelationChains, chain: int, name: str, score: float
) -> _Phase:
    lower = upper = score
    worlds, densities = [each.decode_world(chain) for each in (origins, chains.relations)], []
    for move in kernel.moves:
        entropies = _compute_entropy(expit(move.coefficients @ chains.weights[:-1] @ move.sample_terms(chains, chain)))
        error = 0 if len(entropies) == move.atom_count else 3 * entropies.std() / math.sqrt(len(entropies))
        lower += move.atom_count * (entropies.mean() - error)
        arrays = (world[move.name] for world in worlds)
        start, end = ((a.diagonal() if a.ndim > move.is_open.ndim else a)[move.is_open] for a in arrays)
        upper += sum(part.size * _compute_entropy(part.mean()) for part in (end[start], end[~start]) if part.size)
        densities.append(f"{move.name} {end.mean():.2g}")
    return _Phase(lower, upper, f"{name} worlds (density of {', '.join(densities)})")
