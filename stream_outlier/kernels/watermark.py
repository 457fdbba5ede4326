"""The watermark: how far event time has got, judged so that a few wrong stamps cannot move it.

The user docs call it feed time.
"""

import numpy as np

from stream_outlier.batch import DAY, Ints
from stream_outlier.kernels.jit import kernel
from stream_outlier.model.state import KeyedState, State

NEVER = -(1 << 61)
"""Earlier than any stamp, with room left to subtract it from one."""
FOREVER = -NEVER
CLOCK_FAULT = 366 * DAY
"""A step of time that is longer than this is a wrong clock."""

LAG = 7
"""How many rows the watermark is behind stamps that arrive in order."""
_RECENT = 2 * LAG + 1


class Watermark(KeyedState):
    """The running maximum of the median of the last 15 stamps.

    Between calls of `advance` it moves at least as far as the wall clock. It never jumps to the
    wall clock, since stamps may be years behind that for good reasons. Until eight events have
    arrived it is the earliest stamp, so only then can it step back, from a wrong first stamp.
    """

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        """Forget all stamps, so that the watermark can start again from an earlier time."""
        self._recent = np.empty(0, np.int64)
        self._now = NEVER
        self._offset = NEVER
        """The most that the watermark has been ahead of the wall clock."""

    @property
    def now(self) -> int:
        """The watermark, which is NEVER until an event has arrived."""
        return self._now

    def stamp(self, times: Ints) -> Ints:
        """The watermark once each of these events has arrived."""
        if not len(times):
            return times
        stamps = np.concatenate((self._recent, times))
        watermarks = _watermarks(stamps, len(self._recent), self._now)
        if len(self._recent) <= LAG and watermarks.min() < self._now:
            self._offset = NEVER
        self._recent = stamps[1 - _RECENT :]
        self._now = watermarks.item(-1)
        return watermarks

    def advance(self, now: int) -> None:
        """Take the wall clock's time, from a live runner that has nothing left to read."""
        if self._now != NEVER:
            self._offset = max(self._offset, self._now - now)
            self._now = now + self._offset

    def dump(self, slots: Ints) -> State:
        return {
            "recent": self._recent.copy(),
            "now": np.array(self._now),
            "offset": np.array(self._offset),
        }

    def load(self, slots: Ints, state: State) -> None:
        self._recent = state["recent"].copy()
        self._now, self._offset = int(state["now"]), int(state["offset"])


@kernel
def _watermarks(stamps: Ints, first: int, now: int) -> Ints:
    watermarks = np.empty(len(stamps) - first, np.int64)
    in_order = 0
    for row in range(len(stamps)):
        in_order = in_order + 1 if row and stamps[row] >= stamps[row - 1] else 1
        if row < first:
            continue
        if row <= LAG:
            now = stamps[row] if row == 0 else min(now, stamps[row])
        elif in_order >= _RECENT:
            now = max(now, stamps[row - LAG])
        else:
            # At most LAG stamps were ahead before this row, so if one more is, the earliest of
            # them is the median.
            ahead, earliest = 0, FOREVER
            for recent in range(max(row + 1 - _RECENT, 0), row + 1):
                ahead += stamps[recent] > now
                earliest = min(earliest, stamps[recent] if stamps[recent] > now else FOREVER)
            if ahead > LAG:
                now = earliest
        watermarks[row - first] = now
    return watermarks
