"""The immutable abstract syntax tree, in two forms.

The *written* form is what `parse_statements` returns and `unparse_node` prints: every name is a `Name`. The *resolved*
form is what `check_statements` produces (`CheckedBase.resolved` and `.queries`), and has no `Name`, `Binder` or
`OneOf`.

In the resolved form, the leaves come from `core.logic`: `Variable`, `Individual` and `Apply` for terms, and `Atom`,
`Equal`, `Member` and `Truth` for formulas (`a != b` between individuals is `NotNode(Equal(a, b))`). Definitions are
expanded, and no variable shadows another. `Compare`, `Within` and `Approx` compare only numbers, and constant
arithmetic is folded. Proportions, tolerances and sizes are still symbolic.

A node's `position` is excluded from equality, and may be omitted when a tree is built by hand.
"""

from collections.abc import Iterable, Sequence
from dataclasses import field
from fractions import Fraction
from typing import Any, Literal

from fomaxent.core import logic
from fomaxent.core.errors import Position
from fomaxent.core.value_class import value_class


@value_class
class Node:
    position: Position | None = field(default=None, compare=False, repr=False, kw_only=True)


# Names and terms


@value_class
class Name(Node):
    """Written only: `rain`, `Ann`, `x`, `likes(x, Ann)`. An undeclared `quoted` name is always an individual."""

    text: str
    arguments: tuple[Expression, ...] = ()
    quoted: bool = False


@value_class
class Binder(Node):
    """Written only: `x`, or `x in Person`, where a variable is introduced. It resolves to a `logic.Variable`."""

    name: str
    sort: str | None = None


type Variables = tuple[Binder | logic.Variable, ...]


# Numbers


@value_class
class Number(Node):
    value: Fraction
    text: str = field(default="", compare=False, repr=False)  # as typed, such as 90%


@value_class
class Placeholder(Node):
    """The `?` of a template: a number to be learned. The checker accepts it, and lowering rejects it."""

    is_implicit: bool = field(default=False, compare=False)  # the weight that a Markov logic formula leaves out


@value_class
class TermValue(Node):
    """Resolved only: the integer that a term of a numeric sort stands for (`DeclaredSort.values`)."""

    term: logic.Term


@value_class
class Lookup(Node):
    """Resolved only: an entry of `Signature.tables[table]`."""

    table: str
    arguments: tuple[logic.Term, ...]


@value_class
class Logarithm(Node):
    """Resolved only: the value of `weight log(body)`. It is 0 where `body` is 0: a fact rules that case out."""

    body: Expression


@value_class
class Add(Node):
    """`a - b + c` is `Add((a, Minus(b), c))`."""

    parts: tuple[Expression, ...]


@value_class
class Minus(Node):
    body: Expression


@value_class
class Multiply(Node):
    parts: tuple[Expression, ...]


@value_class
class Divide(Node):
    left: Expression
    right: Expression


@value_class
class Modulo(Node):
    """`left mod right`, from 0 to `right` - 1. Resolved, `right` is a positive integer."""

    left: Expression
    right: Expression


@value_class
class CountNode(Node):
    """`count[x, y](body)`; with no variables, the indicator `[body]`."""

    variables: Variables
    body: Expression


@value_class
class Proportion(Node):
    """`prop[x](body | given)`. Resolved, one with a `given` is the left side of a comparison with fixed numbers."""

    variables: Variables
    body: Expression
    given: Expression | None = None


@value_class
class SumNode(Node):
    """`sum[x](body | given)`: the number `body`, summed over the tuples that satisfy `given`."""

    variables: Variables
    body: Expression
    given: Expression | None = None


@value_class
class Probability(Node):
    """`P(body | given)`. Resolved, `variables` are its free ones, which are drawn uniformly.

    In a resolved belief, one with a `given` is the whole left side of a comparison with fixed numbers.
    """

    body: Expression
    given: Expression | None = None
    variables: tuple[logic.Variable, ...] = ()


@value_class
class ExpectationNode(Node):
    """`E(body | given)`, where `body` is a number; otherwise as `Probability`."""

    body: Expression
    given: Expression | None = None
    variables: tuple[logic.Variable, ...] = ()


type ReductionKind = Literal["max", "min", "sum", "argmax", "argmin"]


@value_class
class Reduction(Node):
    """A reduction of answers in a query: of `parts`, for each tuple of `variables` that satisfies the fixed `given`.

    Written, it is `max[a](u | given)`. `max(u, v)` and `sum[a](P(...))` resolve to it.
    """

    kind: ReductionKind
    variables: Variables
    parts: tuple[Expression, ...]
    given: Expression | None = None


@value_class
class Intervention(Node):
    """Resolved only: `do(...)`, a conjunct of a query's condition. Each part is a literal or `term = value`."""

    parts: tuple[Expression, ...]


@value_class
class DistributionNode(Node):
    """Resolved only, as a query's whole body: `? body | given` for a closed `logic.Term` or a closed number."""

    body: Expression
    given: Expression | None = None


@value_class
class JointNode(Node):
    """The items of `? ward, car`. Resolved, it is the body of a `DistributionNode`, and may have free `variables`."""

    parts: tuple[Expression, ...]
    variables: tuple[logic.Variable, ...] = ()  # resolved only, as are the next two
    kinds: tuple[str, ...] = ()  # by part: "formula", "term" or "number"
    titles: tuple[str, ...] = ()  # by part: its text


# Formulas. `true` and `false` are `logic.TRUE` and `logic.FALSE` in both forms.


@value_class
class NotNode(Node):
    body: Expression


@value_class
class AndNode(Node):
    parts: tuple[Expression, ...]


@value_class
class OrNode(Node):
    parts: tuple[Expression, ...]


@value_class
class Implies(Node):
    left: Expression
    right: Expression


@value_class
class IffNode(Node):
    left: Expression
    right: Expression


@value_class
class Quantified(Node):
    """`kind variables where where: body`. Resolved, `where` is None: it has been made part of the body."""

    kind: Literal["forall", "exists", "exists!"]
    variables: Variables
    body: Expression
    where: Expression | None = None


type Operator = Literal["=", "!=", "<", "<=", ">", ">="]


@value_class
class Compare(Node):
    """A comparison. Resolved, if only one side is a constant then it is the right one."""

    operator: Operator
    left: Expression
    right: Expression


@value_class
class Within(Node):
    """`left in [low, high]`, or `low <= left <= high`."""

    left: Expression
    low: Expression
    high: Expression


@value_class
class Approx(Node):
    """`left ~= right +- width`.

    Resolved, `width` is the default tolerance where none was written. It is None only in an infinite base with no
    default: each occurrence then has a tolerance of its own that goes to zero, or shares the one of `~=[index]`.
    """

    left: Expression
    right: Expression
    width: Expression | None = None
    index: int | None = None


@value_class
class OneOf(Node):
    """Written only: `left in {Cold, Flu}`."""

    left: Expression
    options: tuple[Expression, ...]


@value_class
class Successor(Node):
    """Written only: `next[order, distance](x, y)`, or `circular[...]`, in which the first element follows the last."""

    kind: Literal["next", "circular"]
    order: str
    distance: Expression | None
    arguments: tuple[Expression, ...]


@value_class
class LiteralBlock(Node):
    """Written only, as the whole body of a fact: `symbol` has `value` at each row of `codes`.

    `codes` is an integer array with a column for each argument, which indexes that argument's `labels`.
    """

    symbol: str
    value: bool | str  # a function's value is the name of an individual
    labels: tuple[tuple[str, ...], ...] = field(hash=False)
    codes: Any = field(hash=False)
    positions: Iterable[Position] = field(default=(), hash=False)  # by row; empty if they are not known

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, LiteralBlock)
            and (self.symbol, self.value, self.labels) == (other.symbol, other.value, other.labels)
            and self.codes.tobytes() == other.codes.tobytes()
        )


# These unions are inspected at run time, which a `type` alias would not allow.
Leaf = logic.Term | logic.Atom | logic.Equal | logic.Member | logic.Truth
Mean = Probability | ExpectationNode
Comparison = Compare | Within | Approx
ArithmeticNode = Add | Minus | Multiply | Divide
Aggregate = CountNode | Proportion | SumNode
Connective = NotNode | AndNode | OrNode | Implies | IffNode
FormulaNode = logic.Truth | Connective | Quantified | Comparison | OneOf | Successor
NumberNode = Number | Placeholder | TermValue | Lookup | Logarithm | ArithmeticNode | Modulo | Aggregate | Mean
QueryNode = Reduction | Intervention | DistributionNode | JointNode
Expression = Leaf | Name | LiteralBlock | FormulaNode | NumberNode | QueryNode


# Declarations. They are written only: the checker collects them into the `Signature`.


@value_class
class Domain(Node):
    """`size` is a number or "infinite", with `names` included; a range of integers; or None for exactly `names`.

    With a `path`, the names are those in the CSV file's column of the domain's name.
    """

    name: str | None
    size: int | range | Literal["infinite"] | None
    names: tuple[Name | Number, ...] = ()
    path: str | None = None
    accepts_unlisted: bool = False  # `or unknown`: in a table that is scored, any other value counts as an empty cell


@value_class
class DeclaredSymbol(Node):
    """One symbol of a `Declaration`. A constant or a function has a `result`."""

    name: str
    arguments: tuple[str, ...] = ()
    result: str | None = None
    # The atoms that an evidence file lists, if the closed-world default makes the predicate's other atoms false.
    evidence_rows: frozenset[tuple[str, ...]] | None = field(default=None, compare=False, repr=False)


type DeclarationKind = Literal["predicate", "constant", "function"]


@value_class
class Declaration(Node):
    kind: DeclarationKind
    symbols: tuple[DeclaredSymbol, ...]


@value_class
class Order(Node):
    """`order predicate`. It resolves to a fact: the axioms of a strict linear order."""

    predicate: Name


@value_class
class Tolerance(Node):
    value: Number


@value_class
class TableStatement(Node):
    """`table name(sorts) = {key: number, (key, key): number}`, or `from path`, relative to its own file."""

    name: str
    sorts: tuple[str, ...]
    entries: tuple[tuple[tuple[Name | Number, ...], Number], ...] = ()
    path: str | None = None


@value_class
class Define(Node):
    name: str
    parameters: tuple[Binder, ...]
    body: Expression


# Knowledge and queries, in both forms


@value_class
class FactStatement(Node):
    body: Expression


@value_class
class Observe(Node):
    body: Expression


@value_class
class BeliefStatement(Node):
    """A probabilistic constraint. Written, `body` is the whole statement, with any `and` and `forall`.

    It resolves to one statement per comparison: `body` is a `Compare` (=, <=, >=), `Within` or `Approx` that is linear
    in P and E terms, and holds for each tuple of `variables` that satisfies `where`.
    """

    body: Expression
    variables: tuple[logic.Variable, ...] = ()
    where: Expression | None = None


@value_class
class WeightStatement(Node):
    """`weight value: body`. Resolved, `variables` are the free ones; `value` is a number, or uses tables."""

    value: Expression
    body: Expression
    variables: tuple[logic.Variable, ...] = ()


@value_class
class PropensityStatement(Node):
    """`propensity body | given strength strength`. Resolved, `body` is a `logic.Atom` or `logic.Apply`."""

    body: Expression
    given: Expression | None = None
    strength: Number | None = None
    variables: tuple[logic.Variable, ...] = ()


@value_class
class Closed(Node):
    """A closed-world declaration. It resolves to one per predicate, with the `rows` of indices that the facts state."""

    symbols: tuple[DeclaredSymbol, ...]
    rows: logic.RowSet = frozenset()


@value_class
class Independent(Node):
    """`forall variables where where: independent parts`. Resolved, each part is a `logic.Atom` or `logic.Apply`."""

    parts: tuple[Expression, ...]
    variables: Variables = ()
    where: Expression | None = None


@value_class
class Cause(Node):
    """`forall variables where where: cause causes -> effects`.

    Resolved, each item is a `logic.Atom` or `logic.Apply`, and `variables` include the free ones.
    """

    causes: tuple[Expression, ...]
    effects: tuple[Expression, ...]
    variables: Variables = ()
    where: Expression | None = None


@value_class
class Query(Node):
    """`? each variables where where: body | given`.

    Resolved, `given` is None, and `body` is a `DistributionNode`, or arithmetic on P and E terms
    and fixed numbers (`? a | b` is `Probability(a, b)`). `text` is the query as typed, without the `?`.
    """

    body: Expression
    given: Expression | None = None
    variables: Variables = ()
    where: Expression | None = None
    text: str = field(default="", compare=False)
    is_distribution: bool = False  # resolved only: the rows are the values of a term with free variables


Resolved = (
    FactStatement | Observe | BeliefStatement | WeightStatement | PropensityStatement | Closed | Independent | Cause
)
Statement = Domain | Declaration | Order | Tolerance | TableStatement | Define | Resolved | Query


def make_conjunction(parts: Sequence[Expression]) -> Expression:
    return AndNode(tuple(parts)) if len(parts) > 1 else parts[0] if parts else logic.TRUE


def make_disjunction(parts: Sequence[Expression]) -> Expression:
    return OrNode(tuple(parts)) if len(parts) > 1 else parts[0] if parts else logic.FALSE
