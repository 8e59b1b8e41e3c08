"""Enumeration of cells (1-types), merged where no binary formula or running total distinguishes them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from fomaxent.core.deadline import check_deadline
from fomaxent.core.logic import FALSE, TRUE, Formula, Member, iter_leaves
from fomaxent.engines.lifted.annotations import ElementGroup
from fomaxent.engines.lifted.circuit import MINUS_ONE
from fomaxent.engines.lifted.fo2_theory import Fo2Entry, Fo2Theory, list_rules
from fomaxent.engines.lifted.propositional_wmc import WmcCompiler

DegreeRanges = tuple[tuple[int, int, int | None], ...]  # (degree index, lower bound, upper bound)
_MIN_GROUPS_TO_SHARE = 4  # from this many groups, their own atoms are split off and the rest is compiled once
_MAX_GROUP_ATOMS = 3


@dataclass(frozen=True)
class Cell:
    """A 1-type: the values of the unary subformulas for one element of `group`, its degree ranges and its
    weight node.
    """

    group: ElementGroup
    unary_ids: frozenset[int]
    increments: Mapping[int, int]  # added to the totals
    ranges: DegreeRanges
    weight: int


def _partition_domain(sort: str, size: int, tests: Sequence[Member]) -> list[ElementGroup]:
    passed: dict[int, list[int]] = {}
    for number, test in enumerate(tests):
        for (index,) in test.rows:
            passed.setdefault(index, []).append(number)
    grouped: dict[tuple[int, ...], list[int]] = {}
    for index in sorted(passed):
        grouped.setdefault(tuple(passed[index]), []).append(index)
    groups = [
        ElementGroup(sort, len(members), members, frozenset(tests[n] for n in key)) for key, members in grouped.items()
    ]
    return groups + [ElementGroup(sort, size - len(passed), None, frozenset())] * (size > len(passed))


def _is_trivial(entry: Fo2Entry, formula: Formula) -> bool:
    return formula == (TRUE if entry.role == "fact" else FALSE)


def list_cells(
    theory: Fo2Theory, wmc: WmcCompiler, sort: str, atoms: Sequence[Formula]
) -> Iterator[tuple[ElementGroup, list[Cell]]]:
    """Yield each element group of `sort` with its cells."""
    simplifier, entries = wmc.simplifier, theory.unary_entries[sort]
    tests = [
        [leaf for leaf in dict.fromkeys(iter_leaves(entry.formula)) if isinstance(leaf, Member)] for entry in entries
    ]
    users: dict[Member, list[int]] = {}
    for number, own in enumerate(tests):
        for test in own:
            users.setdefault(test, []).append(number)

    def condition_entry(number: int, passed: frozenset[Member]) -> Formula:
        known: dict[Formula, Formula] = {test: TRUE if test in passed else FALSE for test in tests[number]}
        return simplifier.substitute_atoms(entries[number].formula, known) if known else entries[number].formula

    default_formulas = {
        n: f for n, entry in enumerate(entries) if not _is_trivial(entry, f := condition_entry(n, frozenset()))
    }
    groups = _partition_domain(sort, simplifier.sizes[sort], list(users))
    for group in groups:
        check_deadline()
        own_formulas = {
            n: condition_entry(n, group.sets) for n in sorted({n for test in group.sets for n in users[test]})
        }
        live = [(entries[n], f) for n, f in (default_formulas | own_formulas).items() if not _is_trivial(entries[n], f)]
        outputs = [(entry, formula) for entry, formula in live if entry.role not in ("fact", "weight")]
        first = list(dict.fromkeys(atom for formula in own_formulas.values() for atom in wmc.get_atoms(formula)))
        if len(groups) < _MIN_GROUPS_TO_SHARE or len(first) > _MAX_GROUP_ATOMS or len(atoms) <= 2 * _MAX_GROUP_ATOMS:
            first = []
        cells, degree_tests = [], [entry for entry, _ in outputs if entry.role == "test"]
        for values, weight in wmc.compile_by_outputs(list_rules(live), atoms, [*(f for _, f in outputs), *first]):
            satisfied = [entry for entry, formula in outputs if values[formula]]
            increments: Counter[int] = Counter()
            for entry in satisfied:
                if entry.role == "total":
                    increments[entry.target] += entry.increment
            unary_ids = frozenset(entry.target for entry in satisfied if entry.role == "unary")
            for ranges in _iter_degree_ranges(theory, degree_tests, satisfied):
                cells.append(Cell(group, unary_ids, increments, ranges, weight))
        yield group, cells


def _iter_degree_ranges(
    theory: Fo2Theory, tests: Sequence[Fo2Entry], satisfied: Sequence[Fo2Entry]
) -> Iterator[DegreeRanges]:
    """Yield the disjoint boxes of degrees in which each definition's test equals the value of its atom."""
    allowed: dict[int, list[tuple[int, int]]] = {}
    for entry in tests:
        test = theory.tests[entry.target]
        degree = theory.degrees[test.degree]
        shift = sum(other.increment for other in satisfied if other.role == "shift" and other.target == entry.target)
        low = degree.lower if test.limit[0] is None else test.limit[0] - shift
        high = degree.upper if test.limit[1] is None else test.limit[1] - shift
        spans = [(low, high)] if entry in satisfied else [(degree.lower, low - 1), (high + 1, degree.upper)]
        if k := degree.modulus:
            spans = [(r, r) for r in range(k) if ((r + shift) % k in test.residues) == (entry in satisfied)]
        before = allowed.get(test.degree, [(degree.lower, degree.upper)])
        overlaps = ((max(one[0], other[0]), min(one[1], other[1])) for one in before for other in spans)
        allowed[test.degree] = [(start, end) for start, end in overlaps if start <= end]
    for box in product(*allowed.values()):
        yield tuple(
            (number, low, None if high == theory.degrees[number].upper else high)
            for number, (low, high) in zip(allowed, box, strict=True)
            if (low, high) != (theory.degrees[number].lower, theory.degrees[number].upper)
        )


def expand_lower_bounds(cell: Cell, theory: Fo2Theory, wmc: WmcCompiler) -> Iterator[Cell]:
    """Expand each "degree >= k" of `cell` as "any degree" minus "degree < k" (inclusion-exclusion)."""
    choices: list[list[tuple[bool, DegreeRanges]]] = []
    for number, low, high in cell.ranges:
        if high is None and theory.degrees[number].is_monotone:
            choices.append([(False, ()), (True, ((number, 0, low - 1),))])
        else:
            choices.append([(False, ((number, low, high),))])
    for chosen in product(*choices):
        is_negative = sum(minus for minus, _ in chosen) % 2
        weight = wmc.circuit.multiply_nodes(MINUS_ONE, cell.weight) if is_negative else cell.weight
        yield Cell(cell.group, cell.unary_ids, cell.increments, sum((ranges for _, ranges in chosen), ()), weight)
