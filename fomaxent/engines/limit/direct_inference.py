"""Direct inference from a reference class, for relational knowledge bases whose entropy cannot be computed.

Suppose that prop[x](φ | ψ) ~= α, that all that is known of c is ψ(c), and that no other line mentions c. By symmetry c
is then uniform over the unnamed members of the class ψ, so φ(c) has the probability α if the named members cannot bias
it. They cannot if there are none, if the class is a positive proportion of the domain, or if α is 0 or 1: the
exceptions are then negligible even among the unnamed members. After Bacchus, Grove, Halpern and Koller (1996; from
memory), whose constants may denote the same individual.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import permutations
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.logic import TRUE, Apply, Formula, Individual, Term, Variable
from fomaxent.engines.limit.denotations import Denotations
from fomaxent.engines.limit.symbolic_lowering import SymbolicLowering
from fomaxent.language import syntax as s
from fomaxent.language import traversal
from fomaxent.language.traversal import get_resolved_variables


class ReferenceStatistic(NamedTuple):
    """The statement that prop[variables](event | given) is `proportion`."""

    variables: tuple[Variable, ...]
    event: Formula
    given: Formula
    proportion: Fraction
    inner: tuple[ReferenceStatistic, ...] = ()  # those that `event` states


def iter_statistics(symbolic: SymbolicLowering, formulas: Sequence[s.Expression]) -> Iterator[ReferenceStatistic]:
    """Yield the proportions that top-level conjuncts of `formulas` fix."""
    for part in (part for formula in formulas for part in traversal.get_conjuncts(formula)):
        is_point = (isinstance(part, s.Approx) and part.width is None) or getattr(part, "operator", None) == "="
        inner = (x for x in traversal.walk_tree(part) if isinstance(x, s.Approx) and x is not part)
        is_nested = any(x.width is None and x.index is None for x in inner)  # with a tolerance of its own
        if is_point and not is_nested and isinstance(part, s.Approx | s.Compare):
            left, right = part.left, part.right
            if isinstance(left, s.Proportion) and isinstance(right, s.Number):
                variables = get_resolved_variables(left.variables)
                event, given = map(symbolic.lower_formula, (left.body, left.given))
                inner_statistics = tuple(iter_statistics(symbolic, [left.body]))
                yield ReferenceStatistic(variables, event, given, right.value, inner_statistics)


def infer_probability(
    names: Denotations, statistics: Sequence[ReferenceStatistic], known: Sequence[Formula], event: Formula
) -> Fraction | None:
    """Return the probability of `event` given `known`, if one of `statistics` determines it; otherwise None."""
    for formula, proportion in ((event, 1), (logic.make_not(event), 0)):
        if make_canonical_key(formula) in map(make_canonical_key, known):
            return Fraction(proportion)
    subjects = [
        x
        for x in dict.fromkeys(logic.walk_tree(event))
        if isinstance(x, Individual | Apply) and not logic.get_children(x)
    ]
    for statistic in statistics:
        for chosen in permutations(subjects, len(statistic.variables)):
            check_deadline()
            values: dict[Term, Term] = dict(zip(statistic.variables, chosen, strict=True))
            if any(
                names.get_sort(v) != names.get_sort(x) or not names.is_infinite_variable(v) for v, x in values.items()
            ):
                continue
            instance = logic.substitute_terms(statistic.event, values)
            proportions = {
                make_canonical_key(instance): statistic.proportion,
                make_canonical_key(logic.make_not(instance)): 1 - statistic.proportion,
            }
            if make_canonical_key(event) in proportions and _is_applicable(
                names, statistic, values, known, _is_large(statistic, statistics)
            ):
                return proportions[make_canonical_key(event)]
    # A nested default: a conclusion that has probability 1 can be added to what is known, and is itself a statistic.
    for statistic in (x for x in statistics if x.inner and x.proportion == 1):
        for chosen in permutations(subjects, len(statistic.variables)):
            values = dict(zip(statistic.variables, chosen, strict=True))
            conclusion = logic.substitute_terms(statistic.event, values)
            others = [x for x in statistics if not x.inner]
            if infer_probability(names, [statistic._replace(inner=()), *others], known, conclusion) == 1:
                implied = [
                    x._replace(
                        event=logic.substitute_terms(x.event, values), given=logic.substitute_terms(x.given, values)
                    )
                    for x in statistic.inner
                ]
                found = infer_probability(names, [*implied, *others], [*known, *logic.get_conjuncts(conclusion)], event)
                if found is not None:
                    return found
    return None


def _is_large(statistic: ReferenceStatistic, statistics: Sequence[ReferenceStatistic]) -> bool:
    """Return whether the reference class is known to contain a positive proportion of all tuples."""
    proportions = (other for other in statistics if other.given == TRUE and other.proportion > 0)
    classes = [make_canonical_key(logic.Count(other.variables, other.event)) for other in proportions]
    return statistic.given == TRUE or make_canonical_key(logic.Count(statistic.variables, statistic.given)) in classes


def _is_applicable(
    names: Denotations,
    statistic: ReferenceStatistic,
    values: Mapping[Term, Term],
    known: Sequence[Formula],
    is_large: bool,
) -> bool:
    subjects = set(values.values())

    def mentions_subjects(formula: Formula) -> bool:
        return not subjects.isdisjoint((*logic.walk_tree(formula), *names.iter_named(formula)))

    membership = {
        make_canonical_key(part) for part in logic.get_conjuncts(logic.substitute_terms(statistic.given, values))
    }
    if mentions_subjects(statistic.event) or mentions_subjects(statistic.given):
        return False
    if (
        not {make_canonical_key(part) for part in known if mentions_subjects(part)}
        <= membership
        <= set(map(make_canonical_key, known))
    ):
        return False
    if all(isinstance(subject, Apply) for subject in subjects) or is_large:
        return True  # unknown constants are uniform over the whole class, named members and repeats included
    parts = logic.get_conjuncts(statistic.given)
    if statistic.proportion in (0, 1) and all(len(logic.get_free_variables(part)) <= 1 for part in parts):
        return True  # in a product of classes, tuples of distinct unnamed members have positive proportion
    sorts = [variable.sort for variable in statistic.variables]
    others = {x for part in known for x in names.iter_named(part) if x.sort in sorts} - subjects
    if len(sorts) == 1:  # individuals known to be outside the class cannot bias it
        outside = {
            x: logic.make_not(logic.substitute_terms(statistic.given, {statistic.variables[0]: x})) for x in others
        }
        others = {x for x in others if make_canonical_key(outside[x]) not in map(make_canonical_key, known)}
    pairs = (logic.make_not(logic.Equal(x, y)) for x, y in permutations(statistic.variables, 2) if x.sort == y.sort)
    return not others and set(map(make_canonical_key, pairs)) <= set(map(make_canonical_key, parts))


def make_canonical_key(node: logic.Node, bound: tuple[Variable, ...] = ()) -> Hashable:
    """Return a key that is invariant under reordering operands and renaming bound variables."""
    if isinstance(node, Variable) and node in bound:
        return max(index for index, variable in enumerate(bound) if variable == node)
    if isinstance(node, Variable | Individual | logic.Truth):
        return node
    variables = getattr(node, "variables", ())
    inner = [make_canonical_key(child, bound + variables) for child in logic.get_children(node)]
    if isinstance(node, logic.And | logic.Or | logic.Iff | logic.Equal):
        return type(node).__name__, frozenset(inner)
    numbers = (node.low, node.high, *(c for c, _ in node.terms)) if isinstance(node, logic.Between) else ()
    detail = getattr(node, "symbol", None), getattr(node, "rows", None), tuple(v.sort for v in variables)
    return type(node).__name__, detail, numbers, tuple(inner)
