"""Reads the files of one observed world."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fomaxent.core.errors import InputError
from fomaxent.core.files import get_extension, read_text
from fomaxent.io.database import DatabaseLiteral, read_database
from fomaxent.io.source import SourceFile

_FACT_EXTENSIONS = (".db", ".csv", ".tsv", ".xlsx", ".parquet")


@dataclass
class WorldData:
    """The contents of one world's files: `.db` literals and the constants of their types, and the paths of tables."""

    path: str
    literals: list[DatabaseLiteral] = field(default_factory=list)
    constants: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    tables: list[str] = field(default_factory=list)

    @classmethod
    def from_path(cls, path: Any) -> WorldData:
        """Read a file, or the files of a directory."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"a world is the path of a file or a directory, not a {type(path).__name__}")
        data = cls(str(path))
        for file in sorted(map(str, Path(path).iterdir())) if os.path.isdir(path) else [data.path]:
            if get_extension(file) == ".db":
                literals, constants = read_database(SourceFile(read_text(file), file))
                data.literals += literals
                for sort, names in constants:
                    data.constants[sort] += names
            elif file == data.path or (get_extension(file) in _FACT_EXTENSIONS and Path(file).name[0] not in ".~"):
                data.tables.append(file)
        if not data.literals and not data.tables:
            raise InputError(f"{path} states no fact")
        return data
