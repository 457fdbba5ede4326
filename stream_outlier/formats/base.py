"""What every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_outlier.batch import Chunk, Floats, Origin, Rejection
from stream_outlier.formats.fields import Fields
from stream_outlier.options import Component

DecoderState = dict[str, Any]
"""What is kept between the chunks of one stream, as plain data. It starts empty."""
NO_CHUNK = Chunk(b"", "")
"""Stands in where values come from no stream."""


@dataclass(slots=True)
class Rows:
    """The wanted fields of the rows that a decoder could read, still as the input spelled them."""

    size: int
    origin: Origin
    values: dict[str, list[Any]]
    """An entry for each row, None where it lacks the field."""
    rejected: list[Rejection] = field(default_factory=list)
    numbers: dict[str, Floats] = field(default_factory=dict)
    """Fields that the decoder has already read, as contiguous arrays. They need no `values`."""
    faults: dict[int, str] = field(default_factory=dict)
    """Rows that proved malformed only once their values were read, each with the cause."""


class Decoder(ABC):
    """Finds the rows of a chunk, and the wanted fields in them."""

    @abstractmethod
    def decode(self, chunk: Chunk, memory: DecoderState) -> Rows:
        """A bad row is rejected alone, and no result depends on where chunks were cut."""

    def preamble(self, memory: DecoderState) -> bytes:
        """What must stand above this stream's rows for them to be read again."""
        return b""

    def complaint(self, memory: DecoderState) -> str | None:
        """Why this stream has given no rows so far, if the decoder knows."""
        return None


class FormatOptions(Component):
    """How the bytes of a stream spell its events."""

    @abstractmethod
    def build(self, fields: Fields) -> Decoder:
        """A decoder for these fields."""

    def pieces(self, path: Path) -> Iterator[bytes] | None:
        """A file in bounded parts that each decode alone, or None for a format made of lines."""
        return None
