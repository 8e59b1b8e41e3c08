"""Classes of exchangeable individuals, and the orbits of tuples under their permutations."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice, product
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.deadline import DeadlineExceededError, check_deadline
from fomaxent.core.errors import IntractableError, Position
from fomaxent.core.logic import Formula, Individual, Term, Variable, make_one_of
from fomaxent.core.problem import Sort, Symbol, find_individuals
from fomaxent.language.limits import MAX_EXPANSION, make_expansion_error
from fomaxent.language.signature import DeclaredSort, get_finite_size


@dataclass(frozen=True, eq=False)
class SymmetryClass:
    """A class of exchangeable individuals of `sort`: those in `indices`, or all the others if `is_complement`."""

    sort: DeclaredSort | Sort
    indices: frozenset[int]
    is_complement: bool = False

    @property
    def size(self) -> int:
        return get_finite_size(self.sort) - len(self.indices) if self.is_complement else len(self.indices)

    def get_first(self, number: int = 1) -> list[Individual]:
        """Return the first `number` individuals; named ones come first."""
        indices = (i for i in count() if i not in self.indices) if self.is_complement else sorted(self.indices)
        return [Individual(self.sort.name, index) for index in islice(indices, min(number, self.size))]

    def make_membership(self, term: Term) -> Formula:
        named = frozenset((index,) for index in self.indices if index < len(self.sort.names))
        unnamed = (Individual(self.sort.name, i) for i in sorted(self.indices) if i >= len(self.sort.names))
        membership = logic.make_or(
            [make_one_of((term,), (self.sort.name,), named), *(logic.make_equal(term, x) for x in unnamed)]
        )
        return logic.make_not(membership) if self.is_complement else membership


Classes = Mapping[str, Sequence[SymmetryClass]]


class TupleOrbit(NamedTuple):
    """An orbit of tuples. With `values` substituted, they are the tuples of `variables` that satisfy `guard`."""

    representative: dict[Variable, Term]
    values: dict[Variable, Term]
    variables: tuple[Variable, ...]
    guard: Formula
    size: int

    def select_representative(self) -> TupleOrbit:
        """Return the orbit that holds the representative alone."""
        return TupleOrbit(self.representative, self.representative, (), logic.TRUE, 1)


TRIVIAL_ORBIT = TupleOrbit({}, {}, (), logic.TRUE, 1)  # of a statement with no variables


def partition_sort(sort: DeclaredSort | Sort, colours: Mapping[int, Hashable]) -> list[SymmetryClass]:
    """Group the individuals of `sort` by their value in `colours`; those without one form a further class."""
    groups: dict[Hashable, list[int]] = {}
    for index in sorted(colours):
        groups.setdefault(colours[index], []).append(index)
    classes = [SymmetryClass(sort, frozenset(group)) for group in groups.values()]
    return classes + [SymmetryClass(sort, frozenset(colours), is_complement=True)] * (
        len(colours) < get_finite_size(sort)
    )


class Colouring:
    """The marks that tell individuals apart. Two with the same properties are exchangeable, unless one is isolated."""

    def __init__(self, symbols: Mapping[str, Symbol]) -> None:
        self._symbols = symbols
        self._properties: defaultdict[str, dict[int, set[Hashable]]] = defaultdict(dict)  # by sort and index
        self._isolated: defaultdict[str, set[int]] = defaultdict(set)

    def add_property(self, sort: str, rows: Iterable[tuple[int, ...]], key: Hashable) -> None:
        """Give the property `key` to the individual of each of the unary `rows`."""
        for (index,) in rows:
            self._properties[sort].setdefault(index, set()).add(key)

    def isolate_indices(self, sort: str, indices: Iterable[int]) -> None:
        self._isolated[sort].update(indices)

    def isolate_named(self, nodes: Iterable[object]) -> None:
        """Isolate each individual that is one of `nodes`, or is in the rows of one."""
        for node in nodes:
            if isinstance(node, Individual):
                self._isolated[node.sort].add(node.index)
            elif isinstance(node, logic.Member):
                for sort, index in find_individuals(self._symbols, node):
                    self._isolated[sort].add(index)

    def get_colour(self, sort: str, index: int) -> Hashable:
        return index if index in self._isolated[sort] else frozenset(self._properties[sort].get(index, ()))

    def list_classes(self, sort: DeclaredSort | Sort) -> list[SymmetryClass]:
        marked = self._properties[sort.name].keys() | self._isolated[sort.name]
        return partition_sort(sort, {index: self.get_colour(sort.name, index) for index in marked})


def isolate_individuals(classes: Classes, individuals: Iterable[Term]) -> Classes:
    """Return `classes` with each of `individuals` in a class of its own. A complement stays last."""
    refined = dict(classes)
    for term in dict.fromkeys(individuals):
        assert isinstance(term, Individual)
        groups = refined[term.sort] = list(refined[term.sort])
        (index,) = (i for i, group in enumerate(groups) if (term.index in group.indices) != group.is_complement)
        rest = replace(groups[index], indices=groups[index].indices ^ {term.index})
        groups[index : index + 1] = [SymmetryClass(rest.sort, frozenset({term.index})), *([rest] if rest.size else [])]
    return refined


def list_orbit_bodies(counted: logic.Count, classes: Classes, max_count: int) -> list[tuple[int, Formula]] | None:
    """Return each tuple orbit's size, with the body of `counted` at a representative; None beyond `max_count`."""
    try:
        orbits = list(enumerate_orbits(counted.variables, classes, None, max_count))
    except DeadlineExceededError:
        raise
    except IntractableError:
        return None
    return [(orbit.size, logic.substitute_terms(counted.body, orbit.representative)) for orbit in orbits]


def enumerate_orbits(
    variables: Sequence[Variable], classes: Classes, position: Position | None, max_count: int = MAX_EXPANSION
) -> Iterator[TupleOrbit]:
    """The tuples of the variables, grouped by each one's class and by which of them are equal."""
    if _bound_orbit_count(variables, classes) > max_count:
        raise make_expansion_error(position)
    # A pick is a class, and which of the distinct individuals taken from it so far is meant.
    patterns: list[tuple[tuple[SymmetryClass, int], ...]] = [()]
    for variable in variables:
        longer = []
        for picks in patterns:
            taken = {group: max(n for g, n in picks if g is group) + 1 for group, _ in picks}
            for group in classes[variable.sort]:
                longer += [(*picks, (group, n)) for n in range(min(taken.get(group, 0) + 1, group.size))]
            if len(longer) > max_count:
                raise make_expansion_error(position)
        patterns = longer

    members = {
        group: group.get_first(len(variables)) for sort in {v.sort for v in variables} for group in classes[sort]
    }
    guards: dict[tuple[SymmetryClass, Variable], Formula] = {}
    for picks in patterns:
        check_deadline()
        representative: dict[Variable, Term] = {}
        values: dict[Variable, Term] = {}
        kept: dict[tuple[SymmetryClass, int], Variable] = {}
        parts, size = [], 1
        for variable, (group, n) in zip(variables, picks, strict=True):
            individual = representative[variable] = members[group][n]
            if group.size == 1 and (not group.is_complement or individual.index < len(group.sort.names)):
                values[variable] = individual
            elif (group, n) in kept:
                values[variable] = kept[group, n]
            else:
                values[variable] = kept[group, n] = variable
                if (group, variable) not in guards:
                    guards[group, variable] = group.make_membership(variable)
                parts.append(guards[group, variable])
                parts += [logic.make_not(logic.make_equal(kept[group, earlier], variable)) for earlier in range(n)]
                size *= group.size - n
        yield TupleOrbit(representative, values, tuple(kept.values()), logic.make_and(parts), size)


def enumerate_related_orbits(
    variables: Sequence[Variable], relations: Sequence[logic.Member], classes: Classes, position: Position | None
) -> Iterator[TupleOrbit]:
    """Yield the orbits that may satisfy `relations`, which are over distinct `variables` and singleton classes.

    The first relation is joined with each later one that shares a variable with it.
    """
    known: list[Term] = []
    rows: list[tuple[int, ...]] = [()]
    for relation in relations:
        shared = [index for index, term in enumerate(relation.arguments) if term in known]
        if known and not shared:
            continue
        added = [index for index in range(len(relation.arguments)) if index not in shared]
        extensions: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
        for row in sorted(relation.rows):
            extensions.setdefault(tuple(row[i] for i in shared), []).append(tuple(row[i] for i in added))
        columns = [known.index(relation.arguments[index]) for index in shared]
        matches = [extensions.get(tuple(row[column] for column in columns), ()) for row in rows]
        if sum(map(len, matches)) > MAX_EXPANSION:
            raise make_expansion_error(position)
        rows = [row + extension for row, found in zip(rows, matches, strict=True) for extension in found]
        known += [relation.arguments[index] for index in added]
    others = enumerate_orbits([variable for variable in variables if variable not in known], classes, position)
    if not known:
        yield from others
        return
    for row, other in product(rows, others):
        chosen = {x: Individual(x.sort, index) for x, index in zip(known, row, strict=True) if isinstance(x, Variable)}
        assignment = {**other.representative, **chosen}
        yield other._replace(representative={x: assignment[x] for x in variables}, values={**other.values, **chosen})


def _bound_orbit_count(variables: Sequence[Variable], classes: Classes) -> int:
    """Return a lower bound on the number of orbits, so that an excessive number is refused without enumeration."""
    lower_bound = 1
    for sort, number in Counter(variable.sort for variable in variables).items():
        distinct = min(number // 2, max(group.size for group in classes[sort]))
        lower_bound *= max(len(classes[sort]) ** number, distinct ** (number - distinct))
    return lower_bound
