"""Boolean arrays as the bits of machine words, or of one Python integer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def pack_rows(flags: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Pack the last axis into 64-bit words, lowest bit first, padded with zeros."""
    octets = np.packbits(flags, axis=-1, bitorder="little")
    if flags.shape[-1] % 64 == 0 and octets.flags.c_contiguous:
        return octets.view("<u8")
    words = np.zeros((*flags.shape[:-1], -(-flags.shape[-1] // 64)), "<u8")
    words.view(np.uint8)[..., : octets.shape[-1]] = octets
    return words


def unpack_rows(words: NDArray[Any], size: int | None = None) -> NDArray[np.bool_]:
    """The inverse of `pack_rows`. The last axis keeps `size` bits, or all."""
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), -1, size, "little").view(np.bool_)


def to_flags(mask: int, size: int) -> NDArray[np.bool_]:
    return unpack_rows(np.frombuffer(mask.to_bytes((size + 7) // 8, "little"), np.uint8), size)


def to_mask(flags: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")
