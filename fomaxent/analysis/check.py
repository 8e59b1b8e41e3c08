"""Consistency checking: a minimal conflict, a Dutch book and a repair for an infeasible base; the redundant lines of a
feasible one.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from fomaxent.analysis.barren_beliefs import remove_barren_beliefs
from fomaxent.analysis.block_conflicts import locate_block_conflict
from fomaxent.analysis.bounds import is_evidence_possible
from fomaxent.analysis.causal_hints import suggest_cause_lines
from fomaxent.analysis.check_result import NumberChange, Verdict
from fomaxent.analysis.conflict_report import REPAIR_FIX, Conflict
from fomaxent.analysis.conflicts import SPARE_SECONDS, minimize_conflict
from fomaxent.analysis.infeasibility import (
    InfeasibleComponent,
    find_first_infeasibility,
    find_infeasibility,
    iter_infeasibilities,
)
from fomaxent.analysis.mixtures import fit_and_find_mixtures
from fomaxent.analysis.nearest.minimax_repair import find_minimal_repair
from fomaxent.analysis.redundancy import find_redundancies
from fomaxent.analysis.subproblems import build_subproblem, list_constrained_components
from fomaxent.causal.compilation import CompiledBase
from fomaxent.core.deadline import DeadlineExceededError, get_optional_timeout, limit_time
from fomaxent.core.errors import DeclinedError, InconsistentError, IntractableError
from fomaxent.core.logic import Individual
from fomaxent.core.options import Options
from fomaxent.core.problem import Problem, find_individuals
from fomaxent.language import CheckedBase
from fomaxent.language.traversal import walk_tree
from fomaxent.lowering import lower_base
from fomaxent.model.block_component import MAX_EXAMINED_INSTANCES, BlockConflictError, fit_block_components
from fomaxent.model.block_groups import remove_groups
from fomaxent.model.compound import answer_text
from fomaxent.model.fitted_model import fit_base, fit_mechanisms

# Where the caller sets no time limit:
MINIMIZATION_SECONDS = 60.0  # for making a conflict minimal
_IMPOSSIBLE_EVIDENCE = "the base gives what is observed probability 0, so every query is undefined"


def check_base(base: CheckedBase, options: Options) -> Verdict:
    """A conflict in a finite base is proved in exact arithmetic or, among large blocks, with a rounding bound."""
    with limit_time(options.timeout):
        if base.has_cause_lines:
            return _check_causal(base, options)
        verdict = _check_joint(base, options)
        if (expanded := base.expand_blocks(verdict.conflict)) is not None:
            with suppress(IntractableError):
                return check_base(expanded, options)
        if verdict.consistent and (lines := suggest_cause_lines(base)):
            note = "the conditionals look like the tables of a Bayesian network; to get that network, add these lines:"
            return replace(verdict, notes=(*verdict.notes, "\n  ".join([note, *lines])))
        return verdict


def _check_causal(base: CheckedBase, options: Options) -> Verdict:
    """A causal base is consistent if its mechanisms can be fitted. Otherwise the lines conflict without the graph."""
    try:
        compiled = fit_mechanisms(base, options)
    except InconsistentError as error:
        with suppress(DeclinedError):
            if not (verdict := _check_joint(base.remove_cause_lines(), options)):
                return verdict
        return Verdict(False, "impossible-condition", error.message, error.positions, is_minimal=False)
    assert isinstance(compiled, CompiledBase)
    roots = tuple(compiled.network.roots)
    if not (verdict := _check_joint(replace(base, resolved=roots), options)):
        return verdict
    positions = (position for x in compiled.network.mechanisms.values() for position in x.positions if position)
    verdict = verdict.add_unexamined(positions, "only statements about roots are compared, not mechanisms")
    notes = _check_evidence(base, lambda: answer_text(fit_base(compiled, options), "true").status != "undefined")
    return replace(verdict, notes=(*verdict.notes, *notes))


def _check_joint(base: CheckedBase, options: Options) -> Verdict:
    if base.is_infinite:
        from fomaxent.analysis.limit_check import check_limit
        from fomaxent.engines.limit.refusals import apply_default_timeout

        with apply_default_timeout():
            return check_limit(base, options)
    try:
        blocks = fit_block_components(base, options, MAX_EXAMINED_INSTANCES)
    except BlockConflictError as error:
        return locate_block_conflict(base, error)
    skipped = [base.resolved[index].position for block in blocks for index in block.group.indices]
    if blocks:
        base = remove_groups(base, [block.group for block in blocks])
    problem = lower_base(base)
    infeasibles: list[InfeasibleComponent] = []
    components = (x for x in list_constrained_components(problem) if not _is_feasible_if_reduced(x, options.engine))
    is_complete = True
    try:
        for found in iter_infeasibilities(components, options.engine):
            infeasibles.append(found)
            is_complete &= not found.is_local
    except DeclinedError:
        if not infeasibles:
            raise
        is_complete = False
    if infeasibles:
        result = _diagnose_infeasibility(base, infeasibles, options.engine)
        note = "the base is too large to examine whole, so any bets and mend take in only some of its lines"
        return result if is_complete else replace(result, notes=(*result.notes, note))
    warnings = tuple(fit_and_find_mixtures(base, problem, options))
    redundant, unexamined = find_redundancies(base, problem, options.engine, get_optional_timeout(SPARE_SECONDS))
    notes = _check_evidence(base, lambda: is_evidence_possible(base, options))
    verdict = Verdict(True, redundant=tuple(redundant), notes=notes, warnings=warnings)
    verdict = verdict.add_unexamined(unexamined, "past a limit on size or time, which --timeout extends")
    return verdict.add_unexamined(filter(None, skipped), f"over {MAX_EXAMINED_INSTANCES:,} linked instances")


def _is_feasible_if_reduced(component: Problem, engine: str) -> bool:
    """Whether `component` has barren beliefs, and is feasible. A conflict is diagnosed on the whole of it."""
    reduced, removed = remove_barren_beliefs(component)
    with suppress(DeclinedError):
        return bool(removed) and find_first_infeasibility(list_constrained_components(reduced), engine) is None
    return False


def _check_evidence(base: CheckedBase, is_possible: Callable[[], bool]) -> tuple[str, ...]:
    with suppress(DeadlineExceededError, DeclinedError), limit_time(get_optional_timeout(SPARE_SECONDS)):
        if base.observations and not is_possible():
            return (_IMPOSSIBLE_EVIDENCE,)
    return ()


def _diagnose_infeasibility(base: CheckedBase, infeasibles: Sequence[InfeasibleComponent], engine: str) -> Verdict:
    infeasible = min(
        infeasibles, key=lambda x: ("facts", "dutch-book", "impossible-condition").index(x.certificate.reason)
    )
    with limit_time(get_optional_timeout(MINIMIZATION_SECONDS)):
        conflict = minimize_conflict(infeasible, engine)
        try:
            if any(constraint.instances > 1 for constraint in conflict.constraints):
                conflict = _minimize_shattered_conflict(base, conflict, engine)
        except DeadlineExceededError, DeclinedError:
            conflict = replace(conflict, is_minimal=False)
    result = Verdict(
        False,
        infeasible.certificate.reason,
        conflict.message,
        tuple(conflict.positions),
        conflict.is_minimal,
        suggestions=tuple(conflict.suggest_fixes(infeasible.certificate.reason)),
    )
    if infeasible.certificate.reason == "facts":
        return result
    if infeasible.certificate.reason == "dutch-book":
        result = result.add_dutch_book(infeasibles)
    changes: list[NumberChange] = []
    try:
        with limit_time(get_optional_timeout(SPARE_SECONDS)):
            for x in infeasibles:
                if (numbers := find_minimal_repair(x, engine)) is None:
                    return replace(result, notes=("no change to the numbers alone mends the base",))
                changes += [NumberChange(x.problem.constraints[i], number) for i, number in sorted(numbers.items())]
    except DeadlineExceededError:
        return replace(result, notes=("no mend was found in the time allowed: a longer --timeout gives it more",))
    except DeclinedError as error:
        return replace(result, notes=(f"no mend was found: {error.message}",))
    mend = tuple(sorted(changes, key=lambda change: change.line or 0))
    is_tabular = len(mend) > len({change.line for change in mend})  # a line's instances cannot be edited one by one
    return replace(result, mend=mend, suggestions=(*result.suggestions, *[REPAIR_FIX] * is_tabular))


def _minimize_shattered_conflict(base: CheckedBase, conflict: Conflict, engine: str) -> Conflict:
    """Minimise the conflict again with its named individuals shattered: only other facts may make them exchangeable."""
    lines = set(conflict.positions)
    nodes = (node for x in base.resolved if x.position in lines for node in walk_tree(x))
    shattered = {Individual(*named) for node in nodes for named in find_individuals(base.signature.symbols, node)}
    if not shattered:
        return conflict
    problem = lower_base(base, shattered)
    beliefs = [constraint for constraint in problem.constraints if constraint.source in lines]
    # All the facts settle which instances are skipped; only then are the others left out.
    for component in list_constrained_components(build_subproblem(problem.vocabulary, problem.facts, beliefs)):
        if component.constraints and (found := find_infeasibility(component, engine)) and found.checker:
            stated = [component.constraints[i] for i in found.checker.stated]
            facts = [fact for fact in component.facts if fact.source in lines]
            if infeasible := find_first_infeasibility(
                list_constrained_components(build_subproblem(component.vocabulary, facts, stated)), engine
            ):
                return minimize_conflict(infeasible, engine)
    return conflict
