"""Bit-parallel evaluation of a circuit: one bit for each world, 64 worlds to a machine word."""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.bit_arrays import pack_rows, unpack_rows
from fomaxent.grounding import BooleanCircuit, ValueGate
from fomaxent.grounding.adders import add_bit_vectors, build_bitwise_operations, sum_in_binary
from fomaxent.grounding.gates import LiteralValues

type Plane = NDArray[np.uint64]  # a bit for each world of a block, or something that broadcasts to that

ZEROS: Plane = np.zeros((1, 1), dtype=np.uint64)
ONES: Plane = ~ZEROS


class Assignments:
    """Assignments to some variables: each one's column holds positions in its range."""

    def __init__(self, columns: dict[int, NDArray[Any]], size: int) -> None:
        self.columns = columns
        self.size = size
        self._packed: dict[tuple[int, int], Plane] = {}

    @staticmethod
    def build_grid(
        circuit: BooleanCircuit, variables: Sequence[int], start: int = 0, stop: int | None = None
    ) -> Assignments:
        """All assignments to `variables`, or those from `start` to `stop`."""
        sizes = [len(circuit.ranges[variable]) for variable in variables]
        total, stride, columns = math.prod(sizes), 1, {}
        index = None if stop is None else np.arange(start, min(stop, total))
        for variable, size in zip(variables, sizes, strict=True):
            dtype = np.min_scalar_type(size - 1)
            if index is None:
                columns[variable] = np.tile(np.arange(size, dtype=dtype).repeat(stride), total // (stride * size))
            else:
                columns[variable] = (index // stride % size).astype(dtype)
            stride *= size
        return Assignments(columns, total if index is None else len(index))

    def take_rows(self, index: NDArray[np.intp] | slice) -> Assignments:
        size = len(range(self.size)[index]) if isinstance(index, slice) else len(index)
        return Assignments({variable: column[index] for variable, column in self.columns.items()}, size)

    def get_value_plane(self, variable: int, position: int) -> Plane:
        if (variable, position) not in self._packed:
            self._packed[variable, position] = pack_plane(self.columns[variable] == position)
        return self._packed[variable, position]


def pack_plane(bits: NDArray[np.bool_]) -> Plane:
    return pack_rows(bits[None])


def _conjoin_planes(planes: Iterable[Plane]) -> Plane:
    # The planes that span one axis are joined before any that span both.
    return reduce(operator.and_, sorted(planes, key=lambda plane: plane.size) or [ONES])


_PLANES = build_bitwise_operations(ONES)._replace(make_not=operator.invert, make_and=_conjoin_planes)


class AssignmentBlock:
    """Every pairing of an inner assignment, packed along the words of axis 1, with an outer one along axis 0."""

    def __init__(self, circuit: BooleanCircuit, inner: Assignments, outer: Assignments) -> None:
        self.circuit = circuit
        self.inner = inner
        self.outer = outer
        self.shape = (outer.size, -(-inner.size // 64))

        def read_leaf(_: int, gate: ValueGate) -> Plane:  # not a method, whose reference cycle would keep the planes
            position = circuit.ranges[gate.variable].index(gate.value)
            if gate.variable in inner.columns:
                return inner.get_value_plane(gate.variable, position)
            return np.where(outer.columns[gate.variable][:, None] == position, ONES, ZEROS)

        self._planes = LiteralValues[Plane](circuit.gates, _PLANES, read_leaf)

    def compute_mask(self, literals: Iterable[int]) -> Plane:
        """The worlds in which the literals all hold, with the padding of the last word cleared."""
        return np.broadcast_to(
            _conjoin_planes(self._planes[literal] for literal in literals)
            & pack_plane(np.ones(self.inner.size, dtype=bool)),
            self.shape,
        )

    def add_terms(self, terms: Iterable[tuple[int, int]]) -> list[Plane]:
        """The binary digits of Σ coefficient · [literal], lowest first."""
        return sum_in_binary(((c, self._planes[literal]) for c, literal in terms), add_bit_vectors, ZEROS)

    def get_index_bits(self, variable: int) -> list[Plane]:
        """The binary digits of a variable's position in its range."""
        bits = range((len(self.circuit.ranges[variable]) - 1).bit_length())
        if variable in self.inner.columns:
            return [pack_plane(self.inner.columns[variable] >> bit & 1 == 1) for bit in bits]
        return [np.where(self.outer.columns[variable][:, None] >> bit & 1, ONES, ZEROS) for bit in bits]

    def select_assignments(self, mask: Plane) -> Assignments:
        """The assignments whose bit is set."""
        bits = unpack_rows(mask)
        outer, inner = np.divmod(np.flatnonzero(bits), bits.shape[1])
        return Assignments(self.inner.take_rows(inner).columns | self.outer.take_rows(outer).columns, len(inner))


def transpose_planes(planes: NDArray[np.uint64]) -> NDArray[Any]:
    """Turn 16, 32 or 64 planes, in place, into one key of as many bits for each world.

    The worlds come out in a scrambled order, which is the same for the same number of planes and words.
    """
    width, words = planes.shape
    shift = width // 2
    while shift:
        mask = np.uint64((2**64 - 1) // (2**shift + 1))
        pairs = planes.reshape(-1, 2, shift * words)
        low, high = pairs[:, 0], pairs[:, 1]
        swap = low >> np.uint64(shift)
        swap ^= high
        swap &= mask
        high ^= swap
        swap <<= np.uint64(shift)
        low ^= swap
        shift //= 2
    return planes.reshape(-1).view(f"u{width // 8}")
