"""The fitted model of one row, as a mixture of networks over the classes of individuals.

Where individuals are independent, the factors are the model's own rules and weights. That covers propositional bases,
and unary ones with statistics, rules about one individual at a time, and knowledge of named individuals. Elsewhere
the only factor is the joint distribution of the row's leaves, if that is small. Otherwise it raises `DeclinedError`.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError
from fomaxent.core.index_arrays import find_unique_rows
from fomaxent.core.logic import Count, Individual, Item, Term, Variable
from fomaxent.core.problem import Problem
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense import FactorGraphTree
from fomaxent.engines.components import split_into_components
from fomaxent.grounding.factor_graph import merge_log_potentials
from fomaxent.io import frozen_model
from fomaxent.learning.row_formulas import NotLocalError, RowGrounder
from fomaxent.learning.row_network import Potentials, RowNetwork
from fomaxent.model import WorldModel

type Rule = tuple[Fraction | None, Count]  # a weight, or None for a fact


_MAX_JOINT = 2**14


class RowModel:
    """The expectations of local `counts` for a row whose individual is `subject_term`. It can be pickled.

    `leaves` are the table's, and `row_count` its length. A variable `subject_term` is drawn uniformly.
    """

    def __init__(
        self,
        model: WorldModel,
        grounder: RowGrounder,
        subject_term: Term | None,
        counts: Sequence[Count],
        leaves: Sequence[Item],
        row_count: int,
    ) -> None:
        query = grounder.build_graph((), list(map(grounder.localize_count, counts)))
        self._counts, scope = query.tabulate_counts(), list(query.scope)
        self._mixture: list[tuple[float, RowNetwork]] = []
        # Impossible evidence leaves no row possible, even if it is in a component that no row reads.
        if model.observations and model.compute_log_expectations([logic.ONE]) is None:
            return

        def build_network(sizes: Indices, potentials: Potentials, variables: Sequence[Item]) -> RowNetwork:
            indices = {leaf: index for index, leaf in enumerate(variables)}
            return RowNetwork(sizes, potentials, [indices.get(x, -1) for x in leaves], [indices[x] for x in scope])

        used = list(dict.fromkeys([*leaves, *scope]))
        try:
            classes = _classify_individuals(frozen_model.freeze_model(model), grounder, subject_term, used)
            for rules, size in classes.items():
                weighted = [(float(weight), count) for weight, count in rules if weight is not None]
                clauses = [clause for weight, clause in rules if weight is None]
                row = grounder.build_graph(clauses, [count for _, count in weighted], [x.symbol for x in used])
                tree = FactorGraphTree(row.graph)
                tables = tree.build_log_tables(np.array([weight for weight, _ in weighted]))
                potentials = merge_log_potentials(zip(tree.tree.scopes, tables, strict=True))
                network = build_network(tree.tree.cardinalities, potentials, row.leaves)
                self._mixture.append((math.log(size / classes.total()), network))
        except DeclinedError:
            joint = _compute_joint_table(model, grounder, subject_term, used, min(row_count, _MAX_JOINT))
            self._mixture = [(0, build_network(np.array(joint.shape), {tuple(range(len(used))): joint}, used))]

    def compute_log_masses(self, cells: NDArray[Any]) -> Floats:
        """Return log E[count, and the row's cells hold] as counts by rows, where `cells` is leaves by rows."""
        distinct, inverse = find_unique_rows(list(cells), cells.shape[1])
        masses = np.full((len(self._counts), len(distinct)), -np.inf)
        for log_share, network in self._mixture:
            for rows, logs in network.iter_log_joints(cells[:, distinct]):
                for total, values in zip(masses, self._counts, strict=True):
                    terms = logs[values > 0] + np.log(values[values > 0, None]) + log_share
                    total[rows] = np.logaddexp(total[rows], np.logaddexp.reduce(terms, initial=-np.inf))
        return masses[:, inverse]


def _compute_joint_table(
    model: WorldModel, grounder: RowGrounder, subject_term: Term | None, scope: Sequence[Item], max_size: int
) -> Floats:
    """Return the engine's joint log distribution over `scope`, if it has at most `max_size` entries."""
    subject, shape = grounder.subject, [grounder.vocabulary.count_values(leaf.symbol) for leaf in scope]
    if math.prod(shape) > max_size:
        raise NotLocalError
    term = Variable("x", subject.sort) if subject_term is None else subject_term
    variables = (term,) if isinstance(term, Variable) and subject.sort else ()
    list_values = grounder.vocabulary.list_values
    literals = [
        [logic.substitute_terms(logic.make_literal(leaf, value), {subject: term}) for value in list_values(leaf.symbol)]
        for leaf in scope
    ]
    logs = model.compute_log_expectations([Count(variables, logic.make_and(c)) for c in itertools.product(*literals)])
    return np.full(shape, -np.inf) if logs is None else logs.reshape(shape)


def _collect_rules(problem: Problem, grounder: RowGrounder, symbols: Iterable[str]) -> Iterator[Rule]:
    """The facts, the evidence and the weights that bear on `symbols`."""
    for part in split_into_components(problem.condition_on_evidence()):
        if not part.vocabulary.symbols.keys().isdisjoint(symbols):
            yield from ((None, clause) for fact in part.facts for clause in grounder.split_clauses(fact.formula))
            for weight in part.weights:
                repeats, count = grounder.bind_subject(weight.count)
                yield weight.value * repeats, count


def _classify_individuals(
    problem: Problem, grounder: RowGrounder, subject_term: Term | None, leaves: Sequence[Item]
) -> Counter[tuple[Rule, ...]]:
    """Return the localised rules of each class of individuals that a row may describe, with the class's size."""
    subject = grounder.subject
    symbols = set(logic.get_symbols(*leaves, subject_term or logic.TRUE))
    shared: list[Rule] = []
    comparing: list[Rule] = []  # these depend on which individual the subject is
    rules_by_index: defaultdict[int, list[Rule]] = defaultdict(list)
    for weight, count in _collect_rules(problem, grounder, symbols):
        if isinstance(subject_term, logic.Apply) and subject_term.symbol in logic.get_symbols(count):
            # If all individuals are exchangeable, it does not matter which of them an unknown constant is.
            if subject in logic.get_free_variables(count):
                raise NotLocalError
            count = Count(count.variables, logic.substitute_terms(count.body, {subject_term: subject}))
        if isinstance(owner := grounder.find_owner(count), Individual):
            renamed = Count(count.variables, logic.substitute_terms(count.body, {owner: subject}))
            rules_by_index[owner.index].append((weight, renamed))
        elif grounder.compares_subject(count):
            comparing.append((weight, count))
        else:
            shared.append((weight, grounder.localize_count(count)))

    if isinstance(subject_term, logic.Apply) and (comparing or rules_by_index):
        raise NotLocalError
    sizes = {subject_term.index if isinstance(subject_term, Individual) else 0: 1}
    if subject.sort and not isinstance(subject_term, Individual):
        named_count = len(grounder.signature.sorts[subject.sort].names) if comparing else 0
        sizes = dict.fromkeys(sorted({*rules_by_index, *range(named_count)}), 1)
        if generic_count := grounder.vocabulary.sorts[subject.sort].size - len(sizes):
            sizes[next(index for index in itertools.count() if index not in sizes)] = generic_count
    classes: Counter[tuple[Rule, ...]] = Counter()
    for index, size in sizes.items():
        classes[tuple((w, grounder.localize_count(c, index)) for w, c in comparing + rules_by_index[index])] += size
    return Counter({(*shared, *own): size for own, size in classes.items()})
