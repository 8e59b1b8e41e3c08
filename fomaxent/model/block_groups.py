"""Selects the independent groups of statements that are large enough to fit as blocks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import Apply
from fomaxent.core.options import AUTO, SCALING, Options
from fomaxent.core.problem import Problem, Vocabulary
from fomaxent.core.union_find import UnionFind
from fomaxent.engines.registry import CompileEngine, select_engines
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.signature import build_vocabulary
from fomaxent.language.traversal import collect_symbols, walk_tree
from fomaxent.lowering import lower_base
from fomaxent.lowering.symmetry_detection import find_symmetry_classes
from fomaxent.lowering.value_grid import is_pointwise

MIN_INSTANCES = 200  # of quantified beliefs and weights, after symmetry; below it, Newton's method is as fast
MIN_VALUES = 5000  # of a term in a belief, or jointly of those in a product; a circuit has a gate for each
MIN_LINES = 500  # of beliefs with no variable
# Scaling converges slowly on many small blocks that overlap, such as intervals on arbitrary events.
_MIN_LINES_PER_SCOPE = 8  # for each set of symbols
_MAX_LINKED_ENTRIES = 100_000
_BLOCK_STATEMENTS = (s.FactStatement, s.Closed, s.WeightStatement, s.BeliefStatement)


class StatementGroup(NamedTuple):
    """The statements of a base, by their index in `resolved`, that mention `vocabulary` and nothing else."""

    vocabulary: Vocabulary
    indices: Sequence[int]


def _count_named(base: CheckedBase, sort: str) -> int:
    return len(base.signature.sorts[sort].values or base.signature.sorts[sort].names)


def _is_large(base: CheckedBase, statements: Sequence[s.Resolved], min_instances: int) -> bool:
    beliefs = [x for x in statements if isinstance(x, s.BeliefStatement)]
    if len(beliefs) >= max(MIN_LINES, min_instances):
        scopes = {frozenset(collect_symbols(belief)) for belief in beliefs}
        if len(beliefs) >= _MIN_LINES_PER_SCOPE * len(scopes):
            return True
    sizes = {name: _count_named(base, x.result) for name, x in base.signature.symbols.items() if x.result}
    nodes = (node for belief in beliefs if sizes for node in walk_tree(belief))
    terms = (node for node in nodes if isinstance(node, Apply | s.Multiply | s.Lookup) and is_pointwise(node))
    if any(math.prod(sizes.get(name, 1) for name in collect_symbols(term)) >= MIN_VALUES for term in terms):
        return True
    tabled = [x for x in statements if isinstance(x, s.WeightStatement) and not isinstance(x.value, s.Number)]
    families: list[s.BeliefStatement | s.WeightStatement] = [*beliefs, *tabled] if beliefs else []

    def has_many_instances(class_counts: dict[str, int]) -> bool:
        counts = (math.prod(class_counts[v.sort] for v in x.variables) for x in families if x.variables)
        return sum(counts) >= min_instances

    # The names bound the number of symmetry classes, which takes longer to find.
    return has_many_instances({name: len(sort.names) + 1 for name, sort in base.signature.sorts.items()}) and (
        has_many_instances({name: len(classes) for name, classes in find_symmetry_classes(base).items()})
    )


def find_block_groups(
    base: CheckedBase, options: Options, min_instances: int = MIN_INSTANCES
) -> Iterator[StatementGroup]:
    """Yield the independent groups of statements that `options` allow, and whose size calls for, a fit as blocks."""
    is_forced = options.solver == SCALING
    if base.is_infinite or not (
        is_forced or (options.solver == AUTO and _is_large(base, base.resolved, min_instances))
    ):
        return
    is_known = all(isinstance(x, (*_BLOCK_STATEMENTS, s.Observe, s.Independent)) for x in base.resolved)
    if not select_engines(CompileEngine, options.engine) or not is_known:
        if is_forced:
            raise DeclinedError(
                f"solver `{SCALING}` needs the {CompileEngine.name} engine, and a base without `cause` or `propensity`"
            )
        return
    vocabulary, union_find = build_vocabulary(base.signature), UnionFind[str]()
    mentions = {
        index: sorted(collect_symbols(x)) for index, x in enumerate(base.resolved) if not isinstance(x, s.Observe)
    }
    for names in mentions.values():
        union_find.merge_sets(names)
    # A symbol that only evidence mentions joins the symbols that it is observed with, since every query needs both.
    used = {name for names in mentions.values() for name in names}
    for names in (sorted(collect_symbols(x)) for x in base.resolved if isinstance(x, s.Observe)):
        free = [name for name in names if name not in used and vocabulary.count_entries(name) <= _MAX_LINKED_ENTRIES]
        if anchor := [name for name in names if name in used][:1]:
            union_find.merge_sets(anchor + free)
            used.update(free)
    groups: dict[str, list[int]] = {}
    for index, names in mentions.items():
        if names:
            groups.setdefault(union_find.find_root(names[0]), []).append(index)
    for root, indices in groups.items():
        statements = [base.resolved[index] for index in indices]
        has_beliefs = any(isinstance(x, s.BeliefStatement) for x in statements)
        if has_beliefs and (is_forced or len(groups) == 1 or _is_large(base, statements, min_instances)):
            names = [name for name in vocabulary.symbols if union_find.find_root(name) == root]
            yield StatementGroup(vocabulary.restrict_to(names), indices)


def remove_groups(base: CheckedBase, groups: Sequence[StatementGroup]) -> CheckedBase:
    """Return `base` without the resolved statements of `groups`."""
    removed = {index for group in groups for index in group.indices}
    return replace(base, resolved=tuple(x for index, x in enumerate(base.resolved) if index not in removed))


def lower_remainder(base: CheckedBase, groups: Sequence[StatementGroup]) -> Problem:
    """Lower the evidence of `base` and its statements outside `groups`, over the symbols outside them."""
    problem = lower_base(remove_groups(base, groups) if groups else base)
    covered = {name for group in groups for name in group.vocabulary.symbols}
    vocabulary = problem.vocabulary.restrict_to(name for name in problem.vocabulary.symbols if name not in covered)
    return replace(problem, vocabulary=vocabulary)
