"""What a run does when a disk, or a sink's queue, is full."""

import logging
import time
from collections.abc import Callable

from stream_outlier.clients.log_throttle import LogThrottle
from stream_outlier.errors import StreamOutlierError
from stream_outlier.sinks.base import NO_ROOM

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25


class Backpressure:
    """While it may wait, a run reads nothing more until there is room. Otherwise it fails."""

    def __init__(self, may_wait: Callable[[], bool] = lambda: False) -> None:
        self._may_wait = may_wait
        self._throttle = LogThrottle()

    def retry(self, write: Callable[[], None], retry: Callable[[], None] | None = None) -> None:
        """`retry` is for a write that has kept what it could not write."""
        while True:
            try:
                return write()
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
                self._wait(f"cannot write {error.filename}: {error.strerror}")
                write = retry or write

    def _wait(self, problem: str) -> None:
        if not self._may_wait():
            raise StreamOutlierError(problem)
        if self._throttle.allows():
            log.error("%s; paused until there is room", problem)
        time.sleep(_RETRY_SECONDS)
