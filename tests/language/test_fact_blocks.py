"""A table of facts gives the same base as a block as it does with a statement for each row."""

import pickle

import pytest

import fomaxent
from fomaxent.core.errors import InconsistentError
from fomaxent.core.world_space import build_counting_problem
from fomaxent.grounding.tabulation import ground_factor_graph
from fomaxent.language import fact_blocks
from fomaxent.lowering import lower_base

BASE = """domain Person = 6
domain Colour = {Red, Blue}
predicate smokes(Person), friends(Person, Person)
function hat(Person): Colour
closed friends
weight 0.7: friends(x, y) and smokes(x) -> smokes(y)
weight 0.4: hat(x) = Red and smokes(x)
forall x: P(hat(x) = Red or smokes(x)) >= 0
"""
PEOPLE = "name,smokes,hat\nAnn,yes,Red\nBob,no,Red\nCat,,Blue\nDan,yes,\nEve,,\n"
FRIENDS = "Person,Person\nAnn,Cat\nCat,Eve\nBob,Eve\nAnn,Cat\n"


def load_twice(monkeypatch, load):
    """Without blocks, and with them."""
    plain = load()
    monkeypatch.setattr(fact_blocks, "MIN_BLOCK_ROWS", 2)
    return plain, load()


@pytest.fixture
def bases(tmp_path, monkeypatch):
    for name, text in (("base.kb", BASE), ("people.csv", PEOPLE), ("friends.csv", FRIENDS)):
        (tmp_path / name).write_text(text)
    evidence = [tmp_path / "people.csv", tmp_path / "friends.csv"]
    return load_twice(monkeypatch, lambda: fomaxent.load(tmp_path / "base.kb", evidence))


def list_marginals(base, **options):
    return {(row.variable, row.value): row.probability for row in base.solve(**options).marginals().rows}


@pytest.mark.parametrize("engine", ["auto", "compile"])
def test_a_block_has_the_marginals_of_its_rows(bases, engine):
    plain, blocked = bases
    assert len(blocked.statements) == len(plain.statements) - 5
    assert list_marginals(blocked, engine=engine) == pytest.approx(list_marginals(plain))


def test_a_block_prints_as_its_rows_and_grounds_to_the_same_graph(bases):
    assert sorted(str(bases[0]).splitlines()) == sorted(str(bases[1]).splitlines())
    plain, blocked = (ground_factor_graph(build_counting_problem(lower_base(base.base))) for base in bases)
    assert plain.entries.codes.tolist() == blocked.entries.codes.tolist()
    assert plain.constants.tolist() == blocked.constants.tolist()


def test_a_conflict_with_a_block_is_found(bases):
    base = bases[1].add("not smokes(Dan)")
    assert ground_factor_graph(build_counting_problem(lower_base(base.base))).has_conflict
    with pytest.raises(InconsistentError):
        base.solve()


def test_a_closed_predicate_holds_its_block_and_its_other_facts(bases):
    model = bases[1].add("friends(Eve, Ann)").solve()
    assert model.query("E(count[x, y](friends(x, y)))").value == pytest.approx(4)


def test_database_evidence_becomes_blocks(tmp_path, monkeypatch):
    (tmp_path / "a.mln").write_text("Friends(p, p)\nSmokes(p)\n0.7 Friends(x, y) ^ Smokes(x) => Smokes(y)\n")
    (tmp_path / "a.db").write_text('Friends(A, 1)\nSmokes(A)\nFriends(1, "c")\n!Smokes(D)\n!Smokes(E)\nFriends(D, A)\n')
    plain, blocked = load_twice(monkeypatch, lambda: fomaxent.load(tmp_path / "a.mln", tmp_path / "a.db", ["Smokes"]))
    assert len(blocked.statements) == len(plain.statements) - 3
    assert list_marginals(blocked) == pytest.approx(list_marginals(plain))
    assert pickle.loads(pickle.dumps(blocked.solve())).to_mln()
    assert "!Smokes(E)" in [position.text for position in blocked.add("Smokes(E)").check().conflict]


def test_a_base_with_blocks_equals_its_text_and_lists_each_fact(bases):
    plain, blocked = bases
    assert fomaxent.parse(str(blocked)) == blocked
    assert fomaxent.parse(str(blocked)).add("smokes(Eve)") != blocked
    assert sorted(row[1] for row in blocked.tabulate()[1]) == sorted(row[1] for row in plain.tabulate()[1])


def test_a_block_is_exported_to_markov_logic_as_ground_literals(bases):
    plain, blocked = (set(base.solve().to_mln().splitlines()) for base in bases)
    assert "friends(Ann, Cat)." in blocked
    assert blocked == plain


def test_a_block_of_a_relation_is_answered_in_the_limit(tmp_path, monkeypatch):
    (tmp_path / "base.kb").write_text("domain Person = infinite\npredicate friends(Person, Person)\n")
    (tmp_path / "friends.csv").write_text(FRIENDS)
    for base in load_twice(monkeypatch, lambda: fomaxent.load(tmp_path / "base.kb", tmp_path / "friends.csv")):
        answers = base.solve().answers("friends(Ann, Cat)", "friends(Cat, Ann)")
        assert [answer.value for answer in answers] == [1, 0.5]


def test_a_conflict_names_the_row_of_the_block_that_takes_part(bases):
    base = bases[1].add("not smokes(Dan)")
    with pytest.raises(InconsistentError) as caught:
        base.solve()
    for positions in (caught.value.positions, base.check().conflict):
        assert {position.text for position in positions} == {"Dan,yes,", "not smokes(Dan)"}
    assert pickle.loads(pickle.dumps(base)) == base
