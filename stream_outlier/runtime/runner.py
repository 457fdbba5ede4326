"""The run loop: read, journal, score, deliver, and now and then take a checkpoint."""

import dataclasses
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from stream_outlier.errors import StreamOutlierError
from stream_outlier.model.results import Results
from stream_outlier.render.text import count
from stream_outlier.runtime.backpressure import Backpressure
from stream_outlier.runtime.checkpointer import Checkpointer
from stream_outlier.runtime.engine import Engine
from stream_outlier.runtime.fanout import SinkFanout
from stream_outlier.runtime.input_check import InputCheck
from stream_outlier.runtime.inputs import learn_history
from stream_outlier.runtime.job import Job
from stream_outlier.runtime.persistence.store import Store
from stream_outlier.runtime.precompile import precompile
from stream_outlier.runtime.recovery import COLD_START, recover
from stream_outlier.runtime.summary import Summary
from stream_outlier.sources.base import Source, SourceBatch

if TYPE_CHECKING:
    from stream_outlier.runtime.metrics.collector import Metrics

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_WAIT_SECONDS = 0.25
_DRAIN_SECONDS = 1.0


class Runner:
    _source: Source
    _engine: Engine
    _input_check: InputCheck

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
        self._checkpointer: Checkpointer | None = None
        self._metrics: Metrics | None = None
        self._backlog = False
        self._ticked_at = time.monotonic()

    def run(self) -> None:
        """Until the input ends or `should_stop`. After an error, the journal holds the rest."""
        job, room = self._job, Backpressure(lambda: self._job.live and not self._should_stop())
        with ExitStack() as stack:
            store = job.state_folder and stack.enter_context(closing(Store(job.state_folder)))
            if not store:  # A wrong path should be reported before anything is learned or written.
                self._source = stack.enter_context(closing(job.open_source(None)))
            with closing(SinkFanout(job.config, room, self._before_alert)) as fanout:
                engine = self._engine = Engine(job.config, job.format, fanout)
                self._input_check = InputCheck(engine, self.summary)
                self._checkpointer = Checkpointer(store, engine, room) if store else None
                self._serve_metrics(stack)
                if not self._start():
                    return
                if store:
                    positions = dict(engine.positions)
                    self._source = stack.enter_context(closing(job.open_source(positions)))
                stack.callback(self._show_progress, None)
                try:
                    self._loop()
                except StreamOutlierError:
                    self._report()
                    raise
            if self._checkpointer:
                self._checkpointer.save()
        self._report()
        self._check_ending()

    def _serve_metrics(self, stack: ExitStack) -> None:
        configured = self._job.config.metrics
        if configured or self._job.live:
            from stream_outlier.runtime.metrics.collector import Metrics
            from stream_outlier.runtime.metrics.server import try_to_serve

            metrics = Metrics(self._engine.pipeline, self._engine.fanout.sinks)
            if try_to_serve(configured, metrics.serve):
                self._metrics = stack.enter_context(closing(metrics))

    def _start(self) -> bool:
        """Recover or train. Returns False if told to stop while there is nothing worth saving."""
        engine, checkpointer, config = self._engine, self._checkpointer, self._job.config
        if self._job.live:
            precompile(config)
        recovery = recover(engine, checkpointer.store) if checkpointer else COLD_START
        if config.train and not recovery.untrained:
            log.info("the models come from the saved state, so %s is not learned", config.train)
        elif config.train and not learn_history(engine.pipeline, config.train, self._should_stop):
            return False
        engine.fanout.resume(engine.pipeline.open_incidents(), newcomers=True)
        if checkpointer:
            checkpointer.save()
            if recovery.changed:  # So that there is one to fall back on, under this config.
                checkpointer.journal(SourceBatch())
                checkpointer.save()
        return True

    def _loop(self) -> None:
        source = self._source
        while not source.ended and not self._should_stop():
            self._turn()
        # What has already arrived may not be on offer again, as in a pipe.
        deadline = time.monotonic() + _DRAIN_SECONDS
        while not source.ended and source.progress() is None and time.monotonic() < deadline:
            if not self._take(source.read(_WAIT_SECONDS / 2)):
                break
        self._show_progress(None)
        if not self._checkpointer:  # With state the stream goes on in the next run.
            self._emit(self._engine.pipeline.finish())

    def _turn(self) -> None:
        source = self._source
        if self._metrics:
            self._metrics.heartbeat(source_up=source.up, backlog=self._backlog)
        tick_due = self._job.live and time.monotonic() - self._ticked_at >= _TICK_SECONDS
        # Only a read that finds nothing shows that a silence is the sender's, and not our delay.
        if not self._take(source.read(0 if tick_due else _WAIT_SECONDS)) and tick_due:
            self._tick()
        self._show_progress(source.progress())
        if self._checkpointer:
            self._checkpointer.save_if_due()

    def _take(self, delivery: SourceBatch) -> bool:
        """Returns whether the delivery held anything."""
        held = bool(delivery.chunks or delivery.positions or delivery.rejected)
        if not held and delivery.backlog == self._backlog:
            return False
        source, started = self._source, time.perf_counter()
        self._backlog = delivery.backlog
        if self._job.live:
            now = time.time_ns() // 1_000
            delivery.chunks[:] = [dataclasses.replace(c, arrived=now) for c in delivery.chunks]
        if self._checkpointer:
            self._checkpointer.journal(delivery, sync=source.acknowledges)
        if source.acknowledges:
            source.acknowledge()
        outcomes = self._engine.apply(delivery, self._undecodable)
        seconds = (time.perf_counter() - started) / len(outcomes)
        for outcome in outcomes:
            if outcome.chunk:
                source.answer(outcome.chunk, outcome.results)
            self._observe(outcome.results, seconds)
            self._input_check.add(outcome)
        return held

    def _undecodable(self, error: StreamOutlierError) -> None:
        """A wrong config stops a run at its start. One odd file must not stop a live one later."""
        if self._source.acknowledges or (self._job.live and self._engine.pipeline.seq):
            return
        if self._checkpointer:
            self._checkpointer.store.retract()
        raise error

    def _tick(self) -> None:
        self._ticked_at = time.monotonic()
        if self._backlog:
            return
        now = time.time_ns() // 1_000
        results = self._engine.pipeline.advance(now)
        if self._checkpointer:
            telling = len(results) or results.incidents or results.rejected or results.evicted
            (self._checkpointer.journal if telling else self._checkpointer.journal_later)(now)
        self._emit(results)

    def _emit(self, results: Results) -> None:
        self._engine.fanout.write(results, backlog=False)
        self._observe(results, 0.0)

    def _observe(self, results: Results, seconds: float) -> None:
        self.summary.add(results)
        if self._metrics:
            self._metrics.observe(results, seconds)

    def _report(self) -> None:
        stopped = "stopped after " if self._should_stop() else ""
        log.info("%s%s", stopped, self.summary.describe(self._engine.pipeline))

    def _check_ending(self) -> None:
        """Raise if the run did not do what it was asked."""
        for name, sink in self._engine.fanout.sinks.items():
            records = count(sink.pending, "record")
            if sink.pending and self._checkpointer:
                log.warning("%s: %s will be sent by the next run", name, records)
            elif sink.pending:
                raise StreamOutlierError(f"{name}: {records} not delivered")
        if self._source.ended and not self._should_stop():
            self._input_check.check(may_be_empty=bool(self._checkpointer))
        else:
            self._input_check.warn()
