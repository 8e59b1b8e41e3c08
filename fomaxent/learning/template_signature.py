"""The declarations of a template, with dummy sizes for the domains whose individuals the data gives."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction

from fomaxent.io.export import build_declarations
from fomaxent.language import CheckedBase, check_statements, syntax, traversal
from fomaxent.language.signature import DEFAULT_SORT
from fomaxent.learning.template import find_placeholders

DUMMY_SIZE = 10**9


def check_with_dummy_sizes(statements: Sequence[syntax.Statement]) -> CheckedBase:
    """Check `statements` with arbitrary finite sizes and tolerance, which lowering needs but counting rows does not."""
    domains = [each for each in statements if isinstance(each, syntax.Domain)]
    sizes: dict[str | None, int] = (
        {domain.name: DUMMY_SIZE for domain in domains if domain.size == "infinite"} if domains else {None: DUMMY_SIZE}
    )
    return check_statements(statements, sizes, Fraction(1, 100))


def select_statements(base: CheckedBase) -> tuple[list[syntax.Statement], list[str]]:
    """Return the part of a `.kb` template that holds in any world, and the sorts whose individuals the data gives.

    Facts about named individuals of those sorts are knowledge of the template's own world, and are left out.
    """
    open_sorts = [name for name, sort in base.signature.sorts.items() if sort.size != len(sort.names)]
    named = {name for sort in open_sorts for name in base.signature.sorts[sort].names}

    def find_names(statement: syntax.Statement) -> set[str]:
        leaves = (node for node in traversal.walk_tree(statement) if isinstance(node, syntax.Name | syntax.Number))
        return {node.text for node in leaves} & named

    kinds = syntax.Tolerance | syntax.TableStatement | syntax.Define | syntax.WeightStatement
    general = {x.position for x in base.resolved if isinstance(x, syntax.FactStatement) and not find_placeholders(x)}
    kept = [
        each
        for each in base.statements
        if isinstance(each, kinds)
        or (isinstance(each, syntax.FactStatement) and each.position in general and not find_names(each))
    ]
    statistics = filter(find_placeholders, base.statements)
    used = set().union(*map(find_names, [*kept, *statistics]))
    return [*_declare_signature(base, open_sorts, used), *kept], open_sorts


def _declare_signature(base: CheckedBase, open_sorts: Collection[str], used: Collection[str]) -> list[syntax.Statement]:
    """The domains and symbols of `base`, even implicit ones. Of the names in `open_sorts`, only `used` stay."""
    declarations = [each for each in build_declarations(base) if isinstance(each, syntax.Domain | syntax.Declaration)]
    return [
        replace(each, size=DUMMY_SIZE, names=tuple(name for name in each.names if name.text in used))
        if isinstance(each, syntax.Domain) and (each.name or DEFAULT_SORT) in open_sorts
        else each
        for each in declarations
    ]
