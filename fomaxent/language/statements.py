"""Name resolution of the statements that are not queries."""

from dataclasses import replace
from fractions import Fraction

from fomaxent.core import logic
from fomaxent.core.errors import InputError
from fomaxent.language import syntax as s
from fomaxent.language.beliefs import BeliefResolver
from fomaxent.language.diagnostics import GROUND_PARTS_FIX, USAGE_HINTS
from fomaxent.language.expressions import is_item
from fomaxent.language.orders import make_order_axioms
from fomaxent.language.printer import format_excerpt, format_number
from fomaxent.language.scopes import TOP_SCOPE, WILDCARD, Scope
from fomaxent.language.traversal import collect_symbols, get_position, is_fixed


class StatementResolver(BeliefResolver):
    def resolve_fact(self, statement: s.FactStatement | s.Observe) -> s.FactStatement | s.Observe:
        if isinstance(statement, s.Observe) and self.has_mean(statement.body):
            raise InputError("only a formula can be observed", statement.position, "state a belief without `observe`")
        return type(statement)(
            self.run_to_fixpoint(lambda: self.resolve_formula(statement.body, TOP_SCOPE), statement.position),
            position=statement.position,
        )

    def resolve_order(self, statement: s.Order) -> s.FactStatement:
        name = statement.predicate
        sort = self.run_to_fixpoint(lambda: self.get_order_sort(name, TOP_SCOPE), statement.position)
        return s.FactStatement(make_order_axioms(name.text, sort), position=statement.position)

    def check_definition(self, statement: s.Define) -> None:
        """Check a definition on its own, so that a mistake shows even if it is not used."""
        names = {parameter.name: (WILDCARD, TOP_SCOPE) for parameter in statement.parameters}
        if len(names) < len(statement.parameters):
            raise InputError("two parameters have the same name", statement.position, "rename one")

        def resolve_once() -> None:
            body, scope, kind = self.classify_node(statement.body, Scope(names, (statement.name,)))
            if isinstance(body, s.Name) and not body.arguments:
                return  # only its use says whether it is a proposition or an individual
            if kind == "term":
                self.resolve_term(body, scope)
            elif kind == "number":
                self.resolve_number(body, scope, allow_means=True, is_side=True)
            elif self.has_mean(body):
                list(
                    self._split_beliefs(
                        body, scope, s.BeliefStatement(logic.TRUE, position=statement.position), is_checked=False
                    )
                )
            else:
                self.resolve_formula(body, scope)

        self.is_query = True  # each use is checked again, in its own context
        self.run_to_fixpoint(resolve_once, statement.position, strict=False)
        self.is_query = False

    def resolve_weight(self, statement: s.WeightStatement) -> list[s.WeightStatement | s.FactStatement]:
        """Return the weight and, for `weight log(t)`, the fact that rules out the groundings where `t` is 0."""
        position = statement.position

        def resolve_once() -> s.WeightStatement:
            with self.collect_free_variables() as free:
                value, body = (
                    self._resolve_weight_value(statement.value),
                    self.resolve_formula(statement.body, TOP_SCOPE),
                )
            return s.WeightStatement(value, body, tuple(free.values()), position=position)

        weight = self.run_to_fixpoint(resolve_once, position)
        if not is_fixed(weight.value):
            raise InputError("a weight is a fixed number, but this varies by world", get_position(weight.value))
        factor = weight.value.body if isinstance(weight.value, s.Logarithm) else None
        if factor is None or (isinstance(factor, s.Number) and factor.value):
            return [weight]
        is_zero = s.Compare("=", factor, s.Number(Fraction(0)), position=position)
        rule: s.Expression = s.Implies(is_zero, s.NotNode(weight.body), position=position)
        if weight.variables:
            rule = s.Quantified("forall", weight.variables, rule, position=position)
        return [weight, s.FactStatement(rule, position=position)]

    def _resolve_weight_value(self, node: s.Expression) -> s.Expression:
        if not isinstance(node, s.Name) or node.text != "log" or self.signature.is_declared("log"):
            return self.resolve_number(node, TOP_SCOPE)
        self.check_arity(node, 1)
        return s.Logarithm(self.resolve_number(node.arguments[0], TOP_SCOPE), position=node.position)

    def resolve_propensity(self, statement: s.PropensityStatement) -> s.PropensityStatement:
        fix, position = USAGE_HINTS["propensity"], statement.position

        def resolve_once() -> s.PropensityStatement:
            with self.collect_free_variables() as free:
                body = self._resolve_item(statement.body, TOP_SCOPE, fix)
                given = self.resolve_optional(statement.given, TOP_SCOPE)
            return replace(statement, body=body, given=given, variables=tuple(free.values()))

        resolved = self.run_to_fixpoint(resolve_once, position)
        assert isinstance(resolved.body, (logic.Atom, logic.Apply))
        symbol, text = resolved.body.symbol, format_excerpt(statement.body)
        if extra := [variable.name for variable in resolved.variables if variable not in resolved.body.arguments]:
            message = f"the variable `{extra[0]}` is in the condition, but not in `{text}`"
            raise InputError(message, position, "bind it with `exists` or `forall`")
        if not resolved.variables:
            raise InputError(f"`{text}` has no variable, so no individuals share its rate", position, fix)
        if resolved.given is not None and symbol in collect_symbols(resolved.given):
            raise InputError(f"the condition of a propensity of `{symbol}` cannot mention `{symbol}`", position)
        if resolved.strength is not None and resolved.strength.value <= 0:
            message = f"`strength` must be positive, but is {format_number(resolved.strength.value)}"
            raise InputError(message, resolved.strength.position)
        return resolved

    def resolve_independent(self, statement: s.Independent) -> s.Independent:
        def resolve_once() -> s.Independent:
            with self.bind_variables(statement.variables, TOP_SCOPE) as (variables, scope):
                where = self._resolve_where(statement.where, scope)
                parts: dict[s.Expression, None] = {}
                for written in statement.parts:
                    with self.collect_free_variables() as free:
                        part = self._resolve_item(written, scope, GROUND_PARTS_FIX)
                    text, position = format_excerpt(written), get_position(written)
                    if free:
                        raise InputError(f"`{text}` is not a proposition or a constant", position, GROUND_PARTS_FIX)
                    if part in parts:
                        raise InputError(f"`{text}` is listed twice", position, "remove one")
                    parts[part] = None
            return s.Independent(tuple(parts), variables, where, position=statement.position)

        resolved = self.run_to_fixpoint(resolve_once, statement.position)
        if len(resolved.parts) < 2:
            raise InputError(
                "`independent` needs two or more names", statement.position, "write `independent car, pick`"
            )
        return resolved

    def resolve_cause(self, statement: s.Cause) -> s.Cause:
        fix = "list propositions, constants, atoms and function terms whose arguments are variables or individuals"

        def resolve_once() -> s.Cause:
            with (
                self.collect_free_variables() as free,
                self.bind_variables(statement.variables, TOP_SCOPE) as (variables, scope),
            ):
                where = self._resolve_where(statement.where, scope)
                causes, effects = (
                    tuple([self._resolve_item(item, scope, fix) for item in items])
                    for items in (statement.causes, statement.effects)
                )
            return s.Cause(causes, effects, (*variables, *free.values()), where, position=statement.position)

        return self.run_to_fixpoint(resolve_once, statement.position)

    def _resolve_item(self, written: s.Expression, outer: Scope, fix: str) -> s.Expression:
        node, scope, kind = self.classify_node(written, outer)
        is_term = kind == "term" and not self._is_unknown(node)
        symbol = self.signature.symbols.get(node.text) if isinstance(node, s.Name) and not node.arguments else None
        item = None
        if not (symbol and symbol.arguments):
            item = self.resolve_term(node, scope) if is_term else self.resolve_formula(written, outer)
        if item is None or not is_item(item):
            message = f"`{format_excerpt(written)}` is not a proposition or a constant"
            raise InputError(message, get_position(written), fix)
        return item
