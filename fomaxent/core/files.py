"""Size-limited reading of text files, within a directory if reads are restricted."""

import codecs
import errno
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fomaxent.core.errors import InputError, Position

type PathLike = str | os.PathLike[str]

MAX_FILE_MEGABYTES = 100
STANDARD_INPUT = "<stdin>"  # the path that stands for it
_READ_RESTRICTION: ContextVar[tuple[Path, set[Path]] | None] = ContextVar("read_restriction", default=None)


@dataclass(frozen=True)
class InMemoryFile:
    """A path whose content is `text`, whatever is on disk."""

    path: str
    text: str

    def __fspath__(self) -> str:
        return self.path

    __str__ = __fspath__


@contextmanager
def restrict_reads(directory: PathLike) -> Iterator[set[Path]]:
    """In this block, a base or table outside `directory` is an InputError. Yield the set of the paths that are read."""
    paths: set[Path] = set()
    with _READ_RESTRICTION.set((Path(directory).resolve(), paths)):
        yield paths


def resolve_inside(directory: Path, path: PathLike) -> Path:
    """Return `path` without symbolic links. Raise InputError if it is outside `directory`, or is a special file."""
    resolved = Path(os.path.realpath(path))
    if not resolved.is_relative_to(directory):
        raise InputError(f"{path} is outside the directory {directory}", fix="copy the file into that directory")
    if os.path.exists(resolved) and not os.path.isfile(resolved):
        raise InputError(f"{path} is not a regular file")
    return resolved


def check_readable(path: PathLike) -> None:
    """Enforce `restrict_reads`. Every reader calls this before it opens `path`."""
    if restriction := _READ_RESTRICTION.get():
        directory, paths = restriction
        paths.add(resolve_inside(directory, path))


def _open_binary(path: PathLike) -> AbstractContextManager[IO[bytes] | gzip.GzipFile]:
    if isinstance(path, InMemoryFile):
        return io.BytesIO(path.text.encode(errors="surrogatepass"))
    check_readable(path)
    if path == STANDARD_INPUT:
        if sys.stdin is None:
            raise OSError(errno.EBADF, "it is closed")
        return nullcontext(sys.stdin.buffer)
    return gzip.open(path) if str(path).lower().endswith(".gz") else open(path, "rb")


def get_extension(path: PathLike) -> str:
    """Return the extension of `path` in lower case, ignoring a final `.gz`."""
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def read_text(path: PathLike) -> str:
    """The text of a UTF-8 file, which may be gzipped, without its BOM and with every kind of line end as `\\n`."""
    return "".join(iter_text(path))


def iter_text(path: PathLike, encoding: str | None = None, max_megabytes: int | None = None) -> Iterator[str]:
    """Yield the text of `path` in blocks, as `read_text` gives it. `max_megabytes` limits the decompressed size."""
    limit, line = max_megabytes or MAX_FILE_MEGABYTES, 1
    try:
        codec = io.TextIOWrapper(io.BytesIO(), encoding or "utf-8").encoding  # rejects codecs that give no text
        is_utf8 = codecs.lookup(codec).name == "utf-8"
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig" if is_utf8 else codec)(), True)
    except LookupError:
        raise InputError(f"there is no text encoding {encoding!r}", fix="give one such as cp1252 or utf-16") from None
    try:
        with _open_binary(path) as stream:
            # In blocks, since a pipe has no size and may never end.
            for megabytes, data in enumerate(iter(lambda: stream.read(2**20), b"")):
                if megabytes == limit:
                    raise InputError(f"{path} is over the limit of {limit:,} MB for one file")
                yield (text := decoder.decode(data))
                line += text.count("\n")
            yield decoder.decode(b"", final=True)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    except UnicodeDecodeError as error:
        position = Position(str(path), line + error.object.count(b"\n", 0, error.start))
        fix = 'save it as UTF-8 (in a spreadsheet, "CSV UTF-8"); `learn` and `score` also take --encoding'
        raise InputError(f"the file is not {encoding or 'UTF-8'} text", position, fix) from None
