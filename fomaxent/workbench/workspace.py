"""The documents that the workbench may open and save: those of one directory, and the bundled ones."""

import gzip
import hashlib
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fomaxent import InputError, io
from fomaxent.core.files import get_extension, read_text, resolve_inside
from fomaxent.core.output_files import write_file

WORKSPACE = "workspace"
BASE_EXTENSIONS = (".kb", *io.EXTENSIONS, *io.NETWORK_EXTENSIONS)
EVIDENCE_EXTENSIONS = (".db", ".evid", ".csv", ".tsv", ".xlsx", ".parquet")
MAX_DOCUMENT_CHARACTERS = 8_000_000
MAX_SCANNED_FILES = 20_000
_LEARNING_EXAMPLES = ("friends/", "spam/", "zoo/")  # templates for `learn`, which have no answers
_BUNDLED = Path(__file__).with_name("bundled")  # symbolic links in a checkout, and copies in a wheel


class VersionConflictError(InputError):
    """The file on disk has the digest `version`, which is not the one that the editor loaded."""

    def __init__(self, message: str, version: str | None) -> None:
        super().__init__(message)
        self.version = version


class Workspace:
    """A document is a `source`, which names one of `directories`, and a `path` relative to that directory."""

    def __init__(self, directory: Path, initial_path: str | None = None) -> None:
        self.initial_path = initial_path
        self.directories = {WORKSPACE: directory.resolve()}
        self.directories |= {name: (_BUNDLED / name).resolve() for name in ("examples", "literature")}

    def resolve_path(self, source: str, path: str) -> Path:
        if source not in self.directories or not path.isprintable():
            raise InputError(f"there is no file {path!r} in {source!r}")
        resolve_inside(self.directories[source], file := self.directories[source] / path)
        return file

    def _resolve_document(self, source: str, path: str) -> Path:
        file = self.resolve_path(source, path)
        if get_extension(path) not in BASE_EXTENSIONS and path != self.initial_path:
            raise InputError(f"{path} is not a base", fix=f"use one of the extensions {', '.join(BASE_EXTENSIONS)}")
        return file

    def describe_contents(self) -> dict[str, Any]:
        paths = {name: list(islice(_iter_paths(root), MAX_SCANNED_FILES)) for name, root in self.directories.items()}
        bases = {name: [path for path in paths[name] if get_extension(path) in BASE_EXTENSIONS] for name in paths}
        bases["examples"] = [path for path in bases["examples"] if not path.startswith(_LEARNING_EXAMPLES)]
        evidence = [path for path in paths[WORKSPACE] if get_extension(path) in EVIDENCE_EXTENSIONS]
        directory_name = str(self.directories[WORKSPACE])
        return {"directory": directory_name, "initial": self.initial_path, "bases": bases, "evidence": evidence}

    def read_document(self, source: str, path: str) -> dict[str, Any]:
        file = self._resolve_document(source, path)
        version = _compute_version(file)  # first, so that a change during the read is a conflict at the next save
        text = read_text(file)
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            message = f"{path} has {len(text):,} characters, over the editor's limit of {MAX_DOCUMENT_CHARACTERS:,}"
            raise InputError(message, fix="use `fomaxent query` or `fomaxent marginals`")
        return {"text": text, "version": version}

    def write_document(self, path: str, text: str, version: str | None) -> str | None:
        """Write `text` if the file has the digest `version` or does not exist. Return the new digest."""
        file = self._resolve_document(WORKSPACE, path)
        if (current := _compute_version(file)) not in (version, None):
            raise VersionConflictError(f"{path} {'has changed on disk' if version else 'already exists'}", current)
        data = gzip.compress(text.encode()) if path.lower().endswith(".gz") else text.encode()
        write_file(file, data)
        return hashlib.sha256(data).hexdigest()


def _compute_version(file: Path) -> str | None:
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def _iter_paths(directory: Path) -> Iterator[str]:
    """Yield the relative paths of the files below `directory`, except hidden ones."""
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        prefix = Path(parent).relative_to(directory)
        yield from ((prefix / name).as_posix() for name in sorted(names) if not name.startswith("."))
