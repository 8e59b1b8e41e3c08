"""The causal graph, with one node for each orbit of ground items under the base's symmetries.

The ground graph has a cycle exactly when this quotient has one, so the size of a domain costs nothing.
"""

import graphlib
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.errors import InputError, Position
from fomaxent.core.logic import Formula, Individual, Item, Term, Variable
from fomaxent.core.reachability import find_reachable
from fomaxent.language import CheckedBase, unparse_node
from fomaxent.language import syntax as s
from fomaxent.language.signature import build_vocabulary
from fomaxent.language.traversal import collect_symbols, get_resolved_variables
from fomaxent.lowering import SymmetryClass, find_symmetry_classes, to_syntax
from fomaxent.lowering.beliefs import enumerate_instances
from fomaxent.lowering.expressions import Lowerer

MAX_VALUES = 1000  # of an item that is a table axis
_MAX_SHOWN_ITEMS = 8


class ItemOrbit(NamedTuple):
    """The orbit of a representative item: `renaming` gives its arguments variables, which range over `guard`."""

    renaming: dict[Term, Term]
    variables: tuple[Variable, ...]
    guard: Formula
    size: int


def collect_cause_symbols(statements: Iterable[s.Resolved]) -> dict[str, set[str]]:
    """Return the graph of symbols: the direct causes of each symbol that is an effect."""
    cause_symbols: dict[str, set[str]] = {}
    for line in statements:
        for effect in line.effects if isinstance(line, s.Cause) else ():
            assert isinstance(line, s.Cause) and isinstance(effect, Item)
            cause_symbols.setdefault(effect.symbol, set()).update(x.symbol for x in line.causes if isinstance(x, Item))
    return cause_symbols


def find_ancestor_symbols(cause_symbols: Mapping[str, set[str]], names: Iterable[str]) -> set[str]:
    """Return `names` and their ancestors."""
    return set(find_reachable(names, lambda name: cause_symbols.get(name, ())))


def _find_ancestor_masks(cause_symbols: Mapping[str, set[str]], bits: Mapping[str, int]) -> dict[str, int]:
    """Return each effect's ancestors as a union of `bits`. Passes alternate in direction, to suit either line order."""
    masks, names, is_changed = dict.fromkeys(cause_symbols, 0), list(cause_symbols), True
    while is_changed:
        is_changed = False
        for name in names:
            old = masks[name]
            for cause in cause_symbols[name]:
                masks[name] |= bits[cause] | masks.get(cause, 0)
            is_changed |= masks[name] != old
        names.reverse()
    return masks


class CausalGraph:
    """The graph of the finite `base`, up to the symmetries of `statements`, which include its `cause` lines."""

    def __init__(self, base: CheckedBase, statements: Sequence[s.Resolved]) -> None:
        self.signature = signature = base.signature
        self.vocabulary = build_vocabulary(signature)
        lines = [line for line in statements if isinstance(line, s.Cause)]
        self.symbols = {name for line in lines for name in collect_symbols(line)}
        results = {signature.symbols[name].result for name in self.symbols}
        values = [
            Individual(name, index)
            for name, sort in self.vocabulary.sorts.items()
            if name in results and sort.size <= MAX_VALUES
            for index in range(sort.size)
        ]
        self.classes = find_symmetry_classes(replace(base, resolved=tuple(statements)), values)
        self._listed_classes = {
            (name, index): group
            for name, groups in self.classes.items()
            for group in groups
            if not group.is_complement
            for index in group.indices
        }
        # For each effect, its causes and their lines. A cause is canonical jointly with its effect.
        self.parents: dict[Item, dict[Item, Position | None]] = {}
        for line in lines:
            self._add_edges(line)
        self.cause_symbols = collect_cause_symbols(lines)
        bits = {name: 1 << index for index, name in enumerate(sorted(self.symbols))}
        ancestors = _find_ancestor_masks(self.cause_symbols, bits)
        self.recursive_symbols = {name for name, mask in ancestors.items() if mask & bits[name]}
        # Equal within a strongly connected component of symbols, and increasing along the edges between components.
        closures = {name: ancestors[name] | bits[name] for name in sorted(ancestors, reverse=True)}
        first_names = {mask: name for name, mask in closures.items()}
        self.symbol_ranks = {name: (mask.bit_count(), first_names[mask]) for name, mask in closures.items()}
        order = sorted(self._sort_topologically(), key=lambda effect: self.symbol_ranks[effect.symbol])
        self.ranks = {effect: rank for rank, effect in enumerate(order)}

    def _add_edges(self, line: s.Cause) -> None:
        variables = get_resolved_variables(line.variables)
        scope = s.BeliefStatement(logic.TRUE, variables, line.where, position=line.position)
        causes, effects = ([x for x in items if isinstance(x, Item)] for items in (line.causes, line.effects))
        for instance in enumerate_instances(Lowerer(self.signature, line.position), scope, self.classes):
            for pattern in effects:
                ground = logic.substitute_item(pattern, instance.representative)
                for cause in causes:
                    effect, parent = self.canonicalize_items(
                        ground, logic.substitute_item(cause, instance.representative)
                    )
                    self.parents.setdefault(effect, {}).setdefault(parent, line.position)

    def _sort_topologically(self) -> list[Item]:
        edges = {
            effect: {self.get_representative(cause): position for cause, position in causes.items()}
            for effect, causes in self.parents.items()
        }
        try:
            return [item for item in graphlib.TopologicalSorter(edges).static_order() if item in edges]
        except graphlib.CycleError as error:
            cycle: list[Item] = error.args[1]
            positions = {edges[effect][cause] for cause, effect in itertools.pairwise(cycle)}
            shown = cycle[:_MAX_SHOWN_ITEMS]
            path = " -> ".join(map(self.format_item, shown)) + " ..." * (len(shown) < len(cycle))
            fix = "remove an edge, or unroll the feedback over time: `forall d, e where e = d + 1: cause a(d) -> a(e)`"
            raise InputError(f"the causes form a cycle: {path}", sorted(filter(None, positions)), fix) from None

    def get_class(self, individual: Term) -> SymmetryClass:
        assert isinstance(individual, Individual)
        return self._listed_classes.get((individual.sort, individual.index)) or self.classes[individual.sort][-1]

    def is_singleton(self, individual: Term) -> bool:
        group = self.get_class(individual)
        return not group.is_complement and len(group.indices) == 1

    def count_cells(self, items: Iterable[Item]) -> int:
        """Return the number of joint values of `items`."""
        return math.prod(self.vocabulary.count_values(item.symbol) for item in items)

    def list_cases(self, *items: Item) -> list[Formula]:
        """Return the formula for each joint value of `items`, in row-major order."""
        literals = ([logic.make_literal(x, value) for value in self.vocabulary.list_values(x.symbol)] for x in items)
        return list(map(logic.make_and, itertools.product(*literals)))

    def find_permutation(self, individuals: Iterable[Term]) -> dict[Term, Term]:
        """Map each of `individuals` that is no singleton to the first member of its class that is still unused."""
        permutation: dict[Term, Term] = {}
        used_counts: dict[SymmetryClass, int] = {}
        for individual in individuals:
            if individual not in permutation and not self.is_singleton(individual):
                group = self.get_class(individual)
                used_counts[group] = used_counts.get(group, 0) + 1
                permutation[individual] = group.get_first(used_counts[group])[-1]
        return permutation

    def canonicalize_items(self, *items: Item) -> Sequence[Item]:
        """Return the representative of the orbit of the ground tuple `items`."""
        permutation = self.find_permutation([term for item in items for term in item.arguments])
        return [logic.substitute_item(item, permutation) for item in items] if permutation else items

    def get_representative(self, item: Item) -> Item:
        return self.canonicalize_items(item)[0]

    def get_rank(self, item: Item) -> int:
        """Return the topological index of the ground `item`, or -1 if it is no effect."""
        return self.ranks.get(self.get_representative(item), -1) if item.symbol in self.cause_symbols else -1

    def is_parent(self, cause: Item, effect: Item) -> bool:
        effect, cause = self.canonicalize_items(effect, cause)
        return cause in self.parents.get(effect, ())

    def has_listed_parents(self, effect: Item) -> bool:
        """Return whether each entry of `parents[effect]` stands for one ground cause of the representative."""
        terms = (term for cause in self.parents.get(effect, ()) for term in cause.arguments)
        return all(term in effect.arguments or self.is_singleton(term) for term in terms)

    def build_orbit(self, item: Item) -> ItemOrbit:
        renaming: dict[Term, Term] = {}
        variables: list[Variable] = []
        guards, size = [], 1
        for individual in item.arguments:
            if individual not in renaming and not self.is_singleton(individual):
                group = self.get_class(individual)
                earlier = [variable for other, variable in renaming.items() if self.get_class(other) is group]
                variables.append(Variable(f"x'{len(variables)}", group.sort.name))  # cannot clash with a source name
                renaming[individual] = variables[-1]
                guards.append(group.make_membership(variables[-1]))
                guards += [logic.make_not(logic.make_equal(other, variables[-1])) for other in earlier]
                size *= group.size - len(earlier)
        return ItemOrbit(renaming, tuple(variables), logic.make_and(guards), size)

    def find_ancestors(self, items: Iterable[Item]) -> set[Item]:
        """Return the representatives of the ground `items` and of all their ancestors."""
        return set(
            find_reachable(
                map(self.get_representative, items), lambda x: map(self.get_representative, self.parents.get(x, ()))
            )
        )

    def format_item(self, item: Item, context: Collection[Item] = ()) -> str:
        """Return `item` as source text, with a variable for each exchangeable individual of it and of `context`."""
        terms = self.find_permutation([term for other in (*context, item) for term in other.arguments])
        names = {x: Variable("xyz"[i] if i < 3 else f"x{i}", self.get_class(x).sort.name) for i, x in enumerate(terms)}
        return unparse_node(to_syntax(self.vocabulary, logic.substitute_item(item, names)))
