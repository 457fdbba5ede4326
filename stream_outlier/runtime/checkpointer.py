"""The checkpointer: what goes into the state folder, and when."""

import time
from functools import partial

from stream_outlier.model.inputs import Tick
from stream_outlier.runtime.backpressure import Backpressure
from stream_outlier.runtime.engine import Engine
from stream_outlier.runtime.job import checkpoint_seconds
from stream_outlier.runtime.persistence.journal import Entry
from stream_outlier.runtime.persistence.store import Store
from stream_outlier.runtime.recovery import Recovery, recover
from stream_outlier.sources.base import SourceBatch

_MOST_BUFFERED_TICKS = 3_600


class Checkpointer:
    """Keeps an engine recoverable, with a write-ahead journal and periodic checkpoints."""

    def __init__(self, store: Store, engine: Engine, backpressure: Backpressure) -> None:
        self._store = store
        self._engine = engine
        self._backpressure = backpressure
        self._every = checkpoint_seconds(engine.config)
        self._buffered_ticks: list[Tick] = []
        self._unsaved = False
        self._saved_at = time.monotonic()

    def recover(self) -> Recovery:
        return recover(self._engine, self._store)

    def begin(self, recovery: Recovery) -> None:
        """Take the run's first checkpoint, after recovery and training."""
        self._engine.mark_input()
        self.save()
        # If the newest checkpoint is damaged, recovery falls back on the one before it. That one
        # must have this config too, and it takes an entry to give it a number of its own.
        if recovery.config_changed:
            self.journal(SourceBatch())
            self.save()

    def journal(self, entry: Entry, *, sync: bool = False) -> None:
        """Append an entry before it is applied.

        Ticks are buffered until `flush` or another entry, so that an idle run writes nothing.
        """
        if isinstance(entry, Tick):
            self._buffered_ticks.append(entry)
        else:
            self.flush()
            self._append(entry, sync=sync)

    def flush(self) -> None:
        """Append the buffered ticks, which must happen before any result of theirs is sent."""
        for tick in self._buffered_ticks:
            self._append(tick, sync=False)
        self._buffered_ticks.clear()

    def retract(self) -> None:
        """Remove the last entry, so that the next run reads its input again."""
        self._store.retract()

    def save_if_due(self) -> None:
        due = self._unsaved and time.monotonic() - self._saved_at >= self._every
        idle = len(self._buffered_ticks) >= _MOST_BUFFERED_TICKS
        if (due or idle or self._store.journal_is_long) and not self._store.saving:
            self.save(background=True)

    def save(self, *, background: bool = False) -> None:
        self.flush()  # A replay from the previous checkpoint must reach this same state.
        if self._engine.reader.sort:
            return
        save = self._store.save_in_background if background else self._store.save
        self._backpressure.retry(lambda: save(self._engine.snapshot()))
        # A sink that is still delivering changes its state even without input.
        self._unsaved = bool(self._engine.undelivered())
        self._saved_at = time.monotonic()

    def _append(self, entry: Entry, *, sync: bool) -> None:
        self._backpressure.retry(partial(self._store.append, entry, sync=sync))
        self._unsaved = True
