"""The maximum-entropy point of many unary predicates, as a graphical model in place of a table of cells.

If every quantified statement is a homogeneous linear bound on the cells, the individuals that the ground statements
name are independent draws from one distribution, which has a factor for each statement. Its multipliers solve
log(positive terms) = log(negative terms), as in `active_set_newton`, with sums on a junction tree. A solution is
accepted only if its Jacobian is well conditioned: the terms of higher order in t then cannot change the leading ones.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from fomaxent.core import logic
from fomaxent.core.bit_arrays import to_flags
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import TRUE
from fomaxent.core.numerics import compute_shares, log_sum_axis
from fomaxent.core.problem import Fact, ProblemStatement, Vocabulary, Weight, get_nodes
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense import UNOBSERVED, DenseCalibration, DenseTree
from fomaxent.engines.compile.dense.tangents import propagate_means
from fomaxent.engines.compile.semiring import LOG_SUM_PRODUCT
from fomaxent.engines.limit.asymptotics import TermArray
from fomaxent.engines.limit.batched_newton import solve_systems
from fomaxent.engines.limit.branch_and_bound import list_top_level_constraints
from fomaxent.engines.limit.cell_formulas import LinearConstraint
from fomaxent.engines.limit.cell_profiles import CellProfile, merge_opposites
from fomaxent.engines.limit.cells import CellAttribute, make_trivial_cells
from fomaxent.engines.limit.denotations import Denotations
from fomaxent.engines.limit.extrapolation import COLLINEARITY_TOLERANCE, fit_line, iter_secants
from fomaxent.engines.limit.maxent_point import MaxentPoint
from fomaxent.engines.limit.quantifier_elimination import QuantifierEliminator
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.tolerance_schedule import ToleranceSchedule, list_variations

MAX_CLIQUE_BITS = 12
_EXPECTED_PASSES = 1000
_BATCH_ENTRIES = 4_000_000
_MIN_SINGULAR_VALUE = 1e-3
_NEG_LOG_T_VALUES = (1.0, 2.0, *(4.0**power for power in range(1, 11)))

type TableKey = tuple[tuple[tuple[int, int], ...], tuple[int, ...]]  # the known variables with values; the open ones


class _LocalRow(NamedTuple):
    """A constraint on the cells of one clique. Each entry is its leading term, sign · exp(log) · tolerance^is_small."""

    clique: int
    signs: Floats
    logs: Floats
    is_small: Floats
    tolerance: int | None
    equality: bool
    is_strict: bool  # so that its negative side must be possible


class FactorizedModel:
    """The distribution of one individual's attributes under `statements`, for each tolerance schedule."""

    def __init__(
        self, vocabulary: Vocabulary, infinite: frozenset[str], statements: Sequence[ProblemStatement]
    ) -> None:
        self._names = names = Denotations(vocabulary, infinite, [])
        used = [
            list(dict.fromkeys(a for node in get_nodes(x) for a in names.list_attributes(node))) for x in statements
        ]
        self.variables = {a: index for index, a in enumerate(dict.fromkeys(a for found in used for a in found))}
        value_counts = [vocabulary.count_values(attribute.symbol) for attribute in self.variables]
        scopes = [[self.variables[attribute] for attribute in found] for found in used]
        refusal = make_refusal(
            f"the {len(value_counts)} linked attributes need a clique of over 2^{MAX_CLIQUE_BITS} cells"
        )
        if not all(scopes):
            raise refusal
        groups = [np.array([scope]) for scope in scopes]
        try:
            self._tree = tree = DenseTree(np.array(value_counts), groups, _EXPECTED_PASSES, 2**MAX_CLIQUE_BITS)
        except DeclinedError:
            raise refusal from None
        self.value_counts = value_counts
        self._log_priors = [np.zeros(clique.cell_count) for clique in tree.cliques]
        self._rows: list[_LocalRow] = []
        assigned = {x.copies.group: (index, x) for index, clique in enumerate(tree.cliques) for x in clique.factors}
        # The two ends of a `~=` are separate facts, so the bounds on the same attributes are merged together.
        bounds: dict[tuple[int, ...], tuple[int, Indices, list[CellProfile]]] = {}
        for group, (statement, attributes, scope) in enumerate(zip(statements, used, scopes, strict=True)):
            (index, factor), shape = assigned[group], [value_counts[variable] for variable in scope]
            cells = factor.align_table(np.arange(math.prod(shape)).reshape(1, *shape))[..., 0]
            columns: Indices = np.broadcast_to(cells, tree.cliques[index].shape).ravel()
            profiles = self._add_statement(statement, attributes, index, columns)
            bounds.setdefault(tuple(scope), (index, columns, []))[2].extend(profiles)
        features = [feature for found in bounds.values() for feature in self._add_rows(*found)]
        self._features = [np.zeros((len(prior), len(self._rows))) for prior in self._log_priors]
        for index, (row, feature) in enumerate(zip(self._rows, features, strict=True)):
            self._features[row.clique][:, index] = feature
        self._equality = np.array([row.equality for row in self._rows], bool)[:, None]
        tolerances = sorted(set(filter(None, (row.tolerance for row in self._rows))))
        self._schedules = [ToleranceSchedule(), *list_variations(tolerances)]
        self._batch_size = max(1, _BATCH_ENTRIES // (tree.cell_count * (1 + len(self._rows))))
        self._solutions: dict[int, tuple[Floats, Floats, float]] = {}
        self._tables: dict[tuple[TableKey, int], TermArray] = {}

    def _add_statement(
        self, statement: ProblemStatement, attributes: Sequence[CellAttribute], clique: int, columns: Indices
    ) -> list[CellProfile]:
        """Add the prior of `statement`, or return its bounds.

        `columns` has the cell of `attributes` for each cell of `clique`.
        """
        cells = make_trivial_cells([attributes[0].sort])
        for attribute in attributes:
            cells = cells.add_attribute(attribute, self.value_counts[self.variables[attribute]])
        refusal = make_refusal("this statement is no homogeneous linear bound on the cells", statement.source)
        sorts = {v.sort for node in get_nodes(statement) for v in logic.list_bound_variables(node)}
        if sorts & self._names.infinite - {attributes[0].sort}:
            raise refusal
        translator = QuantifierEliminator(self._names, cells)
        if isinstance(statement, Weight):
            for term, value in translator.translate_sum([(statement.value, statement.count)], {}).items():
                if term.guard != TRUE or len(term.masks) != 1:
                    raise refusal
                self._log_priors[clique] += float(value) * to_flags(term.masks[0], cells.size)[columns]
            return []
        if isinstance(statement, Fact):
            parts_held = list(logic.get_conjuncts(translator.translate_formula(statement.formula, {})))
        else:
            total = translator.translate_sum(statement.terms, {})
            if any(term.guard != TRUE for term in total):
                raise refusal
            parts_held = list(logic.get_conjuncts(bound := translator.build_constraint(total)))
            parts_held += (
                [bound.reverse_inequality()] if statement.equality and isinstance(bound, LinearConstraint) else []
            )
            if (condition := statement.condition) is not None:
                parts_held.append(
                    translator.translate_formula(logic.make_exists(condition.variables, condition.body), {})
                )
        rules = list_top_level_constraints(logic.make_and(parts_held))
        if len(rules) < len(set(parts_held) - {TRUE}) or any(rule.bound.has_offset for rule in rules):
            raise refusal
        return [CellProfile(rule, cells.size) for rule in rules]

    def _add_rows(self, clique: int, columns: Indices, profiles: Sequence[CellProfile]) -> Iterator[Floats]:
        """Add the rows of `profiles`, and yield each one's entries at zero tolerance."""
        for profile, is_equation in merge_opposites(profiles).items():
            leading = [profile.coefficients[index] for index in profile.index[columns]]
            signs = np.array([np.sign(a or b) for a, b in leading], float)
            if signs.min() >= 0 and profile.rule.holds:
                self._log_priors[clique][signs > 0] = -np.inf
            elif signs.max() > 0 or not profile.rule.holds:
                logs = np.array([math.log(abs(a or b) or 1) for a, b in leading])
                is_small = np.array([not a for a, _ in leading], float)
                tolerance = profile.rule.bound.tolerance
                self._rows.append(
                    _LocalRow(clique, signs, logs, is_small, tolerance, is_equation, not profile.rule.holds)
                )
                yield profile.constant_entries[columns]

    # The multipliers. The last axis of each array is a batch of schedules.

    def _calibrate(self, multipliers: Floats, evidence: Indices | None = None) -> DenseCalibration:
        """Each column of `multipliers` is a row of the calibration."""
        tables = [
            (prior[:, None] - terms @ multipliers).reshape(*clique.shape, 1, -1)
            for clique, prior, terms in zip(self._tree.cliques, self._log_priors, self._features, strict=True)
        ]
        return DenseCalibration(self._tree, (), evidence, LOG_SUM_PRODUCT, tables)

    def _compute_residuals(self, multipliers: Floats, log_tolerances: Floats) -> tuple[Floats, Floats]:
        """Return the rows' residuals, and by schedule their negated Jacobian. A row that always holds has -inf."""
        check_deadline()
        row_count, batch_size = multipliers.shape
        marginals = self._calibrate(multipliers).compute_clique_log_marginals()
        means = [
            terms.repeat(batch_size, axis=0).reshape(*logs.shape, row_count)
            for terms, logs in zip(self._features, marginals, strict=True)
        ]
        propagate_means(self._tree, marginals, means)
        residuals, jacobian = np.zeros(multipliers.shape), np.zeros((multipliers.shape[1], *multipliers.shape[:1] * 2))
        for index, row in enumerate(self._rows):
            terms = marginals[row.clique].reshape(-1, batch_size) + row.logs[:, None]
            terms += row.is_small[:, None] * log_tolerances[index]
            sides: Floats = np.where((row.signs == [[1], [-1]])[:, :, None], terms, -np.inf)
            with np.errstate(divide="ignore", invalid="ignore"):
                totals = log_sum_axis(sides, 1)
                residuals[index] = totals[0, 0] - totals[1, 0]
            shares = compute_shares(sides, totals)
            conditional = means[row.clique].reshape(-1, batch_size, row_count)
            jacobian[:, index] = np.einsum("cb,cbf->bf", shares[0] - shares[1], conditional)
        is_strict, is_void = np.array([row.is_strict for row in self._rows], bool)[:, None], np.isnan(residuals)
        if ((residuals == np.inf) | (is_void & is_strict) | (np.isinf(residuals) & self._equality)).any():
            raise make_refusal("the facts leave no cell for one side of a bound")
        return np.where(is_void, -np.inf, residuals), jacobian

    def _solve_batch(self, batch: int) -> tuple[Floats, Floats, float]:
        """Return the multipliers' intercepts and slopes in -log t, NaN where none was found, and the last -log t."""
        schedules = self._schedules[batch * self._batch_size : (batch + 1) * self._batch_size]
        shape = (len(self._rows), len(schedules))
        rates: Floats = np.array([[x.get_rate(row.tolerance) for x in schedules] for row in self._rows], float)
        factors, orders = rates.reshape(*shape, 2).transpose(2, 0, 1)
        is_regular = np.zeros(len(schedules), bool)

        def solve_at(neg_log_t: float, predicted: Floats) -> Floats:
            log_tolerances: Floats = np.log(factors) - orders * neg_log_t
            found, conditioning = solve_systems(self._compute_residuals, self._equality, predicted, log_tolerances)
            is_regular[:] = conditioning > _MIN_SINGULAR_VALUE
            return found

        for neg_log_t, intercept, slope, errors in iter_secants(solve_at, _NEG_LOG_T_VALUES, np.zeros(shape)):
            is_linear = np.abs(errors).max(axis=0, initial=0) < COLLINEARITY_TOLERANCE
            solution = np.where(is_linear & is_regular, intercept, np.nan), slope, neg_log_t
            is_far = neg_log_t > 500 + 50 * np.abs(intercept[:, is_regular]).max(initial=0)
            if is_far and (is_linear | ~is_regular).all():
                break
        return solution

    # The distribution of the ground atoms

    def check_point(self, point: MaxentPoint) -> None:
        self.get_prior(((), ()), point.schedule)

    def get_prior(self, key: TableKey, schedule: ToleranceSchedule) -> TermArray:
        """Return the probability of the known values with each tuple of open ones; then 1, for all other values."""
        index = self._schedules.index(schedule) if schedule in self._schedules else 0
        batch, column = divmod(index, self._batch_size)
        if batch not in self._solutions:
            self._solutions[batch] = self._solve_batch(batch)
        intercept, slope, neg_log_t = self._solutions[batch]
        is_solved = ~np.isnan(intercept).any(axis=0)
        if not is_solved[column]:
            raise make_refusal(
                f"the statements about {len(self.variables)} linked attributes are nearly dependent or inconsistent"
            )
        if (key, index) not in self._tables:
            known, variables = key
            rows = np.array(list(product(*(range(self.value_counts[v]) for v in variables))), np.intp)
            columns = np.flatnonzero(is_solved) if len(rows) <= 16 else np.array([column])
            logs = [
                self._compute_log_marginals(
                    [*known, *zip(variables, rows.T, strict=True)], len(rows), (intercept + slope * x)[:, columns]
                )
                for x in neg_log_t * np.array([1, 2, 3])
            ]
            is_possible = np.isfinite(logs[0])
            line, error = fit_line([np.where(is_possible, x, 0) for x in logs])
            if error > COLLINEARITY_TOLERANCE:
                raise make_refusal("the leading order of a cell's proportion did not converge")
            arrays = (line.intercept, np.round(-line.slope / neg_log_t, 10), np.where(is_possible, 0, -np.inf))
            for position, other in enumerate(columns + batch * self._batch_size):
                self._tables[key, int(other)] = TermArray(*(np.append(x[:, position], 0) for x in arrays))
        return self._tables[key, index]

    def _compute_log_marginals(
        self, evidence: Sequence[tuple[int, int | Indices]], row_count: int, multipliers: Floats
    ) -> Floats:
        """Return the log-probability of each of the `row_count` rows of `evidence`, by row and schedule."""
        log_z = self._calibrate(multipliers).log_z
        if not np.isfinite(log_z).all():
            raise make_refusal("the facts leave no cell")
        observed = np.full((len(self.variables), row_count, len(log_z)), UNOBSERVED)
        for variable, values in evidence:
            observed[variable].T[:] = values
        posterior = self._calibrate(np.tile(multipliers, row_count), observed.reshape(len(observed), -1))
        logs: Floats = posterior.log_z.reshape(row_count, -1) - log_z
        return logs
