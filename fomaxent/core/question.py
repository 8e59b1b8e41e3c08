"""The intermediate representation of a query: its node types, and the fold and the searches over its arithmetic."""

from collections.abc import Callable
from fractions import Fraction
from typing import Literal

from fomaxent.core.logic import TRUE, Formula, Linear, Node
from fomaxent.core.value_class import value_class


@value_class
class Expectation:
    """The query E[numerator | given] / E[denominator | given]; undefined if `given` or the denominator is impossible.

    `given` is closed. A condition with free variables is in the counts. A probability has one term on each side.
    """

    numerator: Linear
    denominator: Linear
    given: Formula = TRUE
    is_probability: bool = False


type ArithmeticOperator = Literal["+", "-", "*", "/"]


@value_class
class Arithmetic:
    operator: ArithmeticOperator
    left: Scalar
    right: Scalar


type Scalar = Expectation | Arithmetic | Fraction


@value_class
class TableQuery:
    """A query with labelled rows: an `each` query, or the distribution of a term whose values are individuals."""

    kind: Literal["rows", "distribution"]
    rows: tuple[tuple[str, Scalar], ...]


@value_class
class Distribution:
    """A query for the distribution of a closed numeric term."""

    terms: Linear
    given: Formula = TRUE


type Question = Scalar | TableQuery | Distribution


def fold_scalar[T](
    scalar: Scalar, evaluate_leaf: Callable[[Expectation | Fraction], T], combine: Callable[[str, T, T], T]
) -> T:
    """Evaluate `scalar` from its leaves up. `combine` takes an operator and the results of its operands."""
    if not isinstance(scalar, Arithmetic):
        return evaluate_leaf(scalar)
    left, right = (fold_scalar(side, evaluate_leaf, combine) for side in (scalar.left, scalar.right))
    return combine(scalar.operator, left, right)


def list_scalars(question: Scalar | TableQuery) -> list[Scalar]:
    return [scalar for _, scalar in question.rows] if isinstance(question, TableQuery) else [question]


def collect_expectations(question: Question) -> list[Expectation]:
    found: list[Expectation] = []

    def visit_leaf(leaf: Expectation | Fraction) -> None:
        if isinstance(leaf, Expectation):
            found.append(leaf)

    for scalar in () if isinstance(question, Distribution) else list_scalars(question):
        fold_scalar(scalar, visit_leaf, lambda *_: None)
    return found


def group_by_condition(question: Question) -> dict[Formula, list[Expectation]]:
    batches: dict[Formula, list[Expectation]] = {}
    for expectation in collect_expectations(question):
        batches.setdefault(expectation.given, []).append(expectation)
    return batches


def list_query_nodes(*questions: Question) -> list[Node]:
    """Return the conditions and the counts of `questions`."""
    nodes: list[Node] = []
    for question in questions:
        if isinstance(question, Distribution):
            nodes += (question.given, *(count for _, count in question.terms))
        for e in collect_expectations(question):
            nodes += (e.given, *(count for _, count in e.numerator + e.denominator))
    return nodes
