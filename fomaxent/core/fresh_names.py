"""Generation of names that are not in use."""

from collections.abc import Container, Iterable, Iterator
from itertools import chain, count, islice


def extend_name(name: str, taken: Container[str], suffix: str = "_") -> str:
    """Return `name` with as few copies of `suffix` as put it outside `taken`."""
    while name in taken:
        name += suffix
    return name


def iter_numbered_names(
    prefix: str, taken: Container[str], preferred: Iterable[str] = (), start: int = 1
) -> Iterator[str]:
    """Yield the names outside `taken`: those of `preferred`, and then `prefix` with each number from `start`."""
    candidates = chain(preferred, (f"{prefix}{number}" for number in count(start)))
    return (name for name in candidates if name not in taken)


def make_fresh_names(name_count: int, taken: Container[str]) -> list[str]:
    """Return names outside `taken` that the language reads as free variables."""
    return list(islice(iter_numbered_names("x", taken, "xyz"), name_count))
