"""Takes journal entries through the reader and the pipeline to the sinks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from stream_outlier.batch import Chunk, Rejection, Table
from stream_outlier.config import Config
from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats.base import FormatOptions
from stream_outlier.formats.reader import ChunkReader
from stream_outlier.pipeline import Pipeline
from stream_outlier.results import Results
from stream_outlier.runtime.checkpoint import About, Checkpoint
from stream_outlier.runtime.journal import Entry
from stream_outlier.runtime.outlets import Outlets
from stream_outlier.sources.base import Delivery, Positions

# These decide where input and output are, not what the results are, and may hold secrets.
_SURROUNDINGS = {"source", "sinks", "dead_letter", "metrics", "state", "train"}


class Outcome(NamedTuple):
    results: Results
    chunk: Chunk | None = None
    usable: int = 0
    """How many of the chunk's rows were not rejected."""


class Engine:
    """The same entries, from the same checkpoint, always give the sinks the same results."""

    def __init__(self, config: Config, format: FormatOptions | None, outlets: Outlets) -> None:
        self.pipeline = Pipeline(config)
        self.reader = ChunkReader(self.pipeline.fields, format)
        self.outlets = outlets
        self._format = format
        self.positions: Positions = {}
        self.settings: dict[str, Any] = {
            "config": config.model_dump(mode="json", by_alias=True, exclude=_SURROUNDINGS),
            "format": format and format.model_dump(mode="json", by_alias=True),
        }

    @classmethod
    def with_settings(cls, settings: dict[str, Any], outlets: Outlets) -> "Engine":
        format = settings["format"] and FormatOptions.model_validate(settings["format"])
        return cls(Config.model_validate(settings["config"]), format, outlets)

    def apply(
        self, entry: Entry, undecodable: Callable[[StreamOutlierError], None] = lambda error: None
    ) -> list[Outcome]:
        """The lines of a chunk that cannot be decoded are rejected, unless the callback raises."""
        if isinstance(entry, int):
            return [self.emit(Outcome(self.pipeline.advance(entry)), backlog=False)]
        for name, position in entry.positions.items():
            self.positions[name] = position
            if position is None:
                del self.positions[name]
        outcomes = []
        if entry.rejected or not entry.chunks:
            skipped = Results(self.pipeline.seq, rejected=entry.rejected)
            outcomes.append(self.emit(Outcome(skipped), backlog=entry.backlog))
        for chunk in entry.chunks:
            try:
                table = self.reader.decode(chunk)
                if entry.at_rest and chunk.first_line == 1 and not table.size:
                    # A decoder may be waiting for a header, and objects only at a stream's end.
                    ChunkReader(self.pipeline.fields, self._format).decode(
                        replace(chunk, last=True)
                    )
            except StreamOutlierError as error:
                undecodable(error)
                refused = Results(self.pipeline.seq, rejected=_all_rejected(chunk, str(error)))
                self.outlets.write(refused, backlog=entry.backlog)
                outcomes.append(Outcome(refused, chunk))
                continue
            rows = table.size + len(table.rejected)
            results = self._process(table, chunk, entry)
            outcome = Outcome(results, chunk, rows - len(results.rejected))
            outcomes.append(self.emit(outcome, backlog=entry.backlog))
        return outcomes

    def emit(self, outcome: Outcome, *, backlog: bool) -> Outcome:
        results, chunk, _ = outcome
        header = self.reader.preamble(chunk) if chunk and results.rejected else b""
        self.outlets.write(results, backlog=backlog, header=header)
        return outcome

    def snapshot(self, *, lend: bool = False) -> Checkpoint:
        about = About(self.settings, dict(self.positions), self.reader.dump(), self.outlets.dump())
        return Checkpoint(about, self.pipeline.dump(lend=lend))

    def restore(self, checkpoint: Checkpoint) -> list[str]:
        """Everything but the sinks. Returns a sentence for each part that no longer fits."""
        self.positions = dict(checkpoint.about.positions)
        self.reader.load(checkpoint.about.reader)
        return self.pipeline.load(checkpoint.pipeline)

    def _process(self, table: Table, chunk: Chunk, delivery: Delivery) -> Results:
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
