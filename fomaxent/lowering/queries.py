"""Lowers queries to ratios of expected counts."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import product

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import FALSE, ONE, Count, Formula, Term, Variable
from fomaxent.core.question import (
    Arithmetic,
    ArithmeticOperator,
    Distribution,
    Expectation,
    Question,
    Scalar,
    TableQuery,
)
from fomaxent.core.result_table import Label
from fomaxent.language import syntax as s
from fomaxent.language.base import CheckedBase
from fomaxent.language.signature import Signature, get_labels
from fomaxent.language.traversal import (
    get_children,
    get_position,
    get_resolved_variables,
    is_fixed,
    list_query_operators,
)
from fomaxent.lowering.count_algebra import scale_terms
from fomaxent.lowering.expressions import Lowerer
from fomaxent.lowering.outcomes import list_outcomes, tabulate_outcomes
from fomaxent.lowering.symmetry import TRIVIAL_ORBIT, TupleOrbit, enumerate_orbits, partition_sort
from fomaxent.lowering.value_grid import Values


def lower_formula(base: CheckedBase, formula: s.Expression) -> Formula:
    """Lower a resolved closed `formula`, such as the result of `base.resolve_formula`."""
    return Lowerer(base.signature, get_position(formula)).lower_formula(formula, {})


def lower_query(base: CheckedBase, query: s.Query, particular: bool = False) -> Question:
    """A row for unnamed individuals is their average; with `particular`, it is about the first of them."""
    lowerer, body = Lowerer(base.signature, query.position), query.body
    for node in list_query_operators(body):
        form = f"`{node.kind}` over answers" if isinstance(node, s.Reduction) else "`do`"
        raise DeclinedError(f"this operation does not support {form}", node.position, "use `query`")
    if isinstance(body, s.DistributionNode):
        if isinstance(body.body, s.JointNode):
            return _lower_joint(lowerer, body.body, body.given)
        given = lowerer.lower_formula(body.given, {})
        if not isinstance(body.body, Term):
            return Distribution(lowerer.lower_number(body.body, {}), given)
        outcomes = list_outcomes(lowerer, body.body, "term")
        lowerer.charge_expansion(len(outcomes))
        return tabulate_outcomes(outcomes, given)
    if not query.variables:
        return _lower_scalar(lowerer, body, TRIVIAL_ORBIT)
    rows: list[tuple[str, Scalar]] = []
    for instance in enumerate_rows(lowerer, query.variables, query.where, {}):
        answer = _lower_scalar(lowerer, body, instance.select_representative() if particular else instance)
        label = make_row_label(base.signature, instance)
        rows.append((label.values[0] if query.is_distribution else label, answer))
    return TableQuery("distribution" if query.is_distribution else "rows", tuple(rows))


def enumerate_rows(
    lowerer: Lowerer, binders: s.Variables, where: s.Expression | None, values: Values
) -> Iterator[TupleOrbit]:
    """Yield the tuples that satisfy `where`. One stands for all the unnamed individuals that `values` omits."""
    variables = get_resolved_variables(binders)
    classes = {}
    for sort in (lowerer.signature.sorts[name] for name in {variable.sort for variable in variables}):
        chosen = [x.index for x in values.values() if isinstance(x, logic.Individual) and x.sort == sort.name]
        classes[sort.name] = partition_sort(sort, {index: index for index in (*range(len(sort.names)), *chosen)})
    for orbit in enumerate_orbits(variables, classes, lowerer.position):
        if where is None or lowerer.evaluate_formula(where, {**values, **orbit.representative}):
            yield orbit


def make_row_label(signature: Signature, row: TupleOrbit) -> Label:
    return Label([variable.name for variable in row.representative], get_labels(signature, row.representative.values()))


def split_arithmetic(node: s.Expression) -> tuple[ArithmeticOperator, Sequence[s.Expression]]:
    """Return the operator and the operands of the arithmetic `node`. A negation is a subtraction from zero."""
    if isinstance(node, s.Minus):
        return "-", (s.Number(Fraction(0)), node.body)
    return "+" if isinstance(node, s.Add) else "/" if isinstance(node, s.Divide) else "*", get_children(node)


def _lower_joint(lowerer: Lowerer, joint: s.JointNode, condition: s.Expression | None) -> TableQuery:
    """Lower `? ward, car | f`. Free variables are drawn once for all the parts and the condition."""
    given, guard = _split_condition(lowerer.lower_formula(condition, {}), joint.variables)
    columns = [list_outcomes(lowerer, *item) for item in zip(joint.parts, joint.kinds, strict=True)]
    lowerer.charge_expansion(math.prod(map(len, columns)))
    rows = (zip(*row, strict=True) for row in product(*columns))
    outcomes = ((Label(joint.titles, values), logic.make_and(events)) for values, events in rows)
    return tabulate_outcomes(outcomes, given, joint.variables, guard)


def _split_condition(condition: Formula, variables: Sequence[Variable]) -> tuple[Formula, Formula]:
    """Return the conjunction of the closed conjuncts of `condition`, and that of the conjuncts about `variables`."""
    closed: list[Formula] = []
    others: list[Formula] = []
    for part in logic.get_conjuncts(condition):
        (others if variables and logic.get_free_variables(part) else closed).append(part)
    return logic.make_and(closed), logic.make_and(others)


def _lower_scalar(lowerer: Lowerer, node: s.Expression, instance: TupleOrbit) -> Scalar:
    if isinstance(node, s.Mean):
        lowerer.charge_expansion(1)
        return _lower_expectation(lowerer, node, instance)
    if is_fixed(node):
        return lowerer.evaluate_number(node, instance.representative)
    operator, operands = split_arithmetic(node)
    return _build_balanced(operator, [_lower_scalar(lowerer, operand, instance) for operand in operands])


def _build_balanced(operator: ArithmeticOperator, parts: Sequence[Scalar]) -> Scalar:
    """Combine `parts` in a balanced binary tree, so that a long chain stays shallow."""
    half = len(parts) // 2
    return (
        Arithmetic(operator, _build_balanced(operator, parts[:half]), _build_balanced(operator, parts[half:]))
        if half
        else parts[0]
    )


def _lower_expectation(lowerer: Lowerer, mean: s.Mean, instance: TupleOrbit) -> Expectation:
    """Lower `mean` for `instance`. Symmetric instances have the same answer, which is also the ratio of their sums."""
    values: Values = instance.values
    variables = instance.variables + mean.variables
    given, guard = _split_condition(lowerer.lower_formula(mean.given, values), variables)
    guard = logic.make_and((instance.guard, guard))
    scale = Fraction(1, instance.size * lowerer.count_tuples(mean.variables))
    total = scale_terms(scale, lowerer.sum_terms(variables, guard, [(1, ONE)]))
    if isinstance(mean, s.ExpectationNode):
        terms = () if given == FALSE else lowerer.lower_number(mean.body, values)
        return Expectation(
            logic.make_linear(scale_terms(scale, lowerer.sum_terms(variables, guard, terms))), total, given
        )
    event = Count((), FALSE if given == FALSE else lowerer.lower_formula(mean.body, values))
    hits = scale_terms(scale, lowerer.sum_terms(variables, guard, [(1, event)]))
    return Expectation(hits or ((Fraction(1), Count((), FALSE)),), total, given, is_probability=True)
