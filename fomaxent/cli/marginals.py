"""`fomaxent marginals`."""

import argparse
import sys

from fomaxent.cli import common, output
from fomaxent.core.errors import IntractableError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    add = parser.add_argument
    add(
        "--predicate", action="extend", nargs="+", default=[], metavar="NAME", help="the symbols to list (default: all)"
    )
    add("--observe", action="append", default=[], metavar="FORMULA", help="condition on this")
    common.add_solve_arguments(parser)
    common.add_shared_arguments(parser, "--csv")


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.model.marginals import compute_marginals
    from fomaxent.pipeline.solving import solve_base

    options, base = common.build_options(args), common.read_base(args)
    for text in args.observe:
        base = base.with_observation(text)
    marginals = compute_marginals(solve_base(base, options), args.predicate)
    unanswered = [row for row in marginals.rows if row.probability is None]
    error = None
    if unanswered:
        first = unanswered[0]
        error = IntractableError(
            f"{len(unanswered):,} of {len(marginals.rows):,} rows have no answer; "
            f"the first is {first.variable}: {first.note or first.status}"
        )
    has_failed = error is not None and len(unanswered) == len(marginals.rows)
    if args.json:
        output.print_json(marginals.to_json() | ({"error": error.to_json()} if error and has_failed else {}))
    elif args.csv:
        output.print_csv(*marginals.tabulate())
    else:
        print(f"{marginals}\n\n{marginals.get_caption()}")
    if error is not None:
        print(f"{'error' if has_failed else 'warning'}: {error}", file=sys.stderr)
    return IntractableError.exit_status if has_failed else 0
