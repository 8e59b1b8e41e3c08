"""The vectorised scores against a query for each row, and against sums over all values."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest

import fomaxent
from fomaxent.core.csv_table import UNKNOWN
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import InputError, IntractableError
from fomaxent.learning import row_answers, row_model, row_network

BIRDS = """
domain Animal = 3 including Tweety
predicate bird(Animal), penguin(Animal), flies(Animal)
forall x: penguin(x) -> bird(x)
P(flies(x) | bird(x)) = 0.8
P(flies(x) | penguin(x)) = 0.1
"""
UNARY = """
domain Thing = 2 including Ann
domain Level = 1..3
predicate a(Thing), b(Thing), c(Thing), rain
function f(Thing): Level
"""


@pytest.fixture
def vectorised(monkeypatch):
    """Fails a test that would pass by the slow route, which it is compared with."""
    monkeypatch.setattr(row_answers, "_score_by_query", None)


def generate_frame(rng, columns, rows=12):
    return pd.DataFrame({name: [rng.choice([None, *values]) for _ in range(rows)] for name, values in columns.items()})


def score_by_queries(model, frame, event, subject, given="true"):
    """`event` is the inside of P(...) or E(...), with that letter first."""

    def format_literal(name, cell):
        term = name if name in ("rain", "dx", "fever", "cough") else f"{name}({subject})"
        return {True: term, False: f"not {term}"}[cell] if isinstance(cell, bool | np.bool_) else f"{term} = {cell}"

    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    conditions = (
        [given, *(format_literal(name, cell) for name, cell in row.items() if cell is not None)] for row in rows
    )
    values = [model.query(f"{event[0]}({event[2:]} | {' and '.join(parts)})").value for parts in conditions]
    return np.array(values, float)


def generate_formula(rng, subject):
    def draw_literal():
        atom = rng.choice([f"{name}({subject})" for name in "abc"] + [f"f({subject}) = 1", f"f({subject}) >= 2"])
        return rng.choice(["", "not "]) + atom

    return rng.choice(["{} or {}", "{} and {}", "{} <-> {}", "({} and {}) or {}"]).format(
        *(draw_literal() for _ in range(3))
    )


def generate_unary_base(rng):
    lines = [UNARY, f"weight {rng.randint(-3, 3)}: {generate_formula(rng, 'x')}", "P(rain) = 0.3"]
    extras = [
        f"forall x: a(x) and b(x) -> ({generate_formula(rng, 'x')})",
        f"not exists x: b(x) and not c(x) and ({generate_formula(rng, 'x')})",
        f"P(c(x) | a(x) or b(x)) = 0.{rng.randint(1, 9)}",
        f"E(f(x)) = 1.{rng.randint(2, 9)}",
        f"weight 2: x != Ann and ({generate_formula(rng, 'x')})",
        f"weight -1: {generate_formula(rng, 'Ann')}",
        "weight 0.5: f(x) = n and (n = 2 or c(x))",
        "observe b(Ann) or c(Ann)",
        "not a(Ann) or f(Ann) = 3",
    ]
    return "\n".join(lines + rng.sample(extras, 4))


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.usefixtures("vectorised")
def test_scores_equal_a_query_for_each_row(seed):
    rng = random.Random(seed)
    model = fomaxent.parse(generate_unary_base(rng)).solve(solver="newton")
    frame = generate_frame(rng, {"a": [True, False], "b": [True, False], "f": ["1", "2", "3"], "rain": [True, False]})
    subject = rng.choice(["x", "y2", "Ann"])
    event = rng.choice(
        [f"P c({subject})", f"P {generate_formula(rng, subject)}", f"E f({subject}) - 2 * [c({subject})]"]
    )
    given = rng.choice(["true", "rain", f"(c({subject}) or a({subject}))"])
    scores = model.score(frame, f"{event[0]}({event[2:]} | {given})", keep_target=True)
    expected = score_by_queries(model, frame, event, subject, given)
    np.testing.assert_allclose(scores.values[:, 0], expected, rtol=1e-9, atol=1e-12)
    impossible = np.isnan(score_by_queries(model, frame, "P true", subject))
    assert scores.impossible == [row + 1 for row in np.flatnonzero(impossible)]
    assert [status == "undefined" for status in scores.statuses] == list(np.isnan(expected) & ~impossible)


@pytest.mark.parametrize(
    ("line", "event", "subject"),
    [
        ("count[x](a(x)) = 1", "P c(x)", "x"),
        ("weight 2: a(x) and c(y)", "P c(x)", "x"),
        ("weight 2: a(x) and rain\nweight 1: c(x) and rain", "P c(x)", "x"),
        ("weight 2: a(x) and c(Ann)", "P c(Ann)", "Ann"),
        ("constant u: Thing\nP(c(u) | a(u)) = 0.9\nweight 1: a(x) and f(x) = 1", "P c(u)", "u"),
        ("constant u: Thing\nP(c(u) | a(u)) = 0.9\nnot c(Ann)", "P c(u)", "u"),
        ("constant u: Thing\nweight 2: c(x) and x = u\nweight 1: a(x) and c(x)", "P c(u)", "u"),
        ("constant u: Thing\nP(c(u) | a(u)) = 0.9", "P c(x)", "x"),
        ("constant u: Thing\nweight 3: u = Ann\nweight 2: c(Ann)", "P c(u)", "u"),
        ("weight 2: a(x) and c(x)", "E count[y](c(y))", "x"),
        ("weight 2: a(x) and c(x)", "P (exists y: c(y))", "x"),
        ("weight 2: a(x) and c(x)", "P c(x) and not c(Ann)", "x"),
    ],
)
@pytest.mark.parametrize("rows", [5, 25])  # fewer and more than the joint distribution has entries
def test_linked_individuals_are_scored_too(line, event, subject, rows):
    model = fomaxent.parse(UNARY + line).solve(solver="newton")
    frame = generate_frame(random.Random(0), {"a": [True, False], "f": ["1", "3"]}, rows)
    scores = model.score(frame, f"{event[0]}({event[2:]})")
    np.testing.assert_allclose(scores.values[:, 0], score_by_queries(model, frame, event, subject), rtol=1e-9)


@pytest.mark.usefixtures("vectorised")
def test_a_category_gets_a_column_for_each_value():
    text = """
    domain Disease = {Cold, Flu, Well}
    constant dx: Disease
    predicate fever, cough
    table rate(Disease) = {Cold: 0.2, Flu: 0.9, Well: 0}
    forall d: P(dx = d) = 1/3
    forall d: P(fever | dx = d) = rate(d)
    dx = Well -> not cough
    """
    model = fomaxent.parse(text).solve(solver="newton")
    frame = pd.DataFrame({"fever": [True, False, None], "cough": None, "dx": "flu"}, index=["Ann", "Bob", "Cy"])
    result = model.score(frame, "dx").to_frame()
    assert list(result.columns[:2]) == ["dx", "dx = Cold"]
    np.testing.assert_allclose(result["dx = Flu"], [9 / 11, 1 / 19, 1 / 3], rtol=1e-9)
    assert result.loc["Ann", "dx = Well"] == 0
    assert list(result["most probable"][:2]) == ["Flu", "Well"]


@pytest.mark.usefixtures("vectorised")
def test_a_relation_to_listed_values_is_a_category():
    text = "domain A = 2\ndomain C = {Red, Blue}\npredicate colour(A, C), ripe(A)\nP(ripe(x) | colour(x, Red)) = 0.9"
    model = fomaxent.parse(text).solve(solver="newton")
    scores = model.score(pd.DataFrame({"colour": ["red", "Blue"]}), "ripe")
    np.testing.assert_allclose(scores.values[:, 0], [0.9, 0.5], rtol=1e-9)


@pytest.mark.parametrize(
    "line", ["observe bird(Tweety) and not bird(Tweety)", "observe exists x: penguin(x) and not bird(x)"]
)
def test_impossible_evidence_leaves_no_row_possible(line):
    model = fomaxent.parse(BIRDS + line).solve(solver="newton")
    assert model.score(pd.DataFrame({"bird": [1, 0, None, 1]}), "flies").impossible == [1, 2, 3, 4]


@pytest.mark.usefixtures("vectorised")
def test_the_target_is_held_out_for_an_unknown_constant():
    model = fomaxent.parse("domain 3\nconstant u\nP(flies(u) | bird(u)) = 0.9").solve(solver="newton")
    assert model.score(pd.DataFrame({"bird": [1], "flies": [0]}), "flies(u)").values[0, 0] == pytest.approx(0.9)


def test_limits_and_samples_are_scored_row_by_row():
    frame = pd.DataFrame({"bird": [1, None], "penguin": [1, 1]})
    limit = fomaxent.parse(BIRDS).solve(size="infinite").score(frame, "flies")
    np.testing.assert_allclose(limit.values[:, 0], [0.1, 0.1], atol=1e-6)
    sampled = fomaxent.parse(BIRDS).solve(engine="sample", precision=0.05).score(frame, "flies")
    assert sampled.to_frame().loc[0, "low flies(x)"] < 0.1 < sampled.to_frame().loc[0, "high flies(x)"]
    assert sampled.to_json()["exact"] is False


def test_a_table_that_would_take_hours_is_refused_early():
    row_answers._check_projected_time(seconds=2, done_count=100, row_count=1_000)
    with pytest.raises(IntractableError, match="100,000 distinct rows"), limit_time(None):
        row_answers._check_projected_time(seconds=2, done_count=100, row_count=100_000)


def test_the_target_is_held_out_and_impossible_rows_are_reported(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("name,bird,penguin,flies\n=Opus,yes,yes,no\n\nOdd,no,yes,\nRobin,yes,,yes\n")
    model = fomaxent.parse(BIRDS).solve(solver="newton")
    scores = model.score(path, "flies")
    np.testing.assert_allclose(scores.values[:, 0], [0.1, np.nan, 0.8], rtol=1e-9)
    assert (scores.impossible, scores.target) == ([4], "flies")
    header, opus, odd, _ = scores.to_csv().splitlines()
    assert (header, odd) == ("line,name,flies,flies(x),status", "4,Odd,,,impossible")
    assert opus.startswith("2,'=Opus,no,0.")
    np.testing.assert_array_equal(model.score(path, "flies(x)", keep_target=True).values[:, 0], [0, np.nan, 1])


@pytest.mark.usefixtures("vectorised")
def test_long_runs_of_evidence_do_not_underflow():
    words = [f"w{number}" for number in range(200)]
    model = fomaxent.parse("\n".join(f"weight 10: spam <-> {word}" for word in words)).solve()
    frame = pd.DataFrame([[True] * 100 + [False] * 100], columns=words)
    assert model.score(frame, "spam").values[0, 0] == pytest.approx(0.5, rel=1e-9)


@pytest.mark.parametrize(
    ("frame", "query", "cause"),
    [
        ({"wings": [1]}, "flies(x)", "no column is named after"),
        ({"bird": [1]}, "flies(x) and flies(y)", "about 2 individuals"),
        ({"bird": [1]}, "each x: flies(x)", "one probability"),
        ({"bird": [2]}, "flies(x)", "not yes or no"),
    ],
)
def test_what_cannot_be_scored(frame, query, cause):
    with pytest.raises(InputError, match=cause):
        fomaxent.parse(BIRDS).solve(solver="newton").score(pd.DataFrame(frame), query)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("overhead", [-(10**6), 10**9])  # with and without slicing
def test_a_network_equals_the_sum_over_all_values(seed, overhead, monkeypatch):
    monkeypatch.setattr(row_network, "_CELLS_PER_CALL", overhead)
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, 6)
    scopes = [tuple(rng.permutation(6)[: rng.integers(1, 4)].tolist()) for _ in range(rng.integers(1, 7))]
    factors = {scope: rng.choice([-np.inf, -2, 0, 1, 3], sizes[list(scope)]) for scope in scopes}
    cells = np.array([rng.integers(UNKNOWN, size, 30) for size in sizes[:-1]])
    expected, total = np.zeros((sizes[5], sizes[2], 30)), 0
    for values in map(np.array, itertools.product(*map(range, sizes))):
        fits = ((cells == UNKNOWN) | (cells == values[:-1, None])).all(axis=0)
        total += (mass := np.exp(sum(logs[tuple(values[list(scope)])] for scope, logs in factors.items())))
        expected[values[5], values[2], fits] += mass
    found = np.zeros((sizes[5] * sizes[2], 30))
    for rows, logs in row_model.RowNetwork(sizes, factors, range(5), [5, 2]).iter_log_joints(cells):
        found[:, rows] = np.exp(logs)
    np.testing.assert_allclose(found * total, expected.reshape(-1, 30), rtol=1e-12)


@pytest.mark.parametrize("link", ["", "weight 1: bird(x) and bird(y)"])
def test_a_row_that_fails_the_condition_is_not_impossible(link):
    frame = pd.DataFrame({"bird": [True, False, False], "penguin": [True, False, True]})
    scores = fomaxent.parse(BIRDS + link).solve().score(frame, "flies(x) | bird(x)")
    assert (scores.statuses, scores.impossible) == (["ok", "undefined", "impossible"], [3])


def test_no_two_columns_of_the_result_share_a_name():
    frame = pd.DataFrame({"status": ["new"], "rain": [True], "wet": [False]})
    scores = fomaxent.parse("P(rain | not wet) = 0.1").solve().score(frame, "rain").to_frame()
    assert list(scores) == ["status (data)", "rain (data)", "rain", "status"]
    assert scores["rain"].tolist() == pytest.approx([0.1])


@pytest.mark.parametrize("variable", ["x", "y"])
def test_a_variable_that_is_only_compared_is_the_rows_individual(variable):
    model = fomaxent.parse("domain {Ann, Bob}\nP(p(Ann)) = 0.9\nP(p(Bob)) = 0.3").solve()
    scores = model.score(pd.DataFrame({"p": [True, False]}), f"{variable} = Ann")
    assert scores.values[:, 0] == pytest.approx([0.75, 0.125])


def test_impossible_evidence_leaves_no_score_though_it_is_not_linked():
    model = fomaxent.parse("P(a | c) = 0.3\nP(b) = 0\nobserve b").solve()
    assert model.score(pd.DataFrame({"c": [True]}), "a").statuses == ["impossible"]
