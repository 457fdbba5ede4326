"""Sends the events of a worker's source partitions on to the shards that own their keys."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from confluent_kafka import KafkaException, TopicPartition

from stream_outlier.runtime.cluster.shuffle import Mark, Sorter
from stream_outlier.sources.kafka.merge import Messages

MOST_AT_ONCE = 10_000
REPLY_SECONDS = 10.0
_ROUND_SECONDS = 0.2
_BACKLOG_MESSAGES = 10_000
_UNSCORED_BYTES = 1 << 23
_FURTHEST_AHEAD_MILLISECONDS = 10_000


@dataclass
class _Lane:
    """One source partition."""

    place: TopicPartition
    offset: int
    goal: int
    """The offset at which its backlog ends."""
    stamp: int = 0
    paused: bool = False
    unscored: deque[tuple[int, int]] = field(default_factory=deque)
    """The end offset and the bytes of each batch that is sent but not yet scored."""


class Router:
    def __init__(self, consumer: Any, topic: str, sorter: Sorter, sources: int) -> None:
        self._consumer, self._topic, self._sorter, self._sources = consumer, topic, sorter, sources
        self._lanes: dict[int, _Lane] = {}
        self._unsent: list[Messages] = []
        self._sent_at = 0.0

    @property
    def offsets(self) -> dict[int, int]:
        """How far each partition has been sent on."""
        return {partition: lane.offset for partition, lane in self._lanes.items()}

    def open(self, partition: int, start: int, end: int) -> None:
        self._lanes[partition] = _Lane(TopicPartition(self._topic, partition), start, end)
        self._sources = max(self._sources, partition + 1)

    def close(self) -> None:
        """What was not sent is not committed, so the next owner reads it."""
        self._lanes, self._unsent = {}, []

    def add(self, received: list[Any]) -> None:
        if received:
            self._unsent.append(Messages.of(received))

    def parcels(self) -> Iterator[tuple[int, bytes]]:
        """What is due to be sent, and to which shard."""
        full = sum(part.total for part in self._unsent) >= MOST_AT_ONCE
        if not self._lanes or not (full or time.monotonic() >= self._sent_at + _ROUND_SECONDS):
            return
        self._sent_at, now = time.monotonic(), time.time_ns() // 1_000
        messages, self._unsent = Messages.joined(self._unsent), []
        # A stamp from the far future would hold back all that follows it in its partition.
        sane = (messages.stamps > 0) & (
            messages.stamps < now // 1_000 + _FURTHEST_AHEAD_MILLISECONDS
        )
        messages = messages._replace(stamps=np.where(sane, messages.stamps, now // 1_000))
        for partition, offset in messages.next_offsets().items():
            lane, own = self._lanes[partition], messages.partitions == partition
            lane.offset, lane.stamp = offset, int(messages.stamps[own][-1])
            lane.unscored.append((offset, int(messages.sizes[own].sum())))
        marks = [self._mark(lane, now) for lane in self._lanes.values()]
        yield from self._sorter.sort(messages, marks, self._sources)

    def throttle(self, scored: Callable[[int], float]) -> None:
        """Pause the partitions that are far ahead of the scoring, so that little has to wait."""
        for partition, lane in self._lanes.items():
            while lane.unscored and lane.unscored[0][0] <= scored(partition):
                lane.unscored.popleft()
            waiting = sum(size for _, size in lane.unscored)
            if not lane.paused and waiting > _UNSCORED_BYTES:
                self._consumer.pause([lane.place])
                lane.paused = True
            elif lane.paused and waiting <= _UNSCORED_BYTES // 2:
                self._resume(lane)

    def _resume(self, lane: _Lane) -> None:
        try:  # The end that the client remembers is from before the pause.
            _, lane.goal = self._consumer.get_watermark_offsets(lane.place, REPLY_SECONDS)
        except KafkaException:
            return
        self._consumer.resume([lane.place])
        lane.paused = False

    def _mark(self, lane: _Lane, now: int) -> Mark:
        _, end = self._consumer.get_watermark_offsets(lane.place, cached=True)
        # Only the client's position passes the markers at the end of a transaction.
        position = max(lane.offset, self._consumer.position([lane.place])[0].offset)
        if end - position > _BACKLOG_MESSAGES and position >= lane.goal:
            lane.goal = end
        backlog = lane.paused or position < lane.goal
        behind = backlog or position < end
        return Mark(lane.place.partition, lane.offset, lane.stamp, behind, backlog, now)
