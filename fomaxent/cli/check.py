"""`fomaxent check`."""

import argparse

from fomaxent.cli import common, output
from fomaxent.core.errors import InconsistentError, InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    common.add_solve_arguments(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="with --repair: write the repaired base here")


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.analysis.check import check_base

    if args.output is not None and not args.repair:
        raise InputError("-o writes the repaired base, so it needs --repair")
    options, base = common.build_options(args), common.read_base(args)
    output.check_output_path(args, base.statements, args.file, *args.evidence)
    verdict = check_base(base, options)
    if args.output is not None and verdict.consistent:
        from fomaxent.io.export import format_base

        output.write_output(args, format_base(base))
    output.print_result(verdict, args)
    return 0 if verdict.consistent else InconsistentError.exit_status
