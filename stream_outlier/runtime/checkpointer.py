"""Decides what goes into the state folder, and when."""

import time
from functools import partial

from stream_outlier.runtime.backpressure import Backpressure
from stream_outlier.runtime.engine import Engine
from stream_outlier.runtime.job import checkpoint_seconds
from stream_outlier.runtime.persistence.journal import Entry
from stream_outlier.runtime.persistence.store import Store

_MOST_QUIET_TICKS = 3_600


class Checkpointer:
    def __init__(self, store: Store, engine: Engine, room: Backpressure) -> None:
        self.store = store
        self._engine = engine
        self._room = room
        self._every = checkpoint_seconds(engine.pipeline.config)
        self._quiet_ticks: list[int] = []
        self._unsaved = False
        self._saved_at = time.monotonic()

    def journal(self, entry: Entry, *, sync: bool = False) -> None:
        self._journal_quiet_ticks()
        self._room.retry(partial(self.store.append, entry, sync=sync))
        self._unsaved = True

    def journal_later(self, tick: int) -> None:
        """A tick that gave nothing waits for something else, so that an idle run writes nothing."""
        self._quiet_ticks.append(tick)

    def save_if_due(self) -> None:
        due = self._unsaved and time.monotonic() - self._saved_at >= self._every
        idle = len(self._quiet_ticks) >= _MOST_QUIET_TICKS
        if (due or idle or self.store.journal_is_long) and not self.store.saving:
            self.save(background=True)

    def save(self, *, background: bool = False) -> None:
        self._journal_quiet_ticks()  # The checkpoint before this one must lead to the same state.
        save = self.store.save_in_background if background else self.store.save
        self._room.retry(lambda: save(self._engine.snapshot(lend=True)))
        # A sink that is still delivering has news for the next checkpoint, even without input.
        self._unsaved = any(sink.pending for sink in self._engine.fanout.sinks.values())
        self._saved_at = time.monotonic()

    def _journal_quiet_ticks(self) -> None:
        for tick in self._quiet_ticks:
            self._room.retry(partial(self.store.append, tick, sync=False))
        self._quiet_ticks.clear()
