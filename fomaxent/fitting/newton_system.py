"""Newton's linear system, solved by LU factorisation where it is small and by GMRES where it is large."""

from functools import partial

import numpy as np
from scipy.linalg import lapack

from fomaxent.core.deadline import check_deadline
from fomaxent.core.world_space import Floats, Mask
from fomaxent.fitting.active_set import MAX_BLOCK_PIVOTS, solve_constrained_step
from fomaxent.fitting.dual import DualPoint

MAX_FACTORED = 6000  # constraints
_RANK_TOLERANCE = 1e-12  # the share of its variance below which a constraint adds nothing to the others


def find_independent_constraints(point: DualPoint, mask: Mask) -> Mask:
    """A largest subset that is linearly independent at this point, by pivoted Cholesky on the correlations."""
    index = np.flatnonzero(mask)
    hessian = point.dense_derivatives[1][np.ix_(index, index)]
    deviations = np.sqrt(np.maximum(hessian.diagonal(), 0))
    # Of each symmetric pair, the entry in the rarer constraint's row is the accurate one.
    gap = (point.log_scale[index, None] - point.log_scale[index]) / 2
    correlation = hessian * np.exp(np.minimum(gap, 0))
    correlation = np.where(gap <= 0, correlation, correlation.T)
    inverse = np.divide(1, deviations, out=np.zeros(len(index)), where=deviations > 1e-7)
    correlation *= inverse[:, None] * inverse
    # Where the variance has all but vanished, the Jacobian says whether the constraint still responds.
    np.fill_diagonal(correlation, (deviations > 1e-7) | (point.dense_derivatives[0].diagonal()[index] > 1e-14))
    chosen = np.zeros(len(mask), dtype=bool)
    if len(index):
        _, order, rank, _ = lapack.dpstrf(correlation, tol=_RANK_TOLERANCE)
        chosen[index[order[:rank] - 1]] = True
    return chosen


class NewtonSystem:
    """The residuals' Jacobian at a point or, given a damping, the scaled Hessian plus that multiple of I."""

    def __init__(self, point: DualPoint, damping: float | None = None) -> None:
        self.point = point
        self.damping = damping
        self.residual = point.residual if damping is None else np.tanh(point.residual / 2)

    def multiply_vector(self, step: Floats) -> Floats:
        point = self.point
        if point.dual.is_factored:
            product = point.dense_derivatives[self.damping is not None] @ step
        else:
            check_deadline()
            rows = point.log_rows if self.damping is None else point.hessian_rows
            product = rows @ point.moments.compute_jacobian_product((point.dual.directions @ step)[:, None])[:, 0]
        return np.asarray(product + (self.damping or 0) * step)

    def solve_subsystem(self, mask: Mask, target: Floats, tolerance: float) -> Floats:
        """Return the step of the multipliers in `mask` that changes their residuals by `target`, as nearly as
        possible.
        """
        step = np.zeros(len(mask))
        dual = self.point.dual
        if not dual.is_factored:
            step[mask], converged = self._solve_gmres(mask, target[mask], tolerance)
            if converged or dual.size > MAX_FACTORED:
                return step
            step[:], dual.is_factored = 0, True
        index = np.flatnonzero(mask if self.damping else find_independent_constraints(self.point, mask))
        if len(index):
            matrix = self.point.dense_derivatives[self.damping is not None][np.ix_(index, index)]
            matrix[np.diag_indices(len(index))] += self.damping or 0
            *_, solution, singular = lapack.dgesv(matrix, target[index], overwrite_a=True)
            step[index] = 0 if singular else solution
        return step

    def _solve_gmres(self, mask: Mask, target: Floats, tolerance: float) -> tuple[Floats, bool]:
        from scipy.sparse.linalg import LinearOperator, gmres

        def multiply_masked(part: Floats) -> Floats:
            step = np.zeros(len(mask))
            step[mask] = part
            return self.multiply_vector(step)[mask]

        operator = LinearOperator((len(target), len(target)), matvec=multiply_masked, dtype=np.float64)
        # It is worth about as many products as forming and factoring the matrix would cost.
        max_products = int(np.clip(len(mask) // 8, 40, 500))
        solution, failed = gmres(operator, target, rtol=tolerance, restart=max_products, maxiter=1)
        return solution, not failed

    @np.errstate(over="ignore", invalid="ignore")  # callers reject a step that is not finite
    def compute_step(self) -> Floats:
        """The Newton step that keeps the inequalities' multipliers at or below zero."""
        point = self.point
        solve = partial(self.solve_subsystem, tolerance=float(np.clip(point.largest_residual, 1e-5, 0.03)))
        multipliers = point.multipliers.astype(np.float64)
        return solve_constrained_step(
            self.multiply_vector, solve, multipliers, self.residual, point.dual.equality, MAX_BLOCK_PIVOTS
        )[0]
