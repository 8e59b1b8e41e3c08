import itertools
import math

import numpy as np
import pytest
from scipy.special import logsumexp

from fomaxent.core.errors import DeclinedError
from fomaxent.engines.compile.dense import (
    DenseCalibration,
    DenseTree,
    FactorGraphTree,
    calibration,
    decode_map_state,
    isomorphism,
    kernels,
    sample_states,
)
from fomaxent.grounding import tabulation
from tests.reference import KINDS, NaiveSpace, generate_problem


def generate_factors(seed, scale):
    """Three copies of one random component, and one other component."""
    rng = np.random.default_rng(seed)
    cardinalities = np.concatenate([np.tile(rng.integers(1, 3, 2), 3), rng.integers(1, 4, 5)])
    scopes = [np.array([[1, 0], [3, 2], [5, 4]]), np.array([[0], [2], [4]]), np.zeros((2, 0), np.int64)]
    scopes += [6 + rng.permutation(5)[None, : rng.integers(1, 4)] for _ in range(rng.integers(6))]
    tables = [rng.normal(0, scale, (rng.choice([1, len(scope)]), *cardinalities[scope[0]])) for scope in scopes]
    for table in tables[::3]:
        table[rng.random(table.shape) < 0.15] = -np.inf
    evidence = np.where(rng.random((11, 3)) < 0.2, rng.integers(cardinalities[:, None], size=(11, 3)), -1)
    return cardinalities, scopes, tables, evidence


def compute_log_weights(states, scopes, tables, evidence):
    """By state and row."""
    logs = np.zeros(states.shape[1])
    for group, table in zip(scopes, tables, strict=True):
        for index, scope in enumerate(group):
            logs += table[index % len(table), *states[scope]]
    agrees = ((evidence[:, None] == states[..., None]) | (evidence[:, None] < 0)).all(axis=0)
    return np.where(agrees, logs[:, None], -np.inf)


def assert_marginal(actual, scope, states, log_probabilities):
    for values in np.ndindex(actual.shape[:-1]):
        selected = (states[scope] == np.array(values)[:, None]).all(axis=0)
        np.testing.assert_allclose(actual[values], np.logaddexp.reduce(log_probabilities[selected]), 0, 1e-9)


@pytest.mark.parametrize("scale", [1, 900], ids=["linear", "underflowing"])
@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
def test_results_agree_with_enumeration(scale, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(isomorphism, "_MIN_ITEMS", 0)
        monkeypatch.setattr(kernels, "_MAX_SMALL_CELLS", 0)
        monkeypatch.setattr(kernels, "_MIN_INNER_CELLS", 4)
        monkeypatch.setattr(calibration, "_MAX_STORED_CELLS", 0)
    for seed in range(20):
        cardinalities, scopes, tables, evidence = generate_factors(seed, scale)
        states = np.indices(cardinalities).reshape(11, -1)
        logs = compute_log_weights(states, scopes, tables, evidence)
        log_z = np.logaddexp.reduce(logs)
        log_probabilities = logs - np.where(log_z > -np.inf, log_z, 0)
        tree = DenseTree(cardinalities, scopes)
        assert is_large == any(len(clique.variables) > 1 for clique in tree.cliques)
        result = DenseCalibration(tree, tables, evidence[:, :2] if seed % 2 else None).replace_evidence(evidence)
        np.testing.assert_allclose(result.log_z, log_z, 0, 1e-9)
        for requested in ([seed % 11], None):
            marginals = np.split(result.compute_log_marginals(requested), tree.value_offsets[1:-1])
            for variable in requested or range(11):
                assert_marginal(marginals[variable][:, None], [variable], states, log_probabilities[:, :1])
        for group, marginals in result.compute_factor_log_marginals().items():
            for scope, marginal in zip(scopes[group], marginals, strict=True):
                assert_marginal(marginal, scope, states, log_probabilities)
        index = seed % len(tree.cliques)
        marginal, variables = (
            result.compute_clique_log_marginals()[index],
            tree.get_scope_variables(tree.cliques[index]),
        )
        assert_marginal(marginal[..., -1, :], variables[-1], states, log_probabilities)
        best, log_weight = decode_map_state(tree, tables)
        unobserved = np.full((11, 1), -1)
        for candidates in (states, best[:, None]):
            assert compute_log_weights(candidates, scopes, tables, unobserved).max() == pytest.approx(
                log_weight, abs=1e-9
            )


@pytest.mark.parametrize("observed", [-1, 1])
def test_samples_follow_the_joint_distribution(observed):
    tables = [np.log([[[1.0, 2, 0.5], [4, 1, 3]]]), np.log([[[1.0, 5], [2, 1], [3, 3]]])]
    scopes, evidence = [np.array([[0, 1]]), np.array([[1, 2]])], np.array([[-1], [-1], [observed]])
    result = DenseCalibration(DenseTree(np.array([2, 3, 2]), scopes), tables, evidence)
    samples = sample_states(result, 20_000, np.random.default_rng(0))
    logs = compute_log_weights(np.indices((2, 3, 2)).reshape(3, -1), scopes, tables, evidence)[:, 0] - result.log_z
    counts = np.bincount(np.ravel_multi_index(samples, (2, 3, 2)), minlength=12)
    np.testing.assert_allclose(counts / 20_000, np.exp(logs), atol=0.012)
    assert not counts[logs == -np.inf].any()


@pytest.mark.parametrize("max_arity", [12, 0], ids=["tables", "gates"])
@pytest.mark.parametrize("kind", KINDS)
def test_feature_means_agree_with_the_reference(kind, max_arity, monkeypatch):
    monkeypatch.setattr(tabulation, "_MAX_ARITY", max_arity)
    compared_count = 0
    for seed in range(12):
        job = generate_problem(kind, seed)
        try:
            tree = FactorGraphTree(tabulation.ground_factor_graph(job))
        except DeclinedError:
            continue
        theta = np.random.default_rng(seed).normal(size=len(job.features))
        features = np.array(NaiveSpace(job).features.tolist(), float).reshape(-1 if len(theta) else 0, len(theta))
        result = tree.calibrate(theta)
        if len(features):
            log_z = logsumexp(features @ theta)
            assert result.log_z[0] == pytest.approx(log_z), seed
            means = np.exp(tree.compute_log_means(result))
            np.testing.assert_allclose(means, np.exp(features @ theta - log_z) @ features, 1e-9)
            compared_count += 1
        elif len(theta):
            assert result.log_z[0] == -np.inf
    assert compared_count


def test_like_components_share_their_cliques():
    scopes = np.arange(30_000).reshape(3, -1).T
    tree = DenseTree(np.full(30_000, 2), [scopes])
    assert len(tree.cliques) == 3
    assert DenseCalibration(tree, [np.zeros((1, 2, 2, 2))]).log_z[0] == pytest.approx(30_000 * math.log(2))


def test_a_wide_graph_is_declined():
    with pytest.raises(DeclinedError, match="limit"):
        DenseTree(np.full(40, 2), [np.array(list(itertools.combinations(range(40), 2)))])
