"""The chain's stationary law, and the annealer's weights, against sums over all worlds."""

import itertools

import numpy as np
import pytest

import fomaxent
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import TRUE
from fomaxent.core.world_space import build_counting_problem
from fomaxent.engines.sample.circuit.moves import (
    BarkerMove,
    ConfigurationalBiasMove,
    IndependenceMove,
    SwapMove,
)
from fomaxent.engines.sample.circuit.state_space import CircuitStateSpace
from fomaxent.fitting.fit import build_prior
from fomaxent.grounding import sat
from fomaxent.lowering import lower_base
from tests.reference import KINDS, NaiveSpace, WorldArray, generate_problem

PARTITIONS = """domain 6
    forall x: same(x, x)
    forall x, y: same(x, y) -> same(y, x)
    forall x, y, z: same(x, y) and same(y, z) -> same(x, z)
    weight 1: same(x, y)"""
BIJECTIONS = "domain D = 5\nfunction f(D): D\nforall y: exists! x: f(x) = y\nweight 1: f(f(x)) = x"
ONE_PER_ROW = (
    "domain 3\nforall x: count[y](r(x, y)) = 1\nforall y: exists x: r(x, y) or p(y)\nweight 1: r(x, x) and p(x)"
)
HEAVY = "domain 2\nweight 9: r(x, y) -> p(y) and r(y, x)\nweight 1: p(x)"
RULES = "a -> b or c\nb <-> (d or e)\nc and d -> not f\nweight 1: a and f\nweight 1: e <-> c"


def build_sampler(text):
    problem = lower_base(fomaxent.parse(text).base)
    job = build_counting_problem(problem)
    return CircuitStateSpace(job, (0,), build_prior(job, problem).astype(float))


def exceeds_float_range(sampler):
    """The generator makes some sums of 1e20, which the sampler must decline."""
    try:
        return not sampler.kernel
    except DeclinedError as error:
        assert "2^53" in error.message
        return True


def list_states(sampler):
    """The possible states and their features."""
    network = sampler.kernel.circuit
    states = np.array(list(itertools.product(*map(range, network.sizes))), network.value_type).T
    totals = network.evaluate_counts(states)
    return states[:, totals[-1] == 0], totals[:-1, totals[-1] == 0]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (PARTITIONS, BarkerMove),
        (PARTITIONS, ConfigurationalBiasMove),
        (BIJECTIONS, SwapMove),
        (BIJECTIONS, ConfigurationalBiasMove),
        (BIJECTIONS, IndependenceMove),
        (ONE_PER_ROW, SwapMove),
        (ONE_PER_ROW, ConfigurationalBiasMove),
        (HEAVY, BarkerMove),
        (RULES, BarkerMove),
        (RULES, IndependenceMove),
        (RULES, ConfigurationalBiasMove),
    ],
)
def test_each_kind_of_move_keeps_the_exact_law(text, kind):
    sampler, rng, size = build_sampler(text), np.random.default_rng(1), 32768
    kernel = sampler.kernel
    states, features = list_states(sampler)
    theta = rng.uniform(-0.5, 0.5, len(features))
    law = np.exp(theta @ features)
    law /= law.sum()
    start = states[:, rng.choice(len(law), size, p=law)]
    chains = kernel.initialize_chains(start, theta, rng)
    kernel.moves = [move for move in kernel.moves if type(move) is kind]
    for move in kernel.moves:
        move.probability = 1
    kernel.run_sweeps(chains, 3)
    values = chains.get_states()
    assert (values != start).any(axis=0).mean() > 0.1
    np.testing.assert_array_equal(kernel.circuit.compute_totals(chains.table), kernel.circuit.evaluate_counts(values))
    code = np.cumprod([1, *kernel.circuit.sizes[:0:-1]])[::-1]
    assert np.isin(code @ values, code @ states).all()
    seen = np.bincount(np.searchsorted(code @ states, code @ values), minlength=len(law))
    chi_square = ((seen - size * law) ** 2 / (size * law)).sum()
    assert chi_square < len(law) + 5 * np.sqrt(2 * len(law))


@pytest.mark.parametrize("text", [BIJECTIONS, ONE_PER_ROW, RULES])
def test_annealing_weights_sum_to_the_total_weight(text):
    sampler = build_sampler(text)
    states, features = list_states(sampler)
    kernel, theta = sampler.kernel, np.full(len(features), 0.4)
    references = np.array(
        [kernel.estimate_reference(states), kernel.estimate_reference(states[:, : states.shape[1] // 2])]
    )
    total = sum(np.exp(kernel.run_ais(theta, references, k, 32, (k,)).log_weights).sum() for k in range(2))
    assert total / kernel.chain_count == pytest.approx(np.exp(theta @ features).sum(), rel=0.25)


@pytest.mark.parametrize("kind", KINDS)
def test_chains_reach_the_naive_means(kind):
    checked = 0
    for seed in range(6):
        job = generate_problem(kind, seed)
        sampler, space = CircuitStateSpace(job, (seed,), np.zeros(len(job.features))), NaiveSpace(job)
        assert (sat.find_model(sampler.grounding, TRUE) is None) == (not len(space.features))
        if not len(space.features) or exceeds_float_range(sampler):
            continue
        rng = np.random.default_rng(seed)
        theta = rng.uniform(-0.3, 0.3, len(job.features))
        batch = sampler.kernel.run_chains(theta, sampler.starts, 32, (seed,))
        means = batch.features.mean(axis=1)
        truth = np.exp(space.compute_moments(theta.astype(np.longdouble)).log_means)
        assert (np.abs(means.mean(axis=1) - truth) <= 5 * means.std(axis=1) / means.shape[1] ** 0.5 + 2e-3).all(), job
        worlds = WorldArray.from_list(job.vocabulary, sampler.decode_worlds(batch.worlds[:, -1, :20], rng))
        assert all(worlds.evaluate_formula(fact).all() for fact in job.facts)
        for feature, counted in zip(job.features, batch.features[:, -1, :20], strict=True):
            np.testing.assert_array_equal(worlds.evaluate_count(feature), counted)
        checked += 1
    assert checked >= 2
