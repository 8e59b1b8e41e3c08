"""Symmetry detection: the orbits of exchangeable individuals, so that one representative answers for its orbit."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from fomaxent.core import logic
from fomaxent.core.logic import Count, Formula, Individual, Member, Term, Variable, list_individuals
from fomaxent.core.problem import Vocabulary
from fomaxent.engines.lifted.preprocessing import merge_evidence
from fomaxent.lowering.symmetry import Colouring, list_orbit_bodies

_MAX_ORBITS = 150


class DomainSymmetry:
    """The orbits of the individuals that `facts` and `features` do not distinguish."""

    def __init__(self, vocabulary: Vocabulary, facts: Iterable[Formula], features: Iterable[Count]) -> None:
        self._vocabulary, self._colouring = vocabulary, Colouring(vocabulary.symbols)
        nodes = (node for root in (*merge_evidence(facts), *features) for node in logic.walk_tree(root))
        for number, node in enumerate(dict.fromkeys(node for node in nodes if isinstance(node, Individual | Member))):
            match node:
                case Member((Variable(_, sort),), rows):
                    self._colouring.add_property(sort, rows, number)
                case _:
                    self._colouring.isolate_named([node])

    def _get_orbit(self, individual: Individual) -> Hashable:
        return individual.sort, self._colouring.get_colour(individual.sort, individual.index)

    def canonicalize_counts(self, counts: Sequence[Count]) -> list[Count]:
        """Return counts with the same expectations, with individuals renamed to the first few of their orbits."""
        mentioned = [list_individuals(count) for count in counts]
        orbits: dict[Hashable, list[Individual]] = {}
        for individual in dict.fromkeys(individual for each in mentioned for individual in each):
            orbits.setdefault(self._get_orbit(individual), []).append(individual)
        result = []
        for count, each in zip(counts, mentioned, strict=True):
            used: Counter[Hashable] = Counter()
            renaming: dict[Term, Term] = {}
            for individual in () if any(isinstance(node, Member) for node in logic.walk_tree(count)) else each:
                renaming[individual] = orbits[orbit := self._get_orbit(individual)][used[orbit]]
                used[orbit] += 1
            result.append(Count(count.variables, logic.substitute_terms(count.body, renaming)))
        return result

    def list_tuple_orbits(self, count: Count) -> list[tuple[int, Formula]] | None:
        """Return each tuple orbit's size, with the body of `count` at a representative; None beyond `_MAX_ORBITS`."""
        classes = {x.sort: self._colouring.list_classes(self._vocabulary.sorts[x.sort]) for x in count.variables}
        return list_orbit_bodies(count, classes, _MAX_ORBITS)
