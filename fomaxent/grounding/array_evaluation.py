"""Evaluates resolved expressions exactly, for all instances of a statement and all cells of its scope at once."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import list_tuples
from fomaxent.core.logic import Apply, Atom, Individual, Item, RowSet, Variable
from fomaxent.core.rational_array import RationalArray
from fomaxent.grounding.limits import Budget
from fomaxent.language import syntax as s
from fomaxent.language.constant_folding import apply_arithmetic
from fomaxent.language.signature import Signature, get_finite_size
from fomaxent.language.traversal import get_children, get_resolved_variables, walk_tree
from fomaxent.language.truth_tables import evaluate_formula, is_member
from fomaxent.lowering.expressions import get_bounds

MAX_ELEMENTS = 50_000_000  # of one array
_MAX_UNROLLED = 64  # groundings of a quantifier whose body varies by world

_Aggregate = s.Quantified | s.CountNode | s.Proportion | s.SumNode
_DETERMINED_BY_PARTS = logic.Truth | logic.Equal | logic.Member | s.Connective
_RELATIONS: dict[str, Callable[[Any, int], Any]] = {
    "=": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def check_size(element_count: int) -> None:
    Budget(MAX_ELEMENTS, "elements in one array").charge(element_count)


@dataclass(frozen=True)
class ArrayEvaluator:
    """`values` gives index arrays for the variables and the open leaves. They broadcast to `shape`.

    Any method raises `DeclinedError` for a construct that has no array form.
    """

    signature: Signature
    closed: Mapping[str, RowSet]  # the true rows of each closed predicate
    shape: tuple[int, ...] = ()
    values: Mapping[Any, Any] = field(default_factory=dict)
    unrolled: Mapping[Variable, Individual] = field(default_factory=dict)

    def bind(self, values: Mapping[Any, Any], shape: tuple[int, ...]) -> ArrayEvaluator:
        check_size(math.prod(shape))
        return replace(self, shape=shape, values={**self.values, **values})

    def get_size(self, term: logic.Term) -> int:
        return get_finite_size(self.signature.get_sort(term))

    def is_known(self, node: s.Expression) -> bool:
        """Return whether `node` has the same value in every world that meets the `closed` lines."""
        return not any(
            isinstance(part, Apply | s.Probability | s.ExpectationNode)
            or (isinstance(part, Atom) and part.symbol not in self.closed)
            for part in walk_tree(node)
        )

    def iter_leaves(self, node: s.Expression) -> Iterator[Item]:
        """Yield the atoms and function terms that `node` reads and that vary by world."""
        if isinstance(node, Atom | Apply) and node.symbol not in self.closed:
            yield self._resolve_leaf(node)
        elif isinstance(node, _Aggregate) and self.is_known(node):
            return
        else:
            for inner in self._unroll(node) if isinstance(node, _Aggregate) else (self,):
                for child in get_children(node):
                    yield from inner.iter_leaves(child)

    def _resolve_leaf(self, leaf: Item) -> Item:
        if any(isinstance(term, Apply) for term in leaf.arguments):
            raise DeclinedError(f"an argument of `{leaf.symbol}` varies by world")
        if not self.unrolled:
            return leaf
        arguments = (self.unrolled.get(term, term) if isinstance(term, Variable) else term for term in leaf.arguments)
        return type(leaf)(leaf.symbol, tuple(arguments))

    def _unroll(self, node: _Aggregate) -> Iterator[ArrayEvaluator]:
        variables = get_resolved_variables(node.variables)
        sizes = list(map(self.get_size, variables))
        if math.prod(sizes) * 2 ** len(self.unrolled) > _MAX_UNROLLED:
            raise DeclinedError(
                f"a quantifier has over {_MAX_UNROLLED} groundings, the limit in a block", node.position
            )
        for row in itertools.product(*map(range, sizes)):
            chosen = {
                variable: Individual(variable.sort, index) for variable, index in zip(variables, row, strict=True)
            }
            yield replace(self, unrolled={**self.unrolled, **chosen})

    def read_term(self, term: logic.Term) -> Any:
        if isinstance(term, Apply):
            return self.values[self._resolve_leaf(term)]
        if isinstance(term, Individual):
            return term.index
        return self.unrolled[term].index if term in self.unrolled else self.values[term]

    def evaluate_formula(self, node: s.Expression | None) -> Any:
        """Return an array of truth values. None is true."""
        return np.True_ if node is None else evaluate_formula(node, self._read_leaf)

    def _read_leaf(self, node: s.Expression) -> Any:
        match node:
            case Apply() | Variable():
                return self.read_term(node)
            case Atom(symbol, arguments) if symbol in self.closed:
                return is_member(list(map(self.read_term, arguments)), self.closed[symbol])
            case Atom():
                return self.values[self._resolve_leaf(node)]
            case s.Quantified(kind):
                count = self._sum_groundings(node).numerators
                total = self._count_groundings(node)
                return np.asarray(count == total if kind == "forall" else count > 0 if kind == "exists" else count == 1)
            case s.Compare(relation, left, right):
                return _RELATIONS[relation](self._compare_numbers(left, right), 0)
            case s.Within(left) | s.Approx(left):
                low, high = get_bounds(node)
                return (self._compare_numbers(left, low) >= 0) & (self._compare_numbers(left, high) <= 0)
        if not isinstance(node, _DETERMINED_BY_PARTS):
            raise DeclinedError("this formula has no array form", getattr(node, "position", None))
        return None

    def _compare_numbers(self, left: s.Expression, right: s.Expression | None) -> Any:
        assert right is not None
        difference = self.evaluate_number(left) - self.evaluate_number(right)
        if not difference.denominators.all():
            raise ZeroDivisionError
        return difference.get_signs()

    def evaluate_number(self, node: s.Expression) -> RationalArray:
        """Return the value of `node`. P(f) and E(t) stand for the random variables of which they are the means."""
        match node:
            case s.Number(value):
                return RationalArray.from_fractions([value])
            case s.TermValue(term):
                numbers = self.signature.get_sort(term).values or ()
                table = RationalArray.from_fractions(numbers, (len(numbers),))
                return table.transform(operator.itemgetter(self.read_term(term)))
            case s.Lookup(name, arguments):
                indices = tuple(map(self.read_term, arguments))
                return self.signature.tables[name].values.transform(operator.itemgetter(indices))
            case s.Divide(_, divisor) if not self.is_known(divisor):
                raise DeclinedError("a divisor that varies by world has no array form", node.position)
            case s.Add() | s.Minus() | s.Multiply() | s.Divide():
                result: RationalArray = apply_arithmetic(node, map(self.evaluate_number, get_children(node)))
                return result
            case s.CountNode() | s.SumNode():
                return self._sum_groundings(node)
            case s.Proportion(given=None):
                return self._sum_groundings(node) / RationalArray.from_integers(self._count_groundings(node))
            case s.Probability(body, variables=()):
                return RationalArray.from_integers(self.evaluate_formula(body))
            case s.ExpectationNode(body, variables=()):
                return self.evaluate_number(body)
        raise DeclinedError("this number has no array form", getattr(node, "position", None))

    def _count_groundings(self, node: _Aggregate) -> int:
        return math.prod(map(self.get_size, get_resolved_variables(node.variables)))

    def _evaluate_summand(self, node: _Aggregate) -> RationalArray:
        if isinstance(node, s.SumNode):
            return self.evaluate_number(node.body).select(self.evaluate_formula(node.given), 0)
        return RationalArray.from_integers(self.evaluate_formula(node.body))

    def _sum_groundings(self, node: _Aggregate) -> RationalArray:
        check_deadline()
        if not self.is_known(node):
            return functools.reduce(operator.add, (inner._evaluate_summand(node) for inner in self._unroll(node)))
        # The groundings lie along a new first axis.
        variables = get_resolved_variables(node.variables)
        read = [np.shape(self.values[x]) for x in walk_tree(node) if isinstance(x, Variable) and x in self.values]
        count, outer_shape = self._count_groundings(node), np.broadcast_shapes((1,) * len(self.shape), *read)
        check_size(count * math.prod(outer_shape))
        grid = list_tuples(list(map(self.get_size, variables))).reshape(len(variables), count, *[1] * len(self.shape))
        inner = self.bind(dict(zip(variables, grid, strict=True)), (count, *outer_shape))
        summands = inner._evaluate_summand(node).transform(lambda part: np.broadcast_to(part, inner.shape))
        return summands.sum_axis(0).transform(operator.itemgetter(0))
