"""Marginals that are stated of sets of values, and counts that are the same in every world."""

import pytest

import fomaxent

HEADER = "domain D = {Red, Blue, Green, Pink}\nconstant c: D\nP(a) = 0.3\nindependent a, c\nweight 2: a and c = Red\n"


@pytest.mark.parametrize(
    "belief",
    ["P(c in {Red, Blue}) = 0.5", "P(c = Red or c = Blue) = 0.5", "P(c != Red and c != Blue) = 0.5"],
)
def test_a_set_of_values_completes_a_marginal(belief):
    model = fomaxent.parse(f"{HEADER}{belief}\nP(c = Blue) = 0.1\nP(c = Green) = 0.2").solve()
    assert model.query("a and c = Red").value == pytest.approx(0.3 * 0.4)
    assert model.query("a and c = Pink").value == pytest.approx(0.3 * 0.3)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [("forall y: y <= x", [4]), ("count[y](y < x) = 1", [2]), ("count[y](exists z: y < z and z < x) >= 1", [3, 4])],
)
def test_where_may_quantify_and_count(condition, expected):
    model = fomaxent.parse(f"domain D = 1..4\npredicate p(D)\nforall x where {condition}: P(p(x)) = 0.9").solve()
    assert [x for x in range(1, 5) if model.query(f"p({x})").value > 0.8] == expected


@pytest.mark.parametrize(
    "belief", ["P(b) = 0.25", "P(not b) = 0.75", "2 * P(b) + 0.5 = 1", "E([b]) = 0.25", "3 * P(b) = P(not b)"]
)
def test_any_linear_form_states_a_marginal(belief):
    model = fomaxent.parse(f"P(a) = 0.3\n{belief}\nindependent a, b\nweight 2: a and b").solve()
    assert model.query("a and b").value == pytest.approx(0.3 * 0.25)


def test_equations_that_leave_no_world_are_reported_as_a_conflict():
    with pytest.raises(fomaxent.InconsistentError):
        fomaxent.parse("P(a) = 0.3\nP(a) = P(b)\nP(a and c) = 0\nP(a and not c) = 0\nindependent a, b").solve()
