"""A table of fixed size for what transforms remember of cards, users or categories.

A name has one bucket of a few entries. When that is full, the entry unused for longest makes way,
so what is forgotten depends on the events alone.
"""

from abc import ABC

import numpy as np
from pydantic import Field

from stream_outlier.batch import Ints, Records
from stream_outlier.features.transforms.base import Transform, TransformOptions
from stream_outlier.jit import inlined
from stream_outlier.state import State

ENTRY = np.dtype([("name", "i8"), ("used", "i8"), ("last", "i8"), ("weight", "f8")])
WAYS = 8
POOLED_ENTRIES = 1 << 21


class PoolingOptions(TransformOptions):
    by: str | None = Field(None, min_length=1)
    """Keep the history for each value of this field, such as a card, instead of for each key."""

    @property
    def owner(self) -> str | None:
        return self.by


class Pooling(Transform, ABC):
    """A transform with one table for all keys. Pages that were never written cost no memory."""

    def __init__(self, entries: int) -> None:
        super().__init__()
        self.table = np.zeros(entries, ENTRY)
        self.clock = np.zeros(1, np.int64)

    def dump(self, slots: Ints) -> State:
        places = np.flatnonzero(self.table["used"])
        return {"places": places, "entries": self.table[places], "clock": self.clock.copy()}

    def load(self, slots: Ints, state: State) -> None:
        self.table = np.zeros(len(self.table), ENTRY)
        self.table[state["places"]] = state["entries"]
        self.clock = state["clock"].copy()


@inlined
def find(table: Records, name: int) -> int:
    """The place of a name, or -1. A table's length is a power of two."""
    start = name * WAYS & (len(table) - 1)
    for place in range(start, start + WAYS):
        if table[place].name == name and table[place].used:
            return place
    return -1


@inlined
def claim(table: Records, name: int, now: int) -> int:
    """The place of a name, whose entry is all zeros if it is new. `now` counts from 1."""
    place = find(table, name)
    if place < 0:
        place = start = name * WAYS & (len(table) - 1)
        for other in range(start + 1, start + WAYS):
            if table[other].used < table[place].used:
                place = other
        table[place].name, table[place].last, table[place].weight = name, 0, 0.0
    table[place].used = now
    return place
