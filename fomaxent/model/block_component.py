"""The components of a base that are large families of beliefs, fitted as blocks by iterative scaling."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fomaxent.core.errors import DeclinedError, InconsistentError
from fomaxent.core.options import SCALING, Options
from fomaxent.core.problem import Problem, Vocabulary
from fomaxent.engines.components import merge_components, split_into_components
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.lowering import lower_base
from fomaxent.model.block_groups import (
    MIN_INSTANCES,
    StatementGroup,
    find_block_groups,
)
from fomaxent.model.component import Component

if TYPE_CHECKING:
    from fomaxent.core.blocks import BlockProblem
    from fomaxent.engines.compile.scaling.queries import BlockQueries
    from fomaxent.grounding.entries import EntryIndex

MAX_EXAMINED_INSTANCES = 1000  # up to here, `check` and `explain` treat each instance as a constraint of its own
_MIN_BELIEFS_PER_BLOCK = 2
_MAX_CELLS_PER_BELIEF = 400  # a sparse table merges the values that a belief does not read
_MAX_OVERLAP = 10  # blocks for each variable
_MAX_NEWTON_BELIEFS = 2000  # up to here, Newton's method takes over from a fit that converges slowly
_MAX_SWEEPS_BEFORE_NEWTON = 128
_MAX_SPARSE_NEWTON_BELIEFS = 20_000  # likewise, if they lie in so many small blocks that sweeps are costly
_MAX_PROJECTIONS_BEFORE_NEWTON = 8000
_MAX_GROUND_EXPORT = 5000  # ground variables

_logger = logging.getLogger(__name__)


class BlockConflictError(InconsistentError):
    """The statements of `group` are inconsistent. `suspects` are the indices of some, most probably at fault first."""

    def __init__(self, message: str, group: StatementGroup, suspects: Sequence[int]) -> None:
        super().__init__(message)
        self.group, self.suspects = group, suspects


class BlockComponent(Component):
    """A component whose beliefs are fitted already. To other engines it is its facts and weights, made on first use."""

    def __init__(self, base: CheckedBase, group: StatementGroup, queries: BlockQueries, engine: str) -> None:
        self.base, self.group, self.queries = base, group, queries
        self.vocabulary = group.vocabulary
        self.is_unconstrained, self.has_beliefs = True, False  # there is nothing left to fit
        self._engine, self._solver, self._start = engine, "newton", None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fit alone: a cached `solution` holds an engine's plan, which cannot be pickled."""
        return type(self), (self.base, self.group, self.queries, self._engine)

    @cached_property
    def stated(self) -> Problem:  # type: ignore[override]
        from fomaxent.engines.compile.scaling.export import export_statements

        statements = tuple(self.base.resolved[index] for index in self.group.indices)
        if _is_mostly_unnamed(self.vocabulary):  # a weight for each ground instance would lose their symmetry
            with suppress(DeclinedError, InconsistentError):  # Newton is exact, and scaling has a tolerance
                problem = replace(lower_base(replace(self.base, resolved=statements)), vocabulary=self.vocabulary)
                parts = (Component(part, self._engine, "newton") for part in split_into_components(problem))
                return merge_components([part.to_weighted_problem() for part in parts])
        prior = lower_base(
            replace(self.base, resolved=tuple(x for x in statements if not isinstance(x, s.BeliefStatement)))
        )
        facts, weights = export_statements(self.queries.fit, self.queries.entries)
        return Problem(self.vocabulary, (*prior.facts, *facts), (*prior.weights, *weights))

    @property
    def entropy(self) -> float:
        return self.queries.fit.calibration.compute_entropy()


def _is_mostly_unnamed(vocabulary: Vocabulary) -> bool:
    """Whether the ground variables are many, and far more than if each sort had one unnamed individual."""
    sizes = {name: min(sort.size, len(sort.names) + 1) for name, sort in vocabulary.sorts.items()}
    named_count = sum(math.prod(sizes[sort] for sort in symbol.arguments) for symbol in vocabulary.symbols.values())
    return vocabulary.count_all_entries() > max(_MAX_GROUND_EXPORT, 10 * named_count)


def ground_group(base: CheckedBase, group: StatementGroup, is_forced: bool) -> tuple[BlockProblem, EntryIndex]:
    """Return the blocks of `group`. Unless `is_forced`, decline those that Newton's method fits faster."""
    from fomaxent.core.blocks import MarginBlock
    from fomaxent.grounding.block_grounding import ground_blocks

    problem, entries = ground_blocks(base, *group)
    row_count = problem.row_count
    is_fragmented = problem.belief_count < _MIN_BELIEFS_PER_BLOCK * row_count
    if not is_forced and is_fragmented and row_count > max(MIN_INSTANCES, _MAX_OVERLAP * len(problem.cardinalities)):
        raise DeclinedError(f"the beliefs form {row_count:,} overlapping blocks")
    if not is_forced and problem.belief_count <= _MAX_SPARSE_NEWTON_BELIEFS:
        for block in (x for x in problem.beliefs if isinstance(x, MarginBlock) and len(x.scopes) >= MIN_INSTANCES):
            if (cell_count := block.events[0].size) > _MAX_CELLS_PER_BELIEF * block.instances[0].size:
                raise DeclinedError(f"{len(block.scopes):,} blocks of {cell_count:,} cells hold few beliefs each")
    return problem, entries


def fit_group(base: CheckedBase, group: StatementGroup, is_forced: bool = True) -> BlockQueries:
    """Fit the statements of `group` as blocks. Unless `is_forced`, decline those that Newton's method fits faster."""
    from fomaxent.engines.compile.scaling import fit_blocks
    from fomaxent.engines.compile.scaling.block_fit import MAX_SWEEPS, DriftError
    from fomaxent.engines.compile.scaling.queries import BlockQueries

    problem, entries = ground_group(base, group, is_forced)
    belief_count = problem.belief_count
    try:
        if is_forced or belief_count > _MAX_SPARSE_NEWTON_BELIEFS:
            fit = fit_blocks(problem)
        else:
            max_sweeps = _MAX_SWEEPS_BEFORE_NEWTON if belief_count <= _MAX_NEWTON_BELIEFS else MAX_SWEEPS
            fit = fit_blocks(problem, max_sweeps, _MAX_PROJECTIONS_BEFORE_NEWTON)
    except InconsistentError as error:
        raise BlockConflictError(
            error.message, group, error.suspects if isinstance(error, DriftError) else ()
        ) from None
    _logger.info("fitted %d blocks with %s in %d sweeps", problem.row_count, SCALING, fit.sweep_count)
    return BlockQueries(fit, entries)


def map_block_groups[T](
    function: Callable[[CheckedBase, StatementGroup, bool], T],
    base: CheckedBase,
    options: Options,
    min_instances: int = MIN_INSTANCES,
) -> Iterator[tuple[StatementGroup, T]]:
    """Yield each large group that `function` accepts, with its result. The solver `scaling` allows no refusal."""
    for group in find_block_groups(base, options, min_instances):
        try:
            yield group, function(base, group, options.solver == SCALING)
        except DeclinedError as refusal:
            if options.solver == SCALING:
                raise
            _logger.info("not fitted as blocks: %s", refusal.message)


def fit_block_components(
    base: CheckedBase, options: Options, min_instances: int = MIN_INSTANCES
) -> list[BlockComponent]:
    """Fit the large groups of `base` that have a block form. Raises `BlockConflictError` if one is inconsistent."""
    fitted = map_block_groups(fit_group, base, options, min_instances)
    return [BlockComponent(base, group, queries, options.engine) for group, queries in fitted]
