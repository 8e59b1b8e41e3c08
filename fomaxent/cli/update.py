"""`fomaxent update`."""

import argparse
from typing import Any

from fomaxent.cli import common, output
from fomaxent.core.errors import InputError
from fomaxent.core.options import require_number


class _AppendStepAction(argparse.Action):
    """An argparse action that appends updates of all kinds to one list, since their order matters."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        namespace.steps = [*namespace.steps, (self.const, *values)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    common.add_shared_arguments(parser, "queries")
    group = parser.add_argument_group("updates, applied in the order given")
    for name, operands, help_text in (
        ("observe", ("FORMULA",), "condition on it"),
        ("likelihood", ("FORMULA", "IF_TRUE", "IF_FALSE"), "condition on a report that has these likelihoods"),
        ("do", ("ASSIGNMENT",), "impose it on a base with `cause` lines, such as 'sprinkler and dose = 2'"),
        ("revise", ("BELIEFS",), "move to the nearest model that meets them, such as 'P(a) = 0.7'"),
    ):
        group.add_argument(
            f"--{name}",
            action=_AppendStepAction,
            const=name,
            dest="steps",
            default=[],
            nargs=len(operands),
            metavar=operands,
            help=help_text,
        )
    common.add_solve_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.analysis.comparison import compare_models
    from fomaxent.analysis.update import apply_intervention, observe_evidence, revise_model

    if not args.steps:
        raise InputError("there is nothing to update on", fix="give --observe, --likelihood, --do or --revise")
    before = after = common.fit_model(args)
    if not before.base.resolve_queries(args.queries):
        raise InputError("there is no query to answer", fix="give one after the file's name")
    for kind, text, *numbers in args.steps:
        if kind == "revise":
            after = revise_model(after, text)
        elif kind == "do":
            after = apply_intervention(after, text)
        elif numbers:
            if_true, if_false = (require_number(number, "a likelihood") for number in numbers)
            after = observe_evidence(after, text, (if_true, if_false))
        else:
            after = observe_evidence(after, text)
    output.print_result(compare_models(before, after, args.queries), args)
    return 0
