"""`fomaxent sweep`."""

import argparse
from dataclasses import replace

from fomaxent.cli import common, output
from fomaxent.core.options import parse_tolerance


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    add = parser.add_argument
    add("query", metavar="QUERY", help="a query with one number for its answer")
    add("--sizes", nargs="+", default=[], metavar="LIST", help="as in 10,100,1000 or 1..20 or 100..1000:100")
    add("--sort", metavar="SORT", help="whose sizes they are (default: the infinite domains, or else all with a size)")
    add("--tolerances", nargs="+", default=[], metavar="LIST", help="default widths of ~=")
    add("--number", metavar="LINE[:K]", help="vary the number on this line, or its K-th number")
    add("--values", nargs="+", default=[], metavar="LIST", help="the values of that number, as in 0..1:0.1")
    common.add_shared_arguments(parser, "--csv")
    common.add_plot_argument(parser)
    common.add_solve_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.pipeline.sweep import run_sweep
    from fomaxent.pipeline.sweep_grid import SweepGrid

    grid = SweepGrid.parse_axes(args.sizes, args.sort, args.tolerances, args.number, args.values)
    statements, options = common.read_statements(args), replace(common.build_options(args), repair=args.repair)
    result = run_sweep(statements, args.query, grid, options, common.parse_sizes(args), parse_tolerance(args.tolerance))
    output.save_plot(result, args)
    output.print_result(result, args)
    return 0
