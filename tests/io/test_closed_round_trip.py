"""A closed predicate that is written as Markov logic is grounded as a closed one when it is read again."""

import itertools
import random

import pytest

import fomaxent
from fomaxent.grounding.evidence import split_facts
from fomaxent.pipeline.solving import lower_finite_base


def get_closed_rows(base):
    return split_facts(fact.formula for fact in lower_finite_base(base.base, "a test").facts).closed


@pytest.mark.parametrize(("arity", "row_count"), [(1, 1), (1, 2), (2, 1), (2, 2), (2, 6), (3, 2), (3, 5), (3, 15)])
def test_closed_rows_survive_markov_logic(arity, row_count, tmp_path):
    rows = random.Random(row_count).sample(list(itertools.product(range(3), repeat=arity)), row_count)
    atoms = [f"r({', '.join(f'N{index}' for index in row)})" for row in rows]
    base = fomaxent.parse("\n".join(["domain T = {N0, N1, N2}", "closed r", *atoms]))
    (tmp_path / "m.mln").write_text(base.solve().to_mln())
    assert get_closed_rows(fomaxent.load(tmp_path / "m.mln")) == {"r": frozenset(rows)}


@pytest.mark.parametrize(
    ("condition", "allowed_count"),
    [
        ("x = N0", 3),
        ("(x = N0 or x = N1) and (x = N0 -> y = N2)", 4),
        ("(x = N0 or x = N1) and (y = N0 or y = N2)", 4),
        ("x = N0 and (x = N1 -> y = N2)", 3),
        ("x = N0 and (x = N0 -> y = N1 or y = N2) and (x = N0 -> y = N2)", 1),
        ("x = N0 and (y = N1 or y = N2) or x = N1 and y = N1", 3),
    ],
)
def test_other_equalities_allow_their_own_rows(condition, allowed_count):
    base = fomaxent.parse(f"domain T = {{N0, N1, N2}}\nforall x, y: r(x, y) -> {condition}")
    assert base.count(exact=True, engine="enumerate").count == 2**allowed_count
