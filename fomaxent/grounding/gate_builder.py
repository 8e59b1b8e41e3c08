"""The grounder's back end for a `FactorGraph`: a layer of threshold gates for each connective or quantifier.

A literal is TRUE_LITERAL, FALSE_LITERAL, or ±(2 + variable · stride + value), the test `variable = value`.
"""

from typing import Any

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Apply, Atom, Formula
from fomaxent.core.world_space import Indices
from fomaxent.grounding.bindings import Bindings
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.factor_graph import ThresholdLayer
from fomaxent.grounding.gates import FALSE_LITERAL, TRUE_LITERAL
from fomaxent.grounding.grounder import Grounder, ThresholdBatch, to_constants
from fomaxent.grounding.limits import Budget

_MAX_GATE_SUM = 2**53


class GateBuilder(Grounder):
    def __init__(self, entries: EntryIndex, budget: Budget) -> None:
        super().__init__(entries.vocabulary, entries.closed, budget)
        self.entries = entries
        self.layers: list[ThresholdLayer] = []
        self.variable_count = len(entries.open_entries)
        self._stride = int(self.entries.cardinalities.max(initial=2))

    def read_codes(self, leaf: Atom | Apply, bindings: Bindings) -> Indices:
        """Return the entry codes of a placeholder, or of a symbol whose arguments hold no function."""
        entries = bindings.columns.get(leaf)
        if entries is None:
            entries = self.entries.find_entries(leaf.symbol, map(bindings.read_term, leaf.arguments))
        return np.broadcast_to(self.entries.codes[entries], bindings.size)

    def ground_codes(self, formula: Formula, bindings: Bindings) -> Indices:
        """Return a Boolean variable that equals `formula` in each row, or `~value` where the evidence decides it."""
        literals = self.ground_literals(formula, bindings)
        variables = (np.abs(literals) - 2) // self._stride
        is_multivalued = np.append(self.entries.cardinalities > 2, False)[
            np.minimum(variables, len(self.entries.cardinalities))
        ]
        rows = np.flatnonzero((literals < FALSE_LITERAL) | is_multivalued)
        ones = np.ones(len(rows), np.int64)
        variables[rows] = self._add_gates(np.arange(len(rows)), literals[rows], ones, ones, ones)
        return np.where(np.abs(literals) == TRUE_LITERAL, ~(literals == TRUE_LITERAL).astype(np.int64), variables)

    def _read_known_values(self, function: Apply, bindings: Bindings) -> Indices:
        return ~self.read_codes(function, bindings)

    def _test_values(self, item: Atom | Apply, bindings: Bindings, values: Indices) -> Indices:
        codes = self.read_codes(item, bindings)
        is_binary = np.append(self.entries.cardinalities, 2)[np.maximum(codes, -1)] == 2
        tests = 2 + codes * self._stride + np.where(is_binary, 1, values)
        literals = np.where(is_binary & (values == 0), -tests, tests)
        results: Indices = np.where(codes >= 0, literals, to_constants(~codes == values))
        return results

    def _make_disjunctions(self, size: int, parents: Indices, literals: Indices) -> Indices:
        ones = np.ones_like(literals)
        return self._make_thresholds(ThresholdBatch(size, parents, literals, ones, 1, None, len(literals)))

    def _make_equivalences(self, left: Indices, right: Indices) -> Indices:
        size, literals = len(left), np.column_stack([left, right]).ravel()
        parents, signs = np.arange(size).repeat(2), np.tile([1, -1], size)
        return self._make_thresholds(ThresholdBatch(size, parents, literals, signs, 0, 0, 2))

    def _make_thresholds(self, batch: ThresholdBatch) -> Indices:
        size, parents, literals, coefficients, low, high, bound = batch
        if bound >= _MAX_GATE_SUM:
            raise DeclinedError(f"a comparison of counts reaches {min(bound, 1e300):.1e}; the limit is 2^53")

        def sum_by_row(selected: Any) -> Indices:
            return np.bincount(parents, coefficients * selected, size).astype(np.int64)

        is_open = np.abs(literals) != TRUE_LITERAL
        offsets = sum_by_row(literals == TRUE_LITERAL)
        lows = (-bound if low is None else min(max(low, -bound), bound + 1)) - offsets
        highs = (bound if high is None else max(min(high, bound), -bound - 1)) - offsets
        minima, maxima = sum_by_row(is_open & (coefficients < 0)), sum_by_row(is_open & (coefficients > 0))
        results = to_constants((lows <= minima) & (maxima <= highs))
        is_undecided = (results == FALSE_LITERAL) & (lows <= maxima) & (minima <= highs)
        is_single = is_undecided & (np.bincount(parents, is_open, size) == 1)
        single = np.flatnonzero(is_open & is_single[parents])
        rows = parents[single]
        if_true, if_false = ((lows[rows] <= value) & (value <= highs[rows]) for value in (coefficients[single], 0))
        results[rows] = np.where(if_true, literals[single], np.where(if_false, -literals[single], FALSE_LITERAL))
        is_gate = is_undecided & ~is_single
        kept = np.flatnonzero(is_open & is_gate[parents])
        starts = parents[kept].searchsorted(np.flatnonzero(is_gate))
        outputs = self._add_gates(starts, literals[kept], coefficients[kept], lows[is_gate], highs[is_gate])
        results[is_gate] = 3 + outputs * self._stride
        return results

    def _add_gates(
        self, starts: Indices, literals: Indices, coefficients: Indices, low: Indices, high: Indices
    ) -> Indices:
        outputs = self.variable_count + np.arange(len(starts))
        if len(starts):
            self.variable_count += len(starts)
            shifts = np.add.reduceat(coefficients * (literals < 0), starts)
            variables, values = np.divmod(np.abs(literals) - 2, self._stride)
            signed = coefficients * np.sign(literals)
            self.layers.append(ThresholdLayer(outputs, low - shifts, high - shifts, starts, variables, values, signed))
        return outputs
