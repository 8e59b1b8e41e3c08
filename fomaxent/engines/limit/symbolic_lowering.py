"""Lowers a knowledge base with infinite sorts, keeping the size N and the tolerances τ as symbols.

Each infinite sort gets a placeholder size S, and a lowered count over it means S times a *proportion* of the sort.
Proportions and probabilities then need no correction, and an absolute count is multiplied by N / S. N and τ are encoded
as marker propositions: a term whose body has a marker as a conjunct is multiplied by that symbol.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from fomaxent.core import logic
from fomaxent.core.logic import Atom, Count, Variable
from fomaxent.core.problem import Constraint, Problem
from fomaxent.core.question import Question
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.signature import UNNAMED
from fomaxent.language.traversal import get_children, list_bound_variables, map_children, walk_tree
from fomaxent.lowering import lower_base, lower_query
from fomaxent.lowering.beliefs import lower_belief
from fomaxent.lowering.count_algebra import scale_terms
from fomaxent.lowering.expressions import Lowerer
from fomaxent.lowering.independence import generalize_statistics
from fomaxent.lowering.symmetry import partition_sort

# A user's identifier cannot contain a newline.
SIZE = Atom("\nsize")
UNROUNDED = Atom("\none")  # prevents the lowering from rounding a bound to an integer
_TOLERANCE = "\ntolerance "
_UNNAMED_COUNT = 8  # unnamed individuals in a placeholder sort
_MAX_INSTANCES = 5000
ALL_PAIRS = (("x, y", UNNAMED),)  # the `instance` of a belief that holds of each pair with an unnamed individual


def is_marker(symbol: str) -> bool:
    return symbol.startswith("\n")


def parse_tolerance_index(symbol: str) -> int | None:
    return int(symbol.removeprefix(_TOLERANCE)) if symbol.startswith(_TOLERANCE) else None


def find_tolerance(count: Count) -> int | None:
    """Return the index of the tolerance that multiplies `count`, if any."""
    atoms = (part for part in logic.get_conjuncts(count.body) if isinstance(part, Atom))
    return next(filter(None, (parse_tolerance_index(atom.symbol) for atom in atoms)), None)


def get_size_power(count: Count) -> int:
    """Return the power of N that multiplies `count`."""
    return logic.get_conjuncts(count.body).count(SIZE)


class SymbolicLowering:
    """A knowledge base lowered to `problem`. Tolerances are numbered in order of occurrence, a query's after the
    base's.
    """

    def __init__(self, base: CheckedBase) -> None:
        sorts = base.signature.sorts
        self.infinite = base.signature.infinite_sorts
        for line in base.statements:
            if isinstance(line, s.Order) and base.signature.symbols[line.predicate.text].arguments[0] in self.infinite:
                message = f"`{line.predicate.text}` orders an infinite domain, but `order` needs a finite one"
                raise make_refusal(message, line.position)
        sized = {
            name: replace(sort, size=sort.size or len(sort.names) + _UNNAMED_COUNT) for name, sort in sorts.items()
        }
        self._base = base = generalize_statistics(replace(base, signature=replace(base.signature, sorts=sized)))
        self._tolerances = 0
        self._shared: dict[int | None, Atom] = {}  # the marker of each index in `~=[index]`
        beliefs = [statement for statement in base.resolved if isinstance(statement, s.BeliefStatement)]
        self.uniform_sources = frozenset(x.position for x in beliefs if x.variables) - {
            x.position for x in beliefs if not self._is_uniform(x)
        }
        others = tuple(self._rewrite_node(x) for x in base.resolved if not isinstance(x, s.BeliefStatement))
        # `independent` reads the stated beliefs, which are then lowered again with their tolerances.
        stated = [x for x in beliefs if not any(isinstance(y, s.Approx) and y.width is None for y in walk_tree(x))]
        needed = stated if any(isinstance(x, s.Independent) for x in others) else []
        named = [logic.Individual(name, index) for name in self.infinite for index in range(len(sorts[name].names))]
        problem = lower_base(replace(self._base, resolved=(*others, *needed)), named, lists_joint_values=True)
        again = {belief.position for belief in needed}
        constraints = [c for c in problem.constraints if c.source not in again]
        constraints += [c for belief in beliefs for c in self._lower_belief(belief)]
        self.problem: Problem = replace(problem, constraints=tuple(constraints))
        self._own_tolerances = self._tolerances, dict(self._shared)

    def lower_question(self, query: s.Query) -> Question:
        self._tolerances, self._shared = self._own_tolerances[0], dict(self._own_tolerances[1])
        self._require_constant(query.body)
        if len(query.variables) > _UNNAMED_COUNT:
            raise make_refusal(
                f"`each` has {len(query.variables)} variables; the limit is {_UNNAMED_COUNT}", query.position
            )
        return lower_query(self._base, self._rewrite_node(query))

    def lower_formula(self, node: s.Expression | None) -> logic.Formula:
        """Lower `node`, a part of a statement, with fresh tolerances."""
        return Lowerer(self._base.signature, getattr(node, "position", None)).lower_formula(
            node and self._rewrite_node(node), {}
        )

    def _is_uniform(self, belief: s.BeliefStatement) -> bool:
        """Return whether `belief` says the same of every individual of an infinite sort."""
        sorts = self._base.signature.get_sort
        return not any(
            isinstance(x, logic.Member | s.Lookup)
            or (isinstance(x, logic.Individual | logic.Apply) and sorts(x).name in self.infinite)
            for x in walk_tree(belief)
        )

    def _pool_pairs(self, belief: s.BeliefStatement, pair: Sequence[Variable]) -> s.BeliefStatement:
        """Return the rate that `belief` implies, by averaging over its instances for the variables `pair`."""
        mean, *bounds = get_children(belief.body)
        distinct = [s.NotNode(logic.Equal(*variables)) for variables in (pair, pair[::-1])] if len(pair) == 2 else []
        if not (
            distinct
            and isinstance(belief.body, s.Comparison)
            and belief.where in (None, *distinct)
            and isinstance(mean, s.Probability)
            and not mean.variables
            and all(isinstance(bound, s.Number) for bound in bounds)
            and self._is_uniform(belief)
        ):
            raise make_refusal(
                f"this belief has {len(pair)} `forall` variables over infinite domains; the limit is 1, or 2 for one "
                "probability that is compared with a number and names no individual",
                belief.position,
            )
        conditions = tuple(x for x in (mean.given, belief.where) if x is not None)
        rate = replace(mean, variables=tuple(pair), given=s.AndNode(conditions) if conditions else None)
        variables = tuple(v for v in belief.variables if v not in pair)
        return replace(belief, body=replace(belief.body, left=rate), variables=variables, where=None)

    def _lower_belief(self, belief: s.BeliefStatement, tolerance: Atom | None = None) -> Iterator[Constraint]:
        self._require_constant(belief.body)
        infinite_binders = [v for v in belief.variables if v.sort in self.infinite]
        body, sides = belief.body, [belief.body]
        if isinstance(body, s.Approx) and body.width is None:
            tolerance = tolerance or self._make_tolerance_marker(body.index)
            sides = [s.Compare(side, body.left, body.right, position=body.position) for side in ("<=", ">=")]
        if is_pairwise := len(infinite_binders) > 1:  # only the pairs of named individuals are then listed
            pooled = self._lower_belief(self._pool_pairs(belief, infinite_binders), tolerance)
            yield from (replace(c, instance=ALL_PAIRS) for c in pooled)
        classes = {}
        for name in {variable.sort for variable in belief.variables}:
            sort = self._base.signature.sorts[name]
            instance_count = len(sort.names) if name in self.infinite else sort.size or 0
            if (total := instance_count ** (1 + is_pairwise)) > _MAX_INSTANCES:
                raise make_refusal(
                    f"this belief has {total:,} instances; the limit is {_MAX_INSTANCES:,}", belief.position
                )
            classes[name] = partition_sort(sort, {index: index for index in range(instance_count)})
            classes[name] = classes[name][: instance_count if is_pairwise else None]
        sides = [map_children(side, self._rewrite_node) for side in sides]
        for side in sides:
            for c in lower_belief(Lowerer(self._base.signature, belief.position), replace(belief, body=side), classes):
                terms = c.terms
                if tolerance is not None:
                    widened = ((k, Count(n.variables, logic.make_and((n.body, tolerance)))) for k, n in c.slope)
                    terms += scale_terms(1 if c.side == "upper" else -1, widened)
                if infinite_binders and dict(c.instance or ())[infinite_binders[0].name] == UNNAMED:
                    # The instances were averaged over the placeholder's unnamed individuals, now almost all of N.
                    ratio = Fraction(self._base.signature.sorts[infinite_binders[0].sort].size or 0, _UNNAMED_COUNT)
                    terms = tuple((k if infinite_binders[0] in n.variables else k * ratio, n) for k, n in terms)
                yield replace(c, terms=terms)

    def _make_tolerance_marker(self, index: int | None) -> Atom:
        if index is None or index not in self._shared:
            self._tolerances += 1
            self._shared[index] = Atom(f"{_TOLERANCE}{self._tolerances}")
        return self._shared[index]

    def _list_infinite_variables(self, node: Any) -> list[Variable]:
        return list_bound_variables(node, self.infinite)

    def _require_constant(self, node: Any) -> None:
        """Raise if `node`, outside every probability or expectation, depends on the size of an infinite sort."""
        if isinstance(node, s.DistributionNode) and isinstance(joint := node.body, s.JointNode):
            for part, kind in zip(joint.parts, joint.kinds, strict=True):
                if kind == "number" and any(map(self._list_infinite_variables, walk_tree(part))):
                    raise make_refusal("an item of a joint query has infinitely many values", node.position)
        if isinstance(node, s.Mean | s.DistributionNode):
            return
        if self._list_infinite_variables(node):
            raise make_refusal("this number grows with an infinite domain, but must be constant", node.position)
        for child in get_children(node):
            self._require_constant(child)

    def _rewrite_node(self, node: Any) -> Any:
        if not isinstance(node, s.Node):
            return node
        if isinstance(node, s.Quantified) and node.kind == "exists!" and self._list_infinite_variables(node):
            node = s.Compare(
                "=",
                s.CountNode(node.variables, node.body, position=node.position),
                s.Number(Fraction(1)),
                position=node.position,
            )
        if isinstance(node, s.WeightStatement):
            self._require_constant(node.value)
            infinite_variables = self._list_infinite_variables(node)
            value = s.Multiply((node.value, *self._list_size_reciprocals(infinite_variables)))
            return replace(
                node, value=value, body=s.AndNode((self._rewrite_node(node.body), *[SIZE] * len(infinite_variables)))
            )
        if isinstance(node, s.Modulo) and any(map(self._list_infinite_variables, walk_tree(node))):
            raise make_refusal("`mod` of a count over an infinite domain needs a finite size", node.position)
        subject = node.body if isinstance(node, s.PropensityStatement) else None
        if isinstance(subject, logic.Apply) and self._base.signature.get_sort(subject).name in self.infinite:
            raise make_refusal(f"`{subject.symbol}` has a propensity and infinitely many values", node.position)
        if isinstance(node, s.Divide):
            self._require_constant(node.right)
        is_comparison = isinstance(node, s.Comparison)
        has_free_tolerance = isinstance(node, s.Approx) and node.width is None
        is_real = is_comparison and (
            has_free_tolerance or any(self._list_infinite_variables(part) for part in walk_tree(node))
        )
        node = map_children(node, self._rewrite_node)
        if has_free_tolerance:
            node = replace(node, width=s.CountNode((), self._make_tolerance_marker(node.index)))
        if is_real and getattr(node.left, "given", None) is not None and isinstance(node.left, s.Proportion):
            return replace(node, left=replace(node.left, given=s.AndNode((node.left.given or logic.TRUE, UNROUNDED))))
        if is_real:
            sides = {name: getattr(node, name, None) for name in ("left", "right", "low", "high", "width")}
            return replace(
                node, **{k: s.Multiply((x, s.CountNode((), UNROUNDED))) for k, x in sides.items() if x is not None}
            )
        if isinstance(node, s.CountNode | s.SumNode) and (infinite_variables := self._list_infinite_variables(node)):
            return s.Multiply(
                (
                    node,
                    *self._list_size_reciprocals(infinite_variables),
                    *[s.CountNode((), SIZE)] * len(infinite_variables),
                ),
                position=node.position,
            )
        return node

    def _list_size_reciprocals(self, variables: list[Variable]) -> list[s.Number]:
        return [s.Number(Fraction(1, self._base.signature.sorts[variable.sort].size or 1)) for variable in variables]
