"""The stage that turns each key's events into one row for each window of event time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_outlier.batch import SECOND, Batch, Bools, Floats, Ints, Rejection
from stream_outlier.features import windows
from stream_outlier.features.clock import NEVER, FeedClock
from stream_outlier.features.options import AggregateOptions, FeatureOptions
from stream_outlier.records import rfc3339
from stream_outlier.state import Stage, State, nest, unnest

_KINDS = {
    "count": windows.SUM,
    "sum": windows.SUM,
    "min": windows.MIN,
    "max": windows.MAX,
    "quantile": windows.QUANTILE,
}
_DAY = 86_400 * SECOND
_EMPTY_WINDOWS = 60, 10_000
"""A key that has gone makes empty windows for a day at most, within these bounds."""
_LAST_GAP = 30
"""The last stamps of an input are believed, as long as each is within so many windows."""
_LEAST_COVERED = 0.5
_NO_LABELS = np.empty(0)


class Closed(NamedTuple):
    """Windows in the order in which they closed."""

    batch: Batch
    """Each has its start as its time, and blanks for whatever a partial window would distort."""
    values: Floats
    """As they were measured."""
    rejected: list[Rejection]


class Aggregation(Stage):
    def __init__(
        self, options: AggregateOptions, features: Sequence[FeatureOptions], *, labelled: bool
    ) -> None:
        super().__init__()
        self._labelled = labelled
        self._every, self._lateness = round(options.every * SECOND), round(options.wait * SECOND)
        self._adds_up = np.array([feature.adds_up for feature in features])
        fewest, most = _EMPTY_WINDOWS
        # Where nothing adds up, an empty window would be a row of blanks.
        self._most_credit = min(max(_DAY // self._every, fewest), most) * int(self._adds_up.any())
        recipes, width = [], 0
        for feature in features:
            kind = _KINDS.get(feature.aggregate or "mean", windows.MEAN)
            recipes.append((kind, feature.q or 0.0, width))
            width += 1 + (windows.SAMPLE_SIZE if kind == windows.QUANTILE else 1)
        self._recipes = np.array(recipes, windows.RECIPE)
        self._clock = FeedClock()
        self._feed, self._used = np.zeros(1, windows.FEED), np.zeros(1, windows.USED)
        self._cells, self._numbers = np.zeros(0, windows.CELL), np.zeros((0, width))
        self._free, self._active = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._closed, self._values = np.zeros(0, windows.CLOSED), np.zeros((0, len(features)))
        self._spare = np.empty((2, windows.SAMPLE_SIZE + 1))
        self.cell_bytes = windows.CELL.itemsize + self._numbers.itemsize * width
        self.per_key("keys", windows.KEY)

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
        times = np.require(times, requirements=["C", "W"])
        feed_times = self._clock.stamp(times)
        events = windows.Events(times, feed_times, rows, batch.slots, batch.values, labels, late)
        row = 0
        while row < len(times):
            row = windows.gather(self._state(), events, row, int(np.searchsorted(rows, row)))
            if self._feed["broken"][0]:
                self._feed["seam"] = self._start_afresh(self.training)
                feed_times[row:] = self._clock.stamp(times[row:])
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
        cells = self._cells_of(slots)
        pooled = {"feed": self._feed.copy(), **nest("clock", self._clock.dump())}
        held = {"cells": self._cells[cells], "numbers": self._numbers[cells]}
        return super().dump(slots) | held | pooled

    def load(self, slots: Ints, state: State) -> None:
        self.drop(slots)
        super().load(slots, state)
        self._feed = state["feed"].copy()
        self._clock.load(unnest("clock", state))
        count = len(state["cells"])
        self._have_free_cells(count)
        self._used["free"] -= count
        cells = self._free[self._used["free"][0] :][:count]
        self._cells[cells], self._numbers[cells] = state["cells"], state["numbers"]
        owners, places = self._places(slots)
        self.arrays["keys"]["cells"][owners, places] = cells
        self._relist()

    def drop(self, slots: Ints) -> None:
        cells = self._cells_of(slots)
        self._free[self._used["free"][0] :][: len(cells)] = cells
        self._used["free"] += len(cells)
        super().drop(slots)
        self._relist()

    def sizes(self, slots: Ints) -> Ints:
        held: Ints = self.arrays["keys"]["held"][slots].astype(np.int64)
        return super().sizes(slots) + held * self.cell_bytes

    def _state(self) -> windows.Windows:
        """What the kernels work on, with room for them to get further."""
        _, active, closed = self._used[0].tolist()
        self._have_free_cells(1)
        self._closed = _with_room(self._closed, closed + active + self._most_credit + 2)
        self._values = _with_room(self._values, len(self._closed))
        return windows.Windows(
            self._every,
            self._lateness,
            self._most_credit,
            self._recipes,
            self._feed,
            self._used,
            self.arrays["keys"],
            self._active,
            self._cells,
            self._numbers,
            self._free,
            self._closed,
            self._values,
            self._spare,
        )

    def _start_afresh(self, training: bool) -> int:
        """Close every window and forget feed time. Returns the last stamp that is believed."""
        end = int(self._feed["now"][0])
        for stamp in np.unique(self._cells["latest"][self._cells_of(self._listed())]).tolist():
            if stamp - end <= _LAST_GAP * self._every:
                end = max(end, stamp)
        if self._feed["started"][0]:
            self._feed["ended"] = end
            self._close_before(end // self._every + 1)
            # What is left lies beyond the end, and no empty window leads up to it.
            now, first, most_credit = self.now, self._used["closed"][0], self._most_credit
            self.arrays["keys"]["credit"] = self._most_credit = 0
            self._close_before(windows.FOREVER)
            self._closed["feed_time"][first:], self._most_credit = now, most_credit
        self.drop(self._listed())
        self._clock, self._feed = FeedClock(), np.zeros(1, windows.FEED)
        self._feed["training"] = training
        return end

    def _close_before(self, window: int) -> None:
        while not windows.close_before(self._state(), window):
            pass

    def _take_closed(self) -> Closed:
        count, self._used["closed"] = self._used["closed"][0], 0
        about, values = self._closed[:count], self._values[:count]
        stray = about["start"] - about["feed_time"] > windows.CLOCK_FAULT + 2 * self._every
        rejected = []
        for start, events in about[stray][["start", "events"]].tolist():
            place, cause = f"the window at {rfc3339(start)}", "over a year ahead of the feed"
            rejected += [Rejection("time", place, cause, b"")] * events
        about, values = about[~stray], values[~stray]
        values[np.isinf(values)] = np.nan
        distorted = about["covered"][:, None] < np.where(self._adds_up, 1.0, _LEAST_COVERED)
        columns = [about[name].copy() for name in ("slot", "start", "feed_time", "label")]
        batch = Batch(np.where(distorted, np.nan, values), *columns)
        return Closed(batch if self._labelled else replace(batch, labels=None), values, rejected)

    def _have_free_cells(self, count: int) -> None:
        free, before = int(self._used["free"][0]), len(self._cells)
        if free < count:
            self._cells = _with_room(self._cells, before + count - free)
            size = len(self._cells)
            self._numbers, self._free = (
                _with_room(self._numbers, size),
                _with_room(self._free, size),
            )
            self._free[free : free + size - before] = np.arange(before, size)
            self._used["free"] += size - before

    def _places(self, slots: Ints) -> tuple[Ints, Ints]:
        held = self.arrays["keys"]["held"][slots]
        owners, places = np.nonzero(np.arange(held.max(initial=0)) < held[:, None])
        return slots[owners], places

    def _cells_of(self, slots: Ints) -> Ints:
        cells: Ints = self.arrays["keys"]["cells"][self._places(slots)]
        return cells

    def _listed(self) -> Ints:
        return self._active[: self._used["active"][0]].copy()

    def _relist(self) -> None:
        joined = self.arrays["keys"]["joined"]
        slots = np.flatnonzero(joined)
        self._active[: len(slots)] = slots[np.argsort(joined[slots])]
        self._used["active"] = len(slots)


def _with_room(array: NDArray[Any], length: int) -> NDArray[Any]:
    if length <= len(array):
        return array
    longer = np.zeros((max(length, 2 * len(array)), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer
