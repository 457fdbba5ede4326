"""The kernels that gather events into windows and close them as feed time passes.

They stop when they run out of cells, pages or room for output, with all their progress in the
state, and are called again once there is more.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Bools, Floats, Ints, Structs
from stream_outlier.features.options import MOST_WINDOWS_LATE
from stream_outlier.features.windowing.accumulators import Tallies, add, take_aggregates
from stream_outlier.kernels.jit import inlined, lean
from stream_outlier.kernels.page_pool import free_pages, return_page, take_page
from stream_outlier.kernels.watermark import CLOCK_FAULT, FOREVER

MOST_OPEN = MOST_WINDOWS_LATE + 12
"""Windows that a key can have open: those that wait, and those that feed time has yet to reach."""

FEED = np.dtype(
    [
        ("now", "i8"),
        ("began", "i8"),
        ("ended", "i8"),
        ("next", "i8"),  # the first window that has not closed
        ("hollow", "i8"),  # empty rows made since the last event or tick
        ("events", "i8"),
        ("late_rows", "i8"),  # in a row, up to now
        ("late_since", "i8"),  # the stamp of the first of them
        ("seam", "i8"),  # where feed time last broke off, which cut windows in two
        ("broken", "?"),  # feed time has proved wrong, and must start afresh
        ("started", "?"),
        ("training", "?"),
    ],
    align=True,
)
KEY = np.dtype(
    [
        ("joined", "i8"),  # orders the keys that make windows, and is zero for the others
        ("credit", "i8"),  # the empty windows that it may still make
        ("next", "i8"),  # as the feed's, while `ahead`
        ("ahead", "?"),  # its clock is so far ahead that its windows had to close early
        ("held", "i4"),  # how many cells it has
    ],
    align=True,
)
CLOSED = np.dtype(
    [
        ("slot", "i8"),
        ("start", "i8"),
        ("feed_time", "i8"),
        ("events", "i8"),
        ("label", "f8"),
        ("covered", "f8"),  # the share of the window that the input spans
    ]
)
USED = np.dtype([("active", "i8"), ("closed", "i8")])
"""How many entries of those two arrays count."""

_CREDIT_OF_A_WINDOW = 30
_MOST_HOLLOW_ROWS = 250_000
_LATE_ROWS, _LATE_WINDOWS = 100, 5
"""When so many rows in a row are late, over so many windows, it is feed time that is wrong."""


class Windows(NamedTuple):
    every: int
    lateness: int
    most_credit: int
    feed: Structs
    used: Structs
    keys: Structs
    held: Ints
    """Each key's cells."""
    active: Ints
    """The keys that make windows, in the order in which they joined."""
    cells: Structs
    ledger: Ints
    tallies: Tallies
    closed: Structs
    values: Floats


class Events(NamedTuple):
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
    """Go on from a row, before which `taken` were aggregated. Returns the row to go on from."""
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
            if free_pages(state.tallies.ledger) < state.tallies.pages.shape[1]:
                return row
            if place < 0:
                room = len(state.closed) - used.closed
                if not free_pages(state.ledger) or room <= state.most_credit + 1:
                    return row
                place = _open(state, slot, window)
            feed.events += 1
            cell = state.cells[state.held[slot, place]]
            cell.events += 1
            cell.touched, cell.latest = feed.events, max(cell.latest, time)
            if len(events.labels) and (math.isnan(cell.label) or events.labels[taken] > cell.label):
                cell.label = events.labels[taken]
            add(state.tallies, state.held[slot, place], events.values[taken], window)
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
        spent = feed.hollow > _MOST_HOLLOW_ROWS
        for index in range(used.active):
            slot = state.active[index]
            key = state.keys[slot]
            key.ahead &= key.next > window
            place = _place_of(state, slot, window)
            if place >= 0:
                _close(state, slot, place, window)
            elif key.credit and not key.ahead and not spent:
                _close_empty(state, slot, window, window)
                feed.hollow += 1
            if key.credit and not spent:
                upcoming = min(upcoming, key.next if key.ahead else window + 1)
            for place in range(key.held):
                upcoming = min(upcoming, state.cells[state.held[slot, place]].window)
            if key.held or key.credit:
                state.active[kept] = slot
                kept += 1
            else:
                key.joined = 0
        used.active, feed.next = kept, max(upcoming, window + 1)
    feed.hollow = 0
    return True


@inlined
def _place_of(state: Windows, slot: int, window: int) -> int:
    for place in range(state.keys[slot].held - 1, -1, -1):
        if state.cells[state.held[slot, place]].window == window:
            return place
    return -1


@lean
def _open(state: Windows, slot: int, window: int) -> int:
    key, used = state.keys[slot], state.used[0]
    key.ahead &= window >= key.next
    if key.held == MOST_OPEN:
        _make_way(state, slot, window)
    if not key.joined:
        key.joined = state.feed[0].events + 1
        state.active[used.active] = slot
        used.active += 1
    index = state.held[slot, key.held] = take_page(state.ledger)
    cell = state.cells[index]
    cell.window, cell.events, cell.latest, cell.label = window, 0, -FOREVER, np.nan
    key.held += 1
    return int(key.held - 1)


@lean
def _make_way(state: Windows, slot: int, opening: int) -> None:
    """Close the cell untouched for longest: a stray stamp's, or the oldest of a fast clock."""
    key, stalest, earliest = state.keys[slot], 0, opening
    for place in range(key.held):
        cell = state.cells[state.held[slot, place]]
        earliest = min(earliest, cell.window)
        if cell.touched < state.cells[state.held[slot, stalest]].touched:
            stalest = place
    window, last_closed = state.cells[state.held[slot, stalest]].window, state.feed[0].next - 1
    if window > earliest:
        credit = key.credit
        _close(state, slot, stalest, last_closed)
        state.closed[state.used[0].closed - 1].covered, key.credit = 0.0, credit
        return
    if key.ahead:
        for empty in range(key.next, min(window, key.next + key.credit)):
            _close_empty(state, slot, empty, last_closed)
    _close(state, slot, stalest, last_closed)
    key.ahead, key.next = True, window + 1


@lean
def _close(state: Windows, slot: int, place: int, feed_window: int) -> None:
    key, index = state.keys[slot], state.held[slot, place]
    _write_row(state, slot, index, state.cells[index].window, feed_window)
    return_page(state.ledger, index)
    key.held -= 1
    state.held[slot, place], state.held[slot, key.held] = state.held[slot, key.held], 0
    key.credit = min(key.credit + _CREDIT_OF_A_WINDOW, state.most_credit)


@inlined
def _close_empty(state: Windows, slot: int, window: int, feed_window: int) -> None:
    state.keys[slot].credit -= 1
    _write_row(state, slot, 0, window, feed_window)


@lean
def _write_row(state: Windows, slot: int, index: int, window: int, feed_window: int) -> None:
    feed, used, start = state.feed[0], state.used[0], window * state.every
    row, cell = state.closed[used.closed], state.cells[index]
    row.slot, row.start, row.feed_time = slot, start, feed_window * state.every
    row.events, row.label = cell.events, cell.label if index else np.nan
    row.covered = (min(start + state.every, feed.ended) - max(start, feed.began)) / state.every
    if feed.seam and start <= feed.seam < start + state.every + state.lateness:
        row.covered = 0.0
    take_aggregates(state.tallies, index, state.values[used.closed])
    used.closed += 1
