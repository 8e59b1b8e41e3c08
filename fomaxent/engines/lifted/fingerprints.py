"""Polynomial identity testing on a circuit's nodes, which finds equal weights, common factors and cancelling sums."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

from fomaxent.engines.lifted.budget import CompilationBudget
from fomaxent.engines.lifted.circuit import MAX_EXPONENT, ONE, ZERO, ArithmeticCircuit

_PRIME = 2**127 - 1
_MAX_FINGERPRINT_ROWS, _MAX_FINGERPRINT_DEPTH = 16, 4  # of a node that is cheap to fingerprint


class FingerprintedCircuit(ArithmeticCircuit):
    """A circuit that can compare its nodes as polynomials in the variables."""

    def __init__(self, feature_count: int, budget: CompilationBudget) -> None:
        super().__init__(feature_count, budget)
        self._node_by_fingerprint: dict[int, int] = {}
        self._fingerprints = {node: value % _PRIME for value, node in self.integers.items()}

    def get_integer(self, value: int) -> int:
        node = super().get_integer(value)
        self._fingerprints[node] = value % _PRIME
        return node

    def sum_signed(self, nodes: Iterable[int]) -> int:
        """Return the node for a sum whose terms may cancel: `ZERO` if they cancel at every θ."""
        node = self.sum_nodes(nodes)
        return node if self.get_fingerprint(node) else ZERO

    def get_fingerprint(self, node: int) -> int:
        """Return the value of `node`, which has no quotient below it, at a pseudorandom point modulo a large prime.

        Distinct polynomials of degree d collide with probability at most d / 2^127 (the Schwartz-Zippel lemma).
        """
        if node not in self._fingerprints:
            if (rows := self.get_rows(node)) is None:
                total = int.from_bytes(hashlib.blake2b(node.to_bytes(8), digest_size=24).digest())
            else:
                self.budget.spend_steps(rows[0].size / 100)
                total = 0
                for children, powers in zip(rows[0].tolist(), rows[1].tolist(), strict=True):
                    term = 1
                    for child, power in zip(children, powers, strict=True):
                        if child != ONE:
                            term = term * pow(self.get_fingerprint(child), power, _PRIME) % _PRIME
                    total += term
            self._fingerprints[node] = total % _PRIME
        return self._fingerprints[node]

    def factorize_node(self, node: int) -> Counter[int]:
        """Return `node` as a product of powers of sums and leaves. Equal small sums share one representative."""
        powers: Counter[int] = Counter()
        pending = [(node, 1)]
        while pending:
            node, power = pending.pop()
            if (rows := self.get_rows(node)) is not None and len(rows[0]) == 1:
                factors = zip(rows[0][0].tolist(), rows[1][0].tolist(), strict=True)
                pending += [(child, power * own) for child, own in factors]
            elif rows is not None and (
                len(rows[0]) > _MAX_FINGERPRINT_ROWS or self._depths[node] > _MAX_FINGERPRINT_DEPTH
            ):
                powers[node] += power
            elif 2 < (value := self.get_fingerprint(node)) < MAX_EXPONENT and value % 2 == 0:  # an even integer
                pending += [(self.get_integer(2), power), (self.get_integer(value // 2), power)]
            elif value != 1:
                powers[self._node_by_fingerprint.setdefault(value, node)] += power
        return powers

    def get_ratio_fingerprint(self, numerator: Iterable[int], denominator: Iterable[int]) -> int:
        """Return the fingerprint of Π `numerator` / Π `denominator`, without adding a node."""
        result = 1
        for nodes, power in ((numerator, 1), (denominator, -1)):
            for node in nodes:
                result = result * pow(self.get_fingerprint(node), power, _PRIME) % _PRIME
        return result

    def hash_terms[Key](self, terms: Mapping[Key, int]) -> Hashable:
        return frozenset((monomial, self.get_fingerprint(node)) for monomial, node in terms.items())
