"""The graph of which symbols a base links, by `cause` lines and by its other statements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fomaxent.causal.graph import collect_cause_symbols
from fomaxent.core import logic
from fomaxent.core.result_table import Row, Tabular, format_cell
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.network import NetworkStatements
from fomaxent.language.traversal import collect_symbols, get_conjuncts


class Dependency(NamedTuple):
    """A direct cause and its effect, or the symbols that one statement mentions together."""

    symbols: tuple[str, ...]
    is_causal: bool
    lines: tuple[int, ...]


@dataclass(frozen=True)
class DependencyGraph(Tabular):
    """A node for each predicate, function and constant, and a hyperedge for each dependency."""

    nodes: tuple[str, ...]
    edges: tuple[Dependency, ...]

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        return ("dependency", "lines"), [
            ((" -> " if edge.is_causal else ", ").join(edge.symbols), ", ".join(map(str, edge.lines)))
            for edge in self.edges
        ]

    def to_json(self) -> dict[str, Any]:
        return {"nodes": self.nodes, "edges": [edge._asdict() for edge in self.edges]}

    def to_dot(self) -> str:
        """Return Graphviz source. A hyperedge of three or more symbols is a point that is joined to each."""
        ids = {name: f"n{index}" for index, name in enumerate(self.nodes)}
        lines = [f'{node} [label="{_escape_label(name)}"]' for name, node in ids.items()]
        for index, (symbols, is_causal, _) in enumerate(self.edges):
            if len(symbols) == 2:
                lines.append(f"{ids[symbols[0]]} -> {ids[symbols[1]]}{'' if is_causal else ' [dir=none]'}")
            else:
                lines += [f"f{index} [shape=point]", *(f"f{index} -> {ids[name]} [dir=none]" for name in symbols)]
        return "".join(["digraph {\n", *(f"  {line};\n" for line in lines), "}\n"])


def _escape_label(name: str) -> str:
    return format_cell(name).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def build_dependency_graph(base: CheckedBase) -> DependencyGraph:
    """Evidence adds no edge. Nor does a statement about an effect, which may mention only its direct causes."""
    edges: dict[tuple[tuple[str, ...], bool], dict[int, None]] = {}

    def add_edge(symbols: Sequence[str], is_causal: bool, lines: Sequence[int]) -> None:
        if len(symbols) > 1:
            key = tuple(symbols if is_causal else sorted(symbols)), is_causal
            edges.setdefault(key, {}).update(dict.fromkeys(lines))

    if isinstance(base.resolved, NetworkStatements):
        network = base.resolved.network
        for index, scope in enumerate(network.scopes):
            names = [network.names[variable] for variable in scope]
            for symbols in [(name, names[-1]) for name in names[:-1]] if network.is_directed else [names]:
                add_edge(symbols, network.is_directed, network.lines[index : index + 1])
    else:
        effects = collect_cause_symbols(base.resolved).keys()
        for line in base.resolved:
            numbers = [line.position.line] if line.position else []
            if isinstance(line, s.Cause):
                for effect in _list_symbols(line.effects):
                    for cause in _list_symbols(line.causes):
                        add_edge((cause, effect), True, numbers)
            elif not isinstance(line, s.Observe | s.Independent):
                for part in get_conjuncts(line.body) if isinstance(line, s.FactStatement) else [line]:
                    if effects.isdisjoint(mentioned := collect_symbols(part)):
                        add_edge(list(mentioned), False, numbers)
    return DependencyGraph(tuple(base.signature.symbols), tuple(Dependency(*key, tuple(x)) for key, x in edges.items()))


def _list_symbols(items: Sequence[s.Expression]) -> list[str]:
    return [item.symbol for item in items if isinstance(item, logic.Atom | logic.Apply)]
