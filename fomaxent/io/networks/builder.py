"""Validation that all the network readers share."""

import graphlib
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import InputError, IntractableError
from fomaxent.core.network import Network
from fomaxent.core.world_space import Floats
from fomaxent.io.source import SourceFile

MAX_ROW_ERROR = 0.001  # of the sum of a conditional distribution
MAX_CELLS = 50_000_000  # in all the tables
MAX_ARITY = 32


class NetworkFileBuilder(SourceFile):
    """Collects the variables and the tables of one file. Each `offset` is an index into `text`, for error messages."""

    def __init__(self, text: str, file: str) -> None:
        super().__init__(text, file)
        self.indices: dict[str, int] = {}
        self.states: list[tuple[str, ...]] = []
        self._variable_offsets: list[int] = []
        self._tables: list[tuple[tuple[int, ...], Floats, int]] = []
        self._cell_count = 0

    def make_error(self, message: str, offset: int, fix: str | None = None) -> InputError:
        return InputError(message, self.locate_offset(offset), fix)

    def iter_matches(self, pattern: re.Pattern[str], start: int, end: int, expected: str) -> Iterator[re.Match[str]]:
        """Yield the consecutive matches of `pattern`, which must cover the text from `start` to `end`."""
        while match := pattern.match(self.text, start, end):
            yield match
            start = match.end()
        if rest := self.text[start:end].lstrip():
            raise self.make_error(f"expected {expected}", end - len(rest))

    def add_variable(self, name: str, states: Sequence[str], offset: int) -> None:
        if name in self.indices:
            raise self.make_error(f"the variable `{name}` is declared twice", offset, "rename one")
        if not states or len(set(states)) < len(states):
            raise self.make_error(f"the variable `{name}` needs one or more states, with distinct names", offset)
        self.indices[name] = len(self.states)
        self.states.append(tuple(states))
        self._variable_offsets.append(offset)

    def resolve_scope(self, names: Sequence[str], offset: int) -> tuple[tuple[int, ...], list[int]]:
        """Return the variables' indices and the shape of a table over them, whose cells count towards `MAX_CELLS`."""
        check_deadline()
        try:
            scope = tuple([self.indices[name] for name in names])
        except KeyError as error:
            raise self.make_error(f"the variable `{error.args[0]}` is not declared", offset) from None
        if len(set(scope)) < len(scope):
            raise self.make_error("this table lists a variable twice", offset)
        shape = [len(self.states[variable]) for variable in scope]
        self._cell_count += math.prod(shape)
        if self._cell_count > MAX_CELLS or len(scope) > MAX_ARITY:
            raise IntractableError(
                f"this table has {len(scope)} variables, and brings the network to {self._cell_count:,} numbers; "
                f"the limits are {MAX_ARITY} and {MAX_CELLS:,}",
                self.locate_offset(offset),
            )
        return scope, shape

    def parse_numbers(self, tokens: Sequence[str], count: int, offset: int) -> Floats:
        if len(tokens) != count:
            raise self.make_error(f"expected {count:,} numbers, but found {len(tokens):,}", offset)
        try:
            return np.array(tokens, np.float64)
        except ValueError as error:
            token = str(error).rpartition(": ")[2][1:-1]
            raise self.make_error(
                f"`{token[:40]}` is not a number", max(offset, self.text.find(token, offset))
            ) from None

    def add_table(self, scope: tuple[int, ...], table: Floats, offset: int) -> None:
        """Add a factor or, in a directed network, the distribution of the last variable of `scope`."""
        self._tables.append((scope, table, offset))

    def build_network(self, is_directed: bool = True) -> Network:
        if not self.states:
            raise self.make_error("the file declares no variable", 0)
        numbers = np.concatenate([table.ravel() for _, table, _ in self._tables] or [np.zeros(1)])
        if not 0 <= numbers.min() <= numbers.max() < math.inf:
            offset = next(at for _, table, at in self._tables if not 0 <= table.min() <= table.max() < math.inf)
            raise self.make_error("this table has a number that is negative or not finite", offset)
        lines = {offset: self.find_line_number(offset) for offset in sorted(offset for *_, offset in self._tables)}
        if is_directed:
            self._sort_tables()
        scopes, tables = [scope for scope, _, _ in self._tables], [table for _, table, _ in self._tables]
        table_lines = [lines[offset] for _, _, offset in self._tables]
        network = Network(list(self.indices), self.states, scopes, tables, is_directed, self.file, table_lines)
        return self._normalize_rows(network) if is_directed else network

    def _sort_tables(self) -> None:
        """Put the tables in the order of their variables, each of which must have one. The graph must be acyclic."""
        names = list(self.indices)
        by_child: dict[int, tuple[tuple[int, ...], Floats, int]] = {}
        for entry in self._tables:
            if not entry[0]:
                raise self.make_error("this conditional table has no variable", entry[2])
            if by_child.setdefault(entry[0][-1], entry) is not entry:
                raise self.make_error(f"`{names[entry[0][-1]]}` has a second table here", entry[2], "keep one")
        for variable, offset in enumerate(self._variable_offsets):
            if variable not in by_child:
                raise self.make_error(f"`{names[variable]}` has no table of probabilities", offset)
        self._tables = [by_child[variable] for variable in range(len(names))]
        try:
            graphlib.TopologicalSorter({scope[-1]: scope[:-1] for scope, _, _ in self._tables}).prepare()
        except graphlib.CycleError as error:
            cycle = " -> ".join(names[variable] for variable in error.args[1])
            raise self.make_error(f"the graph has a cycle: {cycle}", by_child[error.args[1][0]][2]) from None

    def _normalize_rows(self, network: Network) -> Network:
        """Divide each row by its sum. A row of zeros becomes uniform, if its parents' values are impossible."""
        sums = [np.add.reduce(table, -1, keepdims=True) for table in network.tables]
        tables = list(network.tables)
        zero_rows = {}
        if np.abs(np.concatenate(sums, axis=None) - 1).max() > MAX_ROW_ERROR + 1e-12:
            for index, totals in enumerate(sums):
                self._check_rows(network, index, (totals > 0) & (abs(totals - 1) > MAX_ROW_ERROR + 1e-12))
                if not totals.all():
                    zero_rows[index] = totals == 0
                    tables[index] = tables[index] + zero_rows[index]
                    sums[index] = tables[index].sum(axis=-1, keepdims=True)
        normalized = replace(network, tables=[table / totals for table, totals in zip(tables, sums, strict=True)])
        for index, is_zero in zero_rows.items():
            from fomaxent.engines.compile.dense.network_inference import NetworkInference

            logs = NetworkInference(normalized).compute_log_joint(network.scopes[index][:-1], {})
            self._check_rows(network, index, is_zero & (logs is not None and logs[..., None] > -np.inf))
        return normalized

    def _check_rows(self, network: Network, index: int, is_invalid: NDArray[np.bool_]) -> None:
        for *key, _ in np.argwhere(is_invalid).tolist():
            parents = zip(network.scopes[index], key, strict=False)
            condition = ", ".join(
                f"{network.names[parent]} = {self.states[parent][value]}" for parent, value in parents
            )
            raise self.make_error(
                f"the probabilities of `{network.names[index]}`{' given ' * bool(key)}{condition} add up to "
                f"{network.tables[index][*key].sum():.6g}; the sum may differ from 1 by at most {MAX_ROW_ERROR}",
                self._tables[index][2],
                "correct that row",
            )
