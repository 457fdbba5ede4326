"""What every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from stream_outlier.batch import Chunk, Floats, Origin, Rejection
from stream_outlier.formats.fields import Fields
from stream_outlier.model.stored import Stored
from stream_outlier.options import Component

NO_CHUNK = Chunk(b"", "")
"""Stands in where values come from no stream."""


class DecoderState(Stored):
    """What a decoder keeps between the chunks of one stream. Every field has a default."""


@dataclass(slots=True)
class DecodedRows:
    """The wanted fields of the rows that a decoder could read, before they are converted."""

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

    state_type: ClassVar[type[DecoderState]] = DecoderState
    """The class of the `state` that the methods are given, one for each stream."""

    @abstractmethod
    def decode(self, chunk: Chunk, state: Any) -> DecodedRows:
        """The chunk's rows. A bad one is rejected alone, and chunk boundaries never matter."""

    def header(self, state: Any) -> bytes:
        """What must stand above this stream's rows for them to be read again."""
        return b""

    def diagnostic(self, state: Any) -> str | None:
        """Why this stream has given no rows so far, if the decoder knows."""
        return None


class FormatOptions(Component):
    """The options of a format, which is how events are encoded in a stream's bytes."""

    @abstractmethod
    def build(self, fields: Fields) -> Decoder:
        """A decoder for these fields."""

    def pieces(self, path: Path) -> Iterator[bytes] | None:
        """A file in bounded parts that each decode alone, or None for a format made of lines."""
        return None
