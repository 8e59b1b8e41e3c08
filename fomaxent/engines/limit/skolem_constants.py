"""Skolem constants for the members of a set of known size, so that their relations are counted as for named constants.

If a set has exactly k members, every world has k! assignments of k new constants to them, so conditioning on such an
assignment changes no probability.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from fomaxent.core import logic
from fomaxent.core.logic import Apply, Variable
from fomaxent.core.problem import Fact, Problem, Symbol, Vocabulary
from fomaxent.engines.limit.denotations import SKOLEM_PREFIX
from fomaxent.engines.limit.symbolic_lowering import SymbolicLowering, is_marker
from fomaxent.language import syntax as s
from fomaxent.language.traversal import get_conjuncts

MAX_SKOLEM_CONSTANTS = 3


def add_skolem_constants(
    symbolic: SymbolicLowering, part: Problem, known: Sequence[s.Expression], symbols: set[str]
) -> Problem:
    """Return `part` with a constant for each member of each set over `symbols` whose size a conjunct of `known`
    fixes.
    """
    constants: dict[str, Symbol] = {}
    evidence = list(part.evidence)
    for stated in (conjunct for formula in known for conjunct in get_conjuncts(formula)):
        match stated:
            case s.Quantified("exists!", (Variable() as variable,), body):
                size = 1
            case s.Compare("=", s.CountNode((Variable() as variable,), body), s.Number(value)) if (
                value.denominator == 1
            ):
                size = value.numerator
            case _:
                continue
        member = symbolic.lower_formula(body)
        names = logic.get_symbols(member)
        is_plain = symbols.issuperset(names) and not any(map(is_marker, names))
        if is_plain and variable.sort in symbolic.infinite and len(constants) + size <= MAX_SKOLEM_CONSTANTS:
            new = [Apply(f"{SKOLEM_PREFIX}{len(constants) + index}") for index in range(size)]
            constants |= {constant.symbol: Symbol(constant.symbol, (), variable.sort) for constant in new}
            evidence += [Fact(logic.substitute_terms(member, {variable: constant})) for constant in new]
            evidence += [Fact(logic.make_not(logic.Equal(*pair))) for pair in combinations(new, 2)]
    vocabulary = Vocabulary(part.vocabulary.sorts, {**part.vocabulary.symbols, **constants})
    return replace(part, vocabulary=vocabulary, evidence=tuple(evidence))
