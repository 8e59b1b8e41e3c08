"""Block-wise backtracking enumeration of the models of the facts, in bounded memory.

Variables are added a few at a time, and each fact prunes as soon as its variables are all assigned. Where that search
would be slow and the facts leave few models, a SAT solver enumerates them.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.engines.enumerate.bits import AssignmentBlock, Assignments, Plane
from fomaxent.grounding import FALSE_LITERAL, BooleanCircuit, Grounding

BLOCK = 2**19  # worlds: their keys stay in the processor's cache
_BLOCK_BITS = 2**30  # of all the planes and columns of one block
_INNER = 2**13  # assignments packed along the words before the rest are spread along the other axis
_MAX_UNPRUNED = 2**18  # assignments up to which pruning does not pay
_PROBE_SIZE = 1024  # assignments that stand for the rest while the size of the search is estimated
_MAX_VARIABLES = 3000
_MAX_SAT_MODELS = 30_000
_SAT_CONFLICTS = 50_000  # beyond a few for each model
SECONDS_PER_GATE = 2e-6  # for one block, whatever its size
SECONDS_PER_BIT = 1e-11


@dataclass(frozen=True)
class EnumerationStage:
    """Variables to add, and the facts that can then be checked."""

    variables: Sequence[int]
    facts: Sequence[int]
    cone: Sequence[int]


class ModelEnumerator:
    """The possible assignments to the variables that the facts read, with estimates of their number and cost."""

    def __init__(self, grounding: Grounding) -> None:
        self.circuit = circuit = grounding.circuit
        if grounding.size > _MAX_VARIABLES and grounding.facts:
            raise DeclinedError(
                f"{grounding.size:,} ground atoms are too many to list; the limit is {_MAX_VARIABLES:,}"
            )
        self.variables = circuit.find_support(grounding.facts)
        self.start = Assignments({}, int(FALSE_LITERAL not in grounding.facts))
        self.model_count: float = count_assignments(circuit, self.variables)
        self.stages = [EnumerationStage(self.variables, grounding.facts, circuit.find_cone(grounding.facts))]
        self.seconds = self._estimate_stage_seconds(self.stages[0], self.model_count)
        self._grounding = grounding

    def plan_pruning(self) -> None:
        """Look for a cheaper way than trying every assignment, by probes of bounded cost."""
        if self.model_count <= _MAX_UNPRUNED:
            return
        unpruned = (self.stages, self.model_count, self.seconds)
        self.stages = _plan_stages(self.circuit, self._grounding.facts)
        self._probe_search()
        is_slow = min(self.seconds, unpruned[2]) > 0.1
        if is_slow and self.model_count < _MAX_SAT_MODELS and (models := self._enumerate_by_sat()) is not None:
            self.start, self.stages, self.model_count, self.seconds = (
                models,
                [EnumerationStage((), (), ())],
                models.size,
                0,
            )
        elif not self.model_count or self.seconds > unpruned[2]:
            # A probe with no surviving assignment gives no estimate of the search's size.
            self.stages, self.model_count, self.seconds = unpruned[0], self.model_count or unpruned[1], unpruned[2]

    @staticmethod
    def _estimate_stage_seconds(stage: EnumerationStage, worlds: float) -> float:
        return (len(stage.cone) + 5) * (SECONDS_PER_GATE * (1 + worlds / BLOCK) + SECONDS_PER_BIT * worlds)

    def _probe_search(self) -> None:
        """Follow a random sample through the stages (Knuth's estimate of the size of a search tree)."""
        rng = np.random.default_rng(0)
        rows, self.model_count, self.seconds = self.start, 1.0, 0.0
        for stage in self.stages:
            check_deadline()
            worlds = self.model_count * count_assignments(self.circuit, stage.variables)
            self.seconds += self._estimate_stage_seconds(stage, worlds)
            if self.seconds > 1e6 or count_assignments(self.circuit, stage.variables) > BLOCK:
                self.model_count, self.seconds = (
                    (0 if self.seconds < 1e6 or rows.size < _PROBE_SIZE else math.inf),
                    math.inf,
                )
                return
            rows = _subsample_rows(rows, max(1, BLOCK // int(count_assignments(self.circuit, stage.variables))), rng)
            block = AssignmentBlock(self.circuit, rows, Assignments.build_grid(self.circuit, stage.variables))
            survivors = block.select_assignments(block.compute_mask(stage.facts))
            self.model_count = worlds * survivors.size / (rows.size * block.outer.size)
            if not survivors.size:
                self.seconds = math.inf
                return
            self.seconds += 1.5e-9 * self.model_count * (len(survivors.columns) + 8)
            rows = _subsample_rows(survivors, _PROBE_SIZE, rng)

    def _enumerate_by_sat(self) -> Assignments | None:
        """All the models, if they are few and quick to find."""
        from fomaxent.grounding.cnf import Cnf
        from fomaxent.grounding.sat import enumerate_models

        max_models = _MAX_SAT_MODELS * 20 // (20 + len(self.variables) // 4)  # a wide model takes longer to block
        table = enumerate_models(Cnf(self._grounding), self.variables, max_models, _SAT_CONFLICTS + 3 * max_models)
        return None if table is None else Assignments(dict(zip(self.variables, table, strict=True)), table.shape[1])

    def iter_blocks(self, free: Sequence[int], cone: Sequence[int]) -> Iterator[tuple[AssignmentBlock, Plane]]:
        """Yield blocks that add the `free` variables and have room for `cone`, with their masks of possible worlds."""
        *stages, last = self.stages
        if len(last.cone) * count_assignments(self.circuit, free) > 500 and self.model_count * 4 < count_assignments(
            self.circuit, self.variables
        ):
            stages, last = self.stages, EnumerationStage((), (), ())
        final = EnumerationStage([*last.variables, *free], last.facts, sorted({*last.cone, *cone}))
        # One generator for each stage would nest too deeply, so the search keeps its own stack.
        stack: list[Iterator[Assignments]] = [iter([self.start] if self.start.size else [])]
        while stack:
            rows = next(stack[-1], None)
            if rows is None:
                stack.pop()
            elif len(stack) > len(stages):
                yield from self._extend_assignments(rows, final)
            else:
                found = (
                    block.select_assignments(mask)
                    for block, mask in self._extend_assignments(rows, stages[len(stack) - 1])
                )
                stack.append(_batch_rows(found, min(BLOCK, _BLOCK_BITS // 64 // (1 + len(self.variables)))))

    def _extend_assignments(
        self, rows: Assignments, stage: EnumerationStage
    ) -> Iterator[tuple[AssignmentBlock, Plane]]:
        circuit, variables = self.circuit, list(stage.variables)
        size = max(64, min(BLOCK, _BLOCK_BITS // (3 * len(stage.cone) + 1)))
        packed = 0
        while packed < len(variables) and rows.size * count_assignments(circuit, variables[:packed]) < min(
            size, _INNER
        ):
            packed += 1
        if packed:
            grid = Assignments.build_grid(circuit, variables[:packed])
            columns = {v: column.repeat(grid.size) for v, column in rows.columns.items()}
            rows = Assignments(
                columns | {v: np.tile(c, rows.size) for v, c in grid.columns.items()}, rows.size * grid.size
            )
        rest = variables[packed:]
        for first in range(0, rows.size, size):
            inner = rows.take_rows(slice(first, first + size))
            step = max(1, size // inner.size)
            for start in range(0, int(count_assignments(circuit, rest)), step):
                check_deadline()
                block = AssignmentBlock(circuit, inner, Assignments.build_grid(circuit, rest, start, start + step))
                yield block, block.compute_mask(stage.facts)


def count_assignments(circuit: BooleanCircuit, variables: Sequence[int]) -> float:
    return math.prod(float(len(circuit.ranges[variable])) for variable in variables)


def _subsample_rows(rows: Assignments, max_count: int, rng: np.random.Generator) -> Assignments:
    return rows if rows.size <= max_count else rows.take_rows(rng.choice(rows.size, max_count, replace=False))


def _batch_rows(pieces: Iterator[Assignments], size: int) -> Iterator[Assignments]:
    """Small pieces joined, so that later stages work on full blocks."""
    while True:
        batch, total = [], 0
        while total < size // 2 and (piece := next(pieces, None)):
            batch.append(piece)
            total += piece.size
        if not total:
            return
        yield Assignments({v: np.concatenate([rows.columns[v] for rows in batch]) for v in batch[0].columns}, total)


def _plan_stages(circuit: BooleanCircuit, facts: Sequence[int]) -> list[EnumerationStage]:
    """Greedily, the variables that complete the fact nearest to complete; of equals, the one that began earliest."""
    missing = [set(circuit.find_support([fact])) for fact in facts]
    readers = defaultdict(list)
    for index, support in enumerate(missing):
        for variable in support:
            readers[variable].append(index)
    ages = [0] * len(facts)
    queue = [(len(support), 0, index) for index, support in enumerate(missing)]
    heapq.heapify(queue)
    stages: list[EnumerationStage] = []
    while queue:
        variables, complete = sorted(missing[heapq.heappop(queue)[2]]), []
        for variable in variables:
            for index in readers[variable]:
                missing[index].remove(variable)
                ages[index] = len(stages)
                if missing[index]:
                    heapq.heappush(queue, (len(missing[index]), ages[index], index))
                else:
                    complete.append(facts[index])
        if variables:
            stages.append(EnumerationStage(variables, complete, circuit.find_cone(complete)))
    return stages
