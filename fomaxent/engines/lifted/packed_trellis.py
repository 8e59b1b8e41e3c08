"""A trellis for thousands of small steps over wide states, in which most factors of a row are 1."""

import numpy as np

from fomaxent.engines.lifted.circuit import ONE, ArithmeticCircuit, Ints
from fomaxent.engines.lifted.trellis import Trellis

_HASH_MULTIPLIER = 0x9E3779B97F4A7C15
STATES = "states"


class PackedTrellis(Trellis):
    """One sum, whose only column `STATES` is a matrix with rows of whole machine words.

    A row's factors are a linked list, which its copies share. Between merges, `_owners` has the head of each list, and
    the list ends at the entry whose index is the row's owner.
    """

    def __init__(self, circuit: ArithmeticCircuit, initial_state: Ints) -> None:
        super().__init__(circuit, 1)
        self.columns[STATES] = initial_state[None]
        self._binomials: Ints = np.full((1, 1), ONE, np.int32)
        self._storage: tuple[Ints, Ints] | None = None  # of the states and the heads, with spare rows
        self._clear_lists()

    def _clear_lists(self) -> None:
        ends = np.empty((3, self.merged_count), np.int32)
        ends[0], ends[1], ends[2] = ONE, 1, self._owners
        self._entries: list[Ints] = [ends]  # the nodes, exponents and successors of the list entries, in pieces
        self._entry_count = self.merged_count

    def select_rows(self, rows: Ints) -> None:
        self._storage = None
        super().select_rows(rows)

    def append_copies(self, rows: Ints) -> Ints:
        """Append a copy of each of `rows`, and return a view of the new states."""
        states, heads = self.columns[STATES], self._owners
        start, end = len(heads), len(heads) + len(rows)
        if self._storage is None or end > len(self._storage[1]):
            self._storage = np.empty((2 * end, states.shape[1]), states.dtype), np.empty(2 * end, np.int32)
            self._storage[0][:start], self._storage[1][:start] = states, heads
        self.columns[STATES], self._owners = self._storage[0][:end], self._storage[1][:end]
        heads.take(rows, 0, self._owners[start:], "clip")  # with the default mode, `take` buffers its output
        copies: Ints = states.take(rows, 0, self.columns[STATES][start:], "clip")
        return copies

    def multiply_last_rows(self, nodes: Ints, exponents: Ints | None = None) -> None:
        """Multiply the last rows, one for each of `nodes`, by those nodes to their `exponents`."""
        (indices,) = (nodes != ONE if exponents is None else (nodes != ONE) & (exponents != 0)).nonzero()
        if not (count := len(indices)):
            return
        heads, entries = self._owners[-len(nodes) :], np.empty((3, count), np.int32)
        chosen = indices if count < len(nodes) else slice(None)
        entries[0], entries[1], entries[2] = nodes[chosen], 1 if exponents is None else exponents[chosen], heads[chosen]
        self._entries.append(entries)
        heads[chosen] = np.arange(self._entry_count, self._entry_count + count, dtype=np.int32)
        self._entry_count += count

    def multiply_by_binomials(self, n: Ints, k: Ints) -> None:
        """Multiply the last rows by C(`n`, `k`)."""
        try:
            nodes = self._binomials[n, k]
        except IndexError:
            self._extend_binomials(int(n.max()), int(k.max()))
            nodes = self._binomials[n, k]
        self.multiply_last_rows(nodes)

    def _extend_binomials(self, max_n: int, max_k: int) -> None:
        old, circuit = self._binomials, self.circuit
        height, width = max(len(old), max_n + max_n // 4 + 8), max(old.shape[1], max_k + max_k // 4 + 2)
        circuit.budget.spend_rows((height * width - old.size) / 4)
        self._binomials = np.full((height, width), ONE, np.int32)
        self._binomials[: len(old), : old.shape[1]] = old
        n, k = (np.tri(height, width, -1, bool) & (self._binomials == ONE) & (np.arange(width) > 0)).nonzero()
        self._binomials[n, k] = circuit.add_binomials(n, k)

    def merge_rows(self) -> None:
        """Turn the lists into as many columns of factors as the longest has entries, and merge the rows."""
        self.circuit.budget.spend_rows(len(self))
        nodes, exponents, successors = np.concatenate(self._entries, axis=1)
        links, successors = [self._owners.astype(np.intp)], successors.astype(np.intp)
        while np.count_nonzero(links[-1] >= self.merged_count):
            links.append(successors.take(links[-1]))
        owners = links.pop()
        first, inverse = _find_unique_words(self.columns[STATES])
        order = _sort_indices(owners.view(np.uint64) << len(owners).bit_length())
        self._owners, self._storage = owners.take(order).astype(np.int32), None
        for column in links:
            entries = column.take(order)
            self.multiply_rows(nodes.take(entries), exponents.take(entries))
        self._close_layer(first, inverse.take(order))
        self._clear_lists()


def _sort_indices(keys: Ints) -> Ints:
    """Return the order of `keys`, whose low bits it overwrites with their indices: `sort` is faster than `argsort`."""
    index_bits = len(keys).bit_length()
    keys &= 2**64 - (1 << index_bits)
    keys |= np.arange(len(keys), dtype=np.uint64)
    keys.sort()
    keys &= (1 << index_bits) - 1
    return keys.view(np.int64)


def _find_unique_words(matrix: Ints) -> tuple[Ints, Ints]:
    """As `find_unique_rows`, by hashing machine words. A collision can only separate equal rows."""
    first_word, *words = matrix.view(np.uint64).T
    keys = first_word * _HASH_MULTIPLIER
    for word in words:
        keys ^= keys >> 32
        keys ^= word
        keys *= _HASH_MULTIPLIER
    order, is_new = _sort_indices(keys), np.zeros(len(keys), bool)
    for word in matrix.take(order, 0).view(np.uint64).T:
        is_new[1:] |= word[1:] != word[:-1]
    ranks = np.empty(len(keys), np.int32)
    ranks[order] = is_new.cumsum(dtype=np.int32)
    is_new[:1] = True
    return order.compress(is_new), ranks
