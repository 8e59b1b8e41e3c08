"""Quantifier-free formulas, of the core logic or the syntax tree, evaluated on arrays that broadcast together."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fomaxent.core import logic
from fomaxent.core.logic import Individual, RowSet, Term
from fomaxent.core.row_array import build_row_keys
from fomaxent.language import syntax as s


def is_member(columns: Sequence[Any], rows: RowSet) -> Any:
    """Return whether each tuple of `columns`, which broadcast together, is one of `rows`."""
    return build_row_keys(rows, len(columns)).find_rows(columns) >= 0


def evaluate_formula(formula: logic.Formula | s.Expression, read_leaf: Callable[[Any], Any]) -> Any:
    """Return the truth values of `formula`.

    `read_leaf` returns the values of a term or a subformula, or None for a subformula that its parts determine.
    """
    if (leaf := read_leaf(formula)) is not None:
        return np.asarray(leaf, np.bool_)
    evaluate = functools.partial(evaluate_formula, read_leaf=read_leaf)

    def read_term(term: Term) -> Any:
        return term.index if isinstance(term, Individual) else read_leaf(term)

    match formula:
        case logic.Truth(value):
            return np.bool_(value)
        case logic.Equal(left, right):
            return np.equal(read_term(left), read_term(right))
        case logic.Member(arguments, rows):
            return is_member(list(map(read_term, arguments)), rows)
        case logic.Not() | s.NotNode():
            return ~evaluate(formula.body)
        case logic.And() | s.AndNode():
            return functools.reduce(np.logical_and, map(evaluate, formula.parts), np.True_)
        case logic.Or() | s.OrNode():
            return functools.reduce(np.logical_or, map(evaluate, formula.parts))
        case logic.Iff() | s.IffNode():
            return evaluate(formula.left) == evaluate(formula.right)
        case s.Implies():
            return ~evaluate(formula.left) | evaluate(formula.right)
    assert isinstance(formula, logic.Between), formula
    dtype = np.int64 if sum(abs(c) for c, _ in formula.terms) < 2**62 else object
    total = sum(np.asarray(evaluate(count.body)).astype(dtype) * c for c, count in formula.terms)
    return np.logical_and(formula.low is None or total >= formula.low, formula.high is None or total <= formula.high)
