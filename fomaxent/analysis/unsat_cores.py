"""The satisfiability oracle for the extraction of minimal unsatisfiable subsets (MUS)."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from fomaxent.analysis.subproblems import build_subproblem
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Between, Count, Formula, walk_tree
from fomaxent.core.problem import Fact, Vocabulary
from fomaxent.core.world_space import CountingProblem, build_counting_problem
from fomaxent.engines.planner import open_space
from fomaxent.grounding import estimate_grounding_seconds, ground_problem
from fomaxent.grounding.cnf import Cnf

MAX_GROUNDING_SECONDS = 0.5  # up to here, SAT is tried before any engine
SHORT_CONFLICT_LIMIT = 10_000  # for that first attempt
LONG_CONFLICT_LIMIT = 1_000_000  # where no engine can count the worlds


class SatOracle:
    """A satisfiability oracle for subsets of `formulas`, given by index.

    Unless the formulas count, a SAT solver runs first with a short conflict limit, since it returns a core. Next comes
    a counting engine, which handles large and pigeonhole instances; then the solver with a long limit.
    """

    def __init__(self, vocabulary: Vocabulary, formulas: Sequence[Formula], engine: str) -> None:
        self._vocabulary = vocabulary
        self._formulas = formulas
        self._engine = engine
        self._sat_first = engine == "auto" and not any(isinstance(n, Between) for f in formulas for n in walk_tree(f))

    @cached_property
    def _solver(self) -> _AssumptionSolver | None:
        """Each formula as a literal to assume. None is a fact here, so none simplifies the others."""
        with suppress(DeclinedError):
            counts = tuple(Count((), formula) for formula in self._formulas)
            if (
                self._sat_first
                and estimate_grounding_seconds(CountingProblem(self._vocabulary, (), counts)) < MAX_GROUNDING_SECONDS
            ):
                return _AssumptionSolver(CountingProblem(self._vocabulary, ()), self._formulas)
        return None

    def find_core(self, indices: Collection[int]) -> Collection[int] | None:
        """Some of these that no world meets together, or None if a world meets them all."""
        if self._solver is not None:
            with suppress(DeclinedError):
                return self._solver.find_core(indices, SHORT_CONFLICT_LIMIT)
        job = build_counting_problem(build_subproblem(self._vocabulary, (Fact(self._formulas[i]) for i in indices), ()))
        if self._solver is None and self._sat_first:
            with suppress(DeclinedError):
                if estimate_grounding_seconds(job) < MAX_GROUNDING_SECONDS:
                    return None if _AssumptionSolver(job, ()).find_core((), SHORT_CONFLICT_LIMIT) is None else indices
        try:
            _, space = open_space(job, self._engine)
            return indices if space.compute_moments(np.zeros(0, np.longdouble)).log_z == -math.inf else None
        except DeclinedError as declined:
            if self._engine == "auto":
                with suppress(DeclinedError):
                    return None if _AssumptionSolver(job, ()).find_core((), LONG_CONFLICT_LIMIT) is None else indices
            raise declined


class _AssumptionSolver:
    def __init__(self, job: CountingProblem, formulas: Sequence[Formula]) -> None:
        from pysat.solvers import Solver

        grounding = ground_problem(job)
        with grounding.circuit.open_scope():
            literals = [grounding.ground_formula(formula) for formula in formulas]
            cnf = Cnf(grounding)
            self._literals = [cnf.encode_literal(literal) for literal in literals]
        self._solver = Solver("glucose4", bootstrap_with=cnf.clauses)

    def find_core(self, indices: Collection[int], conflicts: int) -> list[int] | None:
        from fomaxent.grounding.sat import BudgetedSat

        index_by_literal = {self._literals[i]: i for i in indices}
        if BudgetedSat(conflicts).is_satisfiable(self._solver, list(index_by_literal)):
            return None
        return [index_by_literal[literal] for literal in self._solver.get_core() or ()]
