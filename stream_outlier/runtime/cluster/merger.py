"""Turns one partition of the keyed topic into one stream in order of time.

Workers send on their source partitions at different speeds, and a dead one sends nothing. Scored
as they came, those partitions' keys would seem silent and their windows late. So events wait for
the end of a round, which is when every source partition has sent a mark.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from stream_outlier.batch import SECOND, Chunk
from stream_outlier.runtime.cluster.shuffle import Mark, Parcel
from stream_outlier.runtime.persistence.journal import Entry
from stream_outlier.sources.base import CHUNK_BYTES, SourceBatch
from stream_outlier.sources.kafka.merge import Messages, merge
from stream_outlier.sources.message_metadata import Envelopes


class _Progress(msgspec.Struct):
    taken: list[int] = []
    """For each source partition, the offset before which any event is a repeat."""
    marks: dict[int, Mark] = {}
    """The latest of each source partition in this round."""
    horizon: int = 0
    """The latest stamp that was held when the last round ended."""
    backlog: bool = True
    ticked: int = 0
    lines: int = 0


class Merger:
    """It reads no clock, so the same parcels always give the same entries."""

    def __init__(self, topic: str) -> None:
        self.rounds = 0
        self._topic = topic
        self._progress = _Progress()
        self._held: list[Messages] = []
        self._released: list[int] = []

    @property
    def backlog(self) -> bool:
        return self._progress.backlog

    def taken(self, partition: int) -> int:
        return sum(self._progress.taken[partition : partition + 1])

    def released(self, partition: int) -> int:
        """The offset before which all of a source partition's events have been scored."""
        return sum(self._released[partition : partition + 1])

    def add(self, parcel: Parcel) -> list[Entry]:
        progress, taken, messages = self._progress, self._progress.taken, parcel.messages
        taken += [0] * (parcel.sources - len(taken))
        if messages.total:
            # After a failover, whatever the dead worker had not committed is sent again.
            fresh = messages.only(messages.offsets >= np.array(taken)[messages.partitions])
            self._held.append(fresh)
            for partition, offset in fresh.next_offsets().items():
                taken[partition] = offset
        for mark in parcel.marks:
            progress.marks[mark.partition] = mark
            taken[mark.partition] = max(taken[mark.partition], mark.offset)
        return list(self._end_round()) if len(progress.marks) == len(taken) else []

    def dump(self) -> Any:
        return msgspec.msgpack.encode(
            [self._progress, Parcel.of(Messages.joined(self._held), [], 0)]
        )

    def load(self, saved: Any) -> None:
        self._progress, held = msgspec.msgpack.decode(saved, type=tuple[_Progress, Parcel])
        self._held = [held.messages] if held.lines else []

    def _end_round(self) -> Iterator[Entry]:
        progress = self._progress
        marks, progress.marks = list(progress.marks.values()), {}
        self.rounds += 1
        self._released = list(progress.taken)
        was_backlog, progress.backlog = progress.backlog, any(mark.backlog for mark in marks)
        now = min(mark.sent for mark in marks)
        if self._held:
            for messages in self._release(marks).pieces(CHUNK_BYTES):
                yield self._delivery(messages, backlog=was_backlog or progress.backlog)
        elif now >= progress.ticked + SECOND and not any(mark.behind for mark in marks):
            progress.ticked = now
            yield now
        if was_backlog and not progress.backlog:
            yield SourceBatch()

    def _release(self, marks: list[Mark]) -> Messages:
        """The events that nothing can precede any more."""
        progress = self._progress
        # Marks are made at different moments, so a round can vouch only for the one before it.
        # Each bound joins the merge as an empty message, the horizon in a partition of its own.
        bounds = {mark.partition: mark.stamp for mark in marks if mark.behind}
        bounds[len(marks)] = progress.horizon
        empties = Messages.empty(bounds, 0, list(bounds.values()))
        parts = merge(Messages.joined([*self._held, empties]), bounds)
        due, held = (part.only(part.sizes > 0) for part in parts)
        self._held = [held] if held.total else []
        progress.horizon = int(held.stamps.max(initial=0))
        for partition, first in zip(*np.unique(held.partitions, return_index=True), strict=True):
            self._released[partition] = int(held.offsets[first])
        return due

    def _delivery(self, messages: Messages, *, backlog: bool) -> SourceBatch:
        progress, times = self._progress, messages.stamps * 1_000
        data = b"\n".join([*messages.payloads.tolist(), b""])
        chunk = Chunk(data, "kafka", first_line=progress.lines + 1, arrived=int(times[-1]))
        progress.lines += messages.total
        names = [f"{self._topic}[{partition}]" for partition in range(len(progress.taken))]
        envelopes = Envelopes.of(names, messages.partitions, messages.offsets, times)
        return SourceBatch([chunk], backlog=backlog, envelopes=envelopes)
