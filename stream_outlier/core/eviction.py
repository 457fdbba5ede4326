"""The memory limit, which is kept by evicting the keys whose loss costs least."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stream_outlier.batch import Bools, Ints
from stream_outlier.core.key_index import KeyIndex
from stream_outlier.incidents.tracker import Incidents
from stream_outlier.model.results import InputReport
from stream_outlier.model.state import KeyedState
from stream_outlier.scorers.base import Scorer

# Between two checks, new keys can take half of the memory that is left, or this share of the limit.
_OVERSHOOT = 1 / 16
_KEPT_AFTER_SHEDDING = 0.9
_INCIDENTS_SHARE = 0.5
"""Open incidents may take this share of the limit on top of it, so a fault costs no models."""
_OVERDUE = 3
"""A key is taken to have gone once it is unseen for so many times its longest gap."""
_MOST_PATIENCE = 4_096
"""How many times as long as others a key that has gone may be kept."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_NEVER = 1 << 62


class MemoryLimit:
    """Counts the bytes that keys hold, and evicts some when there are too many.

    It checks at set counts of rows, so batch cuts cannot move an eviction. `spared` gives the keys
    that go last. `first_event_bytes` is what a key takes by its first event, beyond its arrays.
    """

    def __init__(
        self,
        memory: int,
        keys: KeyIndex,
        parts: Sequence[KeyedState],
        spared: Callable[[], Ints],
        first_event_bytes: int,
    ) -> None:
        self.rows = 0
        self._memory, self._keys, self._parts, self._spared = memory, keys, [*parts, keys], spared
        self._scorers = [part for part in parts if isinstance(part, Scorer)]
        self._trackers = [part for part in parts if isinstance(part, Incidents)]
        for scorer in self._scorers:
            scorer.allow(memory)
        self._reserved = 0
        keys.reserve(1)
        self.make_room()
        self._fresh_key = max(int(self._sizes(np.zeros(1, np.int64))[0]) + first_event_bytes, 1)
        self._calm_key = self._tracked(np.zeros(1, np.int64))
        self.next_check = self._check_after(0)

    def resume(self, rows: int, next_check: int) -> None:
        """Go on from a dump, which may have been made under a larger limit."""
        self.rows = rows
        self.next_check = min(next_check, self._check_after(0))

    def make_room(self) -> None:
        """Let every part hold every key."""
        if self._reserved < self._keys.capacity:
            self._reserved = self._keys.capacity
            for part in self._parts:
                part.reserve(self._reserved)

    def segments(self, size: int) -> Iterator[slice]:
        """Cut an input's rows where a check is due. Call `evict_if_due` after each segment."""
        start = 0
        while start < size:
            stop = min(start + self.next_check - self.rows, size)
            yield slice(start, stop)
            start = stop

    def evict_if_due(self, segment: slice, report: InputReport) -> None:
        """Count a segment's rows, and evict keys if a check is due and fails."""
        self.rows += segment.stop - segment.start
        if self.rows < self.next_check:
            return
        slots = self._keys.held()
        incidents = self._tracked(slots) - len(slots) * self._calm_key
        total = self._sizes(slots).sum() - min(incidents, int(_INCIDENTS_SHARE * self._memory))
        self.next_check = self._check_after(total)
        slots = slots[np.argsort(self._keys.arrays["last_seen"][slots])]
        total -= self._fit_models(slots, total)
        if total <= self._memory:
            return
        slots = slots[:-1]
        sizes, spared = self._sizes(slots), np.isin(slots, self._spared())
        order = self._order_of_eviction(slots, sizes, spared)
        chosen = order[: np.searchsorted(np.cumsum(sizes[order]), total - self._memory) + 1]
        report.evicted += len(chosen)
        if spared[chosen].any():
            self._drop_with_incidents(slots[chosen], report)
        else:
            self.drop(slots[chosen])

    def drop(self, slots: Ints) -> None:
        for part in self._parts:
            part.drop(slots)

    def _fit_models(self, slots: Ints, total: int) -> int:
        """Have the scorers suit their models to the keys that still come. Returns the bytes freed.

        A plainer model for some keys is better than none for others.
        """
        arrays, before = self._keys.arrays, self._sizes(slots)
        idle = self._keys.rows - arrays["last_seen"][slots]
        gone = idle > _OVERDUE * np.maximum(arrays["longest_gap"][slots], len(slots))
        living = int(total - before[gone].sum())
        excess = living - int(_KEPT_AFTER_SHEDDING * self._memory)
        for scorer in self._scorers:
            if living > self._memory:
                excess -= scorer.shed(slots[~gone], max(excess, 0))
            else:
                scorer.regain(slots[gone], max(-excess, 0))
        return int(before.sum() - self._sizes(slots).sum())

    def _order_of_eviction(self, slots: Ints, sizes: Ints, spared: Bools) -> Ints:
        """Indices into `slots`, which are given with the key that is unseen for longest first.

        That order itself would not do: of keys that come round in turn, the first is the next due.
        So keys that have gone go first, and then those that have learned least, which leaves the
        same keys their models from one round to the next.
        """
        arrays = self._keys.arrays
        last_seen = arrays["last_seen"][slots]
        idle = self._keys.rows - last_seen
        gone = idle > _OVERDUE * arrays["longest_gap"][slots]
        # A key in its first round seems to have gone too. Some are given far longer than others,
        # by a lot that the row draws, so that they can show their gap however long it is.
        impatience = np.maximum(last_seen * _GOLDEN_RATIO % 1, 1 / _MOST_PATIENCE)
        held_by_later = np.cumsum((sizes * (spared & gone))[::-1])[::-1]
        surplus = spared & gone & (held_by_later > _INCIDENTS_SHARE * self._memory)
        groups = [surplus, spared, gone]
        turn = np.select(groups, [0, 3, 1], 2)
        within = np.select(groups, [-idle, -idle, -idle * impatience], arrays["visits"][slots])
        return np.lexsort((within, turn))

    def _drop_with_incidents(self, slots: Ints, report: InputReport) -> None:
        """Drop keys, and close their incidents with no end, since none is known."""
        before = [record for tracker in self._trackers for record in tracker.open_records()]
        self.drop(slots)
        left = {record["id"] for tracker in self._trackers for record in tracker.open_records()}
        report.incidents += (
            {**record, "status": "resolved", "interrupted": "evicted"}
            for record in before
            if record["id"] not in left
        )

    def _check_after(self, total: int) -> int:
        if not self._keys.objects.fields:  # The only key is never evicted.
            return _NEVER
        room = max((self._memory - total) / 2, self._memory * _OVERSHOOT)
        return self.rows + max(int(room / self._fresh_key), 1)

    def _tracked(self, slots: Ints) -> int:
        """The bytes that these keys hold in the incident tracker."""
        return sum(int(tracker.sizes(slots).sum()) for tracker in self._trackers)

    def _sizes(self, slots: Ints) -> Ints:
        sizes: Ints = np.sum([part.sizes(slots) for part in self._parts], 0)
        return sizes
