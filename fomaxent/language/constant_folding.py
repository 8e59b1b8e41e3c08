"""Evaluation of arithmetic nodes, and constant folding of those on literals."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from fomaxent.core.errors import InputError, Position
from fomaxent.language import syntax as s
from fomaxent.language.limits import check_magnitude
from fomaxent.language.traversal import get_children

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {s.Multiply: operator.mul, s.Divide: operator.truediv}


def make_division_error(position: Position | None) -> InputError:
    return InputError("this divides by zero", position)


def apply_arithmetic(
    node: s.ArithmeticNode, operands: Iterable[Any], check: Callable[[Any, s.Node], Any] = lambda value, _: value
) -> Any:
    """Return the value of `node` from those of its children. Each partial result passes through `check`."""
    combine = _OPERATORS.get(type(node), operator.add)
    result = functools.reduce(lambda left, right: check(combine(left, right), node), operands)
    return -result if isinstance(node, s.Minus) else result


def fold_constants(node: s.ArithmeticNode) -> s.Expression:
    """Return the value of `node` if its operands are numbers, and otherwise `node`."""
    parts = get_children(node)
    if isinstance(node, s.Divide) and isinstance(node.right, s.Number) and not node.right.value:
        raise make_division_error(node.position)
    if len(values := [part.value for part in parts if isinstance(part, s.Number)]) < len(parts):
        return node
    result = apply_arithmetic(node, values, lambda value, _: check_magnitude(value, node.position))
    return s.Number(result, position=node.position)
