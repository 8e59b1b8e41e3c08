"""Thread-safe access to python-flint's working precision, which is one global for the whole process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fomaxent.core.deadline import check_deadline

type Ball = Any  # flint's arb

_LOCK = threading.RLock()
_POLL_SECONDS = 0.05  # between deadline checks while another thread holds the lock


@contextmanager
def lock_precision(bits: int) -> Iterator[None]:
    """Set the working precision to `bits`, and block other threads from changing it. `arb` arithmetic needs this."""
    from flint import ctx

    while not _LOCK.acquire(timeout=_POLL_SECONDS):
        check_deadline()
    try:
        with ctx.workprec(bits):
            yield
    finally:
        _LOCK.release()
