"""The moves of one sweep on a circuit: single-site updates, then swaps and blocks where those may be frozen."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from fomaxent.core.deadline import iterate_with_deadline
from fomaxent.core.union_find import find_components
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.sample.arrays import Values, build_incidence_matrix
from fomaxent.engines.sample.blocks import build_flip_blocks, draw_ring_pairs, find_tied_pairs
from fomaxent.engines.sample.circuit.moves import (
    MAX_READS,
    BarkerMove,
    CircuitChains,
    CircuitDependencies,
    ConfigurationalBiasMove,
    IndependenceMove,
    SwapMove,
    flatten_units,
)
from fomaxent.engines.sample.moves import Move
from fomaxent.grounding import AndGate, BooleanCircuit, Grounding, ThresholdGate
from fomaxent.grounding.cnf import Cnf
from fomaxent.grounding.sat import enumerate_models

Unit = Sequence[int]

MAX_NARROW_SUPPORT = 6  # a formula that reads more variables may hold in few assignments that no flip leads between
_SMALL_BLOCK = 10
_MAX_BLOCK = 256
_MAX_SOLUTIONS = 30_000  # solutions of all the components together
_MAX_LISTED, _LISTED_CONFLICTS = 2048, 30_000  # for one component
_LISTED_CLAUSES = 2_000_000  # clauses times solutions
_FEW_SOLUTIONS = 16
_SWAPS_PER_VARIABLE = 3


def build_move_schedule(
    dependencies: CircuitDependencies, grounding: Grounding, prior: Floats, is_stratum: bool
) -> list[Move[CircuitChains]]:
    """`prior` holds the weights by which blocks are chosen."""
    bit_circuit, circuit, rng = dependencies.circuit, grounding.circuit, np.random.default_rng(0)
    singles = [[variable] for variable in range(len(bit_circuit.sizes))]
    # Hubs are updated last, so that the other variables first adapt to a hub's starting value.
    hubs = set(find_hubs(dependencies, circuit))
    stages = ([unit for unit in singles if (unit[0] in hubs) == is_hub] for is_hub in (False, True))
    moves: list[Move[CircuitChains]] = [
        BarkerMove(dependencies, units) for stage in stages for units in _colour_units(dependencies, stage)
    ]
    moves += _build_block_moves(dependencies, BarkerMove, _find_heavy_blocks(dependencies, prior, hubs), 2)
    # A stratum is built for each split, so it omits the costly block moves for facts that leave room for flips.
    rows = [i for i, fact in enumerate(grounding.facts) if not (is_stratum and _has_slack(circuit, fact))]
    if not rows:
        return moves
    literals = [grounding.facts[i] for i in rows]
    facts = dependencies.fact_variables[np.array(rows)]
    supports = np.split(facts.indices, facts.indptr[1:-1])
    linked = _find_linked_variables(supports)
    solutions: dict[int, Values] = {}
    for component, members in linked:
        listed = _enumerate_solutions(circuit, [literals[i] for i in members], component, _MAX_SOLUTIONS // len(linked))
        if listed is not None:
            solutions[component[0]] = listed
    jumps = [component for component, _ in linked if component[0] in solutions]
    moves += [IndependenceMove(dependencies, units, solutions) for units in _colour_units(dependencies, jumps)]
    # Where the weights favour a few of many solutions, most jumps are refused, and local moves are needed too.
    linked = [pair for pair in linked if pair[0][0] not in solutions or solutions[pair[0][0]].shape[1] > _FEW_SOLUTIONS]
    large = [component for component, _ in linked if len(component) > _SMALL_BLOCK]
    blocks: list[Unit] = [component for component, _ in linked if len(component) <= _SMALL_BLOCK]
    blocks += [block for component in large for block in _build_individual_blocks(component, circuit)]
    covered = {variable for block in blocks for variable in block}
    uncovered = [variable for component in large for variable in component if variable not in covered]
    blocks += _grow_neighbourhoods(uncovered, supports, facts.T.tocsr(), rng)
    # Longer than a rule about a few individuals, or about functions: such a fact often fixes a count.
    tight = [
        support
        for support in (supports[i] for _, members in linked for i in members)
        if len(support) > 3 or bit_circuit.sizes[support[0]] > 2
    ]
    swaps = [*_build_swaps(tight, circuit, rng), *_build_slice_swaps(tight, circuit, rng)]
    peers = np.array(sorted({variable for block in blocks for variable in block}), np.intp)
    moves += _build_block_moves(dependencies, SwapMove, swaps, 2)
    return moves + _build_block_moves(dependencies, partial(ConfigurationalBiasMove, peers=peers), blocks, 1)


def _build_block_moves(
    dependencies: CircuitDependencies,
    build_move: Callable[[CircuitDependencies, list[Unit]], Move[CircuitChains]],
    units: list[Unit],
    visits: int,
) -> list[Move[CircuitChains]]:
    """Return moves that reach each variable of `units` about `visits` times a sweep; none if they read too much."""
    if not units or dependencies.read_counts[variables := np.concatenate(units)].sum() > 2 * MAX_READS:
        return []
    moves = [build_move(dependencies, group) for group in _colour_units(dependencies, units)]
    probability = min(1.0, visits * len(set(variables)) / len(variables))
    for move in moves:
        move.probability = probability
    return moves


def _find_heavy_blocks(dependencies: CircuitDependencies, prior: Floats, hubs: set[int]) -> list[Unit]:
    """The atoms that narrow, heavily weighted terms tie. Wide terms are left to strata, and hubs too."""
    term_variables, is_atom = dependencies.variable_terms.T.tocsr(), dependencies.circuit.sizes == 2
    weights = dependencies.compute_term_weights(prior, 0) * (np.diff(term_variables.indptr) <= MAX_NARROW_SUPPORT)
    is_atom[list(hubs)] = False
    blocks = build_flip_blocks(find_tied_pairs(term_variables, weights, is_atom), is_atom)
    return [blocks.indices[start:stop].tolist() for start, stop in pairwise(blocks.indptr)]


def _enumerate_solutions(
    circuit: BooleanCircuit, facts: Sequence[int], variables: Sequence[int], max_count: int
) -> Values | None:
    """All the ways in which these variables meet these facts, which read no others; None if there are too many."""
    if len(facts) > _LISTED_CLAUSES // 200:
        return None
    own = BooleanCircuit(circuit.vocabulary, circuit.assignment)
    for variable in variables:
        own.get_variable(circuit.entries[variable])
    new = own.copy_from(circuit, facts)
    cnf = Cnf(Grounding(own, [new[fact] for fact in facts], ()))
    max_count = min(max(max_count, 8), _MAX_LISTED, _LISTED_CLAUSES // len(cnf.clauses))
    return enumerate_models(cnf, list(range(len(variables))), max_count, _LISTED_CONFLICTS)


def _has_slack(circuit: BooleanCircuit, literal: int) -> bool:
    """Whether `literal` is a wide disjunction, or a wide count with more than one allowed value."""
    gate = circuit.gates[abs(literal)]
    is_range = isinstance(gate, ThresholdGate) and (literal < 0 or gate.low < gate.high)
    return (is_range or (literal < 0 and isinstance(gate, AndGate))) and len(
        circuit.find_support([literal])
    ) > MAX_NARROW_SUPPORT


def find_hubs(dependencies: CircuitDependencies, circuit: BooleanCircuit) -> list[int]:
    """The variables of propositions and constants that more than `MAX_NARROW_SUPPORT` terms read."""
    term_counts = np.diff(dependencies.variable_terms.indptr)
    return [
        variable
        for variable in np.flatnonzero(term_counts > MAX_NARROW_SUPPORT).tolist()
        if not circuit.entries[variable][1]
    ]


def _find_linked_variables(supports: Sequence[Indices]) -> list[tuple[list[int], list[int]]]:
    """The sets of two or more variables that facts link, each with the indices of its facts."""
    groups = find_components(range(len(supports)), lambda index: supports[index].tolist())
    pairs = ((sorted({v for index in group for v in supports[index].tolist()}), group) for group in groups)
    return [pair for pair in pairs if len(pair[0]) > 1]


def _group_by_key(pairs: Iterable[tuple[object, int]]) -> list[list[int]]:
    groups = defaultdict(list)
    for key, variable in pairs:
        groups[key].append(variable)
    return list(groups.values())


def _colour_units(dependencies: CircuitDependencies, units: Sequence[Unit]) -> Iterator[list[Unit]]:
    """Groups of units that share no term."""
    if units:
        members, owners = flatten_units(units)
        matrix = build_incidence_matrix(owners, members, (len(units), len(dependencies.offsets)))
        for colour_class in iterate_with_deadline(dependencies.colour_units(matrix)):
            yield [units[index] for index in colour_class]


def _build_individual_blocks(variables: Unit, circuit: BooleanCircuit) -> list[Unit]:
    """For each individual, the entries that have it as an argument, ordered so that those about a pair are adjacent."""
    symbols, entries = circuit.vocabulary.symbols, circuit.entries
    blocks = _group_by_key(
        (individual, variable)
        for variable in sorted(variables, key=lambda v: (len(set(entries[v][1])), sorted(entries[v][1])))
        for individual in dict.fromkeys(zip(symbols[entries[variable][0]].arguments, entries[variable][1], strict=True))
    )
    return [block for block in blocks if 1 < len(block) <= _MAX_BLOCK]


def _grow_neighbourhoods(
    seeds: Unit, supports: Sequence[Indices], facts_of: Any, rng: np.random.Generator
) -> list[Unit]:
    """Small blocks, grown at random along the facts, until each seed is in two."""
    blocks: list[Unit] = []
    visits: defaultdict[int, int] = defaultdict(int)
    for min_visits, seed in ((min_visits, seed) for min_visits in (1, 2) for seed in seeds):
        if visits[seed] >= min_visits:
            continue
        block = [seed]
        for _ in range(3 * _SMALL_BLOCK):
            variable = block[rng.integers(len(block))]
            fact = facts_of.indices[rng.integers(facts_of.indptr[variable], facts_of.indptr[variable + 1])]
            block = list(dict.fromkeys([*block, *rng.permutation(supports[fact])[:MAX_NARROW_SUPPORT].tolist()]))
            if len(block) >= _SMALL_BLOCK - 2:
                break
        blocks.append(block)
        for variable in block:
            visits[variable] += 1
    return blocks


def _get_variable_kind(circuit: BooleanCircuit, variable: int) -> tuple[str, int]:
    return circuit.entries[variable][0], len(circuit.ranges[variable])


def _build_swaps(supports: Sequence[Indices], circuit: BooleanCircuit, rng: np.random.Generator) -> list[Unit]:
    """Pairs of like entries that one fact reads. Swapping them keeps a count, or a function one to one."""
    groups = [
        group
        for support in dict.fromkeys(tuple(support.tolist()) for support in supports)
        for group in _group_by_key((_get_variable_kind(circuit, variable), variable) for variable in support)
    ]
    if not groups:
        return []
    members, owners = flatten_units(2 * groups)  # two rings for each
    distinct = draw_ring_pairs(owners, members, rng).T.tolist()
    max_count = _SWAPS_PER_VARIABLE * len({variable for pair in distinct for variable in pair})
    return [distinct[i] for i in rng.permutation(len(distinct))[:max_count]]


def _build_slice_swaps(supports: Sequence[Indices], circuit: BooleanCircuit, rng: np.random.Generator) -> list[Unit]:
    """Pairs of rows, or of columns, of one relation. Swapping them keeps every row's count and every column's."""
    slices: defaultdict[tuple[object, int], dict[int, dict[tuple[int, ...], int]]] = defaultdict(dict)
    for variable in np.unique(np.concatenate([np.zeros(0, np.intp), *supports])).tolist():
        row = circuit.entries[variable][1]
        for axis in range(len(row)) if len(row) > 1 else ():
            slices[_get_variable_kind(circuit, variable), axis].setdefault(row[axis], {})[
                row[:axis] + row[axis + 1 :]
            ] = variable
    units: list[Unit] = []
    for along in slices.values():
        pairs = list(combinations(along.values(), 2))
        for first, second in (pairs[i] for i in rng.permutation(len(pairs))[: _SWAPS_PER_VARIABLE * len(along)]):
            if shared := [rest for rest in first if rest in second]:
                units.append([*(first[rest] for rest in shared), *(second[rest] for rest in reversed(shared))])
    return units
