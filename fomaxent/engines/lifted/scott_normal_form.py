"""Miniscoping and Scott normal form: each quantifier becomes closed, or counts the neighbours of one element.

Subformulas in outer variables alone are moved out of a count by Shannon expansion, so a monadic formula reduces to
closed counts at any nesting depth. A count of one variable's neighbours gets an auxiliary predicate.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count as counter
from itertools import product

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import (
    FALSE,
    TRUE,
    Atom,
    Between,
    Count,
    Equal,
    Formula,
    Individual,
    Member,
    RowSet,
    Term,
    Variable,
    get_free_variables,
    is_quantified,
    iter_conjuncts,
    iter_leaves,
    make_and,
    make_not,
    make_or,
    substitute_terms,
)
from fomaxent.engines.lifted.function_elimination import split_graph_atom
from fomaxent.engines.lifted.ir import AUXILIARY_PREFIX, Congruence, DegreeDefinition, IrItem, make_universal
from fomaxent.engines.lifted.monadic_counts import (
    condition_count,
    eliminate_equalities,
    find_outer_subformula,
)
from fomaxent.engines.lifted.simplifier import Simplifier, list_links, make_variable, rename_variables

CountTerms = Sequence[tuple[int, Count]]
_MAX_TUPLE_CLASSES = 16
_MIN_PERIODIC_VALUES = 3  # from this many equations, a disjunction is tested for a period
_MAX_RESIDUES = 64
_FO2_MESSAGE = "relations link three variables or more; the lifted engine supports at most 2 (the FO² fragment)"


def iter_prenex_conjuncts(fact: Formula) -> Iterator[Formula]:
    """Yield the conjuncts of a closed `fact`, with a universal quantifier inside another moved up to it.

    `forall x: p(x) -> forall y: r(x, y)` then needs no auxiliary predicate.
    """
    if not isinstance(fact, logic.ForAll) or len(fact.variables) > 1:
        yield fact
        return
    others = []
    for conjunct in iter_conjuncts(fact.body):
        parts = conjunct.parts if isinstance(conjunct, logic.Or) else (conjunct,)
        inner = [part for part in parts if isinstance(part, logic.ForAll)]
        if len(inner) == 1 and len(inner[0].variables) == 1 and inner[0].variables != fact.variables:
            body = make_or(inner[0].body if part is inner[0] else part for part in parts)
            yield logic.make_forall((*fact.variables, *inner[0].variables), body)
        else:
            others.append(conjunct)
    yield logic.make_forall(fact.variables, make_and(others))


def _find_period(values: Collection[int], lower: int, upper: int) -> tuple[int, frozenset[int]] | None:
    """Return a modulus and the residues that select exactly `values` among the integers from `lower` to `upper`."""
    ordered = sorted(value for value in values if lower <= value <= upper)
    for residue_count, value in enumerate(ordered[1 : _MAX_RESIDUES + 1], 1):
        modulus = value - ordered[0]
        residues = frozenset(each % modulus for each in ordered[:residue_count])
        expected_count = sum((upper - r) // modulus - (lower - 1 - r) // modulus for r in residues)
        if expected_count == len(ordered) and all(each % modulus in residues for each in ordered):
            return (modulus, residues) if residue_count < modulus else None
    return None


class ScottNormalizer:
    """A converter of function-free formulas to normal form, in which variables range over the residual domains."""

    def __init__(
        self, simplifier: Simplifier, shattered: Mapping[str, Sequence[int]], functions: Collection[str]
    ) -> None:
        self.simplifier = simplifier
        self.shattered_constants = shattered
        self.functions = functions
        self.definitions: list[IrItem] = []  # the definitions of the auxiliary predicates
        self._defined: dict[Between | Count | Congruence, str] = {}
        self._numbers = counter()

    def normalize_formula(self, formula: Formula, scope: Mapping[Term, Term]) -> Formula:
        match formula:
            case Atom(symbol, arguments):
                return Atom(symbol, tuple(scope.get(term, term) for term in arguments)) if scope else formula
            case Equal(left, right):
                return self._normalize_equality(scope.get(left, left), scope.get(right, right))
            case Member(arguments, rows):
                return self._normalize_membership(tuple(scope.get(term, term) for term in arguments), rows)
            case logic.Exists(variables, body):
                return make_or(
                    self._normalize_exists(n.variables, n.body)
                    for n in self.shatter_count(Count(variables, body), scope)
                )
            case logic.ForAll(variables, body):
                return make_not(self.normalize_formula(logic.Exists(variables, make_not(body)), scope))
            case Between(terms, low, high):
                return self._miniscope_counts(
                    [(c, part) for c, n in terms for part in self.shatter_count(n, scope)], low, high
                )
            case logic.Or(parts) if len(parts) >= _MIN_PERIODIC_VALUES:
                return make_or(self._normalize_disjuncts(parts, scope))
        return logic.map_subformulas(formula, lambda part: self.normalize_formula(part, scope))

    def _normalize_disjuncts(self, parts: Sequence[Formula], scope: Mapping[Term, Term]) -> Iterator[Formula]:
        """Yield the normal form of each of `parts`, with one atom for the equations to which a `mod` was lowered."""
        values: dict[CountTerms, set[int]] = {}
        for part in parts:
            if isinstance(part, Between) and part.low is not None and part.low == part.high:
                values.setdefault(part.terms, set()).add(part.low)
            else:
                yield self.normalize_formula(part, scope)
        for terms, own in values.items():
            if len(own) >= _MIN_PERIODIC_VALUES and (atom := self._define_congruence(terms, own, scope)):
                yield atom
            else:
                yield from (self.normalize_formula(Between(tuple(terms), v, v), scope) for v in sorted(own))

    def _define_congruence(self, terms: CountTerms, values: set[int], scope: Mapping[Term, Term]) -> Formula | None:
        """Return an auxiliary atom for "Σ `terms` is in `values`"; None unless that is a two-variable congruence."""
        sizes = {
            sort: size + len(self.shattered_constants.get(sort, ())) for sort, size in self.simplifier.sizes.items()
        }
        spans = [c * math.prod(sizes[v.sort] for v in count.variables) for c, count in terms]
        period = _find_period(values, *logic.bound_sum(spans))
        if period is None:
            return None
        parts = [(c, part) for c, count in terms for part in self.shatter_count(count, scope)]
        outer = tuple(dict.fromkeys(v for _, part in parts for v in get_free_variables(part)))
        if len(outer) > 1 or any(len(outer) + len(part.variables) > 2 for _, part in parts):
            return None
        xs = [make_variable(0, v.sort) for v in outer]
        meaning = Congruence(TRUE, tuple((c, rename_variables(part, outer)) for c, part in parts), *period)
        if meaning not in self._defined:
            self.definitions.append(replace(meaning, condition=self._make_auxiliary_atom(meaning, *xs)))
        return Atom(self._defined[meaning], outer)

    def shatter_count(self, count: Count, scope: Mapping[Term, Term]) -> Iterator[Count]:
        """Yield `count` as a sum of counts, in which each variable is a shattered constant or ranges over the rest."""
        choices: list[list[Term]] = []
        for old in count.variables:
            residual = [Variable(f"#{next(self._numbers)}", old.sort)] if self.simplifier.sizes[old.sort] else []
            choices.append(
                [*residual, *(Individual(old.sort, index) for index in self.shattered_constants.get(old.sort, ()))]
            )
        for terms in product(*choices):
            self.simplifier.budget.spend_steps(len(terms) > 0 and not all(isinstance(term, Variable) for term in terms))
            body = self.normalize_formula(count.body, {**scope, **dict(zip(count.variables, terms, strict=True))})
            yield Count(tuple(term for term in terms if isinstance(term, Variable)), body)

    def normalize_closed_count(self, count: Count) -> Iterator[tuple[int, Count]]:
        for part in self.shatter_count(count, {}):
            times, part = self.simplifier.normalize_count(part.variables, part.body)
            _require_two_variables(part)
            if part.body != FALSE:
                yield times, part

    def _normalize_equality(self, left: Term, right: Term) -> Formula:
        for one, other in ((left, right), (right, left)):
            if isinstance(one, Individual):
                return self._normalize_membership((other,), frozenset({(one.index,)}))
        return logic.make_equal(left, right)

    def _normalize_membership(self, terms: tuple[Term, ...], rows: RowSet) -> Formula:
        """Return the membership test in terms of unary tests on the residual domains."""
        first = terms[0]
        if not rows or all(isinstance(term, Individual) for term in terms):
            return logic.make_member(terms, rows)
        if isinstance(first, Individual):
            return self._normalize_membership(terms[1:], frozenset(row[1:] for row in rows if row[0] == first.index))
        assert isinstance(first, Variable)
        shattered = self.shattered_constants.get(first.sort, ())
        if len(terms) == 1:
            return logic.make_member(terms, rows - {(index,) for index in shattered} if shattered else rows)
        heads: dict[frozenset[tuple[int, ...]], set[tuple[int, ...]]] = {}
        for index, tail in logic.split_rows(rows).items():
            heads.setdefault(tail, set()).add((index,))
        if len(heads) > _MAX_TUPLE_CLASSES:
            raise DeclinedError(
                f"a list of tuples distinguishes {len(heads)} classes of elements; the limit is {_MAX_TUPLE_CLASSES}"
            )
        parts = (
            (self._normalize_membership((first,), frozenset(head)), self._normalize_membership(terms[1:], tail))
            for tail, head in heads.items()
        )
        return make_or(map(make_and, parts))

    def _normalize_exists(self, variables: tuple[Variable, ...], body: Formula) -> Formula:
        free = get_free_variables(body)
        variables = tuple(v for v in variables if v in free)
        if not variables:
            return body
        if len(free) > 1 and len(parts := list(iter_conjuncts(make_not(body)))) > 1:
            return make_or(self._normalize_exists(variables, make_not(part)) for part in parts)
        related = list_links(body)
        # Branching on many membership tests is exponential, whereas the pair sum only gains a few classes.
        is_listed = len({leaf for leaf in iter_leaves(body) if isinstance(leaf, Member)}) > 4
        if len(variables) == 1 or (len(free) == 2 and (related or is_listed)):
            return self._miniscope_counts([(1, Count(variables, body))], 1, None)
        inner = min(reversed(variables), key=lambda v: len(set().union(*(link for link in related if v in link))))
        return self._normalize_exists(tuple(v for v in variables if v != inner), self._normalize_exists((inner,), body))

    def _miniscope_counts(self, terms: CountTerms, low: int | None, high: int | None) -> Formula:
        formula = self.simplifier.normalize_between(terms, low, high)
        if not isinstance(formula, Between) or not is_quantified(formula):
            return formula
        terms, low, high = formula.terms, formula.low, formula.high
        outer = get_free_variables(formula)
        links = (link for _, n in terms for link in list_links(n.body) if link.intersection(n.variables))
        linked = {v for link in links for v in link if v in outer}
        if len(linked) > 1:
            raise DeclinedError(_FO2_MESSAGE)
        if unlinked := [v for v in outer if v not in linked]:
            self.simplifier.budget.spend_steps(1 + sum(1 for _ in logic.walk_tree(formula)) / 5)
            terms = [(c * sign, part) for c, count in terms for sign, part in eliminate_equalities(count, unlinked)]
            part = next(filter(None, (find_outer_subformula(n.body, n.variables, unlinked) for _, n in terms)), None)
            if part is None:
                return self._miniscope_counts(terms, low, high)
            cases = ([(c, condition_count(self.simplifier, n, part, t)) for c, n in terms] for t in (TRUE, FALSE))
            then, otherwise = (self._miniscope_counts(case, low, high) for case in cases)
            if then == otherwise:
                return then
            return make_or((make_and((part, then)), make_and((make_not(part), otherwise))))
        if outer:
            return self._define_degree_test(outer[0], terms, low, high)
        for _, count in terms:
            _require_two_variables(count)
        return formula

    def _define_degree_test(self, owner: Variable, terms: CountTerms, low: int | None, high: int | None) -> Formula:
        """Return an auxiliary atom for a test on the neighbours of `owner`."""
        x = make_variable(0, owner.sort)
        renamed = []
        for c, count in terms:
            if len(count.variables) > 1:
                raise DeclinedError(_FO2_MESSAGE)
            renamed.append((c, self._define_value_test(x, rename_variables(count, [owner]))))
        test = self.simplifier.normalize_between(renamed, low, high)
        if isinstance(test, Between) and is_quantified(test) and get_free_variables(test):
            if test not in self._defined:
                self.definitions.append(DegreeDefinition(self._make_auxiliary_atom(test, x), test))
            return Atom(self._defined[test], (owner,))
        return substitute_terms(test, {x: owner})

    def _make_auxiliary_atom(self, meaning: Between | Count | Congruence, *variables: Variable) -> Atom:
        self._defined[meaning] = f"{AUXILIARY_PREFIX}{len(self._defined)}"
        return Atom(self._defined[meaning], variables)

    def _define_value_test(self, x: Variable, count: Count) -> Count:
        """Replace a count of y with f(x) = y, which is 0 or 1, by an atom that universal binary formulas define."""
        found = split_graph_atom(count.body, count.variables[0], self.functions) if count.variables else None
        if found is None or x not in found[0].arguments:
            return count
        (y,), (graph, rest) = count.variables, found
        if count not in self._defined:
            atom = self._make_auxiliary_atom(count, x)
            self.definitions.append(
                make_universal(self.simplifier, (x, y), logic.make_implies(graph, logic.make_iff(atom, rest)))
            )
            for index in self.shattered_constants.get(y.sort, ()):
                elsewhere = substitute_terms(graph, {y: Individual(y.sort, index)})
                self.definitions.append(
                    make_universal(self.simplifier, (x,), logic.make_implies(elsewhere, make_not(atom)))
                )
        return Count((), Atom(self._defined[count], (x,)))


def _require_two_variables(count: Count) -> None:
    if len(count.variables) > 2 and list_links(count.body):
        raise DeclinedError(_FO2_MESSAGE)
