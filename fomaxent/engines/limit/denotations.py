"""The possible denotations of terms over infinite sorts, and the cell attributes that formulas read."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.logic import Apply, Atom, Individual, Term, Variable
from fomaxent.core.problem import Vocabulary, get_sort_name
from fomaxent.engines.limit.cells import MAX_CELLS, CellAttribute
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.symbolic_lowering import is_marker

MAX_ATTRIBUTES = 1000
SKOLEM_PREFIX = "\nmember "  # of the Skolem constants for the members of a set of known size


def match_fixed_point(node: logic.Node) -> Apply | None:
    """Return `f(t)` if `node` is the equation `f(t) = t`, and otherwise None."""
    sides = ((node.left, node.right), (node.right, node.left)) if isinstance(node, logic.Equal) else ()
    return next((x for x, other in sides if isinstance(x, Apply) and x.arguments == (other,)), None)


def _find_fixed_point_functions(
    vocabulary: Vocabulary, infinite: frozenset[str], nodes: Sequence[logic.Node]
) -> frozenset[str]:
    parts = [part for node in nodes for part in logic.walk_tree(node)]
    uses = Counter(part.symbol for part in parts if isinstance(part, Apply))
    fixed = [term for part in parts if (term := match_fixed_point(part))]
    uses.subtract(term.symbol for term in fixed)
    quantified = (term.symbol for term in fixed if not isinstance(term.arguments[0], Individual))
    return frozenset(name for name in quantified if not uses[name] and vocabulary.symbols[name].result in infinite)


class Denotations:
    """The possible denotations of the terms in `nodes`.

    An unknown constant of an infinite sort denotes a named individual, the fresh element of an earlier constant, or its
    own fresh element. Fresh elements have negative indices.

    A function that occurs only in `f(x) = x` is in `rare`: it is treated as a predicate with probability 1/N. The
    `fitted` relations have a block model, and no cell stores them.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        infinite: frozenset[str],
        nodes: Sequence[logic.Node],
        fitted: frozenset[str] = frozenset(),
    ) -> None:
        self.fitted = fitted
        self.infinite, self.rare = infinite, _find_fixed_point_functions(vocabulary, infinite, nodes)
        predicates = {name: replace(vocabulary.symbols[name], result=None) for name in self.rare}
        self.vocabulary = Vocabulary(vocabulary.sorts, {**vocabulary.symbols, **predicates})
        self.individuals = list(dict.fromkeys(x for node in nodes for x in self.iter_named(node)))
        self.candidates: dict[Apply, list[Individual]] = {}
        for term in dict.fromkeys(x for node in nodes for x in logic.walk_tree(node) if isinstance(x, Apply)):
            if (sort := self.get_sort(term)) in infinite:
                for constant in self._ground_term(term):
                    check_deadline()
                    if constant not in self.candidates:
                        self.individuals.append(Individual(sort, -1 - len(self.candidates)))
                        self.candidates[constant] = [x for x in self.individuals if x.sort == sort]
        linking = [node for node in nodes if any(map(self.is_relation, logic.walk_tree(node)))]
        # The individuals whose relations the formulas may distinguish from those of a generic element.
        linking += [constant for constant in self.candidates if constant.symbol.startswith(SKOLEM_PREFIX)]
        self.linked = list(dict.fromkeys(x for node in linking for x in self.iter_individuals(node)))

    def get_sort(self, term: Term) -> str:
        return get_sort_name(term, self.vocabulary.symbols)

    def is_infinite_variable(self, term: Term) -> bool:
        return isinstance(term, Variable) and term.sort in self.infinite

    def count_placeholder_tuples(self, count: logic.Count) -> int:
        """Return the factor by which the placeholder sizes of the infinite sorts scale `count`."""
        return self.vocabulary.count_tuples(filter(self.is_infinite_variable, count.variables))

    def count_infinite_variables(self, count: logic.Count) -> int:
        return sum(map(self.is_infinite_variable, count.variables))

    def has_infinite_binder(self, node: logic.Node) -> bool:
        return any(map(self.is_infinite_variable, logic.list_bound_variables(node)))

    def is_relation(self, node: logic.Node) -> bool:
        return isinstance(node, Atom | Apply) and sum(self.get_sort(x) in self.infinite for x in node.arguments) > 1

    def is_link(self, node: logic.Node) -> bool:
        if not isinstance(node, Atom | Apply):
            return False
        return len(set(filter(self.is_infinite_variable, node.arguments))) > (node.symbol not in self.fitted)

    def list_elements(self, sort: str) -> list[Individual]:
        """Return the individuals of the finite `sort`."""
        if (size := self.vocabulary.sorts[sort].size) > MAX_CELLS:
            raise make_refusal(f"the finite domain `{sort}` has {size:,} individuals; the limit is {MAX_CELLS:,}")
        return [Individual(sort, index) for index in range(size)]

    def iter_named(self, node: logic.Node) -> Iterator[Individual]:
        return (x for x in self.vocabulary.iter_named(node) if x.sort in self.infinite)

    def iter_individuals(self, node: logic.Node) -> Iterator[Individual]:
        """Yield the individuals of infinite sorts that `node` names, or that its constants may denote."""
        yield from self.iter_named(node)
        for part in logic.walk_tree(node):
            if isinstance(part, Apply) and self.get_sort(part) in self.infinite:
                yield from self.list_values(part)

    def list_values(self, term: Term) -> list[Individual]:
        """Return the possible values of `term`, which is not a variable of an infinite sort."""
        if isinstance(term, Individual):
            return [term]
        if isinstance(term, Apply) and self.get_sort(term) in self.infinite:
            return list(dict.fromkeys(x for constant in self._ground_term(term) for x in self.candidates[constant]))
        return self.list_elements(self.get_sort(term))

    def _ground_term(self, term: Apply) -> list[Apply]:
        if any(self.get_sort(x) in self.infinite and not isinstance(x, Individual) for x in term.arguments):
            raise make_refusal(f"the function `{term.symbol}` maps unnamed individuals into an infinite domain")
        arguments = list(map(self.list_values, term.arguments))
        if (entry_count := math.prod(map(len, arguments))) > MAX_CELLS:
            raise make_refusal(f"`{term.symbol}` has {entry_count:,} entries, and at most {MAX_CELLS:,} can be listed")
        return [Apply(term.symbol, row) for row in product(*arguments)]

    def list_attributes(self, node: logic.Node) -> list[CellAttribute]:
        """Return the attributes needed to evaluate `node`."""
        found: dict[CellAttribute, None] = {}
        for part in logic.walk_tree(node):
            if not isinstance(part, Atom | Apply) or is_marker(part.symbol) or part.symbol in self.fitted:
                continue
            if part.symbol in self.rare:
                found[CellAttribute(self.get_sort(part.arguments[0]), part.symbol, (None,))] = None
            variables = list(dict.fromkeys(filter(self.is_infinite_variable, part.arguments)))
            options = [
                [None, *(x for x in self.linked if x.sort == self.get_sort(v) and len(variables) > 1)]
                for v in variables
            ]
            for choice in product(*options) if variables else ():
                check_deadline()
                values: dict[Term, Individual | None] = dict(zip(variables, choice, strict=True))
                sorts = {self.get_sort(variable) for variable, value in values.items() if value is None}
                rows = product(*([values[x]] if x in values else self.list_values(x) for x in part.arguments))
                for row in rows if len(sorts) == 1 else ():
                    found[CellAttribute(min(sorts), part.symbol, row)] = None
                    if len(found) > MAX_ATTRIBUTES:
                        raise make_refusal(
                            f"`{part.symbol}` needs more than {MAX_ATTRIBUTES:,} cell attributes, which is the limit"
                        )
        return list(found)
