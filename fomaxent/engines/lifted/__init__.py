"""The lifted engine: weighted first-order model counting (WFOMC) in time polynomial in the domain sizes.

A counting problem is normalized (`preprocessing`) and decomposed by first-order knowledge compilation (`compiler`);
each remaining two-variable theory is summed by `cell_decomposition`. The result is one arithmetic `circuit`, evaluated
by a `forward_pass` in log space or in `ball_arithmetic`.
"""

from fomaxent.core.world_space import CountingProblem, Plan
from fomaxent.engines.lifted.budget import ROW_SECONDS, STEP_SECONDS, TooManyStepsError
from fomaxent.engines.lifted.partition_function import PartitionFunction
from fomaxent.engines.lifted.preprocessing import build_wfomc_problem
from fomaxent.engines.lifted.space import LiftedSpace, attach_source_positions

_PROBE_STEPS = 1_500
_PROBE_STATEMENTS = 300
_FIT_PASSES = 30


def build_plan(counting_problem: CountingProblem) -> Plan:
    """Return a plan for `counting_problem`, with its cost taken from the circuit if a probe compiles it, and otherwise
    estimated from the number of statements.
    """
    problem = build_wfomc_problem(counting_problem)

    def build_space() -> LiftedSpace:
        with attach_source_positions(problem):
            return LiftedSpace(PartitionFunction(problem))

    pass_count = _FIT_PASSES if counting_problem.is_for_fitting else 1
    statement_count = len(counting_problem.features) + len(problem.facts)
    if statement_count > _PROBE_STATEMENTS:
        return Plan("lifted", statement_count * (1e-3 + 2e-5 * pass_count), "many statements", build_space)
    try:
        with attach_source_positions(problem):
            partition_function = PartitionFunction(problem, _PROBE_STEPS)
    except TooManyStepsError:
        return Plan("lifted", 10.0 + 0.1 * pass_count, "many cases", build_space)
    space = LiftedSpace(partition_function)
    if partition_function.untruncated_circuit is None:
        return Plan("lifted", 0.6 + 0.4 * pass_count, "a large sum, cut to its largest terms", lambda: space)
    circuit = partition_function.untruncated_circuit.circuit
    # The circuit is already compiled, but each query compiles a similar one.
    seconds = 2e-3 + 2 * STEP_SECONDS * circuit.budget.steps + pass_count * (5e-4 + ROW_SECONDS * circuit.budget.rows)
    return Plan("lifted", seconds, f"{int(circuit.budget.rows) + len(circuit.blocks):,} terms", lambda: space)
