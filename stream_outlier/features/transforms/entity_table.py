"""A set-associative cache with LRU eviction, for what is remembered of cards or categories.

A name has one bucket of a few entries. When that is full, the entry unused for longest makes way,
so what is forgotten depends on the events alone. A bucket takes memory once it is written.
"""

from abc import ABC
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from stream_outlier.batch import Ints, Structs
from stream_outlier.features.transforms.base import Transform, TransformOptions
from stream_outlier.kernels.jit import inlined, lean
from stream_outlier.kernels.page_pool import PagePool, PageTable, page_to_write
from stream_outlier.model.state import State

ENTRY_FIELDS = [("name", "i8"), ("used", "i8")]
"""`used` is when the name was last claimed, and zero in an entry that is free."""
ENTRY = np.dtype(ENTRY_FIELDS)
WAYS = 8
ENTITY_BUCKETS = 1 << 18


class ByEntityOptions(TransformOptions):
    """The options of a transform that can keep its history by entity."""

    by: str | None = Field(None, min_length=1)
    """Keep the history for each value of this field, such as a card, instead of for each key."""

    @property
    def entity(self) -> str | None:
        return self.by


class ByEntity(Transform, ABC):
    """A transform with one table for all keys."""

    def __init__(self, entry: np.dtype[np.void]) -> None:
        super().__init__()
        self._pool = PagePool(contents=np.dtype((entry, WAYS)))
        self._pages: NDArray[Any] = np.zeros(ENTITY_BUCKETS, np.int32)
        self.seen = np.zeros(1, np.int64)

    def with_room(self, writes: int) -> PageTable:
        return self._pool.pages(self._pages, writes)

    def dump(self, slots: Ints) -> State:
        entries = self._pool.arrays["contents"][self._pages[self._pages > 0]]
        return {"entries": entries[entries["used"] > 0], "seen": self.seen.copy()}

    def load(self, slots: Ints, state: State) -> None:
        self._pool.drop(self._pages)
        self._pages[:], self.seen[:] = 0, state["seen"]
        refill(self.with_room(len(state["entries"])), state["entries"])


@inlined
def page_of(table: PageTable, name: int, writing: bool) -> int:
    """The page that holds a name's bucket. A table has a power of two of them."""
    place = name & (len(table.numbers) - 1)
    return (
        page_to_write(table.numbers, place, table.free_list)
        if writing
        else int(table.numbers[place])
    )


@lean
def refill(table: PageTable, entries: Structs) -> None:
    for entry in entries:
        bucket = table.contents[page_of(table, entry.name, True)]
        bucket[claim(bucket, entry.name, entry.used)] = entry


@inlined
def find(buckets: Structs, name: int) -> int:
    """The place of a name in one bucket, or in a power of two of them end to end; or else -1."""
    start = name * WAYS & (len(buckets) - 1)
    for place in range(start, start + WAYS):
        if buckets[place].name == name and buckets[place].used:
            return place
    return -1


@inlined
def claim(buckets: Structs, name: int, now: int) -> int:
    """Find or insert a name, and return its place. `now` counts from 1.

    The other fields of a new entry are stale, so the caller must set them.
    """
    place = find(buckets, name)
    if place < 0:
        place = start = name * WAYS & (len(buckets) - 1)
        for other in range(start + 1, start + WAYS):
            if buckets[other].used < buckets[place].used:
                place = other
    buckets[place].name, buckets[place].used = name, now
    return place
