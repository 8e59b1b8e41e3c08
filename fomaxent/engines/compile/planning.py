"""Plans the `compile` engine: the sparse or the dense junction tree, with its estimated cost."""

from collections.abc import Callable
from functools import partial

from fomaxent.core.errors import DeclinedError
from fomaxent.core.world_space import CountingProblem, Plan
from fomaxent.engines.compile.sparse.factorization import Factorization
from fomaxent.engines.compile.sparse.junction_tree import JunctionTree, OverBudgetError
from fomaxent.engines.compile.sparse.layout import plan_elimination
from fomaxent.engines.compile.sparse.space import CompiledSpace, check_jacobian_size
from fomaxent.engines.planner import ProblemSize
from fomaxent.engines.registry import MIN_SECONDS_FOR_DENSE_TREE, CompileEngine
from fomaxent.grounding import ground_problem
from fomaxent.language.garbage_collection import pause_gc

_PROBE_ROWS = 400_000  # listed in planning; past that, the estimate uses an upper bound
_FIT_PASSES = 60
_SECOND_PLAN_RATIO = 3  # a plan that costs this many times the grounding justifies planning the other tree
_SECONDS_PER_ROW = 3e-8  # up the tree and down again
_SECONDS_PER_MATRIX_ROW = 1e-8
_SECONDS_PER_LEVEL = 7e-5
_SECONDS_TO_LIST_A_ROW = 1e-7


@pause_gc()
def build_plan(job: CountingProblem) -> Plan:
    """Plan the sparse tree or, for a problem that needs no Jacobian, the dense one if that is cheaper."""
    if job.is_for_fitting:
        return _build_sparse_plan(job)
    size = ProblemSize(job)
    sparse_seconds = size.grounding_cost
    planners = [partial(_build_sparse_plan, job), partial(_build_dense_plan, job, sparse_seconds)]
    plans: list[Plan] = []
    refusals: dict[object, DeclinedError] = {}
    for planner in reversed(planners) if CompileEngine.prefers_dense_tree(size) else planners:
        try:
            plans.append(planner())
        except DeclinedError as refusal:
            refusals[planner] = refusal
        if plans and plans[0].seconds <= max(_SECOND_PLAN_RATIO * sparse_seconds, MIN_SECONDS_FOR_DENSE_TREE):
            break
    if not plans:
        raise refusals[planners[0]]
    return min(plans, key=lambda plan: plan.seconds)


def _build_dense_plan(job: CountingProblem, sparse_seconds: float) -> Plan:
    from fomaxent.engines.compile.dense import FactorGraphTree
    from fomaxent.engines.compile.dense.space import MAX_GROUNDINGS, DenseSpace
    from fomaxent.grounding.tabulation import ground_factor_graph

    if (graph := ground_factor_graph(job, MAX_GROUNDINGS)).gates:
        raise DeclinedError("counts and quantifiers over many atoms suit the running sums of the sparse tree")
    dense = FactorGraphTree(graph)
    summary = f"{len(graph.cardinalities):,} variables, {dense.tree.summary}"
    build_space = partial(DenseSpace, job, lambda: _plan_sparse_tree(job)[2](), build_plan, dense, sparse_seconds)
    return Plan(CompileEngine.name, dense.tree.estimate_seconds(), summary, build_space)


def _build_sparse_plan(job: CountingProblem) -> Plan:
    seconds, summary, build_tree = _plan_sparse_tree(job)

    def build_space() -> CompiledSpace:
        tree = build_tree()  # at once, so that the planner sees a refusal
        return CompiledSpace(job, lambda: tree, build_plan)

    return Plan(CompileEngine.name, seconds, summary, build_space)


@pause_gc()
def _plan_sparse_tree(job: CountingProblem) -> tuple[float, str, Callable[[], JunctionTree]]:
    """Return the tree's estimated seconds, its summary and its builder."""
    grounding = ground_problem(job)
    # A fit costs some dozens of passes, and more where it needs a Jacobian product for every constraint.
    passes = _FIT_PASSES + min(len(job.features), 1000) / 2 if job.is_for_fitting else 1
    layout = plan_elimination(
        lambda limit: Factorization(grounding.circuit, limit).add_factors(grounding.facts, grounding.features),
        lambda _: ((), range(grounding.size)),
        passes,
    )
    shape = f"{grounding.size:,} variables, width {max(0, round(layout.order.max_clique_log2_size) - 1)}"
    try:
        tree = layout.build_tree(_PROBE_ROWS)
    except OverBudgetError:
        seconds = min(layout.rows, layout.budget) * (_SECONDS_TO_LIST_A_ROW + passes * _SECONDS_PER_ROW)
        return seconds, f"{shape}, at most {layout.rows:.1e} rows", layout.build_tree
    if job.is_for_fitting:
        check_jacobian_size(tree)
    listed = tree.row_count if job.is_for_fitting else tree.indexed_row_count
    seconds = listed * _SECONDS_PER_ROW + (tree.row_count - listed) * _SECONDS_PER_MATRIX_ROW
    level_seconds = tree.levels[-1] * _SECONDS_PER_LEVEL
    # Jacobian products go in batches, which share the cost of a level.
    seconds = passes * seconds + min(passes, _FIT_PASSES) * level_seconds
    return seconds, f"{shape}, {tree.row_count:,} rows", lambda: tree
