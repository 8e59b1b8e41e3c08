"""The sampler's progress, in the log and as a line on a terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_DELAY_SECONDS = 2.0

_logger = logging.getLogger(__name__)
tqdm.monitor_interval = 0  # its monitor thread would make a later fork unsafe


@contextmanager
def open_progress(task: str) -> Iterator[Callable[[str], None]]:
    """Yield the function that reports the state of `task`. The line is cleared at the end."""
    with tqdm(
        desc=f"sampling, {task}",
        bar_format="{desc} [{elapsed}{postfix}]",
        delay=_DELAY_SECONDS,
        leave=False,
        miniters=0,
        mininterval=0,
        disable=True if sys.stderr is None else None,  # None shows the line only on a terminal
    ) as line:

        def show_progress(state: str) -> None:
            _logger.info("sampling, %s: %s", task, state)
            line.set_postfix_str(state, refresh=False)
            line.update()

        yield show_progress
