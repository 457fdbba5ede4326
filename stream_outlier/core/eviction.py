"""The memory budget: when it is looked at, and which keys have to go."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stream_outlier.batch import Ints
from stream_outlier.core.key_index import KeyIndex
from stream_outlier.model.state import KeyedState

# Between two looks at the budget, new keys can take half of what is left, or this share of it.
_OVERSHOOT = 1 / 16
_KEPT_AFTER_EVICTION = 0.9
_NEVER = 1 << 62


class MemoryLimit:
    """Goes by counted bytes and counted rows, so that batch cuts cannot move an eviction."""

    def __init__(
        self, memory: int, keys: KeyIndex, stages: Sequence[KeyedState], extra: int = 0
    ) -> None:
        """`extra` is what a key's first event adds to a key not seen yet."""
        self.rows = 0
        self._memory, self._keys, self._stages = memory, keys, [*stages, keys]
        self._reserved = 0
        keys.reserve(1)
        self.make_room()
        self._fresh_key = max(int(self._sizes(np.zeros(1, np.int64))[0]) + extra, 1)
        self.due = self._next_look(0)

    def resume(self, rows: int, due: int) -> None:
        """Go on from a dump, which may have been made under a larger budget."""
        self.rows = rows
        self.due = min(due, self._next_look(0))

    def make_room(self) -> None:
        """Let every stage hold every key."""
        if self._reserved < self._keys.capacity:
            self._reserved = self._keys.capacity
            for stage in self._stages:
                stage.reserve(self._reserved)

    def stretches(self, size: int) -> Iterator[slice]:
        """Cut an input's rows where the budget is due. Each piece must then be `spent`."""
        start = 0
        while start < size:
            stop = min(start + self.due - self.rows, size)
            yield slice(start, stop)
            start = stop

    def spent(self, rows: slice, spared: Callable[[], Ints]) -> int:
        """Past the budget, forget the keys unseen for longest. Returns how many."""
        self.rows += rows.stop - rows.start
        if self.rows < self.due:
            return 0
        slots = self._keys.held()
        total = self._sizes(slots).sum()
        self.due = self._next_look(total)
        if total <= self._memory:
            return 0
        slots = slots[np.argsort(self._keys.arrays["last_seen"][slots])][:-1]
        slots = slots[~np.isin(slots, spared())]
        excess = total - _KEPT_AFTER_EVICTION * self._memory
        slots = slots[: np.searchsorted(np.cumsum(self._sizes(slots)), excess) + 1]
        self.drop(slots)
        return len(slots)

    def drop(self, slots: Ints) -> None:
        for stage in self._stages:
            stage.drop(slots)

    def _next_look(self, total: int) -> int:
        if not self._keys.objects.fields:  # The only key is never evicted.
            return _NEVER
        room = max((self._memory - total) / 2, self._memory * _OVERSHOOT)
        return self.rows + max(int(room / self._fresh_key), 1)

    def _sizes(self, slots: Ints) -> Ints:
        sizes: Ints = np.sum([stage.sizes(slots) for stage in self._stages], 0)
        return sizes
