"""What a broker knows of its messages, beside their payloads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from stream_outlier.batch import Chunk, Ints, Rejection, Table


def line_of(rejection: Rejection, chunk: Chunk) -> int | None:
    """Which line of the chunk was rejected, from 0. None if it was no line, but a window."""
    return None if rejection.number is None else rejection.number - chunk.first_line


@dataclass(frozen=True, slots=True)
class Envelopes:
    """The broker's metadata for each line of a chunk, which may mix topics and partitions."""

    senders: list[str]
    """Topics or partitions, as a rejection's place names them."""
    columns: bytes
    """Each line's sender, its number there, and its time or 0. As bytes they journal quickly."""

    @classmethod
    def of(
        cls, senders: list[str], codes: ArrayLike, numbers: ArrayLike, times: ArrayLike = 0
    ) -> "Envelopes":
        columns = np.array(np.broadcast_arrays(codes, numbers, times), "<i8")
        return cls(senders, columns.tobytes())

    def stamp(self, table: Table, chunk: Chunk) -> Table:
        """Give rows the time at which they reached the broker, where it tells that."""
        times = self._columns[2]
        if table.times is None or not times.any():
            return table
        times = np.delete(times, np.array([line_of(each, chunk) for each in table.rejected], int))
        return replace(table, times=np.where(times > 0, times, table.times))

    def address(self, rejected: Sequence[Rejection], chunk: Chunk) -> list[Rejection]:
        """Name each rejected line by its sender and its number there."""
        codes, numbers = self._columns[:2].tolist()
        return [
            rejection
            if (line := line_of(rejection, chunk)) is None
            else structs.replace(rejection, stream=self.senders[codes[line]], number=numbers[line])
            for rejection in rejected
        ]

    @property
    def _columns(self) -> Ints:
        return np.frombuffer(self.columns, "<i8").reshape(3, -1)
