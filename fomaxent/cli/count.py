"""`fomaxent count`."""

import argparse

from fomaxent.cli import common, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    parser.add_argument("--exact", action="store_true", help="the integer itself; not with `weight` lines")
    common.add_solve_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.pipeline.solving import count_base_worlds

    result = count_base_worlds(common.read_base(args), common.build_options(args), args.exact)
    if args.json:
        output.print_json(result.to_json())
    else:
        output.print_table((), [("log count", f"{result.log_count:.15g}"), ("engine", result.engine)])
        print(f"count      {result}")
    return 0
