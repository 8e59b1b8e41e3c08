"""The marginal polytope of a monadic problem over a large domain, from a domain with few individuals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fomaxent.core import logic
from fomaxent.core.capabilities import MARGINAL_POLYTOPE
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Count, Formula, Individual, Variable
from fomaxent.core.world_space import CountingProblem, Polytope
from fomaxent.engines.planner import open_capable_space
from fomaxent.engines.registry import CompileEngine

_MIN_UNARY_SYMBOLS = 16  # with fewer, the lifted engine lists the 1-types quickly
_MAX_NAMED = 20  # individuals of one sort that are grounded beside its representative
_MAX_SIZE = 2**50  # of a sort, so that floats hold its counts exactly


def build_representative_polytope(job: CountingProblem) -> Polytope:
    """Return the marginal polytope of a monadic `job`, from a domain with one individual for all the unnamed ones.

    A world's counts are the average over the worlds in which every unnamed individual copies one of them. So those
    worlds span the polytope. Raises `DeclinedError` if a formula relates or counts individuals.
    """
    from scipy.sparse import csr_array

    vocabulary = job.vocabulary
    results = {symbol.result for symbol in vocabulary.symbols.values()}
    named_counts = {
        name: 0 for name, sort in vocabulary.sorts.items() if name not in results and _MAX_NAMED < sort.size < _MAX_SIZE
    }
    refusal = DeclinedError(f"a representative needs {_MIN_UNARY_SYMBOLS} symbols, in formulas about one individual")
    if not named_counts or len(vocabulary.symbols) < _MIN_UNARY_SYMBOLS:
        raise refusal
    roots: list[Formula | Count] = [*job.facts, *job.features]
    for root in roots:
        for node in logic.walk_tree(root):
            if isinstance(node, Individual) and node.sort in named_counts:
                named_counts[node.sort] = max(named_counts[node.sort], node.index + 1)
            variables: Sequence[Variable] = getattr(node, "variables", ())
            is_outermost = node is root and isinstance(node, Count | logic.ForAll) and len(variables) == 1
            if isinstance(node, logic.Member) or (variables and not is_outermost):
                raise refusal
    if max(named_counts.values()) >= _MAX_NAMED:
        raise refusal
    indices = {feature: index for index, feature in enumerate(job.features)}
    entries = [(1, index, index) for index in range(len(indices))]
    for index, feature in enumerate(job.features):
        for variable in (variable for variable in feature.variables if variable.sort in named_counts):
            last = Individual(variable.sort, named_counts[variable.sort])
            instance = Count((), logic.substitute_terms(feature.body, {variable: last}))
            copy_count = vocabulary.sorts[last.sort].size - last.index - 1
            entries.append((copy_count, index, indices.setdefault(instance, len(indices))))
    sorts = {
        name: replace(sort, size=named_counts[name] + 1, names=sort.names[: named_counts[name]])
        for name, sort in vocabulary.sorts.items()
        if name in named_counts
    }
    small = replace(job, vocabulary=replace(vocabulary, sorts={**vocabulary.sorts, **sorts}), features=tuple(indices))
    if (polytope := open_capable_space(small, CompileEngine.name, MARGINAL_POLYTOPE).build_marginal_polytope()) is None:
        raise refusal
    values, rows, columns = np.array(entries, np.int64).reshape(-1, 3).T
    copies: Any = csr_array((values.astype(np.float64), (rows, columns)), (len(job.features), len(indices)))
    return Polytope(polytope.equalities, polytope.rhs, copies @ polytope.means)
