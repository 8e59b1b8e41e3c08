"""Which gates and terms of a ground model depend on which variables: the structure from which moves are planned."""

import math
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fomaxent.core.deadline import iterate_with_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.sample.arrays import list_neighbours

MIN_BARRIER = 3.0  # nats; a term that changes the score by less does not trap a chain


class DependencyIndex:
    """The dependencies in a model whose counts are weighted sums of terms, and whose terms are products of nodes.

    A node is a test of one variable, or a gate over nodes. The arguments are CSR arrays: `variable_leaves` is variables
    by the nodes that test them, `readers` is nodes by the gates that read them, `node_terms` is nodes by terms, and
    `coefficients` is terms by counts, of which the last is the number of violated facts. `max_reads` bounds the gate
    inputs and terms that changing each variable in turn reads again.
    """

    def __init__(
        self, variable_leaves: Any, readers: Any, node_terms: Any, coefficients: Any, max_reads: float = math.inf
    ) -> None:
        self._readers, self._node_terms, self._coefficients = readers, node_terms, coefficients
        self.variable_nodes = frontier = variable_leaves
        while reads := (frontier @ np.diff(readers.indptr)).sum():
            _check_read_count(reads, max_reads)
            frontier = frontier @ readers
            self.variable_nodes = self.variable_nodes + frontier
        node_reads = np.bincount(readers.indices, minlength=readers.shape[0]) + np.diff(node_terms.indptr)
        self.read_counts: Indices = self.variable_nodes @ node_reads  # by variable
        _check_read_count(self.read_counts.sum(), max_reads)
        self.variable_terms = self.variable_nodes @ node_terms

    @cached_property
    def max_changes(self) -> Any:
        """Variables by features: the most that changing the variable can change the feature."""
        return self.variable_terms @ abs(self._coefficients[:, :-1])

    @cached_property
    def fact_variables(self) -> Any:
        """The terms of the violated facts, by the variables that they read."""
        return self.variable_terms[:, self._coefficients[:, [-1]].nonzero()[0]].T.tocsr()

    def find_nodes(self, variables: Indices) -> tuple[Indices, Indices]:
        """Return the nodes that read `variables`, ascending, each with the index of one that it reads."""
        indices, reached = list_neighbours(self.variable_nodes, variables)
        nodes, first = np.unique(reached, return_index=True)
        return nodes.astype(np.intp), indices[first]

    def compute_term_weights(self, theta: Floats, violation_weight: float) -> Floats:
        weights: Floats = self._coefficients @ np.append(theta, violation_weight)
        return weights

    def compute_barriers(self, theta: Floats) -> Floats:
        """Return, by node, a bound on the change in score when its value changes. A fact weighs `MIN_BARRIER`."""
        barriers: Floats = self._node_terms @ abs(self.compute_term_weights(theta, MIN_BARRIER))
        passed = barriers
        while (passed := self._readers @ passed).any():
            barriers = barriers + passed
        return barriers

    def colour_units(self, units: Any) -> list[Indices]:
        """Greedy colouring: return classes of the rows of `units`, a CSR array of variables, that share no term."""
        unit_terms = units @ self.variable_terms
        shared = unit_terms[:, np.bincount(unit_terms.indices, minlength=unit_terms.shape[1]) > 1]
        terms, taken = memoryview(shared.indices), [0] * shared.shape[1]  # by term, a bit for each colour that reads it
        colours = []
        for start, stop in iterate_with_deadline(pairwise(shared.indptr.tolist())):
            read, used = terms[start:stop].tolist(), 0
            for term in read:
                used |= taken[term]
            colour = ~used & (used + 1)
            for term in read:
                taken[term] |= colour
            colours.append(colour.bit_length())
        order: Indices = np.argsort(colours, kind="stable")
        return np.split(order, np.cumsum(np.bincount(colours))[1:-1]) if colours else []


def _check_read_count(count: int, max_count: float) -> None:
    if count > max_count:
        raise DeclinedError(f"one sweep would read {count:,} ground subformulas; the limit is {max_count:,}")
