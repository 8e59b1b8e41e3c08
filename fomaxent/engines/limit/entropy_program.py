"""The entropy program of one conjunction of constraints, solved together with its support."""

import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.bit_arrays import to_flags
from fomaxent.core.deadline import check_deadline
from fomaxent.core.logic import Formula, Individual
from fomaxent.core.world_space import Floats, Indices, Mask
from fomaxent.engines.limit.active_set_newton import (
    CancellationError,
    EntropyProgram,
    NoConvergenceError,
    OpposedRowsError,
)
from fomaxent.engines.limit.asymptotics import LeadingTerm
from fomaxent.engines.limit.cell_formulas import ZERO_COEFF, Coefficient, InSet
from fomaxent.engines.limit.cell_profiles import CellProfile, CountLiteral
from fomaxent.engines.limit.continuation import LimitOptimum, choose_initial_neg_log_t, maximize_entropy
from fomaxent.engines.limit.degenerate_optima import (
    maximize_opposed,
    solve_degenerate,
)
from fomaxent.engines.limit.polynomial_rows import PolynomialRow, combine_values, make_monomial, merge_columns
from fomaxent.engines.limit.presolve import POISSON_CUTOFF, CellSupport, presolve_support
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.relative_interior import find_interior
from fomaxent.engines.limit.tolerance_schedule import (
    ToleranceSchedule,
)

MAX_CVXPY_COLUMNS = 64  # under `auto`


@dataclass(frozen=True, eq=False)
class CellPrior:
    """The cell weights exp(values[index] + tilt) · t^order. They are exact only if `tilt` and `order` are None."""

    index: Indices
    values: tuple[Fraction, ...]
    tilt: Floats | None = None
    order: Floats | None = None
    is_rounded: bool = False  # whether `values` hold fitted multipliers, so that an exact coincidence would be lost

    @staticmethod
    def make_uniform(size: int, tilt: Floats | None = None, order: Floats | None = None) -> CellPrior:
        return CellPrior(np.zeros(size, np.intp), (Fraction(0),), tilt, order)

    def add_values(self, index: NDArray[Any], values: Sequence[Fraction | int]) -> CellPrior:
        """Return the prior with `values[index]` added to its exact log weights."""
        combined, sums = combine_values((self.index, self.values), (index, values), operator.add)
        return replace(self, index=combined, values=tuple(sums))

    @cached_property
    def log(self) -> Floats:
        own: Floats = np.array(self.values, dtype=float)[self.index]
        return own if self.tilt is None else own + self.tilt


@dataclass(frozen=True, eq=False)
class SolvedRegion:
    """A solved program. Its rows are those of `binding`, followed by one normalization row for each sort."""

    support: CellSupport
    prior: CellPrior
    rules: tuple[CountLiteral, ...]
    binding: tuple[CellProfile, ...]  # the constraints on unbounded cells; one for both halves of an equality
    optimum: LimitOptimum

    def compute_multiplier_factors(
        self, profile: CellProfile, coefficients: Sequence[Coefficient]
    ) -> tuple[Floats, Floats]:
        """Return the log and the order of the factor that the multiplier of `profile` gives each of `coefficients`."""
        index = self.binding.index(profile)
        if not (divisor := self.optimum.program.rows[index].divisor[0]):
            raise make_refusal("a constraint on named or rare individuals is active only through its tolerance")
        entries: Floats = np.array([float(a / divisor) for a, _ in coefficients])
        return -self.optimum.intercept[index] * entries, self.optimum.slope[index] * entries

    def apply_multipliers(self, profiles: Iterable[CellProfile], log: Floats, order: Floats) -> tuple[Floats, Floats]:
        """Return the cell weights exp(`log`) · t^`order` times the factors of the multipliers of `profiles`."""
        for profile in profiles:
            logs, orders = self.compute_multiplier_factors(profile, profile.coefficients)
            log, order = log + logs[profile.index], order + orders[profile.index]
        return log, order


class PresolvedProgram(NamedTuple):
    """The support after presolve, with the remaining constraints and which of them are equalities."""

    support: CellSupport
    binding: list[CellProfile]
    equality: list[bool]


class Coupling(Protocol):
    """A factor on the number of individuals in the first of `classes`, from the pairs among them."""

    @property
    def classes(self) -> Sequence[int]: ...

    def iter_factors(
        self, named_count: int, other_count: int, unnamed_count: int
    ) -> Iterator[tuple[Formula, LeadingTerm]]:
        """Yield exclusive events with their factors. `other_count` named individuals are outside the class."""


@dataclass(eq=False)
class RegionSolver:
    """A solver of entropy programs over one set of cells, which caches the work shared between schedules."""

    size: int
    sorts: Sequence[int]
    solver: str
    rarity: Floats  # a cell's prior has the factor N^-rarity
    decay_scale: float = 0  # the rarity that stands for exp(-N), if any does
    coupling: Coupling | None = None
    sparse_class: int = 0  # the cells that `SPARSE_TOLERANCE` bounds
    used_cvxpy: bool = False
    _profiles: dict[CountLiteral, CellProfile] = field(default_factory=dict)
    _supports: dict[tuple[CountLiteral, ...], PresolvedProgram | None] = field(default_factory=dict)
    _regions: dict[tuple[CellPrior, tuple[CountLiteral, ...], ToleranceSchedule], SolvedRegion | None] = field(
        default_factory=dict
    )
    _totals: dict[bytes, list[PolynomialRow]] = field(default_factory=dict)
    _starts: dict[tuple[CellProfile, ...], Floats] = field(default_factory=dict)
    _failures: dict[Hashable, NoConvergenceError] = field(default_factory=dict)

    @staticmethod
    def make_single_sort(size: int, solver: str) -> RegionSolver:
        """Return a solver for one distribution over `size` outcomes."""
        return RegionSolver(size, [2**size - 1], solver, np.zeros(size))

    def get_event_flags(self, event: InSet, mask: int | None = None) -> Mask:
        """Return whether each value of the variable of `event` is in `mask`, by default the event's own."""
        size = self.size if isinstance(event.variable, Individual) else event.domain.bit_length()
        return to_flags(event.mask if mask is None else mask, size)

    def copy_with(self, **changes: Any) -> RegionSolver:
        """Return a solver with empty caches."""
        return replace(RegionSolver(self.size, self.sorts, self.solver, self.rarity), **changes)

    def get_profile(self, rule: CountLiteral) -> CellProfile:
        if rule not in self._profiles:
            self._profiles[rule] = CellProfile(rule, self.size)
        return self._profiles[rule]

    def solve_region(
        self, prior: CellPrior, rules: tuple[CountLiteral, ...], schedule: ToleranceSchedule
    ) -> SolvedRegion | None:
        """Return the solved region, or None if no cell proportions satisfy `rules`."""
        if not any(rule.bound.tolerance == schedule.varied for rule in rules):
            schedule = ToleranceSchedule(fixed_multiplier=schedule.fixed_multiplier)
        if (prior, rules, schedule) not in self._regions:
            self._regions[prior, rules, schedule] = self._solve_uncached(prior, rules, schedule)
        return self._regions[prior, rules, schedule]

    def get_presolved(self, rules: tuple[CountLiteral, ...]) -> PresolvedProgram | None:
        if rules not in self._supports:
            initial_support = CellSupport(
                tuple(to_flags(sort, self.size) for sort in self.sorts), np.full(self.size, np.inf)
            )
            self._supports[rules] = self._presolve_program(
                initial_support.limit_cells(self.rarity > 0, POISSON_CUTOFF), rules, []
            )
        return self._supports[rules]

    def find_forced(self, rules: Sequence[CountLiteral]) -> tuple[Mask, set[CountLiteral]] | None:
        """Return the cells that the homogeneous `rules` allow, and the rules that must be tight; None if infeasible."""
        cells, profiles = np.ones(self.size, bool), list(map(self.get_profile, rules))
        rows = self._build_rows(cells, profiles, ToleranceSchedule())
        positive, tight = find_interior(rows, [False] * len(rules) + [True] * len(self.sorts), self.size)
        return (positive[:-1], {rules[index] for index in tight}) if positive[-1] else None

    def _solve_uncached(
        self, prior: CellPrior, rules: tuple[CountLiteral, ...], schedule: ToleranceSchedule
    ) -> SolvedRegion | None:
        """Solve the region. An optimum with every mass positive proves the support; otherwise a linear program finds
        it.
        """
        prepared = self.get_presolved(rules)
        tight: list[CountLiteral] = []
        while prepared is not None:
            check_deadline()
            support, binding, equality = prepared
            program = self._build_program(prior, support, binding, equality, schedule)
            optimum = self._try_maximize(
                program, tuple(binding), (prior, rules, replace(schedule, fixed_multiplier=None))
            )
            if isinstance(optimum, LimitOptimum) and all(_is_duplicate_row(row, program) for row in optimum.dependent):
                return SolvedRegion(support, prior, rules, tuple(binding), optimum)
            if isinstance(optimum, CancellationError) and (schedule.varied or schedule.fixed_multiplier):
                return SolvedRegion(
                    support, prior, rules, tuple(binding), solve_degenerate(program, binding, optimum, schedule)
                )
            positive, loose = find_interior(program.rows, list(program.equality), int(support.unbounded.sum()))
            if not positive[-1]:
                return None
            if positive.all() and not loose:
                if isinstance(optimum, CancellationError):
                    optimum = solve_degenerate(program, binding, optimum, schedule)
                elif not isinstance(optimum, LimitOptimum):
                    try:
                        optimum = (
                            maximize_opposed(program, optimum)
                            if isinstance(optimum, OpposedRowsError)
                            else maximize_entropy(program, use_small_steps=True)
                        )
                    except NoConvergenceError:
                        raise make_refusal(
                            "the active-set Newton method did not converge to the maximum-entropy point"
                        ) from None
                return SolvedRegion(support, prior, rules, tuple(binding), optimum)
            narrower, found = self._find_empty_cells(support, binding, equality, schedule)
            if not all(rule.holds for rule in found):
                return None
            is_shared = prepared is self._supports[rules] and self._is_always_empty(support, narrower, binding, found)
            tight += found
            prepared = self._presolve_program(narrower, rules, tight)
            if is_shared:
                self._supports[rules] = prepared
        return None

    def _is_always_empty(
        self, wider: CellSupport, narrower: CellSupport, binding: Sequence[CellProfile], tight: list[CountLiteral]
    ) -> bool:
        """Return whether the cells are empty under every schedule: the constraints on them alone imply it even at τ =
        0.
        """
        cells = (wider.max_cell_sizes > 0) & (narrower.max_cell_sizes == 0)
        inside = [
            p
            for p in binding
            if not p.rule.bound.has_offset and not any(map(any, p.list_entries(narrower.max_cell_sizes > 0)))
        ]
        if not inside or not cells.any() or not {p.rule for p in inside}.issuperset(tight):
            return False
        rows = [profile.get_row(cells, make_monomial(0)) for profile in inside]
        return not find_interior(rows, [False] * len(rows), int(cells.sum()))[0][:-1].any()

    def _presolve_program(
        self, initial_support: CellSupport, rules: Sequence[CountLiteral], tight: Sequence[CountLiteral]
    ) -> PresolvedProgram | None:
        support = presolve_support(initial_support, list(map(self.get_profile, rules)))
        if support is None:
            return None
        binding: dict[CountLiteral, bool] = {}
        for rule in dict.fromkeys(rules):  # a repeat would turn an equality back into one of its halves
            profile = self.get_profile(rule)
            if not support.is_flat(profile):
                opposite = rule._replace(bound=rule.bound.reverse_inequality())
                if rule.holds and opposite in binding:
                    binding[opposite] = True
                elif rule in tight or max(profile.list_entries(support.unbounded)) > ZERO_COEFF:
                    binding[rule] = rule in tight
        return PresolvedProgram(support, list(map(self.get_profile, binding)), list(binding.values()))

    def _build_rows(
        self, cells: Mask, binding: Sequence[CellProfile], schedule: ToleranceSchedule
    ) -> list[PolynomialRow]:
        if cells.tobytes() not in self._totals:
            values = [make_monomial(0), make_monomial(1), make_monomial(-1)]
            members = (to_flags(sort, self.size)[cells].astype(np.intp) for sort in self.sorts)
            self._totals[cells.tobytes()] = [PolynomialRow(np.append(x, 2), values) for x in members]
        return [p.get_row(cells, schedule(p.rule.bound.tolerance)) for p in binding] + self._totals[cells.tobytes()]

    def _build_program(
        self,
        prior: CellPrior,
        support: CellSupport,
        binding: Sequence[CellProfile],
        equality: list[bool],
        schedule: ToleranceSchedule,
    ) -> EntropyProgram:
        live = support.unbounded
        order = np.zeros(live.sum()) if prior.order is None else prior.order[live]
        rows = tuple(self._build_rows(live, binding, schedule))
        is_equality = np.array(equality + [True] * len(support.sorts))
        return EntropyProgram(rows, is_equality, np.append(prior.log[live], 0), np.append(order, 0))

    def _try_maximize(
        self, program: EntropyProgram, binding: tuple[CellProfile, ...], key: Hashable
    ) -> LimitOptimum | NoConvergenceError:
        if (binding, key) not in self._failures:
            start = self._starts[binding] if binding in self._starts else self._compute_cvxpy_start(program)
            try:
                optimum = maximize_entropy(program, start)
            except NoConvergenceError as error:
                self._failures[binding, key] = error
                if isinstance(error, CancellationError):
                    self._starts.setdefault(binding, error.slopes * choose_initial_neg_log_t(program))
            else:
                self._starts.setdefault(binding, optimum.compute_multipliers(choose_initial_neg_log_t(program)))
                return optimum
        return self._failures[binding, key]

    def _compute_cvxpy_start(self, program: EntropyProgram) -> Floats | None:
        """Return initial multipliers from cvxpy, at a tolerance that is large enough for its accuracy."""
        rows = program.rows[: -len(self.sorts)]
        if self.solver == "newton" or not rows or (self.solver == "auto" and self.used_cvxpy):
            return None
        index, first = merge_columns(program.rows, np.zeros(len(program.log_prior) - 1, dtype=np.intp))
        if self.solver == "auto" and len(first) > MAX_CVXPY_COLUMNS:
            return None
        from fomaxent.fitting.cvxpy_primal import solve_entropy_program

        self.used_cvxpy = True
        # With several sorts, each has an equal part of the whole mass.
        sort_rows = [row.gradient[first] - 1 / len(self.sorts) for row in program.rows[len(rows) :]]
        constraint_values = [
            (row.signs * np.exp(row.logs - 3 * row.orders))[row.index[first]] for row in rows
        ] + sort_rows
        masses = np.bincount(index, np.exp(program.log_prior[:-1] - program.log_prior.max()))
        found = solve_entropy_program(np.log(np.maximum(masses, 1e-300)), np.array(constraint_values), program.equality)
        return None if found is None else -found

    def _find_empty_cells(
        self,
        support: CellSupport,
        binding: Sequence[CellProfile],
        equality: Sequence[bool],
        schedule: ToleranceSchedule,
    ) -> tuple[CellSupport, list[CountLiteral]]:
        """Return the support without the cells that the homogeneous constraints empty, and the implicit equalities."""
        plain = [(p, is_equal) for p, is_equal in zip(binding, equality, strict=True) if not p.rule.bound.has_offset]
        cells = support.max_cell_sizes > 0
        rows = self._build_rows(cells, [profile for profile, _ in plain], schedule)
        positive, tight = find_interior(rows, [x for _, x in plain] + [True] * len(support.sorts), int(cells.sum()))
        empty = np.zeros(self.size, dtype=bool)
        empty[cells] = ~positive[:-1]
        if not tight and not empty.any():
            raise make_refusal("several constraints jointly, but none alone, restrict a set to a bounded size")
        return support.limit_cells(empty, 0), [plain[r][0].rule for r in tight]


def _is_duplicate_row(dependence: PolynomialRow, program: EntropyProgram) -> bool:
    """Return whether the zero combination `dependence` only reflects a duplicated row, which constrains nothing
    more.
    """
    kinds = [
        (coefficient > 0, program.equality[program.index_by_row[row]])
        for row, coefficient in dependence.direction.items()
    ]
    loose = [is_positive for is_positive, is_equality in kinds if not is_equality]
    return not loose or (len(dependence.origin) == 2 and sorted(loose) == [False, True])
