"""Translates the statements about pairs to sets of *columns*: a pair of blocks with a 2-table.

The pair statements see an individual only through its *block*, the set of cells that they cannot tell apart.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import product

import numpy as np

from fomaxent.core import logic
from fomaxent.core.bit_arrays import to_flags, to_mask
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import FALSE, TRUE, Atom, Count, Formula, Individual, Linear, Variable
from fomaxent.core.world_space import Floats, Indices, Mask
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.binary_constraints import register_pair_constraints
from fomaxent.engines.limit.cell_formulas import (
    InSet,
    LinearConstraint,
    TableVariable,
    conjoin_events,
    make_in_set,
)
from fomaxent.engines.limit.cell_profiles import CountLiteral, list_sides
from fomaxent.engines.limit.count_polynomials import CountMonomial, get_tolerance, scale_to_integers
from fomaxent.engines.limit.entropy_program import RegionSolver
from fomaxent.engines.limit.pair_statements import PairStatements
from fomaxent.engines.limit.quantifier_elimination import ElementTerm, LinkAtom, QuantifierEliminator
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.symbolic_lowering import find_tolerance

MAX_COLUMNS = 2**16  # pairs of blocks times 2-tables


class _TableColumns:
    """The columns (left block, right block, table) for `elements`: two generic individuals, or one twice."""

    def __init__(
        self, elements: tuple[Variable, Variable], blocks: Sequence[Sequence[int]], links: Sequence[LinkAtom]
    ) -> None:
        self.elements, self.blocks, self.links = elements, blocks, links
        self.shape = (len(blocks[0]), len(blocks[1]), 2 ** len(links))
        self.indices = np.indices(self.shape).reshape(3, -1)
        self.is_possible = (self.indices[0] == self.indices[1]) | (elements[0] != elements[1])

    def evaluate_event(self, event: Formula) -> Mask | None:
        """Return the columns in which `event` holds; None if it depends on anything else."""
        size = self.indices.shape[1]

        def convert_leaf(leaf: Atom) -> Formula:
            if isinstance(leaf, LinkAtom) and leaf in self.links:
                return make_in_set(self, to_mask(self.indices[2] >> self.links.index(leaf) & 1 == 1), 2**size - 1)
            if isinstance(leaf, InSet) and leaf.variable in self.elements:
                side = self.elements.index(leaf.variable)
                inside = np.array([bool(block & leaf.mask) for block in self.blocks[side]])
                return make_in_set(self, to_mask(inside[self.indices[side]]), 2**size - 1)
            return leaf

        merged = cell_formulas.rewrite_leaves(event, convert_leaf)
        if isinstance(merged, InSet) and merged.variable is self:
            return to_flags(merged.mask, size)
        return np.full(size, merged == TRUE) if merged in (TRUE, FALSE) else None


class PairColumns:
    """The columns of distinct pairs, then of loops. It translates the relations' ground atoms for `translator`."""

    def __init__(self, translator: QuantifierEliminator, statements: PairStatements) -> None:
        self._translator, self.statements = translator, statements
        names, cells = translator.names, translator.cells
        signatures = {
            name: [x for x in names.vocabulary.symbols[name].arguments if x in names.infinite]
            for name in sorted(statements.relations)
        }
        sorts = sorted(next(iter(signatures.values()), []))
        if len(sorts) != 2 or any(sorted(x) != sorts for x in signatures.values()):
            listed = ", ".join(f"`{name}`" for name in signatures)
            raise self.make_refusal(
                f"the relations {listed} do not all have the same 2 arguments over infinite domains"
            )
        x, y = Variable("\nx", sorts[0]), Variable("\ny", sorts[1])
        self.is_symmetric = x.sort == y.sort
        translator.build_ground_event = self._build_ground_event
        register_pair_constraints(translator, statements.facts)
        orders = [[(x, y), (y, x)], [(x, x)]] if self.is_symmetric else [[(x, y)]]
        constraints = [translator.pair_constraint(*pairs[0]) for pairs in orders]
        features = {count: [list(self._iter_events(count, pairs)) for pairs in orders] for count in statements.counts}
        leaves = [
            dict.fromkeys(
                leaf
                for event in (constraint, *(e for x in features.values() for e in x[index]))
                for leaf in cell_formulas.iter_leaves(event)
            )
            for index, constraint in enumerate(constraints)
        ]
        self.blocks = {sort: [cells.mask_by_sort[sort]] for sort in sorts}
        for leaf in (leaf for found in leaves for leaf in found if isinstance(leaf, InSet)):
            for sort, blocks in self.blocks.items():
                self.blocks[sort] = [
                    part for block in blocks for part in (block & leaf.mask, block & ~leaf.mask) if part
                ]
        self.spaces = []
        for pairs, found in zip(orders, leaves, strict=True):
            links = [leaf for leaf in found if isinstance(leaf, LinkAtom) and set(pairs[0]) <= set(leaf.arguments)]
            sides = [self.blocks[sort] for sort in sorts]
            if (size := len(sides[0]) * len(sides[1]) * 2 ** len(links)) > MAX_COLUMNS:
                raise self.make_refusal(f"a pair has {size:,} cells and 2-tables; the limit is {MAX_COLUMNS:,}")
            self.spaces.append(_TableColumns(pairs[0], sides, links))
        self._allowed = [
            space.is_possible & self._evaluate_event(space, event)
            for space, event in zip(self.spaces, constraints, strict=True)
        ]
        for space, allowed in zip(self.spaces, self._allowed, strict=True):
            if (space.is_possible.reshape(space.shape).any(axis=2) > allowed.reshape(space.shape).any(axis=2)).any():
                raise self.make_refusal("the facts about pairs rule out some pairs of cells altogether")
        # Each count as a mean over the orders of a pair, in the columns of distinct pairs and then of the diagonal.
        self._features: dict[Count, list[tuple[Fraction, int]]] = {count: [] for count in features}
        start = 0
        for index, (space, pairs) in enumerate(zip(self.spaces, orders, strict=True)):
            for count, events in features.items():
                masks = (to_mask(self._evaluate_event(space, event)) << start for event in events[index])
                self._features[count] += [(Fraction(1, len(pairs)), mask) for mask in masks]
            start += len(space.is_possible)
        self.solver = RegionSolver.make_single_sort(start, "newton")
        self.is_allowed = np.concatenate(self._allowed)
        self.is_pair = np.arange(start) < len(self._allowed[0])  # and not a loop
        # Each column's pair of blocks.
        self.labels: Indices = np.concatenate([x.indices[0] * x.shape[1] + x.indices[1] for x in self.spaces])

    @property
    def has_blocks(self) -> bool:
        return any(len(blocks) > 1 for blocks in self.blocks.values())

    @property
    def block_masks(self) -> list[int]:
        return [mask for blocks in self.blocks.values() for mask in blocks]

    def make_refusal(self, reason: str) -> DeclinedError:
        return make_refusal(reason, self.statements.source)

    def _iter_events(self, count: Count, pairs: Sequence[tuple[Variable, Variable]]) -> Iterator[Formula]:
        names = self._translator.names
        infinite = list(filter(names.is_infinite_variable, count.variables))
        finite = [v for v in count.variables if v not in infinite]
        for pair, row in product(pairs, product(*(names.list_elements(v.sort) for v in finite))):
            elements = (pair if not infinite or infinite[0].sort == pair[0].sort else pair[::-1])[: len(infinite)]
            if [v.sort for v in elements] != [v.sort for v in infinite]:
                raise self.make_refusal("a statement about pairs also counts individuals of another infinite domain")
            scope: dict[logic.Term, ElementTerm] = dict(zip([*infinite, *finite], [*elements, *row], strict=True))
            yield self._translator.translate_formula(count.body, scope)

    def _evaluate_event(self, space: _TableColumns, event: Formula) -> Mask:
        if (flags := space.evaluate_event(event)) is None:
            raise self.make_refusal("a statement about pairs also depends on a proposition, a constant or a loop")
        return flags

    def _build_ground_event(self, symbol: str, row: tuple[ElementTerm, ...], value: int) -> Formula | None:
        if symbol not in self.statements.relations:
            return None
        if any(isinstance(term, Variable) for term in row):
            return LinkAtom(symbol, row)
        ends = sorted(
            {x for x in row if isinstance(x, Individual) and x.sort in self.blocks}, key=lambda x: (x.sort, x.index)
        )
        index = 2 - len(ends)
        space, domains = self.spaces[index], self._translator.cells.mask_by_sort
        generic = dict(zip(ends, space.elements, strict=False))
        if (holds := space.evaluate_event(LinkAtom(symbol, tuple(generic.get(x, x) for x in row)))) is None:  # type: ignore[arg-type]
            return None
        cases, is_named = [], all(x.index >= 0 for x in ends)
        for key in np.ndindex(space.shape[:2]):
            if allowed := to_mask(self._allowed[index].reshape(space.shape)[key]):
                variable = TableVariable(tuple(ends), (index, key, is_named))
                blocks = (
                    make_in_set(x, self.blocks[x.sort][k], domains[x.sort]) for x, k in zip(ends, key, strict=False)
                )
                event = make_in_set(variable, to_mask(holds.reshape(space.shape)[key]), allowed)
                if self.statements.ignores_blocks:
                    return event
                cases.append(conjoin_events(*blocks, event))
        return cell_formulas.merge_memberships(logic.make_or(cases))

    @cached_property
    def _column_features(self) -> list[Mask]:
        """For pairs and then loops, whether each column is allowed and has each feature: by row, blocks and table."""
        masks = (to_flags(mask, len(self.labels)) for terms in self._features.values() for _, mask in terms)
        parts = np.split(np.array([self.is_allowed, *masks]), [len(self._allowed[0])], axis=1)
        return [part.reshape(-1, *space.shape) for part, space in zip(parts, self.spaces, strict=False)]

    @cached_property
    def classes(self) -> list[int]:
        """The unions of blocks that the statements treat alike, in the sorts that have several."""
        pairs, loops = self._column_features[0], self._column_features[-1]
        classes: list[int] = []
        for side, blocks in enumerate(self.blocks.values()):
            merged: dict[bytes, int] = {}
            for index, block in enumerate(blocks):
                key = pairs.take(index, 1 + side).tobytes()
                if self.is_symmetric:
                    key += pairs[:, :, index].tobytes() + loops[:, index, index].tobytes()
                merged[key] = merged.get(key, 0) | block
            classes += merged.values() if len(merged) > 1 else ()
        return classes

    def has_equal_diagonals(self) -> bool:
        """Return whether the statements treat the pairs within each block alike."""
        return self.is_symmetric and all(
            (x.diagonal(0, 1, 2) == x[:, 0, 0, :, None]).all() for x in self._column_features
        )

    def are_blocks_equal(self, rows: Sequence[Floats]) -> bool:
        """Return whether each of `rows` has the same entries, on the same allowed tables, in all pairs of blocks."""
        entries = np.where(self.is_allowed, rows, np.inf)
        parts = zip(np.split(entries, [len(self._allowed[0])], axis=1), self.spaces, strict=False)
        tables = (part[:, space.is_possible].reshape(len(rows), -1, space.shape[2]) for part, space in parts)
        return all(np.allclose(x, x[:, :1], 0, 1e-9) for x in tables)

    def iter_weighted_masks(self, terms: Linear) -> Iterator[tuple[int, CountMonomial, Fraction]]:
        for coefficient, count in terms:
            scale = coefficient * self._translator.names.count_placeholder_tuples(count)
            term = CountMonomial(tolerance=find_tolerance(count))
            yield from ((mask, term, scale * share) for share, mask in self._features[count])

    def list_rules(self, is_per_pair: bool) -> list[CountLiteral]:
        rules = []
        for statistic in (x for x in self.statements.statistics if x.is_per_pair == is_per_pair):
            terms = list(self.iter_weighted_masks(statistic.terms))
            tolerance = get_tolerance(term for _, term, _ in terms)
            bound = LinearConstraint(counts=tuple(scale_to_integers(terms).items()), tolerance=tolerance)
            strict = [CountLiteral(bound.reverse_inequality(), False)]
            rules += strict if statistic.is_strict else list_sides(bound, statistic.equality)
        return rules
