"""Entropy and mutual information in bits, from log-probabilities, so that tiny gains keep their digits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.core.world_space import Floats

_ROUNDING = 1e-10  # in the logarithm of a probability


@dataclass(frozen=True)
class GainEstimate:
    """A question's expected information gain, and the entropy of its answer."""

    gain: float  # in bits
    entropy: float
    first_probability: float  # of the first outcome
    interval: tuple[float, float] | None = None
    status: Literal["ok", "nonrobust"] = "ok"


# Each question's gain or why it has none, and the target's entropy.
type QuestionGains = tuple[list[GainEstimate | DeclinedError], float]


def compute_entropy(logs: Floats) -> float:
    return float(_compute_entropy_terms(_recompute_modes(logs, [len(logs)]), 0).sum())


def compute_gains(
    log_cases: Floats, log_given: Floats, log_sizes: Floats, outcome_counts: Sequence[int], has_target: bool
) -> tuple[Floats, Floats, Floats]:
    """Return each question's gain, the entropy of its answer, and the probability of its first outcome.

    `log_given` is the target's cases by the questions' concatenated outcomes, each of which stands for exp(`log_sizes`)
    equally likely answers. It and `log_cases` may have leading axes. With no target, the gain is the entropy.
    """
    log_cases = _recompute_modes(log_cases, [log_cases.shape[-1]])[..., None]
    log_outcomes = _recompute_modes(np.asarray(np.logaddexp.reduce(log_cases + log_given, axis=-2)), outcome_counts)
    starts = np.cumsum([0, *outcome_counts[:-1]])
    gains = entropies = np.add.reduceat(_compute_entropy_terms(log_outcomes, log_sizes), starts, axis=-1)
    if has_target:
        terms = _compute_information_terms(log_cases, log_given, log_outcomes[..., None, :])
        gains = np.add.reduceat(terms, starts, axis=-1)
    return gains, entropies, np.exp(log_outcomes[..., starts])


def _recompute_modes(logs: Floats, sizes: Sequence[int]) -> Floats:
    """Recompute the mode of each concatenated distribution as 1 minus the other outcomes, which have more digits."""
    is_likely = logs > math.log(0.6)
    rest = np.add.reduceat(np.where(is_likely, 0, np.exp(logs)), np.cumsum([0, *sizes[:-1]]), axis=-1)
    return np.where(is_likely, np.log1p(-np.minimum(np.repeat(rest, sizes, axis=-1), 0.5)), logs)


def _compute_entropy_terms(logs: Floats, log_sizes: Floats | int) -> Floats:
    return np.asarray(np.exp(logs) * (log_sizes - np.where(logs > -math.inf, logs, 0)) / math.log(2))


def _compute_information_terms(log_cases: Floats, log_given: Floats, log_outcomes: Floats) -> Floats:
    """Each outcome's share of the mutual information, as terms p·log(p/q) - p + q, none of them negative."""
    possible = log_cases + log_given > -math.inf
    shift = np.where(possible, log_given, 0) - np.where(possible, log_outcomes, 0)
    joint, product = np.exp(log_cases + log_given), np.exp(log_cases + log_outcomes)
    series = product * shift**2 * (1 / 2 + shift / 3 + shift**2 / 8) * (abs(shift) > _ROUNDING)
    terms = np.where(possible & (abs(shift) < 1e-3), series, joint * (shift - 1) + product)
    return np.asarray(terms.sum(axis=-2) / math.log(2))
