"""The prior factor of a random propensity, and the instances that it reads.

A propensity's factor depends only on how many instances take each value. It is also *projective*: summing out the
atoms that no formula reads leaves the same factor on the others. So only the atoms that are read have to be counted.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fomaxent.core import logic
from fomaxent.core.logic import FALSE, Apply, Atom, Formula, Individual, Propensity, Term, Variable
from fomaxent.core.world_space import Floats

_MAX_CONDITION_CASES = 2**12


def compute_log_factors(propensity: Propensity, value_counts: Any) -> Floats:
    """Return the log prior factor for each row of `value_counts`, an integer array with a column for each value."""
    totals = value_counts.sum(axis=1)
    steps = np.arange(totals.max(), dtype=np.longdouble) / float(propensity.strength)
    # The rising factorials, each divided by its leading power, so that a large strength cancels no digits.
    by_value, by_total = (np.append(0, np.cumsum(np.log1p(steps * k))) for k in (len(propensity.outcomes), 1))
    logs: Floats = (by_value[value_counts].sum(axis=1) - by_total[totals]).astype(float)
    return logs


def order_projective(propensities: Iterable[Propensity]) -> list[list[Propensity]]:
    """Group `propensities` by symbol, each group before those whose symbols its conditions read.

    A symbol is left out if its lines may overlap or depend on each other in a cycle, as are those that it depends on.
    """
    groups: dict[str, list[Propensity]] = {}
    for propensity in propensities:
        groups.setdefault(propensity.subject.symbol, []).append(propensity)
    exclusive = [
        name for name, group in groups.items() if all(_are_exclusive(*x) for x in itertools.combinations(group, 2))
    ]
    ordered: list[list[Propensity]] = []
    while True:
        read = {name for group in groups.values() for x in group for name in logic.get_symbols(x.condition)}
        if not (ready := [name for name in exclusive if name in groups and name not in read]):
            return ordered
        ordered += [groups.pop(name) for name in ready]


def instantiate_condition(propensity: Propensity, arguments: Sequence[Term]) -> Formula:
    """Return the formula under which the subject's atom or entry at `arguments` is an instance of `propensity`."""
    values: dict[Term, Term] = {}
    equations = [
        logic.make_equal(values.setdefault(pattern, argument) if isinstance(pattern, Variable) else pattern, argument)
        for pattern, argument in zip(propensity.subject.arguments, arguments, strict=True)
    ]
    return logic.make_and([*equations, logic.substitute_terms(propensity.condition, values)])


def _are_exclusive(one: Propensity, other: Propensity) -> bool:
    """Return whether a truth table shows that no atom is an instance of both."""
    arguments = [Variable(f"\n{i}", x.sort) for i, x in enumerate(one.subject.arguments) if not isinstance(x, Apply)]
    cases = logic.iter_cases([logic.make_and(instantiate_condition(x, arguments) for x in (one, other))])
    for literals, (holds,) in itertools.islice(cases, _MAX_CONDITION_CASES):
        if holds and all(apply_literals(x, index_literals(literals[:i])) != FALSE for i, x in enumerate(literals)):
            return False
    return next(cases, None) is None


def index_literals(literals: Iterable[Formula]) -> dict[Formula | Term, Any]:
    """Map each of `literals` to its truth value, and each term that one equates with an individual to that."""
    known: dict[Formula | Term, Any] = {}
    for literal in literals:
        atom, is_positive = logic.split_literal(literal)
        known[atom] = logic.Truth(is_positive)
        if isinstance(literal, logic.Equal):
            known |= {
                x: y for x, y in itertools.permutations((literal.left, literal.right)) if isinstance(y, Individual)
            }
    return known


def apply_literals(formula: Formula, known: Mapping[Formula | Term, Any]) -> Formula:
    if isinstance(formula, logic.Truth):
        return formula
    if isinstance(formula, logic.Equal) and formula not in known:
        decided = logic.make_equal(known.get(formula.left, formula.left), known.get(formula.right, formula.right))
        return decided if isinstance(decided, logic.Truth) else formula
    if isinstance(formula, logic.ForAll | logic.Exists | logic.Between) or formula in known:
        result: Formula = known.get(formula, formula)
        return result
    return logic.map_subformulas(formula, lambda part: apply_literals(part, known))


def list_uses(symbol: str, nodes: Iterable[logic.Node]) -> list[Atom | Apply]:
    """Return the distinct atoms or applications of `symbol` in `nodes`."""
    parts = (part for node in nodes for part in logic.walk_tree(node))
    return list(dict.fromkeys(x for x in parts if isinstance(x, Atom | Apply) and x.symbol == symbol))
