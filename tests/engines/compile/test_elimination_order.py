import itertools
import random

from fomaxent.engines.compile.clique_tree import eliminate_variables
from fomaxent.engines.compile.elimination_order import _has_dense_minor


def compute_max_clique_bits(edges, bits, order):
    clique_bits = []

    def process_bucket(variable, bucket):
        separator = {other for scope, _ in bucket for other in scope} - {variable}
        clique_bits.append(bits[variable] + sum(map(bits.get, separator)))
        return separator, None

    eliminate_variables(order, [(edge, None) for edge in edges], process_bucket)
    return max(clique_bits)


def test_the_lower_bound_never_excludes_an_order():
    tight_count = 0
    for rng in map(random.Random, range(40)):
        bits = {variable: rng.choice([0, 1, 1, 1, 2]) for variable in range(5)}
        edges = [edge for edge in itertools.combinations(bits, 2) if rng.random() < 0.6]
        graph = {v: {other for edge in edges if v in edge for other in edge} - {v} for v in bits}
        best = min(compute_max_clique_bits(edges, bits, order) for order in itertools.permutations(bits))
        assert not _has_dense_minor(graph, bits, best)
        tight_count += _has_dense_minor(graph, bits, best - 1)
    assert tight_count >= 30


def test_the_lower_bound_contracts_subdivided_edges():
    graph = {variable: set() for variable in range(8)}
    for middle, ends in enumerate(itertools.combinations(range(8), 2), 8):
        graph[middle] = set(ends)
        for end in ends:
            graph[end].add(middle)
    assert _has_dense_minor(graph, dict.fromkeys(graph, 1), 7)
