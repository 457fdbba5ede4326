"""A Quix application that takes its messages in batches.

Quix's public API makes several Python calls for each message, and tells nobody when a partition
moves. So this module, and no other, overrides its private methods.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException, Message, TopicPartition
from prometheus_client import CollectorRegistry
from quixstreams import Application
from quixstreams.checkpointing.exceptions import CheckpointConsumerCommitError
from quixstreams.exceptions import QuixException

from stream_outlier.clients.kafka import ClientLog
from stream_outlier.config import Config
from stream_outlier.errors import StreamOutlierError
from stream_outlier.runtime.backpressure import Backpressure
from stream_outlier.runtime.cluster.blob_store import BlobStore
from stream_outlier.runtime.cluster.metrics import WorkerMetrics
from stream_outlier.runtime.cluster.router import MOST_AT_ONCE, REPLY_SECONDS, Router
from stream_outlier.runtime.cluster.settings import application_settings, own_topic
from stream_outlier.runtime.cluster.shard import Shard
from stream_outlier.runtime.cluster.shuffle import Partitioner
from stream_outlier.runtime.job import checkpoint_seconds, state_folder
from stream_outlier.runtime.metrics.collector import stall_since
from stream_outlier.runtime.metrics.server import try_to_serve
from stream_outlier.runtime.precompile import precompile
from stream_outlier.runtime.totals import RunSummary
from stream_outlier.sources.kafka import KafkaOptions

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.05
_SCORING_SECONDS = 0.1


def run_worker(
    config: Config, source: KafkaOptions, folder: Path, should_stop: Callable[[], bool]
) -> None:
    """Run one worker until told to stop. `source` comes from `cluster_source`."""
    (local := state_folder(config, folder) / "cluster").mkdir(0o700, parents=True, exist_ok=True)
    precompile(config)
    try:
        worker = Worker(config, source, local, should_stop)
        with ExitStack() as closing:
            worker.serve_metrics(closing)
            worker.run()
    except (QuixException, KafkaException) as error:
        cause = ClientLog(source.client).redact(str(error.__cause__ or error))
        raise StreamOutlierError(f"Kafka: {cause}") from None
    log.info("stopped after %s", worker.summary.describe(config))


class Worker(Application):
    """One cluster process: it routes its source partitions and scores its shards."""

    def __init__(
        self, config: Config, source: KafkaOptions, folder: Path, should_stop: Callable[[], bool]
    ) -> None:
        super().__init__(**application_settings(source, folder))
        self.summary = RunSummary()
        self._pipeline_config, self._folder, self._should_stop = config, folder, should_stop
        self._log = ClientLog(source.client)
        self._backpressure = Backpressure(lambda: not should_stop())
        reset = source.client.get("auto.offset.reset")
        self._from_end = bool(reset and reset.get_secret_value() in ("latest", "largest", "end"))

        events = self.topic(source.topic)
        keyed = self._topic_manager.repartition_topic(
            "keyed", events.name, own_topic(events.broker_config)
        )
        self.dataframe(events)
        self._stream = self.dataframe(keyed).stream_id
        self._state_manager.register_store(
            self._stream, changelog_config=own_topic(keyed.broker_config)
        )
        self._events, self._keyed = events.name, keyed.name
        self._shard_count = keyed.broker_config.num_partitions or 1
        partitioner = Partitioner(source, config.key, self._shard_count)
        sources = events.broker_config.num_partitions or 1
        self._router = Router(self._consumer, events.name, partitioner, sources)

        self._shards: dict[int, Shard] = {}
        self._unopened: list[TopicPartition] = []
        self._rebalances = 0
        self._inbox: deque[Any] = deque()
        self._saved_at = self._turned_at = time.monotonic()

    def serve_metrics(self, closing: ExitStack) -> None:
        config, registry = self._pipeline_config, CollectorRegistry()
        registry.register(WorkerMetrics(config.name, lambda: list(self._shards.values())))
        if server := try_to_serve(config.metrics, registry, self._check_health):
            closing.callback(server.close)

    def _process_message(self, dataframe_composed: Any) -> None:
        """Run one turn of the loop. Quix does not call this while it restores a partition."""
        self._turned_at = time.monotonic()
        if self._should_stop():
            self.stop()
            return
        if self._unopened:
            self._open()
        rebalances = self._rebalances
        received = self._consumer.consume(MOST_AT_ONCE, 0 if self._inbox else _WAIT_SECONDS)
        if self._unopened or self._rebalances != rebalances:
            return  # Opening a partition seeks, so these messages come again.
        self._receive(received)
        for shard, batch in self._router.batches():
            self._producer.produce(self._keyed, batch, partition=shard)
        self._producer.poll(0)
        deadline = time.monotonic() + _SCORING_SECONDS
        while self._inbox and time.monotonic() < deadline:
            message = self._inbox.popleft()
            self._shards[message.partition()].take(message.offset(), message.value())
        self._router.throttle(self._scored)
        for each in self._shards.values():
            each.heartbeat()
        if time.monotonic() >= self._saved_at + checkpoint_seconds(self._pipeline_config):
            self._save()

    def _receive(self, received: list[Any]) -> None:
        if errors := list(filter(None, map(Message.error, received))):
            for error in errors:
                if error.fatal():
                    raise KafkaException(error)
                self._log.warn(error.name(), error.str())
            received = [message for message in received if not message.error()]
        topics = list(map(Message.topic, received))
        self._inbox.extend(compress(received, map(self._keyed.__eq__, topics)))
        self._router.add(list(compress(received, map(self._events.__eq__, topics))))

    def _scored(self, partition: int) -> float:
        offsets = (shard.merger.released(partition) for shard in self._shards.values())
        return min(offsets, default=math.inf)

    def _on_assign(self, consumer: Any, topic_partitions: list[TopicPartition]) -> None:
        super()._on_assign(consumer, topic_partitions)
        self._rebalances += 1
        self._unopened = [
            TopicPartition(place.topic, place.partition)
            for place in topic_partitions
            if place.topic in (self._events, self._keyed)
        ]
        if not self._unopened:
            log.info("standing by, as other workers hold every partition")

    def _open(self) -> None:
        """Load the assigned shards, and read each partition from where it is needed."""
        for place in self._unopened:
            if place.topic == self._keyed and place.partition not in self._shards:
                self._load(place.partition)
                return  # One a turn, as a worker that stays away from the client is taken for dead.
        try:
            for place in self._consumer.committed(self._unopened, REPLY_SECONDS):
                if place.error:
                    raise KafkaException(place.error)
                self._seek(place)
        except KafkaException as error:  # As when the client has not begun to fetch yet.
            log.debug("cannot open the partitions yet: %s", error)
            return
        self._consumer.resume(self._unopened)
        self._unopened = []
        self._save()  # A new shard's first snapshot records the config that the group runs.
        log.info("holding partitions %s of %d", sorted(self._shards), self._shard_count)

    def _load(self, number: int) -> None:
        context = self._processing_context
        blobs = BlobStore(lambda: context.checkpoint.get_store_transaction(self._stream, number))
        shard = self._shards[number] = Shard(
            self._pipeline_config, number, blobs, self._folder, self.summary, self._backpressure
        )
        shard.start(self._shard_count)

    def _seek(self, place: TopicPartition) -> None:
        first, end = self._consumer.get_watermark_offsets(place, REPLY_SECONDS)
        if place.topic == self._keyed:
            start = known = self._shards[place.partition].offset
        else:
            # Quix cannot commit offset 0, so only a group that has never run may skip to the end.
            skips = self._from_end and not any(shard.offset for shard in self._shards.values())
            start = place.offset if place.offset >= 0 else end if skips else first
            known = max([start, *(s.merger.taken(place.partition) for s in self._shards.values())])
            self._router.open(place.partition, start, end)
        if known > end:
            raise StreamOutlierError(
                f"{place.topic}[{place.partition}] ends at offset {end}, but the saved state has "
                f"read to {known}; if the topic was made anew, set a new `group` in the source"
            )
        self._consumer.seek(TopicPartition(place.topic, place.partition, max(start, first)))

    def _save(self, *, leaving: bool = False) -> None:
        """Commit the shards' state, and then the offsets, whose commit may fail without harm."""
        context = self._processing_context
        commit = partial(context.commit_checkpoint, force=True)
        for shard in self._shards.values():
            shard.save(leaving=leaving)
            commit()
        snapshots = {number: shard.snapshot_offset for number, shard in self._shards.items()}
        for topic, offsets in (self._events, self._router.offsets), (self._keyed, snapshots):
            for partition, offset in offsets.items():
                if offset:
                    context.store_offset(topic, partition, offset - 1)
        try:
            commit()  # It first waits until the brokers have every batch.
        except CheckpointConsumerCommitError as error:
            log.debug("cannot commit offsets, as during a rebalance: %s", error)
            context.init_checkpoint()  # type: ignore[no-untyped-call]
        self._saved_at = time.monotonic()

    def _on_revoke(self, consumer: Any, topic_partitions: list[TopicPartition]) -> None:
        self._leave(save=not (self._failed or self._unopened))
        super()._on_revoke(consumer, topic_partitions)

    def _on_lost(self, consumer: Any, topic_partitions: list[TopicPartition]) -> None:
        log.warning("the group took this worker for dead; its latest records may repeat")
        self._leave(save=False)
        super()._on_lost(consumer, topic_partitions)

    def _leave(self, *, save: bool) -> None:
        """Close all shards, as Quix's range assignor revokes every partition at a rebalance."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(Shard.close, self._shards.values()))
        if save:
            self._save(leaving=True)
        self._processing_context.init_checkpoint()  # type: ignore[no-untyped-call]
        self._rebalances += 1
        self._shards, self._unopened = {}, []
        self._router.close()
        self._inbox.clear()

    def _check_health(self) -> str | None:
        if self._unopened:  # Restoring or training can rightly take long.
            self._turned_at = time.monotonic()
        return stall_since(self._turned_at)
