"""Run independent calls on all of this machine's cores, or on a Dask cluster."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from fomaxent.core.child_process import initialize_worker, wait_for_parent
from fomaxent.core.cluster import ClusterExecutor, connect_cluster
from fomaxent.core.deadline import check_deadline, get_remaining_seconds, limit_time
from fomaxent.core.errors import IntractableError
from fomaxent.core.options import Options

_START_SECONDS = 1.0  # workers take about half of this to start, so they are not started for less work
_SEND_SECONDS = 0.02  # a shorter call is not worth sending
_POLL_SECONDS = 0.05
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_NESTED: ContextVar[bool] = ContextVar("nested", default=False)


def _run_call[T](function: Callable[..., T], seconds: float, arguments: tuple[Any, ...]) -> T:
    """Run one call in any process, with a timeout of `seconds` and with nested parallelism disabled."""
    with _NESTED.set(True), limit_time(seconds):
        check_deadline()
        return function(*arguments)


def _block_sigint() -> None:
    """Workers inherit this thread's blocked signals, so Ctrl-C cannot reach one that has yet to ignore it."""
    if os.name == "posix":
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # first, because starting it unblocks the signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _warm_up(function: Callable[..., Any]) -> None:
    """Do nothing: unpickling `function` in the worker imports its modules."""


def _stop_workers(workers: Any, earlier_threads: set[threading.Thread]) -> None:
    workers.shutdown(kill_workers=True)
    # The queue's thread releases its semaphore as it ends. If the program exits first, loky warns of a leak.
    for thread in set(threading.enumerate()) - earlier_threads:
        if thread.name == "QueueFeederThread":
            thread.join(_START_SECONDS)


def _submit_call[T](workers: Executor, function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Submit a call. If the executor is broken, return a failed future, so that the caller's thread raises."""
    try:
        return workers.submit(function, *arguments)
    except BrokenExecutor as error:
        future: Future[T] = Future()
        future.set_exception(error)
        return future


def _wait_for_result[T](future: Future[T], workers: Executor | None) -> T:
    cluster = workers if isinstance(workers, ClusterExecutor) else None
    while not future.done():
        check_deadline()
        if cluster:
            cluster.check_health()
        with suppress(TimeoutError, CancelledError):
            future.exception(_POLL_SECONDS)
    try:
        with cluster.translate_errors() if cluster else nullcontext():
            return future.result()
    except (BrokenExecutor, CancelledError) as error:
        raise IntractableError("a worker process was lost, perhaps for lack of memory") from error


class LazyPool:
    """A process pool over a `concurrent.futures` executor, which starts workers only after enough serial work.

    Functions and arguments must pickle. Local workers come from loky, which does not run the user's script again, so a
    script needs no `__main__` guard.
    """

    def __init__(self, stack: ExitStack, workers: Executor | None = None) -> None:
        self._stack = stack
        self._workers = workers
        self._warm_up_future: Future[None] | None = None  # done when a local worker has made its imports
        self._start_delay = _START_SECONDS
        self._finished = threading.Event()  # the call in this process is over
        self._starter_lock = threading.Lock()

    def map[T](self, function: Callable[..., T], *iterables: Iterable[Any]) -> Iterator[T]:
        """Yield the results in order, within the caller's deadline. A call's exception is raised here."""
        calls = deque(zip(*iterables, strict=True))
        if _NESTED.get() or (len(calls) == 1 and self._workers is None):
            yield from (function(*call) for call in calls)
            return
        futures: deque[Future[T]] = deque()
        deadline = time.monotonic() + get_remaining_seconds()

        def submit_pending() -> None:
            if self._workers is not None and (self._warm_up_future is None or self._warm_up_future.done()):
                for call in calls:
                    futures.append(_submit_call(self._workers, _run_call, function, deadline - time.monotonic(), call))
                calls.clear()

        def start_after_delay() -> None:
            """Start workers from a thread while a call runs in this process, so that a long call blocks no others."""
            with self._starter_lock:
                if not self._finished.wait(max(self._start_delay, _SEND_SECONDS)):
                    self._start_workers(function)
                    while calls and self._workers is not None and not self._finished.wait(_POLL_SECONDS):
                        submit_pending()

        submit_pending()
        while calls:
            call, start = calls.popleft(), time.monotonic()
            self._finished.clear()
            starter = threading.Thread(target=start_after_delay if calls else None)
            starter.start()
            try:
                result = _run_call(function, deadline - start, call)
            finally:
                self._finished.set()
                starter.join()
            self._start_delay -= time.monotonic() - start
            yield result
            submit_pending()
        while futures:
            yield _wait_for_result(futures.popleft(), self._workers)

    def stop_starter(self) -> None:
        """Wait for the starter thread, which cannot be joined again once Ctrl-C has interrupted a join."""
        self._finished.set()
        with self._starter_lock:
            pass

    def _start_workers(self, function: Callable[..., Any]) -> None:
        if self._workers is None:
            import loky

            if (cores := loky.cpu_count()) > 1:
                _block_sigint()
                wait = partial(wait_for_parent, os.getpid())
                workers = loky.ProcessPoolExecutor(initializer=initialize_worker, initargs=(wait,), env=_ONE_THREAD)
                self._stack.callback(_stop_workers, workers, set(threading.enumerate()))
                self._workers = workers
                self._warm_up_future, *_ = [_submit_call(workers, _warm_up, function) for _ in range(cores)]


@contextmanager
def open_pool(options: Options) -> Iterator[LazyPool]:
    """Yield a pool on `options.scheduler`, or on this machine. Local workers are stopped on any exit."""
    with ExitStack() as stack:
        pool = LazyPool(
            stack, connect_cluster(options.scheduler, stack) if options.scheduler and not _NESTED.get() else None
        )
        try:
            yield pool
        finally:
            pool.stop_starter()
