"""`fomaxent convert`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from fomaxent.cli import common, output
from fomaxent.core.errors import InputError

if TYPE_CHECKING:
    from fomaxent.language import CheckedBase

_FORMAT_BY_EXTENSION = {".kb": "kb", ".mln": "mln", ".cnf": "dimacs", ".dimacs": "dimacs"} | {
    f".{name}": name for name in ("bif", "uai", "dot")
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    output.add_output_argument(parser, "the result")
    parser.add_argument(
        "--to",
        choices=dict.fromkeys(_FORMAT_BY_EXTENSION.values()),
        help="kb: our language; mln: the fitted model as Markov logic; dimacs: the grounded facts; "
        "bif, uai: the fitted model as a network; dot: the dependency graph "
        "(default: by the output's extension, or kb)",
    )
    parser.add_argument("--fitted", action="store_true", help="put weights and facts in place of the beliefs")
    common.add_solve_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.language.network import NetworkStatements

    target = args.to or ("kb" if args.output is None else _FORMAT_BY_EXTENSION.get(Path(args.output).suffix.lower()))
    if target is None:
        raise InputError(
            f"the extension of {args.output} names no format that fomaxent writes",
            fix="end it in .kb, .mln, .cnf, .bif, .uai or .dot, or add --to",
        )
    base = common.read_base(args)
    output.check_output_path(
        args, () if isinstance(base.statements, NetworkStatements) else base.statements, args.file, *args.evidence
    )
    text = _convert_base(base, target, args)
    output.write_output(args, text)
    if args.json:
        output.print_json({"format": target, "output": args.output, "text": None if args.output else text})
    return 0


def _convert_base(base: CheckedBase, target: str, args: argparse.Namespace) -> str:
    from fomaxent.io import export, frozen_model

    if target == "kb" and not args.fitted:
        return export.format_base(base)

    if target == "dot":
        from fomaxent.analysis.dependency_graph import build_dependency_graph

        return build_dependency_graph(base).to_dot()

    from fomaxent.api import Model
    from fomaxent.io.dimacs import format_dimacs
    from fomaxent.io.mln_writer import format_mln
    from fomaxent.pipeline import solving

    options = common.build_options(args)
    needs_model = target in ("bif", "uai") or (base.has_cause_lines and target != "dimacs")
    problem = None if needs_model else solving.lower_finite_base(base, "writing a model down")
    if problem is None or (problem.constraints and (args.fitted or target == "mln")):
        model = Model(solving.solve_base(base, options))
        if target != "dimacs":
            return {"kb": model.to_kb, "mln": model.to_mln, "bif": model.to_bif, "uai": model.to_uai}[target]()
        problem = frozen_model.freeze_model(model.fitted)
    if target == "kb":
        return export.format_fitted(base, problem)
    return format_mln(problem) if target == "mln" else format_dimacs(problem)
