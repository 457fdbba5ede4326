"""Reads a backlog of several files in rounds: a chunk from each that is not far enough ahead."""

from dataclasses import replace

from stream_outlier.runtime.ordering.merge import LaneMerge
from stream_outlier.sources.base import Source, SourceBatch

_MOST_HELD_BYTES = 1 << 26
"""Past this, further files wait to join the merge, so that memory stays bounded."""


def read_round(source: Source, merge: LaneMerge, timeout: float) -> SourceBatch:
    """One journal entry's input. While only one file has any, that is the source's own batch."""
    schedule, begun, room = source.schedule, merge.lanes(), _MOST_HELD_BYTES - merge.held_bytes
    deferred = schedule.unread() - begun if room < 0 else set()
    schedule.passed_over, schedule.lane = merge.sated() | deferred, None
    batch = source.read(timeout)
    if not begun and (schedule.lane is None or schedule.unread() <= {schedule.lane}):
        return batch
    joined, hungry = SourceBatch(backlog=batch.backlog, finite=batch.finite), set[str]()
    while batch.has_input:
        joined.chunks.extend(batch.chunks)
        joined.positions.update(batch.positions)
        joined.rejected.extend(batch.rejected)
        if (lane := schedule.lane) is not None:
            joined.lanes.update((chunk.stream, lane) for chunk in batch.chunks)
            begun.add(lane)
            schedule.passed_over.add(lane)
            if (room := room - batch.size) < 0:
                schedule.passed_over |= schedule.unread() - begun
            # Listing the unread lanes after every read would take time by the square of them.
            if room >= 0 and lane in hungry and len(hungry) > 1:
                hungry.remove(lane)
            elif not (hungry := schedule.unread() - schedule.passed_over):
                return replace(joined, awaited=sorted(schedule.unread() & begun))
        schedule.lane = None
        batch = SourceBatch() if source.ended else source.read(0)
    return replace(joined, awaited=[])
