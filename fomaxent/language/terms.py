"""Name resolution of terms: variables, individuals and function applications."""

from collections.abc import Sequence
from typing import Literal

from fomaxent.core import logic
from fomaxent.core.errors import InputError
from fomaxent.core.problem import get_sort_name
from fomaxent.core.spelling import find_closest, suggest_fix
from fomaxent.language import syntax as s
from fomaxent.language.declarations import is_variable, make_no_domain_error
from fomaxent.language.definitions import DefinitionExpander
from fomaxent.language.diagnostics import MISSING_FUNCTIONS, USAGE_HINTS
from fomaxent.language.printer import format_excerpt, format_name, quote_name
from fomaxent.language.rewrites import suggest_individuals, suggest_rewrite
from fomaxent.language.scopes import TOP_SCOPE, WILDCARD, Scope
from fomaxent.language.traversal import get_position

Kind = Literal["formula", "term", "number"]

_MAX_HINT_NAMES = 12


class TermResolver(DefinitionExpander):
    def classify_node(self, node: s.Expression, scope: Scope) -> tuple[s.Expression, Scope, Kind]:
        """Return the unfolded node, its scope and its kind. An unknown name is a term unless it has arguments."""
        node, scope = self.unfold_node(node, scope)
        self.depth -= 1
        kind: Kind = (
            "formula" if isinstance(node, s.FormulaNode) else "term" if isinstance(node, logic.Term) else "number"
        )
        if isinstance(node, s.Name) and node.text not in self.signature.tables and not self.is_reduction(node):
            symbol = self.signature.symbols.get(node.text)
            is_term = bool(symbol.result) if symbol else not node.arguments
            kind = "term" if is_term or (not node.arguments and self.find_sorts_with(node.text)) else "formula"
        return node, scope, kind

    def _is_unknown(self, node: s.Expression) -> bool:
        return isinstance(node, s.Name) and node.text not in self.signature.symbols

    def is_reduction(self, node: s.Name) -> bool:
        """Return whether `node` is `max(...)` or `min(...)` over answers."""
        is_builtin = node.text in ("max", "min") and not self.signature.is_declared(node.text)
        return is_builtin and self.is_query and self.has_mean(node)

    def resolve_term(self, node: s.Expression, scope: Scope, sort: str | None = None) -> logic.Term:
        if sort and type(node) is s.Name and not node.arguments and scope is TOP_SCOPE:  # most of a large base
            index = self.signature.sorts[sort].indices.get(node.text)
            if index is not None:
                return logic.Individual(sort, index)
        written = node
        node, scope = self.unfold_node(node, scope)
        term: logic.Term
        if isinstance(node, s.Name):
            term = self._resolve_name(node, scope, sort)
        elif isinstance(node, logic.Term):
            term = node
        elif isinstance(node, s.Number):
            term = self._resolve_name(s.Name(str(node.value), quoted=True, position=node.position), scope, sort)
        else:
            is_formula = isinstance(node, s.FormulaNode)
            kind, named = "a formula" if is_formula else "a number", f"y = {format_excerpt(node)}"
            fix = f"give it a name: `forall y where {named}: ...` skips values outside the domain, and "
            fix += f"`exists y: {named} and ...` is false for them"
            message = f"`{format_excerpt(node)}` is {kind}, but an individual is needed here"
            raise InputError(message, get_position(node) or get_position(written), None if is_formula else fix)
        self.depth -= 1
        found = self.get_sort(term)
        if sort is None or found == sort or term is WILDCARD:
            return term
        if self.is_unsorted(found):
            self._inferred.setdefault(found, sort)
            return term
        shown = node if isinstance(node, s.Node) else written
        fix = "check it, and the order of any arguments, against the declarations"
        raise InputError(
            f"`{format_excerpt(shown)}` is in `{found}`, but one of `{sort}` is needed here", get_position(shown), fix
        )

    def get_sort(self, term: logic.Term) -> str:
        return get_sort_name(term, self.signature.symbols)

    def find_sorts_with(self, name: str) -> list[str]:
        return [sort.name for sort in self.signature.sorts.values() if name in sort.indices]

    def format_names(self, sort: str) -> str:
        """Return the names of `sort` for a hint, or an empty string for integers or over `_MAX_HINT_NAMES`."""
        declared = self.signature.sorts[sort]
        is_listed = declared.values is None and len(declared.indices) <= _MAX_HINT_NAMES
        return ", ".join(map(format_name, declared.indices)) if is_listed else ""

    def resolve_arguments(self, use: s.Name, scope: Scope, sorts: Sequence[str]) -> tuple[logic.Term, ...]:
        self.check_arity(use, len(sorts))
        return tuple([self.resolve_term(use.arguments[index], scope, sort) for index, sort in enumerate(sorts)])

    def _resolve_name(self, name: s.Name, scope: Scope, sort: str | None) -> logic.Term:
        text, signature = name.text, self.signature
        symbol = signature.symbols.get(text)
        if not name.arguments:
            if sort is not None and text in signature.sorts[sort].indices:
                return logic.Individual(sort, signature.sorts[sort].indices[text])
            if not (symbol and symbol.result and not symbol.arguments) and (owners := self.find_sorts_with(text)):
                if len(owners) > 1 and sort is None:
                    message = (
                        f"`{text}` is in both `{owners[0]}` and `{owners[1]}`, and nothing here says which is meant"
                    )
                    raise InputError(message, name.position)
                return logic.Individual(owners[0], signature.sorts[owners[0]].indices[text])
        if symbol and symbol.result:
            return logic.Apply(text, self.resolve_arguments(name, scope, symbol.arguments))
        if text in signature.tables:
            raise InputError(f"the table `{text}` gives a number, but an individual is needed here", name.position)
        # With implicitly declared predicates, clashes are checked at the end, so that line order cannot matter.
        is_final = not (self.declarations and self.declarations.infers_predicates)
        if symbol and (name.arguments or (is_final and not (symbol.arguments and is_variable(text)))):
            fix = "between formulas, write `<->` for `=`; for a 1 or 0, write `[f]`; for its probability, `P(f)`"
            message = f"`{text}` is a predicate, but an individual or a number is needed here"
            raise InputError(message, name.position, f"{fix}, with a capital" if text == "p" else fix)
        if name.arguments:
            raise self.make_function_error(name)
        if is_variable(text) and not name.quoted:
            return self._resolve_free_variable(name, scope)
        return self._infer_individual(name, sort)

    def make_function_error(self, name: s.Name) -> InputError:
        signature = self.signature
        known = [*(x.name for x in signature.symbols.values() if x.result), *signature.tables, *signature.definitions]
        if name.text in ("p", "pr", "prob", "Prob", "e"):
            fix = "a probability is written `P(...)`, and an expectation `E(...)`"
        elif name.text.lower() in ("count", "prop", "sum"):
            fix = f"name the variables in square brackets: `{name.text.lower()}[x](...)`"
        elif name.text.lower() in MISSING_FUNCTIONS:
            fix = suggest_rewrite(name, self.has_mean(name))
        else:
            fix = suggest_fix(name.text, known, f"declare it with `function {name.text}(...): Domain`")
        return InputError(f"`{name.text}` is not a function, a table or a definition", name.position, fix)

    def _resolve_free_variable(self, name: s.Name, scope: Scope) -> logic.Variable:
        text = name.text
        if scope.definitions:
            raise InputError(f"`{text}` is not bound in this definition", name.position, "make it a parameter")
        if self._free is None:
            fix = f"put `forall {text}:` or `exists {text}:` before it; in a query, use `P(...)` or `E(...)`"
            fix += "; between propositions, write `<->` for `=`" * (
                name.position is not None and "=" in name.position.text
            )
            raise InputError(
                f"the variable `{text}` is free, which it may only be inside P(...), E(...) or a weight",
                name.position,
                fix,
            )
        if text not in self._free:
            self._free_names.add(text)
            if self.declarations:
                self.declarations.name_origins.setdefault(text, name)
            self._free[text] = self._make_variable(text, s.Binder(text, position=name.position))
        return self._free[text]

    def _infer_individual(self, name: s.Name, sort: str | None) -> logic.Individual:
        text, sorts = name.text, self.signature.sorts
        if not sorts:
            raise make_no_domain_error(name.position)
        is_individual = name.quoted or (text[0].istitle() and any(c.isalpha() for c in text[1:]))
        names = self.declarations.implicit_names if self.declarations else None
        if is_individual and names is not None and self.declarations:
            self.declarations.name_origins.setdefault(text, name)
            return logic.Individual(str(self._only_sort), names.setdefault(text, len(names)))
        if text in USAGE_HINTS:
            raise InputError(f"`{text}` is not followed by its form", name.position, USAGE_HINTS[text])
        constants = [x.name for x in self.signature.symbols.values() if x.result and not x.arguments]
        known = [n for x in sorts.values() if sort in (None, x.name) and x.indices is not names for n in x.indices]
        match = find_closest(text, [*known, *constants])
        guess = f"did you mean `{format_name(match)}`? If not, " if match else ""
        if is_individual:
            expected_sort = sort or self._only_sort
            if not match and expected_sort and (listed := self.format_names(expected_sort)):
                guess = f"use one of {listed}, or "
            message = f"`{text}` is not an individual" + (
                f" of `{expected_sort}`" if expected_sort else " of any domain"
            )
            raise InputError(message, name.position, guess + suggest_individuals(self.signature, expected_sort, text))
        quoting = f" or write {quote_name(text)}" if names is not None else ""
        fix = f"{guess}for an individual, list it in its domain{quoting}; for a variable, write `x`"
        raise InputError(
            f"`{text}` could be an individual or a variable, and is neither bound nor declared", name.position, fix
        )
