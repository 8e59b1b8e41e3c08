"""Cubes that are merged into one factor count as they do alone."""

import itertools

import numpy as np
import pytest

from fomaxent.core.logic import Apply, Atom, Count, Individual, make_and, make_literal
from fomaxent.core.problem import Sort, Symbol, Vocabulary
from fomaxent.grounding.cubes import merge_cubes
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.limits import Budget
from fomaxent.grounding.tabulation import build_factor_graph

VOCABULARY = Vocabulary({"D": Sort("D", 3)}, {"p": Symbol("p", ("D",)), "q": Symbol("q"), "c": Symbol("c", (), "D")})
ITEMS = [*(Atom("p", (Individual("D", index),)) for index in range(3)), Atom("q", ()), Apply("c", ())]


@pytest.mark.parametrize("seed", range(20))
def test_merged_cubes_have_the_counts_of_separate_ones(seed):
    rng, entries = np.random.default_rng(seed), EntryIndex(VOCABULARY, {})
    known = rng.choice(entries.open_entries, seed % 4, replace=False)
    entries.fix_values(known, rng.integers(2, size=len(known)))
    counts = []
    for is_repeating in (False, False, True):
        scope = [ITEMS[index] for index in rng.choice(len(ITEMS), 4 - is_repeating, replace=is_repeating)]
        cells = itertools.product(*(VOCABULARY.list_values(item.symbol) for item in scope))
        counts += [
            Count((), make_and(map(make_literal, scope, cell, strict=True)))
            for cell in cells
            if rng.random() < (0.7, 0.3)[seed % 2]
        ]
    counts += counts[:2]
    sizes = entries.cardinalities
    states = np.indices(sizes).reshape(len(sizes), -1)
    expected = [build_factor_graph(entries, (), [count]).count_features(states)[0] for count in counts]
    assert merge_cubes(entries, counts, Budget())[0]
    assert np.array_equal(build_factor_graph(entries, (), counts).count_features(states), expected)
