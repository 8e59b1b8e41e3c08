"""The feature histogram: the number of worlds for each vector of count values, by counting or sorting bit keys."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.bit_arrays import unpack_rows
from fomaxent.core.deadline import iterate_with_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.world_space import Floats
from fomaxent.engines.enumerate.bits import ZEROS, AssignmentBlock, Assignments, Plane, transpose_planes
from fomaxent.engines.enumerate.enumerator import ModelEnumerator, count_assignments
from fomaxent.grounding import GroundCount

MAX_CELLS = 60_000_000  # classes times counts
_TABLE_BITS = 22  # of keys that are counted in a table
_MIN_WIDE_KEY_BITS = 32  # bits from which a key of digits is slow to sort

Counts = NDArray[np.int64]
Keys = list[NDArray[Any]]  # the words of each world's key


class FeatureHistogram:
    """A histogram of worlds: each world gets a key, and equal keys form a class.

    The key is the counts' binary digits or, where many counts read few variables, those variables' values. A class's
    *label* is its key decoded into integers.
    """

    def __init__(
        self, enumerator: ModelEnumerator, counts: Sequence[GroundCount], given: Sequence[int], known: int
    ) -> None:
        """Only worlds in which the literals `given` hold. The first `known` variables are listed, read or not."""
        self.enumerator = enumerator
        self.counts = counts
        self.given = given
        circuit = enumerator.circuit
        if any(count.constant + sum(count.literals.values()) >= 2**53 for count in counts):
            raise DeclinedError("a count can reach 2^53, the limit of the enumerate engine")
        roots = [literal for count in counts for literal in count.literals]
        self.read_variables = circuit.find_support(roots)
        self.free_variables = sorted(
            {*range(known), *self.read_variables, *circuit.find_support(given)} - set(enumerator.variables)
        )
        # A count and its complement share their digits, so each is read off a sum whose first literal is positive.
        self._sums: dict[tuple[tuple[int, int], ...], tuple[int, int]] = {}  # to its first bit and its width
        self._label_fields = []  # for each entry of a label: its first bit, its width, a sign and an offset
        self.bits = 0
        for count in counts:
            terms = sorted(((n, literal) for literal, n in count.literals.items()), key=lambda term: abs(term[1]))
            max_total, sign = sum(count.literals.values()), -1 if terms and terms[0][1] < 0 else 1
            key = tuple((n, sign * literal) for n, literal in terms)
            if key not in self._sums:
                self._sums[key] = (self.bits, max_total.bit_length())
                self.bits += max_total.bit_length()
            self._label_fields.append((*self._sums[key], sign, count.constant + (max_total if sign < 0 else 0)))
        self.by_values = (
            self.bits >= _MIN_WIDE_KEY_BITS
            and count_assignments(circuit, self.read_variables) * len(counts) <= MAX_CELLS
        )
        if self.by_values:
            widths = [(len(circuit.ranges[variable]) - 1).bit_length() for variable in self.read_variables]
            *firsts, self.bits = itertools.accumulate(widths, initial=0)
            self._label_fields = [(first, width, 1, 0) for first, width in zip(firsts, widths, strict=True)]
        self.cone = circuit.find_cone(given if self.by_values else [*given, *roots])
        self._width = 16 if self.bits < 16 else 32 if self.bits < 32 else 64

    def estimate_worlds(self) -> float:
        model_count = self.enumerator.model_count
        return model_count and model_count * count_assignments(self.enumerator.circuit, self.free_variables)

    def _iter_blocks(self) -> Iterator[tuple[AssignmentBlock, Plane, list[Plane]]]:
        for block, mask in self.enumerator.iter_blocks(self.free_variables, self.cone):
            if self.given:
                mask = mask & block.compute_mask(self.given)
            if not mask.any():
                continue
            if self.by_values:
                yield (
                    block,
                    mask,
                    [digit for variable in self.read_variables for digit in block.get_index_bits(variable)],
                )
            else:
                yield block, mask, [digit for terms in self._sums for digit in block.add_terms(terms)]

    def compute_classes(self) -> tuple[Floats, Counts, Floats]:
        """The counts' values, classes by counts; how many assignments each class holds; and the labels.

        The integers are held as floats, which is how the fit reads them, so that no large table is copied.
        """
        # A table with an entry for every key beats sorting, unless it has more entries than there are worlds.
        is_dense = self.bits <= _TABLE_BITS and 2**self.bits <= self.estimate_worlds()
        keys, sizes = self._count_by_table() if is_dense else self._count_by_sorting()
        if not len(sizes):
            empty = np.zeros((0, len(self.counts)))
            return empty, sizes, empty
        self._check_size(len(sizes))
        labels = self._decode_keys(keys)
        return self._evaluate_counts(labels) if self.by_values else labels, sizes, labels

    def _count_by_table(self) -> tuple[Keys, Counts]:
        table = np.zeros(2**self.bits, dtype=np.int64)
        for block, mask, digits in self._iter_blocks():
            possible = int(np.bitwise_count(mask).sum())
            if digits:
                (keys,) = self._build_keys(block, [digit & mask for digit in digits])
                np.add.at(table, keys, 1)
                possible -= len(keys)  # the impossible worlds were given the key 0
            table[0] += possible
        found = np.flatnonzero(table != 0)
        return [found], table[found]

    def _count_by_sorting(self) -> tuple[Keys, Counts]:
        pieces: list[tuple[Keys, Counts]] = []
        pending, merged = 0, 0
        for block, mask, digits in self._iter_blocks():
            pieces.append(self._count_block(block, mask, digits))
            pending += len(pieces[-1][1])
            if pending > max(2**20, 2 * merged):
                pieces = [_merge_histograms(pieces)]
                pending = merged = len(pieces[0][1])
                self._check_size(merged)
        if not pieces:
            return [], np.zeros(0, dtype=np.int64)
        return _merge_histograms(pieces) if len(pieces) > 1 else pieces[0]

    def _evaluate_counts(self, positions: Floats) -> Floats:
        """The counts at these assignments to the variables that they read."""
        circuit, size = self.enumerator.circuit, len(positions)
        block = AssignmentBlock(
            circuit,
            Assignments(dict(zip(self.read_variables, positions.T.astype(np.int64), strict=True)), size),
            Assignments({}, 1),
        )
        values = np.empty((len(self.counts), size))
        for row, count in zip(values, iterate_with_deadline(self.counts), strict=True):
            row[:] = count.constant
            for bit, digit in enumerate(block.add_terms((n, literal) for literal, n in count.literals.items())):
                row += unpack_rows(np.broadcast_to(digit, block.shape), size)[0] * np.int64(1 << bit)
        return values.T

    def _check_size(self, classes: int) -> None:
        if classes * max(8, len(self.counts)) > MAX_CELLS:
            raise DeclinedError(
                f"the histogram has over {classes:,} classes of {max(8, len(self.counts))} entries; "
                f"the limit is {MAX_CELLS:,} entries"
            )

    def _build_keys(self, block: AssignmentBlock, digits: Sequence[Plane], top: Plane = ZEROS) -> Keys:
        """Of all the block's worlds. The last word has a bit to spare, which is set from `top`."""
        width, words = self._width, self.bits // self._width + 1
        planes = np.zeros((words * width, *block.shape), dtype=np.uint64)
        for bit, digit in enumerate(digits):
            planes[bit] = digit
        planes[-1] = top
        return [transpose_planes(word) for word in planes.reshape(words, width, -1)]

    def _count_block(self, block: AssignmentBlock, mask: Plane, digits: list[Plane]) -> tuple[Keys, Counts]:
        possible = int(np.bitwise_count(mask).sum())
        keys = self._build_keys(block, digits, ~mask)  # the impossible worlds sort last
        if len(keys) > 1:
            kept = keys[-1] >> np.uint64(63) == 0
            return _merge_histograms([([word[kept] for word in keys], np.ones(possible, dtype=np.int64))])
        keys[0].sort()
        ordered = keys[0][:possible]
        ends = np.append(np.flatnonzero(ordered[1:] != ordered[:-1]), possible - 1)
        return [ordered[ends]], np.diff(ends, prepend=-1)

    def _decode_keys(self, keys: Keys) -> Floats:
        values = np.empty((len(self._label_fields), len(keys[0])))
        wide = [word.astype(np.uint64) for word in keys]
        for row, (first, bits, sign, constant) in zip(values, self._label_fields, strict=True):
            word, bit = divmod(first, self._width)
            digits = wide[word] >> np.uint64(bit)
            if bit + bits > self._width:
                digits |= wide[word + 1] << np.uint64(self._width - bit)
            row[:] = constant + sign * (digits & np.uint64(2**bits - 1)).view(np.int64)
        return values.T

    def find_members(self, labels: Floats, ranks: Counts) -> Counts:
        """For each label, the assignment of that rank in its class: value indices, as draws by variables."""
        found = np.zeros((len(ranks), len(self.free_variables) + len(self.enumerator.variables)), dtype=np.int64)
        classes, class_indices = np.unique(labels, axis=0, return_inverse=True)
        ranks = ranks.copy()
        for block, mask, digits in self._iter_blocks():
            for index, row in enumerate(classes):
                draws = np.flatnonzero((class_indices.ravel() == index) & (ranks >= 0))
                if not len(draws):
                    continue
                within = mask
                for value, (first, bits, sign, constant) in zip(row, self._label_fields, strict=True):
                    for bit, digit in enumerate(digits[first : first + bits]):
                        within = within & (digit if sign * int(value - constant) >> bit & 1 else ~digit)
                size = int(np.bitwise_count(within).sum())
                here = draws[ranks[draws] < size]
                if len(here):
                    rows: Assignments = block.select_assignments(within).take_rows(ranks[here])
                    for variable, column in rows.columns.items():
                        found[here, variable] = column
                ranks[draws] -= size
            if (ranks < 0).all():
                break
        return found


def _merge_histograms(pieces: Sequence[tuple[Keys, Counts]]) -> tuple[Keys, Counts]:
    keys = [np.concatenate(words) for words in zip(*(keys for keys, _ in pieces), strict=True)]
    representatives, ranks = find_unique_rows(keys, len(keys[0]))
    sizes = np.zeros(len(representatives), np.int64)
    np.add.at(sizes, ranks, np.concatenate([part for _, part in pieces]))
    return [word[representatives] for word in keys], sizes
