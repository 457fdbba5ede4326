"""How a key reports: its usual interval, whether it keeps to it, and the pauses that it takes."""

from stream_outlier.batch import DAY, HOUR, SECOND, Struct
from stream_outlier.kernels.gaps import LONGEST_PAUSE_FIELDS, remember_pause
from stream_outlier.kernels.jit import inlined
from stream_outlier.kernels.watermark import CLOCK_FAULT

PAUSE_FIELDS = [
    ("heard", "i8"),  # the last event
    *LONGEST_PAUSE_FIELDS,
    ("rest", "i8"),  # about the longest wait of the last day
    ("rest_began", "i8"),
    ("rests_daily", "?"),  # the day before had one like it, at the same time
]
"""What a key, or the whole feed, has shown in feed time."""
RHYTHM_FIELDS = [
    *PAUSE_FIELDS,
    ("stamp", "i8"),
    ("interval", "i8"),
    ("uptime", "i8"),
    ("beats", "i4"),
]
"""By the key's own stamps: the last, the usual interval, the time spent reporting less the time
spent away, and its credit for keeping to that interval."""

_STEADY_BEATS = 20
_MOST_BEATS = 60
_SHORTEST_SILENCE = 30 * SECOND
_SILENT_INTERVALS = 10
_LONGEST_BURST = 300 * SECOND
_LONGEST_MEMORY = 14 * DAY
_NIGHT = 6 * HOUR
_LEEWAY = 5 * HOUR // 4
"""By how much the start of a daily rest may move. A change of clocks takes an hour of it."""


@inlined
def learn_interval(key: Struct, stamp: int) -> int:
    """Take a key's next stamp. Returns the time since its last, or zero where a clock is wrong."""
    gap: int = stamp - key.stamp
    key.stamp = stamp
    if key.events == 0 or abs(gap) > CLOCK_FAULT:
        return 0
    if gap > 0:
        if key.interval == 0:
            key.interval = gap
        if gap <= _shortest_silence(key):
            key.uptime = min(key.uptime + gap, DAY)
        else:
            # A gap after a long stretch is an outage. After a short one, it ends a burst.
            floor = _SHORTEST_SILENCE if key.uptime >= _LONGEST_BURST else -DAY
            key.uptime = max(key.uptime - gap, floor)
        # Random arrivals are on the beat two times in five, so they never build up credit.
        on_beat = 2 * abs(gap - key.interval) <= key.interval
        key.beats = min(max(key.beats + (1 if on_beat else -2), 0), _MOST_BEATS)
        key.interval += (min(gap, 4 * key.interval) - key.interval + 4) >> 3
    return gap


@inlined
def learn_pause(sender: Struct, wait: int, now: int) -> None:
    if wait <= CLOCK_FAULT:
        remember_pause(sender, wait, now, _LONGEST_MEMORY)
        _learn_rest(sender, wait, now - wait)


@inlined
def _learn_rest(sender: Struct, wait: int, began: int) -> None:
    """A wait that comes at the same time on two days running is a habit, until it fails to."""
    on_time = _is_time_to_rest(sender, began)
    lapsed = began > sender.rest_began + DAY + _LEEWAY
    if lapsed or (2 * wait >= sender.rest and (on_time or not sender.rests_daily)):
        sender.rests_daily = on_time and wait <= 2 * sender.rest
        sender.rest, sender.rest_began = wait, began


@inlined
def _is_time_to_rest(sender: Struct, time: int) -> bool:
    return bool(abs(time - sender.rest_began - DAY) <= _LEEWAY)


@inlined
def usual_pause(sender: Struct) -> int:
    """The longest wait that would be nothing new, after the event that was heard last."""
    resting = sender.rests_daily and _is_time_to_rest(sender, sender.heard)
    return int(max(sender.pause, sender.rest if resting else 0))


@inlined
def is_steady(key: Struct) -> bool:
    return bool(key.beats >= _STEADY_BEATS)


@inlined
def rests_at_night(sender: Struct, interval: int) -> bool:
    """One that stops for a night will stop for a weekend too, so no wait is too long for it."""
    return bool(sender.pause >= max(_NIGHT, _SILENT_INTERVALS * interval))


@inlined
def is_regular(key: Struct) -> bool:
    """Whether silence from this key would be news."""
    unbroken = key.uptime >= _SHORTEST_SILENCE and not rests_at_night(key, key.interval)
    return is_steady(key) and bool(unbroken)


@inlined
def _shortest_silence(key: Struct) -> int:
    return int(max(_SHORTEST_SILENCE, _SILENT_INTERVALS * key.interval))


@inlined
def patience(key: Struct) -> int:
    """How long a steady key may go unheard."""
    return int(max(_shortest_silence(key), 2 * usual_pause(key)))
