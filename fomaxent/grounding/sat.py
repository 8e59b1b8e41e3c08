"""SAT queries on a grounding, within a limit on conflicts: one model, a proof that there is none, or all of them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pysat.solvers import Solver

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Formula
from fomaxent.core.world_space import Indices
from fomaxent.grounding.cnf import Cnf
from fomaxent.grounding.gates import FALSE_LITERAL
from fomaxent.grounding.ground_circuit import Grounding

MAX_CONFLICTS = 300_000  # for one question
_SLICE = 2_000  # conflicts between checks of the deadline


class UndecidedError(DeclinedError):
    def __init__(self) -> None:
        super().__init__("the SAT solver reached its conflict limit before deciding which worlds are possible")


def _count_work(solver: Any) -> int:
    """Conflicts so far. In a large formula each takes longer, so propagations count too."""
    statistics = solver.accum_stats()
    return int(statistics["conflicts"] + statistics["propagations"] // 200)


class BudgetedSat:
    """Calls of a solver that share a limit on conflicts, so that the outcome does not depend on the machine."""

    def __init__(self, conflicts: int = MAX_CONFLICTS) -> None:
        self.remaining_conflicts = conflicts

    def is_satisfiable(self, solver: Any, assumptions: Sequence[int] = ()) -> bool:
        while self.remaining_conflicts > 0:
            check_deadline()
            before = _count_work(solver)
            solver.conf_budget(_SLICE)
            # With `expect_interrupt`, python-sat leaves Ctrl-C to Python.
            found = solver.solve_limited(list(assumptions), expect_interrupt=True)
            self.remaining_conflicts -= _count_work(solver) - before + 1 + len(assumptions) // 100
            if found is not None:
                return bool(found)
        raise UndecidedError


def solve_clauses(clauses: Any, conflicts: int, assumptions: Sequence[int] = ()) -> list[int] | None:
    with Solver(name="minisat22", bootstrap_with=clauses) as solver:
        return solver.get_model() if BudgetedSat(conflicts).is_satisfiable(solver, assumptions) else None


def find_model(grounding: Grounding, formula: Formula, conflicts: int = MAX_CONFLICTS) -> Indices | None:
    """The variables' value indices in a possible world where `formula` holds; None if there is none."""
    with grounding.circuit.open_scope():
        if (literal := grounding.ground_formula(formula)) == FALSE_LITERAL:
            return None
        cnf = Cnf(grounding)
        assumption = cnf.encode_literal(literal)  # this adds clauses
        model = solve_clauses(cnf.clauses, conflicts, [assumption])
        return None if model is None else cnf.decode_model(model)[: grounding.size]


def enumerate_models(cnf: Cnf, variables: Sequence[int], max_count: int, conflicts: int) -> Indices | None:
    """Return the value indices of `variables` in each model, as columns; None if they are too many or too slow."""
    search, found = BudgetedSat(conflicts), list[Indices]()
    with Solver(name="minisat22", bootstrap_with=cnf.clauses) as solver, suppress(UndecidedError):
        while len(found) <= max_count:
            if not search.is_satisfiable(solver):
                rows: Any = np.array(found, np.int32)
                models: Indices = rows.reshape(len(found), len(variables)).T
                return models
            state = cnf.decode_model(solver.get_model())
            found.append(state[variables])
            literals = cnf.encode_state(state)
            solver.add_clause([-literals[variable] for variable in variables])
    return None
