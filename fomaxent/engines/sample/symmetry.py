"""The symmetry of a problem under permutations of the individuals that it never mentions."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fomaxent.core.index_arrays import expand_ranges, find_unique_rows
from fomaxent.core.logic import Count, Individual, Member, Node, Term, list_individuals, substitute_terms, walk_tree
from fomaxent.core.problem import Symbol, Vocabulary
from fomaxent.core.world_space import Indices, World


class SymbolVariables(NamedTuple):
    """The variables that are entries of one symbol."""

    symbol: Symbol
    indices: Indices
    arguments: Indices  # variables by arity


def find_exchangeable(nodes: Sequence[Node], fixed: set[Individual]) -> list[Individual]:
    return [individual for individual in list_individuals(*nodes) if individual not in fixed]


def find_mentioned(nodes: Iterable[Node], vocabulary: Vocabulary) -> set[Individual]:
    return {individual for node in nodes for individual in vocabulary.iter_named(node)}


def compute_orbits(
    variables: Sequence[SymbolVariables], sizes: Indices, values: Indices, fixed: set[Individual]
) -> Indices:
    """Return a number for each of `values`, which it shares with its images under the permutations.

    `values` has the variables' ranges one after another, and `sizes` their lengths.
    """
    orbits, offsets, orbit_count = np.zeros(len(values), np.intp), np.cumsum(sizes) - sizes, 0
    for symbol, indices, arguments in variables:
        owners, value_indices = expand_ranges(offsets[indices], sizes[indices])
        columns, sorts = [*arguments[owners].T, values[value_indices]], (*symbol.arguments, symbol.result)
        keys = []
        for axis, sort in enumerate(sorts):
            # An exchangeable individual is known only by the first column that holds it.
            key = np.full(len(owners), ~axis)
            for earlier in reversed(range(axis)):
                key[(columns[earlier] == columns[axis]) & (sorts[earlier] == sort)] = ~earlier
            is_fixed = np.isin(columns[axis], [each.index for each in fixed if each.sort == sort]) | (sort is None)
            keys.append(np.where(is_fixed, columns[axis], key))
        representatives, ranks = find_unique_rows(keys, len(owners))
        orbits[value_indices] = orbit_count + ranks
        orbit_count += len(representatives)
    return orbits


def list_images(
    counts: Sequence[Count], vocabulary: Vocabulary, fixed: set[Individual], max_count: int
) -> list[list[Count]]:
    """The counts under each way of renaming their interchangeable individuals, or under `max_count` random ways."""
    tables = (part for count in counts for part in walk_tree(count) if isinstance(part, Member))
    fixed = fixed | find_mentioned(tables, vocabulary)
    by_sort: dict[str, list[Individual]] = {}
    for individual in find_exchangeable(counts, fixed):
        by_sort.setdefault(individual.sort, []).append(individual)
    pools = []
    for sort, named in by_sort.items():
        free = (index for index in range(vocabulary.sorts[sort].size) if Individual(sort, index) not in fixed)
        pools.append((list(itertools.islice(free, max_count + len(named))), len(named)))
    permutations: Iterable[Sequence[Sequence[int]]]
    if math.prod(math.perm(len(pool), size) for pool, size in pools) <= max_count:
        permutations = itertools.product(*(itertools.permutations(pool, size) for pool, size in pools))
    else:
        rng = np.random.default_rng(0)
        permutations = (
            [rng.choice(pool, size, replace=False).tolist() for pool, size in pools] for _ in range(max_count)
        )
    old = list(itertools.chain.from_iterable(by_sort.values()))
    result = []
    for permutation in permutations:
        renaming: dict[Term, Term] = {
            element: Individual(element.sort, index)
            for element, index in zip(old, itertools.chain(*permutation), strict=True)
        }
        result.append([Count(count.variables, substitute_terms(count.body, renaming)) for count in counts])
    return result


def permute_world(world: World, vocabulary: Vocabulary, fixed: set[Individual], rng: np.random.Generator) -> World:
    """The world with its interchangeable individuals permuted at random, which leaves its probability as it is."""
    new: dict[str, Indices] = {}
    for symbol in vocabulary.symbols.values():
        for sort in (*symbol.arguments, symbol.result):
            if sort is not None and sort not in new:
                new[sort] = np.arange(vocabulary.sorts[sort].size)
                free = np.delete(new[sort], [element.index for element in fixed if element.sort == sort])
                new[sort][free] = rng.permutation(free)
    result = {}
    for name, symbol in vocabulary.symbols.items():
        array = world[name][np.ix_(*(np.argsort(new[sort]) for sort in symbol.arguments))]
        result[name] = np.asarray(array if symbol.result is None else new[symbol.result][array])
    return result
