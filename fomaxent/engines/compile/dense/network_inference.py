"""Posteriors of a `Network`, from a tree for the whole network or from one for a single request."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from fomaxent.core.errors import DeclinedError, InconsistentError
from fomaxent.core.latest_result import LatestResult
from fomaxent.core.network import Network
from fomaxent.core.world_space import Floats
from fomaxent.engines.compile.dense.calibration import UNOBSERVED, DenseCalibration
from fomaxent.engines.compile.dense.simplification import apply_evidence
from fomaxent.engines.compile.dense.tree import DenseTree

type Evidence = Mapping[int, int]

_MIN_CELLS_TO_SIMPLIFY = 4000  # in all the tables. With fewer of these, and of the next, the tree is cheap anyway
_MIN_TABLES_TO_SIMPLIFY = 250
_BUILD_SECONDS_PER_TABLE = 1e-4


class _NetworkTree:
    """The junction tree of the tables `selected`, given `evidence`. A clique covers the variables `joint`."""

    def __init__(self, network: Network, selected: Sequence[int], evidence: Evidence, joint: Sequence[int]) -> None:
        self.sizes, self.evidence = [len(states) for states in network.states], evidence
        tables = [network.tables[index] for index in selected]
        factors = apply_evidence(self.sizes, [network.scopes[index] for index in selected], tables, evidence)
        if len(tables) >= _MIN_TABLES_TO_SIMPLIFY or sum(table.size for table in tables) >= _MIN_CELLS_TO_SIMPLIFY:
            factors.propagate_zeros()
            factors.drop_constant_axes()
        self.values = factors.values
        variables = selected if network.is_directed else range(len(self.sizes))
        self.local = {v: i for i, v in enumerate([v for v in variables if len(self.values[v]) > 1])}
        groups: dict[tuple[int, ...], tuple[list[list[int]], list[Floats]]] = {}
        for scope, table in zip(factors.scopes, factors.tables, strict=True):
            group = groups.setdefault(table.shape, ([], []))
            group[0].append([self.local[variable] for variable in scope])
            group[1].append(table)
        scopes = [np.array(rows, np.int64) for rows, _ in groups.values()]
        with np.errstate(divide="ignore"):
            self.log_tables = [np.log(np.array(stack)) for _, stack in groups.values()]
        cardinalities = np.array([len(self.values[variable]) for variable in self.local], np.int64)
        if len(joint) > 1:
            scopes.append(np.array([[self.local[variable] for variable in joint if variable in self.local]], np.int64))
            self.log_tables.append(np.zeros((1, *cardinalities[scopes[-1][0]])))
        self.tree = DenseTree(cardinalities, scopes)
        self.seconds = self.tree.estimate_seconds()
        self._posterior: LatestResult[Evidence, DenseCalibration | None] = LatestResult(frees_first=False)

    @cached_property
    def prior(self) -> DenseCalibration:
        return DenseCalibration(self.tree, self.log_tables)

    def calibrate(self, evidence: Evidence) -> DenseCalibration | None:
        """Return None if `evidence`, which includes that of the tree, is impossible."""
        return self._posterior.get_result(evidence, self._enter_evidence)

    def _enter_evidence(self, evidence: Evidence) -> DenseCalibration | None:
        column = np.full((len(self.local), 1), UNOBSERVED)
        for variable, value in evidence.items():
            if value not in self.values[variable]:
                return None
            if variable in self.local:
                column[self.local[variable]] = self.values[variable].index(value)
        calibration = self.prior if evidence == self.evidence else self.prior.replace_evidence(column)
        return calibration if calibration.is_possible[0] else None

    def compute_log_marginals(self, variables: Sequence[int], evidence: Evidence) -> list[list[float]] | None:
        if (calibration := self.calibrate(evidence)) is None:
            return None
        requested = [self.local[variable] for variable in variables if variable in self.local]
        logs, offsets = calibration.compute_log_marginals(requested).tolist(), self.tree.value_offsets.tolist()
        marginals = []
        for variable in variables:
            index, values = self.local.get(variable), self.values[variable]
            row = [0.0] if index is None else logs[offsets[index] : offsets[index + 1]]
            if len(row) < self.sizes[variable]:
                by_value = dict(zip(values, row, strict=True))
                row = [by_value.get(value, -math.inf) for value in range(self.sizes[variable])]
            marginals.append(row)
        return marginals


class NetworkInference:
    """Each method returns None if the evidence is impossible, and raises `DeclinedError` if the tree is too large."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._last: tuple[Sequence[int], _NetworkTree] | None = None
        self._refusal: tuple[object, str] | None = None  # the latest, since a search that fails is long

    @cached_property
    def _full_tree(self) -> _NetworkTree | None:
        try:
            return _NetworkTree(self.network, range(len(self.network.tables)), {}, ())
        except DeclinedError:
            return None

    def _select_tables(self, variables: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """In a directed network, the tables of the barren variables sum to 1."""
        network = self.network
        return network.find_ancestors([*variables, *evidence]) if network.is_directed else range(len(network.tables))

    def _select_tree(self, variables: Sequence[int], evidence: Evidence) -> _NetworkTree:
        """The first request gets a tree of its own. Later ones share the full tree, unless it costs more."""
        selected = self._select_tables(variables, evidence)
        if (last := self._last) is not None:
            if last[1].evidence == evidence and set(last[0]).issuperset(selected):
                return last[1]
            is_similar = len(last[0]) <= len(selected)
            seconds = len(selected) * _BUILD_SECONDS_PER_TABLE + 2 * last[1].seconds * is_similar
            if self._full_tree is not None and self._full_tree.seconds <= seconds:
                return self._full_tree
        key = selected, evidence
        if self._refusal is not None and self._refusal[0] == key:
            raise DeclinedError(self._refusal[1])
        try:
            tree = _NetworkTree(self.network, selected, evidence, ())
        except DeclinedError as error:
            self._refusal = key, error.message
            raise
        if not evidence and len(selected) == len(self.network.tables):
            self._full_tree = tree
        self._last = selected, tree
        return tree

    def _require_possible_state(self) -> None:
        """Raise unless some state has a positive product. Called on demand, since it needs the full tree."""
        if not self.network.is_directed and self._full_tree is not None and not self._full_tree.prior.is_possible[0]:
            raise InconsistentError(f"the product of the tables in {self.network.file} is 0 in every joint state")

    def build_tree(self, evidence: Evidence) -> DenseTree:
        """Return the tree that all marginals given `evidence` need."""
        return self._select_tree(range(len(self.network.names)), evidence).tree

    def compute_log_marginals(self, variables: Sequence[int], evidence: Evidence) -> list[list[float]] | None:
        """Return the log posterior of each of `variables`. A value that is certain has exactly 0."""
        marginals = self._select_tree(variables, evidence).compute_log_marginals(variables, evidence)
        if marginals is None:
            self._require_possible_state()
        for row in marginals or ():
            if row.count(-math.inf) == len(row) - 1 or max(row) > 0:
                row[row.index(max(row))] = 0.0
        return marginals

    def compute_log_joint(self, variables: Sequence[int], evidence: Evidence) -> Floats | None:
        """Return the joint log posterior, with an axis for each of the distinct `variables`."""
        if len(variables) <= 1:
            marginals = self.compute_log_marginals(variables, evidence)
            return None if marginals is None else np.array(marginals[0] if marginals else 0.0)
        tree = _NetworkTree(self.network, self._select_tables(variables, evidence), evidence, variables)
        if (calibration := tree.calibrate(evidence)) is None:
            self._require_possible_state()
            return None
        (logs,) = calibration.compute_factor_log_marginals([len(tree.log_tables) - 1]).values()
        joint = np.full([tree.sizes[variable] for variable in variables], -np.inf)
        values = [tree.values[variable] for variable in variables]
        joint[np.ix_(*values)] = logs.reshape([len(each) for each in values])
        return joint

    def compute_entropy(self) -> float | None:
        """Return the entropy without evidence, in nats, or None if the full tree is too large."""
        if (tree := self._full_tree) is None:
            return None
        self._require_possible_state()
        return tree.prior.compute_entropy()
