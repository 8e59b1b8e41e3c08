"""Reads the ground atoms of named individuals from a `FactorizedModel`, in place of a table of cells."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from fomaxent.core import logic
from fomaxent.core.bit_arrays import to_mask
from fomaxent.core.logic import Apply, Atom, Formula, Individual
from fomaxent.engines.limit.cell_formulas import TableVariable, make_in_set
from fomaxent.engines.limit.cells import CellAttribute
from fomaxent.engines.limit.factorized_model import FactorizedModel
from fomaxent.engines.limit.quantifier_elimination import ElementTerm, QuantifierEliminator
from fomaxent.engines.limit.refusals import make_refusal

MAX_TABLE_ROWS = 2**12  # of the open attributes that the ground statements and the query read of one individual


def attach_translator(
    model: FactorizedModel, translator: QuantifierEliminator, nodes: Sequence[logic.Node], certain: Sequence[Formula]
) -> None:
    """Make `translator` store the attributes in `nodes` in one variable for each individual.

    The conjunction of `certain` is part of every formula that is counted, so its literals need no other values.
    """
    names = translator.names

    def find_attribute(symbol: str, row: Sequence[logic.Term]) -> tuple[Individual, int] | None:
        owner = next((x for x in row if isinstance(x, Individual) and x.sort in names.infinite), None)
        arguments = tuple(None if x == owner else x for x in row if isinstance(x, Individual))
        variable = model.variables.get(CellAttribute(owner.sort, symbol, arguments)) if owner else None
        return None if owner is None or variable is None else (owner, variable)

    read: dict[Individual, dict[int, int | None]] = {}  # the variables of each individual, with any known value
    for use in (x for node in nodes for x in logic.walk_tree(node) if isinstance(x, Atom | Apply)):
        for row in product(*map(names.list_values, use.arguments)):
            if found := find_attribute(use.symbol, row):
                read.setdefault(found[0], {})[found[1]] = None
    for literal in certain:
        atom, is_positive = logic.split_literal(literal)
        if isinstance(atom, Atom) and (found := find_attribute(atom.symbol, atom.arguments)):
            read[found[0]][found[1]] = int(is_positive)

    def build_event(symbol: str, row: tuple[ElementTerm, ...], value: int) -> Formula | None:
        if (found := find_attribute(symbol, row)) is None:
            return None
        owner, variable = found
        known = {v: x for v, x in sorted(read[owner].items()) if x is not None}
        variables = tuple(sorted(read[owner].keys() - known.keys()))
        shape = [model.value_counts[v] for v in variables]
        if (size := math.prod(shape)) > MAX_TABLE_ROWS:
            raise make_refusal(
                f"the attributes read of one individual have {size:,} values; the limit is {MAX_TABLE_ROWS:,}"
            )
        if variable in known:
            mask = 2**size - 1 if known[variable] == value else 2**size
        else:
            mask = to_mask(np.indices(shape)[variables.index(variable)].ravel() == value)
        return make_in_set(
            TableVariable((owner,), (tuple(known.items()), variables)), mask, 2 ** (size + bool(known)) - 1
        )

    translator.build_ground_event = build_event
