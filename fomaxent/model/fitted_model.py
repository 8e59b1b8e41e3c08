"""The interface that finite, sampled and infinite models share, and the fit that returns one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

from fomaxent.core.answer import Answer
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import DeclinedError
from fomaxent.core.options import AUTO, Options
from fomaxent.core.problem import Problem
from fomaxent.engines.registry import CompileEngine, LimitEngine, get_engine, select_engines
from fomaxent.language import CheckedBase
from fomaxent.language.garbage_collection import pause_gc
from fomaxent.language.network import NetworkStatements
from fomaxent.language.syntax import Query
from fomaxent.model.block_component import fit_block_components
from fomaxent.model.block_groups import lower_remainder
from fomaxent.model.world_model import WorldModel

if TYPE_CHECKING:
    from fomaxent.model.network_model import NetworkModel

type FiniteFitter = Callable[[CheckedBase, Problem, Options], WorldModel]


class FittedModel(Protocol):
    """A fitted model of any kind. It can be pickled.

    An analysis that needs only answers takes this protocol, and refits with `fit_base`. One that needs ground worlds or
    weights calls `require_finite`, which declines a model that has none.
    """

    base: CheckedBase
    options: Options

    @property
    def engine(self) -> str: ...

    @property
    def solver(self) -> str: ...

    @property
    def entropy(self) -> float | None:
        """In nats, before any evidence; None if the engine cannot compute it."""

    def answer_queries(self, queries: Sequence[Query]) -> list[Answer]:
        """Answer resolved `queries` together. One that raises `IntractableError` gets the status `refused`."""


def fit_base(base: CheckedBase, options: Options, fit_finite: FiniteFitter = WorldModel) -> FittedModel:
    """Fit `base` with the kind of engine that its domains need. `fit_finite` fits each finite problem."""
    if network_model := open_network_model(base, options):
        return network_model
    base = fit_mechanisms(base, options, fit_finite)
    try:
        if not base.is_infinite:
            return fit_finite_base(base, options, fit_finite)
        if not (engines := select_engines(LimitEngine, options.engine)):
            raise get_engine(options.engine).build_refusal()
        return engines[0].fit_model(base, options, partial(_fit_finite_part, fit_finite, base, options))
    except DeclinedError as refusal:
        if not base.signature.is_causal or options.engine != AUTO:
            raise
        from fomaxent.model.projection import ProjectedModel, project_base

        if (projected := project_base(base)) is None:
            raise
        return ProjectedModel(base, fit_base(projected, options, fit_finite), refusal)


def open_network_model(base: CheckedBase, options: Options) -> NetworkModel | None:
    """Return the model of a loaded network, if `options` allow the engine that answers from its arrays."""
    if not (isinstance(base.resolved, NetworkStatements) and select_engines(CompileEngine, options.engine)):
        return None
    from fomaxent.model.network_model import NetworkModel

    return NetworkModel(base, options)


def fit_finite_base(base: CheckedBase, options: Options, fit_finite: FiniteFitter = WorldModel) -> WorldModel:
    """Fit the large families of a finite `base` as blocks, and its other statements with `fit_finite`."""
    blocks = fit_block_components(base, options)
    return fit_finite(base, lower_remainder(base, [block.group for block in blocks]), options).add_blocks(blocks)


def fit_mechanisms(base: CheckedBase, options: Options, fit_finite: FiniteFitter = WorldModel) -> CheckedBase:
    """Return `base` with its `cause` lines and the statements about its effects replaced by facts and weights."""
    if not base.has_cause_lines:
        return base
    from fomaxent.causal.compilation import compile_network
    from fomaxent.causal.network import fit_network

    # The distribution of the causes must be exact, whichever engine answers the queries.
    fit_causes = partial(fit_base, options=replace(options, engine=AUTO, solver="newton"), fit_finite=fit_finite)
    with limit_time(options.timeout), pause_gc():
        return compile_network(fit_network(base, fit_causes), {})


def get_general_model(model: FittedModel) -> FittedModel:
    """Return `model`; for a loaded network, which has no weights, the model that is fitted to its statements."""
    return getattr(model, "general", model)


def _fit_finite_part(
    fit_finite: FiniteFitter,
    base: CheckedBase,
    options: Options,
    part: Problem,
) -> WorldModel:
    return fit_finite(base, part, replace(options, engine=AUTO))
