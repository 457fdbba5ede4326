"""Irregular arrivals: the improbable wait, by peaks over threshold with an exponential tail.

The few longest gaps are kept. Under a heartbeat they are all alike, and twice the longest is
already news. Under random arrivals they are spread out, and their mean excess scales the tail.
"""

from stream_outlier.batch import DAY, HOUR, SECOND, Struct
from stream_outlier.kernels.jit import inlined, lean

_GAPS = 8
GAP_TAIL_FIELDS = [
    ("long_gaps", "u4", (_GAPS,)),  # in ticks, longest first
    ("long_gap_days", "u1", (_GAPS,)),  # how many days of events ago each was
    ("improbable_gap", "i8"),  # zero where arrivals are too sparse to tell
    ("observed", "i8"),  # the sum of all gaps
    ("recent_gap", "f4"),  # a moving average
    ("slowdown", "f4"),  # the most that a gap has been, as a multiple of that average
]
"""The longest gaps of a key or of the whole feed."""

SHORTEST_SILENCE = 30 * SECOND
_TICK = SECOND // 100
_MEAN_EXCESSES = 25
_LONGEST_TAIL = 6 * HOUR
_DAYS_REMEMBERED = 8
_WAITS_OBSERVED = 10
_RECENT_WEIGHT = 1 / 32
_DAILY_DECAY = 0.9
_SLOWDOWNS = 10
_MOST_SHORTENING = 16


@inlined
def learn_gap(sender: Struct, gap: int, reported: bool) -> None:
    """Take a gap of at most a year. One that was `reported` as a fault counts only in part."""
    if reported and sender.improbable_gap:
        gap = min(gap, sender.improbable_gap // 2)
    days = (sender.observed + gap) // DAY - sender.observed // DAY
    sender.observed += gap
    if gap > sender.slowdown * sender.recent_gap:
        sender.slowdown = gap / sender.recent_gap if sender.recent_gap else 1.0
    sender.recent_gap += (gap - sender.recent_gap) * (_RECENT_WEIGHT if sender.recent_gap else 1)
    if days:
        sender.slowdown *= _DAILY_DECAY
    if days or gap // _TICK > sender.long_gaps[_GAPS - 1]:
        _rank_gap(sender, gap // _TICK, days > 0)


@inlined
def knows_gaps(sender: Struct) -> bool:
    """Whether a sender has been observed for long enough to trust its `improbable_gap`."""
    return bool(0 < _WAITS_OBSERVED * sender.improbable_gap <= sender.observed)


@inlined
def improbable_wait(sender: Struct) -> int:
    """The `improbable_gap`, or less at a busy hour of a sender that only ever slows gradually."""
    abrupt = max(_SLOWDOWNS * sender.slowdown * sender.recent_gap, SHORTEST_SILENCE)
    longest = sender.improbable_gap
    return int(min(max(abrupt, longest // _MOST_SHORTENING), longest))


@lean
def _rank_gap(sender: Struct, ticks: int, new_day: bool) -> None:
    gaps, days = sender.long_gaps, sender.long_gap_days
    for rank in range(_GAPS if new_day else 0):
        days[rank] += 1
        if days[rank] > _DAYS_REMEMBERED:
            gaps[rank], days[rank] = gaps[rank] // 2, 0
    if ticks > gaps[_GAPS - 1]:
        gaps[_GAPS - 1], days[_GAPS - 1] = ticks, 0
    for unsorted in range(1, _GAPS):
        rank = unsorted
        while rank and gaps[rank] > gaps[rank - 1]:
            gaps[rank], gaps[rank - 1] = gaps[rank - 1], gaps[rank]
            days[rank], days[rank - 1] = days[rank - 1], days[rank]
            rank -= 1
    excess = 0.0
    for rank in range(_GAPS - 1):
        excess += float(gaps[rank]) - float(gaps[_GAPS - 1])
    longest, tail = float(gaps[0]) * _TICK, _MEAN_EXCESSES * _TICK * excess / (_GAPS - 1)
    wait = max(longest + max(longest, tail), SHORTEST_SILENCE)
    sender.improbable_gap = int(wait) if tail <= max(_LONGEST_TAIL, longest) else 0
