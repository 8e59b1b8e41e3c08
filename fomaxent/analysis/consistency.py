"""Feasibility of beliefs with every presupposed condition possible, by linear programming, with Farkas certificates."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal

from fomaxent.analysis.representative_polytope import build_representative_polytope
from fomaxent.core.capabilities import MAP_WORLD
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import ONE, Count
from fomaxent.core.options import AUTO
from fomaxent.core.problem import Constraint, Problem
from fomaxent.core.rationals import UNIT, as_fraction
from fomaxent.core.world_space import build_counting_problem
from fomaxent.engines.planner import open_capable_space
from fomaxent.fitting.column_generation import MIN_ORACLE_ROWS, ColumnSource, ExplicitColumns, select_column_source
from fomaxent.fitting.credal import CredalSet
from fomaxent.fitting.simplex import LpOptimum

type Reason = Literal["facts", "impossible-condition", "dutch-book"]


@dataclass(frozen=True)
class InfeasibilityCertificate:
    """The reason why no distribution is feasible. Constraints are identified by index."""

    reason: Reason
    involved: tuple[int, ...] = ()  # these fail together, though some may not be needed; the highest stakes first
    stakes: Mapping[int, Fraction] = field(default_factory=dict)  # Σ stake · terms <= -loss in every world
    loss: Fraction = Fraction(0)


def build_column_source(
    problem: Problem, engine: str, extra: Sequence[Count] = ()
) -> tuple[ColumnSource, tuple[Count, ...]]:
    """Return the LP's column source for the problem's features and the `extra` counts, and those features."""
    job = replace(build_counting_problem(problem, extra), is_for_fitting=False)
    with suppress(DeclinedError):
        if engine == AUTO and len((polytope := build_representative_polytope(job)).rhs) <= MIN_ORACLE_ROWS:
            return ExplicitColumns(polytope, job), job.features
    try:
        space = open_capable_space(job, engine, MAP_WORLD)
    except DeclinedError as declined:
        if engine != AUTO:
            raise
        from fomaxent.analysis.maxsat import MaxSatSpace

        try:
            space = MaxSatSpace(job, declined)
        except DeclinedError:
            raise declined from None
    return select_column_source(space, job, len(problem.constraints)), job.features


class FeasibilityChecker:
    """Constraints over one world space, of which any subset can be tested.

    After them in the program comes one inequality for each condition, which holds its expectation above a margin.
    """

    def __init__(
        self, column_source: ColumnSource, features: Sequence[Count], constraints: Sequence[Constraint]
    ) -> None:
        self.constraints = constraints
        self.features = features
        conditions = dict.fromkeys([ONE, *(c.condition for c in constraints if c.condition)])
        self._rows = {condition: len(constraints) + i for i, condition in enumerate(conditions)}
        rows = [Constraint(((Fraction(-1), condition),), equality=False) for condition in conditions]
        self.credal = CredalSet(column_source, features, [*constraints, *rows])
        self._margin = self.credal.add_margin(self._rows.values())
        # All but the instances of a `forall` whose condition the facts rule out.
        self.stated = [
            i
            for i, c in enumerate(constraints)
            if c.instance is None or c.condition is None or self.credal.is_possible(c.condition)
        ]

    def find_certificate(self, indices: Collection[int] | None = None) -> InfeasibilityCertificate | None:
        """None if the constraints can be met. A Dutch book has the largest loss for stakes of up to 1 an instance."""
        if not self.credal.has_worlds:
            return InfeasibilityCertificate("facts")
        indices = self.stated if indices is None else indices
        optimum = self.credal.minimize_violation({i: self.constraints[i].instances for i in indices})
        if optimum.value:
            stakes = {i: as_fraction(y) for i, y in sorted(self.credal.get_multipliers(optimum).items())}
            return InfeasibilityCertificate(
                "dutch-book", tuple(sorted(stakes, key=lambda i: -abs(stakes[i]))), stakes, as_fraction(optimum.value)
            )
        if self.has_possible_conditions(indices, optimum):
            return None
        optimum = self.maximize_margin(indices)
        if optimum.value:
            return None
        rows = self.credal.get_multipliers(optimum)
        involved = {i for i in indices if i in rows}
        unexplained = {condition for condition, row in self._rows.items() if row in rows}
        unexplained -= {self.constraints[i].condition for i in involved}
        involved.update({c: i for i in indices if (c := self.constraints[i].condition) in unexplained}.values())
        return InfeasibilityCertificate("impossible-condition", tuple(sorted(involved)))

    def with_constraints(self, constraints: Sequence[Constraint]) -> FeasibilityChecker:
        """Return the checker of other `constraints` over the same worlds."""
        return FeasibilityChecker(self.credal.column_source, self.features, constraints)

    def can_satisfy(self, constraints: Sequence[Constraint]) -> bool:
        return self.with_constraints(constraints).find_certificate() is None

    def _collect_conditions(self, indices: Iterable[int]) -> set[Count]:
        return {condition for i in indices if (condition := self.constraints[i].condition)}

    def has_possible_conditions(self, indices: Iterable[int], optimum: LpOptimum) -> bool:
        """Whether each of these constraints' conditions is possible under the optimum's distribution."""
        return all(
            self.credal.compute_mean(((Fraction(1), condition),), optimum)
            for condition in self._collect_conditions(indices)
        )

    def maximize_margin(self, indices: Collection[int]) -> LpOptimum:
        """Meet the constraints with all their conditions possible; the value is 0 if that cannot be done."""
        self.credal.enforce_constraints(
            [*indices, *(self._rows[condition] for condition in self._collect_conditions(indices) | {ONE})]
        )
        return self.credal.minimize_expectation((), {self._margin: -UNIT}, until=bool)


def build_checker(problem: Problem, engine: str) -> FeasibilityChecker:
    slopes = [count for c in problem.constraints if c.terms or c.condition for _, count in c.slope if count != ONE]
    return FeasibilityChecker(*build_column_source(problem, engine, slopes), problem.constraints)
