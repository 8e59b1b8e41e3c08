"""Semantic analysis of a knowledge base: name resolution and sort checking."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import repeat
from types import MappingProxyType

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import InputError, Position
from fomaxent.core.network import Network
from fomaxent.language import syntax as s
from fomaxent.language.closed_world import check_query, find_known_rows, resolve_closed
from fomaxent.language.declarations import SignatureBuilder, Sizes
from fomaxent.language.fact_blocks import (
    expand_block,
    iter_literals,
    resolve_block,
)
from fomaxent.language.garbage_collection import pause_gc
from fomaxent.language.network import NetworkStatements, append_statements, build_header, expand_network
from fomaxent.language.parser import parse_query
from fomaxent.language.printer import unparse_statements
from fomaxent.language.queries import QueryResolver
from fomaxent.language.scopes import TOP_SCOPE
from fomaxent.language.signature import PLACEHOLDER_SIZE, Signature
from fomaxent.language.statements import StatementResolver
from fomaxent.language.traversal import get_position, walk_tree


@dataclass(frozen=True, repr=False)
class CheckedBase:
    """A knowledge base with its signature, and with all names resolved and sorts checked."""

    statements: Sequence[s.Statement]  # as written
    sizes: Sizes = field(hash=False)  # given from outside the text, like `tolerance`
    tolerance: Fraction | None
    signature: Signature = field(compare=False)
    resolved: Sequence[s.Resolved] = field(compare=False)
    queries: tuple[s.Query, ...] = field(compare=False)  # resolved too

    @property
    def is_infinite(self) -> bool:
        return self.signature.is_infinite

    @property
    def observations(self) -> list[s.Observe]:
        lines = self.resolved.added if isinstance(self.resolved, NetworkStatements) else self.resolved
        return [line for line in lines if isinstance(line, s.Observe)]

    @property
    def has_cause_lines(self) -> bool:
        """Whether the mechanisms are yet to be fitted. The base of a fitted model holds them as facts and weights."""
        return self.signature.is_causal and any(isinstance(line, s.Cause) for line in self.resolved)

    def remove_cause_lines(self) -> CheckedBase:
        """Return the base whose statements constrain one joint distribution."""
        if not self.has_cause_lines:
            return self
        return replace(self, resolved=tuple(line for line in self.resolved if not isinstance(line, s.Cause)))

    def resolve_query(self, text: str) -> s.Query:
        """Parse and resolve the query `text`, whose leading `?` is optional."""
        return check_query(
            QueryResolver(self.signature).resolve_query(parse_query(text)), self._known_rows, self.signature
        )

    def resize_infinite_sorts(self) -> CheckedBase:
        """Return this base with `PLACEHOLDER_SIZE` individuals in each infinite sort."""
        sorts = {name: replace(sort, size=sort.size or PLACEHOLDER_SIZE) for name, sort in self.signature.sorts.items()}
        return replace(self, signature=replace(self.signature, sorts=sorts))

    def resolve_queries(self, texts: Iterable[str]) -> Sequence[s.Query]:
        """Return the queries `texts` or, if there are none, the base's own."""
        return [self.resolve_query(text) for text in texts] or self.queries

    @cached_property
    def _known_rows(self) -> Mapping[str, set[tuple[int, ...]]]:
        if isinstance(self.statements, NetworkStatements):
            return {}
        return find_known_rows(self.statements, self.resolved, self.signature)

    def resolve_formula(self, text: str) -> s.Expression:
        """Parse and resolve the closed formula `text`."""
        query = parse_query(text, "<formula>")
        if query.given is not None or query.variables:
            raise InputError(
                "this is a query, but a formula is needed",
                get_position(query.given) or query.position,
                "for a disjunction write `or`",
            )
        resolver = StatementResolver(self.signature)
        return resolver.run_to_fixpoint(lambda: resolver.resolve_formula(query.body, TOP_SCOPE), query.position)

    def with_observation(self, text: str) -> CheckedBase:
        """Return this base with the line `observe text`, which declares no new name."""
        written = parse_query(text, "<evidence>")
        line, resolved = (s.Observe(x, position=written.position) for x in (written.body, self.resolve_formula(text)))
        return self.with_resolved([line], [resolved])

    def with_resolved(self, written: Iterable[s.Statement], resolved: Iterable[s.Resolved]) -> CheckedBase:
        """Append statements that are already resolved, so that they declare no new name by use."""
        added = tuple(resolved)
        if not all(isinstance(line, s.Observe) for line in added):  # a network's arrays no longer give the model
            return replace(self, statements=(*self.statements, *written), resolved=(*self.resolved, *added))
        statements = append_statements(self.statements, written)
        return replace(self, statements=statements, resolved=append_statements(self.resolved, added))

    def replace_network(self, network: Network) -> CheckedBase:
        """Return the base of a loaded network with the tables of `network`, which has the same variables."""
        assert isinstance(self.statements, NetworkStatements) and isinstance(self.resolved, NetworkStatements)
        statements, resolved = self.statements.replace_network(network), self.resolved.replace_network(network)
        return replace(self, statements=statements, resolved=resolved)

    def with_statements(self, statements: Iterable[s.Statement]) -> CheckedBase:
        return check_statements(append_statements(self.statements, statements), self.sizes, self.tolerance)

    def expand_blocks(self, conflict: Collection[Position]) -> CheckedBase | None:
        """Return this base with a statement for each row of the fact blocks at `conflict`, or None if it has none."""
        if isinstance(self.statements, NetworkStatements):
            return None
        positions = set(conflict)
        expanded = [row for x in self.statements for row in (expand_block(x) if x.position in positions else [x])]
        return check_statements(expanded, self.sizes, self.tolerance) if len(expanded) > len(self.statements) else None

    def __str__(self) -> str:
        return unparse_statements(self.statements)

    def __repr__(self) -> str:
        return f"<CheckedBase of {len(self.statements)} statements>"


@pause_gc()
def check_statements(
    statements: Iterable[s.Statement], sizes: Sizes = MappingProxyType({}), tolerance: Fraction | None = None
) -> CheckedBase:
    """Resolve every name and check every statement.

    `sizes` overrides the domains' sizes; the key None stands for every domain that is given by a size, or the only one.
    """
    if isinstance(statements, NetworkStatements) and not sizes and (base := _check_network(statements, tolerance)):
        return base
    written = tuple(statements)
    declarations = SignatureBuilder(written, sizes, tolerance)
    resolver = StatementResolver(declarations.signature, declarations)
    for table in declarations.table_statements:
        from fomaxent.language.table_entries import resolve_table  # it loads numpy

        declarations.tables[table.name] = resolve_table(table, declarations, resolver)
    for definition in declarations.definitions.values():
        resolver.check_definition(definition)
    defines_means = any(isinstance(x, s.Mean) for d in declarations.definitions.values() for x in walk_tree(d))

    resolved: list[s.Resolved] = []
    for statement in written:
        check_deadline()
        match statement:
            case s.FactStatement() | s.Observe():
                if type(block := statement.body) is s.LiteralBlock:
                    resolved += _resolve_literals(statement, block, resolver)
                elif defines_means and type(statement) is s.FactStatement and resolver.has_mean(statement.body):
                    resolved += resolver.resolve_beliefs(statement)
                else:
                    resolved.append(resolver.resolve_fact(statement))
            case s.BeliefStatement():
                resolved += resolver.resolve_beliefs(statement)
            case s.WeightStatement():
                resolved += resolver.resolve_weight(statement)
            case s.PropensityStatement():
                resolved.append(resolver.resolve_propensity(statement))
            case s.Independent():
                resolved.append(resolver.resolve_independent(statement))
            case s.Order():
                resolved.append(resolver.resolve_order(statement))
            case s.Cause():
                resolved.append(resolver.resolve_cause(statement))
    signature = declarations.build_signature()
    resolved += resolve_closed([x for x in written if isinstance(x, s.Closed)], resolved, signature)
    query_resolver = QueryResolver(signature)
    queries = tuple(query_resolver.resolve_query(statement) for statement in written if isinstance(statement, s.Query))
    base = CheckedBase(written, dict(sizes), tolerance, signature, tuple(resolved), queries)
    for query in queries:
        check_query(query, base._known_rows, signature)
    return base


def _resolve_literals(
    statement: s.FactStatement | s.Observe, block: s.LiteralBlock, resolver: StatementResolver
) -> list[s.FactStatement | s.Observe]:
    if (formula := resolve_block(block, resolver.signature)) is not None:
        return [replace(statement, body=formula)]
    literals = iter_literals(block, repeat(statement.position))
    return [resolver.resolve_fact(replace(statement, body=literal)) for literal in literals]


def _check_network(statements: NetworkStatements[s.Statement], tolerance: Fraction | None) -> CheckedBase | None:
    """Check a network without expanding its tables. Return None if the added statements change the model."""
    network = statements.network
    if not all(isinstance(statement, (s.Observe, s.Query)) for statement in statements.added):
        return None
    header = check_statements([*build_header(network), *statements.added], tolerance=tolerance)
    if len(header.signature.symbols) > len(network.names):
        return None
    resolved = NetworkStatements[s.Resolved](network, _resolve_network, header.observations)
    return replace(header, statements=statements, resolved=resolved)


def _resolve_network(network: Network) -> Sequence[s.Resolved]:
    return check_statements(expand_network(network)).resolved
