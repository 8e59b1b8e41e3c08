"""Counts a template's statistics over the tuples of observed worlds."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from fomaxent.core import logic
from fomaxent.core.errors import InputError, Position
from fomaxent.core.question import Expectation
from fomaxent.grounding.tabulation import build_factor_graph
from fomaxent.language import syntax, traversal
from fomaxent.learning.estimates import SampleEstimate
from fomaxent.learning.observed_worlds import ObservedWorld
from fomaxent.learning.template import OpenStatistic
from fomaxent.lowering import lower_query


def _count_statistic(world: ObservedWorld, statistic: OpenStatistic) -> tuple[Fraction, Fraction]:
    """Return the statistic's total over the tuples that meet its condition, and the number of those."""
    query = statistic.build_query(world.base)
    question = lower_query(world.base, query)
    assert isinstance(question, Expectation) and isinstance(query.body, syntax.Probability | syntax.ExpectationNode)
    tuple_count = world.problem.vocabulary.count_tuples(query.body.variables)

    def sum_terms(terms: logic.Linear) -> Fraction:
        kept = [(coefficient, count) for coefficient, count in terms if not world.has_empty_sort(count)]
        counts = [logic.Count(count.variables, logic.make_and([count.body, question.given])) for _, count in kept]
        totals = build_factor_graph(world.build_entries(world.problem, counts)[0], (), counts).constants
        return tuple_count * sum((c * int(total) for (c, _), total in zip(kept, totals, strict=True)), Fraction())

    if any(variable.sort in world.empty_sorts for variable in query.body.variables):
        return Fraction(), Fraction()
    return sum_terms(question.numerator), sum_terms(question.denominator)


def estimate_pooled(
    worlds: Sequence[ObservedWorld], statistic: OpenStatistic, position: Position | None
) -> SampleEstimate:
    """Return the statistic over the tuples of all `worlds`; no tuple spans two of them."""
    if isinstance(statistic.comparison, syntax.Within):
        raise InputError("tuples that share individuals are dependent, so they give no interval", position, "write = ?")
    for name in sorted(traversal.collect_symbols(statistic.build_query(worlds[0].base))):
        if not any(name in world.stated for world in worlds):
            raise InputError(f"the data never mentions {name}", position, "add its facts, or give this line a number")
    totals, case_counts = zip(*(_count_statistic(world, statistic) for world in worlds), strict=True)
    is_mean = isinstance(statistic.statistic, syntax.ExpectationNode)
    return SampleEstimate(sum(totals, Fraction()), int(sum(case_counts)), 0, (-np.inf, np.inf) if is_mean else None)
