"""A key's own clock: its usual interval, and which of its stamps can be trusted."""

from typing import NamedTuple

from stream_outlier.batch import DAY, HOUR, SECOND, Struct
from stream_outlier.kernels.jit import inlined

CLOCK_FIELDS = [
    ("stamp", "i8"),
    ("spacing", "f8"),  # the usual gap between two different stamps
    ("burst", "f8"),  # the usual number of events from one stamp to the next
    ("waiting", "i8"),  # events since the stamp last moved on
    ("stamps", "i2"),
    ("doubts", "i2"),
]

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
    longest = max(DAY, _LONG_PAUSE * clock.spacing) if clock.spacing else 32.0 * DAY
    plausible = -_DISORDER <= gap <= longest
    clock.doubts = 0 if plausible else (clock.doubts + 1) % _DOUBTS_TO_BELIEVE
    if plausible:
        gap = max(gap, 0)
        stamp = clock.stamp + gap if clock.stamps else stamp
    if not clock.doubts:
        clock.stamp, clock.stamps = stamp, max(clock.stamps, 1)
        if gap > 0:
            _learn_gap(clock, gap)
        clock.waiting += 1
    interval = clock.spacing / clock.burst if clock.spacing else _UNTIMED_INTERVAL
    pause = max(gap / (clock.spacing or interval) - _LONG_PAUSE, 0.0)
    return Moment(stamp, interval, pause, True, not clock.doubts)


@inlined
def _learn_gap(clock: Struct, gap: int) -> None:
    """Events that share a stamp, or come late, share the gap that follows them."""
    settled = clock.stamps > 8
    spacing = min(gap, _LONG_PAUSE * clock.spacing) if settled else gap
    burst = min(clock.waiting, _LONG_PAUSE * clock.burst) if settled else clock.waiting
    clock.spacing += (spacing - clock.spacing) / clock.stamps
    clock.burst += (burst - clock.burst) / clock.stamps
    clock.stamps, clock.waiting = min(clock.stamps + 1, _INTERVAL_MEMORY), 0
