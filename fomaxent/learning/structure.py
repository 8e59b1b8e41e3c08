"""Structure learning for a table: a sparse Markov network of bounded treewidth, by greedy feature induction.

A feature is a conjunction of two values. Each round adds those whose gain in likelihood exceeds their penalty, and
refits (Della Pietra, Della Pietra and Lafferty 1997, cited from memory). With a target, its weights come first, from
the conditional likelihood, and stay fixed. Unknown cells are imputed by stochastic EM.
"""

import logging
import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit, rel_entr

from fomaxent.core.blocks import Scope
from fomaxent.core.csv_table import UNKNOWN
from fomaxent.core.table_slices import sum_table_slices
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense import DenseCalibration, DenseTree, sample_states
from fomaxent.fitting.driver import run_solver
from fomaxent.fitting.posterior import PosteriorSolver
from fomaxent.learning.attributes import Attribute
from fomaxent.learning.bounded_graph import BoundedGraph
from fomaxent.learning.regression import MIN_GAIN_PER_CASE, TOLERANCE, fit_target_tables

_MIN_WEIGHT = 0.05  # a smaller weight of the target is dropped
_PAIR_PRECISION = 1 / 9  # of the Gaussian prior on a feature's weight
_MARGINAL_PRECISION = 1e-4
_MAX_ROUNDS = 20
_ROUND_ITERATIONS = 15
_MAX_SAMPLE_SIZE = 20_000  # draws from the model, which estimate the candidates' expected counts
_MIN_DRAWS_PER_CASE, _MAX_DRAWS_PER_CASE = 4, 20
_MAX_PAIR_PRODUCTS = 4e9  # draws times pairs of values, beyond which a wide table gets fewer draws
_MIN_ROUND_SHARE = 0.002  # of the gain so far; a round that adds less is the last
_MAX_IMPUTATIONS = 4
_BLOCK_ROWS = 4000
_GIBBS_SWEEPS = 5

_logger = logging.getLogger(__name__)


def learn_potentials(attributes: Sequence[Attribute], counts: Indices, target: int | None) -> dict[Scope, Floats]:
    """Return sparse log potentials which, with the marginals of the attributes other than `target`, are the model.

    `counts` has each row's number of cases. The scopes that have the attribute `target` end in it.
    """
    rng, cases = np.random.default_rng(0), counts.astype(np.float64)
    sizes = np.array([len(attribute.labels) for attribute in attributes])
    states = np.array([attribute.codes for attribute in attributes])
    is_unknown = states == UNKNOWN
    tables: dict[Scope, Floats] = {
        (v,): np.log(np.bincount(codes[codes != UNKNOWN], cases[codes != UNKNOWN])) for v, codes in enumerate(states)
    }
    # An EM step shrinks the bias of independent imputation by about the share of cases that lack a cell of the table.
    unknown_share = float((is_unknown @ cases).max() / cases.sum())
    for _ in range(_count_steps(unknown_share, 0.1, _MAX_IMPUTATIONS)):
        _impute_states(states, is_unknown, tables, rng)
        pair_counts = _count_pairs(states, sizes, cases)
        graph = BoundedGraph(sizes.tolist(), _order_variables(pair_counts, sizes, target), target)
        fixed: dict[Scope, Floats] = {}
        if target is not None:
            labelled = ~is_unknown[target]
            fitted = fit_target_tables(attributes, states[:, labelled], cases[labelled], target, graph, rng)
            fixed = _sparsify_tables(fitted, np.split(pair_counts.diagonal(), sizes.cumsum()[:-1]))
        network = _Network(sizes, pair_counts, fixed, target)
        network.induce_features(graph, rng)
        for _ in range(_count_steps(1 - (1 - unknown_share) ** 2, 0.02, 3 * _MAX_IMPUTATIONS) - 1):
            _impute_states(states, is_unknown, network.build_tables(network.weights), rng)
            network.pair_counts = _count_pairs(states, sizes, cases)
            network.fit_weights(_ROUND_ITERATIONS)
        network.fit_weights(10 * _ROUND_ITERATIONS)
        tables = network.build_tables(network.weights)
    return {scope: table for scope, table in tables.items() if len(scope) > 1 or target in scope}


def _count_steps(rate: float, tolerance: float, limit: int) -> int:
    return next((count for count in range(1, limit) if rate**count < tolerance), limit)


def _impute_states(
    states: Indices, is_unknown: NDArray[np.bool_], tables: Mapping[Scope, Floats], rng: np.random.Generator
) -> None:
    """Redraw the unknown cells of `states` in place, by Gibbs sampling under the log potentials `tables`."""
    for variable in np.flatnonzero(is_unknown.any(axis=1)).tolist() * _GIBBS_SWEEPS:
        rows = np.flatnonzero(is_unknown[variable])
        size, own = len(tables[variable,]), [item for item in tables.items() if variable in item[0]]
        logits = sum_table_slices(own, {variable: size}, states, rows).T + rng.gumbel(size=(len(rows), size))
        states[variable, rows] = logits.argmax(axis=1)


def _count_pairs(states: Indices, sizes: Indices, cases: Floats) -> Floats:
    """Return the co-occurrence counts of all values, numbered by attribute and then by value."""
    dtype = np.float32 if cases.max() == 1 else np.float64  # the first is twice as fast, and exact on a block of ones
    pair_counts, starts = np.zeros((sizes.sum(), sizes.sum())), sizes.cumsum() - sizes
    for start in range(0, len(cases), _BLOCK_ROWS):
        scales = np.sqrt(cases[start : start + _BLOCK_ROWS])
        block = np.zeros((len(pair_counts), len(scales)), dtype)
        block[states[:, start : start + _BLOCK_ROWS] + starts[:, None], np.arange(len(scales))] = scales
        pair_counts += block @ block.T
    return pair_counts.round()


def _order_variables(pair_counts: Floats, sizes: Indices, target: int | None) -> list[int]:
    """Return an elimination order in which the Chow-Liu tree needs no fill-in (Prim's, reversed); `target` is last."""
    totals, starts = pair_counts.diagonal(), sizes.cumsum() - sizes
    terms = rel_entr(pair_counts, np.outer(totals, totals) / totals[: sizes[0]].sum())
    information = np.add.reduceat(np.add.reduceat(terms, starts), starts, axis=1)
    order, priorities = [] if target is None else [target], information.sum(axis=1) * 1e-12
    while len(order) < len(sizes):
        priorities[order] = -np.inf
        order.append(int(priorities.argmax()))
        priorities = np.maximum(priorities, information[order[-1]])
    return order[::-1]


def _sparsify_tables(tables: Mapping[Scope, Floats], frequencies: Sequence[Floats]) -> dict[Scope, Floats]:
    """Return the target's potentials, the first of which is the intercept, in an equivalent form with many zeros."""
    (target,), *scopes = tables
    result = dict(tables)
    for pair in (scope for scope in scopes if len(scope) == 2):  # relative to the attribute's most frequent value
        baseline = tables[pair][frequencies[pair[0]].argmax()]
        result[pair], result[target,] = tables[pair] - baseline, result[target,] + baseline
    for scope, table in result.items():
        reference = table[..., frequencies[target].argmax()] if table.shape[-1] == 2 else np.median(table, axis=-1)
        rounded = (table - reference[..., None]).round(2)
        result[scope] = rounded * (np.abs(rounded) >= _MIN_WEIGHT * (len(scope) > 1))
    return {scope: table for scope, table in result.items() if len(scope) == 1 or table.any()}


class _Network:
    """A log-linear model with a weight for each value, one for each of `features`, and `fixed` potentials.

    Values are numbered as in `pair_counts`, and a feature is a pair of them. Those of `target` have no free weight.
    """

    def __init__(self, sizes: Indices, pair_counts: Floats, fixed: dict[Scope, Floats], target: int | None) -> None:
        self.sizes, self.pair_counts, self.fixed = sizes, pair_counts, fixed
        self.case_count = float(pair_counts.diagonal()[: sizes[0]].sum())
        self.owners = np.arange(len(sizes)).repeat(sizes)  # by value: its attribute
        self.starts = sizes.cumsum() - sizes
        is_free = self.owners != target
        self.is_candidate = (self.owners[:, None] < self.owners) & np.outer(is_free, is_free)
        self.features: list[tuple[int, int]] = []
        self.free_values = np.flatnonzero(is_free)
        self.weights = np.log(pair_counts.diagonal()[is_free] / self.case_count)
        self._index_cells()

    def _index_cells(self) -> None:
        """Lay out the free potentials in one flat array, in which `cells` is the index of each weight."""
        free = np.unique(self.owners[self.free_values], return_index=True)
        offsets: dict[Scope, int] = {(int(v),): int(start) for v, start in zip(*free, strict=True)}
        cells, self.cell_count = list(range(len(self.free_values))), len(self.free_values)
        for left, right in self.features:
            first, second = scope = int(self.owners[left]), int(self.owners[right])
            if scope not in offsets:
                offsets[scope] = self.cell_count
                self.cell_count += int(self.sizes[first] * self.sizes[second])
            cells.append(
                offsets[scope] + (left - self.starts[first]) * self.sizes[second] + right - self.starts[second]
            )
        self.offsets, self.cells = offsets, np.array(cells)
        self.tree = DenseTree(self.sizes, [np.array([scope]) for scope in (*offsets, *self.fixed)])

    def build_tables(self, weights: Floats) -> dict[Scope, Floats]:
        parts = np.split(np.bincount(self.cells, weights, self.cell_count), list(self.offsets.values())[1:])
        free = {scope: part.reshape(self.sizes[list(scope)]) for scope, part in zip(self.offsets, parts, strict=True)}
        return free | self.fixed

    def _calibrate(self, weights: Floats) -> DenseCalibration:
        return DenseCalibration(self.tree, [table[None] for table in self.build_tables(weights).values()])

    def fit_weights(self, max_iterations: int) -> None:
        singles = self.pair_counts.diagonal()[self.free_values]
        totals = np.append(singles, [self.pair_counts[feature] for feature in self.features])
        precisions = np.repeat([_MARGINAL_PRECISION, _PAIR_PRECISION], [len(singles), len(self.features)])

        def compute_loss(weights: Floats) -> tuple[float, Floats]:
            calibration = self._calibrate(weights)
            marginals = calibration.compute_factor_log_marginals(range(len(self.offsets)))
            logs = np.concatenate([marginal.ravel() for marginal in marginals.values()])
            loss = self.case_count * calibration.log_z[0] - weights @ totals
            return float(loss), self.case_count * np.exp(logs[self.cells]) - totals

        curvatures = 1 + totals * (1 - totals / self.case_count)
        solver = PosteriorSolver(
            compute_loss, lambda _: curvatures, precisions, self.weights, TOLERANCE, max_iterations
        )
        self.weights = run_solver(solver, 1).point

    def induce_features(self, graph: BoundedGraph, rng: np.random.Generator) -> None:
        """Add features within the bounds of `graph` until their gains over their penalties are negligible."""
        # The penalty is the code length of a feature's identity and of its weight.
        penalty = math.log(1 + self.is_candidate.sum()) + math.log(self.case_count) / 2
        penalty = max(penalty, MIN_GAIN_PER_CASE * self.case_count)
        total_gain = 0.0
        for round_number in range(_MAX_ROUNDS):
            self.fit_weights(_ROUND_ITERATIONS)
            _logger.info("feature induction, round %d: %d features", round_number, len(self.features))
            total_gain += (gain := self._add_features(graph, penalty, rng))
            if gain <= _MIN_ROUND_SHARE * total_gain:
                break

    def _add_features(self, graph: BoundedGraph, penalty: float, rng: np.random.Generator) -> float:
        """Return the sum of the new features' gains, less their penalties."""
        size = max(_MAX_PAIR_PRODUCTS / self.is_candidate.size, _MIN_DRAWS_PER_CASE * self.case_count)
        size = int(min(size, _MAX_SAMPLE_SIZE, _MAX_DRAWS_PER_CASE * self.case_count))
        sample = sample_states(self._calibrate(self.weights), size, rng)
        expected = (_count_pairs(sample, self.sizes, np.ones(size)) + 0.5) / (size + 1)
        observed = self.pair_counts / self.case_count
        gains = self.case_count * (rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected))
        gains = np.where(self.is_candidate, gains, 0)
        indices = np.flatnonzero(gains > penalty)
        # The gains of features that share a value overlap, so one round takes only the best of them.
        used: set[int] = set()
        earlier_count = len(self.features)
        for index in indices[np.argsort(-gains.flat[indices], kind="stable")].tolist():
            if used.isdisjoint(feature := divmod(index, len(gains))):
                self.is_candidate[feature] = False
                if graph.try_add_clique(scope := self.owners[list(feature)].tolist()):
                    self.features.append(feature)
                    used.update(feature)
                    used.update(self.starts[v] + value for v in scope if self.sizes[v] == 2 for value in (0, 1))
        # A new weight starts where it alone would meet its count.
        added = self.features[earlier_count:]
        starts = [logit((self.pair_counts[x] + 0.5) / (self.case_count + 1)) - logit(expected[x]) for x in added]
        self.weights = np.append(self.weights, starts)
        self._index_cells()
        return float(sum(gains[feature] - penalty for feature in added))
