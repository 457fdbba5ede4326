"""Takes journal entries through the reader and the pipeline to the sinks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from stream_outlier.batch import Chunk, Rejection, Table
from stream_outlier.config import Config
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats.base import FormatOptions
from stream_outlier.formats.reader import ChunkReader
from stream_outlier.model.results import Results
from stream_outlier.runtime.fanout import SinkFanout
from stream_outlier.runtime.persistence.checkpoint import Checkpoint, CheckpointMeta
from stream_outlier.runtime.persistence.journal import Entry
from stream_outlier.sources.base import Positions, SourceBatch

# These decide where input and output are, not what the results are, and may hold secrets.
_IO_SECTIONS = {"source", "sinks", "dead_letter", "metrics", "state", "train"}


class Outcome(NamedTuple):
    results: Results
    chunk: Chunk | None = None
    usable: int = 0
    """How many of the chunk's rows were not rejected."""


class Engine:
    """The same entries, from the same checkpoint, always give the sinks the same results."""

    def __init__(self, config: Config, format: FormatOptions | None, fanout: SinkFanout) -> None:
        self.pipeline = Pipeline(config)
        self.reader = ChunkReader(self.pipeline.fields, format)
        self.fanout = fanout
        self.format = format
        self.taken = 0
        """How many rows of all runs were taken in."""
        self.positions: Positions = {}
        self.settings: dict[str, Any] = {
            "config": config.model_dump(mode="json", by_alias=True, exclude=_IO_SECTIONS),
            "format": format and format.model_dump(mode="json", by_alias=True),
        }

    @classmethod
    def with_settings(cls, settings: dict[str, Any], fanout: SinkFanout) -> "Engine":
        format = settings["format"] and FormatOptions.model_validate(settings["format"])
        return cls(Config.model_validate(settings["config"]), format, fanout)

    def apply(
        self, entry: Entry, undecodable: Callable[[StreamOutlierError], None] = lambda error: None
    ) -> list[Outcome]:
        """The lines of a chunk that cannot be decoded are rejected, unless the callback raises."""
        if isinstance(entry, int):
            results = self.pipeline.advance(entry)
            self.fanout.write(results, backlog=False)
            return [Outcome(results)]
        for name, position in entry.positions.items():
            self.positions[name] = position
            if position is None:
                del self.positions[name]
        outcomes = []
        if entry.rejected or not entry.chunks:
            outcomes.append(self._reject(entry.rejected, entry))
        for chunk in entry.chunks:
            try:
                table = self._decode(chunk, entry)
            except StreamOutlierError as error:
                undecodable(error)
                outcomes.append(self._reject(_all_rejected(chunk, str(error)), entry, chunk))
                continue
            rows = table.size + len(table.rejected)
            results = self._process(table, chunk, entry)
            self.taken += results.read
            header = self.reader.preamble(chunk) if results.rejected else b""
            self.fanout.write(results, backlog=entry.backlog, header=header)
            outcomes.append(Outcome(results, chunk, rows - len(results.rejected)))
        return outcomes

    def snapshot(self, *, lend: bool = False) -> Checkpoint:
        positions, reader, sinks = dict(self.positions), self.reader.dump(), self.fanout.dump()
        about = CheckpointMeta(self.settings, positions, reader, sinks, self.taken)
        return Checkpoint(about, self.pipeline.dump(lend=lend))

    def restore(self, checkpoint: Checkpoint) -> list[str]:
        """Everything but the sinks. Returns a sentence for each part that no longer fits."""
        self.positions, self.taken = dict(checkpoint.about.positions), checkpoint.about.taken
        self.reader.load(checkpoint.about.reader)
        return self.pipeline.load(checkpoint.pipeline)

    def _reject(
        self, rejected: list[Rejection], delivery: SourceBatch, chunk: Chunk | None = None
    ) -> Outcome:
        results = Results(self.pipeline.seq, rejected=rejected)
        self.fanout.write(results, backlog=delivery.backlog)
        return Outcome(results, chunk)

    def _decode(self, chunk: Chunk, delivery: SourceBatch) -> Table:
        table = self.reader.decode(chunk)
        if delivery.at_rest and chunk.first_line == 1 and not table.size:
            # A decoder may be waiting for a header, and objects only at a stream's end.
            ChunkReader(self.pipeline.fields, self.format).decode(replace(chunk, last=True))
        return table

    def _process(self, table: Table, chunk: Chunk, delivery: SourceBatch) -> Results:
        if delivery.history:
            return Results(self.pipeline.seq, rejected=self.pipeline.train(table).rejected)
        envelopes = delivery.envelopes
        if envelopes and not self.pipeline.config.time:
            table = envelopes.stamp(table, chunk)
        results = self.pipeline.process_table(table)
        if envelopes and results.rejected:
            return replace(results, rejected=envelopes.address(results.rejected, chunk))
        return results


def _all_rejected(chunk: Chunk, cause: str) -> list[Rejection]:
    lines = enumerate(chunk.data.splitlines(), chunk.first_line)
    cause = cause.removeprefix(f"{chunk.name}: ")
    return [Rejection("malformed", f"{chunk.name}:{n}", cause, line) for n, line in lines if line]
