"""The gaps in a stream: the longest of late, those that come daily, and changes of clocks."""

from stream_outlier.batch import DAY, HOUR, SECOND, Struct
from stream_outlier.kernels.jit import inlined

LONGEST_PAUSE_FIELDS = [("pause", "i8"), ("pause_until", "i8")]
"""Its length, and when it is forgotten."""
PAUSE_FIELDS = [
    ("last_seen", "i8"),  # the watermark at its last event
    *LONGEST_PAUSE_FIELDS,
    ("daily_gap", "i8"),  # about the longest wait of the last day
    ("daily_gap_began", "i8"),
    ("gap_recurs", "?"),  # the day before had one like it, at the same time
]
"""The pauses of a key or of the whole feed, measured by the watermark."""

CLOCK_FAULT = 366 * DAY
"""A step of time that is longer than this is a wrong clock."""
NIGHT = 6 * HOUR
LEEWAY = 5 * HOUR // 4
"""By how much the start of a daily gap may move. A change of clocks takes an hour of it."""
_LENGTHS_REMEMBERED = 4
_LONGEST_MEMORY = 14 * DAY
_AROUND_A_CHANGE = 600 * SECOND
_SUNDAY = 3


@inlined
def remember_pause(record: Struct, length: int, now: int, at_most: int) -> None:
    """Keep the longest pause for a few times its length.

    One that recurs, such as the night, is renewed, and a single outage is forgotten.
    """
    if length >= record.pause or now > record.pause_until:
        record.pause = length
    if 2 * length >= record.pause:
        record.pause_until = now + min(_LENGTHS_REMEMBERED * record.pause, at_most)


@inlined
def learn_pause(sender: Struct, wait: int, now: int) -> None:
    if wait <= CLOCK_FAULT:
        remember_pause(sender, wait, now, _LONGEST_MEMORY)
        _learn_daily_gap(sender, wait, now - wait)


@inlined
def _learn_daily_gap(sender: Struct, wait: int, began: int) -> None:
    """Learn a gap that comes at the same time on two days running, until it fails to come."""
    on_time = _daily_gap_is_due(sender, began)
    lapsed = began > sender.daily_gap_began + DAY + LEEWAY
    if lapsed or (2 * wait >= sender.daily_gap and (on_time or not sender.gap_recurs)):
        sender.gap_recurs = on_time and wait <= 2 * sender.daily_gap
        sender.daily_gap, sender.daily_gap_began = wait, began


@inlined
def _daily_gap_is_due(sender: Struct, time: int) -> bool:
    return bool(abs(time - sender.daily_gap_began - DAY) <= LEEWAY)


@inlined
def usual_pause(sender: Struct) -> int:
    """The longest wait that would be nothing new, after the latest event."""
    due = sender.gap_recurs and _daily_gap_is_due(sender, sender.last_seen)
    return int(max(sender.pause, sender.daily_gap if due else 0))


@inlined
def repeats_an_hour(before: int, after: int) -> bool:
    """Whether two successive stamps look like local time at the end of summer time."""
    return before // HOUR == after // HOUR and before - after >= HOUR - _AROUND_A_CHANGE


@inlined
def skips_an_hour(before: int, after: int) -> bool:
    """The same for its start, which only the calendar tells from an outage."""
    if after // HOUR - before // HOUR != 2 or after - before > HOUR + _AROUND_A_CHANGE:
        return False
    day = after // DAY
    of_year = day % 365.2425
    in_spring = 65 <= of_year <= 98 or 243 <= of_year <= 281
    return in_spring and day % 7 == _SUNDAY and after % DAY < 5 * HOUR
