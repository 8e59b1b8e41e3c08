"""The intermediate representation (IR) of a normalized problem: closed facts, features, definitions and a query
count.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from fomaxent.core.logic import (
    Atom,
    Between,
    Count,
    Formula,
    Truth,
    Variable,
    get_free_variables,
    is_quantified,
    make_iff,
    make_not,
)
from fomaxent.engines.lifted.simplifier import Simplifier, make_variable

AUXILIARY_PREFIX = "#"  # of a predicate that abbreviates a formula and adds no worlds


@dataclass(frozen=True, slots=True)
class WeightedCount:
    """The factor node ** (multiplier · count)."""

    node: int
    multiplier: int
    count: Count


@dataclass(frozen=True, slots=True)
class DegreeDefinition:
    """An auxiliary predicate: for every x, `atom` is equivalent to `test`, which counts the neighbours of x."""

    atom: Atom
    test: Between


@dataclass(frozen=True, slots=True)
class QueryCount:
    """The linear count offset + Σ coefficient · count, whose distribution is queried. Its factor is its value's
    marker.
    """

    terms: tuple[tuple[int, Count], ...]
    offset: int


@dataclass(frozen=True, slots=True)
class Congruence:
    """The fact that `condition` holds exactly if Σ coefficient · count, modulo `modulus`, is among `residues`.

    `condition` is an auxiliary atom or its truth value. If it has the variable x, this holds for every x.
    """

    condition: Formula
    terms: tuple[tuple[int, Count], ...]
    modulus: int
    residues: frozenset[int]


@dataclass(frozen=True, slots=True)
class LinearOrder:
    """The fact that `symbol` is a strict linear order of `sort`, which has a successor atom for each of `distances`."""

    symbol: str
    sort: str
    distances: frozenset[int]


type IrItem = Formula | WeightedCount | DegreeDefinition | QueryCount | Congruence | LinearOrder


def get_successor_symbol(order_symbol: str, distance: int) -> str:
    return f"{AUXILIARY_PREFIX}next[{order_symbol}, {distance}]"


def list_counts(item: IrItem) -> list[Count]:
    """Return the formulas of `item`, each with the variables that the item itself binds."""
    if isinstance(item, WeightedCount):
        return [item.count]
    if isinstance(item, DegreeDefinition):
        return [Count((), item.atom), *(count for _, count in item.test.terms)]
    if isinstance(item, Congruence):
        return [Count((), item.condition), *(count for _, count in item.terms)]
    if isinstance(item, LinearOrder):
        pair = make_variable(0, item.sort), make_variable(1, item.sort)
        symbols = item.symbol, *(get_successor_symbol(item.symbol, distance) for distance in sorted(item.distances))
        return [Count(pair, Atom(symbol, pair)) for symbol in symbols]
    if isinstance(item, QueryCount | Between):
        return [count for _, count in item.terms]
    return [Count((), item)]


def is_universal(fact: Between) -> bool:
    return fact.high == 0 and fact.low is None and all(c > 0 for c, _ in fact.terms)


def make_universal(simplifier: Simplifier, variables: tuple[Variable, ...], body: Formula) -> Formula:
    return simplifier.normalize_between([(1, Count(variables, make_not(body)))], None, 0)


def replace_terms(
    item: QueryCount | Congruence, simplifier: Simplifier, written: Iterable[tuple[int, Count]]
) -> IrItem:
    terms, constant = simplifier.normalize_sum(written)
    if isinstance(item, QueryCount):
        return QueryCount(terms, item.offset + constant)
    residues = frozenset((residue - constant) % item.modulus for residue in item.residues)
    if terms:
        return Congruence(item.condition, terms, item.modulus, residues)
    fact = make_iff(item.condition, Truth(0 in residues))
    return make_universal(simplifier, variables, fact) if (variables := get_free_variables(fact)) else fact


def rewrite_item(item: IrItem, simplifier: Simplifier, transform: Callable[[Formula], Formula | None]) -> IrItem:
    if isinstance(item, WeightedCount):
        if (body := simplifier.rewrite_formula(item.count.body, transform)) is item.count.body:
            return item
        times, count = simplifier.normalize_count(item.count.variables, body)
        return WeightedCount(item.node, item.multiplier * times, count)
    if isinstance(item, LinearOrder):
        return item
    if isinstance(item, QueryCount | Congruence):
        counts = (
            (c, Count(count.variables, simplifier.rewrite_formula(count.body, transform))) for c, count in item.terms
        )
        if isinstance(item, Congruence):
            item = replace(item, condition=simplifier.rewrite_formula(item.condition, transform))
        return replace_terms(item, simplifier, counts)
    if isinstance(item, DegreeDefinition):
        test = simplifier.rewrite_formula(item.test, transform)
        if isinstance(test, Between) and is_quantified(test) and get_free_variables(test):
            return DegreeDefinition(item.atom, test)
        return make_universal(simplifier, get_free_variables(item.atom), make_iff(item.atom, test))
    return simplifier.rewrite_formula(item, transform)
