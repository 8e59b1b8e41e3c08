"""`fomaxent bounds`."""

import argparse

from fomaxent.cli import common, output
from fomaxent.cli.query import add_arguments

__all__ = ["add_arguments", "run_command"]


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.analysis.bounds import compute_all_bounds

    options, base = common.build_options(args), common.read_base(args)
    results = compute_all_bounds(base, args.queries, options)
    output.save_plot(results, args)
    is_text = not (args.json or args.csv)
    if results and is_text:
        output.print_table(results[0].tabulate()[0], [row for result in results for row in result.tabulate()[1]])
        for note in dict.fromkeys(result.note for result in results if result.note and not result.error):
            print(f"note: {note}")
    elif is_text:
        print("There is no query. Add a line such as `? rain`, or give a query after the file's name.")
    return output.report_refusals(args, results, {})
