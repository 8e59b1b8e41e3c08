"""Enforcing the command's time limit in code that does not call `check_deadline`.

A thread raises `DeadlineExceededError` in the main thread, which preserves the answers computed so far. That cannot
interrupt a native call, so under --timeout the command also runs in a child process, which its parent can kill.
"""

import _thread
import contextvars
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from fomaxent.core.child_process import exit_after, wait_for_parent
from fomaxent.core.deadline import DeadlineExceededError, check_deadline, get_seconds_to_deadline
from fomaxent.core.errors import IntractableError

_POLL_SECONDS = 0.1
_RAISE_DELAY = 1.0  # seconds from the deadline to the asynchronous exception
_KILL_DELAY = 1.5  # seconds from the deadline, or from Ctrl-C, to SIGKILL

_disarmed = threading.Event()
_supervisor_pipes: list[int] = []  # in the child process, the write end of the pipe that the supervisor reads


def disarm_watchdog() -> None:
    """Call when the result is ready: the time limit does not apply to printing or plotting it."""
    _disarmed.set()
    while _supervisor_pipes:
        os.write(_supervisor_pipes.pop(), b".")


@contextmanager
def enforce_deadline() -> Iterator[None]:
    """Raise `DeadlineExceededError` in the block soon after the deadline, and again whenever that is suppressed.

    If a native call keeps the main thread from handling Ctrl-C for `_KILL_DELAY`, the process exits with status 130.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    context, expired, handled = contextvars.copy_context(), threading.Event(), threading.Event()
    reader, writer = os.pipe()  # receives each signal's number at once, even during a native call
    os.set_blocking(reader, False)
    os.set_blocking(writer, False)

    def watch_deadline() -> None:
        while not _disarmed.wait(_POLL_SECONDS):
            if context.run(get_seconds_to_deadline) < -_RAISE_DELAY:
                expired.set()
                _thread.interrupt_main()
                continue
            with suppress(BlockingIOError):
                if signal.SIGINT in os.read(reader, 64) and not handled.wait(_KILL_DELAY):
                    print("interrupted", file=sys.stderr, flush=True)
                    os._exit(130)

    def handle_interrupt(number: int, frame: FrameType | None) -> None:
        handled.set()
        if not expired.is_set():
            if callable(previous_handler):
                previous_handler(number, frame)
        elif not _disarmed.is_set():
            check_deadline()

    _disarmed.clear()
    previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
    previous_writer = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    thread = threading.Thread(target=watch_deadline, daemon=True)
    thread.start()
    try:
        yield
    finally:
        disarm_watchdog()
        thread.join()
        signal.signal(signal.SIGINT, previous_handler)
        signal.set_wakeup_fd(previous_writer)
        os.close(reader)
        os.close(writer)


def fork_supervised_child(timeout: float) -> int | None:
    """Fork. Returns None in the child, which runs the command, and the child's exit status in the parent.

    Raises `DeadlineExceededError` in the parent if the child had to be killed. Without `os.fork`, returns None.
    """
    if not hasattr(os, "fork"):
        return None

    kill_time, parent = time.monotonic() + timeout + _KILL_DELAY, os.getpid()
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.close(reader)
        _supervisor_pipes.append(writer)
        exit_after(lambda: wait_for_parent(parent))
        return None
    os.close(writer)
    try:
        while not select.select([reader], [], [], _POLL_SECONDS)[0]:
            if time.monotonic() > kill_time:
                raise DeadlineExceededError
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except (DeadlineExceededError, KeyboardInterrupt) as error:
        # A terminal sends SIGINT to the child too, which then cleans up and reports it.
        has_stopped = isinstance(error, KeyboardInterrupt) and select.select([reader], [], [], _KILL_DELAY / 2)[0]
        if not has_stopped:
            os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        if has_stopped:
            return 130
        raise
    if status == -signal.SIGKILL:
        raise IntractableError("the process was killed by SIGKILL, perhaps for lack of memory")
    return status if status >= 0 else 128 - status
