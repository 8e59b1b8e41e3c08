"""Maximum a posteriori (MAP) weights of a log-linear model under a Gaussian prior.

This is the dual of the entropy program whose targets are the data's counts, with a quadratic penalty in place of
equality. Its optimum is always finite, so it needs no search for the support.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fomaxent.core.world_space import Floats
from fomaxent.fitting.driver import DualSolver
from fomaxent.fitting.lbfgs import LbfgsResult, LossFunction, minimize_scaled


@dataclass(frozen=True)
class PosteriorSolver(DualSolver[LbfgsResult]):
    """Minimises the loss plus Σ precision · weight² / 2. Each step is one run of L-BFGS.

    `estimate_curvatures` approximates the diagonal of the loss's Hessian, which scales the weights of a run.
    """

    compute_loss: LossFunction
    estimate_curvatures: Callable[[Floats], Floats]
    precisions: Floats | float
    start: Floats
    tolerance: float
    iterations_per_step: int = 200
    name: str = "penalised L-BFGS"

    def init(self) -> LbfgsResult:
        return LbfgsResult(self.start, np.inf, np.inf)

    def step(self, state: LbfgsResult) -> LbfgsResult:
        standard_errors = 1 / np.sqrt(self.estimate_curvatures(state.point) + self.precisions)
        options: dict[str, Any] = {"gtol": self.tolerance, "ftol": 0, "maxiter": self.iterations_per_step, "maxcor": 20}
        return minimize_scaled(self.compute_loss, state.point, standard_errors, self.precisions, **options)

    def terminate(self, state: LbfgsResult) -> bool:
        return state.largest_residual <= self.tolerance
