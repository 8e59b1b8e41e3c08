"""The bounds of queries over all the joint distributions that meet a base, by linear programming.

This is probabilistic entailment (Nilsson, 1986; from memory). Weights rule out no distribution, so they play no part.
"""

from collections.abc import Sequence
from copy import copy
from fractions import Fraction
from functools import cached_property, partial

from fomaxent.analysis.barren_beliefs import remove_barren_beliefs
from fomaxent.analysis.bounds_result import Bounds, build_bounds_table
from fomaxent.analysis.conflicts import build_conflict_error
from fomaxent.analysis.consistency import build_column_source
from fomaxent.analysis.diagnosed_fit import fit_with_diagnosis
from fomaxent.analysis.infeasibility import find_first_infeasibility
from fomaxent.analysis.linear_fractional import UNITY, Extremes, LinearRatio, build_ratio, compute_extremes
from fomaxent.analysis.subproblems import build_subproblem, list_constrained_components
from fomaxent.core.answer import Answer
from fomaxent.core.deadline import DeadlineExceededError, check_deadline
from fomaxent.core.errors import DeclinedError, IntractableError
from fomaxent.core.logic import Count, Individual, get_symbols, make_and, make_between, walk_tree
from fomaxent.core.options import Options
from fomaxent.core.problem import Problem, find_individuals
from fomaxent.core.question import Distribution, Expectation, Scalar, TableQuery
from fomaxent.engines.components import merge_components
from fomaxent.fitting.credal import CredalSet
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.lowering import SymmetryClass, find_symmetry_classes, lower_base, lower_query
from fomaxent.model import FittedModel
from fomaxent.model.compound import answer_query
from fomaxent.model.fitted_model import get_general_model


def _expand_distribution(question: Distribution, answer: Answer) -> TableQuery:
    """One row for each value in the model's `answer`: the model allows whatever any distribution does."""
    events = {x: Count((), make_between(question.terms, Fraction(x), Fraction(x))) for x in answer.details or ()}
    rows = ((label, Expectation(((Fraction(1), event),), UNITY, question.given)) for label, event in events.items())
    return TableQuery("distribution", tuple(rows))


class EntailmentSolver:
    def __init__(self, base: CheckedBase, options: Options, lists_joint_values: bool = True) -> None:
        self._base = base
        self._lower_base = partial(lower_base, base, lists_joint_values=lists_joint_values)
        self._options = options
        self._problem = self._lower_base()
        self._evidence = make_and(fact.formula for fact in self._problem.evidence)
        # By the shattered individuals.
        self._components = {frozenset[Individual](): list_constrained_components(self._problem)}

    @cached_property
    def _model(self) -> FittedModel | IntractableError:
        try:
            return get_general_model(fit_with_diagnosis(self._base, self._options))
        except DeadlineExceededError:
            raise
        except IntractableError as error:
            return error

    def require_consistent(self) -> None:
        """Check the components that no query mentions too; they are consistent if the model can be fitted."""
        components, engine = self._components[frozenset()], self._options.engine
        if isinstance(self._model, IntractableError) and find_first_infeasibility(components, engine):
            raise build_conflict_error(self._problem, self._options)

    def get_model(self) -> FittedModel:
        if isinstance(self._model, IntractableError):
            raise copy(self._model)  # each query attaches its own position
        return self._model

    def bound_query(self, query: s.Query) -> Bounds:
        check_deadline()
        question = lower_query(self._base, query, particular=True)
        if isinstance(question, Distribution):
            question = _expand_distribution(question, answer_query(self.get_model(), query))
        if not isinstance(question, TableQuery):
            return Bounds(query.text, self._bound_scalars([question])[0])
        return build_bounds_table(query, question, self._bound_scalars([scalar for _, scalar in question.rows]))

    def _merge_components(self, counts: Sequence[Count], shattered: frozenset[Individual] = frozenset()) -> Problem:
        """Merge the components that `counts` mention: the credal set does not make them independent."""
        if shattered not in self._components:
            self._components[shattered] = list_constrained_components(self._lower_base(shattered))
        names = set(get_symbols(*counts))
        components = [
            component for component in self._components[shattered] if not names.isdisjoint(component.vocabulary.symbols)
        ]
        merged, _ = remove_barren_beliefs(merge_components([Problem(self._problem.vocabulary), *components]), names)
        return build_subproblem(merged.vocabulary, merged.facts, (c for c in merged.constraints if c.terms), counts)

    def _bound_scalars(self, scalars: Sequence[Scalar]) -> list[Extremes | None]:
        """Bound the scalars, with one world space for all that shatter the same individuals."""
        ratios = [build_ratio(scalar, self._evidence, self._problem.vocabulary) for scalar in scalars]
        groups: dict[frozenset[Individual], list[LinearRatio]] = {}
        for ratio in dict.fromkeys(ratios):
            groups.setdefault(self._find_shattered(ratio), []).append(ratio)
        found: dict[LinearRatio, Extremes | None] = {}
        for shattered, group in groups.items():
            found.update(zip(group, self._bound_jointly(group, shattered), strict=True))
        return [found[ratio] for ratio in ratios]

    @cached_property
    def _averaged_classes(self) -> list[SymmetryClass]:
        """The classes over whose members some constraint is an average."""
        if not any(c.instances > 1 or not c.slope for c in self._problem.constraints):
            return []
        return [orbit for sort in find_symmetry_classes(self._base).values() for orbit in sort if orbit.size > 1]

    def _find_shattered(self, ratio: LinearRatio) -> frozenset[Individual]:
        nodes = (node for count in ratio.iter_counts() for node in walk_tree(count)) if self._averaged_classes else ()
        return frozenset(
            Individual(sort, index)
            for node in nodes
            for sort, index in find_individuals(self._base.signature.symbols, node)
            if any(
                orbit.sort.name == sort and (index in orbit.indices) != orbit.is_complement
                for orbit in self._averaged_classes
            )
        )

    def _bound_jointly(self, ratios: Sequence[LinearRatio], shattered: frozenset[Individual]) -> list[Extremes | None]:
        counts = [count for ratio in ratios for count in ratio.iter_counts()]
        problem = self._merge_components(counts, shattered)
        try:
            credal = CredalSet(*build_column_source(problem, self._options.engine, counts), problem.constraints)
        except DeclinedError:
            if len(ratios) == 1:
                raise
            return [self._bound_jointly([ratio], shattered)[0] for ratio in ratios]
        if not credal.has_worlds or credal.find_feasible_point().value:
            raise build_conflict_error(self._problem, self._options)
        return compute_extremes(credal, ratios)
