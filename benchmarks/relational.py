"""Relational bases at real size: Markov logic data, triangle statistics, a grid of weights, and facts from CSV."""

import argparse
import csv
import gzip
import math
import tempfile
import time
from pathlib import Path

import numpy as np

import fomaxent
from benchmarks.harness import format_goals, format_table, measure_call, write_page
from fomaxent.core.world_space import build_counting_problem
from fomaxent.engines.sample.graph.kernel import GraphKernel
from fomaxent.engines.sample.graph.polynomial import Polynomial
from fomaxent.fitting.fit import build_prior
from fomaxent.grounding.tabulation import ground_factor_graph
from fomaxent.lowering import lower_base

TIMEOUT = 300
ALCHEMY_SECONDS = 70
TRIANGLES = """domain Person = {} including Ann, Bob, Cat
    forall x, y: friends(x, y) -> friends(y, x)
    forall x: not friends(x, x)
    P(friends(x, y) | x != y) = {}
    P(friends(x, z) | friends(x, y) and friends(y, z) and x != z) = {}
    ? friends(Ann, Cat) | friends(Ann, Bob) and friends(Bob, Cat)
    ? friends(Ann, Cat) | friends(Ann, Bob) and not friends(Bob, Cat)"""
GRID = """domain Line = 1000
    predicate up(Line, Line), step(Line, Line)
    closed step
    weight 0.5: step(x, y) and (up(x, z) <-> up(y, z))
    weight 0.5: step(x, y) and (up(z, x) <-> up(z, y))
    weight 0.1: up(x, y)"""
FRIENDS = "domain Person = {}\npredicate friends(Person, Person), smokes(Person)\nclosed friends\nweight 0.1: {}\n"
PAIRS, PATHS = "friends(x, y) and smokes(x) -> smokes(y)", "friends(x, y) and friends(y, z) and smokes(x) -> smokes(z)"


def read_reference(path: Path) -> dict[str, float]:
    with path.open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t")
        return {row["atom"].replace(",", ", "): float(row["probability"]) for row in rows}


def load_uw_cse(data: Path, is_piece: bool) -> fomaxent.KnowledgeBase:
    directory = data / "uw-cse"
    evidence = [directory / "evidence.db", *[directory / "piece.db"] * is_piece]
    return fomaxent.load(directory / "prog.mln", evidence, closed_world=["advisedBy"] * is_piece)


def run_uw_cse(data: Path, is_piece: bool) -> tuple[str, bool]:
    expected = read_reference(data / "uw-cse" / ("piece.tsv" if is_piece else "reference.tsv"))
    rows = [row for row in load_uw_cse(data, is_piece).solve().marginals("advisedBy").rows if row.interval]
    errors = [abs(row.probability - expected[row.variable]) for row in rows]
    covered = np.mean([row.interval[0] <= expected[row.variable] <= row.interval[1] for row in rows])
    is_accurate = len(rows) >= 0.995 * len(expected) and np.mean(errors) <= 0.003 and max(errors) <= 0.05
    return (
        f"{len(rows):,} of {len(expected):,} rows answered; mean error {np.mean(errors):.1g}, "
        f"largest {max(errors):.1g}; {covered:.1%} of the intervals cover"
    ), covered >= 0.9 if is_piece else is_accurate


def unpack_cora(data: Path, directory: Path) -> fomaxent.KnowledgeBase:
    (directory / "cora.db").write_bytes(gzip.decompress((data / "cora" / "evidence.db.gz").read_bytes()))
    return fomaxent.load(data / "cora" / "prog.mln", directory / "cora.db", ["category"])


def run_cora(data: Path, directory: Path) -> tuple[str, bool]:
    rows = unpack_cora(data, directory).solve().marginals("category").rows
    answered, exact = sum(row.status == "ok" for row in rows), sum(row.exact for row in rows)
    return f"{answered:,} of {len(rows):,} rows answered, {exact:,} of them exactly", answered == len(rows)


def run_triangles(size: int, density: float, rate: float) -> tuple[str, bool]:
    answers = fomaxent.parse(TRIANGLES.format(size, density, rate)).solve(timeout=TIMEOUT).answers()
    return "; ".join(map(str, answers)), all(answer.status == "ok" for answer in answers)


def run_grid(sweeps: int) -> tuple[str, bool]:
    steps = "".join(f'\nstep("L{index}", "L{index + 1}")' for index in range(999))
    problem = lower_base(fomaxent.parse(GRID + steps).base)
    job = build_counting_problem(problem)
    theta = build_prior(job, problem).astype(float)
    kernel = GraphKernel(Polynomial(ground_factor_graph(job)), theta, None)
    rng, shape = np.random.default_rng(0), (len(kernel.sizes), kernel.chain_count)
    chains = kernel.initialize_chains(rng.integers(2, size=shape), theta, rng)
    start = time.process_time()
    kernel.run_sweeps(chains, sweeps)
    rate = sweeps * np.prod(shape) / (time.process_time() - start)
    return f"{rate / 1e6:.0f} million updates a second, over {sweeps} sweeps of {shape[1]} chains", rate >= 25e6


def write_friends(directory: Path, size: int, row_count: int, formula: str) -> None:
    pairs = np.random.default_rng(0).integers(size, size=(row_count, 2)).tolist()
    (directory / "friends.csv").write_text("Person,Person\n" + "".join(f"P{a},P{b}\n" for a, b in pairs))
    (directory / "friends.kb").write_text(FRIENDS.format(size, formula))


def ground_friends(directory: Path) -> tuple[str, bool]:
    base = fomaxent.load(directory / "friends.kb", directory / "friends.csv").base
    graph = ground_factor_graph(build_counting_problem(lower_base(base)))
    return f"{sum(group.multiplicities.sum() for group in graph.factors):,.0f} groundings", True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a directory with uw-cse/ and cora/, as Tuffy distributes them")
    data, rows, goals = parser.parse_args().data, [], {}

    def add_row(name: str, goal: str, *call: object, seconds: float = TIMEOUT, megabytes: float = math.inf) -> None:
        """The call returns its result as text, and whether that meets the part of `goal` that is not a resource."""
        run = measure_call(*call, timeout=TIMEOUT)
        rows.append(
            (name, run.value[0], run.seconds, run.megabytes) if run else (name, f"over {TIMEOUT} s", None, None)
        )
        goals[f"{name}: {goal}"] = bool(run and run.value[1] and run.seconds <= seconds and run.megabytes <= megabytes)
        print(rows[-1], flush=True)

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if data:
            goal = "99.5% answered, mean error 0.003, none over 0.05, in a fifth of Alchemy's time"
            add_row("UW-CSE, against a long run", goal, run_uw_cse, data, False, seconds=ALCHEMY_SECONDS / 5)
            goals["UW-CSE: a tenth of Alchemy's time"] = (rows[-1][2] or TIMEOUT) <= ALCHEMY_SECONDS / 10
            add_row("three rows of UW-CSE, against exact values", "90% cover", run_uw_cse, data, True)
            add_row("Cora", "all rows in 30 s and 2 GB", run_cora, data, directory, seconds=30, megabytes=2000)
        for size, density, rate, seconds in ((100, 0.2, 0.17, 10), (1000, 0.05, 0.04, 60)):
            label = f"density {density} and transitivity {rate} on {size:,}"
            add_row(label, f"{seconds} s", run_triangles, size, density, rate, seconds=seconds)
        add_row("a 1,000 by 1,000 grid of weights", "25 million updates a second", run_grid, 20)
        for kind, formula, row_count in (("paths", PATHS, 10**5), ("pairs", PAIRS, 10**6)):
            write_friends(directory, 10**4, row_count, formula)
            label = f"{kind} in a CSV file of {row_count:,} rows"
            add_row(label, "2 s and 500 MB", ground_friends, directory, seconds=2, megabytes=500)
    write_page(
        "relational",
        "Relational bases at real size",
        "Each row is one run in a fresh process, from the files to the result, at the default precision of ±0.01. CPU "
        "time includes the worker processes. The grid's rate counts the sweeps alone. The "
        "last two rows end at the factor graph. The first three need `--data`; their reference values come from eight "
        "Gibbs chains of 25,000 sweeps, and from an exact recursion.",
        format_table(["Base", "Result", "CPU s", "Peak MB"], rows),
        "Alchemy 2's MC-SAT, as recorded in January 2027 on the same kind of machine and not run here, takes 66 to "
        "73 s for 1,000 steps on UW-CSE, with a mean error of 0.04 and a largest one of 0.95.",
        format_goals(goals),
        packages=("scipy",),
    )


if __name__ == "__main__":
    main()
