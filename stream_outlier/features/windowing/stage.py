"""The stage that turns each key's events into one row for each window of event time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_outlier.batch import DAY, SECOND, Batch, Bools, Floats, Ints, Rejection
from stream_outlier.features.options import AggregateOptions, FeatureOptions
from stream_outlier.features.windowing import kernels
from stream_outlier.features.windowing.panes import Cells
from stream_outlier.kernels.watermark import CLOCK_FAULT, FOREVER, NEVER, Watermark
from stream_outlier.model.records import CALENDAR, rfc3339
from stream_outlier.model.state import KeyedState, State, nest, unnest

_EMPTY_WINDOWS = 60, 10_000
"""A key that has gone makes empty windows for a day at most, within these bounds."""
_LAST_GAP = 30
"""The last stamps of an input are believed, as long as each is within so many windows."""
_LEAST_COVERED = 0.5
_STAMPED_AT_ONCE = 16_384
"""Rows get their feed time in pieces, since it is all in vain from where the feed breaks off."""
_NO_LABELS = np.empty(0)


class Closed(NamedTuple):
    """Windows in the order in which they closed."""

    batch: Batch
    """Each has its start as its time, and blanks for whatever a partial window would distort."""
    values: Floats
    """As they were measured."""
    rejected: list[Rejection]


class Aggregation(KeyedState):
    def __init__(
        self, options: AggregateOptions, features: Sequence[FeatureOptions], *, labelled: bool
    ) -> None:
        super().__init__()
        self._labelled = labelled
        self._every, self._lateness = round(options.every * SECOND), round(options.wait * SECOND)
        self._adds_up = np.array([feature.adds_up for feature in features])
        fewest, most = _EMPTY_WINDOWS
        # Where nothing adds up, an empty window would be a row of blanks.
        self._most_credit = min(max(DAY // self._every, fewest), most) * int(self._adds_up.any())
        self._clock, self._cells = Watermark(), Cells(features)
        self._feed, self._used = np.zeros(1, kernels.FEED), np.zeros(1, kernels.USED)
        self._active = np.zeros(0, np.int64)
        self._closed, self._values = np.zeros(0, kernels.CLOSED), np.zeros((0, len(features)))
        self._none_closed = Closed(Batch(self._values, self._active), self._values, [])
        self.cell_bytes = self._cells.bytes_at_first
        self.per_key("keys", kernels.KEY)
        self.per_key("held", np.int32, kernels.MOST_OPEN)

    @property
    def training(self) -> bool:
        """Whether the open windows are of history."""
        return bool(self._feed["training"][0])

    @property
    def now(self) -> int:
        """The feed time of the rows that come out: the start of the window that closed last."""
        feed = self._feed[0]
        return int(feed["next"] - 1) * self._every if feed["started"] else NEVER

    def gather(self, times: Ints, rows: Ints, batch: Batch) -> tuple[Closed, Bools]:
        """Aggregate a batch, which is these `rows` of an input with these `times`.

        Returns what closed, and which of the batch's rows were late.
        """
        late = np.zeros(len(rows), np.bool_)
        labels = _NO_LABELS if batch.labels is None else batch.labels
        times = times.copy()  # A kernel would be compiled again for one that is read-only.
        watermarks = np.empty_like(times)
        events = kernels.Events(times, watermarks, rows, batch.slots, batch.values, labels, late)
        row = stamped = 0
        while row < len(times):
            if row == stamped:
                stamped = min(row + _STAMPED_AT_ONCE, len(times))
                watermarks[row:stamped] = self._clock.stamp(times[row:stamped])
            row = kernels.gather(self._state(), events, row, stamped, int(rows.searchsorted(row)))
            if self._feed["broken"][0]:
                self._feed["seam"], stamped = self._start_afresh(self.training), row
        return self._take_closed(), late

    def advance(self, now: int) -> Closed:
        self._clock.advance(now)
        if self._feed["started"][0]:
            self._feed["now"] = self._clock.now
            self._close_before((self._clock.now - self._lateness) // self._every)
        return self._take_closed()

    def finish(self, *, training: bool = False) -> Closed:
        """Close everything, and start afresh for history or for live events."""
        self._start_afresh(training)
        return self._take_closed()

    def reserve(self, slots: int) -> None:
        super().reserve(slots)
        self._active = _with_room(self._active, self.capacity)

    def dump(self, slots: Ints) -> State:
        pooled = {"feed": self._feed.copy(), **nest("clock", self._clock.dump())}
        cells = self._cells.dump(self._cells_of(slots))
        return {"keys": self.arrays["keys"][slots], **cells, **pooled}

    def load(self, slots: Ints, state: State) -> None:
        self.drop(slots)
        self.arrays["keys"][slots], self._feed[:] = state["keys"], state["feed"]
        self._clock.load(unnest("clock", state))
        keys, places = np.nonzero(np.arange(kernels.MOST_OPEN) < state["keys"]["held"][:, None])
        cells = self.arrays["held"][slots[keys], places] = self._cells.take(len(keys))
        self._cells.load(cells, state)
        self._relist(np.concatenate((self._listed(), slots)))

    def drop(self, slots: Ints) -> None:
        self._cells.drop(self._cells_of(slots))
        super().drop(slots)
        self._relist(self._listed())

    def sizes(self, slots: Ints) -> Ints:
        keys = np.repeat(np.arange(len(slots)), self.arrays["keys"]["held"][slots])
        of_cells = np.bincount(keys, self._cells.sizes(self._cells_of(slots)), len(slots))
        return super().sizes(slots) + of_cells.astype(np.int64)

    def _state(self) -> kernels.Windows:
        """What the kernels work on, with room for them to get further."""
        active, closed = self._used.item()
        self._closed = _with_room(self._closed, closed + active + self._most_credit + 2)
        self._values = _with_room(self._values, len(self._closed))
        tallies = self._cells.tallies()
        return kernels.Windows(
            self._every,
            self._lateness,
            self._most_credit,
            self._feed,
            self._used,
            self.arrays["keys"],
            self.arrays["held"],
            self._active,
            self._cells.arrays["cells"],
            self._cells.ledger,
            tallies,
            self._closed,
            self._values,
        )

    def _start_afresh(self, training: bool) -> int:
        """Close every window and forget feed time. Returns the last stamp that is believed."""
        end = int(self._feed["now"][0])
        latest = self._cells.arrays["cells"]["latest"][self._cells_of(self._listed())]
        for stamp in np.unique(latest).tolist():
            if stamp - end <= _LAST_GAP * self._every:
                end = max(end, stamp)
        if self._feed["started"][0]:
            self._feed["ended"] = end
            self._close_before(end // self._every + 1)
            # What is left lies beyond the end, and no empty window leads up to it.
            now, first, most_credit = self.now, self._used["closed"][0], self._most_credit
            self.arrays["keys"]["credit"][self._listed()] = self._most_credit = 0
            self._close_before(FOREVER)
            self._closed["feed_time"][first:], self._most_credit = now, most_credit
        self.drop(self._listed())
        self._clock, self._feed = Watermark(), np.zeros(1, kernels.FEED)
        self._feed["training"] = training
        return end

    def _close_before(self, window: int) -> None:
        while not kernels.close_before(self._state(), window):
            pass

    def _take_closed(self) -> Closed:
        if not (count := self._used["closed"][0]):
            return self._none_closed
        self._used["closed"] = 0
        about, values = self._closed[:count], self._values[:count]
        stray = about["start"] - about["feed_time"] > CLOCK_FAULT + 2 * self._every
        first, last = CALENDAR
        stray |= (about["start"] < first) | (about["start"] > last)
        rejected = []
        for start, events in about[stray][["start", "events"]].tolist():
            place = f"the window at {rfc3339(start)}"
            cause = "before the year 1" if start < first else "over a year ahead of the feed"
            rejected += [Rejection("time", place, cause, b"")] * events
        about, values = about[~stray], values[~stray]
        values[np.isinf(values)] = np.nan
        distorted = about["covered"][:, None] < np.where(self._adds_up, 1.0, _LEAST_COVERED)
        columns = [about[name].copy() for name in ("slot", "start", "feed_time", "label")]
        batch = Batch(np.where(distorted, np.nan, values), *columns)
        return Closed(batch if self._labelled else replace(batch, labels=None), values, rejected)

    def _cells_of(self, slots: Ints) -> Ints:
        held: Ints = self.arrays["held"][slots]
        return held[held > 0]

    def _listed(self) -> Ints:
        return self._active[: self._used["active"][0]].copy()

    def _relist(self, candidates: Ints) -> None:
        joined = self.arrays["keys"]["joined"]
        slots = candidates[joined[candidates] > 0]
        self._active[: len(slots)] = slots[np.argsort(joined[slots])]
        self._used["active"] = len(slots)


def _with_room(array: NDArray[Any], length: int) -> NDArray[Any]:
    if length <= len(array):
        return array
    longer = np.zeros((max(length, 2 * len(array)), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer
