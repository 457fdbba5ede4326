"""Whether an overdue key is silent by itself, or together with the whole feed."""

from stream_outlier.batch import DAY, Struct, Structs
from stream_outlier.incidents.cadence import learn_pause, patience, rests_at_night, usual_pause
from stream_outlier.incidents.transitions import (
    FIRED,
    NO_ROW,
    RESOLVED,
    SILENCE,
    WHOLE_FEED,
    Notices,
    notify,
)
from stream_outlier.kernels.jit import inlined, kernel
from stream_outlier.kernels.watermark import FOREVER, NEVER

_FEW_KEYS = 3


@inlined
def hear(feed: Struct, key: Struct, seq: int, now: int) -> None:
    if key.events:
        # An outage of the whole feed says nothing of this key's habits.
        since = key.heard if key.silent or not key.watched else max(key.heard, feed.returned)
        learn_pause(key, now - since, now)
    if feed.started:
        learn_pause(feed, now - feed.heard, now)
        if not key.events or key.seq != seq - 1:
            feed.shared = now
    else:
        feed.started, feed.returned, feed.shared = True, NEVER, NEVER
    key.heard = feed.heard = now
    feed.stamp = key.stamp


@kernel
def judge_absence(
    notices: Notices, feed: Struct, row: int, slot: int, key: Struct, now: int, missing: int
) -> None:
    """A key is overdue: blame it if others are still reporting, and otherwise the feed."""
    due = max(key.heard, feed.returned) + patience(key)
    if due >= now:
        key.silent_at = due
    elif _others_go_on(feed, key) or (is_missing(feed, key) and missing <= _FEW_KEYS):
        key.watched, key.silent, key.silent_at = False, True, due + DAY
        notify(notices, row, key.seq, slot, SILENCE, FIRED, key.stamp, key, 0)
    else:
        key.silent_at = now + patience(key)
        feed.stopped = True
        usual = now - feed.heard <= 2 * usual_pause(feed) or rests_at_night(feed, key.interval)
        if not feed.silent and not usual:
            feed.silent = True
            # When rows reveal a gap, the last few stamps are from after it.
            started = feed.stamp if row == NO_ROW else feed.heard
            # Any other key has been retired by now.
            named = slot if key.heard > feed.shared + DAY else WHOLE_FEED
            notices.append(
                (row, FOREVER - 1, WHOLE_FEED, SILENCE, FIRED, started, 0, named, 0.0, 0)
            )


@kernel
def feed_returns(notices: Notices, feed: Struct, row: int, stamp: int, now: int) -> None:
    if feed.silent:
        notices.append((row, FOREVER, WHOLE_FEED, SILENCE, RESOLVED, stamp, 0, 0, 0.0, 0))
    feed.stopped, feed.silent, feed.returned = False, False, now


@inlined
def _others_go_on(feed: Struct, key: Struct) -> bool:
    return bool(feed.heard >= max(key.heard, feed.returned) + patience(key) // 2)


@inlined
def is_missing(feed: Struct, key: Struct) -> bool:
    """The feed came back from an outage without this key, and went quiet again."""
    return bool(key.watched and key.heard < feed.returned and not _others_go_on(feed, key))


@kernel
def count_missing(feed: Struct, keys: Structs) -> int:
    missing = 0
    for slot in range(len(keys)):
        missing += is_missing(feed, keys[slot])
    return missing
