"""A Dask cluster as an executor, whose failures become the package's errors."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from fomaxent.core.deadline import check_deadline, get_remaining_seconds
from fomaxent.core.errors import InputError, IntractableError
from fomaxent.core.extras import import_extra

_CONNECT_SECONDS = 10.0
_HEALTH_SECONDS = 1.0  # between polls of a Dask cluster
_WORKER_WAIT_SECONDS = 20.0  # for a lost worker to be restarted
_CLOSE_SECONDS = 2.0
_INSTALL_FIX = "install this version of fomaxent on the scheduler and on every worker"


class ClusterExecutor(Executor):
    """A Dask client as an executor. Dask waits indefinitely for lost workers, so `check_health` polls the cluster."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._executor: Executor = client.get_executor(pure=False)
        self._last_poll = self._last_healthy = time.monotonic()

    def submit[T](self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        with self.translate_errors():
            return self._executor.submit(function, *arguments, **keywords)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            message = f"the Dask cluster at {self._address!r} cannot import fomaxent: {error}"
            raise InputError(message, fix=_INSTALL_FIX) from error
        except Exception as error:
            if not isinstance(error, OSError | CancelledError) and not type(error).__module__.startswith("distributed"):
                raise
            check_deadline()
            message = f"the Dask cluster at {self._address!r} lost its scheduler or a worker ({type(error).__name__})"
            raise IntractableError(message, fix="restart the cluster, or omit --scheduler") from error

    def check_versions(self) -> None:
        """The scheduler unpickles the calls too. A nested function is pickled by value, with no import."""

        def get_version() -> str:
            return str(__import__("fomaxent").__version__)

        with self.translate_errors():
            versions = set(self._client.run(get_version, callback_timeout=_get_request_timeout()).values())
            versions.add(self._client.run_on_scheduler(get_version, callback_timeout=_get_request_timeout()))
        if others := versions - {get_version()}:
            message = f"the Dask cluster at {self._address!r} has fomaxent {min(others)}, not {get_version()}"
            raise InputError(message, fix=_INSTALL_FIX)

    def check_health(self) -> None:
        if (now := time.monotonic()) - self._last_poll < _HEALTH_SECONDS:
            return
        with self.translate_errors():
            if self._client.status != "running":
                raise ConnectionError
            if self._client.nthreads(callback_timeout=_get_request_timeout()):
                self._last_healthy = now
        self._last_poll = now
        if now - self._last_healthy > _WORKER_WAIT_SECONDS:
            message = f"the Dask cluster at {self._address!r} has had no workers for {_WORKER_WAIT_SECONDS:g} s"
            raise IntractableError(message, fix="start one: dask worker")


def _get_request_timeout() -> float:
    return max(0.1, min(_CONNECT_SECONDS, get_remaining_seconds()))


def _close_client(client: Any) -> None:
    with suppress(OSError):  # including TimeoutError, if the scheduler is unreachable
        client.close(timeout=_CLOSE_SECONDS)


def connect_cluster(address: str, stack: ExitStack) -> Executor:
    distributed = import_extra("distributed", "dask")
    check_deadline()
    # Dask logs a traceback for each lost connection.
    stack.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL))
    try:
        client = distributed.Client(address, timeout=_get_request_timeout(), set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address!r}: {error}", fix="give its address, such as tcp://HOST:8786"
        ) from error
    stack.callback(_close_client, client)  # closing it cancels the calls that are left
    workers = ClusterExecutor(client, address)
    with workers.translate_errors():
        try:
            client.wait_for_workers(1, timeout=_get_request_timeout())
        except TimeoutError as error:
            raise InputError(f"the Dask cluster at {address!r} has no workers", fix="start one: dask worker") from error
    workers.check_versions()
    return workers
