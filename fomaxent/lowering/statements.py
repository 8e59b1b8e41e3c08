"""Lowers a finite checked base to a `Problem`."""

from collections.abc import Collection, Iterator
from fractions import Fraction

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError, IntractableError
from fomaxent.core.logic import Individual
from fomaxent.core.problem import Constraint, Fact, Problem, Weight
from fomaxent.language import syntax as s
from fomaxent.language.base import CheckedBase
from fomaxent.language.closed_world import collect_closed_rows
from fomaxent.language.garbage_collection import pause_gc
from fomaxent.language.signature import Signature, build_vocabulary, get_finite_size
from fomaxent.language.traversal import list_variables
from fomaxent.lowering.beliefs import lower_belief
from fomaxent.lowering.expressions import Lowerer
from fomaxent.lowering.independence import add_independence, generalize_statistics
from fomaxent.lowering.symmetry_detection import find_symmetry_classes

MAX_PROPENSITY_VALUES = 1000


@pause_gc()
def lower_base(base: CheckedBase, apart: Collection[Individual] = (), lists_joint_values: bool = False) -> Problem:
    """Lower `base`. Symmetric instances of a `forall` share a constraint, except those about an individual in
    `apart`. Unless `lists_joint_values`, a long `independent` line is relaxed in a way that keeps the optimum.
    """
    for line in base.resolved:
        if isinstance(line, s.Cause):
            message = "this operation reads the statements as one joint constraint, so it cannot honour `cause` lines"
            raise DeclinedError(message, line.position, "remove them, or use `query`")
    base = generalize_statistics(base)
    signature = base.signature
    vocabulary = build_vocabulary(signature)
    has_instances = any(
        isinstance(x, s.Independent) or (isinstance(x, s.BeliefStatement) and x.variables) for x in base.resolved
    )
    classes = find_symmetry_classes(base, apart) if has_instances else {}
    closed = collect_closed_rows(base.resolved)
    facts: list[Fact] = []
    evidence: list[Fact] = []
    weights: list[Weight] = []
    constraints: list[Constraint] = []
    insertions: list[tuple[int, s.Independent]] = []
    for index, statement in enumerate(base.resolved):
        check_deadline()
        lowerer = Lowerer(signature, statement.position)
        match statement:
            case s.FactStatement() | s.Observe():
                if (formula := lowerer.lower_formula(statement.body, {})) != logic.TRUE:
                    (facts if isinstance(statement, s.FactStatement) else evidence).append(
                        Fact(formula, statement.position)
                    )
            case s.Closed():
                if (formula := _lower_closed(signature, statement)) != logic.TRUE:
                    facts.append(Fact(formula, statement.position))
            case s.WeightStatement():
                weights += lower_weights(lowerer, statement)
            case s.PropensityStatement():
                weights.append(Weight(Fraction(1), _lower_propensity(lowerer, statement), statement.position))
            case s.BeliefStatement():
                constraints += lower_belief(lowerer, statement, classes, closed, index)
            case s.Independent():
                insertions.append((len(constraints), statement))
    problem = Problem(vocabulary, tuple(facts), tuple(weights), tuple(constraints), tuple(evidence))
    return add_independence(base, problem, insertions, classes, lists_joint_values) if insertions else problem


def _lower_propensity(lowerer: Lowerer, statement: s.PropensityStatement) -> logic.Propensity:
    subject, position = statement.body, statement.position
    assert isinstance(subject, (logic.Atom, logic.Apply))
    values: tuple[Individual, ...] = ()
    if isinstance(subject, logic.Apply):
        sort = lowerer.signature.get_sort(subject)
        if (size := get_finite_size(sort)) > MAX_PROPENSITY_VALUES:
            message = f"`{subject.symbol}` has {size:,} values; the limit for a propensity is {MAX_PROPENSITY_VALUES:,}"
            raise IntractableError(message, position)
        values = tuple(Individual(sort.name, index) for index in range(size))
    strength = Fraction(len(values) or 2) if statement.strength is None else statement.strength.value
    condition = lowerer.lower_formula(statement.given, {})
    return logic.Propensity(statement.variables, subject, condition, values, strength, position)


def _lower_closed(signature: Signature, statement: s.Closed) -> logic.Formula:
    symbol = signature.symbols[statement.symbols[0].name]
    variables = symbol.make_variables()
    stated = logic.make_member(variables, statement.rows)
    return logic.make_forall(variables, logic.make_implies(logic.Atom(symbol.name, variables), stated))


def lower_weights(lowerer: Lowerer, statement: s.WeightStatement) -> Iterator[Weight]:
    """Lower a weight statement, grounding the variables on which its value depends."""
    used = list_variables(statement.value) if statement.variables else ()
    kept = tuple(variable for variable in statement.variables if variable not in used)
    for values in lowerer.ground_variables([variable for variable in statement.variables if variable in used], {}):
        value, body = lowerer.evaluate_number(statement.value, values), lowerer.lower_formula(statement.body, values)
        if value and body != logic.FALSE:
            yield Weight(value, lowerer.make_count(kept, body), statement.position)
