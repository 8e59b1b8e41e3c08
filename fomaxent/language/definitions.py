"""Macro expansion of definitions, within the limits on depth and growth."""

from abc import ABC, abstractmethod

from fomaxent.core import logic
from fomaxent.core.errors import InputError, IntractableError
from fomaxent.language import syntax as s
from fomaxent.language.declarations import get_positions
from fomaxent.language.limits import MAX_BASE_GROWTH, MAX_DEFINITION_GROWTH, MAX_DEPTH, make_depth_error
from fomaxent.language.scopes import Scope, ScopeResolver
from fomaxent.language.traversal import get_position, walk_tree


class DefinitionExpander(ScopeResolver, ABC):
    @abstractmethod
    def resolve_term(self, node: s.Expression, scope: Scope, sort: str | None = None) -> logic.Term:
        """Return the term `node`, which must be of `sort` if that is given."""

    def unfold_node(self, node: s.Expression, scope: Scope) -> tuple[s.Expression, Scope]:
        """Expand variables, parameters and definitions at the root of `node`. The caller must decrement `depth`."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise make_depth_error(get_position(node))
        while True:
            if scope.definitions:
                self._count_expansion(node, scope)
            if not isinstance(node, s.Name):
                return node, scope
            if node.text in scope.names and not node.arguments and not node.quoted:
                node, scope = scope.names[node.text]
            elif node.text in self.signature.definitions:
                node, scope = self._expand_definition(node, scope)
            else:
                return node, scope

    def has_mean(self, node: s.Expression) -> bool:
        """Whether a P or an E occurs in the node, or in a definition that it uses."""
        definitions, seen, pending = self.signature.definitions, set(), [node]
        while pending:
            for part in walk_tree(pending.pop()):
                if isinstance(part, (s.Mean, s.Reduction)):
                    return True
                if isinstance(part, s.Name) and part.text in definitions and part.text not in seen:
                    seen.add(part.text)
                    pending.append(definitions[part.text].body)
        return False

    def _expand_definition(self, use: s.Name, scope: Scope) -> tuple[s.Expression, Scope]:
        definition = self.signature.definitions[use.text]
        if use.text in scope.definitions:
            raise InputError(
                f"`{use.text}` is defined in terms of itself",
                use.position,
                "make it a predicate with a fact `p <-> ...`, which admits every fixed point",
            )
        if len(scope.definitions) >= MAX_DEPTH:
            raise make_depth_error(use.position)
        self.check_arity(use, len(definition.parameters))
        names = {}
        for parameter, argument in zip(definition.parameters, use.arguments, strict=True):
            typed = (
                None
                if parameter.sort is None
                else self.resolve_term(argument, scope, self.get_declared_sort(parameter))
            )
            names[parameter.name] = (argument if typed is None else typed, scope)
        return definition.body, Scope(names, (*scope.definitions, use.text))

    def _count_expansion(self, node: s.Expression, scope: Scope) -> None:
        self._growth += 1
        self._total_growth += 1
        if self._growth > MAX_DEFINITION_GROWTH or self._total_growth > MAX_BASE_GROWTH:
            limits = f"{MAX_DEFINITION_GROWTH:,} parts in a statement, and {MAX_BASE_GROWTH:,} in a base"
            outermost = self.signature.definitions[scope.definitions[0]]
            fix = "make a part that is used many times a predicate, with a fact `p <-> ...`"
            raise IntractableError(
                f"definitions expand past the limit of {limits}", outermost.position or get_position(node), fix
            )

    def check_arity(self, use: s.Name, arity: int) -> None:
        if len(use.arguments) != arity:
            message = f"`{use.text}` takes {arity} argument{'s' * (arity != 1)}, but has {len(use.arguments)} here"
            origin = self.declarations.origins.get(use.text) if self.declarations else None
            if isinstance(origin, s.Name):
                counts = sorted((arity, len(use.arguments)))
                message = f"`{use.text}` is used both with {counts[0]} and with {counts[1]} arguments"
                raise InputError(message, get_positions(origin, use), "use it in one way, or rename one")
            raise InputError(message, use.position, "match its declaration")
