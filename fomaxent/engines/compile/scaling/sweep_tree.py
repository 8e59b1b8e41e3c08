"""Iterative scaling on a junction tree, so that the joint table is never stored.

A sweep visits the blocks in depth-first order and then in reverse, so it passes a message on each edge four times.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.blocks import BlockProblem, MarginBlock, PotentialBlock
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError, InconsistentError
from fomaxent.core.numerics import log_sum_axis
from fomaxent.core.reachability import find_reachable
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense import DenseCalibration, DenseTree
from fomaxent.engines.compile.dense.hugin import HuginCalibration
from fomaxent.engines.compile.dense.tree import ScopeEmbedding
from fomaxent.engines.compile.scaling.moments import FactorFeatures, compute_moments
from fomaxent.engines.compile.semiring import SUM_PRODUCT, Semiring, run_with_log_fallback
from fomaxent.fitting.gauge import BoundedTable, GaugeSearch
from fomaxent.fitting.projections import MarginBounds, MarginProjection, MeanProjection, Projection

MAX_CELLS = 150_000_000  # in all the cliques, which stay in memory
_EXPECTED_PASSES = 100
_NEGLIGIBLE_RESIDUAL = 1e-12  # of a forward pass that needs no return
_MAX_HESSIAN_ORDER = 6000
_MAX_MOMENT_ENTRIES = 200_000_000  # a clique's cells times the multipliers
_MAX_FEATURE_ENTRIES = 10_000_000


class _AssignedProjection(NamedTuple):
    projection: Projection
    block: int
    clique: int
    embedding: ScopeEmbedding
    span: slice  # of the multipliers


class SweepTree:
    """The `SweepSpace` of `problem`.

    `excluded` marks further impossible cells of each clique, with a last axis for its copies.
    Raises `InconsistentError` as soon as the beliefs exclude every world.
    """

    def __init__(self, problem: BlockProblem, excluded: Sequence[NDArray[np.bool_]] = ()) -> None:
        self.problem = problem
        self.tree = DenseTree(problem.cardinalities, problem.scopes, _EXPECTED_PASSES)
        if self.tree.cell_count > MAX_CELLS:
            raise DeclinedError(f"the cliques have {self.tree.cell_count:.1e} cells; the limit is {MAX_CELLS:.1e}")
        self._excluded = excluded
        self.multiplier_count = 0
        by_clique = self._assign_blocks()
        # Siblings follow their variables' numbers, so that a chain is visited in order.
        cliques, children = self.tree.cliques, self.tree.children
        preorder = find_reachable(
            self.tree.roots, lambda i: sorted(children[i], key=lambda x: -cliques[x].variables[0])
        )
        self._schedule = [assigned for index in preorder for assigned in by_clique[index]]
        self.projection_count = 2 * len(self._schedule)  # in a sweep
        flags = (assigned.projection.is_inequality.ravel() for like in by_clique for assigned in like)
        self.is_inequality = np.concatenate([np.zeros(0, np.bool_), *flags])
        self._gauge = GaugeSearch(
            list(self._iter_cell_tables()) if self.is_inequality.any() else [], self.multiplier_count
        )
        self._semiring = SUM_PRODUCT
        self._loaded: Floats = np.zeros(self.multiplier_count)
        self._calibration: HuginCalibration | None = None

    def _assign_blocks(self) -> list[list[_AssignedProjection]]:
        by_clique: list[list[_AssignedProjection]] = [[] for _ in self.tree.cliques]
        potentials, beliefs = self.problem.potentials, self.problem.beliefs
        bounds = {block: MarginBounds(block) for block in beliefs if isinstance(block, MarginBlock)}
        for index, clique in enumerate(self.tree.cliques):
            check_deadline()
            for (group, rows, _), axis_order, embedding in clique.factors:
                if group < len(potentials):
                    continue
                block = beliefs[group - len(potentials)]
                projection = (
                    MarginProjection(block, rows, axis_order, bounds[block])
                    if isinstance(block, MarginBlock)
                    else MeanProjection(block, rows, axis_order)
                )
                span = slice(self.multiplier_count, self.multiplier_count + projection.multipliers.size)
                self.multiplier_count = span.stop
                by_clique[index].append(
                    _AssignedProjection(projection, group - len(potentials), index, embedding, span)
                )
        return by_clique

    def _iter_cell_tables(self) -> Iterator[BoundedTable]:
        for projection, _, index, embedding, span in self._schedule:
            if isinstance(projection, MarginProjection) and (cells := projection.get_cell_beliefs()) is not None:
                sizes = {
                    x: size for x, size in zip(self.tree.cliques[index].scope, embedding.shape, strict=True) if size > 1
                }
                (indices, low, high), shape = cells, (*sizes.values(), -1)
                yield BoundedTable(
                    list(sizes), indices.reshape(shape) + span.start, low.reshape(shape), high.reshape(shape)
                )

    def _build_calibration[T: DenseCalibration](self, kind: type[T], multipliers: Floats, semiring: Semiring) -> T:
        self._calibration = None  # frees its memory first
        with np.errstate(all="ignore"):
            log_tables = [block.log_tables for block in self.problem.potentials + self.export_potentials(multipliers)]
        exclusions: list[Floats] = [np.where(mask[..., None], -np.inf, 0) for mask in self._excluded]
        return kind(self.tree, log_tables, None, semiring, exclusions)

    def calibrate(self, multipliers: Floats) -> DenseCalibration:
        """Return the distribution at `multipliers`. The next sweep must load its own again."""
        return self._build_calibration(DenseCalibration, multipliers, SUM_PRODUCT)

    def load_multipliers(self, multipliers: Floats) -> float:
        self._loaded = multipliers
        return self._collect_messages(self._semiring)

    def _collect_messages(self, semiring: Semiring) -> float:
        """Build the tables at the loaded multipliers, and return log Z."""
        calibration = self._build_calibration(HuginCalibration, self._loaded, semiring)
        if not calibration.is_possible[0]:
            raise InconsistentError("no world meets the facts and the beliefs")
        self._calibration, self._semiring = calibration, calibration.semiring
        return float(calibration.log_z[0])

    def run_sweep(self) -> tuple[Floats, float, float]:
        with np.errstate(invalid="ignore"):
            multipliers, changes, residual = run_with_log_fallback(
                self._semiring, self._project_blocks, self._collect_messages
            )
        with np.errstate(all="ignore"):
            changes.append(self._gauge.shift_multipliers(multipliers))
        return multipliers, math.fsum(changes), residual

    def _project_blocks(self) -> tuple[Floats, list[float], float]:
        """Return the multipliers, the terms of log Z, and the residual."""
        calibration = self._calibration
        assert calibration is not None
        multipliers, changes, residual = np.empty(self.multiplier_count), [float(calibration.log_z[0])], 0.0
        for step, (projection, _, index, embedding, span) in enumerate(self._schedule + self._schedule[-2::-1]):
            if step == len(self._schedule) and residual < _NEGLIGIBLE_RESIDUAL:
                break
            check_deadline()
            log_masses = calibration.compute_log_marginal(index, embedding).reshape(-1, projection.row_count)
            with np.errstate(all="ignore"):
                log_ratio = projection.project(log_masses)
                total = log_sum_axis(log_masses + log_ratio, 0)
                log_ratio = np.where(log_masses > -np.inf, log_ratio - total, 0)
            if not total.min() > -np.inf:
                raise InconsistentError("no distribution meets the beliefs")
            residual = max(residual, float(np.abs(log_ratio).max()))
            multipliers[span] = projection.multipliers.ravel()
            changes.append(float(total.sum()))
            calibration.multiply_clique(index, embedding, calibration.semiring.from_log(log_ratio))
        return multipliers, changes, residual

    @cached_property
    def newton_cost(self) -> float:
        """Estimate the time of a Newton step in sweeps, from rough counts of floating-point operations."""
        count, cliques, cell_count = self.multiplier_count, self.tree.cliques, self.tree.cell_count
        entry_count = sum(x.projection.log_table.size * x.projection.multipliers[..., 0].size for x in self._schedule)
        if (
            not 0 < count <= _MAX_HESSIAN_ORDER
            or count * max(clique.cell_count for clique in cliques) > _MAX_MOMENT_ENTRIES
            or entry_count > _MAX_FEATURE_ENTRIES
        ):
            return math.inf
        call_count = sum(len(clique.variables) for clique in cliques)
        operation_count = count**3 / 3 + count * (entry_count + 20 * cell_count) + 1e7 * call_count
        return operation_count / (3e6 * self.projection_count + 1e6 * len(cliques) + 1000 * cell_count)

    def compute_derivatives(self, multipliers: Floats, indices: Indices) -> tuple[Floats, Floats]:
        ranks = np.full(self.multiplier_count, -1)
        ranks[indices] = np.arange(len(indices))
        features = []
        for projection, _, index, embedding, span in self._schedule:
            is_upper = multipliers[span].reshape(-1, 1, projection.row_count) < 0
            values: Floats = np.where(is_upper, projection.features[1], projection.features[0])
            features.append(FactorFeatures(index, embedding, ranks[span].reshape(-1, projection.row_count), values))
        return compute_moments(self.calibrate(multipliers), features, len(indices))

    def rank_statements(self, changes: Floats) -> list[int]:
        """Return the statements' indices in the base, by the largest of `changes` among their multipliers."""
        statements: Indices = np.empty(self.multiplier_count, np.int64)
        for projection, block, _, _, span in self._schedule:
            statements[span] = self.problem.beliefs[block].statements[projection.rows].transpose(1, 2, 0).ravel()
        return list(dict.fromkeys(statements[np.argsort(-np.abs(changes))].tolist()))

    def export_potentials(self, multipliers: Floats) -> tuple[PotentialBlock, ...]:
        """Return the log potential of each block of beliefs at `multipliers`."""
        tables = [np.empty((len(block.scopes), *block.conditions.shape[1:])) for block in self.problem.beliefs]
        for projection, block, _, _, span in self._schedule:
            projection.set_multipliers(multipliers[span].reshape(projection.multipliers.shape))
            target = tables[block].transpose(projection.axis_order)
            log_table = np.where(projection.is_excluded, -np.inf, projection.log_table)
            target[..., projection.rows] = log_table.reshape(*target.shape[:-1], -1)
        return tuple(
            PotentialBlock(block.scopes, table) for block, table in zip(self.problem.beliefs, tables, strict=True)
        )
