"""The memory budget: when it is looked at, and which keys have to go."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stream_outlier.batch import Ints
from stream_outlier.keys import Keys
from stream_outlier.state import Stage

# Between two looks at the budget, new keys can add at most this share of it.
_OVERSHOOT = 1 / 16
_KEPT_AFTER_EVICTION = 0.9


class Budget:
    """Goes by counted bytes and counted rows, so that batch cuts cannot move an eviction."""

    def __init__(self, memory: int, keys: Keys, stages: Sequence[Stage], extra: int = 0) -> None:
        """`extra` is what a key's first event adds to a key not seen yet."""
        self.rows = 0
        self._memory, self._keys, self._stages = memory, keys, [*stages, keys]
        self._reserved = 0
        keys.reserve(1)
        self.make_room()
        fresh_key = int(self._sizes(np.zeros(1, np.int64))[0]) + extra
        self._every = max(int(memory * _OVERSHOOT / max(fresh_key, 1)), 1)

    def make_room(self) -> None:
        """Let every stage hold every key."""
        if self._reserved < self._keys.capacity:
            self._reserved = self._keys.capacity
            for stage in self._stages:
                stage.reserve(self._reserved)

    def stretches(self, size: int) -> Iterator[tuple[slice, bool]]:
        """Cut an input's rows, and say after which pieces the budget is due."""
        start = 0
        while start < size:
            stop = min(start + self._every - self.rows % self._every, size)
            yield slice(start, stop), (self.rows + stop - start) % self._every == 0
            self.rows += stop - start
            start = stop

    def evict(self, spared: Callable[[], Ints]) -> int:
        """Past the budget, forget the keys unseen for longest. Returns how many."""
        slots = self._keys.held()
        total = self._sizes(slots).sum()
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

    def _sizes(self, slots: Ints) -> Ints:
        sizes: Ints = np.sum([stage.sizes(slots) for stage in self._stages], 0)
        return sizes
