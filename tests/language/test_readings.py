"""The numbers that the page on readings shows are the model's."""

import re
from pathlib import Path

import pytest

import fomaxent

PAGE = (Path(__file__).parents[2] / "docs" / "readings.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("text", re.findall(r"```kb\n(.*?)```", PAGE, re.DOTALL), ids=lambda text: text.split("\n")[1])
def test_stated_answers(text):
    model = fomaxent.parse(text).solve()
    marks = re.findall(r"^\? (.*?) *#= (.*)", text, re.MULTILINE)
    assert marks
    for query, value in marks:
        assert model.query(query).value == pytest.approx(float(value), rel=1e-9)
