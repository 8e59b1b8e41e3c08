"""The interface between one representation of the worlds and the sampler's fit, diagnostics and estimates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fomaxent.core.logic import TRUE, Count, Formula, Linear, RowSet
from fomaxent.core.world_space import CountingProblem, Floats, MapSolution, Mask, World
from fomaxent.engines.sample import symmetry
from fomaxent.engines.sample.arrays import Values
from fomaxent.engines.sample.budget import WorkBudget
from fomaxent.engines.sample.transition_kernel import TransitionKernel
from fomaxent.grounding import sat
from fomaxent.grounding.limits import estimate_steps

type CountEvaluator = Callable[[Values, np.random.Generator], Floats]  # from states to sums by states

MAX_SPLITS = 4  # sentences conditioned on at once, which make up to 2^4 strata
_MAX_IMAGES = 1024
_IMAGE_STEPS = 150_000  # ground subformulas in all the images of the queries that are read together


class Stratum(NamedTuple):
    """The worlds in which a sentence has one truth value."""

    space: StateSpace
    embed_states: Callable[[Values], Values]  # from `space` to the enclosing one
    select_states: Callable[[Values], Values]  # back, for those of the columns that lie in the stratum


type Split = Callable[[], Sequence[Stratum]]  # builds the two strata of a sentence


class StateSpace(ABC):
    """A problem's worlds, encoded as the states of a kernel. `fixed` are the individuals that the problem mentions."""

    closed: Mapping[str, RowSet]
    is_unimodal = False  # whether pilot runs have bounded the weight of the phases that the chains do not visit
    has_quick_map_oracle = False  # whether `find_map_world` costs less than sampling

    def __init__(self, job: CountingProblem, seed: Sequence[int]) -> None:
        self.job, self.seed = job, tuple(seed)
        self.fixed = symmetry.find_mentioned([*job.facts, *job.features], job.vocabulary)

    @cached_property  # not abstract, so that a subclass may assign it
    def kernel(self) -> TransitionKernel[Any]:
        raise NotImplementedError

    @cached_property
    def starts(self) -> Values:
        """The states in which chains start, one in each column."""
        raise NotImplementedError

    @abstractmethod
    def find_world(self, formula: Formula, conflicts: int = sat.MAX_CONFLICTS) -> Values | None:
        """Return a possible state in which `formula` holds, as one column; None on a proof that there is none."""

    @abstractmethod
    def compile_counts(self, counts: Sequence[Count], sums: Any) -> CountEvaluator:
        """Return the function that multiplies `counts`, in each state, by the sparse matrix `sums`."""

    @abstractmethod
    def decode_worlds(self, values: Values, rng: np.random.Generator) -> list[World]: ...

    def has_worlds(self) -> bool:
        return self.may_hold(TRUE)

    def may_hold(self, formula: Formula) -> bool:
        """Return False only on a proof that `formula` holds in no possible world."""
        return self.find_world(formula) is not None

    def find_map_world(self, score: Sequence[int], search: sat.BudgetedSat) -> MapSolution:
        """Return a world with the greatest Σ score · feature, or raise `UndecidedError`."""
        raise sat.UndecidedError

    def list_feature_ranges(self) -> Sequence[tuple[int, float]]:
        """Return a lower and an upper bound for each feature."""
        return [(0, math.inf)] * len(self.job.features)

    def find_frozen_splits(self, theta: Floats, worlds: Values) -> list[Split]:
        """Return the splits on the sentences whose truth value no chain changes in `worlds`."""
        return []

    def prepare_chains(self, prior: Floats, matrix: Any, is_equality: Mask, budget: WorkBudget) -> Floats:
        """Make any pilot runs that `starts` needs, and return the multipliers at which to start the fit.

        The constraints are `matrix` · E[features] = 0, or <= 0.
        """
        return np.zeros(len(is_equality))

    def average_counts(self, counts: Sequence[Count], query_count: int) -> list[Linear]:
        """Return each count's average over renamings of the exchangeable individuals, which has the same mean."""
        size = sum(3 + estimate_steps(count, self.job.vocabulary, self.closed) for count in counts)
        max_images = int(np.clip(_IMAGE_STEPS / query_count / size, 1, _MAX_IMAGES))
        images = symmetry.list_images(counts, self.job.vocabulary, self.fixed, max_images)
        share = Fraction(1, len(images))
        return [tuple((share, image) for image in column) for column in zip(*images, strict=True)]
