"""A decoded chunk whose rows wait for their turn, and the form in which it is put away."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from stream_outlier.batch import Chunk, Rejection, Table
from stream_outlier.runtime.dead_letters import Headers


class SavedPiece(msgspec.Struct):
    """Raw input, so that it can be decoded again under any config."""

    chunk: Chunk
    bookmark: Any
    """The reader's state before the chunk."""
    last_line: int = 0
    """The number of the last row that has gone on."""


class Decoded(NamedTuple):
    """Rows on their way to the pipeline, or only rejections."""

    chunk: Chunk | None
    """The last chunk that they came from."""
    rows: Table | list[Rejection]
    headers: Headers


@dataclass(slots=True)
class Piece:
    """A chunk with its table, of which the rows before `start` have gone on."""

    chunk: Chunk
    bookmark: Any
    table: Table
    header: bytes
    before: int | None
    """The stamp that came before the chunk in its stream."""
    start: int = 0
    _last_line: int = 0
    """As it was saved, which still holds under a config that can read none of the rows."""

    @property
    def waiting(self) -> int:
        return self.table.size - self.start

    def saved(self) -> SavedPiece:
        last_line = self._line(self.start - 1) if self.start else 0
        return SavedPiece(self.chunk, self.bookmark, max(last_line, self._last_line))

    def skip_through(self, line: int) -> None:
        self._last_line = line
        self.start = bisect_right(range(self.table.size), line, key=self._line)

    def _line(self, row: int) -> int:
        return self.table.origin.reject(row, "malformed", "").number or 0
