"""The kernels that gather events into windows and close them as the watermark passes.

They stop when they run out of panes, pages or room for output, with all their progress in the
state, and are called again once there is more.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Bools, Floats, Ints, Structs
from stream_outlier.features.options import MOST_WINDOWS_LATE
from stream_outlier.features.windowing.accumulators import Accumulators, add, take_aggregates
from stream_outlier.kernels.jit import inlined, lean
from stream_outlier.kernels.page_pool import free_pages, return_page, take_page
from stream_outlier.kernels.watermark import CLOCK_FAULT, FOREVER

MOST_OPEN = MOST_WINDOWS_LATE + 12
"""Windows that a key can have open: those that wait, and those ahead of the watermark."""

FEED = np.dtype(
    [
        ("now", "i8"),
        ("began", "i8"),
        ("ended", "i8"),
        ("next", "i8"),  # the first window that has not closed
        ("zero_filled", "i8"),  # empty rows made since the last event or tick
        ("events", "i8"),
        ("late_rows", "i8"),  # in a row, up to now
        ("late_since", "i8"),  # the stamp of the first of them
        ("reset_at", "i8"),  # where the watermark was last reset, which cut windows in two
        ("broken", "?"),  # the watermark has proved wrong, and must be reset
        ("started", "?"),
    ],
    align=True,
)
KEY = np.dtype(
    [
        ("joined", "i8"),  # orders the keys that make windows, and is zero for the others
        ("fill_allowance", "i8"),  # the empty windows that it may still make
        ("next", "i8"),  # as the feed's, while `ahead`
        ("ahead", "?"),  # its clock is so far ahead that its windows had to close early
        ("open_panes", "i4"),
    ],
    align=True,
)
CLOSED = np.dtype(
    [
        ("slot", "i8"),
        ("start", "i8"),
        ("watermark", "i8"),
        ("events", "i8"),
        ("label", "f8"),
        ("covered", "f8"),  # the share of the window that the input spans
    ]
)
USED = np.dtype([("active", "i8"), ("closed", "i8")])
"""How many entries of those two arrays count."""

_FILLS_EARNED_BY_A_WINDOW = 30
"""Each window with events lets its key be zero-filled for so many empty ones."""
_MOST_ZERO_FILLED = 250_000
_LATE_ROWS, _LATE_WINDOWS = 100, 5
"""When so many rows in a row are late, over so many windows, it is the watermark that is wrong."""


class Windows(NamedTuple):
    """The options, state and output of the aggregation, as kernels take them."""

    every: int
    lateness: int
    most_fills: int
    feed: Structs
    used: Structs
    keys: Structs
    key_panes: Ints
    """Each key's panes."""
    active: Ints
    """The keys that make windows, in the order in which they joined."""
    panes: Structs
    free_list: Ints
    accumulators: Accumulators
    closed: Structs
    values: Floats


class Events(NamedTuple):
    """The input of `gather`."""

    times: Ints
    watermarks: Ints
    """These two have every row of the input, since filtered rows too show that time passes."""
    rows: Ints
    """The rows to aggregate. The other arrays have an entry for each."""
    slots: Ints
    values: Floats
    labels: Floats
    """Empty without labels."""
    late: Bools


@lean
def gather(state: Windows, events: Events, first: int, stop: int, taken: int) -> int:
    """Add rows `first` to `stop` to their windows, and return the row at which it stopped.

    `taken` is how many of `events.rows` lie before `first`.
    """
    feed, used, every = state.feed[0], state.used[0], state.every
    window = start = FOREVER
    for row in range(first, stop):
        now, time = events.watermarks[row], events.times[row]
        lost = feed.late_rows >= _LATE_ROWS and time < feed.next * every
        lost = lost and time - feed.late_since >= _LATE_WINDOWS * every
        if lost or (feed.started and now - feed.now > CLOCK_FAULT + _LATE_ROWS * every):
            feed.broken = True
            return row
        if not feed.started or now < feed.now:
            feed.started, feed.began, feed.ended = True, now, FOREVER
            feed.next = (now - state.lateness) // every
        feed.now = now
        due = now - state.lateness >= (feed.next + 1) * every
        if due and not close_before(state, (now - state.lateness) // every):
            return row
        feed.late_rows = feed.late_rows + 1 if time < feed.next * every else 0
        if feed.late_rows == 1:
            feed.late_since = time
        if taken == len(events.rows) or events.rows[taken] != row:
            continue
        if not start <= time < start + every:
            window = time // every
            start = window * every
        slot = events.slots[taken]
        key = state.keys[slot]
        if window < feed.next or (key.ahead and 0 < key.next - window <= MOST_OPEN):
            events.late[taken] = True
        else:
            place = _place_of(state, slot, window)
            if free_pages(state.accumulators.free_list) < state.accumulators.pages.shape[1]:
                return row
            if place < 0:
                room = len(state.closed) - used.closed
                if not free_pages(state.free_list) or room <= state.most_fills + 1:
                    return row
                place = _open(state, slot, window)
            feed.events += 1
            pane = state.panes[state.key_panes[slot, place]]
            pane.events += 1
            pane.touched, pane.latest = feed.events, max(pane.latest, time)
            if len(events.labels) and (math.isnan(pane.label) or events.labels[taken] > pane.label):
                pane.label = events.labels[taken]
            add(state.accumulators, state.key_panes[slot, place], events.values[taken], window)
        taken += 1
    return stop


@lean
def close_before(state: Windows, end: int) -> bool:
    """Close every window before this one. Returns False if it stopped for want of room."""
    feed, used = state.feed[0], state.used[0]
    while feed.next < end:
        if len(state.closed) - used.closed < used.active:
            return False
        window, upcoming, kept = feed.next, end, 0
        # However many keys there are, one leap of time makes only so many rows.
        exhausted = feed.zero_filled > _MOST_ZERO_FILLED
        for index in range(used.active):
            slot = state.active[index]
            key = state.keys[slot]
            key.ahead &= key.next > window
            place = _place_of(state, slot, window)
            if place >= 0:
                _close(state, slot, place, window)
            elif key.fill_allowance and not key.ahead and not exhausted:
                _close_empty(state, slot, window, window)
                feed.zero_filled += 1
            if key.fill_allowance and not exhausted:
                upcoming = min(upcoming, key.next if key.ahead else window + 1)
            for place in range(key.open_panes):
                upcoming = min(upcoming, state.panes[state.key_panes[slot, place]].window)
            if key.open_panes or key.fill_allowance:
                state.active[kept] = slot
                kept += 1
            else:
                key.joined = 0
        used.active, feed.next = kept, max(upcoming, window + 1)
    feed.zero_filled = 0
    return True


@inlined
def _place_of(state: Windows, slot: int, window: int) -> int:
    for place in range(state.keys[slot].open_panes - 1, -1, -1):
        if state.panes[state.key_panes[slot, place]].window == window:
            return place
    return -1


@lean
def _open(state: Windows, slot: int, window: int) -> int:
    key, used = state.keys[slot], state.used[0]
    key.ahead &= window >= key.next
    if key.open_panes == MOST_OPEN:
        _make_way(state, slot, window)
    if not key.joined:
        key.joined = state.feed[0].events + 1
        state.active[used.active] = slot
        used.active += 1
    index = state.key_panes[slot, key.open_panes] = take_page(state.free_list)
    pane = state.panes[index]
    pane.window, pane.events, pane.latest, pane.label = window, 0, -FOREVER, np.nan
    key.open_panes += 1
    return int(key.open_panes - 1)


@lean
def _make_way(state: Windows, slot: int, opening: int) -> None:
    """Close the pane untouched for longest: a stray stamp's, or the oldest of a fast clock."""
    key, stalest, earliest = state.keys[slot], 0, opening
    for place in range(key.open_panes):
        pane = state.panes[state.key_panes[slot, place]]
        earliest = min(earliest, pane.window)
        if pane.touched < state.panes[state.key_panes[slot, stalest]].touched:
            stalest = place
    window, last_closed = state.panes[state.key_panes[slot, stalest]].window, state.feed[0].next - 1
    if window > earliest:
        fill_allowance = key.fill_allowance
        _close(state, slot, stalest, last_closed)
        state.closed[state.used[0].closed - 1].covered, key.fill_allowance = 0.0, fill_allowance
        return
    if key.ahead:
        for empty in range(key.next, min(window, key.next + key.fill_allowance)):
            _close_empty(state, slot, empty, last_closed)
    _close(state, slot, stalest, last_closed)
    key.ahead, key.next = True, window + 1


@lean
def _close(state: Windows, slot: int, place: int, feed_window: int) -> None:
    key, index = state.keys[slot], state.key_panes[slot, place]
    _write_row(state, slot, index, state.panes[index].window, feed_window)
    return_page(state.free_list, index)
    key.open_panes -= 1
    state.key_panes[slot, place] = state.key_panes[slot, key.open_panes]
    state.key_panes[slot, key.open_panes] = 0
    key.fill_allowance = min(key.fill_allowance + _FILLS_EARNED_BY_A_WINDOW, state.most_fills)


@inlined
def _close_empty(state: Windows, slot: int, window: int, feed_window: int) -> None:
    state.keys[slot].fill_allowance -= 1
    _write_row(state, slot, 0, window, feed_window)


@lean
def _write_row(state: Windows, slot: int, index: int, window: int, feed_window: int) -> None:
    feed, used, start = state.feed[0], state.used[0], window * state.every
    row, pane = state.closed[used.closed], state.panes[index]
    row.slot, row.start, row.watermark = slot, start, feed_window * state.every
    row.events, row.label = pane.events, pane.label if index else np.nan
    row.covered = (min(start + state.every, feed.ended) - max(start, feed.began)) / state.every
    if feed.reset_at and start <= feed.reset_at < start + state.every + state.lateness:
        row.covered = 0.0
    take_aggregates(state.accumulators, index, state.values[used.closed])
    used.closed += 1
