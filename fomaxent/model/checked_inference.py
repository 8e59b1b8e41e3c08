"""Exact inference whose results are checked against the estimated error of the fitted weights."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fomaxent.core.errors import IntractableError
from fomaxent.core.world_space import Floats
from fomaxent.model.component import Component
from fomaxent.model.inference import Inference


class CheckedInference(Inference):
    @cached_property
    def _fitted(self) -> list[Component]:
        return [part for i, part in enumerate(self.components) if not part.is_unconstrained and i not in self.sampled]

    @cached_property
    def _perturbed(self) -> Inference | None:
        if all(component.fit.theta_error is None for component in self._fitted):
            return None
        return Inference(self.components, self.sampled, self.engine, adds_theta_error=True)

    def evaluate_with_error_check[T](
        self, evaluate: Callable[[Inference], T | None], get_log_values: Callable[[T], Floats]
    ) -> T | None:
        """Return the result of `evaluate` at the fitted θ.

        If a fit has a `theta_error`, evaluate again with it added, and raise IntractableError unless `get_log_values`
        of the two results agree.
        """
        result = evaluate(self)
        if result is not None and self._perturbed is not None and (other := evaluate(self._perturbed)) is not None:
            log_values, perturbed = get_log_values(result), get_log_values(other)
            if log_values.shape != perturbed.shape or not np.allclose(log_values, perturbed, rtol=1e-12, atol=1e-9):
                if self.refine_fits():
                    return self.evaluate_with_error_check(evaluate, get_log_values)
                if all(component.fit.conditioning_error is None for component in self._fitted):
                    raise IntractableError(
                        "the rounding error of the weights, multiplied by the counts, reaches the answer's ninth "
                        "digit, and the engine cannot evaluate this sum in higher precision",
                        fix="use smaller weights, or give a smaller --size",
                    )
                raise IntractableError(
                    "the fit is ill-conditioned: the answer depends on a difference between beliefs, and its "
                    "estimated relative error exceeds the tolerance of 1e-09 (nine digits)",
                    fix="state the small probability itself",
                )
        return result

    def refine_fits(self) -> bool:
        """Refit in higher precision where rounding may show and the engine allows; True if any θ changed."""
        refined_count = sum(component.refine_fit() for component in self._fitted)
        for inference in (self, self._perturbed) if refined_count else ():
            if inference is not None:
                inference.clear_spaces()
        return refined_count > 0
