"""Preprocessing into IR: function elimination, merging of unary evidence, and shattering of constants.

A shattered constant is removed from its domain, so that `likes(x, Fred)` is a unary predicate of x. A small sort that
is related to a larger one is grounded: all its elements are shattered. The remaining, exchangeable elements of a sort
form its residual domain.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fomaxent.core import logic
from fomaxent.core.deadline import iterate_with_deadline
from fomaxent.core.errors import DeclinedError, Position, attach_position
from fomaxent.core.logic import (
    Apply,
    Atom,
    Count,
    Formula,
    Individual,
    Member,
    Node,
    Variable,
    iter_conjuncts,
)
from fomaxent.core.problem import Vocabulary
from fomaxent.core.world_space import CountingProblem
from fomaxent.engines.lifted.budget import CompilationBudget
from fomaxent.engines.lifted.circuit import FIRST_FEATURE
from fomaxent.engines.lifted.function_elimination import FunctionEliminator
from fomaxent.engines.lifted.ir import IrItem, QueryCount, WeightedCount
from fomaxent.engines.lifted.linear_orders import OrderRewriter
from fomaxent.engines.lifted.scott_normal_form import ScottNormalizer, iter_prenex_conjuncts
from fomaxent.engines.lifted.simplifier import Simplifier, make_variable

_TINY_SORT = 4
_SMALL_SORT = 12
_SMALL_RANGE = 256  # of a function, whose values exclude one another
_MAX_SHATTERED = 12  # in a sort that is not grounded


@dataclass(frozen=True)
class WfomcProblem:
    """A WFOMC instance. `query_count` is a linear combination of counts whose distribution is requested."""

    vocabulary: Vocabulary
    facts: Sequence[Formula]
    features: Sequence[Count]
    sources: Mapping[Formula | Count, Position]
    query_count: Sequence[tuple[int, Count]] | None = None
    is_for_fitting: bool = False


def build_wfomc_problem(counting_problem: CountingProblem) -> WfomcProblem:
    """Return the WFOMC instance of `counting_problem`, with its evidence merged once for all queries."""
    facts = merge_evidence(counting_problem.facts)
    positions = counting_problem.sources
    sources: dict[Formula | Count, Position] = {new: positions[old] for new, old in facts.items() if old in positions}
    sources |= {feature: positions[feature] for feature in counting_problem.features if feature in positions}
    vocabulary, features = counting_problem.vocabulary, counting_problem.features
    return WfomcProblem(vocabulary, list(facts), features, sources, is_for_fitting=counting_problem.is_for_fitting)


@dataclass(frozen=True)
class NormalizedTheory:
    """A problem in IR, with its shattered constants and residual domain sizes by sort."""

    vocabulary: Vocabulary
    shattered_constants: Mapping[str, Sequence[int]]
    residual_domain_sizes: Mapping[str, int]
    functions: Sequence[str]  # those that are mentioned, and so have become relations
    items: Sequence[IrItem]
    feature_maxima: Sequence[int]  # the maximum value of each feature
    is_incremental: bool = False  # whether degree constraints are summed one element at a time


def merge_evidence(facts: Iterable[Formula]) -> dict[Formula, Formula]:
    """Merge the facts that state one property of different individuals; map each result to a fact that it came from."""
    merged: dict[Formula, Formula] = {}
    grouped: dict[Hashable, tuple[Formula, Formula, Individual, set[tuple[int]]]] = {}
    for fact in facts:
        for part in iter_conjuncts(fact):
            literal, is_positive = logic.split_literal(part)
            if (individual := _find_only_subject(literal)) is None:
                merged[part] = fact
                continue
            key = (literal.symbol, is_positive) if isinstance(literal, Atom) else _abstract_constant(part, individual)
            if key not in grouped:
                grouped[key] = fact, part, individual, set()
            grouped[key][3].add((individual.index,))
    for fact, part, individual, rows in grouped.values():
        x = make_variable(0, individual.sort)
        rule = logic.make_implies(Member((x,), frozenset(rows)), _abstract_constant(part, individual))
        merged[logic.make_forall((x,), rule)] = fact
    return merged


def _find_only_subject(formula: Formula) -> Individual | None:
    """Return the individual that is every argument in a quantifier-free `formula`: Ann, in `colour(Ann) = Red`."""
    if isinstance(formula, (logic.ForAll, logic.Exists)):
        return None
    nodes = [formula] if isinstance(formula, Atom) else logic.walk_tree(formula)
    arguments = {term for node in nodes if isinstance(node, (Atom, Apply)) for term in node.arguments}
    subject = arguments.pop() if len(arguments) == 1 else None
    return subject if isinstance(subject, Individual) and is_quantifier_free(formula) else None


def _abstract_constant(formula: Formula, individual: Individual) -> Formula:
    return logic.substitute_terms(formula, {individual: make_variable(0, individual.sort)})


def is_quantifier_free(formula: Formula) -> bool:
    return isinstance(formula, Atom) or not logic.list_bound_variables(formula)


def _find_small_sorts(vocabulary: Vocabulary) -> frozenset[str]:
    """Return the sorts that are cheaper to ground."""
    sizes = {name: sort.size for name, sort in vocabulary.sorts.items()}
    small: set[str] = set()
    needed: set[str] = set()
    for symbol in vocabulary.symbols.values():
        sorts = [*symbol.arguments, *filter(None, [symbol.result])]
        largest = max(sorts, key=sizes.__getitem__, default=None)
        for sort in set(sorts) - {largest}:
            if sizes[sort] <= (_SMALL_RANGE if sort == symbol.result else _SMALL_SORT):
                small.add(sort)
        if symbol.result == largest:
            needed.update(symbol.arguments)  # each would become an unknown constant
    return frozenset(small - needed)


def list_grounding_choices(problem: WfomcProblem) -> list[frozenset[str]]:
    """Return the candidate sets of sorts to ground, the most promising first. Grounding multiplies quantified
    formulas.
    """
    if not (small := _find_small_sorts(problem.vocabulary)):
        return [small]
    statements = (*problem.facts, *problem.features, *(count for _, count in problem.query_count or ()))
    bound = {node.sort for statement in statements for node in logic.walk_tree(statement) if isinstance(node, Variable)}
    preferred = frozenset(
        sort for sort in small if sort not in bound or problem.vocabulary.sorts[sort].size <= _TINY_SORT
    )
    return list(dict.fromkeys((preferred, small, frozenset[str]())))


def _iter_constants_to_shatter(
    node: Node, grounded_sorts: frozenset[str], shatter_ground_pairs: bool
) -> Iterator[Individual]:
    for atom in logic.walk_tree(node):
        if isinstance(atom, Atom) and len(atom.arguments) > 1:
            terms = [
                t
                for t in dict.fromkeys(atom.arguments)
                if isinstance(t, Variable | Individual) and t.sort not in grounded_sorts
            ]
            if len(terms) > (1 if shatter_ground_pairs else 2) or any(isinstance(term, Variable) for term in terms):
                yield from (term for term in terms if isinstance(term, Individual))


def normalize_problem(
    problem: WfomcProblem, grounded_sorts: frozenset[str], shatter_ground_pairs: bool, budget: CompilationBudget
) -> NormalizedTheory:
    """Return `problem` in IR, with `grounded_sorts` grounded.

    With `shatter_ground_pairs`, both constants of a ground binary atom are shattered too.
    """
    vocabulary, sources = problem.vocabulary, problem.sources
    facts = [(fact, sources.get(origin)) for fact, origin in merge_evidence(problem.facts).items()]
    counts = [(count, sources.get(count)) for count in (*problem.features, *(n for _, n in problem.query_count or ()))]
    orders = OrderRewriter(fact for fact, _ in facts)
    if orders.sorts:
        grounded_sorts -= orders.sorts
        facts = [(orders.rewrite_successors(f), source) for f, source in facts if f not in orders.implied_axioms]
        counts = [(Count(n.variables, orders.rewrite_successors(n.body)), source) for n, source in counts]
    functions: list[str] = []
    if any(symbol.result is not None for symbol in vocabulary.symbols.values()):
        first_use = {name: source for node, source in (*counts, *facts) for name in logic.get_symbols(node)}
        functions = [name for name in first_use if name in vocabulary.symbols and vocabulary.symbols[name].result]
        eliminator = FunctionEliminator(vocabulary)
        facts = [(eliminator.flatten_fact(fact), source) for fact, source in facts]
        facts += [(eliminator.build_totality_axiom(name), first_use[name]) for name in functions]
        counts = [(eliminator.flatten_count(count), source) for count, source in counts]
    if orders.sorts:
        facts = [(orders.abstract_constants(fact), source) for fact, source in facts]
        counts = [(Count(n.variables, orders.abstract_constants(n.body)), source) for n, source in counts]
        facts += [(definition, None) for definition in orders.definitions]
    chosen: dict[str, set[int]] = {sort: set(range(vocabulary.sorts[sort].size)) for sort in sorted(grounded_sorts)}
    for node, source in (*facts, *counts):
        for individual in _iter_constants_to_shatter(node, grounded_sorts, shatter_ground_pairs):
            if individual.sort in orders.sorts:
                continue
            chosen.setdefault(individual.sort, set()).add(individual.index)
            if len(chosen[individual.sort]) > _MAX_SHATTERED:
                raise DeclinedError(
                    f"{len(chosen[individual.sort])} or more constants of domain `{individual.sort}` are shattered out "
                    f"of relations, like Ann in `likes(x, Ann)`; the limit is {_MAX_SHATTERED}",
                    source,
                )
    shattered = {sort: sorted(indices) for sort, indices in chosen.items()}
    residual_sizes = {name: sort.size - len(shattered.get(name, ())) for name, sort in vocabulary.sorts.items()}
    simplifier = Simplifier(residual_sizes, budget)
    normalizer = ScottNormalizer(simplifier, shattered, functions)
    items: list[IrItem] = [*orders.list_orders()]
    for fact, source in iterate_with_deadline(facts):
        with attach_position(source):
            items += [normalizer.normalize_formula(part, {}) for part in iter_prenex_conjuncts(fact)]
    sums = []
    for count, source in iterate_with_deadline(counts):
        with attach_position(source):
            sums.append(list(normalizer.normalize_closed_count(count)))
    features = len(problem.features)
    items += [WeightedCount(FIRST_FEATURE + i, times, count) for i in range(features) for times, count in sums[i]]
    if problem.query_count is not None:
        parts = zip(problem.query_count, sums[features:], strict=True)
        items.append(
            QueryCount(*simplifier.normalize_sum((c * times, n) for (c, _), each in parts for times, n in each))
        )
    ranges = [vocabulary.count_tuples(count.variables) for count in problem.features]
    return NormalizedTheory(vocabulary, shattered, residual_sizes, functions, [*items, *normalizer.definitions], ranges)
