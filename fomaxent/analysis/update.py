"""Updating a fitted model: conditioning, likelihood evidence, and revision by minimum relative entropy.

Each update returns a new model and leaves the old one as it was, so updates chain.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

from fomaxent.analysis.preconditions import require_possible_evidence
from fomaxent.core import logic
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import DeclinedError, InconsistentError, InputError, IntractableError, Position
from fomaxent.core.exact_numbers import log_fraction
from fomaxent.core.problem import AUXILIARY_PREFIX, Constraint, Fact, Symbol, Weight
from fomaxent.language import CheckedBase, parse_query, parse_statements
from fomaxent.language import syntax as s
from fomaxent.language.beliefs import BeliefResolver
from fomaxent.language.queries import QueryResolver
from fomaxent.lowering import find_symmetry_classes, lower_formula
from fomaxent.lowering.beliefs import lower_belief
from fomaxent.lowering.expressions import Lowerer
from fomaxent.model import Component, FittedModel, WorldModel, fit_base
from fomaxent.model.fitted_model import get_general_model
from fomaxent.model.interventions import intervene_model
from fomaxent.model.network_model import NetworkModel

_PRIOR_STATEMENTS = (s.FactStatement, s.Observe, s.WeightStatement, s.Closed)  # those that need no fit


class RevisedModel(WorldModel):
    """A model whose prior is another model. Its base gives its names and symmetries, but no longer its numbers."""


def observe_evidence(
    model: FittedModel, evidence: str, likelihood: tuple[float | Fraction, float | Fraction] | None = None
) -> FittedModel:
    """Condition on a formula; or on a report that has these two likelihoods, if the formula is true and if not."""
    formula = model.base.resolve_formula(evidence)
    written = parse_query(evidence, "<evidence>")
    if_true, if_false = (1, 0) if likelihood is None else likelihood
    if not (0 <= if_true < math.inf and 0 <= if_false < math.inf and if_true + if_false > 0):
        raise InputError(f"the likelihoods are {if_true} and {if_false}", fix="give two numbers >= 0, not both 0")
    if if_true and if_false:
        ratio = Fraction(str(if_true)) / Fraction(str(if_false))  # as text, for numpy's sake
        require_possible_evidence(model := get_general_model(model))
        # A later intervention fits the roots' beliefs again, which a weight would disturb.
        is_refitted = model.base.signature.is_causal and any(
            isinstance(line, s.BeliefStatement) for line in model.base.resolved
        )
        if is_refitted or not (isinstance(model, WorldModel) and model.has_exact_weights):
            return model if ratio == 1 else _observe_report(model, formula, ratio, written.position)
        value = Fraction(log_fraction(ratio))
        base = model.base.with_resolved(
            [s.WeightStatement(s.Number(value), written.body)],
            [s.WeightStatement(s.Number(value), formula)],
        )
        weight = Weight(value, logic.Count((), lower_formula(base, formula)), written.position)
        return _refit_model(model, base, weights=[weight])
    body, formula = (written.body, formula) if if_true else (s.NotNode(written.body), s.NotNode(formula))
    base = model.base.with_resolved(
        [s.Observe(body, position=written.position)], [s.Observe(formula, position=written.position)]
    )
    if isinstance(model, WorldModel):
        updated: FittedModel = model.with_evidence(base, Fact(lower_formula(base, formula), written.position))
    elif isinstance(model, NetworkModel):
        updated = NetworkModel(base, model.options, model.inference)
    else:
        updated = _refit_base(model, base)
    require_possible_evidence(updated)
    return updated


def _observe_report(
    model: FittedModel, formula: s.Expression, ratio: Fraction, position: Position | None
) -> FittedModel:
    """Apply the likelihood `ratio` as evidence, so that the fit and its error carry over (virtual evidence).

    With a new independent proposition r of probability 1 / `ratio`, observing `formula or r` has that ratio.
    """
    if ratio < 1:
        formula, ratio = s.NotNode(formula), 1 / ratio
    signature = model.base.signature
    symbol = Symbol(f"{AUXILIARY_PREFIX}report {len(signature.symbols)}")
    symbols, report = {**signature.symbols, symbol.name: symbol}, logic.Atom(symbol.name)
    log_odds, evidence = Fraction(-log_fraction(ratio - 1)), s.OrNode((formula, report))
    added = (s.WeightStatement(s.Number(log_odds), report, position=position), s.Observe(evidence, position=position))
    base = replace(model.base, signature=replace(signature, symbols=symbols)).with_resolved((), added)
    if not isinstance(model, WorldModel):
        return _refit_base(model, base)
    old = model.get_problem()
    problem = replace(
        old,
        vocabulary=replace(old.vocabulary, symbols={**old.vocabulary.symbols, symbol.name: symbol}),
        weights=(*old.weights, Weight(log_odds, logic.Count((), report), position)),
        evidence=(*old.evidence, Fact(lower_formula(base, evidence), position)),
    )
    return type(model)(base, problem, model.options)


def _refit_base(model: FittedModel, base: CheckedBase) -> FittedModel:
    with limit_time(model.options.timeout):
        return fit_base(base, model.options)


def apply_intervention(model: FittedModel, assignment: str) -> FittedModel:
    """Return the model under `do(assignment)`. The model's evidence then conditions the changed model."""
    written = parse_query(assignment, "<intervention>")
    if written.given is not None or written.variables:
        raise InputError("this is a query, but an assignment is needed", written.position, "write `a and not b`")
    intervention = QueryResolver(model.base.signature).resolve_assignment(written)
    updated = intervene_model(model, intervention.parts, written.position)
    require_possible_evidence(updated)
    return updated


def revise_model(model: FittedModel, beliefs: str) -> FittedModel:
    """The model nearest to this one, in relative entropy, that meets the beliefs (one or more lines).

    The old beliefs need not hold afterwards. New probabilities for a partition give Jeffrey's rule.
    """
    model = get_general_model(model)
    written = parse_statements(beliefs, "<revision>")
    resolver = BeliefResolver(model.base.signature)
    resolved: list[s.BeliefStatement] = []
    for line in written:
        if not (
            isinstance(line, s.BeliefStatement) or (isinstance(line, s.FactStatement) and resolver.has_mean(line.body))
        ):
            raise InputError(
                "a revision states beliefs, such as `P(a) = 0.7`", line.position, "observe a formula instead"
            )
        resolved += resolver.resolve_beliefs(line)
    if not resolved:
        raise InputError("the revision is empty", fix="state a belief, such as `P(a) = 0.7`")
    base = model.base.with_resolved(written, resolved)
    require_possible_evidence(model)
    if not isinstance(model, WorldModel) and (
        fitted := [x for x in model.base.resolved if not isinstance(x, _PRIOR_STATEMENTS)]
    ):
        message = "a revision needs the model's weights, and over an infinite domain those of this belief are not known"
        raise DeclinedError(message, fitted[0].position, "give a --size, or add the new belief to the base")
    try:
        if not isinstance(model, WorldModel):
            # With no beliefs the base is its own prior. Evidence takes no part in a fit, so it becomes facts.
            facts = (
                s.FactStatement(x.body, position=x.position) if isinstance(x, s.Observe) else x for x in base.resolved
            )
            return _refit_base(model, replace(base, resolved=tuple(facts)))
        # The prior treats alike only the individuals that the old statements do, so those count towards the classes.
        classes = find_symmetry_classes(base)
        lowered = [c for one in resolved for c in lower_belief(Lowerer(base.signature, one.position), one, classes)]
        return _refit_model(model, base, constraints=lowered)
    except InconsistentError:
        positions: Iterable[Position] = dict.fromkeys(line.position for line in written if line.position)
        message = "no distribution over the worlds that the model allows meets this revision"
        raise InconsistentError(message, positions, "what has probability 0 keeps it; change the base itself") from None


def _refit_model(
    model: WorldModel, base: CheckedBase, weights: Sequence[Weight] = (), constraints: Sequence[Constraint] = ()
) -> RevisedModel:
    """A fit whose prior is the model as it now stands, its evidence included."""
    if not model.has_exact_weights:
        message = "a revision needs the model's weights, and those of its beliefs are only estimated, by sampling"
        raise DeclinedError(message, fix="add the new belief to the base, or state weights in place of its beliefs")
    parts = [part for _, part in model.list_fitted_components() if isinstance(part, Component)]
    if any(part.fit.conditioning_error is not None for part in parts):
        message = "the model cannot be a prior: its fit is ill-conditioned by a tiny difference between beliefs"
        raise IntractableError(message, fix="state the small probability itself")
    old = model.to_weighted_problem().condition_on_evidence()
    return RevisedModel(
        base, replace(old, weights=(*old.weights, *weights), constraints=(*constraints,)), model.options
    )
