"""Counts over at most three variables, as sums of motif counts, so that no grounding is ever stored.

A motif is a product of unary and binary atoms, summed over the tuples of distinct individuals.
"""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Atom, Count, Equal, Formula, Individual, Member, Term, Variable
from fomaxent.core.problem import Sort
from fomaxent.core.world_space import Floats
from fomaxent.engines.sample.graph.polynomial import compute_mobius_transform
from fomaxent.language.truth_tables import evaluate_formula

type Property = str | tuple[int, ...]  # a unary predicate, the diagonal of a relation, or a fixed set of individuals
type MotifAtom = tuple[Any, tuple[int, ...]]  # a property or a relation, and its variables' numbers
type Motif = tuple[MotifAtom, ...]
type View = tuple[str, bool]  # a relation, and whether it is transposed

MAX_VARIABLES = 3
_MAX_ATOMS = 12


class PairTerm(NamedTuple):
    """A function of two distinct individuals x and y: a product of atoms, summed over a third one, z, if it has one."""

    xy: tuple[View, ...]
    xz: tuple[View, ...]
    yz: tuple[View, ...]
    properties: tuple[tuple[Property, ...], ...]  # of x, of y and of z

    @property
    def has_third(self) -> bool:
        return bool(self.xz or self.yz or self.properties[2])


def replace_individuals(count: Count, fixed: Collection[Individual], sort: Sort) -> tuple[Count, int]:
    """Return a count without individuals as arguments, and the number of renamings of `count` whose sum it is.

    The individuals that are not `fixed` range over all such.
    """
    named = list(dict.fromkeys(node for node in logic.walk_tree(count) if isinstance(node, Individual)))
    arguments = {term for node in logic.walk_tree(count) if isinstance(node, Atom) for term in node.arguments}
    variables = {
        each: Variable(f"#{each.index}", each.sort) for each in named if each in arguments or each not in fixed
    }
    free = [variable for each, variable in variables.items() if each not in fixed]
    excluded = frozenset((each.index,) for each in fixed if each.sort == sort.name)
    guards: list[Formula] = [Equal(variable, each) for each, variable in variables.items() if each in fixed]
    guards += (logic.make_not(logic.make_member((variable,), excluded)) for variable in free)
    guards += (logic.Not(Equal(*pair)) for pair in itertools.combinations(free, 2))
    renaming: dict[Term, Term] = {each: variable for each, variable in variables.items()}  # noqa: C416 (wider keys)
    body = logic.make_and((*guards, logic.substitute_terms(count.body, renaming)))
    return Count((*count.variables, *variables.values()), body), math.perm(sort.size - len(excluded), len(free))


def _rename_motif(motif: Motif, numbers: Mapping[int, int], symmetric: Collection[str]) -> Motif:
    renamed = ((name, tuple(numbers[each] for each in variables)) for name, variables in motif)
    return tuple(
        sorted(((name, tuple(sorted(v)) if name in symmetric else v) for name, v in renamed), key=_get_atom_key)
    )


def _get_atom_key(atom: MotifAtom) -> tuple[Any, ...]:
    """Binary atoms sort first, so that a canonical motif links its first two variables if it links any."""
    return -len(atom[1]), atom[1], isinstance(atom[0], str), atom[0]


def count_variables(motif: Motif) -> int:
    return len({variable for _, variables in motif for variable in variables})


def _iter_leaves(formula: Formula) -> Iterator[Atom | Equal | Member]:
    for node in logic.walk_tree(formula):
        is_table = isinstance(node, Member) and len(node.arguments) > 1
        if is_table or isinstance(node, logic.Apply | logic.ForAll | logic.Exists) or getattr(node, "variables", None):
            raise DeclinedError("a formula that is not stored may have no function, table or inner quantifier")
        if isinstance(node, Atom | Equal | Member):
            yield node


def _convert_leaf(leaf: Atom | Equal | Member, numbers: Mapping[Term, int], symmetric: Collection[str]) -> Any:
    """Return the motif atom of `leaf` where its variables are the distinct individuals `numbers`, or its truth."""
    terms = (leaf.left, leaf.right) if isinstance(leaf, Equal) else leaf.arguments
    variables = tuple(dict.fromkeys(numbers[term] for term in terms if isinstance(term, Variable)))
    named = tuple(term.index for term in terms if isinstance(term, Individual))
    if isinstance(leaf, Member):
        return tuple(sorted(index for (index,) in leaf.rows)), variables
    if isinstance(leaf, Equal):
        return (named, variables) if named else len(variables) == 1
    if named or not 0 < len(terms) <= 2:
        raise DeclinedError("a formula that is not stored may have only unary and binary predicates")
    return leaf.symbol, tuple(sorted(variables)) if leaf.symbol in symmetric else variables


def expand_count(count: Count, sort: Sort, symmetric: Collection[str] = ()) -> Counter[Motif]:
    """Return the coefficient of each motif in `count`, where the relations in `symmetric` are so."""
    leaves, variables = list(dict.fromkeys(_iter_leaves(count.body))), logic.get_free_variables(count.body)
    if len(variables) > MAX_VARIABLES or len(leaves) > _MAX_ATOMS or any(v.sort != sort.name for v in count.variables):
        raise DeclinedError(f"a formula that is not stored may have {MAX_VARIABLES} variables, all of one domain")
    repeats = sort.size ** (len(count.variables) - len(variables))
    coefficients: Counter[Motif] = Counter()
    for pattern in itertools.product(range(len(variables)), repeat=len(variables)):
        if list(dict.fromkeys(pattern)) != list(range(distinct := len(set(pattern)))):
            continue  # each partition of the variables is taken once
        numbers: dict[Term, int] = dict(zip(variables, pattern, strict=True))
        converted = {leaf: _convert_leaf(leaf, numbers, symmetric) for leaf in leaves}
        atoms = list(dict.fromkeys(atom for atom in converted.values() if not isinstance(atom, bool)))
        grid = dict(zip(atoms, np.indices((2,) * len(atoms), sparse=True), strict=True))
        truths = evaluate_formula(count.body, {leaf: grid.get(atom, atom) for leaf, atom in converted.items()}.get)
        table = compute_mobius_transform(np.broadcast_to(truths, (2,) * len(atoms)))
        for cell in np.argwhere(table).tolist():
            motif = tuple(itertools.compress(atoms, cell))
            used = list({variable for _, members in motif for variable in members})
            images = (
                _rename_motif(motif, dict(zip(order, itertools.count(), strict=False)), symmetric)
                for order in itertools.permutations(used)
            )
            canonical = min(images, key=lambda image: list(map(_get_atom_key, image)))
            unused = math.perm(max(0, sort.size - len(used)), distinct - len(used))
            coefficients[canonical] += int(table[*cell]) * unused * repeats
    return Counter({motif: coefficient for motif, coefficient in coefficients.items() if coefficient})


def tabulate_motifs(counts: Sequence[Count], sort: Sort, symmetric: Collection[str]) -> tuple[list[Motif], Floats]:
    """Return the motifs of `counts`, and their coefficients as counts by motifs."""
    expansions = [expand_count(count, sort, symmetric) for count in counts]
    motifs = list(dict.fromkeys(itertools.chain.from_iterable(expansions)))
    rows = [[float(expansion[motif]) for motif in motifs] for expansion in expansions]
    return motifs, np.array(rows).reshape(len(counts), len(motifs))


def build_pair_term(motif: Motif, symmetric: Collection[str]) -> PairTerm:
    """Return `motif` as a function of its variables 0 and 1."""
    xy, xz, yz = (
        tuple((name, v != pair and name not in symmetric) for name, v in motif if sorted(v) == list(pair))
        for pair in ((0, 1), (0, 2), (1, 2))
    )
    return PairTerm(xy, xz, yz, tuple(tuple(name for name, v in motif if v == (number,)) for number in range(3)))


def iter_derivatives(motif: Motif, symmetric: Collection[str]) -> Iterator[tuple[tuple[Any, int], Motif]]:
    """Yield each symbol with its arity, and a term of the change in `motif` when its atom on 0, or 0 and 1, is set."""
    for atom in motif:
        name, variables = atom
        others = [variable for variable in range(count_variables(motif)) if variable not in variables]
        for order in (variables, variables[::-1]) if name in symmetric and len(variables) == 2 else (variables,):
            numbers = {variable: number for number, variable in enumerate((*order, *others))}
            yield (name, len(variables)), _rename_motif(tuple(a for a in motif if a != atom), numbers, symmetric)
