"""The time between one event and the next."""

import math
from typing import Literal

import numpy as np

from stream_outlier.batch import SECOND, Floats, Ints, Records
from stream_outlier.features.pool import Pages
from stream_outlier.features.transforms.base import Rows, Setting, Transform, Transformed
from stream_outlier.features.transforms.history import (
    ENTRY_FIELDS,
    ByOwner,
    ByOwnerOptions,
    claim,
    find,
    page_of,
)
from stream_outlier.jit import inlined, kernel, lean

_OWNER = np.dtype([*ENTRY_FIELDS, ("time", "i8")])


class SinceLastOptions(ByOwnerOptions):
    """The seconds since the previous event. It needs no field."""

    reads = "nothing"
    needs_times = True

    type: Literal["since_last"] = "since_last"

    def build(self, setting: Setting) -> Transform:
        return SinceLastBy(self.by) if self.by else SinceLast()


class SinceLast(Transform):
    def __init__(self) -> None:
        super().__init__()
        self.per_key("keys", np.dtype([("time", "i8"), ("met", "?")]))

    def apply(self, values: Floats, rows: Rows, learn: bool) -> Transformed:
        return Transformed(_by_key(rows.slots, rows.times, self.arrays["keys"]))


class SinceLastBy(ByOwner):
    def __init__(self, by: str) -> None:
        super().__init__(_OWNER)
        self._by = by

    def apply(self, values: Floats, rows: Rows, learn: bool) -> Transformed:
        gaps, table = np.full(len(values), np.nan), self.with_room(len(values))
        _by_owner(rows.owners[self._by], rows.times, table, self.seen, gaps)
        return Transformed(gaps)


@kernel
def _by_key(slots: Ints, times: Ints, keys: Records) -> Floats:
    gaps = np.empty(len(slots))
    for row, slot in enumerate(slots):
        key = keys[slot]
        gaps[row] = _gap(key.time, times[row]) if key.met else np.nan
        key.met, key.time = True, times[row]
    return gaps


@lean
def _by_owner(owners: Floats, times: Ints, table: Pages, seen: Ints, gaps: Floats) -> None:
    for row, owner in enumerate(owners):
        if not math.isnan(owner):
            seen[0] += 1
            bucket = table.contents[page_of(table, int(owner), True)]
            met = find(bucket, int(owner)) >= 0
            entry = bucket[claim(bucket, int(owner), seen[0])]
            gaps[row] = _gap(entry.time, times[row]) if met else np.nan
            entry.time = times[row]


@inlined
def _gap(before: int, time: int) -> float:
    return (time - before) / SECOND if time >= before else np.nan
