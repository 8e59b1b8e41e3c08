"""Atomic writing of files, and the checks of an output path."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from fomaxent.core.errors import InputError
from fomaxent.core.files import PathLike

_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise InputError if `path` is a directory, has no parent directory, or is one of `inputs`. Call it before long
    work.
    """
    target = Path(path)
    if os.path.isdir(target) or not os.path.isdir(target.parent):
        reason = "it is a directory" if os.path.isdir(target) else f"there is no directory {target.parent}"
        raise InputError(f"cannot write {path}: {reason}")
    for source in inputs:
        if source is not None and os.path.isfile(target) and os.path.exists(source) and target.samefile(source):
            raise InputError(f"writing {path} would overwrite an input", fix="give the output another name")
    # Renaming over a file ignores its permissions, and `os.access` grants the superuser everything.
    if os.path.isfile(target) and not (os.access(target, os.W_OK) and target.stat().st_mode & _WRITE_BITS):
        raise InputError(f"cannot write {path}: the file is read-only", fix="make it writable, or give another name")


def write_file(path: PathLike, content: str | bytes | Iterator[str]) -> None:
    """Replace the file at `path` atomically, so that an interruption leaves the old one."""
    check_output(path)
    parts = [content] if isinstance(content, str | bytes) else content

    def write_parts(file: PathLike) -> None:
        with open(file, "wb") as stream:
            stream.writelines(part.encode() if isinstance(part, str) else part for part in parts)

    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device cannot be replaced
            write_parts(path)
            return
        target = Path(path).resolve()
        temporary_path = target.with_name(f".fomaxent-{os.urandom(6).hex()}.tmp")
        try:
            write_parts(temporary_path)
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
