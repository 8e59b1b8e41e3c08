"""Resolves a belief into comparisons, each of which must be linear in probabilities and expectations."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from fomaxent.core import logic
from fomaxent.core.errors import InputError, Position
from fomaxent.language import syntax as s
from fomaxent.language.expressions import ExpressionResolver
from fomaxent.language.printer import format_number
from fomaxent.language.scopes import TOP_SCOPE, Scope
from fomaxent.language.traversal import get_children, get_position, is_fixed


class BeliefResolver(ExpressionResolver):
    def resolve_beliefs(self, statement: s.BeliefStatement | s.FactStatement) -> list[s.BeliefStatement]:
        outer = s.BeliefStatement(logic.TRUE, position=statement.position)
        return self.run_to_fixpoint(
            lambda: list(self._split_beliefs(statement.body, TOP_SCOPE, outer)), statement.position
        )

    def _split_beliefs(
        self, node: s.Expression, scope: Scope, outer: s.BeliefStatement, is_checked: bool = True
    ) -> Iterator[s.BeliefStatement]:
        """One belief for each comparison. `outer` holds the variables and restrictions of the enclosing `forall`s."""
        written = node
        node, scope = self.unfold_node(node, scope)
        if isinstance(node, s.AndNode):
            for part in node.parts:
                yield from self._split_beliefs(part, scope, outer, is_checked)
        elif isinstance(node, s.Quantified) and node.kind == "forall":
            with self.bind_variables(node.variables, scope) as (variables, inner):
                where = self._resolve_where(node.where, inner)
                if outer.where is not None:
                    where = outer.where if where is None else s.AndNode((outer.where, where))
                inside = replace(outer, variables=outer.variables + variables, where=where)
                yield from self._split_beliefs(node.body, inner, inside, is_checked)
        elif isinstance(node, s.Comparison):
            comparison = self.resolve_comparison(node, scope, allow_means=True)
            if is_checked:
                _check_belief(comparison)
            yield s.BeliefStatement(comparison, outer.variables, outer.where, position=outer.position)
        else:
            raise self._make_belief_error(node if isinstance(node, s.Node) else written, outer)
        self.depth -= 1

    def _make_belief_error(self, node: s.Expression, outer: s.BeliefStatement) -> InputError:
        position = get_position(node) or outer.position
        if not self.has_mean(node):
            return _make_mixture_error(position)
        if isinstance(node, s.Implies) and isinstance(node.right, s.Number):
            return InputError("`=>` is an implication", position, "for `at least`, write `>=`")
        if isinstance(node, s.Implies):
            fix = "put the condition inside: `P(flies(x) | bird(x)) = 0.9`"
            return InputError("a belief cannot depend on a condition by `->`", position, fix)
        if isinstance(node, (s.OrNode, s.NotNode, s.IffNode, s.Quantified, s.OneOf)):
            message = "beliefs are joined only by `and` and `forall`: with alternatives there may be no one best model"
            return InputError(message, position, "state one interval, or put the connective inside P(...)")
        if isinstance(node, s.Name):
            return InputError(f"a probability cannot be an argument of `{node.text}`", position)
        return InputError(
            "this compares nothing, so it is no belief", position, "add `= 0.5`; to ask it, start with `?`"
        )


def _make_mixture_error(position: Position | None) -> InputError:
    return InputError("a fact and a belief cannot share a statement", position, "put the fact on a line of its own")


def collect_means(node: s.Expression) -> list[s.Mean]:
    """Return the P and E terms of the arithmetic `node`. Raise InputError if any other operand varies by world."""
    if isinstance(node, s.Mean):
        return [node]
    if isinstance(node, (s.ArithmeticNode, s.Reduction)):
        return [mean for part in get_children(node) for mean in collect_means(part)]
    if not is_fixed(node):
        raise InputError(
            "this varies by world, so it cannot stand beside P(...) or E(...)", get_position(node), "put it in `E(...)`"
        )
    return []


def _check_linear(node: s.Expression) -> None:
    if not isinstance(node, s.ArithmeticNode):
        return
    varying = [part for part in get_children(node) if collect_means(part)]
    if isinstance(node, s.Multiply) and len(varying) > 1:
        fix = "replace all factors but one by their numbers: "
        fix += "a and b are independent if `P(a) = 0.3 and P(a and b) = 0.3 * P(b)`"
        raise InputError(
            "a product of probabilities is not linear, so there may be no one best model", node.position, fix
        )
    if isinstance(node, s.Divide) and collect_means(node.right):
        fix = "multiply both sides by the divisor; for `P(a and b) / P(b)`, write `P(a | b)`"
        raise InputError("a belief cannot divide by a probability", node.position, fix)
    for part in varying:
        _check_linear(part)


def _check_belief(node: s.Comparison) -> None:
    sides = get_children(node)
    means = [mean for side in sides for mean in collect_means(side)]
    if not means:
        raise _make_mixture_error(node.position)
    if isinstance(node, s.Compare) and node.operator in ("<", ">", "!="):
        message = f"a belief cannot use `{node.operator}`: the best model could lie on the very value that it excludes"
        raise InputError(message, node.position, "write `<=` or `>=`")
    for side in sides:
        _check_linear(side)
    for mean in means:
        if mean.given is not None and (len(means) > 1 or mean is not node.left):
            message = "a P or E with a `|` may only be compared with a number, alone on its side"
            if all(other.given == mean.given for other in means):
                fix = "multiply through by the condition: for `P(a | c) = P(b | c)`, write `P(a and c) = P(b and c)`"
            else:
                message += ": with different conditions the belief is not linear"
                fix = "compare each with a number: a and b are independent if `P(a | b) = 0.3 and P(a) = 0.3`"
            raise InputError(message, mean.position, fix)
    if isinstance(node.left, s.Probability):
        for side in sides[1:2] if isinstance(node, s.Approx) else sides[1:]:
            if isinstance(side, s.Number):
                check_probability(side.value, side.position)
    low, high = (node.low, node.high) if isinstance(node, s.Within) else (None, None)
    if isinstance(low, s.Number) and isinstance(high, s.Number) and low.value > high.value:
        raise InputError("this interval is empty", low.position, "put the smaller number first")


def check_probability(value: Fraction, position: Position | None) -> None:
    if not 0 <= value.numerator <= value.denominator:
        text = format_number(value)[:40]
        raise InputError(
            f"a probability lies between 0 and 1, but this is {text}",
            position,
            f"for a percentage, write `{text}%`" if 1 < value <= 100 and "/" not in text else None,
        )
