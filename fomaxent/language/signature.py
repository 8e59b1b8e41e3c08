"""The signature of a base: its sorts, symbols, tables and definitions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.problem import Sort, Symbol, Vocabulary, get_sort_name
from fomaxent.language.syntax import Define

if TYPE_CHECKING:
    from fomaxent.core.rational_array import RationalArray

UNNAMED = "(unnamed)"
DEFAULT_SORT = "Thing"  # the name of a domain that was given none
PLACEHOLDER_SIZE = 10**30  # stands for an infinite sort: a named individual's share of a statistic is below rounding


@dataclass(frozen=True)
class DeclaredSort:
    name: str
    size: int | None  # None is infinite
    names: tuple[str, ...]  # of the first individuals; integers have their numerals here
    indices: Mapping[str, int]  # the inverse of `names`
    values: Sequence[int] | None = None  # each individual's integer, if the sort is numeric


@dataclass(frozen=True)
class NumberTable:
    """A table of constant numbers. `values` has an axis for each of `sorts`."""

    sorts: tuple[str, ...]
    values: RationalArray

    @cached_property
    def entries(self) -> Mapping[tuple[int, ...], Fraction]:
        """The numbers by their tuple of indices."""
        return dict(zip(product(*map(range, self.values.shape)), self.values.to_fractions().flat, strict=True))


@dataclass(frozen=True)
class Signature:
    sorts: Mapping[str, DeclaredSort]
    symbols: Mapping[str, Symbol]  # predicates, functions and unknown constants
    tables: Mapping[str, NumberTable]
    definitions: Mapping[str, Define]
    tolerance: Fraction | None = None  # the default width of `~=`
    has_implicit_predicates: bool = field(default=False, compare=False)  # taken from their use, not declared
    is_causal: bool = field(default=False, compare=False)  # whether the base has a `cause` line
    orders: frozenset[str] = field(default=frozenset(), compare=False)  # the predicates of its `order` lines

    @property
    def infinite_sorts(self) -> frozenset[str]:
        return frozenset(name for name, sort in self.sorts.items() if sort.size is None)

    @property
    def is_infinite(self) -> bool:
        return bool(self.infinite_sorts)

    def is_declared(self, name: str) -> bool:
        """Return whether the base gives `name` a meaning of its own, which hides a built-in function."""
        return name in self.symbols or name in self.tables or name in self.definitions

    def count_tuples(self, variables: Iterable[logic.Variable]) -> int:
        """Return the number of tuples that `variables` range over. An infinite sort is declined."""
        return math.prod([get_finite_size(self.sorts[variable.sort]) for variable in variables])

    def get_sort(self, term: logic.Term) -> DeclaredSort:
        return self.sorts[get_sort_name(term, self.symbols)]


def get_finite_size(sort: DeclaredSort | Sort) -> int:
    if sort.size is None:
        raise DeclinedError(
            f"the domain {sort.name} is infinite, and this needs a finite one", fix="give a size with --size"
        )
    return sort.size


def get_labels(signature: Signature, individuals: Iterable[logic.Term]) -> list[str]:
    """The individuals' names. Different unnamed ones of a sort are numbered."""
    seen: dict[str, dict[int, int]] = {}
    names = []
    for individual in individuals:
        assert isinstance(individual, logic.Individual)
        known = signature.sorts[individual.sort].names
        if individual.index < len(known):
            names.append(known[individual.index])
        else:
            numbers = seen.setdefault(individual.sort, {})
            number = numbers.setdefault(individual.index, len(numbers) + 1)
            names.append(UNNAMED if number == 1 else f"(unnamed {number})")
    return names


def build_vocabulary(signature: Signature) -> Vocabulary:
    sorts = {name: Sort(name, get_finite_size(sort), sort.names) for name, sort in signature.sorts.items()}
    return Vocabulary(sorts, signature.symbols)


def get_reserved_names(signature: Signature) -> set[str]:
    """The names that a new variable must not have."""
    names = (name for sort in signature.sorts.values() for name in sort.names)
    return {*signature.symbols, *signature.definitions, *signature.tables, *names}
