"""The counts of a propensity's subject: a comparison of its two counts within the class is a bound on its rate."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY
from typing import NamedTuple

import numpy as np

from fomaxent.core import logic
from fomaxent.core.bit_arrays import to_flags
from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.logic import FALSE, TRUE, Atom, Formula, Propensity, Variable
from fomaxent.core.value_class import value_class
from fomaxent.core.world_space import Indices
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.cell_formulas import ZERO_COEFF, InSet, LinearConstraint, make_emptiness
from fomaxent.engines.limit.cell_profiles import CellProfile, CountLiteral
from fomaxent.engines.limit.cells import CellAttribute
from fomaxent.engines.limit.quantifier_elimination import QuantifierEliminator
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.propensities import instantiate_condition


@value_class
class RateBound(Atom):
    """The event `coefficients` · (1 - rate, rate) <= 0, for the rate within the cells in `mask`."""

    _: KW_ONLY
    symbol: str = ""
    line: int  # the index of the propensity
    mask: int
    coefficients: tuple[int, int]


class _SubjectCells(NamedTuple):
    """A cell attribute of a propensity's subject. Cells with one label differ only in that attribute."""

    line: int
    attribute: CellAttribute
    labels: Indices
    mask: int  # the cells in which the condition may hold
    is_exact: bool  # whether the attribute is the whole subject, a predicate, and `mask` is exactly the condition


class PropensityRates:
    """The cell attributes that are subjects of `propensities`."""

    def __init__(self, translator: QuantifierEliminator, propensities: Sequence[Propensity]) -> None:
        self._translator, self._propensities = translator, propensities
        self._subjects = [x for line in range(len(propensities)) for x in self._iter_subject_cells(line)]

    def _iter_subject_cells(self, line: int) -> Iterator[_SubjectCells]:
        propensity, cells = self._propensities[line], self._translator.cells
        for sort, attributes in cells.attributes.items():
            for column, attribute in enumerate(attributes):
                if attribute.symbol != propensity.subject.symbol:
                    continue
                element = Variable("\nelement", sort)
                row = [argument or element for argument in attribute.arguments]
                condition = self._translator.translate_formula(instantiate_condition(propensity, row), {})
                is_unary = isinstance(condition, InSet) and condition.variable == element
                mask = condition.mask if isinstance(condition, InSet) and is_unary else cells.mask_by_sort[sort]
                labels = np.zeros(cells.size, dtype=np.intp)
                others = np.delete(cells.tables[sort], column, axis=1)
                labels[to_flags(cells.mask_by_sort[sort], cells.size)] = find_unique_rows(list(others.T), len(others))[
                    1
                ]
                is_exact = (is_unary or condition == TRUE) and len(propensity.variables) == 1 and not propensity.values
                if condition != FALSE:
                    yield _SubjectCells(line, attribute, labels, mask, is_exact)

    def _find_read_subjects(self, mask: int) -> list[_SubjectCells]:
        """Return the subjects whose values the set of cells `mask` tells apart within their classes."""
        size = self._translator.cells.size

        def is_read(subject: _SubjectCells) -> bool:
            inside, outside = (subject.labels[to_flags(x & subject.mask, size)] for x in (mask, ~mask))
            return bool(np.isin(inside, outside).any())

        return list(filter(is_read, self._subjects))

    def require_unread(self, masks: Iterable[int]) -> None:
        for mask in masks:
            for subject in self._find_read_subjects(mask):
                raise make_propensity_refusal(
                    self._propensities[subject.line],
                    "a statement or the query counts it other than by an exact bound on its proportion in the class",
                )

    def rewrite_event(self, event: Formula) -> Formula:
        """Return `event` with its constraints on the subjects' counts as bounds on their rates."""
        return cell_formulas.rewrite_leaves(event, self._rewrite_leaf)

    def _rewrite_leaf(self, leaf: Atom) -> Formula:
        if not isinstance(leaf, LinearConstraint):
            self.require_unread(cell_formulas.iter_counted_masks(leaf))
            return leaf
        cells, masks = self._translator.cells, [mask for mask, _ in leaf.counts]
        for subject in (x for mask in masks for x in self._find_read_subjects(mask) if x.is_exact):
            profile = CellProfile(CountLiteral(leaf), cells.size)
            by_value = (subject.mask & cells.get_mask(subject.attribute, value) for value in (0, 1))
            outside = set(profile.list_entries(~to_flags(subject.mask, cells.size)))
            match [list(set(profile.list_entries(to_flags(mask, cells.size)))) for mask in by_value]:
                case [[(if_false, 0)], [(if_true, 0)]] if outside <= {ZERO_COEFF} and not (
                    leaf.has_offset or leaf.is_almost_sure
                ):
                    self.require_unread([subject.mask])
                    bound = RateBound(line=subject.line, mask=subject.mask, coefficients=(if_false, if_true))
                    is_empty = make_emptiness(subject.mask)
                    return bound if subject.mask in cells.mask_by_sort.values() else logic.make_or((is_empty, bound))
        self.require_unread(masks)
        return leaf


def make_propensity_refusal(propensity: Propensity, reason: str) -> DeclinedError:
    return make_refusal(f"`{propensity.subject.symbol}` has a propensity, and {reason}", propensity.source)
