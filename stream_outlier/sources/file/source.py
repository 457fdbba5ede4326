"""Reads files from where the last run stopped, and goes on as they grow."""

import contextlib
import dataclasses
import logging
import resource
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats.base import FormatOptions
from stream_outlier.sources.base import Source, SourceBatch
from stream_outlier.sources.file.rotation import RotationTracker
from stream_outlier.sources.file.tail import FileStamp, Tail, stamp
from stream_outlier.sources.finite_files import UNREADABLE, cannot_read
from stream_outlier.sources.patterns import Pattern, name_of
from stream_outlier.sources.positions import Positions

log = logging.getLogger(__name__)

_SHORTEST_PAUSE = 0.001
_SWEEP_SECONDS = 0.1
_LISTING_SECONDS = 0.25
_BUSY_SECONDS = 10.0
_BACKLOG_BYTES = 1 << 24


class _PeriodicTask:
    """A task that is due at an interval, or less often if it would take over 0.3% of the time."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self.due_at = 0.0

    def done(self, started: float) -> None:
        now = time.monotonic()
        self.due_at = now + min(max((now - started) * 300, self._interval), 8 * self._interval)


class FileTailSource(Source):
    """Tails files by polling, which works on every file system. Quiet ones are polled less."""

    def __init__(
        self,
        patterns: Sequence[Path],
        format: FormatOptions | None,
        encoding: str,
        positions: Positions,
        *,
        follow: bool,
    ) -> None:
        _allow_many_open_files()
        self._description = ", ".join(map(str, patterns))
        self._format = format
        self._follow = follow
        self._tracker = RotationTracker(
            list(map(Pattern, patterns)), encoding, positions, self._unreadable
        )
        self._queue: deque[tuple[Tail, FileStamp]] = deque()
        """The files that have changed, oldest first, each with how far to read it this round."""
        self._busy: list[Tail] = []
        self._sweep = _PeriodicTask(_SWEEP_SECONDS)
        self._listing = _PeriodicTask(_LISTING_SECONDS)
        self._backlog = follow
        self._last_input = 0.0
        self._problems: dict[str, str] = {}

    def read(self, timeout: float) -> SourceBatch:
        deadline = time.monotonic() + timeout
        while (batch := self._next()) is None:
            now = time.monotonic()
            if not self._follow:
                return self._finish()
            if self._backlog or now >= deadline:
                self._backlog = False
                return SourceBatch()
            pause = max((now - self._last_input) / 10, _SHORTEST_PAUSE)
            time.sleep(max(min(pause, self._sweep.due_at - now, deadline - now), 0))
        return dataclasses.replace(batch, backlog=self._backlog, finite=not self._follow)

    def close(self) -> None:
        for tail in self._tracker.tails:
            tail.detach()

    def _next(self) -> SourceBatch | None:
        while True:
            if time.monotonic() >= self._listing.due_at and (changes := self._refresh()).positions:
                return changes
            if not self._queue:
                self._plan_round()
            if not self._queue:
                return None
            if batch := self._read_first():
                return batch

    def _refresh(self) -> SourceBatch:
        started = time.monotonic()
        try:
            changes = self._tracker.refresh()
        except OSError as error:
            self._unreadable(str(error.filename or self._description), error)
            changes = self._tracker.changes
        self._listing.done(started)
        if changes.positions or self._queue:
            self._queue.clear()
            self._sweep.due_at = 0.0
        up = any(tail.file for tail in self._tracker.tails)
        if self.up and not up:
            log.info("waiting for %s to appear", self._description)
        self.up = up
        return changes

    def _plan_round(self) -> None:
        started = time.monotonic()
        sweeping = started >= self._sweep.due_at
        changed = [
            (tail, status)
            for tail in (self._tracker.tails if sweeping else self._busy)
            if tail.file and stamp(status := tail.file.status()) != tail.exhausted
        ]
        self._queue.extend(self._tracker.in_order(changed))
        if sum(size - tail.offset for tail, (_, size, _) in self._queue) > _BACKLOG_BYTES:
            self._backlog = self._follow
        if sweeping:
            tails = self._tracker.tails
            self._busy = [tail for tail in tails if started - tail.active_at < _BUSY_SECONDS]
            self._sweep.done(started)

    def _read_first(self) -> SourceBatch | None:
        self.schedule.pick(self._queue, lambda queued: name_of(queued[0].origin))
        tail, goal = self._queue[0]
        file = tail.file
        assert file
        try:
            if tail.note_head():  # It was empty, so a whole generation may have passed unnoticed.
                self._listing.due_at = 0.0
                return None
            batch = tail.read(self._format)
        except (*UNREADABLE, StreamOutlierError) as error:
            self._unreadable(file.path, error)
            batch = None
        if not tail.file:  # Truncated. Its copy, if there is one, comes before anything newer.
            self._listing.due_at = 0.0
            return None
        if batch is None or (not file.compressed and tail.offset >= goal[1]):
            tail.exhausted = goal
            self._queue.popleft()
        if batch:
            self._last_input = time.monotonic()
        # Saving the stamp spares the next run from decompressing the file to find its end.
        return batch or (SourceBatch(positions=tail.position()) if file.compressed else None)

    def _finish(self) -> SourceBatch:
        for tail in self._tracker.tails:
            if tail.lines.unfinished:
                return tail.flush()
        self.ended = True
        changes = SourceBatch()
        for tail in [tail for tail in self._tracker.tails if not tail.file]:
            self._tracker.forget(tail, changes)
        return changes

    def _unreadable(self, path: str, error: Exception) -> None:
        problem = error if isinstance(error, StreamOutlierError) else cannot_read(path, error)
        if not self._follow:
            raise problem from None
        if self._problems.get(path) != str(problem):
            self._problems[path] = str(problem)
            log.warning("%s; trying again when it changes", problem)


def _allow_many_open_files() -> None:
    """Raise the limit on open files. Each is held open, so that its lines outlast a deletion."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
