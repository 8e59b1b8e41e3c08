"""The types of a Markov logic program: their declarations, their constants and their sizes."""

import math
import re
from collections.abc import Collection, Mapping

from fomaxent.core.errors import InputError, Position
from fomaxent.io.source import SourceFile, Tree
from fomaxent.language import syntax
from fomaxent.language.declarations import make_individual
from fomaxent.language.lexer import is_identifier
from fomaxent.language.limits import MAX_RANGE
from fomaxent.language.syntax import Statement


class TypeTable:
    """`size_overrides` are the sizes that the caller will give to types; a type with no constants needs one."""

    def __init__(self, size_overrides: Mapping[str | None, object], is_pracmln: bool) -> None:
        self.size_overrides, self.is_pracmln = size_overrides, is_pracmln
        self.constants: dict[str, dict[str, None]] = {}  # of each type, in order
        self.sizes: dict[str, int | range] = {}
        self.positions: dict[str, Position] = {}  # where each type first occurs

    def register_type(self, name: str, position: Position) -> str:
        name = name if is_identifier(name) else re.sub(r"\W", "_", name) + "_"  # a domain's name cannot be quoted
        self.constants.setdefault(name, {})
        self.positions.setdefault(name, position)
        return name

    def declare_type(self, source: SourceFile, line: Tree) -> None:
        name, *rest = line.children
        sort = self.register_type(str(name), source.get_position(name))
        if line.data != "listed":
            if sort in self.sizes:
                raise source.make_error_at(name, f"the type {sort} has a size already", "keep one line")
            if line.data == "sized":
                self.sizes[sort] = source.parse_integer(rest.pop(0))
            elif all(re.fullmatch(r"-?[0-9]+", str(end)) for end in rest):
                self.sizes[sort] = range(source.parse_integer(rest[0]), source.parse_integer(rest[1]) + 1)
                if not self.sizes[sort]:
                    raise source.make_error_at(rest[0], "this range is empty", "put the smaller number first")
                return
            else:
                raise source.make_error_at(rest[0], "a range runs between two integers", "write {1, ..., 20}")
        for constant in map(str, rest):
            if constant[0] in "+?":
                raise source.make_error_at(name, f"{constant} is a variable", "a type lists constants")
            if constant[0].islower() and not self.is_pracmln:
                fix = f'if {constant} is a constant, capitalize it, write "{constant}", or add --dialect pracmln'
                raise source.make_unsupported_error(
                    "subdomains, which is what lower-case names in a type are,", name, fix
                )
            self.constants[sort][constant.strip('"')] = None

    def get_members(self, sort: str) -> tuple[float, Collection[str]]:
        """The size of a type, and its constants, which are fewer if some members have no name."""
        size, constants = self.sizes.get(sort), self.constants[sort]
        if isinstance(size, range) and size.stop - size.start <= MAX_RANGE:
            constants, size = dict.fromkeys(map(str, size)) | constants, None
        count: object = size or len(constants)
        if size is not None or not constants or len(self.constants) == 1:
            count = self.size_overrides.get(None, count)
        count = self.size_overrides.get(sort, count)
        return count if isinstance(count, int) else math.inf, constants

    def build_domains(self) -> list[Statement]:
        """A type holds the constants that it lists, and those that the formulas and the evidence use."""
        statements: list[Statement] = []
        for sort, constants in self.constants.items():
            position, size = self.positions[sort], self.sizes.get(sort)
            if size is None and not constants:
                if sort not in self.size_overrides and None not in self.size_overrides:
                    fix = f"add --evidence FILE.db, or --size {sort}=10, or a line such as {sort} = {{Anna, Bob}}"
                    raise InputError(
                        f"the type {sort} has no constants, and answers depend on their number", position, fix
                    )
                size = 1  # which the caller's size replaces
            if isinstance(size, range) and constants and size.stop - size.start <= MAX_RANGE:
                members = dict.fromkeys(self.get_members(sort)[1])
                size, constants = (size, {}) if len(members) == len(size) else (None, members)
            elif isinstance(size, range) and size.stop - size.start > MAX_RANGE:
                # Too many integers to name each: only those in use are named.
                values = map(make_individual, constants)
                inside = sum(isinstance(x, syntax.Number) and size.start <= x.value < size.stop for x in values)
                size = size.stop - size.start + len(constants) - inside
            names = () if isinstance(size, range) else tuple(make_individual(name, position) for name in constants)
            statements.append(syntax.Domain(sort, size, names, position=position))
        return statements
