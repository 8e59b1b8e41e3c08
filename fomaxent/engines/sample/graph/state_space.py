"""The states of a problem that is grounded as a `FactorGraph`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import expand_ranges
from fomaxent.core.logic import TRUE, Count, Formula
from fomaxent.core.world_space import CountingProblem, Floats, Indices, Mask, World
from fomaxent.engines.sample.arrays import Values, evaluate_in_batches
from fomaxent.engines.sample.dependencies import MIN_BARRIER
from fomaxent.engines.sample.graph.kernel import GraphKernel
from fomaxent.engines.sample.graph.polynomial import Polynomial
from fomaxent.engines.sample.starts import StartGoals, find_starting_states
from fomaxent.engines.sample.state_space import CountEvaluator, StateSpace
from fomaxent.engines.sample.symmetry import SymbolVariables, compute_orbits
from fomaxent.grounding import sat
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.factor_graph import FactorGraph
from fomaxent.grounding.graph_cnf import GraphCnf
from fomaxent.grounding.tabulation import build_factor_graph

_DISPERSED_STARTS, _MAX_STARTS = 16, 64
_MAX_CELLS = 20_000_000  # factors times worlds, evaluated at once


def _list_variables(entries: EntryIndex) -> list[SymbolVariables]:
    groups = []
    for name, span in entries.slices.items():
        codes, symbol = entries.codes[span], entries.vocabulary.symbols[name]
        groups.append(SymbolVariables(symbol, codes[codes >= 0], entries.list_arguments(name)[codes >= 0]))
    return groups


def find_graph_starts(
    graph: FactorGraph, polynomial: Polynomial, theta: Floats, rng: np.random.Generator, max_count: int = _MAX_STARTS
) -> tuple[Values, Mask]:
    """Return starting states, and by variable, gates included, whether it has a value that matters and that none has.

    A chain may be unable to reach a value of a hard-constrained variable, or of a heavily weighted gate.
    """
    is_heavy = polynomial.dependencies.compute_barriers(theta)[polynomial.first_gate_row :] >= MIN_BARRIER
    is_required = np.append(np.zeros(len(polynomial.sizes), bool), is_heavy)
    for group in graph.constraints:
        is_required[group.scopes] = True
    owners = np.arange(len(is_required)).repeat(graph.cardinalities)
    offsets = graph.value_offsets[:-1]

    def encode_goals() -> tuple[GraphCnf, Indices]:
        cnf = GraphCnf(graph)
        return cnf, cnf.literals

    goals = StartGoals(
        is_required[owners], encode_goals, lambda state: offsets + graph.complete_states(state[:, None])[:, 0]
    )
    has_facts = bool(graph.constraints) or graph.has_conflict
    states, is_uncovered = find_starting_states(
        _list_variables(graph.entries), polynomial.sizes, has_facts, goals, rng, _DISPERSED_STARTS, max_count
    )
    return states, np.bincount(owners, is_uncovered, len(is_required)) > 0


def compile_ground_counts(entries: EntryIndex, counts: Sequence[Count], sums: Any) -> CountEvaluator:
    graph = build_factor_graph(entries, (), counts)
    size = sum(len(group.scopes) for group in graph.factors) + sum(len(layer.variables) for layer in graph.gates)
    step = max(1, _MAX_CELLS // (size + len(graph.cardinalities) + 1))

    def evaluate_sums(worlds: Values) -> Floats:
        totals: Floats = sums @ graph.count_features(graph.complete_states(worlds))
        return totals

    return lambda worlds, _: evaluate_in_batches(evaluate_sums, worlds, step)


class GraphStateSpace(StateSpace):
    """A problem as a factor graph. `prior` holds the weights by which its moves and starts are chosen."""

    def __init__(self, job: CountingProblem, seed: Sequence[int], graph: FactorGraph, prior: Floats) -> None:
        super().__init__(job, seed)
        self.graph, self._prior, self.closed = graph, prior, graph.entries.closed

    @cached_property
    def _polynomial(self) -> Polynomial:
        return Polynomial(self.graph)

    @cached_property
    def kernel(self) -> GraphKernel:
        polynomial = self._polynomial
        values = expand_ranges(0 * polynomial.sizes, polynomial.sizes)[1]
        orbits = compute_orbits(_list_variables(self.graph.entries), polynomial.sizes, values, self.fixed)
        return GraphKernel(polynomial, self._prior, orbits)

    @cached_property
    def starts(self) -> Values:
        rng = np.random.default_rng(self.seed)
        values, is_uncovered = find_graph_starts(self.graph, self._polynomial, self._prior, rng)
        if is_uncovered.any():
            raise DeclinedError(
                f"{is_uncovered.sum():,} constrained atoms or heavily weighted ground sentences have a value in which "
                f"no chain starts; the limit is {_MAX_STARTS} starting worlds",
                fix="use a smaller domain",
            )
        return values

    def find_world(self, formula: Formula, conflicts: int = sat.MAX_CONFLICTS) -> Values | None:
        cnf = GraphCnf(self.graph)
        cnf.add_graph(build_factor_graph(self.graph.entries, [formula], ()))
        model = sat.solve_clauses(cnf.clauses, conflicts)
        return None if model is None else cnf.decode_model(model)[:, None]

    def has_worlds(self) -> bool:
        return not self.graph.has_conflict and (not self.graph.constraints or self.may_hold(TRUE))

    def compile_counts(self, counts: Sequence[Count], sums: Any) -> CountEvaluator:
        return compile_ground_counts(self.graph.entries, counts, sums)

    def decode_worlds(self, values: Values, rng: np.random.Generator) -> list[World]:
        return [self.graph.entries.to_world(state) for state in values.T]
