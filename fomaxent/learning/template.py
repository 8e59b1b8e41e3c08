"""Finds the `?` placeholders of a template, and rewrites the statements that contain them."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from fomaxent.core import logic
from fomaxent.core.errors import InputError, Position
from fomaxent.core.fresh_names import make_fresh_names
from fomaxent.language import CheckedBase, syntax, traversal, unparse_node
from fomaxent.language.declarations import make_individual
from fomaxent.language.limits import MAX_EXPANSION
from fomaxent.language.signature import get_reserved_names
from fomaxent.language.syntax import Expression, Statement
from fomaxent.lowering import lower_formula

Statistic = syntax.Probability | syntax.ExpectationNode | syntax.Proportion


@dataclass(frozen=True)
class OpenStatistic:
    """One comparison of a statistic with `?`."""

    comparison: syntax.Compare | syntax.Approx | syntax.Within
    row_binders: tuple[syntax.Binder, ...] = ()  # the variables of a `forall` over the rows' own sort

    @property
    def statistic(self) -> Statistic:
        assert isinstance(self.comparison.left, Statistic)
        return self.comparison.left

    def build_query(self, base: CheckedBase) -> syntax.Query:
        """The statistic as a resolved query, in which the row's individual is a free variable."""
        statistic = self.statistic
        binders = [*self.row_binders, *(statistic.variables if isinstance(statistic, syntax.Proportion) else ())]
        if isinstance(statistic, syntax.Proportion):
            statistic = syntax.Probability(statistic.body, statistic.given)
        return base.resolve_query(
            unparse_node(traversal.substitute_names(statistic, _rename_binders(base, statistic, binders)))
        )

    def fill_value(self, value: Fraction, interval: tuple[Fraction, Fraction] | None, case_count: int) -> Expression:
        comparison = self.comparison
        if interval is None:
            assert not isinstance(comparison, syntax.Within)
            as_counts = 10**6 % value.denominator != 0 and case_count % value.denominator == 0
            exact = syntax.Number(value, f"{value * case_count}/{case_count}" if as_counts else "")
            result: Expression = replace(comparison, right=exact)
        elif isinstance(comparison, syntax.Compare) and comparison.operator != "=":
            result = replace(comparison, right=syntax.Number(interval[comparison.operator == "<="]))
        else:
            result = syntax.Within(comparison.left, *map(syntax.Number, interval))
        return syntax.Quantified("forall", self.row_binders, result) if self.row_binders else result


def find_placeholders(node: Statement | Expression) -> list[syntax.Placeholder]:
    return [part for part in traversal.walk_tree(node) if isinstance(part, syntax.Placeholder)]


def split_statistics(
    base: CheckedBase, body: Expression, case_sorts: Collection[str], position: Position | None
) -> Iterator[OpenStatistic | Expression]:
    """Yield the conjuncts of `body`, with `forall` grounded over every sort except `case_sorts`. Some may have no
    `?`.
    """
    match body:
        case _ if not find_placeholders(body):
            yield body
        case syntax.AndNode(parts):
            for part in parts:
                yield from split_statistics(base, part, case_sorts, position)
        case syntax.Quantified("forall"):
            yield from _ground_forall(base, body, case_sorts, position)
        case (
            syntax.Compare("=" | "<=" | ">=", left, syntax.Placeholder())
            | syntax.Approx(left, syntax.Placeholder())
            | syntax.Within(left, syntax.Placeholder(), syntax.Placeholder())
        ) if isinstance(left, Statistic) and len(find_placeholders(body)) == 1 + isinstance(body, syntax.Within):
            yield OpenStatistic(body)
        case _:
            fix = "write it as P(a | b) = ?, E(t | b) = ? or prop[x](a | b) ~= ?"
            raise InputError("this ? is not the value of one statistic", find_placeholders(body)[0].position, fix)


def _ground_forall(
    base: CheckedBase, rule: syntax.Quantified, case_sorts: Collection[str], position: Position | None
) -> Iterator[OpenStatistic | Expression]:
    # The checker knows each variable's sort, and tells it for a query.
    statistics = [node for node in traversal.walk_tree(rule.body) if isinstance(node, Statistic)]
    bodies = [syntax.Probability(s.body, s.given) if isinstance(s, syntax.Proportion) else s for s in statistics]
    probe = syntax.Query(syntax.Add((*bodies, make_individual("0"))), None, rule.variables, rule.where)
    sorts = [
        base.signature.sorts[str(v.sort)] for v in base.resolve_query(unparse_node(probe).removeprefix("? ")).variables
    ]
    own = tuple(
        syntax.Binder(v.name, v.sort) for v, s in zip(rule.variables, sorts, strict=True) if s.name in case_sorts
    )
    others = {v.name: s for v, s in zip(rule.variables, sorts, strict=True) if s.name not in case_sorts}
    if (own and rule.where is not None) or any(len(s.names) != s.size for s in others.values()):
        fix = "quantify over domains of listed values, and put `where` only on those"
        raise InputError("this line cannot be written out as one statistic for each value", position, fix)
    for count, names in enumerate(itertools.product(*(s.names for s in others.values()))):
        if count == MAX_EXPANSION:
            raise InputError(f"this line stands for more than {MAX_EXPANSION:,} statistics", position)
        values = dict(zip(others, map(make_individual, names), strict=True))
        if rule.where is None or _is_true(base, traversal.substitute_names(rule.where, values)):
            for part in split_statistics(base, traversal.substitute_names(rule.body, values), case_sorts, position):
                if isinstance(part, OpenStatistic):
                    yield replace(part, row_binders=own + part.row_binders)
                else:
                    yield syntax.Quantified("forall", own, part) if own else part


def _is_true(base: CheckedBase, formula: Expression) -> bool:
    return lower_formula(base, base.resolve_formula(unparse_node(formula))) == logic.TRUE


def _rename_binders(base: CheckedBase, node: Expression, binders: Sequence[Any]) -> dict[str, Expression]:
    """Map each of `binders` with a long name to a fresh one-letter name, which a free variable must have."""
    taken = {part.text for part in traversal.walk_tree(node) if isinstance(part, syntax.Name)}
    taken |= get_reserved_names(base.signature)
    long = [binder.name for binder in binders if not re.fullmatch(r"[a-z]\d*", binder.name)]
    return dict(zip(long, map(syntax.Name, make_fresh_names(len(long), taken)), strict=True))


def replace_statements(text: str, statements: Sequence[Statement], lines_by_index: Mapping[int, Sequence[str]]) -> str:
    """Return `text` with the statements at the keys of `lines_by_index` replaced. Comments and other lines are kept."""
    lines = re.split(r"\r\n|\r|\n", text.rstrip())
    starts = [statement.position.line - 1 for statement in statements if statement.position] + [len(lines)]
    for number in sorted(lines_by_index, reverse=True):
        start, end = starts[number], starts[number + 1]
        while end > start + 1 and lines[end - 1].lstrip()[:1] in ("", "#"):
            end -= 1
        comments = (re.match(r'(?:[^"#]|"(?:[^"\\]|\\.)*")*(#.*)', line) for line in lines[start:end])
        lines[start:end] = [*(comment[1] for comment in comments if comment), *lines_by_index[number]]
    return "\n".join(lines) + "\n"
