"""Analyses that share one implementation give the same result on every kind of model and of query."""

import math

import pytest

import fomaxent

TWO_BELIEFS = "P(a | b) = {}\nP(b) = 0.3\nP(c | a) = 0.6"


@pytest.mark.parametrize("query", ["P(a) / P(c)", "P(a) - 2 * P(c | b)", "1 + P(a | c)"])
def test_sensitivity_of_arithmetic_equals_a_central_difference(query):
    low, high = (float(fomaxent.parse(TWO_BELIEFS.format(p)).solve().query(query)) for p in ("0.7999", "0.8001"))
    explanation = fomaxent.parse(TWO_BELIEFS.format("0.8")).solve().explain(query)
    (influence,) = (x for x in explanation.statements if x.line == 1)
    assert influence.sensitivity == pytest.approx((high - low) / 2e-4, rel=1e-5)


def test_sampled_gains_about_an_unnamed_target_match_the_exact_ones():
    base = fomaxent.parse("domain D = 3 including Ann\nconstant thief: D\npredicate seen(D)\nweight 2: seen(thief)")
    exact, sampled = (base.solve(engine=engine).ask("thief", ["seen(Ann)"]) for engine in ("auto", "sample"))
    assert exact.target_entropy == pytest.approx(math.log2(3))
    assert sampled.target_entropy == pytest.approx(exact.target_entropy, abs=0.01)
    low, high = sampled.candidates[0].interval
    assert low <= exact.candidates[0].gain <= high


@pytest.mark.parametrize("query", ["flies(x)", "P(flies(x) | not heavy(x))", "rain"])
def test_scores_by_query_match_the_vectorized_ones(tmp_path, monkeypatch, query):
    table = tmp_path / "rows.csv"
    table.write_text("bird,heavy,kind,rain\nyes,,Small,\nyes,yes,Large,no\n,no,,yes\nno,yes,Small,\n")
    model = fomaxent.parse(
        "domain Animal = 5\ndomain Kind = {Small, Large}\nfunction kind(Animal): Kind\n"
        "predicate rain, bird(Animal), flies(Animal), heavy(Animal)\nforall x: heavy(x) -> kind(x) = Large\n"
        "P(flies(x) | bird(x)) = 0.9\nP(flies(x) | kind(x) = Large) = 0.2\nP(rain) = 0.3"
    ).solve()
    expected = model.score(table, query)

    def decline_rows(*arguments):
        raise fomaxent.core.errors.DeclinedError("not local")

    monkeypatch.setattr("fomaxent.learning.row_answers._score_vectorized", decline_rows)
    actual = model.score(table, query)
    assert actual.statuses == expected.statuses
    assert actual.statuses[-1] == "impossible"
    assert actual.values == pytest.approx(expected.values, rel=1e-9, nan_ok=True)


def test_bounds_of_a_distribution_have_a_row_for_each_value():
    bounds = fomaxent.parse("domain D = 2\npredicate p(D)\nP(p(x)) = 0.25").bounds("count[x](p(x))")
    rows = bounds.to_json()["distribution"]
    assert {value: (row["lower"], row["upper"]) for value, row in rows.items()} == {
        "0": (0.5, 0.75),
        "1": (0, 0.5),
        "2": (0, 0.25),
    }
    assert str(bounds).splitlines()[0] == "0: [0.5, 0.75], maximum entropy 0.5625"
