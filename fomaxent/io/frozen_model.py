"""A fitted model as facts and rounded weights, which every writer starts from."""

import decimal
import math
from fractions import Fraction

from fomaxent.analysis.preconditions import require_finite, require_no_auxiliary
from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.problem import Problem, Weight
from fomaxent.model import FittedModel

_DIGITS = 22  # at least; more where a weight times its count is over 1e7


def freeze_model(model: FittedModel) -> Problem:
    """A fitted model as facts and weights."""
    model = require_finite(model, "writing a model down")
    require_no_auxiliary(model, "writing the model")
    # The model tests each answer against `conditioning_error`, which bare weights could not do.
    if any(part.stated.constraints and part.fit.conditioning_error is not None for part in model.components):
        message = "the weights rest on a tiny difference between beliefs, which the fit cannot resolve to nine digits"
        raise DeclinedError(message, fix="state the small probability itself")
    return model.to_weighted_problem()


def merge_weights(problem: Problem) -> list[Weight]:
    """One weight for each count, with only the variables that occur: in Markov logic those are what is summed over."""
    merged: dict[logic.Count, Fraction] = {}
    for weight in problem.weights:
        if not logic.get_symbols(weight.count):
            continue  # it weighs every world alike, and can be too large to read back
        free = logic.get_free_variables(weight.count.body)
        repeats = problem.vocabulary.count_tuples(v for v in weight.count.variables if v not in free)
        count = logic.Count(free, weight.count.body)
        merged[count] = merged.get(count, 0) + weight.value * repeats
    log_weights = (abs(value) * problem.vocabulary.count_tuples(count.variables) for count, value in merged.items())
    context = decimal.Context(max(_DIGITS, 15 + math.ceil(math.log10(1 + max(log_weights, default=0)))))
    rounded = ((Fraction(context.divide(value.numerator, value.denominator)), count) for count, value in merged.items())
    return [Weight(value, count) for value, count in rounded if value]
