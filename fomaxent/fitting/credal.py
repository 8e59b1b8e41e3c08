"""The credal set of some linear constraints over a world space, as an exact linear program with column generation."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
from flint import fmpq

from fomaxent.core.logic import ONE, Count, Linear
from fomaxent.core.problem import Constraint
from fomaxent.core.rationals import UNIT, ZERO, Rational, Vector, add_multiple, as_rational, compute_dot
from fomaxent.fitting.column_generation import Column, ColumnSource, ExplicitColumns, OracleColumns
from fomaxent.fitting.simplex import LinearProgram, LpOptimum

MAX_CHEAP_ROWS = 12  # above this, an exact solve costs far more than a MAP query


class CredalSet:
    """The distributions that satisfy `constraints`, as a linear program whose rows are the polytope's equalities and
    then the constraints.

    Each constraint has a surplus and a slack column, so that any subset can be enforced. Call `find_feasible_point`
    first: `minimize_expectation` requires feasible constraints.
    """

    def __init__(
        self, column_source: ColumnSource, features: Sequence[Count], constraints: Sequence[Constraint]
    ) -> None:
        self.column_source = column_source
        self.constraints = constraints
        self.has_all_columns = column_source.is_complete(len(constraints))
        self._first_row = first_row = len(column_source.rhs)
        self._coordinates = {feature: first_row + i for i, feature in enumerate(features)}
        self.forms = [self.build_form(constraint.terms) for constraint in constraints]
        self._uses: dict[int, Vector] = {i: {i: UNIT} for i in range(first_row)}  # by coordinate: its weight by row
        for i, (form, _) in enumerate(self.forms):
            for key, value in form.items():
                self._uses.setdefault(key, {})[first_row + i] = value
        self.program = LinearProgram([*map(fmpq, column_source.rhs), *(-constant for _, constant in self.forms)])
        self._surplus = [self.program.add_column({first_row + i: -UNIT}) for i in range(len(constraints))]
        self._slack = [self.program.add_column({first_row + i: UNIT}) for i in range(len(constraints))]
        self._entries: dict[int, dict[int, Rational]] = {}  # by coordinate, its value in each column
        self.configurations = [
            self.add_column(column) for column in column_source.get_initial_columns(len(constraints))
        ]
        self.enforce_constraints(range(len(constraints)))

    @property
    def has_worlds(self) -> bool:
        return bool(self.configurations) or not any(self.column_source.rhs)

    def build_form(self, terms: Linear) -> tuple[Vector, Rational]:
        """The sum as weights on the columns' coordinates, and a constant."""
        form = {self._coordinates[count]: as_rational(c) for c, count in terms if count != ONE}
        return form, compute_dot(form, self.column_source.offsets) + as_rational(
            sum(c for c, count in terms if count == ONE)
        )

    def is_possible(self, count: Count) -> bool:
        """Whether the count is positive in some world, whatever the constraints."""
        return count == ONE or self.column_source.is_possible(self._coordinates[count])

    def add_column(self, column: Column | Vector) -> int:
        """Add a configuration, or a mixture of them, and return its column index."""
        entries: Vector = {}
        for key, value in column.items():
            if value and key in self._uses:
                add_multiple(entries, value, self._uses[key])
        index = self.program.add_column(entries)
        for key, value in column.items():
            if value and key >= self._first_row:
                self._entries.setdefault(key, {})[index] = value
        return index

    def add_margin(self, constraints: Iterable[int]) -> int:
        """Add a column that measures a common slack of these inequalities, and return its index."""
        return self.program.add_column({self._first_row + i: UNIT for i in constraints})

    def enforce_constraints(self, constraints: Collection[int]) -> None:
        """Enforce only the constraints with these indices."""
        closed = self.program.fixed_columns
        closed.difference_update(self._surplus, self._slack)
        closed.update(self._surplus[i] for i in constraints)
        closed.update(self._slack[i] for i in constraints if self.constraints[i].equality)

    def minimize_violation(self, weights: Mapping[int, Fraction | int], enforced: Collection[int] = ()) -> LpOptimum:
        """Minimise the weighted sum of the violations of the constraints in `weights`, which are enforced
        afterwards.
        """
        self.enforce_constraints(enforced)
        cost = {self._surplus[i]: as_rational(weight) for i, weight in weights.items()}
        cost.update({self._slack[i]: cost[self._surplus[i]] for i in weights if self.constraints[i].equality})
        optimum = self.minimize_expectation((), cost, until=lambda value: not value)
        self.enforce_constraints([*enforced, *weights])
        return optimum

    def find_feasible_point(self) -> LpOptimum:
        """Minimise the sum of all the violations. The value is 0 if the constraints are feasible."""
        return self.minimize_violation(dict.fromkeys(range(len(self.constraints)), 1))

    def minimize_expectation(
        self, terms: Linear, cost: Vector | None = None, until: Callable[[Rational], bool] = lambda value: False
    ) -> LpOptimum:
        """Minimise the expectation of `terms` plus a `cost` by column; stop early at a value for which `until`
        holds.
        """
        form, constant = self.build_form(terms)
        if isinstance(self.column_source, OracleColumns) and self.program.row_count > MAX_CHEAP_ROWS:
            self._generate_float_columns(form, cost or {}, lambda value: until(value + constant))
        while True:
            optimum = self.program.minimize_cost(self._build_cost(form, cost or {}))
            optimum = replace(optimum, value=optimum.value + constant)
            if until(optimum.value) or self.has_all_columns:
                return optimum
            columns = self.column_source.find_improving_columns(
                self.compute_prices(optimum, form), 2 * self.program.row_count + 8
            )
            if not columns:
                return optimum
            self.configurations.extend(map(self.add_column, columns))

    def find_unique_solution(self) -> LpOptimum | None:
        """Return the distribution if the basis shows that it is the only feasible one."""
        return self.minimize_expectation(()) if self.has_all_columns and self.program.is_determined() else None

    def _build_cost(self, form: Vector, cost: Vector) -> Vector:
        total = dict(cost)
        for key, weight in form.items():
            add_multiple(total, weight, self._entries.get(key, {}))
        return total

    def _generate_float_columns(self, form: Vector, cost: Vector, until: Callable[[Rational], bool]) -> None:
        """Generate most of the optimum's columns in floating point, since the oracle returns one at a time."""
        total = self._build_cost(form, cost)
        while (estimate := self.program.estimate_optimum(total)) is not None and not until(estimate.value):
            prices = self.compute_prices(estimate, form)
            for column in self.column_source.find_improving_columns(prices, 1):
                noise = (1 + sum(abs(prices.get(key, 0)) * value for key, value in column.items())) / 10**8
                if compute_dot(prices, column) > noise:
                    self.configurations.append(self.add_column(column))
                    total[self.configurations[-1]] = compute_dot(form, column)
                    break
            else:
                return

    def classify_constraints(self) -> tuple[set[int], set[int]]:
        """Return some constraints that the others do not entail, and all that may depend on others.

        Both come from one feasible solution. A constraint is independent if the free basic columns can follow a change
        of its right-hand side alone. If it is active too, it is not entailed.
        """
        mixtures: list[int] = []
        if self.has_all_columns and isinstance(self.column_source, ExplicitColumns) and self.column_source.size:
            mixtures.append(
                self.add_column(self.column_source.compute_centroid(np.ones(self.column_source.size, bool)))
            )
        optimum = self.minimize_expectation((), dict.fromkeys(mixtures, -UNIT))
        tied = self.program.find_dependent_rows({*optimum.primal, *(self.configurations if optimum.value else ())})
        dependent = {row - self._first_row for row in tied if row >= self._first_row}
        return {i for i, slack in enumerate(self._slack) if slack not in optimum.primal} - dependent, dependent

    def compute_prices(self, optimum: LpOptimum, objective: Vector) -> Vector:
        """The dual solution minus `objective`, by coordinate: a column improves if its product with these is
        positive.
        """
        prices = {i: price for i, price in optimum.dual.items() if i < self._first_row}
        add_multiple(prices, -UNIT, objective)
        for i, price in self.get_multipliers(optimum).items():
            add_multiple(prices, price, self.forms[i][0])
        return prices

    def get_multipliers(self, optimum: LpOptimum) -> Vector:
        """y, by constraint, such that in every world the objective less Σ y · terms is at least the optimum."""
        return {i - self._first_row: price for i, price in optimum.dual.items() if i >= self._first_row}

    def compute_mean(self, terms: Linear, optimum: LpOptimum) -> Rational:
        """The expectation under the distribution that reaches an optimum."""
        form, constant = self.build_form(terms)
        return constant + sum(
            (w * compute_dot(self._entries.get(key, {}), optimum.primal) for key, w in form.items()), ZERO
        )
