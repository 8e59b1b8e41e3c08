"""The distribution of an item by symmetry class, from the lines that mention that item alone."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.errors import InputError
from fomaxent.core.logic import Atom, Formula, Individual, Item
from fomaxent.core.problem import Constraint
from fomaxent.language import syntax as s
from fomaxent.language.base import CheckedBase
from fomaxent.language.printer import unparse_node
from fomaxent.language.signature import build_vocabulary
from fomaxent.lowering.equation_propagation import LinearEquation, propagate_equations
from fomaxent.lowering.symmetry import Classes, SymmetryClass
from fomaxent.lowering.syntax_conversion import to_syntax

Event = tuple[frozenset[int], bool]  # some values' indices, and whether it is those or the others; true is 0

_MAX_SUGGESTED_LINES = 8


class MarginalOutcome(NamedTuple):
    """A truth value of a proposition, or a class of values of a constant, each of which has this probability."""

    probability: Fraction
    value: bool | SymmetryClass

    @property
    def size(self) -> int:
        return 1 if isinstance(self.value, bool) else self.value.size


def find_stated_events(constraints: Iterable[Constraint]) -> dict[Item, list[tuple[Formula, Fraction]]]:
    """For each item, the events that mention it and whose probability one of `constraints` states."""
    events: dict[Item, list[tuple[Formula, Fraction]]] = {}
    for event in filter(None, map(_match_probability, constraints)):
        for item in {node for node in logic.walk_tree(event[0]) if isinstance(node, Item)}:
            events.setdefault(item, []).append(event)
    return events


def _match_probability(constraint: Constraint) -> tuple[Formula, Fraction] | None:
    """Return a closed event and its probability, if `constraint` is an unconditional `P(event) = number`."""
    is_plain = constraint.equality and constraint.number is not None and constraint.condition is None
    if not is_plain or any(count.variables for _, count in constraint.terms):
        return None
    coefficients = {count.body: c for c, count in constraint.terms}
    constant = coefficients.pop(logic.TRUE, 0)
    if (event := next(iter(coefficients), None)) is None:
        return None
    hit, miss = coefficients.pop(event), coefficients.pop(logic.make_not(event), 0)
    return None if coefficients or hit == miss else (event, (constant + miss) / (miss - hit))


def _extract_event(formula: Formula, part: Item) -> Event | None:
    """The values of the part for which the formula holds, if it is about that part alone."""
    if formula == part:
        return frozenset({0}), True
    if isinstance(formula, logic.Equal) and part in (formula.left, formula.right):
        other = formula.right if formula.left == part else formula.left
        return (frozenset({other.index}), True) if isinstance(other, Individual) else None
    if isinstance(formula, logic.Member) and formula.arguments == (part,):
        return frozenset(index for (index,) in formula.rows), True
    if isinstance(formula, logic.Not):
        inner = _extract_event(formula.body, part)
        return inner and (inner[0], not inner[1])
    if isinstance(formula, (logic.And, logic.Or)):
        is_or = isinstance(formula, logic.Or)
        events = [event for inner in formula.parts if (event := _extract_event(inner, part))]
        if len(events) == len(formula.parts) and all(is_in == is_or for _, is_in in events):
            return frozenset().union(*(indices for indices, _ in events)), is_or
    return None


def infer_marginal(
    base: CheckedBase,
    part: Item,
    stated: list[tuple[Formula, Fraction]],
    classes: Classes,
    statement: s.Independent,
) -> list[MarginalOutcome]:
    """The part's possible outcomes; none if the stated numbers are not a distribution."""
    groups: list[SymmetryClass] = [] if isinstance(part, Atom) else list(classes[base.signature.get_sort(part).name])
    sizes = [group.size for group in groups] or [1, 1]
    class_by_index = (
        {i: n for n, group in enumerate(groups) if not group.is_complement for i in group.indices} if groups else {0: 0}
    )
    # An unknown is the probability of each value of a class. Only a coefficient of 1 determines it without symmetry.
    equations = [LinearEquation(dict(enumerate(sizes)), Fraction(1))]
    for formula, p in stated:
        if event := _extract_event(formula, part):
            value_counts = Counter(class_by_index.get(index, len(sizes) - 1) for index in event[0])
            equations.append(LinearEquation(value_counts, p if event[1] else 1 - p))
    known, _ = propagate_equations(equations)
    if any(p < 0 for p in known.values()) or sum(p * sizes[n] for n, p in known.items()) > 1:
        return []
    if len(known) < len(sizes):
        raise _make_marginal_error(base, part, [group for n, group in enumerate(groups) if n not in known], statement)
    values: Sequence[bool | SymmetryClass] = groups or (True, False)
    outcomes = [MarginalOutcome(known[n], value) for n, value in enumerate(values) if known[n]]
    return outcomes if sum(x.probability * x.size for x in outcomes) == 1 else []


def _make_marginal_error(
    base: CheckedBase, part: Item, groups: Sequence[SymmetryClass], statement: s.Independent
) -> InputError:
    """`groups` are the classes of values that have no stated probability; a proposition has none."""
    vocabulary = build_vocabulary(base.signature)
    name = unparse_node(to_syntax(vocabulary, part))
    lines = [] if groups else [f"P({name}) = ..."]
    # The probability of one single value follows from the others, so it need not be rounded to match them.
    implied = next((group for group in reversed(groups) if group.size == 1), None)
    for group in [group for group in groups if group is not implied][:_MAX_SUGGESTED_LINES]:
        members = [unparse_node(to_syntax(vocabulary, Individual(group.sort.name, i))) for i in sorted(group.indices)]
        if group.size == 1 and (value := group.get_first()[0]).index < len(group.sort.names):
            lines.append(f"P({name} = {unparse_node(to_syntax(vocabulary, value))}) = ...")
        else:
            restriction = f" where {'not ' * group.is_complement}v in {{{', '.join(members)}}}" if members else ""
            lines.append(f"forall v{restriction}: P({name} = v) = ...")
    message = (
        f"`independent` needs the distribution of each part, and the base's equations do not determine that of `{name}`"
    )
    listed = ", ".join(f"`{line}`" for line in lines) + ", and so on" * (len(groups) > _MAX_SUGGESTED_LINES + 1)
    fix = f"add {listed}, with exact numbers that agree with the other beliefs; bounds do not count"
    return InputError(message, statement.position, fix)
