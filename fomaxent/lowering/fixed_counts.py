"""Evaluates counts that are the same in every world, by the orbits of their tuples."""

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import Position
from fomaxent.core.logic import Formula
from fomaxent.language.signature import Signature
from fomaxent.lowering.symmetry import Colouring, enumerate_orbits


def evaluate_count(signature: Signature, counted: logic.Count, position: Position | None) -> int:
    """The value of a closed count that mentions no predicate or function."""
    if isinstance(counted.body, logic.Truth):
        return counted.body.value * signature.count_tuples(counted.variables)
    colouring = Colouring(signature.symbols)
    colouring.isolate_named(logic.walk_tree(counted))

    def evaluate_quantifiers(formula: Formula) -> Formula:
        if isinstance(formula, logic.Exists):
            return logic.Truth(evaluate_count(signature, logic.Count(formula.variables, formula.body), position) > 0)
        if isinstance(formula, logic.ForAll):
            return logic.make_not(evaluate_quantifiers(logic.Exists(formula.variables, logic.make_not(formula.body))))
        if isinstance(formula, logic.Between):
            total = sum(c * evaluate_count(signature, inner, position) for c, inner in formula.terms)
            return logic.make_between([(total, logic.ONE)], formula.low, formula.high)
        return logic.map_subformulas(formula, evaluate_quantifiers)

    classes = {x.sort: colouring.list_classes(signature.sorts[x.sort]) for x in counted.variables}
    total = 0
    for instance in enumerate_orbits(counted.variables, classes, position):
        check_deadline()
        total += instance.size * (
            evaluate_quantifiers(logic.substitute_terms(counted.body, instance.representative)) == logic.TRUE
        )
    return total
