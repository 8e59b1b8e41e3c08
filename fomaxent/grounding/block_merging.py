"""Merges small blocks, so that a table written as one line per cell is fitted like a `forall` over it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from fractions import Fraction
from typing import Any

import numpy as np

from fomaxent.core.blocks import NO_INSTANCE, MarginBlock, MeanBlock, PotentialBlock
from fomaxent.core.deadline import check_deadline
from fomaxent.core.rational_array import RationalArray
from fomaxent.core.world_space import Indices

_MAX_TRIED_GROUPS = 8  # the latest ones, for each block


def merge_beliefs(blocks: Sequence[MarginBlock | MeanBlock]) -> list[MarginBlock | MeanBlock]:
    """Merge the probabilities on the same scopes with disjoint conditions, and single ones with disjoint events."""
    means: list[MarginBlock | MeanBlock] = []
    families: dict[object, list[MarginBlock]] = {}  # those that may differ only in their conditions
    singles: dict[bytes, dict[bytes, list[MarginBlock]]] = {}  # by scope and condition
    for block in blocks:
        if isinstance(block, MeanBlock):
            means.append(block)
        elif block.is_quantified:
            key = block.scopes.shape, block.scopes.tobytes(), block.instances.shape[2]
            families.setdefault(key, []).append(block)
        else:
            order = np.argsort(block.scopes[0])
            conditions, events = (table.transpose(0, *(order + 1)) for table in (block.conditions, block.events))
            single = replace(block, scopes=block.scopes[:, order], conditions=conditions, events=events)
            singles.setdefault(single.scopes.tobytes(), {}).setdefault((conditions == 0).tobytes(), []).append(single)
    for scope, by_condition in singles.items():
        rows = [
            row
            for like in by_condition.values()
            for row in _group_disjoint((block, (block.conditions == 0) & (block.events == 0)) for block in like)
        ]
        event_count = max(map(len, rows))
        families[scope] = [_merge_events(row, event_count) for row in rows]
    return means + [
        _merge_conditions(group)
        for like in families.values()
        for group in _group_disjoint((block, _has_condition(block).any(axis=0)) for block in like)
    ]


def _has_condition(block: MarginBlock) -> Any:
    return block.conditions < block.instances.shape[1]


def _group_disjoint[T](items: Iterable[tuple[T, Any]]) -> list[list[T]]:
    """Group the items by first fit, so that the masks in a group are disjoint."""
    groups: list[tuple[list[T], Any]] = []
    for item, mask in items:
        check_deadline()
        for members, covered in groups[-_MAX_TRIED_GROUPS:]:
            if not (covered & mask).any():
                members.append(item)
                covered |= mask
                break
        else:
            groups.append(([item], mask))
    return [members for members, _ in groups]


def _merge_events(singles: list[MarginBlock], event_count: int) -> MarginBlock:
    """Return the block of `singles`, which share their condition, padded to `event_count` events."""
    first, shape = singles[0], (1, 1, event_count)
    if event_count == 1:
        return first
    events = np.full(first.conditions.shape, event_count)
    statements, instances = np.zeros(shape, np.int64), np.full(shape, NO_INSTANCE)
    low, high = (np.full(event_count, Fraction(limit)) for limit in (0, 1))
    for event, block in enumerate(singles):
        events[(block.conditions == 0) & (block.events == 0)] = event
        statements[..., event], instances[..., event] = block.statements.item(), 0
        low[event], high[event] = block.low.to_fractions().item(), block.high.to_fractions().item()
    low_bounds, high_bounds = (RationalArray.from_fractions(bounds.flat, shape) for bounds in (low, high))
    return replace(first, statements=statements, instances=instances, events=events, low=low_bounds, high=high_bounds)


def _merge_conditions(blocks: list[MarginBlock]) -> MarginBlock:
    """Return the block of `blocks`, which have the same scopes and number of events, and disjoint conditions."""
    if len(blocks) == 1:
        return blocks[0]
    values: dict[str, Any] = {
        name: _concatenate([getattr(block, name) for block in blocks], axis=1)
        for name in ("statements", "instances", "low", "high")
    }
    _, conditions, events = values["instances"].shape  # the codes of a cell that meets no condition
    offset = 0
    for block in blocks:
        is_met = _has_condition(block)
        conditions, events = (
            np.where(is_met, block.conditions + offset, conditions),
            np.where(is_met, block.events, events),
        )
        offset += block.instances.shape[1]
    return replace(blocks[0], conditions=conditions, events=events, **values)


def stack_blocks[T: PotentialBlock | MarginBlock | MeanBlock](blocks: Iterable[T]) -> tuple[T, ...]:
    """Concatenate the rows of the one-row blocks of like shape, so that like components are fitted together."""
    groups: dict[object, list[T]] = {}
    for block in blocks:
        shapes = (getattr(value, "shape", value) for _, value in _iter_fields(block))
        groups.setdefault((type(block), *shapes) if len(block.scopes) == 1 else block, []).append(block)

    def concatenate_rows(like: list[T]) -> T:
        values: dict[str, Any] = {
            name: _concatenate([getattr(x, name) for x in like]) for name, _ in _iter_fields(like[0])
        }
        return replace(like[0], **values)

    return tuple(concatenate_rows(like) if len(like) > 1 else like[0] for like in groups.values())


def _iter_fields(block: PotentialBlock | MarginBlock | MeanBlock) -> Iterator[tuple[str, Any]]:
    return ((field.name, getattr(block, field.name)) for field in fields(block))


def _concatenate(values: list[Any], axis: int = 0) -> RationalArray | Indices | bool:
    if isinstance(values[0], RationalArray):
        numerators, denominators = zip(
            *(np.broadcast_arrays(x.numerators, x.denominators) for x in values), strict=True
        )
        return RationalArray(np.concatenate(numerators, axis), np.concatenate(denominators, axis))
    return values[0] if isinstance(values[0], bool) else np.concatenate(values, axis)
