"""Writes a face of the marginal polytope as hard constraints, in the simplest form found, since every engine must
accept them.
"""

from fractions import Fraction
from itertools import compress, islice

import numpy as np

from fomaxent.core.capabilities import EXPECTATIONS, MapSpace
from fomaxent.core.errors import DeclinedError
from fomaxent.core.fresh_names import extend_name
from fomaxent.core.logic import (
    ONE,
    TRUE,
    Count,
    Formula,
    Linear,
    Not,
    Term,
    Variable,
    get_free_variables,
    iter_cases,
    list_bound_variables,
    make_and,
    make_between,
    make_forall,
    make_linear,
    make_not,
    make_or,
    make_zero_count,
    substitute_terms,
    walk_tree,
)
from fomaxent.core.world_space import CountingProblem

# Past these sizes, a face stays a comparison of counts.
MAX_NODES = 300  # in the counted formulas
MAX_CASES = 128  # of the truth values of their atoms at one tuple

Case = tuple[tuple[Formula, ...], Fraction]  # literals, and the sum's value where they hold


def build_face_constraints(terms: Linear, space: MapSpace, job: CountingProblem) -> tuple[Formula, ...]:
    """Facts that hold just where the sum is 0, given that no possible world makes it positive."""
    if all(c < 0 for c, _ in terms):
        return tuple(make_zero_count(count) for _, count in terms)
    terms = _eliminate_negations(terms, job)
    signatures = {tuple(variable.sort for variable in count.variables) for _, count in terms if count != ONE}
    by_signature = [
        tuple(t for t in terms if t[1] != ONE and tuple(v.sort for v in t[1].variables) == k)
        for k in sorted(signatures)
    ]
    constant = sum(c for c, count in terms if count == ONE)
    for groups in [by_signature] if len(by_signature) == 1 else [by_signature, [sum(by_signature, ())]]:
        if (facts := _build_pointwise_constraints(groups, -Fraction(constant), space, job)) is not None:
            return facts
    return (make_between(terms, 0, None),)


def _eliminate_negations(terms: Linear, job: CountingProblem) -> Linear:
    """The same sum with each count of `not f` as a constant less the count of `f`, so that like terms cancel."""
    plain: list[tuple[Fraction, Count]] = []
    for c, count in terms:
        tuples = job.vocabulary.count_tuples(count.variables)
        if isinstance(count.body, Not):
            plain += [(c * tuples, ONE), (-c, Count(count.variables, count.body.body))]
        else:
            plain.append((c * tuples, ONE) if count.body == TRUE else (c, count))
    return make_linear(plain)


def _build_pointwise_constraints(
    groups: list[Linear], target: Fraction, space: MapSpace, job: CountingProblem
) -> tuple[Formula, ...] | None:
    """Universal sentences, if the groups reach the goal only where each is at its greatest at every tuple."""
    tables = []
    for group in groups:
        if sum(1 for _, count in group for _ in walk_tree(count)) > MAX_NODES:
            return None
        variables, summands = _align_variables(group, job)
        cases = [
            (literals, sum(compress((c for c, _ in summands), truths), Fraction(0)))
            for literals, truths in islice(iter_cases([formula for _, formula in summands]), MAX_CASES + 1)
        ]
        if len(cases) > MAX_CASES:
            return None
        tables.append((variables, cases))
    if len(tables) == 1 and not tables[0][0]:
        maxima = [target]
    else:
        maxima = [max(value for _, value in cases) for _, cases in tables]
        if sum(maxima) != target:  # the facts may rule out the higher cases
            try:
                maxima = [_find_max_feasible_value(variables, cases, space, job) for variables, cases in tables]
            except DeclinedError:
                return None
        if sum(maxima) != target:
            return None
    clauses = (
        make_or(map(make_not, literals))
        for (_, cases), maximum in zip(tables, maxima, strict=True)
        for literals, value in cases
        if value < maximum
    )
    return tuple(make_forall(get_free_variables(clause), clause) for clause in clauses)


def _find_max_feasible_value(
    variables: tuple[Variable, ...], cases: list[Case], space: MapSpace, job: CountingProblem
) -> Fraction:
    counts = [Count(variables, make_and(literals)) for literals, _ in cases]
    means = EXPECTATIONS.require_of(space).compute_log_expectations(np.zeros(len(job.features)), counts, TRUE)
    assert means is not None
    return max(value for (_, value), mean in zip(cases, means, strict=True) if mean > -np.inf)


def _align_variables(
    terms: Linear, job: CountingProblem
) -> tuple[tuple[Variable, ...], list[tuple[Fraction, Formula]]]:
    """The sum as the average, over shared variables, of weighted formulas."""
    used_names = {v.name for _, count in terms for v in list_bound_variables(count.body)}
    shared: dict[tuple[str, int], Variable] = {}
    summands = []
    for c, count in terms:
        renaming: dict[Term, Term] = {}
        for index, variable in enumerate(count.variables):
            key = (variable.sort, sum(other.sort == variable.sort for other in count.variables[:index]))
            if key not in shared:
                name = extend_name(variable.name, used_names, "'")
                used_names.add(name)
                shared[key] = Variable(name, variable.sort)
            renaming[variable] = shared[key]
        summands.append((c * job.vocabulary.count_tuples(count.variables), substitute_terms(count.body, renaming)))
    return tuple(shared.values()), summands
