"""Back-pressure: a run stops reading while a disk, or a sink's queue, is full."""

import logging
import time
from collections.abc import Callable

from stream_outlier.clients.log_throttle import LogThrottle
from stream_outlier.errors import BackpressureError
from stream_outlier.sinks.base import NO_ROOM

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25


class Backpressure:
    """Retries a write that found no room, while the run may wait. Otherwise the run fails."""

    def __init__(self, may_wait: Callable[[], bool] = lambda: False) -> None:
        self._may_wait = may_wait
        self._throttle = LogThrottle()

    def retry(self, write: Callable[[], None], retry: Callable[[], None] | None = None) -> None:
        """Call `write` until it succeeds. Later attempts call `retry`, if it is given."""
        while True:
            try:
                return write()
            except BackpressureError as error:
                self._wait(str(error))
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
                self._wait(f"cannot write {error.filename}: {error.strerror}")
            write = retry or write

    def _wait(self, problem: str) -> None:
        if not self._may_wait():
            raise BackpressureError(problem)
        if self._throttle.allows():
            log.error("%s; paused until there is room", problem)
        time.sleep(_RETRY_SECONDS)
