"""Whether a run's input suits its config, and what to mend if it does not."""

import logging

from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats.reader import type_by_extension
from stream_outlier.runtime.engine import Engine, Outcome
from stream_outlier.runtime.summary import Summary

log = logging.getLogger(__name__)


class Diagnosis:
    def __init__(self, engine: Engine, summary: Summary) -> None:
        self._engine = engine
        self._rejected = summary.rejected
        self._usable = 0
        self._latest_name = ""
        self._warned = False

    def add(self, outcome: Outcome) -> None:
        self._usable += outcome.usable
        if outcome.chunk:
            self._latest_name = outcome.chunk.name
        if not self._warned and (missing := self._engine.reader.missing_fields()):
            self._warned = True
            log.warning("so far, %s", missing)

    def warn(self) -> None:
        """For a run that was stopped, whose input might yet have come right."""
        if hint := self._format_hint():
            log.warning("no row so far was usable%s", hint)

    def check(self, *, may_be_empty: bool) -> None:
        """For input that has ended."""
        if missing := self._engine.reader.missing_fields():
            raise StreamOutlierError(missing)
        if not self._usable and self._rejected:
            raise StreamOutlierError(f"no row of the input was usable{self._format_hint()}")
        if not self._usable and not may_be_empty:
            raise StreamOutlierError("the input has no rows")

    def _format_hint(self) -> str:
        """For input that was taken for JSONL although its name does not say so."""
        format = self._engine.format
        told = type_by_extension(self._latest_name) or (format and format.type != "jsonl")
        if told or self._usable or set(self._rejected) != {"malformed"}:
            return ""
        return (
            " as JSONL; set the source's `format:` to access_log, logfmt or regex, "
            "or let `stream-outlier init` write the config"
        )
