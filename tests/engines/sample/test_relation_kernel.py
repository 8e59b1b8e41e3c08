"""The sampler on bit-set relations, against the naive reference and a plain Gibbs sampler."""

import itertools

import numpy as np
import pytest
from scipy.special import expit

import fomaxent
from fomaxent.core.errors import DeclinedError, IntractableError
from fomaxent.core.world_space import build_counting_problem
from fomaxent.engines.sample import selection
from fomaxent.engines.sample.relation.bit_relations import BitRelations
from fomaxent.engines.sample.relation.state_space import RelationStateSpace
from fomaxent.lowering import lower_base
from tests.reference import WorldArray

SYMMETRIC = "forall x, y: r(x, y) -> r(y, x)\nforall x: not r(x, x)\n"
ATOMS = ["p({0})", "q({0})", "r({0}, {1})", "r({0}, {1})", "s({0}, {1})", "{0} = {1}", "{0} = Ann"]


@pytest.fixture
def only_relations(monkeypatch):
    monkeypatch.setattr(selection, "MAX_QUICK_STEPS", -1)
    monkeypatch.setattr(selection, "MAX_STEPS", -1)


def build_sampler(text):
    return RelationStateSpace(build_counting_problem(lower_base(fomaxent.parse(text).base)), (0,), 10**8)


def generate_formula(rng, depth):
    if not depth:
        return rng.choice(ATOMS).format(*rng.choice(list("xyz"), 2))
    left, right = generate_formula(rng, depth - 1), generate_formula(rng, rng.integers(depth))
    return f"({rng.choice(['', 'not '])}({left}) {rng.choice(['and', 'or', '<->'])} ({right}))"


@pytest.mark.parametrize("seed", range(12))
def test_counts_and_their_changes_are_those_of_the_naive_reference(seed):
    rng, size = np.random.default_rng(seed), 5
    lines = [f"weight 1: {generate_formula(rng, 3)}" for _ in range(3)]
    lines += ["weight 1: r(x, y) and s(z, y) and p(z) and q(x)", "weight 1: r(Ann, x) and r(x, y)"]
    header = f"domain D = {size} including Ann\npredicate p(D), q(D), r(D, D), s(D, D)\n"
    sampler = build_sampler(header + SYMMETRIC * (seed % 2) + "\n".join(lines))
    kernel, job = sampler.kernel, sampler.job

    def count_naively(worlds):
        return np.array([WorldArray.from_list(job.vocabulary, worlds).evaluate_count(count) for count in job.features])

    chains = kernel.initialize_chains(sampler.starts, np.zeros(len(job.features)), rng)
    for _ in range(2):
        np.testing.assert_array_equal(
            kernel.compute_totals(chains)[:-1], count_naively(sampler.decode_worlds(chains.get_states(), rng))
        )
        kernel.run_sweeps(chains)
    for block in kernel.moves:
        atom = tuple(rng.choice(np.argwhere(block.is_open)))
        worlds = [chains.relations.decode_world(1) for _ in range(2)]
        for world, value in zip(worlds, (False, True), strict=True):
            index = atom * (world[block.name].ndim // len(atom))
            world[block.name][index] = world[block.name][index[:: -1 if block.name in kernel.symmetric else 1]] = value
        terms = chains.relations.evaluate_terms(block.terms, np.array([size + atom[0]]), np.array([size + atom[-1]]))
        np.testing.assert_array_equal(terms[:, 0] @ block.coefficients, np.diff(count_naively(worlds))[:, 0])


@pytest.mark.parametrize(
    "text",
    [
        f"domain 4\n{SYMMETRIC}weight 0.2: r(x, y) and r(y, z) -> r(x, z)\nweight -0.3: r(x, y) and p(x) and p(y)",
        "domain 3 including Ann\nnot r(Ann, Ann)\nweight 0.4: r(x, y) and r(y, z) -> r(z, x)\nweight -0.5: r(x, y)",
    ],
)
def test_a_sweep_keeps_the_exact_law(text):
    sampler, rng, size = build_sampler(text), np.random.default_rng(1), 20_000
    kernel, theta = sampler.kernel, np.array([0.3, -0.4])
    atoms = [(block.name, tuple(atom)) for block in kernel.moves for atom in np.argwhere(block.is_open)]
    worlds = []
    for values in itertools.product((False, True), repeat=len(atoms)):
        world = sampler.decode_worlds(sampler.starts[:, :1], rng)[0]
        for (name, atom), value in zip(atoms, values, strict=True):
            index = atom * (world[name].ndim // len(atom))
            world[name][index] = world[name][index[:: -1 if name in kernel.symmetric else 1]] = value
        worlds.append(world)
    reference = WorldArray.from_list(sampler.job.vocabulary, worlds)
    law = np.exp(theta @ [reference.evaluate_count(count) for count in sampler.job.features])
    law /= law.sum()
    states = np.column_stack(list(map(BitRelations.encode_world, worlds)))
    start = states[:, rng.choice(len(law), size, p=law)]
    for block in kernel.moves:
        block.proposal_density = 0.3
    chains = kernel.initialize_chains(start, theta, rng)
    kernel.run_sweeps(chains, 4)
    assert (chains.get_states() != start).any(axis=0).mean() > 0.8
    numbers = {state.tobytes(): number for number, state in enumerate(states.T)}
    seen = np.bincount([numbers[state.tobytes()] for state in chains.get_states().T], minlength=len(law))
    assert ((seen - size * law) ** 2 / (size * law)).sum() < len(law) + 5 * np.sqrt(2 * len(law))


def test_rows_of_several_words_are_counted():
    sampler, rng = build_sampler("domain 130\nweight 1: r(x, y) and r(y, z) and not r(z, x)"), np.random.default_rng(0)
    chains = sampler.kernel.initialize_chains(sampler.starts[:, :2], np.array([-0.01]), rng)
    sampler.kernel.compute_totals(chains)  # which caches the degrees and the transposes that the sweep must update
    sampler.kernel.run_sweeps(chains)
    matrices = [world["r"].astype(float) for world in sampler.decode_worlds(chains.get_states(), rng)]
    assert sampler.kernel.compute_totals(chains)[0].tolist() == [(r @ r * (1 - r.T)).sum() for r in matrices]


def run_plain_gibbs(size, edge_weight, path_weight, triangle_weight, sweeps, rng):
    """Adjacency matrices of 200 chains, under weights for each edge, each path of two edges and each triangle."""
    graphs = np.zeros((size, size, 200))
    for i, j in itertools.combinations(range(size), 2):
        graphs[i, j] = graphs[j, i] = rng.random(200) < 0.3
    for _, (i, j) in itertools.product(range(sweeps), list(itertools.combinations(range(size), 2))):
        paths = graphs[i].sum(axis=0) + graphs[j].sum(axis=0) - 2 * graphs[i, j]
        log_odds = edge_weight + path_weight * paths + triangle_weight * (graphs[i] * graphs[j]).sum(axis=0)
        graphs[i, j] = graphs[j, i] = rng.random(200) < expit(log_odds)
    return graphs


def test_answers_that_no_line_states_are_those_of_a_plain_sampler(only_relations):
    model = fomaxent.parse(f"""domain 20 including Ann, Bob, Cat
        {SYMMETRIC}
        P(r(x, y) | x != y) = 0.3
        P(r(x, z) | r(x, y) and r(y, z) and x != z) = 0.24
    """).solve(engine="sample")
    # The optimum has one multiplier for the edges, and one for 3 · triangles - 0.24 · paths. Fit both by Newton steps.
    rng, weights = np.random.default_rng(0), np.array([-0.5, -0.1])
    for _ in range(6):
        graphs = run_plain_gibbs(20, weights[0], -0.24 * weights[1], 3 * weights[1], 8, rng)
        degrees = graphs.sum(axis=0)
        paths, triangles = (
            (degrees * (degrees - 1)).sum(axis=0) / 2,
            np.einsum("ijc,jkc,kic->c", graphs, graphs, graphs) / 6,
        )
        residuals = np.array([degrees.sum(axis=0) / 2 - 0.3 * 190, 3 * triangles - 0.24 * paths])
        weights -= np.linalg.solve(np.cov(residuals), residuals.mean(axis=1))
    expected = {
        "r(Ann, Cat) | r(Ann, Bob)": paths.mean() / (18 * degrees.sum(axis=0).mean() / 2),
        "r(Ann, Cat) | not r(Ann, Bob) and not r(Bob, Cat)": np.einsum(
            "ijc,jkc,kic->", *[(1 - graphs) * (1 - np.eye(20))[..., None]] * 2, graphs
        )
        / ((19 - degrees) * (18 - degrees)).sum(),
        "count[y](r(Ann, y)) <= 5": (degrees <= 5).mean(),
    }
    for query, value in expected.items():
        assert model.query(query).value == pytest.approx(value, abs=0.025 if "count" in query else 0.008)


@pytest.mark.parametrize(("size", "rate"), [(100, 0.12), (40, 0.6)])
def test_statistics_that_only_a_mixture_meets_are_reported(only_relations, size, rate):
    base = fomaxent.parse(f"""domain {size}
        {SYMMETRIC}
        P(r(x, y) | x != y) = 0.2
        P(r(x, z) | r(x, y) and r(y, z) and x != z) = {rate}
    """)
    with pytest.raises(IntractableError, match="degenerate mixture"):
        base.solve(engine="sample")


def test_of_two_phases_under_given_weights_the_heavier_is_sampled(only_relations):
    text = f"domain 30 including Ann, Bob\n{SYMMETRIC}weight -2: r(x, y)\nweight {{}}: r(x, y) and r(y, z) and r(x, z)"
    dense, sparse = (fomaxent.parse(text.format(w)).solve(engine="sample").query("r(Ann, Bob)") for w in (0.12, 0.04))
    assert (dense.value, sparse.value) == pytest.approx((1, 0.018), abs=0.005)


@pytest.mark.parametrize(
    "line", ["forall x, y: r(x, y) -> p(x)", "weight 1: exists y: r(x, y)", "weight 1: t(x, y, z)"]
)
def test_other_statements_are_declined(line):
    with pytest.raises(DeclinedError):
        build_sampler(f"domain 4\nweight 1: r(x, y) and r(y, z)\n{line}")
