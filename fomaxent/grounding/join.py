"""The tuples that a quantifier must visit: a join on sparse relations, in place of a loop over all of them."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fomaxent.core.index_arrays import find_unique_rows, join_sorted_keys
from fomaxent.core.logic import (
    And,
    Apply,
    Atom,
    Count,
    Equal,
    Exists,
    ForAll,
    Formula,
    Individual,
    Member,
    Not,
    Or,
    Row,
    RowSet,
    Term,
    Variable,
    get_free_variables,
)
from fomaxent.core.problem import Vocabulary
from fomaxent.core.row_array import RowArray, RowKeys, to_row_array
from fomaxent.core.world_space import Indices
from fomaxent.grounding.bindings import Bindings

_MAX_ALTERNATIVES = 64
_PARENT = "parent"  # the key of the column that has each tuple's outer row


class _Guard(NamedTuple):
    """The terms must be one of the rows. None matches anything."""

    terms: tuple[Term | None, ...]
    rows: RowSet


class _JoinStep(NamedTuple):
    """One step of a join: from the values of known terms to those of new variables."""

    known: tuple[Term, ...]
    new: tuple[Term, ...]
    known_rows: RowKeys  # the distinct rows of the relation: their known columns
    matches: Indices  # and their new columns
    fan_out: float


def _find_guards(
    formula: Formula, value: bool, closed: Mapping[str, RowSet], inner: frozenset[Variable]
) -> list[list[_Guard]]:
    """Alternatives, one of which must hold in full for the formula to be able to take this value."""

    def make_guard(terms: Iterable[Term], rows: RowSet) -> list[list[_Guard]]:
        return [[_Guard(tuple(None if isinstance(t, Apply) or t in inner else t for t in terms), rows)]]

    match formula:
        case Atom(symbol, arguments) if value and symbol in closed:
            return make_guard(arguments, closed[symbol])
        case Member(arguments, rows) if value:
            return make_guard(arguments, rows)
        case Equal(Individual(_, index), term) | Equal(term, Individual(_, index)) if value:
            return make_guard((term,), frozenset({(index,)}))
        case Not(body):
            return _find_guards(body, not value, closed, inner)
        case ForAll(variables, body) | Exists(variables, body):
            return _find_guards(body, value, closed, inner | set(variables))
        case And(parts) | Or(parts):
            each = [_find_guards(part, value, closed, inner) for part in parts]
            if isinstance(formula, And) != value:
                return [[]] if [[]] in each else list(itertools.chain.from_iterable(each))
            combined: list[list[_Guard]] = [[]]
            for alternatives in each:
                if len(combined) == 1 or len(combined) * len(alternatives) <= _MAX_ALTERNATIVES:
                    combined = [first + second for first in combined for second in alternatives]
            return combined
    return [[]]


@lru_cache(maxsize=128)
def _build_index(rows: RowSet, width: int, known: Row, new: Row) -> tuple[RowKeys, Indices, float]:
    """Return the `known` and the `new` columns of the distinct projected rows, and how many a key has on average."""
    projected = to_row_array(rows, width)
    if known + new != tuple(range(width)):
        projected = RowArray(projected[:, known + new]).array
    keys, matches = np.hsplit(projected, [len(known)])
    key_count = 1 + np.count_nonzero((keys[1:] != keys[:-1]).any(axis=1))
    return RowKeys(keys), matches, len(keys) / int(key_count)


def _order_lookups(guards: list[_Guard], unbound: Collection[Term]) -> list[_JoinStep]:
    """A join order, narrowest step first. A guard that binds nothing is left to the formula itself."""
    lookups: list[_JoinStep] = []
    while True:
        options = []
        for terms, rows in guards:
            new = {term: column for column, term in enumerate(terms) if term is not None and term in unbound}
            known = {column: term for column, term in enumerate(terms) if term is not None and term not in unbound}
            if new:
                index = _build_index(rows, len(terms), tuple(known), tuple(new.values()))
                options.append(_JoinStep(tuple(known.values()), tuple(new), *index))
        if not options:
            return lookups
        lookups.append(min(options, key=lambda lookup: lookup.fan_out))
        unbound = [term for term in unbound if term not in lookups[-1].new]


@dataclass(frozen=True)
class QuantifierJoin:
    """A join plan. Outside the tuples that it yields, the body has the value `default` in every world."""

    variables: tuple[Variable, ...]  # those of the quantifier that occur in its body
    sizes: tuple[int, ...]
    alternatives: list[list[_JoinStep]]
    default: bool

    @property
    def size(self) -> float:
        """About how many tuples it lists."""
        total = 0.0
        for lookups in self.alternatives:
            bound = {term for lookup in lookups for term in lookup.new}
            rest = (float(min(n, 10**30)) for v, n in zip(self.variables, self.sizes, strict=True) if v not in bound)
            total += math.prod(lookup.fan_out for lookup in lookups) * math.prod(rest)
        return total

    def expand_rows(
        self, outer_size: int, read_term: Callable[[Term], Indices], charge_steps: Callable[[int], None]
    ) -> tuple[Indices, list[Indices]]:
        """Return the tuples for a batch of outer bindings: each one's outer row, and a column for each variable."""
        found = [self._run_lookups(lookups, outer_size, read_term, charge_steps) for lookups in self.alternatives]
        columns = found[0] if found else [np.zeros(0, np.int64)] * (1 + len(self.variables))
        if len(found) > 1:
            columns = list(map(np.concatenate, zip(*found, strict=True)))
            distinct = find_unique_rows(columns, len(columns[0]))[0]
            columns = [column[distinct] for column in columns]
        return columns[0], columns[1:]

    def _run_lookups(
        self,
        lookups: list[_JoinStep],
        outer_size: int,
        read_term: Callable[[Term], Indices],
        charge_steps: Callable[[int], None],
    ) -> list[Indices]:
        found = Bindings(outer_size, {_PARENT: np.arange(outer_size)})
        for known, new, known_rows, matches, _ in lookups:
            columns = found.columns
            probes = [columns[term] if term in columns else read_term(term)[columns[_PARENT]] for term in known]
            sought = known_rows.encode_columns(probes, found.size)
            rows, matched = join_sorted_keys(known_rows.keys, sought, sought, charge_steps)
            found = found.take_rows(rows).add_columns(dict(zip(new, matches[matched].T, strict=True)))
        if rest := {v: size for v, size in zip(self.variables, self.sizes, strict=True) if v not in found.columns}:
            charge_steps(max(1, found.size) * math.prod(rest.values()))
            found = found.expand_product(rest)
        return [found.columns[key] for key in (_PARENT, *self.variables)]


def plan_join(node: ForAll | Exists | Count, vocabulary: Vocabulary, closed: Mapping[str, RowSet]) -> QuantifierJoin:
    """The shortest of the plain loop, the tuples where the body can be true, and those where it can be false."""
    occurring = get_free_variables(node.body)
    variables = tuple(variable for variable in dict.fromkeys(node.variables) if variable in occurring)
    sizes = tuple(vocabulary.sorts[variable.sort].size for variable in variables)
    joins = [QuantifierJoin(variables, sizes, [[]], isinstance(node, ForAll))]
    for default in (False, True) if variables else ():
        alternatives = [
            _order_lookups(guards, variables) for guards in _find_guards(node.body, not default, closed, frozenset())
        ]
        if all(alternatives):
            joins.append(QuantifierJoin(variables, sizes, alternatives, default))
    return min(joins, key=lambda join: join.size)
