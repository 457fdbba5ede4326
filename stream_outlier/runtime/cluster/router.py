"""The sending side of the shuffle: source partitions in, batches for each shard out."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from confluent_kafka import KafkaException, TopicPartition

from stream_outlier.clients.kafka import is_backlog
from stream_outlier.runtime.cluster.shuffle import Partitioner, PartitionWatermark
from stream_outlier.sources.kafka.merge import Messages

MOST_AT_ONCE = 10_000
REPLY_SECONDS = 10.0
_ROUND_SECONDS = 0.2
_UNSCORED_BYTES = 1 << 23
_FURTHEST_AHEAD_MILLISECONDS = 10_000


@dataclass
class _PartitionState:
    """How far one source partition has been read, sent and scored."""

    place: TopicPartition
    offset: int
    goal: int
    """The offset at which its backlog ends."""
    stamp: int = 0
    paused: bool = False
    unscored: deque[tuple[int, int]] = field(default_factory=deque)
    """The end offset and the bytes of each batch that is sent but not yet scored."""


class Router:
    """Batches a worker's source messages, adds watermarks, and applies back-pressure."""

    def __init__(self, consumer: Any, topic: str, partitioner: Partitioner, sources: int) -> None:
        self._consumer, self._topic = consumer, topic
        self._partitioner, self._sources = partitioner, sources
        self._partitions: dict[int, _PartitionState] = {}
        self._unsent: list[Messages] = []
        self._sent_at = 0.0

    @property
    def offsets(self) -> dict[int, int]:
        """How far each partition has been sent on."""
        return {partition: state.offset for partition, state in self._partitions.items()}

    def open(self, partition: int, start: int, end: int) -> None:
        self._partitions[partition] = _PartitionState(
            TopicPartition(self._topic, partition), start, end
        )
        self._sources = max(self._sources, partition + 1)

    def close(self) -> None:
        """Drop all partitions. Unsent messages are not committed, so the next owner reads them."""
        self._partitions, self._unsent = {}, []

    def add(self, received: list[Any]) -> None:
        if received:
            self._unsent.append(Messages.of(received))

    def batches(self) -> Iterator[tuple[int, bytes]]:
        """Yield each shard's number and encoded batch, if a round is due."""
        full = sum(part.total for part in self._unsent) >= MOST_AT_ONCE
        if not self._partitions or not (full or time.monotonic() >= self._sent_at + _ROUND_SECONDS):
            return
        self._sent_at, now = time.monotonic(), time.time_ns() // 1_000
        messages, self._unsent = Messages.joined(self._unsent), []
        # A stamp from the far future would hold back all that follows it in its partition.
        sane = (messages.stamps > 0) & (
            messages.stamps < now // 1_000 + _FURTHEST_AHEAD_MILLISECONDS
        )
        messages = messages._replace(stamps=np.where(sane, messages.stamps, now // 1_000))
        for partition, offset in messages.next_offsets().items():
            state, own = self._partitions[partition], messages.partitions == partition
            state.offset, state.stamp = offset, int(messages.stamps[own][-1])
            state.unscored.append((offset, int(messages.sizes[own].sum())))
        watermarks = [self._watermark(state, now) for state in self._partitions.values()]
        yield from self._partitioner.split(messages, watermarks, self._sources)

    def throttle(self, scored: Callable[[int], float]) -> None:
        """Pause the partitions that are far ahead of the scoring, to bound the merge buffers."""
        for partition, state in self._partitions.items():
            while state.unscored and state.unscored[0][0] <= scored(partition):
                state.unscored.popleft()
            waiting = sum(size for _, size in state.unscored)
            if not state.paused and waiting > _UNSCORED_BYTES:
                self._consumer.pause([state.place])
                state.paused = True
            elif state.paused and waiting <= _UNSCORED_BYTES // 2:
                self._resume(state)

    def _resume(self, state: _PartitionState) -> None:
        try:  # The end that the client remembers is from before the pause.
            _, state.goal = self._consumer.get_watermark_offsets(state.place, REPLY_SECONDS)
        except KafkaException:
            return
        self._consumer.resume([state.place])
        state.paused = False

    def _watermark(self, state: _PartitionState, now: int) -> PartitionWatermark:
        _, end = self._consumer.get_watermark_offsets(state.place, cached=True)
        # Only the client's position passes the markers at the end of a transaction.
        position = max(state.offset, self._consumer.position([state.place])[0].offset)
        if is_backlog(position, end) and position >= state.goal:
            state.goal = end
        backlog = state.paused or position < state.goal
        behind = backlog or position < end
        return PartitionWatermark(
            state.place.partition, state.offset, state.stamp, behind, backlog, now
        )
