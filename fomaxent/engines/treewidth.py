"""A lower bound on treewidth, which spares the ground exact engines from building a large circuit in vain."""

from contextlib import suppress
from weakref import WeakKeyDictionary

from fomaxent.core.errors import DeclinedError
from fomaxent.core.world_space import CountingProblem
from fomaxent.grounding.grounding import MAX_QUICK_STEPS, count_grounding_steps
from fomaxent.grounding.limits import MAX_STEPS

_MAX_WIDTH = 48
_IS_WIDE: WeakKeyDictionary[CountingProblem, bool] = WeakKeyDictionary()


def reject_wide_problem(job: CountingProblem) -> None:
    """Raise `DeclinedError` if the job is large and too wide, with no hard constraint that could prune its tables."""
    if job not in _IS_WIDE:
        _IS_WIDE[job] = False
        if MAX_QUICK_STEPS < count_grounding_steps(job) <= MAX_STEPS:
            from fomaxent.grounding.graph_structure import find_core
            from fomaxent.grounding.tabulation import ground_factor_graph

            with suppress(DeclinedError):
                graph = ground_factor_graph(job)
                _IS_WIDE[job] = not graph.constraints and bool(find_core(graph, _MAX_WIDTH).any())
    if _IS_WIDE[job]:
        raise DeclinedError(f"the ground formulas have a treewidth of at least {_MAX_WIDTH}; the limit is about 30")
