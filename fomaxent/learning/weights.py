"""Discriminative weight learning from observed worlds: P(targets | the other symbols), under a Gaussian prior."""

import contextlib
import logging
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
from scipy import sparse

from fomaxent.core.capabilities import LIFTED_INFERENCE
from fomaxent.core.errors import DeclinedError, IntractableError, Position
from fomaxent.core.logic import Count, Formula
from fomaxent.core.options import AUTO, Options
from fomaxent.core.world_space import CountingProblem, Floats, WorldSpace
from fomaxent.engines.compile.dense import FactorGraphTree
from fomaxent.engines.planner import open_space
from fomaxent.fitting.driver import run_solver
from fomaxent.fitting.lbfgs import LossFunction
from fomaxent.fitting.posterior import PosteriorSolver
from fomaxent.grounding.graph_structure import find_core
from fomaxent.grounding.tabulation import build_factor_graph
from fomaxent.learning.cross_validation import HeldOutScore
from fomaxent.learning.observed_worlds import ObservedWorld
from fomaxent.learning.pseudo_likelihood import PseudoLikelihood

PRIOR_DEVIATION = 2.0
_MAX_PASS_SECONDS = 0.1  # estimated, for one exact gradient over all worlds; a fit takes about 50
_MAX_TREEWIDTH = 20
_MAX_TREE_VARIABLES = 200_000
_TOLERANCE = 1e-3  # standard errors
_ACCEPTED_RESIDUAL = 0.05
_MAX_STEPS = 5
_MAX_UNCONVERGED_SHARE = 0.05

_logger = logging.getLogger(__name__)


class TrainingWorld:
    """The factor graph of `world` over the entries of `targets`. It can be pickled.

    `parameters` maps the line of each weight to learn to its index. The weight's stated value is its coefficient.
    """

    def __init__(self, world: ObservedWorld, targets: Collection[str], parameters: Mapping[int, int]) -> None:
        problem = world.problem
        facts = tuple(fact.formula for fact in problem.facts)
        features = {count: index for index, count in enumerate(dict.fromkeys(x.count for x in problem.weights))}
        entries, self.state = world.build_entries(problem, [*facts, *features], targets)
        sources: dict[Formula | Count, Position] = {x.count: x.source for x in problem.weights if x.source}
        self.graph = build_factor_graph(entries, facts, list(features), sources)
        self.sources: list[Position | None] = [sources.get(count) for count in features]
        # Without evidence, the individuals may be exchangeable.
        is_generative = entries.vocabulary.symbols.keys() <= set(targets) and not world.empty_sorts
        self.job = CountingProblem(entries.vocabulary, facts, tuple(features)) if is_generative else None
        # The last column holds the fixed weights.
        columns = [parameters.get(x.source.line if x.source else 0, len(parameters)) for x in problem.weights]
        cells = [float(x.value) for x in problem.weights], ([features[x.count] for x in problem.weights], columns)
        matrix = sparse.csr_array(cells, (len(features), len(parameters) + 1))
        self.coefficients, self._offsets = matrix[:, :-1], matrix[:, [-1]].toarray()[:, 0]
        self.counts = self.graph.count_features(self.graph.complete_states(self.state[:, None]))[:, 0]
        self.pseudo_likelihood = PseudoLikelihood(self.graph, self.state)

    def get_theta(self, weights: Floats) -> Floats:
        theta: Floats = self.coefficients @ weights + self._offsets
        return theta

    def plan_exact_loss(self, max_seconds: float) -> tuple[float, LossFunction]:
        """Return the estimated seconds of one evaluation, and the negative log-likelihood as a function of θ."""
        if len(self.state) <= _MAX_TREE_VARIABLES and not find_core(self.graph, _MAX_TREEWIDTH).any():
            with contextlib.suppress(DeclinedError):
                tree = FactorGraphTree(self.graph)
                if (seconds := tree.tree.estimate_seconds()) <= max_seconds:
                    return seconds, partial(self._compute_exact_loss, tree)
        if self.job is not None:
            plan, space = open_space(self.job, AUTO, LIFTED_INFERENCE)
            if plan.seconds <= 10 * max_seconds:  # the plan's estimate includes its compilation
                return plan.seconds / 10, partial(self._compute_exact_loss, space)
        raise DeclinedError(f"no exact engine computes a gradient within {max_seconds:.2g} s")

    def _compute_exact_loss(self, engine: FactorGraphTree | WorldSpace, theta: Floats) -> tuple[float, Floats]:
        if isinstance(engine, FactorGraphTree):
            calibration = engine.calibrate(theta)
            log_z, log_means = float(calibration.log_z[0]), engine.compute_log_means(calibration)
        else:
            moments = engine.compute_moments(theta)
            log_z, log_means = moments.log_z, moments.log_means
        return float(log_z - theta @ self.counts), np.exp(log_means) - self.counts


def fit_weights(worlds: Sequence[TrainingWorld]) -> tuple[Floats, str]:
    """Return the MAP weights and the name of their objective, which is the exact likelihood if that is in reach."""
    start = np.zeros(worlds[0].coefficients.shape[1])
    weights = _maximize_posterior(worlds, [world.pseudo_likelihood.compute_loss for world in worlds], start)
    try:
        losses, budget = [], _MAX_PASS_SECONDS
        for world in worlds:
            seconds, loss = world.plan_exact_loss(max(budget, _MAX_PASS_SECONDS / 10))
            losses.append(loss)
            budget -= seconds
        return _maximize_posterior(worlds, losses, weights), "exact likelihood"
    except DeclinedError as refusal:
        _logger.info("using the pseudo-likelihood: %s", refusal.message)
    is_informed = _estimate_curvatures(worlds, start) > 0
    for world in worlds:
        is_unlearned = world.pseudo_likelihood.is_frozen & (abs(world.coefficients) @ ~is_informed > 0)
        for feature in np.flatnonzero(is_unlearned).tolist():
            message = "no exact engine reaches this weight, and the facts forbid every local change that informs it"
            raise IntractableError(message, world.sources[feature], "give those facts large weights instead")
    return weights, "pseudo-likelihood"


def _estimate_curvatures(worlds: Sequence[TrainingWorld], weights: Floats) -> Floats:
    parts = (x.pseudo_likelihood.estimate_curvatures(x.get_theta(weights)) @ x.coefficients.power(2) for x in worlds)
    return sum(parts, np.zeros(len(weights)))


def _maximize_posterior(worlds: Sequence[TrainingWorld], losses: Sequence[LossFunction], start: Floats) -> Floats:
    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        total, gradient = 0.0, np.zeros(len(weights))
        for world, loss in zip(worlds, losses, strict=True):
            value, slopes = loss(world.get_theta(weights))
            total, gradient = total + value, gradient + slopes @ world.coefficients
        return total, gradient

    estimate_curvatures = partial(_estimate_curvatures, worlds)
    # The second run has the scale of the optimum, at which the tolerance means what it says.
    for _ in range(2):
        solver = PosteriorSolver(compute_loss, estimate_curvatures, PRIOR_DEVIATION**-2, start, _TOLERANCE)
        start, _, largest_residual = run_solver(solver, _MAX_STEPS)
    if not largest_residual <= _ACCEPTED_RESIDUAL:
        residual = f"{largest_residual:.2g} standard errors; the limit is {_ACCEPTED_RESIDUAL}"
        raise DeclinedError(f"the weights did not converge: the residual is {residual}")
    return start


def score_fold(training: Sequence[TrainingWorld], held_out: Sequence[TrainingWorld]) -> HeldOutScore | None:
    """Score the marginal of each target entry in `held_out`, given only that world's other symbols."""
    from fomaxent.engines.sample.graph.marginals import compute_marginals

    weights = fit_weights(training)[0]
    sizes = np.concatenate([world.graph.cardinalities[: len(world.state)] for world in held_out])
    distributions = np.zeros((len(sizes), sizes.max(initial=1)))
    marginals = [compute_marginals(world.graph, world.get_theta(weights), Options()) for world in held_out]
    probabilities, _, is_converged = map(np.concatenate, zip(*marginals, strict=True))
    if (~is_converged).sum() > _MAX_UNCONVERGED_SHARE * len(is_converged):
        share = f"{1 - is_converged.mean():.0%} of the held-out marginals; the limit is {_MAX_UNCONVERGED_SHARE:.0%}"
        raise IntractableError(f"sampling did not converge for {share}", fix="learn without --folds")
    distributions[np.arange(distributions.shape[1]) < sizes[:, None]] = probabilities
    return HeldOutScore.from_predictions(distributions, np.concatenate([world.state for world in held_out]))
