"""The main loop of a worker process: it receives requests on a pipe, and sends JSON messages back."""

import json
import logging
import multiprocessing
import time
from multiprocessing.connection import Connection
from threading import Lock, RLock

from tqdm import tqdm

import fomaxent
from fomaxent.core.child_process import initialize_worker
from fomaxent.workbench.tasks import TASKS, CachedBase, Message, TaskRequest, encode_error

DONE = ""  # ends the messages of a request
_PROGRESS_SECONDS = 0.25  # the minimum time between progress messages


class _MessageSender(logging.Handler):
    """Sends results, and the library's log records as progress messages."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection, self._send_lock, self._last_progress = connection, Lock(), 0.0

    def send_message(self, message: Message | None) -> None:
        # JSON has no infinity or NaN, so they become strings.
        text = DONE if message is None else json.dumps(json.loads(json.dumps(message), parse_constant=str))
        with self._send_lock:
            self._connection.send(text)

    def emit(self, record: logging.LogRecord) -> None:
        if time.monotonic() - self._last_progress > _PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            self.send_message({"type": "progress", "text": record.getMessage()})


def run_worker(connection: Connection, memory: float) -> None:
    server = multiprocessing.parent_process()  # not the direct parent, which is a fork server
    assert server is not None
    initialize_worker(server.join)
    tqdm.set_lock(RLock())  # its default is a semaphore, which a killed process would leak
    sender, library_logger = _MessageSender(connection), logging.getLogger("fomaxent")
    library_logger.addHandler(sender)
    library_logger.setLevel(logging.INFO)
    cached = None
    while True:
        try:
            request: TaskRequest = connection.recv()
        except EOFError:
            return
        try:
            if cached is None or not cached.is_valid_for(request.source):
                cached = None  # releases the old model first
                cached = CachedBase(request.source, memory)
            with fomaxent.restrict_reads(request.source.directory):
                for message in TASKS[request.task](cached, request):
                    sender.send_message(message)
        except fomaxent.FomaxentError as error:
            sender.send_message(encode_error(error, request.source.file))
        sender.send_message(None)
