"""Threshold gates as table factors, with a variable for each state of a running sum."""

import math

import numpy as np

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.running_sums import STRIDE, RunningSum
from fomaxent.grounding.factor_graph import FactorGraph

MAX_GATE_TERMS = 50_000
MAX_GATE_CELLS = 5_000_000


def expand_gates(graph: FactorGraph) -> tuple[Indices, list[tuple[Indices, Floats]]]:
    """Return the cardinalities and the factor groups that compute each gate by a chain of partial sums."""
    if (term_count := sum(len(layer.variables) for layer in graph.gates)) > MAX_GATE_TERMS:
        raise DeclinedError(f"the quantifiers and counts have {term_count:,} terms; the limit is {MAX_GATE_TERMS:,}")
    sizes: list[int] = []  # of the new variables
    groups: dict[tuple[tuple[int, ...], bytes], tuple[list[list[int]], Floats]] = {}
    cell_count = 0
    for layer in graph.gates:
        for output, low, high, span in zip(layer.outputs, layer.low, layer.high, layer.list_spans(), strict=True):
            check_deadline()
            addends: dict[int, Indices] = {}  # by variable and value
            for term in range(span.start, span.stop):
                variable = int(layer.variables[term])
                addend = addends.setdefault(variable, np.zeros(graph.cardinalities[variable], np.int64))
                addend[layer.values[term]] += layer.coefficients[term]
            minima = {variable: int(addend.min()) for variable, addend in addends.items()}
            offset, total = sum(minima.values()), sum(int(np.ptp(addend)) for addend in addends.values())
            running_sum = RunningSum(max(0, int(low) - offset), min(total, int(high) - offset), total, len(addends))
            sums: Indices = np.zeros((), np.int64)
            previous: list[int] = []
            max_sum = 0
            for step, (variable, addend) in enumerate(addends.items(), 1):
                totals: Indices = sums[..., None] + (addend - minima[variable])
                if step == len(addends):
                    is_true = (totals >= running_sum.low) & (totals <= running_sum.high)
                    states, current, size = is_true.astype(np.int64), int(output), 2
                else:
                    max_sum += int(np.ptp(addend))
                    merged, _ = running_sum.compute_window(max_sum).merge_decided_states(STRIDE * totals)
                    sums, states = np.unique(merged // STRIDE, return_inverse=True)
                    current, size = len(graph.cardinalities) + len(sizes), len(sums)
                    sizes.append(size)
                if (cell_count := cell_count + states.size * size) > MAX_GATE_CELLS:
                    raise DeclinedError(f"the tables of partial sums have over {MAX_GATE_CELLS:.0e} cells, the limit")
                table = np.where(states[None, ..., None] == np.arange(size), 0, -math.inf)
                groups.setdefault((table.shape, states.tobytes()), ([], table))[0].append(
                    [*previous, variable, current]
                )
                previous = [current]
    cardinalities = np.concatenate([graph.cardinalities, np.array(sizes, np.int64)])
    return cardinalities, [(np.array(scopes), table) for scopes, table in groups.values()]
