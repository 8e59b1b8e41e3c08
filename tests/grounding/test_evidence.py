"""Facts that confine a predicate to listed rows."""

import pytest

import fomaxent
from fomaxent.grounding.evidence import split_facts
from fomaxent.lowering import lower_base


@pytest.mark.parametrize(
    ("consequent", "expected"),
    [
        ("(x = A and y = B) or (x = B and y = B)", {"r": {(0, 1), (1, 1)}}),
        ("(x = A and y = B) or x = B", {}),
        ("(x = A and y = B) or (x = B and y = B and p)", {}),
    ],
)
def test_rows_that_are_listed_as_equalities_close_the_predicate(consequent, expected):
    base = fomaxent.parse(f"domain D = {{A, B, C}}\nforall x, y: r(x, y) -> {consequent}").base
    assert split_facts(fact.formula for fact in lower_base(base).facts).closed == expected
