"""`fomaxent learn`."""

import argparse
import sys
from pathlib import Path
from statistics import fmean

from fomaxent.cli import common, output
from fomaxent.cli.notes import print_note
from fomaxent.core.csv_table import describe_ignored_columns
from fomaxent.core.errors import InputError
from fomaxent.core.files import get_extension, read_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "%(prog)s [TEMPLATE] DATA [DATA ...] [options]"
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="a table alone (CSV, .xlsx or Parquet); or a template (a .kb file with lines such as "
        "P(flies(x) | bird(x)) = ?, or an .mln file), then a table or one .db file, edge list or directory per world",
    )
    output.add_output_argument(parser, "the learned base")
    add("--target", action="append", metavar="NAME", help="the column to predict, or a predicate to model")
    add("--folds", type=int, metavar="K", help="also report held-out scores of the target, over K folds")
    add("--confidence", type=float, metavar="LEVEL", help="give intervals at this level, such as 0.95, for points")
    add("--smooth", action="store_true", help="add pseudo-counts, so that a row that was never seen stays possible")
    add("--complete-rows", action="store_true", help="skip every row that has an empty cell")
    add_count = parser.add_mutually_exclusive_group().add_argument
    add_count("--count", metavar="COLUMN", help="the column that says how many cases each row stands for")
    add_count("--no-count", dest="count", action="store_const", const=False, help="each row is one case")
    common.add_shared_arguments(parser, "--encoding", "--dialect", "--json", "--timeout", "--scheduler")


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.language import parse_statements
    from fomaxent.learning.learn import learn_text
    from fomaxent.learning.request import LearnOptions

    first, *data = args.files
    extension = get_extension(first)
    if not data and extension in (".kb", ".mln", ".db"):
        raise InputError(f"{first} is not a table", fix="give a template and then its data, or a table alone")
    template = read_text(first) if data else None
    statements = parse_statements(template, first) if template and extension != ".mln" else ()
    contents = (file for path in map(Path, data) if path.is_dir() for file in path.iterdir())
    tables = (file for file in contents if get_extension(file) not in (".kb", ".mln"))
    output.check_output_path(args, statements, *args.files, *tables)
    kind, other = (".mln", ".kb") if extension == ".mln" else (".kb", ".mln")
    if args.output is not None and get_extension(args.output) == other:
        raise InputError(f"the result is a {kind} file, not {args.output}", fix=f"write a {kind} file, and convert it")
    options = {name: getattr(args, name) for name in LearnOptions.__optional_keys__}
    learned = learn_text(template, data if len(data) > 1 else args.files[-1], file=first, **options)
    output.write_output(args, learned.text)
    if args.json:
        output.print_json(learned.to_json())
        return 0
    if learned.ignored_columns:
        print_note(describe_ignored_columns(args.files[-1], learned.ignored_columns))
    if learned.method:
        print_note(f"the weights maximise the {learned.method}, with a Gaussian prior")
    for number, fold in enumerate(learned.folds, 1):
        print(f"fold {number}: {fold}", file=sys.stderr)
    if folds := learned.folds:
        log_loss, accuracy = fmean(fold.log_loss for fold in folds), fmean(fold.accuracy for fold in folds)
        print(f"mean of the folds: log loss {log_loss:.4g}, accuracy {accuracy:.4g}", file=sys.stderr)
    return 0
