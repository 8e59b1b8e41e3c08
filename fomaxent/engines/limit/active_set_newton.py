"""Solves the dual of the entropy program at one value of t, by an active-set Newton method.

Masses differ by factors such as t^20, so each row is solved in the form log(positive part) = log(negative part), which
is nearly linear in the multipliers. Rows that share their dominant columns are indistinguishable in floating point, so
they are subtracted exactly, as the reactions of a chemical equilibrium are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from fomaxent.core.world_space import Floats, Mask
from fomaxent.engines.limit.polynomial_rows import PolynomialRow, triangularize_rows
from fomaxent.fitting.active_set import clip_multipliers, find_blocking_constraint
from fomaxent.fitting.driver import Solver, run_solver
from fomaxent.fitting.newton import find_roots, search_line

MARGINAL_RESIDUAL = 1e-7  # a row with a smaller residual is checked exactly before it is taken as inactive
MIN_SINGULAR_VALUE = 1e-3  # below which rows count as dependent


class NoConvergenceError(ArithmeticError):
    """The solver found no optimum with every mass positive."""


class CancellationError(NoConvergenceError):
    """Leading terms cancel in the equation for some mass, so the multipliers are undetermined along `direction`."""

    def __init__(self, slopes: Floats, direction: Floats) -> None:
        super().__init__()
        self.slopes, self.direction = slopes, direction  # slopes: the multipliers per unit of -log t


class OpposedRowsError(NoConvergenceError):
    """A combination of rows, `sign · row`, is violated by its tolerance terms, which no bounded multiplier affects."""

    def __init__(self, row: PolynomialRow, sign: int) -> None:
        super().__init__()
        self.row, self.sign = row, sign


@dataclass(frozen=True, eq=False)
class EntropyProgram:
    """The program: maximise Σ mass · (1 + log prior - log mass), with each row <= 0, or = 0 where `equality` is set.

    The prior is exp(log_prior) · t^prior_order, with one entry for each column, including the constant column.
    """

    rows: tuple[PolynomialRow, ...]
    equality: Mask
    log_prior: Floats
    prior_order: Floats

    @cached_property
    def gradients(self) -> Floats:
        return np.array([row.gradient for row in self.rows])

    @cached_property
    def index_by_row(self) -> dict[PolynomialRow, int]:
        return {row: index for index, row in enumerate(self.rows)}

    @cached_property
    def parallel_rows(self) -> list[list[int]]:
        """For each row, the indices of the rows that equal it or its negation at t = 0."""
        groups: dict[bytes, list[int]] = {}
        keys = [(gradient * np.sign(gradient[np.argmax(gradient != 0)]) + 0.0).tobytes() for gradient in self.gradients]
        for index, key in enumerate(keys):
            groups.setdefault(key, []).append(index)
        return [groups[key] for key in keys]

    def compute_log_masses(self, multipliers: Floats, neg_log_t: float) -> Floats:
        return np.asarray(self.log_prior - self.prior_order * neg_log_t - multipliers @ self.gradients)

    def clip_multipliers(self, multipliers: Floats) -> Floats:
        return -clip_multipliers(-multipliers, self.equality)

    def get_direction(self, row: PolynomialRow) -> Floats:
        vector = np.zeros(len(self.rows))
        for given, coefficient in row.direction.items():
            vector[self.index_by_row[given]] = coefficient
        return vector


class ResidualEvaluator:
    """A batched evaluator of the log residuals of `rows` at one value of `neg_log_t`."""

    def __init__(self, rows: Sequence[PolynomialRow], neg_log_t: float) -> None:
        self.rows = list(rows)
        parts = [row.entries for row in rows]
        self.columns, logs, self.orders = (np.concatenate([part[i] for part in parts]) for i in range(3))
        self.logs = logs - self.orders * neg_log_t
        self.sizes = np.array([size for part in parts for size in part[3]])  # a positive and a negative part per row
        self.filled = self.sizes > 0
        self.starts = (np.cumsum(self.sizes) - self.sizes)[self.filled]

    def compute_residuals(self, log_masses: Floats) -> Floats:
        """Return log(positive part / negative part) for each row: infinite if one part is empty, and 0 if both are."""
        sides = np.full(len(self.sizes), -np.inf)
        if self.filled.any():
            terms = self.logs + log_masses[self.columns]
            maxima = np.maximum.reduceat(terms, self.starts)
            terms -= np.repeat(maxima, self.sizes[self.filled])
            self._dominant = np.flatnonzero(terms > -40)
            self._sides = np.searchsorted(self.starts, self._dominant, side="right") - 1
            shares = np.exp(terms[self._dominant])
            sums = np.bincount(self._sides, shares)
            self._shares = shares / sums[self._sides]
            sides[self.filled] = maxima + np.log(sums)
        with np.errstate(invalid="ignore"):
            ratios: Floats = sides[::2] - sides[1::2]
        return np.where(np.isnan(ratios), 0, ratios)

    def compute_derivatives(self, prior_order: Floats) -> tuple[Floats, Floats]:
        """Return the negated derivatives of the last residuals with respect to each multiplier, and to -log t."""
        sides = np.flatnonzero(self.filled)[self._sides]
        signed, owners, columns = self._shares * (1 - 2 * (sides % 2)), sides // 2, self.columns[self._dominant]
        shares = np.zeros((len(self.rows), len(prior_order)))
        shares[owners, columns] = signed
        drift = np.bincount(owners, signed * (self.orders[self._dominant] + prior_order[columns]), len(self.rows))
        return shares @ self.gradients.T, drift.astype(float)

    @cached_property
    def gradients(self) -> Floats:
        return np.array([row.gradient for row in self.rows])


class _Progress(NamedTuple):
    step_count: int
    is_optimal: bool


class ActiveSetSolver(Solver[_Progress]):
    """An active-set Newton solver for the multipliers, which can be continued from one `neg_log_t` to the next."""

    def __init__(self, program: EntropyProgram, neg_log_t: float, multipliers: Floats) -> None:
        self.program = program
        self.neg_log_t = neg_log_t
        self.multipliers = program.clip_multipliers(multipliers)
        self.active = program.equality | (self.multipliers > 0)
        self.dependent: list[PolynomialRow] = []  # sums of rows that came out as zero
        self.basis: list[PolynomialRow] = []
        self.tangent = np.zeros(len(multipliers))  # d multipliers / d neg_log_t
        self._original_evaluator = ResidualEvaluator(program.rows, neg_log_t)
        self._cleared = np.zeros(len(multipliers), dtype=bool)  # inactive or redundant at this point
        self._reset_basis()

    @property
    def log_masses(self) -> Floats:
        return self.program.compute_log_masses(self.multipliers, self.neg_log_t)

    def advance_to(self, neg_log_t: float) -> None:
        self.multipliers = self.program.clip_multipliers(self.multipliers + self.tangent * (neg_log_t - self.neg_log_t))
        self.neg_log_t = neg_log_t
        self._original_evaluator, self._basis_evaluator = (
            ResidualEvaluator(self.program.rows, neg_log_t),
            ResidualEvaluator(self.basis, neg_log_t),
        )
        self._cleared[:] = False

    def run_coordinate_descent(self, sweep_count: int) -> None:
        """Minimise along each original row in turn: slow near the optimum, but globally convergent."""
        for _ in range(sweep_count):
            for row in self.program.rows:
                self._minimize_along_row(row)
        self.active = self.program.equality | (self.multipliers > 0)
        self._reset_basis()

    def init(self) -> _Progress:
        return _Progress(0, False)

    def step(self, state: _Progress) -> _Progress:
        is_optimal = self._run_iteration() and not self._activate_violated_rows(state.step_count <= 10)
        return _Progress(state.step_count + 1, is_optimal)

    def terminate(self, state: _Progress) -> bool:
        return state.is_optimal

    def run_newton(self, max_iterations: int) -> None:
        if run_solver(self, max_iterations).is_optimal:
            return
        for row, residual in zip(self.basis, self._basis_evaluator.compute_residuals(self.log_masses), strict=True):
            sign = int(np.sign(residual))
            is_endless = np.isinf(self._find_max_step(sign * self.program.get_direction(row))[0])
            if abs(residual) > MARGINAL_RESIDUAL and (sign * row.gradient >= 0).all() and is_endless:
                raise OpposedRowsError(row, sign)
        raise NoConvergenceError

    def _activate_violated_rows(self, is_block: bool) -> bool:
        """Return whether any row was violated. Unless `is_block`, only the worst enters, which cannot cycle."""
        excess = self._original_evaluator.compute_residuals(self.log_masses)
        excess = np.where(self.program.equality, np.abs(excess), excess)
        entering = (excess > np.where(self._cleared, MARGINAL_RESIDUAL, -MARGINAL_RESIDUAL)) & ~self.active
        entering &= ~self._find_slack_parallel_rows(entering & (excess < MARGINAL_RESIDUAL))
        if not entering.any():
            return False
        if not is_block or excess[entering].max() < MARGINAL_RESIDUAL:
            entering = np.arange(len(excess)) == np.argmax(np.where(entering, excess, -np.inf))
        self.active |= entering
        self._reset_basis()
        return True

    def _find_slack_parallel_rows(self, marginal: Mask) -> Mask:
        """Flag the `marginal` rows that differ from an active row only by a tolerance, and are slack: a `~=`'s other
        end.
        """
        rows, slack = self.program.rows, np.zeros(len(marginal), dtype=bool)
        remainders = {
            index: rows[index].subtract_parallel(rows[twin])
            for index in np.flatnonzero(marginal & ~self.program.equality)
            for twin in self.program.parallel_rows[index]
            if self.active[twin]
        }
        if remainders:
            slack[list(remainders)] = (
                ResidualEvaluator(list(remainders.values()), self.neg_log_t).compute_residuals(self.log_masses)
                < -MARGINAL_RESIDUAL
            )
        return slack

    def _reset_basis(self) -> None:
        self._set_basis([row for row, active in zip(self.program.rows, self.active, strict=True) if active])

    def _set_basis(self, basis: list[PolynomialRow]) -> None:
        self.basis, self._basis_evaluator = basis, ResidualEvaluator(basis, self.neg_log_t)

    def _run_iteration(self) -> bool:
        """Take one step on the active rows, and return whether they had already converged."""
        log_masses = self.log_masses
        residuals = self._basis_evaluator.compute_residuals(log_masses)
        jacobian, drift = self._basis_evaluator.compute_derivatives(self.program.prior_order)
        is_well_conditioned = (
            np.isfinite(residuals).all() and np.linalg.svd(jacobian, compute_uv=False)[-1] > MIN_SINGULAR_VALUE
        )
        if not is_well_conditioned and self._eliminate_dependent_rows(log_masses):
            residuals = self._basis_evaluator.compute_residuals(log_masses)
            jacobian, drift = self._basis_evaluator.compute_derivatives(self.program.prior_order)
        for row, residual in zip(self.basis, residuals, strict=True):
            if np.isinf(residual) or not row.gradient.any():
                self._drop_blocking_row(row, residual)
                return False
        error = np.abs(residuals).max()
        if is_well_conditioned or np.linalg.svd(jacobian, compute_uv=False)[-1] > MIN_SINGULAR_VALUE**2:
            directions = np.array([self.program.get_direction(row) for row in self.basis])
            step, tangent = np.linalg.solve(jacobian, np.array([residuals, -drift]).T).T @ directions
            noise = 1e-15 * (np.abs(self.multipliers).sum() + self.neg_log_t * np.abs(self.program.prior_order).max())
            if error < 1e-12 + 4 * noise:
                self.tangent = tangent
                return True
            if self._try_newton_step(step, float(np.linalg.norm(residuals))):
                return False
        elif error < 100 * MIN_SINGULAR_VALUE**2:
            loosest = self.basis[int(np.abs(jacobian.diagonal()).argmin())]
            raise CancellationError(self.multipliers / self.neg_log_t, self.program.get_direction(loosest))
        if any(self._minimize_along_row(row) for row in self.basis):
            self._reset_basis()
        return False

    def _eliminate_dependent_rows(self, log_masses: Floats) -> bool:
        """Subtract nearly dependent rows from each other exactly, and return whether there were any."""
        for attempt in range(len(self.basis) + 1):
            gradients = self._basis_evaluator.gradients
            moving = np.flatnonzero(gradients.any(axis=1))
            if len(moving) < len(gradients):
                break
            halves = np.where(gradients != 0, log_masses / 2, -np.inf)
            scaled = gradients * np.exp(np.maximum(halves - halves.max(axis=1, keepdims=True), -60))
            scaled /= np.linalg.norm(scaled, axis=1, keepdims=True)
            sizes, vectors = np.linalg.eigh(scaled @ scaled.T)
            if sizes[0] > MIN_SINGULAR_VALUE:
                break
            # Elimination is cheaper on few rows, so the first attempts take only the nearly dependent ones.
            share = np.abs(vectors[:, sizes <= MIN_SINGULAR_VALUE]).max(axis=1)
            chosen = share > (1e-3 if attempt < len(self.basis) // 2 else -1)
            kept = [row for row, taken in zip(self.basis, chosen, strict=True) if not taken]
            self._set_basis(kept + triangularize_rows([self.basis[i] for i in np.flatnonzero(chosen)], log_masses))
        return attempt > 0

    def _find_max_step(self, step: Floats) -> tuple[float, int]:
        return find_blocking_constraint(-self.multipliers, -step, self.program.equality)

    def _apply_step(self, step: Floats, leaving: int | None) -> None:
        if np.abs(step @ self.program.gradients).max() > MARGINAL_RESIDUAL:
            self._cleared[:] = False
        self.multipliers = self.program.clip_multipliers(self.multipliers + step)
        if leaving is not None:
            self.multipliers[leaving] = 0
            self.active[leaving] = False
            self._cleared[leaving] = True

    def _try_newton_step(self, step: Floats, merit: float) -> bool:
        max_step, blocking = self._find_max_step(step)
        log_masses, rates = self.log_masses, step @ self.program.gradients

        def try_fraction(fraction: float) -> float | None:
            length = min(1, max_step) * fraction
            norm = np.linalg.norm(self._basis_evaluator.compute_residuals(log_masses - length * rates))
            return length if length < 1e-9 or norm < merit * (1 - length / 10) else None

        if (length := search_line(try_fraction, (1, 0.5, 0.2))) is None:
            return False
        self._apply_step(length * step, blocking if length == max_step else None)
        if length == max_step:
            self._reset_basis()
        return True

    def _drop_blocking_row(self, row: PolynomialRow, residual: float) -> None:
        """Remove one row from the active set, since the rows combined in `row` are inconsistent or redundant."""
        direction = self.program.get_direction(row)
        if abs(residual) > MARGINAL_RESIDUAL:
            direction *= np.sign(residual)
        else:
            signs = np.sign(direction[~self.program.equality])
            if row.is_zero:
                self.dependent.append(row)
            elif not (signs.min(initial=0) < 0 < signs.max(initial=0)):
                raise NoConvergenceError  # the feasibility of opposed rows depends on terms of higher order
            direction *= min((1, -1), key=lambda sign: self._find_max_step(sign * direction)[0])
        max_step, leaving = self._find_max_step(direction)
        if np.isinf(max_step):
            if not row.is_zero:
                raise NoConvergenceError if row.gradient.any() else OpposedRowsError(row, int(np.sign(residual)))
            leaving = int(np.flatnonzero(direction)[-1])
            max_step = -self.multipliers[leaving] / direction[leaving]
        self._apply_step(max_step * direction, leaving)
        self._reset_basis()

    def _minimize_along_row(self, row: PolynomialRow) -> bool:
        """Minimise the dual along the multiplier of `row`, and return whether an inequality left the active set."""
        columns, logs, orders, (positive, negative) = row.entries
        if not positive or not negative:
            return False
        terms = logs - orders * self.neg_log_t + self.log_masses[columns]
        rates = row.gradient[columns]

        @cache
        def compute_residual(shift: float) -> tuple[float, float]:
            value = slope = 0.0
            for sign, part in ((1, slice(positive)), (-1, slice(positive, None))):
                shifted = terms[part] - shift * rates[part]
                shares = np.exp(np.maximum(shifted - shifted.max(), -60))
                value += sign * (shifted.max() + np.log(shares.sum()))
                slope += sign * shares @ rates[part] / shares.sum()
            return value, max(slope, 1e-9)

        def evaluate_distance(distance: Floats) -> tuple[Floats, Floats]:
            value, slope = compute_residual(side * float(distance))
            return np.array(-side * value), np.array(slope)

        if not (side := float(np.sign(first := compute_residual(0.0)[0]))):
            return False
        direction = self.program.get_direction(row) * side
        max_step, leaving = self._find_max_step(direction)
        limits = (0, min(max_step, 4 * self.neg_log_t + abs(first)))
        distance = float(find_roots(evaluate_distance, np.zeros(()), 1e-3 * min(1, abs(first)), limits))
        self._apply_step(distance * direction, leaving if distance == max_step else None)
        return bool(distance == max_step)
