"""The `.db` evidence files of Markov logic: a ground literal on each line and, in pracmln, declarations of types."""

import functools
import re
from typing import NamedTuple

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import Position
from fomaxent.io.source import SourceFile, Tree, get_subtrees, get_terminal_pattern, get_tokens
from fomaxent.language.garbage_collection import pause_gc

DATABASE_HINT = "each line is one ground atom, such as Friends(Anna, Bob), with ! before it if false and ? if unknown"
_UNSUPPORTED = (
    (r"=\s*[\w-]+\(", "functions"),
    (r"^\s*[\d.]+\s|\)\s*[-\d.]*\d\s*$", "uncertain and real-valued evidence atoms"),
    (r"^\s*(---|>>)", "several databases in one file"),
)

type Row = tuple[str, ...]
type DatabaseLiteral = tuple[str, str, Row, Position]  # its sign ("", "!" or "?"), predicate and constants


class Database(NamedTuple):
    source: SourceFile
    literals: list[tuple[int, str, str, list[str]]]  # each one's line number, sign, predicate and constants as written
    types: list[Tree]

    def get_position(self, line: int) -> Position:
        text = self.source.lines[line - 1]
        return Position(self.source.file, line, len(text) - len(text.lstrip()) + 1, text, len(text.strip()))


@functools.cache
def _compile_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the patterns of a literal's line and of a constant. Lark would take three times as long for each line."""
    name, string, digits = (get_terminal_pattern("alchemy", "db", each) for each in ("NAME", "STRING", "DIGITS"))
    constant = f"(?:{name}|{string}|{digits})"
    constants = rf"{constant}(?:\s*+,\s*+{constant})*+"
    return re.compile(rf"\s*+([!?]?)\s*+({name})\s*+(?:\(\s*+({constants})?\s*+\)\s*+)?"), re.compile(constant)


def parse_database(source: SourceFile) -> Database:
    lines, literals = source.strip_comments().split("\n"), []
    literal_pattern, constant_pattern = _compile_patterns()
    is_in_braces = False
    for index, line in enumerate(lines):
        if not index % 4096:
            check_deadline()
        if not is_in_braces and (match := literal_pattern.fullmatch(line)):
            sign, predicate, constants = match.groups("")
            literals.append((index + 1, sign, predicate, constant_pattern.findall(constants)))
            lines[index] = ""
        elif "{" in line or "}" in line:
            is_in_braces = not line.rstrip().endswith("}")
    if not (rest := "\n".join(lines)).strip():
        return Database(source, literals, [])
    return Database(
        source, literals, get_subtrees(source.parse_tree(rest, "alchemy", "db", DATABASE_HINT, _UNSUPPORTED))
    )


@pause_gc()
def read_database(source: SourceFile) -> tuple[list[DatabaseLiteral], list[tuple[str, list[str]]]]:
    """Return the literals of a `.db` file, unchecked, and each type that it declares with its constants."""
    database = parse_database(source)
    literals = [
        (sign, predicate, tuple([term.strip('"') for term in terms]), database.get_position(line))
        for line, sign, predicate, terms in database.literals
    ]
    types = ([token.strip('"') for token in get_tokens(tree)] for tree in database.types)
    return literals, [(name, constants) for name, *constants in types]
