"""All single-variable marginals of a factor graph: exact on its narrow components, and by Gibbs sampling on the rest.

The run doubles in length until the intervals are narrow, and continues only on the components that are not finished.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from fomaxent.core.deadline import DeadlineExceededError, get_remaining_seconds
from fomaxent.core.errors import InconsistentError
from fomaxent.core.options import Options
from fomaxent.core.world_space import Floats, Mask
from fomaxent.engines.sample.arrays import Values, repeat_states
from fomaxent.engines.sample.batch_cache import MAX_SWEEPS
from fomaxent.engines.sample.budget import BudgetExhaustedError, WorkBudget, open_budget
from fomaxent.engines.sample.graph.kernel import GraphKernel
from fomaxent.engines.sample.graph.marginal_estimates import MarginalEstimates, MarginalEstimator
from fomaxent.engines.sample.graph.narrow_components import iter_component_trees
from fomaxent.engines.sample.graph.polynomial import Polynomial
from fomaxent.engines.sample.graph.state_space import find_graph_starts
from fomaxent.grounding.factor_graph import FactorGraph
from fomaxent.grounding.graph_structure import label_components

_MIN_CHAINS, _LARGE_GRAPH = 64, 400_000  # a graph of more variables gets fewer chains
_FIRST_SWEEPS, _MIN_SWEEPS = 16, 64  # of burn-in, and of a whole run
_STRAGGLER_SHARES = ((0.002, 0.0), (0.005, 3.0), (0.05, 12.0))  # this share of the rows may cost that many seconds


def compute_marginals(
    graph: FactorGraph, theta: Floats, options: Options, is_requested: Mask | None = None
) -> MarginalEstimates:
    """Return the marginals at the weights `theta`, for the open entries in the mask `is_requested`, or for all."""
    sizes = graph.cardinalities[: len(graph.entries.open_entries)]
    is_pending = np.ones(len(sizes), bool) if is_requested is None else is_requested.copy()
    value_count = int(sizes.sum())
    result = MarginalEstimates(np.zeros(value_count), np.zeros(value_count), np.zeros(value_count, bool))
    for is_solved, tree in iter_component_trees(graph, is_pending.copy(), options):
        calibration = tree.calibrate(theta)
        if calibration.log_z[0] == -math.inf:
            raise InconsistentError("no world meets the facts")
        values = np.flatnonzero(is_solved.repeat(sizes))
        result.probabilities[values] = np.exp(calibration.compute_log_marginals()[values])
        result.is_converged[values], is_pending[is_solved] = True, False
    if is_pending.any():
        with open_budget("estimating marginals", options) as budget:
            sampled = _sample_marginals(graph, theta, budget, options.precision, options.seed, is_pending)
        for target, source in zip(result, sampled, strict=True):
            np.copyto(target, source, where=is_pending.repeat(sizes))
    return result


def _continue_chains(
    kernel: GraphKernel, theta: Floats, sweeps: int, values: Values, seed: Sequence[int]
) -> tuple[Values, Floats]:
    """Return the states after `sweeps`, and each indicator row's mean conditional probability, by chain."""
    chains = kernel.initialize_chains(values, theta, np.random.default_rng(seed))
    chains.conditionals = chains.indicators[: kernel.polynomial.first_gate_row].copy()
    sums, active = np.zeros(chains.conditionals.shape), kernel.active_rows
    for _ in range(sweeps):
        kernel.run_sweeps(chains)
        sums[active] += chains.conditionals[active]
    return chains.get_states(), (sums / sweeps).astype(np.float32)


def _sample_marginals(
    graph: FactorGraph, theta: Floats, budget: WorkBudget, precision: float, seed: int, is_requested: Mask
) -> MarginalEstimates:
    """Sample the components of `graph`, at the weights `theta`, that hold a variable in the mask `is_requested`."""
    polynomial, labels = Polynomial(graph), label_components(graph)[: len(is_requested)]
    is_active = np.isin(labels, labels[is_requested])
    kernel = GraphKernel(polynomial, theta, None, is_active)
    batch_count = int(np.clip(_MIN_CHAINS // kernel.chain_count, 1, 2 if len(labels) > _LARGE_GRAPH else 4))
    chain_count = batch_count * kernel.chain_count
    starts, is_uncovered = find_graph_starts(graph, polynomial, theta, np.random.default_rng((seed, 5)), chain_count)
    states = np.hsplit(repeat_states(starts, chain_count), batch_count)
    estimator, late, length, spent = MarginalEstimator(polynomial, is_uncovered), None, 0, 0.0
    with suppress(DeadlineExceededError, BudgetExhaustedError):
        while length < MAX_SWEEPS:
            sweeps = max(length, _FIRST_SWEEPS)
            spent += batch_count * sweeps * kernel.estimate_sweep_seconds()
            budget.charge_work("marginals", spent)
            budget.show_progress(f"{is_active.sum():,} variables, {length + sweeps} sweeps")
            seeds = [(seed, 5, length, batch) for batch in range(batch_count)]
            batches = list(budget.pool.map(partial(_continue_chains, kernel, theta, sweeps), states, seeds))
            states, length = [state for state, _ in batches], length + sweeps
            early, late = late, np.hstack([means for _, means in batches])
            if early is None or length < _MIN_SWEEPS:
                continue
            is_pending = is_requested & estimator.update_estimates(early, late, length, is_active, precision)
            share = is_pending.sum() / max(1, is_requested.sum())
            is_limited = get_remaining_seconds() == math.inf and spent > 1
            if not share or (is_limited and any(share <= limit and spent > cost for limit, cost in _STRAGGLER_SHARES)):
                break
            is_needed = np.isin(labels, labels[is_pending])
            if is_needed.sum() < 0.8 * is_active.sum():
                is_active = is_needed
                kernel = GraphKernel(polynomial, theta, None, is_active)
    return estimator.result
