"""The time between one event and the next."""

import math
from typing import Literal

import numpy as np

from stream_outlier.batch import SECOND, Floats, Ints, Record, Records
from stream_outlier.features.transforms.base import Rows, Setting, Transform, Transformed
from stream_outlier.features.transforms.history import (
    POOLED_ENTRIES,
    Pooling,
    PoolingOptions,
    claim,
)
from stream_outlier.jit import inlined, kernel


class SinceLastOptions(PoolingOptions):
    """The seconds since the previous event. It needs no field."""

    reads = "nothing"
    needs_times = True

    type: Literal["since_last"] = "since_last"

    def build(self, setting: Setting) -> Transform:
        return SinceLastBy(self.by) if self.by else SinceLast()


class SinceLast(Transform):
    def __init__(self) -> None:
        super().__init__()
        self.per_key("keys", np.dtype([("last", "i8"), ("weight", "f8")]))

    def apply(self, values: Floats, rows: Rows, learn: bool) -> Transformed:
        return Transformed(_by_key(rows.slots, rows.times, self.arrays["keys"]))


class SinceLastBy(Pooling):
    def __init__(self, by: str) -> None:
        super().__init__(POOLED_ENTRIES)
        self._by = by

    def apply(self, values: Floats, rows: Rows, learn: bool) -> Transformed:
        return Transformed(_by_owner(rows.owners[self._by], rows.times, self.table, self.clock))


@kernel
def _by_key(slots: Ints, times: Ints, keys: Records) -> Floats:
    gaps = np.empty(len(slots))
    for row, slot in enumerate(slots):
        gaps[row] = _gap(keys[slot], times[row])
    return gaps


@kernel
def _by_owner(owners: Floats, times: Ints, table: Records, clock: Ints) -> Floats:
    gaps = np.full(len(owners), np.nan)
    for row, owner in enumerate(owners):
        if not math.isnan(owner):
            clock[0] += 1
            gaps[row] = _gap(table[claim(table, int(owner), clock[0])], times[row])
    return gaps


@inlined
def _gap(entry: Record, time: int) -> float:
    gap = (time - entry.last) / SECOND if entry.weight and time >= entry.last else np.nan
    entry.last, entry.weight = time, 1.0
    return gap
