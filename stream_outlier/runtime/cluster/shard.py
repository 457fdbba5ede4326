"""One partition of the keyed topic: its pipeline, its sinks, and what a next owner needs."""

import io
import logging
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from stream_outlier.config import Config
from stream_outlier.core.compatibility import changes
from stream_outlier.errors import ConfigError, StreamOutlierError
from stream_outlier.model.results import Results
from stream_outlier.model.state import unpack
from stream_outlier.runtime.backpressure import Backpressure
from stream_outlier.runtime.cluster.blob_store import Vault
from stream_outlier.runtime.cluster.merger import Merger
from stream_outlier.runtime.cluster.shuffle import Parcel, shards_of
from stream_outlier.runtime.engine import Engine
from stream_outlier.runtime.fanout import SinkFanout
from stream_outlier.runtime.inputs import read_tables
from stream_outlier.runtime.job import checkpoint_seconds
from stream_outlier.runtime.metrics.collector import Metrics
from stream_outlier.runtime.persistence.checkpoint import (
    Checkpoint,
    DamagedError,
    SavedSink,
    read_checkpoint,
    write_checkpoint,
)
from stream_outlier.runtime.summary import Summary
from stream_outlier.sources.kafka import KafkaOptions

log = logging.getLogger(__name__)

_LONGEST_REPLAY_SECONDS = 30.0
_OLDEST_SNAPSHOT_SECONDS = 3_600.0
_LONGEST_ROUND_SECONDS = 30.0

_decode_parcel = msgspec.msgpack.Decoder(Parcel).decode


class _Receipt(msgspec.Struct):
    """The sinks have delivered, or hold in their state, the results of all before `offset`."""

    offset: int
    sinks: list[SavedSink]


class _Outlets(SinkFanout):
    muted = True

    def write(self, results: Results, *, backlog: bool, header: bytes = b"") -> None:
        if not self.muted:
            super().write(results, backlog=backlog, header=header)


class Shard:
    """It saves a small receipt often and its models seldom. In between, a replay is silent."""

    def __init__(
        self,
        config: Config,
        number: int,
        vault: Vault,
        scratch: Path,
        summary: Summary,
        room: Backpressure,
    ) -> None:
        assert isinstance(config.source, KafkaOptions)
        self.number = number
        self.offset = 0
        """That of the next parcel."""
        self.snapshot_offset: int | None = None
        self.merger = Merger(config.source.topic)
        self._config, self._vault, self._scratch, self._summary = config, vault, scratch, summary
        self._fanout = _Outlets(config, room)
        self._engine = Engine(config, config.source.format, self._fanout)
        self.metrics = Metrics(self._engine.pipeline, self._fanout.sinks)
        self._delivered = self._rounds = self._snapshot_bytes = self._replay_bytes = 0
        self._replay_seconds = 0.0
        self._snapshot_at = self._round_at = time.monotonic()
        self._receipt_due = False

    def start(self, shards: int) -> None:
        """Take over from the last owner or, if there was none, learn `train`."""
        if checkpoint := self._read_snapshot():
            self._restore(checkpoint)
        elif self._config.train:
            self._train(self._config.train, shards)
        if saved := b"".join(self._vault.read("receipt")):
            receipt = msgspec.msgpack.decode(saved, type=_Receipt)
            self._delivered = receipt.offset
            for sentence in self._fanout.load(receipt.sinks):
                log.warning("partition %d: %s", self.number, sentence)
        self._end_replay()

    def take(self, offset: int, data: bytes) -> None:
        if offset > self.offset:
            log.error(
                "partition %d: %d batches of events expired from the keyed topic before they were "
                "saved, and the models go on without them; raise its retention",
                self.number,
                offset - self.offset,
            )
            self.offset = offset
            self._end_replay()
        started = time.perf_counter()
        entries = self.merger.add(_decode_parcel(data))
        outcomes = [outcome for entry in entries for outcome in self._engine.apply(entry)]
        seconds = time.perf_counter() - started
        for results, chunk, _ in () if self._fanout.muted else outcomes:
            self._summary.add(results)
            self.metrics.observe(results, seconds / len(outcomes))
            self._receipt_due |= bool(chunk or len(results) or results.incidents)
        self.offset = offset + 1
        self._replay_seconds += seconds
        self._replay_bytes += len(data)
        self._end_replay()

    def heartbeat(self) -> None:
        if self._rounds != self.merger.rounds:
            self._rounds, self._round_at = self.merger.rounds, time.monotonic()
        if not self._fanout.muted:
            flowing = time.monotonic() - self._round_at < _LONGEST_ROUND_SECONDS
            self.metrics.heartbeat(source_up=flowing, backlog=self.merger.backlog)

    def save(self, *, leaving: bool = False) -> None:
        """Put in the vault whatever is due. The caller commits it."""
        if self._receipt_due or leaving:
            # Before the snapshot, which must never be ahead of it.
            receipt = _Receipt(max(self.offset, self._delivered), self._fanout.dump())
            self._vault.write("receipt", io.BytesIO(msgspec.msgpack.encode(receipt)))
            self._receipt_due = any(sink.pending for sink in receipt.sinks)
        if self.offset != self.snapshot_offset and (leaving or self._snapshot_is_due()):
            self._write_snapshot()

    def close(self) -> None:
        self._fanout.dump()  # Tells the sinks that another run will send what they cannot.
        self._fanout.close()

    def _snapshot_is_due(self) -> bool:
        age = time.monotonic() - self._snapshot_at
        # A snapshot waits for its own size in input, unless a replay would take too long.
        worthwhile = self._replay_bytes >= self._snapshot_bytes
        return (
            self.snapshot_offset is None
            or (worthwhile and age >= checkpoint_seconds(self._config))
            or self._replay_seconds >= _LONGEST_REPLAY_SECONDS
            or age >= _OLDEST_SNAPSHOT_SECONDS
        )

    def _write_snapshot(self) -> None:
        checkpoint = self._engine.snapshot()
        checkpoint.about.positions = {"offset": self.offset, "merger": self.merger.dump()}
        checkpoint.about.sinks = []
        with TemporaryDirectory(dir=self._scratch) as folder:
            write_checkpoint(path := Path(folder, "snapshot"), checkpoint)
            with path.open("rb") as file:
                self._vault.write("snapshot", file)
        self.snapshot_offset, self._snapshot_bytes = self.offset, checkpoint.size
        self._snapshot_at, self._replay_seconds, self._replay_bytes = time.monotonic(), 0.0, 0

    def _read_snapshot(self) -> Checkpoint | None:
        with TemporaryDirectory(dir=self._scratch) as folder:
            with (path := Path(folder, "snapshot")).open("wb") as file:
                file.writelines(self._vault.read("snapshot"))
            try:
                return read_checkpoint(path) if path.stat().st_size else None
            except DamagedError as error:
                raise StreamOutlierError(
                    f"cannot read the snapshot of partition {self.number}: {error}; delete "
                    f"{self._scratch} to fetch it again, or set a new `group` to start afresh"
                ) from None

    def _restore(self, checkpoint: Checkpoint) -> None:
        states = checkpoint.pipeline, self._engine.pipeline.dump([])
        # There is nowhere to set models aside, and other workers may still run the old config.
        if changed := changes(*(unpack(state["definitions"]) for state in states)) - {"threshold"}:
            sections = " and ".join(f"`{section}`" for section in sorted(changed))
            raise ConfigError(
                f"{sections} changed since this group's models were made; undo the change, or set "
                "a new `group` in the source to start afresh"
            )
        for sentence in self._engine.restore(checkpoint):
            log.warning("partition %d: %s", self.number, sentence)
        self.merger.load(checkpoint.about.positions["merger"])
        self.offset = self.snapshot_offset = checkpoint.about.positions["offset"]
        self._snapshot_bytes = checkpoint.size

    def _train(self, path: Path, shards: int) -> None:
        pipeline, usable = self._engine.pipeline, False
        for table in read_tables([path], self._config, pipeline.fields):
            places = shards_of(table, self._config.key, shards)
            own, usable = places == self.number, usable or bool((places >= 0).any())
            # Its origin no longer fits, but nothing is reported of single rows of history.
            pipeline.train(
                replace(
                    table,
                    size=int(own.sum()),
                    numbers={name: column[own] for name, column in table.numbers.items()},
                    texts={
                        n: text._replace(codes=text.codes[own]) for n, text in table.texts.items()
                    },
                    times=None if table.times is None else table.times[own],
                )
            )
        if not usable:
            raise StreamOutlierError(f"{path}: no row was usable, so nothing was learned")

    def _end_replay(self) -> None:
        if self._fanout.muted and self.offset >= self._delivered:
            self._fanout.muted = False
            self._fanout.resume(self._engine.pipeline.open_incidents(), newcomers=True)
            self._receipt_due = True
            self.heartbeat()
