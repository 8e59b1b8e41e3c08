"""Two-sided approximate statistics on more attributes than a table of cells holds."""

import pytest

import fomaxent


def test_a_markov_chain_of_approximate_statistics():
    rows = [(f"p{i}(x)", f"p{i + 1}(x)") for i in range(19)]
    lines = [f"prop[x]({b} | {a}) ~= 0.8\nprop[x]({b} | not {a}) ~= 0.3" for a, b in rows]
    model = fomaxent.parse("\n".join(["domain infinite", "prop[x](p0(x)) ~= 0.1", *lines])).solve()
    assert model.query("P(p13(x) | p11(x))").value == pytest.approx(0.8 * 0.8 + 0.2 * 0.3, abs=1e-6)
    assert model.query("P(p3(x))").value == pytest.approx(0.6 - 0.5 * 0.5**3, abs=1e-6)
