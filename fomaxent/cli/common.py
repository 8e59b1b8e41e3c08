"""The arguments that the commands share, and the options, the base and the model that they give."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fomaxent.cli.output import json_fields
from fomaxent.core.extras import import_extra
from fomaxent.core.files import STANDARD_INPUT
from fomaxent.core.options import AUTO, SOLVERS, Options, parse_size, parse_tolerance
from fomaxent.core.output_files import check_output
from fomaxent.display.canvas import get_image_format
from fomaxent.engines.registry import ENGINES
from fomaxent.io import DIALECTS

if TYPE_CHECKING:
    from fomaxent.language import CheckedBase
    from fomaxent.language.declarations import Sizes
    from fomaxent.language.syntax import Statement
    from fomaxent.model import FittedModel

_SHARED_ARGUMENTS: dict[str, dict[str, Any]] = {
    "--json": {"action": "store_true", "help": "print one JSON object"},
    "--csv": {"action": "store_true", "help": "print a tidy table as CSV"},
    "--dialect": {"choices": DIALECTS, "help": "the tool that an .mln file is for (default: inferred)"},
    "--encoding": {"metavar": "NAME", "help": "of the CSV file, such as cp1252 (default: UTF-8)"},
    "--timeout": {"type": float, "metavar": "SECONDS", "help": "stop after this long"},
    "--scheduler": {"metavar": "ADDRESS", "help": "run chains, sweep points and folds on this Dask cluster"},
    "queries": {"nargs": "*", "metavar": "QUERY", "help": "default: the file's own `?` lines"},
}


def add_shared_arguments(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(name, **_SHARED_ARGUMENTS[name])


def add_base_arguments(parser: argparse.ArgumentParser) -> None:
    """FILE, --json, and the options that change how the base is read."""
    add = parser.add_argument
    add(
        "file",
        metavar="FILE",
        help="a .kb file, or one in another format (.mln, .bif, .uai, ...), or - for standard input",
    )
    add_shared_arguments(parser, "--json")
    add("--size", action="append", default=[], metavar="[SORT=]N", help="a domain's size: a number or `infinite`")
    add("--tolerance", metavar="T", help="the default width of ~=")
    add("--evidence", action="append", default=[], metavar="FILE", help="a .csv table, or a .db or .evid file")
    add("--open", action="append", default=[], metavar="PREDICATE", help="a predicate that .db evidence leaves open")
    add("--closed", action="append", default=[], metavar="PREDICATE", help="one whose unlisted atoms are false")
    add_shared_arguments(parser, "--dialect")


def add_solve_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--engine",
        choices=(AUTO, *ENGINES),
        default=Options.engine,
        help="how to sum over worlds (default: the cheapest)",
    )
    add("--solver", choices=SOLVERS, default=Options.solver, help="how to fit (default: by size)")
    add("--repair", action="store_true", help="if the base is inconsistent, use the nearest consistent numbers")
    add("--seed", type=int, default=Options.seed, help="for sampling (default: %(default)s)")
    add(
        "--precision",
        type=float,
        default=Options.precision,
        help="a sampled answer's half-width (default: %(default)s)",
    )
    add_shared_arguments(parser, "--timeout")
    add("--memory", type=float, default=Options.memory, metavar="GB", help="for sampling (default: %(default)s)")
    add_shared_arguments(parser, "--scheduler")


def add_plot_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--plot FILE`. The path and the matplotlib import are validated before any work starts."""

    def validate_path(path: str) -> str:
        get_image_format(path)
        check_output(path)
        import_extra("matplotlib", "plot")
        return path

    parser.add_argument(
        "--plot", type=validate_path, metavar="FILE", help="also draw the result, as .png, .svg or .pdf"
    )


def build_options(args: argparse.Namespace) -> Options:
    """Return the options for a base from `read_base`, which has applied --repair."""
    names = (field.name for field in dataclasses.fields(Options) if field.name != "repair")
    return Options(**{name: getattr(args, name) for name in names if hasattr(args, name)})


def parse_sizes(args: argparse.Namespace) -> Sizes:
    pairs = (text.rpartition("=") for text in args.size)
    return {sort.strip() or None: parse_size(size) for sort, _, size in pairs}


def read_statements(args: argparse.Namespace) -> Sequence[Statement]:
    from fomaxent.language.printer import format_name
    from fomaxent.pipeline import solving

    file = STANDARD_INPUT if args.file == "-" else args.file
    options = vars(args)
    query_texts = [options[name] for name in ("query", "target") if options.get(name)]
    query_texts += [*options.get("queries", ()), *options.get("candidate", ())]
    query_texts += map(format_name, options.get("predicate", ()))
    query_texts += [f"true | {text}" for text in options.get("observe", ())]
    query_texts += [f"true | {step[1]}" for step in options.get("steps", ())]  # an update's evidence is a condition
    return solving.read_statements(
        file, args.evidence, args.open, parse_sizes(args), query_texts, args.dialect, args.closed
    )


def read_base(args: argparse.Namespace) -> CheckedBase:
    """Return the checked base; under --repair the repaired one, and then report what moved."""
    from fomaxent.language import check_statements
    from fomaxent.pipeline.solving import apply_repair

    base = check_statements(read_statements(args), parse_sizes(args), parse_tolerance(args.tolerance))
    options = dataclasses.replace(build_options(args), repair=True) if getattr(args, "repair", False) else Options()
    base, _, repair = apply_repair(base, options)
    if repair is not None and args.json:
        json_fields.set({"repair": repair.to_json()})
    elif repair is not None:
        print(f"note: {repair}", file=sys.stderr)
    return base


def fit_model(args: argparse.Namespace) -> FittedModel:
    from fomaxent.pipeline.solving import solve_base

    options = build_options(args)
    return solve_base(read_base(args), options)
