import pandas as pd
import pytest

import fomaxent
from fomaxent.core.errors import InputError

BASE = """domain Person = 4 including Ann
domain Food = {Pie, Soup}
predicate smokes(Person), likes(Person, Food), knows(Person, Person)
function lunch(Person): Food
weight 1: smokes(x)
"""


def load_facts(tmp_path, name, text):
    (tmp_path / "base.kb").write_text(BASE)
    (tmp_path / name).write_text(text)
    lines = str(fomaxent.load(tmp_path / "base.kb", evidence=tmp_path / name).base).splitlines()
    return [lines[0].partition("including ")[2], *lines[BASE.count("\n") :]]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "people.csv",
            "notes,smokes,name,lunch\nfirst,yes,Ann,\n,no,Mary Lou,soup\n",
            ['Ann, "Mary Lou"', "smokes(Ann)", 'not smokes("Mary Lou")', 'lunch("Mary Lou") = Soup'],
        ),
        ("Likes.csv", "food,person\nPie,Bob\n", ["Ann, Bob", "likes(Bob, Pie)"]),
        ("likes.csv", "food,who\nPie,Bob\n", ["Ann, Bob", "likes(Bob, Pie)"]),
        ("knows.csv", "Person,since,Person\nBob,2001,Ann\n", ["Ann, Bob", "knows(Bob, Ann)"]),
        ("knows.csv", "Source,Target\nBob,Ann\n", ["Ann, Bob", "knows(Bob, Ann)"]),
        ("smokes.csv", "who\nBob\n", ["Ann, Bob", "smokes(Bob)"]),
        ("smokes.csv", "Smokers\nName\nBob\n", ["Ann, Bob", "smokes(Bob)"]),
        ("knows.csv", "who,whom\n17,Ann\n", ["Ann, 17", "knows(17, Ann)"]),
        ("t.csv", "who,whom,knows\nAnn,Bob,no\nBob,Ann,\n", ["Ann, Bob", "not knows(Ann, Bob)"]),
    ],
)
def test_layouts(tmp_path, name, text, expected):
    assert load_facts(tmp_path, name, text) == expected


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        ("who,notes,smokes\nAnn,,yes\n", "needs 1 of the columns", 1),
        ("who,drinks\nAnn,yes\n", "about no predicate", 1),
        ("who,smokes\nBob,yes\n,no\n", "this cell is empty", 3),
        ("who,smokes\nBob,yes\nBob\0,no\n", "control character", 3),
        ('who,smokes\n"Ann\nLee",yes\n', "control character", 2),
        ("who,smokes\nann,yes\n", "one individual or two", 2),
        ("who,smokes\nx,yes\n", "uses x as a variable", 2),
        ("who,smokes\nB,1\nC,1\nD,1\nF,1\n", "room for only 4", 5),
        ("name,smokes,lunhc\nAnn,yes,Pie\n", "not quite, after lunch", 1),
        ("who,lunch\nAnn,Stew\n", "not in the domain Food", 2),
    ],
)
def test_faults(tmp_path, text, cause, line):
    with pytest.raises(InputError, match=cause) as caught:
        load_facts(tmp_path, "t.csv", text)
    assert caught.value.lines == [line]


@pytest.mark.parametrize(
    ("name", "text", "cause", "line"),
    [
        ("knows.csv", "Bob,Cy\nCy,Di\n", "may be the header", 1),
        ("knows.csv", "Ann,Bob\n", "may be the header", 1),
        ("knows.csv", "1,2\n3,4\n", "may be the header", 1),
        ("knows.csv", "who,whom\nAnn,Bob\nCy,Id\nBob,Ann\n", "may be the header", 3),
        ("smokes.csv", "Bob\nCy\n", "may be the header", 1),
        ("smokes.csv", "name,smoker\nAnn,yes\nBob,no\n", "smoker says no", 3),
    ],
)
def test_a_list_of_atoms_loses_and_inverts_no_row(tmp_path, name, text, cause, line):
    with pytest.raises(InputError, match=cause) as caught:
        load_facts(tmp_path, name, text)
    assert caught.value.lines == [line]


def test_a_frame_lists_a_closed_relation():
    base = fomaxent.parse("domain 3\npredicate knows(x, y)\nclosed knows")
    model = base.add_facts(pd.DataFrame({"from": ["Ann"], "to": ["Bob"]}), relation="knows").solve()
    assert [float(model.query(text)) for text in ("knows(Ann, Bob)", "knows(Bob, Ann)")] == [1, 0]


def test_advice_on_a_conflict_names_the_table(tmp_path):
    (tmp_path / "t.csv").write_text("name,smokes\nAnn,no\n")
    verdict = fomaxent.parse(BASE + "P(smokes(Ann)) = 0.5").add_facts(tmp_path / "t.csv").check()
    assert "t.csv:2 is evidence" in verdict.suggestions[0]
