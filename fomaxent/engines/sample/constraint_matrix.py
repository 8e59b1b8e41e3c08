"""The beliefs as a scaled matrix on the features, and the minimisation of a dual over their multipliers."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import diags_array

from fomaxent.core.problem import Constraint
from fomaxent.core.world_space import Floats
from fomaxent.engines.sample.arrays import build_linear_matrix
from fomaxent.engines.sample.chain_sample import ChainSample
from fomaxent.engines.sample.state_space import StateSpace


class ConstraintMatrix:
    """The constraint matrix, with each row scaled so that changing a typical variable changes its value by at most 1.

    A multiplier then bounds its effect on such a variable's log-odds.
    """

    def __init__(self, space: StateSpace, constraints: Sequence[Constraint]) -> None:
        self.equality = np.array([constraint.equality for constraint in constraints], bool)
        matrix = build_linear_matrix([constraint.terms for constraint in constraints], space.job.features)
        # With no constraint the kernel is not built, since marginals use one of their own.
        changes = (space.kernel.get_max_changes() @ abs(matrix).T if constraints else matrix.T).tocsc()
        max_changes = [
            change if change.any() else np.ones(1) for change in np.split(changes.data, changes.indptr[1:])[:-1]
        ]
        typical = np.array([np.median(change) for change in max_changes])
        self.max_change_ratios = np.array([change.max() for change in max_changes]) / typical
        self.matrix = diags_array(1 / typical) @ matrix

    def evaluate_constraints(self, sample: ChainSample) -> Floats:
        """Constraints by snapshots by chains."""
        size, snapshots, chains = sample.features.shape
        flat: Floats = self.matrix @ sample.features.reshape(size, snapshots * chains)
        return flat.reshape(len(flat), snapshots, chains)

    def minimize_dual(
        self,
        dual: Callable[[Floats], tuple[float, Floats]],
        variances: Floats,
        ridge: float,
        multipliers: Floats,
        radius: Floats | float,
    ) -> Floats:
        """Return the optimal shift from `multipliers`. The ridge keeps those that the sample does not identify
        unchanged.
        """
        from fomaxent.fitting.lbfgs import minimize_scaled

        bounds = -radius, np.where(self.equality, radius, np.minimum(radius, -multipliers))
        options = {"gtol": 1e-5, "ftol": 1e-14, "maxiter": 300, "maxcor": 30, "maxls": 40}
        start, units = np.zeros(len(multipliers)), 1 / np.sqrt(variances + ridge)
        return minimize_scaled(dual, start, units, ridge, bounds, **options).point
