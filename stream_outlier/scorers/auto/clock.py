"""A key's own clock: its usual interval, and which of its stamps can be trusted."""

from typing import NamedTuple

from stream_outlier.batch import DAY, HOUR, SECOND, Struct
from stream_outlier.kernels.jit import inlined

CLOCK_FIELDS = [("stamp", "i8"), ("interval", "f8"), ("stamps", "i2"), ("doubts", "i2")]

_UNTIMED_INTERVAL = 60.0 * SECOND
_INTERVAL_MEMORY = 256
_LONG_PAUSE = 10
"""In usual intervals."""
_DISORDER = 2 * HOUR
_DOUBTS_TO_BELIEVE = 3


class Moment(NamedTuple):
    """When an event took place."""

    stamp: int
    """On the local clock."""
    interval: float
    pause: float
    """By how many intervals the time since the last event exceeded a long pause."""
    timed: bool
    trusted: bool
    """False for a stamp far from the last, which must not move what is stored by time."""


@inlined
def untimed() -> Moment:
    return Moment(0, _UNTIMED_INTERVAL, 0.0, False, False)


@inlined
def tick(clock: Struct, stamp: int) -> Moment:
    """Take a stamp. One far from the last is believed once a few like it have come in a row."""
    gap = stamp - clock.stamp if clock.stamps else 0
    longest = max(DAY, _LONG_PAUSE * clock.interval) if clock.interval else 32.0 * DAY
    plausible = -_DISORDER <= gap <= longest
    clock.doubts = 0 if plausible else (clock.doubts + 1) % _DOUBTS_TO_BELIEVE
    if plausible:
        gap = max(gap, 0)
        stamp = clock.stamp + gap if clock.stamps else stamp
    if not clock.doubts:
        clock.stamp = stamp
        if gap >= 0 and clock.stamps:
            learned = min(gap, _LONG_PAUSE * clock.interval) if clock.stamps > 8 else gap
            clock.interval += (max(learned, 1) - clock.interval) / clock.stamps
        clock.stamps = min(clock.stamps + 1, _INTERVAL_MEMORY)
    interval = clock.interval or _UNTIMED_INTERVAL
    return Moment(stamp, interval, max(gap / interval - _LONG_PAUSE, 0.0), True, not clock.doubts)
