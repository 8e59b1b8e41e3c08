"""The weights that link a target to the other columns: multinomial logistic regression with selected interactions.

Cross-validation on the training rows sets the variance of the Gaussian prior. For a numeric column the prior is a
linear trend plus a random walk over its ranges, so that neighbouring ranges share their evidence.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fomaxent.core.blocks import Scope
from fomaxent.core.deadline import check_deadline
from fomaxent.core.numerics import log_sum_axis
from fomaxent.core.world_space import Floats, Indices
from fomaxent.fitting.driver import run_solver
from fomaxent.fitting.posterior import PosteriorSolver
from fomaxent.learning.attributes import Attribute
from fomaxent.learning.bounded_graph import BoundedGraph

_VARIANCES = tuple(2.0**exponent for exponent in range(-8, 7))
# Of a log-normal hyperprior. On a few separable rows the held-out loss alone favours ever larger weights.
_LOG_VARIANCE_DEVIATION = 1.0
_FOLD_COUNT = 5
_MIN_HELD_OUT_CASES = 2000  # further folds are skipped once so many cases have been held out
_STEP_DEVIATION = 0.5  # between neighbouring ranges, relative to the deviation of a category's weight
_INTERCEPT_DEVIATION = 10.0
_INTERACTION_VARIANCES = (1 / 16, 1 / 4, 1.0)
_MAX_INTERACTING_COLUMNS = 30  # the strongest ones are searched for interactions
_MAX_INTERACTIONS = 8
_MAX_SOLVER_STEPS = 10
TOLERANCE = 0.03  # of a fit, in standard errors
MIN_GAIN_PER_CASE = 1e-3  # nats; a smaller effect is not worth a statement, however significant


def _build_indicators(states: Indices, sizes: Indices) -> Any:
    """Return the one-hot encoding of `states`, which is variables by rows, as a CSR array of rows by values."""
    columns = (states.T + sizes.cumsum() - sizes).ravel()
    starts, shape = np.arange(0, len(columns) + 1, len(sizes)), (states.shape[1], sizes.sum())
    return sparse.csr_array((np.ones(len(columns)), columns, starts), shape)


class _Regression:
    """The log-odds of the target as a sum of tables over `scopes`; each table is its basis times latent weights."""

    def __init__(self, attributes: Sequence[Attribute], states: Indices, counts: Floats, target: int) -> None:
        self.sizes = [len(attribute.labels) for attribute in attributes]
        self.states, self.counts, self.class_count = states, counts, self.sizes[target]
        self.labels = np.eye(self.class_count)[:, states[target]]  # classes by rows
        self.scopes: list[Scope] = [(), *((v,) for v in range(len(attributes)) if v != target)]
        self.bases = [np.array([[_INTERCEPT_DEVIATION]])]
        self.bases += [_build_basis(attributes[v], np.bincount(states[v], counts)) for (v,) in self.scopes[1:]]
        self.weights = np.zeros((sum(basis.shape[1] for basis in self.bases), self.class_count))
        self._build_design()

    def find_cells(self, scope: Scope) -> Indices:
        indices = np.ravel_multi_index(tuple(self.states[list(scope)]), [self.sizes[variable] for variable in scope])
        cells: Indices = np.broadcast_to(indices, len(self.counts))
        return cells

    def _build_design(self) -> None:
        self.offsets = np.cumsum([0, *map(len, self.bases)])
        self.design = _build_indicators(np.stack(list(map(self.find_cells, self.scopes))), np.diff(self.offsets))
        self.basis = sparse.block_diag(list(map(sparse.csr_array, self.bases)), "csr")

    def add_interaction(self, scope: Scope, deviation: float) -> None:
        cell_count = math.prod(self.sizes[variable] for variable in scope)
        self.scopes.append(scope)
        self.bases.append(deviation * np.eye(cell_count))
        self.weights = np.pad(self.weights, ((0, cell_count), (0, 0)))
        self._build_design()

    def predict_logs(self, weights: Floats) -> Floats:
        """Return log P(class | row) as classes by rows."""
        logits: Floats = np.ascontiguousarray((self.design @ (self.basis @ weights)).T)
        return logits - log_sum_axis(logits, 0)

    def fit_weights(self, counts: Floats, variance: float, start: Floats) -> Floats:
        totals = self.labels * counts
        design, basis = self.design.T, self.basis.T

        def compute_loss(flat: Floats) -> tuple[float, Floats]:
            logs = self.predict_logs(flat.reshape(start.shape))
            residuals = np.exp(logs) * counts - totals
            return -float(np.vdot(totals, logs)), (basis @ (design @ residuals.T)).ravel()

        def estimate_curvatures(flat: Floats) -> Floats:
            shares = np.exp(self.predict_logs(flat.reshape(start.shape)))
            curvatures: Floats = basis.power(2) @ (design @ (counts * shares * (1 - shares)).T)
            return curvatures.ravel()

        solver = PosteriorSolver(compute_loss, estimate_curvatures, 1 / variance, start.ravel(), TOLERANCE, 100)
        return run_solver(solver, _MAX_SOLVER_STEPS).point.reshape(start.shape)

    def select_variance(self, rng: np.random.Generator) -> float:
        """Return the prior variance with the least penalised held-out loss, by a descent over `_VARIANCES`."""
        folds = rng.multinomial(self.counts.astype(np.int64), [1 / _FOLD_COUNT] * _FOLD_COUNT).T
        folds = folds[: math.ceil(_FOLD_COUNT * _MIN_HELD_OUT_CASES / self.counts.sum())]
        starts = [self.weights] * len(folds)

        def compute_held_out_loss(index: int) -> float:
            for fold, held_out in enumerate(folds):
                starts[fold] = self.fit_weights(self.counts - held_out, _VARIANCES[index], starts[fold])
            logs = ((self.predict_logs(weights) * self.labels).sum(axis=0) for weights in starts)
            loss = -sum(float(held_out @ log) for held_out, log in zip(folds, logs, strict=True))
            return loss + (math.log(_VARIANCES[index]) / _LOG_VARIANCE_DEVIATION) ** 2 / 2

        best = len(_VARIANCES) // 2
        losses = {best: compute_held_out_loss(best)}
        for step in (1, -1):
            while 0 <= (index := best + step) < len(_VARIANCES) and index not in losses:
                losses[index] = compute_held_out_loss(index)
                best = min(best, index, key=losses.__getitem__)
        self.weights = starts[0]
        return _VARIANCES[best]

    def get_tables(self) -> dict[Scope, Floats]:
        parts = np.split(self.basis @ self.weights, self.offsets[1:-1])
        return {
            scope: part.reshape(*(self.sizes[variable] for variable in scope), self.class_count)
            for scope, part in zip(self.scopes, parts, strict=True)
        }

    def rank_interactions(self, pairs: Sequence[Scope]) -> list[tuple[float, float, Scope]]:
        """Return each pair's gain in log evidence and its best prior variance, by Laplace's method, best first."""
        shares = np.exp(self.predict_logs(self.weights))
        moments = np.concatenate([self.labels - shares, shares * (1 - shares)]) * self.counts
        ranked = []
        for pair in pairs:
            check_deadline()
            cells = self.find_cells(pair)
            gradients, curvatures = np.split(np.array([np.bincount(cells, row) for row in moments]), 2)
            # The classes' weights have one degree of freedom fewer than their number.
            freedom = 1 - 1 / self.class_count
            for variance in _INTERACTION_VARIANCES:
                gains = gradients**2 / (curvatures + freedom / variance) - np.log1p(curvatures * variance / freedom)
                ranked.append((freedom * float(gains.sum()) / 2, variance, pair))
        return sorted(ranked, reverse=True)


def _build_basis(attribute: Attribute, frequencies: Floats) -> Floats:
    """Return the matrix from independent latent weights to the weights of the attribute's values. It is centred."""
    size = len(attribute.labels)
    shares = np.pad(frequencies, (0, size - len(frequencies))) / frequencies.sum()
    independent = np.eye(size) - shares
    if attribute.means is None or size == 2:
        return independent
    trend = attribute.means - shares @ attribute.means
    trend /= math.sqrt(shares @ trend**2) or 1
    steps = _STEP_DEVIATION * np.tri(size, size - 1, -1)
    ordinal = np.column_stack([trend, steps - shares @ steps])
    # A few integers may be codes with no order, so both priors share the variance.
    return ordinal if attribute.is_ranged else np.hstack([ordinal, independent]) / math.sqrt(2)


def fit_target_tables(
    attributes: Sequence[Attribute],
    states: Indices,
    counts: Floats,
    target: int,
    graph: BoundedGraph,
    rng: np.random.Generator,
) -> dict[Scope, Floats]:
    """Return log potentials whose scopes end in `target`, and add those scopes to `graph`.

    `states` is attributes by rows, with no unknown value, and `counts` has each row's number of cases.
    """
    model = _Regression(attributes, states, counts, target)
    variance = model.select_variance(rng)
    model.weights = model.fit_weights(counts, variance, model.weights)
    strengths = {}
    for scope, table in list(model.get_tables().items())[1:]:
        strengths[scope[0]] = float(counts @ np.abs(table).sum(axis=1)[states[scope[0]]])
    strongest = sorted(strengths, key=strengths.__getitem__)[-_MAX_INTERACTING_COLUMNS:]
    pairs: list[Scope] = list(itertools.combinations(sorted(strongest), 2))
    min_gain = max(1 + math.log(1 + len(pairs)), MIN_GAIN_PER_CASE * counts.sum())
    for _ in range(_MAX_INTERACTIONS):
        ranked = model.rank_interactions(pairs)
        chosen = next((x for x in ranked if x[0] > min_gain and graph.try_add_clique((*x[2], target))), None)
        if chosen is None:
            break
        pairs.remove(chosen[2])
        model.add_interaction(chosen[2], math.sqrt(chosen[1] / variance))
        model.weights = model.fit_weights(counts, variance, model.weights)
    return {(*scope, target): table for scope, table in model.get_tables().items()}
