"""The run loop: read, journal, score, deliver, and now and then take a checkpoint."""

import dataclasses
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from stream_outlier.config import Config, StateOptions
from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats.base import FormatOptions
from stream_outlier.formats.reader import type_by_extension
from stream_outlier.results import Results
from stream_outlier.runtime.engine import Engine, Outcome
from stream_outlier.runtime.inputs import read_tables
from stream_outlier.runtime.journal import Entry
from stream_outlier.runtime.outlets import Outlets
from stream_outlier.runtime.recovery import Recovery, recover
from stream_outlier.runtime.rehearsal import rehearse
from stream_outlier.runtime.store import Store
from stream_outlier.runtime.summary import Summary, count
from stream_outlier.sinks.appender import DISK_FULL
from stream_outlier.sources.base import Delivery, Positions, Source

if TYPE_CHECKING:
    from stream_outlier.runtime.metrics import Metrics

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_WAIT_SECONDS = 0.25
_DRAIN_SECONDS = 1.0
_MOST_QUIET_TICKS = 3_600


@dataclasses.dataclass(frozen=True)
class Job:
    """One run. Its sinks, metrics and `train` are those of the config."""

    config: Config
    open_source: Callable[[Positions | None], Source]
    format: FormatOptions | None
    live: bool = False
    state_folder: Path | None = None

    @classmethod
    def of(cls, config: Config, folder: Path) -> "Job":
        """The config's own source. `folder` is where the config is."""
        source = config.source
        assert source
        state = config.state or (StateOptions() if source.resumable else None)
        if source.impatient:
            rehearse(config)
        return cls(
            config,
            lambda positions: source.build(config.name, positions),
            source.format,
            source.live,
            (state.dir or folder / f"{config.name}.state") if state else None,
        )


class Runner:
    def __init__(
        self,
        job: Job,
        should_stop: Callable[[], bool] = lambda: False,
        show_progress: Callable[[float | None], None] = lambda share: None,
        before_alert: Callable[[], None] = lambda: None,
    ) -> None:
        self.summary = Summary()
        self._job = job
        self._should_stop = should_stop
        self._show_progress = show_progress
        self._before_alert = before_alert
        self._store: Store | None = None
        self._source: Source | None = None
        self._metrics: Metrics | None = None
        self._backlog = False
        self._usable = 0
        self._latest_name = ""
        self._missing: str | None = None
        self._quiet_ticks: list[int] = []
        """Ticks that gave nothing. They are journaled only once something else has to be."""
        self._unsaved = False
        self._saved_at = self._ticked_at = self._complained_at = time.monotonic()

    def run(self) -> None:
        """Until the input ends or `should_stop`. After an error, the journal holds the rest."""
        job = self._job
        with ExitStack() as closing:
            if job.state_folder:
                self._store = Store(job.state_folder)
                closing.callback(self._store.close)
            else:  # A wrong path should be reported before anything is learned or written.
                self._open_source(None, closing)
            outlets = Outlets(job.config, self._wait_for_room, self._before_alert)
            with ExitStack() as delivering:
                delivering.callback(outlets.close)
                self._engine = Engine(job.config, job.format, outlets)
                self._serve_metrics(closing)
                if not self._start():
                    return
                source = self._source or self._open_source(dict(self._engine.positions), closing)
                closing.callback(self._show_progress, None)
                try:
                    self._loop(source)
                except StreamOutlierError:
                    self._report()
                    raise
            self._save()
        self._report()
        self._judge(source)

    def _open_source(self, positions: Positions | None, closing: ExitStack) -> Source:
        self._source = self._job.open_source(positions)
        closing.callback(self._source.close)
        return self._source

    def _serve_metrics(self, closing: ExitStack) -> None:
        configured = self._job.config.metrics
        if not configured and not self._job.live:
            return
        from stream_outlier.runtime.metrics import Metrics
        from stream_outlier.runtime.metrics.server import try_to_serve

        metrics = Metrics(self._engine.pipeline, self._engine.outlets.sinks)
        if try_to_serve(configured, metrics.serve):
            closing.callback(metrics.close)
            self._metrics = metrics

    def _start(self) -> bool:
        """Recover or train. Returns False if told to stop while there is nothing worth saving."""
        engine, store = self._engine, self._store
        recovery = recover(engine, store) if store else Recovery(untrained=True, changed=True)
        train = self._job.config.train
        if train and not recovery.untrained:
            log.info("the models come from the saved state, so %s is not learned", train)
        elif train and not self._train():
            return False
        engine.outlets.resume(engine.pipeline.open_incidents(), newcomers=True)
        self._save()
        if store and recovery.changed:  # So that there is one to fall back on, under this config.
            self._journal(Delivery())
            self._save()
        return True

    def _train(self) -> bool:
        config, pipeline, summary = self._job.config, self._engine.pipeline, Summary()
        assert config.train
        for table in read_tables([config.train], config, pipeline.fields):
            summary.add(pipeline.train(table))
            if self._should_stop():
                return False
        if not summary.events:
            raise StreamOutlierError(f"{config.train}: no row was usable, so nothing was learned")
        rejected = f"; {summary.rejected.total():,} rejected" if summary.rejected else ""
        learned = count(summary.events, "window" if config.aggregate else "event")
        log.info("learned %s from %s%s", learned, config.train, rejected)
        return True

    def _loop(self, source: Source) -> None:
        while not source.ended and not self._should_stop():
            self._turn(source)
        # What has already arrived may not be on offer again, as in a pipe.
        deadline = time.monotonic() + _DRAIN_SECONDS
        while not source.ended and source.progress() is None and time.monotonic() < deadline:
            if not self._take(source, source.read(_WAIT_SECONDS / 2)):
                break
        self._show_progress(None)
        if not self._store:  # With state the stream goes on in the next run.
            finished = Outcome(self._engine.pipeline.finish())
            self._observe(self._engine.emit(finished, backlog=False).results, 0.0)

    def _turn(self, source: Source) -> None:
        self._heartbeat()
        tick_due = self._job.live and time.monotonic() - self._ticked_at >= _TICK_SECONDS
        # Only a read that finds nothing shows that a silence is the sender's, and not our delay.
        if not self._take(source, source.read(0 if tick_due else _WAIT_SECONDS)) and tick_due:
            self._tick()
        self._show_progress(source.progress())
        if self._store and self._checkpoint_is_due(self._store):
            self._save(background=True)

    def _take(self, source: Source, delivery: Delivery) -> bool:
        """Returns whether the delivery held anything."""
        held = bool(delivery.chunks or delivery.positions or delivery.rejected)
        if not held and delivery.backlog == self._backlog:
            return False
        started = time.perf_counter()
        self._backlog = delivery.backlog
        if self._job.live:
            now = time.time_ns() // 1_000
            delivery.chunks[:] = [
                dataclasses.replace(chunk, arrived=chunk.arrived or now)
                for chunk in delivery.chunks
            ]
        self._journal(delivery, sync=source.acknowledges)
        if source.acknowledges:
            source.acknowledge()
        outcomes = self._engine.apply(delivery, self._undecodable)
        seconds = (time.perf_counter() - started) / len(outcomes)
        for results, chunk, usable in outcomes:
            if chunk:
                source.answer(chunk, results)
                self._latest_name = chunk.name
            self._usable += usable
            self._observe(results, seconds)
        if self._missing is None and (missing := self._engine.reader.missing_fields()):
            self._missing = missing
            log.warning("so far, %s", missing)
        return held

    def _undecodable(self, error: StreamOutlierError) -> None:
        """A wrong config stops a run at its start. One odd file must not stop a live one later."""
        acknowledged = self._source and self._source.acknowledges
        if acknowledged or (self._job.live and self._engine.pipeline.seq):
            return
        if self._store:
            self._store.retract()
        raise error

    def _tick(self) -> None:
        self._ticked_at = time.monotonic()
        if self._backlog:
            return
        now = time.time_ns() // 1_000
        results = self._engine.pipeline.advance(now)
        if len(results) or results.incidents or results.rejected or results.evicted:
            self._journal(now)
        elif self._store:
            self._quiet_ticks.append(now)
        self._observe(self._engine.emit(Outcome(results), backlog=False).results, 0.0)

    def _observe(self, results: Results, seconds: float) -> None:
        self.summary.add(results)
        if self._metrics:
            self._metrics.observe(results, seconds)

    def _heartbeat(self) -> None:
        if self._metrics and self._source:
            self._metrics.heartbeat(source_up=self._source.up, backlog=self._backlog)

    def _journal(self, entry: Entry, *, sync: bool = False) -> None:
        if not (store := self._store):
            return
        ticks, self._quiet_ticks = self._quiet_ticks, []
        for each in (*ticks, entry):
            self._patiently(partial(store.append, each, sync=sync and each is entry))
        self._unsaved = True

    def _checkpoint_is_due(self, store: Store) -> bool:
        every = (self._job.config.state or StateOptions()).every
        due = self._unsaved and time.monotonic() - self._saved_at >= every
        idle = len(self._quiet_ticks) >= _MOST_QUIET_TICKS
        return (due or idle or store.journal_is_long) and not store.saving

    def _save(self, *, background: bool = False) -> None:
        if not (store := self._store):
            return
        if self._quiet_ticks:  # The checkpoint before this one must lead to the same state.
            self._journal(self._quiet_ticks.pop())
        save = store.save_in_background if background else store.save
        self._patiently(lambda: save(self._engine.snapshot(lend=True)))
        # A sink that is still delivering has news for the next checkpoint, even without input.
        self._unsaved = any(sink.pending for sink in self._engine.outlets.sinks.values())
        self._saved_at = time.monotonic()

    def _patiently(self, write: Callable[[], None]) -> None:
        while True:
            try:
                return write()
            except OSError as error:
                if error.errno not in DISK_FULL:
                    raise
                self._wait_for_room(error)

    def _wait_for_room(self, error: OSError) -> None:
        """A live run reads nothing more until the disk has room. Any other run fails."""
        problem = f"cannot write {error.filename or 'standard output'}: {error.strerror}"
        if not self._job.live or self._should_stop():
            raise StreamOutlierError(problem)
        if time.monotonic() >= self._complained_at:
            self._complained_at = time.monotonic() + 60
            log.error("%s; paused until there is room", problem)
        time.sleep(_WAIT_SECONDS)

    def _report(self) -> None:
        stopped = "stopped after " if self._should_stop() else ""
        log.info("%s%s", stopped, self.summary.describe(self._engine.pipeline))

    def _judge(self, source: Source) -> None:
        """Raise if the run did not do what it was asked."""
        for name, sink in self._engine.outlets.sinks.items():
            if sink.pending and self._store:
                log.warning(
                    "%s: %s will be sent by the next run", name, count(sink.pending, "record")
                )
            elif sink.pending:
                raise StreamOutlierError(f"{name}: {count(sink.pending, 'record')} not delivered")
        hint = self._format_hint()
        if not source.ended or self._should_stop():
            if hint:
                log.warning("no row so far was usable%s", hint)
            return
        if missing := self._engine.reader.missing_fields():
            raise StreamOutlierError(missing)
        if not self._usable and self.summary.rejected:
            raise StreamOutlierError(f"no row of the input was usable{hint}")
        if not self._usable and not self._store:
            raise StreamOutlierError("the input has no rows")

    def _format_hint(self) -> str:
        """For input that was taken for JSONL although its name does not say so."""
        format = self._job.format
        told = type_by_extension(self._latest_name) or (format and format.type != "jsonl")
        if told or self._usable or set(self.summary.rejected) != {"malformed"}:
            return ""
        return (
            " as JSONL; set the source's `format:` to access_log, logfmt or regex, "
            "or let `stream-outlier init` write the config"
        )
