"""Case analysis on the guards of weights and statistics: the closed events that multiply their counts."""

from collections.abc import Sequence
from dataclasses import replace

from fomaxent.core.errors import Position
from fomaxent.core.logic import FALSE, TRUE, Formula
from fomaxent.core.problem import Constraint
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.branch_and_bound import GuardCase
from fomaxent.engines.limit.cell_formulas import LinearConstraint, conjoin_events, negate_event
from fomaxent.engines.limit.cell_profiles import CountLiteral, list_sides
from fomaxent.engines.limit.count_polynomials import CountPolynomial, condition_sum
from fomaxent.engines.limit.quantifier_elimination import QuantifierEliminator
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.solver_cache import SolverCache

MAX_GUARD_CASES = 256


def split_on_guards(
    translator: QuantifierEliminator,
    solver_cache: SolverCache,
    stated: Formula,
    weights: CountPolynomial,
    statistics: Sequence[tuple[Constraint, CountPolynomial]],
) -> list[GuardCase]:
    """Return a case for each truth assignment to the guards of `weights` and `statistics` that `stated` allows."""
    guard_cases: list[GuardCase] = []
    applied: set[int] = set()
    pending: list[tuple[Formula, list[CountPolynomial]]] = [(TRUE, [weights, *(terms for _, terms in statistics)])]
    while pending:
        known, sums = pending.pop()
        if (facts := conjoin_events(stated, known)) == FALSE:
            continue
        guard = next((t.guard for terms in sums for t in terms if t.masks and t.guard != TRUE), None)
        if guard is not None:
            for truth, case in ((True, guard), (False, negate_event(guard))):
                more = conjoin_events(known, case)
                pending.append((more, [condition_sum(terms, guard, truth, more) for terms in sums]))
            continue
        rules: list[CountLiteral] = []
        for statistic_index, ((constraint, _), terms) in enumerate(zip(statistics, sums[1:], strict=True)):
            if terms:
                bound = _build_statistic(translator, terms, statistic_index in applied, constraint.source)
                applied.add(statistic_index)
                rules += list_sides(bound, constraint.equality, in_mean=True)
        if rules:  # they are fitted together with the facts' top-level constraints
            facts = cell_formulas.propagate_units(facts)
        guard_cases.append(GuardCase(facts, solver_cache.get_prior(translator.cells, sums[0]), tuple(rules)))
        if len(guard_cases) > MAX_GUARD_CASES:
            raise make_refusal(
                f"the guards of weights and statistics have more than {MAX_GUARD_CASES} cases, the limit"
            )
    return guard_cases


def _build_statistic(
    translator: QuantifierEliminator, terms: CountPolynomial, is_repeated: bool, position: Position | None
) -> LinearConstraint:
    min_power = min(term.power for term in terms)
    if is_repeated or any(term.guard != TRUE and term.power > min_power for term in terms):
        raise make_refusal("this statistic averages over worlds with different cell proportions", position)
    bound = translator.build_constraint(terms)
    if not isinstance(bound, LinearConstraint):
        variable_count = max(2, *(len(term.masks) for term in terms))
        raise make_refusal(
            f"this statistic has {variable_count} variables over infinite domains; the limit is 1, or 2 for a "
            "relation with no quantifier or name",
            position,
        )
    return replace(bound, source=position)
