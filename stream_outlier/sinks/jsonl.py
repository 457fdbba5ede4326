"""The `jsonl` sink: one record a line, in a file or on standard output."""

from pathlib import Path
from typing import Literal

from stream_outlier.model.results import Results
from stream_outlier.options import STANDARD_STREAM, ConfigPath
from stream_outlier.render.json_lines import encode_lines, score_lines
from stream_outlier.sinks.appender import Appender
from stream_outlier.sinks.base import Sink, SinkOptions

Emit = Literal["incidents", "anomalies", "scores"]


class JsonlSinkOptions(SinkOptions):
    """Appends one JSON record a line to a file, each exactly once."""

    type: Literal["jsonl"] = "jsonl"
    path: ConfigPath = STANDARD_STREAM
    """The file to append to, or `-` for standard output."""
    emit: Emit = "incidents"
    """Which records: `incidents`, every one of the `anomalies`, or the `scores` of all events."""

    def files(self) -> list[Path]:
        return [] if self.path == STANDARD_STREAM else [self.path]

    def build(self, pipeline: str) -> Sink:
        return JsonlSink(self.path, self.emit)


class JsonlSink(Appender):
    """Appends one kind of record as JSONL."""

    def __init__(self, path: Path, emit: Emit) -> None:
        super().__init__(path)
        self._emit = emit

    def write(self, results: Results, *, backlog: bool) -> None:
        if self._emit == "scores":
            self.append(score_lines(results))
        else:
            self.append(encode_lines(getattr(results, self._emit)))
