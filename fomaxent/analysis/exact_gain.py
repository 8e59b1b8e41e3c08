"""Expected information gain on an exact finite model, from batches of log expectations."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from fomaxent.analysis.information import GainEstimate, QuestionGains, compute_entropy, compute_gains
from fomaxent.analysis.questions import QuestionInstance
from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Count, Formula
from fomaxent.core.world_space import Floats
from fomaxent.language import syntax as s
from fomaxent.lowering import lower_formula
from fomaxent.lowering.expressions import Lowerer
from fomaxent.model import WorldModel
from fomaxent.model.weighted_sum import WeightedSum

MAX_JOINT_OUTCOMES = 5_000_000  # of the target and all the candidates
_FEW_CASES = 20  # of the target
_FEW_JOINT_OUTCOMES = 50_000


def compute_exact_gains(
    model: WorldModel, cases: Sequence[s.Expression], questions: Sequence[QuestionInstance], has_target: bool
) -> QuestionGains:
    """Compute the gains from batches of log expectations, which keeps the digits of tiny ones."""
    outcomes = [question.outcomes for question in questions]
    log_cases, log_given = _predict_outcomes(model, [lower_formula(model.base, x) for x in cases], questions)
    log_sizes = np.array([math.log(size) for events in outcomes for _, size in events])
    columns = compute_gains(log_cases, log_given, log_sizes, list(map(len, outcomes)), has_target)
    return [GainEstimate(*row) for row in np.transpose(columns).tolist()], compute_entropy(log_cases)


def _predict_outcomes(
    model: WorldModel, cases: Sequence[Formula], questions: Sequence[QuestionInstance]
) -> tuple[Floats, Floats]:
    """The log-probability of each possible case, and of every outcome given it: one batch for each case."""
    counts: list[Count] = []
    for template, instance, outcomes in questions:
        lowerer = Lowerer(model.base.signature, getattr(template.body, "position", None))
        events = (lowerer.lower_formula(event, {}) for event, _ in outcomes)
        counts += [Count(instance.variables, logic.make_and((instance.guard, event))) for event in events]
    if len(counts) * len(cases) > MAX_JOINT_OUTCOMES:
        message = f"there are {len(counts) * len(cases):,} joint outcomes; the limit is {MAX_JOINT_OUTCOMES:,}"
        raise DeclinedError(message, fix="list fewer candidates, or take a formula as the target")
    log_cases = model.compute_log_expectations([Count((), case) for case in cases])
    assert log_cases is not None
    sizes = np.repeat(
        [math.log(question.instance.size) for question in questions], [len(x.outcomes) for x in questions]
    )
    possible = [case for case, log in zip(cases, log_cases, strict=True) if log > -math.inf]
    log_cases = log_cases[log_cases > -math.inf]
    if len(possible) > _FEW_CASES and len(counts) * len(possible) > _FEW_JOINT_OUTCOMES:
        with suppress(DeclinedError):
            return log_cases, _predict_by_covariance(model, possible, counts) - sizes
    rows = []
    for case in possible:
        check_deadline()
        logs = model.compute_log_expectations(counts, case)
        assert logs is not None
        rows.append(logs - sizes)
    return log_cases, np.array(rows)


def _predict_by_covariance(model: WorldModel, cases: Sequence[Formula], counts: Sequence[Count]) -> Floats:
    """log E[count | case] for all pairs at once, as E[count] + Cov(case, count) / P(case).

    The sum is accurate relative to E[count] only, so this is kept for when a batch for each case is too slow.
    """
    events = [Count((), case) for case in cases]
    worlds = WeightedSum(model.to_weighted_problem().condition_on_evidence(), model.options.engine, [*events, *counts])
    job = worlds.job = replace(worlds.job, is_for_fitting=True)
    rows, columns = ([job.feature_indices[count] for count in group] for group in (events, counts))
    directions = job.build_coefficients([((Fraction(1), count),) for count in counts])
    means, shifts = worlds.evaluate_moments(
        lambda moments: (np.exp(moments.log_means[columns]), moments.compute_jacobian_product(directions)[rows])
    )
    given = means + shifts
    return np.log(given, out=np.full(given.shape, -math.inf), where=given > 1e-13 * means)
