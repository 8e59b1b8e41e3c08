"""Writes a resolved belief back as statements with new numbers."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.fresh_names import extend_name
from fomaxent.core.logic import Individual, Variable
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.declarations import make_individual
from fomaxent.language.signature import build_vocabulary
from fomaxent.language.traversal import map_children
from fomaxent.lowering.expressions import get_bounds
from fomaxent.lowering.symmetry import TRIVIAL_ORBIT, TupleOrbit
from fomaxent.lowering.syntax_conversion import to_resolved, to_syntax

_MAX_TABLE_PADDING = 4  # entries for each instance, beyond which each instance gets a line instead


class Ratio(NamedTuple):
    """A number as a quotient of decimals, which a conditional probability needs to be both exact and readable."""

    numerator: Fraction
    denominator: Fraction = Fraction(1)

    def to_expression(self) -> s.Expression:
        numerator = s.Number(self.numerator)
        return numerator if self.denominator == 1 else s.Divide(numerator, s.Number(self.denominator))


class NewBounds(NamedTuple):
    low: Ratio
    high: Ratio
    move: float


class BeliefWriter:
    """Converts the resolved beliefs of `base` to written statements."""

    def __init__(self, base: CheckedBase) -> None:
        self._signature, self._vocabulary = base.signature, build_vocabulary(base.signature)
        names = (name for sort in base.signature.sorts.values() for name in sort.names)
        self._used_names = {*base.signature.symbols, *base.signature.definitions, *base.signature.tables, *names}

    def _convert_node(self, node: Any, values: Mapping[Variable, logic.Term]) -> Any:
        if isinstance(node, s.TermValue):
            return self._convert_node(node.term, values)
        if isinstance(node, Variable):
            return to_syntax(self._vocabulary, values.get(node, node))
        if isinstance(node, s.Lookup | logic.Apply):
            name = node.table if isinstance(node, s.Lookup) else node.symbol
            return s.Name(name, tuple(self._convert_node(term, values) for term in node.arguments))
        if not isinstance(node, s.Node):
            substitution: dict[logic.Term, logic.Term] = dict(values.items())
            return to_syntax(self._vocabulary, logic.substitute_terms(node, substitution))
        written: Any = map_children(node, lambda child: self._convert_node(child, values))
        if not hasattr(written, "variables"):
            return written
        if isinstance(written, s.Probability | s.ExpectationNode):
            return replace(written, variables=())
        return replace(
            written, variables=tuple(s.Binder(self._convert_node(v, {}).text, v.sort) for v in written.variables)
        )

    def write_belief(
        self,
        belief: s.BeliefStatement,
        low: s.Expression | None = None,
        high: s.Expression | None = None,
        orbit: TupleOrbit | None = None,
    ) -> s.BeliefStatement:
        """Return `belief`, or only its instances in `orbit`, with the resolved bounds `low` and `high` where given."""
        body = belief.body
        assert isinstance(body, s.Compare | s.Within | s.Approx)
        low, high = (new or old for new, old in zip((low, high), get_bounds(body), strict=True))
        if isinstance(body, s.Compare):
            body = replace(body, right=(high if body.operator == "<=" else low) or body.right)
        elif low is not None and high is not None and (low, high) != get_bounds(body):
            body = s.Within(body.left, low, high)
        variables, where = belief.variables, belief.where
        if orbit is not None:
            variables, where = orbit.variables, to_resolved(orbit.guard)
        guard = None if where == logic.TRUE else where
        whole = s.Quantified("forall", variables, body, guard) if variables else body
        return s.BeliefStatement(self._convert_node(whole, orbit.values if orbit else {}), position=belief.position)

    def write_family(self, belief: s.BeliefStatement, bounds: Mapping[int, NewBounds]) -> Iterator[s.Statement]:
        """Yield `belief` with `bounds`, which are by flat instance index: as tables, or as a line for each."""
        sorts = [self._signature.sorts[variable.sort] for variable in belief.variables]
        if unnamed := [sort.name for sort in sorts if len(sort.names) != sort.size]:
            raise DeclinedError(f"a table of repaired numbers needs a name for each of `{unnamed[0]}`", belief.position)
        shape, body = [len(sort.names) for sort in sorts], belief.body
        assert isinstance(body, s.Compare | s.Within | s.Approx)
        if not sorts or math.prod(shape) > _MAX_TABLE_PADDING * len(bounds):
            for index, (low, high, _) in bounds.items():
                row = zip(belief.variables, np.unravel_index(index, shape) if sorts else (), strict=True)
                orbit = TRIVIAL_ORBIT._replace(values={v: Individual(v.sort, int(i)) for v, i in row})
                yield self.write_belief(belief, low.to_expression(), high.to_expression(), orbit)
            return
        keys = list(itertools.product(*([make_individual(name) for name in sort.names] for sort in sorts)))
        padding, expressions = NewBounds(Ratio(Fraction(0)), Ratio(Fraction(0)), 0), []
        sides = [0, 1] if not isinstance(body, s.Compare) else [int(body.operator == "<=")]
        for side in sides:
            ratios: list[Any] = [bounds.get(index, padding)[side] for index in range(len(keys))]
            lookups = []
            for part, prefix in enumerate(["repaired", "condition"][: 1 + any(x.denominator != 1 for x in ratios)]):
                name = self._make_name(f"{prefix}{('_low', '_high')[side] * (len(sides) - 1)}", belief)
                entries = tuple(zip(keys, (s.Number(ratio[part]) for ratio in ratios), strict=True))
                yield s.TableStatement(name, tuple(sort.name for sort in sorts), entries, position=belief.position)
                lookups.append(s.Lookup(name, belief.variables))
            expressions.append(s.Divide(*lookups) if len(lookups) > 1 else lookups[0])
        yield self.write_belief(belief, expressions[0], expressions[-1])

    def _make_name(self, prefix: str, belief: s.BeliefStatement) -> str:
        name = extend_name(f"{prefix}_{belief.position.line if belief.position else 0}", self._used_names)
        self._used_names.add(name)
        return name
