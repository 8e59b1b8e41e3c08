"""Learning a base from a table with no template, smoothing, and predictions from the result."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fomaxent
from fomaxent.cli.main import main
from fomaxent.core.errors import InputError
from fomaxent.engines.compile.dense import DenseTree
from fomaxent.learning import bounded_graph, row_answers, score
from fomaxent.learning.learn import learn_text
from fomaxent.learning.ranges import cut_into_ranges, parse_ranges


def generate_records(row_count, seed):
    """Return a table, and each row's true probability of being ill, which has an interaction of two columns."""
    rng = np.random.default_rng(seed)
    age, smokes, site = rng.uniform(20, 80, row_count).round(1), *rng.integers(0, [[2], [3]], (2, row_count))
    risk = expit((age - 50) / 15 + 1.5 * np.where(site == 0, 1, -1) * (2 * smokes - 1))
    columns = {
        "record id": rng.permutation(10 * row_count)[:row_count],
        "age (years)": age,
        "smokes": np.array(["no", "yes"])[smokes],
        "coughs": np.where(rng.random(row_count) < 0.1 + 0.7 * smokes, "yes", "no"),
        "site": np.array(["North", "South", "West"])[site],
        "is ill": (rng.random(row_count) < risk).astype(int),
    }
    return pd.DataFrame(columns), risk


@pytest.fixture(scope="module")
def learned():
    return fomaxent.learn(data=generate_records(3000, 0)[0], target="is ill")


@pytest.fixture(scope="module")
def model(learned):
    return fomaxent.parse(learned.text).solve()


def test_predictions_are_near_the_generating_probabilities(model):
    frame, risk = generate_records(500, 1)
    predicted = model.predict_proba(frame.drop(columns="is ill").set_axis(range(7, 507)), "is ill")
    assert list(predicted) == ["0", "1"] and predicted.index[0] == 7
    assert np.abs(predicted["1"] - risk).mean() < 0.04


def test_any_column_can_be_asked_with_cells_missing(model):
    predicted = model.predict_proba(pd.DataFrame({"smokes": ["yes", "no", None]}), "coughs")
    np.testing.assert_allclose(predicted["yes"], [0.8, 0.1, 0.45], atol=0.03)


def test_identifiers_are_left_out_and_named(learned):
    assert learned.ignored_columns == ("record id",)
    assert "# Left out: record id (an identifier)." in learned.text


def test_the_base_takes_a_rule_and_an_edited_statistic(learned):
    lines = [line for line in learned.text.splitlines() if not line.startswith("P(coughs")]
    edited = fomaxent.parse("\n".join(lines)).add(
        "P(coughs = yes) = 0.2", "site = North and coughs = yes -> is_ill = 1"
    )
    model = edited.solve()
    assert float(model.query("coughs = yes")) == pytest.approx(0.2)
    assert float(model.query("is_ill = 1 | site = North and coughs = yes")) == 1


def test_an_unseen_value_is_unknown_and_reported(model):
    frame = pd.DataFrame({"site": ["East", None], "age (years)": [500, 79.9]})
    with pytest.warns(fomaxent.UnseenValuesWarning, match="1 of 2 rows: site = East"):
        predicted = model.predict_proba(frame, "is ill")
    np.testing.assert_allclose(predicted.iloc[0], predicted.iloc[1])


def test_scores_equal_queries_whatever_the_chunk_size(model, tmp_path, monkeypatch):
    frame = generate_records(300, 2)[0]
    frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2).to_csv(path := tmp_path / "t.csv", index=False)
    expected = model.score(path, "is ill")
    monkeypatch.setattr(score, "_READ_CELLS", 10)
    monkeypatch.setattr(row_answers, "_TASK_ROWS", 70)
    chunked = model.score(path, "is ill")
    monkeypatch.setattr(row_answers, "WorldModel", int)  # forces a query for each row
    queried = model.score(pd.read_csv(path).head(15), "is ill")
    np.testing.assert_allclose(chunked.values, expected.values, rtol=1e-12)
    np.testing.assert_allclose(queried.values, expected.values[:15], rtol=1e-9)
    assert chunked.tabulate()[1][-1][:3] == expected.tabulate()[1][-1][:3]


def test_metrics_are_those_of_the_labelled_rows():
    model = fomaxent.parse("P(wet | rain) = 0.8\nP(wet | not rain) = 0.1").solve()
    metrics = model.score(pd.DataFrame({"rain": [1, 1, 0, 0], "wet": [1, 0, 0, None]}), "wet").metrics
    assert (metrics.log_loss, metrics.accuracy) == pytest.approx((-np.log(0.8 * 0.2 * 0.9) / 3, 2 / 3))


def test_missing_cells_do_not_attenuate_associations():
    frame = generate_records(4000, 3)[0][["smokes", "coughs"]]
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.25)
    model = fomaxent.parse(fomaxent.learn(data=frame).text).solve()
    assert float(model.query("coughs = yes | smokes = yes")) == pytest.approx(0.8, abs=0.03)


def test_a_frequency_table_needs_its_count_column():
    frame = pd.DataFrame({"a": list("xxyy"), "b": list("uvuv"), "Freq": [900, 100, 200, 800]})
    with pytest.raises(InputError, match="how many cases"):
        fomaxent.learn(data=frame)
    model = fomaxent.parse(fomaxent.learn(data=frame, count="Freq", target="b").text).solve()
    assert float(model.query("b = u | a = x")) == pytest.approx(0.9, abs=0.01)


def test_any_titles_and_values_give_a_base_that_scores_its_table():
    values = ["x", "not", "True", 'a "b"', "1", "P", "é, #", "kind", "two\nlines", "Kind", "-1.5", "007"]
    titles = ["kind", "age", "Age", "not", "P", "x", "2nd", "a > b?", "weight", "E", "名前", "a-1", "true", "%"]
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({title: rng.choice(values[:7] + values[8:] * (title == "x"), 150) for title in titles})
    frame["2nd"] = frame["x"] = frame["x"].replace("Kind", "kind")
    model = fomaxent.parse(fomaxent.learn(data=frame, target="x").text).solve()
    scores = model.score(frame, "x")
    assert len(scores.evidence_columns) == len(titles) - 1 and not scores.unseen
    assert scores.metrics.accuracy == 1
    assert set(model.predict_proba(frame, "not")) == set(frame["not"])


@pytest.mark.parametrize("seed", range(30))
def test_ranges_cover_the_line_and_none_is_empty(seed):
    rng = np.random.default_rng(seed)
    numbers = (rng.standard_cauchy(60) * 10.0 ** rng.integers(-12, 20)) * (rng.random(60) < rng.uniform(0.1, 1))
    numbers = np.append(numbers if seed % 2 else numbers.round(), [0, 1])
    bounds = parse_ranges(cut_into_ranges(numbers, np.ones(62, int), 6))
    assert 2 <= len(bounds) <= 6 and np.isinf(bounds[[0, -1], [0, 1]]).all()
    np.testing.assert_array_equal(np.nextafter(bounds[:-1, 1], np.inf), bounds[1:, 0])
    assert all(((low <= numbers) & (numbers <= high)).any() for low, high in bounds)


def test_a_template_takes_raw_numbers_in_its_ranges():
    template = 'domain Age = {"< 18", "[18, 65]", "> 70"}\nconstant age: Age\nP(age = "[18, 65]") = ?'
    assert "# 2 of 4" in learn_text(template, pd.DataFrame({"age": ["17.9", "18", "65", "> 70"]})).text
    with pytest.raises(InputError, match="70 is in no range"):
        learn_text(template, pd.DataFrame({"age": [70]}))


def test_the_graph_stays_within_its_treewidth(monkeypatch):
    monkeypatch.setattr(bounded_graph, "MAX_TREEWIDTH", 2)
    rng, graph = np.random.default_rng(0), bounded_graph.BoundedGraph([2] * 12, range(12))
    edges = [edge for edge in (rng.permutation(12)[:2].tolist() for _ in range(200)) if graph.try_add_clique(edge)]
    assert DenseTree(np.full(12, 2), [np.array(edges)]).width == 2


def test_smoothing_keeps_statistics_consistent_and_unseen_rows_possible():
    template = """domain Kind = {Bird, Fish, Bat}
    constant kind: Kind
    predicate flies, swims
    kind = Fish -> swims
    forall k: P(kind = k) = ?
    forall k: P(flies | kind = k) = ?
    P(flies) = ? and P(swims) = ? and P(swims and kind = Fish) = ?"""
    frame = pd.DataFrame({"kind": ["Bird"] * 3 + ["Fish"], "flies": [1, 1, 1, 0], "swims": [0, 0, 0, 1]})
    model = fomaxent.parse(learn_text(template, frame, smooth=True).text).solve()
    # The facts allow 10 rows, which share 2 pseudo-cases: 2 are fish, and 1 of those flies.
    assert float(model.query("flies | kind = Fish")) == pytest.approx(0.2 / 1.4)
    assert float(model.query("kind = Bat")) == pytest.approx(0.8 / 6)
    assert (
        "P(rain) = 0.2  # 0 of 3, smoothed"
        in learn_text("P(rain) = ?", pd.DataFrame({"rain": [0] * 3}), smooth=True).text
    )


def test_the_command_learns_cross_validates_and_scores(tmp_path, capsys):
    data, base = str(tmp_path / "t.csv"), str(tmp_path / "t.kb")
    generate_records(300, 4)[0].replace("West", "Süd").to_csv(data, index=False, encoding="cp1252")
    common = ["--encoding", "cp1252", "--json"]
    assert main(["learn", data, "--target", "is ill", "--folds", "3", "-o", base, *common]) == 0
    folds = json.loads(capsys.readouterr().out)["folds"]
    assert [fold["cases"] for fold in folds] == [100] * 3
    assert main(["score", base, data, "is ill", *common]) == 0
    fitted = json.loads(capsys.readouterr().out)["metrics"]["log_loss"]
    assert fitted < np.mean([fold["log_loss"] for fold in folds]) < 0.6


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"a": [1, 0]}, {"target": "b"}, "no column b"),
        ({"a": [1, 1], "b": [0, 1]}, {"target": "a"}, "from 2 to 100"),
        ({"name": ["Ann", "Bob", "Cy"]}, {}, "no column can be learned"),
        ({"a": [*range(0, 60, 2), "12 kg"]}, {}, "'12 kg' in column a is not a number"),
        ({"a": [1, 0]}, {"confidence": 0.9}, "does not apply"),
        ({"a": [1, 0]}, {"folds": 2}, "needs at least 2 folds and a target"),
    ],
)
def test_what_cannot_be_learned(columns, options, cause):
    with pytest.raises(InputError, match=cause):
        fomaxent.learn(data=pd.DataFrame(columns), **options)
