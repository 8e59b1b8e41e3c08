"""Name resolution and sort checking of compound formulas and numbers, which nest in each other."""

from dataclasses import replace
from fractions import Fraction

from fomaxent.core import logic
from fomaxent.core.errors import InputError, IntractableError
from fomaxent.core.spelling import suggest_fix
from fomaxent.language import syntax as s
from fomaxent.language.atoms import AtomResolver
from fomaxent.language.constant_folding import fold_constants
from fomaxent.language.diagnostics import MISSING_FUNCTIONS
from fomaxent.language.limits import MAX_COPIES
from fomaxent.language.orders import make_successor
from fomaxent.language.printer import format_excerpt, format_name
from fomaxent.language.scopes import WILDCARD, Scope
from fomaxent.language.traversal import get_children, get_conjuncts, get_position, is_fixed, walk_tree

_MIRRORED: dict[s.Operator, s.Operator] = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


class ExpressionResolver(AtomResolver):
    def resolve_formula(self, node: s.Expression, scope: Scope) -> s.Expression:
        written = node
        node, scope = self.unfold_node(node, scope)
        result: s.Expression
        match node:
            case s.Name():
                result = self._resolve_atom(node, scope)
            case s.NotNode(body):
                result = s.NotNode(self.resolve_formula(body, scope), position=node.position)
            case s.AndNode(parts) | s.OrNode(parts):
                result = type(node)(
                    tuple([self.resolve_formula(part, scope) for part in parts]), position=node.position
                )
            case s.Implies(left, right) | s.IffNode(left, right):
                result = type(node)(
                    self.resolve_formula(left, scope), self.resolve_formula(right, scope), position=node.position
                )
            case s.Quantified():
                result = self._resolve_quantified(node, scope)
            case s.Compare("=" | "!="):
                result = self._resolve_equality(node, scope) or self.resolve_comparison(node, scope)
            case s.Compare("<", left, s.Minus()) if self._is_atom(left, scope):
                raise InputError("`<-` is not a connective", node.position, "put the condition first: `a -> b`")
            case s.Compare() | s.Within() | s.Approx():
                result = self.resolve_comparison(node, scope)
            case s.OneOf():
                result = self._resolve_one_of(node, scope)
            case s.Successor():
                result = self._resolve_successor(node, scope)
            case logic.Truth():
                result = node
            case _ if node is WILDCARD:
                result = logic.TRUE
            case s.Probability() | s.ExpectationNode():
                raise _make_mean_error(node)
            case _:
                shown, description = (written, "an individual") if isinstance(node, logic.Term) else (node, "a number")
                message = f"`{format_excerpt(shown)}` is {description}, but a formula is needed here"
                raise InputError(message, get_position(shown), "compare it with something")
        self.depth -= 1
        return result

    def resolve_optional(self, node: s.Expression | None, scope: Scope) -> s.Expression | None:
        return None if node is None else self.resolve_formula(node, scope)

    def _resolve_where(self, where: s.Expression | None, scope: Scope) -> s.Expression | None:
        resolved = self.resolve_optional(where, scope)
        if resolved is not None and not is_fixed(resolved):
            message = "`where` takes (in)equalities between variables and named individuals, but this varies by world"
            raise InputError(message, get_position(where), "make it the condition: `P(... | condition)`")
        return resolved

    def _resolve_successor(self, node: s.Successor, scope: Scope) -> s.Expression:
        if node.order not in self.signature.orders:
            fix = suggest_fix(node.order, self.signature.orders, f"add the line `order {format_name(node.order)}`")
            raise InputError(f"`{node.kind}[...]` needs an order, and `{node.order}` is not one", node.position, fix)
        sort = self.get_order_sort(s.Name(node.order, position=node.position), scope)
        distance = 1 if node.distance is None else self._resolve_positive_integer(node.distance, scope, "distance")
        left, right = (self.resolve_term(argument, scope, sort) for argument in node.arguments)
        period = self.signature.sorts[sort].size if node.kind == "circular" else None
        with self.bind_variables((s.Binder("z", sort, position=node.position),), scope) as ((between,), _):
            return make_successor(logic.Atom(node.order, (left, right)), between, distance, period)

    def _resolve_positive_integer(self, node: s.Expression, scope: Scope, role: str) -> int:
        number = self.resolve_number(node, scope)
        if self.unfold_node(node, scope)[0] is WILDCARD:  # a parameter, while its definition is checked on its own
            number = s.Number(Fraction(1))
        self.depth -= 1
        if not isinstance(number, s.Number) or number.value.denominator != 1 or number.value < 1:
            message = f"the {role} must be a positive integer constant, but is `{format_excerpt(node)}`"
            raise InputError(message, get_position(node))
        return int(number.value)

    def _resolve_quantified(self, node: s.Quantified, scope: Scope) -> s.Expression:
        with self.bind_variables(node.variables, scope) as (variables, inner):
            where, body = self.resolve_optional(node.where, inner), self.resolve_formula(node.body, inner)
        if where is not None:
            body = (
                s.Implies(where, body, position=node.position)
                if node.kind == "forall"
                else s.AndNode((where, body), position=node.position)
            )
        return s.Quantified(node.kind, variables, body, position=node.position)

    # Comparisons

    def _resolve_one_of(self, node: s.OneOf, scope: Scope) -> s.Expression:
        with self.multiply_copies(1 if self.classify_node(node.left, scope)[2] == "term" else len(node.options)):
            tests = [
                self.resolve_formula(s.Compare("=", node.left, option, position=node.position), scope)
                for option in node.options
            ]
        equalities = [x for x in tests if isinstance(x, logic.Equal) and isinstance(x.right, logic.Individual)]
        if len(equalities) < max(2, len(tests) - tests.count(logic.FALSE)):
            return s.OrNode(tuple(tests), position=node.position) if len(tests) > 1 else tests[0]
        rows = frozenset((x.right.index,) for x in equalities if isinstance(x.right, logic.Individual))
        return logic.Member((equalities[0].left,), rows)

    def resolve_comparison(self, node: s.Comparison, scope: Scope, allow_means: bool = False) -> s.Comparison:
        """Resolve a comparison of numbers, which with `allow_means` may contain P(...) and E(...)."""
        with self.multiply_copies(1 if isinstance(node, s.Compare) else 2):
            parts = [self.resolve_number(part, scope, allow_means, is_side=True) for part in get_children(node)]
        operator = node.operator if isinstance(node, s.Compare) else "="
        can_swap = not isinstance(node, s.Within) and is_fixed(parts[0])
        if can_swap and (isinstance(parts[1], s.Proportion) or not is_fixed(parts[1])):
            parts[:2], operator = (parts[1], parts[0]), _MIRRORED[operator]
        for index, part in enumerate(parts):
            if (
                isinstance(part, s.Proportion)
                and part.given is not None
                and (index or not all(map(is_fixed, parts[1:])))
            ):
                raise _make_proportion_error(part)
        if isinstance(node, s.Compare):
            return s.Compare(operator, parts[0], parts[1], position=node.position)
        if isinstance(node, s.Within):
            return s.Within(parts[0], parts[1], parts[2], position=node.position)
        return self._resolve_approx(node, parts)

    def _resolve_approx(self, node: s.Approx, parts: list[s.Expression]) -> s.Approx:
        default = self.signature.tolerance
        width = parts[2] if len(parts) > 2 else None if default is None else s.Number(default, position=node.position)
        if width is None and not self.signature.is_infinite:
            fix = "add a width, as in `~= 0.5 +- 0.05`, or a line `tolerance 0.05`, or pass --tolerance"
            raise InputError("`~=` needs a tolerance over a finite domain", node.position, fix)
        if width is not None and (not is_fixed(width) or (isinstance(width, s.Number) and width.value < 0)):
            raise InputError("a tolerance is a fixed number that is not negative", get_position(width))
        return s.Approx(parts[0], parts[1], width, node.index, position=node.position)

    # Numbers

    def resolve_number(
        self, node: s.Expression, scope: Scope, allow_means: bool = False, is_side: bool = False
    ) -> s.Expression:
        """Resolve a numeric expression. `allow_means` permits P and E; `is_side` marks an entire side of a
        comparison.
        """
        written = node
        node, scope = self.unfold_node(node, scope)
        result: s.Expression
        match node:
            case s.Number() | s.Placeholder():
                result = node
            case s.Add(parts) | s.Multiply(parts):
                with self.multiply_copies(2 if isinstance(node, s.Multiply) else 1):
                    numbers = tuple([self.resolve_number(part, scope, allow_means) for part in parts])
                result = fold_constants(type(node)(numbers, position=node.position))
            case s.Minus(body):
                result = fold_constants(s.Minus(self.resolve_number(body, scope, allow_means), position=node.position))
            case s.Divide(left, right):
                dividend, divisor = (self.resolve_number(part, scope, allow_means) for part in (left, right))
                result = fold_constants(s.Divide(dividend, divisor, position=node.position))
            case s.Modulo(left, right):
                modulus = s.Number(Fraction(self._resolve_positive_integer(right, scope, "modulus")))
                dividend = self.resolve_number(left, scope)
                result = s.Modulo(dividend, modulus, position=node.position)
                if isinstance(dividend, s.Number) and dividend.value.denominator == 1:
                    result = s.Number(dividend.value % modulus.value, position=node.position)
            case s.Reduction(kind):
                if not (allow_means and self.is_query):
                    message = f"`{kind}[...]` ranges over answers, so it stands only in a query, outside P and E"
                    raise InputError(message, node.position, MISSING_FUNCTIONS[kind.removeprefix("arg")])
                result = self._resolve_reduction(node, scope)
            case s.SumNode(variables, body, given) if allow_means and self.is_query and self.has_mean(body):
                result = self._resolve_reduction(
                    s.Reduction("sum", variables, (body,), given, position=node.position), scope
                )
            case s.Name("max" | "min" as kind, parts) if allow_means and self.is_reduction(node):
                result = self._resolve_reduction(s.Reduction(kind, (), parts, position=node.position), scope)
            case s.CountNode() | s.Proportion() | s.SumNode():
                if isinstance(node, s.Proportion) and node.given is not None and not is_side:
                    raise _make_proportion_error(node)
                result = self._resolve_aggregate(node, scope)
            case s.Probability() | s.ExpectationNode():
                if not allow_means:
                    raise _make_mean_error(node)
                result = self.resolve_mean(node, scope)
            case s.Name(text) if text in self.signature.tables:
                result = s.Lookup(
                    text, self.resolve_arguments(node, scope, self.signature.tables[text].sorts), position=node.position
                )
            case s.Name(text, arguments) if arguments and text not in self.signature.symbols:
                raise self.make_function_error(node)
            case s.Name() | logic.Variable() | logic.Individual() | logic.Apply():
                result = self._resolve_value(
                    self.resolve_term(node, scope), node if isinstance(node, s.Name) else written
                )
            case _:
                fix = "write `P(...)` for its probability, or `[...]` for 1 or 0"
                raise InputError(
                    f"`{format_excerpt(node)}` is a formula, but a number is needed here", get_position(node), fix
                )
        self.depth -= 1
        return result

    def _resolve_aggregate(self, node: s.Aggregate, scope: Scope) -> s.Expression:
        if self.copies > MAX_COPIES:
            message = (
                f"enclosing proportions, sets and products copy this {self.copies:,} times; the limit is {MAX_COPIES:,}"
            )
            raise IntractableError(message, node.position, "make an inner part a predicate, with a fact `p <-> ...`")
        times = 2 if isinstance(node, s.Proportion) and node.given is not None else 1
        with self.bind_variables(node.variables, scope) as (variables, inner), self.multiply_copies(times):
            body = (
                self.resolve_number(node.body, inner)
                if isinstance(node, s.SumNode)
                else self.resolve_formula(node.body, inner)
            )
            if isinstance(node, s.CountNode):
                return s.CountNode(variables, body, position=node.position)
            return type(node)(variables, body, self.resolve_optional(node.given, inner), position=node.position)

    def _resolve_reduction(self, node: s.Reduction, scope: Scope) -> s.Reduction:
        with self.bind_variables(node.variables, scope) as (variables, inner):
            parts = tuple([self.resolve_number(part, inner, allow_means=True) for part in node.parts])
            given = self.resolve_optional(node.given, inner)
        if given is not None and not is_fixed(given):
            message = f"the condition of `{node.kind}[...]` selects individuals, but this varies by world"
            raise InputError(message, get_position(node.given), "move it inside: `E(... | condition)`")
        return replace(node, variables=variables, parts=parts, given=given)

    def resolve_condition(self, node: s.Expression | None, scope: Scope) -> s.Expression | None:
        """Resolve what follows the `|` of a P, an E or a query. In a query, a conjunct may be `do(...)`."""
        if node is None or not self.is_query or self.signature.is_declared("do"):
            return self.resolve_optional(node, scope)
        node, scope = self.unfold_node(node, scope)
        result: s.Expression
        match node:
            case s.AndNode(parts):
                conjuncts = [self.resolve_condition(part, scope) or logic.TRUE for part in parts]
                result = s.AndNode(tuple(conjuncts), position=node.position)
            case s.Name("do", (_, *_)) if self.signature.is_causal or not self.declarations:
                result = self.resolve_intervention(node, scope)
            case _:
                result = self.resolve_formula(node, scope)
        self.depth -= 1
        return result

    def resolve_intervention(self, node: s.Name, scope: Scope) -> s.Intervention:
        if not self.signature.is_causal:
            message = "`do` replaces the mechanism of an item, and a base with no `cause` line has no mechanisms"
            raise InputError(message, node.position, "state the causal graph, as in `cause rain -> wet`")
        parts = [part for argument in node.arguments for part in get_conjuncts(self.resolve_formula(argument, scope))]
        for part in parts:
            item: s.Expression | None = part.body if isinstance(part, s.NotNode) else part
            if isinstance(part, logic.Equal):
                terms = [term for term in (part.left, part.right) if isinstance(term, logic.Apply)]
                item = terms[0] if len(terms) == 1 else None
            is_free = any(x in (self._free or {}).values() for x in walk_tree(part))
            # An equation is TRUE until its variable has a sort, and so is a parameter of an unused definition.
            is_pending = part == logic.TRUE and bool(self._unsorted or self.declarations)
            if is_free or not (is_item(item) or is_pending):
                message = "`do` takes ground literals and `term = value`, with a value of the term's domain"
                fix = (
                    "write `do(treated(Ann) and not smokes(Ann) and dose = 2)`; `? each x: ...` gives a row for each x"
                )
                raise InputError(message, node.position, fix)
        return s.Intervention(tuple(parts), position=node.position)

    def resolve_mean(self, node: s.Mean, scope: Scope) -> s.Mean:
        with self.collect_free_variables() as free:
            body = (
                self.resolve_formula(node.body, scope)
                if isinstance(node, s.Probability)
                else self.resolve_number(node.body, scope)
            )
            given = self.resolve_condition(node.given, scope)
        return type(node)(body, given, tuple(free.values()), position=node.position)


def is_item(node: s.Expression | None) -> bool:
    """Return whether the resolved `node` is a random variable: an atom or a function term with no nested term."""
    return isinstance(node, (logic.Atom, logic.Apply)) and not any(isinstance(x, logic.Apply) for x in node.arguments)


def _make_mean_error(node: s.Mean) -> InputError:
    message = "P(...) and E(...) describe the distribution, so they cannot stand inside a formula, a sum or each other"
    return InputError(
        message, node.position, "inside one world use `prop[x](f)` or `[f]`; for a total, `E(count[x](f))`"
    )


def _make_proportion_error(node: s.Proportion) -> InputError:
    fix = "compare it alone, or write out the counts: `count[x](f and g)` and `count[x](g)`"
    return InputError("a proportion with a `|` may only be compared with a number", node.position, fix)
