"""Readers and writers of other tools' formats. docs/formats.md specifies how each is read."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from fomaxent.core.errors import InputError
from fomaxent.core.files import PathLike, get_extension, read_text

if TYPE_CHECKING:
    from fomaxent.language.syntax import Statement

EXTENSIONS = (".mln", ".wfomcs", ".rpcl", ".pcl")
NETWORK_EXTENSIONS = (".bif", ".net", ".uai", ".xdsl")
DIALECTS = ("alchemy", "forclift", "pracmln", "tuffy", "wfomc")

# WFOMC's files start with a rule, which has a weight, a connective or a full stop. Alchemy's start with a declaration.
_WFOMC_RULE = re.compile(r"[-+.\d~\\(]|ExactlyOne\s*\[|\w+(\([^()]*\))?\s*([.&|]|<?->)")


def read_file(
    path: PathLike,
    databases: Sequence[PathLike] = (),
    open_world: Collection[str] = (),
    sizes: Mapping[str | None, object] | None = None,
    queries: Iterable[str] = (),
    dialect: str | None = None,
    closed_world: Collection[str] = (),
) -> tuple[Statement, ...]:
    """The statements that a file with one of `EXTENSIONS` stands for.

    `databases` are the `.db` files of an `.mln` file. Its `dialect`, inferred if None, says which predicates
    are closed, unless they are in `open_world` or `closed_world`. `sizes` are the size overrides, and
    `queries` the texts that will be asked, if known; they open their predicates.
    """
    # Importing this package to look at `EXTENSIONS` must cost nothing.
    from fomaxent.io import alchemy, tweety, wfomc
    from fomaxent.io.source import SourceFile

    kind = get_extension(path)
    source = SourceFile(read_text(path), str(path))
    if not source.text.strip():
        raise InputError(f"{path} is empty")
    open_predicates, closed = (
        [names] if isinstance(names, str) else list(names) for names in (open_world, closed_world)
    )
    if dialect is not None and dialect not in DIALECTS:
        raise InputError(f"unknown dialect {dialect!r}", fix=f"use one of {', '.join(DIALECTS)}")
    if dialect is not None and kind != ".mln":
        raise InputError(f"a dialect applies only to an .mln file, not to {path}")
    if kind == ".mln" and not (dialect == "wfomc" if dialect else _is_wfomc(source.text)):
        sources = [SourceFile(read_text(db), str(db)) for db in databases]
        return tuple(alchemy.read_alchemy(source, sources, open_predicates, sizes or {}, queries, dialect, closed))
    if databases or open_predicates or closed:
        raise InputError(f"{path} takes no .db evidence, and no open or closed predicates: its format has none")
    return tuple(
        tweety.read_tweety(source, kind[1:]) if kind.endswith("pcl") else wfomc.read_wfomc(source, kind[1:], queries)
    )


def _is_wfomc(text: str) -> bool:
    code = re.sub(r"(?s)/\*.*?(\*/|\Z)|(//|#)[^\n]*", "", text).lstrip()
    return _WFOMC_RULE.match(code) is not None and re.search(r"=>|\^", code) is None
