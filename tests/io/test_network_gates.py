"""Counts, quantifiers and nested functions are written to a network file as tables."""

import pytest

import fomaxent
from fomaxent.core import files
from fomaxent.core.errors import IntractableError

DECLARATIONS = """
domain Person = {Ann, Bob, Cy}
predicate rich(Person), knows(Person, Person)
function boss(Person): Person
constant host: Person
weight 0.4: rich(Ann) and knows(Ann, Bob)
"""


@pytest.mark.parametrize("extension", ["bif", "uai"])
@pytest.mark.parametrize(
    "statement",
    [
        "weight 0.5: exists y: knows(x, y)",
        "forall x: rich(x) <-> forall y: knows(y, x)",
        "count[x](rich(x)) = 2",
        "P(rich(host)) = 0.9",
        "forall x: rich(boss(boss(x)))",
        "weight -0.8: 2 * count[x](rich(x) and exists y: knows(x, y)) - count[x](knows(x, x)) >= 2",
    ],
)
def test_network_has_the_distribution_of_the_model(statement, extension, tmp_path):
    model = fomaxent.parse(DECLARATIONS + statement).solve(solver="newton")
    path = tmp_path / f"model.{extension}"
    path.write_text(getattr(model, f"to_{extension}")())
    reloaded = fomaxent.load(path).solve()
    assert reloaded.entropy == pytest.approx(model.entropy, rel=1e-9)
    query = '"rich(Ann)" = "true" | "rich(Bob)" = "true"' if extension == "bif" else "V0 = 1 | V1 = 1"
    assert float(reloaded.query(query)) == pytest.approx(float(model.query("rich(Ann) | rich(Bob)")), rel=1e-9)


def test_wide_count_is_refused_with_the_limit():
    with pytest.raises(IntractableError, match=r"reads 17 variables.*65,536 cells"):
        fomaxent.parse("domain 17\ncount[x](p(x)) = 2").solve().to_uai()


@pytest.mark.parametrize("writer", ["to_bif", "to_uai"])
def test_file_that_could_not_be_read_back_is_refused(writer, monkeypatch):
    model = fomaxent.parse("domain 15\nweight 0.3: count[x](p(x)) <= 7").solve()
    monkeypatch.setattr(files, "MAX_FILE_MEGABYTES", 0.25)
    with pytest.raises(IntractableError, match=r"over 0\.25 MB"):
        getattr(model, writer)()
