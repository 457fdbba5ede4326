"""How Quix is set up: its clients, its topics, its local store and its log."""

import logging
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException
from quixstreams.models import TopicAdmin, TopicConfig, TopicManager
from quixstreams.state.rocksdb import RocksDBOptions

from stream_outlier.clients.kafka import ClientLog, open_client
from stream_outlier.errors import StreamOutlierError
from stream_outlier.sources.kafka import KafkaOptions

_LARGEST_MESSAGE = 1 << 22
_WEEK_MILLISECONDS = 7 * 86_400_000
_CONSUMER = {
    # Every shard waits for a dead worker's partitions, and the default wait is 45 s.
    "session.timeout.ms": 10_000,
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
}
_PRODUCER = {
    "compression.type": "lz4",
    "message.max.bytes": _LARGEST_MESSAGE,
    # A shard takes whatever lies before the latest offset for a repeat, so none may be left out.
    "enable.gapless.guarantee": True,
    "message.timeout.ms": 0,
}


class _Admin(TopicAdmin):
    """A topic admin that asks only for metadata, and so needs no right to read topics' configs."""

    def inspect_topics(
        self, topic_names: list[str], timeout: float = 30
    ) -> dict[str, TopicConfig | None]:
        topics = self.list_topics(timeout)
        return {
            name: TopicConfig(len(found.partitions), len(found.partitions[0].replicas))
            if (found := topics.get(name)) and found.partitions
            else None
            for name in topic_names
        }


class _QuixLogHandler(logging.Handler):
    """A handler that passes Quix's log to ours, with secrets redacted."""

    def __init__(self, client_log: ClientLog) -> None:
        super().__init__()
        self._client_log = client_log

    def emit(self, record: logging.LogRecord) -> None:
        # Consumer and producer get the same `client` settings, and each remarks on the other's.
        if "CONFWARN" not in (text := record.getMessage()):
            self._client_log.warn(text[:25], text)


def application_settings(source: KafkaOptions, folder: Path) -> dict[str, Any]:
    """The arguments of Quix's Application."""
    assert source.group
    probe, client_log = open_client("Consumer", source, {"group.id": source.group})
    probe.close()  # It has only checked the settings.
    logger = logging.getLogger("quixstreams")
    logger.handlers, logger.propagate = [_QuixLogHandler(client_log)], False
    logger.setLevel(logging.WARNING)
    client: dict[str, Any] = {"client.id": "stream-outlier"}
    for name, secret in source.client.items():
        value = secret.get_secret_value()
        client[name] = int(value) if name.endswith(".ms") and value.isdecimal() else value
    brokers = ",".join(source.brokers)
    admin = _Admin(brokers, extra_config=client)
    try:
        found = admin.inspect_topics([source.topic])[source.topic]
    except KafkaException:
        raise StreamOutlierError(f"no Kafka broker answers at {brokers}") from None
    if not found:
        raise StreamOutlierError(f"Kafka has no topic {source.topic}, or does not let us see it")
    return {
        "broker_address": brokers,
        "consumer_group": source.group,
        "consumer_extra_config": _CONSUMER | client,
        "producer_extra_config": client | _PRODUCER,
        "topic_manager": TopicManager(admin, source.group),
        "auto_offset_reset": "earliest",
        "auto_recover_from_source_offset_out_of_range": False,
        "broker_availability_timeout": 0,
        "commit_interval": float("inf"),  # The worker says when.
        "loglevel": None,
        "state_dir": folder,
        # The store is read once for each assignment, so its caches would only take memory.
        "rocksdb_options": RocksDBOptions(write_buffer_size=1 << 23, block_cache_size=1 << 23),
    }


def own_topic(like: TopicConfig) -> TopicConfig:
    """The settings of the keyed topic and the changelog. Quix makes the latter compacted."""
    settings = {"max.message.bytes": str(_LARGEST_MESSAGE), "retention.ms": str(_WEEK_MILLISECONDS)}
    return TopicConfig(like.num_partitions, like.replication_factor, settings)
