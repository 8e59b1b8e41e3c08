"""Block models, mixtures and factorised models, against large finite sizes and against the table of cells."""

import math
import random

import pytest

import fomaxent
from fomaxent.core.errors import DeclinedError, InconsistentError
from fomaxent.engines.limit import factorized_model, unary_statements
from tests.engines.limit import natural_bases

HEADER = "domain D = {} including Ann, Bob\npredicate p(D), q(D), r(D, D)\n"
PAIR_QUERIES = ["r(Bob, Ann) | r(Ann, Bob)", "p(Ann) | r(Ann, Bob)", "r(Ann, Ann)", "r(x, y)", "r(x, x) | p(x)"]
PAIR_BASES = [
    "P(r(x, y)) = 0.1\nP(r(y, x) | r(x, y)) = 0.6\nforall x: not r(x, x)",
    "P(r(x, y)) >= 0.7\nforall x, y: r(x, y) -> r(y, x)\nr(Ann, Bob) -> p(Ann)",
    "weight 0.8: r(x, y) and r(y, x)\nP(r(Ann, Bob)) = 0.9",
    "P(p(x)) = 0.3\nP(r(x, y) | p(x) and p(y)) = 0.2",
    "forall x: P(p(x)) = 0.3\nP(r(x, y) | p(x)) = 0.2\nr(Bob, Ann)",
    "P(p(x)) = 0.3\nforall x, y: r(x, y) -> p(x)\nP(r(x, y)) = 0.1\nq(Ann) or r(Bob, Ann)",
    "forall x, y: P(r(x, y)) <= 0.3\nP(r(y, x) | r(x, y)) = 0.6\nr(Ann, Bob) -> p(Ann) and q(Ann) and q(Bob)",
    "forall x, y where x != y: P(r(x, y)) = 0.3\nP(r(y, x) | r(x, y)) = 0.6",
]
MIXTURE_QUERIES = ["q(Ann) | p(Ann)", "forall x: q(x) | q(Bob)", "p(x)"]
MIXTURE_BASES = [
    "P(q(x) | p(x)) = 0.9\nP(forall x: p(x) -> q(x)) = 0.6",
    "P(q(x)) = 0.7\nP(prop[x](p(x) and q(x)) >= 0.6) = 0.2\np(Bob)",
    "P(forall x: p(x)) = 0.2\nP(forall x: q(x)) = 0.4\nP(forall x: p(x) -> q(x)) >= 0.7",
    "forall x: P(q(x)) = 0.6\nP(forall x: q(x)) = 0.3\nP(p(x) | q(x)) <= 0.2",
]


@pytest.mark.parametrize(
    ("lines", "queries"), [*((x, PAIR_QUERIES) for x in PAIR_BASES), *((x, MIXTURE_QUERIES) for x in MIXTURE_BASES)]
)
def test_finite_sizes_converge_to_the_limit(lines, queries):
    assert natural_bases.classify_base(HEADER + lines, queries, sizes=(100, 400)) == "right"


@pytest.mark.parametrize(
    ("lines", "query", "expected"),
    [
        ("P(r(x, y)) = 0.1", "forall x: exists y: r(x, y) and not r(y, x)", 1),
        ("P(r(x, y)) = 0.1\nforall x, y: r(x, y) -> r(y, x)", "exists y: r(Ann, y) and not r(y, Ann)", 0),
        ("prop[x, y](r(y, x) | r(x, y)) ~= 1", "r(Bob, Ann) | r(Ann, Bob)", 1),
        ("prop[x](p(x)) ~= 0.25\nprop[x, y](r(x, y) | p(x)) ~= 0.1", "p(Ann) | r(Ann, Bob)", 0.0625),
    ],
)
def test_pairs_in_closed_form(lines, query, expected):
    answer = fomaxent.parse(HEADER.format("infinite") + lines).solve(solver="newton").query(query)
    assert (answer.status, answer.value) == ("ok", pytest.approx(expected, abs=1e-9))


@pytest.mark.parametrize(
    ("lines", "query", "message", "line"),
    [
        ("P(q(x)) = 0.3\nP(r(x, y) | p(x) and q(y)) = 0.2", "p(Ann)", "distinguish 4 classes; the limit is 2", 4),
        ("q(Ann)\nprop[x, y](r(x, y) | p(x)) ~= 0.2", "p(Ann)", "state them as exact rates", 4),
        ("P(p(x)) = 0.3\nP(p(y) | p(x) and r(x, y)) = 0.8", "p(Ann)", "greatest at several proportions", 4),
        (
            "prop[x](p(x)) ~= 0.3\nforall x, y: r(x, y) -> p(x)\nP(r(x, y)) = 0.1",
            "prop[x](p(x)) > 0.3",
            "on its bound",
            1,
        ),
        ("P(r(x, y)) = 0.3\nP(forall x, y: r(x, y) -> r(y, x)) = 0.5", "r(Ann, Bob)", "quantified relation", 4),
        ("q(Ann)\nE(count[x](p(x))) = 3", "p(Ann)", "by the constant 3", 4),
        ("q(Ann)\nweight 1: r(x, y) and r(y, z)", "p(Ann)", "has 3 variables", 4),
    ],
)
def test_refusals_name_the_line_and_the_cause(lines, query, message, line):
    with pytest.raises(DeclinedError, match=message) as raised:
        fomaxent.parse(HEADER.format("infinite") + lines).solve(solver="newton").query(query)
    assert raised.value.lines == [line]


def generate_linked_base(rng):
    def draw_literals(count, term):
        return [f"{'not ' * (rng.random() < 0.3)}p{index}({term})" for index in rng.sample(range(5), count)]

    forms = ["prop[x]({} | {}) ~= 1", "prop[x]({} | {}) ~= 1", "P({} | {}) = 0.3", "prop[x]({} | {}) ~= 0.8"]
    forms += ["P({} and {}) <= 0.1", "forall x: {} -> {}", "weight 0.5: {} or {}", "prop[x]({} | {}) > 0.6"]
    lines = [rng.choice(forms).format(*draw_literals(2, "x")) for _ in range(rng.randint(3, 5))]
    lines += [rng.choice(["", "observe "]) + literal for literal in draw_literals(rng.randint(0, 2), "Ann")]
    lines += rng.sample([f"P({draw_literals(1, 'Bob')[0]}) = 0.4", "p0(Ann) or p1(Bob)"], rng.randint(0, 1))
    queries = ["{} | {} and {}".format(*draw_literals(3, term)) for term in ("Ann", "Bob")] + draw_literals(1, "x")
    declared = ", ".join(f"p{index}(D)" for index in range(5))
    return "\n".join([f"domain D = infinite including Ann, Bob\npredicate {declared}", *lines]), queries


def compare_factorized(seed, monkeypatch):
    """Return whether the factorised model answered, after checking that it agrees with the table of cells."""
    text, queries = generate_linked_base(random.Random(seed))
    results, keys = [], []
    original = factorized_model.FactorizedModel.get_prior

    def record_prior(model, key, schedule):
        prior = original(model, key, schedule)
        keys.append(key)
        return prior

    with monkeypatch.context() as patch:
        patch.setattr(factorized_model.FactorizedModel, "get_prior", record_prior)
        for min_cells in (math.inf, 2):
            patch.setattr(unary_statements, "MIN_CELLS", min_cells)
            try:
                model = fomaxent.parse(text).solve(solver="newton")
                results.append([(x.status, x.value, *(x.range or ())) for x in map(model.query, queries)])
            except InconsistentError:
                results.append([])
            except DeclinedError:
                return False
    assert results[1] == [pytest.approx(answer, abs=1e-7) for answer in results[0]], text
    return any(variables for _, variables in keys)


def test_factorized_model_matches_the_table_of_cells(monkeypatch):
    assert sum(compare_factorized(seed, monkeypatch) for seed in range(10)) >= 7


@pytest.mark.parametrize("seed", range(6))
def test_natural_bases(seed):
    assert natural_bases.classify_base(*natural_bases.generate_base(seed)) in ("right", "inconsistent")


@pytest.mark.parametrize(
    ("lines", "query", "expected"),
    [
        ("P(reads(x, y)) = 0.2", "reads(Ann, Emma)", 0.2),
        ("forall x, y: P(reads(x, y)) = 0.2", "reads(x, y)", 0.2),
        ("weight log(3): reads(x, y)", "reads(Ann, Emma)", 0.75),
        ("P(long(y)) = 0.25\nP(reads(x, y) | long(y)) = 0.1", "long(Emma) | reads(Ann, Emma)", 0.0625),
        ("P(lends(y, x, d)) = 0.2\nP(lends(y, x, Mon)) = 0.1", "lends(Emma, Ann, Tue)", 0.3),
        ("P(reads(x, y)) = 0.2\nP(lends(y, x, Mon) | reads(x, y)) = 1", "lends(Emma, Ann, Mon)", 0.6),
    ],
)
def test_pairs_of_two_domains(lines, query, expected):
    header = (
        "domain Person = infinite including Ann\ndomain Book = infinite including Emma\ndomain Day = {Mon, Tue}\n"
        "predicate reads(Person, Book), lends(Book, Person, Day), long(Book)\n"
    )
    assert fomaxent.parse(header + lines).solve(solver="newton").query(query).value == pytest.approx(expected, abs=1e-9)
