"""What is written gives the answers of what was read."""

import contextlib
import itertools

import numpy as np
import pandas as pd
import pytest
from pysat.formula import CNF
from pysat.solvers import Solver

import fomaxent
from fomaxent.core.errors import InconsistentError, InputError, IntractableError
from fomaxent.io.export import format_base
from fomaxent.language import syntax
from tests.reference.bases import BASE_KINDS, generate_base

CASES = [(kind, seed) for kind in BASE_KINDS for seed in range(3)]


def get_values(answers):
    return np.array([entry.value for answer in answers for entry in (answer.details or {"": answer}).values()], float)


def fit_random_base(kind, seed):
    """The first consistent base from this seed on."""
    for attempt in itertools.count(seed, 100):
        base = fomaxent.parse(generate_base(kind, attempt, max_worlds=600, style=("everyday", "boundary")[seed % 2]))
        with contextlib.suppress(InconsistentError):
            return base, base.solve(solver="newton")
    raise AssertionError


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_a_fitted_base_has_the_same_answers_and_no_beliefs(kind, seed):
    base, model = fit_random_base(kind, seed)
    assert fomaxent.parse(format_base(base.base)).base.resolved == base.base.resolved
    reloaded = fomaxent.parse(model.to_kb())
    assert not any(isinstance(each, syntax.BeliefStatement) for each in reloaded.base.resolved)
    np.testing.assert_allclose(
        get_values(reloaded.solve().answers()), get_values(model.answers()), rtol=1e-9, atol=1e-12
    )


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_markov_logic_has_the_same_entropy_or_says_why_not(kind, seed, tmp_path):
    base, _ = fit_random_base(kind, seed)
    model = fomaxent.KnowledgeBase(s for s in base.statements if not isinstance(s, syntax.Observe)).solve()
    try:
        (tmp_path / "m.mln").write_text(model.to_mln(), encoding="utf-8")
    except InputError as error:
        assert "Markov logic cannot say" in error.message
    else:
        assert fomaxent.load(tmp_path / "m.mln").solve().entropy == pytest.approx(model.entropy, rel=1e-9, abs=1e-9)


def test_markov_logic_with_names_functions_and_evidence(tmp_path):
    text = """
    domain Person = 3 including ann, "Mary Lou"
    domain Mood = {Glad, Sad}
    predicate knows(Person, Person), rain, boss(Person)
    function mood(Person): Mood
    exists! x: boss(x)
    knows(ann, "Mary Lou")
    closed knows
    P(mood(y) = Glad | knows(x, y) and not rain) = 0.9
    P(rain or boss(ann)) = 0.2
    observe mood("Mary Lou") = Sad
    """
    model = fomaxent.parse(text).solve(solver="newton")
    (tmp_path / "m.mln").write_text(model.to_mln())
    reloaded = fomaxent.load(tmp_path / "m.mln").solve()
    for ours, theirs in [("rain", "rain"), ("boss(ann)", "boss(ann)"), ("mood(x) = Glad", "mood(x, Glad)")]:
        assert float(reloaded.query(theirs)) == pytest.approx(float(model.query(ours)), rel=1e-9)


@pytest.mark.parametrize(
    "statement",
    [
        "c != d",
        "forall x: p(f(x))",
        "forall x, y: f(x) = f(y) -> x = y",
        "P(p(c) and not p(f(c))) = 0.6",
        "weight 0.7: f(f(x)) = x or p(x)",
        "weight -1.3: exists x: p(f(x)) and f(c) != f(x)",
    ],
)
def test_markov_logic_with_functions_as_arguments(statement, tmp_path):
    declarations = "domain {Ann, Bob}\npredicate p(x)\nfunction f(Thing): Thing\nconstant c, d\nweight 0.4: p(Ann)\n"
    model = fomaxent.parse(declarations + statement).solve(solver="newton")
    (tmp_path / "m.mln").write_text(model.to_mln())
    reloaded = fomaxent.load(tmp_path / "m.mln").solve()
    assert reloaded.entropy == pytest.approx(model.entropy, rel=1e-9)
    expected = float(model.query("p(Bob) | f(Ann) = Bob and c = Ann"))
    assert float(reloaded.query("p(Bob) | f(Ann, Bob) and c(Ann)")) == pytest.approx(expected, rel=1e-9)


def test_markov_logic_refuses_counts_at_their_line():
    with pytest.raises(InputError, match="cannot say counts") as caught:
        fomaxent.parse("domain 4\ncount[x](p(x)) = 2").solve().to_mln()
    assert caught.value.lines == [2]


def test_ill_conditioned_weights_are_neither_exported_nor_used_to_score():
    model = fomaxent.parse("P(a) = 0.5\nP(a and b) = 0.4999999999").solve(engine="compile")
    with pytest.raises(IntractableError, match="difference between beliefs"):
        model.to_kb()
    with pytest.raises(IntractableError, match="difference between beliefs"):
        model.score(pd.DataFrame({"a": [1]}), "not b")


def test_sizes_and_tables_are_written_in(tmp_path):
    (tmp_path / "t.csv").write_text("Day,odds\nMon,0.25\nTue,1/3\n")
    (tmp_path / "b.kb").write_text(
        'domain Day = {Mon, Tue}\ndomain Man = 9\npredicate wet(Day)\ntable odds(Day) from "t.csv"\n'
        "forall d: P(wet(d)) = odds(d)\n"
    )
    text = format_base(fomaxent.load(tmp_path / "b.kb", size=2).base)
    assert "domain Man = 2\n" in text and "table odds(Day) = {Mon: 0.25, Tue: 1/3}\n" in text


def enumerate_models(text):
    formula = CNF(from_string=text)
    variables, clauses = map(int, next(line for line in text.splitlines() if line.startswith("p")).split()[2:])
    assert len(formula.clauses) == clauses and formula.nv <= variables
    with Solver(bootstrap_with=formula.clauses + [[v, -v] for v in range(1, variables + 1)]) as solver:
        return list(solver.enum_models())


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_dimacs_has_one_model_for_each_world(kind, seed):
    base, _ = fit_random_base(kind, seed)
    facts = fomaxent.KnowledgeBase(s for s in base.statements if not isinstance(s, syntax.WeightStatement))
    assert len(enumerate_models(facts.to_dimacs())) == facts.count(exact=True).count


def test_dimacs_names_its_variables():
    text = fomaxent.parse("domain D = 2 including Ann\nconstant c: D\npredicate p(D)\np(Ann) and not p(c)").to_dimacs()
    names = dict(line.split(" ", 2)[1:] for line in text.splitlines() if line.startswith("c"))
    (model,) = enumerate_models(text)
    assert [names[str(literal)] for literal in model if str(literal) in names] == ["c = D#2", "p(Ann)"]


def test_contradictory_facts_have_no_model():
    base = fomaxent.parse("domain {Ann, Bob}\nconstant c\nc != Ann\nc != Bob")
    assert enumerate_models(base.to_dimacs()) == []
    with pytest.raises(InconsistentError):
        base.count()


def test_a_fitted_mean_over_a_large_domain_reads_back():
    text = fomaxent.parse("domain 1e9\nP(a(x)) + P(b(x)) = 0.3").solve().to_kb()
    assert float(fomaxent.parse(text).solve().query("a(x)")) == pytest.approx(0.15, rel=1e-9)


@pytest.mark.parametrize(
    ("beliefs", "engine"),
    [
        ("forall x in D: P(p(y) or p(Ann)) = 0.45", "auto"),  # a weight on `x != Ann`, which shows no sort
        ("P(p(x)) = 0.25\nP(p(Ann)) = 0.5", "compile"),  # a fact about the individual with no name
    ],
)
def test_a_fitted_base_can_be_read_back(beliefs, engine):
    head = "domain D = 2 including Ann\ndomain S = {Ann, Bob}\npredicate p(D), k(D, S)\n? p(x) and k(x, Ann)\n"
    model = fomaxent.parse(head + beliefs).solve(engine=engine)
    assert get_values(fomaxent.parse(model.to_kb()).solve().answers()) == pytest.approx(get_values(model.answers()))


def test_markov_logic_types_a_variable_that_no_atom_has(tmp_path):
    model = fomaxent.parse("domain D = 2\ndomain S = 2\npredicate p(D)\nnot exists! x, y in S: p(x)").solve()
    (tmp_path / "m.mln").write_text(model.to_mln())
    assert fomaxent.load(tmp_path / "m.mln").solve().entropy == pytest.approx(model.entropy)


def test_a_product_of_counts_keeps_its_variables_apart_in_markov_logic(tmp_path):
    model = fomaxent.parse("domain 3\ncount[x](p(x)) * count[x](q(x)) <= 1").solve()
    (tmp_path / "m.mln").write_text(model.to_mln())
    world_count = 8 + 8 - 1 + 3 * 3  # p is empty, q is empty, or each has one member
    assert fomaxent.load(tmp_path / "m.mln").solve().entropy == pytest.approx(np.log(world_count))
