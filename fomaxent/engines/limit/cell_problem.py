"""Fits a component that is translated to cells, under one tolerance schedule at a time."""

from collections.abc import Sequence
from dataclasses import replace

from fomaxent.core.logic import Individual
from fomaxent.engines.limit.block_model import BlockModel
from fomaxent.engines.limit.branch_and_bound import GuardCase, PhaseSearch, list_top_level_constraints
from fomaxent.engines.limit.cell_translation import CellTranslation
from fomaxent.engines.limit.class_form import require_two_classes
from fomaxent.engines.limit.class_proportions import ProportionSearch, UnaryProblem
from fomaxent.engines.limit.entropy_program import RegionSolver
from fomaxent.engines.limit.event_constraints import FittedLimit, MixtureError
from fomaxent.engines.limit.mixture_fit import MixtureFit
from fomaxent.engines.limit.rare_cells import PROBE_INDEX
from fomaxent.engines.limit.tolerance_schedule import ToleranceSchedule


class CellProblem:
    """The statements of `translation`, with the unary problem that its statements about pairs leave."""

    def __init__(self, translation: CellTranslation) -> None:
        self.translation, self.beliefs = translation, list(translation.beliefs)
        problem, solver_cache = translation.problem, translation.solver_cache
        self._starts = solver_cache.mixture_starts.setdefault((problem.facts, problem.constraints), {})
        self._mixture_error: MixtureError | None = None
        self._unary: UnaryProblem | None = None
        self.block_model = BlockModel(translation.pair_columns) if translation.pair_columns else None
        if self.block_model is not None:
            self._fix_proportions(self.block_model)

    def _fix_proportions(self, block_model: BlockModel) -> None:
        translation = self.translation
        solver, cases, propensity_model = translation.solver, translation.guard_cases, translation.propensity_model
        rules = list_top_level_constraints(translation.facts) + (cases[0].statistics if len(cases) == 1 else ())
        if not block_model.fix_proportions(solver, rules, translation.solver_cache.uniform_sources):
            is_plain = len(cases) == 1 and not (propensity_model or translation.names.rare)
            require_two_classes(block_model.columns, is_plain)
            search = ProportionSearch(block_model, solver, cases[0], self.beliefs, self._starts)
            self._unary = search.build_unary_problem()
            self.beliefs += self._unary.beliefs
        if propensity_model is not None:
            propensity_model.rates.require_unread(block_model.columns.block_masks)

    def fit_model(self, schedule: ToleranceSchedule, size: int = 0) -> FittedLimit:
        translation, unary, cells = self.translation, self._unary, self.translation.cells
        probes = [Individual(sort, PROBE_INDEX) for sort in cells.mask_by_sort if unary and unary.rare_fit]
        solver = unary.solver if unary else translation.solver

        def build_search(solver: RegionSolver, guard_cases: Sequence[GuardCase]) -> PhaseSearch:
            return PhaseSearch(
                solver,
                guard_cases,
                {x: cells.mask_by_sort[x.sort] for x in (*translation.names.individuals, *probes)},
                translation.priors,
                translation.propensity_model,
                self.block_model or translation.factorized,
                translation.is_partial,
                translation.needs_weights,
                schedule,
                size,
            )

        def fit_beliefs(*guard_cases: GuardCase) -> FittedLimit:
            search = build_search(solver, guard_cases)
            if unary and unary.is_restricted:
                search.unrestricted = build_search(
                    translation.solver, [replace(translation.guard_cases[0], statistics=())]
                )
                search.unrestricted.needs_weights = False
            return FittedLimit(search, self.beliefs)

        def fit_statistics(*guard_cases: GuardCase) -> FittedLimit:
            if self._mixture_error is None:
                try:
                    return fit_beliefs(*guard_cases)
                except MixtureError as error:
                    if len(guard_cases) > 1 or (self.block_model and not self.block_model.may_move):
                        raise
                    self._mixture_error = error
            rest, statistics = replace(guard_cases[0], statistics=()), guard_cases[0].statistics
            return MixtureFit(solver, rest, statistics, self._mixture_error, self._starts).fit_model(fit_beliefs)

        if unary is None:
            return fit_statistics(*translation.guard_cases)
        return unary.rare_fit.fit_model(fit_statistics) if unary.rare_fit else fit_statistics(unary.guard_case)
