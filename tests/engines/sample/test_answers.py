"""Sampled answers against exact ones, and the refusals that stand in for wrong numbers."""

import math
import sys

import numpy as np
import pytest

import fomaxent
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import InconsistentError, IntractableError
from fomaxent.core.options import Options
from fomaxent.engines.sample import SampledModel, budget, diagnostics, progress
from fomaxent.engines.sample.transition_kernel import ChainTrace
from fomaxent.lowering import lower_base

BIRDS = "domain 4 including Tweety\nP(flies(x) | bird(x)) = 0.9\nP(bird(x)) <= 0.3\n"
PARTITIONS = """domain 12 including Ann, Bob
    forall x: same(x, x)
    forall x, y: same(x, y) -> same(y, x)
    forall x, y, z: same(x, y) and same(y, z) -> same(x, z)"""


def solve_by_sampling(text, **options):
    return fomaxent.parse(text).solve(engine="sample", **options)


def assert_near(answer, truth):
    low, high = answer.interval
    assert not answer.exact
    assert 0 < high - low <= 0.02 * max(1, abs(truth))
    assert abs(answer.value - truth) <= high - low


@pytest.mark.parametrize(
    ("text", "query"),
    [
        (BIRDS, "flies(Tweety)"),
        (BIRDS, "bird(Tweety)"),
        ("domain 6 including Ann, Bob\nweight 14: k(x, y) -> p(y) and k(y, x)\nweight 1: p(x)", "k(Ann, Bob)"),
        (BIRDS, "E(count[x](flies(x)))"),
        (BIRDS, "flies(Tweety) | count[x](bird(x)) >= 3"),
        ("domain F = 1..6\nconstant roll: F\nE(roll) = 4.5", "roll = 6"),
        ("domain 3 including Ann\nnot bird(Ann)\nforall x: P(flies(x) | bird(x)) = 0.9", "P(flies(x))"),
        ("domain 60\nP(a(x)) = 0.3\nP(not a(x)) = 0.7\nP(b(x) | a(x)) = 0.8", "P(b(x))"),
        ("domain 24 including Ann\nP(up(x)) = 0.3\nP(up(y) | up(x)) = 0.85", "prop[x](up(x)) >= 0.5"),
    ],
)
def test_answers_are_near_the_exact_ones(text, query):
    assert_near(solve_by_sampling(text).query(query), fomaxent.parse(text).solve().query(query).value)


def test_partitions():
    assert_near(solve_by_sampling(PARTITIONS).query("same(Ann, Bob)"), 678570 / 4213597)  # Bell numbers


def test_islands_are_weighed():
    text = "domain 14\nall -> forall x: p(x) and q(x)\nnot all -> forall x: not q(x)\nweight 0.7: q(x)"
    assert_near(solve_by_sampling(text).query("all"), 1 / (1 + 2**14 / math.exp(0.7 * 14)))


def test_only_a_proven_answer_has_no_width():
    model = solve_by_sampling("P(a) = 0.5\nP(a and b) = 0.5\nweight 30: c")
    assert model.query("a and not b").interval == (0, 0)
    assert model.query("b | a").interval == (1, 1)
    assert model.query("c | a and not b").status == "undefined"
    assert_near(model.query("not c"), 0)


@pytest.mark.parametrize(
    "text",
    [
        "a\na -> b\nnot b",
        "P(a) = 0.5\nP(not a) = 0.50000001",
        "P(b) = 0\nP(a | b) = 0.5",
        "domain 120\nP(a(x)) = 0.5\nP(not a(x)) = 0.50000001",
    ],
)
def test_inconsistency_is_proven(text):
    with pytest.raises(InconsistentError):
        SampledModel(lower_base(fomaxent.parse(text).base), Options())


def test_what_is_too_rare_is_refused():
    with pytest.raises(IntractableError, match="too rare"):
        solve_by_sampling("P(a) = 1e-9")


def test_a_rare_condition_with_free_variables_is_conditioned_on():
    model = solve_by_sampling("domain 3\nweight -30: a(x)\nweight 1: b(x)\nweight 1: a(x) and b(x)")
    assert_near(model.query("P(b(x) | a(x))"), 1 / (1 + math.exp(-2)))


def test_the_effort_is_bounded(monkeypatch):
    monkeypatch.setattr(budget, "BUDGET_SECONDS", 1e-6)
    with pytest.raises(IntractableError, match="reached its limit"):
        solve_by_sampling(BIRDS)


def test_a_time_limit_leaves_a_wider_interval():
    model = solve_by_sampling(BIRDS, precision=1e-5)
    with limit_time(1):
        answer = model.query("flies(Tweety)")
    assert 2e-5 < answer.interval[1] - answer.interval[0] < 0.05


def test_answers_depend_on_the_seed_and_not_on_earlier_queries():
    first, second = solve_by_sampling(BIRDS, seed=3), solve_by_sampling(BIRDS, seed=3)
    second.query("bird(Tweety) | flies(Tweety)")
    assert first.query("flies(Tweety)") == second.query("flies(Tweety)")
    assert first.query("flies(Tweety)") != solve_by_sampling(BIRDS, seed=4).query("flies(Tweety)")


def test_draws_follow_the_model():
    text = "domain D = 4\nfunction f(D): D\nforall x, y: r(x, y) -> r(y, x)\nP(r(x, y)) = 0.2\nforall x: f(x) != x"
    worlds = SampledModel(lower_base(fomaxent.parse(text).base), Options()).sample_worlds(1000, seed=1)
    assert all((world["r"] == world["r"].T).all() and (world["f"] != np.arange(4)).all() for world in worlds)
    assert np.mean([world["r"] for world in worlds]) == pytest.approx(0.2, abs=0.02)


def test_stuck_and_drifting_chains_are_noticed():
    noise = np.random.default_rng(0).normal(size=(1, 24, 512))
    assert diagnostics.has_mixed(ChainTrace.from_series(noise))
    assert not diagnostics.has_mixed(ChainTrace.from_series(noise + np.linspace(0.5, 0, 24)[:, None]))
    one_stuck = ChainTrace.from_series(noise + 8 * (np.arange(512) == 7))
    assert not diagnostics.has_mixed(one_stuck)
    assert [7] in [group.tolist() for group in diagnostics.cluster_chains_by_mode(one_stuck)]


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_shown_on_a_terminal_only(terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    solve_by_sampling(BIRDS)
    assert ("chains" in capsys.readouterr().err) == terminal
