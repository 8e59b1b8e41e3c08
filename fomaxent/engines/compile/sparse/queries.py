"""Queries on a calibrated junction tree.

What one leaf decides is read from its marginal. For the rest, only the joins above the query's variables are
recomputed: every other subtree is replaced by its cached message.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fomaxent.core.errors import DeclinedError
from fomaxent.core.numerics import log_sum_by
from fomaxent.engines.compile.running_sums import STRIDE, PartialSum
from fomaxent.engines.compile.sparse.calibration import Calibration
from fomaxent.engines.compile.sparse.factorization import Factorization
from fomaxent.engines.compile.sparse.junction_tree import MAX_ROWS, UNIT, JunctionTree
from fomaxent.engines.compile.sparse.layers import LayeredTree
from fomaxent.engines.compile.sparse.layout import EliminationPlan, plan_elimination
from fomaxent.engines.compile.sparse.tables import Tabulator
from fomaxent.grounding import FALSE_LITERAL, TRUE_LITERAL, GroundCount

_ROWS_PER_QUERY = 30_000  # what setting up one query costs, in rows
_MANY_LEAVES = 8


class TreeQueryEvaluator:
    """A query evaluator. Literals are those of the tree's circuit, which may hold a query's gates during a call."""

    def __init__(self, tree: JunctionTree) -> None:
        self.cost = 0  # of all the trees built for queries
        self._tree = tree
        self._was_queried = False
        self._ranks = {variable: rank for rank, variable in enumerate(tree.order)}

    @cached_property
    def leaves_by_variable(self) -> dict[int, list[int]]:
        """By variable, the leaves that tell all its values apart."""
        candidate_leaves: dict[int, list[int]] = {}
        for index, leaf in enumerate(self._tree.leaves):
            for variable, digits in zip(leaf.table.scope, leaf.table.digits, strict=True):
                if digits is None:
                    candidate_leaves.setdefault(variable, []).append(index)
        return candidate_leaves

    def compute_log_probabilities(
        self, calibration: Calibration, literals: Sequence[int], given: int
    ) -> dict[int, float] | None:
        """log P(literal | given) for each; None if `given` is impossible."""
        if given != TRUE_LITERAL:
            return self._evaluate_jointly(calibration, literals, given)
        log_probabilities = self._read_leaf_marginals(calibration, literals)
        rest = [literal for literal in literals if literal not in log_probabilities]
        return (
            log_probabilities | (self._evaluate_jointly(calibration, rest, TRUE_LITERAL) or {})
            if rest
            else log_probabilities
        )

    def compute_distribution(
        self, calibration: Calibration, terms: Sequence[tuple[int, int]], given: int
    ) -> dict[int, float] | None:
        """The log-probability of each value of a sum of literals with positive coefficients."""
        answer = self._calibrate_query(calibration, self._plan_query(given, (), terms))
        if answer is None:
            return None
        digits = answer.layers.tree.tables[-1].digits
        states = digits[0].states if digits and isinstance(digits[0], PartialSum) else (0,)
        rows = answer.layers.tree.tables[-1].relation.get_digits(0).tolist() if digits else [0]
        return {states[row] // STRIDE: float(log) for row, log in zip(rows, answer.log_root, strict=True)}

    def _extend_factorization(self, limit: int) -> Factorization:
        return Factorization(self._tree.factorization.circuit, limit, self._tree.factorization)

    def _read_leaf_marginals(self, calibration: Calibration, literals: Sequence[int]) -> dict[int, float]:
        factorization = self._extend_factorization(self._tree.factorization.limit)
        factorization.analyze_gates(literals)
        tabulator, found, leaves = Tabulator(factorization, lambda _: None), {}, []
        for literal in literals:
            scope = factorization.get_scope(literal)
            candidate_leaves = [self.leaves_by_variable.get(variable, []) for variable in scope]
            for index in min(candidate_leaves, key=len)[:_MANY_LEAVES]:
                table = self._tree.tables[index]
                if {v for v, digits in zip(table.scope, table.digits, strict=True) if digits is None}.issuperset(scope):
                    found[literal] = tabulator.find_rows(table, literal) + calibration.layers.offsets[index]
                    leaves.append(index)
                    break
        if not found:
            return {}
        groups = np.repeat(np.arange(len(found)), [len(nodes) for nodes in found.values()])
        # One pass down gives every marginal, but a first query needs only the paths to its own leaves.
        marginals = (
            calibration.log_marginals
            if self._was_queried
            else calibration.compute_log_marginals(self._tree.find_ancestors(leaves))
        )
        self._was_queried = True
        logs = log_sum_by(groups, marginals[np.concatenate(list(found.values()))], len(found))
        return dict(zip(found, map(float, logs), strict=True))

    def _evaluate_jointly(
        self, calibration: Calibration, literals: Sequence[int], given: int
    ) -> dict[int, float] | None:
        """All in one tree, unless they link so much between them that halves are cheaper."""
        try:
            plan = self._plan_query(given, literals)
            if len(literals) < 2 or self._is_cheap(plan, given, literals):
                answer = self._calibrate_query(calibration, plan)
                if answer is None:
                    return None
                tree, (counts, nodes, _, _) = answer.layers.tree, answer.layers.contributions
                read = tree.find_ancestors(index for index, leaf in enumerate(tree.leaves) if leaf.contributions)
                logs = log_sum_by(counts, answer.compute_log_marginals(read)[nodes], len(literals))
                return dict(zip(literals, map(float, logs), strict=True))
        except DeclinedError:
            if len(literals) < 2:
                raise
        first = self._evaluate_jointly(calibration, literals[: len(literals) // 2], given)
        return first and first | (self._evaluate_jointly(calibration, literals[len(literals) // 2 :], given) or {})

    def _is_cheap(self, plan: EliminationPlan, given: int, literals: Sequence[int]) -> bool:
        if plan.rows <= min(MAX_ROWS, len(literals) * _ROWS_PER_QUERY):
            return True
        alone = self._plan_query(given, literals[-1:]).rows
        return plan.rows <= min(max(MAX_ROWS, 2 * alone), len(literals) * (alone + _ROWS_PER_QUERY))

    def _plan_query(
        self, given: int, literals: Sequence[int], terms: Sequence[tuple[int, int]] = ()
    ) -> EliminationPlan:
        facts = (
            [FALSE_LITERAL] if given == FALSE_LITERAL else list(self._tree.factorization.circuit.iter_conjuncts(given))
        )
        counts = [GroundCount(0, {literal: 1}) for literal in literals]
        return plan_elimination(
            lambda limit: self._extend_factorization(limit).add_factors(facts, counts, terms),
            lambda factorization: (
                [self._tree.tables[index] for index in self._find_reusable_subtrees(factorization)],
                (),
            ),
            hint=self._ranks,
        )

    def _find_reusable_subtrees(self, factorization: Factorization) -> list[int]:
        """The largest subtrees from which no variable that `factorization` reads was summed out."""
        tree = self._tree
        read = {variable for scope, _ in factorization.groups for variable in scope}
        opened = tree.find_ancestors(tree.summed_at[variable] for variable in read if variable in tree.summed_at)
        parts = {part for index in opened for part in tree.children[index]}
        # A table with no columns is a constant factor.
        return sorted(part for part in parts - opened if tree.tables[part].scope)

    def _calibrate_query(self, calibration: Calibration, plan: EliminationPlan) -> Calibration | None:
        tree = plan.build_tree()
        self.cost += tree.cost
        if tree.is_empty:
            return None
        layers = LayeredTree(tree, is_reused=False)
        leaves = np.zeros(layers.leaf_size, calibration.values.dtype)
        for leaf, index in enumerate(self._find_reusable_subtrees(plan.factorization), UNIT + 1):
            leaves[layers.get_node_slice(leaf)] = calibration.values[calibration.layers.get_node_slice(index)]
        return Calibration(layers, leaves)
