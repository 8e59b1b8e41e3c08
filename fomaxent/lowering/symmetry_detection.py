"""Finds the classes of individuals that a checked base does not distinguish."""

from collections.abc import Collection, Iterable, Sequence
from itertools import starmap

from fomaxent.core import logic
from fomaxent.core.logic import Individual, Variable
from fomaxent.core.problem import find_individuals
from fomaxent.language import syntax as s
from fomaxent.language import traversal
from fomaxent.language.base import CheckedBase
from fomaxent.language.fact_blocks import match_block
from fomaxent.language.signature import Signature
from fomaxent.lowering.symmetry import Colouring, SymmetryClass
from fomaxent.lowering.value_grid import get_numeric_terms


def find_symmetry_classes(base: CheckedBase, apart: Collection[Individual] = ()) -> dict[str, list[SymmetryClass]]:
    """Partition each sort so that any permutation within a class preserves the base and its evidence.

    Individuals are exchangeable if they have the same unary evidence, occur nowhere else, and are not in `apart`.
    """
    signature = base.signature
    colouring = Colouring(signature.symbols)
    colouring.isolate_named(apart)
    numbered: set[str] = set()  # the sorts whose individuals have numbers of their own
    for statement in base.resolved:
        if isinstance(statement, s.Closed):
            symbol = signature.symbols[statement.symbols[0].name]
            if len(symbol.arguments) == 1:
                colouring.add_property(symbol.arguments[0], statement.rows, (s.Closed, symbol.name))
            else:
                colouring.isolate_named([logic.Member(symbol.make_variables(), statement.rows)])
            continue
        kind = type(statement).__name__
        parts: Sequence[object] = [statement]
        if isinstance(statement, (s.FactStatement, s.Observe)):
            parts = traversal.get_conjuncts(statement.body)
        for part in parts:
            variables: Sequence[Variable] = getattr(part, "variables", ())
            if len(variables) == 1 and (block := match_block(part)):
                rows, part = block
                colouring.add_property(variables[0].sort, rows, (kind, part))
            atom = part.body if isinstance(part, s.NotNode) else part
            if evidence := _match_unary_evidence(signature, atom):
                subject, name, values = evidence
                colouring.add_property(subject.sort, [(subject.index,)], (kind, name, values, atom is part))
                colouring.isolate_named(starmap(Individual, values))
                continue
            colouring.isolate_named(nodes := list(traversal.walk_tree(part)))
            for node in nodes:
                if isinstance(node, (s.TermValue, s.Lookup)):
                    numbered.update(signature.get_sort(term).name for term in get_numeric_terms(node))
    for name in numbered:
        colouring.isolate_indices(name, range(len(signature.sorts[name].names)))
    return {name: colouring.list_classes(sort) for name, sort in signature.sorts.items()}


def _match_unary_evidence(
    signature: Signature, node: object
) -> tuple[Individual, str, frozenset[tuple[str, int]]] | None:
    """Of `p(Ann)`, `f(Ann) = Red` or `f(Ann) in {Red, Blue}`: the individual, the symbol, and any values named."""
    values: Iterable[tuple[str, int]] = ()
    match node:
        case logic.Atom(symbol, (Individual() as subject,)):
            pass
        case logic.Equal(logic.Apply(symbol, (Individual() as subject,)), Individual() as value) | logic.Equal(
            Individual() as value, logic.Apply(symbol, (Individual() as subject,))
        ):
            values = find_individuals(signature.symbols, value)
        case logic.Member((logic.Apply(symbol, (Individual() as subject,)),)):
            values = find_individuals(signature.symbols, node)
        case _:
            return None
    return subject, symbol, frozenset(values)
