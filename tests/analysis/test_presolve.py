"""The reductions of `bounds` and `check`, against entailment by the definition."""

import random

import pytest

import fomaxent
from fomaxent.analysis import representative_polytope
from fomaxent.analysis.barren_beliefs import remove_barren_beliefs
from fomaxent.lowering import lower_base
from tests.analysis import test_bounds, test_check
from tests.fitting.test_many_attributes import generate_base


def generate_tables(seed):
    """Conditional tables in a random order of ancestry, with some overlapping rows, facts and repeats."""
    rng, lines = random.Random(seed), []

    def draw_literals(names):
        return " and ".join(rng.choice(("", "not ")) + name for name in names)

    for index, head in enumerate("abcd"):
        parents = rng.sample("abcd"[:index], min(index, rng.choice((1, 2))))
        for _ in range(rng.randint(1, 2)):
            given = draw_literals(parents if rng.random() < 0.8 else parents[:1])
            bound = rng.choice(("= 0.3", "= 0.7", "<= 0.7", ">= 0.3", "in [0.3, 0.7]", ">= 0.7", "= 1"))
            lines.append(f"P({draw_literals([head])}{' | ' * bool(given)}{given}) {bound}")
    lines += [draw_literals(rng.sample("ab", 1)) for _ in range(rng.choice((0, 0, 1, 2)))]
    return "\n".join([*lines, f"? {rng.choice('abc')}", "? b | c"])


def test_barren_tables_change_no_result():
    texts = list(map(generate_tables, range(40)))
    assert sum(bool(remove_barren_beliefs(lower_base(fomaxent.parse(x).base))[1]) for x in texts) >= 15
    assert {test_check.check_base(text) for text in texts} == {None, "dutch-book", "impossible-condition", "facts"}
    assert sum(map(test_bounds.check_base, texts)) >= 15


@pytest.mark.parametrize("seed", range(6))
def test_a_representative_gives_the_same_bounds(seed, monkeypatch):
    rng = random.Random(seed)
    lines = [f"P({a} | {b}) = 0.{rng.randint(3, 7)}" for a, b in (("q(x)", "p(x)"), ("r(x)", "q(x) and rain"))]
    lines += ["domain 30 including Ann, Bob", "P(p(x)) = 0.97", rng.choice(["p(Ann)", "forall x: r(x) -> p(x)"])]
    base, queries = fomaxent.parse("\n".join(lines)), ("P(r(x))", "p(Bob)", "P(q(x) | p(x) and rain)")
    expected = [base.bounds(query, solver="newton").extremes for query in queries]
    monkeypatch.setattr(representative_polytope, "_MIN_UNARY_SYMBOLS", 0)
    monkeypatch.setattr("fomaxent.analysis.consistency.select_column_source", None)
    assert [base.bounds(query, solver="newton").extremes for query in queries] == expected


def test_every_one_of_many_facts_is_examined():
    facts = [f"{'not ' * (index % 3 == 0)}fever(Pat{index})" for index in range(300)]
    lines = ["domain 3000", "P(ill(x) | fever(x)) = 0.6", "P(ill(x) | fever(x)) >= 0.5", *facts, "fever(Pat7)"]
    verdict = fomaxent.parse("\n".join(lines)).check()
    assert ([x.at.line for x in verdict.redundant], verdict.unexamined) == ([3, 304], ())


def test_a_belief_at_its_bound_entails_a_fact():
    verdict = fomaxent.parse("domain 4 including Ann, Bob\nP(p(x)) = 0.75\nnot p(Ann)\np(Bob)").check()
    assert [x.at.line for x in verdict.redundant] == [4]


def test_a_conflict_among_many_attributes_is_minimal():
    text = generate_base(0, 30, 4) + "P(a7 = 0 and a19 = 0) = 0.9\n"
    with pytest.raises(fomaxent.InconsistentError) as raised:
        fomaxent.parse(text).solve()
    assert len(raised.value.lines) == 2 and raised.value.lines[-1] == text.count("\n")
