"""Feed time: one clock for the whole feed, which a few wrong stamps cannot move."""

import numpy as np

from stream_outlier.batch import Ints
from stream_outlier.jit import kernel
from stream_outlier.state import State

NEVER = -(1 << 61)
"""Earlier than any stamp, with room left to subtract it from one."""

_RECENT = 15
_MAJORITY = _RECENT // 2 + 1


class FeedClock:
    """The running maximum of the median of the last 15 stamps.

    While the stamps do not move it, as when nothing arrives, it runs at the wall clock's pace. It
    never jumps to the wall clock, since stamps may be years behind that for good reasons.
    """

    def __init__(self) -> None:
        self._recent = np.empty(0, np.int64)
        self._median = NEVER
        self._now = NEVER
        self._wall = NEVER

    @property
    def now(self) -> int:
        """Feed time, which is NEVER until an event has arrived."""
        return self._now

    def stamp(self, times: Ints) -> Ints:
        """The feed time once each of these events has arrived."""
        if not len(times):
            return times
        stamps = np.concatenate((self._recent, times))
        medians = _highest_medians(stamps, len(self._recent), self._median)
        self._recent = stamps[1 - _RECENT :].copy()
        self._median = int(medians[-1])
        feed_times = np.maximum(medians, self._now, out=medians)
        if feed_times[-1] > self._now:
            self._now, self._wall = int(feed_times[-1]), NEVER
        return feed_times

    def advance(self, now: int) -> None:
        """Take the wall clock's time, from a live runner that has nothing left to read."""
        if NEVER not in (self._now, self._wall):
            self._now += max(now - self._wall, 0)
        self._wall = now

    def dump(self) -> State:
        times = np.array([self._median, self._now, self._wall])
        return {"recent": self._recent.copy(), "times": times}

    def load(self, state: State) -> None:
        self._recent = state["recent"].copy()
        self._median, self._now, self._wall = state["times"].tolist()


@kernel
def _highest_medians(stamps: Ints, first: int, median: int) -> Ints:
    medians = np.empty(len(stamps) - first, np.int64)
    for row in range(first, len(stamps)):
        recent = np.sort(stamps[max(row + 1 - _RECENT, 0) : row + 1])
        median = max(median, recent[(len(recent) - 1) // 2])
        medians[row - first] = median
    return medians
