"""Ties the life of a child process to that of its parent."""

import os
import signal
import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.5


def wait_for_parent(parent_pid: int) -> None:
    """Block until the direct parent `parent_pid` has ended, which on POSIX gives this process another parent."""
    while os.getppid() == parent_pid:
        time.sleep(_POLL_SECONDS)


def exit_after(wait: Callable[[], object]) -> None:
    """Start a thread that ends this process when the blocking call `wait` returns."""

    def wait_and_exit() -> None:
        wait()
        os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()


def initialize_worker(wait_for_owner: Callable[[], object]) -> None:
    """Ignore SIGINT, which the owning process handles, and exit when `wait_for_owner` returns."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_after(wait_for_owner)
