"""`fomaxent ask`."""

import argparse

from fomaxent.cli import common, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    add = parser.add_argument
    add("target", nargs="?", metavar="TARGET", help="the formula or term to learn about (default: the whole world)")
    add(
        "--candidate",
        action="append",
        default=[],
        metavar="QUESTION",
        help="a formula or term that could be asked, which may have free variables (default: every atom and constant)",
    )
    add("--top", type=int, default=10, metavar="N", help="how many questions to show (default: %(default)s)")
    common.add_solve_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.analysis.ask import rank_questions

    model = common.fit_model(args)
    output.print_result(rank_questions(model, args.target, args.candidate, args.top), args)
    return 0
