"""How fast a counter grows."""

import math
from typing import Literal

import numpy as np

from stream_outlier.batch import SECOND, Floats, Ints, Structs
from stream_outlier.features.transforms.base import (
    RowContext,
    Transform,
    TransformContext,
    Transformed,
    TransformOptions,
)
from stream_outlier.kernels.jit import kernel


class CounterRateOptions(TransformOptions):
    """A counter's growth per second. The reading after a reset is a blank."""

    needs_times = True

    type: Literal["rate"] = "rate"

    def build(self, context: TransformContext) -> Transform:
        return CounterRate()


class CounterRate(Transform):
    """The first difference of each key's values, divided by that of their times."""

    def __init__(self) -> None:
        super().__init__()
        self.per_key("keys", np.dtype([("last", "f8"), ("time", "i8"), ("met", "?")]))

    def apply(self, values: Floats, rows: RowContext, learn: bool) -> Transformed:
        return Transformed(_run(values, rows.slots, rows.times, self.arrays["keys"]))


@kernel
def _run(values: Floats, slots: Ints, times: Ints, keys: Structs) -> Floats:
    rates = np.full(len(values), np.nan)
    for row, value in enumerate(values):
        key, time = keys[slots[row]], times[row]
        if math.isnan(value) or (key.met and time == key.time):
            continue
        # What a counter reached before its reset is unknown, and a guess would look like a dip.
        if key.met and time > key.time and value >= key.last:
            rates[row] = (value - key.last) / ((time - key.time) / SECOND)
        key.met, key.last, key.time = True, value, time
    return rates
