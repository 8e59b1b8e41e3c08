"""What the moves of every kernel share: the chains' score, and the acceptance rules.

A move leaves exp(score) invariant, so any schedule that ignores the state does too. It updates several units at once:
they share no term, so each is accepted or rejected on its own.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.world_space import Floats, Mask
from fomaxent.engines.sample.arrays import Values

VIOLATION_WEIGHT = -1e200  # of a violated fact; finite, so that zero violations score 0


class Chains(ABC):
    """The states of a batch of chains, and the score that they sample: Σ weight · count + Σ fields[value]."""

    def __init__(self, theta: Floats, rng: np.random.Generator) -> None:
        self.rng = rng
        self.set_score(theta)

    def set_score(
        self, theta: Floats, violation_weight: float = VIOLATION_WEIGHT, fields: Floats | None = None
    ) -> None:
        """`fields` is by value, with the variables' ranges one after another."""
        self.weights: Floats = np.append(theta, violation_weight)
        self.fields = fields

    @abstractmethod
    def get_states(self) -> Values:
        """Return a copy of the states, one in each column."""

    def draw_uniform(self, like: NDArray[Any]) -> NDArray[Any]:
        uniform: NDArray[Any] = self.rng.random(like.shape, like.dtype)
        return uniform

    def accept_barker(self, log_odds: NDArray[Any]) -> Mask:
        """Barker's rule, which for one atom is a Gibbs update. The probabilities replace `log_odds`."""
        np.exp(np.negative(log_odds, out=log_odds), out=log_odds)  # several times faster than `expit`
        log_odds += 1
        is_accepted: Mask = self.draw_uniform(log_odds) < np.reciprocal(log_odds, out=log_odds)
        return is_accepted

    def accept_metropolis(self, log_ratios: Floats) -> Mask:
        return log_ratios > -self.rng.standard_exponential(log_ratios.shape)


class Move[C: Chains](ABC):
    """A Markov transition that a sweep applies with `probability`."""

    probability = 1.0

    @abstractmethod
    def estimate_work(self) -> tuple[float, float]:
        """Return the number of vectorised steps, and the cost for each chain, in the kernel's units."""

    @abstractmethod
    def apply_move(self, chains: C) -> None: ...
