import os
import random
from fractions import Fraction

import pandas as pd
import pytest

from fomaxent.core import files
from fomaxent.core.csv_table import UNKNOWN
from fomaxent.core.errors import InputError
from fomaxent.core.output_files import check_output, write_file
from fomaxent.core.table_reader import read_table

CLEAN = "name,flies,legs\nTweety,yes,2\nRex,no,4\nNemo,,0\n"
LEGS = ("0", "2", "4")


def read_content(tmp_path, content, names=("flies", "legs")):
    path = tmp_path / "t.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, names)


def decode_columns(table):
    flies, legs = table.find_column("flies"), table.find_column("legs")
    return (
        list(table.columns[table.find_column("name")]),
        table.read_booleans(flies),
        table.read_codes(legs, LEGS, "Legs"),
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n,,\n  \n"),
        CLEAN.replace("yes", "TRUE").replace("no", "0"),
        CLEAN.replace(",,", ",n/a,"),
        CLEAN.replace("2", "2.0").replace("4", "4.00E+00"),
        CLEAN.replace(",", ";").replace("2", "2,0"),
        CLEAN.replace("name,flies,legs", '"Name","FLIES ","Legs"'),
        CLEAN.replace("Rex", '"Rex"').rstrip(),
        "sep=|\n" + CLEAN.replace(",", "|"),
        "Animals, as counted\n\n" + CLEAN,
        "Animals; as counted\n" + CLEAN,
        "# Exported: today, by hand\n" + CLEAN.replace(",", ";"),
        "Who,Traits,\n" + CLEAN,
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
        ",name,flies,legs\n0,Tweety,yes,2\n1,Rex,no,4\n2,Nemo,,0\n",
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    assert decode_columns(read_content(tmp_path, text)) == (["Tweety", "Rex", "Nemo"], [1, 0, UNKNOWN], [1, 2, 0])


@pytest.mark.parametrize(
    ("content", "cause", "line"),
    [
        (CLEAN.replace("no", "perhaps"), "'perhaps' in column flies is not yes or no", 3),
        (CLEAN.replace("4", "3"), "'3' in column legs is not in the domain Legs", 3),
        (CLEAN.replace("Rex,no", "Rex"), "has 2 cells, but the header has 3", 3),
        (CLEAN.replace("Rex", "Rex, the dog"), "has 4 cells, but the header has 3", 3),
        (CLEAN.replace("Rex", '"Rex'), "not valid CSV", 3),
        (CLEAN + "Total,1,4\n", "totals", 5),
        (CLEAN + "Total,1,4\nSource: a survey,,\n", "totals", 5),
        (CLEAN.replace("name", "flies"), "two columns are called flies", 1),
        (CLEAN.replace("Rex", "Réx").encode("cp1252"), "not UTF-8", 3),
        (CLEAN.encode("utf-16"), "not UTF-8", 1),
        ('name,flies,legs\n"two\nlines",yes,2\nRex,x,4\n', "not yes or no", 4),
    ],
)
def test_faults_name_their_cause_and_line(tmp_path, content, cause, line):
    with pytest.raises(InputError, match=cause) as caught:
        decode_columns(read_content(tmp_path, content))
    assert caught.value.lines == [line]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("k,v\na,1.250\nb,40%\nc,1/3\nd,\n", [Fraction(5, 4), Fraction(2, 5), Fraction(1, 3), None]),
        ("k;v\na;1,250\nb;0,5\n", [Fraction(5, 4), Fraction(1, 2)]),
        ("k;v\na;1.250\nb;0.5\n", [Fraction(5, 4), Fraction(1, 2)]),
    ],
)
def test_numbers_are_exact(tmp_path, text, expected):
    assert read_content(tmp_path, text).read_numbers(1) == expected


@pytest.mark.parametrize("text", ["k;v\na;1,250\n", "k;v\na;1.250\n", "k;v\na;1.250\nb;0,5\n", 'k,v\na,"1,250"\n'])
def test_a_mark_that_may_group_thousands_is_not_guessed(tmp_path, text):
    with pytest.raises(InputError, match="decimals or thousands"):
        read_content(tmp_path, text).read_numbers(1)


def test_a_huge_exponent_is_no_number(tmp_path):
    with pytest.raises(InputError, match="not a number"):
        read_content(tmp_path, "k,v\na,1e999999999\n").read_numbers(1)


def test_a_label_is_never_taken_for_an_empty_cell(tmp_path):
    assert read_content(tmp_path, "k,v\na,NA\nb,?\n").read_codes(1, ["EU", "NA"], "Region") == [1, UNKNOWN]


def test_a_data_frame_means_what_its_file_does():
    frame = pd.DataFrame({"flies": [True, False, None], "legs": [2.0, 4.0, 0.0]}, index=["Tweety", "Rex", "Nemo"])
    table = read_table(frame.rename_axis("name"))
    assert decode_columns(table) == (["Tweety", "Rex", "Nemo"], [1, 0, UNKNOWN], [1, 2, 0])
    assert read_table(frame.astype({"flies": "boolean"}).reset_index(drop=True)).read_booleans(0) == [1, 0, UNKNOWN]


def test_mangled_tables_are_read_or_refused(tmp_path):
    rng, outcomes = random.Random(0), set()
    for _ in range(400):
        text = list(CLEAN)
        for _ in range(rng.randint(1, 5)):
            start = rng.randrange(len(text))
            text[start : start + rng.randint(0, 3)] = rng.choice([*',;\t"\n\r\0# 1e%/.é', "sep=", "Total"])
        try:
            table = read_content(tmp_path, "".join(text))
            for column in table.match_columns(["flies"]).values():
                table.read_booleans(column)
            for column in table.match_columns(["legs"]).values():
                table.read_numbers(column)
            outcomes.add("read")
        except InputError as error:
            assert error.positions
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_a_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_MEGABYTES", 1)
    with pytest.raises(InputError, match="over the limit"):
        read_content(tmp_path, CLEAN * 30_000)


def test_an_input_is_not_overwritten_under_another_name(tmp_path):
    source, link = tmp_path / "base.kb", tmp_path / "link.kb"
    source.write_text("rain\n")
    link.symlink_to(source)
    with pytest.raises(InputError, match="overwrite an input"):
        check_output(link, inputs=[source])


def test_an_interrupted_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    target = tmp_path / "out.kb"
    write_file(target, "rain\n")
    monkeypatch.setattr(os, "replace", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_file(target, "snow\n")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.kb", "rain\n")]
