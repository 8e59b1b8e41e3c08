"""Markov logic in the dialects of Alchemy, Forclift, pracmln and Tuffy, with `.db` evidence."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from fomaxent.io import dialects
from fomaxent.io.alchemy_evidence import EvidenceReader
from fomaxent.io.alchemy_program import PROGRAM_HINT, ProgramReader
from fomaxent.io.database import parse_database
from fomaxent.io.source import SourceFile, Tree, get_subtrees
from fomaxent.language.garbage_collection import pause_gc
from fomaxent.language.syntax import Statement

_UNSUPPORTED = (
    (r"^\s*#\s*include", "#include lines"),
    (r"^\s*#[A-Za-z]+\b|^\s*@", "directives (# and @)"),
    (r"\w\?\s*[,)]", "arguments marked ?, which have at most one value,"),
    (r"(^|[\s(])\*[^\W\d]", "* templates, which stand for both signs of an atom,"),
    (r"^\s*[\w-]+(\s+|\s*=\s*)(?!v\b)[^\W\d][\w-]*\([^()]*\)\s*$|\w\(([^()]*,)?\s*[\w-]+\(", "functions"),
    (r",\s*\w+\s+in\s+\w", "subdomains"),
    (r"\)\s*\*\s*[-(\w]", "hybrid formulas"),
    (r"^\s*[-+]?[\d.]*:[-+]?[\d.]", "utilities"),
    (r"(?<![=-])>|<(?!=>|->)|\w\s*[+*/%]\s*\w", "arithmetic, order comparisons and the reversed arrow <="),
    (r"^\s*[-+]?[\d.]+\s.*\.\s*$", "formulas with both a weight and a full stop"),
)


def parse_program(source: SourceFile) -> Tree:
    return source.parse_tree(source.strip_comments(), "alchemy", "mln", PROGRAM_HINT, _UNSUPPORTED)


@pause_gc()
def read_alchemy(
    source: SourceFile,
    evidence: Sequence[SourceFile],
    open_world: Collection[str],
    sizes: Mapping[str | None, object],
    queries: Iterable[str] = (),
    dialect: str | None = None,
    closed_world: Collection[str] = (),
) -> list[Statement]:
    """`sizes` are those that the caller will give to types; a type with no constants needs one."""
    tree, databases = parse_program(source), list(map(parse_database, evidence))
    types = [line for database in databases for line in database.types]
    reader = ProgramReader(source, dialects.infer_dialects(source, tree, types, dialect), sizes)
    rules = [line for line in get_subtrees(tree) if not reader.read_declaration(line)]
    # Templates and existential quantifiers expand over every constant, so those are collected first.
    for line in rules:
        reader.collect_constants(line)
    literals = EvidenceReader(reader)
    facts = [fact for database in databases for fact in literals.read_database(database)]
    reader.reserve_names()
    body = [statement for line in reader.declarations for statement in reader.translate_declaration(line)]
    body += [statement for line in rules for statement in reader.read_rule(line)]
    default_closed = literals.select_default_closed(open_world, closed_world, queries)
    closures = literals.build_closures({*default_closed, *closed_world, *(reader.starred - set(open_world))})
    return [*reader.types.build_domains(), *literals.declare_predicates(default_closed), *body, *facts, *closures]
