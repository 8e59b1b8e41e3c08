"""Sequential estimation: adds chains until the confidence intervals are narrow, and sweeps while the chains
disagree.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fomaxent.core.errors import DeclinedError, IntractableError
from fomaxent.core.logic import TRUE, make_and
from fomaxent.core.question import Expectation
from fomaxent.core.world_space import Floats
from fomaxent.engines.sample import diagnostics
from fomaxent.engines.sample.budget import WorkBudget
from fomaxent.engines.sample.chain_runner import ChainRunner
from fomaxent.engines.sample.chain_sample import SamplingConfig, compute_effective_sample_size
from fomaxent.engines.sample.diagnostics import CHAINS_DISAGREE
from fomaxent.engines.sample.estimate import IntervalEstimate, estimate_ratio
from fomaxent.engines.sample.fitting import SampledFit
from fomaxent.engines.sample.query_statistics import QueryStatistics, find_constant_candidate
from fomaxent.engines.sample.transition_kernel import ChainTrace
from fomaxent.engines.sample.weighted_sample import RARE_CONDITION, WeightedSample, draw_weighted_sample

_MIN_EFFECTIVE_CHAINS = 30  # that satisfy a condition
_MAX_RARE_CONDITION_SAMPLES = 300_000  # the sample size at which a condition with fewer is refused
_PROOF_CONFLICTS = 20_000


class RareConditionError(IntractableError):
    """Too few sampled worlds have a tuple that satisfies a condition with free variables."""


class SequentialEstimator:
    """An estimator that keeps in `results` the current estimates of some expectations with the same condition.

    `runner` is the model's own, or one whose facts include the condition.
    """

    def __init__(
        self,
        fitted: SampledFit,
        runner: ChainRunner,
        expectations: Sequence[Expectation],
        results: dict[Expectation, IntervalEstimate | None],
    ) -> None:
        self._fitted, self._runner, self._results = fitted, runner, results
        self._is_conditioned = runner is not fitted.runner
        self._given = TRUE if self._is_conditioned else expectations[0].given
        self._statistics = QueryStatistics(runner.space, expectations, self._given)
        self._pending = dict(enumerate(expectations))
        self._config, self._fit_config = SamplingConfig() if self._is_conditioned else fitted.config, fitted.config
        self._examined, self._rounds = False, 0

    def run_round(self, budget: WorkBudget, precision: float) -> bool:
        """Read one more sample. Returns whether all the intervals are now narrow enough."""
        fitted, fit_sample = self._fitted, None
        if self._is_conditioned and len(fitted.multipliers):
            fit_sample = draw_weighted_sample(fitted, fitted.runner, self._fit_config, budget)
        weighted = draw_weighted_sample(
            fitted, self._runner, self._config, budget, fit_sample.fit if fit_sample else None
        )
        self._config, series = weighted.sample.config, self._statistics.evaluate_sample(weighted.sample)
        if not self._examined and self._verify_constant_answers(series):
            return False
        trace = ChainTrace.from_series(series[list(self._pending)].reshape(2 * len(self._pending), *series.shape[2:]))
        if not self._config.annealed and not diagnostics.has_mixed(trace):
            budget.nonconvergence_reason, self._config = CHAINS_DISAGREE, self._config.escalate_config(trace)
            for expectation in self._pending.values():
                self._results.pop(expectation, None)
            return False
        self._rounds += 1
        own = from_fit = 0.0  # the largest squared half-widths, relative to their targets
        for index in list(self._pending):
            total, part = self._update_estimate(
                index, series[index, :, -len(weighted.masses) :], weighted, budget, precision
            )
            if total <= 1:
                del self._pending[index]
            else:
                own, from_fit = max(own, total - part if fit_sample else total), max(from_fit, part)
        for growth, seen, runner in ((own, weighted, self._runner), (from_fit, fit_sample, fitted.runner)):
            if seen and self._rounds > 1:  # the first intervals are too rough to go by
                sweeps = len(seen.sample.batches) * seen.sample.config.sweeps
                budget.check_forecast(growth * sweeps * runner.space.kernel.estimate_sweep_seconds())
        # Each sample grows until its part of the error is in proportion, so a fit that is precise enough is left alone.
        if fit_sample and from_fit > 0.3:
            self._fit_config = fit_sample.scale_config(from_fit / max(0.25, 0.8 - own))
        if not fit_sample or own > 0.5:
            self._config = weighted.scale_config(own / max(0.5, 0.8 - from_fit) if fit_sample else 1.2 * own)
        return not self._pending

    def _verify_constant_answers(self, series: Floats) -> bool:
        """Prove the answers that never varied, or find counterexamples. Return whether the chains must restart."""
        self._examined, space = True, self._runner.space
        counterexamples = []
        for index, expectation in list(self._pending.items()):
            if guess := find_constant_candidate(expectation, self._statistics.sides[index], series[index]):
                with suppress(DeclinedError):
                    if (world := space.find_world(make_and((self._given, guess[1])), _PROOF_CONFLICTS)) is None:
                        self._results[self._pending.pop(index)] = guess[0]
                    else:
                        counterexamples.append(world)
        if counterexamples:  # if the chains have missed a mode, those that start on it will stay there
            self._runner = self._runner.add_starts(np.hstack(counterexamples))
        return bool(counterexamples)

    def _update_estimate(
        self, index: int, sides: Floats, weighted: WeightedSample, budget: WorkBudget, precision: float
    ) -> tuple[float, float]:
        """Record the estimate. Return its squared ratio of half-width to target half-width, and the fit's part
        of that.
        """
        expectation = self._pending[index]
        if compute_effective_sample_size((weighted.masses * sides[1]).sum(axis=0)) < min(
            _MIN_EFFECTIVE_CHAINS, compute_effective_sample_size(weighted.masses.sum(axis=0)) / 2
        ):
            budget.nonconvergence_reason = RARE_CONDITION
            # With no fit to carry over, conditioning is better than any larger sample.
            is_unseen = not (self._is_conditioned or len(self._fitted.multipliers) or sides[1].any())
            if is_unseen or weighted.masses.size > _MAX_RARE_CONDITION_SAMPLES:
                raise RareConditionError(
                    f"{RARE_CONDITION}: in {weighted.masses.size:,} sampled worlds, "
                    f"fewer than {_MIN_EFFECTIVE_CHAINS} effective chains satisfy it"
                )
            return math.inf, 0.0
        value, half_width, from_fit = estimate_ratio(
            sides,
            weighted.sample,
            weighted.masses,
            weighted.constraint_values,
            weighted.fit,
            # Within one phase, an unseen world differs by about as much as the seen ones do.
            0.0 if self._runner.space.is_unimodal and np.ptp(sides[0]) else _compute_resolution(expectation),
        )
        lower_bound, upper_bound = (0.0, 1.0) if expectation.is_probability else (-math.inf, math.inf)
        value, half_width = min(max(value, lower_bound), upper_bound), max(half_width, 4 * math.ulp(value))
        self._results[expectation] = estimate = IntervalEstimate(
            value, max(value - half_width, lower_bound), min(value + half_width, upper_bound)
        )
        target_half_width = precision * max(1, abs(value) - 2 * half_width)
        if half_width > target_half_width:
            budget.nonconvergence_reason = f"the 95% interval is still [{estimate.low:.4g}, {estimate.high:.4g}]"
        return (half_width / target_half_width) ** 2, (from_fit / target_half_width) ** 2


def _compute_resolution(expectation: Expectation) -> float:
    """The most that one event adds to the ratio."""
    sides = (expectation.numerator, expectation.denominator)
    top, bottom = (max((abs(c) for c, _ in side), default=1) for side in sides)
    return 1.0 if expectation.is_probability else float(top / bottom)
