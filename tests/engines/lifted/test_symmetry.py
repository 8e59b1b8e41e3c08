"""The orbits of tuples under the symmetry of a counting problem."""

from collections import Counter
from itertools import product

from fomaxent.core.logic import Atom, Count, Variable
from fomaxent.engines.lifted.symmetry import DomainSymmetry
from tests.engines.lifted.families import parse_counting_problem

PROBLEM = parse_counting_problem("domain D = 7 including Ann, Bob, Cy, Di\np(Ann)\np(Cy)\nk(Di, Di) or k(Di, Bob)")
VARIABLES = tuple(Variable(name, "D") for name in "xyzuv")


def list_orbits(variables):
    count = Count(variables, Atom("q", variables))
    return DomainSymmetry(PROBLEM.vocabulary, PROBLEM.facts, ()).list_tuple_orbits(count)


def get_pattern(row):
    return tuple(("pBpD..."[index], row.index(index)) for index in row)


def test_each_orbit_has_one_representative_and_its_size():
    orbits = [(get_pattern([x.index for x in atom.arguments]), size) for size, atom in list_orbits(VARIABLES[:3])]
    assert sorted(orbits) == sorted(Counter(map(get_pattern, product(range(7), repeat=3))).items())


def test_too_many_orbits_are_not_listed():
    assert list_orbits(VARIABLES) is None
