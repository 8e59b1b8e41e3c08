"""Splits a two-variable (FO²) theory into unary formulas, binary formulas, cardinality and degree constraints."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import (
    FALSE,
    And,
    Atom,
    Between,
    Count,
    Equal,
    Formula,
    Or,
    Truth,
    Variable,
    bound_sum,
    get_free_variables,
    make_and,
    make_not,
    make_or,
    substitute_terms,
)
from fomaxent.engines.lifted.circuit import MINUS_ONE, ArithmeticCircuit
from fomaxent.engines.lifted.ir import (
    AUXILIARY_PREFIX,
    Congruence,
    DegreeDefinition,
    IrItem,
    LinearOrder,
    QueryCount,
    WeightedCount,
    is_universal,
)
from fomaxent.engines.lifted.monadic_counts import expand_to_polynomial
from fomaxent.engines.lifted.multinomial_sum import TotalBounds
from fomaxent.engines.lifted.propositional_wmc import WmcRule
from fomaxent.engines.lifted.simplifier import Simplifier, make_variable

TotalPolynomial = list[tuple[int, tuple[Hashable, ...]]]  # Σ coefficient · Π totals
_UNARY_PREFIX = f"{AUXILIARY_PREFIX}unary"


@dataclass(frozen=True, slots=True)
class Fo2Entry:
    """A formula in x, or in distinct x and y, with its role in the weighted count."""

    formula: Formula
    role: Literal["fact", "weight", "total", "degree", "shift", "test", "unary"]
    # A weight's node, or the index of a total, of a degree, or of a definition (for "shift" and "test").
    target: int = 0
    increment: int = 1


@dataclass(frozen=True)
class Degree:
    """A weighted count of the neighbours of each element of `sort`, excluding the element itself."""

    sort: str
    lower: int
    upper: int
    is_monotone: bool  # whether no neighbour decreases it
    modulus: int | None = None  # if given, only the residue matters, which is from `lower` to `upper`


@dataclass(frozen=True)
class DegreeTest:
    """The interval, or the residues, that a definition requires of a degree plus the definition's shift."""

    degree: int
    limit: TotalBounds
    residues: frozenset[int] = frozenset()


class Fo2Theory:
    """An FO² theory whose binary formulas refer to each unary subformula through one auxiliary atom."""

    def __init__(self, items: Iterable[IrItem], simplifier: Simplifier, circuit: ArithmeticCircuit) -> None:
        self.simplifier = simplifier
        self.unary_entries: dict[str, list[Fo2Entry]] = {}
        self.binary_entries: dict[tuple[str, str], list[Fo2Entry]] = {}
        self.unary_subformulas: dict[tuple[str, Formula], int] = {}
        self.total_count = 0
        self.limits: dict[Hashable, TotalBounds] = {}
        self.query_count: tuple[int, int] | None = None  # a total, and the constant to add to it
        self.products: dict[int, TotalPolynomial] = {}  # what counts of three variables or more add to a total
        self.exponents: list[tuple[int, TotalPolynomial]] = []  # and to the power of a node
        self.degrees: list[Degree] = []
        self.tests: list[DegreeTest] = []
        self.congruences: dict[int, Congruence] = {}  # the closed ones, by total
        self.order: LinearOrder | None = None
        self.is_signed = False  # whether a weight is negative
        self._degrees: dict[Hashable, int] = {}
        self._counted: dict[Count, int] = {}
        for item in items:
            if isinstance(item, WeightedCount):
                node = circuit.multiply_powers([(item.node, item.multiplier)])
                self.is_signed |= item.node == MINUS_ONE
                if len(item.count.variables) > 2:
                    self.exponents.append((node, self._add_polynomial(1, item.count)))
                else:
                    self._add_entry(item.count.variables, Fo2Entry(item.count.body, "weight", node))
            elif isinstance(item, DegreeDefinition):
                degree = self._add_degree(item.atom, item.test.terms, None)
                self.tests.append(DegreeTest(degree, (item.test.low, item.test.high)))
            elif isinstance(item, Congruence) and isinstance(item.condition, Truth):
                self.congruences[self._add_total(item.terms)] = item
            elif isinstance(item, Congruence):
                degree = self._add_degree(item.condition, item.terms, item.modulus)
                self.tests.append(DegreeTest(degree, (None, None), item.residues))
            elif isinstance(item, LinearOrder):
                if self.order is not None:
                    raise DeclinedError(
                        f"statements link the orders `{self.order.symbol}` and `{item.symbol}`; the limit is 1 order"
                    )
                self.order = item
                self.unary_entries.setdefault(item.sort, [])
            elif isinstance(item, QueryCount):
                self.query_count = self._add_total(item.terms), item.offset
            else:
                assert isinstance(item, Between)
                if is_universal(item) and all(len(count.variables) <= 2 for _, count in item.terms):
                    for _, count in item.terms:
                        self._add_entry(count.variables, Fo2Entry(make_not(count.body), "fact"))
                else:
                    self.limits[self._add_total(item.terms)] = item.low, item.high

    def _add_total(self, terms: Iterable[tuple[int, Count]]) -> int:
        total, self.total_count = self.total_count, self.total_count + 1
        for c, count in terms:
            if len(count.variables) > 2:
                self.products.setdefault(total, []).extend(self._add_polynomial(c, count))
            else:
                self._add_entry(count.variables, Fo2Entry(count.body, "total", total, c))
        return total

    def _add_polynomial(self, coefficient: int, count: Count) -> TotalPolynomial:
        terms = expand_to_polynomial(self.simplifier, count)
        for _, counts in terms:
            for part in counts:
                if part not in self._counted:
                    self._counted[part] = self._add_total([(1, part)])
        return [(coefficient * c, tuple(self._counted[part] for part in counts)) for c, counts in terms]

    def _add_degree(self, atom: Formula, written: Iterable[tuple[int, Count]], modulus: int | None) -> int:
        """Add the entries of the next test, which defines `atom`, and return the index of its degree."""
        (x,) = get_free_variables(atom)
        number = len(self.tests)
        singles = self.unary_entries.setdefault(x.sort, [])
        singles.append(Fo2Entry(atom, "test", number))
        terms = []
        for c, count in written:
            if count.variables:
                y = make_variable(1, count.variables[0].sort)
                terms.append((c, y, body := substitute_terms(count.body, {count.variables[0]: y})))
                if y.sort == x.sort:
                    singles.append(Fo2Entry(substitute_terms(body, {y: x}), "shift", number, c))
            else:
                singles.append(Fo2Entry(count.body, "shift", number, c))
        key = (x.sort, modulus, *terms)
        if key not in self._degrees:
            self._degrees[key] = degree = len(self.degrees)
            spans = [c * (self.simplifier.sizes[y.sort] - (y.sort == x.sort)) for c, y, _ in terms]
            is_monotone = all(c > 0 for c, _, _ in terms)
            bounds = (0, modulus - 1) if modulus else bound_sum(spans)
            self.degrees.append(Degree(x.sort, *bounds, is_monotone, modulus))
            for c, y, body in terms:
                self._add_pair(x, y, Fo2Entry(body, "degree", degree, c))
        return self._degrees[key]

    def _add_entry(self, variables: Sequence[Variable], entry: Fo2Entry) -> None:
        x, *others = variables
        if others:
            self._add_pair(x, others[0], entry)
            entry = replace(entry, formula=substitute_terms(entry.formula, {others[0]: x}))
        if not others or others[0].sort == x.sort:
            self.unary_entries.setdefault(x.sort, []).append(entry)

    def _add_pair(self, x: Variable, y: Variable, entry: Fo2Entry) -> None:
        for v in (x, y):
            self.unary_entries.setdefault(v.sort, [])
        formula = self.simplifier.substitute_atoms(entry.formula, {Equal(x, y): FALSE, Equal(y, x): FALSE})
        formula = self.simplifier.rewrite_formula(formula, self._abstract_unary)
        self.binary_entries.setdefault((x.sort, y.sort), []).append(replace(entry, formula=formula))

    def _abstract_unary(self, part: Formula) -> Formula | None:
        free = get_free_variables(part)
        if len(free) == 1:
            sort = free[0].sort
            renaming = {free[0]: make_variable(0, sort)}
            key = sort, substitute_terms(part, renaming)
            if key not in self.unary_subformulas:
                self.unary_subformulas[key] = len(self.unary_subformulas)
                self.unary_entries[sort].append(Fo2Entry(key[1], "unary", self.unary_subformulas[key]))
            return make_unary_atom(self.unary_subformulas[key], free[0])
        if isinstance(part, And | Or):
            join = make_and if isinstance(part, And) else make_or
            grouped: dict[tuple[Variable, ...], list[Formula]] = {}
            for piece in part.parts:
                grouped.setdefault(get_free_variables(piece), []).append(piece)
            pieces = [p for variables, own in grouped.items() for p in ([join(own)] if len(variables) == 1 else own)]
            return join(self.simplifier.rewrite_formula(piece, self._abstract_unary) for piece in pieces)
        return part if isinstance(part, Truth) else None


def list_rules(entries: Iterable[tuple[Fo2Entry, Formula]]) -> list[WmcRule]:
    """Return the rules for the facts and weights among `entries`, each of which comes with its conditioned formula."""
    return [(f, None if e.role == "fact" else e.target) for e, f in entries if e.role in ("fact", "weight")]


def select_patterns(patterns: Iterable[Atom], *sorts: str) -> list[Formula]:
    """Return the atom patterns whose variables have `sorts`, in that order."""
    return [pattern for pattern in patterns if tuple(v.sort for v in get_free_variables(pattern)) == sorts]


def make_unary_atom(number: int, argument: Variable) -> Atom:
    return Atom(f"{_UNARY_PREFIX}{number}", (argument,))


def is_unary_atom(formula: Formula) -> bool:
    return isinstance(formula, Atom) and formula.symbol.startswith(_UNARY_PREFIX)
