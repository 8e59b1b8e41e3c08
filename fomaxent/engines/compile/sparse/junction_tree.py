"""Symbolic bucket elimination: builds a binary junction tree of joins, whose leaves are the factor tables."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError
from fomaxent.engines.compile.clique_tree import CliqueTree, ScopedFactor, eliminate_variables
from fomaxent.engines.compile.running_sums import PartialSum
from fomaxent.engines.compile.sparse.factorization import Factorization
from fomaxent.engines.compile.sparse.relation import (
    Column,
    ColumnAddition,
    ColumnRefinement,
    JoinProduct,
    Relation,
    join_relations,
)
from fomaxent.engines.compile.sparse.tables import Digits, FactorTable, LeafFactor, Tabulator

MAX_ROWS = 250_000_000  # pairs in all the joins; a product of matrices holds about 10 bytes for each
MAX_LISTED = 40_000_000  # and in one join, or in all those that are listed, at about 60 bytes each
UNIT = 0  # the table with no column and one row, which stands in for a missing partner
_MAX_AT_ONCE = 16_000_000  # listing takes some ten arrays of this length
_ROWS_PER_TABLE = 2000
_INTERNED_ROWS = 256
_PRUNED_ROWS = 2**14


class OverBudgetError(DeclinedError):
    """More rows would have to be listed than the caller allowed."""


class JunctionTree(CliqueTree):
    """A binary junction tree. Tables are numbered leaves first. Each but `UNIT` is an input of one join, and the last
    is the root.
    """

    def __init__(
        self, factorization: Factorization, order: Sequence[int], budget: int, given: Sequence[FactorTable] = ()
    ) -> None:
        """`budget` bounds the rows that are listed here and now. `given` are further leaves, which follow `UNIT`."""
        super().__init__()
        self.factorization = factorization
        self.order = order
        self.row_count = 0
        self.indexed_row_count = 0  # the rows that are in no product of matrices
        self._listed_row_count = 0
        self.products: dict[int, JoinProduct] = {}  # by table, for those that join their two children
        self.summed_at: dict[int, int] = {}  # by variable: the table that it was summed out of
        self._budget = budget
        self._product_cache: dict[tuple[Relation, Relation, tuple[Column, ...]], JoinProduct] = {}
        self._relations: dict[tuple[tuple[int, ...], bytes | None], Relation] = {}

        tabulator = Tabulator(factorization, self._charge_rows)
        self.leaves = [LeafFactor(FactorTable((), (), Relation(()))), *map(LeafFactor, given), *tabulator.iter_leaves()]
        tables = self.tables = [leaf.table for leaf in self.leaves]
        fully_resolved = {v for table in tables for v, digits in zip(*table[:2], strict=True) if not _is_coarse(digits)}
        for variable in order:
            if variable not in fully_resolved:
                self.leaves.append(tabulator.build_unary_leaf(variable))
                tables.append(self.leaves[-1].table)
        for _ in tables:
            self._add_node()
        self.levels = [0] * len(tables)  # by table: its height above the leaves
        self._readers = Counter(variable for table in tables for variable in table.scope)
        self._facts: dict[int, list[int]] = {}  # by variable: the leaves that rule some rows out
        for index, table in enumerate(tables):
            for variable in table.scope if table.relation.keys is not None and not any(table.digits) else ():
                self._facts.setdefault(variable, []).append(index)
        self.is_empty = not all(table.relation.size for table in tables)
        if not self.is_empty:
            self._eliminate_variables()

    @property
    def cost(self) -> int:
        """The cost of building the tree and of one pass, in rows."""
        return self.row_count + _ROWS_PER_TABLE * len(self.tables)

    def _charge_rows(self, rows: int) -> None:
        self._listed_row_count += rows
        if self._listed_row_count > self._budget or rows > _MAX_AT_ONCE:
            raise OverBudgetError(
                f"the tables have over {self._listed_row_count:.1e} rows; the limit is {self._budget:.1e}, "
                f"and {_MAX_AT_ONCE:.1e} in one join"
            )

    def _eliminate_variables(self) -> None:
        kept = {variable for variable, running_sum in self.factorization.sums.items() if running_sum.is_open}
        self._readers.update(kept)
        order = [variable for variable in self.order if variable not in kept]
        leaves = [(table.scope, index) for index, table in enumerate(self.tables) if index != UNIT]
        remaining = eliminate_variables(order, leaves, self._process_bucket)
        if not self.is_empty:
            self._join_bucket([index for _, index in remaining] or [UNIT])

    def _process_bucket(self, _variable: int, bucket: list[ScopedFactor[int]]) -> ScopedFactor[int] | None:
        """Each join sums out what no other table reads, and pruning takes facts from later buckets."""
        if self.is_empty or not (unjoined := [index for _, index in bucket if index not in self.parents]):
            return None
        index = self._join_bucket(unjoined)
        return self.tables[index].scope, index

    def _join_bucket(self, bucket: list[int]) -> int:
        """Smallest first, which makes a balanced tree of like tables; but one at a time where sums spread out."""
        tables = self.tables
        if len(bucket) > 1 and self._facts and self._is_large(bucket):
            return self._join_with_pruning(bucket)
        if len(bucket) <= 2:
            return self._join_tables(bucket[0], bucket[1] if len(bucket) == 2 else UNIT)
        if self._has_wide_sums(bucket):
            index, *others = sorted(bucket, key=lambda index: -tables[index].relation.size)
            for other in others:
                index = self._join_tables(index, other)
            return index
        heap = sorted((tables[index].relation.size, self.levels[index], index) for index in bucket)
        while len(heap) > 1:
            index = self._join_tables(heapq.heappop(heap)[2], heapq.heappop(heap)[2])
            heapq.heappush(heap, (tables[index].relation.size, self.levels[index], index))
        return heap[0][2]

    def _is_large(self, bucket: list[int]) -> bool:
        """Whether there are facts to apply to a join so large that it pays to look for them."""
        tables = [self.tables[index] for index in bucket]
        sizes = {v: size for table in tables for v, size in zip(table.scope, table.relation.sizes, strict=True)}
        is_plain = not any(any(table.digits) for table in tables)
        return is_plain and math.prod(sizes.values()) > _PRUNED_ROWS and any(v in self._facts for v in sizes)

    def _join_with_pruning(self, bucket: list[int]) -> int:
        """Grow one table by as few columns at a time as can be, and apply any fact at once that it has the columns for.

        Left to their own buckets, those facts would come after the rows that they rule out had multiplied.
        """
        tables = self.tables
        index = max(bucket, key=lambda index: tables[index].relation.size)
        waiting = set(bucket) - {index}
        while not self.is_empty:
            scope = set(tables[index].scope)
            near = {fact for variable in scope for fact in self._facts.get(variable, ()) if fact != index}
            within = [
                other
                for other in sorted(near | waiting)
                if other not in self.parents and scope.issuperset(tables[other].scope)
            ]
            waiting.difference_update(within)
            if within:
                index = self._join_covered_tables(index, within)
            elif waiting:
                other = min(waiting, key=lambda other: (len(set(tables[other].scope) - scope), other))
                waiting.remove(other)
                index = self._join_tables(index, other)
            else:
                break
        return index

    def _join_covered_tables(self, index: int, others: list[int]) -> int:
        """Small tables are joined with each other first, while that is much cheaper than a pass over the large one."""
        batch = others[0]
        for other in others[1:]:
            if (
                8 * self.tables[batch].relation.size * self.tables[other].relation.size
                < self.tables[index].relation.size
            ):
                batch = self._join_tables(batch, other)
            else:
                index, batch = self._join_tables(index, batch), other
        return self._join_tables(index, batch)

    def _has_wide_sums(self, bucket: list[int]) -> bool:
        """Whether the shared sums have so many states that pairing two halves costs more than a chain of joins."""
        tables = [self.tables[index] for index in bucket]
        partial_sums = [
            (v, d) for table in tables for v, d in zip(*table[:2], strict=True) if isinstance(d, PartialSum)
        ]
        max_sums: Counter[int] = Counter()
        for variable, partial_sum in partial_sums:
            max_sums[variable] += partial_sum.max_sum
        table_counts = Counter(variable for variable, _ in partial_sums)
        bits = sum(
            min(self.factorization.get_log2_size(v), max_sums[v].bit_length()) for v in max_sums if table_counts[v] > 1
        )
        return bool(bits > sum(len(partial_sum.states) for _, partial_sum in partial_sums).bit_length())

    def _join_tables(self, left: int, right: int) -> int:
        if self.is_empty:
            return left
        if self.tables[left].relation.size < self.tables[right].relation.size:
            left, right = right, left  # the larger one's columns keep their order, and its values their indices
        first, second, readers, index = self.tables[left], self.tables[right], self._readers, len(self.tables)
        columns: list[Column] = []
        scope: list[int] = []
        meanings: list[Digits] = []
        added: list[tuple[int, int, int]] = []
        positions = {variable: position for position, variable in enumerate(second.scope)}
        pairs = [(v, a, positions.pop(v)) for a, v in enumerate(first.scope) if v in positions]
        pairs += [(v, a, -1) for a, v in enumerate(first.scope) if v not in second.scope]
        for variable, a, b in pairs + [(v, -1, b) for v, b in positions.items()]:
            kind: ColumnRefinement | ColumnAddition | None = None
            digits = first.digits[a] if a >= 0 else second.digits[b]
            if a >= 0 and b >= 0:
                readers[variable] -= 1
                if digits is not None or second.digits[b] is not None:
                    kind, digits = self._reconcile_column(variable, digits, second.digits[b])
            columns.append((a, b, readers[variable] > 1, kind))
            if readers[variable] == 1:
                self.summed_at[variable] = index
                continue
            if isinstance(kind, ColumnAddition) and isinstance(digits, PartialSum):
                added.append((len(scope), len(columns) - 1, digits.max_sum))
            scope.append(variable)
            meanings.append(digits)
        product = self._get_product(first.relation, second.relation, tuple(columns))
        for position, column, max_sum in added:
            meanings[position] = PartialSum(product.states[column], max_sum)
        self.row_count += product.size
        self.indexed_row_count += 0 if product.operands else product.size
        if self.row_count > MAX_ROWS or max(self.indexed_row_count, product.size) > MAX_LISTED:
            raise DeclinedError(
                f"the tables have over {self.row_count:.1e} rows; the limit is {MAX_ROWS:.1e}, "
                f"and {MAX_LISTED:.1e} outside matrix products"
            )
        self.is_empty = not product.size
        self._add_node((left, right))
        self.levels.append(1 + max(self.levels[left], self.levels[right]))
        self.tables.append(FactorTable(tuple(scope), tuple(meanings), product.result))
        self.products[index] = product
        return index

    def _reconcile_column(
        self, variable: int, first: Digits, second: Digits
    ) -> tuple[ColumnRefinement | ColumnAddition | None, Digits]:
        """How a shared column is joined, and what its digits mean after that."""
        if isinstance(first, PartialSum) or isinstance(second, PartialSum):
            running_sum = self.factorization.get_sum(variable)
            assert running_sum and isinstance(first, PartialSum) and isinstance(second, PartialSum)
            max_sum = first.max_sum + second.max_sum
            return ColumnAddition(first.states, second.states, running_sum.compute_window(max_sum)), PartialSum(
                (), max_sum
            )
        if first == second:
            return None, first
        size = self.factorization.get_range_size(variable)
        union = None if first is None or second is None else tuple(sorted({*first, *second}))
        union = None if union is None or len(union) >= size - 1 else union
        value_indices = range(size) if union is None else (*union, -1)
        self._charge_rows(len(value_indices))

        def map_to_coarse(digits: tuple[int, ...] | None) -> tuple[int, ...]:
            known = {value_index: digit for digit, value_index in enumerate(digits or ())}
            return tuple(
                value_indices
                if digits is None
                else [known.get(value_index, len(known)) for value_index in value_indices]
            )

        return ColumnRefinement(map_to_coarse(first), map_to_coarse(second)), union

    def _get_product(self, left: Relation, right: Relation, columns: tuple[Column, ...]) -> JoinProduct:
        product = self._product_cache.get((left, right, columns))
        if product is None:
            check_deadline()
            product = self._product_cache[left, right, columns] = join_relations(
                left, right, columns, self._charge_rows
            )
            result = product.result
            if result.keys is None or result.size <= _INTERNED_ROWS:
                key = (result.sizes, None if result.keys is None else result.keys.tobytes())
                product.result = self._relations.setdefault(key, result)
        return product


def _is_coarse(digits: Digits) -> bool:
    return digits is not None and not isinstance(digits, PartialSum)
