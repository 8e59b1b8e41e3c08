"""Linear orders, congruences and the incremental sum, against the naive reference and against closed forms."""

import math

import pytest

import fomaxent
from fomaxent.core.errors import InconsistentError
from fomaxent.engines.lifted import build_plan, cell_decomposition, scott_normal_form
from fomaxent.engines.lifted.budget import TooLargeError
from tests.engines.lifted import families
from tests.reference import check_engine

METHODS = ("moments", "count")


def count_worlds(text):
    return fomaxent.parse(text).count(exact=True, engine="lifted").count


def check_base(text, seed, methods=METHODS):
    return check_engine(build_plan, families.parse_counting_problem(text), seed, methods)


@pytest.mark.parametrize(("size", "has_relation"), [(1, False), (2, True), (3, False)])
def test_orders_agree_with_the_reference(size, has_relation):
    for seed in range(10 if size == 3 else 3):
        methods = (*METHODS, "expect", "distribution", "best") if seed < 1 else METHODS
        assert check_base(families.generate_orders(seed, size, has_relation), seed, methods) >= set(METHODS)


def test_an_order_beside_another_sort_agrees_with_the_reference():
    text = """domain D = 3 including Ann
        domain S = 2
        predicate before(D, D), likes(D, S)
        order before
        forall x, y, s: next[before](x, y) and likes(x, s) -> not likes(y, s)
        weight 1: likes(x, s) and before(x, Ann)"""
    assert check_base(text, 0) == set(METHODS)


def test_congruences_agree_with_the_reference(monkeypatch):
    monkeypatch.setattr(scott_normal_form, "_MIN_PERIODIC_VALUES", 2)
    answered = [check_base(families.generate_congruences(seed, 3), seed) for seed in range(10)]
    assert answered.count(set(METHODS)) == 10


def test_degree_constraints_agree_with_the_reference(monkeypatch):
    def decline(*_):
        raise TooLargeError("the configuration model is disabled")

    monkeypatch.setattr(cell_decomposition.DegreeCompiler, "build_factor", decline)
    answered = [check_base(families.generate_degree_constraints(seed, 3), seed) for seed in range(16)]
    assert answered.count(set(METHODS)) == 16


GRAPH = "forall x, y: e(x, y) -> e(y, x)\nforall x: not e(x, x)\n"
NO_NEIGHBOURS = "order before\nforall x, y: {}(x, y) -> not (p(x) and p(y))\ncount[x](p(x)) = 10"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("domain 50\norder before", math.factorial(50)),
        ("domain 40\n" + NO_NEIGHBOURS.format("next[before]"), math.factorial(40) * math.comb(31, 10)),
        ("domain 40\n" + NO_NEIGHBOURS.format("circular[before]"), math.factorial(40) * math.comb(30, 10) * 4 // 3),
        (
            "domain 40\n" + NO_NEIGHBOURS.format("next[before, 39]"),
            math.factorial(40) * (math.comb(40, 10) - math.comb(38, 8)),
        ),
        (
            "domain 30\norder before\nforall x: count[y](e(x, y)) = [exists y: before(y, x)]\n"
            "forall x, y: e(x, y) -> before(y, x)",
            math.factorial(30) * math.factorial(29),
        ),
        (f"domain 60\n{GRAPH}forall x: count[y](e(x, y)) mod 2 = 0", 2 ** math.comb(59, 2)),
        ("domain 8\nforall x: count[y](e(x, y)) mod 3 = 1", sum(math.comb(8, k) for k in range(1, 9, 3)) ** 8),
        ("domain 300\ncount[x](p(x)) mod 7 = 2", sum(math.comb(300, k) for k in range(2, 301, 7))),
        ("domain 9\nforall x, y: e(x, y) <-> x != y and not e(y, x)\nforall x: count[y](e(x, y)) = 4", 3_230_080),
    ],
    ids=[
        "orders",
        "line",
        "circle",
        "ends",
        "recursive trees",
        "even graphs",
        "rows",
        "subsets",
        "regular tournaments",
    ],
)
def test_counts_match_closed_forms(text, expected):
    assert count_worlds(text) == expected


def test_infeasible_beliefs_are_inconsistent_without_a_linear_program():
    """Two neighbours each allow a density of 1/6. The circuit is signed, so it has no MAP oracle."""
    base = fomaxent.parse("""
        domain D = 12
        predicate p(D), k(D, D)
        P(k(x, y)) = 0.3
        P(exists y: k(x, y) and p(y)) = 0.6
        P(p(x)) = 0.4
        forall x: count[y](k(x, y)) <= 2
    """)
    with pytest.raises(InconsistentError):
        base.solve(engine="lifted")
