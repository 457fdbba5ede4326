"""The memory limit, which is kept by evicting the least recently used keys."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stream_outlier.batch import Ints
from stream_outlier.core.key_index import KeyIndex
from stream_outlier.model.state import KeyedState
from stream_outlier.scorers.base import Scorer

# Between two checks, new keys can take half of the memory that is left, or this share of the limit.
_OVERSHOOT = 1 / 16
_KEPT_AFTER_EVICTION = 0.9
_NEVER = 1 << 62


class MemoryLimit:
    """Counts the bytes that keys hold, and evicts some when there are too many.

    It checks at set counts of rows, so batch cuts cannot move an eviction. `spared` gives the keys
    that must stay. `first_event_bytes` is what a key takes by its first event, beyond its arrays.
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
        for scorer in self._scorers:
            scorer.allow(memory)
        self._reserved = 0
        keys.reserve(1)
        self.make_room()
        self._fresh_key = max(int(self._sizes(np.zeros(1, np.int64))[0]) + first_event_bytes, 1)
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

    def evict_if_due(self, segment: slice) -> int:
        """Count a segment's rows, and evict keys if a check is due and fails. Returns how many."""
        self.rows += segment.stop - segment.start
        if self.rows < self.next_check:
            return 0
        slots = self._keys.held()
        total = self._sizes(slots).sum()
        self.next_check = self._check_after(total)
        if total <= self._memory:
            return 0
        slots = slots[np.argsort(self._keys.arrays["last_seen"][slots])]
        kept = int(_KEPT_AFTER_EVICTION * self._memory)
        # A plainer model for some keys is better than none for others.
        for scorer in self._scorers:
            total -= scorer.shed(slots, max(total - kept, 0))
        if total <= self._memory:
            return 0
        slots = slots[:-1][~np.isin(slots[:-1], self._spared())]
        excess = total - kept
        slots = slots[: np.searchsorted(np.cumsum(self._sizes(slots)), excess) + 1]
        self.drop(slots)
        return len(slots)

    def drop(self, slots: Ints) -> None:
        for part in self._parts:
            part.drop(slots)

    def _check_after(self, total: int) -> int:
        if not self._keys.objects.fields:  # The only key is never evicted.
            return _NEVER
        room = max((self._memory - total) / 2, self._memory * _OVERSHOOT)
        return self.rows + max(int(room / self._fresh_key), 1)

    def _sizes(self, slots: Ints) -> Ints:
        sizes: Ints = np.sum([part.sizes(slots) for part in self._parts], 0)
        return sizes
