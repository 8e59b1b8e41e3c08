"""The intermediate representation of a finite base (facts, prior weights, moment constraints)."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import repeat
from typing import Literal

from fomaxent.core.errors import Position
from fomaxent.core.logic import (
    FALSE,
    TRUE,
    Apply,
    Atom,
    Count,
    Formula,
    Individual,
    Item,
    Linear,
    Member,
    Node,
    Term,
    Truth,
    Variable,
    get_conjuncts,
    walk_tree,
)
from fomaxent.core.value_class import value_class

AUXILIARY_PREFIX = "\0"  # no identifier starts so


def is_auxiliary(symbol: str) -> bool:
    """Whether `symbol` is one that a likelihood or an intervention added, which results leave out."""
    return symbol.startswith(AUXILIARY_PREFIX)


@dataclass(frozen=True)
class Sort:
    name: str
    size: int  # at least 1
    names: tuple[str, ...] = ()  # of the first individuals; a range of integers has its numerals here

    def get_label(self, index: int) -> str:
        """Return the name of an individual, or a label such as `Person#4` if it has none."""
        return self.names[index] if index < len(self.names) else f"{self.name}#{index + 1}"


@dataclass(frozen=True)
class Symbol:
    """A predicate symbol, or a function symbol if it has a `result` sort."""

    name: str
    arguments: tuple[str, ...] = ()
    result: str | None = None

    def make_variables(self) -> tuple[Variable, ...]:
        """Return a variable for each argument."""
        return tuple(Variable(f"x{index}", sort) for index, sort in enumerate(self.arguments, 1))

    def make_item(self, arguments: Iterable[Term]) -> Item:
        """Return the atom or the function's application."""
        return (Apply if self.result else Atom)(self.name, tuple(arguments))

    def make_ground_item(self, indices: Iterable[int]) -> Item:
        return self.make_item(map(Individual, self.arguments, indices, strict=True))


def find_individuals(symbols: Mapping[str, Symbol], node: object) -> Iterator[tuple[str, int]]:
    """Yield the sort and index of each individual that `node` itself names, as a term or in the rows of a table."""
    if isinstance(node, Individual):
        yield node.sort, node.index
    elif isinstance(node, Member):
        array = getattr(node.rows, "array", None)  # of a `RowArray`, whose tuples are slow to build
        columns = zip(*node.rows, strict=True) if array is None else array.T.tolist()
        for term, column in zip(node.arguments, columns, strict=False):
            yield from zip(repeat(get_sort_name(term, symbols)), set(column))


def get_sort_name(term: Term, symbols: Mapping[str, Symbol]) -> str:
    return str(symbols[term.symbol].result) if isinstance(term, Apply) else term.sort


@dataclass(frozen=True)
class Vocabulary:
    sorts: Mapping[str, Sort]
    symbols: Mapping[str, Symbol]

    def get_sort(self, term: Term) -> Sort:
        return self.sorts[get_sort_name(term, self.symbols)]

    def iter_named(self, node: Node) -> Iterator[Individual]:
        """Yield the individuals that `node` names, as terms or in the rows of its tables."""
        for part in walk_tree(node):
            if isinstance(part, Individual | Member):
                yield from (Individual(*pair) for pair in sorted(set(find_individuals(self.symbols, part))))

    def count_tuples(self, variables: Iterable[Variable]) -> int:
        """Return the number of tuples that `variables` range over."""
        return math.prod(self.sorts[variable.sort].size for variable in variables)

    def get_shape(self, symbol: str) -> tuple[int, ...]:
        """Return the size of the sort of each argument of `symbol`."""
        return tuple([self.sorts[sort].size for sort in self.symbols[symbol].arguments])

    def count_all_entries(self) -> int:
        return sum(map(self.count_entries, self.symbols))

    def count_entries(self, symbol: str) -> int:
        """Return the number of ground atoms of a predicate, or of argument tuples of a function."""
        return math.prod(self.get_shape(symbol))

    def count_values(self, symbol: str) -> int:
        """Return the number of values that each entry of `symbol` can take."""
        result = self.symbols[symbol].result
        return 2 if result is None else self.sorts[result].size

    def list_values(self, symbol: str) -> Sequence[Truth | Individual]:
        """Return the values that each entry of `symbol` can take; for a predicate, false and then true."""
        result = self.symbols[symbol].result
        return (FALSE, TRUE) if result is None else [Individual(result, i) for i in range(self.sorts[result].size)]

    def list_value_labels(self, symbol: str) -> tuple[str, ...]:
        """Return the text of each of `list_values`."""
        if (result := self.symbols[symbol].result) is None:
            return "false", "true"
        return tuple(map(self.sorts[result].get_label, range(self.sorts[result].size)))

    def get_log_world_count(self) -> float:
        """The natural logarithm of the number of worlds, before any fact."""
        return math.fsum(self.count_entries(symbol) * math.log(self.count_values(symbol)) for symbol in self.symbols)

    def restrict_to(self, symbols: Iterable[str]) -> Vocabulary:
        return Vocabulary(self.sorts, {name: self.symbols[name] for name in symbols})


@value_class
class Fact:
    """A closed formula that holds in every world.

    `closed p` is the fact `ForAll(xs, Or((Not(Atom(p, xs)), Member(xs, rows))))`, or with no rows
    `ForAll(xs, Not(Atom(p, xs)))`; the literals that determined `rows` remain separate facts.
    """

    formula: Formula
    source: Position | None = None  # of the statement; None for what was derived


@value_class
class Weight:
    """A prior factor of exp(value · count)."""

    value: Fraction
    count: Count
    source: Position | None = None


@value_class
class Constraint:
    """A moment constraint: Σ coefficient · E[count] is 0, or is at most 0.

    The terms are on the scale of the belief as written, so they are the payoff of a unit bet: free variables
    are averaged, not summed. `P(a | b) = p` is (1 - p)·[a and b] - p·[not a and b], and `P(a) = p` likewise:
    nothing cancels however near p is to 0 or 1, and at 0 or 1 the terms all have one sign. `>=` is negated.
    """

    terms: Linear
    equality: bool
    source: Position | None = None
    slope: Linear = ()  # the derivative of `terms` in the belief's number
    number: Fraction | None = None  # that number, if the belief is compared with one
    side: Literal["lower", "upper"] | None = None  # which bound on the belief's left side an inequality is
    condition: Count | None = None  # presupposed: its expectation must not be zero
    instance: tuple[tuple[str, str], ...] | None = None  # under a `forall`: a representative's name for each variable
    instances: int = 1  # how many symmetric instances the terms are the average of
    statement: int = field(default=-1, compare=False)  # the index of its belief in the resolved base
    premises: frozenset[Position | None] = frozenset()  # of `independent`: the lines that imply a marginal for it


@dataclass(frozen=True)
class Problem:
    """A lowered finite base: vocabulary, facts, weights, moment constraints and evidence.

    An instance of a `forall` whose condition the facts rule out is kept: it reads 0 = 0, and presupposes nothing.
    """

    vocabulary: Vocabulary
    facts: tuple[Fact, ...] = ()
    weights: tuple[Weight, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    evidence: tuple[Fact, ...] = ()  # left out of the fit; the model conditions every question on it

    def with_facts(self, formulas: Iterable[Formula]) -> Problem:
        """Return this problem with a derived fact for each conjunct of `formulas`."""
        return replace(self, facts=(*self.facts, *(Fact(x) for formula in formulas for x in get_conjuncts(formula))))

    def condition_on_evidence(self) -> Problem:
        """Return this problem with its evidence as facts, which is the posterior if it has no constraints."""
        return replace(self, facts=self.facts + self.evidence, evidence=())


ProblemStatement = Fact | Weight | Constraint


def split_conjuncts(facts: Iterable[Fact]) -> tuple[Fact, ...]:
    """Return a fact for each conjunct of `facts`, with the source of the whole."""
    return tuple(
        fact if part is fact.formula else Fact(part, fact.source)
        for fact in facts
        for part in get_conjuncts(fact.formula)
    )


def list_counts(constraint: Constraint) -> list[Count]:
    """Every count that a constraint reads, its condition included."""
    return [count for _, count in constraint.terms] + ([constraint.condition] if constraint.condition else [])


def get_nodes(statement: ProblemStatement) -> Sequence[Node]:
    if isinstance(statement, Constraint):
        return list_counts(statement)
    return [statement.formula if isinstance(statement, Fact) else statement.count]


def list_statements(problem: Problem) -> list[ProblemStatement]:
    return [*problem.facts, *problem.evidence, *problem.weights, *problem.constraints]
