"""`convert` writes no number that the language then refuses."""

import pytest

import fomaxent
from fomaxent.io.export import format_base

TABLE_BASE = 'domain Town from "towns.csv"\ntable t(Town) from "towns.csv"\n'


def write_files(directory, extension, number):
    (directory / "towns.csv").write_text(f"Town,t\nx1e-400,{number}\n1e-400 Street,2\n")
    path = directory / f"base{extension}"
    path.write_text(TABLE_BASE if extension == ".kb" else f"q(p)\n{number} q(x)\np = {{A}}\n")
    return path


@pytest.mark.parametrize("extension", [".kb", ".mln"])
@pytest.mark.parametrize("number", ["1e-301", "-2.5e-999"])
def test_a_number_below_the_limit_is_refused_at_its_statement(tmp_path, extension, number):
    base = fomaxent.load(write_files(tmp_path, extension, number)).base
    with pytest.raises(fomaxent.IntractableError, match=r"cannot hold .* 1e-300 to") as raised:
        format_base(base)
    assert raised.value.lines == [2]


@pytest.mark.parametrize("extension", [".kb", ".mln"])
@pytest.mark.parametrize("number", ["1e-300", "1e300"])
def test_a_number_at_the_limit_is_read_back(tmp_path, extension, number):
    text = format_base(fomaxent.load(write_files(tmp_path, extension, number)).base)
    assert format_base(fomaxent.parse(text).base) == text
