"""`fomaxent plan`."""

import argparse

from fomaxent.cli import common, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    common.add_solve_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.model.planning import plan_base

    output.print_result(plan_base(common.read_base(args), common.build_options(args)), args)
    return 0
