import pytest

import fomaxent
from fomaxent.core.options import Options
from fomaxent.grounding.block_grounding import ground_blocks
from fomaxent.model.block_groups import find_block_groups

CHAIN = """
domain Day = 1..4
domain Level = 1..3
predicate rain(Day), wet(Day)
function wind(Day): Level
forall d, e where e = d + 1: P(rain(e) | rain(d)) = 0.7 and P(rain(e) | not rain(d)) in [0.1, d / 10]
forall d: P(wet(d) | rain(d)) = 0.9 and P(not wet(d) | not rain(d)) = 1 and P(wet(d) | rain(d)) <= 0.95
forall d, v where v < 3: P(wind(d) = v | wet(d)) = v / 10
forall d, v: P(wind(d) = v | not wet(d)) = v / 6
? rain(4) | wind(2) = 3
? wet(1)
"""


def test_families_with_disjoint_conditions_share_a_block():
    base = fomaxent.parse(CHAIN)
    problem, _ = ground_blocks(base.base, *next(find_block_groups(base.base, Options(solver="scaling"))))
    assert sorted(block.instances.shape for block in problem.beliefs) == [(3, 2, 1), (4, 1, 1), (4, 2, 1), (4, 2, 3)]
    actual, expected = ([x.value for x in base.solve(solver=solver).answers()] for solver in ("scaling", "newton"))
    assert actual == pytest.approx(expected, rel=1e-9, abs=0)
