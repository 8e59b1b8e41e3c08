"""Name resolution of atomic formulas: atoms, whose predicates may be declared by use, and equations between terms."""

from dataclasses import replace

from fomaxent.core import logic
from fomaxent.core.errors import InputError
from fomaxent.core.problem import Symbol
from fomaxent.core.spelling import suggest_fix
from fomaxent.language import syntax as s
from fomaxent.language.declarations import is_variable, make_no_domain_error
from fomaxent.language.diagnostics import MISSING_FUNCTIONS
from fomaxent.language.printer import format_excerpt
from fomaxent.language.rewrites import suggest_predicates
from fomaxent.language.scopes import Scope
from fomaxent.language.terms import TermResolver
from fomaxent.language.traversal import get_position


class AtomResolver(TermResolver):
    def _resolve_atom(self, name: s.Name, scope: Scope) -> logic.Atom:
        symbol = self.signature.symbols.get(name.text)
        if symbol is None or symbol.result:
            symbol = self._infer_predicate(name, scope)
        return logic.Atom(name.text, self.resolve_arguments(name, scope, symbol.arguments))

    def _is_atom(self, node: s.Expression, scope: Scope) -> bool:
        """Return whether `node` cannot be a number: it is an atom, or a bare name in a base without numeric sorts."""
        node, _, kind = self.classify_node(node, scope)
        has_numbers = any(sort.values is not None for sort in self.signature.sorts.values())
        return isinstance(node, s.Name) and (kind == "formula" or (kind == "term" and not has_numbers))

    def _infer_predicate(self, name: s.Name, scope: Scope) -> Symbol:
        text, signature = name.text, self.signature
        if text in signature.symbols or text in signature.tables:
            description = "a table" if text in signature.tables else "a function" if name.arguments else "a constant"
            raise InputError(
                f"`{text}` is {description}, but a formula is needed here", name.position, "compare it with a value"
            )
        infers_predicates = self.declarations and self.declarations.infers_predicates
        is_wrapper = name.arguments and (text == "do" or (text in ("observe", "evidence", "query") and not name.quoted))
        if is_wrapper and not (infers_predicates and signature.sorts and self._could_be_term(name.arguments[0], scope)):
            if text == "do":
                message = "`do(...)` stands only as a conjunct of a query's condition"
                raise InputError(message, name.position, "write `? wet | do(sprinkler) and cloudy`")
            fix = f"write `{'?' if text == 'query' else 'observe'} {format_excerpt(name.arguments[0])}`"
            raise InputError(f"`{text}(...)` reads as an atom", name.position, fix)
        if self.declarations and infers_predicates:
            if name.arguments and not signature.sorts:
                raise make_no_domain_error(name.position)
            symbol = self.declarations.symbols[text] = Symbol(text, tuple(signature.sorts) * len(name.arguments))
            self.declarations.origins[text] = name
            return symbol
        if name.arguments and text.lower() in MISSING_FUNCTIONS:
            raise self.make_function_error(name)
        if not name.arguments and (owners := self.find_sorts_with(text)):
            message = f"`{text}` is an individual of `{owners[0]}`, but a formula is needed here"
            raise InputError(message, name.position, f"say what holds of it, or which constant equals it: `c = {text}`")
        known = [*signature.symbols, *signature.definitions]
        sorts = tuple(self._suggest_sort(argument, scope) for argument in name.arguments)
        advice = suggest_predicates(signature, Symbol(text, sorts))
        advice += ", with each argument's domain for `...`" * ("..." in sorts)
        if text in signature.sorts and name.arguments:
            raise InputError(
                f"`{text}` is a domain, not a predicate", name.position, f"write `forall x in {text}: ...`"
            )
        raise InputError(f"`{text}` is not a known predicate", name.position, suggest_fix(text, known, advice))

    def _suggest_sort(self, argument: s.Expression, scope: Scope) -> str:
        """The domain of an argument of an undeclared predicate, or `...` if it is not evident."""
        node = self.classify_node(argument, scope)[0]
        if isinstance(node, logic.Term) and not self.is_unsorted(self.get_sort(node)):
            return self.get_sort(node)
        owners = self.find_sorts_with(node.text) if isinstance(node, s.Name) else []
        return owners[0] if len(owners) == 1 else self._only_sort or "..."

    def _could_be_term(self, node: s.Expression, scope: Scope) -> bool:
        """False for `rain` and `bird(Tweety)`, which other tools wrap in `query(...)` or `evidence(...)`."""
        node, _, kind = self.classify_node(node, scope)
        if isinstance(node, s.Name) and node.text[:1].islower() and not node.quoted and not node.arguments:
            return bool(
                is_variable(node.text) or node.text in self.signature.symbols or self.find_sorts_with(node.text)
            )
        return kind != "formula"

    def get_order_sort(self, name: s.Name, scope: Scope) -> str:
        """Return the sort that the predicate `name` orders, declaring the predicate if that is done by use."""
        symbol = self.signature.symbols.get(name.text)
        if name.text in self.signature.definitions:
            raise InputError(f"`{name.text}` is a definition, but `order` needs a predicate", name.position)
        if symbol is None or symbol.result:
            symbol = self._infer_predicate(replace(name, arguments=(s.Name("x"), s.Name("y"))), scope)
        if len(symbol.arguments) != 2 or len(set(symbol.arguments)) != 1:
            message = f"an order has 2 arguments of one domain, but `{name.text}` has ({', '.join(symbol.arguments)})"
            raise InputError(message, name.position, "declare it as in `predicate before(Runner, Runner)`")
        return symbol.arguments[0]

    def _resolve_equality(self, node: s.Compare, scope: Scope) -> s.Expression | None:
        """Resolve `=` or `!=` between individuals. Return None if it compares numbers."""
        node = self._replace_truth_value(node)
        sides = sorted(
            (self.classify_node(node.left, scope), self.classify_node(node.right, scope)), key=self._rank_ambiguity
        )
        for side, _, kind in sides:
            if kind == "formula" and not isinstance(side, s.Name):
                fix = "write `a <-> b`; for a truth value, just `a` or `not a`"
                raise InputError(f"`{node.operator}` compares individuals or numbers, not formulas", node.position, fix)
        (first, first_scope, first_kind), (second, second_scope, second_kind) = sides
        if first_kind != "term" or not (second_kind == "term" or isinstance(second, s.Number)):
            return None
        term = self.resolve_term(first, first_scope)
        sort = self.get_sort(term)
        if self.is_unsorted(sort):
            if self._rank_ambiguity(sides[1]) == 0:
                self.propose_sort(sort, self.get_sort(self.resolve_term(second, second_scope)))
            elif isinstance(second, s.Number):
                self._resolve_value(term, first)
            elif isinstance(second, s.Name) and len(owners := self.find_sorts_with(second.text)) <= 1:
                self.resolve_term(
                    first, first_scope, owners[0] if owners else self.get_sort(self.resolve_term(second, second_scope))
                )
            return logic.TRUE
        is_numeric = self.signature.sorts[sort].values is not None
        if isinstance(second, s.Number):
            if is_numeric and str(second.value) not in self.signature.sorts[sort].indices:
                return logic.Truth(node.operator == "!=")
            other = self.resolve_term(second, second_scope, sort)
        elif is_numeric and self._rank_ambiguity(sides[1]) == 0:
            other = self.resolve_term(second, second_scope)
            if self.is_unsorted(self.get_sort(other)):
                self.propose_sort(self.get_sort(other), sort)
            elif self.get_sort(other) != sort:
                return None
        else:
            other = self.resolve_term(second, second_scope, sort)
        in_order = self._rank_ambiguity(self.classify_node(node.left, scope)) <= self._rank_ambiguity(sides[0])
        equal = logic.Equal(term, other) if in_order else logic.Equal(other, term)
        return equal if node.operator == "=" else s.NotNode(equal, position=node.position)

    def _replace_truth_value(self, node: s.Compare) -> s.Compare:
        """Read the reserved word in `alarm = True` as a name, if exactly one value of `alarm` is spelled that way."""
        symbol = self.signature.symbols.get(node.left.text) if isinstance(node.left, s.Name) else None
        if not (symbol and symbol.result and isinstance(node.right, logic.Truth)):
            return node
        spelling = str(node.right.value).lower()
        names = [name for name in self.signature.sorts[symbol.result].indices if name.lower() == spelling]
        return replace(node, right=s.Name(names[0], quoted=True, position=node.position)) if len(names) == 1 else node

    def _rank_ambiguity(self, side: tuple[s.Expression, Scope, str]) -> int:
        """Return 0 if `side` determines its own sort, and more if it takes the sort of the other side."""
        node = side[0]
        if isinstance(node, s.Name) and not node.arguments and node.text not in self.signature.symbols:
            owners = len(self.find_sorts_with(node.text))
            return 0 if not owners and is_variable(node.text) and not node.quoted else 1 if owners == 1 else 2
        return 3 if isinstance(node, s.Number) else 0

    def _resolve_value(self, term: logic.Term, written: s.Expression) -> s.Expression:
        sort = self.get_sort(term)
        if self.is_unsorted(sort):
            for numeric in self.signature.sorts.values():
                if numeric.values is not None:
                    self.propose_sort(sort, numeric.name, is_weak=True)
        elif self.signature.sorts[sort].values is None:
            fix = f"give its domain as a range, such as `1..6`, or its numbers in a `table t({sort})`"
            if names := self.format_names(sort):
                fix += f"; or select from its names: `{format_excerpt(written)} in {{{names}}}`"
            raise InputError(
                f"`{format_excerpt(written)}` is in `{sort}`, whose individuals are not numbers",
                get_position(written),
                fix,
            )
        return s.TermValue(term, position=get_position(written))
