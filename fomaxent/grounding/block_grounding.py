"""Grounds resolved statements into blocks.

A variable that a conjunct `term = v` ties to an unknown term is read off each cell, so a table of n beliefs costs n
cells, not n². Every other variable ranges over the block's rows.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fomaxent.core import logic
from fomaxent.core.blocks import NO_INSTANCE, BlockProblem, MarginBlock, MeanBlock, PotentialBlock
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import list_tuples
from fomaxent.core.logic import Apply, Item, Variable
from fomaxent.core.problem import Vocabulary
from fomaxent.core.rational_array import RationalArray
from fomaxent.core.world_space import Indices
from fomaxent.grounding.array_evaluation import MAX_ELEMENTS, ArrayEvaluator, check_size
from fomaxent.grounding.bindings import Bindings
from fomaxent.grounding.block_join import enumerate_rows, find_variables
from fomaxent.grounding.block_merging import merge_beliefs, stack_blocks
from fomaxent.grounding.entries import EntryIndex, iter_scope_classes
from fomaxent.grounding.limits import Budget
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.closed_world import collect_closed_rows
from fomaxent.language.traversal import get_conjuncts, get_resolved_variables, walk_tree
from fomaxent.lowering.expressions import get_bounds

_MAX_LOG_POTENTIAL = 1000  # above it, a sum of doubles would lose digits that the answers need
_MAX_ARITY = 24

type _Columns = dict[Variable, Indices]


class _ScopeGroup(NamedTuple):
    """Rows whose leaves coincide in the same way."""

    scopes: Indices
    rows: _Columns
    cells: ArrayEvaluator  # over the rows by the scope's values


def ground_blocks(base: CheckedBase, vocabulary: Vocabulary, indices: Iterable[int]) -> tuple[BlockProblem, EntryIndex]:
    """Return the statements of `base.resolved` at `indices` as blocks over `vocabulary`, and its variables' numbering.

    Raises `DeclinedError` if one has no block form, or has an input error that `lower_base` will report.
    """
    statements = {index: base.resolved[index] for index in indices}
    closed = collect_closed_rows(statements.values())
    entries = EntryIndex(vocabulary, closed)
    listed = np.r_[np.zeros(0, np.int64), *(entries.slices[name] for name in closed)]
    entries.fix_values(listed, np.ones_like(listed))
    grounder = _BlockGrounder(ArrayEvaluator(base.signature, closed), entries)
    potentials: list[PotentialBlock] = []
    beliefs: list[MarginBlock | MeanBlock] = []
    for index, statement in statements.items():
        check_deadline()
        try:
            if isinstance(statement, s.BeliefStatement):
                beliefs += grounder.ground_belief(statement, index)
            elif isinstance(statement, s.WeightStatement):
                potentials += grounder.ground_weight(statement.variables, statement.body, statement.value)
            elif isinstance(statement, s.FactStatement):
                potentials += grounder.ground_fact((), statement.body)
            elif not isinstance(statement, s.Closed):
                raise DeclinedError("this statement has no block form", statement.position)
        except ArithmeticError:
            raise DeclinedError("a number here is undefined, or beyond a float's range", statement.position) from None
    return BlockProblem(entries.cardinalities, stack_blocks(potentials), stack_blocks(merge_beliefs(beliefs))), entries


def _negate_formula(formula: s.Expression) -> s.Expression:
    """Return the negation of `formula`, as a conjunction where it is one."""
    match formula:
        case s.NotNode(body):
            return body
        case s.Implies(left, right):
            return s.AndNode((left, _negate_formula(right)))
        case s.OrNode(parts):
            return s.AndNode(tuple(map(_negate_formula, parts)))
    return s.NotNode(formula)


def _list_conjuncts(formula: s.Expression | None) -> list[s.Expression]:
    return [] if formula is None else get_conjuncts(formula)


def _find_ties(formula: s.Expression | None, candidates: Iterable[Variable]) -> dict[Variable, Apply]:
    """Return the `candidates` that a conjunct of `formula` equates with a function term, with that term."""
    equalities = [part for part in _list_conjuncts(formula) if isinstance(part, logic.Equal)]
    pairs = [pair for part in equalities for pair in ((part.left, part.right), (part.right, part.left))]
    terms = {variable: term for variable, term in pairs if isinstance(term, Apply)}
    return {variable: terms[variable] for variable in candidates if variable in terms}


def _to_table(values: Any, shape: tuple[int, ...]) -> Any:
    """Broadcast `values` over the scope's axes of `shape`, and over the rows only if they depend on the row."""
    return np.broadcast_to(values, np.broadcast_shapes(np.shape(values), (1, *shape[1:])))


class _BlockGrounder:
    def __init__(self, evaluator: ArrayEvaluator, entries: EntryIndex) -> None:
        self._evaluator, self._entries = evaluator, entries
        self._budget = Budget(4 * MAX_ELEMENTS, "array elements")

    def _find_leaves(self, node: s.Expression, variables: Sequence[Variable]) -> tuple[list[Item], list[Variable]]:
        """Return the leaves of `node`, and the `variables` that are an argument of none."""
        leaves = list(dict.fromkeys(self._evaluator.iter_leaves(node)))
        if len(leaves) > _MAX_ARITY:
            raise DeclinedError(f"a statement reads {len(leaves)} ground variables; a block's limit is {_MAX_ARITY}")
        arguments = {term for leaf in leaves for term in leaf.arguments}
        return leaves, [variable for variable in variables if variable not in arguments]

    def _group_scopes(self, leaves: Sequence[Item], rows: Bindings) -> Iterator[_ScopeGroup]:
        if not (row_count := rows.size):
            return
        entries, evaluator = self._entries, self._evaluator.bind(rows.columns, (row_count,))
        found = (entries.find_entries(leaf.symbol, map(evaluator.read_term, leaf.arguments)) for leaf in leaves)
        codes = [entries.codes[entry] + np.zeros(row_count, np.int64) for entry in found]
        sizes = [entries.vocabulary.count_values(leaf.symbol) for leaf in leaves]
        for members, shape, cell_values, scopes in iter_scope_classes(codes, sizes, row_count):
            self._budget.charge(len(members) * math.prod(shape))
            chosen = rows.take_rows(members).columns
            values: dict[Any, Any] = dict(zip(leaves, cell_values, strict=True))
            values |= {variable: column.reshape(-1, *[1] * len(shape)) for variable, column in chosen.items()}
            yield _ScopeGroup(scopes, chosen, self._evaluator.bind(values, (len(members), *shape)))

    @staticmethod
    def _bind_ties(cells: ArrayEvaluator, ties: dict[Variable, Apply]) -> ArrayEvaluator:
        return cells.bind({variable: cells.read_term(term) for variable, term in ties.items()}, cells.shape)

    def ground_fact(self, variables: tuple[Variable, ...], body: s.Expression) -> Iterator[PotentialBlock]:
        for part in get_conjuncts(body):
            if isinstance(part, s.Quantified) and part.kind == "forall":
                bound = get_resolved_variables(part.variables)
                yield from self.ground_fact(variables + bound, part.body)
            else:
                yield from self.ground_weight(variables, _negate_formula(part), None)

    def ground_weight(
        self, variables: Sequence[Variable], body: s.Expression, value: s.Expression | None
    ) -> Iterator[PotentialBlock]:
        """Yield the potentials of `weight value: body`. A `value` of None rules out the groundings of `body`."""
        leaves, candidates = self._find_leaves(body, variables)
        ties = _find_ties(body, candidates)
        for scopes, _, cells in self._group_scopes(
            leaves, enumerate_rows(self._evaluator, variables, ties, get_conjuncts(body))
        ):
            cells = self._bind_ties(cells, ties)
            weights = np.array(-np.inf)
            if isinstance(value, s.Logarithm):
                if ((factors := cells.evaluate_number(value.body).to_floats()) < 0).any():
                    raise FloatingPointError
                weights = np.log(np.where(factors > 0, factors, 1))
            elif value is not None:
                weights = cells.evaluate_number(value).to_floats()
            if value is not None and np.abs(weights).max() > _MAX_LOG_POTENTIAL:
                raise DeclinedError(f"a weight is beyond {_MAX_LOG_POTENTIAL} in size, the limit in a block")
            log_tables = _to_table(np.where(cells.evaluate_formula(body), weights, 0), cells.shape)
            if log_tables.any():
                yield PotentialBlock(scopes, log_tables)

    def ground_belief(self, belief: s.BeliefStatement, index: int) -> Iterator[MarginBlock | MeanBlock]:
        body = belief.body
        assert isinstance(body, s.Compare | s.Within | s.Approx)
        means = [part for part in walk_tree(body) if isinstance(part, s.Probability | s.ExpectationNode)]
        if any(mean.variables for mean in means):
            raise DeclinedError("a statistic with free variables has no block form", belief.position)
        bounds, given = get_bounds(body), means[0].given
        event = body.left.body if isinstance(body.left, s.Probability) and len(means) == 1 else None
        leaves, candidates = self._find_leaves(body, belief.variables)
        condition_ties = _find_ties(given, candidates)
        event_ties = _find_ties(event, [x for x in candidates if not find_variables(given, [x])])
        ties = condition_ties | event_ties
        rows = enumerate_rows(
            self._evaluator, belief.variables, ties, _list_conjuncts(belief.where) + _list_conjuncts(given)
        )
        for scopes, chosen, cells in self._group_scopes(leaves, rows):
            if not scopes.shape[1]:
                raise DeclinedError("a belief about nothing that varies has no block form", belief.position)
            cells = self._bind_ties(cells, ties)
            conditions, condition_values = self._number_cells(cells, given, condition_ties)
            events, event_values = self._number_cells(cells, event, event_ties)
            shape = (len(scopes), *(math.prod(map(cells.get_size, part)) for part in (condition_ties, event_ties)))
            values = {variable: column[:, None, None] for variable, column in chosen.items()}
            values |= {variable: column[:, None] for variable, column in condition_values.items()} | event_values
            grid = self._evaluator.bind(values, shape)
            is_stated = np.broadcast_to(grid.evaluate_formula(belief.where), shape)
            instances = np.zeros(shape, np.int64)
            if math.prod(map(grid.get_size, belief.variables)) >= 2**63:
                raise OverflowError
            for variable in belief.variables:
                instances = instances * grid.get_size(variable) + values[variable]
            instances[~is_stated] = NO_INSTANCE
            common = scopes, conditions, np.broadcast_to(index, shape), instances, bool(belief.variables)
            if event is not None:
                low, high = _evaluate_probabilities(grid, bounds, is_stated, is_clipped=isinstance(body, s.Approx))
                yield MarginBlock(*common, events, low, high)
                continue
            numbers = [
                np.full(shape, limit if bound is None else np.nan)
                if bound is None or not grid.is_known(bound)
                else grid.evaluate_number(bound).select(is_stated, 0).to_floats() + np.zeros(shape)
                for bound, limit in zip(bounds, (-np.inf, np.inf), strict=True)
            ]
            left, is_stated = cells.evaluate_number(body.left), cells.evaluate_formula(belief.where)
            excesses = (left - (left if bound is None else cells.evaluate_number(bound)) for bound in bounds)
            above_low, above_high = (
                x.select(is_stated, 0).transform(partial(_to_table, shape=cells.shape)) for x in excesses
            )
            above_low.to_floats(), above_high.to_floats()  # raises for a number that is undefined or out of range
            yield MeanBlock(*common, above_low, above_high, *numbers)

    @staticmethod
    def _number_cells(
        cells: ArrayEvaluator, formula: s.Expression | None, ties: dict[Variable, Apply]
    ) -> tuple[Indices, _Columns]:
        """Return the table of the instance of `formula` that holds in each cell, and each instance's tied values."""
        sizes, codes = list(map(cells.get_size, ties)), 0
        check_size(instance_count := math.prod(sizes))
        for variable, size in zip(ties, sizes, strict=True):
            codes = codes * size + cells.values[variable]
        table = _to_table(np.where(cells.evaluate_formula(formula), codes, instance_count), cells.shape)
        return table, dict(zip(ties, list_tuples(sizes), strict=True))


def _evaluate_probabilities(
    grid: ArrayEvaluator, bounds: Iterable[s.Expression | None], is_stated: Any, is_clipped: bool
) -> tuple[RationalArray, RationalArray]:
    """Return the lower and upper bound of each belief. With `is_clipped`, an interval may extend beyond [0, 1]."""
    results = []
    for limit, bound in enumerate(bounds):
        number = grid.evaluate_number(s.Number(Fraction(limit)) if bound is None else bound).select(is_stated, limit)
        is_outside = (number.numerators < 0, number.numerators > number.denominators)
        if not number.denominators.all() or is_outside[1 - limit].any() or (is_outside[limit].any() and not is_clipped):
            raise FloatingPointError
        results.append(number.select(~is_outside[limit], limit))
    if ((results[1] - results[0]).numerators < 0).any():
        raise DeclinedError("an interval is empty")
    return results[0], results[1]
