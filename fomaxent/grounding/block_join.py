"""The rows of a block: the tuples of a statement's variables that meet its known conditions."""

from collections.abc import Iterable, Sequence

import numpy as np

from fomaxent.core.index_arrays import join_sorted_keys
from fomaxent.core.logic import Variable
from fomaxent.grounding.array_evaluation import ArrayEvaluator, check_size
from fomaxent.grounding.bindings import Bindings
from fomaxent.language import syntax as s
from fomaxent.language.traversal import walk_tree


def find_variables(node: s.Expression | None, among: Iterable[Variable]) -> set[Variable]:
    return set() if node is None else {x for x in walk_tree(node) if isinstance(x, Variable)}.intersection(among)


def enumerate_rows(
    evaluator: ArrayEvaluator,
    variables: Sequence[Variable],
    tied: Iterable[Variable],
    conjuncts: Sequence[s.Expression],
) -> Bindings:
    """Return the tuples of the untied `variables` that meet the known `conjuncts`."""
    remaining = set(variables)
    pending = [part for part in conjuncts if evaluator.is_known(part) and not find_variables(part, tied)]
    rows = Bindings(1, {})
    for variable in [variable for variable in variables if variable not in tied]:
        remaining.remove(variable)
        ready = [part for part in pending if not find_variables(part, remaining)]
        pending = [part for part in pending if find_variables(part, remaining)]
        rows = _join_variable(evaluator, rows, variable, ready)
        if ready and rows.size:
            is_met = evaluator.bind(rows.columns, (rows.size,)).evaluate_formula(s.AndNode(tuple(ready)))
            rows = rows.take_rows(np.flatnonzero(np.broadcast_to(is_met, rows.size)))
        if not rows.size:
            break
    return rows


def _join_variable(
    evaluator: ArrayEvaluator, rows: Bindings, variable: Variable, conjuncts: Sequence[s.Expression]
) -> Bindings:
    """Return `rows` with the values of `variable`: by a sort-merge join if a conjunct is an equation for it."""
    size = evaluator.get_size(variable)
    check_size(size)
    equations = [part for part in conjuncts if isinstance(part, s.Compare) and part.operator == "="]
    for old, new in (pair for part in equations for pair in ((part.left, part.right), (part.right, part.left))):
        if not find_variables(old, [variable]) and not find_variables(new, rows.columns):
            # Equal rationals may round differently, so the join takes a range, and the caller filters it.
            keys = evaluator.bind(rows.columns, (rows.size,)).evaluate_number(old).to_floats() + np.zeros(rows.size)
            inner = evaluator.bind({variable: np.arange(size)}, (size,))
            targets = inner.evaluate_number(new).to_floats() + np.zeros(size)
            order, margin = np.argsort(targets), 1e-14 * np.abs(keys)
            parents, matched = join_sorted_keys(targets[order], keys - margin, keys + margin, check_size)
            return rows.take_rows(parents).add_columns({variable: order[matched]})
    check_size(rows.size * size)
    return rows.expand_product({variable: size})
