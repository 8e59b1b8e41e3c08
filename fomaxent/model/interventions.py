"""`do`: separates it from a query's conditions, and fits the model that it gives."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import DeclinedError, InputError, Position
from fomaxent.language import syntax as s
from fomaxent.language.traversal import get_conjuncts, list_query_operators, list_variables, map_children
from fomaxent.model.fitted_model import FittedModel, fit_base

type Literals = frozenset[s.Expression]  # the conjuncts of an intervention


def intervene_model(model: FittedModel, literals: Iterable[s.Expression], position: Position | None) -> FittedModel:
    """Return `model` with the mechanisms of the items in the ground `literals` replaced by those values."""
    from fomaxent.causal.compilation import CompiledBase, collect_assignments
    from fomaxent.model.network_model import NetworkModel

    if isinstance(model, NetworkModel):
        return model.apply_intervention(collect_assignments(literals, position).values())
    if not isinstance(model.base, CompiledBase):
        raise DeclinedError("this model has no mechanisms for `do` to replace", position)
    with limit_time(model.options.timeout):
        base = model.base.apply_intervention(collect_assignments(literals, position))
        if cases := base.list_undefined_cases():
            prior = fit_base(replace(base, resolved=tuple(base.list_prior_statements())), model.options)
            for event, positions in cases:
                answer = prior.answer_queries([s.Query(s.Probability(event))])[0].raise_if_refused()
                if answer.value or answer.log_value is not None:
                    message = "this `do` makes a case possible in which the facts leave an effect no value"
                    raise InputError(message, filter(None, [position, *positions]), "allow the effect a value there")
        return fit_base(base, model.options)


def split_intervention(node: Any) -> tuple[list[Literals], Any]:
    """Return the intervention of each mean in `node`, and `node` without them."""
    found: list[Literals] = []

    def strip_node(part: Any) -> Any:
        if not isinstance(part, s.Probability | s.ExpectationNode | s.DistributionNode):
            return map_children(part, strip_node)
        conjuncts = [] if part.given is None else get_conjuncts(part.given)
        found.append(frozenset(x for do in conjuncts if isinstance(do, s.Intervention) for x in do.parts))
        rest = tuple(x for x in conjuncts if not isinstance(x, s.Intervention))
        return replace(part, given=s.make_conjunction(rest) if rest else None)

    return found, strip_node(node)


def find_common_intervention(query: s.Query) -> tuple[Literals, s.Query] | None:
    """Return the ground intervention that all of `query` is under, and the plain query; None if there is none."""
    interventions, plain = split_intervention(query)
    has_variables = any(list_variables(part) for literals in interventions for part in literals)
    if len(set(interventions)) != 1 or list_query_operators(plain.body) or has_variables:
        return None
    return interventions[0], plain
