"""How the reports of `check` and `explain` name lines and the instances of a belief."""

from collections.abc import Collection

from fomaxent.core.errors import Position
from fomaxent.core.problem import Constraint


def label_lines(positions: Collection[Position], prefix: str = "") -> dict[Position, str]:
    """Return `prefix` and each line's number, or its file and number if `positions` span several files."""
    has_several_files = len({position.file for position in positions}) > 1
    return {x: f"{x.file}:{x.line}" if has_several_files else f"{prefix}{x.line}" for x in positions}


def list_instance_details(constraint: Constraint) -> list[str]:
    """Return what tells `constraint` apart from the others of its line."""
    details = [f"{variable} = {name}" for variable, name in constraint.instance or ()]
    details += [f"each of {constraint.instances:,} instances alike"] * (constraint.instances > 1)
    return details + [f"{constraint.side} bound"] * (constraint.side is not None)
