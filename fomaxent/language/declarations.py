"""Builds the signature (symbol table) of a base from its declarations and size overrides."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

from fomaxent.core.errors import InputError, IntractableError, Position
from fomaxent.core.options import Size
from fomaxent.core.problem import Symbol
from fomaxent.core.spelling import suggest_fix
from fomaxent.language import syntax as s
from fomaxent.language.limits import MAX_RANGE, MAX_SIZE
from fomaxent.language.printer import format_name
from fomaxent.language.rewrites import suggest_individuals, suggest_predicates
from fomaxent.language.signature import DEFAULT_SORT, DeclaredSort, NumberTable, Signature

if TYPE_CHECKING:
    from fomaxent.language.table_files import ColumnUsage

type Sizes = Mapping[str | None, Size]

_NUMERAL = re.compile(r"0|-?[1-9][0-9]{0,17}")


def is_variable(name: str) -> bool:
    """One lower-case letter, with optional digits."""
    return name[:1].islower() and (len(name) == 1 or name[1:].isdecimal())


def get_label(member: s.Name | s.Number) -> str:
    return member.text if isinstance(member, s.Name) else str(member.value)


def make_individual(name: str, position: Position | None = None) -> s.Name | s.Number:
    """Numerals are integers, so that `Heads(1)` can be asked as it is written."""
    if _NUMERAL.fullmatch(name):
        return s.Number(Fraction(int(name)), name, position=position)
    return s.Name(name, position=position)


def get_positions(*nodes: s.Node) -> list[Position]:
    return [node.position for node in nodes if node.position is not None]


def make_no_domain_error(position: Position | None, sort: str = DEFAULT_SORT) -> InputError:
    fix = f"add a line such as `domain {sort} = 100` or `domain {sort} = infinite`, or pass --size"
    return InputError("there is no domain, and answers depend on its size", position, fix)


class SignatureBuilder:
    """A signature under construction. With at most one domain, predicates and individuals may be declared implicitly by
    use.
    """

    def __init__(self, statements: Sequence[s.Statement], sizes: Sizes, tolerance: Fraction | None) -> None:
        statements = [x for x in statements if not isinstance(x, (s.FactStatement, s.BeliefStatement))]
        declarations = _filter_by_type(statements, s.Declaration)
        self.table_statements = _filter_by_type(statements, s.TableStatement)
        used = {name for d in declarations for x in d.symbols for name in (*x.arguments, x.result) if name}
        used.update(name for table in self.table_statements for name in table.sorts)
        domains = _filter_by_type(statements, s.Domain)
        self._is_anonymous = not any(domain.name for domain in domains)
        self.domains = _resize_domains(
            _name_domains(domains, sorted(n for n in used if not _is_placeholder(n)), sizes), sizes
        )
        self.column_usage: list[ColumnUsage] = []
        self.sorts = {name: _build_sort(name, domain, self.column_usage) for name, domain in self.domains.items()}
        self.symbols: dict[str, Symbol] = {}
        self.tables: dict[str, NumberTable] = {}
        self.definitions: dict[str, s.Define] = {}
        self.origins: dict[str, s.Node] = {}  # where each symbol, table and definition was declared or first used

        is_causal = any(isinstance(statement, s.Cause) for statement in statements)
        # In a network, a variable often has the name of a state.
        self._value_sorts = {x.result for d in declarations for x in d.symbols if is_causal}
        self._value_sorts -= {name for d in declarations for x in d.symbols for name in x.arguments}
        for declaration in declarations:
            for declared in declaration.symbols:
                self._add_symbol(declaration.kind, declared)
        for table in self.table_statements:
            self._register_name(table.name, table)
        for definition in _filter_by_type(statements, s.Define):
            self._register_name(definition.name, definition)
            self.definitions[definition.name] = definition

        only_sort = next(iter(self.sorts.values())) if len(self.sorts) == 1 else None
        self.infers_predicates = len(self.sorts) <= 1 and all(d.kind != "predicate" for d in declarations)
        self.implicit_names: dict[str, int] | None = None  # implicitly declared individuals, where allowed
        self.name_origins: dict[str, s.Node] = {}
        if only_sort and not only_sort.names:
            self.implicit_names = {}
            self.sorts[only_sort.name] = replace(only_sort, indices=self.implicit_names)
        default = _resolve_tolerance(_filter_by_type(statements, s.Tolerance), tolerance)
        orders = frozenset(line.predicate.text for line in _filter_by_type(statements, s.Order))
        self.signature = Signature(
            self.sorts, self.symbols, self.tables, self.definitions, default, self.infers_predicates, is_causal, orders
        )

    def build_signature(self) -> Signature:
        """The signature, once every use outside queries has been seen."""
        for name, first in self.name_origins.items():
            if name in self.symbols and not self.symbols[name].arguments and self.infers_predicates:
                message = f"`{name}` is used both as a proposition and as a term"
                raise InputError(
                    message, get_positions(self.origins[name], first), "rename one; between formulas, `=` is `<->`"
                )
        if clash := _find_case_clash(self.origins):
            raise _make_case_clash_error(clash, self.origins, suggest_predicates(self.signature))
        if self.implicit_names:
            (sort,) = self.sorts.values()
            if clash := _find_case_clash({name: self.name_origins[name] for name in self.implicit_names}):
                raise _make_case_clash_error(clash, self.name_origins, suggest_individuals(self.signature, sort.name))
            _check_capacity(sort.name, sort.size, len(self.implicit_names), self.domains[sort.name].position)
            self.sorts[sort.name] = replace(sort, names=tuple(self.implicit_names))
        if self.column_usage:
            from fomaxent.language.table_files import report_ignored_columns

            report_ignored_columns(self.column_usage)
        return self.signature

    def resolve_sort(self, name: str | None, node: s.Node) -> str:
        """Return the sort that `name` denotes in `node`. Any placeholder denotes the only domain, if that is
        unnamed.
        """
        if name in self.sorts:
            return str(name)
        if not self.sorts:
            raise make_no_domain_error(node.position, name if name and not _is_placeholder(name) else DEFAULT_SORT)
        if len(self.sorts) == 1 and (name is None or (self._is_anonymous and _is_placeholder(name))):
            return next(iter(self.sorts))
        example = next(iter(self.sorts))
        if name is None:
            raise InputError(
                "this needs the domain of its value", node.position, f"add it after a colon: `: {example}`"
            )
        if _is_placeholder(name):
            raise InputError(
                f"`{name}` is not a domain", node.position, f"a declaration lists domains, such as `{example}`"
            )
        fix = suggest_fix(name, self.sorts, f"add a line such as `domain {name} = 100`")
        raise InputError(f"`{name}` is not a domain", node.position, fix)

    def _add_symbol(self, kind: str, declared: s.DeclaredSymbol) -> None:
        name = declared.name
        if kind == "predicate" and declared.result:
            raise InputError("a predicate has no value", declared.position, "for one with a value, write `function`")
        if kind == "constant" and declared.arguments:
            raise InputError(
                "a constant has no arguments", declared.position, "write `function` in place of `constant`"
            )
        result = None if kind == "predicate" else self.resolve_sort(declared.result, declared)
        symbol = Symbol(name, tuple(self.resolve_sort(sort, declared) for sort in declared.arguments), result)
        if self.symbols.get(name) != symbol:
            self._register_name(name, declared, is_term=result is not None and not symbol.arguments)
            self.symbols[name] = symbol

    def _register_name(self, name: str, node: s.Node, is_term: bool = False) -> None:
        if name in self.origins:
            raise InputError(f"`{name}` is declared twice", get_positions(self.origins[name], node), "rename one")
        if is_term or (isinstance(node, s.Define) and not node.parameters):
            for sort in self.sorts.values():
                if name in sort.indices and not (is_term and sort.name in self._value_sorts):
                    raise InputError(
                        f"`{name}` already names an individual of `{sort.name}`", node.position, "rename one"
                    )
        self.origins[name] = node


def _find_case_clash(origins: Mapping[str, s.Node]) -> tuple[str, str] | None:
    """Two names that differ only in letter case, of which the second was used without a declaration."""
    spellings: dict[str, str] = {}
    for name, origin in origins.items():
        if (first := spellings.setdefault(name.casefold(), name)) != name and isinstance(origin, s.Name):
            return first, name
    return None


def _make_case_clash_error(names: tuple[str, str], origins: Mapping[str, s.Node], declaration: str) -> InputError:
    first, second = names
    message = f"`{second}` is not declared, and differs from `{first}` only in letter case"
    fix = f"write `{format_name(first)}`; if they are distinct, {declaration}"
    return InputError(message, get_positions(origins[first], origins[second]), fix)


def _filter_by_type[T: s.Node](statements: Iterable[s.Statement], kind: type[T]) -> list[T]:
    return [statement for statement in statements if isinstance(statement, kind)]


def _is_placeholder(name: str) -> bool:
    return name == "_" or is_variable(name)


def _name_domains(domains: list[s.Domain], used: list[str], sizes: Sizes) -> dict[str, s.Domain]:
    """Return the domains by name. An unnamed domain takes the name that the declarations use."""
    named: dict[str, s.Domain] = {}
    for domain in domains:
        if domain.name is None and len(domains) > 1:
            message = "a domain may go without a name only if it is the only one"
            raise InputError(message, domain.position, "name each: `domain Person = 100`")
        if domain.name is None and len(used) > 1:
            message = f"this is the only domain, but the declarations name both `{used[0]}` and `{used[1]}`"
            raise InputError(message, domain.position, f"declare each by name, as in `domain {used[0]} = 100`")
        name = domain.name or next(iter(used), None) or next(filter(None, sizes), DEFAULT_SORT)
        if name in named:
            raise InputError(f"the domain `{name}` is declared twice", get_positions(named[name], domain), "keep one")
        named[name] = domain
    if not domains and None in sizes:
        used = used or [next(filter(None, sizes), DEFAULT_SORT)]
    elif not domains and not used:
        used = list(filter(None, sizes))[:1]
    undeclared = (name for name in used if name not in named and (name in sizes or (None in sizes and not domains)))
    return named | {name: s.Domain(name, 1) for name in undeclared}


def _resize_domains(domains: dict[str, s.Domain], sizes: Sizes) -> dict[str, s.Domain]:
    for name, size in sizes.items():
        if name is not None and name not in domains:
            fix = suggest_fix(name, domains, "name one of the base's domains")
            raise InputError(f"a size is given for `{name}`, which is not a domain", fix=fix)
        if size != "infinite" and (type(size) is not int or size < 1):
            raise InputError(f"a size is a whole number from 1 up, or `infinite`, not {size!r}")
        if size != "infinite" and size > MAX_SIZE:
            raise IntractableError(f"the domain size exceeds the limit of {MAX_SIZE:.0e}", fix="give `infinite`")
    sized = [name for name, domain in domains.items() if isinstance(domain.size, (int, str)) or len(domains) == 1]
    if None in sizes and not sized:
        raise InputError("no domain of this base is given by a size", fix="say which to change: --size SORT=N")
    overrides = {name: sizes[None] for name in sized if None in sizes} | {
        k: v for k, v in sizes.items() if k is not None
    }
    return {
        name: _resize_domain(domain, overrides[name]) if name in overrides else domain
        for name, domain in domains.items()
    }


def _resize_domain(domain: s.Domain, size: Size) -> s.Domain:
    if not isinstance(domain.size, range):
        return replace(domain, size=size)
    if size == "infinite":
        raise InputError("a range of integers cannot be made infinite", domain.position)
    return replace(domain, size=range(domain.size.start, domain.size.start + size))


def _build_sort(name: str, domain: s.Domain, column_usage: list[ColumnUsage]) -> DeclaredSort:
    if isinstance(domain.size, range):
        if domain.size.stop - domain.size.start > MAX_RANGE:
            fix = "if the individuals need not be numbers, give only their count: `domain D = 1e9`"
            raise IntractableError(
                f"the range of `{name}` exceeds the limit of {MAX_RANGE:,} integers", domain.position, fix
            )
        numerals = tuple(map(str, domain.size))
        return DeclaredSort(name, len(numerals), numerals, {n: i for i, n in enumerate(numerals)}, domain.size)

    members = domain.names
    if domain.path is not None:
        from fomaxent.language.table_files import read_members

        members = read_members(name, domain.path, domain.position, column_usage)
    indices: dict[str, int] = {}
    for index, member in enumerate(members):
        if indices.setdefault(get_label(member), index) != index:
            raise InputError(
                f"`{get_label(member)}` is listed twice", member.position, "remove one: names are distinct individuals"
            )
    size = None if domain.size == "infinite" else len(members) if domain.size is None else domain.size
    if size == 0:
        raise InputError("a domain cannot be empty", domain.position, "give it a size of 1 or more")
    _check_capacity(name, size, len(members), domain.position)
    values = tuple(int(member.value) for member in members if isinstance(member, s.Number))
    return DeclaredSort(name, size, tuple(indices), indices, values if len(values) == size else None)


def _check_capacity(name: str, size: int | None, name_count: int, position: Position | None) -> None:
    if size is not None and name_count > size:
        message = f"`{name}` has size {size}, but {name_count} of its individuals are named, and names are distinct"
        raise InputError(
            message, position, f"make the size at least {name_count}; names that may be equal are `constant`s"
        )


def _resolve_tolerance(lines: list[s.Tolerance], override: Fraction | None) -> Fraction | None:
    for line in lines:
        if line.value != lines[0].value:
            raise InputError(
                "the tolerance is given twice", get_positions(lines[0], line), "keep one, or use `~= v +- t`"
            )
        if line.value.value < 0:
            raise InputError("a tolerance cannot be negative", line.value.position)
    if override is not None and override < 0:
        raise InputError("a tolerance cannot be negative")
    return lines[0].value.value if override is None and lines else override
