"""Overdispersed starting states for the chains."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from pysat.solvers import Solver

from fomaxent.core.errors import InconsistentError
from fomaxent.core.world_space import Indices, Mask
from fomaxent.engines.sample.arrays import Values, select_value_type
from fomaxent.engines.sample.symmetry import SymbolVariables
from fomaxent.grounding.cnf import ClauseBuilder
from fomaxent.grounding.sat import BudgetedSat, UndecidedError

_DENSITIES = (0.0, 1.0, 0.5, 0.1, 0.9, 0.25, 0.75, 0.02)
_ASSUMED_COUNT = 8  # variables of a start that are set outright, since a solver follows preferences only so far
_MAX_GOAL_SEARCHES = 1000
_MIN_STARTS = 12  # with fewer, a solver that reaches its limit causes a refusal


class StartGoals(NamedTuple):
    """Conditions that a chain may be unable to reach, so that each should hold in some start."""

    is_required: Mask  # by goal
    encode: Callable[[], tuple[ClauseBuilder, Indices]]  # returns the facts' clauses, and each goal's literal
    find_covered: Callable[[Values], Indices]  # the goals for which one state makes a start of their own needless


def _draw_dispersed_state(sizes: Indices, symbols: Indices, rng: np.random.Generator, index: int) -> Values:
    """Draw independent values at a density that depends on `index` and, if that is odd, on each variable's symbol."""
    symbol_count = symbols.max(initial=-1) + 1
    densities = rng.choice(_DENSITIES, symbol_count) if index % 2 else _DENSITIES[index // 2 % len(_DENSITIES)]
    density = np.broadcast_to(densities, symbol_count)[symbols]
    draws = rng.random(len(sizes))
    # A function leans towards one value as a predicate leans towards true or false.
    favourite = np.where(draws < abs(2 * density - 1), rng.random(symbol_count)[symbols], rng.random(len(sizes)))
    values: Values = np.where(sizes == 2, draws < density, favourite * sizes)
    return values.astype(select_value_type(sizes))


def find_starting_states(
    variables: Sequence[SymbolVariables],
    sizes: Indices,
    has_facts: bool,
    goals: StartGoals,
    rng: np.random.Generator,
    dispersed_count: int,
    max_count: int,
) -> tuple[Values, Mask]:
    """Return possible states from nearly empty to nearly full, then some for goals; and the goals left uncovered."""
    symbols, is_uncovered = np.zeros(len(sizes), np.intp), goals.is_required.copy()
    for number, group in enumerate(variables):
        symbols[group.indices] = number
    targets = [_draw_dispersed_state(sizes, symbols, rng, index) for index in range(min(dispersed_count, max_count))]
    states: list[Values] = []

    def add_state(state: Values) -> None:
        states.append(state)
        if is_uncovered.any():
            is_uncovered[goals.find_covered(state)] = False

    for target in () if has_facts else targets:
        add_state(target)
    if has_facts or is_uncovered.any():
        (cnf, literals), search = goals.encode(), BudgetedSat()
        with Solver(name="minisat22", bootstrap_with=cnf.clauses) as solver:

            def add_solution(target: Values, goal_literals: list[int]) -> None:
                """Add a state near `target` with the first literal, and preferably the others, if there is one."""
                preferred = cnf.encode_state(target)
                solver.set_phases([*preferred, *goal_literals])
                search.remaining_conflicts += len(target) // 50  # one pass of propagation is not search
                assumed = [preferred[index] for index in rng.permutation(len(preferred))[:_ASSUMED_COUNT]]
                while not (found := search.is_satisfiable(solver, goal_literals[:1] + assumed)) and assumed:
                    del assumed[len(assumed) // 2 :]
                if found:
                    add_state(cnf.decode_model(solver.get_model()).astype(target.dtype))

            try:
                for target in targets if has_facts else ():
                    add_solution(target, [])
                for _ in range(_MAX_GOAL_SEARCHES):
                    if not is_uncovered.any() or not 0 < len(states) < max_count:
                        break
                    pending = rng.permutation(np.flatnonzero(is_uncovered))
                    add_solution(_draw_dispersed_state(sizes, symbols, rng, len(states)), literals[pending].tolist())
                    is_uncovered[pending[0]] = False  # it holds in the new state, or it is impossible
            except UndecidedError:
                if len(states) < min(len(targets), _MIN_STARTS):
                    raise
    if not states:
        raise InconsistentError("no world meets the facts")
    return np.stack(states, axis=1), is_uncovered
