"""The incident state machine: one pass over a batch that applies every rule and deadline."""

from typing import NamedTuple

import numpy as np

from stream_outlier.batch import DAY, Bools, Floats, Ints, Struct, Structs
from stream_outlier.incidents.anomalies import (
    anomaly_fires,
    closing_time,
    end_run,
    note_peaks,
    quiet_ends_run,
)
from stream_outlier.incidents.cadence import (
    CADENCE_FIELDS,
    PAUSE_FIELDS,
    is_regular,
    is_steady,
    learn_interval,
    silence_timeout,
)
from stream_outlier.incidents.silence import (
    count_missing,
    feed_returns,
    is_missing,
    judge_absence,
    note_arrival,
)
from stream_outlier.incidents.stuck import is_frozen, learn_value
from stream_outlier.incidents.timers import earliest, earliest_slot, set_timer, timer
from stream_outlier.incidents.transitions import (
    ANOMALY,
    FIRED,
    FROZE,
    NO_ROW,
    RESOLVED,
    SILENCE,
    STUCK,
    Transitions,
    add_transition,
    no_transitions,
)
from stream_outlier.kernels.jit import inlined, kernel
from stream_outlier.kernels.watermark import FOREVER, LAG

KEY = np.dtype(
    [
        *CADENCE_FIELDS,
        ("watched", "?"),  # it is expected to report by `silent_at`
        ("silent", "?"),  # its silence is an incident, until `silent_at`
        ("firing", "?"),
        ("events", "i8"),
        ("seq", "i8"),  # of its last event
        ("silent_at", "i8"),
        ("stuck_events", "i8"),  # since a feature froze
        # The present run of anomalies, which is an incident once it is `firing`.
        ("anomalies", "i8"),
        ("started", "i8"),
        ("ended", "i8"),
        ("lasted", "i8"),
        ("quiet_events", "i8"),
        ("quiet_time", "i8"),
        ("close_wait", "i8"),  # how long after its last event it ends, by the watermark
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
        ("returned", "i8"),  # from its last outage
        ("shared", "i8"),  # when one key's event last followed another's
        ("started", "?"),
        ("stopped", "?"),  # a key is overdue, and no other has sent since
        ("silent", "?"),  # that is an incident
    ],
    align=True,
)
RULES = np.dtype(
    [(name, "i8") for name in ("open_events", "open_time", "close_events", "close_time")]
    + [("silence", "?"), ("stuck", "?")],
    align=True,
)
"""The options. Of each span one half is zero, and of the default `close_after` both are."""


class TrackerState(NamedTuple):
    """The options and state of the incident tracker, as kernels take them."""

    rules: Structs
    feed: Structs
    keys: Structs
    repeats: Structs
    timers: Ints


@kernel
def track_rows(
    state: TrackerState, rows: tuple[Floats, Ints, Ints, Ints, Floats, Bools], first_seq: int
) -> Transitions:
    """Apply the rules to a batch. Its two arrays of times are empty when events have none."""
    rules, feed = state.rules[0], state.feed[0]
    keys, repeats, timers = state.keys, state.repeats, state.timers
    values, slots, stamps, watermarks, scores, anomalous = rows
    timed = len(stamps) > 0
    transitions = no_transitions()
    for row in range(len(slots)):
        slot, seq = slots[row], first_seq + row
        key = keys[slot]
        stamp, now, gap = 0, 0, 0
        if timed:
            stamp, now = stamps[row], watermarks[row]
            was_silent = feed.silent
            if earliest(timers) < now:
                _meet_deadlines(transitions, feed, keys, timers, now, row, seq)
            if feed.stopped:
                feed_returns(transitions, feed, row, stamp if was_silent else now, now)
            gap = learn_interval(key, stamp)
            note_arrival(feed, key, seq, now)
            if key.silent:
                key.silent = False
                add_transition(transitions, row, FOREVER, slot, SILENCE, RESOLVED, stamp, key, 0)
        key.events += 1
        key.seq = seq

        if key.anomalies and quiet_ends_run(rules, key, gap, anomalous[row], timed):
            end_run(transitions, row, FOREVER, slot, key)
        if anomalous[row] and anomaly_fires(rules, key, scores[row], stamp):
            add_transition(
                transitions, row, FOREVER, slot, ANOMALY, FIRED, key.started, key, key.anomalies
            )

        frozen = False
        if rules.stuck:
            for column in range(values.shape[1]):
                frozen |= learn_value(repeats[slot, column], values[row, column])
        if frozen != (key.stuck_events > 0):
            _freeze_or_thaw(transitions, row, slot, key, repeats)
        key.stuck_events += frozen

        if timed:
            _set_deadlines(rules, feed, key, now)
            if _deadline(key) < timer(timers, slot):
                set_timer(timers, slot, _deadline(key))
    note_peaks(transitions, keys, slots, anomalous, first_seq)
    return transitions


@kernel
def track_time(state: TrackerState, now: int) -> Transitions:
    """Meet the deadlines that the watermark has passed with no event."""
    transitions = no_transitions()
    _meet_deadlines(transitions, state.feed[0], state.keys, state.timers, now, NO_ROW, FOREVER)
    return transitions


@kernel
def _freeze_or_thaw(
    transitions: Transitions, row: int, slot: int, key: Struct, repeats: Structs
) -> None:
    if key.stuck_events:
        add_transition(
            transitions, row, FOREVER, slot, STUCK, RESOLVED, key.stamp, key, key.stuck_events
        )
        key.stuck_events = 0
        return
    for column in range(repeats.shape[1]):
        feature = repeats[slot, column]
        if is_frozen(feature):
            transitions.append((row, FOREVER, slot, STUCK, FROZE, 0, 0, column, feature.value, 0))
    add_transition(transitions, row, FOREVER, slot, STUCK, FIRED, key.stamp, key, 1)


@inlined
def _set_deadlines(rules: Struct, feed: Struct, key: Struct, now: int) -> None:
    """Decide, by the watermark, what happens if this key's event was its last."""
    key.watched = rules.silence and is_regular(key)
    key.silent_at = now + silence_timeout(key)
    if key.anomalies:
        span = DAY if rules.close_events else closing_time(rules, key)
        key.close_wait = span if rules.close_events else span - key.quiet_time
        if is_steady(key) and (rules.close_events or key.interval <= span):
            # Its next events may be on their way, as in an upload, and they know better.
            upload = min(2 * max(key.pause, feed.pause), DAY)
            key.close_wait = max(key.close_wait, 2 * key.interval, upload)
        key.close_at = now + key.close_wait


@inlined
def _thaw_at(key: Struct) -> int:
    return int(key.last_seen + max(DAY, 2 * key.interval))


@inlined
def _deadline(key: Struct) -> int:
    deadline: int = key.silent_at if key.watched or key.silent else FOREVER
    if key.anomalies:
        deadline = min(deadline, key.close_at)
    if key.stuck_events:
        deadline = min(deadline, _thaw_at(key))
    return deadline


@kernel
def _meet_deadlines(
    transitions: Transitions,
    feed: Struct,
    keys: Structs,
    timers: Ints,
    now: int,
    row: int,
    seq: int,
) -> None:
    """Act on every deadline before `now`. No key's outcome depends on which is met first."""
    missing = -1
    while earliest(timers) < now:
        slot = earliest_slot(timers)
        key = keys[slot]
        if key.anomalies and key.close_at < now and seq - key.seq <= LAG:
            # The watermark may only now be catching up with this key's last stamp.
            key.close_at = max(key.close_at, min(key.stamp, now) + key.close_wait)
        if key.anomalies and key.close_at < now:
            end_run(transitions, row, key.seq, slot, key)
        if key.stuck_events and _thaw_at(key) < now:
            add_transition(
                transitions, row, key.seq, slot, STUCK, RESOLVED, key.stamp, key, key.stuck_events
            )
            key.stuck_events = 0
        if key.watched and key.silent_at < now:
            if missing < 0 and is_missing(feed, key):
                missing = count_missing(feed, keys)
            judge_absence(transitions, feed, row, slot, key, now, missing)
        if key.silent and key.silent_at < now:
            key.silent = False
            retired = key.stamp + key.silent_at - key.last_seen
            add_transition(transitions, row, key.seq, slot, SILENCE, RESOLVED, retired, key, 0)
        set_timer(timers, slot, _deadline(key))
