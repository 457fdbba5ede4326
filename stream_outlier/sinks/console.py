"""The default sink: incidents on standard output."""

import os
import sys
from typing import Literal

from stream_outlier.model.records import IncidentRecord
from stream_outlier.model.results import Results
from stream_outlier.options import STANDARD_STREAM
from stream_outlier.render.json_lines import encode_lines
from stream_outlier.render.text import announce, to_the_second
from stream_outlier.sinks.appender import Appender
from stream_outlier.sinks.base import Sink, SinkOptions

_COLOURS = {"FIRING": "\x1b[1;31m", "RESOLVED": "\x1b[32m", "CLOSED": "\x1b[33m"}
_PLAIN = "\x1b[0m"


class ConsoleOptions(SinkOptions):
    """Incidents on standard output: readable on a terminal, and JSONL in a pipe."""

    type: Literal["console"] = "console"

    def build(self, pipeline: str) -> Sink:
        return Console(pipeline)


class Console(Appender):
    """Writes incidents to standard output."""

    def __init__(self, pipeline: str) -> None:
        super().__init__(STANDARD_STREAM)
        self._pipeline = pipeline
        self._terminal = sys.stdout.isatty()
        self._coloured = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def write(self, results: Results, *, backlog: bool) -> None:
        if self._terminal:
            text = "".join(map(self._line, results.incidents))
            self.append(text.encode(sys.stdout.encoding, "backslashreplace"))
        else:
            self.append(encode_lines(results.incidents))

    def _line(self, incident: IncidentRecord) -> str:
        time = incident["ended"] or incident["started"]
        when = to_the_second(time) if time else f"event {incident['seq']}"
        word, text = announce(incident, self._pipeline).split(" ", 1)
        status = word.ljust(len("RESOLVED"))
        if self._coloured:
            status = f"{_COLOURS[word]}{status}{_PLAIN}"
        return f"{when}  {status}  {text}\n"
