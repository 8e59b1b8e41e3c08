"""Repairs each inconsistent component of a base, and reports what moved."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple

from fomaxent.analysis.infeasibility import find_infeasibility
from fomaxent.analysis.nearest.number_moves import pin_numbers
from fomaxent.analysis.nearest.rewriting import BeliefWriter
from fomaxent.analysis.subproblems import list_constrained_components
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import DeclinedError, IllConditionedError, InconsistentError, Position
from fomaxent.core.options import AUTO, SCALING, Options
from fomaxent.core.problem import Constraint, Problem
from fomaxent.language import CheckedBase, check_statements
from fomaxent.language import syntax as s
from fomaxent.language.traversal import get_children
from fomaxent.lowering import lower_base
from fomaxent.lowering.beliefs import enumerate_instances, get_instance_names
from fomaxent.lowering.expressions import Lowerer
from fomaxent.lowering.symmetry_detection import find_symmetry_classes
from fomaxent.model.block_component import BlockConflictError, fit_group
from fomaxent.model.block_groups import StatementGroup, find_block_groups, remove_groups
from fomaxent.model.fitted_model import fit_base

_MAX_ROUNDING = 1e-10  # of a number in a repaired block

type _NewNumber = tuple[Constraint, Fraction | None]

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Repair:
    """`base` with consistent numbers: `moved` of them changed, the most by `largest_move`, on the line `position`."""

    base: CheckedBase = field(repr=False)
    moved: int = 0
    largest_move: float = 0.0
    position: Position | None = None

    def to_json(self) -> dict[str, Any]:
        return {"moved": self.moved, "largest_move": self.largest_move, "line": self.position and self.position.line}

    def __str__(self) -> str:
        if not self.moved:
            return "the repair moved no number"
        where = f" (line {self.position.line})" if self.position else ""
        amount = "1 number, by" if self.moved == 1 else f"{self.moved:,} numbers, by at most"
        return f"the repair moved {amount} {self.largest_move:.3g}{where}"


class _Rewrite(NamedTuple):
    """The statements that replace one resolved belief, and each move with its number of instances."""

    belief: s.BeliefStatement
    statements: Sequence[s.Statement]
    moves: Sequence[tuple[float, int]]


def repair_base(base: CheckedBase, options: Options) -> Repair:
    """Return the repair of `base`. It is `base` itself if that is consistent, or if no change of numbers would help."""
    options = replace(options, solver=SCALING if options.solver == SCALING else AUTO, repair=False)
    with limit_time(options.timeout):
        if base.is_infinite or base.has_cause_lines:  # their consistency is not that of one finite joint distribution
            with suppress(InconsistentError):
                fit_base(base, options)
                return Repair(base)
            if base.is_infinite:
                raise DeclinedError("the base is inconsistent, and a repair needs finite domains", fix="give a --size")
        joint = base.remove_cause_lines()
        writer, rewrites, groups = BeliefWriter(base), list[_Rewrite](), []
        for group in find_block_groups(joint, options):
            try:
                rewrites += _repair_blocks(joint, group, writer)
                groups.append(group)
            except DeclinedError as refusal:
                _logger.info("not repaired as blocks: %s", refusal.message)
        rewrites += _repair_constraints(remove_groups(joint, groups), options.engine, writer)
        return _apply_rewrites(base, rewrites, writer) if rewrites else Repair(base)


def _repair_blocks(base: CheckedBase, group: StatementGroup, writer: BeliefWriter) -> list[_Rewrite]:
    min_move = -1.0
    try:
        fit_group(base, group)
        return []
    except IllConditionedError:  # a slight conflict can be too slow to certify
        min_move = _MAX_ROUNDING
    except BlockConflictError:
        pass
    from fomaxent.analysis.nearest.block_repair import find_nearest_bounds
    from fomaxent.grounding.block_grounding import ground_blocks

    results = find_nearest_bounds(ground_blocks(base, *group)[0]) or {}
    largest = max((bounds.move for family in results.values() for bounds in family.values()), default=0)
    rewrites = []
    for index, family in results.items() if largest > min_move else ():
        belief = base.resolved[index]
        assert isinstance(belief, s.BeliefStatement)
        # Every number is rounded; only a larger change counts as a move.
        moves = [
            (bounds.move, 1)
            for bounds in family.values()
            if bounds.move > min(_MAX_ROUNDING + 1e-6 * largest, largest / 2)
        ]
        rewrites.append(_Rewrite(belief, list(writer.write_family(belief, family)), moves))
    return rewrites


def _repair_constraints(base: CheckedBase, engine: str, writer: BeliefWriter) -> Iterator[_Rewrite]:
    problem = lower_base(base)
    for component in list_constrained_components(problem):
        families: dict[int, list[_NewNumber]] = {}
        for pair in _repair_component(component, engine):
            families.setdefault(pair[0].statement, []).append(pair)
        for index, family in families.items():
            if any(number != constraint.number for constraint, number in family):
                yield _rewrite_orbits(base, index, family, writer)


def _repair_component(component: Problem, engine: str) -> list[_NewNumber]:
    """Return the new number of each constraint that is not void; nothing if `component` is consistent."""
    try:
        infeasible = find_infeasibility(component, engine) if component.constraints else None
    except DeclinedError as refusal:  # the fit may still succeed, as by sampling
        _logger.info("not examined for a repair: %s", refusal.message)
        return []
    if infeasible is None or infeasible.checker is None:
        return []
    if infeasible.is_local:
        raise DeclinedError("the base is inconsistent, and too large for an exact linear program to repair")
    from fomaxent.analysis.nearest.vertex_repair import find_nearest_numbers

    numbers = find_nearest_numbers(infeasible.checker, pin_numbers(component)) or {}
    return [(c := component.constraints[index], numbers.get(index, c.number)) for index in infeasible.checker.stated]


def _rewrite_orbits(base: CheckedBase, index: int, family: Sequence[_NewNumber], writer: BeliefWriter) -> _Rewrite:
    """Write a line for each set of symmetric instances of the belief at `index`."""
    belief, statements = base.resolved[index], []
    assert isinstance(belief, s.BeliefStatement)
    is_probability = isinstance(get_children(belief.body)[0], s.Probability)
    by_instance: dict[Any, dict[str | None, s.Number]] = {}
    for constraint, number in family:
        bounds = by_instance.setdefault(constraint.instance, {})
        if number is not None:
            bounds[constraint.side] = s.Number(min(max(number, Fraction(0)), Fraction(1)) if is_probability else number)
    classes = find_symmetry_classes(base) if belief.variables else {}
    for orbit in enumerate_instances(Lowerer(base.signature, belief.position), belief, classes):
        if (names := get_instance_names(base.signature, belief, orbit)) in by_instance:
            low, high = (by_instance[names].get(side, by_instance[names].get(None)) for side in ("lower", "upper"))
            statements.append(writer.write_belief(belief, low, high, orbit))
    moves = [(abs(float((new or 0) - (c.number or 0))), c.instances) for c, new in family if new != c.number]
    return _Rewrite(belief, statements, moves)


def _apply_rewrites(base: CheckedBase, rewrites: Sequence[_Rewrite], writer: BeliefWriter) -> Repair:
    """Replace each written line that has a rewritten belief by the statements for all of its beliefs."""
    by_belief = {id(rewrite.belief): rewrite.statements for rewrite in rewrites}
    lines: dict[Position | None, list[s.Statement]] = {rewrite.belief.position: [] for rewrite in rewrites}
    for belief in base.resolved:
        if isinstance(belief, s.BeliefStatement) and belief.position in lines:
            lines[belief.position] += by_belief.get(id(belief)) or [writer.write_belief(belief)]
    statements: list[s.Statement] = []
    for written in base.statements:
        if isinstance(written, s.BeliefStatement | s.FactStatement) and written.position in lines:
            statements += lines[written.position]
            lines[written.position] = []
        else:
            statements.append(written)
    moves = [(move, count, rewrite.belief.position) for rewrite in rewrites for move, count in rewrite.moves]
    largest, _, position = max(moves, key=lambda move: move[0], default=(0.0, 0, None))
    repaired = check_statements(statements, base.sizes, base.tolerance)
    return Repair(repaired, sum(count for _, count, _ in moves), largest, position)
