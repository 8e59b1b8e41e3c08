"""Sums and products of counts, and the grounding of variables, within the limits on one statement's expansion."""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import product

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import IntractableError, Position
from fomaxent.core.fresh_names import extend_name
from fomaxent.core.logic import ONE, Count, Formula, Individual, Linear, Term, Variable
from fomaxent.language.limits import (
    MAX_EXPANSION,
    MAX_EXPONENT,
    MAX_VARIABLES,
    check_magnitude,
    make_expansion_error,
)
from fomaxent.language.signature import Signature
from fomaxent.lowering.value_grid import Values

Terms = Iterable[tuple[Fraction | int, Count]]


def scale_terms(factor: Fraction | int, terms: Terms) -> Linear:
    ratio = factor if isinstance(factor, Fraction) else Fraction(factor)
    return tuple([(ratio if c == 1 else ratio * c, count) for c, count in terms]) if ratio else ()


def get_constant(terms: Linear) -> Fraction | None:
    return Fraction(0) if not terms else terms[0][0] if len(terms) == 1 and terms[0][1] == ONE else None


class CountAlgebra:
    """The operations for the statement or query at `position`. `values` is always a substitution of variables."""

    def __init__(self, signature: Signature, position: Position | None) -> None:
        self.signature = signature
        self.position = position
        self._expansion_size = 0
        self._repeats = 1  # how many times the enclosing expansions will lower the current part

    def charge_expansion(self, size: int) -> None:
        check_deadline()
        self._expansion_size += size
        if max(self._expansion_size, self._repeats * size) > MAX_EXPANSION:
            raise make_expansion_error(self.position)

    def count_tuples(self, variables: Sequence[Variable]) -> int:
        return self.signature.count_tuples(variables)

    def ground_variables(self, variables: Sequence[Variable], values: Values) -> Iterator[Values]:
        """Yield `values` extended by each assignment of individuals to `variables`."""
        if not variables:
            yield values
            return
        tuple_count = self.count_tuples(variables)
        self.charge_expansion(tuple_count)
        self._repeats *= tuple_count
        try:
            for row in product(*([Individual(v.sort, i) for i in range(self.count_tuples((v,)))] for v in variables)):
                check_deadline()
                yield {**values, **dict(zip(variables, row, strict=True))}
        finally:
            self._repeats //= tuple_count

    def sum_terms[T: (int, Fraction)](
        self, variables: tuple[Variable, ...], guard: Formula, terms: Iterable[tuple[T, Count]]
    ) -> Iterator[tuple[T, Count]]:
        """The sum of the terms over the tuples that satisfy `guard`."""
        for coefficient, count in terms:
            body = logic.make_and((guard, count.body))
            if not isinstance(body, logic.Truth):
                yield coefficient, self.make_count(variables + count.variables, body)
            elif body.value:
                yield coefficient * self.count_tuples(variables + count.variables), ONE

    def make_count(self, variables: tuple[Variable, ...], body: Formula) -> Count:
        if len(variables) > 1 and (
            len(variables) > MAX_VARIABLES
            or math.prod(self.signature.sorts[variable.sort].size or 1 for variable in variables) > 10**MAX_EXPONENT
        ):
            message = (
                f"this counts over more than {MAX_VARIABLES} variables or 1e{MAX_EXPONENT} tuples, which is the limit"
            )
            raise IntractableError(message, self.position)
        return Count(variables, body)

    def multiply_terms(self, left: Linear, right: Linear) -> Linear:
        """Multiply two sums of counts. A product of counts is a count of pairs."""
        for one, other in ((left, right), (right, left)):
            if (factor := get_constant(one)) is not None:
                return tuple([(check_magnitude(c, self.position), count) for c, count in scale_terms(factor, other)])
        self.charge_expansion(len(left) * len(right) - 1)
        return logic.make_linear(
            (check_magnitude(a * b, self.position), self._multiply_counts(x, y)) for a, x in left for b, y in right
        )

    def _multiply_counts(self, first: Count, second: Count) -> Count:
        if first.variables or second.variables:
            first = rename_apart(first, second)
            second = rename_apart(second, first)
        return self.make_count(first.variables + second.variables, logic.make_and((first.body, second.body)))


def _get_variable_names(count: Count) -> set[str]:
    return {variable.name for variable in (*logic.list_bound_variables(count), *logic.get_free_variables(count))}


def rename_apart(count: Count, other: Count) -> Count:
    """The count, with variables whose names occur nowhere in `other`."""
    other_names = _get_variable_names(other)
    used = other_names | _get_variable_names(count)
    renaming: dict[Term, Term] = {}
    variables = []
    for variable in count.variables:
        # A prime cannot clash with a source name.
        name = extend_name(variable.name, used, "'") if variable.name in other_names else variable.name
        used.add(name)
        variables.append(Variable(name, variable.sort))
        renaming[variable] = variables[-1]
    return Count(tuple(variables), logic.substitute_terms(count.body, renaming))
