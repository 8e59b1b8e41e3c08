"""`fomaxent worlds`."""

import argparse

from fomaxent.cli import common, output
from fomaxent.cli.notes import print_note
from fomaxent.cli.watchdog import disarm_watchdog
from fomaxent.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_base_arguments(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--top", type=int, default=5, metavar="N", help="list the N most probable worlds (default: %(default)s)")
    add("--sample", type=int, metavar="N", help="draw N worlds at random, by --seed")
    parser.add_argument("--match-margins", action="store_true", help="make the draws' counts meet the stated margins")
    common.add_shared_arguments(parser, "--csv")
    common.add_solve_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    from fomaxent.analysis.population import draw_population
    from fomaxent.analysis.preconditions import require_finite
    from fomaxent.analysis.worlds import draw_worlds, find_most_probable

    if args.match_margins and args.sample is None:
        raise InputError("--match-margins needs --sample N")
    model = require_finite(common.fit_model(args), "listing worlds")
    if args.sample is None:
        worlds = find_most_probable(model, args.top)
        if args.csv:
            output.print_csv(*worlds.tabulate_tidy())
        else:
            output.print_result(worlds, args)
    elif args.csv or args.match_margins:
        population = draw_population(model, args.sample, match_margins=args.match_margins)
        if not args.csv:
            output.print_result(population, args)
            return 0
        disarm_watchdog()  # a reader may take its time
        output.print_utf8(population.iter_csv())
        if args.match_margins:
            print_note(population.get_caption())
    else:
        output.print_result(draw_worlds(model, args.sample), args)
    return 0
