"""Fitted mechanisms, and their form as facts and weights."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fomaxent.causal.graph import CausalGraph, ItemOrbit
from fomaxent.causal.rows import LogRow
from fomaxent.causal.table import EffectTable
from fomaxent.core import logic
from fomaxent.core.errors import Position
from fomaxent.core.logic import Formula, Individual, Item, Term
from fomaxent.core.world_space import Floats
from fomaxent.language import syntax as s
from fomaxent.lowering.syntax_conversion import to_resolved

_MIN_SHARED_COUNT = 16  # mechanisms; fewer are cheaper as ground statements


@dataclass(frozen=True)
class Mechanism:
    """p(effect | causes) for one orbit of effects. The formulas of `table` are about its representative."""

    table: EffectTable
    orbit: ItemOrbit
    rows: tuple[tuple[int, LogRow], ...]  # log(K · p) for the K values; the other rows are uniform
    undefined_rows: Sequence[int]  # the facts leave the effect no value there, and they have probability 0
    positions: Sequence[Position | None]

    @property
    def effect(self) -> Item:
        return self.table.effect

    @property
    def has_zeros(self) -> bool:
        return bool(self.undefined_rows) or any(log is None for _, logs in self.rows for log in logs)

    def to_array(self) -> Floats:
        """Return the probabilities, with the table's axes in reverse. One below the range of a float is not 0."""
        logs = np.zeros((self.table.row_count, self.table.value_count))
        for number, row in self.rows:
            logs[number] = [-np.inf if log is None else max(float(log), -700) for log in row]
        probabilities: Floats = np.exp(logs) / self.table.value_count
        return probabilities.reshape([len(axis) for axis in reversed(self.table.axes)])

    def generalize_formula(self, formula: Formula, excluded: Sequence[Item] = ()) -> Formula:
        """Return `formula` over the orbit's variables, for the instances other than `excluded`."""
        renaming = self.orbit.renaming
        if not renaming:
            return logic.FALSE if excluded else formula
        terms = [renaming.get(term, term) for term in self.effect.arguments]
        others = [
            logic.make_not(logic.make_and(map(logic.make_equal, terms, item.arguments, strict=True)))
            for item in excluded
        ]
        return logic.make_and([self.orbit.guard, *others, logic.substitute_terms(formula, renaming)])

    def build_statements(
        self, generalize: Callable[[Formula], Formula], variables: tuple[logic.Variable, ...] = ()
    ) -> Iterator[s.Resolved]:
        """Yield the mechanism as facts and weights. Each row sums to the same constant, so no cause moves.

        `generalize` turns a cell's formula into one over the orbit's variables and `variables`.
        """
        variables, position = self.orbit.variables + variables, self.positions[0]
        for number, logs in self.rows:
            case = self.table.build_row_formula(number)
            for value, log in zip(self.table.axes[0], logs, strict=True):
                if log == 0 or (body := generalize(logic.make_and((case, value)))) == logic.FALSE:
                    continue
                if log is None:
                    rule = logic.make_forall(variables, logic.make_not(body))
                    yield s.FactStatement(to_resolved(rule), position=position)
                else:
                    yield s.WeightStatement(s.Number(log), to_resolved(body), variables, position=position)


def convert_mechanisms(
    graph: CausalGraph, mechanisms: Iterable[Mechanism], excluded: Mapping[Item, Sequence[Item]]
) -> Iterator[s.Resolved]:
    """Yield `mechanisms` as facts and weights, without the `excluded` instances of each.

    Many that differ only in their individuals, such as those of time steps, share statements over a list of tuples.
    """
    groups: dict[object, list[tuple[Mechanism, dict[Term, Term]]]] = {}
    for mechanism in mechanisms:
        renaming = {} if mechanism.effect in excluded else _abstract_individuals(graph, mechanism)
        key: object = mechanism.effect
        if renaming:
            items = [logic.substitute_item(x, renaming) for x in (mechanism.effect, *mechanism.table.list_causes())]
            key = (*items, mechanism.rows)
        groups.setdefault(key, []).append((mechanism, renaming))
    for members in groups.values():
        if len(members) < _MIN_SHARED_COUNT:
            for mechanism, _ in members:
                generalize = partial(mechanism.generalize_formula, excluded=excluded.get(mechanism.effect, ()))
                yield from mechanism.build_statements(generalize)
            continue
        first, renaming = members[0]
        variables = tuple(term for term in renaming.values() if isinstance(term, logic.Variable))
        rows = frozenset(tuple(x.index for x in found if isinstance(x, Individual)) for _, found in members)
        is_total = len(rows) == graph.vocabulary.count_tuples(variables)
        guard = logic.TRUE if is_total else logic.Member(variables, rows)
        yield from first.build_statements(partial(_share_formula, first, renaming, guard), variables)


def _abstract_individuals(graph: CausalGraph, mechanism: Mechanism) -> dict[Term, Term]:
    """Return a variable for each named singleton in the items of `mechanism`; nothing if it cannot be shared."""
    items, vocabulary = [mechanism.effect, *mechanism.table.list_causes()], graph.vocabulary
    results = {vocabulary.symbols[item.symbol].result for item in items}
    renaming: dict[Term, Term] = {}
    for term in (term for item in items for term in item.arguments if term not in mechanism.orbit.renaming):
        assert isinstance(term, Individual)
        if (
            mechanism.table.has_derived_axes
            or term.sort in results
            or term.index >= len(vocabulary.sorts[term.sort].names)
        ):
            return {}
        renaming.setdefault(term, logic.Variable(f"t'{len(renaming)}", term.sort))
    return renaming


def _share_formula(mechanism: Mechanism, renaming: dict[Term, Term], guard: Formula, formula: Formula) -> Formula:
    return logic.make_and((guard, mechanism.generalize_formula(logic.substitute_terms(formula, renaming))))
