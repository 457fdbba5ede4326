"""The engine: a deterministic state machine that takes journal entries to the sinks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from stream_outlier.batch import Chunk, Table
from stream_outlier.config import Config
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.formats.base import FormatOptions
from stream_outlier.model.results import Results
from stream_outlier.runtime.batch_reader import BatchReader
from stream_outlier.runtime.fanout import SinkFanout
from stream_outlier.runtime.persistence.checkpoint import (
    Checkpoint,
    CheckpointMeta,
    SavedSink,
    check_layout,
)
from stream_outlier.runtime.persistence.journal import Entry
from stream_outlier.runtime.totals import RunSummary
from stream_outlier.runtime.training import Split, learn_file
from stream_outlier.sources.base import SourceBatch
from stream_outlier.sources.positions import Positions

if TYPE_CHECKING:
    from stream_outlier.runtime.metrics.collector import Metrics

# Checkpoints leave these out: they may hold secrets, and a replay does not depend on them.
_IO_SECTIONS = {"source", "sinks", "dead_letter", "metrics", "state", "train"}


class Outcome(NamedTuple):
    """The results of one chunk, or of an entry that has none."""

    results: Results
    chunk: Chunk | None = None
    usable: int = 0
    """How many of the chunk's rows were not rejected."""
    header: bytes = b""
    """What must stand above the rejected rows for them to be read again."""


class Engine:
    """A reader, a pipeline and sinks, whose only input is `apply`, live and in a replay.

    The same entries, from the same checkpoint, always give the sinks the same results.
    """

    def __init__(self, config: Config, format: FormatOptions | None, fanout: SinkFanout) -> None:
        self.config, self.format = config, format
        self.rows_taken = 0
        """How many input rows were accepted, over all runs."""
        self.positions: Positions = {}
        self.settings: dict[str, Any] = {
            "config": config.model_dump(mode="json", by_alias=True, exclude=_IO_SECTIONS),
            "format": format and format.model_dump(mode="json", by_alias=True),
        }
        self._pipeline = Pipeline(config)
        self._reader = BatchReader(self._pipeline.fields, format)
        self._fanout = fanout

    def with_settings(self, settings: dict[str, Any]) -> "Engine":
        """A new engine under a checkpoint's settings, which writes to the same sinks."""
        format = settings["format"] and FormatOptions.model_validate(settings["format"])
        return Engine(Config.model_validate(settings["config"]), format, self._fanout)

    def apply(
        self,
        entry: Entry,
        *,
        skips_undecodable: Callable[[], bool] = lambda: True,
        before_output: Callable[[], None] = lambda: None,
    ) -> list[Outcome]:
        """Process one entry, and write its results to the sinks.

        `before_output` is called before the sinks get results that are not empty.
        """
        if isinstance(entry, SourceBatch):
            outcomes, backlog = self._process_batch(entry, skips_undecodable), entry.backlog
        else:
            outcomes, backlog = iter([Outcome(self._pipeline.apply(entry))]), False
        written = []
        for outcome in outcomes:
            results = outcome.results
            if len(results) or results.incidents or results.rejected or results.evicted:
                before_output()
            self._fanout.write(results, backlog=backlog, header=outcome.header)
            written.append(outcome)
        return written

    def train(
        self,
        path: Path,
        should_stop: Callable[[], bool] = lambda: False,
        split: Split | None = None,
    ) -> RunSummary | None:
        """Learn from a file, as `learn_file` does. No journal holds it, so checkpoint next."""
        return learn_file([self._pipeline], path, should_stop=should_stop, split=split)

    def snapshot(self) -> Checkpoint:
        """The whole state, ready to store. Its arrays may be borrowed: see `Checkpoint`."""
        self._fanout.prepare_checkpoint()
        positions, reader, sinks = dict(self.positions), self._reader.dump(), self._fanout.dump()
        meta = CheckpointMeta(self.settings, positions, reader, sinks, self.rows_taken)
        return Checkpoint(meta, self._pipeline.dump(borrow=True))

    def restore(self, checkpoint: Checkpoint) -> list[str]:
        """Load all but the sinks. Returns a sentence for each part that this config discards."""
        meta, empty = checkpoint.meta, self._pipeline.dump([])
        self.positions, self.rows_taken = dict(meta.positions), meta.rows_taken
        self._reader.load(meta.reader)
        discarded = self._pipeline.load(checkpoint.pipeline)
        # Checked after loading, so that each part has had its chance to migrate.
        check_layout(self._pipeline.dump([]), empty)
        return discarded

    def changes_since(self, checkpoint: Checkpoint) -> set[str]:
        """The sections of the config that differ from a checkpoint's in more than their tuning."""
        return self._pipeline.changes_since(checkpoint.pipeline)

    def restore_sinks(self, saved: list[SavedSink]) -> list[str]:
        """Load the sinks' state. Returns a sentence for each queue whose sink is gone."""
        return self._fanout.load(saved)

    def resume_sinks(self, *, unrestored: bool) -> None:
        """Tell the restored sinks, or all, which incidents are open, and start writing to them."""
        self._fanout.resume(self._pipeline.open_incidents(), unrestored=unrestored)

    def new_metrics(self) -> "Metrics":
        from stream_outlier.runtime.metrics.collector import Metrics

        return Metrics(self._pipeline, self._fanout.sinks)

    @property
    def seq(self) -> int:
        return self._pipeline.seq

    def key_counts(self) -> tuple[int, int]:
        """How many keys are held, and how many of those are still warming up."""
        return self._pipeline.keys_held, self._pipeline.keys_warming

    def undelivered(self) -> dict[str, int]:
        """How many records wait in each sink that has any."""
        return {name: sink.pending for name, sink in self._fanout.sinks.items() if sink.pending}

    def missing_fields(self) -> str | None:
        return self._reader.missing_fields()

    def _process_batch(
        self, batch: SourceBatch, skips_undecodable: Callable[[], bool]
    ) -> Iterator[Outcome]:
        for name, position in batch.positions.items():
            self.positions[name] = position
            if position is None:
                del self.positions[name]
        for chunk, rows in self._reader.read(batch, skips_undecodable):
            if isinstance(rows, list):
                yield Outcome(Results(self.seq, rejected=rows), chunk)
                continue
            assert chunk
            total = rows.size + len(rows.rejected)
            results = self._process_table(rows, chunk, batch)
            self.rows_taken += results.read
            header = self._reader.header(chunk) if results.rejected else b""
            yield Outcome(results, chunk, total - len(results.rejected), header)

    def _process_table(self, table: Table, chunk: Chunk, batch: SourceBatch) -> Results:
        if batch.history:
            return Results(self.seq, rejected=self._pipeline.train(table).rejected)
        envelopes = batch.envelopes
        if envelopes and not self.config.time:
            table = envelopes.stamp(table, chunk)
        results = self._pipeline.apply(table)
        if envelopes and results.rejected:
            return replace(results, rejected=envelopes.address(results.rejected, chunk))
        return results
