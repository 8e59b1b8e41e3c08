"""Propositional weighted model counting (WMC) over the atoms of one cell or pair, or over ground atoms.

A few atoms are enumerated in a truth table. More are eliminated one at a time, in an order with a small frontier (a
path decomposition); without such an order, Shannon expansion applies.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.logic import (
    FALSE,
    TRUE,
    Atom,
    Between,
    Formula,
    Not,
    Truth,
    iter_conjuncts,
    iter_leaves,
    make_not,
    split_literal,
)
from fomaxent.engines.lifted.annotations import DecisionAnnotation, NodeAnnotation
from fomaxent.engines.lifted.circuit import ONE, ZERO, Ints
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit
from fomaxent.engines.lifted.simplifier import Simplifier, find_unit_literals
from fomaxent.engines.lifted.trellis import Trellis
from fomaxent.engines.model_counter import Assignment, ModelCounter
from fomaxent.language.truth_tables import evaluate_formula

# A hard constraint, with the node None; or a formula and the weight node of each assignment that satisfies it.
WmcRule = tuple[Formula, int | None]

_MAX_TABLE_ATOMS = 7  # in one truth table
_MAX_OUTPUT_TABLE_ATOMS = 12
_MAX_FRONTIER = 21  # atoms, in variable elimination


def _find_unit_rules(rules: Iterable[WmcRule]) -> Assignment:
    return find_unit_literals(formula for formula, node in rules if node is None)


@cache
def _get_truth_table(atom_count: int) -> NDArray[np.bool_]:
    bits: Ints = np.arange(2**atom_count) >> np.arange(atom_count)[:, None] & 1
    return bits.astype(bool)


def _list_models(rules: Sequence[WmcRule], atoms: Sequence[Formula]) -> NDArray[np.bool_]:
    """Return the assignments that satisfy the hard constraints among `rules`, as a matrix of atoms by assignments."""
    units = _find_unit_rules(rules)
    free_indices = [index for index, atom in enumerate(atoms) if atom not in units]
    values = np.array([units.get(atom) == TRUE for atom in atoms], bool)[:, None].repeat(2 ** len(free_indices), 1)
    values[free_indices] = _get_truth_table(len(free_indices))
    columns, is_model = dict(zip(atoms, values, strict=True)), np.ones(values.shape[1], bool)
    for formula, node in rules:
        if node is None:
            is_model &= evaluate_formula(formula, columns.get)
    return values.compress(is_model, axis=1)


def _find_exclusive_atoms(rules: Sequence[WmcRule], min_count: int) -> list[Formula]:
    """Return the atoms of an at-most-one constraint over `min_count` or more, such as a function's values; or []."""
    for fact, node in rules:
        if (
            node is None
            and isinstance(fact, Between)
            and fact.high in (0, 1)
            and len(fact.terms) >= min_count
            and all(c == 1 and isinstance(count.body, Atom) for c, count in fact.terms)
        ):
            return [count.body for _, count in fact.terms]
    return []


class WmcCompiler(ModelCounter[WmcRule, Formula, int]):
    """A compiler of propositional WMC, which records the rows of every sum in `annotations` unless that is None."""

    zero = ZERO

    def __init__(
        self, circuit: FingerprintedCircuit, simplifier: Simplifier, annotations: dict[int, NodeAnnotation] | None
    ) -> None:
        super().__init__()
        self.circuit, self.simplifier, self.annotations = circuit, simplifier, annotations
        self._atoms: dict[Formula, tuple[Formula, ...]] = {}

    def get_atoms(self, formula: Formula) -> tuple[Formula, ...]:
        if (found := self._atoms.get(formula)) is None:
            found = self._atoms[formula] = tuple(dict.fromkeys(iter_leaves(formula)))
        return found

    def add_decision(self, formulas: Sequence[Formula], values: Sequence[Sequence[bool]], nodes: Sequence[int]) -> int:
        """Return the sum of `nodes`, in each of which `formulas` have the corresponding `values`."""
        if self.annotations is None:
            return self.circuit.sum_nodes(nodes)
        if not (kept := [index for index, node in enumerate(nodes) if node != ZERO]):
            return ZERO
        node = self.circuit.add_node([[(nodes[index], 1)] for index in kept])
        self.annotations[node] = DecisionAnnotation(formulas, np.array(values, bool)[kept])
        return node

    def add_assignment(self, assignment: Assignment, node: int) -> int:
        """Return `node`, annotated with the truth values in `assignment`."""
        return self.add_decision(list(assignment), [[truth == TRUE for truth in assignment.values()]], [node])

    def get_variables(self, item: WmcRule) -> tuple[Formula, ...]:
        return self.get_atoms(item[0])

    def _simplify_items(self, items: Iterable[WmcRule]) -> list[WmcRule] | None:
        self.circuit.budget.spend_steps(len(rules := list(items)) / 16)
        rules = [(part, node) for f, node in rules for part in (iter_conjuncts(f) if node is None else [f])]
        return None if (FALSE, None) in rules else rules

    def _find_units(self, items: list[WmcRule]) -> Assignment:
        return _find_unit_rules(items)

    def _condition_items(self, items: list[WmcRule], units: Assignment) -> list[WmcRule]:
        return [(self.simplifier.substitute_atoms(formula, units), node) for formula, node in items]

    def _split_constants(self, items: list[WmcRule]) -> tuple[list[WmcRule], list[WmcRule]]:
        return [rule for rule in items if rule[0] == TRUE], [rule for rule in items if not isinstance(rule[0], Truth)]

    def _multiply_factors(
        self, weights: list[int], constants: list[WmcRule], assignment: Assignment, free: list[Formula]
    ) -> int:
        factors = [*(node for _, node in constants if node is not None), *weights]
        if self.annotations is None:
            return self.circuit.multiply_nodes(*factors, self.circuit.get_integer(2 ** len(free)))
        factors += [self.add_decision([atom], [[True], [False]], [ONE, ONE]) for atom in free]
        return self.add_assignment(assignment, self.circuit.multiply_nodes(*factors))

    def compile_by_outputs(
        self, rules: Sequence[WmcRule], atoms: Sequence[Formula], outputs: Sequence[Formula]
    ) -> list[tuple[dict[Formula, bool], int]]:
        """Return each satisfiable assignment to `outputs`, with the node for its weight."""
        distinct_outputs = dict.fromkeys(split_literal(f)[0] for f in outputs if not isinstance(f, Truth))
        found: list[tuple[dict[Formula, bool], list[WmcRule], int]] = [({TRUE: True, FALSE: False}, list(rules), ZERO)]
        if not distinct_outputs:
            return [(found[0][0], node)] if (node := self.count_models(rules, atoms)) != ZERO else []
        if self.annotations is None and len(atoms) - len(_find_unit_rules(rules)) <= _MAX_OUTPUT_TABLE_ATOMS:
            return self._tabulate_outputs(rules, atoms, list(distinct_outputs))
        for output in distinct_outputs:
            self.simplifier.budget.spend_steps(len(found) - 1)
            extended = []
            for values, facts, _ in found:
                for truth, literal in ((True, output), (False, make_not(output))):
                    if (node := self.count_models(more := [*facts, (literal, None)], atoms)) != ZERO:
                        extended.append(({**values, output: truth, make_not(output): not truth}, more, node))
            found = extended
        return [(values, node) for values, _, node in found]

    def _tabulate_outputs(
        self, rules: Sequence[WmcRule], atoms: Sequence[Formula], outputs: Sequence[Formula]
    ) -> list[tuple[dict[Formula, bool], int]]:
        """As `compile_by_outputs`, with the satisfiable assignments taken from one truth table."""
        self.circuit.budget.spend_steps(len(rules) / 16 + 2 ** (len(atoms) - len(_find_unit_rules(rules))) / 1000)
        values = _list_models(rules, atoms)
        columns = dict(zip(atoms, values, strict=True))
        model_counts = Counter(
            zip(*(evaluate_formula(output, columns.get).tolist() for output in outputs), strict=True)
        )
        is_weighted = any(node is not None and formula != FALSE for formula, node in rules)
        found = []
        for truths, model_count in sorted(model_counts.items(), reverse=True):
            literals = [output if truth else make_not(output) for output, truth in zip(outputs, truths, strict=True)]
            # Any other weight is compiled, since its factors show which weights are proportional.
            if is_weighted or model_count.bit_count() > 1:
                node = self.count_models([*rules, *((literal, None) for literal in literals)], atoms)
            else:
                node = self.circuit.get_integer(model_count)
            true_formulas = [TRUE, *literals]
            found.append(
                (dict.fromkeys(true_formulas, True) | dict.fromkeys(map(make_not, true_formulas), False), node)
            )
        return found

    def _expand_component(self, items: list[WmcRule]) -> int:
        uses = Counter(atom for formula, _ in items for atom in self.get_atoms(formula))
        atoms, pivot = list(uses), uses.most_common(1)[0][0]
        if len(atoms) <= _MAX_TABLE_ATOMS:
            return self._enumerate_assignments(items, atoms)
        # Annotations rule out variable elimination, which is otherwise cheaper for a function with few values.
        if exclusive := _find_exclusive_atoms(items, _MAX_TABLE_ATOMS + 1 if self.annotations is None else 3):
            return self._branch_on_value(items, atoms, exclusive)
        if self.annotations is None and (order := self._find_elimination_order(items, atoms)) is not None:
            return self._eliminate_in_order(items, order)
        if len(atoms) <= 2 * _MAX_TABLE_ATOMS and sum(uses.values()) > 8 * len(atoms):  # too dense to decompose
            return self._enumerate_assignments(items, atoms)
        self.simplifier.budget.spend_steps(1 + len(items) // 8)
        halves = [self.count_models([*items, (literal, None)], atoms) for literal in (pivot, Not(pivot))]
        return self.add_decision([pivot], [[True], [False]], halves)

    def _branch_on_value(self, rules: Sequence[WmcRule], atoms: Sequence[Formula], exclusive: Sequence[Formula]) -> int:
        """Branch on which atom of `exclusive` is true, if any. Only the rules that mention it are simplified again."""
        assume = self.simplifier.substitute_atoms
        none: dict[Formula, Formula] = dict.fromkeys(exclusive, FALSE)
        default_rules = {index: (assume(formula, none), node) for index, (formula, node) in enumerate(rules)}
        default_rules = {index: rule for index, rule in default_rules.items() if rule[0] != Truth(rule[1] is None)}
        users: dict[Formula, list[int]] = {atom: [] for atom in atoms}
        for index, (formula, _) in enumerate(rules):
            for atom in self.get_atoms(formula):
                users[atom].append(index)
        others = [atom for atom in atoms if atom not in none]
        nodes = []
        for atom in exclusive:
            own = {index: (assume(rules[index][0], none | {atom: TRUE}), rules[index][1]) for index in users[atom]}
            nodes.append(self.count_models((default_rules | own).values(), others))
        values = np.eye(len(exclusive) + 1, len(exclusive), dtype=bool).tolist()
        return self.add_decision(exclusive, values, [*nodes, self.count_models(default_rules.values(), others)])

    def _find_elimination_order(self, rules: Sequence[WmcRule], atoms: Sequence[Formula]) -> list[Formula] | None:
        """Return a greedy minimum-frontier order; None if it exceeds `_MAX_FRONTIER`, or if branching would
        prune more.
        """
        if any(node is None and len(self.get_atoms(formula)) > _MAX_TABLE_ATOMS for formula, node in rules):
            return None
        index_by_atom = {atom: index for index, atom in enumerate(atoms)}  # integers are cheaper to hash
        pending: list[set[int]] = [set() for _ in atoms]  # each atom's unvisited neighbours
        for formula, _ in rules:
            for atom in (own := [index_by_atom[each] for each in self.get_atoms(formula)]):
                pending[atom].update(other for other in own if other != atom)
        self.circuit.budget.spend_steps(len(atoms) ** 2 / 100)
        order: list[Formula] = []
        frontier: list[int] = []
        remaining = dict.fromkeys(range(len(atoms)))
        while remaining:
            if len(frontier) >= _MAX_FRONTIER:
                return None
            freed = Counter(next(iter(pending[atom])) for atom in frontier if len(pending[atom]) == 1)
            near = Counter(other for atom in frontier for other in pending[atom])
            atom = min(remaining, key=lambda a: (bool(pending[a]) - freed.get(a, 0), -near.get(a, 0), len(pending[a])))
            del remaining[atom]
            order.append(atoms[atom])
            for other in (*frontier, *pending[atom]):
                pending[other].discard(atom)
            frontier = [other for other in (*frontier, atom) if pending[other]]
        return order

    def _eliminate_in_order(self, rules: Sequence[WmcRule], order: Sequence[Formula]) -> int:
        index_by_atom = {atom: index for index, atom in enumerate(order)}
        ready: list[list[WmcRule]] = [[] for _ in order]
        last_use: dict[Hashable, int] = dict(index_by_atom.items())
        for rule in sorted(rules, key=lambda rule: rule[1] is not None):
            ready[index := max(map(index_by_atom.__getitem__, self.get_atoms(rule[0])))].append(rule)
            last_use.update({atom: max(last_use[atom], index) for atom in self.get_atoms(rule[0])})
        trellis = Trellis(self.circuit, 1)
        for index, atom in enumerate(order):
            trellis.columns[atom] = trellis.branch_rows(np.zeros(len(trellis), int), np.ones(len(trellis), int)).astype(
                bool
            )
            self.circuit.budget.spend_rows(len(trellis) * len(ready[index]) / 16)
            for formula, node in ready[index]:
                holds = evaluate_formula(formula, {each: trellis.columns[each] for each in self.get_atoms(formula)}.get)
                if node is None:
                    trellis.filter_rows(holds)
                else:
                    trellis.multiply_rows(np.where(holds, np.int32(node), np.int32(ONE)))
            trellis.columns = {each: column for each, column in trellis.columns.items() if last_use[each] > index}
            trellis.merge_rows()
        return int(trellis.build_nodes()[0])

    def _enumerate_assignments(self, rules: Sequence[WmcRule], atoms: Sequence[Formula]) -> int:
        self.circuit.budget.spend_rows(2 ** len(atoms) * (1 + len(rules) / 8) / 2)
        values = _list_models(rules, atoms)
        if not (rows := values.shape[1]):
            return ZERO
        columns = dict(zip(atoms, values, strict=True))
        factors = [
            np.where(evaluate_formula(formula, columns.get), node, ONE) for formula, node in rules if node is not None
        ]
        if self.annotations is None:
            if not factors:
                return self.circuit.get_integer(rows)
            first, inverse = find_unique_rows([factor != ONE for factor in factors], rows)
            numbers, indices = np.unique(np.bincount(inverse), return_inverse=True)
            multiples = np.array([self.circuit.get_integer(number) for number in numbers.tolist()])[indices]
            factors, rows = [*(factor[first] for factor in factors), multiples], len(first)
        total = int(self.circuit.add_sums(np.zeros(rows, int), 1, [(factor, 1) for factor in factors])[0])
        if self.annotations is None:
            return total
        if rows == 1:  # `total` may be an earlier node
            return self.add_decision(atoms, values.T.tolist(), [total])
        self.annotations[total] = DecisionAnnotation(atoms, values.T)
        return total
