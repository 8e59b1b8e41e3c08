"""Bucket elimination over any kind of factor, and the tree that it builds."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

from fomaxent.core.deadline import check_deadline
from fomaxent.core.reachability import find_reachable

type ScopedFactor[T] = tuple[Sequence[int], T]


def eliminate_variables[T](
    order: Sequence[int],
    factors: Iterable[ScopedFactor[T]],
    process_bucket: Callable[[int, list[ScopedFactor[T]]], ScopedFactor[T] | None],
) -> list[ScopedFactor[T]]:
    """Return the factors that remain once each variable of `order` is eliminated.

    A factor belongs to the bucket of its first variable in `order`. `process_bucket` receives each variable with its
    bucket, and returns the message that replaces those factors, if there is one.
    """
    ranks = defaultdict(lambda: len(order), {variable: rank for rank, variable in enumerate(order)})
    buckets: list[list[ScopedFactor[T]]] = [[] for _ in range(len(order) + 1)]

    def add_to_bucket(factor: ScopedFactor[T]) -> None:
        buckets[min(map(ranks.__getitem__, factor[0]), default=-1)].append(factor)

    for factor in factors:
        add_to_bucket(factor)
    for variable, bucket in zip(order, buckets, strict=False):
        check_deadline()
        if (message := process_bucket(variable, bucket)) is not None:
            add_to_bucket(message)
    return buckets[-1]


class CliqueTree:
    """The edges of a junction tree or forest, whose tables a subclass describes. Children precede their parents."""

    def __init__(self) -> None:
        self.children: list[Sequence[int]] = []
        self.parents: dict[int, int] = {}  # a root has none

    def _add_node(self, children: Sequence[int] = ()) -> int:
        index = len(self.children)
        self.children.append(children)
        for child in children:
            self.parents[child] = index
        return index

    def find_ancestors(self, nodes: Iterable[int], roots: Container[int] = ()) -> set[int]:
        """Return `nodes` and all the nodes above them. A path ends at any of `roots`."""
        parents = self.parents
        return set(
            find_reachable(nodes, lambda node: (parents[node],) if node in parents and node not in roots else ())
        )

    def find_path(self, source: int, target: int) -> tuple[list[int], list[int]]:
        """Return the edges from `source` up to the lowest common ancestor, and from there down to `target`.

        An edge has the index of its child.
        """
        ascent, descent = [], []
        while source != target:
            if source < target:
                ascent.append(source)
                source = self.parents[source]
            else:
                descent.append(target)
                target = self.parents[target]
        return ascent, descent[::-1]
