"""`fomaxent explain`."""

import argparse

from fomaxent.cli import common, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    parser.add_argument("query", metavar="QUERY", help="a query whose answer is one number")
    parser.add_argument(
        "--top", type=int, metavar="N", help="how many statements to refit without (default: 10, or 5 on a large base)"
    )
    common.add_solve_arguments(parser)
    common.add_plot_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.analysis.explain import explain_query

    explanation = explain_query(common.fit_model(args), args.query, args.top)
    output.save_plot(explanation, args)
    output.print_result(explanation, args)
    return 0
