"""`fomaxent query`."""

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fomaxent.cli import common, output
from fomaxent.core.answer import Answer
from fomaxent.core.result_table import Row, find_bulk, format_cell

if TYPE_CHECKING:
    from fomaxent.language import CheckedBase

_BAR_WIDTH = 30  # characters for the largest entry
_MAX_ROWS = 60  # rows beyond which a distribution's tails are folded; the JSON has them all
_TAIL_THRESHOLD = 1e-6  # of the largest probability


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    common.add_shared_arguments(parser, "queries")
    common.add_solve_arguments(parser)
    common.add_shared_arguments(parser, "--csv")
    common.add_plot_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.model.compound import answer_queries
    from fomaxent.pipeline.solving import find_warnings, solve_base

    options, base = common.build_options(args), common.read_base(args)
    queries = base.resolve_queries(args.queries)
    model = solve_base(base, options)
    answers = answer_queries(model, queries)
    warnings = find_warnings(model)
    output.save_plot(answers, args)
    result: dict[str, Any] = {}
    if args.json:
        sizes = {sort.name: sort.size or "infinite" for sort in base.signature.sorts.values()}
        result = {"engine": model.engine, "solver": model.solver, "entropy": model.entropy, "sizes": sizes}
        if warnings:
            result["warnings"] = [warning.to_json() for warning in warnings]
    elif args.csv:
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
    else:
        _print_answers(answers)
        for warning in warnings:
            print(f"warning: {warning}\n")
        print(_format_footer(base, [model.engine, *(answer.engine for answer in answers if answer.engine)]))
    return output.report_refusals(args, answers, result)


def _print_answers(answers: Sequence[Answer]) -> None:
    """The numbers as one table, and then each answer that is a table itself."""
    if not answers:
        print("The base is consistent. Add a line such as `? rain`, or give a query after the file's name.\n")
    if numbers := [answer for answer in answers if answer.details is None]:
        output.print_table(
            ("query", "answer", ""), [(answer.query, answer, _describe_status(answer)) for answer in numbers]
        )
        print()
    for answer in answers:
        if answer.details is not None:
            print(f"{format_cell(answer.query)}  ({_describe_status(answer)})")
            output.print_table((), _build_bar_rows(answer))
            print()


def _describe_status(answer: Answer) -> str:
    if answer.status == "nonrobust":
        seen = f", from {answer.range[0]:.6g} to {answer.range[1]:.6g}" if answer.range else ""
        return f"nonrobust: it depends on how the tolerances shrink{seen}"
    if answer.status in ("undefined", "refused"):
        return (answer.note or "").partition("\n")[0].removesuffix(":")
    return "limit" if answer.is_limit else "exact" if answer.exact else "estimated, with its 95% interval"


def _build_bar_rows(answer: Answer) -> list[Row]:
    entries = answer.details or {}
    max_value = max((abs(entry.value or 0) for entry in entries.values()), default=0) or 1
    block = "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    rows: list[Row] = [
        ("", label, e, block * round(_BAR_WIDTH * abs(e.value or 0) / max_value)) for label, e in entries.items()
    ]
    if answer.distribution is None or len(rows) <= _MAX_ROWS:
        return rows
    masses = list(answer.distribution.values())
    bulk = find_bulk(masses, _TAIL_THRESHOLD)
    before, after = (
        [("", f"({len(tail):,} more)", f"{sum(tail):.3g}", "")] if tail else []
        for tail in (masses[: bulk.start], masses[bulk.stop :])
    )
    return [*before, *rows[bulk], *after]


def _format_footer(base: CheckedBase, engines: Sequence[str]) -> str:
    sizes = [
        f"{s.name} = {'infinite' if s.size is None else format(s.size, ',')}" for s in base.signature.sorts.values()
    ]
    return format_cell(
        f"{'domain ' + ', '.join(sizes) if sizes else 'no domain'}; engine {', '.join(dict.fromkeys(engines))}"
    )
