"""Lowers `independent` over many items without listing their joint values.

With the items' joint distribution fixed, the multiplier of a joint value is the reciprocal of the partition function of
the other variables. That function factorises over their connected components, and each factor reads the items only
through a few sentences. So it is enough to fix the marginals and, for each component, the joint distribution of those
sentences: the optimum is the same, though the set of distributions that meet the constraints is larger.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import TRUE, Count, Formula, Individual, Item, Variable
from fomaxent.core.union_find import find_components
from fomaxent.language.limits import MAX_JOINT_CASES
from fomaxent.lowering.expressions import Lowerer

type Marginals = Mapping[Item, Sequence[tuple[logic.Truth | Individual, Fraction]]]
type LinearForm = tuple[tuple[Item, tuple[int, ...]], ...]  # each item's contribution, by value; the least is 0


class _Threshold(NamedTuple):
    """The meaning of a sentence over the items: low <= `form` <= high."""

    form: LinearForm
    low: int
    high: int | None


class ContextFinder:
    """Finds the sentences over the items of `marginals` that each component of the other variables reads."""

    def __init__(self, lowerer: Lowerer, marginals: Marginals) -> None:
        self._lowerer, self._marginals = lowerer, marginals
        self._symbols = {item.symbol for item in marginals}
        self._factors: list[tuple[dict[Formula, _Threshold], list[Item]]] = []
        self._unground_symbols: set[str] = set()

    def add_count(self, count: Count) -> None:
        """Add each grounding of `count` as a factor."""
        if isinstance(count, logic.Propensity):  # one factor over all its groundings
            self.add_factor([count.condition, *count.outcomes])
            return
        for body in self._ground_count(count):
            self.add_factor([body])

    def add_fact(self, formula: Formula) -> None:
        for part in logic.get_conjuncts(formula):
            if isinstance(part, logic.ForAll):
                for body in self._ground_count(Count(part.variables, part.body)):
                    self.add_fact(body)
            else:
                self.add_factor([part])

    def add_factor(self, formulas: Iterable[Formula]) -> None:
        self._factors.append(({}, []))
        for formula in formulas:
            self._scan_formula(formula)

    def _ground_count(self, count: Count) -> list[Formula]:
        """Return the body of `count` for each value of the variables that can select one of the items."""
        uses = (node for node in logic.walk_tree(count) if isinstance(node, Item) and node.symbol in self._symbols)
        arguments = {term for use in uses for term in use.arguments} if count.variables else set()
        tuples = self._lowerer.ground_variables([x for x in count.variables if x in arguments], {})
        return [logic.substitute_terms(count.body, values) if values else count.body for values in tuples]

    def _scan_formula(self, formula: Formula) -> None:
        sentences, others = self._factors[-1]
        if isinstance(formula, logic.Not):
            self._scan_formula(formula.body)
        elif (threshold := self._find_threshold(formula)) is not None:
            sentences[formula] = threshold
        elif isinstance(formula, (logic.And, logic.Or)):
            singles = [part for part in formula.parts if self._find_sole_item(part)]
            rest = [part for part in formula.parts if not self._find_sole_item(part)]
            for part in [type(formula)(tuple(singles)), *rest] if len(singles) > 2 else formula.parts:
                self._scan_formula(part)
        elif isinstance(formula, logic.Iff):
            self._scan_formula(formula.left)
            self._scan_formula(formula.right)
        elif isinstance(formula, (logic.Between, logic.ForAll, logic.Exists)):
            for body in (body for _, count in _list_terms(formula) for body in self._ground_count(count)):
                self._scan_formula(body)
        else:
            for use in (node for node in logic.walk_tree(formula) if isinstance(node, Item)):
                is_ground = logic.is_ground(use)
                if use not in self._marginals:
                    others.append(use)
                    self._unground_symbols.update(() if is_ground else [use.symbol])
                for item in [use] if is_ground else [x for x in self._marginals if x.symbol == use.symbol]:
                    for value, _ in self._marginals.get(item, ()):
                        self._scan_formula(logic.make_literal(item, value))

    def _find_sole_item(self, formula: Formula) -> Item | None:
        """Return the item of a quantifier-free `formula` that mentions one of the items and no other variable."""
        found = {node for node in logic.walk_tree(formula) if isinstance(node, (Item, Variable, logic.Between))}
        item = found.pop() if len(found) == 1 else None
        return item if isinstance(item, Item) and item in self._marginals else None

    def _find_threshold(self, formula: Formula) -> _Threshold | None:
        """Return `formula` as bounds on a sum with one term for each item, if it is one."""
        terms: list[tuple[int, Formula]] = []
        low: int | None = 1
        high: int | None = None
        if self._find_sole_item(formula):
            terms = [(1, formula)]
        elif isinstance(formula, (logic.And, logic.Or)):
            terms = [(1, part) for part in formula.parts]
        elif isinstance(formula, (logic.Between, logic.ForAll, logic.Exists)):
            for coefficient, count in _list_terms(formula):
                if not self._symbols.issuperset(logic.get_symbols(count)):
                    return None
                bodies = self._ground_count(count)
                if len(bodies) != self._lowerer.count_tuples(count.variables):
                    return None
                terms += [(coefficient, body) for body in bodies]
        if isinstance(formula, logic.Between):
            low, high = formula.low, formula.high
        elif isinstance(formula, (logic.And, logic.ForAll)):  # no part is false
            terms, low, high = [(1, logic.make_not(part)) for _, part in terms], 0, 0
        offset = sum(coefficient for coefficient, body in terms if body == TRUE)
        tables: dict[Item, list[int]] = {}
        for coefficient, body in terms:
            if not isinstance(body, logic.Truth):
                if (item := self._find_sole_item(body)) is None:
                    return None
                table = tables.setdefault(item, [0] * len(self._marginals[item]))
                for index, (value, _) in enumerate(self._marginals[item]):
                    table[index] += coefficient * (logic.assign_item(body, item, value) == TRUE)
        if not tables:
            return None
        offset += sum(map(min, tables.values()))
        form = tuple((item, tuple(x - min(table) for x in table)) for item, table in tables.items())
        return _Threshold(form, 0 if low is None else low - offset, None if high is None else high - offset)

    def iter_distributions(self) -> Iterator[list[tuple[Fraction, Formula]]]:
        """Yield, for each component that reads several items, the probability of each case of its sentences."""

        def iter_keys(factor: tuple[dict[Formula, _Threshold], list[Item]]) -> Iterator[Item | str]:
            return (x.symbol if x.symbol in self._unground_symbols else x for x in factor[1])

        components = (
            {sentence: threshold for own, _ in factors for sentence, threshold in own.items()}
            for factors in find_components(self._factors, iter_keys)
        )
        for sentences in {frozenset(found): found for found in components}.values():
            if len({item for threshold in sentences.values() for item, _ in threshold.form}) > 1:
                yield self._compute_distribution(sentences)

    def _compute_distribution(self, sentences: Mapping[Formula, _Threshold]) -> list[tuple[Fraction, Formula]]:
        """Convolve the items' contributions. A sum saturates once it is past every bound on it."""
        caps: dict[LinearForm, int] = {}
        for form, low, high in sentences.values():
            caps[form] = max(caps.get(form, 0), low if high is None else high + 1)
        contributions: dict[Item, list[tuple[int, tuple[int, ...], int]]] = {}
        for index, (form, cap) in enumerate(caps.items()):
            for item, table in form:
                contributions.setdefault(item, []).append((index, table, cap))
        states = {(0,) * len(caps): Fraction(1)}
        for item, entries in contributions.items():
            check_deadline()
            previous, states = states, {}
            for (state, mass), (value, (_, p)) in itertools.product(previous.items(), enumerate(self._marginals[item])):
                sums = list(state)
                for index, table, cap in entries:
                    sums[index] = min(cap, sums[index] + table[value])
                states[tuple(sums)] = states.get(tuple(sums), 0) + mass * p
            if len(states) > MAX_JOINT_CASES:
                message = f"other lines link these items in more than {MAX_JOINT_CASES:,} cases, which is the limit"
                raise DeclinedError(message, self._lowerer.position, "state their common effects with `cause` lines")
        indices = {form: index for index, form in enumerate(caps)}
        bounds = [(indices[form], low, high) for form, low, high in sentences.values()]
        cases: dict[tuple[bool, ...], Fraction] = {}
        for state, mass in states.items():
            truths = tuple(
                low <= state[index] and (high is None or state[index] <= high) for index, low, high in bounds
            )
            cases[truths] = cases.get(truths, 0) + mass
        return [
            (
                mass,
                logic.make_and(x if truth else logic.make_not(x) for x, truth in zip(sentences, truths, strict=True)),
            )
            for truths, mass in cases.items()
        ]


def _list_terms(formula: logic.Between | logic.ForAll | logic.Exists) -> Sequence[tuple[int, Count]]:
    return formula.terms if isinstance(formula, logic.Between) else [(1, Count(formula.variables, formula.body))]
