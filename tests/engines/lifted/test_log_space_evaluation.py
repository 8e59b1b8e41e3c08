"""The derivatives of a circuit in which a sum cancels to rounding noise."""

import numpy as np
import pytest

from fomaxent.engines.lifted.budget import CompilationBudget
from fomaxent.engines.lifted.circuit import FIRST_FEATURE, ArithmeticCircuit
from fomaxent.engines.lifted.circuit_layers import LayeredCircuit
from fomaxent.engines.lifted.log_space_evaluation import LogSpaceEvaluator


def evaluate_at_zero(circuit, root):
    return LogSpaceEvaluator(LayeredCircuit(circuit, [root])).evaluate_at(np.zeros(1), bound_absolute_error=False)


@pytest.mark.parametrize("part", range(1, 12))
def test_a_mean_below_the_noise_is_reported_as_inaccurate(part):
    circuit = ArithmeticCircuit(1, CompilationBudget())
    zero = circuit.sum_nodes(map(circuit.get_integer, (23, -part, part - 23)))
    rare = circuit.multiply_powers([(circuit.get_integer(10), -30)])
    root = circuit.add_node([[(circuit.get_integer(5), 1)], *([(x, 1), (FIRST_FEATURE, 1)] for x in (zero, rare))])
    evaluation = evaluate_at_zero(circuit, root)
    assert evaluation.mean_error_bounds[0] > 1


@pytest.mark.parametrize("part", range(1, 12))
def test_a_jacobian_through_a_cancelled_sum_is_reported_as_inaccurate(part):
    circuit = ArithmeticCircuit(1, CompilationBudget())
    constants = ([(circuit.get_integer(x), 1)] for x in (-part, part - 23))
    zero = circuit.add_node([[(circuit.get_integer(23), 1), (FIRST_FEATURE, 1)], *constants])
    assert not evaluate_at_zero(circuit, circuit.sum_nodes([circuit.get_integer(50), zero])).has_accurate_jacobian
