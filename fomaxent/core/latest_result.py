"""A cache of one entry, for keys that cannot be hashed and results that are too large to keep two of."""

import operator
from collections.abc import Callable


class LatestResult[Key, Result]:
    def __init__(self, is_equal: Callable[[Key, Key], bool] = operator.eq, frees_first: bool = True) -> None:
        """With `frees_first`, two results never exist at once. The allocator may then return the memory to the system
        between them, and the page faults can double the time of a quick `compute`.
        """
        self._is_equal, self._frees_first = is_equal, frees_first
        self._entry: tuple[Key, Result] | None = None

    def get_result(self, key: Key, compute: Callable[[Key], Result]) -> Result:
        """Return `compute(key)`, unless the latest key was equal. The caller must not change `key` afterwards."""
        entry = self._entry
        if entry is None or not self._is_equal(entry[0], key):
            if self._frees_first:
                entry = self._entry = None
            entry = self._entry = key, compute(key)
        return entry[1]
