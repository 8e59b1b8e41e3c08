"""The arrays of a batch of worlds, which an engine fills as it decodes them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.problem import Vocabulary
from fomaxent.core.world_space import World


class WorldArrays:
    """`world_count` worlds in which every entry is 0 at first.

    `rows` selects entries of a symbol by their arguments, as entries by arity. None selects all, in row-major order.
    """

    def __init__(self, vocabulary: Vocabulary, world_count: int) -> None:
        self._vocabulary, self._world_count = vocabulary, world_count
        self._arrays: dict[str, NDArray[Any]] = {
            name: np.zeros((world_count, *vocabulary.get_shape(name)), np.bool_ if symbol.result is None else np.int64)
            for name, symbol in vocabulary.symbols.items()
        }

    def set_values(self, symbol: str, values: NDArray[Any], rows: NDArray[Any] | None = None) -> None:
        """`values` is worlds by entries, or broadcasts to that."""
        flat = self._arrays[symbol].reshape(self._world_count, self._vocabulary.count_entries(symbol))
        if rows is None:
            flat[:] = values
        elif len(rows):
            flat[:, np.ravel_multi_index(tuple(rows.T), self._arrays[symbol].shape[1:]) if rows.size else [0]] = values

    def draw_values(self, symbol: str, rng: np.random.Generator, rows: NDArray[Any] | None = None) -> None:
        """Give the entries independent and uniform values."""
        shape = self._world_count, self._vocabulary.count_entries(symbol) if rows is None else len(rows)
        dtype: Any = self._arrays[symbol].dtype
        self.set_values(symbol, rng.integers(self._vocabulary.count_values(symbol), size=shape, dtype=dtype), rows)

    def list_worlds(self) -> list[World]:
        """Return the worlds, as views of these arrays."""
        return [{name: array[i, ...] for name, array in self._arrays.items()} for i in range(self._world_count)]
