"""Standard streams that may be closed, full, or a pipe with no reader."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from fomaxent.cli.watchdog import disarm_watchdog
from fomaxent.core.errors import InputError


class StandardOutputError(InputError):
    def __init__(self, reason: str | None) -> None:
        super().__init__(f"cannot write to standard output: {reason}")


class _GuardedStream:
    """A proxy for `stream`. After an `OSError` it discards further output and calls `on_error`."""

    def __init__(self, stream: TextIO, on_write: Callable[[], None], on_error: Callable[[OSError], None]) -> None:
        self._stream, self._on_write, self._on_error = stream, on_write, on_error

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._on_write()
        with self._handle_errors():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._handle_errors():
            self._stream.flush()

    @contextmanager
    def _handle_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with suppress(OSError), open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), self._stream.fileno())  # or the flush at exit would fail again
            self._on_error(error)


def _raise_output_error(error: OSError) -> None:
    raise error if isinstance(error, BrokenPipeError) else StandardOutputError(error.strerror)


def _reject_closed_output() -> None:
    raise StandardOutputError("it is closed")


@contextmanager
def guard_streams() -> Iterator[None]:
    """A failed write to stdout raises `StandardOutputError` or `BrokenPipeError`; one to stderr is ignored."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal's encoding lacks
    on_write = disarm_watchdog if sys.stdout else _reject_closed_output
    stdout = _GuardedStream(sys.stdout or io.StringIO(), on_write, _raise_output_error)
    stderr = _GuardedStream(sys.stderr or io.StringIO(), lambda: None, lambda _: None)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield
