"""Expectations that span independent components, from the joint distribution of a few sentences in each."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import FALSE, TRUE, Count, Formula
from fomaxent.core.numerics import log_sum_exp
from fomaxent.core.world_space import Floats

if TYPE_CHECKING:
    from fomaxent.model.inference import Group, Inference

_MAX_LEAVES = 8  # subformulas whose truth values are tried in all combinations
MAX_LOG = 1e4  # beyond which a difference of two logarithms has lost the ninth digit


def expect_by_cases(inference: Inference, group: Group, counts: Sequence[Count], given: Formula) -> Floats | None:
    """Shannon expansion over sentences that each lie within one component, which gives their joint distribution."""
    own: dict[int, list[Formula]] = {i: [] for i in group}
    linking: list[Formula] = []
    for piece in logic.get_conjuncts(given):
        parts = inference.find_components([piece])
        (own[parts[0]] if len(parts) == 1 else linking).append(piece)
    formulas = [logic.make_and([*linking, count.body]) for count in (logic.ONE, *counts)]
    leaves = dict.fromkeys(leaf for formula in formulas for leaf in _iter_leaves(inference, formula))
    if len(leaves) > _MAX_LEAVES or any(count.variables for count in counts):
        raise DeclinedError(
            f"case expansion needs a closed query of at most {_MAX_LEAVES} sentences; got {len(leaves)}"
        )
    tables = []
    for index in group:
        local_leaves = [leaf for leaf in leaves if inference.find_components([leaf]) == (index,)]
        cases = [
            dict(zip(local_leaves, row, strict=True))
            for row in itertools.product((TRUE, FALSE), repeat=len(local_leaves))
        ]
        events = [Count((), logic.make_and(itertools.starmap(logic.make_iff, case.items()))) for case in cases]
        if (logs := inference.compute_log_expectations(events, logic.make_and(own[index]))) is None:
            return None
        tables.append([(case, log) for case, log in zip(cases, logs, strict=True) if log > -math.inf])
    found: list[list[float]] = [[] for _ in formulas]
    for choice in itertools.product(*tables):
        values = {leaf: value for case, _ in choice for leaf, value in case.items()}
        for formula, terms in zip(formulas, found, strict=True):
            if logic.substitute_truths(formula, values) == TRUE:
                terms.append(sum(log for _, log in choice))
    total, *sums = (log_sum_exp(np.array(terms)) for terms in found)
    return divide_by_condition(sums, total)


def _iter_leaves(inference: Inference, formula: Formula) -> Iterator[Formula]:
    def is_local(part: Formula) -> bool:
        return len(inference.find_components([part])) == 1

    for leaf in logic.iter_leaves(formula, lambda part: isinstance(part, logic.Between) or is_local(part)):
        if not is_local(leaf):
            raise DeclinedError("a quantifier or a count spans several independent components")
        yield leaf


def divide_by_condition(log_weights: Sequence[float], log_condition: float) -> Floats | None:
    if -math.inf < log_condition < -MAX_LOG:
        raise DeclinedError(f"the condition is too rare for nine digits: its log weight is below {-MAX_LOG:g}")
    return np.array(log_weights) - log_condition if log_condition > -math.inf else None
