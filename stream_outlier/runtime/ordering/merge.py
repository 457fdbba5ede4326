"""Merges the rows of several files by event time, while each file keeps its own order."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stream_outlier.batch import SECOND, Ints, Table
from stream_outlier.kernels.jit import kernel
from stream_outlier.runtime.ordering.piece import Decoded, Piece, SavedPiece

_CLOCK_TOLERANCE = 30 * SECOND
"""A file that seems less out of step than this was only written or read a little late."""
_NEAR_ROWS = 16
"""In a file of keys whose clocks differ, each is expected to show within so many rows."""


class SavedLane(msgspec.Struct):
    """A lane, as a checkpoint holds it."""

    pieces: list[SavedPiece]
    offset: int | None


@dataclass(slots=True)
class _Lane:
    """The rows that wait from one file and its generations."""

    pieces: list[Piece] = field(default_factory=list)
    offset: int | None = None
    """How far its clock is ahead of the others', once that has been judged."""

    @property
    def lead(self) -> int:
        """How many of the last rows are not trusted to tell how far the lane has been read."""
        return max((self.pieces[-1].table.size + 1) // 2, 1)

    @property
    def sated(self) -> bool:
        return bool(self.pieces) and sum(piece.waiting for piece in self.pieces) >= self.lead

    def turns(self) -> Ints:
        """When each waiting row is due, by the lane's slowest clock. Stray stamps have no say."""
        stamps = self.stamps()
        if (stamps[1:] < stamps[:-1]).any():
            padded = np.pad(stamps, (0, _NEAR_ROWS - 1), "edge")
            stamps = _longest_rise(sliding_window_view(padded, _NEAR_ROWS).min(axis=1))
        return stamps - (self.offset or 0)

    def stamps(self) -> Ints:
        return np.concatenate([_stamps(piece.table)[piece.start :] for piece in self.pieces])


class LaneMerge:
    """Holds each file's rows until no other file can still give earlier ones."""

    def __init__(self) -> None:
        self._lanes: dict[str, _Lane] = {}

    @property
    def holds_rows(self) -> bool:
        return bool(self._lanes)

    @property
    def held_bytes(self) -> int:
        return sum(len(piece.chunk.data) for piece in self.pieces())

    def pieces(self) -> Iterator[Piece]:
        return (piece for lane in self._lanes.values() for piece in lane.pieces)

    def lanes(self) -> set[str]:
        """The lanes of the merge that is under way."""
        return set(self._lanes)

    def sated(self) -> set[str]:
        """The lanes that need no more input for the merge to move on."""
        return {name for name, lane in self._lanes.items() if lane.sated}

    def add(self, lane: str, piece: Piece) -> None:
        self._lanes.setdefault(lane, _Lane()).pieces.append(piece)

    def release(self, awaited: Collection[str]) -> Iterator[Decoded]:
        """The rows that are due, given the lanes that have more to come."""
        if not self.sated().issuperset(awaited):
            return
        self._judge_clocks()
        turns = {name: lane.turns() for name, lane in self._lanes.items() if lane.pieces}
        horizon = min((turns[name][-self._lanes[name].lead] for name in awaited), default=None)
        due = {
            name: own if horizon is None else own[: own.searchsorted(horizon, "right")]
            for name, own in turns.items()
        }
        taken = [part for name in due for part in _take(self._lanes[name], len(due[name]))]
        if not awaited:
            self._lanes.clear()
        if taken:
            order = np.argsort(np.concatenate([*due.values()]), kind="stable")
            table = Table.joined([part for _, part in taken]).take(order)
            table.rejected.extend(each for _, part in taken for each in part.rejected)
            headers = {piece.chunk.name: piece.header for piece, _ in taken}
            yield Decoded(taken[-1][0].chunk, table, headers)

    def dump(self) -> dict[str, SavedLane]:
        return {
            name: SavedLane([piece.saved() for piece in lane.pieces], lane.offset)
            for name, lane in self._lanes.items()
        }

    def load(self, saved: dict[str, SavedLane], decode: Callable[[SavedPiece], Piece]) -> None:
        self._lanes = {
            name: _Lane(list(map(decode, lane.pieces)), lane.offset) for name, lane in saved.items()
        }

    def _judge_clocks(self) -> None:
        """Find the files whose clocks are off, which would otherwise go wholly first or last.

        Reading stopped at one moment, which on each file's clock lies between the last stamp that
        was read and the first that waits. The median of all those is nearest to every such span.
        A file with several clocks goes by the one that is nearest to that moment.
        """
        spans, starts, mixed = [], [], []
        for lane in (lane for lane in self._lanes.values() if lane.offset is None):
            lane.offset, head, before = 0, lane.stamps()[: 2 * _NEAR_ROWS], lane.pieces[0].before
            starts += head[:_NEAR_ROWS].tolist()
            if (np.diff(head) < -_CLOCK_TOLERANCE).sum() > 1:
                mixed.append((lane, head[:_NEAR_ROWS]))
            elif before is not None and len(head):
                spans.append((lane, sorted((before, head.item(0)))))
        moment = int(np.median([span for _, span in spans] or starts or 0))
        offsets = [(lane, min(max(moment, low), high) - moment) for lane, (low, high) in spans]
        for lane, head in mixed:
            row = int(np.abs(head - moment).argmin())
            offsets.append((lane, lane.turns().item(row) - head.item(row)))
        for lane, offset in offsets:
            lane.offset = offset if abs(offset) > _CLOCK_TOLERANCE else 0


def _take(lane: _Lane, rows: int) -> Iterator[tuple[Piece, Table]]:
    """Remove a lane's first rows. A piece's rejections go with the last of its rows."""
    while lane.pieces and (rows or not lane.pieces[0].waiting):
        piece = lane.pieces[0]
        count = min(rows, piece.waiting)
        part = piece.table.take(slice(piece.start, piece.start + count))
        piece.start, rows = piece.start + count, rows - count
        if not piece.waiting:
            part.rejected.extend(lane.pieces.pop(0).table.rejected)
        yield piece, part


def _stamps(table: Table) -> Ints:
    """Rows that were held when `time` left the config have none."""
    return np.zeros(table.size, np.int64) if table.times is None else table.times


@kernel
def _longest_rise(stamps: Ints) -> Ints:
    """The longest run of stamps that never falls, with each other replaced by the one before it."""
    ends, previous = np.empty(len(stamps), np.int64), np.empty(len(stamps), np.int64)
    length = 0
    for row in range(len(stamps)):
        low, high = 0, length
        while low < high:
            middle = (low + high) // 2
            if stamps[ends[middle]] <= stamps[row]:
                low = middle + 1
            else:
                high = middle
        ends[low], previous[row] = row, ends[low - 1] if low else -1
        length = max(length, low + 1)
    rising, member = np.empty(len(stamps), np.int64), ends[length - 1]
    for row in range(len(stamps) - 1, -1, -1):
        if row < member and previous[member] >= 0:
            member = previous[member]
        rising[row] = stamps[member]
    return rising
