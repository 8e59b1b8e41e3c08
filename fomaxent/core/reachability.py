"""Depth-first search in a graph or a tree that is given by a function."""

from collections.abc import Callable, Hashable, Iterable, Iterator, KeysView


def find_reachable[T: Hashable](starts: Iterable[T], get_successors: Callable[[T], Iterable[T]]) -> KeysView[T]:
    """Return `starts` and every node that they lead to, in the order of discovery."""
    found: dict[T, None] = {}
    stack = list(starts)
    while stack:
        if (node := stack.pop()) not in found:
            found[node] = None
            stack += get_successors(node)
    return found.keys()


def walk_preorder[T](root: T, get_children: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Yield each node of a tree before its children, of which the last comes first. It does not recurse."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += get_children(node)
