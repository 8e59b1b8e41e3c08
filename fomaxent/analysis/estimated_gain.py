"""Expected information gain from ordinary queries, for sampled and infinite models."""

import math
from collections.abc import Sequence

import numpy as np

from fomaxent.analysis.information import GainEstimate, QuestionGains, compute_entropy, compute_gains
from fomaxent.analysis.questions import QuestionInstance
from fomaxent.core.answer import Answer
from fomaxent.core.errors import DeclinedError
from fomaxent.core.world_space import Floats
from fomaxent.language import syntax as s
from fomaxent.lowering.syntax_conversion import to_resolved
from fomaxent.model import FittedModel

MAX_QUERIES = 5_000
_CORNER_COUNT = 256  # of the box of the answers' intervals, at which a gain is evaluated


def estimate_gains_by_queries(
    model: FittedModel, cases: Sequence[s.Expression], questions: Sequence[QuestionInstance], has_target: bool
) -> QuestionGains:
    """`cases` are the target's values. With no target, the gain is the entropy of the question's answer."""
    if (count := len(cases) * sum(len(question.outcomes) for question in questions)) > MAX_QUERIES:
        message = f"this ranking needs {count:,} queries; without an exact finite engine the limit is {MAX_QUERIES:,}"
        raise DeclinedError(message, fix="list fewer candidates, or take a formula as the target")
    priors = [x.raise_if_refused() for x in model.answer_queries([s.Query(s.Probability(case)) for case in cases])]
    if undefined := [prior for prior in priors if prior.value is None]:
        raise DeclinedError(f"the target's probability is undefined: {undefined[0].note}")
    possible = [(case, prior) for case, prior in zip(cases, priors, strict=True) if _get_range(prior)[2] > 0]
    priors = [prior for _, prior in possible]
    queries = [
        s.Query(
            s.Probability(event, s.AndNode((case, to_resolved(question.instance.guard))), question.instance.variables)
        )
        for question in questions
        for case, _ in possible
        for event, _ in question.outcomes
    ]
    answers = iter(model.answer_queries(queries))
    estimates = [
        _estimate_gain(question, priors, [next(answers) for _ in priors for _ in question.outcomes], has_target)
        for question in questions
    ]
    return estimates, compute_entropy(_normalize_to_logs(np.array([float(prior) for prior in priors])))


def _get_range(answer: Answer) -> tuple[float, float, float]:
    """The value of a defined probability, and the ends of its interval."""
    low, high = answer.interval or (float(answer), float(answer))
    return float(answer), max(0.0, low), min(1.0, high)


def _estimate_gain(
    question: QuestionInstance, priors: Sequence[Answer], conditionals: Sequence[Answer], has_target: bool
) -> GainEstimate | DeclinedError:
    answers = [*priors, *conditionals]
    if undefined := [answer for answer in answers if answer.value is None]:
        return DeclinedError(undefined[0].note or "its probability is undefined")
    ranges: Floats = np.array([_get_range(answer) for answer in answers])
    values, lows, highs = ranges[:, 0], ranges[:, 1], ranges[:, 2]
    # Row 0 holds the estimates, and each other row a random corner of their intervals.
    is_high = np.random.default_rng(0).random((_CORNER_COUNT, len(answers))) < 0.5
    corners: Floats = np.where(is_high, highs, lows)
    points: Floats = np.vstack([values, corners])
    log_cases = _normalize_to_logs(points[:, : len(priors)])
    log_given = _normalize_to_logs(points[:, len(priors) :].reshape(len(points), len(priors), -1))
    sizes = np.array([size for _, size in question.outcomes], float)
    if (log_cases[0, :, None] + log_given[0] > -math.inf)[:, np.isinf(sizes)].any():
        return DeclinedError("its answer may be any of infinitely many individuals")
    log_sizes: Floats = np.log(np.where(np.isinf(sizes), 1, sizes))
    gains, entropies, first_probabilities = compute_gains(log_cases, log_given, log_sizes, [len(sizes)], has_target)
    # The root of a mutual information is nearly a norm of the dependence, so a radius on that scale can reach 0.
    roots: Floats = np.sqrt(np.where(gains > 1e-12, gains, 0))
    root, radius = roots.item(0), float(np.abs(roots - roots[0]).max())
    return GainEstimate(
        root**2,
        entropies.item(0),
        first_probabilities.item(0),
        None if all(answer.exact for answer in answers) else (max(0.0, root - radius) ** 2, (root + radius) ** 2),
        "nonrobust" if any(answer.status == "nonrobust" for answer in answers) else "ok",
    )


def _normalize_to_logs(masses: Floats) -> Floats:
    """Return log-probabilities along the last axis. Where all `masses` are 0, as at a corner, they are uniform."""
    filled: Floats = np.where(masses.any(axis=-1, keepdims=True), masses, 1)
    with np.errstate(divide="ignore"):
        logs: Floats = np.log(filled / filled.sum(axis=-1, keepdims=True))
    return logs
