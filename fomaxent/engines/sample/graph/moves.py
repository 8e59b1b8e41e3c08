"""Gibbs and block updates on a factor graph's polynomial."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.sample.arrays import Values, expand_csr_rows, list_neighbours, select_value_type
from fomaxent.engines.sample.graph.polynomial import Indicators, MonomialSums, Polynomial
from fomaxent.engines.sample.moves import VIOLATION_WEIGHT, Chains, Move


class GraphChains(Chains):
    """`conditionals`, if it is set, receives each row's probability at its latest Gibbs update."""

    def __init__(self, polynomial: Polynomial, states: Values, theta: Floats, rng: np.random.Generator) -> None:
        self._polynomial = polynomial
        super().__init__(theta, rng)
        self.indicators, self.gate_sums = polynomial.encode_values(
            states, polynomial.select_float_type(self._coefficients)
        )
        self.conditionals: Indicators | None = None

    def set_score(
        self, theta: Floats, violation_weight: float = VIOLATION_WEIGHT, fields: Floats | None = None
    ) -> None:
        super().set_score(theta, violation_weight, fields)
        polynomial = self._polynomial
        self._coefficients = polynomial.compute_coefficients(self.weights)
        self._matrices: dict[MonomialSums, list[Any]] = {}
        self.row_fields: Floats | None = None
        if fields is not None:
            self.row_fields = np.pad(fields, (0, 2 * len(polynomial.gate_depths))) @ polynomial.value_rows

    def get_states(self) -> Values:
        return self._polynomial.decode_values(self.indicators, select_value_type(self._polynomial.sizes))

    def evaluate_sums(self, sums: MonomialSums) -> Indicators:
        if sums not in self._matrices:
            self._matrices[sums] = sums.bind_coefficients(self._coefficients, self.indicators.dtype)
        return sums.evaluate_sums(self._matrices[sums], self.indicators)


class HeatBathMove(Move[GraphChains]):
    """A Gibbs update of each unit among its states with at most one true row; a unit with more is left unchanged.

    `units` is rows by units. A unit is a Boolean variable, a multivalued one, or a set of competing Boolean variables.
    """

    def __init__(self, polynomial: Polynomial, units: Indices) -> None:
        self.units, self.rows, unit_count = units, units.ravel(), units.shape[1]
        firsts = np.flatnonzero(polynomial.row_values[self.rows] == 1)  # one row of each variable
        nodes, owners = polynomial.dependencies.find_nodes(polynomial.row_variables[self.rows[firsts]])
        is_gate = nodes >= polynomial.first_gate_row
        gates, gate_units = nodes[is_gate] - polynomial.first_gate_row, firsts[owners[is_gate]] % unit_count
        readers, gated = list_neighbours(polynomial.row_monomials, polynomial.first_gate_row + gates)
        gated, first_reader = np.unique(gated, return_index=True)
        gated_units = gate_units[readers[first_reader]]
        order = np.argsort(gated_units, kind="stable")
        self._gated = MonomialSums(polynomial, gated[order], gated_units[order], unit_count) if len(gates) else None
        owners, monomials = list_neighbours(polynomial.row_monomials, self.rows)
        kept = ~np.isin(monomials, gated)
        if len(units) > 1:  # a monomial with two rows of one unit is 0 in all the states that are compared
            _, ranks, counts = np.unique(monomials, return_inverse=True, return_counts=True)
            kept &= counts[ranks] == 1
        self._fields = MonomialSums(polynomial, monomials[kept], owners[kept], units.size, self.rows[owners[kept]])
        self._layers = self._build_layers(polynomial, gates)

    def estimate_work(self) -> tuple[float, float]:
        options, gate_count = len(self.units) + 1, sum(len(gates) for gates, *_ in self._layers)
        cost = self._fields.cost + (35 if options == 2 else 70) * self.units.size
        calls = self._fields.calls + (1 if options == 2 else 3)
        if self._gated:
            cost += options * (self._gated.cost + 15 * gate_count + 10 * self.units.size)
            calls += options * (self._gated.calls + 2 * len(self._layers))
        return calls, cost

    def _build_layers(self, polynomial: Polynomial, gates: Indices) -> list[tuple[Indices, Indices, Any, Any]]:
        """By depth: gates, their rows, their bounds, and the matrix from the changes so far to those of their sums."""
        layers, changed = [], self.rows
        for depth in np.unique(polynomial.gate_depths[gates]):
            members = gates[polynomial.gate_depths[gates] == depth]
            columns, entries = expand_csr_rows(polynomial.row_inputs.indptr, changed)
            targets = polynomial.row_inputs.indices[entries]
            kept = np.isin(targets, members)
            indices = members.searchsorted(targets[kept]), columns[kept]
            matrix = csr_array((polynomial.row_inputs.data[entries[kept]], indices), (len(members), len(changed)))
            rows, bounds = polynomial.first_gate_row + members, polynomial.gate_bounds[:, members, None]
            if max(abs(matrix).max(), np.abs(bounds).max()) < 2**24:  # exact, and a wider state is not narrowed
                matrix, bounds = matrix.astype(np.float32), bounds.astype(np.float32)
            layers.append((members, rows, bounds, matrix))
            changed = np.concatenate([changed, rows])
        return layers

    def write_rows(self, chains: GraphChains, new: NDArray[Any]) -> None:
        """Set `rows` to `new`, and update the gates that depend on them."""
        indicators = chains.indicators
        changes = new - indicators.take(self.rows, axis=0) if self._layers else new
        indicators[self.rows] = new
        for depth, (gates, rows, (low, high), matrix) in enumerate(self._layers, 1):
            chains.gate_sums[gates] = sums = chains.gate_sums.take(gates, axis=0) + matrix @ changes
            outputs = ((low <= sums) & (sums <= high)).astype(indicators.dtype)
            if depth < len(self._layers):
                changes = np.concatenate([changes, outputs - indicators.take(rows, axis=0)])
            indicators[rows] = outputs

    def _compute_fields(self, chains: GraphChains) -> Indicators:
        fields = chains.evaluate_sums(self._fields)
        if chains.row_fields is not None:
            fields += chains.row_fields[self.rows, None]
        return fields

    def flip_rows(self, chains: GraphChains, old: Indicators) -> Indicators:
        """Negate Boolean units whose values are `old`, and return the change in score."""
        gains = self._compute_fields(chains) * (1 - 2 * old)
        if self._gated:
            gains -= chains.evaluate_sums(self._gated)
        self.write_rows(chains, 1 - old)
        if self._gated:
            gains += chains.evaluate_sums(self._gated)
        return gains

    def apply_move(self, chains: GraphChains) -> None:
        probabilities, new = self._draw_boolean(chains) if len(self.units) == 1 else self._draw_categorical(chains)
        self.write_rows(chains, new.astype(chains.indicators.dtype, copy=False))
        if chains.conditionals is not None:
            chains.conditionals[self.rows] = probabilities

    def _draw_boolean(self, chains: GraphChains) -> tuple[Indicators, NDArray[Any]]:
        if self._gated:
            old = chains.indicators.take(self.rows, axis=0)
            log_odds = self.flip_rows(chains, old) * (1 - 2 * old)
        else:
            log_odds = self._compute_fields(chains)
        new = chains.accept_barker(log_odds)
        return log_odds, new  # which now holds the probabilities

    def _draw_categorical(self, chains: GraphChains) -> tuple[Indicators, NDArray[Any]]:
        old = chains.indicators.take(self.units, axis=0)
        scores = np.concatenate([self._compute_fields(chains).reshape(old.shape), np.zeros_like(old[:1])])
        for option in range(len(scores)) if self._gated else ():
            assert self._gated
            trial = np.zeros_like(scores)
            trial[option] = 1
            self.write_rows(chains, trial[:-1].reshape(len(self.rows), -1))
            scores[option] += chains.evaluate_sums(self._gated)
        masses = np.exp(scores - scores.max(axis=0))
        cumulative = masses.copy()
        for option in range(1, len(cumulative)):  # several times faster than `cumsum` on the first axis
            cumulative[option] += cumulative[option - 1]
        new = (1 - chains.draw_uniform(old[0])) * cumulative[-1] <= cumulative[:-1]
        new[1:] &= ~new[:-1]
        is_eligible = old.sum(axis=0) <= 1
        probabilities, drawn = (np.where(is_eligible, part, old) for part in (masses[:-1] / cumulative[-1], new))
        return probabilities.reshape(len(self.rows), -1), drawn.reshape(len(self.rows), -1)


class BlockFlipMove(Move[GraphChains]):
    """Barker's rule on negating all the Boolean variables of a unit: a swap of two, or a flip of tied ones."""

    def __init__(self, polynomial: Polynomial, units: Indices) -> None:
        self._stages = [HeatBathMove(polynomial, rows[None]) for rows in units]

    def estimate_work(self) -> tuple[float, float]:
        calls, costs = zip(*(stage.estimate_work() for stage in self._stages), strict=True)
        return sum(calls) + len(calls), sum(costs)

    def apply_move(self, chains: GraphChains) -> None:
        olds = [chains.indicators.take(stage.rows, axis=0) for stage in self._stages]
        gains = [stage.flip_rows(chains, old) for stage, old in zip(self._stages, olds, strict=True)]
        is_accepted = chains.accept_barker(sum(gains[1:], gains[0]))
        for stage, old in zip(self._stages, olds, strict=True):
            stage.write_rows(chains, np.abs(old - is_accepted))
