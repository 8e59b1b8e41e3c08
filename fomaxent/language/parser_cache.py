"""Loads the LALR parser of a grammar, with its tables cached on disk: loading is ten times faster than building."""

import contextlib
import io
import os
import sys
import zlib
from pathlib import Path
from typing import Any

import lark
from lark import Lark

from fomaxent.core.errors import InputError
from fomaxent.core.output_files import write_file


def load_parser(grammar_path: Path, **options: Any) -> Lark:
    """Return the parser for the file `grammar_path`, with lark's `options`.

    Lark writes its cache in place, and tables differ between runs, so two concurrent first runs could corrupt it. Each
    run therefore writes a temporary file and renames it. The name covers everything that invalidates the cache.
    """
    grammar = grammar_path.read_text(encoding="utf-8")
    # A cache inside the package would outlive `pip uninstall`, and its directory would shadow the next installation.
    cache_root = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    directory, checksum = Path(cache_root, "fomaxent"), zlib.crc32(f"{grammar}{options}".encode())
    tables = directory / f"{grammar_path.stem}.{sys.implementation.cache_tag}-{lark.__version__}-{checksum:08x}.tables"
    # Unpickling a damaged file can raise any exception. The tables are then rebuilt.
    with contextlib.suppress(Exception):
        if _is_private(directory.lstat(), 0o077):
            with tables.open("rb") as stream:
                if _is_private(os.fstat(stream.fileno()), 0):  # the directory may have been replaced since its check
                    return Lark.load(stream)
    parser = Lark(grammar, parser="lalr", **options)
    with contextlib.suppress(OSError, InputError):
        if directory.is_absolute():  # it is relative if the user has no home directory
            directory.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(directory.lstat(), 0o077):
            parser.save(buffer := io.BytesIO())
            write_file(tables, buffer.getvalue())
    return parser


def _is_private(status: os.stat_result, forbidden_mode: int) -> bool:
    """On Windows, the access control list of the user's profile protects the cache."""
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & forbidden_mode)
