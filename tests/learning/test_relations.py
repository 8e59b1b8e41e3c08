"""Statistics and weights from relational data, against direct counts and sums over all worlds."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

import fomaxent
from fomaxent.cli.main import main
from fomaxent.core.errors import DeclinedError, InputError, IntractableError
from fomaxent.core.world_space import build_counting_problem
from fomaxent.engines.sample.graph import marginals
from fomaxent.grounding.tabulation import ground_factor_graph
from fomaxent.learning import weights
from fomaxent.learning.pseudo_likelihood import PseudoLikelihood
from fomaxent.lowering import lower_base

PEOPLE = "domain Person = 50 including Zoe\npredicate knows(Person, Person), smokes(Person)\n"
DECLARATIONS = "Knows(person, person)\nSmokes(person)\nOld(person)\n"
FIRST = "knows(Ann, Bob)\nknows(Bob, Ann)\nknows(Ann, Cy)\nsmokes(Bob)\n!smokes(Di)\n"
SECOND = "knows(Ann, Eve)\nsmokes(Ann)\nsmokes(Eve)\n"


@pytest.fixture
def learn_files(tmp_path, monkeypatch):
    """Write the files, and learn the first from those of the others that are not in a directory, or from `data`."""
    monkeypatch.chdir(tmp_path)

    def learn(files, data=None, **options):
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)
        template, *others = files
        return fomaxent.learn(template, data or others, **options)

    return learn


@pytest.fixture
def no_exact_engine(monkeypatch):
    def decline(*_):
        raise DeclinedError("")

    monkeypatch.setattr(weights.TrainingWorld, "plan_exact_loss", decline)


@pytest.mark.parametrize(
    ("line", "comment"),
    [
        ("P(smokes(y) | knows(x, y)) = ?", "2 of 4"),
        ("P(smokes(x)) = ?", "3 of 6"),
        ("P(knows(x, y) | x != y) = ?", "4 of 14"),
        ("prop[a, b](knows(b, a) | knows(a, b)) ~= ? +- 0.1", "2 of 4"),
        ("E(count[y](knows(x, y)) | not smokes(x)) = ?", "total 2 over 3"),
        ("P((exists y: knows(x, y) and smokes(y))) = ?", "2 of 6"),
        ("P(smokes(x) | forall y: exists z: knows(y, z) or smokes(y)) = ?", "2 of 2"),
    ],
)
def test_each_file_is_a_world_with_its_own_individuals(learn_files, line, comment):
    learned = learn_files({"t.kb": f"{PEOPLE}smokes(Zoe)\n{line}", "a.db": FIRST, "b.db": SECOND})
    assert learned.text.endswith(f"# {comment}\n") and PEOPLE in learned.text


def test_edge_lists_give_the_counts_of_a_database(learn_files):
    edges, people = "who,whom\nAnn,Bob\nBob,Ann\nAnn,Cy\n", "name,smokes\nDi,no\nAnn,no\nBob,yes\nCy,no\n"
    files = {"t.kb": PEOPLE + "P(knows(y, x) | knows(x, y)) = ?", "w/knows.csv": edges, "w/people.csv": people}
    assert "# 2 of 3" in learn_files(files, "w/knows.csv").text
    files["t.kb"] += "\nP(smokes(y) | knows(x, y)) = ?\nP(knows(x, y)) = ?"
    assert learn_files(files, "w").statistics == learn_files({"t.kb": files["t.kb"], "a.db": FIRST}).statistics
    with pytest.raises(InputError, match="put them in a directory"):
        learn_files(files)
    with pytest.raises(InputError, match=r"no value for smokes\(Cy\)"):
        learn_files(files | {"w/people.csv": people.replace("Cy,no", "Cy,")}, "w")


@pytest.mark.parametrize("seed", range(6))
def test_the_pseudo_likelihood_equals_a_count_for_each_single_change(seed):
    text = """domain D = 3
    domain C = {R, G, B}
    predicate p(D), e(D, D)
    function f(D): C
    forall x: p(x) and e(x, x) -> f(x) != R
    weight 1: e(x, y) and e(y, z) -> e(x, z)
    weight 1: p(x) and exists y: e(x, y) and forall z: e(y, z) -> p(z)
    weight 1: count[y](e(x, y)) >= 2 and f(x) = G
    weight 1: f(x) = f(y) and e(x, y)"""
    graph = ground_factor_graph(build_counting_problem(lower_base(fomaxent.parse(text).base)))
    rng, sizes = np.random.default_rng(seed), graph.cardinalities[: len(graph.entries.open_entries)]
    theta, draws = rng.normal(size=4), rng.integers(sizes[:, None], size=(len(sizes), 20))
    state, expected = draws[:, graph.check_constraints(graph.complete_states(draws)).argmax()], 0
    for variable, size in enumerate(sizes):
        states = np.tile(state[:, None], size)
        states[variable] = range(size)
        states = graph.complete_states(states)
        logs = np.where(graph.check_constraints(states), theta @ graph.count_features(states), -np.inf)
        expected += logsumexp(logs) - logs[state[variable]]
    assert PseudoLikelihood(graph, state).compute_loss(theta)[0] == pytest.approx(expected, rel=1e-10)


def format_world(knows, smokes, old):
    lines = [f"Knows(P{a}, P{b})" for a, b in np.argwhere(knows)]
    for name, values in (("Smokes", smokes), ("Old", old)):
        lines += [f"{'' if value else '!'}{name}(P{index})" for index, value in enumerate(values)]
    return "\n".join(lines)


@pytest.mark.parametrize("dialect", [None, "alchemy"])
def test_exact_weights_maximise_the_sum_over_all_worlds(learn_files, dialect):
    rng = np.random.default_rng(0)
    worlds = [(rng.random((n, n)) < 0.3, rng.random(n) < 0.5, rng.random(n) < 0.5) for n in (5, 7)]
    structure = DECLARATIONS + "7 Old(x) => Smokes(x) // kept\nKnows(x, y) =>\n (Smokes(x) <=> Smokes(y))\n"
    files = {"s.mln": structure} | {f"{n}.db": format_world(*world) for n, world in enumerate(worlds)}
    learned = learn_files(files, target="Smokes", dialect=dialect)

    def compute_loss(theta):
        loss = theta @ theta / 8
        for knows, smokes, old in worlds:
            states = np.array([smokes, *itertools.product([False, True], repeat=len(old))])
            agreements = (knows & (states[:, :, None] == states[:, None])).sum(axis=(1, 2))
            # Alchemy gives each of the two clauses half of the weight.
            scores = theta[0] * (~old | states).sum(axis=1) + theta[1] * agreements / (2 if dialect else 1)
            loss += logsumexp(scores[1:]) - scores[0]
        return loss

    assert learned.method == "exact likelihood" and "// kept" in learned.text
    expected = minimize(compute_loss, np.zeros(2)).x
    np.testing.assert_allclose([weight for _, weight in learned.weights], expected, atol=2e-3)
    Path("out.mln").write_text(learned.text)
    Path("e.db").write_text("Old(Ann)\n!Knows(Ann, Ann)\n")
    model = fomaxent.load("out.mln", "e.db", dialect=dialect).solve()
    assert float(model.query("Smokes(Ann)")) == pytest.approx(expit(expected[0]), abs=1e-3)


@pytest.mark.parametrize(("degree", "method"), [(0.8, "exact likelihood"), (8, "pseudo-likelihood")])
def test_planted_weights_are_recovered(learn_files, degree, method):
    rng, size, planted = np.random.default_rng(1), 1500, [-1.5, 1.2, 0.8 / degree**0.5 / 2]
    knows = np.triu(rng.random((size, size)) < degree / size, 1)
    old, smokes = rng.random((2, size)) < 0.5
    neighbours = [np.flatnonzero(row) for row in knows | knows.T]
    for person, noise in zip(list(range(size)) * 20, rng.logistic(size=20 * size), strict=True):
        smokes[person] = planted @ np.array([1, old[person], smokes[neighbours[person]].sum()]) > noise
    template = "domain 5\nweight ?: Smokes(x)\nweight ?: Old(x) and Smokes(x)\n"
    template += "weight ?: Knows(x, y) and Smokes(x) and Smokes(y)"
    learned = learn_files({"t.kb": template, "a.db": format_world(knows, smokes, old)}, target="Smokes")
    assert learned.method == method
    np.testing.assert_allclose([weight for _, weight in learned.weights], planted, rtol=0.3)
    assert f"weight {learned.weights[0][1]}: Smokes(x)" in learned.text


def test_with_no_evidence_the_lifted_engine_gives_the_exact_likelihood(learn_files):
    rng = np.random.default_rng(0)
    smokes = rng.random(40) < 0.4
    knows = rng.random((40, 40)) < np.where(np.outer(smokes, smokes), 0.22, 0.2)
    lines = ["Smokes(x)", "Knows(x, y)", "Knows(x, y) and Smokes(x) and Smokes(y)"]
    template = "domain 40\npredicate Old(x), Smokes(x), Knows(x, y)\n" + "".join(f"weight ?: {x}\n" for x in lines)
    learned = learn_files({"t.kb": template, "a.db": format_world(knows, smokes, smokes)})
    assert learned.method == "exact likelihood"
    # At the optimum, the expected count is the observed one minus weight / variance.
    count = fomaxent.parse(learned.text).solve().query("E(count[x, y](Knows(x, y)))").value
    assert count == pytest.approx(knows.sum() - learned.weights[1][1] / 4, abs=0.1)


@pytest.mark.usefixtures("no_exact_engine")
def test_one_hot_and_tied_atoms_change_together(learn_files):
    facts = [f"Class(P{n}, {'Red' if n < 30 else 'Blue'})" for n in range(40)]
    facts += [f"Link(P{n}, P{n ^ 1})" for n in range(40)]
    structure = "Class(page, class!)\nLink(page, page)\nLink(x, y) <=> Link(y, x).\n!Link(x, x).\n"
    learned = learn_files({"s.mln": structure + "Class(x, +c)\nLink(x, y)\n", "a.db": "\n".join(facts)})
    found = dict(learned.weights)
    assert found["Class(x, Red)"] - found["Class(x, Blue)"] == pytest.approx(np.log(3), abs=0.03)
    assert 2 * found["Link(x, y)"] == pytest.approx(np.log(20 / 760), abs=0.02)


@pytest.mark.usefixtures("no_exact_engine")
def test_a_weight_that_no_local_change_informs_is_refused(learn_files):
    template = PEOPLE + "forall x: count[y](knows(x, y)) = 2\nweight ?: knows(x, y) and smokes(y)"
    facts = [f"knows(P{n}, P{(n + step) % 5})" for n in range(5) for step in (1, 2)]
    with pytest.raises(IntractableError, match="every local change"):
        learn_files({"t.kb": template, "a.db": "\n".join([*facts, "smokes(P0)"])}, target="knows")


def test_the_command_reports_held_out_scores(learn_files, capsys):
    worlds = {"a.db": "Old(A)\nOld(B)\nSmokes(A)\n", "b.db": "Old(A)\nOld(B)\nOld(C)\nSmokes(A)\nSmokes(B)\nSmokes(C)"}
    weight = learn_files({"s.mln": DECLARATIONS + "Old(x) ^ Smokes(x)", **worlds}, "b.db", target="Smokes").weights[0][
        1
    ]
    assert main(["learn", "s.mln", *worlds, "--target", "Smokes", "--folds", "2", "--json", "-o", "out.mln"]) == 0
    losses = [fold["log_loss"] for fold in json.loads(capsys.readouterr().out)["folds"]]
    assert losses == pytest.approx([-np.log(expit(weight) * expit(-weight)) / 2, np.log(2)], abs=1e-3)


def test_unconverged_held_out_marginals_are_not_scored(learn_files, monkeypatch):
    compute_marginals = marginals.compute_marginals

    def mark_unconverged(*arguments):
        probabilities, errors, is_converged = compute_marginals(*arguments)
        return probabilities, errors, np.zeros_like(is_converged)

    monkeypatch.setattr(marginals, "compute_marginals", mark_unconverged)
    worlds = {"a.db": "Old(A)\nOld(B)\nSmokes(A)\n", "b.db": "Old(A)\nOld(B)\nSmokes(B)\n"}
    with pytest.raises(IntractableError, match="100% of the held-out marginals"):
        learn_files({"s.mln": DECLARATIONS + "Old(x) ^ Smokes(x)", **worlds}, target="Smokes", folds=2)


@pytest.mark.parametrize(
    ("lines", "facts", "options", "cause"),
    [
        ("P(smokes(x)) = ?", "smoke(Ann)", {}, "did you mean `smokes`"),
        ("P(smokes(x)) = ?", "smokes(Ann, Bob)", {}, "is declared as"),
        ("P(smokes(x)) = ?", "?smokes(Ann)", {}, "value of every atom"),
        ("P(smokes(x)) = ?", "smokes(Ann)\n!smokes(Ann)", {}, "both true and false"),
        ("P(smokes(x)) = ?", "knows(Ann, Bob)", {}, "never mentions smokes"),
        ("P(smokes(x)) = ?", FIRST, {"confidence": 0.9}, "does not apply"),
        ("P(smokes(x)) in [?, ?]", FIRST, {}, "no interval"),
        ("forall x, y: knows(x, y) -> knows(y, x)\nP(smokes(x)) = ?", FIRST, {}, "breaks this fact"),
        ("weight ?: smokes(x)\nP(knows(x, y)) = 0.1", FIRST, {}, "beside facts and other weights only"),
        ("weight ?: smokes(x)", FIRST, {"target": "knows"}, "no formula mentions"),
        ("weight ?: smokes(x)", FIRST, {"target": "smokes", "folds": 2}, "whole worlds"),
    ],
)
def test_bad_input_is_named(learn_files, lines, facts, options, cause):
    with pytest.raises(InputError, match=cause):
        learn_files({"t.kb": PEOPLE + lines, "a.db": facts}, **options)


@pytest.mark.parametrize(("output", "cause"), [("w/a.db", "overwrite an input"), ("out.mln", "is a .kb file")])
def test_an_unsuitable_output_is_refused(learn_files, capsys, output, cause):
    learn_files({"t.kb": PEOPLE + "P(smokes(x)) = ?", "w/a.db": FIRST}, "w")
    assert main(["learn", "t.kb", "w", "-o", output]) == 2
    assert cause in capsys.readouterr().err and Path("w/a.db").read_text() == FIRST
