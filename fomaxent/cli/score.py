"""`fomaxent score`."""

import argparse
import itertools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fomaxent.cli import common, output
from fomaxent.cli.notes import print_note
from fomaxent.core.csv_table import describe_ignored_columns
from fomaxent.core.output_files import write_file
from fomaxent.core.result_table import format_cell, format_csv, format_list

if TYPE_CHECKING:
    from fomaxent.learning.scores import Scores

_BATCH_ROWS = 50_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    add = parser.add_argument
    add("data", metavar="DATA", help="a CSV, .xlsx or Parquet file with a row for each case; an empty cell is unknown")
    add("query", metavar="QUERY", help="about a row's individual: flies(x), a category kind(x), or E(legs(x))")
    output.add_output_argument(parser, "the scores, as CSV,")
    add("--csv", action="store_true", help="print CSV in place of aligned columns")
    add("--keep-target", action="store_true", help="take the column that the query asks for as evidence too")
    common.add_shared_arguments(parser, "--encoding")
    common.add_solve_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.learning.score import score_table
    from fomaxent.pipeline.solving import solve_base

    options, base = common.build_options(args), common.read_base(args)
    output.check_output_path(args, base.statements, args.file, args.data, *args.evidence)
    model = solve_base(base, options)
    scores = score_table(model, args.data, args.query, keep_target=args.keep_target, encoding=args.encoding)
    if args.output is not None:
        batches = itertools.batched(
            itertools.chain([scores.build_header()], scores.iter_rows()), _BATCH_ROWS, strict=False
        )
        write_file(args.output, (format_csv(rows[0], rows[1:]) for rows in batches))
    elif args.csv and not args.json:
        output.print_csv(scores.build_header(), scores.iter_rows())
    elif not args.json:
        # Each batch is aligned on its own, so that the whole table is never held as text.
        for rows in itertools.batched(scores.iter_rows(), _BATCH_ROWS, strict=False) if len(scores) else [()]:
            output.print_table(scores.build_header(), rows)
    if args.json:
        output.print_json(scores.to_json())
        return 0
    if ignored := scores.ignored_columns:
        print_note(describe_ignored_columns(args.data, ignored))
    for note in _generate_notes(scores):
        print(format_cell(note), file=sys.stderr)
    return 0


def _generate_notes(scores: Scores) -> Iterator[str]:
    if scores.target:
        yield f"asked for, so not evidence: {scores.target}"
    if lines := scores.impossible:
        yield (
            f"{len(lines):,} of {len(scores):,} rows impossible under the base, "
            f"so not scored: line {format_list(lines)}"
        )
    yield from scores.describe_unseen()
    if scores.metrics:
        yield str(scores.metrics)
