"""Runs iterative scaling, and accepts its result or proves why there is none.

Where the sweeps stop converging, the multipliers drift along a ray. The dual's value far along it is a certificate:
below the weight of every world it shows infeasibility, and at the optimum of a smaller support it shows that the
remaining cells have probability 0.
"""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.blocks import NO_INSTANCE, BlockProblem, PotentialBlock
from fomaxent.core.errors import IllConditionedError, InconsistentError
from fomaxent.core.world_space import Floats
from fomaxent.engines.compile.dense import DenseCalibration, DenseTree
from fomaxent.engines.compile.scaling.exact_check import check_tight_beliefs
from fomaxent.engines.compile.scaling.sweep_tree import SweepTree
from fomaxent.fitting.driver import iterate_solver, run_solver
from fomaxent.fitting.scaling import AcceleratedScaling, ScalingState

MAX_SWEEPS = 2048
_FIRST_CHECKPOINT = 4  # sweeps; each later one is twice the last
_MIN_SWEEPS_FOR_SUPPORT = 16
_MAX_SWEEPS_UNTIL_NEWTON = 100  # for which it pays to wait
_MIN_LOG_DECAY = 0.2  # between checkpoints, of a cell that may be vanishing
_FAR_STEP = 1e12
_SUPPORT_STEP = 256

_logger = logging.getLogger(__name__)


class DriftError(InconsistentError):
    """The dual is unbounded. `suspects` are the statements whose multipliers drift, fastest first."""

    def __init__(self, suspects: Sequence[int]) -> None:
        super().__init__("no distribution meets these beliefs")
        self.suspects = suspects


@dataclass(frozen=True, eq=False)
class BlockFit:
    """The fitted distribution: the product of the problem's potentials and of `fitted`."""

    problem: BlockProblem
    fitted: tuple[PotentialBlock, ...]  # one for each block of beliefs, then the zeros that they imply together
    sweep_count: int = 0
    tree: DenseTree | None = None  # for the scopes of `potentials`, where the fit has built it already

    @property
    def potentials(self) -> tuple[PotentialBlock, ...]:
        return self.problem.potentials + self.fitted

    @cached_property
    def calibration(self) -> DenseCalibration:
        tree = self.tree or DenseTree(self.problem.cardinalities, [block.scopes for block in self.potentials])
        return DenseCalibration(tree, [block.log_tables for block in self.potentials])


def fit_blocks(problem: BlockProblem, max_sweeps: int = MAX_SWEEPS, max_projections: float = math.inf) -> BlockFit:
    """Return the maximum-entropy fit. Raises `InconsistentError`, or `DeclinedError` if it cannot reach nine digits.

    After `max_projections` projections in all, it continues only while the residual falls quickly.
    """
    space = SweepTree(problem)
    checkpoints: list[ScalingState] = []
    solver = AcceleratedScaling(space, np.zeros(space.multiplier_count))
    for count, state in enumerate(iterate_solver(solver, max_sweeps), 1):
        is_last = solver.terminate(state)
        if is_last and state.is_accurate:
            return _check_fit(BlockFit(problem, space.export_potentials(state.multipliers), count, space.tree))
        if not is_last and count != _FIRST_CHECKPOINT << len(checkpoints):
            continue
        if checkpoints and (is_last or state.largest_residual > 0.01 * checkpoints[-1].largest_residual):
            earlier = checkpoints[max(-len(checkpoints), -1 - is_last)]
            _check_feasibility(space, state, earlier)
            # The first Newton steps move far, and the rate before them says nothing about the rate after.
            is_pending = state.newton_steps > 0 or space.newton_cost <= _MAX_SWEEPS_UNTIL_NEWTON
            is_steady = earlier.newton_steps > 0 or not is_pending
            is_slow = is_steady and state.largest_residual > 0.1 * earlier.largest_residual
            if is_slow and count * space.projection_count > max_projections:
                break
            is_due = is_last or (is_steady and count >= _MIN_SWEEPS_FOR_SUPPORT)
            if is_due and (fit := _fit_smaller_support(space, state, earlier, max(count, 100))) is not None:
                return _check_fit(replace(fit, sweep_count=count))
        checkpoints.append(state)
    raise IllConditionedError(
        f"iterative scaling did not reach nine digits in {count} sweeps (largest relative residual "
        f"{state.largest_residual:.1e}, which the conditioning multiplies by {state.amplification:.1e})"
    )


def _check_feasibility(space: SweepTree, state: ScalingState, earlier: ScalingState) -> None:
    """If any distribution is feasible, the dual is nowhere below the least log weight of a world."""
    problem = space.problem
    lower_bound = sum(
        len(block.scopes) * block.log_tables.min(initial=0, where=block.log_tables > -np.inf)
        for block in problem.potentials
    )
    rounding = 1e-14 * _FAR_STEP * sum(map(len, problem.scopes))
    for direction in (state.update, state.multipliers - earlier.multipliers):
        if (length := np.abs(direction).max(initial=0)) > 0:
            far = state.multipliers + direction * (_FAR_STEP / length)
            if space.calibrate(far).log_z[0] < lower_bound - rounding - 1:
                raise DriftError(space.rank_statements(direction))


def _compute_clique_logs(calibration: DenseCalibration) -> list[Floats]:
    return [logs[..., 0] for logs in calibration.compute_clique_log_marginals()]


def _fit_smaller_support(
    space: SweepTree, state: ScalingState, earlier: ScalingState, max_sweeps: int
) -> BlockFit | None:
    """Return the fit without the cells that decayed since `earlier`, if the beliefs force those to be 0."""
    logs, earlier_logs = (_compute_clique_logs(space.calibrate(x.multipliers)) for x in (state, earlier))
    masks = [(new > -np.inf) & (new < old - _MIN_LOG_DECAY) for new, old in zip(logs, earlier_logs, strict=True)]
    if not any(mask.any() for mask in masks):
        return None
    _logger.info("trying a support without %d cells", sum(int(mask.sum()) for mask in masks))
    reduced = SweepTree(space.problem, masks)
    with suppress(InconsistentError):
        optimum = run_solver(AcceleratedScaling(reduced, state.multipliers), max_sweeps)
        if not optimum.is_accurate:
            return None
        # Two optima on the smaller support differ by a direction that changes nothing there.
        other = run_solver(AcceleratedScaling(reduced, earlier.multipliers), max_sweeps)
        far = space.calibrate(optimum.multipliers + _SUPPORT_STEP * (optimum.multipliers - other.multipliers))
        pairs = zip(_compute_clique_logs(far), logs, masks, strict=True)
        has_vanished = all((new[mask] < old[mask] - 25).all() for new, old, mask in pairs)
        if has_vanished and far.log_z[0] - optimum.log_z <= 1e-12 * (10 + abs(optimum.log_z)):
            zeros = _build_zeros(space.tree, masks)
            return BlockFit(space.problem, reduced.export_potentials(optimum.multipliers) + zeros)
    return None


def _build_zeros(tree: DenseTree, masks: Sequence[NDArray[np.bool_]]) -> tuple[PotentialBlock, ...]:
    return tuple(
        PotentialBlock(tree.get_scope_variables(clique), np.where(np.moveaxis(mask, -1, 0), -np.inf, 0))
        for clique, mask in zip(tree.cliques, masks, strict=True)
        if mask.any()
    )


def _find_possible_conditions(fit: BlockFit) -> list[NDArray[np.bool_]]:
    """Return, for each block of beliefs, whether each condition has a positive probability, as rows by conditions."""
    groups = dict(enumerate(fit.problem.beliefs, len(fit.problem.potentials)))
    marginals, results = fit.calibration.compute_factor_log_marginals(groups), []
    for group, block in groups.items():
        row_count, condition_count, _ = block.instances.shape
        is_possible = np.zeros((row_count, condition_count + 1), np.bool_)
        cells = marginals[group][..., 0] > -np.inf
        is_possible[np.nonzero(cells)[0], np.broadcast_to(block.conditions, cells.shape)[cells]] = True
        results.append(is_possible[:, :-1])
    return results


def _check_fit(fit: BlockFit) -> BlockFit:
    """Check the numbers exactly. A belief presupposes its condition, unless the facts alone rule out its instance."""
    beliefs = fit.problem.beliefs
    check_tight_beliefs(fit.problem, lambda: fit.calibration, has_inferred_zeros=len(fit.fitted) > len(beliefs))
    if not any(block.conditions.any() for block in beliefs):
        return fit
    missing = [
        (block.instances != NO_INSTANCE).any(axis=2) & ~is_possible
        for block, is_possible in zip(beliefs, _find_possible_conditions(fit), strict=True)
    ]
    if any(mask.any() for mask in missing):
        neutral = (PotentialBlock(block.scopes, np.zeros((1, *block.conditions.shape[1:]))) for block in beliefs)
        allowed = _find_possible_conditions(replace(fit, fitted=tuple(neutral)))
        for block, mask, is_allowed in zip(beliefs, missing, allowed, strict=True):
            if (mask & is_allowed if block.is_quantified else mask).any():
                raise InconsistentError("the base gives a belief's condition probability 0")
    return fit
