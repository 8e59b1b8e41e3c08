"""The node types of the core logic, and their smart constructors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import field
from fractions import Fraction
from itertools import groupby
from operator import itemgetter
from typing import Any, NoReturn

from fomaxent.core.errors import DeclinedError, Position
from fomaxent.core.value_class import value_class


@value_class
class Variable:
    name: str
    sort: str


@value_class
class Individual:
    """A domain element, identified by its sort and `index`. The named individuals have the lowest indices."""

    sort: str
    index: int


@value_class
class Apply:
    """A function application, whose value varies by world. An unknown constant is a nullary function."""

    symbol: str
    arguments: tuple[Term, ...] = ()


Term = Variable | Individual | Apply  # no `type` alias, which isinstance would refuse


@value_class
class Truth:
    value: bool


@value_class
class Atom:
    symbol: str
    arguments: tuple[Term, ...] = ()


@value_class
class Equal:
    left: Term
    right: Term


@value_class
class Member:
    """A table constraint: the tuple of the arguments' indices is in `rows`, which hold named individuals only."""

    arguments: tuple[Term, ...]
    rows: RowSet


@value_class
class Not:
    body: Formula


@value_class
class And:
    parts: tuple[Formula, ...]


@value_class
class Or:
    parts: tuple[Formula, ...]


@value_class
class Iff:
    left: Formula
    right: Formula


@value_class
class ForAll:
    variables: tuple[Variable, ...]
    body: Formula


@value_class
class Exists:
    variables: tuple[Variable, ...]
    body: Formula


@value_class
class Count:
    """The number of tuples of `variables` that satisfy `body`; with no variables, 1 or 0. A variable need not occur in
    `body`.
    """

    variables: tuple[Variable, ...]
    body: Formula


@value_class
class Propensity(Count):
    """The feature of a `propensity` line: the log of a Dirichlet-multinomial factor on the values of `subject`, over
    the tuples of `variables` that satisfy `condition`.

    It is no number of tuples, so it has no `body`: code that would read it as a plain count raises `DeclinedError`.
    """

    body: Formula = field(init=False, compare=False, repr=False)
    subject: Atom | Apply
    condition: Formula
    values: tuple[Individual, ...]  # of a function; empty for a predicate
    strength: Fraction
    source: Position | None  # keeps a repeated line a second factor

    def __getattr__(self, name: str) -> NoReturn:
        if name != "body":
            raise AttributeError(name)
        raise DeclinedError(f"this operation does not support the propensity of `{self.subject.symbol}`", self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        return Propensity, (self.variables, self.subject, self.condition, self.values, self.strength, self.source)

    @property
    def outcomes(self) -> list[Formula]:
        return self.list_outcomes(self.subject.arguments)

    def list_outcomes(self, arguments: tuple[Term, ...]) -> list[Formula]:
        """Return, for each value, the formula that the subject's symbol takes it at `arguments`."""
        atom = Atom(self.subject.symbol, arguments)
        return [Equal(Apply(atom.symbol, arguments), value) for value in self.values] or [Not(atom), atom]


@value_class
class Between:
    """A linear constraint low <= Σ coefficient · count <= high, where None is unbounded. Integers may exceed 64
    bits.
    """

    terms: tuple[tuple[int, Count], ...]
    low: int | None
    high: int | None


Item = Atom | Apply  # a random variable, if its arguments are individuals; no `type` alias, as for `Term`


Compound = Not | And | Or | Iff | Between  # a function of the truth values of its operands, unless it is quantified
type Formula = Truth | Atom | Equal | Member | Not | And | Or | Iff | ForAll | Exists | Between
type Node = Term | Formula | Count
type Row = tuple[int, ...]  # the index of each argument in its sort
type RowSet = AbstractSet[Row]  # hashable: a `frozenset`, or a `RowArray`
type Substitution = Mapping[Any, Term]  # the keys are terms; `Mapping` is invariant in them
type Linear = tuple[tuple[Fraction, Count], ...]  # Σ coefficient · count; a constant is a multiple of ONE

TRUE = Truth(True)
FALSE = Truth(False)
ONE = Count((), TRUE)


def make_not(formula: Formula) -> Formula:
    if isinstance(formula, Truth):
        return Truth(not formula.value)
    return formula.body if isinstance(formula, Not) else Not(formula)


def split_literal(formula: Formula) -> tuple[Formula, bool]:
    """Return `formula` without its outermost negation, and whether it has none."""
    return (formula.body, False) if isinstance(formula, Not) else (formula, True)


def _make_nary(kind: type[And] | type[Or], identity: Truth, formulas: Iterable[Formula]) -> Formula:
    parts: list[Formula] = []
    for formula in formulas:
        if isinstance(formula, Truth):
            if formula.value != identity.value:
                return formula
        elif isinstance(formula, kind):
            parts.extend(formula.parts)
        else:
            parts.append(formula)
    return kind(tuple(parts)) if len(parts) > 1 else parts[0] if parts else identity


def make_and(formulas: Iterable[Formula]) -> Formula:
    return _make_nary(And, TRUE, formulas)


def make_or(formulas: Iterable[Formula]) -> Formula:
    return _make_nary(Or, FALSE, formulas)


def make_implies(premise: Formula, conclusion: Formula) -> Formula:
    return make_or((make_not(premise), conclusion))


def make_iff(left: Formula, right: Formula) -> Formula:
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Truth):
            return other if one.value else make_not(other)
    return Iff(left, right)


def make_equal(left: Term, right: Term) -> Formula:
    if left == right:
        return TRUE
    return FALSE if isinstance(left, Individual) and isinstance(right, Individual) else Equal(left, right)


def make_member(arguments: tuple[Term, ...], rows: RowSet) -> Formula:
    known = tuple(term.index for term in arguments if isinstance(term, Individual))
    return Truth(known in rows) if not rows or len(known) == len(arguments) else Member(arguments, rows)


def make_one_of(terms: tuple[Term, ...], sorts: Sequence[str], rows: RowSet) -> Formula:
    """Membership in the rows; a single row is written as equalities."""
    if len(rows) != 1:
        return make_member(terms, rows)
    (row,) = rows
    return make_and(make_equal(t, Individual(sort, i)) for t, sort, i in zip(terms, sorts, row, strict=True))


def split_rows(rows: Iterable[tuple[int, ...]]) -> dict[int, frozenset[tuple[int, ...]]]:
    """Map each first index of the `rows` of a `Member`, ascending, to the tails of its rows."""
    return {head: frozenset(row[1:] for row in own) for head, own in groupby(sorted(rows), itemgetter(0))}


def make_forall(variables: tuple[Variable, ...], body: Formula) -> Formula:
    """Sorts are never empty, so a quantifier over a truth value is that value."""
    return ForAll(variables, body) if variables and not isinstance(body, Truth) else body


def make_exists(variables: tuple[Variable, ...], body: Formula) -> Formula:
    return Exists(variables, body) if variables and not isinstance(body, Truth) else body


def make_linear(terms: Iterable[tuple[Fraction | int, Count]]) -> Linear:
    """Return the sum of `terms`, with like terms merged and zero terms dropped."""
    merged: dict[Count, Fraction | int] = {}
    for coefficient, count in terms:
        merged[count] = coefficient if (total := merged.get(count)) is None else total + coefficient
    nonzero = ((c, count) for count, c in merged.items() if c and count.body != FALSE)
    return tuple((c if isinstance(c, Fraction) else Fraction(c), count) for c, count in nonzero)


def scale_to_integers(terms: Linear) -> tuple[tuple[tuple[int, Count], ...], Fraction]:
    """Return `terms` with coprime integer coefficients, and the positive unit that they are multiples of."""
    if not terms:
        return (), Fraction(1)
    divisor, multiple = math.gcd(*(c.numerator for c, _ in terms)), math.lcm(*(c.denominator for c, _ in terms))
    integers = tuple((c.numerator // divisor * (multiple // c.denominator), count) for c, count in terms)
    return integers, Fraction(divisor, multiple)


def split_linear(terms: Linear) -> tuple[Fraction | int, tuple[tuple[int, Count], ...], Fraction]:
    """Return the constant of `terms`, and then `scale_to_integers` of the other terms."""
    constant = sum(c for c, count in terms if count == ONE)
    return constant, *scale_to_integers(tuple(term for term in terms if term[1] != ONE))


def bound_sum(extremes: Iterable[int]) -> tuple[int, int]:
    """Return the least and the greatest sum of terms that each lie between 0 and one of `extremes`."""
    lower = upper = 0
    for extreme in extremes:
        lower, upper = lower + min(0, extreme), upper + max(0, extreme)
    return lower, upper


def round_bounds(
    low: Fraction | int | None, high: Fraction | int | None, constant: Fraction | int, unit: Fraction | int
) -> tuple[int | None, int | None]:
    """Return the bounds on an integer n that amount to `low` <= `constant` + `unit` · n <= `high`."""
    if unit < 0:
        low, high = high, low
    return None if low is None else -((constant - low) // unit), None if high is None else (high - constant) // unit


def make_between(
    terms: Iterable[tuple[Fraction | int, Count]], low: Fraction | int | None, high: Fraction | int | None
) -> Formula:
    """low <= Σ terms <= high, exactly. A strict comparison is the negation of the opposite one."""
    constant, integers, unit = split_linear(make_linear(terms))
    int_low, int_high = round_bounds(low, high, constant, unit)
    if not integers:
        return Truth((int_low is None or int_low <= 0) and (int_high is None or int_high >= 0))
    if int_low is not None and int_high is not None and int_low > int_high:
        return FALSE
    return TRUE if int_low is None and int_high is None else Between(integers, int_low, int_high)


def make_zero_count(count: Count) -> Formula:
    """Return the formula which states that `count` is zero."""
    return make_forall(count.variables, make_not(count.body))


def make_literal(item: Item, value: Truth | Individual) -> Formula:
    """Return the formula which states that `item` has `value`."""
    if isinstance(item, Apply):
        assert isinstance(value, Individual)
        return Equal(item, value)
    return item if value == TRUE else Not(item)


def match_literal(formula: Formula) -> tuple[Item, int] | None:
    """The inverse of `make_literal`: return the item and the index of its value, or None for any other formula."""
    match formula:
        case (Atom() as atom) | Not(Atom() as atom):
            return atom, int(atom is formula)
        case Equal(Apply() as term, Individual(_, value)) | Equal(Individual(_, value), Apply() as term):
            return term, value
    return None
