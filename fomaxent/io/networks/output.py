"""The text of a network file, within the size that the readers accept."""

from collections.abc import Iterable

from fomaxent.core import files
from fomaxent.core.errors import DeclinedError


def join_lines(lines: Iterable[str]) -> str:
    """Return `lines` as one text. Raise `DeclinedError` as soon as it is too large to be read back."""
    kept, size = [], 0
    for line in lines:
        kept.append(f"{line}\n")
        if (size := size + len(line.encode()) + 1) > files.MAX_FILE_MEGABYTES * 2**20:
            message = f"the network's tables take over {files.MAX_FILE_MEGABYTES} MB, the limit of a file"
            raise DeclinedError(message, fix="write .kb")
    return "".join(kept)
