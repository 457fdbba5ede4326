"""The shuffle: the keyed topic's message format, and the partitioning of events by key."""

import zlib
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from stream_outlier.batch import Chunk, Ints, Table
from stream_outlier.core.key_index import combine
from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats.fields import Fields
from stream_outlier.formats.reader import ChunkReader
from stream_outlier.sources.kafka import KafkaOptions
from stream_outlier.sources.kafka.merge import Messages
from stream_outlier.sources.message_metadata import line_of
from stream_outlier.sources.messages import as_lines

_BATCH_BYTES = 1 << 18


class PartitionWatermark(msgspec.Struct, array_like=True):
    """A promise that every event of a source partition before `offset` has been sent."""

    partition: int
    offset: int
    stamp: int
    """The Kafka timestamp of the last event sent, in milliseconds."""
    behind: bool
    """The partition holds more."""
    backlog: bool
    """It holds so much more that alerts should be summarised."""
    sent: int
    """The sender's wall clock, in microseconds."""


class ShuffleBatch(msgspec.Struct, array_like=True):
    """One message of the keyed topic: many events, and any watermarks that follow them."""

    lines: list[bytes]
    columns: bytes
    watermarks: list[PartitionWatermark]
    sources: int
    """How many partitions the source topic has, as far as the sender knows."""

    @classmethod
    def of(
        cls, messages: Messages, watermarks: list[PartitionWatermark], sources: int
    ) -> "ShuffleBatch":
        columns = np.array(messages[1:], "<i8").tobytes()
        return cls(messages.payloads.tolist(), columns, watermarks, sources)

    @property
    def messages(self) -> Messages:
        lines = np.fromiter(self.lines, object, len(self.lines))
        return Messages(lines, *np.frombuffer(self.columns, "<i8").reshape(4, -1))


def shards_of(table: Table, key: Sequence[str], shards: int) -> Ints:
    """The shard of each row, or -1 if it has no key. Saved state depends on this function."""
    texts = [table.texts[field] for field in key]
    keyed = np.ones(table.size, np.bool_)
    for text in texts:
        keyed &= text.codes >= 0
    columns = [text._replace(codes=text.codes[keyed]) for text in texts]
    codes, keys = combine(columns, int(keyed.sum()))
    hashes = np.fromiter(map(zlib.crc32, map(msgspec.json.encode, keys)), np.int64, len(keys))
    places = np.full(table.size, -1)
    places[keyed] = hashes[codes] % shards
    return places


class Partitioner:
    """Hash-partitions messages by the config's key, whatever their Kafka key and partition."""

    def __init__(self, source: KafkaOptions, key: tuple[str, ...], shards: int) -> None:
        self._json, self._key, self._shards = source.is_json, key, shards
        self._reader = ChunkReader(Fields((), key, None), source.format)

    def split(
        self, messages: Messages, watermarks: list[PartitionWatermark], sources: int
    ) -> Iterator[tuple[int, bytes]]:
        """Yield at least one encoded batch for each shard. Its last carries the watermarks."""
        messages = messages.only(messages.sizes > 0)  # A tombstone only deletes its key.
        places = messages.partitions % self._shards  # Some shard has to reject what has no key.
        if messages.total:
            data = as_lines(messages.payloads.tolist(), json=self._json)
            lines = np.fromiter(data.split(b"\n"), object, messages.total)
            messages = messages._replace(payloads=lines)
            self._place(Chunk(data, "kafka"), places)
        for shard in range(self._shards):
            own = messages.only(places == shard)
            *pieces, last = list(own.pieces(_BATCH_BYTES)) or [own]
            for piece in pieces:
                yield shard, msgspec.msgpack.encode(ShuffleBatch.of(piece, [], sources))
            yield shard, msgspec.msgpack.encode(ShuffleBatch.of(last, watermarks, sources))

    def _place(self, chunk: Chunk, places: Ints) -> None:
        try:
            table = self._reader.decode(chunk)
        except StreamOutlierError:
            return
        unread = np.array([line_of(each, chunk) for each in table.rejected], int)
        rows = np.delete(np.arange(len(places)), unread)
        shards = shards_of(table, self._key, self._shards)
        places[rows] = np.where(shards < 0, places[rows], shards)
