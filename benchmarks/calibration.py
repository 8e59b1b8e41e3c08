"""How often the sampler's 95% intervals hold the exact answer."""

import argparse
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fomaxent
from benchmarks.harness import format_goals, format_table, write_page
from benchmarks.relational import load_uw_cse, read_reference
from fomaxent.core.answer import Answer
from fomaxent.core.errors import InconsistentError, IntractableError
from fomaxent.core.options import Options
from fomaxent.core.parallel import open_pool
from fomaxent.core.world_space import build_counting_problem
from fomaxent.engines.compile.dense import FactorGraphTree
from fomaxent.engines.sample.graph.marginals import compute_marginals
from fomaxent.fitting.fit import build_prior
from fomaxent.grounding.tabulation import ground_factor_graph
from fomaxent.lowering import lower_base
from tests.reference.bases import BASE_KINDS, generate_base

GOAL = 0.93
RANDOM = "generated bases"
BASES = {
    "islands: partitions of 7, with a statistic": """
        domain R = 7 including Ann, Bob, Cat
        predicate same(R, R)
        forall x: same(x, x)
        forall x, y: same(x, y) -> same(y, x)
        forall x, y, z: same(x, y) and same(y, z) -> same(x, z)
        P(same(Ann, x)) = 0.45
        ? same(Bob, Cat)
        ? count[y](same(Bob, y)) = 1
        ? same(Bob, Cat) | same(Ann, Bob)""",
    "islands: one-to-one functions on 8, with a belief": """
        domain G = 8 including Ann, Bob
        function hat(G): G
        forall y: exists! x: hat(x) = y
        P(hat(Ann) = Ann) = 0.4
        ? forall x: hat(x) != x
        ? hat(Bob) = Bob""",
    "islands: one world far from 2^30 others": """
        domain D = 30 including Ann
        predicate p(D), q(D), all
        all -> forall x: p(x) and q(x)
        not all -> forall x: not q(x)
        weight 0.7: q(x)
        ? all
        ? p(Ann)""",
    "islands: 3 or 17 of 20, with a statistic": """
        domain D = 20 including Ann, Bob
        predicate p(D), q(D)
        count[x](p(x)) = 3 or count[x](p(x)) = 17
        P(q(x) | p(x)) = 0.7
        ? p(Ann)
        ? q(Bob) | p(Ann)""",
    "two phases: weights on 30": """
        domain D = 30 including Ann, Bob
        predicate up(D)
        weight 0.06: up(x) <-> up(y)
        weight 0.03: up(x)
        ? up(Ann)
        ? up(Ann) and up(Bob)""",
    "two phases: statistics on 24": """
        domain D = 24 including Ann, Bob
        predicate up(D)
        P(up(x)) = 0.3
        P(up(y) | up(x)) = 0.85
        ? prop[x](up(x)) >= 0.5
        ? forall x: not up(x)
        ? up(Bob) | not up(Ann)""",
    "frozen phase: two predicates that agree on 20": """
        domain D = 20 including Ann
        weight 14: forall x: a(x) <-> b(x)
        ? forall x: a(x) <-> b(x)
        ? b(Ann) | a(Ann)""",
    "smokers and friends on 12": """
        domain D = 12 including Ann, Bob
        predicate smokes(D), friends(D, D)
        P(smokes(x)) = 0.3
        P(friends(x, y)) = 0.2
        P(smokes(y) | smokes(x) and friends(x, y)) = 0.5
        ? smokes(Bob) | smokes(Ann)
        ? E(count[y](friends(Ann, y)) | smokes(Ann))""",
    "rare evidence, after a fit": """
        domain D = 12
        predicate ill, sign(D)
        P(ill) = 0.1
        P(sign(x) | ill) = 0.4
        P(sign(x) | not ill) = 0.3
        ? ill | count[x](sign(x)) >= 10
        ? ill | forall x: not sign(x)""",
}

# Bases whose marginals are sampled on the factor graph, and compared with those of its junction tree.
GRAPHS = {
    "marginals: competing atoms, and a clause of two": """
        domain D = {A, B, C, D, E}
        weight -4: r(x, y) and r(x, z) and y != z
        weight 2: r(x, y)
        weight 8: r(A, B) or r(B, A)
        weight -1: r(x, x)""",
    "marginals: a frozen phase and its neighbours": """
        domain D = 12
        weight 0.6: up(x) <-> up(y)
        weight 0.05: up(x)
        weight 0.2: up(x) and near(x)
        weight 0.5: near(x) and far(x)
        weight 0.5: far(x) and farther(x)""",
}
PIECE = "marginals: three rows of UW-CSE"


class CalibrationRun(NamedTuple):
    family: str
    refused: bool
    misses: list[float]  # each sampled answer's error, over the distance to the end of its interval on that side


def get_entries(answer: Answer) -> Mapping[str, Answer]:
    return answer.details or {"": answer}


def compute_exact_answers(text: str) -> list[dict[str, float | None]] | None:
    """None for an inconsistent base."""
    base = fomaxent.parse(text)
    try:
        model = base.solve()
    except InconsistentError:
        return None
    answers = [model.query(query.text) for query in base.base.queries]
    assert all(answer.exact for answer in answers)
    return [{label: entry.value for label, entry in get_entries(answer).items()} for answer in answers]


def run_case(family: str, text: str, seed: int) -> CalibrationRun:
    """A wrong verdict, or a wrong answer that is given as proven, is an error here."""
    base, truths = fomaxent.parse(text), compute_exact_answers(text)
    try:
        model = base.solve(engine="sample", seed=seed)
        answers = [model.query(query.text) for query in base.base.queries]
    except InconsistentError:
        assert truths is None, text
        return CalibrationRun(family, False, [])
    except IntractableError:
        return CalibrationRun(family, True, [])
    assert truths is not None, text
    misses = []
    pairs = zip(truths, map(get_entries, answers), strict=True)
    for truth, entry in ((known.get(label, 0.0), entry) for known, found in pairs for label, entry in found.items()):
        assert (truth is None) == (entry.value is None), text
        if truth is not None and entry.value is not None and entry.interval is not None:
            low, high = entry.interval
            room = high - entry.value if truth > entry.value else entry.value - low
            assert low < high or abs(truth - entry.value) < 1e-9, text
            if low < high:
                misses.append(abs(truth - entry.value) / (room + 1e-12))
    return CalibrationRun(family, False, misses)


def run_graph_case(family: str, data: Path | None, seed: int) -> CalibrationRun:
    """An unconverged row has no interval, and is not counted."""
    if data is not None:
        expected = read_reference(data / "uw-cse" / "piece.tsv")
        rows = load_uw_cse(data, is_piece=True).solve(seed=seed).marginals("advisedBy").rows
        found = [
            (row.probability - expected[row.variable], *row.interval, row.probability) for row in rows if row.interval
        ]
        return CalibrationRun(family, False, [abs(error) / max(p - low, high - p) for error, low, high, p in found])
    problem = lower_base(fomaxent.parse(GRAPHS[family]).base)
    job = build_counting_problem(problem)
    graph, theta = ground_factor_graph(job), build_prior(job, problem).astype(float)
    truths = np.exp(FactorGraphTree(graph).calibrate(theta).compute_log_marginals())
    values, half_widths, is_converged = compute_marginals(graph, theta, Options(engine="sample", seed=seed))
    return CalibrationRun(family, False, (abs(values - truths) / half_widths)[1::2][is_converged[1::2]].tolist())


def generate_cases(seeds: int, generated: int) -> Iterator[tuple[str, str, int]]:
    for seed, kind in zip(range(generated), itertools.cycle(BASE_KINDS)):
        yield RANDOM, generate_base(kind, seed, style="everyday"), seed
    for (family, text), seed in itertools.product(BASES.items(), range(seeds)):
        yield family, text, seed


def summarize_runs(name: str, runs: list[CalibrationRun]) -> tuple[object, ...]:
    misses = [miss for one in runs for miss in one.misses]
    covered = f"{sum(miss <= 1 for miss in misses) / len(misses):.1%}" if misses else None
    return name, len(runs), sum(one.refused for one in runs), len(misses), covered, max(misses, default=None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="runs of each written base")
    parser.add_argument("--generated", type=int, default=100, help="generated bases, run once each")
    parser.add_argument("--data", type=Path, help="a directory with uw-cse/, for a piece of real data")
    args = parser.parse_args()
    with open_pool(Options()) as pool:
        runs = list(pool.map(run_case, *zip(*generate_cases(args.seeds, args.generated), strict=True)))
        cases = [*((family, None) for family in GRAPHS), *[(PIECE, args.data)] * bool(args.data)]
        seeded = [(*case, seed) for case in cases for seed in range(args.seeds)]
        runs += pool.map(run_graph_case, *zip(*seeded, strict=True))
    families = dict.fromkeys(one.family for one in runs)
    rows = [summarize_runs(family, [one for one in runs if one.family == family]) for family in families]
    goals = {}
    for kind, is_marginal in (("queries", False), ("marginals", True)):  # pooled, the many rows would hide the queries
        misses = [miss for one in runs if one.family.startswith("marginals") == is_marginal for miss in one.misses]
        covered = sum(miss <= 1 for miss in misses) / len(misses)
        goals[f"{GOAL:.0%} of the intervals of {kind} cover; {covered:.1%} do"] = covered >= GOAL
    write_page(
        "calibration",
        "Calibration of sampled intervals",
        "Each run fits a base with `--engine sample` at the default precision, with a seed of its own, and answers its "
        "queries. An exact engine gives the true values. Answers that the sampler proves are checked and not counted. "
        "The worst error is in half-widths of its interval, so 1 is the edge. The last families are rows of "
        "`marginals`, sampled on the factor graph; a row that is marked as unconverged is not counted.",
        format_table(
            ["Bases", "Runs", "Refused", "Intervals", "Covering", "Worst error"], [*rows, summarize_runs("all", runs)]
        ),
        format_goals(goals),
        packages=("scipy", "python-sat"),
    )
    return int(not all(goals.values()))


if __name__ == "__main__":
    raise SystemExit(main())
