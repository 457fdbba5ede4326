"""The kernels that open and close incidents. They leave notices, which become records."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_outlier.batch import SECOND, Bools, Floats, Ints
from stream_outlier.features.clock import LAG
from stream_outlier.incidents.rhythm import (
    DAY,
    PAUSE_FIELDS,
    RHYTHM_FIELDS,
    is_regular,
    is_steady,
    learn_interval,
    learn_pause,
    patience,
    rests_at_night,
)
from stream_outlier.incidents.stuck import is_frozen, learn_value
from stream_outlier.incidents.timers import FOREVER, earliest, earliest_slot, set_timer, timer
from stream_outlier.jit import inlined, kernel

KEY = np.dtype(
    [
        *RHYTHM_FIELDS,
        ("watched", "?"),  # it is expected to report by `silent_at`
        ("silent", "?"),  # its silence is an incident, until `silent_at`
        ("firing", "?"),
        ("events", "i8"),
        ("seq", "i8"),
        ("silent_at", "i8"),
        ("stuck_events", "i8"),
        # The present spell of anomalies, which is an incident once it is `firing`.
        ("anomalies", "i8"),
        ("started", "i8"),
        ("ended", "i8"),
        ("lasted", "i8"),
        ("quiet_events", "i8"),
        ("quiet_time", "i8"),
        ("close_wait", "i8"),
        ("close_at", "i8"),
        ("peak", "f8"),
        ("peak_seq", "i8"),
    ],
    align=True,
)
FEED = np.dtype(
    [
        *PAUSE_FIELDS,
        ("stamp", "i8"),
        ("returned", "i8"),
        ("started", "?"),
        ("stopped", "?"),
        ("silent", "?"),
    ],
    align=True,
)
RULES = np.dtype(
    [(name, "i8") for name in ("open_events", "open_time", "close_events", "close_time")]
    + [("silence", "?"), ("stuck", "?")],
    align=True,
)
"""The options. Of each span one half is zero, and of the default `close_after` both are."""

ANOMALY, SILENCE, STUCK = range(3)
FIRED, RESOLVED, LAPSED, FROZE = range(4)
"""LAPSED: anomalies ended short of an incident. FROZE: names a column of the next stuck one."""
WHOLE_FEED = -1
NO_ROW = -1

_QUIET_INTERVALS = 30
_SHORTEST_QUIET = 300 * SECOND
_FEW_KEYS = 3


class Notice(NamedTuple):
    """Sorted by the first two fields, notices are in an order that owes nothing to slots."""

    row: int
    last_seq: int
    slot: int
    kind: int
    change: int
    time: int
    events: int
    tally: int
    peak: float
    peak_seq: int


Records = NDArray[Any]
Notices = list[tuple[int, int, int, int, int, int, int, int, float, int]]


@kernel
def track_rows(
    rules_and_feed: tuple[Records, Records],
    keys: Records,
    repeats: Records,
    timers: Ints,
    rows: tuple[Floats, Ints, Ints, Ints, Floats, Bools],
    first_seq: int,
) -> Notices:
    """Run a batch. Its two arrays of times are empty when events have none."""
    rules, feed = rules_and_feed[0][0], rules_and_feed[1][0]
    values, slots, stamps, feed_times, scores, anomalous = rows
    timed = len(stamps) > 0
    notices = _no_notices()
    for row in range(len(slots)):
        slot, seq = slots[row], first_seq + row
        key = keys[slot]
        stamp, now, gap = 0, 0, 0
        if timed:
            stamp, now = stamps[row], feed_times[row]
            was_silent = feed.silent
            if earliest(timers) < now:
                _meet_deadlines(notices, feed, keys, timers, now, row, seq)
            if feed.stopped:
                _feed_returns(notices, feed, row, stamp if was_silent else now, now)
            gap = learn_interval(key, stamp)
            _hear(feed, key, now)
            if key.silent:
                key.silent = False
                _notify(notices, row, FOREVER, slot, SILENCE, RESOLVED, stamp, key, 0)
        key.events += 1
        key.seq = seq

        if key.anomalies and _quiet_ends_spell(rules, key, gap, anomalous[row], timed):
            _end_spell(notices, row, FOREVER, slot, key)
        if anomalous[row] and _anomaly_fires(rules, key, scores[row], stamp):
            _notify(notices, row, FOREVER, slot, ANOMALY, FIRED, key.started, key, key.anomalies)

        frozen = False
        if rules.stuck:
            for column in range(values.shape[1]):
                frozen |= learn_value(repeats[slot, column], values[row, column])
        if frozen != (key.stuck_events > 0):
            _freeze_or_thaw(notices, row, slot, key, repeats)
        key.stuck_events += frozen

        if timed:
            _set_deadlines(rules, feed, key, now)
            if _deadline(key) < timer(timers, slot):
                set_timer(timers, slot, _deadline(key))
    return notices


@kernel
def track_time(feed: Records, keys: Records, timers: Ints, now: int) -> Notices:
    notices = _no_notices()
    _meet_deadlines(notices, feed[0], keys, timers, now, NO_ROW, FOREVER)
    return notices


@kernel
def peak_rows(keys: Records, slots: Ints, anomalous: Bools, first_seq: int) -> Ints:
    """The rows of a batch that are the peak so far of anomalies that have not ended."""
    rows = np.flatnonzero(anomalous)
    found = 0
    for row in rows:
        key = keys[slots[row]]
        if key.anomalies and key.peak_seq == first_seq + row:
            rows[found] = row
            found += 1
    return rows[:found]


@kernel
def _no_notices() -> Notices:
    return [(0, 0, 0, 0, 0, 0, 0, 0, 0.0, 0) for _ in range(0)]


@kernel
def _notify(
    notices: Notices,
    row: int,
    order: int,
    slot: int,
    kind: int,
    change: int,
    time: int,
    key: Any,
    tally: int,
) -> None:
    notices.append(
        (row, order, slot, kind, change, time, key.events, tally, key.peak, key.peak_seq)
    )


@inlined
def _hear(feed: Any, key: Any, now: int) -> None:
    if key.events:
        # An outage of the whole feed says nothing of this key's habits.
        since = key.heard if key.silent or not key.watched else max(key.heard, feed.returned)
        learn_pause(key, now - since, now)
    if feed.started:
        learn_pause(feed, now - feed.heard, now)
    else:
        feed.started, feed.returned = True, -FOREVER
    key.heard = feed.heard = now
    feed.stamp = key.stamp


@inlined
def _closing_time(rules: Any, key: Any) -> int:
    usual = min(max(_QUIET_INTERVALS * key.interval, _SHORTEST_QUIET), DAY)
    return int(rules.close_time if rules.close_time else usual)


@inlined
def _quiet_ends_spell(rules: Any, key: Any, gap: int, anomalous: bool, timed: bool) -> bool:
    """Count an event towards the quiet since the last anomaly, by the key's own stamps."""
    key.lasted = max(key.lasted + gap, 0)
    key.quiet_time = max(key.quiet_time + gap, 0)
    key.quiet_events += not anomalous
    # Lone spikes must not add up to an incident.
    lapsed = 0 < rules.open_events <= key.quiet_events or 0 < rules.open_time <= key.quiet_time
    if lapsed and not key.firing and not anomalous:
        return True
    if rules.close_events or not timed:
        return bool(key.quiet_events >= (rules.close_events or _QUIET_INTERVALS))
    return bool(key.quiet_time >= _closing_time(rules, key) + anomalous)


@inlined
def _anomaly_fires(rules: Any, key: Any, score: float, stamp: int) -> bool:
    if key.anomalies == 0:
        key.started, key.lasted = stamp, 0
    if key.anomalies == 0 or score > key.peak:
        key.peak, key.peak_seq = score, key.seq
    key.anomalies += 1
    key.ended = max(stamp, key.started)
    key.quiet_events = key.quiet_time = 0
    if key.firing or key.anomalies < rules.open_events or key.lasted < rules.open_time:
        return False
    key.firing = True
    return True


@kernel
def _end_spell(notices: Notices, row: int, order: int, slot: int, key: Any) -> None:
    change = RESOLVED if key.firing else LAPSED
    _notify(notices, row, order, slot, ANOMALY, change, key.ended, key, key.anomalies)
    key.anomalies, key.firing = 0, False


@kernel
def _freeze_or_thaw(notices: Notices, row: int, slot: int, key: Any, repeats: Records) -> None:
    if key.stuck_events:
        _notify(notices, row, FOREVER, slot, STUCK, RESOLVED, key.stamp, key, key.stuck_events)
        key.stuck_events = 0
        return
    for column in range(repeats.shape[1]):
        feature = repeats[slot, column]
        if is_frozen(feature):
            notices.append((row, FOREVER, slot, STUCK, FROZE, 0, 0, column, feature.value, 0))
    _notify(notices, row, FOREVER, slot, STUCK, FIRED, key.stamp, key, 1)


@inlined
def _set_deadlines(rules: Any, feed: Any, key: Any, now: int) -> None:
    """Decide, in feed time, what happens if this key's event was its last."""
    key.watched = rules.silence and is_regular(key)
    key.silent_at = now + patience(key)
    if key.anomalies:
        span = DAY if rules.close_events else _closing_time(rules, key)
        key.close_wait = span if rules.close_events else span - key.quiet_time
        if is_steady(key) and (rules.close_events or key.interval <= span):
            # Its next events may be on their way, as in an upload, and they know better.
            upload = min(2 * max(key.pause, feed.pause), DAY)
            key.close_wait = max(key.close_wait, 2 * key.interval, upload)
        key.close_at = now + key.close_wait


@inlined
def _thaw_at(key: Any) -> int:
    return int(key.heard + max(DAY, 2 * key.interval))


@inlined
def _deadline(key: Any) -> int:
    deadline: int = key.silent_at if key.watched or key.silent else FOREVER
    if key.anomalies:
        deadline = min(deadline, key.close_at)
    if key.stuck_events:
        deadline = min(deadline, _thaw_at(key))
    return deadline


@kernel
def _meet_deadlines(
    notices: Notices, feed: Any, keys: Records, timers: Ints, now: int, row: int, seq: int
) -> None:
    """Act on every deadline before `now`. No key's outcome depends on which is met first."""
    missing = -1
    while earliest(timers) < now:
        slot = earliest_slot(timers)
        key = keys[slot]
        if key.anomalies and key.close_at < now and seq - key.seq <= LAG:
            # Feed time may only now be catching up with this key's last stamp.
            key.close_at = max(key.close_at, min(key.stamp, now) + key.close_wait)
        if key.anomalies and key.close_at < now:
            _end_spell(notices, row, key.seq, slot, key)
        if key.stuck_events and _thaw_at(key) < now:
            _notify(notices, row, key.seq, slot, STUCK, RESOLVED, key.stamp, key, key.stuck_events)
            key.stuck_events = 0
        if key.watched and key.silent_at < now:
            if missing < 0 and _is_missing(feed, key):
                missing = _count_missing(feed, keys)
            _judge_absence(notices, feed, row, slot, key, now, missing)
        if key.silent and key.silent_at < now:
            key.silent = False
            retired = key.stamp + key.silent_at - key.heard
            _notify(notices, row, key.seq, slot, SILENCE, RESOLVED, retired, key, 0)
        set_timer(timers, slot, _deadline(key))


@inlined
def _is_missing(feed: Any, key: Any) -> bool:
    """The feed came back from an outage without this key, and went quiet again."""
    return bool(key.watched and key.heard < feed.returned and not _others_go_on(feed, key))


@kernel
def _count_missing(feed: Any, keys: Records) -> int:
    missing = 0
    for slot in range(len(keys)):
        missing += _is_missing(feed, keys[slot])
    return missing


@inlined
def _others_go_on(feed: Any, key: Any) -> bool:
    return bool(feed.heard >= max(key.heard, feed.returned) + patience(key) // 2)


@kernel
def _judge_absence(
    notices: Notices, feed: Any, row: int, slot: int, key: Any, now: int, missing: int
) -> None:
    """A key is overdue: blame it if others are still reporting, and otherwise the feed."""
    due = max(key.heard, feed.returned) + patience(key)
    if due >= now:
        key.silent_at = due
    elif _others_go_on(feed, key) or (_is_missing(feed, key) and missing <= _FEW_KEYS):
        key.watched, key.silent, key.silent_at = False, True, due + DAY
        _notify(notices, row, key.seq, slot, SILENCE, FIRED, key.stamp, key, 0)
    else:
        key.silent_at = now + patience(key)
        feed.stopped = True
        usual = now - feed.heard <= 2 * feed.pause or rests_at_night(feed, key.interval)
        if not feed.silent and not usual:
            feed.silent = True
            # When rows reveal a gap, the last few stamps are from after it.
            started = feed.stamp if row == NO_ROW else feed.heard
            notices.append((row, FOREVER - 1, WHOLE_FEED, SILENCE, FIRED, started, 0, 0, 0.0, 0))


@kernel
def _feed_returns(notices: Notices, feed: Any, row: int, stamp: int, now: int) -> None:
    if feed.silent:
        notices.append((row, FOREVER, WHOLE_FEED, SILENCE, RESOLVED, stamp, 0, 0, 0.0, 0))
    feed.stopped, feed.silent, feed.returned = False, False, now
