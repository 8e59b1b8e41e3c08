"""First-order knowledge compilation: a model counter whose variables are atom patterns, and whose weights are nodes.

An atom pattern, such as `likes(x, Fred)`, denotes a set of ground atoms. A component with no closed subformula left to
condition on goes to the cell decomposition.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse

from fomaxent.core.deadline import iterate_with_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import (
    FALSE,
    TRUE,
    Atom,
    Between,
    Count,
    Formula,
    Individual,
    Member,
    Not,
    Term,
    Truth,
    Variable,
    get_free_variables,
    is_quantified,
    iter_conjuncts,
    iter_leaves,
    list_individuals,
    make_and,
    make_iff,
    make_implies,
    make_not,
    make_or,
    substitute_terms,
    walk_tree,
)
from fomaxent.engines.lifted.annotations import NodeAnnotation
from fomaxent.engines.lifted.cell_decomposition import compile_cell_sum
from fomaxent.engines.lifted.circuit import MINUS_ONE, ZERO
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit
from fomaxent.engines.lifted.function_elimination import split_graph_atom
from fomaxent.engines.lifted.ir import (
    AUXILIARY_PREFIX,
    Congruence,
    DegreeDefinition,
    IrItem,
    LinearOrder,
    QueryCount,
    WeightedCount,
    is_universal,
    list_counts,
    make_universal,
    replace_terms,
    rewrite_item,
)
from fomaxent.engines.lifted.preprocessing import NormalizedTheory
from fomaxent.engines.lifted.propositional_wmc import WmcCompiler, WmcRule
from fomaxent.engines.lifted.simplifier import (
    SMALL_THRESHOLD,
    Simplifier,
    find_unit_literals,
    make_variable,
    rename_variables,
)
from fomaxent.engines.lifted.tail_truncation import TailTruncator
from fomaxent.engines.model_counter import Assignment, ModelCounter

_CASE_STEPS = 10  # a case costs about this many of the simplifier's steps
_MIN_COMPLEMENT_TUPLES = 24  # from this size, a relational "count >= k" is "any" minus "count < k"


class LiftedCompiler(ModelCounter[IrItem, Atom, int]):
    """A compiler from a normalized theory to circuit nodes, which it records in `annotations` unless that is None."""

    zero = ZERO

    def __init__(
        self,
        theory: NormalizedTheory,
        circuit: FingerprintedCircuit,
        truncator: TailTruncator | None,
        annotations: dict[int, NodeAnnotation] | None,
    ) -> None:
        super().__init__()
        self.theory, self.circuit, self.truncator = theory, circuit, truncator
        self.simplifier = Simplifier(theory.residual_domain_sizes, circuit.budget)
        self.wmc = WmcCompiler(circuit, self.simplifier, annotations)
        self.shattered_constants = {
            Individual(sort, index) for sort, indices in theory.shattered_constants.items() for index in indices
        }
        self._patterns_by_item: dict[IrItem, tuple[Atom, ...]] = {}
        self._simplified: dict[IrItem, list[IrItem]] = {}

    def compile_theory(self) -> int:
        vocabulary = self.theory.vocabulary
        patterns = self._list_patterns(self.theory.items)
        covered: Counter[str] = Counter()
        for pattern in patterns:
            covered[pattern.symbol] += self._count_groundings(pattern)
        factors = [(self.count_models(self.theory.items, patterns), 1)]
        for name, symbol in vocabulary.symbols.items():
            if symbol.result is None or name not in covered:
                free_count = vocabulary.count_entries(name) - covered[name]
                factors.append((self.circuit.get_integer(vocabulary.count_values(name)), free_count))
        return self.circuit.multiply_powers(factors)

    def get_variables(self, item: IrItem) -> tuple[Atom, ...]:
        """Return the atom patterns of `item`."""
        if (found := self._patterns_by_item.get(item)) is None:
            atoms = dict.fromkeys(
                node for count in list_counts(item) for node in walk_tree(count) if isinstance(node, Atom)
            )
            found = self._patterns_by_item[item] = tuple(
                dict.fromkeys(pattern for atom in atoms for pattern in self._iter_patterns(atom))
            )
        return found

    def _list_patterns(self, items: Iterable[IrItem]) -> list[Atom]:
        return list({pattern: None for item in iterate_with_deadline(items) for pattern in self.get_variables(item)})

    def _iter_patterns(self, atom: Atom) -> Iterator[Atom]:
        terms = [
            t
            for t in dict.fromkeys(atom.arguments)
            if isinstance(t, Variable | Individual) and t not in self.shattered_constants
        ]
        if len(terms) > 2:
            raise DeclinedError(
                f"`{atom.symbol}` has {len(terms)} distinct arguments; the lifted engine supports at most 2"
            )
        renaming: dict[Term, Term] = {term: make_variable(index, term.sort) for index, term in enumerate(terms)}
        yield Atom(atom.symbol, tuple(renaming.get(term, term) for term in atom.arguments))
        if len(terms) == 2 and terms[0].sort == terms[1].sort:
            yield Atom(atom.symbol, tuple(renaming[terms[0]] if term in renaming else term for term in atom.arguments))

    def _count_groundings(self, pattern: Atom) -> int:
        sorts = [v.sort for v in get_free_variables(pattern)]
        sizes = [
            self.theory.residual_domain_sizes[sort] - sorts[:index].count(sort) for index, sort in enumerate(sorts)
        ]
        return 0 if pattern.symbol.startswith(AUXILIARY_PREFIX) else math.prod(sizes)

    def _is_proposition(self, formula: Formula) -> bool:
        return isinstance(formula, Atom) and all(term in self.shattered_constants for term in formula.arguments)

    def _simplify_items(self, items: Iterable[IrItem]) -> list[IrItem] | None:
        parts = [part for item in iterate_with_deadline(items) for part in self._simplify_item(item)]
        return None if FALSE in parts else parts

    def _find_units(self, items: list[IrItem]) -> Assignment:
        return {atom: truth for atom, truth in find_unit_literals(items).items() if self._is_proposition(atom)}

    def _split_constants(self, items: list[IrItem]) -> tuple[list[IrItem], list[IrItem]]:
        items = self._drop_unused_definitions(items)
        return list(filter(_is_constant, items)), list(filterfalse(_is_constant, items))

    def _multiply_factors(
        self, weights: list[int], constants: list[IrItem], assignment: Assignment, free: list[Atom]
    ) -> int:
        factors = [(x.node, x.multiplier) for x in constants if isinstance(x, WeightedCount) and x.count.body == TRUE]
        factors += [(self.circuit.get_marker(x.offset), 1) for x in constants if isinstance(x, QueryCount)]
        factors += [(node, 1) for node in weights]
        factors.append((self.circuit.get_integer(2), sum(map(self._count_groundings, free))))
        return self.wmc.add_assignment(assignment, self.circuit.multiply_powers(factors))

    def _condition_items(self, items: Iterable[IrItem], units: Assignment) -> list[IrItem]:
        touched = {pattern for atom in units if isinstance(atom, Atom) for pattern in self._iter_patterns(atom)}

        def replace_atom(part: Formula) -> Formula | None:
            return units.get(part) if isinstance(part, Atom) else None

        return [
            item if touched.isdisjoint(self.get_variables(item)) else rewrite_item(item, self.simplifier, replace_atom)
            for item in items
        ]

    def _drop_unused_definitions(self, items: list[IrItem]) -> list[IrItem]:
        while definitions := [item for item in items if isinstance(item, DegreeDefinition)]:
            uses = Counter(pattern for item in items for pattern in self.get_variables(item))
            if not (unused := [definition for definition in definitions if uses[definition.atom] == 1]):
                break
            items = [item for item in items if not (isinstance(item, DegreeDefinition) and item in unused)]
        return items

    def _simplify_item(self, item: IrItem) -> list[IrItem]:
        """Return `item` split into minimal parts, with simple ground formulas rewritten as counts over residual
        domains.
        """
        if (found := self._simplified.get(item)) is None:
            parts = self._split_item(item)
            found = parts if parts == [item] else [piece for part in parts for piece in self._simplify_item(part)]
            self._simplified[item] = found
        return found

    def _split_item(self, item: IrItem) -> list[IrItem]:
        simplifier = self.simplifier
        if (generalized := rewrite_item(item, simplifier, self._generalize_ground_sum)) != item:
            return [generalized]
        if isinstance(item, Congruence) and get_free_variables(item.condition):
            return self._expand_parity(item) if item.modulus == 2 and len(item.residues) == 1 else [item]
        if isinstance(item, DegreeDefinition | LinearOrder):
            return [item]
        if isinstance(item, WeightedCount):
            times, count = self._generalize_count(item.count)
            return [WeightedCount(item.node, item.multiplier * times, count)]
        if isinstance(item, QueryCount | Congruence):
            return [replace_terms(item, simplifier, self._generalize_terms(item.terms))]
        if (parts := list(iter_conjuncts(item))) != [item]:
            return list(parts)
        if isinstance(item, Not) and isinstance(item.body, Between) and is_quantified(item.body):
            return [make_or(_complement_ranges(item.body))]
        if isinstance(item, Between) and is_universal(item):
            counts = [
                Count(n.variables, make_not(part)) for _, n in item.terms for part in iter_conjuncts(make_not(n.body))
            ]
            if len(counts) > 1:
                return [simplifier.normalize_between([(1, count)], None, 0) for count in counts]
        if isinstance(item, Between) and (facts := self._rewrite_constant_property(item)):
            return facts
        if (violation := self._generalize_count(Count((), make_not(item)))[1]).variables:
            return [simplifier.normalize_between([(1, violation)], None, 0)]
        if isinstance(item, Between) and (terms := self._generalize_terms(item.terms)) != item.terms:
            return [simplifier.normalize_between(terms, item.low, item.high)]
        return [item]

    def _expand_parity(self, item: Congruence) -> list[IrItem]:
        """Rewrite a parity test on each element's neighbours as weights: [t is even] is the mean of (-1)^(s·t) over
        s = 0, 1, where s is a new unary atom.
        """
        assert isinstance(item.condition, Atom)
        (x,) = get_free_variables(item.condition)
        sign = Atom(f"{item.condition.symbol}sign", (x,))
        half = self.circuit.multiply_powers([(self.circuit.get_integer(2), -1)])
        factors = [(half, Count((x,), sign)), (half, Count((x,), Not(sign)))]
        is_odd = Not(item.condition) if 0 in item.residues else item.condition
        for count in (Count((), is_odd), *(count for c, count in item.terms if c % 2)):
            renamed = rename_variables(count, [x])
            factors.append((MINUS_ONE, Count((x, *renamed.variables), make_and((sign, renamed.body)))))
        return [WeightedCount(node, 1, count) for node, count in factors]

    def _rewrite_constant_property(self, fact: Between) -> list[IrItem]:
        """Rewrite a property of an unknown constant as a universal rule over its values, of which exactly one holds."""
        (c, count), *others = fact.terms
        if others or (c, fact.low, fact.high, len(count.variables)) != (1, 1, None, 1):
            return []
        (x,) = count.variables
        if (found := split_graph_atom(count.body, x, self.theory.functions)) is None:
            return []
        graph, rest = found
        once = self.simplifier.normalize_between([(1, Count((x,), graph))], 1, 1)
        return [once, make_universal(self.simplifier, (x,), make_implies(graph, rest))]

    def _generalize_ground_sum(self, part: Formula) -> Formula | None:
        """Rewrite a sum over more than two constants, such as a vote, as a sum of counts; None if not applicable."""
        if (
            not isinstance(part, Between)
            or sum(constant not in self.shattered_constants for constant in list_individuals(part)) <= 2
        ):
            return None
        terms = part.terms if get_free_variables(part) else self._generalize_terms(part.terms)
        return None if terms == part.terms else self.simplifier.normalize_between(terms, part.low, part.high)

    def _generalize_terms(self, terms: Iterable[tuple[int, Count]]) -> tuple[tuple[int, Count], ...]:
        return tuple((c * times, count) for c, written in terms for times, count in [self._generalize_count(written)])

    def _generalize_count(self, count: Count) -> tuple[int, Count]:
        """Rewrite a ground formula about one or two constants as a count over variables restricted to those
        constants.
        """
        if count.variables:
            return 1, count
        if any(is_quantified(leaf) or self._is_proposition(leaf) for leaf in iter_leaves(count.body)):
            return 1, count
        constants = [individual for individual in list_individuals(count) if individual not in self.shattered_constants]
        if not 0 < len(constants) <= 2:
            return 1, count
        variables = [make_variable(index, individual.sort) for index, individual in enumerate(constants)]
        guards = [
            Member((v,), frozenset({(constant.index,)})) for v, constant in zip(variables, constants, strict=True)
        ]
        body = substitute_terms(count.body, dict(zip(constants, variables, strict=True)))
        return self.simplifier.normalize_count(variables, make_and((*guards, body)))

    def _expand_component(self, items: list[IrItem]) -> int:
        patterns = self._list_patterns(items)
        closed: Counter[Formula] = Counter()
        rules: list[WmcRule] = []
        for item in iterate_with_deadline(items):
            counts = list_counts(item)
            found = [leaf for count in counts for leaf in iter_leaves(count.body) if not get_free_variables(leaf)]
            is_ground = not isinstance(item, DegreeDefinition | QueryCount | Congruence) and not any(
                count.variables for count in counts
            )
            if not (is_ground and all(map(self._is_proposition, found))):
                closed.update(dict.fromkeys(found, 1))
            elif isinstance(item, WeightedCount):
                rules.append((item.count.body, self.circuit.multiply_powers([(item.node, item.multiplier)])))
            elif not isinstance(item, DegreeDefinition | QueryCount | Congruence | LinearOrder):
                rules.append((item, None))
        if len(rules) == len(items):
            return self.wmc.count_models(rules, patterns)
        if closed:
            self.simplifier.budget.spend_steps(_CASE_STEPS + len(items) // 20)
            pivot = max(closed, key=lambda leaf: (self._is_proposition(leaf), isinstance(leaf, Atom), closed[leaf]))
            return self._branch_on_pivot(items, patterns, pivot, closed)
        if any(len(get_free_variables(pattern)) == 2 for pattern in patterns):
            for item in items:
                if isinstance(item, Between) and (fewer := self._negate_lower_bound(item)) is not None:
                    self.simplifier.budget.spend_steps(_CASE_STEPS)
                    others = [other for other in items if other != item]
                    short = self.circuit.multiply_nodes(MINUS_ONE, self.count_models([*others, fewer], patterns))
                    return self.circuit.sum_nodes([self.count_models(others, patterns), short])
        return compile_cell_sum(items, patterns, self.wmc, self.truncator, self.theory.is_incremental)

    def _negate_lower_bound(self, fact: Between) -> Formula | None:
        """Return the negation of a small lower bound on a count of many tuples, which is cheaper to compile;
        else None.
        """
        if fact.high is not None or fact.low is None or fact.low > SMALL_THRESHOLD or any(c < 0 for c, _ in fact.terms):
            return None
        is_large = (
            sum(self.simplifier.count_tuples(count.variables) for _, count in fact.terms) >= _MIN_COMPLEMENT_TUPLES
        )
        return Between(fact.terms, None, fact.low - 1) if is_large else None

    def _branch_on_pivot(
        self, items: Sequence[IrItem], patterns: Sequence[Atom], pivot: Formula, closed: Iterable[Formula]
    ) -> int:
        if isinstance(pivot, Between):
            cases = [pivot, *_complement_ranges(pivot)]
            nodes = [self.count_models([*self._condition_on_range(items, case), case], patterns) for case in cases]
        else:
            true: Assignment = {pivot: TRUE}
            false: Assignment = {pivot: FALSE}
            if isinstance(pivot, Atom) and pivot.symbol in self.theory.functions:  # which excludes its other values
                entry = pivot.symbol, pivot.arguments[:-1]
                true = {
                    a: Truth(a == pivot)
                    for a in closed
                    if isinstance(a, Atom) and (a.symbol, a.arguments[:-1]) == entry
                }
            nodes = [
                self.count_models(
                    [*self._condition_items(items, assignment), *(make_iff(*pair) for pair in assignment.items())],
                    patterns,
                )
                for assignment in (true, false)
            ]
        return self.wmc.add_decision([pivot], [[True], *[[False]] * (len(nodes) - 1)], nodes)

    def _condition_on_range(self, items: Sequence[IrItem], case: Between) -> list[IrItem]:
        """Return `items` conditioned on `case`, a range for one sum of counts."""
        min_sum, max_sum = _get_range(case)

        def decide_range(part: Formula) -> Formula | None:
            if isinstance(part, Between) and part.terms == case.terms:
                low, high = _get_range(part)
                return (
                    TRUE if low <= min_sum and max_sum <= high else FALSE if max_sum < low or high < min_sum else None
                )
            return None

        return [rewrite_item(item, self.simplifier, decide_range) for item in items]


def _is_constant(item: IrItem) -> bool:
    if isinstance(item, WeightedCount):
        return isinstance(item.count.body, Truth)
    return isinstance(item, QueryCount) and not item.terms


def _get_range(test: Between) -> tuple[float, float]:
    return -math.inf if test.low is None else test.low, math.inf if test.high is None else test.high


def _complement_ranges(test: Between) -> list[Between]:
    below = [] if test.low is None else [Between(test.terms, None, test.low - 1)]
    return below if test.high is None else [*below, Between(test.terms, test.high + 1, None)]
