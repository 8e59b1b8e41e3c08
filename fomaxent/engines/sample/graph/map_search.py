"""The most probable state of a factor graph: exact on its narrow components, and by simulated annealing on the rest."""

import math

import numpy as np

from fomaxent.core.errors import InconsistentError
from fomaxent.core.options import Options
from fomaxent.core.world_space import Floats, Mask
from fomaxent.engines.compile.dense import decode_map_state
from fomaxent.engines.sample.arrays import Values, repeat_states
from fomaxent.engines.sample.budget import WorkBudget, open_budget
from fomaxent.engines.sample.graph.kernel import GraphKernel
from fomaxent.engines.sample.graph.narrow_components import iter_component_trees
from fomaxent.engines.sample.graph.polynomial import Polynomial
from fomaxent.engines.sample.graph.state_space import find_graph_starts
from fomaxent.grounding.factor_graph import FactorGraph
from fomaxent.grounding.graph_structure import label_components

_SEARCH_SECONDS, _MIN_SEARCH_SWEEPS, _MAX_SEARCH_SWEEPS = 4.0, 32, 1024
_FIRST_INVERSE_TEMPERATURE, _LAST_INVERSE_TEMPERATURE = 0.3, 30.0
_GREEDY_INVERSE_TEMPERATURE, _GREEDY_SWEEPS = 1e4, 4


def find_map_state(graph: FactorGraph, theta: Floats, options: Options) -> tuple[Values, bool]:
    """Return the best state that was found at the weights `theta`, and whether it is proven to be the best."""
    is_pending = np.ones(len(graph.entries.open_entries), bool)
    state = np.zeros(len(is_pending), np.int64)
    for is_solved, tree in iter_component_trees(graph, is_pending.copy(), options):
        best, log_weight = decode_map_state(tree.tree, tree.build_log_tables(theta))
        if log_weight == -math.inf:
            raise InconsistentError("no world meets the facts")
        np.copyto(state, best[: len(state)], where=is_solved)
        is_pending[is_solved] = False
    if is_pending.any():
        with open_budget("searching for the most probable world", options) as budget:
            np.copyto(state, _search_map_state(graph, theta, is_pending, budget, options.seed), where=is_pending)
    return state, not is_pending.any()


def _search_map_state(graph: FactorGraph, theta: Floats, is_active: Mask, budget: WorkBudget, seed: int) -> Values:
    """Simulated annealing within the possible states. Each component takes its values from its best chain."""
    polynomial, rng, labels = Polynomial(graph), np.random.default_rng((seed, 6)), label_components(graph)
    kernel = GraphKernel(polynomial, _LAST_INVERSE_TEMPERATURE * theta / 10, None, is_active)
    starts = repeat_states(find_graph_starts(graph, polynomial, theta, rng, kernel.chain_count)[0], kernel.chain_count)
    sweeps = int(np.clip(_SEARCH_SECONDS / kernel.estimate_sweep_seconds(), _MIN_SEARCH_SWEEPS, _MAX_SEARCH_SWEEPS))
    budget.charge_work("search", sweeps * kernel.estimate_sweep_seconds())
    stages = [(beta, sweeps // 16) for beta in np.geomspace(_FIRST_INVERSE_TEMPERATURE, _LAST_INVERSE_TEMPERATURE, 16)]
    values = starts
    for beta, length in (*stages, (_GREEDY_INVERSE_TEMPERATURE, _GREEDY_SWEEPS)):
        budget.show_progress(f"temperature {1 / beta:.2g}")
        chains = kernel.initialize_chains(values, beta * theta, rng)
        kernel.run_sweeps(chains, length)
        values = chains.get_states()
    # The starts compete too: a narrow mode that holds one of them can be lost at the first temperatures.
    candidates = np.hstack([values, starts])
    scores = polynomial.score_components(candidates, theta, labels)
    best: Values = candidates[np.arange(len(candidates)), scores.argmax(axis=1)[labels[: len(candidates)]]]
    return best
