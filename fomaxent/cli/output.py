"""The output of the commands: text, JSON or CSV on standard output, a plot, or the file of `-o`."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fomaxent.cli.watchdog import disarm_watchdog
from fomaxent.core.errors import FomaxentError
from fomaxent.core.files import PathLike
from fomaxent.core.output_files import check_output, write_file
from fomaxent.core.result_table import Row, format_aligned, format_csv, tabulate_tidy

if TYPE_CHECKING:
    from fomaxent.language.syntax import Statement

json_fields: ContextVar[dict[str, Any]] = ContextVar("json_fields")  # added to the running command's reply


def add_output_argument(parser: argparse.ArgumentParser, description: str) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help=f"write {description} here, in place of printing it")


def check_output_path(args: argparse.Namespace, statements: Iterable[Statement], *inputs: PathLike) -> None:
    """Refuse, before any long work, an output that would replace one of the inputs or a table that the base reads."""
    if args.output is not None:
        paths = ((each.position, getattr(each, "path", None)) for each in statements)
        tables = (Path(position.file).parent / path for position, path in paths if position and path)
        check_output(args.output, [*inputs, *tables])


def write_output(args: argparse.Namespace, text: str) -> None:
    """Write the text to the output or, unless JSON is printed, to standard output. Either way it is UTF-8."""
    if args.output is not None:
        write_file(args.output, text)
    elif not args.json:
        print_utf8([text])


def print_json(payload: dict[str, Any]) -> None:
    print(json.dumps(payload | json_fields.get({}), allow_nan=False))


def print_result(result: Any, args: argparse.Namespace) -> None:
    if args.json:
        print_json(result.to_json())
    elif getattr(args, "csv", False):
        print_csv(*result.tabulate())
    else:
        print(result)


def save_plot(result: Any, args: argparse.Namespace) -> None:
    if args.plot:
        disarm_watchdog()
        from fomaxent.display.plots import plot

        plot(result).save(args.plot)


def report_refusals(args: argparse.Namespace, results: Sequence[Any], payload: dict[str, Any]) -> int:
    """Print the results under --json (within `payload`) or --csv, and their errors. Returns the exit status."""
    errors: list[FomaxentError] = [result.error for result in results if result.error is not None]
    if args.json:
        payload = payload | {"answers": [result.to_json() for result in results]}
        print_json(payload | ({"error": errors[0].to_json()} if errors else {}))
    else:
        if getattr(args, "csv", False):
            print_csv(*tabulate_tidy(results))
        for message in dict.fromkeys(map(str, errors)):
            print(f"error: {message}", file=sys.stderr)
    return errors[0].exit_status if errors else 0


def print_utf8(pieces: Iterable[str]) -> None:
    """Stream text to standard output in UTF-8, whatever the terminal's encoding."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):  # the stream is a proxy, and no `TextIOWrapper`
        reconfigure(encoding="utf-8")
    for piece in pieces:
        print(piece, end="")


def print_csv(header: Sequence[str], rows: Iterable[Row]) -> None:
    print_utf8([format_csv(header, rows)])


def print_table(header: Sequence[str], rows: Iterable[Row]) -> None:
    print(format_aligned(header, rows))
