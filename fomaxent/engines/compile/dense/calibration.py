"""Message passing on the dense junction tree, in scaled linear arithmetic or, after an underflow, in logarithms."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.deadline import check_deadline
from fomaxent.core.reachability import find_reachable
from fomaxent.core.world_space import Floats
from fomaxent.engines.compile.dense.kernels import divide_tables, marginalize_table, multiply_tables
from fomaxent.engines.compile.dense.tree import DenseTree
from fomaxent.engines.compile.semiring import (
    SUM_PRODUCT,
    Semiring,
    run_with_log_fallback,
)

UNOBSERVED = -1
_MAX_STORED_CELLS = 2**25  # a larger tree recomputes each clique's table when it needs it
_EMPTY: Floats = np.empty(0)


class DenseCalibration:
    """The distribution that `log_tables` define on `tree`, conditioned on each column of `evidence`.

    `log_tables` has an array for each group of scopes, with a leading axis of length 1 or one entry per factor; -inf
    rules a cell out. `evidence` is variables by rows, with `UNOBSERVED` or a value; None is one row with no evidence.
    `clique_tables` are further log tables, one for each clique, with axes for its copies and the rows. They are not
    scaled. `log_tables` may then be empty.
    A row that is impossible has -inf for `log_z` and for all its marginals.
    The upward pass runs at once, and the downward pass only as far as the requested marginals need.
    """

    def __init__(
        self,
        tree: DenseTree,
        log_tables: Sequence[Floats],
        evidence: NDArray[Any] | None = None,
        semiring: Semiring = SUM_PRODUCT,
        clique_tables: Sequence[Floats] = (),
    ) -> None:
        self.tree, self.log_tables, self._clique_tables = tree, log_tables, clique_tables
        self._set_evidence(evidence)
        self.semiring = semiring
        run_with_log_fallback(semiring, self._initialize, self._set_semiring)

    def replace_evidence(self, evidence: NDArray[Any] | None) -> DenseCalibration:
        """Return the calibration for other evidence. It shares the messages of the subtrees where neither has any."""
        other = copy.copy(self)
        other._set_evidence(evidence)
        stale = self.tree.find_ancestors([*self._observed, *other._observed])
        other._tables, other._messages, other._scales = self._tables[:], self._messages[:], self._scales[:]
        other._run_guarded(lambda: other._pass_up(sorted(stale)))
        return other

    def _set_evidence(self, evidence: NDArray[Any] | None) -> None:
        self.row_count: int = next((x.shape[-1] for x in (evidence, *self._clique_tables[:1]) if x is not None), 1)
        self._observed: dict[int, NDArray[Any]] = {}  # by clique: copies by rows
        if evidence is not None:
            is_observed = (evidence != UNOBSERVED).any(axis=1)
            for index in set(self.tree.locations[is_observed, 0].tolist()):
                self._observed[index] = evidence[self.tree.cliques[index].variables]

    def _run_guarded[T](self, compute: Callable[[], T]) -> T:
        def restart(semiring: Semiring) -> None:
            self._set_semiring(semiring)
            self._initialize()

        return run_with_log_fallback(self.semiring, compute, restart)

    def _set_semiring(self, semiring: Semiring) -> None:
        self.semiring = semiring

    def _initialize(self) -> None:
        semiring, tree, log_constants, tables = self.semiring, self.tree, [], []
        for scopes, log_table in zip(tree.scopes, self.log_tables, strict=not self._clique_tables):
            if not scopes.shape[1]:
                log_constants.append(float(np.broadcast_to(log_table, len(scopes)).sum()))
                tables.append(log_table)
                continue
            maxima = np.maximum.reduce(log_table, tuple(range(1, log_table.ndim)), keepdims=True, initial=-1e200)
            log_constants.append(maxima.item() * len(scopes) if len(maxima) == 1 else float(maxima.sum()))
            tables.append(semiring.from_log(log_table - maxima))
        self._log_constant = -math.inf if -math.inf in log_constants else math.fsum(log_constants)
        self._factors: list[list[Floats]] = []
        for index, clique in enumerate(tree.cliques):
            factors = [
                factor.align_table(tables[factor.copies.group])[..., None] for factor in clique.factors if tables
            ]
            if self._clique_tables:
                factors.append(semiring.from_log(self._clique_tables[index]))
            if not factors and not tree.children[index]:
                factors.append(semiring.from_log(np.zeros((*clique.shape, 1, 1))))
            self._factors.append(factors)
        self._tables, self._messages, self._scales = ([_EMPTY] * len(tree.cliques) for _ in range(3))
        self._pass_up(range(len(tree.cliques)))

    @property
    def _stores_tables(self) -> bool:
        return self.tree.cell_count * self.row_count <= _MAX_STORED_CELLS

    def get_table(self, index: int) -> Floats:
        """Return the product of a clique's factors, its evidence and its children's messages."""
        if (table := self._tables[index]).size:
            return table
        check_deadline()
        cliques, messages = self.tree.cliques, self._messages
        clique = cliques[index]
        operands = self._factors[index] + [
            messages[child].reshape(cliques[child].separator.shape + messages[child].shape[-2:])
            for child in self.tree.children[index]
        ]
        if (observed := self._observed.get(index)) is not None:
            is_allowed = (observed == np.arange(clique.shape[0])[:, None, None]) | (observed == UNOBSERVED)
            indicator = self.semiring.truth_values.take(is_allowed)
            operands.append(indicator.reshape(-1, *[1] * (len(clique.shape) - 1), *observed.shape))
        return multiply_tables(self.semiring, operands, clique.cell_count * self.row_count)

    def _pass_up(self, indices: Iterable[int]) -> None:
        semiring, stores_tables = self.semiring, self._stores_tables
        self._beliefs: dict[int, Floats] = {}
        self._has_passed_down = False
        for name in ("log_z", "is_possible"):
            vars(self).pop(name, None)
        for index in indices:
            self._tables[index] = _EMPTY
            table = self.get_table(index)
            if stores_tables:
                self._tables[index] = table
            message = semiring.add.reduce(table, 0)
            scale = np.maximum.reduce(message, tuple(range(message.ndim - 2)), initial=semiring.floor)
            self._messages[index], self._scales[index] = semiring.divide(message, scale, message), scale

    @cached_property
    def is_possible(self) -> NDArray[np.bool_]:
        """By row: whether some state of positive weight agrees with its evidence."""
        is_possible = np.full(self.row_count, self._log_constant > -math.inf)
        for index in self.tree.roots:
            is_possible &= (self._messages[index] >= self.semiring.floor).all(axis=0)
        return is_possible

    @cached_property
    def log_z(self) -> Floats:
        """By row: the logarithm of the total weight of the states that agree with its evidence."""
        total = np.full(self.row_count, self._log_constant, np.longdouble)
        terms: dict[tuple[int, ...], list[Floats]] = {}  # by shape, with the number of copies that they stand for
        for clique, message, scale in zip(self.tree.cliques, self._messages, self._scales, strict=True):
            like = terms.setdefault((len(clique.variables) // len(scale), *scale.shape), [])
            like += (scale, message) if len(clique.scope) == 1 else (scale,)
        with np.errstate(divide="ignore", over="ignore"):
            for (multiplicity, *_), like in terms.items():
                logs = self.semiring.to_log(np.concatenate(like))
                total += multiplicity * logs.sum(axis=0, dtype=np.longdouble)
            return total.astype(np.float64)

    def _iter_beliefs(self, requested: Iterable[int]) -> Iterator[tuple[int, Floats]]:
        """Yield the marginal of each requested clique and of some ancestors, in the semiring."""
        semiring, cliques = self.semiring, self.tree.cliques
        # Fresh memory costs as much as the arithmetic, so beliefs are kept only once a second pass needs them.
        stores_beliefs = self._stores_tables and self._has_passed_down
        self._has_passed_down = True
        needed, beliefs = self.tree.find_ancestors(requested, self._beliefs), self._beliefs
        children = {i: [x for x in self.tree.children[i] if x in needed and x not in beliefs] for i in needed}
        separators = {i: self._messages[i] for i in needed if i in beliefs or i not in self.tree.parents}
        # Depth first, so that few separators' marginals are held at once.
        for index in find_reachable(separators, children.__getitem__):
            separator = separators.pop(index)
            if (belief := beliefs.get(index)) is None:
                message = semiring.multiply(self._messages[index], self._scales[index])
                belief = semiring.multiply(self.get_table(index), divide_tables(semiring, separator, message))
                if stores_beliefs:
                    beliefs[index] = belief
            yield index, belief
            for child in children[index]:
                separators[child] = marginalize_table(semiring, belief, cliques[child].separator.other_axes)

    def _to_logs(self, marginals: Floats) -> Floats:
        """A belief reflects only its own component, and another one may make the row impossible."""
        logs: Floats = np.where(self.is_possible, self.semiring.to_log(marginals), -np.inf)
        return logs

    def compute_log_marginals(self, variables: Sequence[int] | None = None) -> Floats:
        """Return log P(variable = value), given the first row, at index `tree.value_offsets[variable] + value`.

        If `variables` is given, the entries of the others may be NaN.
        """
        tree = self.tree
        requested = range(len(tree.cliques)) if variables is None else set(tree.locations[variables, 0].tolist())

        def compute() -> Floats:
            marginals = np.full(tree.value_offsets[-1], np.nan)
            for index, belief in self._iter_beliefs(requested):
                if index in requested:
                    clique = tree.cliques[index]
                    marginal = marginalize_table(self.semiring, belief, tuple(range(1, len(clique.shape))))[..., 0]
                    starts = tree.value_offsets[clique.variables]
                    if len(starts) == 1:
                        marginals[starts[0] : starts[0] + len(marginal)] = marginal[:, 0]
                    else:
                        marginals[starts + np.arange(len(marginal))[:, None]] = marginal
            return self._to_logs(marginals[:, None])[:, 0]

        return self._run_guarded(compute)

    def compute_factor_log_marginals(self, groups: Iterable[int] | None = None) -> dict[int, Floats]:
        """Return, for each of `groups` or for all, the log marginals of its scopes, as factors by values... by rows."""
        tree = self.tree
        shapes = {
            group: (len(tree.scopes[group]), *self.log_tables[group].shape[1:], self.row_count)
            for group in (range(len(tree.scopes)) if groups is None else groups)
        }
        requested = [i for i, c in enumerate(tree.cliques) if any(f.copies.group in shapes for f in c.factors)]

        def compute() -> dict[int, Floats]:
            marginals = {group: self.semiring.from_log(np.zeros(shape)) for group, shape in shapes.items()}
            for index, belief in self._iter_beliefs(requested):
                for (group, indices, _), axis_order, embedding in tree.cliques[index].factors:
                    if group in marginals:
                        target = marginals[group].transpose(*axis_order, -1)
                        target[..., indices, :] = marginalize_table(self.semiring, belief, embedding.other_axes)
            return {group: self._to_logs(marginal) for group, marginal in marginals.items()}

        return self._run_guarded(compute)

    def compute_clique_log_marginals(self) -> list[Floats]:
        """Return the log marginal of each of `tree.cliques`, as values... by copies by rows."""
        cliques = self.tree.cliques
        logs = self._run_guarded(lambda: {i: self._to_logs(b) for i, b in self._iter_beliefs(range(len(cliques)))})
        return [
            np.broadcast_to(logs[index], (*clique.shape, len(clique.variables), self.row_count))
            for index, clique in enumerate(cliques)
        ]

    def compute_entropy(self) -> float:
        """Return the entropy in nats, given the first row of evidence, which must be possible."""
        entropy = float(self.log_z[0])
        for group, logs in self.compute_factor_log_marginals().items():
            log_table: Floats = np.nan_to_num(self.log_tables[group], neginf=0)
            entropy -= float((np.exp(logs[..., 0]) * log_table).sum())
        return max(0.0, entropy)
