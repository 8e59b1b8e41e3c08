"""Bounds are sound and reached, in exact arithmetic, and hold the maximum-entropy answer."""

import json
import math
from fractions import Fraction

import pytest

import fomaxent
from fomaxent.analysis.bounds import compute_bounds
from fomaxent.cli.main import main
from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError, InconsistentError
from fomaxent.core.options import Options
from fomaxent.core.problem import Constraint
from fomaxent.core.question import Expectation, TableQuery
from fomaxent.lowering import lower_query
from tests.analysis.entailment import NaiveEntailment, combine_terms
from tests.reference.bases import BASE_KINDS, generate_base


def assert_tightest(naive, expectation, found):
    given = logic.make_and([expectation.given, *(fact.formula for fact in naive.problem.evidence)])
    top, bottom = (
        [(c, logic.Count(count.variables, logic.make_and((count.body, given)))) for c, count in terms]
        for terms in (expectation.numerator, expectation.denominator)
    )
    used, _ = naive.find_solutions(naive.constraints, naive.worlds)
    assert (found.extremes is not None) == used.evaluate_sum(bottom).any()
    for sign, end in zip((1, -1), found.extremes or (), strict=False):
        at_most = Constraint(combine_terms((sign, top), (-sign * end, bottom)), equality=False)
        reaching, tight = naive.find_solutions([*naive.constraints, at_most], naive.worlds)
        assert reaching.size and reaching.evaluate_sum(bottom).any(), "the bound is not reached"
        assert tight[-1], "the bound is passed"


def check_base(text, engine="auto"):
    """How many intervals were checked."""
    base, checked = fomaxent.parse(text).base, 0
    naive = NaiveEntailment(base)
    for query in base.queries:
        try:
            found = compute_bounds(base, query.text, Options(engine=engine, solver="newton"))
        except DeclinedError:
            continue
        except InconsistentError:
            assert naive.find_reason(naive.constraints, naive.worlds)
            break
        assert naive.find_reason(naive.constraints, naive.worlds) is None
        question = lower_query(base, query, particular=True)
        if isinstance(question, Expectation):
            assert_tightest(naive, question, found)
        for label, scalar in question.rows if isinstance(question, TableQuery) and found.table else ():
            assert_tightest(naive, scalar, found.table[label])
        for entry in (found.table or {"": found}).values():
            if entry.extremes and entry.maxent:
                slack = 1e-8 * (1 + abs(entry.maxent.value))
                assert entry.lower - slack <= entry.maxent.value <= entry.upper + slack
                checked += 1
    return checked


@pytest.mark.parametrize("kind", BASE_KINDS)
def test_random_bases(kind):
    assert sum(check_base(generate_base(kind, seed, max_worlds=300)) for seed in range(8)) >= 10


@pytest.mark.parametrize(
    ("text", "query", "want"),
    [
        ("P(a) = 0.7\nP(b) = 0.6", "a and b", (Fraction(3, 10), Fraction(6, 10))),  # parts are not independent
        ("P(a) = 0.9\nP(b) = 0.5\nobserve b", "a", (Fraction(4, 5), 1)),
        ("P(b) = 1e-30\nP(a and b) >= 2.5e-31", "a | b", (Fraction(1, 4), 1)),
        ("P(a) = 1e-200\nP(b | a) = 1e-200", "a and b", (Fraction(1, 10**400),) * 2),
        ("P(a) = 0.5\nP(b) <= 0.25", "P(a) / P(b)", (2, math.inf)),
        ("P(a) = 0.5\nP(b) = 0.25", "P(a | b) * P(b) + 1", (1, Fraction(5, 4))),
        ("P(a | c) = 0.5\nP(b | c) >= 0.25", "P(a | c) - P(b | c)", (Fraction(-1, 2), Fraction(1, 4))),
        ("P(a) = 0.5\nP(b) >= 0.5", "P(a) / (0 - P(b))", (-1, Fraction(-1, 2))),
        ("P(a) = 0\nP(b) = 0.5", "P(b) / P(a)", None),
        ("weight 9: a", "a", (0, 1)),
    ],
)
def test_exact_intervals(text, query, want):
    assert fomaxent.parse(text).bounds(query).extremes == want


def test_an_unnamed_row_is_about_one_individual():
    found = fomaxent.parse("domain 4 including Ann\nP(q(x)) = 0.1").bounds("each x: q(x)")
    assert [row.extremes for row in found.rows.values()] == [(0, Fraction(2, 5))] * 2


def test_a_distribution_is_bounded_value_by_value():
    found = fomaxent.parse("domain 2\nP(q(x)) = 0.25").bounds("count[x](q(x))")
    assert {k: (x.lower, x.upper) for k, x in found.distribution.items()} == {
        "0": (0.5, 0.75),
        "1": (0, 0.5),
        "2": (0, 0.25),
    }


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("P(a) = 0.5\nP(b) >= 0.1", "P(a) * P(b)"),
        ("P(a) = 0.5\nP(b) >= 0.1", "P(a) / (P(b) - 0.5)"),
        ("domain D = infinite\nP(p(x)) = 0.5", "p(x)"),
    ],
)
def test_declines(text, query):
    with pytest.raises(DeclinedError):
        fomaxent.parse(text).bounds(query)


def test_a_conflict_elsewhere_is_still_a_conflict():
    with pytest.raises(InconsistentError) as caught:
        fomaxent.parse("P(c) = 0.5\nP(a | b) = 0.9\nP(a | b) = 0.1").bounds("c")
    assert caught.value.lines == [2, 3]


def test_the_command(tmp_path, capsys):
    path = tmp_path / "base.kb"
    path.write_text("P(p) = 0.7\nP(p -> q) = 0.9\n? q\n? P(p) / P(not p and q)\n")
    assert main(["bounds", str(path), "--json"]) == 0
    first, second = json.loads(capsys.readouterr().out)["answers"]
    assert (first["lower"], first["upper"], first["maxent"]) == (0.6, 0.9, pytest.approx(0.75))
    assert (second["status"], second["upper"], second["upper_text"]) == ("ok", None, "inf")


@pytest.mark.parametrize(("engine", "kind"), [("compile", "functions"), ("lifted", "monadic")])
def test_other_engines(engine, kind):
    assert sum(check_base(generate_base(kind, seed, max_worlds=300), engine) for seed in range(10, 15)) >= 5


def test_a_billion_individuals():
    kb = fomaxent.parse("domain 1000000000 including Ann\nP(p(x)) = 1e-10\nP(r(x, y)) = 1e-20")
    assert kb.bounds("p(Ann)").extremes == (0, Fraction(1, 10))
    assert kb.bounds("r(Ann, Ann)").extremes == (0, Fraction(1, 100))


def test_a_sum_over_many_beliefs():
    """Markov's inequality is tight."""
    names = [f"a{i}" for i in range(40)]
    kb = fomaxent.parse("\n".join(f"P({name}) = 0.25" for name in names))
    total = " + ".join(f"{1 + i % 7 * 3} * [{name}]" for i, name in enumerate(names))
    assert kb.bounds(f"{total} >= 385").extremes == (0, Fraction(1, 4))


def test_worlds_that_cannot_be_counted():
    text = "domain 12 including Ann, Bob, Cy\nforall x, y, z: r(x, y) and r(y, z) -> r(x, z)\n"
    verdict = fomaxent.parse(text + "P(r(Ann, Bob)) = 0.9\nP(r(Bob, Cy)) = 0.8\nP(r(Ann, Cy)) = 0.6").check()
    assert ([at.line for at in verdict.conflict], verdict.sure_loss) == ([2, 3, 4, 5], Fraction(1, 10))
