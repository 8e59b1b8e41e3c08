"""The FO² WFOMC sum over the number of elements of each cell, under cardinality and degree constraints.

This is the cell decomposition of two-variable logic (Van den Broeck 2011, from memory), over classes of cells. The
theory has no closed subformula.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fomaxent.core.logic import Atom
from fomaxent.engines.lifted.annotations import CellAnnotation, CellSumAnnotation, ElementGroup
from fomaxent.engines.lifted.budget import MAX_ROWS
from fomaxent.engines.lifted.cells import Cell, expand_lower_bounds, list_cells
from fomaxent.engines.lifted.circuit import ONE, ZERO
from fomaxent.engines.lifted.class_blocks import ClassBlocks
from fomaxent.engines.lifted.degree_constraints import DegreeCompiler, DegreeRequirement, RequirementTotal
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit
from fomaxent.engines.lifted.fo2_theory import Fo2Theory, select_patterns
from fomaxent.engines.lifted.incremental_sum import compile_incremental_sum
from fomaxent.engines.lifted.ir import IrItem
from fomaxent.engines.lifted.multinomial_dp import compile_multinomial_sum
from fomaxent.engines.lifted.multinomial_sum import Category, ExchangeableGroup, MultinomialSum, merge_categories
from fomaxent.engines.lifted.pair_factors import (
    PairFactor,
    build_limits_and_factors,
    build_pair_factors,
    get_plain_node,
    make_pair_categories,
)
from fomaxent.engines.lifted.polynomial_power import compile_polynomial_power
from fomaxent.engines.lifted.propositional_wmc import WmcCompiler
from fomaxent.engines.lifted.summation_order import count_compositions, order_classes
from fomaxent.engines.lifted.tail_truncation import TailTruncator
from fomaxent.engines.lifted.two_tables import (
    CellClasses,
    InseparableDegreesError,
    PairWeight,
    PairWeightCompiler,
    ProjectedCell,
    project_cell,
)

_SMALL_GROUP = 4
_MIN_PLANNED_TERMS = 2_000  # of the plain sum, below which no better one is sought
_MAX_PLANNED_CLASSES = 32
_WINDOW_WIDTH = 17  # of a truncated class size, in units of the square root of the number of elements


def compile_cell_sum(
    items: Sequence[IrItem],
    patterns: Sequence[Atom],
    wmc: WmcCompiler,
    truncator: TailTruncator | None,
    is_incremental: bool,
) -> int:
    """Compile the sum of `items`. `is_incremental` selects the incremental sum for their degree constraints, if any."""
    theory = Fo2Theory(items, wmc.simplifier, wmc.circuit)
    groups: dict[ElementGroup, list[Cell]] = {}
    for sort in theory.unary_entries:
        groups.update(list_cells(theory, wmc, sort, select_patterns(patterns, sort)))
    if not all(groups.values()):
        return ZERO
    if theory.order or any(is_incremental or degree.modulus for degree in theory.degrees):
        node = compile_incremental_sum(theory, wmc, patterns, groups)
        if wmc.annotations is not None and node != ZERO:
            node = wmc.circuit.add_node([[(node, 1)]])
            wmc.annotations[node] = CellSumAnnotation([], [], None, None)
        return node
    # The classes of small groups come first, so that their totals are eliminated first.
    groups = dict(sorted(groups.items(), key=lambda entry: entry[0].size))
    try:
        decomposition = _CellDecomposition(theory, wmc, patterns, groups, track_all_degrees=True)
    except InseparableDegreesError:
        groups = {
            g: [c for cell in cells for c in expand_lower_bounds(cell, theory, wmc)] for g, cells in groups.items()
        }
        decomposition = _CellDecomposition(theory, wmc, patterns, groups, track_all_degrees=False)
    return decomposition.compile_sum(truncator)


class _CellDecomposition:
    """The cell sum of one theory. `track_all_degrees` tracks unconstrained degrees too, so that cells share classes."""

    def __init__(
        self,
        theory: Fo2Theory,
        wmc: WmcCompiler,
        patterns: Sequence[Atom],
        groups: dict[ElementGroup, list[Cell]],
        track_all_degrees: bool,
    ) -> None:
        self.theory, self.circuit, self.annotations, self.groups = theory, wmc.circuit, wmc.annotations, groups
        cells = [cell for own in groups.values() for cell in own]
        limited = {number for cell in cells for number, _, _ in cell.ranges if track_all_degrees}
        self.tracked_degrees = {
            sort: {n for n in limited if theory.degrees[n].sort == sort} for sort in theory.unary_entries
        }
        caps: list[int | None] = [0 if degree.is_monotone else None for degree in theory.degrees]
        for cell in cells:
            highs = {number: high for number, _, high in cell.ranges}
            for number in self._project_cell(cell).degrees:
                cap, high = caps[number], highs.get(number)
                caps[number] = None if cap is None or high is None else max(cap, high)
        self.projections = {
            projection: number for number, projection in enumerate(dict.fromkeys(map(self._project_cell, cells)))
        }
        wmc.simplifier.budget.spend_steps(len(self.projections) ** 2 // 8)
        self.classes = CellClasses(list(self.projections), PairWeightCompiler(theory, wmc, patterns, caps))
        self.degrees = DegreeCompiler(self.circuit, self.classes, caps)

    def _project_cell(self, cell: Cell) -> ProjectedCell:
        return project_cell(cell, self.tracked_degrees[cell.group.sort])

    def compile_sum(self, truncator: TailTruncator | None) -> int:
        circuit, weights = self.circuit, self.classes.get_class_weights()
        categories = {group: self._list_categories(group, cells) for group, cells in self.groups.items()}
        order, blocks = self._plan_sum(weights, categories)
        if blocks is not None:
            categories = {group: blocks.merge_categories(own) for group, own in categories.items()}
            weights = [[PairWeight({} if n == ZERO else {(): n}) for n in row] for row in blocks.get_pair_nodes()]
        # A class whose groups have no other has the same size in every world.
        fixed = dict.fromkeys(order, 0)
        reached = [(group, {number for number, _ in own}) for group, own in categories.items()]
        for group, numbers in reached:
            fixed.update({number: fixed[number] + group.size for number in numbers})
        for number in {number for _, numbers in reached if len(numbers) > 1 for number in numbers}:
            del fixed[number]
        pair_factors: list[PairFactor] = []
        exchangeable_groups = []
        all_factors = build_pair_factors(circuit, weights, order)
        is_inner = self.theory.products or any(
            c.node is None and not all(e <= fixed.keys() for e in c.ends) for c in all_factors
        )
        for pair_factor in all_factors:
            if all(end <= fixed.keys() for end in pair_factor.ends) and not (is_inner and pair_factor.node is None):
                one, other = (sum(fixed[number] for number in end) for end in pair_factor.ends)
                size = one * (one - 1) // 2 if pair_factor.ends[0] == pair_factor.ends[1] else one * other
                exchangeable_groups.append(ExchangeableGroup(size, make_pair_categories(pair_factor.base)))
            else:
                pair_factors.append(pair_factor)
        limits, factors = build_limits_and_factors(circuit, self.theory, pair_factors)
        names = (name for own in categories.values() for _, category in own for name in category.increments)
        if sources := [name for name in dict.fromkeys(names) if isinstance(name, RequirementTotal)]:
            factors.append(self.degrees.build_factor(sources))
        factors += blocks.build_factors() if blocks else []
        ends = [end for pair_factor in pair_factors if pair_factor.node is not None for end in pair_factor.ends[::-1]]
        ends.sort(key=lambda end: max(map(order.index, end)))
        multinomial = MultinomialSum([], limits, factors, poolable=self.annotations is None, total_order=ends)
        sets = [name for name in multinomial.totals if isinstance(name, frozenset)]
        for group, own in categories.items():
            sized = [Category(c.weight, {**c.increments, **{s: 1 for s in sets if index in s}}) for index, c in own]
            exchangeable_groups.append(ExchangeableGroup(group.size, sized))
        is_quadratic = len(factors) == len(pair_factors) and all(pair_factor.node for pair_factor in pair_factors)
        multinomial = replace(multinomial, groups=exchangeable_groups)
        node = _compile_sum(circuit, multinomial, truncator if is_quadratic else None, pair_factors)
        if self.annotations is not None and node != ZERO:
            node = circuit.add_node([[(node, 1)]])
            self.annotations[node] = self._build_annotation(categories, has_degrees=bool(sources))
        return node

    def _plan_sum(
        self, weights: Sequence[Sequence[PairWeight]], categories: Mapping[ElementGroup, Sequence[tuple[int, Category]]]
    ) -> tuple[list[int], ClassBlocks | None]:
        """Return the cheapest order of the classes; or, if that is cheaper, blocks of classes and their order."""
        order, largest = list(range(len(weights))), list(categories)[-1] if categories else None
        varying = sorted({index for index, _ in categories[largest]}) if largest else []
        if largest is None or self.theory.degrees or len(weights) > _MAX_PLANNED_CLASSES:
            return order, None
        if count_compositions(largest.size, len(varying) - 1) < _MIN_PLANNED_TERMS:
            return order, None
        label_by_hash: dict[Hashable, int] = {}
        hashes = ([self.circuit.hash_terms(weights[i][j].base) for j in varying] for i in varying)
        labels = np.array([[label_by_hash.setdefault(each, len(label_by_hash)) for each in row] for row in hashes])
        best, cost = order_classes(labels, min(largest.size, _WINDOW_WIDTH * math.sqrt(largest.size)))
        order = [*(index for index in order if index not in varying), *(varying[index] for index in best)]
        nodes = [[get_plain_node(pair.base) for pair in row] for row in weights]
        if self.annotations is not None or any(None in row for row in nodes):
            return order, None
        blocks = ClassBlocks(self.circuit, [[node or ZERO for node in row] for row in nodes])
        block_count = len(set(blocks.block_indices[varying].tolist()))
        # Blocks prevent tail truncation, and each term has a sum over the classes that share a block.
        block_cost = count_compositions(largest.size, block_count - 1) * (2 + len(varying) - block_count)
        if block_count < len(varying) and block_cost < min(cost, MAX_ROWS):
            return list(range(len(blocks.leaders))), blocks
        return order, None

    def _list_categories(self, group: ElementGroup, cells: Sequence[Cell]) -> list[tuple[int, Category]]:
        """Return the categories of `group`, each with its class index."""
        circuit = self.circuit
        grouped: dict[tuple[int, frozenset[tuple[int, int]]], dict[DegreeRequirement | bool, list[int]]] = {}
        for cell in cells:
            projection, weight = self.projections[self._project_cell(cell)], cell.weight
            if self.annotations is not None:
                weight = circuit.add_node([[(weight, 1)]])
                self.annotations[weight] = CellAnnotation(group, projection)
            if requirement := self.degrees.normalize_requirement(projection, cell.ranges):
                key = self.classes.class_indices[projection], frozenset(cell.increments.items())
                grouped.setdefault(key, {}).setdefault(requirement, []).append(weight)
        categories = []
        for (number, added), requirements in grouped.items():
            increments: dict[Hashable, int] = dict(sorted(added))
            add = circuit.sum_signed if self.theory.degrees else circuit.sum_nodes
            weights = {requirement: node for requirement, nodes in requirements.items() if (node := add(nodes)) != ZERO}
            if len(weights) > 1 and group.size > _SMALL_GROUP:
                # The sum over each element's degree requirement is deferred until the class sizes are known.
                source = RequirementTotal(
                    tuple((None if isinstance(d, bool) else d, node) for d, node in weights.items())
                )
                categories.append((number, Category(ONE, {**increments, source: 1})))
                continue
            for requirement, node in weights.items():
                total = [] if isinstance(requirement, bool) else [RequirementTotal(((requirement, ONE),))]
                categories.append((number, Category(node, increments | dict.fromkeys(total, 1))))
        return categories

    def _build_annotation(
        self, categories: Mapping[ElementGroup, Sequence[tuple[int, Category]]], has_degrees: bool
    ) -> CellSumAnnotation:
        nodes = {ends: get_plain_node(pair.base) for ends, pair in self.classes.pair_weights.items()}
        pairs = cells = None
        if not has_degrees and None not in nodes.values():
            pairs = {(i, j): node or ZERO for (i, j), node in nodes.items() if i <= j and self.theory.binary_entries}
            is_plain = not (self.theory.total_count or self.theory.exponents or self.theory.degrees)
            if is_plain and len(self.projections) == len(self.theory.unary_entries):
                cells = [(group, int(own[0][1].weight)) for group, own in categories.items()]
        return CellSumAnnotation(list(self.groups), [projection.sort for projection in self.projections], pairs, cells)


def _compile_sum(
    circuit: FingerprintedCircuit,
    multinomial: MultinomialSum,
    truncator: TailTruncator | None,
    pair_factors: Sequence[PairFactor],
) -> int:
    """Compile `multinomial`. A group with a single category is a plain power, whatever its size."""
    totals = multinomial.totals
    powers, groups, offsets = [], [], dict.fromkeys(totals, 0)
    for group in (merge_categories(circuit, group, totals) for group in multinomial.groups if group.size):
        if not group.categories:
            return ZERO
        if len(group.categories) > 1:
            groups.append(group)
            continue
        powers.append((int(group.categories[0].weight), int(group.size)))
        for name, increment in group.categories[0].increments.items():
            offsets[name] += increment * int(group.size)
    if totals:
        offset_columns = {name: np.array([offset], object) for name, offset in offsets.items() if offset}
        multinomial = replace(multinomial, groups=groups, offsets=offset_columns)
        node = compile_polynomial_power(circuit, multinomial)
        if node is None and truncator is not None:
            node = truncator.compile_sum(multinomial, pair_factors)
        powers.append((int(compile_multinomial_sum(circuit, multinomial)[0]) if node is None else node, 1))
    return circuit.multiply_powers(powers)
