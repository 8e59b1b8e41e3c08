"""The probability of an event over independent finite variables, by model counting with leading terms as weights."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY

from fomaxent.core import logic
from fomaxent.core.bit_arrays import to_flags
from fomaxent.core.deadline import check_deadline
from fomaxent.core.logic import FALSE, ONE, TRUE, Atom, Between, Count, Formula, Individual
from fomaxent.core.value_class import value_class
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.asymptotics import UNIT_TERM, ZERO_TERM, LeadingTerm, TermArray
from fomaxent.engines.limit.cell_formulas import (
    InSet,
    TableVariable,
    conjoin_events,
    list_variables,
)
from fomaxent.engines.limit.propensity_model import DomainMasks
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.model_counter import Assignment, ModelCounter

MAX_STEPS = 100_000
MAX_DEPTH = 200


@value_class
class BoundedCount(Atom):
    """A term of a comparison: the number of unnamed individuals whose cell is in `mask`, at most `max_size`."""

    _: KW_ONLY
    symbol: str = ""
    mask: int
    max_size: int
    is_rare: bool  # whether it is Poisson, so that `max_size` only drops a negligible tail


class EventCounter(ModelCounter[Formula, Hashable, LeadingTerm]):
    """A counter in which each variable has the weights that `find_weights` returns for it, or else uniform ones.

    A count is a probability, given that each variable is in the `domain` of its leaves.
    """

    zero = ZERO_TERM

    def __init__(self, find_weights: Callable[[Hashable], TermArray | None]) -> None:
        super().__init__()
        self._find_weights = find_weights
        self._totals: dict[tuple[int, int], LeadingTerm] = {}
        self.step_count = self._depth = 0

    def spend_step(self) -> None:
        check_deadline()
        self.step_count += 1
        if self.step_count > MAX_STEPS:
            raise make_refusal(
                f"counting over the constants and the sets of bounded size exceeds the limit of {MAX_STEPS:,} steps"
            )

    def get_mask_weight(self, variable: Hashable, mask: int) -> LeadingTerm:
        weights = self._find_weights(variable)
        if weights is None:
            return LeadingTerm(math.log(mask.bit_count())) if mask else ZERO_TERM
        if (id(weights), mask) not in self._totals:
            self._totals[id(weights), mask] = weights.sum_where(to_flags(mask, len(weights.log)))
        return self._totals[id(weights), mask]

    def _get_probability(self, variable: Hashable, mask: int, domain: int) -> LeadingTerm:
        part = self.get_mask_weight(variable, mask)
        return part / self.get_mask_weight(variable, domain) if part else ZERO_TERM

    def find_fresh_element(self, leaf: InSet) -> int:
        """Return the mask of the last value if the variable of `leaf` almost surely takes it, as a constant denotes its
        own fresh element; otherwise 0.
        """
        last = 1 << leaf.domain.bit_length() - 1
        own, others = (self._get_probability(leaf.variable, x, leaf.domain).power for x in (last, leaf.domain ^ last))
        return last if own > others > -math.inf else 0

    def propagate_units(self, formula: Formula) -> tuple[LeadingTerm, Formula, DomainMasks]:
        """Return the probability of the unit conjuncts of `formula`, the rest of it given them, and their masks."""
        units = self._find_units(list(logic.get_conjuncts(formula)))
        known, masks = self._multiply_factors([], [], units, []), _get_masks(units)
        return known, _restrict_variables(formula, masks) if known else FALSE, masks

    def get_variables(self, item: Formula) -> list[Hashable]:
        return list_variables(item)

    def _simplify_items(self, items: Iterable[Formula]) -> list[Formula] | None:
        parts = list(logic.get_conjuncts(conjoin_events(*items)))
        is_possible = all(self.get_mask_weight(x.variable, x.mask) for x in parts if isinstance(x, InSet))
        return parts if is_possible and FALSE not in parts else None

    def _find_units(self, items: list[Formula]) -> Assignment:
        return {part: TRUE for part in items if isinstance(part, InSet)}

    def _condition_items(self, items: list[Formula], units: Assignment) -> list[Formula]:
        return [_restrict_variables(logic.make_and(items), _get_masks(units))]

    def _multiply_factors(
        self, weights: list[LeadingTerm], constants: list[Formula], assignment: Assignment, free: list[Hashable]
    ) -> LeadingTerm:
        units = (self._get_probability(x.variable, x.mask, x.domain) for x in assignment if isinstance(x, InSet))
        return math.prod((*units, *weights), start=UNIT_TERM)

    def _expand_component(self, items: list[Formula]) -> LeadingTerm:
        self.spend_step()
        if self._depth >= MAX_DEPTH:
            raise make_refusal(f"conditioning on dependent constants exceeds the depth limit of {MAX_DEPTH}")
        self._depth += 1
        try:
            return self._sum_branches(logic.make_and(items))
        finally:
            self._depth -= 1

    def _sum_branches(self, formula: Formula) -> LeadingTerm:
        found = [leaf for leaf in cell_formulas.iter_leaves(formula) if isinstance(leaf, InSet)]
        # Constants select the individuals that are read, and the individuals' cells select the 2-tables.
        leaf = min(found, key=lambda x: (isinstance(x.variable, TableVariable), isinstance(x.variable, Individual)))
        if fresh_element := self.find_fresh_element(leaf):  # its other values can usually be skipped
            likely = self.count_models([_restrict_variables(formula, {leaf.variable: fresh_element})])
            if likely.power == 0:
                return likely
        classes = cell_formulas.split_on_variable(formula, leaf.variable, leaf.domain)
        shares = {rest: self._get_probability(leaf.variable, mask, leaf.domain) for rest, mask in classes.items()}
        probability = ZERO_TERM
        for rest, share in sorted(shares.items(), key=lambda item: (-item[1].power, item[1].order)):
            if share and not probability.is_dominant_over(share):
                probability += share * self.count_models([fold_constants(rest)])
        return probability


def _get_masks(units: Assignment) -> DomainMasks:
    return {unit.variable: unit.mask for unit in units if isinstance(unit, InSet)}


def _restrict_variables(formula: Formula, masks: DomainMasks) -> Formula:
    return fold_constants(cell_formulas.restrict_domains(formula, masks))


def compute_sum_range(terms: Sequence[tuple[int, Count]]) -> tuple[int, int]:
    return logic.bound_sum(
        c * (count.body.max_size if isinstance(count.body, BoundedCount) else 1) for c, count in terms
    )


def fold_constants(formula: Formula, sizes: Mapping[BoundedCount, int] | None = None) -> Formula:
    """Substitute `sizes` in `formula`, and fold the comparisons whose truth value is determined."""
    if isinstance(formula, Between):
        terms = [
            (c * sizes[count.body], ONE)
            if sizes and isinstance(count.body, BoundedCount) and count.body in sizes
            else (c, Count((), fold_constants(count.body, sizes)))
            for c, count in formula.terms
        ]
        formula = logic.make_between(terms, None, formula.high)
        if not isinstance(formula, Between) or formula.high is None:
            return formula
        lower, upper = compute_sum_range(formula.terms)
        if not lower <= formula.high < upper:
            return TRUE if upper <= formula.high else FALSE
        if lower == formula.high and not any(isinstance(count.body, BoundedCount) for _, count in formula.terms):
            return conjoin_events(
                *(count.body if c < 0 else cell_formulas.negate_event(count.body) for c, count in formula.terms)
            )
        return formula
    return cell_formulas.merge_memberships(logic.map_subformulas(formula, lambda part: fold_constants(part, sizes)))
