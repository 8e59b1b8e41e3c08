"""The orbits and the blocks that the ground kernels share."""

from collections import Counter

import numpy as np
import pytest

import fomaxent
from fomaxent.core.world_space import build_counting_problem
from fomaxent.engines.sample.blocks import draw_ring_pairs
from fomaxent.engines.sample.circuit.state_space import CircuitStateSpace
from fomaxent.engines.sample.graph.state_space import GraphStateSpace
from fomaxent.grounding.tabulation import ground_factor_graph
from fomaxent.lowering import lower_base


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        # For each truth value: r(Ann, Ann), r(Ann, x), r(x, Ann), r(x, x) and r(x, y).
        ("weight 1: r(x, y) and r(Ann, x)", 2 * [1, 3, 3, 3, 6]),
        # f(Ann) is Ann or another; f(x) is Ann, x or a third.
        ("function f(D): D\nweight 1: f(f(x)) = Ann", [1, 3, 3, 3, 6]),
    ],
)
def test_both_groundings_have_the_orbits_of_the_unnamed_individuals(line, expected):
    job = build_counting_problem(lower_base(fomaxent.parse(f"domain D = 4 including Ann\n{line}").base))
    prior = np.ones(len(job.features))
    for space in CircuitStateSpace(job, (0,), prior), GraphStateSpace(job, (0,), ground_factor_graph(job), prior):
        assert sorted(np.bincount(space.kernel.orbits)) == sorted(expected)


def test_a_ring_links_each_member_to_two_others_of_its_group():
    groups = np.repeat([0, 1, 2, 3], [1, 2, 3, 7])
    pairs = draw_ring_pairs(groups, np.arange(len(groups)), np.random.default_rng(0))
    assert (groups[pairs[0]] == groups[pairs[1]]).all()
    assert Counter(pairs.ravel().tolist()) == {1: 1, 2: 1} | dict.fromkeys(range(3, 13), 2)
