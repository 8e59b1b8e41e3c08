"""Universal two-variable constraints: facts `forall x, y: ...` over relations, with a quantifier-free body.

Such a fact allows each pair of unnamed individuals some number of 2-tables, which depends on their cells. If every pair
within a set of cells has the maximum number, and every other pair has fewer, one individual outside the set costs a
factor that is exponential in N. Almost all worlds then have none, and distinct pairs are again independent.
"""

from collections.abc import Sequence

from fomaxent.core import logic
from fomaxent.core.logic import Formula, Variable
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.cell_formulas import InSet, conjoin_events
from fomaxent.engines.limit.denotations import Denotations
from fomaxent.engines.limit.quantifier_elimination import ElementTerm, QuantifierEliminator
from fomaxent.engines.limit.refusals import make_refusal


def strip_universals(fact: Formula) -> tuple[tuple[Variable, ...], Formula]:
    variables: tuple[Variable, ...] = ()
    while isinstance(fact, logic.ForAll):
        variables, fact = variables + fact.variables, fact.body
    return variables, fact


def is_universal_binary(names: Denotations, fact: Formula) -> bool:
    variables, body = strip_universals(fact)
    return (
        list(map(names.is_infinite_variable, variables)) == [True, True]
        and logic.has_only_connectives(body)
        and any(map(names.is_link, logic.walk_tree(body)))
    )


def register_pair_constraints(translator: QuantifierEliminator, facts: Sequence[Formula]) -> None:
    """Make the universal `facts` restrict the links of each pair. Those with one variable restrict only the loops."""
    constraints = list(map(strip_universals, facts))

    def build_pair_constraint(one: Variable, other: ElementTerm) -> Formula:
        rows: list[tuple[ElementTerm, ...]] = [(one,), (one, one)] if one == other else [(one, other), (other, one)]
        fitting = (
            (v, body, row) for v, body in constraints for row in rows if [x.sort for x in v] == [x.sort for x in row]
        )
        return conjoin_events(
            *(translator.translate_formula(body, dict(zip(v, row, strict=True))) for v, body, row in fitting)
        )

    translator.pair_constraint = build_pair_constraint


def apply_binary_constraints(translator: QuantifierEliminator, facts: Sequence[Formula]) -> tuple[list[Formula], bool]:
    """Register `facts` with `translator`. Return their unary consequences, and whether they exclude any cells."""
    if facts:
        register_pair_constraints(translator, facts)
    constraints, linked = list(map(strip_universals, facts)), translator.names.linked
    stated = []
    for (x, y), body in constraints:
        singles = [(x, y, x)] * (x.sort == y.sort)
        singles += [(kept, v, a) for kept, v in ((x, y), (y, x)) for a in linked if a.sort == v.sort]  # type: ignore[misc]
        for kept, replaced, term in singles:
            stated.append(
                translator.translate_formula(
                    logic.make_forall((kept,), logic.substitute_terms(body, {replaced: term})), {}
                )
            )
    is_partial = False
    for sorts in dict.fromkeys(tuple(sorted(v.sort for v in variables)) for variables, _ in constraints):
        for sort, outside in zip(sorts, _find_excluded_cells(translator, *sorts), strict=True):
            if outside:
                is_partial = True
                stated.append(translator.build_emptiness(outside, [a for a in linked if a.sort == sort]))
    return stated, is_partial


def _find_excluded_cells(translator: QuantifierEliminator, one: str, other: str) -> tuple[int, int]:
    """Return, for the sorts `one` and `other`, the mask of the cells that allow fewer 2-tables than the maximum."""
    x, y = Variable("\nx", one), Variable("\ny", other)
    constraint = translator.pair_constraint(x, y)
    if any(isinstance(leaf, InSet) and leaf.variable not in (x, y) for leaf in cell_formulas.iter_leaves(constraint)):
        raise make_refusal("this two-variable fact depends on a proposition or a named individual")
    _, links = translator.collect_links(x, constraint)
    sort_masks = translator.cells.mask_by_sort[one], translator.cells.mask_by_sort[other]
    table_counts = [
        (_count_two_tables(rest, links), left, right)
        for half, left in cell_formulas.split_on_variable(constraint, x, sort_masks[0]).items()
        for rest, right in cell_formulas.split_on_variable(half, y, sort_masks[1]).items()
    ]
    max_count = max((number for number, _, _ in table_counts), default=0)
    best = [(left, right) for number, left, right in table_counts if number == max_count]
    lefts = rights = 0
    for left, right in best:
        lefts, rights = lefts | left, rights | right
    if not max_count or sum(a.bit_count() * b.bit_count() for a, b in best) != lefts.bit_count() * rights.bit_count():
        raise make_refusal(
            "the two-variable facts favour a mixture of cells: no product of cell sets maximises the 2-tables"
        )
    return sort_masks[0] & ~lefts, sort_masks[1] & ~rights


def _count_two_tables(constraint: Formula, links: Sequence[logic.Atom]) -> int:
    return sum(holds << len(links) - len(literals) for literals, (holds,) in logic.iter_cases([constraint]))
