"""Each engine's plan for a base, or its reason to decline, and the estimated time of the run, without fitting."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from fomaxent.core.errors import DeclinedError
from fomaxent.core.options import AUTO, Options
from fomaxent.core.problem import Problem, Vocabulary
from fomaxent.core.result_table import Row, Tabular, format_list
from fomaxent.core.world_space import build_counting_problem
from fomaxent.engines import planner
from fomaxent.engines.components import split_into_components
from fomaxent.engines.registry import (
    ENGINES,
    CompileEngine,
    Engine,
    ExactEngine,
    LimitEngine,
    SamplingEngine,
    select_engines,
)
from fomaxent.fitting.fit import presolve_problem
from fomaxent.language import CheckedBase
from fomaxent.model import cost_model
from fomaxent.model.block_component import ground_group, map_block_groups
from fomaxent.model.block_groups import StatementGroup, lower_remainder
from fomaxent.model.cost_model import PartCost
from fomaxent.model.fitted_model import fit_mechanisms, open_network_model

_MAX_SHOWN_SYMBOLS = 4
_MAX_PLANNING_SECONDS = 1  # of an engine that is not chosen
_VERDICTS = {True: "accepts", False: "declines", None: "not asked"}


@dataclass(frozen=True)
class EngineOffer:
    part: str
    engine: str
    accepts: bool | None  # None if the engine was not asked
    seconds: float | None  # estimated, to plan and fit this part
    detail: str  # the size of the work, or the reason to decline
    chosen: bool = False


@dataclass(frozen=True)
class Plans(Tabular):
    offers: tuple[EngineOffer, ...]
    stages: Mapping[str, float]  # the estimated CPU seconds of each stage of the whole command; empty if it is refused

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        def format_status(offer: EngineOffer) -> str:
            cost = "" if offer.seconds is None else f", about {_format_seconds(offer.seconds)}"
            return ("chosen" if offer.chosen else _VERDICTS[offer.accepts]) + cost

        return ("part", "engine", "verdict", "detail"), [
            (o.part, o.engine, format_status(o), o.detail) for o in self.offers
        ]

    @property
    def seconds(self) -> float | None:
        return sum(self.stages.values()) if self.stages else None

    def to_json(self) -> dict[str, Any]:
        return {"offers": [asdict(offer) for offer in self.offers], "seconds": self.seconds, "stages": self.stages}

    def __str__(self) -> str:
        if self.seconds is None:
            return self.to_text()
        stages = ", ".join(f"{name} {_format_seconds(seconds)}" for name, seconds in self.stages.items() if seconds)
        return f"{self.to_text()}\n\nabout {_format_seconds(self.seconds)} in all: {stages}"


def _format_seconds(seconds: float) -> str:
    return f"{float(f'{max(seconds, 0.001):.1g}'):,g} s"


def plan_base(base: CheckedBase, options: Options) -> Plans:
    """Return each engine's offer for each part of `base`, and the cost of answering its queries."""
    reading_seconds = cost_model.estimate_reading_seconds(base)
    if base.is_infinite:
        offers, query_seconds = _plan_limit(base, options)
    elif (network_plan := _plan_network(base, options)) is not None:
        offers, query_seconds = network_plan
    else:
        if (compiled := fit_mechanisms(base, Options())) is not base:
            reading_seconds += cost_model.estimate_mechanism_seconds(compiled)
        offers, query_seconds = _plan_finite(compiled, options)
    chosen = {offer.part: offer.seconds for offer in offers if offer.chosen and offer.seconds is not None}
    stages = {
        "start-up": cost_model.estimate_start_up_seconds(base),
        "reading": reading_seconds,
        "fit": sum(chosen.values()),
        "queries": query_seconds,
    }
    return Plans(tuple(offers), stages if all(offer.part in chosen for offer in offers) else {})


def _plan_limit(base: CheckedBase, options: Options) -> tuple[list[EngineOffer], float]:
    chosen = select_engines(LimitEngine, options.engine)[:1]
    seconds, query_seconds = cost_model.estimate_limit_seconds(base)
    offers = [
        EngineOffer("all", x.name, True, seconds, "a domain is infinite", x in chosen)
        for x in select_engines(LimitEngine)
    ]
    finite: list[Engine] = [other for other in ENGINES.values() if not isinstance(other, LimitEngine)]
    return offers + [EngineOffer("all", x.name, False, None, "it needs finite domains") for x in finite], query_seconds


def _plan_network(base: CheckedBase, options: Options) -> tuple[list[EngineOffer], float] | None:
    """Plan all marginals of a loaded network from its arrays; None if its statements have to be planned."""
    if model := open_network_model(base, options):
        with suppress(DeclinedError):
            tree = model.build_tree()
            detail = f"all marginals of {len(tree.cardinalities):,} variables, {tree.summary}"
            return [EngineOffer("all", CompileEngine.name, True, tree.estimate_total_seconds(), detail, True)], 0
    return None


def _plan_finite(base: CheckedBase, options: Options) -> tuple[list[EngineOffer], float]:
    blocks = list(map_block_groups(_plan_blocks, base, options))
    offers, parts = [offer for _, (offer, _) in blocks], [part for _, (_, part) in blocks]
    components = split_into_components(lower_remainder(base, [group for group, _ in blocks]))
    constrained = [part for part in components if part.facts or part.weights or part.constraints]
    for component in constrained if constrained or blocks else components[:1]:
        found, part = _collect_offers(component, options)
        offers += found
        parts.append(part)
    costs = [*(PartCost(component) for component in components), *parts]
    part_by_symbol = {name: part for part in costs for name in part.problem.vocabulary.symbols}
    return offers, cost_model.estimate_query_seconds(base, part_by_symbol, options)


def _format_label(vocabulary: Vocabulary) -> str:
    return format_list(list(vocabulary.symbols), _MAX_SHOWN_SYMBOLS)


def _plan_blocks(base: CheckedBase, group: StatementGroup, is_forced: bool) -> tuple[EngineOffer, PartCost]:
    """Plan a group as blocks. Its statements are never lowered."""
    from fomaxent.engines.compile.scaling.sweep_tree import SweepTree

    problem, _ = ground_group(base, group, is_forced)
    sweep_tree = SweepTree(problem)
    detail = (
        f"{problem.belief_count:,} beliefs in {problem.row_count:,} blocks, fitted by iterative scaling on "
        f"{sweep_tree.tree.cell_count:,} cells"
    )
    seconds = cost_model.estimate_scaling_seconds(sweep_tree)
    offer = EngineOffer(_format_label(group.vocabulary), CompileEngine.name, True, seconds, detail, True)
    return offer, PartCost(Problem(group.vocabulary), sweep_tree.tree.estimate_total_seconds())


def _collect_offers(component: Problem, options: Options) -> tuple[list[EngineOffer], PartCost]:
    chosen, label = options.engine, _format_label(component.vocabulary)
    job = build_counting_problem(presolve_problem(component), conditions=False)
    size = cost_model.measure_size(job)
    part = PartCost(component, max_steps=math.inf)  # a sampling run includes its queries
    cheapest = next(planner.iter_plans(size.job, AUTO, {}), None) if chosen == AUTO else None
    if chosen == AUTO:
        chosen = cheapest.engine if cheapest else select_engines(SamplingEngine)[0].name
    offers = []
    for name, engine in ENGINES.items():
        seconds = None
        if isinstance(engine, ExactEngine) and cheapest and name != chosen:
            cost = min(engine.estimate_planning_cost(size), size.grounding_cost)
            if max(_MAX_PLANNING_SECONDS, cheapest.seconds) < cost < math.inf:
                offers.append(EngineOffer(label, name, None, None, "grounding alone costs more than the chosen plan"))
                continue
        try:
            if isinstance(engine, ExactEngine):
                plan = cheapest if cheapest and name == chosen else engine.build_plan(size.job)
                seconds = cost_model.estimate_fit_seconds(engine, plan, size, component, may_probe=name == chosen)
                detail = plan.summary
                if name == chosen:
                    part = cost_model.estimate_part_cost(engine, plan, job, component)
            elif isinstance(engine, SamplingEngine):
                detail = engine.summarize_plan(component, options)
                if name == chosen:  # the estimate needs the grounding
                    seconds = engine.estimate_seconds(component, options)
            else:
                raise DeclinedError("it needs an infinite domain")
            offers.append(EngineOffer(label, name, True, seconds, detail, name == chosen))
        except DeclinedError as refusal:
            where = f"line {refusal.lines[0]}: " if refusal.lines else ""
            offers.append(EngineOffer(label, name, False, None, where + refusal.message))
    return offers, part
