"""The float64 pass and the array primitives, against exact arithmetic."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest

from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.engines.lifted import circuit_layers, forward_pass
from fomaxent.engines.lifted.budget import CompilationBudget
from fomaxent.engines.lifted.circuit import MINUS_ONE, ONE, ArithmeticCircuit
from fomaxent.engines.lifted.trellis import Trellis


def generate_circuit(rng, is_signed):
    """Return a random circuit and the exact value of each node that is not `ZERO`."""
    circuit = ArithmeticCircuit(0, CompilationBudget())
    integers = [1, 2, 3, 10**20, 10**20 + 1, *[-1, -2, -(10**20)] * is_signed]
    values = {circuit.get_integer(value): Fraction(value) for value in integers}
    (binomial,) = circuit.add_quotients(np.array([50]), np.array([7]), np.array([43])).tolist()
    values[binomial] = Fraction(math.comb(50, 7))
    for _ in range(4):
        owners = np.array([0, 1, 1, 2, 2, 2, 3, 3])
        children = [rng.choices(list(values), k=len(owners)) for _ in range(2)]
        powers = [[rng.choice([0, 1, 1, 1, 2, -1 if values[child] else 1]) for child in row] for row in children]
        nodes = circuit.add_sums(owners, 4, list(zip(np.array(children), np.array(powers), strict=True)))
        for row, node in enumerate(nodes[owners].tolist()):
            term = math.prod(values[c[row]] ** p[row] for c, p in zip(children, powers, strict=True))
            values[node] = values.get(node, 0) + term
    return circuit, values


@pytest.mark.parametrize("is_signed", [False, True])
def test_a_logarithm_is_accurate_or_withheld(is_signed, monkeypatch):
    monkeypatch.setattr(circuit_layers, "_MAX_CHUNK_ROWS", 3)
    answered = []
    for seed in range(25):
        circuit, values = generate_circuit(random.Random(seed), is_signed)
        for node, value in values.items():
            log = forward_pass.evaluate_in_floats(circuit, node, np.zeros(0))
            answered += [log is not None] * (value > 0)
            if log is not None:
                assert value > 0
                expected = math.log(value.numerator) - math.log(value.denominator)
                assert log == pytest.approx(expected, rel=1e-12, abs=1e-12)
    assert np.mean(answered) > 0.7


@pytest.mark.parametrize("difference", [0, 1])
def test_a_sum_that_cancels_is_withheld(difference):
    circuit = ArithmeticCircuit(0, CompilationBudget())
    rows = [[(circuit.get_integer(10**12 + difference), 1)], [(circuit.get_integer(10**12), 1), (MINUS_ONE, 1)]]
    assert forward_pass.evaluate_in_floats(circuit, circuit.add_node(rows), np.zeros(0)) is None


@pytest.mark.parametrize("max_value", [5, 10**6, 2**31, 2**62])
def test_distinct_rows_match_a_set(max_value):
    rng = np.random.default_rng(max_value)
    table = rng.integers(max_value, size=(40, 3))[rng.integers(40, size=200)]
    first, inverse = find_unique_rows(list(table.T), len(table))
    assert (table[first][inverse] == table).all()
    assert len(first) == len(set(map(tuple, table.tolist())))


@pytest.mark.parametrize("max_width", [1, 30])  # each row has its own coefficients, or rows of equal size share them
def test_subset_branches_sum_binomial_coefficients(max_width):
    rng = np.random.default_rng(0)
    sizes, low = rng.integers(38, 41, size=12), rng.integers(30, size=12)
    high = np.minimum(low + rng.integers(-1, max_width, size=12), sizes)
    trellis = Trellis(circuit := ArithmeticCircuit(0, CompilationBudget()), 12)
    trellis.columns["size"] = sizes
    trellis.branch_on_subsets("size", low, high)
    for node, n, start, end in zip(trellis.build_nodes().tolist(), sizes, low, high, strict=True):
        count = math.exp(forward_pass.evaluate_in_floats(circuit, node, np.zeros(0))) if node >= ONE else 0
        assert count == pytest.approx(sum(math.comb(n, k) for k in range(start, end + 1)))
