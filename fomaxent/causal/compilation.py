"""Compiles a fitted causal network, with any interventions, to a base of ordinary statements."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from typing import Any

from fomaxent.causal.mechanism import convert_mechanisms
from fomaxent.causal.network import CausalNetwork
from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError, InputError, Position
from fomaxent.core.logic import Item
from fomaxent.core.problem import AUXILIARY_PREFIX
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.signature import Signature
from fomaxent.language.traversal import collect_symbols, map_children, walk_tree
from fomaxent.lowering.syntax_conversion import to_resolved

type Assignments = Mapping[Item, logic.Formula]  # each item that is set, and the literal that says to what

_MAX_COMMON_CELLS = 64


@dataclass(frozen=True, repr=False)
class CompiledBase(CheckedBase):
    """A causal base whose `resolved` statements hold its mechanisms as facts and weights. Updates append to them."""

    network: CausalNetwork = field(compare=False, kw_only=True)
    assignments: Assignments = field(compare=False, kw_only=True)
    compiled_count: int = field(compare=False, kw_only=True)  # the statements before any update

    def apply_intervention(self, assignments: Assignments) -> CompiledBase:
        """Return the base with `assignments` imposed. Its evidence then conditions the changed model."""
        updates = self.resolved[self.compiled_count :]
        if revision := next((line for line in updates if isinstance(line, s.BeliefStatement)), None):
            message = "a revised model has no mechanisms for `do` to replace"
            raise DeclinedError(message, revision.position, "intervene first, or state the belief in the base")
        compiled = compile_network(self.network, {**self.assignments, **assignments})
        signature = replace(self.signature, symbols={**self.signature.symbols, **compiled.signature.symbols})
        return replace(
            compiled, statements=self.statements, signature=signature, resolved=(*compiled.resolved, *updates)
        )

    def restore_source(self) -> CheckedBase:
        """Return the base as stated, with the evidence that was added since, and with no intervention."""
        source = self.network.source
        resolved = (*source.resolved, *self.resolved[self.compiled_count :])
        return replace(source, statements=self.statements, signature=self.signature, resolved=resolved)

    def list_prior_statements(self) -> list[s.Resolved]:
        return [line for line in self.resolved if not isinstance(line, s.Observe)]

    def list_undefined_cases(self) -> list[tuple[s.Expression, list[Position]]]:
        """Return the events in which the facts leave an effect no value. An intervention can make them possible."""
        cases = []
        for effect, mechanism in self.network.mechanisms.items():
            if mechanism.undefined_rows:
                excluded = _group_by_orbit(self.network, self.assignments).get(effect, ())
                rows = logic.make_or(map(mechanism.table.build_row_formula, mechanism.undefined_rows))
                event = mechanism.generalize_formula(rows, excluded)
                event = logic.make_exists(mechanism.orbit.variables, event)
                cases.append((to_resolved(event), list(filter(None, mechanism.positions))))
        return cases


def collect_assignments(parts: Iterable[s.Expression], position: Position | None) -> dict[Item, logic.Formula]:
    """Return the assignments that the ground conjuncts `parts` of a `do` make."""
    assignments: dict[Item, logic.Formula] = {}
    for part in parts:
        item = next(node for node in walk_tree(part) if isinstance(node, Item))
        literal: logic.Formula = item if isinstance(item, logic.Atom) else logic.TRUE
        if isinstance(part, logic.Equal):
            assert isinstance(item, logic.Apply)
            literal = logic.Equal(item, part.right if part.left == item else part.left)
        elif isinstance(part, s.NotNode):
            literal = logic.make_not(literal)
        if assignments.setdefault(item, literal) != literal:
            raise InputError(f"this `do` gives `{item.symbol}` two different values", position, "keep one of them")
    return assignments


def _group_by_orbit(network: CausalNetwork, items: Iterable[Item]) -> dict[Item, list[Item]]:
    groups: dict[Item, list[Item]] = {}
    for item in items:
        groups.setdefault(network.graph.get_representative(item), []).append(item)
    return groups


def compile_network(network: CausalNetwork, assignments: Assignments) -> CompiledBase:
    source = network.source
    signature, statements = _detach_roots(network, assignments)
    statements += [s.FactStatement(to_resolved(literal)) for literal in assignments.values()]
    excluded = _group_by_orbit(network, assignments)
    if source.is_infinite:
        roots = replace(source, signature=signature, resolved=tuple(statements), queries=())
        statements += _fix_common_causes(network, roots, excluded)
    statements += convert_mechanisms(network.graph, network.mechanisms.values(), excluded)
    statements += [line for line in source.resolved if isinstance(line, s.Observe)]
    copied = {x.name: getattr(source, x.name) for x in fields(CheckedBase)}
    copied |= {"signature": signature, "resolved": tuple(statements)}
    return CompiledBase(**copied, network=network, assignments=assignments, compiled_count=len(statements))


def _fix_common_causes(
    network: CausalNetwork, roots: CheckedBase, excluded: Mapping[Item, Sequence[Item]]
) -> list[s.Resolved]:
    """Return beliefs that state the joint distribution of the items that are causes of infinitely many effects.

    Their cases tie in entropy, and the limit engine weighs tied cases only through beliefs.
    """
    graph, common = network.graph, dict[Item, None]()
    for mechanism in network.mechanisms.values():
        infinite = {x for x, v in mechanism.orbit.renaming.items() if roots.signature.get_sort(v).size is None}
        common.update((x, None) for x in mechanism.table.list_causes() if infinite and infinite.isdisjoint(x.arguments))
    ancestors = graph.find_ancestors(common)
    believed = {name for x in roots.resolved if isinstance(x, s.BeliefStatement) for name in collect_symbols(x)}
    is_ground = all(graph.is_singleton(term) for item in common for term in item.arguments)
    # A rounded number could contradict a stated belief.
    if not (1 < graph.count_cells(common) <= _MAX_COMMON_CELLS and is_ground) or any(
        x.symbol in believed for x in ancestors
    ):
        return []
    mechanisms = [mechanism for effect, mechanism in network.mechanisms.items() if effect in ancestors]
    model = network.fit_base(
        replace(roots, resolved=(*roots.resolved, *convert_mechanisms(graph, mechanisms, excluded)))
    )
    means = [s.Probability(to_resolved(case)) for case in graph.list_cases(*common)]
    answers = model.answer_queries(list(map(s.Query, means)))
    if any(answer.status != "ok" for answer in answers):
        return []
    ranked = sorted(zip(map(float, answers), means, strict=True), key=lambda pair: pair[0])[:-1]
    return [s.BeliefStatement(s.Compare("=", mean, s.Number(Fraction(f"{p:.12g}")))) for p, mean in ranked if p]


def _detach_roots(network: CausalNetwork, assignments: Assignments) -> tuple[Signature, list[s.Resolved]]:
    """Return the statements about roots, moved to a copy of each symbol that is set.

    The copy holds the value that the root would have had, so the other roots keep their joint distribution. Its name
    marks it as auxiliary.
    """
    signature = network.source.signature
    roots = [item for item in assignments if network.graph.get_rank(item) < 0]
    if not roots:
        return signature, list(network.roots)
    subjects = list(map(_find_sole_item, network.roots))
    linking = (line for line, subject in zip(network.roots, subjects, strict=True) if subject is None)
    stated = {name for line in linking for name in collect_symbols(line)}
    # A statement about one root alone can go, unless others link that root.
    dropped = {item for item in roots if item.symbol not in stated}
    kept = [line for line, subject in zip(network.roots, subjects, strict=True) if subject not in dropped]
    names = {item.symbol: f"{AUXILIARY_PREFIX}natural {item.symbol}" for item in roots if item.symbol in stated}
    if not names:
        return signature, kept
    statements = [_rename_symbols(line, names) for line in kept]
    symbols = dict(signature.symbols)
    for name, copy_name in names.items():
        symbol = symbols[name]
        symbols[copy_name] = replace(symbol, name=copy_name)
        variables = symbol.make_variables()
        link: logic.Formula = logic.Iff(logic.Atom(name, variables), logic.Atom(copy_name, variables))
        if symbol.result:
            link = logic.Equal(logic.Apply(name, variables), logic.Apply(copy_name, variables))
        is_set = [
            logic.make_and(map(logic.make_equal, variables, x.arguments, strict=True))
            for x in roots
            if x.symbol == name
        ]
        statements.append(s.FactStatement(to_resolved(logic.make_forall(variables, logic.make_or([*is_set, link])))))
    return replace(signature, symbols=symbols), statements


def _find_sole_item(statement: s.Resolved) -> Item | None:
    """Return the one item that `statement` mentions, if it is ground."""
    items = list({node for node in walk_tree(statement) if isinstance(node, Item)})
    is_sole = len(items) == 1 and logic.is_ground(items[0])
    return items[0] if is_sole else None


def _rename_symbols(statement: s.Resolved, names: Mapping[str, str]) -> Any:
    def rename_node(node: Any) -> Any:
        if isinstance(node, s.DeclaredSymbol):
            return replace(node, name=names.get(node.name, node.name))
        node = map_children(node, rename_node)
        return replace(node, symbol=names[node.symbol]) if isinstance(node, Item) and node.symbol in names else node

    if isinstance(statement, s.Closed):
        return replace(statement, symbols=tuple(map(rename_node, statement.symbols)))
    return rename_node(statement) if names.keys() & collect_symbols(statement) else statement
