from fractions import Fraction
from pathlib import Path

import pytest

import fomaxent
from fomaxent.core.errors import InputError
from fomaxent.core.files import read_text
from fomaxent.language import check_statements, parse_statements
from fomaxent.lowering import lower_base

DOMAINS = "domain Town = {Ely, Rye}\ndomain Day = 1..3\ndomain Shift = 1..2\n"


def read_signature(tmp_path, lines, content):
    (tmp_path / "t.csv").write_text(content, encoding="utf-8")
    return check_statements(parse_statements(lines, str(tmp_path / "base.kb"))).signature


def read_entries(tmp_path, sorts, content):
    table = read_signature(tmp_path, f'{DOMAINS}table rate({sorts}) from "t.csv"', content).tables["rate"]
    return [value for _, value in sorted(table.entries.items())]


@pytest.mark.parametrize(
    "content",
    [
        "Ely,0.5\nRye,2\n",
        "name,2020\nRye,2\nEly,1/2\n",
        "\ufeffRates\r\n\r\nTown;Rate\r\n ely ;0,5\r\nRye;2\r\n",
        "Rates\nEly,50%\nRye,2\n",
        "rate,other,Town\n0.5,9,Ely\n2,9,Rye\n",
    ],
)
def test_one_domain(tmp_path, content):
    assert read_entries(tmp_path, "Town", content) == [Fraction(1, 2), 2]


@pytest.mark.parametrize(
    ("sorts", "content"),
    [
        ("Town, Day", "1,2,3\n4,5,6\n"),
        ("Town, Day", ",1,2,3\nEly,1,2,3\nRye,4,5,6\n"),
        ("Town, Day", "Rates\nTown,3.0,1.0,2.0\nRye,6,4,5\nEly,3,1,2\n"),
        ("Town, Day", "Ely,1,1\nEly,2,2\nEly,3,3\nRye,1,4\nRye,2,5\nRye,3,6\n"),
        ("Town, Day", "Day,Town,x,rate\n1,Ely,0,1\n2,Ely,0,2\n3,Ely,0,3\n1,Rye,0,4\n2,Rye,0,5\n3,Rye,0,6\n"),
        ("Day, Shift", "1,2\n3,4\n5,6\n"),
        ("Day, Shift", ",1,2\n1,1,2\n2,3,4\n3,5,6\n"),
        ("Day, Shift", "1,1,1\n1,2,2\n2,1,3\n2,2,4\n3,1,5\n3,2,6\n"),
        ("Day, Shift", "d,s,value\n1,1,1\n1,2,2\n2,1,3\n2,2,4\n3,1,5\n3,2,6\n"),
    ],
)
def test_two_domains_as_a_grid_or_a_list(tmp_path, sorts, content):
    assert read_entries(tmp_path, sorts, content) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Ely,1\n", "no entry for Rye"),
        ("Ely,1\nRie,2\n", "t.csv:2"),
        ("Ely,1\nRye,\n", "cell is empty"),
        ("Ely,1\nRye,2\nEly,3\n", "two entries"),
        ("Ely,0,5\nRye,0,25\n", "which column"),
        ("Ely\nRye\n", "needs 2 columns"),
        ("", "is empty"),
    ],
)
def test_bad_files(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        read_entries(tmp_path, "Town", content)


def test_a_domain_from_a_file(tmp_path):
    sorts = read_signature(
        tmp_path, 'domain Town from "t.csv"\ndomain Day from "t.csv"', "day,town\n2,Ely\n5,Rye\n2,Rye\n"
    ).sorts
    assert (sorts["Town"].names, sorts["Town"].values, sorts["Day"].values) == (("Ely", "Rye"), None, (2, 5))


def test_both_forms_of_the_search_state_the_same_numbers():
    paths = sorted((Path(__file__).parents[2] / "examples" / "search-grid").glob("*.kb"))
    grid, squares = (
        [x.number for x in lower_base(check_statements(parse_statements(read_text(p), str(p)))).constraints]
        for p in paths
    )
    assert grid == squares
    assert (len(grid), sum(grid[:900])) == (1800, 1)


def test_no_break_space_in_a_name(tmp_path):
    (tmp_path / "t.csv").write_text("Town\nNew\u00a0York\nNew York\n", encoding="utf-8")
    base = check_statements(parse_statements('domain Town from "t.csv"', str(tmp_path / "base.kb")))
    assert base.signature.sorts["Town"].names == ("New York",)


def test_a_missing_column_of_a_domain_is_located_with_the_nearest_name(tmp_path):
    (tmp_path / "towns.csv").write_text("Town,t\nA,1\n")
    path = tmp_path / "base.kb"
    path.write_text('\ndomain Twon from "towns.csv"')
    with pytest.raises(fomaxent.InputError, match=r"has no column Twon(.|\n)*did you mean `Town`.*Town, t") as raised:
        _ = fomaxent.load(path).base
    assert raised.value.lines == [2]
