"""The `kafka` source."""

from typing import Literal

from pydantic import Field

from stream_outlier.clients.kafka import TopicOptions
from stream_outlier.options import Component
from stream_outlier.sources.base import Source
from stream_outlier.sources.messages import MessageOptions
from stream_outlier.sources.positions import Positions


class KafkaOptions(TopicOptions, MessageOptions):
    """Reads every partition of a Kafka topic."""

    needs_library = "confluent_kafka"

    type: Literal["kafka"] = "kafka"
    group: str | None = Field(None, min_length=1)
    """The group under which offsets are committed; by default `stream-outlier-NAME`. A new group
    starts at the earliest offset."""

    def group_for(self, pipeline: str) -> str:
        return self.group or f"stream-outlier-{pipeline}"

    def consumes_from(self, sink: Component) -> bool:
        if not isinstance(sink, TopicOptions):
            return False
        return sink.topic == self.topic and not set(self.brokers).isdisjoint(sink.brokers)

    def build(self, pipeline: str, positions: Positions | None) -> Source:
        from stream_outlier.sources.kafka.source import KafkaSource

        return KafkaSource(self, self.group_for(pipeline), positions or {})
