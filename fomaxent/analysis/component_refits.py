"""Answers a query without a statement of an exact model: only the linked components are refitted, from a warm start."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fomaxent.analysis.explanation import Influence, Source
from fomaxent.analysis.leave_one_out import (
    Refit,
    differentiate_statement,
)
from fomaxent.analysis.subproblems import find_marginal_lines
from fomaxent.core import logic
from fomaxent.core.answer import Answer
from fomaxent.core.problem import Constraint, Fact, Problem, list_counts
from fomaxent.core.question import Scalar
from fomaxent.language import syntax as s
from fomaxent.lowering import lower_base
from fomaxent.model import Component, WorldModel


class ComponentRefitter:
    def __init__(self, model: WorldModel, question: Scalar, answer: Answer, components: Sequence[Component]) -> None:
        self.model, self.question, self.answer = model, question, answer
        self.symbols = {name for component in components for name in component.stated.vocabulary.symbols}
        self.multipliers = {
            _get_constraint_key(constraint): multiplier
            for component in components
            if component.stated.constraints
            for constraint, multiplier in zip(component.stated.constraints, component.fit.multipliers, strict=True)
        }
        resolved = model.base.resolved
        # `independent` is lowered from the numbers of other lines, and `forall` from the symmetry of all of them.
        self.is_separable = not any(
            isinstance(x, s.Independent) or (isinstance(x, s.BeliefStatement) and x.variables) for x in resolved
        )
        self.marginals = set().union(*find_marginal_lines(model.get_problem()).values())

    def restrict_problem(self, problem: Problem) -> Problem:
        def is_linked(*nodes: logic.Node) -> bool:
            return not self.symbols.isdisjoint(logic.get_symbols(*nodes))

        def filter_facts(stated: Iterable[Fact]) -> tuple[Fact, ...]:
            return tuple(Fact(x, f.source) for f in stated for x in logic.get_conjuncts(f.formula) if is_linked(x))

        if len(self.symbols) == len(problem.vocabulary.symbols):
            return problem
        weights = tuple(weight for weight in problem.weights if is_linked(weight.count))
        constraints = tuple(c for c in problem.constraints if is_linked(*list_counts(c)))
        return Problem(
            problem.vocabulary, filter_facts(problem.facts), weights, constraints, filter_facts(problem.evidence)
        )

    def _refit_answer(self, position: Source, *replacements: s.Resolved) -> Answer:
        problem = self.restrict_problem(self._replace_statement(position, *replacements))
        start = np.array(
            [self.multipliers.get(_get_constraint_key(constraint), 0) for constraint in problem.constraints]
        )
        return WorldModel(self.model.base, problem, self.model.options, start).answer_question(
            self.question, self.answer.query
        )

    def _answer_without(self, position: Source) -> Answer:
        statements = (x for x in self.model.base.resolved if x.position == position)
        if self.is_separable and all(isinstance(x, s.BeliefStatement) for x in statements):
            return self.model.remove_beliefs(position).answer_question(self.question, self.answer.query)
        return self._refit_answer(position)

    def _replace_statement(self, position: Source, *replacements: s.Resolved) -> Problem:
        """The problem with other statements in place of this one."""
        base, old = self.model.base, self.model.get_problem()
        if replacements or not self.is_separable:
            return lower_base(
                replace(base, resolved=(*(x for x in base.resolved if x.position != position), *replacements))
            )
        return Problem(
            old.vocabulary,
            tuple(fact for fact in old.facts if fact.source != position),
            tuple(weight for weight in old.weights if weight.source != position),
            tuple(constraint for constraint in old.constraints if constraint.source != position),
            tuple(fact for fact in old.evidence if fact.source != position),
        )

    def build_refit(self, position: Source, influence: Influence) -> Refit:
        answer_without = partial(self._answer_without, position)
        if position not in self.marginals:
            return Refit(influence, answer_without)
        # The linear solve holds a joint distribution fixed while its marginal moves, so its derivative is wrong.
        terms = tuple(replace(term, sensitivity=None) for term in influence.terms)
        influence = replace(influence, sensitivity=None, terms=terms, note="`independent` needs it")
        statements = [x for x in self.model.base.resolved if x.position == position]
        differentiate = partial(differentiate_statement, self.answer, statements, partial(self._refit_answer, position))
        return Refit(influence, answer_without, differentiate, influence.note)


def _get_constraint_key(constraint: Constraint) -> tuple[object, ...]:
    return constraint.source, constraint.instance, constraint.side, constraint.number
